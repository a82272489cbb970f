"""Each row's time, and the jumps that a clock makes while time runs on."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from ..data.arrays import Floats
from ..data.record import counted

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
    usual, understood = float(np.median(steps[steps > 0])), stamps.understood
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
