"""The reduced model and the observer behind long dead times."""

import control
import numpy as np
import pytest
from scipy.linalg import block_diag

from ivnn_sysid.design.members import frequency_grid
from ivnn_sysid.design.observer import observer_gain
from ivnn_sysid.design.reduction import reduced
from ivnn_sysid.systems.linear import Linear


def lag_behind(delay, pole, gain=1.0):
    """gain · z^−delay / (z − pole), with the register first."""
    A = np.eye(delay + 1, k=-1)
    A[-1, -1] = pole
    return Linear.of(A, gain * np.eye(delay + 1, 1), np.eye(delay + 1)[-1:], np.zeros((1, 1)))


@pytest.mark.parametrize("pole", [0.995, 1.0, 1.001])
def test_the_reduced_model_stays_flat_for_each_dead_time(pole):
    parts = [lag_behind(700, pole), lag_behind(700, pole, 0.5), lag_behind(300, 0.9), lag_behind(302, 0.9)]
    sums = np.array([[1, 1, 0, 0], [0, 0, 1, -0.3]])
    A, C = block_diag(*(part.A for part in parts)), sums @ block_diag(*(part.C for part in parts))
    model = Linear.of(A, np.vstack([part.B for part in parts]), C, np.zeros((2, 1)))
    small = reduced(model, frequency_grid([model]))
    steps = small.step_response(1500)[..., 0]
    assert small.n_states <= 705
    assert np.abs(steps[:701, 0]).max() < 1e-6
    assert not steps[:299].any()
    assert steps == pytest.approx(model.step_response(1500)[..., 0], rel=2e-3, abs=1e-6)


def test_a_transfer_functions_dead_time_is_kept_too(wrapped):
    system = control.tf(0.1, np.r_[1, -0.9, np.zeros(40)], 1)
    step = wrapped(system).linearize(0).step(100)
    assert not step.nominal[:40].any()
    assert step.nominal == pytest.approx(control.step_response(system, step.time).outputs, abs=1e-3)


def test_the_observer_mirrors_the_unstable_pole_and_leaves_the_dead_time_alone():
    model = lag_behind(700, 1.02, 0.01)
    gain = observer_gain(model, np.ones(1), np.ones(701), np.ones(1))
    assert not gain[:700].any()
    assert 1.02 - gain[700, 0] == pytest.approx(1 / 1.02, rel=1e-5)
