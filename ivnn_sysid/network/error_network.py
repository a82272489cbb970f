"""Stages A and B for a model's errors, whose size matters more than their mean."""

import numpy as np

from ..data.arrays import Floats
from .shallow import IntervalNetwork, Network
from .training import train_network
from .widening import widen

MEAN_UNITS, SIZE_UNITS = 3, 2
MOST_ROWS = 3000  # for stage A; stage B encloses all
STARTS = 3


def enclose_errors(
    Q: Floats, errors: Floats, coverage: float, rng: np.random.Generator
) -> tuple[Network, IntervalNetwork]:
    """A point network for the `errors` at centred inputs `Q`, and interval weights round it.

    On pure noise, stage A flattens its units, and stage B is left with a constant hull. So a second network
    learns the errors' size. Each of its units joins the first twice, with opposite weights. As points they
    cancel, and as intervals they open where the errors are large.
    """
    measured = ~np.isnan(errors)
    rows = (
        measured & ((np.cumsum(measured, axis=0) - 1) % (1 + measured.sum(axis=0) // MOST_ROWS) == 0)
    ).any(axis=1)
    mean = train_network(Q[rows], errors[rows], MEAN_UNITS, "tanh", rng)
    size = train_network(Q[rows], np.abs(errors[rows] - mean(Q[rows])), SIZE_UNITS, "tanh", rng)
    W1 = np.vstack([mean.W1, size.W1, size.W1])
    b1 = np.r_[mean.b1, size.b1, size.b1]
    point = Network(W1, b1, np.hstack([mean.W2, size.W2, -size.W2]), mean.b2)
    return point, widen(point, Q, errors, rng, coverage=coverage, starts=STARTS)
