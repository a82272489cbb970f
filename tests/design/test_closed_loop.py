"""Closed-loop bands, against many runs of the true loop."""

import control
import numpy as np
import pytest
from scipy.signal import lfilter

from ivnn_sysid import IntervalPredictor
from ivnn_sysid.uncertainty.sampling import mark_diverged

KP, KI, RUN_IN = 0.5, 0.1, 200
PI = control.tf([KP + KI, -KP], [1, -1], 1)


def true_loop(r, pole=0.8, gain=0.4, level=10.0, kp=KP, most=np.inf, process=0.03, sensor=0.03):
    """Outputs and inputs (runs, time) round a first-order plant."""
    rng, state, integral, rows = np.random.default_rng(0), np.zeros(300), 0.0, []
    for target in np.r_[np.full(RUN_IN, r[0]), r]:
        y = level + state + sensor * rng.normal(size=300)
        integral = integral + KI * (target - y)
        rows.append((y, u := np.minimum(integral + kp * (target - y), most)))
        state = pole * state + gain * u + process * rng.normal(size=300)
    return np.transpose(rows[RUN_IN:], (1, 2, 0))


def assert_holds(loop, truth, widest=1.5):
    for band, runs in zip((loop.outputs, loop.inputs), truth, strict=True):
        scatter = np.ptp(np.quantile(runs, [0.025, 0.975], axis=0), axis=0)
        assert np.mean((band.lower - 1e-9 <= runs) & (runs <= band.upper + 1e-9)) > 0.91
        assert band.width.mean() < widest * scatter.mean()


def test_the_band_holds_the_true_loop_from_its_first_sample(lag_predictor):
    r = np.repeat([11.0, 9.5], [30, 70])
    loop = lag_predictor.closed_loop(PI, r, random_state=0)
    assert_holds(loop, true_loop(r))
    assert (loop.outputs.center[0], loop.inputs.center[0]) == pytest.approx((11, 0.5), abs=0.03)
    assert (loop.output_runs.shape, loop.diverged) == ((200, 100), 0)
    assert np.array_equal(loop.input_runs, lag_predictor.closed_loop(PI, r, random_state=0).input_runs)


@pytest.mark.parametrize("least", [min, np.minimum], ids=["one run at a time", "in batches"])
def test_a_controller_that_saturates_winds_up(lag_predictor, least):
    controller = control.nlsys(
        lambda t, x, e, params: x + KI * e, lambda t, x, e, params: least(x[0] + (KP + KI) * e[0], 0.5),
        inputs=1, outputs=1, states=1, dt=1,
    )  # fmt: skip
    r = np.repeat([10.0, 11.5, 10.0], [10, 40, 50])
    loop = lag_predictor.closed_loop(controller, r, n=100, random_state=0)
    assert_holds(loop, true_loop(r, most=0.5))
    assert loop.input_runs.max() == pytest.approx(0.5)


def test_an_unstable_loop_is_said_to_diverge(lag_predictor):
    with pytest.warns(UserWarning, match="The loop diverged in"):
        loop = lag_predictor.closed_loop(12 * PI, np.full(100, 10.0), n=20, random_state=0)
    assert loop.diverged > 0.5  # a member whose units saturate goes into a limit cycle instead
    assert (loop.outputs.lower[-1], loop.outputs.upper[-1]) == (-np.inf, np.inf)


def test_an_integrator(integrator_predictor):
    r = np.repeat([0.0, 0.5], [20, 80])
    loop = integrator_predictor.closed_loop(control.tf([2 + KI, -2], [1, -1], 1), r, random_state=0)
    assert_holds(loop, true_loop(r, 1.0, 0.1, 0.0, 2.0, process=0.02, sensor=0), widest=2.5)


def test_an_unstable_plant(unstable_log):
    model, r = IntervalPredictor(effort="quick", random_state=0).fit(*unstable_log), np.repeat([0.0, 0.5], 50)
    loop = model.closed_loop(control.tf([4 + KI, -4], [1, -1], 1), r, random_state=0)
    assert_holds(loop, true_loop(r, 1.08, 0.1, 0.0, 4.0, process=0.005, sensor=0.01))


def test_a_plant_that_acts_at_once_is_solved_with_its_controller(held_levels):
    rng, plant = np.random.default_rng(0), control.tf([2, -1.5], [1, -0.9], 1)
    u, r = held_levels(rng, 500), np.repeat([0.0, 1.0], 20)
    model = IntervalPredictor(plant).fit(u, lfilter([2, -1.5], [1, -0.9], u) + 1e-3 * rng.normal(size=500))
    expected = control.forced_response(control.feedback(plant * PI), U=r).outputs
    assert model.closed_loop(PI, r, n=20, random_state=0).outputs.center == pytest.approx(expected, abs=2e-3)


def test_several_outputs_and_an_input_that_is_held(coupled_predictor, coupled_plant):
    controller, r = (
        control.ss(np.eye(2), 0.1 * np.eye(2), np.eye(2), 0.6 * np.eye(2), 2.0),
        np.zeros((120, 2)),
    )
    r[10:, 0] = 0.5
    loop = coupled_predictor.closed_loop(controller, r, n=60, random_state=0)
    expected = control.forced_response(
        control.feedback(coupled_plant * controller, np.eye(2)), U=r.T
    ).outputs.T
    assert loop.outputs.center == pytest.approx(expected, abs=0.03)
    assert loop.inputs.output_names == ("$a_$", "b.1")
    loop = coupled_predictor.closed_loop(controller[0, :], r, n=60, random_state=0, hold={"b.1": 0.5})
    assert loop.inputs.center[-1] == pytest.approx((0.5 - 0.3 * 0.5) / 1.2, abs=0.03)


@pytest.mark.parametrize(
    ("r", "hold", "message"),
    [
        (np.zeros(9), None, "r has 1 features"),
        (0.0, None, "one row for each sample"),
        (np.full((9, 2), np.nan), None, "r has NaN"),
        (np.zeros((9, 2)), {"c": 0}, "names 'c'"),
        (np.zeros((9, 2)), {"b.1": 0, "$a_$": 0}, "leaves no input"),
    ],
)
def test_what_is_asked_wrongly_is_refused(coupled_predictor, r, hold, message):
    with pytest.raises(ValueError, match=message):
        coupled_predictor.closed_loop(np.eye(2), r, hold=hold)


def test_a_run_that_diverged_passes_every_limit(wrapped):
    with pytest.warns(UserWarning, match="diverged in 100"):
        loop = wrapped(control.tf(0.4, [1, -0.8], 1)).closed_loop(-PI, np.ones(100), n=10, random_state=0)
    for runs in (loop.output_runs, loop.input_runs):
        assert np.all(runs.max(axis=1) > 1e9)
        assert np.all(runs.min(axis=1) < -1e9)


def test_so_does_one_that_diverged_on_its_last_row():
    runs = mark_diverged(np.array([[1, 2, 3, np.nan], [1, 2, 3, 4]])[..., None])[..., 0]
    assert runs.tolist() == [[1, 2, np.inf, -np.inf], [1, 2, 3, 4]]
