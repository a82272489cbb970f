import pickle

import control
import control.optimal
import numpy as np
import pytest
from scipy.signal import lfilter

from ivnn_sysid import IntervalPredictor, NeuralNARX, Record
from ivnn_sysid.export import distillation
from ivnn_sysid.export.examination import Comparison


def respond(system, u, state=0):
    times = np.arange(np.shape(u)[-1]) * system.dt
    return control.input_output_response(system, times, u, state, squeeze=False).outputs


def linearised(model, u0):
    system = model.to_control(bounds=False)
    point = control.find_operating_point(system, np.zeros(system.nstates), [u0])
    return control.linearize(system, point), point


@pytest.mark.parametrize(("given", "coverage"), [(1, 0.95), (20, 0.8), (70, 0.95), (20, 1.0)])
def test_the_system_reproduces_the_band(lag_predictor, lag_plant, given, coverage):
    u, y = lag_plant(3, 300)
    u[150:170] += 2
    system = pickle.loads(pickle.dumps(lag_predictor.to_control(0.1, coverage=coverage)))
    assert (system.input_labels, system.output_labels, system.dt) == (["u"], ["y", "y_lower", "y_upper"], 0.1)
    band = lag_predictor.predict_interval(u, y_init=y[:given], coverage=coverage)
    outputs = respond(system, u[given:], lag_predictor.stream(u[:given], y[:given]).state)
    np.testing.assert_allclose(
        outputs, np.array([band.center, band.lower, band.upper])[:, given:], rtol=0, atol=1e-9
    )


def test_the_state_of_a_running_stream_and_a_growing_band(integrator_predictor, integrator_plant):
    u, y = integrator_plant(3, 900)
    stream = integrator_predictor.stream(u[:5], y[:5])
    stream.step(u[5:80], y[5:80])
    stream.step(u[80:84])
    outputs, band = respond(integrator_predictor.to_control(), u[84:], stream.state), stream.forecast(u[84:])
    np.testing.assert_allclose(outputs, [band.center, band.lower, band.upper], rtol=0, atol=1e-9)


def test_with_no_initial_state_it_starts_at_the_steady_state(lag_predictor, integrator_predictor, lag_plant):
    u = lag_plant(3, 60)[0]
    band, system = lag_predictor.predict_interval(u), lag_predictor.to_control()
    for state in (0, lag_predictor.stream().state):
        outputs = respond(system, u, state)
        np.testing.assert_allclose(
            outputs[:, 1:], [band.center[1:], band.lower[1:], band.upper[1:]], atol=1e-9
        )
        assert outputs[1, 0] < 8.5 < 11.5 < outputs[2, 0]
    with pytest.raises(ValueError, match="no steady state"):
        respond(integrator_predictor.to_control(), u)
    with pytest.raises(ValueError, match="stream"):
        respond(system, u, 10.0)


@pytest.mark.parametrize(("bounds", "fed_back"), [(False, "y"), (True, "y"), (True, "y_upper")])
def test_a_pi_loop_has_no_algebraic_loop(lag_predictor, bounds, fed_back):
    plant = lag_predictor.to_control(1, bounds=bounds)
    pi = control.tf([0.4, -0.3], [1, -1], 1, inputs="e", outputs="u")
    error = control.summing_junction(["r", f"-{fed_back}"], "e", dt=1)
    loop = control.interconnect([plant, pi, error], inputs="r", outputs=fed_back, check_unused=False)
    assert respond(loop, np.full(120, 11.0))[0, -1] == pytest.approx(11.0, abs=0.01)


@pytest.mark.parametrize(
    ("numerator", "denominator"),
    [([0, 0.4], [1, -0.8]), ([0, 0.06, 0.05], [1, -1.7, 0.77]), ([0] * 61 + [0.1], [1, -0.95])],
    ids=["first order", "resonant", "long dead time"],
)
def test_linearisation_of_a_known_plant(held_levels, numerator, denominator):
    rng = np.random.default_rng(0)
    u = held_levels(rng, 1000, 20)
    model = IntervalPredictor(random_state=0).fit(
        u + 5, 20 + lfilter(numerator, denominator, u) + 0.03 * rng.normal(size=1000)
    )
    linear, point = linearised(model, 5.0)
    gain, step = sum(numerator) / sum(denominator), lfilter(numerator, denominator, np.ones(200))
    assert linear.nstates <= 40
    assert point.outputs[0] == pytest.approx(20, abs=0.05)
    assert control.dcgain(linear) == pytest.approx(gain, rel=0.05)
    assert np.abs(control.step_response(linear, np.arange(200)).outputs - step).max() < 0.05 * gain


def test_the_compact_model_follows_a_nonlinear_plant(held_levels):
    rng = np.random.default_rng(0)
    u = 2 * held_levels(rng, 1000, 15)
    model = IntervalPredictor(random_state=0).fit(
        u, lfilter([0, 0.3], [1, -0.7], np.tanh(u)) + 0.01 * rng.normal(size=1000)
    )
    for u0 in (0.0, 1.0):
        assert control.dcgain(linearised(model, u0)[0]) == pytest.approx(1 - np.tanh(u0) ** 2, rel=0.1)


def test_the_heaters_export_settles_where_the_predictor_does(measured_data):
    log = np.loadtxt(measured_data / "tclab/apmonitor_mimo_1s.txt", delimiter=",", skiprows=1)
    model = IntervalPredictor(random_state=0).fit(log[:, 1:3], log[:, 3:5])
    system = model.to_control(bounds=False)
    for u in ([30, 30], [60, 45]):
        point = control.find_operating_point(system, np.zeros(system.nstates), u)
        assert point.outputs == pytest.approx(model.predict([u])[0], abs=2)
        assert np.diag(control.dcgain(control.linearize(system, point))) == pytest.approx(0.35, abs=0.25)


