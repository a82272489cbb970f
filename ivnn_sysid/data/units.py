"""Whether two spellings mean one unit. Nothing is converted, and a doubt counts as a difference."""

import re
import unicodedata
from collections import Counter

from .arrays import Names, describe_column

_BRACKETED = re.compile(r"(.*?)\s*[(\[]([^()\[\]]*)[)\]]\s*")
_PREFIXES = {"": "", "p": "pico", "n": "nano", "u": "micro", "m": "milli", "c": "centi", "d": "deci"}
_PREFIXES |= {"h": "hecto", "k": "kilo", "M": "mega", "G": "giga"}
# Symbols that take a prefix, each with its words.
_SYMBOLS = {
    "m": "metre meter",
    "g": "gram",
    "s": "sec second",
    "l": "litre liter ltr",
    "A": "amp ampere",
    "V": "volt",
    "W": "watt",
    "J": "joule",
    "N": "newton",
    "K": "kelvin degk",
    "S": "siemens",
    "Ω": "ohm",
    "Hz": "hertz",
    "Pa": "pascal",
    "bar": "bar",
    "mol": "mole",
    "rad": "radian",
    "Wh": "",
    "Ah": "",
    "Nm": "",
}
_UNPREFIXED = {
    "min": "minute",
    "h": "hr hour",
    "d": "day",
    "degC": "c oc celsius degcelsius",
    "degF": "f of fahrenheit degfahrenheit",
    "deg": "degree",
    "%": "percent pct",
}
_REWRITES = (
    (r"(?i)(?:°|\bdeg(?:rees?)?)[ ._]*(?=(?:[cfk]|celsius|fahrenheit)\b)", "deg"),
    (r"°", "deg"),
    (r"μ", "u"),
    (r"−", "-"),
    (r"\^|\*\*", ""),
    (r"(?i) per ", "/"),
    (r"(?i)\blpm\b", "l/min"),
    (r"(?i)\b(?:rpm|r(?:ev)?/min)\b", "1/min"),
    (r"N[ .*·⋅-]m\b", "Nm"),
    (r"\b([pnumcdh]?)L(?![A-Za-z])", r"\1l"),
)
_EXACT = {prefix + symbol for prefix in _PREFIXES for symbol in _SYMBOLS} | set(_UNPREFIXED)


def _loose_spellings() -> dict[str, str]:
    """Lower-case spellings that can mean one unit only."""
    meanings: dict[str, set[str]] = {}
    for symbol, words in (_SYMBOLS | _UNPREFIXED).items():
        for prefix, long in _PREFIXES.items() if symbol in _SYMBOLS else [("", "")]:
            spelled = [long + word + end for word in words.split() for end in ("", "s")]
            if symbol in ("s", "Ω"):
                spelled += [prefix + word for word in words.split()]  # msec, kohm
            for spelling in (prefix + symbol, *spelled):
                meanings.setdefault(spelling.lower(), set()).add(prefix + symbol)
    return {spelling: units.pop() for spelling, units in meanings.items() if len(units) == 1}


_LOOSE = _loose_spellings()


def same_unit(first: str, second: str) -> bool:
    """Whether the spellings agree. An unknown unit, ``""``, agrees with any.

    Examples
    --------
    >>> same_unit("m³/h", "m3 h-1"), same_unit("°C", "degC"), same_unit("mW", "MW")
    (True, True, False)
    """
    return not first or not second or first == second or _factors(first) == _factors(second)


def split_unit(name: str) -> tuple[str, str]:
    """A column's name, and what stands in brackets at its end."""
    match = _BRACKETED.fullmatch(name)
    return (match[1], match[2].strip()) if match else (name, "")


def same_name(first: str, second: str) -> bool:
    """Whether two names differ at most in how they spell the unit in their brackets."""
    if first == second:
        return True
    stem, unit = split_unit(first)
    other_stem, other_unit = split_unit(second)
    return stem == other_stem and bool(unit and other_unit) and same_unit(unit, other_unit)


def require_units(what: str, units: Names | None, fitted: Names | None, names: Names | None) -> None:
    """Refuse columns in other `units` than those of the fit."""
    for column, (unit, expected) in enumerate(zip(units or (), fitted or (), strict=False)):
        if not same_unit(unit, expected):
            raise ValueError(
                f"{what} has {describe_column(column, names)} in {unit!r}, but the model was fitted on "
                f"{expected!r}. Convert the values, or if the two are one unit, spell it {expected!r}."
            )


def _factors(unit: str) -> dict[str, int]:
    """The power of each symbol. All that follows a slash divides."""
    text = unicodedata.normalize("NFKC", unit.replace("º", "°").replace("˚", "°"))
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    powers: Counter[str] = Counter()
    for position, part in enumerate(text.split("/")):
        for factor in re.split(r"(?:[\s*·⋅()\[\]]|\.(?!\d))+", part):
            if factor not in ("", "1", "-"):
                match = re.fullmatch(r"(\D+?)(-?\d)", factor)
                symbol, power = (match[1], int(match[2])) if match else (factor, 1)
                powers[_symbol(symbol)] += -power if position else power
    # A power of zero stays, since a ratio by volume is not one by mass.
    return dict(powers)


def _symbol(text: str) -> str:
    if text in _EXACT:
        return text
    if text.lower() in _LOOSE:
        return _LOOSE[text.lower()]
    if text[0] in "mM":  # milli or mega
        return text[0] + _LOOSE.get(text[1:].lower(), text[1:])
    # Short symbols differ by their case, as kB and kb do. Words do not.
    return text.lower() if len(text) > 2 and not text.endswith(("B", "Bps")) else text
