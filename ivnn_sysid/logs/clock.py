"""Reading the time column, and checking a numeric one against the dates beside it."""

import re
from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np

from ..data.arrays import Floats
from ..data.record import counted
from .counts import read_count, unit_near, usual_step, written_unit
from .dates import read_calendar, read_dates
from .numbers import as_text, read_numbers
from .options import PACKED_CLOCKS, Options
from .spellings import DURATION
from .stamps import DAY, HOUR, Stamps, unwound
from .stated_rate import stated_sample_time
from .table import Table
from .time_column import calendar_columns, find_dates, holds_dates
from .units import SECONDS_IN

_AGREEMENT = 0.05  # how far the speeds of two clocks may differ
_MILLISECONDS = re.compile(r"(time)?[ _(\[]*(ms|msec|milli\w*)[)\]]?", re.IGNORECASE)


def read_stamps(table: Table, column: int, options: Options) -> tuple[int, Stamps]:
    """The column that is used, which may be the dates beside the one given, and its times."""
    if table.columns[column].dtype.kind in "Mm" or holds_dates(table, column):
        return column, _with_milliseconds(table, column, read_dates(table, column, options))
    if (calendar := calendar_columns(table))[:1] == [column]:
        return column, read_calendar(table, calendar)
    table = _with_unit_moved(table, column)
    values = read_numbers(table, column, options.decimal)
    beside = find_dates(table, [column])
    unit = options.time_unit or written_unit(table, column)
    overruled = options.time is not None and options.time_unit is not None
    if beside is not None and not overruled and unit not in PACKED_CLOCKS:
        try:
            dates = read_dates(table, beside, replace(options, time_unit=None))
        except ValueError:  # which matters only if the count cannot be relied on
            if _head_disagrees(table, beside, values, SECONDS_IN.get(unit or "s")):
                raise
        else:
            finer = _with_milliseconds(table, beside, dates)
            if finer is not dates and _MILLISECONDS.fullmatch(table.names[column]):
                return beside, finer
            if scale := _seconds_a_count(values, unwound(dates).seconds):
                return _reconciled(table, column, values, unit, beside, dates, scale, options)
    return column, read_count(table, column, values, options, stated_sample_time(table.title))


def _with_unit_moved(table: Table, column: int) -> Table:
    """Cells such as "0.5 sec" become numbers below their unit. One in another unit stays text."""
    if not (written := DURATION.fullmatch(table.first(column))):
        return table
    columns, units = list(table.columns), list(table.units)
    columns[column] = as_text(columns[column]).str.removesuffix(written["unit"])
    units[column] = written["unit"]
    return replace(table, columns=columns, units=units)


def _head_disagrees(table: Table, beside: int, values: Floats, expected: float | None) -> bool:
    """Whether the first dates contradict the count, whichever of the day and the month comes first."""
    scales = []
    for rows, dayfirst in product((200, 5), (True, False)):
        with suppress(ValueError):
            dates = read_dates(table.take(slice(rows)), beside, Options(dayfirst=dayfirst))
            scales.append(_seconds_a_count(values[:rows], dates.seconds))
    return any(scales) and not any(scale and expected and abs(scale / expected - 1) < 0.5 for scale in scales)


def _with_milliseconds(table: Table, column: int, dates: Stamps) -> Stamps:
    """Some recorders put the milliseconds of each stamp in the next column."""
    at = column + 1
    if at < len(table.names) and _MILLISECONDS.fullmatch(table.names[at]) and table.is_numeric(at):
        extra = table.columns[at].to_numpy(dtype=float, na_value=np.nan)
        if ((extra >= 0) & (extra < 1000)).all() and not np.nansum(dates.seconds % 1):
            seconds = dates.seconds + extra / 1000
            if (np.diff(seconds) < 0).sum() <= (np.diff(dates.seconds) < 0).sum():
                return replace(
                    dates, seconds=seconds, understood=f"{dates.understood} and {table.names[at]!r}"
                )
    return dates


def _seconds_a_count(values: Floats, dates: Floats) -> float | None:
    """By the dates, or None if they are too coarse to tell."""
    known = ~np.isnan(values + dates)
    values, dates = values[known], dates[known]
    turns = np.flatnonzero(np.diff(dates)) + 1
    if len(turns) == len(dates) - 1:
        turns = np.arange(len(dates))
    # A date that seldom changes is that of a day or of a run.
    if len(turns) < 2 or (3 * len(turns) < len(dates) and usual_step(dates[turns]) > 60):
        return None
    # Over stretches, since dates are rounded; and the median of them, since either clock may jump.
    lag = min(max(len(turns) // 8, 1), 50)
    counts, seconds = (each[turns[lag:]] - each[turns[:-lag]] for each in (values, dates))
    moved = counts * seconds > 0
    if 2 * moved.sum() <= len(moved):
        return None
    ratios = seconds[moved] / counts[moved]
    near = np.abs(np.log(ratios / np.quantile(ratios, 0.5, method="lower"))) < np.log(2.5)
    return float(seconds[moved][near].sum() / counts[moved][near].sum())


def _reconciled(
    table: Table, column: int, values: Floats, unit: str | None, beside: int, dates: Stamps, scale: float,
    options: Options,
) -> tuple[int, Stamps]:  # fmt: skip
    name, other = table.names[column], table.names[beside]
    wall = unwound(dates).seconds
    # Rounded dates blur the scale of a short log.
    blur = min(2 * min(usual_step(wall), 60) / (np.nanmax(wall) - np.nanmin(wall)), 0.5)
    shown = unit_near(scale, _AGREEMENT + blur)
    written = SECONDS_IN.get(unit or "")
    if shown and written in (None, SECONDS_IN[shown]) and (shown != "d" or options.time is not None):
        seconds, pauses = _with_pauses(values * SECONDS_IN[shown], wall)
        paused = f", with {counted(pauses, 'pause')} that only they show" if pauses else ""
        return column, Stamps(seconds, f"in {shown}, as the dates in {other!r} confirm{paused}")
    # A power of ten is the same clock under a wrong name. Anything else may be a simulation's time.
    decades = np.log10(scale / np.array([1, 60, HOUR, DAY]))
    mislabelled = (np.abs(decades - decades.round()) < 0.005).any()
    if options.time is None and options.time_unit is None and (written is None or mislabelled):
        return beside, replace(dates, understood=f"{dates.understood}, not from {name!r}")
    step = usual_step(values)
    raise ValueError(
        f"Column {name!r} rises by {step * (written or 1):g}{' s' if written else ''} a row, but the dates "
        f"in {other!r} by {step * scale:.4g} s. Give time={other!r} to go by the dates. If they are not the "
        f"process's time, give both time={name!r} and its time_unit=."
    )


def _with_pauses(seconds: Floats, wall: Floats) -> tuple[Floats, int]:
    """A logger's own count may stop or restart while the dates go on."""
    known = np.flatnonzero(~np.isnan(seconds + wall))
    lost = np.diff(wall[known]) - np.diff(seconds[known])
    slack = 2 * max(usual_step(wall), usual_step(seconds))
    paused = (lost > slack) & (np.diff(wall[known]) >= 0)
    added = np.zeros(len(seconds))
    added[known[1:][paused]] = lost[paused]
    return seconds + np.cumsum(added), int(paused.sum())
