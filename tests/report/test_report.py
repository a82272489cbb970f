import copy
import re
from html.parser import HTMLParser

import control
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats
from sklearn.neighbors import KNeighborsRegressor

from ivnn_sysid import IntervalPredictor, Record, RegressorNARX, load
from ivnn_sysid.numerics.parallel import workers
from ivnn_sysid.report import write_report
from ivnn_sysid.report.evidence import gather_evidence
from ivnn_sysid.report.page import _warnings
from ivnn_sysid.report.statistics import Share, correlation

TRUE_PLANT = {"model": control.tf([0.4], [1, -0.8], 1), "operating_point": (0, 10), "random_state": 0}


class Page(HTMLParser):
    def __init__(self, model, folder):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        write_report(model, folder / "report.html")
        self.feed((folder / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def evidence_of(model):
    with workers(None) as pool:
        return gather_evidence(model.band_model_, model.coverage, pool)


def test_a_sound_model_is_calibrated_at_every_rate_and_horizon(lag_predictor):
    evidence = evidence_of(lag_predictor)
    assert evidence.by_rate.checked[:, 0] == pytest.approx(evidence.by_rate.points, abs=0.07)
    assert evidence.by_horizon.checked[:, 0] == pytest.approx(0.95, abs=0.035)


def test_a_model_that_learns_by_heart_is_judged_by_its_held_out_errors(lag_plant):
    u, y = lag_plant(1, 400, sensor=0.2)
    u = u + 0.01 * np.random.default_rng(0).normal(size=400)
    model = IntervalPredictor(RegressorNARX(KNeighborsRegressor(1), 3, 0), random_state=0).fit(u, y)
    evidence = evidence_of(model)
    assert model.predict(u, y_init=y[:50])[100:] == pytest.approx(y[100:], abs=0.01)
    assert np.std(y[evidence.rows] - evidence.center[:, 0]) > 0.2


def test_the_check_fails_for_a_block_unlike_the_rest(lag_plant):
    u, y = lag_plant(2, 1500, process=0)
    y[-290:] += 0.3 * np.random.default_rng(0).normal(size=290)
    evidence = evidence_of(IntervalPredictor(**TRUE_PLANT).fit(u, y))
    # A band of ±2·0.03 holds about 16% of errors whose deviation is 0.3.
    assert evidence.free_run[evidence.parts == 4].coverage[0] < 0.3
    assert evidence.own_coverage[0] > 0.93


def test_names_stay_text_and_the_page_stands_alone(lag_plant, tmp_path):
    u, y = lag_plant(3, 300)
    Y = np.c_[y, 20 - y]
    Y[::7, 1] = np.nan
    record = Record(np.c_[u, 0 * u], Y, 2.0, ["$x_$", "T.1"], ["<b>T</b>", "=1+1"], np.arange(300) // 150)
    page = Page(IntervalPredictor(random_state=0).fit(record), tmp_path)
    for text in ("Output <b>T</b>", "Output =1+1", "$x_$", "T.1input, never moved", "in 2 experiments"):
        assert text in page.text
    assert "near 95% by construction" in page.text
    assert not page.tags & {"b", "script", "link"}
    assert [link[:5] for link in page.links] == ["#outp"] * 2 + ["data:"] * 9
    assert not re.search(r"\bnan\b", page.text)
    assert not plt.get_fignums()


def test_the_page_describes_the_plant_with_its_source_and_units(lag_plant, tmp_path):
    record = Record(
        *lag_plant(3, 400), 2.0, ["valve"], ["T"], input_units="%", output_units="K", source="<i>.csv"
    )
    model = IntervalPredictor(effort="quick", random_state=0).fit(record)
    model.save(tmp_path / "model")
    page, summary = Page(load(tmp_path / "model"), tmp_path), model.summary()
    gain, lag = (re.search(name + r" +(\S+ \(.*?\))", summary)[1] for name in ("gain", "time constant"))
    assert float(gain.split()[0]) == pytest.approx(2, rel=0.03)
    assert float(lag.split()[0]) == pytest.approx(-2 / np.log(0.8), rel=0.05)
    for text in (
        f"gain{gain}K per %",
        f"time constant{lag}s",
        "of <i>.csv",
        re.search(r"RMSE +(\S+)", summary)[1] + " K",
    ):
        assert text in page.text
    assert "i" not in page.tags


def test_updates_are_judged_as_new_data_until_a_refit(lag_predictor, lag_plant, tmp_path):
    u, y = lag_plant(4, 400, sensor=0.5)
    lag_predictor.save(tmp_path / "lag.model")
    model = load(tmp_path / "lag.model")
    before = model.predict_interval(u, y=y, warmup=50).coverage(y)
    text = Page(copy.copy(model).update(u, y), tmp_path).text
    assert f"before adapting{before:.1%} of 350 new samples" in text
    assert "the plant may have changed" in text
    text = Page(model.update(u, y, refit=True), tmp_path).text
    assert "1,200 samples in 2 experiments" in text
    assert "over twice as often as asked" in text


def test_a_model_with_nothing_to_refit_is_not_called_held_out(lag_plant, tmp_path):
    model = IntervalPredictor(coverage=1.0, **TRUE_PLANT).fit(*lag_plant(5, 300))
    text = Page(model, tmp_path).text
    assert "every figure below is too good" in text
    assert "Do not set margins" not in text


def test_what_cannot_be_reported_is_refused(lag_plant, tmp_path):
    in_sample = IntervalPredictor(cv=None, **TRUE_PLANT).fit(*lag_plant(5, 200))
    for model, message in ((in_sample, "cv=None"), (IntervalPredictor(), "not fitted"), ("m", "not str")):
        with pytest.raises((TypeError, ValueError), match=message):
            write_report(model, tmp_path / "report.html")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("value", "independent", "warned"),
    [(0.943, 20_000, False), (0.92, 20_000, True), (0.92, 50, False), (0.88, 31, True)],
)
def test_a_shortfall_is_named_when_it_is_both_sure_and_large(value, independent, warned):
    assert bool(_warnings(Share(value, 10**5, independent), None, [], 0.95)) == warned


@pytest.mark.parametrize("inside", [0, 17, 20])
def test_the_plausible_range_is_wilsons(inside):
    expected = stats.binomtest(inside, 20).proportion_ci(method="wilson")
    assert Share(inside / 20, 1000, 20).limits == pytest.approx(tuple(expected), abs=1e-12)


def test_a_correlation_is_found_at_its_lag_and_never_across_experiments():
    u = np.random.default_rng(0).normal(size=3000)
    found = correlation(np.roll(u, 3), u, np.zeros(3000, dtype=int), 5)
    assert found == pytest.approx([0, 0, 0, 1, 0, 0], abs=0.06)
    assert correlation(np.roll(u, 3), u, np.arange(3000) // 3, 5)[3] == pytest.approx(0, abs=1e-12)
