"""Dates and clock times, turned into seconds."""

import re
from typing import Any

import numpy as np

from ..data.arrays import Flags, Floats
from .days import read_days
from .numbers import as_text
from .options import Options
from .spellings import CLOCK
from .stamps import DAY, HOUR, Stamps
from .table import Table
from .time_column import DATE_WORDS, calendar_columns, is_day
from .units import SECONDS_IN, words_of

_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(?P<zone>Z|[-+]\d\d:?\d\d)?")
_PARTS = (
    r"^(?P<day>.*?)[ T_,-]*(?:(?P<hours>\d+):(?P<minutes>\d\d?)(?::(?P<seconds>\d\d?))?"
    r"(?P<fraction>[.,]\d+|[:;]\d{3})?"
    r"\s*(?:(?P<half>[AaPp])\.? ?[Mm]\.?)?\s*(?P<zone>[A-Za-z]{1,5})?\s*(?P<offset>[-+]\d\d?(?::?\d\d)?)?"
    r"(?: [A-Z]{3,4})?(?P<year> \d{4})?)?$"
)
# 08.00.00, 08-00-00 and 080000 after a day
_WITHOUT_COLONS = r"(\d[ T_]+|\d{8}-)(\d\d?)[-.]?(\d\d)[-.]?(\d\d)([.,]\d+)?(\s*[A-Za-z+].*)?$"
_SUMMER_TO_WINTER = {"CEST": "CET", "MESZ": "MEZ", "EEST": "EET", "WEST": "WET", "BST": "GMT", "NZDT": "NZST"}
_SUMMER_TO_WINTER |= {f"{area}DT": f"{area}ST" for area in ("A", "E", "C", "M", "P", "AK", "AE", "AC")}


def read_dates(table: Table, column: int, options: Options) -> Stamps:
    import pandas as pd

    cells = table.columns[column]
    first = table.first(column)
    if cells.dtype.kind == "m":
        return Stamps(cells.dt.total_seconds().to_numpy(dtype=float, na_value=np.nan), "durations")
    if cells.dtype.kind == "M":
        return _from_instants(cells)
    if iso := _ISO.fullmatch(first):
        try:  # pandas reads strict ISO 8601 several times faster than the general rules below
            alike = bool(iso["zone"]) and cells.str.len().nunique() == 1  # so none lacks the zone
            instants = pd.to_datetime(cells, format="ISO8601", utc=alike)
            if instants.dtype.kind == "M":
                return _from_instants(instants)
        except (ValueError, TypeError):
            pass
    text = as_text(cells)
    text = text.str.replace("\u00a0", " ").str.replace("\u202f", " ")  # spaces that do not break
    if ":" not in first and re.search(_WITHOUT_COLONS, first):
        text = text.str.replace(_WITHOUT_COLONS, r"\1\2:\3:\4\5\6", regex=True)
    parts = text.str.extract(_PARTS).fillna("")
    if not CLOCK.fullmatch(first):
        clock = _time_of_day(parts, dated=True)
        days = parts["day"] + parts["year"]
        stamps = _on_days(days, clock, _zone_shift(table, column, parts), options)
    elif (beside := day_column(table, column)) is not None:
        stamps = with_day_column(
            table, beside, _time_of_day(parts, dated=True), options, _zone_shift(table, column, parts)
        )
    elif calendar := calendar_columns(table):
        days = read_calendar(table, calendar[:3])
        seconds = days.seconds + _time_of_day(parts, dated=True)
        stamps = Stamps(seconds - _start(seconds), "dates", origin=(days.origin or 0) + _start(seconds))
    else:
        stamps = _undated(table, column, parts, options)
    refuse_unread(table, column, np.isnan(stamps.seconds) & ~_is(text, ""))
    return stamps


def day_column(table: Table, clock: int) -> int | None:
    """The column that gives the day of a clock time."""

    def holds_days(column: int) -> bool:
        if table.is_numeric(column):
            return named(column) and re.fullmatch(r"(19|20)\d{6}(\.0)?", table.first(column)) is not None
        has_year = re.search(r"\d\d$|\d{4}", table.first(column)) is not None  # not 1.2.3
        return has_year and is_day(table, column)

    def named(column: int) -> bool:
        return not DATE_WORDS.isdisjoint(words_of(table.names[column]))

    found = [at for at in range(len(table.names)) if at != clock and holds_days(at)]
    return min(found, key=lambda at: (abs(at - clock) > 1, not named(at)), default=None)


def read_calendar(table: Table, columns: list[int]) -> Stamps:
    """`columns` hold the year, the month, the day and so on."""
    import pandas as pd

    year, month, day, *clock = (table.columns[at].astype(float) for at in columns)
    days = pd.to_datetime(pd.DataFrame({"year": year, "month": month, "day": day}), errors="coerce")
    refuse_unread(table, columns[2], (days.isna() & (year + month + day).notna()).to_numpy())
    for column, part, most in zip(columns[3:], clock, (24, 59, 60), strict=False):
        for position in np.flatnonzero((part < 0) | (part >= most + 1))[:1]:
            raise ValueError(f"{table.place(column, position)}, but it must lie from 0 to {most}.")
    seconds = sum((part * scale for part, scale in zip(clock, (HOUR, 60, 1), strict=False)), 0 * day)
    return _from_instants(days + pd.to_timedelta(seconds, unit="s"))


def with_day_column(
    table: Table, column: int, clock: Floats, options: Options, shift: Floats | None = None
) -> Stamps:
    text = as_text(table.columns[column]).str.replace(r"[ T]00:00:00$|^(\d{8})\.0$", r"\1", regex=True)
    text = text.mask(text == "").ffill().fillna("")  # some write the day only when it changes
    if text.nunique() == 1 and (np.diff(clock) < -DAY / 2).any():  # the day of the start, kept past midnight
        return from_clock(clock, DAY)
    stamps = _on_days(text, clock, shift, options)
    refuse_unread(table, column, np.isnan(stamps.seconds) & ~np.isnan(clock))
    return stamps


