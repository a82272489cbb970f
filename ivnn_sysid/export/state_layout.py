"""The state of an exported band."""

import math
from itertools import pairwise

import numpy as np

from ..data.arrays import Floats
from ..data.experiments import Experiments
from ..numerics.kalman import Belief
from ..uncertainty.forecaster import Forecaster, State


class StateLayout:
    """A run's `State` as one vector. Its first entry is 1, so that all zeros can mean no start at all.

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
        parts = state.lead, state.systems, state.history, state.allowance, *(b.means for b in state.beliefs)
        return np.concatenate([[1.0, given, state.age, state.free], *map(np.ravel, parts), *covariances])

    def parts(self, x: Floats) -> list[Floats]:
        """The counts, the systems' states, the history, the allowance, each output's means, and each one's
        covariance as its upper triangle."""
        pairs = zip(pairwise(self.edges), self.shapes, strict=True)
        return [x[first:stop].reshape(shape) for (first, stop), shape in pairs]

    def unpack(self, x: Floats) -> tuple[State, int]:
        if not abs(x[0] - 1) < 1e-3:
            raise ValueError("This is no state of the exported system. Take it from model.stream(...).state.")
        x, p = np.array(x, dtype=float), len(self.orders)
        counts, systems, history, allowance, *rest = self.parts(x)
        beliefs = [Belief(means, np.empty((len(means), len(means)))) for means in rest[:p]]
        for belief, upper, values in zip(beliefs, self.triangles, rest[p:], strict=True):
            belief.covariance[upper] = belief.covariance.T[upper] = values
        given, age, free = (max(round(count), 0) for count in counts[1:4])
        return State(systems, history, allowance, beliefs, age, np.rint(counts[4:]), bool(free)), given
