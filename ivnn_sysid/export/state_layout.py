"""The state of an exported band."""

import math
from itertools import pairwise

import numpy as np

from ..data.arrays import Floats
from ..data.experiments import Experiments
from ..numerics.kalman import Belief
from ..numerics.symbols import is_symbolic
from ..uncertainty.forecaster import Forecaster, State


class StateLayout:
    """A run's `State` as one vector. Its first entry is 1, so that all zeros can mean no start at all.

    Then come the warm-up's length, the age, whether the run is free, and each output's lead; the systems'
    states, the window's history and the errors of extrapolation; and the filters' means and covariances,
    these as upper triangles.

    Counts are rounded as they are read, so that they add no pole to a linearisation.
    """

    def __init__(self, forecaster: Forecaster, data: Experiments) -> None:
        ensemble, p = forecaster.ensemble, forecaster.ensemble.n_outputs
        self.orders = [len(process.model.C) for process in forecaster.processes]
        self.triangles = [np.triu_indices(n) for n in self.orders]
        self.shapes: list[tuple[int, ...]] = [
            (4 + p,),
            (1, sum(system.n_states for system in ensemble.systems)),
            (forecaster.window.lags, data.U.shape[1] + p),
            (p,),
            *((n, len(ensemble.systems)) for n in self.orders),
            *((n * (n + 1) // 2,) for n in self.orders),
        ]
        self.edges = np.cumsum([0, *map(math.prod, self.shapes)]).tolist()
        self.size = self.edges[-1]

    def pack(self, state: State, given: int) -> Floats:
        """`given` is the length of the warm-up."""
        covariances = [b.covariance[upper] for b, upper in zip(state.beliefs, self.triangles, strict=True)]
        parts = (
            state.lead,
            state.systems,
            state.history,
            state.extrapolation,
            *(b.means for b in state.beliefs),
        )
        return np.concatenate(
            [np.array([1.0, given, state.age, state.free]), *map(np.ravel, parts), *covariances]
        )

    def unpack(self, x: Floats) -> tuple[State, int]:
        """A copy, which may be of symbols."""
        on_symbols = is_symbolic(x)
        if not (on_symbols or abs(x[0] - 1) < 1e-3):
            raise ValueError("This is no state of the exported system. Take it from model.stream(...).state.")
        x = x.copy() if on_symbols else np.array(x, dtype=float)
        pairs = zip(pairwise(self.edges), self.shapes, strict=True)
        counts, systems, history, extrapolation, *rest = (
            x[first:stop].reshape(shape) for (first, stop), shape in pairs
        )
        p = len(self.orders)
        beliefs = [Belief(means, np.empty_like(x, shape=(len(means),) * 2)) for means in rest[:p]]
        for belief, upper, values in zip(beliefs, self.triangles, rest[p:], strict=True):
            belief.covariance[upper] = belief.covariance.T[upper] = values
        counts = np.floor(counts + 0.5)
        given, age, free = counts[1:4]
        if not on_symbols:
            given = max(int(given), 0)
            age = max(int(age), 0)
            free = bool(free > 0)
        return State(systems, history, extrapolation, beliefs, age, counts[4:], free), given
