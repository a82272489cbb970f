"""The window of eq. 24: the inputs from M samples back until now, and then the M outputs before now."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from ..data.arrays import Flags, Floats, Ints
from ..numerics.branch_free import also_on_symbols
from ..numerics.compiling import compiled


@dataclass(frozen=True)
class Window:
    """Each part runs from the oldest sample to the newest, and each sample lists its signals.

    An input with no `direct` effect on the model is read one sample late, so that the band adds no
    feedthrough of its own.
    """

    lags: int
    direct: Annotated[Flags, "inputs"]
    n_outputs: int

    @cached_property
    def cells(self) -> tuple[Ints, Ints]:
        """Each column's row, from the oldest, and its signal."""
        m = len(self.direct)
        M = self.lags
        cells = [(row, c) for row in range(M + 1) for c in range(m)]
        cells += [(row, m + o) for row in range(M) for o in range(self.n_outputs)]
        rows, signals = np.array(cells, dtype=np.int64).T
        return rows.copy(), signals.copy()

    @property
    def size(self) -> int:
        return len(self.cells[0])

    @cached_property
    def usable(self) -> Flags:
        """The columns that a network may read."""
        rows, signals = self.cells
        in_the_past = rows < self.lags
        direct = np.r_[self.direct, np.ones(self.n_outputs, bool)]
        return np.asarray(in_the_past | direct[signals])

    @cached_property
    def newest(self) -> Ints:
        """Each signal's newest usable column."""
        _, signals = self.cells
        columns = np.zeros(len(self.direct) + self.n_outputs, dtype=np.int64)
        np.maximum.at(columns, signals[self.usable], np.flatnonzero(self.usable))
        return columns

    @cached_property
    def features(self) -> Floats:
        """The matrix from a window to each signal's level, and to its movement: the level less its mean."""
        _, signals = self.cells
        levels = np.eye(self.size)[:, self.newest]
        own_columns = self.usable[:, None] & (signals[:, None] == np.arange(len(self.newest)))
        means = own_columns / own_columns.sum(axis=0)
        return np.hstack([levels, levels - means])

    def slide(self, history: Floats, U: Floats, Y: Floats) -> Floats:
        """The window at each row. `history` holds the last M rows of [U, Y], and advances in place."""
        return _slide(*self.cells, history, U, Y)


@also_on_symbols
@compiled
def _slide(rows: Ints, signals: Ints, history: Floats, U: Floats, Y: Floats) -> Floats:
    lags, width = history.shape
    length, m = U.shape
    table = np.empty((lags + length, width))
    windows = np.empty((length, len(rows)))
    for t in range(lags + length):
        for c in range(width):
            if t < lags:
                table[t, c] = history[t, c]
            elif c < m:
                table[t, c] = U[t - lags, c]
            else:
                table[t, c] = Y[t - lags, c - m]
    for t in range(length):
        for j in range(len(rows)):
            windows[t, j] = table[t + rows[j], signals[j]]
    for t in range(lags):
        for c in range(width):
            history[t, c] = table[length + t, c]
    return windows
