"""Checked training data: one or several uninterrupted experiments, stacked."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from .arrays import Flags, Floats, Ints


@dataclass(frozen=True)
class Experiments:
    """Finite inputs `U` and outputs `Y` (NaN where missing); experiment i is rows edges[i]:edges[i + 1]."""

    U: Annotated[Floats, "rows, inputs"]
    Y: Annotated[Floats, "rows, outputs"]
    edges: Annotated[Ints, "edges"]
    dt: float | None = None  # the sample time, where the user gave one

    def __len__(self) -> int:
        return len(self.U)

    @property
    def spans(self) -> list[slice]:
        return spans_between(self.edges)

    @property
    def lengths(self) -> Ints:
        return np.diff(self.edges)

    @property
    def age(self) -> Ints:
        """For each row, how many rows of its experiment come before it."""
        return np.arange(len(self)) - np.repeat(self.edges[:-1], self.lengths)

    @property
    def measured(self) -> Flags:
        """Which rows have a measurement of some output."""
        return np.asarray(~np.isnan(self.Y).all(axis=1))

    @property
    def moving_inputs(self) -> Flags:
        """Which inputs change by more than rounding error."""
        return np.ptp(self.U, axis=0) > 1e-12 * np.abs(self.U).max(axis=0)

    @property
    def usual_inputs(self) -> Floats:
        """Medians that occur in the data: between two gears, a user's model may be undefined."""
        return np.asarray(np.quantile(self.U, 0.5, axis=0, method="lower"))

    @property
    def output_range(self) -> tuple[Floats, Floats]:
        return middle_and_extent(self.Y)

    def masked(self, rows: Flags) -> "Experiments":
        """The same experiments with the outputs of `rows` missing."""
        return replace(self, Y=np.where(rows[:, None], np.nan, self.Y))

    def without(self, rows: Flags) -> "Experiments":
        """Cut `rows` out. If a run went on through them, the outputs after them would show how they end."""
        labels = np.repeat(np.arange(len(self.lengths)), self.lengths) + len(self) * rows
        return replace(split_into_experiments(self.U, self.masked(rows).Y, labels), dt=self.dt)

    def thinned(self, counted: Flags, most: int, stretches: int) -> "Experiments":
        """With about `most` of the `counted` rows, `in_stretches`."""
        return self if counted.sum() <= most else self.without(~in_stretches(counted, most, stretches))

    def warmups(self, length: int, count: int) -> Ints:
        """The rows (count, length) of warm-ups from all over the data. Each ends at a measurement."""
        ends = np.flatnonzero((self.age >= length - 1) & self.measured)
        return (evenly_spaced(ends, count) if len(ends) else ends)[:, None] + np.arange(1 - length, 1)

    def begun_at(self, inputs: Floats) -> "Experiments":
        """With these `inputs` in the experiments' first rows. A run takes them to have stood before."""
        U = self.U.copy()
        U[self.edges[: len(inputs)]] = inputs
        return replace(self, U=U)

    def output(self, column: int) -> "Experiments":
        return replace(self, Y=np.ascontiguousarray(self.Y[:, [column]]))

    def select(self, spans: list[slice]) -> "Experiments":
        """The given stretches, each as an experiment of its own."""
        rows = np.concatenate([np.arange(span.start, span.stop) for span in spans])
        edges = np.cumsum([0] + [span.stop - span.start for span in spans])
        return Experiments(self.U[rows], self.Y[rows], edges, self.dt)

    def lagged(self, signals: Floats, columns: Ints, lags: Ints) -> Floats:
        """Column j is signals[t - lags[j], columns[j]]; NaN where that is before the experiment."""
        rows = np.arange(len(self))[:, None] - lags
        return np.where(self.age[:, None] >= lags, signals[np.maximum(rows, 0), columns], np.nan)

    def history(self, signals: Floats, lags: Ints) -> Floats:
        """As `lagged`, for all columns at the first of the `lags`, then all at the next, and so on."""
        width = signals.shape[1]
        return self.lagged(signals, np.tile(np.arange(width), len(lags)), np.repeat(lags, width))


def in_stretches(counted: Flags, most: int, stretches: int) -> Flags:
    """So many evenly spaced `stretches` of rows, which hold `most` of the `counted` ones between them."""
    rank = np.cumsum(counted) - 1
    return np.asarray(rank * stretches % counted.sum() < most)


def evenly_spaced(items: NDArray[Any], count: int) -> NDArray[Any]:
    """`count` of the `items`, from the first to the last. If there are fewer, some come twice."""
    return items[np.linspace(0, len(items) - 1, count).astype(int)]


def middle_and_extent(values: Floats) -> tuple[Floats, Floats]:
    """Of each column's range. One that never moves has its own size as its extent."""
    low, high = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
    extent = np.where(high - low > 1e-12 * np.abs(high), high - low, np.where(high == 0, 1.0, np.abs(high)))
    return (low + high) / 2, extent


def spans_between(edges: Ints) -> list[slice]:
    return [slice(int(first), int(stop)) for first, stop in pairwise(edges)]


def group_edges(groups: NDArray[Any] | None, rows: int) -> Ints:
    if groups is None:
        return np.array([0, rows], dtype=np.int64)
    return np.r_[0, np.flatnonzero(groups[1:] != groups[:-1]) + 1, rows]


def split_into_experiments(U: Floats, Y: Floats, groups: NDArray[Any] | None) -> Experiments:
    """Cut at changes of label and at missing inputs; each experiment starts at a measurement."""
    usable = np.count_nonzero(np.isnan(U), axis=1) == 0
    cuts = np.union1d(group_edges(groups, len(U)), group_edges(usable, len(U)))
    measured = np.count_nonzero(~np.isnan(Y), axis=1) > 0
    spans = [
        slice(span.start + int(np.argmax(measured[span])), span.stop)
        for span in spans_between(cuts)
        if usable[span.start] and measured[span].any()
    ]
    if not spans:
        raise ValueError("No row has all of its inputs and a measured output: X or y is all NaN.")
    return Experiments(U, Y, cuts).select(spans)


def fill_gaps(Y: Floats, fallback: Floats) -> Floats:
    """Interpolate the NaNs of (..., time, channels) along time; an empty channel gets its `fallback`."""
    missing = np.isnan(Y)
    if not missing.any():
        return Y
    filled = Y.copy()
    time = np.arange(Y.shape[-2])
    for *batch, channel in np.argwhere(missing.any(axis=-2)):
        values = filled[(*batch, slice(None), channel)]
        known = ~np.isnan(values)
        values[:] = np.interp(time, time[known], values[known]) if known.any() else fallback[channel]
    return filled
