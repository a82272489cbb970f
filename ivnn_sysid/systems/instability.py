"""How fast the runs of an ensemble part from each other, if they do."""

import numpy as np

from ..data.arrays import Floats
from ..data.experiments import Experiments
from .ensemble import Ensemble
from .linearisation import linearised, state_sizes
from .protocol import System

PLACES = 8
MARGINAL = 1e-4  # so far outside the unit circle, rounding can put the poles of a double integrator


def growth_rate(ensemble: Ensemble, data: Experiments) -> float:
    """The logarithm of the largest pole in the centre that is unstable all over the data, or 0.

    The centre takes each kind's median, and a kind that is too light is trimmed away where it explodes.
    """
    length = min(2 * ensemble.memory + 2, int(data.lengths.max()))
    ends = np.flatnonzero((data.age >= length - 1) & ~np.isnan(data.Y).all(axis=1))
    if not len(ends):
        return 0.0
    rows = ends[np.linspace(0, len(ends) - 1, PLACES).astype(int), None] + np.arange(1 - length, 1)
    systems = ensemble.members if ensemble.nominal is None else (ensemble.nominal,)
    with np.errstate(all="ignore"):
        radii = np.array([_least_radius(system, data.U[rows], data.Y[rows]) for system in systems])
    if ensemble.nominal is None:
        radii = np.median(radii.reshape(len(ensemble.weights), ensemble.folds), axis=1)
        radii = radii[ensemble.weights.max(axis=1) > ensemble.trimmed]
    radius = radii.max(initial=0.0)
    return float(np.log(radius)) if radius > 1 + MARGINAL else 0.0


def _least_radius(system: System, U: Floats, Y: Floats) -> float:
    """A stable oscillator is unstable at some points of its cycle, but not at all of them."""
    states, n = system.start(U, Y)[1], system.n_states
    if not n or not np.isfinite(states).all():
        return 0.0
    sizes, least = state_sizes(states), np.inf
    for state, u in zip(states, U[:, -1], strict=True):
        linear = linearised(system, state, u, sizes, np.zeros(len(u)))
        least = min(least, linear.radius if np.isfinite(linear.A).all() else 0.0)
        if least <= 1:
            break
    return float(least)
