"""A controller gives the same loop however it is written."""

import control
import numpy as np
import pytest

s = control.tf("s")
PI = 0.5 + 0.05 / s
PID = PI + 0.4 * s / (0.2 * s + 1)  # its filter is much faster than the sampling
R = np.repeat([0.0, 1.0], [10, 50])


@pytest.fixture(scope="module")
def model(wrapped):
    return wrapped(control.tf(0.4, [1, -0.8], 2.0))


@pytest.fixture(scope="module")
def coupled(wrapped, coupled_plant):
    return wrapped(coupled_plant).linearize([0, 0])


def runs(model, controller, r=R):
    return model.closed_loop(controller, r, n=10, random_state=0).output_runs


def as_nlsys(linear):
    A, B, C, D = control.ssdata(linear)
    return control.nlsys(
        lambda t, x, e, params: A @ x + B @ e, lambda t, x, e, params: C @ x + D @ e,
        inputs=1, outputs=1, states=len(A),
    )  # fmt: skip


@pytest.mark.parametrize("dt", [0, 2.0], ids=["continuous", "discrete"])
@pytest.mark.parametrize(
    "mixing", [[[1.0], [0.5]], [[1.0, -0.3], [-0.2, 1.0]]], ids=["on two actuators", "with a decoupler"]
)
def test_a_transfer_matrix_has_each_integrator_once(coupled, mixing, dt):
    mixing = np.array(mixing)
    parts = [part.sample(dt, "tustin") if dt else part for part in (PI, PID)][: mixing.shape[1]]
    matrix = control.combine_tf(
        [[gain * part for gain, part in zip(row, parts, strict=True)] for row in mixing]
    )
    state_space = control.ss([], [], [], mixing, dt) * control.append(*map(control.ss, parts))
    plant = coupled[: len(parts), :]
    found, wanted = (plant.margins(each, n=5).samples for each in (matrix, state_space))
    assert found.stable.all()
    assert found.to_numpy(float) == pytest.approx(wanted.to_numpy(float), rel=1e-4)


def test_a_state_space_keeps_a_pole_that_it_hides(model):
    hidden = control.ss(np.diag([1, 1.1]), [[0.1], [1]], [[1, 0]], 0.5, 2.0)
    assert model.linearize(0).margins(hidden, n=3).stable == 0


def test_a_continuous_nlsys_is_the_linear_system(model):
    joined = control.series(as_nlsys(PID), control.ss([], [], [], 1.0))
    for controller in (as_nlsys(PID), joined):
        assert runs(model, controller) == pytest.approx(runs(model, PID), abs=1e-6)


def test_an_integrator_that_is_clamped_does_not_wind_up(model):
    controller = control.nlsys(
        lambda t, x, e, params: 0.0 if x[0] + 0.5 * e[0] > 0.4 and e[0] > 0 else 0.05 * e[0],
        lambda t, x, e, params: min(x[0] + 0.5 * e[0], 0.4), inputs=1, outputs=1, states=1,
    )  # fmt: skip
    loop = model.closed_loop(controller, np.repeat([0.0, 1.0, 0.0], [5, 60, 5]), n=10, random_state=0)
    assert loop.outputs.center[64] == pytest.approx(0.8, abs=0.01)
    # The integrator stopped at 0.4 − 0.5 · 0.2, and Tustin's rule adds half a sample of the new error.
    assert loop.inputs.center[65] == pytest.approx(0.3 - (0.5 + 0.05) * 0.8, abs=0.015)


@pytest.mark.parametrize(
    "gain", [lambda t, e: min(t / 50, 1) * e, lambda t, e: e if t < 30 else float(min(t / 50, 1) * e[0])],
    ids=["in batches", "later one run at a time"],
)  # fmt: skip
def test_a_controller_sees_the_time_in_seconds(model, gain):
    controller = control.nlsys(None, lambda t, x, e, params: gain(t, e), inputs=1, outputs=1, dt=2.0)
    wanted = [2 * gain(0, np.ones(1))[0] / (1 + 2 * gain(0, np.ones(1))[0])]  # settled with the clock at 0
    for t in 2.0 * np.arange(59):
        wanted.append(0.8 * wanted[-1] + 0.4 * np.ravel(gain(t, np.array([1 - wanted[-1]])))[0])
    assert runs(model, controller, np.ones(60)).mean(axis=0) == pytest.approx(wanted, abs=5e-3)


def test_a_continuous_controller_integrates_a_function_of_time(model):
    controller = control.nlsys(lambda t, x, e, params: 1e-4 * t, None, inputs=1, outputs=1, states=1)
    inputs = model.closed_loop(controller, np.zeros(40), n=3, random_state=0).input_runs[0]
    assert inputs - inputs[0] == pytest.approx(0.5e-4 * (2.0 * np.arange(40)) ** 2, abs=1e-8)


def test_a_random_controller_is_refused(model):
    rng = np.random.default_rng(0)
    controller = control.nlsys(None, lambda t, x, e, params: e + rng.normal(), inputs=1, outputs=1, dt=2.0)
    with pytest.raises(ValueError, match="output function is random"):
        runs(model, controller)