def from_clock(seconds: Floats, period: float) -> Stamps:
    longest = np.nanmax(seconds, initial=0)  # a duration that has passed its period never starts again
    elapsed = (seconds - _start(seconds)).round(9)
    return Stamps(elapsed, "clock times", period if longest < period * 25 / 24 else None)


def refuse_unread(table: Table, column: int, unread: Flags) -> None:
    for position in np.flatnonzero(unread)[:1]:
        raise ValueError(
            f"{table.place(column, position)}, which is not a time like the others. Write it as they are, or "
            "delete the row."
        )


def _start(values: Floats) -> float:
    return float(values[np.argmax(~np.isnan(values))])


def _is(text: Any, *values: str) -> Flags:
    return np.asarray(text.isin(values).to_numpy(bool))


def _number(text: Any) -> Floats:
    return np.array(text.mask(text == "", "0").to_numpy(object), dtype=float)


def _from_instants(cells: Any) -> Stamps:
    import pandas as pd

    known = cells.notna().to_numpy(bool)
    if not known.any():
        return Stamps(np.full(len(cells), np.nan), "dates")
    start = pd.Timestamp(cells.iloc[np.argmax(known)])
    ticks = cells.dt.as_unit("ns").array[known].astype("int64")
    seconds = np.full(len(cells), np.nan)
    seconds[known] = (np.asarray(ticks) - start.as_unit("ns").value) / 1e9
    return Stamps(seconds, "dates", origin=None if start.tzinfo else start.timestamp())


def _fraction(parts: Any) -> Floats:
    return _number(parts["fraction"].str.replace("[,:;]", ".", regex=True))


def _time_of_day(parts: Any, dated: bool) -> Floats:
    hours, minutes, seconds = (_number(parts[name]) for name in ("hours", "minutes", "seconds"))
    fraction = _fraction(parts)
    halved = ~_is(parts["half"], "")
    wrong = (minutes > 59) | (seconds > 60) | (halved & (hours > 12)) | (dated & (hours > 24))
    wrong |= _is(parts["seconds"], "") & ~_is(parts["fraction"], "")
    wrong |= _is(parts["hours"], "") & _is(parts["day"], "")
    hours = np.where(halved, hours % 12 + 12 * _is(parts["half"], "P", "p"), hours)
    return np.where(wrong, np.nan, HOUR * hours + 60 * minutes + seconds + fraction)


def _on_days(text: Any, clock: Floats, shift: Floats | None, options: Options) -> Stamps:
    days = read_days(text, clock, options.dayfirst)
    seconds = DAY * (days - _start(days)) + clock - (0 if shift is None else shift)
    origin = DAY * _start(days) + _start(seconds) if shift is None else None
    return Stamps((seconds - _start(seconds)).round(9), "dates", origin=origin)


def _undated(table: Table, column: int, parts: Any, options: Options) -> Stamps:
    whole_days = parts["day"].str.replace(r"^(\d+) ?d(?:ays?)?$", r"\1", regex=True)
    stray = ~whole_days.str.fullmatch(r"\d*").to_numpy(bool) | _is(parts["hours"], "")
    first = table.first(column)
    unit = options.time_unit or table.unit(column).lower()
    if first.count(":") == 1 and _is(parts["half"], "").all():
        in_hours = SECONDS_IN.get(unit) == HOUR or unit.replace(":", "") == "hhmm"
        if not (in_hours or options.time_unit or unit == "mm:ss" or re.search("[.,]", first)):
            raise ValueError(
                f"{table.place(column, 0)}, which may be hours or minutes. Give time_unit='h' for "
                "hh:mm or 'min' for mm:ss, or write it as hh:mm:ss."
            )
        if not in_hours:
            short = 60 * _number(parts["hours"]) + _number(parts["minutes"]) + _fraction(parts)
            seconds = np.where(_is(parts["seconds"], ""), short, _time_of_day(parts, dated=False))
            return from_clock(np.where(stray, np.nan, seconds), HOUR)
    shift = _zone_shift(table, column, parts)
    seconds = _time_of_day(parts, dated=False) + DAY * _number(whole_days.mask(stray, ""))
    return from_clock(np.where(stray, np.nan, seconds - (0 if shift is None else shift - _start(shift))), DAY)


def _zone_shift(table: Table, column: int, parts: Any) -> Floats | None:
    """How far each row's clock is ahead of a fixed one, or None where no zone is written."""
    import pandas as pd

    codes, zones = pd.factorize(parts["zone"].str.upper() + parts["offset"])
    if list(zones) == [""]:
        return None
    timed = ~_is(parts["hours"], "")
    shifts, standards = [], []
    for name in zones:
        if signed := re.search(r"([-+])(\d\d?):?(\d\d)?$", name):
            shifts.append(int(signed[1] + "1") * (HOUR * int(signed[2]) + 60 * int(signed[3] or 0)))
            name = "UTC"
        else:
            shifts.append(HOUR * (name in _SUMMER_TO_WINTER))
            name = _SUMMER_TO_WINTER.get(name, name)
        standards.append("UTC" if name in ("Z", "GMT") else name)
    standard = np.array(standards)[codes]
    for position in np.flatnonzero(timed & (standard != standard[np.argmax(timed)]))[:1]:
        raise ValueError(
            f"{table.place(column, position)}, in another time zone than the rows above. "
            "Write every time in one zone, or with its offset, as in 08:00:00+01:00."
        )
    return np.array(shifts, float)[codes]
