"""The members agree where the data speak, and differ where they are silent."""

import numpy as np
import pytest
from scipy.signal import lfilter

from ivnn_sysid import IntervalPredictor


def step_responses(model, start, end, rows):
    ensemble = model.forecaster_.ensemble
    level = model.predict(np.array([start]))
    states = ensemble.start(np.tile(start, (2, 20, 1)), np.tile(level, (2, 20, 1)))[1]
    still, moved = ensemble.run(states, np.repeat([[start], [end]], rows, axis=1))[0][..., 0]
    return moved - still


def test_inputs_that_moved_together_leave_each_one_s_gain_open(held_levels):
    rng = np.random.default_rng(0)
    u = held_levels(rng, 600)
    y = lfilter([0, 0.4], [1, -0.8], u) + 0.03 * rng.normal(size=600)
    model = IntervalPredictor(effort="quick", random_state=0).fit(np.c_[u, u], y)
    both, one = (step_responses(model, [0.0, 0.0], end, 60)[-1] for end in ([0.5, 0.5], [0.5, 0.0]))
    np.testing.assert_allclose(both, 1.0, atol=0.05)
    assert np.ptp(one) > 0.3


@pytest.mark.filterwarnings("ignore:The log holds an input at levels on both sides")
def test_a_noisy_step_test_leaves_the_dead_time_open():
    u = np.r_[np.zeros(100), np.ones(500)]
    clean = lfilter([0] * 4 + [0.01 * 0.1], np.convolve([1, -0.99], [1, -0.9]), u)
    model = IntervalPredictor(random_state=0).fit(u, clean + 0.02 * np.random.default_rng(0).normal(size=600))
    draws = [system.members[0].structure for system in model.forecaster_.ensemble.draws]
    assert len({shape.depth for shape in draws}) > 3
    gains = step_responses(model, [0.0], [1.0], 3000)[-1]
    low, high = model.linearize(0.5).to_frame().iloc[0][["lower", "upper"]]
    assert np.ptp(gains) > 0.002
    assert abs(np.median(gains) - 1) < 0.03
    assert 0.85 < low < 1 < high < 1.2
