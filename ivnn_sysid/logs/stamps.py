"""Each row's time, and the jumps that a clock makes while time runs on."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from ..data.arrays import Floats, Ints
from ..data.record import counted
from .table import Table

HOUR, DAY = 3600, 86400
# One place for each widespread rule of daylight saving.
_ZONES = "Europe/London Europe/Berlin Europe/Helsinki America/New_York Australia/Sydney Pacific/Auckland"


@dataclass(frozen=True)
class Stamps:
    seconds: Floats  # NaN where a row has no time
    understood: str  # for the note
    period: float | None = None  # after which a clock with no date starts again
    origin: float | None = None  # of local dates, in seconds of their calendar since 1970


def unwound(stamps: Stamps) -> Stamps:
    """Undo midnight on a clock with no date, and daylight saving on dates with no zone."""
    if stamps.period is None and stamps.origin is None:
        return stamps
    known = np.flatnonzero(~np.isnan(stamps.seconds))
    seconds = stamps.seconds[known]
    steps = np.diff(seconds)
    if not (steps > 0).any() or steps.min() == steps.max():
        return stamps
    usual = float(np.median(steps[steps > 0]))
    understood = stamps.understood
    if stamps.period is not None:
        onward = steps + stamps.period
        jumps = stamps.period * ((steps < 0) & (onward >= 0) & (onward < max(stamps.period / 2, 1.5 * usual)))
    else:
        jumps = _daylight_saving(seconds + (stamps.origin or 0), steps, usual)
        if changes := int(np.count_nonzero(jumps)):
            understood += f", with {counted(changes, 'change')} of daylight saving undone"
    mended = stamps.seconds.copy()
    mended[known[1:]] += np.cumsum(jumps)
    return replace(stamps, seconds=mended, understood=understood)


def _daylight_saving(wall: Floats, steps: Floats, usual: float) -> Floats:
    """An hour's jump counts only on the very night and hour at which clocks are changed."""
    jumps = np.zeros(len(steps))
    odd = (np.abs(np.abs(steps - usual) - HOUR) <= min(max(usual / 2, 2), HOUR / 4)) | (steps < -HOUR / 2)
    if (steps == 0).mean() > 0.25:  # repeated stamps are this log's habit
        odd &= steps != 0
    for at in np.flatnonzero(odd & (steps > -HOUR - 2)):
        before, after = (datetime(1970, 1, 1) + timedelta(seconds=stamp) for stamp in wall[at : at + 2])
        if 6 in (before.weekday(), after.weekday()):  # all of them change on a Sunday
            change = HOUR if steps[at] > usual else -HOUR
            if any(_change(before, after, ZoneInfo(zone)) == change for zone in _ZONES.split()):
                jumps[at] = -change
    return jumps


def _change(before: datetime, after: datetime, zone: ZoneInfo) -> float:
    (early, early_again), (late, late_again) = (
        [(zone.utcoffset(stamp.replace(fold=fold)) or timedelta()).total_seconds() for fold in (0, 1)]
        for stamp in (before, after)
    )
    if early < early_again or late < late_again:  # that time did not exist there
        return 0
    return late_again - early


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
