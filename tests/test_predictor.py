"""What goes in and comes out: shapes, names, repeatability, progress and the summary."""

import io
import re
import sys
from contextlib import redirect_stderr

import numpy as np
import pandas as pd
import pytest

from ivnn_sysid import IntervalPredictor, NeuralNARX, Record, metrics
from ivnn_sysid.numerics import parallel


def quick(**settings):
    return IntervalPredictor(NeuralNARX([1], 1, 1), **{"cv": 2, "random_state": 0, **settings})


@pytest.fixture
def data(lag_plant):
    return lag_plant(0, 150)


@pytest.mark.parametrize("shape", [(150,), (150, 1)])
def test_results_have_the_dimensions_of_the_fitted_y(data, shape):
    u, y = data
    model = quick().fit(u, y.reshape(shape))
    for X, y_init in [(u, y[:3]), (u[:, None], y[:3, None]), (list(u), y[0])]:
        band = model.predict_interval(X, y_init=y_init)
        assert band.center.shape == band.lower.shape == band.upper.shape == shape
        assert model.predict(X, y_init=y_init).shape == model.model_.predict(X).shape == shape
        assert np.asarray(band).shape == (150, 2, 1)


@pytest.mark.parametrize("convert", [np.ndarray.tolist, np.int32, np.float32, pd.Series, pd.DataFrame])
def test_other_containers_and_types_give_the_same_band(data, convert):
    u, y = (np.rint(100 * values) for values in data)
    band = quick().fit(convert(u), convert(y)).predict_interval(convert(u), y_init=convert(y[:5]))
    np.testing.assert_array_equal(band, quick().fit(u, y).predict_interval(u, y_init=y[:5]))


def test_the_callers_arrays_are_not_changed(data):
    u, y = data
    y[[2, 60]] = np.nan
    u.flags.writeable = y.flags.writeable = False
    assert np.isfinite(quick().fit(u, y).predict_interval(u, y=y, horizon=4)).all()


def test_names_are_kept_until_a_fit_without_them(data):
    table = pd.DataFrame({"pump": data[0], "level": data[1]}, index=np.arange(150)[::-1])
    model = quick().fit(table[["pump"]], table["level"])
    assert model.feature_names_in_.tolist() == ["pump"]
    band = model.predict_interval(table[["pump"]], y_init=table["level"].iloc[:5])
    assert list(band.to_frame())[:3] == ["level", "level_lower", "level_upper"]
    assert not hasattr(model.fit(*data), "feature_names_in_")


def test_a_record_brings_its_outputs_groups_and_rate(data):
    (u, y), groups = data, np.arange(150) >= 80
    record = Record(u, y, dt=4.0, groups=groups)
    band = quick().fit(record).predict_interval(record, warmup=5)
    assert band.dt == 4.0
    np.testing.assert_array_equal(
        band, quick().fit(u, y, groups).predict_interval(u, y=y, warmup=5, groups=groups)
    )


def test_a_record_alone_is_run_without_its_outputs(lag_predictor, data):
    np.testing.assert_array_equal(lag_predictor.predict(Record(*data)), lag_predictor.predict(data[0]))


def test_several_outputs_can_start_from_one_sample_or_none(data):
    u, y = data
    model = IntervalPredictor(NeuralNARX([1], [[1], []], 2), cv=2, random_state=0).fit(
        u, np.c_[y, 2 * y[::-1]]
    )
    np.testing.assert_array_equal(model.predict(u, y_init=[10, 20]), model.predict(u, y_init=[[10, 20]]))
    np.testing.assert_array_equal(model.predict(u, y_init=[]), model.predict(u))


@pytest.mark.parametrize("model", [None, NeuralNARX([1], 1, 2)], ids=["automatic", "network"])
def test_the_result_depends_on_the_seed_and_not_on_n_jobs(data, model):
    u, y = data[0], np.exp(data[1] - 10)
    serial, parallel, other = (
        IntervalPredictor(model, random_state=seed, n_jobs=jobs).fit(u, y).predict_interval(u, y_init=y[:9])
        for seed, jobs in [(0, None), (0, 2), (1, None)]
    )
    np.testing.assert_array_equal(serial, parallel)
    assert not np.array_equal(serial, other)


@pytest.mark.parametrize(
    ("verbose", "place", "long", "shown"),
    [
        (True, "file", False, True),
        (False, "terminal", True, False),
        ("auto", "terminal", True, True),
        ("auto", "notebook", True, True),
        ("auto", "terminal", False, False),
        ("auto", "file", True, False),
    ],
)
def test_the_progress_bar(data, capsys, monkeypatch, verbose, place, long, shown):
    monkeypatch.setattr(parallel, "QUIET_SECONDS", 0 if long else 1e6)
    # A script may import a notebook's kernel and run in none.
    monkeypatch.setitem(sys.modules, "ipykernel", object())
    module = "ipykernel.iostream" if place == "notebook" else "io"
    stream = type("Stream", (io.StringIO,), {"__module__": module, "isatty": lambda _: place == "terminal"})()
    with redirect_stderr(stream):
        quick(verbose=verbose).fit(*data)
    assert ("Fitting" in stream.getvalue(), capsys.readouterr().out) == (shown, "")


def test_the_summary_agrees_with_new_data(lag_predictor, lag_plant):
    u, y = lag_plant(1, 3000)
    text, band = lag_predictor.summary(), lag_predictor.predict_interval(u, y_init=y[:20])
    assert text.startswith("95% band from 800 samples in 1 experiment.\nIt rests on held-out errors")
    assert float(re.search(r"RMSE +(\S+)", text)[1]) == pytest.approx(metrics.rmse(y, band.center), rel=0.2)
    assert float(re.search(r"(\S+) in the long run", text)[1]) == pytest.approx(band.width.mean(), rel=0.1)


def test_the_summary_names_the_signals_and_the_limits(data, lag_network, integrator_predictor):
    record = Record(np.c_[data[0], np.full(150, 7)], data[1], 4.0, ["pump", "valve"], ["level"])
    text = quick(cv=None).fit(record).summary()
    for part in (
        "dt = 4",
        "Input pump",
        "valve: never moved from 7",
        "Output level",
        "training errors alone",
    ):
        assert part in text
    assert "kept as it came" in IntervalPredictor(lag_network, cv=2).fit(*data).summary()
    assert "still growing" in integrator_predictor.summary()
    assert "needs y_init" in integrator_predictor.summary()
