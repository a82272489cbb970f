import numpy as np
from scipy.signal import lfilter

from ivnn_sysid import IntervalPredictor


def test_inputs_that_always_moved_together_are_extrapolated_when_they_part(held_levels):
    rng = np.random.default_rng(0)

    def plant(X):
        return lfilter([0, 0.2], [1, -0.8], X @ [1.0, 0.7]) + 0.02 * rng.normal(size=len(X))

    u, fresh = held_levels(rng, 600), 0.9 * held_levels(rng, 300)
    X = np.column_stack([u, u + 0.01 * held_levels(rng, 600)])
    model = IntervalPredictor(random_state=0).fit(X, plant(X))
    together, apart = np.column_stack([fresh, fresh]), np.tile([0.6, -0.6], (300, 1))
    usual, new = (model.predict_interval(X, y_init=[0.0]) for X in (together, apart))
    assert not usual.extrapolated.any()
    assert new.extrapolated[1:].all()
    assert new.coverage(plant(apart)) > 0.95
    assert new.width[50:].min() > 2 * usual.width[50:].mean()


def test_a_corner_that_was_never_visited_is_extrapolated(held_levels):
    rng = np.random.default_rng(0)
    X = np.column_stack([held_levels(rng, 800, 5), held_levels(rng, 800, 5)])
    X[X[:, 0] > X[:, 1] + 0.3] *= -1  # as when the current is never high at a low flow
    y = lfilter([0, 0.3], [1, -0.7], X @ [1.0, 0.7]) + 0.02 * rng.normal(size=800)
    model = IntervalPredictor(random_state=0).fit(X, y)
    visited, empty = (model.predict_interval(np.tile(u, (30, 1))) for u in ([-0.7, 0.7], [0.7, -0.7]))
    assert not visited.extrapolated.any()
    assert empty.extrapolated.all()
    assert empty.width[-1] > 2 * visited.width[-1]
