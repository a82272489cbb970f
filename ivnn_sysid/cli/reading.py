"""How a command reads its logs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..data import Record

# The reader's advice names its Python arguments.
_AS_OPTIONS = {
    r"\bfeedback=False": "--open-loop",
    r"\breference=": "--reference",
    r"\bpairs=, such as \{.*?\}": "--pairs OUTPUT=INPUT",
    r"\bpairs=": "--pairs",
    r"\bat=": "--at",
    r"\bnoise_gain=": "--noise-gain ",
    r"\bso low a noise_gain\b": "so low a --noise-gain",
    r"\bnext_test\b": "Python's model.next_test",
    r"\ba higher ms\b": "a higher --ms",
    r"\btime=False": "--no-time",
    r"\bdayfirst=True or False": "--dayfirst or --monthfirst",
    r"\btime_unit= ?": "--time-unit ",
    r"\bmissing=\[([^\[\],]*)\]": r"--missing \1",
    r"\b(dt|decimal|sheet|encoding|groups)=(?=[\w'\"])": r"--\1 ",
    r"\b(dt|decimal|sheet|encoding|groups|missing)=": r"--\1",
}


@dataclass(frozen=True)
class Reading:
    """The options of `read_log`, and whether far values are real."""

    time: str | None = None
    no_time: bool = False
    dt: float | None = None
    time_unit: str | None = None
    decimal: str | None = None
    dayfirst: bool | None = None
    sheet: str | None = None
    encoding: str | None = None
    groups: str | None = None
    missing: tuple[float, ...] = ()
    allow_far: bool = False

    def __post_init__(self) -> None:
        if self.no_time and self.time is not None:
            raise ValueError("Give --time or --no-time, not both.")

    def read(
        self, path: Path, inputs: Sequence[str], outputs: Sequence[str], reference: Sequence[str] = ()
    ) -> Record:
        from ..logs import read_log

        options = asdict(self)
        if options.pop("no_time"):
            options["time"] = False
        del options["allow_far"]
        record = read_log(path, inputs, outputs, reference=reference, **options)
        record.allow_far = self.allow_far
        return record

    def columns(self, path: Path) -> list[str]:
        from ..logs import read_columns

        return read_columns(path, sheet=self.sheet, encoding=self.encoding)


def missing_codes(given: Sequence[str] | None) -> tuple[float, ...]:
    """The numbers in each ``--missing``."""
    codes: list[float] = []
    for text in given or ():
        # Read as two codes, a decimal comma would blank every real 9.
        if re.fullmatch(r"\s*[+-]?\d+,\d+\s*", text):
            raise ValueError(
                f"--missing {text} could be one code or two. Write a decimal point, or give --missing twice."
            )
        try:
            codes += map(float, text.split(","))
        except ValueError:
            raise ValueError(f"--missing takes numbers, such as -9999, not {text!r}.") from None
    return tuple(codes)


def place_in(record: Record, row: int) -> str:
    return f"sample {row + 1}" + ("" if record.time is None else f" (time {record.time[row]:g} s)")


@contextmanager
def locating_far_values(logs: Sequence[Path], records: Sequence[Record]) -> Iterator[None]:
    """Name the log and the time of a value that is refused in the joined `records`."""
    from ..data.far_values import FarValueError

    try:
        yield
    except FarValueError as error:
        row = error.row
        for log, record in zip(logs, records, strict=True):
            if row < len(record):
                value = repr(error.value).removesuffix(".0")
                raise ValueError(
                    f"{log}: {error.label!r} is {value} at {place_in(record, row)}, far from all its other "
                    f"values. If the log has a code for no reading there, name it, as in --missing {value}. "
                    "If the value is real, give --allow-far."
                ) from None
            row -= len(record)
        raise


def with_options(message: str) -> str:
    """A message in the command line's words."""
    for argument, option in _AS_OPTIONS.items():
        message = re.sub(argument, option, message)
    return message
