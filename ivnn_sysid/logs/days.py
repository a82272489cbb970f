"""Days as they are spelled, in whichever order."""

import re
from datetime import date
from typing import Any

import numpy as np

from ..data.arrays import Floats
from .stamps import DAY

_MONTH_NAMES = (
    "jan ene gen|feb fév fev|mar mär mrz mrt|apr avr abr|may mai mei mag|jun juin giu|jul juil lug"
    "|aug aoû ago|sep set|oct okt ott out|nov|dec dez déc dic"
)
_MONTHS = {name: at + 1 for at, names in enumerate(_MONTH_NAMES.split("|")) for name in names.split()}
_EPOCH = date(1970, 1, 1).toordinal()


def read_days(text: Any, clock: Floats, dayfirst: bool | None) -> Floats:
    """Days since 1970, NaN where there is none. The time of day in `clock` helps to settle the order."""
    import pandas as pd

    codes, spelled = pd.factorize(text.mask(text == ""))
    fields = [_fields(day) for day in spelled]
    readings = {
        order: np.array([*(_day(each, order) for each in fields), np.nan])[codes]
        for order in _orders(str(spelled[0]) if len(spelled) else "", dayfirst)
    }
    most = max(np.isfinite(days).sum() for days in readings.values())
    readings = {order: days for order, days in readings.items() if np.isfinite(days).sum() == most}
    if len(readings) > 1 and "ymd" in readings:  # of two-digit fields, the year is the one that moves least
        steadiest = min(readings, key=lambda order: np.nansum(np.abs(np.diff(readings[order]))))
        readings = {
            order: days for order, days in readings.items() if (order == "ymd") == (steadiest == "ymd")
        }
    first, *others = readings.values()
    for second in others:
        known = np.flatnonzero(np.isfinite(first) & np.isfinite(second))
        # Within one day the order of day and month changes nothing.
        for at in np.flatnonzero(np.diff(first[known]) != np.diff(second[known]))[:1]:
            smooth = [days for days in (first, second) if _runs_through_midnight(days[known], clock[known])]
            if len(smooth) == 1:
                return smooth[0]
            raise ValueError(
                f"Row {text.index[known[at + 1]]} has the ambiguous date {text.iloc[known[at + 1]]!r}: "
                "the day or the month may be first. Give dayfirst=True or False, "
                "or write dates as 2024-02-01."
            )
    return first


def _runs_through_midnight(days: Floats, clock: Floats) -> bool:
    turns, ticks = np.diff(days), np.diff(clock)
    within = ticks[(turns == 0) & (ticks > 0)]
    if not len(within) or (turns < 0).any():
        return False
    return bool(((turns == 1) & (DAY + ticks <= 1.5 * np.median(within))).any())


def _fields(day: str) -> list[str]:
    if packed := re.fullmatch(r"(\d{4})(\d\d)(\d\d)", day):
        return list(packed.groups())
    fields = re.findall(r"\d+|[^\W\d_]+", day.lower())
    return fields[1:] if len(fields) == 4 and fields[0].isalpha() else fields  # a weekday


def _orders(day: str, dayfirst: bool | None) -> list[str]:
    fields = _fields(day)
    if len(fields) != 3 or (fields[0].isdecimal() and len(fields[0]) == 4):
        return ["ymd"]
    if fields[0].isalpha():
        return ["mdy"]
    if fields[1].isalpha() or (dayfirst is None and "." in day):  # nobody puts the month first with dots
        dayfirst = True
    orders = [order for order, leads in (("dmy", True), ("mdy", False)) if dayfirst in (None, leads)]
    return orders if len(fields[2]) == 4 else [*orders, "ymd"]


def _day(fields: list[str], order: str) -> float:
    try:
        year, month, day = (dict(zip(order, fields, strict=True))[part] for part in "ymd")
        number = _MONTHS.get(month[:4]) or _MONTHS.get(month[:3]) or int(month)
        century = {2: 2000 if int(year) < 69 else 1900, 4: 0}[len(year)]
        return date(century + int(year), number, int(day)).toordinal() - _EPOCH
    except (ValueError, KeyError):
        return np.nan
