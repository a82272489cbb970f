"""Joining rows that describe one instant."""

import numpy as np

from ..data.arrays import Flags, Floats, Ints
from .stamps import steps_within


def aligned(stamps: Floats, leading: Flags, runs: Ints) -> Floats:
    """Other rows take the stamp of a leading row that is within half of those rows' usual step."""
    leaders = np.flatnonzero(leading)
    if len(leaders) in (0, 1, len(stamps)):
        return stamps
    steps = steps_within(stamps[leaders], runs[leaders])
    steps = steps[(steps > 0) & (steps < np.inf)]
    if not len(steps):
        return stamps
    others = np.flatnonzero(~leading)
    after = np.searchsorted(leaders, others)
    sides = leaders[np.clip([after - 1, after], 0, len(leaders) - 1)]
    distance = np.where(runs[sides] == runs[others], np.abs(stamps[sides] - stamps[others]), np.inf)
    nearest = np.where(distance[0] < distance[1], *sides)
    near = distance.min(axis=0) <= np.median(steps) / 2 * (1 + 1e-9)
    stamps = stamps.copy()
    stamps[others[near]] = stamps[nearest[near]]
    return stamps


def merged(stamps: Floats, values: Floats, runs: Ints) -> tuple[Floats, Floats, Ints]:
    """Rows that share a stamp become one, unless they give one signal two values."""
    empty = np.isnan(values)
    if empty.any():  # a sample from the laboratory has a row, and often a stamp, of its own
        stamps = aligned(stamps, ~empty[:, np.argmin(empty.sum(axis=0))], runs)
    new = np.r_[True, steps_within(stamps, runs) > 0]
    if new.all():
        return stamps, values, runs
    starts = np.flatnonzero(new)
    lowest = np.fmin.reduceat(values, starts)
    highest = np.fmax.reduceat(values, starts)
    agreed = ~np.asarray((lowest < highest).any(axis=1))
    values = values.copy()
    values[starts[agreed]] = lowest[agreed]
    kept = new | ~agreed[np.cumsum(new) - 1]
    return stamps[kept], values[kept], runs[kept]


def differ(first: Floats, second: Floats) -> Flags:
    """Row by row. A missing value differs from nothing."""
    return np.asarray((np.abs(first - second) > 0).any(axis=1))


def last_known(values: Floats, first: Ints, last: Ints) -> Floats:
    """Each column's latest value in each range of rows."""
    result = values[last]
    for column in np.flatnonzero(np.isnan(result[first < last]).any(axis=0)):
        known = np.where(np.isnan(values[:, column]), -1, np.arange(len(values)))
        latest = np.maximum.accumulate(known)[last]
        result[:, column] = np.where(latest >= first, values[latest, column], np.nan)
    return result
