"""Telling the names from the units, statistics and descriptions in a header of several rows."""

import re
from dataclasses import dataclass

from .spellings import filled_width, is_value
from .time_column import ROW_OF_NAMES, is_time_name
from .units import SECONDS_IN, is_unit

_STATISTIC = re.compile(
    r"(avg|average|mean|mittel(wert)?|median|min(imum)?|max(imum)?|std(\.? ?dev)?|sum|tot(al)?|rms|smp|sample"
    r"|inst(ant)?|last|(float|u?int)\d*|double|real|bool|string|datetime)\W?",
    re.IGNORECASE,
)
# What the first cell of a row may say about the rest.
SUMMARY_KEY = re.compile(
    rf"{_STATISTIC.pattern}|(count|gain|offset|scale ?(factor)?|range|ratio)\W?", re.IGNORECASE
)
_UNITS_KEY = re.compile(r"\W*(\w+[ _])?(units?|einheit(en)?|uom)([ _]label)?\W*", re.IGNORECASE)
_NAMES_KEY = re.compile(r"(tag|channel|signal|variable)?[ _]?(name)?s?:?", re.IGNORECASE)
_LONGEST_UNIT = 14  # characters


@dataclass(frozen=True)
class Naming:
    top: int  # the position of the row of names
    names: list[str]
    units: list[str]
    aliases: list[list[str]]


def choose_names(rows: list[list[str]], last: int, numeric: set[int], timed: set[int]) -> Naming:
    """The header ends at `last`. Columns in `numeric` hold values, and those in `timed` may be the time."""
    block = _block(rows, last, numeric)
    if not any(len({*rows[at][: max(numeric) + 1]}) >= len(numeric) and _may_name(rows[at]) for at in block):
        # A header may be a list of each channel's properties, with its name far up among them.
        wide = [at for at in range(block[0]) if filled_width(rows[at]) > max(numeric)]
        block = [at for at in wide if ROW_OF_NAMES.fullmatch(rows[at][0])][-1:] + block
    candidates = [at for at in block if _may_name(rows[at])] or block[:1]

    def merit(at: int) -> tuple[bool, bool, bool, int]:
        row = rows[at]
        cells = [row[column] if column < len(row) else "" for column in numeric]
        keys = [cell for column, cell in enumerate(row) if column in timed and cell]
        keyed = any(is_time_name(cell) or _NAMES_KEY.fullmatch(cell) for cell in keys)
        distinct = len(set(cells) - {""}) == len(cells)
        # Descriptions follow the names, and a title, which names no time, comes before them.
        return filled_width(row) > max(numeric), keyed, distinct, -at if keyed else at

    top = max(candidates, key=merit)
    names = rows[top][: filled_width(rows[top])]
    names[0] = names[0].removeprefix("# ").removeprefix("% ").strip()
    units_at = _units_row(rows, top, block, numeric)
    width = max(len(names), max(numeric) + 1 if len(block) > 1 else 0)
    names = _padded(names, width)
    units = _padded([] if units_at is None else rows[units_at], width)
    if _UNITS_KEY.fullmatch(units[0]):
        units[0] = ""
    others = {at: _padded(rows[at], width) for at in block if at not in (top, units_at)}
    if last != top and (count := _time_names(rows[last], numeric)):
        names[:count] = rows[last][:count]
    for at, row in others.items():
        names = _completed(names, row, above=at < top)
    aliases = [row for at, row in others.items() if at in candidates]
    return Naming(top, names, [_bare(unit) for unit in units], aliases)


def _block(rows: list[list[str]], last: int, numeric: set[int]) -> list[int]:
    """The rows of the header, as opposed to the title."""
    block = [last]
    timed = _time_names(rows[last], numeric)
    numeric = {column for column in numeric if column >= timed}
    for at in reversed(range(last)):
        row = rows[at]
        found = any(_may_name(rows[below]) for below in block[: -1 if timed else None])
        if not any(row) and not found:
            continue
        cells = [cell for column, cell in enumerate(row) if column in numeric and cell]
        if 2 * len(cells) < len(numeric) or sum(map(bool, row)) < min(2, len(numeric)):
            break
        if any(is_value(cell) and cell != "1" for cell in cells):
            # Channels may be numbered, but only units or statistics below show that these are names.
            numbered = all(cell.isdecimal() for cell in cells if is_value(cell))
            if not found and SUMMARY_KEY.fullmatch(row[0]):
                continue
            if not found and numbered and len(set(cells)) == len(cells) and filled_width(row) > max(numeric):
                block.insert(0, at)
            break
        if found and filled_width(row) > max(len(rows[below]) for below in block):
            break
        block.insert(0, at)
    return block


def _time_names(row: list[str], numeric: set[int]) -> int:
    """The width of a row that names only the date and the time, and leaves the signals to the rows above."""
    width = filled_width(row)
    return width if 1 < width <= max(numeric) and is_time_name(" ".join(row)) else 0


def _share(row: list[str], statistics: bool) -> float:
    fits = [bool(_STATISTIC.fullmatch(cell)) if statistics else is_unit(cell) for cell in row if cell]
    return sum(fits) / len(fits)


def _may_name(row: list[str]) -> bool:
    cells = [cell for cell in row if cell]
    if _UNITS_KEY.fullmatch(row[0]) and _share(row, False):
        return False
    timed = any(is_time_name(cell) for cell in cells if cell.lower() not in SECONDS_IN)
    if timed and len(set(cells)) == len(cells):
        return True  # t, V, A
    if any(cell.isdecimal() and cell != "1" for cell in cells):
        return True
    return max(_share(row, True), _share(row, False)) < 0.5 and len(set(cells)) >= min(2, len(cells))


def _units_row(rows: list[list[str]], top: int, block: list[int], numeric: set[int]) -> int | None:
    for at in reversed(range(block[-1] + 1)):
        row = rows[at]
        keyed = at != top and filled_width(row) > max(numeric) and _UNITS_KEY.fullmatch(row[0])
        if keyed and (at in block or any(map(is_unit, row))):
            return at
    others = [at for at in block if at != top and _share(rows[at], True) <= _share(rows[at], False)]
    best = max(others, key=lambda at: _share(rows[at], False), default=None)
    if best is not None and _share(rows[best], False) >= (0.5 if best > top else 0.75):
        return best
    # Short words just below the names are units that are not in the list.
    for at in [at for at in others if at > top][:1]:
        short = all(len(cell) <= _LONGEST_UNIT and " " not in cell for cell in rows[at] if not is_value(cell))
        timed = any(map(is_time_name, set(rows[at]) - SECONDS_IN.keys()))
        if _share(rows[at], False) or (short and not timed):
            return at
    return None


def _completed(names: list[str], row: list[str], above: bool) -> list[str]:
    """Names that are empty or repeated take a word from another row, such as a heading over several."""
    spread = list(row)
    for at in range(1, len(row) if above else 0):
        spread[at] = row[at] or spread[at - 1]
    joined = [
        (name or own)
        if not name or names.count(name) == 1
        else " ".join([cell, name] if above else [name, cell]).strip()
        for name, own, cell in zip(names, row, spread, strict=True)
    ]
    return joined if len(set(joined) - {""}) > len(set(names) - {""}) else names


def _padded(row: list[str], width: int) -> list[str]:
    return (row + [""] * width)[:width]


def _bare(unit: str) -> str:
    return unit[1:-1].strip() if unit[:1] + unit[-1:] in ("()", "[]") else unit