def test_an_export_that_cannot_agree_is_refused(lag_predictor, monkeypatch):
    """The centre follows one half of the members below zero, and the other half above."""
    x, count = np.linspace(-5, 5, 40)[:, None], len(lag_predictor.forecaster_.ensemble.members)
    question = Comparison(
        "steady states", (x * (-1) ** np.arange(count))[..., None], np.abs(x), np.array([0.04])
    )
    monkeypatch.setattr(distillation, "examine", lambda *_: [question])
    with pytest.raises(ValueError, match="agrees with the predictor's steady states of y"):
        lag_predictor.to_control(bounds=False)


def test_a_corrected_centre_is_exported_with_its_correction(lag_plant):
    u, y = lag_plant(1, 300)
    wrong = control.tf([0.3], [1, -0.8], 1)
    model = IntervalPredictor(wrong, operating_point=(0, 10), correct_center=True, random_state=0).fit(u, y)
    assert respond(model.to_control(bounds=False), u)[0, 100:] == pytest.approx(
        model.predict(u)[100:], abs=1e-6
    )


def test_a_single_model_is_exported_as_it_is(lag_network, lag_plant):
    u, y = lag_plant(1, 300)
    system = IntervalPredictor(lag_network, cv=2).fit(u, y).to_control(bounds=False)
    point = control.find_operating_point(system, np.zeros(system.nstates), [u[0]])
    np.testing.assert_allclose(respond(system, u, point.states)[0], lag_network.predict(u), atol=1e-6)


def test_names_resting_inputs_and_the_sample_time(lag_plant):
    (a, p), (b, q) = lag_plant(0, 300), lag_plant(1, 300)
    X, names = np.column_stack([a, np.ones(300), b]), (["T.1", "still", "-T_1"], ["<b>T</b>", "T_1"])
    record = Record(X, np.column_stack([p, q]), 0.5, *names)
    model = IntervalPredictor(NeuralNARX([1], 1, 3), cv=2, random_state=0).fit(record)
    system, band = model.to_control(), model.predict_interval(record, warmup=9)
    assert system.input_labels == model.to_control(bounds=False).input_labels == ["T_1_", "_T_1"]
    assert system.output_labels[2:4] == ["<b>T</b>_upper", "T_1"]
    outputs = respond(system, X[9:, [0, 2]].T, model.stream(record[:9]).state)
    np.testing.assert_allclose(outputs[[2, 5]].T, band.upper[9:], atol=1e-9)
    with pytest.raises(ValueError, match="fitted at 0.5"):
        model.to_control(1.0)


@pytest.mark.filterwarnings("ignore:At least one constraint is unbounded")
def test_optimal_control_keeps_the_upper_edge_under_a_limit(lag_predictor, lag_plant):
    system, stream = lag_predictor.to_control(1), lag_predictor.stream(np.zeros(30), np.full(30, 10.0))
    limit = control.optimal.output_range_constraint(system, [-np.inf] * 3, [np.inf, np.inf, 11.0])
    inputs = control.optimal.input_range_constraint(system, [-1], [1])
    result = control.optimal.solve_optimal_trajectory(
        system, np.arange(8), stream.state, lambda x, u: (system.output(0, x, u)[0] - 11) ** 2,
        [limit, inputs], print_summary=False,
    )  # fmt: skip
    assert stream.forecast(result.inputs[0]).upper.max() == pytest.approx(11.0, abs=1e-3)
    assert np.ptp(stream.forecast(result.inputs[0]).width) > 0.02  # so the one-step band would not do


def test_the_lead_time_adds_no_pole_at_one(lag_predictor):
    system, state = lag_predictor.to_control(), lag_predictor.stream(np.zeros(30), np.full(30, 10.0)).state
    *others, held = np.sort(np.abs(control.linearize(system, state, [0.0]).poles()))
    assert held == pytest.approx(1)  # the spread at the last measurement, which no input moves
    assert max(others) < 0.999


@pytest.mark.parametrize("first", [0, 5000])
@pytest.mark.parametrize(
    ("model", "plant"), [("lag_predictor", "lag_plant"), ("integrator_predictor", "integrator_plant")]
)
def test_the_state_carries_the_lead_time(request, model, plant, first):
    model, (u, y) = request.getfixturevalue(model), request.getfixturevalue(plant)(3, 80)
    band, system = model.predict_interval(u, y_init=y[:20]), model.to_control()
    expected, start = (
        np.array([band.center, band.lower, band.upper])[:, 20:],
        model.stream(u[:20], y[:20]).state,
    )
    state, pieces = start, []
    for row in (20, 40, 59):  # each piece begins at the last sample of the one before
        inputs = u[row : {20: 41, 40: 60, 59: 80}[row]]
        response = control.input_output_response(system, first + np.arange(len(inputs)), inputs, state)
        state = response.states[:, -1]
        pieces.append(response.outputs[:, bool(pieces) :])
    np.testing.assert_allclose(np.hstack(pieces), expected, rtol=0, atol=1e-9)
    state = start
    for row in range(60):
        np.testing.assert_allclose(
            system.output(0, state, u[[20 + row]]), expected[:, row], rtol=0, atol=1e-9
        )
        state = system.dynamics(0, state, u[[20 + row]])
