"""Finding the column that holds the time."""

import re
from collections.abc import Collection
from itertools import takewhile

import numpy as np

from .spellings import CLOCK, DAY, is_date
from .stated_rate import stated_sample_time
from .table import Table
from .units import SECONDS_IN, split_unit, words_of

DATE_WORDS = {"date", "datum", "fecha"}
QUALIFIERS = {"stamp", "in", "utc", "gmt", "local", "unix", "epoch", "log", "run", "rel", "relative", "sim"}
# A cell that says what its row holds, and leaves the column below it with no name.
ROW_OF_NAMES = re.compile(r"(tag|channel|signal|variable|trace)?[ _-]?names?:?", re.IGNORECASE)
_TIME_WORDS = {"time", "timestamp", "datetime", "elapsed", "tout", "hhmmss", "seconds", "millis", "minutes"}
_TIME_WORDS |= {"hours", "zeit", "zeitstempel", "uhrzeit", "tempo", "tiempo", "temps", "tijd", "tid", "czas"}
# A column with one of these names is the time only if it keeps rising.
_MAYBE_TIME = re.compile(
    r"\b(x (value|axis|data( \d+)?)|uptime|runtime|laufzeit|micros|clock)$|^(ms|us|secs?|second)$"
)
_TIME_SETTING = re.compile(r"(?:time|interval|period)[a-z\s:=]*(\d+(?:[.,]\d+)?)\s*$", re.IGNORECASE)
_CALENDAR = (
    "year yr jahr",
    "month mo monat",
    "day dy tag",
    "hour hr stunde",
    "minute min",
    "second sec sekunde",
)
_DURATIONS = {"dead", "delay", "lag", "residence", "rise", "settling", "response", "on", "remaining"}


def is_time_name(name: str, unit: str = "") -> bool:
    signal, own = split_unit(name)
    signal = signal.split(".")[-1]
    unit = own or unit
    words = set(words_of(signal)) - QUALIFIERS
    if words - SECONDS_IN.keys() == {"t"}:  # a capital T with no unit of time is a temperature
        return unit.lower() in SECONDS_IN or (signal.startswith("t") and not unit)
    return bool(words & _TIME_WORDS) and words <= _TIME_WORDS | DATE_WORDS | SECONDS_IN.keys()


def find_time(table: Table, taken: Collection[int]) -> int | None:
    """The column that is plainly the time: by its name, its dates, or its unit and steady rise."""
    free = _free(table, taken)
    named = [
        at for at in free if is_time_name(table.names[at], table.units[at]) or _is_serial_date(table, at)
    ]
    # A day that is named as the time may still have a clock beside it.
    named = [at for at in named if not is_day(table, at)]
    dated = find_dates(table, taken)
    rising = [at for at in free if _may_be_time(table, at)]
    # A cycler has the time within each step beside that of the whole test.
    rising.sort(key=lambda at: _restarts(table, at))
    if named:
        return named[0]
    # Beside dates, a rising count is worth having only where they are coarser than the rows.
    if dated is not None and not (rising and table.columns[dated].head(1000).duplicated().mean() > 0.3):
        return dated
    calendar = calendar_columns(table)
    if calendar and calendar[0] in free and (len(calendar) > 3 or not rising):
        return calendar[0]
    return next(iter(rising), None)


def calendar_columns(table: Table) -> list[int]:
    """Those of the year, the month, the day and any finer parts, if a date is spread over several."""
    found = {
        table.names[at].lower().lstrip("#"): at for at in range(len(table.columns)) if table.is_numeric(at)
    }
    parts = (next((found[name] for name in names.split() if name in found), -1) for names in _CALENDAR)
    columns = list(takewhile(lambda at: at >= 0, parts))
    return columns if len(columns) >= 3 and table.columns[columns[0]].min() > 1700 else []


