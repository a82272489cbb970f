"""A system's Jacobians at one point, by central differences."""

import numpy as np

from ..data.arrays import Floats
from .linear import Linear
from .protocol import Dynamics

NUDGE = 1e-5  # of a state's or an input's size


def state_sizes(states: Floats) -> Floats:
    """From some usual `states` (runs, states)."""
    sizes = np.abs(np.nan_to_num(states, posinf=0, neginf=0)).max(axis=0)
    largest = sizes.max(initial=0.0)
    return np.where(sizes > 1e-6 * largest, sizes, largest or 1.0)


def linearised(system: Dynamics, state: Floats, u: Floats, sizes: Floats, input_sizes: Floats) -> Linear:
    """Of deviations from `state` and `u`. The inputs whose size is 0 are left out."""
    n, nudges = len(state), NUDGE * np.r_[sizes, input_sizes]
    moves = np.diag(nudges)[nudges > 0]
    points = np.r_[state, u] + np.vstack([moves, -moves])
    outputs, after = system.run(
        np.ascontiguousarray(points[:, :n]), np.ascontiguousarray(points[:, None, n:])
    )
    ahead, behind = np.split(np.hstack([after, outputs[:, 0]]), 2)
    slopes = (ahead - behind).T / (2 * nudges[nudges > 0])
    return Linear.of(slopes[:n, :n], slopes[:n, n:], slopes[n:, :n], slopes[n:, n:])
