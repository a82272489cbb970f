"""Numbers as they are spelled in different places."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..data.arrays import Floats
from .table import Table

MISSING = ["", "-", "--", "–", "—", "?", "nan", "-nan", "na", "n/a", "#n/a", "<na>", "nat", "null", "none"]
# Either a fraction or a number of thousands.
AMBIGUOUS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
_SPELLED_WITH = {
    ".": r"[-+]?(?:(?:\d+|[1-9]\d{0,2}(?:,\d{3})+)(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?",
    ",": r"[-+]?(?:(?:\d+|[1-9]\d{0,2}(?:\.\d{3})+)(?:,\d*)?|,\d+)(?:e[-+]?\d+)?",
}


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark of the cells that can be read in one way only, if they agree."""
    marks = set()
    forms = [(mark, re.compile(form, re.IGNORECASE)) for mark, form in _SPELLED_WITH.items()]
    for cell in cells:
        fitting = [mark for mark, form in forms if form.fullmatch(cell)]
        if len(fitting) == 1:
            marks.add(fitting[0])
    return marks.pop() if len(marks) == 1 else None


def as_text(cells: Any) -> Any:
    """Stripped text, with "" for every spelling of a missing value."""
    text = cells.astype("string").fillna("").str.strip()
    if not (text.str.len() <= max(map(len, MISSING))).any():  # a million dates need no closer look
        return text
    return text.mask(text.str.lower().isin(MISSING), "")


def read_numbers(
    table: Table, column: int, decimal: str | None, missing: Sequence[float | str] = ()
) -> Floats:
    """`missing` holds numbers, and words in lower case, that stand for no value."""
    cells = table.columns[column]
    if cells.dtype.kind in "fiub":
        values = cells.to_numpy(dtype=float, na_value=np.nan)
    else:
        # A spreadsheet's column may mix true numbers, which have no spelling, with text.
        stored = np.zeros(len(cells), bool)
        if cells.dtype == object:
            stored = np.array([isinstance(cell, int | float) for cell in cells], bool)
        text = as_text(cells).mask(stored, "")
        if words := [str(code) for code in missing if code in (np.inf, -np.inf) or isinstance(code, str)]:
            text = text.mask(text.str.lower().isin(words), "")
        values = _parse(table, column, text, decimal)
        if stored.any():
            values[stored] = cells[stored].to_numpy(dtype=float)
    for code in missing:
        if not isinstance(code, str):  # a logger may have kept the code in single precision
            with np.errstate(over="ignore"):
                values = np.where((values == code) | (values == float(np.float32(code))), np.nan, values)
    for position in np.flatnonzero(np.isinf(values))[:1]:
        raise ValueError(f"{table.place(column, position)}. Empty the cell if the value is missing.")
    return values


def _parse(table: Table, column: int, text: Any, decimal: str | None) -> Floats:
    text = text.str.lower().str.replace("−", "-").replace({"true": "1", "false": "0", "on": "1", "off": "0"})
    text = text.str.replace("(\\d)[ '’\u00a0\u202f](\\d{3})", r"\1\2", regex=True)
    text = text.str.replace("(\\d)[ '’\u00a0\u202f](\\d{3})", r"\1\2", regex=True)  # groups overlap
    text = text.str.replace(r"(\d)d([-+]\d)", r"\1e\2", regex=True)  # Fortran's exponent
    empty = (text == "").to_numpy(bool)
    fits = {mark: text.str.fullmatch(form).to_numpy(bool) | empty for mark, form in _SPELLED_WITH.items()}
    for position in np.flatnonzero(~fits["."] & ~fits[","])[:1]:
        raise ValueError(
            f"{table.place(column, position)}, which is not a number. Correct the cell, or if it stands for "
            "no value, empty it or list it in missing=."
        )
    mark = decimal or max(fits, key=lambda mark: fits[mark].sum())
    for position in np.flatnonzero(~fits[mark])[:1]:
        raise ValueError(
            f"{table.place(column, position)}, but the column's decimal mark is {mark!r}. "
            "Use one decimal mark throughout."
        )
    unsure = np.flatnonzero(text.str.fullmatch(AMBIGUOUS).to_numpy(bool))
    if not decimal and len(unsure) and fits["."].all() and fits[","].all():
        mark = _settle(table, column, text, unsure)
    plain = text.str.replace("," if mark == "." else ".", "", regex=False).str.replace(",", ".", regex=False)
    return np.array(plain.mask(empty, "nan").to_numpy(dtype=object), dtype=float)


def _settle(table: Table, column: int, text: Any, unsure: Any) -> str:
    """The decimal mark of a column in which every number could be read in both ways."""
    marks = set(text.iloc[unsure].str[-4])
    if marks == {table.decimal}:
        return marks.pop()
    # 987 beside 1.012 looks like thousands, and semicolons come from places that write them so.
    suspect = table.decimal or table.delimiter == ";" or text.str.fullmatch(r"[-+]?\d{3}").any()
    if marks == {"."} and not suspect:
        return "."
    value = text.iloc[unsure[0]]
    raise ValueError(
        f"{table.place(column, unsure[0])}, which may be {value.replace(',', '.')} or "
        f"{re.sub('[.,]', '', value)}. Give decimal='.' or decimal=',', or save the file with decimal "
        "points, commas between columns and no thousands separators."
    )
