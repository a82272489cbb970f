"""Finding where the title and the header end and the data begin."""

import re
from dataclasses import dataclass, field

import numpy as np

from .names import SUMMARY_KEY, choose_names
from .numbers import is_missing
from .spellings import filled_width, is_value

HEAD_ROWS = 500
_DATA_KEY = re.compile(r"(values?|data|werte?)\W*$", re.IGNORECASE)  # beside the first row of data


@dataclass(frozen=True)
class Header:
    names: list[str]
    units: list[str]
    start: int  # the position of the first row of data
    rows: list[list[str]] = field(default_factory=list)  # from the names down, as they were written
    aliases: list[list[str]] = field(default_factory=list)


def find_header(rows: list[list[str]]) -> Header:
    """`rows` are stripped cells, with blank rows left in."""
    filled = [index for index, row in enumerate(rows) if any(row)]
    values = {index: {at for at, cell in enumerate(rows[index]) if is_value(cell)} for index in filled}
    body = _surely_data(filled, values)
    seen = set().union(*(values[index] for index in body))
    numeric = {at for at in seen if 2 * sum(at in values[index] for index in body) >= len(body)} or seen
    # Where the data leave the first column empty, a word in it is the key of a setting.
    # Data that start further to the right share their first rows with the settings.
    keyed = 1 in numeric and not any(rows[index][0] for index in body)
    watched = numeric | ({0} if keyed else set())

    def words(index: int, columns: set[int]) -> int:
        cells = [cell for at, cell in enumerate(rows[index]) if at in columns - values[index]]
        return sum(not is_missing(cell) for cell in cells)

    def is_data(index: int) -> bool:
        return not words(index, watched) and bool(values[index] & seen)

    # One row of numbers may be a setting in the title; three in a row are the data.
    runs = (at for at in range(len(filled)) if all(map(is_data, filled[at : at + 3])))
    first = next(runs, len(filled) - 1)
    above = filled[:first]
    labels = [index for index in above if 2 * words(index, numeric) > len(numeric)]
    # A first row of data that is mostly faults still has its time.
    while len(labels) > 1 and min(numeric) in values[labels[-1]]:
        labels.pop()
    # Failing that, names that are mostly numbers, as in "time,1,2".
    for index in above[-1:]:
        numbered = words(index, watched) and all(rows[index][at].isdecimal() for at in values[index])
        titled = numbered and labels and filled_width(rows[labels[-1]]) <= max(numeric)
        if (titled or not labels) and filled_width(rows[index]) > max(numeric):
            labels = [index]
    if not labels:
        width = max(filled_width(rows[index]) for index in filled[first:])
        return Header(_named([""] * width), [""] * width, filled[first])

    last = labels[-1]
    lost = [index for index in above if index < last and is_data(index) and numeric <= values[index]]
    # Settings in a title can be a row of numbers too, but then true names follow.
    if lost and (values[last] & numeric or 1 < len(lost) == above.index(last)):
        raise ValueError(
            f"Row {last + 1} ({', '.join(rows[last])[:60]!r}) has text, but rows of numbers lie above it. "
            "Correct that row, or if it holds the names, delete the rows above it."
        )
    # Units may be mostly empty, and a row of statistics has numbers after its key.
    for index in filled[filled.index(last) + 1 :]:
        worded = words(index, numeric) or set(rows[index]) <= {"-", "–"}
        if not values[index] & numeric and worded and index < filled[first]:
            last = index
        else:
            break
    naming = choose_names(rows, last, numeric, {at for at in numeric if _rises(rows, body, at)})
    for index in above[above.index(last) + 1 :]:
        key = rows[index][0]
        if not (SUMMARY_KEY.fullmatch(key) or (keyed and key and not _DATA_KEY.search(key))):
            break
        last = index
    written = [row for row in rows[naming.top : last + 1] if any(row)]
    return Header(_named(naming.names), naming.units, last + 1, written, naming.aliases)


def _surely_data(filled: list[int], values: dict[int, set[int]]) -> list[int]:
    """The later rows that hold values. A long title may hold more of them than a short log."""
    body = [index for index in filled if values[index]]
    if not body:
        raise ValueError("No rows of numbers were found. A log has one row a sample and one column a signal.")
    body = body[len(body) // 2 :]
    wordy = max((index for index in filled if not values[index] and index < body[-1]), default=-1)
    below = [index for index in body if index > wordy]
    return below if 2 * len(below) >= len(body) else body


def _rises(rows: list[list[str]], body: list[int], column: int) -> bool:
    cells = [rows[index][column] for index in body[:20] if column < len(rows[index])]
    try:
        steps = np.diff([float(cell.replace(",", ".")) for cell in cells if cell])
    except ValueError:  # dates
        return True
    return bool((steps > 0).sum() > 4 * (steps < 0).sum())


def _named(names: list[str]) -> list[str]:
    return [name or f"column {index}" for index, name in enumerate(names)]
