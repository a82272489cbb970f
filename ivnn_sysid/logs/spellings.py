"""What a cell holds, by its look."""

import re

from .units import SECONDS_IN

_NUMBER = r"[-+−]?(\d+([.,'’\u00a0\u202f]\d+| \d{3}(?![\d.]))*[.]?|[.,]\d+)([eEdD][-+−]?\d+)?"
_MONTH = r"[^\W\d]{3,9}\.?"
_WEEKDAY = r"(?:[a-z]{2,9},? )?"
_DAY = (
    rf"{_WEEKDAY}(?:\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|\d{{1,4}}\.?[-/ ]{_MONTH}[-/ ]\d{{1,4}}"
    rf"|\d\d[a-z]{{3}}\d{{2,4}}|{_MONTH} +\d\d?,? \d{{4}})"
)
_ZONE = r"\s?([ap]\.?\s?m\.?)?\s?(z|utc|[a-z]{2,3}t|mes?z)?\s?([-+]\d\d?(:?\d\d)?( [a-z]{3,4})?)?"
_CLOCK = rf"\d+:\d\d?(:\d\d?)?([.,:]\d+|(?<=:\d\d:\d\d);\d{{3}})?{_ZONE}"
_STAMP = (
    rf"({_DAY})([,\sT_-]+({_CLOCK}|\d\d?[-.]\d\d[-.]\d\d([.,]\d+)?{_ZONE}))?"
    rf"|(19|20)\d{{6}}[ T_-]({_CLOCK}|\d{{6}}([.,]\d+)?{_ZONE})|{_WEEKDAY}{_MONTH} +\d\d? {_CLOCK} \d{{4}}"
)

NUMBER = re.compile(_NUMBER)
DAY = re.compile(rf"{_DAY}([ T]00:00:00)?", re.IGNORECASE)
CLOCK = re.compile(rf"(\d+ ?d(ays?)?,? )?{_CLOCK}", re.IGNORECASE)
DURATION = re.compile(rf"({_NUMBER}) ?(?P<unit>{'|'.join(SECONDS_IN)})")
_DATE = re.compile(_STAMP, re.IGNORECASE)
_VALUE = re.compile(rf"{_NUMBER}|{_STAMP}|{CLOCK.pattern}|true|false|on|off", re.IGNORECASE)


def is_value(cell: str) -> bool:
    return len(cell) < 60 and _VALUE.fullmatch(cell) is not None


def is_date(cell: str) -> bool:
    """A day, with or without a time of day. 1.200.000 is a number."""
    return _DATE.fullmatch(cell) is not None and not re.fullmatch(r"\d{1,3}(\.\d{3})+", cell)


def filled_width(row: list[str]) -> int:
    return max((index + 1 for index, cell in enumerate(row) if cell), default=0)