def find_dates(table: Table, taken: Collection[int]) -> int | None:
    """The best column of dates or clock times."""

    def merit(column: int) -> tuple[bool, bool, bool]:
        cells = table.columns[column]
        varies = cells.iloc[:: max(len(cells) // 20, 1)].nunique() > 1
        return not is_day(table, column) and varies, varies, not CLOCK.fullmatch(table.first(column))

    return max((at for at in _free(table, taken) if holds_dates(table, at)), key=merit, default=None)


def holds_dates(table: Table, column: int) -> bool:
    first = table.first(column)
    return not table.is_numeric(column) and (is_date(first) or CLOCK.fullmatch(first) is not None)


def is_day(table: Table, column: int) -> bool:
    """Whether a column holds days with no time of day."""
    cells = table.columns[column].head(20).dropna()
    return len(cells) > 0 and all(DAY.fullmatch(str(cell).strip()) for cell in cells)


def _free(table: Table, taken: Collection[int]) -> list[int]:
    free = [at for at in range(len(table.names)) if at not in taken and table.columns[at].notna().any()]
    if taken and len({len(cells) for cells in table.columns}) + len(table.aliases) > 1:
        # A workspace may hold several recordings, each with its own time.
        signal = next(iter(taken))
        paths = (table.aliases or [table.names])[0]
        free = [at for at in free if len(table.columns[at]) == len(table.columns[signal])] or free
        free.sort(key=lambda at: -_shared_parents(paths[at], paths[signal]))
    return free


def _shared_parents(path: str, other: str) -> int:
    return sum(other.startswith(path[: at + 1]) for at, letter in enumerate(path) if letter == ".")


def own_time(table: Table, clock: int, signals: Collection[int]) -> int:
    """Some exports repeat the time column before each signal."""
    # Time2 is another time, but t2 is a temperature.
    stems = [re.sub(r"(?i)(time|stamp|zeit)[ ._]?\d+\b", r"\1", name) for name in table.names]
    clocks = [at for at, stem in enumerate(stems) if stem == stems[clock] and at not in signals]
    clocks = [at for at in clocks if at - 1 not in clocks and table.columns[at].notna().any()]
    if clock != min(clocks, default=None) or clock > min(signals):
        return clock
    first, *others = sorted({max(at for at in clocks if at < signal) for signal in signals})
    for other in others:
        if not table.columns[first].equals(table.columns[other]):
            raise ValueError(
                f"The signals have time columns of their own, {first} and {other} counted from 0, which "
                "differ. Export them on one time base, or with one tag a row."
            )
    return first


def _is_serial_date(table: Table, column: int) -> bool:
    words = set(words_of(split_unit(table.names[column])[0])) - QUALIFIERS
    if words == {"ts"}:  # also a temperature, but never one of ten digits
        return re.fullmatch(r"\d{10,}([.,]\d*)?", table.first(column)) is not None
    return bool(words) and words <= DATE_WORDS and table.columns[column].dtype.kind == "f"


def _restarts(table: Table, column: int) -> bool:
    return table.is_numeric(column) and bool((table.columns[column].astype(float).diff() < 0).any())


def _may_be_time(table: Table, column: int) -> bool:
    unit = table.unit(column)
    axis = column == 0 or split_unit(table.names[column])[0].strip().lower() == "x"
    hinted = axis and unit in {*SECONDS_IN, *(word.title() for word in SECONDS_IN if len(word) > 2)}
    for name in (table.names[column], *(row[column] for row in table.aliases)):
        words = words_of(split_unit(name)[0])
        if _DURATIONS.isdisjoint(words) and (not unit or unit.lower() in SECONDS_IN):
            worded = not (_TIME_WORDS | DATE_WORDS).isdisjoint(words)
            hinted = hinted or worded or _MAYBE_TIME.search(" ".join(words)) is not None
    unnamed = table.names[column] == f"column {column}" or ROW_OF_NAMES.fullmatch(table.names[column])
    if not hinted and (not unnamed or stated_sample_time(table.title)):
        return False
    import pandas as pd

    cells = table.columns[column].head(1000).dropna().astype(str).str.replace(",", ".")
    steps = np.diff(pd.to_numeric(cells, errors="coerce").to_numpy(float))
    rises = len(steps) > 0 and (steps > 0).mean() > 0.5 and (steps < 0).sum() <= max(0.1 * len(steps), 1)
    return rises and (hinted or _is_unnamed_time(table, column, float(np.nanmedian(steps))))


def _is_unnamed_time(table: Table, column: int, step: float) -> bool:
    """A column with no name may as well number the rows, unless the head gives its step as a time."""
    stated = (_TIME_SETTING.search(" ".join(row)) for row in table.title)
    confirmed = any(np.isclose(float(found[1].replace(",", ".")), step) for found in stated if found)
    return confirmed or (step != 1 and ROW_OF_NAMES.fullmatch(table.names[column]) is not None)
