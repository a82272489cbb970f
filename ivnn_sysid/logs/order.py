"""Requiring that time runs forwards."""

import numpy as np

from ..data.arrays import Floats, Ints
from .stamps import HOUR, Stamps
from .table import Table


def steps_within(stamps: Floats, runs: Ints) -> Floats:
    """The time from each row to the next, which is infinite from one run to another."""
    steps = np.diff(stamps)
    if runs[0] != runs[-1]:
        steps[runs[1:] != runs[:-1]] = np.inf
    return steps


def in_order(table: Table, clock: int, stamps: Stamps, runs: Ints) -> Ints | slice:
    """The rows that have a time, run by run and oldest first."""
    seconds = stamps.seconds
    rows: Ints | slice = slice(None)
    if np.isnan(seconds).any() or runs.any():
        known = np.flatnonzero(~np.isnan(seconds))
        rows = known[np.argsort(runs[known], kind="stable")]
    if not len(seconds[rows]):
        raise ValueError(f"Column {table.names[clock]!r} holds no time.")
    steps = steps_within(seconds[rows], runs[rows])
    back = np.flatnonzero(steps < 0)
    if not len(back):
        return rows
    rows = np.arange(len(seconds))[rows]
    if len(back) > 1 and not (np.isfinite(steps) & (steps > 0)).any():  # the newest row is first
        return rows[::-1][np.argsort(runs[rows[::-1]], kind="stable")]
    at = back[0]
    raise ValueError(
        f"{table.place(clock, rows[at + 1])}, after {table.text(clock, rows[at])!r}: time runs backwards. "
        + _cause(-steps[at], stamps)
    )


def _cause(jump: float, stamps: Stamps) -> str:
    """Sorting is never advised: it would shuffle two runs, or two hours, into each other."""
    if stamps.origin is not None or stamps.period is not None:
        if HOUR / 2 <= jump <= HOUR:
            return "Daylight saving may have ended there. Export the times in UTC, or with their offset."
        if 11 * HOUR <= jump <= 12 * HOUR:
            return "This may be a 12-hour clock with no AM and PM. Export the times with 24 hours and a date."
    return (
        "If a new run starts there, give groups= the column that names the runs, or give each run its own "
        "file. If only this clock starts anew, give time= another. If the stamp is wrong, correct it."
    )
