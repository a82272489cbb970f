"""0.1 / (z - pole), simulated under PI control, identified or given."""

import control
import numpy as np
import pytest
from scipy.signal import lfilter

from ivnn_sysid import IntervalPredictor, load, write_report


def controlled(seed, pole, rows=800):
    rng = np.random.default_rng(seed)
    u, y, r = np.zeros(rows), rng.normal(0, 0.02, rows), rng.uniform(-1, 1, rows // 40).repeat(40)
    push, state, integral = lfilter([0.022], [1, -0.9], rng.normal(size=rows)), 0.0, 0.0
    for t in range(rows):
        y[t] += state
        integral += 0.1 * (r[t] - y[t])
        u[t] = 2.5 * (r[t] - y[t]) + integral
        state = pole * state + 0.1 * (u[t] + push[t])
    return u, y


@pytest.fixture(scope="module", params=[(1.03, "identified"), (1.1, "identified"), (1.05, "given")], ids=str)
def case(request):
    pole, source = request.param
    system = control.tf([0.1], [1, -pole], 1) if source == "given" else None
    model = IntervalPredictor(system, effort="quick", random_state=0).fit(*controlled(0, pole))
    return model, pole, *controlled(1, pole, 4000)


def test_the_export_has_the_pole(case):
    model, pole, *_ = case
    system = model.to_control(bounds=False)
    assert np.abs(control.linearize(system, np.zeros(system.nstates), [0]).poles()).max() == pytest.approx(
        pole, abs=0.01
    )
    assert "unstable" in model.summary()


@pytest.mark.parametrize(("horizon", "widest"), [(1, 0.13), (5, 0.32)])
def test_rolling_prediction_holds_through_a_long_log(case, horizon, widest):
    model, _, u, y = case
    band = model.predict_interval(u, y=y, horizon=horizon)
    assert band.coverage(y) > 0.9
    assert np.median(band.width) < widest


def test_missing_measurements_are_bridged(case):
    model, _, u, y = case
    gappy = np.where(np.arange(len(y)) % 50 < 40, y, np.nan)
    band = model.predict_interval(u, y=gappy, horizon=1)
    assert band.coverage(y) > 0.9
    assert np.quantile(band.width, 0.95) < 0.95  # near the end of a gap: 0.4 to 0.9, by the seed


def test_a_free_run_grows_as_the_plant_does(case):
    model, pole, u, y = case
    rows = 20 + int(5 / np.log(pole))
    runs = [(u[k : k + rows], y[k : k + rows]) for k in range(0, 3000, 100)]
    bands = [model.predict_interval(inputs, y_init=outputs[:20]) for inputs, outputs in runs]
    assert np.mean([band.coverage(outputs) for band, (_, outputs) in zip(bands, runs, strict=True)]) > 0.88
    assert (bands[0].width[-1] / bands[0].width[-21]) ** (1 / 20) == pytest.approx(pole, abs=0.03)


def test_the_stream_and_the_exported_band_go_on_from_the_measurements(case):
    model, _, u, y = case
    stream = model.stream(u[:20], y[:20])
    live = [stream.step(u[t], y[t]).upper[0] for t in range(20, 300)]
    np.testing.assert_allclose(
        live, model.predict_interval(u[:300], y=y[:300], horizon=1).upper[20:], atol=1e-9
    )
    run = control.input_output_response(model.to_control(), np.arange(10), u[300:310], stream.state)
    np.testing.assert_allclose(run.outputs[2], stream.forecast(u[300:310]).upper, atol=1e-9)


def test_it_is_saved_and_reported(case, tmp_path):
    model, _, u, y = case
    model.save(tmp_path / "plant.model")
    bands = [
        each.predict_interval(u, y=y, horizon=3).upper for each in (model, load(tmp_path / "plant.model"))
    ]
    np.testing.assert_array_equal(*bands)
    write_report(model, tmp_path / "report.html")
    assert "unstable" in (tmp_path / "report.html").read_text("utf-8")
