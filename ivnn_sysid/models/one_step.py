"""Any function of lagged signals as a simulator."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..signals.arrays import Floats, Ints
from ..signals.experiments import fill_gaps
from .regression import Regression
from .structure import Lagged, check_lagged

# Past this a run has diverged. Trees work in float32 and refuse what does not fit in it.
LARGEST = 1e30
CELLS_AT_ONCE = 2**22  # bounds the memory of one call of the function


@dataclass(frozen=True)
class OneStepSimulator:
    """A `Simulator` that feeds the outputs of `function` back to it.

    `function` maps (rows, len(lagged)) to (rows, n_outputs), each row on its own, and sees finite rows
    only. Column j is channel `lagged[j][0]` (inputs first, then outputs) at lag `lagged[j][1]`.
    The state is each channel's past in turn, newest first, back to its longest lag.
    """

    function: Callable[[Floats], Floats]
    lagged: tuple[Lagged, ...]
    n_inputs: int
    n_outputs: int
    description: str

    def __post_init__(self) -> None:
        check_lagged(self.lagged, self.n_inputs, self.n_outputs)

    @cached_property
    def _columns(self) -> Ints:
        """The channel (row 0) and the lag (row 1) of each of the function's columns."""
        return np.array(self.lagged, dtype=np.int64).reshape(-1, 2).T

    @cached_property
    def _state_entries(self) -> Ints:
        """The channel (row 0) and the lag (row 1) of each entry of the state."""
        depths = np.zeros(self.n_inputs + self.n_outputs, dtype=np.int64)
        np.maximum.at(depths, self._columns[0], self._columns[1])
        entries = [(channel, lag) for channel, depth in enumerate(depths) for lag in range(1, depth + 1)]
        return np.array(entries, dtype=np.int64).reshape(-1, 2).T

    @property
    def n_states(self) -> int:
        return int(self._state_entries.shape[1])

    @property
    def memory(self) -> int:
        return int(self._columns[1].max(initial=0))

    @property
    def smooths_start(self) -> bool:
        return False

    def start(self, U: Floats, Y: Floats) -> tuple[Floats, Floats]:
        filled = fill_gaps(Y, np.zeros(self.n_outputs))
        signals = np.pad(np.concatenate([U, filled], axis=2), ((0, 0), (self.memory, 0), (0, 0)), "edge")
        return filled, self._state_after(signals)

    def run(self, states: Floats, U: Floats) -> tuple[Floats, Floats]:
        (runs, steps), m, past = U.shape[:2], self.n_inputs, self.memory
        signals = np.zeros((runs, past + steps, m + self.n_outputs))
        signals[:, past - self._state_entries[1], self._state_entries[0]] = states
        signals[:, past:, :m] = U
        if isinstance(self.function, Regression) and self.function.affine is not None:
            self.function.affine.feed_back(signals, past, self._columns[0], self._columns[1], LARGEST)
        else:
            self._feed_back(signals)
        return signals[:, past:, m:].copy(), self._state_after(signals)

    def describe(self) -> str:
        return self.description

    def _feed_back(self, signals: Floats) -> None:
        (runs, end), m = signals.shape[:2], self.n_inputs
        channels, lags = self._columns
        # Samples closer together than the shortest lag that is fed back do not depend on each other.
        stride = int(lags[channels >= m].min(initial=max(1, CELLS_AT_ONCE // max(1, runs * len(lags)))))
        for first in range(self.memory, end, stride):
            times = np.arange(first, min(first + stride, end))
            rows = signals[:, times[:, None] - lags, channels].reshape(runs * len(times), len(lags))
            signals[:, times, m:] = self._evaluate(rows).reshape(runs, len(times), self.n_outputs)

    def _state_after(self, signals: Floats) -> Floats:
        channels, lags = self._state_entries
        return np.ascontiguousarray(signals[:, -lags, channels])

    def _evaluate(self, rows: Floats) -> Floats:
        outputs = np.full((len(rows), self.n_outputs), np.nan)
        sound = (np.abs(rows) < LARGEST).all(axis=1)
        if sound.any():
            with np.errstate(all="ignore"):
                outputs[sound] = np.reshape(self.function(rows[sound]), (-1, self.n_outputs))
        return np.where(np.abs(outputs) < LARGEST, outputs, np.nan)
