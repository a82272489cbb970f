"""The state of an exported band."""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..data.arrays import Floats, Ints
from ..data.experiments import Experiments
from ..numerics.kalman import Belief
from ..numerics.symbols import is_symbolic
from ..systems.recursion import Mixture
from ..uncertainty.change_detection import START_TIMES, Expectation, Watch
from ..uncertainty.forecaster import Forecaster, State

# The first entries of the vector. Each output's lead follows them.
MARKER, WARMUP, AGE, FREE, FIRST_LEAD = range(5)


def is_marked(x: Floats) -> Any:
    return abs(x[MARKER] - 1) < 1e-3


class LastSample(NamedTuple):
    """What a step leaves for the measurement that may follow it. It awaits one if `lower` < `upper`."""

    lower: Floats
    upper: Floats
    corrected: Floats
    spread: Floats
    extrapolated: Floats  # (1,)
    expected: Floats  # (fields, outputs): the alarm's `Expectation`


class _PastInputs(NamedTuple):
    """The `cells` of a vector that hold (an earlier input − `offset`) / `scale`, and each one's `place` in
    the one delay line that serves them all."""

    cells: Ints
    place: Ints
    offset: Floats
    scale: Floats

    @classmethod
    def of(cls, forecaster: Forecaster, n_inputs: int) -> "_PastInputs":
        """For the window's history, followed by the systems' states."""
        lags = forecaster.window.lags
        width = n_inputs + len(forecaster.processes)
        found = [(row * width + c, c, lags - row, 0.0, 1.0) for row in range(lags) for c in range(n_inputs)]
        first = lags * width
        for system in forecaster.ensemble.systems:
            cell = first
            for member in system.members if isinstance(system, Mixture) else ():
                for row, c in zip(*member.structure.state_cells, strict=True):
                    if c < member.structure.n_inputs:
                        found.append((cell, member.source[c], -row, member.offset[c], member.scale[c]))
                    cell += 1
            first += system.n_states
        cells, source, lag, offset, scale = np.reshape(found, (len(found), 5)).T
        place = np.unique(lag * n_inputs + source, return_inverse=True)[1]
        return cls(cells.astype(np.int64), place, offset, scale)

    def line(self, vector: Floats) -> Floats:
        inputs = self.offset + self.scale * vector[self.cells]
        usable = np.arange(len(inputs))
        if not is_symbolic(vector):  # A member that has diverged may have lost its inputs too.
            usable = np.argsort(~np.isfinite(inputs), kind="stable")
        return np.asanyarray(inputs[usable[np.unique(self.place[usable], return_index=True)[1]]])


class StateLayout:
    """A run's `State` as one vector, in this order:

    - a marker of 1, so that all zeros can mean no start at all
    - the warm-up's length, the age, whether the run is free, and each output's lead
    - the past inputs, the window's past outputs, and the systems' own states
    - the errors of extrapolation, and the spread at the last measurement
    - the filters' means, and then the upper triangles of their covariances
    - for an export that takes measurements, the `LastSample` and the alarm's `Watch`; else zeros

    Counts are rounded as they are read, so that they add no pole to a linearisation.
    """

    def __init__(self, forecaster: Forecaster, data: Experiments) -> None:
        m, p = data.U.shape[1], data.Y.shape[1]
        orders = [len(process.model.C) for process in forecaster.processes]
        self.triangles = [np.triu_indices(n) for n in orders]
        self.history_shape = forecaster.window.lags, m + p
        self.past_inputs = _PastInputs.of(forecaster, m)
        self.n_cells = math.prod(self.history_shape) + sum(s.n_states for s in forecaster.ensemble.systems)
        self.own_cells = np.setdiff1d(np.arange(self.n_cells), self.past_inputs.cells)
        self.run_shapes: list[tuple[int, ...]] = [
            (FIRST_LEAD + p,),
            (len(np.unique(self.past_inputs.place)),),
            (len(self.own_cells),),
            (p,),
            (p,),
            *((n, 1) for n in orders),
            *((n * (n + 1) // 2,) for n in orders),
        ]
        self.sample_shapes = [(p,), (p,), (p,), (p,), (1,), (len(Expectation._fields), p)]
        self.watch_shapes = [part.shape for part in Watch.at_start(p)]
        self.run_size = sum(map(math.prod, self.run_shapes))
        self.size = self.run_size + sum(map(math.prod, [*self.sample_shapes, *self.watch_shapes]))

    @property
    def plant(self) -> slice:
        """The entries that follow the inputs: from the past inputs to the errors of extrapolation."""
        counts, *following = (shape[0] for shape in self.run_shapes[:4])
        return slice(counts, counts + sum(following))

    def pack(self, state: State, given: int, measuring: tuple[LastSample, Watch] | None = None) -> Floats:
        """`given` is the length of the warm-up."""
        counts = np.array([1.0, given, state.age, state.free])
        cells = np.concatenate([state.history.ravel(), state.systems.ravel()])
        means = [belief.means for belief in state.beliefs]
        covariances = [b.covariance[upper] for b, upper in zip(state.beliefs, self.triangles, strict=True)]
        parts = [counts, state.lead, self.past_inputs.line(cells), cells[self.own_cells]]
        parts += [state.extrapolation, state.known_spread, *means, *covariances]
        parts += (
            [np.zeros(self.size - self.run_size)] if measuring is None else [*measuring[0], *measuring[1]]
        )
        return np.concatenate([np.ravel(part) for part in parts])

    def unpack(self, x: Floats) -> tuple[State, int]:
        """The state, as a copy, and the length of the warm-up. `x` may hold symbols."""
        on_symbols = is_symbolic(x)
        if not (on_symbols or is_marked(x)):
            raise ValueError("This is no state of the exported system. Take it from model.stream(...).state.")
        x = x.copy() if on_symbols else np.array(x, dtype=float)
        counts, line, own, extrapolation, spread, *filters = _split(x, self.run_shapes)

        past = self.past_inputs
        cells = np.empty_like(x, shape=self.n_cells)
        cells[self.own_cells] = own
        cells[past.cells] = (line[past.place] - past.offset) / past.scale
        history, systems = _split(
            cells, [self.history_shape, (1, self.n_cells - math.prod(self.history_shape))]
        )

        p = len(self.triangles)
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
        return State(systems, history, extrapolation, beliefs, spread, age, counts[FIRST_LEAD:], free), given

    def pack_assumed(self, state: State, given: int, time: float) -> Floats:
        """A start at which the real plant need not be, so the alarm waits for the response `time` too."""
        sample, watch = self.measuring(np.zeros(self.size))
        watch.seen[:] = -START_TIMES * time
        return self.pack(state, given, (sample, watch))

    def measuring(self, x: Floats) -> tuple[LastSample, Watch]:
        """The last part of `x`, as a copy."""
        parts = _split(x[self.run_size :].copy(), [*self.sample_shapes, *self.watch_shapes])
        return LastSample(*parts[: len(self.sample_shapes)]), Watch(*parts[len(self.sample_shapes) :])


def _split(x: Floats, shapes: list[Any]) -> list[Floats]:
    edges = np.cumsum([0, *map(math.prod, shapes)])
    return [
        x[first:stop].reshape(shape) for (first, stop), shape in zip(pairwise(edges), shapes, strict=True)
    ]
