"""A time that is written as a number, and its unit."""

import numpy as np

from ..data.arrays import Floats
from .dates import day_column, from_clock, refuse_unread, with_day_column
from .options import PACKED_CLOCKS, TIME_UNITS, Options
from .stamps import DAY, HOUR, Stamps
from .table import Table
from .time_column import DATE_WORDS, QUALIFIERS
from .units import SECONDS_IN, split_unit, words_of

_FIX = f"Give time_unit= ({TIME_UNITS}), or name the column like 'time (ms)'."
_SHORT_STEP = 100  # seconds; from here on, rigs log at whole minutes, and counters of milliseconds do not
_LOGGING_STEPS = np.array([1, 2, 5, 10, 15, 20, 30, 60, 120, 300, 600])  # seconds


def written_unit(table: Table, column: int) -> str | None:
    """The unit in a time column's name or below it. One that is not understood is ``"?"``."""
    name = split_unit(table.names[column])[0]
    stated = table.unit(column)
    # Only the last word can be a unit: "d.t" is a field of a struct, and "time of day" is not in days.
    words = [word for word in words_of(name) if word not in QUALIFIERS | {"elapsed"}]
    suffix = [] if words[-2:-1] == ["of"] else words[-1:]
    for word in ([stated.lower()] if stated.lower() in SECONDS_IN else words_of(stated)) or suffix:
        if word in SECONDS_IN or word in PACKED_CLOCKS:
            return word
        if word.isdecimal():  # a multiple, as in "10 ms"
            break
    return "?" if set(words_of(stated)) - QUALIFIERS or words[1:] == ["m"] else None


def unit_near(seconds: float, tolerance: float) -> str | None:
    units = ("s", "ms", "us", "ns", "min", "h", "d")
    return next((unit for unit in units if abs(seconds / SECONDS_IN[unit] - 1) <= tolerance), None)


def usual_step(values: Floats) -> float:
    """NaN if the values never move."""
    steps = np.abs(np.diff(values[:10_000][~np.isnan(values[:10_000])]))
    return float(np.median(steps[steps > 0])) if steps.any() else np.nan


def read_count(table: Table, column: int, values: Floats, options: Options, stated: float | None) -> Stamps:
    """`stated` is the sample time that the file's head gives."""
    unit = options.time_unit or written_unit(table, column)
    if unit in (None, "?") and (dates := _packed_dates(values)) is not None:
        return dates
    unit = unit or _packed_unit(table, column, values)
    if unit in PACKED_CLOCKS:
        clock = _unpacked(values * (100 if unit == "hhmm" else 1))
        refuse_unread(table, column, np.isnan(clock) & ~np.isnan(values))
        days = day_column(table, column)
        stamps = from_clock(clock, DAY) if days is None else with_day_column(table, days, clock, options)
        return Stamps(stamps.seconds, f"clock times written as {unit}", stamps.period, stamps.origin)
    step = usual_step(values)
    if unit in (None, "?") and stated and (fitting := unit_near(stated / step, 0.05)):
        return Stamps(values * SECONDS_IN[fitting], f"in {fitting}, as the stated rate shows")
    if unit == "?":
        raise ValueError(
            f"The unit of the time column {table.names[column]!r} is not a known unit of time. {_FIX}"
        )
    if unit is not None:
        return Stamps(values * SECONDS_IN[unit], f"in {unit}")
    if step > 0:
        _require_seconds(table, column, values, step, stated)
    return Stamps(values, "taken as seconds")


def _require_seconds(table: Table, column: int, values: Floats, step: float, stated: float | None) -> None:
    first = int(np.argmax(~np.isnan(values)))
    start, name = values[first], table.names[column]
    # Counts from 1970 in a small unit, or the serial days of Excel and MATLAB.
    dated = not DATE_WORDS.isdisjoint(words_of(name))
    if start > 1e11 or ((36e3 < start < 55e3 or 73e4 < start < 75e4) and (step < 1 or dated)):
        raise ValueError(f"{table.place(column, first)}, which may count days or milliseconds. {_FIX}")
    if stated and step == 1 and np.diff(values).all():
        raise ValueError(
            f"Column {name!r} rises by 1 a row, but the file states a sample time of {stated:g} s. If it "
            "counts the rows and skips none, give time=False. If it is a time, give time_unit= "
            f"({TIME_UNITS})."
        )
    if not _is_plausible(step):
        raise ValueError(
            f"Column {name!r} has no unit and rises by {step:g} a row, an unlikely number of seconds. {_FIX}"
        )


def _is_plausible(step: float) -> bool:
    if step < _SHORT_STEP:  # unless it is a usual step counted in days, or a second counted in hours
        return not np.isclose(step, np.r_[_LOGGING_STEPS / DAY, 1 / HOUR], rtol=2e-3, atol=0).any()
    whole = 30 * round(step / 30)
    usual = (whole < 1000 and whole % 60 == 0) or DAY % whole == 0 or whole % DAY == 0
    return usual and abs(step / whole - 1) < 0.01


def _unpacked(values: Floats) -> Floats:
    hours, minutes, seconds = values // 10_000, values // 100 % 100, values % 100
    valid = (values >= 0) & (values <= 240_000) & (minutes < 60) & (seconds < 60)
    return np.where(valid, HOUR * hours + 60 * minutes + seconds, np.nan)


def _packed_unit(table: Table, column: int, values: Floats) -> str | None:
    """``"hhmmss"`` where the numbers jump from 59 to 100 as only a clock does."""
    values = values[~np.isnan(values)]
    some = values[:: 1 + len(values) // 997]  # enough to rule out a long count quickly
    if len(values) < 3 or np.isnan(_unpacked(some)).any():
        return None
    clock = _unpacked(values)
    plain = np.diff(values)
    ticks = np.diff(clock) % DAY
    if np.isnan(clock).any() or np.allclose(plain, ticks):
        return None
    regular, regular_as_clock = (
        np.isclose(steps, np.median(steps), rtol=0.1).sum() for steps in (plain, ticks)
    )
    proven = regular_as_clock > regular and regular_as_clock > 0.7 * len(ticks)
    if proven and values.max() > 2400:
        return "hhmmss"
    if proven or (values.min() >= 10_000 and usual_step(values) % 100 == 0):
        raise ValueError(
            f"{table.place(column, 0)}, which may be a clock time written as one number. Give "
            f"time_unit='hhmmss' or 'hhmm' if it is, and else the unit that it counts ({TIME_UNITS})."
        )
    return None


def _packed_dates(values: Floats) -> Stamps | None:
    """Numbers such as 20240318080000, with or without the seconds, minutes and hours."""
    import pandas as pd

    known = values[~np.isnan(values)]
    digits = f"{known[0]:.0f}" if len(known) > 1 else ""
    if len(digits) not in (8, 10, 12, 14) or not "1990" <= digits[:4] <= "2060" or (known % 1).any():
        return None
    form = "%Y%m%d%H%M%S"[: len(digits) - 2]
    dates = pd.to_datetime(known.astype(np.int64).astype(str), format=form, errors="coerce")
    if dates.isna().any():
        return None
    seconds = values.copy()
    seconds[~np.isnan(values)] = (dates - dates[0]).total_seconds()
    return Stamps(seconds, "dates written as numbers", origin=dates[0].timestamp())
