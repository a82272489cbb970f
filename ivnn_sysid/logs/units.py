"""Units as logs spell them."""

import re

BRACKETED = re.compile(r"\s*[(\[]([^()\[\]]*)[)\]]\s*$")
_SPELLINGS = {
    1e-9: "ns nsec nanos nanoseconds",
    1e-6: "us µs μs usec micros microsecond microseconds",
    1e-3: "ms msec msecs millis millisec millisecond milliseconds millisekunden",
    1.0: "s sec secs second seconds sek sekunden seg segundos secondes",
    60.0: "min mins minute minutes minuten minutos",
    3600.0: "h hr hrs hour hours stunden horas heures",
    86400.0: "d day days tage",
}
SECONDS_IN = {unit: seconds for seconds, units in _SPELLINGS.items() for unit in units.split()}

_SYMBOL = (
    r"[kmMµμunchd]?(?:s|m|g|l|L|V|A|W|N|Nm|K|J|Pa|bar|Hz|rad|Ω|Ohm|[AW]\.?h|m[23²³])|[CF%]|°[CF]?"
    r"|(?i:deg(?:rees?)? ?[cfk]?|celsius|kelvin|secs?|(?:milli|micro)?seconds?|min|minutes?|h|hours?|rpm"
    r"|psi[ag]?|barg|pp[mb]|pct|percent|(?:milli)?volts?|amps?|amperes?|watts?|ohms?|[gl]pm|slpm|sccm|bits)"
)
_UNIT = re.compile(rf"[(\[].*[)\]]|[-–1]|.*[°%²³].*|(?:{_SYMBOL}|1)(?:/\S+)?|\S+/(?:{_SYMBOL})|(?i:hh:?mm.*)")
_AFTER_SLASH = re.compile(rf"(?<=\S)\s*/\s*((?:{_SYMBOL})(?:/\S+)?)$")
_AFTER_COMMA = re.compile(r"([^(\[]+), ([^\s()\[\]]+)(?: \(.*: .*\))?")  # a serial number may follow


def is_unit(cell: str) -> bool:
    return _UNIT.fullmatch(cell) is not None


def split_unit(name: str) -> tuple[str, str]:
    """The signal and the unit of ``flow (l/min)``, ``flow [l/min]``, ``flow, l/min`` or ``I/mA``."""
    if (found := _AFTER_COMMA.fullmatch(name)) and found[2] != "1" and is_unit(found[2]):
        return found[1], found[2]
    if found := BRACKETED.search(name):
        if re.fullmatch(r"\s*\d+\s*|.*: .*", found[1]):  # an index, as in u[0], or a serial number
            return name[: found.start()], ""
    elif found := _AFTER_SLASH.search(name):
        *signal, last = re.split(r"[ _]", name[: found.start()])
        if signal and re.fullmatch(_SYMBOL, last):  # the slash is within the unit, as in "flow l/min"
            return name[: found.start() - len(last) - 1], f"{last}/{found[1]}"
    return (name[: found.start()], found[1].strip()) if found else (name, "")


def words_of(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", name).lower())
