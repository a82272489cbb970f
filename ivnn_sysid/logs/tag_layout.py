"""Recognising a file that has one tag a row, as historians export."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .columns import find_column, listed
from .labels import filled_down, read_labels, unify_spellings
from .spellings import NUMBER, is_value
from .table import Table
from .time_column import find_dates, find_time, holds_dates, is_time_name
from .units import split_unit, words_of

_TAG = re.compile(
    r"(pi|data)?(tag|var|variable|signal|sensor|channel|kanal|point|item|param(eter)?|metric|field|entity|topic"
    r"|node|messstelle)(name|id|index|path|no)?"
)
_SURELY_TAG = re.compile(r"(tag|var|variable)(name|id|index|path)|variable")
_VALUE = re.compile(
    r"(var|tag|real|float|double|num(eric)?|process|raw|mess)?(value|val|wert|valeur|valore?|reading)|pv|state"
)
WHOLE_VALUE = re.compile(r"(int(eger)?|long|bool(ean)?|digital|discrete)(value|val)")
_RUN = re.compile(r"(run|batch|experiment|test|trial|segment|cycle|sweep)(name|id|no|number)?")
UNIT = re.compile(r"(eng(ineering)?)?units?(ofmeasure(ment)?)?|uom|eu|einheit|unité")
QUALITY = re.compile(r"(data|opc|is)?(quality|qualität|status|validity|valid|good|integrity)(code|flag)?")
_OWNERS = {"id", "device", "address", "station", "rig"}
_HEAD = 2000  # rows that show a column's habits


@dataclass(frozen=True)
class Layout:
    tag: int
    value: int
    time: int
    tags: list[str]  # in the order that they first appear
    codes: Any  # each row's position in `tags`, or −1
    spellings: list[str]  # of the tags, as they were written

    def is_meant(self, table: Table, wanted: Sequence[str | int], timed: bool) -> bool:
        """The file of a single tag is also a plain table."""
        if len(self.tags) > 1:
            return True
        columns = [find_column(table.names, each) for each in wanted]
        return None in columns or (timed and columns == [self.value])


def find_named(table: Table, pattern: re.Pattern[str]) -> list[int]:
    return [
        at for at, name in enumerate(table.names) if pattern.fullmatch("".join(words_of(split_unit(name)[0])))
    ]


def find_layout(
    table: Table, wanted: Sequence[str | int], grouping: int | None, time: int | None
) -> Layout | None:
    """`time` is the time column, if the user named it."""
    import pandas as pd

    labels = _label_columns(table, grouping)
    if not labels or (time := find_time(table, []) if time is None else time) is None:
        return None
    value = _value_column(table, time, grouping)
    if value is None:
        return None
    asked = [each for each in wanted if isinstance(each, str) and find_column(table.names, each) is None]
    dates = find_dates(table, [])  # they outrank a count beside them
    named = find_named(table, _TAG)
    found = []
    for column in labels:
        if column in (time, value):
            continue
        cells = read_labels(table.columns[column])
        codes, written = pd.factorize(filled_down(cells) if column in named else cells)
        stamp = time if dates is None else dates
        codes, tags = unify_spellings(codes, list(written), table.columns[stamp], table.columns[value])
        layout = Layout(column, value, stamp, tags, codes, list(written))
        holds_asked = bool(asked) and all(find_column(layout.tags, each) is not None for each in asked)
        plainly = column in named and value in find_named(table, _VALUE)
        if holds_asked or (2 * len(tags) <= len(codes) and (plainly or _overlap(table, column, time))):
            found.append(((holds_asked, len(tags) > 1, column in named), layout))
    return max(found, key=lambda each: each[0])[1] if found else None


def listed_names(table: Table, layout: Layout) -> list[str]:
    return [*(table.names if len(layout.tags) == 1 else [table.names[layout.time]]), *layout.tags]


def refuse_mixed_rows(
    table: Table, wanted: Sequence[str | int], grouping: int | None, time: int | None
) -> None:
    """Rows of several rigs or sensors must not be read, or averaged, as one series."""
    labels = _label_columns(table, grouping)
    chosen = [find_column(table.names, each) for each in wanted] if labels else []
    for column in labels:
        cells = table.columns[column].head(_HEAD)
        if column not in chosen and _lists_tags(table, column):
            raise ValueError(
                f"Column {table.names[column]!r} names several tags, so the rows are not one series. To read "
                "them by tag, keep one column of values and name it 'value'. If they are rigs of one kind, "
                f"give groups={table.names[column]!r} to read each as an experiment."
            )
        if column in chosen or not 1 < cells.nunique() <= len(cells) / 3:
            continue
        if grouping is not None and cells.groupby(table.columns[grouping].head(_HEAD)).nunique().max() == 1:
            continue
        time = find_time(table, []) if time is None else time
        named = column in find_named(table, _TAG) and (time is not None or bool(find_named(table, _VALUE)))
        if _takes_turns(cells) and (named or (time is not None and _share_stamps(table, column, time))):
            raise ValueError(
                f"The rows take turns between {listed(read_labels(cells).dropna().unique()[:5])} "
                f"in column {table.names[column]!r}, so they are not one series. Save each in a file of its "
                f"own, or if they are rigs of one kind, give groups={table.names[column]!r} to read each as "
                "an experiment."
            )


def _lists_tags(table: Table, column: int) -> bool:
    """A "point" or a "sensor" may change in the course of one series, but a "tag name" does not."""
    cells = table.columns[column]
    named = column in find_named(table, _SURELY_TAG)
    return named and cells.notna().mean() > 0.9 and 1 < cells.nunique() <= len(cells) / 3


def _label_columns(table: Table, grouping: int | None) -> list[int]:
    """Columns of words, or of whole numbers under a name such as "sensor id", that may say whose a row is."""
    if len({len(cells) for cells in table.columns}) > 1:
        return []
    others = {grouping, *(at for kind in (_RUN, UNIT, QUALITY) for at in find_named(table, kind))}
    named = find_named(table, _TAG)
    found = []
    for column in set(range(len(table.names))) - others:
        first = table.first(column)
        if table.is_numeric(column):
            cells = table.columns[column].head(_HEAD)
            last = "".join(words_of(table.names[column])[-1:])
            numbered = last in ("id", "index", "no", "nr", "tag", "channel")
            # "Signal" and "Sensor" are as often measurements, and "ID" the number of the row.
            is_label = (column in named or last in _OWNERS) and not (cells % 1).any()
            is_label = is_label and ((numbered and column in named) or _cycles(cells))
        else:
            is_label = bool(first) and not is_value(first) and _share_of_numbers(table, column) < 0.2
        if is_label:
            found.append(column)
    return sorted(found)


def _share_of_numbers(table: Table, column: int) -> float:
    cells = table.columns[column]
    cells = cells.iloc[:: 1 + 2 * (len(cells) // 400)].dropna()
    return float(np.mean([NUMBER.fullmatch(str(cell).strip()) is not None for cell in cells] or [False]))


def _value_column(table: Table, time: int, grouping: int | None) -> int | None:
    others = {time, grouping, *find_named(table, QUALITY), *_label_columns(table, grouping)}
    numeric = [
        at
        for at, name in enumerate(table.names)
        if at not in others
        and _share_of_numbers(table, at) >= 0.2
        and not (is_time_name(name) or holds_dates(table, at))
    ]
    # Some exports also number their rows.
    unnumbered = [
        at
        for at in numeric
        if not (table.is_numeric(at) and (table.columns[at].head(_HEAD).diff()[1:] == 1).all())
    ]
    named = [at for at in find_named(table, _VALUE) if at in numeric]
    if len(numeric) > 1:  # a state beside measurements is a signal of its own
        named = [at for at in named if table.names[at].lower() not in ("state", "pv")]
    return next((found[0] for found in (named, numeric, unnumbered) if len(found) == 1), None)


def _cycles(cells: Any) -> bool:
    count = cells.nunique()
    return bool(1 < count <= len(cells) / 3 and (cells == cells.shift(count))[count:].mean() > 0.8)


def _takes_turns(cells: Any) -> bool:
    codes = cells.factorize()[0]
    return bool(np.mean(codes[1:] != codes[:-1]) > 1 / 3) and (codes >= 0).mean() > 0.9


def _share_stamps(table: Table, column: int, time: int) -> bool:
    """Whether rows with one stamp mostly differ in their label."""
    import pandas as pd

    pairs = pd.DataFrame({"time": table.columns[time], "label": table.columns[column]})
    shared = pairs["time"].duplicated()
    return bool(shared.mean() > 0.25 and 2 * pairs.duplicated().sum() < shared.sum())


def _overlap(table: Table, column: int, time: int) -> bool:
    """Tags cover the same time, whereas the phases of a recipe follow each other."""
    cells = table.columns[column]
    return cells.notna().mean() > 0.9 and (
        _takes_turns(cells.head(_HEAD)) or _share_stamps(table, column, time)
    )
