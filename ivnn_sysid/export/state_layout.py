"""The state of an exported band."""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from ..data.arrays import Floats
from ..data.experiments import Experiments
from ..numerics.kalman import Belief
from ..numerics.symbols import is_symbolic
from ..uncertainty.forecaster import Forecaster, State

# The first entries of the vector. Each output's lead follows them.
MARKER, WARMUP, AGE, FREE, FIRST_LEAD = range(5)


def is_marked(x: Floats) -> Any:
    return abs(x[MARKER] - 1) < 1e-3


class StateLayout:
    """A run's `State` as one vector, in this order:

    - a marker of 1, so that all zeros can mean no start at all
    - the warm-up's length, the age, whether the run is free, and each output's lead
    - the systems' states, the window's history, and the errors of extrapolation
    - the filters' means, and then the upper triangles of their covariances

    Counts are rounded as they are read, so that they add no pole to a linearisation.
    """

    def __init__(self, forecaster: Forecaster, data: Experiments) -> None:
        ensemble = forecaster.ensemble
        p = ensemble.n_outputs
        self.orders = [len(process.model.C) for process in forecaster.processes]
        self.triangles = [np.triu_indices(n) for n in self.orders]
        self.shapes: list[tuple[int, ...]] = [
            (FIRST_LEAD + p,),
            (1, sum(system.n_states for system in ensemble.systems)),
            (forecaster.window.lags, data.U.shape[1] + p),
            (p,),
            *((n, len(ensemble.systems)) for n in self.orders),
            *((n * (n + 1) // 2,) for n in self.orders),
        ]
        edges = np.cumsum([0, *map(math.prod, self.shapes)]).tolist()
        self.places = [slice(first, stop) for first, stop in pairwise(edges)]
        self.size = edges[-1]

    def pack(self, state: State, given: int) -> Floats:
        """`given` is the length of the warm-up."""
        counts = np.array([1.0, given, state.age, state.free])
        means = [belief.means for belief in state.beliefs]
        covariances = [b.covariance[upper] for b, upper in zip(state.beliefs, self.triangles, strict=True)]
        parts = (counts, state.lead, state.systems, state.history, state.extrapolation, *means, *covariances)
        return np.concatenate([np.ravel(part) for part in parts])

    def unpack(self, x: Floats) -> tuple[State, int]:
        """The state, as a copy, and the length of the warm-up. `x` may hold symbols."""
        on_symbols = is_symbolic(x)
        if not (on_symbols or is_marked(x)):
            raise ValueError("This is no state of the exported system. Take it from model.stream(...).state.")
        x = x.copy() if on_symbols else np.array(x, dtype=float)
        parts = [x[place].reshape(shape) for place, shape in zip(self.places, self.shapes, strict=True)]
        counts, systems, history, extrapolation, *filters = parts

        p = len(self.orders)
        beliefs = []
        for means, values, upper in zip(filters[:p], filters[p:], self.triangles, strict=True):
            covariance = np.empty_like(x, shape=(len(means), len(means)))
            covariance[upper] = covariance.T[upper] = values
            beliefs.append(Belief(means, covariance))

        counts = np.floor(counts + 0.5)
        given, age, free = counts[WARMUP], counts[AGE], counts[FREE]
        if not on_symbols:
            given = max(int(given), 0)
            age = max(int(age), 0)
            free = bool(free > 0)
        return State(systems, history, extrapolation, beliefs, age, counts[FIRST_LEAD:], free), given
