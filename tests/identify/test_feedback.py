"""Logs of simulated loops round 0.2 / (z - 0.9), whose band must hold when the loop is opened."""

import numpy as np
import pytest
from scipy.signal import lfilter
from sklearn.linear_model import Ridge
from typer.testing import CliRunner

from ivnn_sysid import IntervalPredictor, Record, RegressorNARX, StateSpaceModel, load, read_log
from ivnn_sysid.cli import app
from ivnn_sysid.data.experiments import Experiments
from ivnn_sysid.identify.feedback import find_loop
from ivnn_sysid.uncertainty.held_out import HeldOut

STEP = lfilter([0, 0.2], [1, -0.9], np.ones(30))


def levels(rng, rows, hold, size):
    return rng.uniform(-size, size, rows // hold + 1).repeat(hold)[:rows]


def disturbance(rng, rows):
    return lfilter([0.05], [1, -0.98], rng.normal(size=rows)) + rng.normal(0, 0.02, rows)


def regulated(seed, moves, kp=1.0, ki=0.15, sign=1, hum=0.0, rows=1000):
    rng = np.random.default_rng(seed)
    y, r = disturbance(rng, rows) + hum * np.sin(0.3 * np.arange(rows)), levels(rng, rows, 100, moves)
    u, state, integral = np.zeros(rows), 0.0, 0.0
    for t in range(rows):
        y[t] += state
        integral += ki * (r[t] - y[t])
        u[t] = kp * (r[t] - y[t]) + integral
        state = 0.9 * state + 0.2 * u[t]
    return sign * u.round(3), y.round(3), r


def switched(seed, rows=1500):
    y, u, state = disturbance(np.random.default_rng(seed), rows), np.zeros(rows), 0.0
    for t in range(rows):
        y[t] += state
        u[t] = 0.4 if y[t] < -0.3 else -0.4 if y[t] > 0.3 else u[t - 1]
        state = 0.9 * state + 0.2 * u[t]
    return u, y


def opened(model, seed):
    rng = np.random.default_rng([seed, 1])
    u = levels(rng, 3000, 40, 0.3)
    y = lfilter([0, 0.2], [1, -0.9], u) + disturbance(rng, 3000)
    band = model.predict_interval(u, y_init=y[:20])
    return band.coverage(y), band.width[20:].mean()


def step_error(model):
    u = np.r_[np.zeros(20), np.full(30, 0.1)]
    step = 10 * (model.predict(u, y_init=np.zeros(20)) - model.predict(0 * u, y_init=np.zeros(20)))[20:]
    return np.sqrt(np.mean((step - STEP) ** 2))


def loop_in(u, y):
    return find_loop(Experiments(u[:, None], y[:, None], np.array([0, len(u)])), "auto", None, None)


@pytest.mark.parametrize("model", [IntervalPredictor(), StateSpaceModel()], ids=["automatic", "state space"])
@pytest.mark.parametrize("settings", [{}, {"ki": 0}, {"kp": 2.5, "ki": 0.05}, {"sign": -1}], ids=str)
def test_a_loop_that_only_disturbances_moved_is_refused(model, settings):
    with pytest.raises(ValueError, match=r"under feedback.*set point moves"):
        model.fit(*regulated(0, 0.0, **settings)[:2])


def test_a_wrapped_model_is_refused_or_warned_too():
    model = IntervalPredictor(RegressorNARX(Ridge(1e-3), xlag=[1, 2], ylag=2))
    with pytest.raises(ValueError, match="under feedback"):
        model.fit(*regulated(0, 0.0)[:2])
    with pytest.warns(UserWarning, match="controller's inverse"):
        model.fit(*regulated(0, 0.2)[:2])


@pytest.mark.filterwarnings("ignore:The model of y is no better")
@pytest.mark.parametrize("log", [lambda seed: regulated(seed, 0.2)[:2], switched], ids=["PI", "on and off"])
def test_the_plant_is_found_and_its_band_holds_in_open_loop(log):
    models = [IntervalPredictor(effort="quick", random_state=0).fit(*log(seed)) for seed in range(4)]
    coverage, width = np.mean([opened(model, seed) for seed, model in enumerate(models)], axis=0)
    assert coverage > 0.88
    assert width < 3.5  # the disturbance alone needs 1.0, and the test moves further than the loop did
    assert np.median([step_error(model) for model in models]) < 0.4  # the controller's inverse is off by 1.7
    assert "under feedback" in models[0].summary()


@pytest.mark.filterwarnings("ignore:The model of y is no better")
def test_errors_that_the_loop_may_hide_widen_the_band(monkeypatch):
    u, y, _ = regulated(5, 0.15)
    model = IntervalPredictor(StateSpaceModel(1, 0), random_state=0)
    coverage, width = opened(model.fit(u, y), 5)
    assert coverage > 0.9
    assert width < 3.5  # the disturbance alone needs 1.0
    monkeypatch.setattr(HeldOut, "hidden_by_feedback", 0.0)
    assert opened(model.fit(u, y), 5)[0] < 0.85


@pytest.mark.filterwarnings("ignore:The model of y is no better")
def test_they_widen_the_band_of_the_process_models_too(monkeypatch):
    u, y, _ = regulated(5, 0.1)
    coverage, width = opened(IntervalPredictor(effort="quick", random_state=0).fit(u, y), 5)
    assert coverage > 0.85
    monkeypatch.setattr(HeldOut, "hidden_by_feedback", 0.0)
    plain = opened(IntervalPredictor(effort="quick", random_state=0).fit(u, y), 5)[1]
    assert 1.1 * plain < width < 3.5  # the disturbance alone needs 1.0


def test_in_open_loop_nothing_is_hidden(lag_plant, monkeypatch):
    u, y = lag_plant(0, 600)
    usual = IntervalPredictor(effort="quick", random_state=0).fit(u, y).predict_interval(u).width
    monkeypatch.setattr(HeldOut, "hidden_by_feedback", 0.0)
    plain = IntervalPredictor(effort="quick", random_state=0).fit(u, y).predict_interval(u).width
    assert usual == pytest.approx(plain, rel=0.02)


def test_a_state_space_finds_the_plant_too():
    errors = [step_error(StateSpaceModel(1, 0).fit(*regulated(seed, 0.3)[:2])) for seed in range(3)]
    assert np.median(errors) < 0.35


def test_a_state_space_is_told_what_its_predictor_knows_of_the_loop():
    u, y, r = regulated(0, 0.0)
    assert IntervalPredictor(StateSpaceModel(1, 0), feedback=False).fit(u, y).model_.feedback is False
    with pytest.raises(ValueError, match="reference is constant"):
        IntervalPredictor(StateSpaceModel(1, 0)).fit(u, y, reference=r)


def test_a_controller_that_is_logged_with_noise_is_found_by_its_set_point():
    u, y, _ = regulated(1, 0.3)
    loop = loop_in(u + np.random.default_rng(0).normal(0, 0.02, len(u)), y)
    assert loop.matters
    assert loop.at_once.all()


def test_what_may_be_a_loop_brings_a_warning_until_the_user_says():
    u, y, _ = regulated(1, 0.0, ki=0, rows=500)
    u = u + np.random.default_rng(0).normal(0, 0.02, len(u))
    with pytest.warns(UserWarning, match="feedback=True"):
        IntervalPredictor(effort="quick").fit(u, y)
    assert "feedback" not in IntervalPredictor(effort="quick", feedback=False).fit(u, y).summary()


@pytest.mark.parametrize(
    "plant", [([0.5], [1]), ([-2], [1]), ([1, -1], [1, -0.01]), ([0.3, 0.1], [1, -0.8]), ([0, 0.1], [1, -1])]
)
@pytest.mark.parametrize("inputs", ["white", "coloured", "levels"])
def test_no_loop_is_seen_in_open_loop(plant, inputs):
    rng = np.random.default_rng(0)
    white = rng.normal(size=1000)
    u = {"white": white, "coloured": lfilter([0.4], [1, -0.9], white), "levels": levels(rng, 1000, 9, 1)}[
        inputs
    ]
    loop = loop_in(u, lfilter(*plant, u) + 0.1 * rng.normal(size=1000))
    assert not loop.matters
    assert not np.any(loop.at_once)


@pytest.mark.filterwarnings("ignore:The model of y is no better")
def test_a_reference_brings_a_fit_to_a_noisy_input_nearer_to_the_plant():
    errors = []
    for seed in range(4):
        u, y, r = regulated(seed, 0.3)
        u = u + np.random.default_rng(50 + seed).normal(0, 0.1, len(u))
        model = IntervalPredictor(effort="quick", random_state=0)
        errors.append([step_error(model.fit(u, y, reference=given)) for given in (None, r)])
    without, with_it = np.mean(errors, axis=0)
    assert with_it < 0.6 * without


@pytest.mark.filterwarnings("ignore:The model of y is no better")
def test_a_hum_in_the_loop_does_not_lead_the_fit_to_the_controller():
    model, logs = (
        IntervalPredictor(effort="quick", random_state=0),
        [regulated(s, 0.3, hum=0.15) for s in range(4)],
    )
    errors = [step_error(model.fit(u, y, reference=r)) for u, y, r in logs]
    assert np.mean(errors) < 0.4  # the controller's inverse is off by 1.7


@pytest.mark.parametrize(
    ("settings", "reference", "message"),
    [
        ({}, np.ones(1000), "reference is constant"),
        ({}, np.ones(999), "same samples"),
        ({}, np.r_[np.nan, np.arange(999)], "reference has NaN"),
        ({"feedback": False}, np.arange(1000), "feedback=False"),
        ({"feedback": "yes"}, None, "feedback must be"),
    ],
)
def test_a_wrong_reference_or_setting_is_named(settings, reference, message):
    with pytest.raises(ValueError, match=message):
        IntervalPredictor(**settings).fit(*regulated(0, 0.3)[:2], reference=reference)


def test_the_reference_comes_through_a_record_a_log_and_the_command(tmp_path):
    u, y, r = regulated(0, 0.3, rows=600)
    path, r = tmp_path / "loop.csv", r.round(3)
    np.savetxt(path, np.c_[np.arange(600), r, u, y], "%.3f", ",", header="time,SP,OP,PV", comments="")
    record = read_log(path, "OP", "PV", reference="sp")
    assert (record.input_names, record.output_names) == (("OP",), ("PV",))
    np.testing.assert_array_equal(record[100:200].reference[:, 0], r[100:200])
    options = ["--inputs", "OP", "--outputs", "PV", "--reference", "SP", "--effort", "quick", "-o"]
    result = CliRunner().invoke(app, ["fit", str(path), *options, str(tmp_path / "loop.model")])
    assert result.exit_code == 0, result.output
    model = IntervalPredictor(effort="quick", random_state=0)
    expected = model.fit(u, y, reference=r).predict(u, y_init=y[:20])
    for fitted in (model.fit(Record(u, y, reference=r)), load(tmp_path / "loop.model")):
        np.testing.assert_allclose(fitted.predict(u, y_init=y[:20]), expected, atol=1e-6)
    result = CliRunner().invoke(
        app, ["fit", str(path), "--open-loop", *options, str(tmp_path / "loop.model")]
    )
    assert "--open-loop" in result.output
