"""What the user said about a log."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from .units import SECONDS_IN

PACKED_CLOCKS = ("hhmmss", "hhmm")
TIME_UNITS = "'ns', 'us', 'ms', 's', 'min', 'h' or 'd'"


@dataclass(frozen=True)
class Options:
    time: str | int | None = None
    time_unit: str | None = None
    decimal: str | None = None
    dayfirst: bool | None = None
    missing: tuple[float | str, ...] = ()

    def __post_init__(self) -> None:
        if self.time_unit not in (None, *SECONDS_IN, *PACKED_CLOCKS):
            raise ValueError(
                f"time_unit must be {TIME_UNITS}, or 'hhmmss' or 'hhmm' for a clock written as one number, "
                f"not {self.time_unit!r}."
            )
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}.")


def missing_codes(missing: Any) -> tuple[float | str, ...]:
    """Numbers, however they were spelled, and words in lower case."""
    if missing is None:
        return ()
    codes: list[float | str] = []
    for code in missing if isinstance(missing, Iterable) and not isinstance(missing, str) else [missing]:
        try:
            codes.append(float(code))
        except (TypeError, ValueError):
            if not isinstance(code, str):
                raise TypeError(f"missing must list numbers or words, not {code!r}.") from None
            codes.append(code.strip().lower())
    return tuple(codes)
