import math
import pickle
import subprocess
import sys

import control
import numpy as np
import pytest
from scipy.integrate import solve_ivp

from ivnn_sysid import IntervalPredictor, Record
from ivnn_sysid.systems.control_copies import SystemCopy
from ivnn_sysid.systems.control_stepping import Stepper

DT = 0.2
PLANT = control.tf([1, 2], [1, 1.2, 2, 1])


def steps(seed, rows=600, inputs=1):
    U = np.random.default_rng(seed).normal(size=(rows // 20, inputs)).repeat(20, axis=0)
    U[:10] = 0
    return U


def response(system, U, x0=0):
    return control.forced_response(control.c2d(system, DT), U=U.T, X0=x0, squeeze=False).outputs.T


def noisy(Y, seed=0, size=0.05):
    return Y + size * np.random.default_rng(100 + seed).normal(size=Y.shape)


def wrapped(system, U, Y, **settings):
    return IntervalPredictor(system, dt=DT, random_state=0, **settings).fit(U, Y)


@pytest.mark.parametrize("noise", [0, 0.05])
def test_continuous_transfer_function_is_its_zero_order_hold(noise):
    model = wrapped(PLANT, steps(0), noisy(response(PLANT, steps(0)), size=noise))
    model, U = pickle.loads(pickle.dumps(model)), steps(1)
    Y = response(PLANT, U)
    np.testing.assert_allclose(model.predict(U), Y, atol=1e-6, rtol=0)
    for length in (6, 50, 120):
        np.testing.assert_allclose(
            model.predict(U[95:], y_init=Y[95 : 95 + length]), Y[95:], atol=1e-6, rtol=0
        )


def test_transfer_matrix_with_feedthrough_and_an_operating_point():
    system = control.tf([[[1], [2, 1]], [[4], [3]]], [[[1, 1], [1, 1]], [[1, 3], [1, 1, 2]]])

    def raw(U):
        parts = [[response(system[o, i], U[:, [i]])[:, 0] for i in range(2)] for o in range(2)]
        return U + np.array([5, -2]), np.sum(parts, axis=1).T + np.array([100, 7])

    U, Y = raw(steps(0, inputs=2))
    model = wrapped(system, U, noisy(Y), operating_point=([5, -2], [100, 7]))
    U, Y = raw(steps(1, inputs=2))
    np.testing.assert_allclose(model.predict(U), Y, atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("system", "x0"),
    [
        (control.ss([[0, 1], [0, -1]], [[0], [1]], [[1, 0]], 0), [500, 1]),
        (control.ss([[-1, 1e8], [0, -0.3]], [[0], [1e-8]], [[1, 0]], 0), [3, -2e-8]),
        (control.ss([[-1, 0], [0, -1.001]], [[1], [1]], [[1, 1]], 0), [1, 2]),
    ],
    ids=["integrating", "badly scaled", "weakly observable"],
)
def test_start_from_a_noisy_warmup_with_gaps(system, x0):
    model = wrapped(system, steps(0), noisy(response(system, steps(0))))
    U = steps(1)
    Y = response(system, U, x0)
    measured = noisy(Y, 1)[:40]
    measured[::3] = np.nan
    assert np.abs(model.predict(U, y_init=measured) - Y)[40:].max() < 0.05
    assert np.abs(model.predict(U, y_init=Y[:1]) - Y).max() < 3


def test_later_changes_to_the_system_do_not_reach_the_fit():
    part = control.ss(-1, 1, 1, 0)
    copy = SystemCopy.of(
        control.series(part, control.nlsys(None, lambda t, x, u, p: u**2, inputs=1, outputs=1))
    )
    part.A[0, 0] = -5
    assert pickle.loads(pickle.dumps(copy)).system.dynamics(0, [1.0], [0.0]) == [-1]


def swing(t, x, u, params):
    return [x[1], u[0] - params["g"] * np.sin(x[0]) - 0.5 * x[1]]


def pendulum(update=swing):
    return control.nlsys(update, lambda t, x, u, p: x[0], inputs=1, outputs=1, states=2, params={"g": 3.0})


def swung(U, x=(0, 0), g=3.0):
    angles = []
    for u in U:
        angles.append(x[:1])
        x = solve_ivp(swing, (0, DT), x, args=(u, {"g": g}), method="DOP853", rtol=1e-9, atol=1e-11).y[:, -1]
    return np.array(angles)


def test_pendulum_is_integrated_accurately_and_its_speed_is_found():
    U = 0.7 * steps(0, 400)
    model = wrapped(pendulum(), U, noisy(swung(U), size=0.02))
    U = 0.7 * steps(1, 200)
    Y = swung(U, (1.0, -1.0))
    assert np.abs(model.predict(U, y_init=noisy(Y, 1, 0.02)[:20]) - Y)[20:].max() < 0.03
    np.testing.assert_allclose(model.predict(U), swung(U), atol=1e-4, rtol=0)


def test_interconnection_with_a_saturating_input():
    lag = control.ss(0.8, 0.2, 1, 0, DT)
    limit = control.nlsys(None, lambda t, x, u, p: np.clip(u, -1, 1), inputs=1, outputs=1, dt=DT)
    U = steps(0, 200)
    Y = control.forced_response(lag, U=np.clip(U[:, 0], -1, 1)).outputs
    model = wrapped(control.series(limit, lag), U, noisy(Y))
    np.testing.assert_allclose(model.predict(U), Y, atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("update", "batched"),
    [
        (swing, True),
        (lambda t, x, u, p: [x[1], u[0] - p["g"] * math.sin(x[0]) - 0.5 * x[1]], False),
        (lambda t, x, u, p: [x[1], np.sum(u) - p["g"] * np.sin(x[0]) - 0.5 * x[1]], False),
    ],
)
def test_each_run_has_its_own_parameters_whether_or_not_batches_work(update, batched):
    g, X = np.array([1.0, 2.0, 4.0]), np.array([[0.1, 0], [1, 1], [-1, 0.5]])
    U = np.random.default_rng(0).normal(size=(3, 10, 1))
    stepper = Stepper(SystemCopy.of(pendulum(update)), DT, 16, run_params={"g": g}).with_batches(X, U[:, 0])
    assert stepper.batched == (batched, True)
    expected = [swung(*run) for run in zip(U, X, g, strict=True)]
    np.testing.assert_allclose(stepper.simulate(X, U)[0], expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("system", "settings", "message"),
    [
        (PLANT, {}, "needs the sample time"),
        (control.c2d(PLANT, 0.5), {"dt": DT}, "sample time is 0.5, but that of the data is 0.2"),
        (control.tf(1, [1, 0.5], None), {"dt": DT}, "dt=None"),
        (control.ss(-1, [[1, 1]], 1, 0), {"dt": DT}, "2 inputs .* X has 1 column"),
        (control.ss(-1, 1, [[1], [1]], 0), {"dt": DT}, "2 outputs .* y has 1 column"),
        (control.tf([1, 0, 0], [1, 1]), {"dt": DT}, "improper"),
        (control.frd(PLANT, [1, 2]), {"dt": DT}, "give a StateSpace"),
        (PLANT, {"dt": DT, "operating_point": ([1, 2], 3)}, "operating_point must be"),
        (control.nlsys(swing), {"dt": DT}, "how many signals"),
        (pendulum(lambda t, x, u, p: -x + np.sin(t)), {"dt": DT}, "depends on the time"),
        (pendulum(lambda t, x, u, p: -x[0]), {"dt": DT}, "returns 1 values"),
        (pendulum(lambda t, x, u, p: 1e6 * (u - x)), {"dt": DT}, "too stiff"),
    ],
)
def test_refusals_name_the_cause(system, settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        IntervalPredictor(system, **settings).fit(steps(0), response(PLANT, steps(0)))


def test_a_feedback_loop_takes_batches_and_agrees_with_python_control():
    loop = control.feedback(control.series(control.ss(-1, 1, 2, 0.5), pendulum()), 1)
    X, U = np.split(np.random.default_rng(0).normal(size=(6, 4)), [3], axis=1)
    stepper = Stepper(SystemCopy.of(loop), DT, method="euler", params={"g": 5.0}).with_batches(X, U)
    assert stepper.batched == (True, True)
    rates = np.array([loop.dynamics(0, x, u, {"g": 5.0}) for x, u in zip(X, U, strict=True)])
    np.testing.assert_allclose(stepper.step(X, U), X + DT * rates)


def test_tank_whose_equation_is_singular_when_empty():
    tank = control.nlsys(lambda t, x, u, p: x + 0.1 * (u - math.sqrt(x[0])), inputs=1, states=1, dt=DT)
    U = 2 + 0.4 * steps(0)
    Y = control.input_output_response(tank, DT * np.arange(len(U)), U.T, 4.0, squeeze=False).outputs.T
    model = wrapped(tank, U, noisy(Y))
    assert np.abs(model.predict(U[200:], y_init=noisy(Y, 1)[200:230]) - Y[200:])[30:].max() < 0.01


def test_rolling_errors_are_near_those_of_the_kalman_filter():
    system = control.c2d(control.ss([[0, 1], [-1, -0.6]], [[0], [1]], [[1, 0]], 0), DT)
    A, B, C, push = system.A, system.B, system.C, np.array([[0], [0.05]])
    U, shocks = steps(0, 3000), np.random.default_rng(1).normal(size=3000)
    disturbed = control.ss(A, np.hstack([B, push]), C, 0, DT)
    y = noisy(control.forced_response(disturbed, U=[U[:, 0], shocks]).outputs[0])
    gain = control.dlqe(A, push, C, 1.0, 0.05**2)[0]
    kalman = control.ss(A - gain @ C, np.hstack([B, gain]), C, 0, DT)
    best = control.forced_response(kalman, U=[U[:, 0], y]).outputs[0]
    ours = wrapped(system, U[:1000], y[:1000]).predict(U[1000:], y=y[1000:], horizon=1)
    assert np.std(ours - y[1000:]) < 1.05 * np.std((best - y)[1000:])


def test_names_in_another_order_are_refused():
    system = control.ss(-1, [[1, 2]], 1, 0, inputs=["pump", "valve"])
    U = steps(0, inputs=2)
    with pytest.raises(ValueError, match="system's order"):
        IntervalPredictor(system).fit(Record(U, response(system, U), DT, ["valve", "pump"]))


def test_other_objects_do_not_import_control():
    code = "import sys, ivnn_sysid.adapters.control_systems as c; assert not c.accepts(1)"
    subprocess.run([sys.executable, "-c", code + "; assert 'control' not in sys.modules"], check=True)
