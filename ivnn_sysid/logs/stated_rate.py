"""The sample time that a file states above its data."""

import math
import re
from collections.abc import Iterator

from .units import SECONDS_IN

_OF_SAMPLES = r"(?:sampl(?:e|es|ing)|scan|log(?:ging)?|record(?:ing)?|acquisition|storage|data|time|x)[ _-]?"
# Instruments write these in seconds, and say no unit.
_IN_SECONDS = r"delta[ _]?[xt]|(?:(?:x|wf)[ _]?)?increment|[xt]incr?|x[ _]?step|h[ _]?resolution"
_PERIOD = (
    rf"(?:{_OF_SAMPLES})?interval|{_OF_SAMPLES}(?:period|step)|sampl(?:e|ing)[ _-]?time"
    r"|dt|ts|abtast(?:zeit|intervall)"
)
_FREQUENCY = r"sampl(?:e|ing)[ _-]?(?:rate|freq(?:uency)?)|fs|abtast(?:rate|frequenz)"
_ANY_RATE = rf"{_OF_SAMPLES}(?:rate|freq(?:uency)?)|rate"  # a rate of anything, unless it has a unit
_SETTING = re.compile(
    rf"(?:^|[\t,;|(#%]|  )\s*"
    rf"(?:(?P<seconds>{_IN_SECONDS})|(?P<period>{_PERIOD})|(?P<frequency>{_FREQUENCY})|{_ANY_RATE})"
    r"(?:[ _]*[(\[]?(?P<before>[^\W\d_]+(?:/s)?)[)\]]?)??[\s:=]+"
    r"(?:(?P<clock>\d+:\d\d:\d\d(?:\.\d+)?)|(?P<number>\+?\d*[.,]?\d+(?:e[-+]?\d+)?)(?![\d:./-]))"
    r"(?:(?: *|\t)[(\[]?(?P<after>[^\W\d_][\w/]*|°|%))?",
    re.IGNORECASE,
)
_HERTZ = re.compile(r"([kKMG]?)(?i:hz|sps|(?:s|sa|samples?|scans?)/s(?:ec(?:ond)?)?)")
_PREFIXES = {"": 1, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9}


def stated_sample_time(title: list[list[str]]) -> float | None:
    """In seconds, if the rows state one and do not contradict each other."""
    found = [dt for line in _lines(title) for match in _SETTING.finditer(line) if (dt := _seconds(match))]
    return found[0] if found and all(math.isclose(dt, found[0], rel_tol=1e-3) for dt in found) else None


def _lines(title: list[list[str]]) -> Iterator[str]:
    for row, below in zip(title, [*title[1:], []], strict=False):
        yield "\t".join(row)
        # Some instruments put a setting's value under its key.
        if not any(re.match(r"[-+.]?\d", cell) for cell in row):
            yield from (f"{key}\t{value}" for key, value in zip(row, below, strict=False))


def _seconds(match: re.Match[str]) -> float | None:
    if match["clock"]:
        hours, minutes, seconds = map(float, match["clock"].split(":"))
        instant = re.search(r"(?i)time\W+\d|^\W*(ts|dt)", match[0])  # such as "Sample time 08:00:00"
        return None if instant else 3600 * hours + 60 * minutes + seconds
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", match["number"]):  # a fraction, or thousands
        return None
    number = float(match["number"].replace(",", "."))
    unit = match["before"] or match["after"]
    if not number:
        return None
    if unit:
        if hertz := _HERTZ.fullmatch(unit):
            return 1 / (number * _PREFIXES[hertz[1]])
        return number * SECONDS_IN[unit.lower()] if unit.lower() in SECONDS_IN else None
    if match["frequency"]:
        return 1 / number
    # A whole number with no unit is as often milliseconds or minutes.
    return number if match["seconds"] or (match["period"] and number < 1) else None
