"""The middle of a simulated two-level test, on a plant with a dead time."""

import control
import numpy as np
import pytest
from scipy.signal import lfilter

from ivnn_sysid import IntervalPredictor

POLE, DELAY, NOISE = 0.9, 6, 0.02
KP, KI = 0.25, 0.025
R = np.repeat([0.0, 0.5], [20, 80])


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    u = np.repeat(rng.choice([-1.0, 1.0], 50), 20)
    y = lfilter([0] * (DELAY + 1) + [0.2], [1, -POLE], u) + NOISE * rng.normal(size=len(u))
    return IntervalPredictor(effort="quick", random_state=0).fit(u, y)


@pytest.fixture(scope="module")
def loop(model):
    with pytest.warns(UserWarning, match="a bend between those levels"):
        return model.closed_loop(control.tf([KP + KI, -KP], [1, -1], 1), R, random_state=0)


def true_loop(bend):
    """Outputs and inputs (runs, time). Every `bend` gives the same log, since u² is 1 there."""
    rng, state, integral, waiting, rows = np.random.default_rng(1), 0.0, 0.0, [0.0] * DELAY, []
    for target in np.r_[np.zeros(300), R]:
        y = state + NOISE * rng.normal(size=400)
        integral = integral + KI * (target - y)
        rows.append((y, u := integral + KP * (target - y)))
        waiting.append(u + bend * (u**2 - 1))
        state = POLE * state + 0.2 * waiting.pop(0)
    return np.transpose(rows[300:], (1, 2, 0))


def test_the_middle_is_interpolated_and_not_outside_the_data(model, loop):
    with pytest.warns(UserWarning, match="a bend between those levels"):
        assert not model.linearize(0).extrapolated
    assert not loop.outputs.extrapolated.any()
    with pytest.warns(UserWarning, match="outside the training data"):
        assert model.linearize(1.5).extrapolated


def test_a_gap_that_the_outputs_never_crossed_is_outside_the_data(held_levels):
    rng = np.random.default_rng(0)
    u = held_levels(rng, 600) + np.repeat([-4, 4], 300)
    y = u + 0.01 * rng.normal(size=600)
    with pytest.warns(UserWarning, match="outside the training data"):
        assert IntervalPredictor(control.tf(1, 1, 1)).fit(u, y).linearize(0).extrapolated


def test_a_settled_loop_is_as_quiet_as_the_true_one(loop):
    outputs, _ = true_loop(0.0)
    scatter = np.ptp(np.quantile(outputs[:, :20], [0.025, 0.975]))
    assert loop.outputs.width[:20].mean() == pytest.approx(scatter, rel=0.15)
    assert loop.outputs.width[:20].max() < 1.5 * scatter  # one row's quantiles rest on few runs
    assert outputs.max() < 0.65
    assert np.mean(loop.output_runs.max(axis=1) > 0.65) < 0.05


@pytest.mark.parametrize("bend", [-0.12, 0.0, 0.12])
def test_the_bands_hold_a_plant_that_bends_between_the_levels(loop, bend):
    for band, runs in zip((loop.outputs, loop.inputs), true_loop(bend), strict=True):
        assert np.mean((band.lower <= runs) & (runs <= band.upper)) > 0.92
    assert loop.inputs.width.max() < 0.45  # under a quarter of the trained range
