"""The cells of a file, whatever its format."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from .columns import find_column
from .units import split_unit


@dataclass(frozen=True)
class Table:
    """Columns are pandas Series, indexed by the row number that an editor shows."""

    names: list[str]
    units: list[str]
    columns: list[Any]
    decimal: str | None = None  # the mark that the file's unambiguous numbers use
    delimiter: str | None = None
    done: tuple[str, ...] = ()  # for the note
    aliases: list[list[str]] = field(default_factory=list)  # other rows that also name the columns
    title: list[list[str]] = field(default_factory=list)  # the rows above the data
    breaks: tuple[int, ...] = ()  # numbers of the rows that interrupt the data
    settings: dict[str, list[list[str]]] = field(default_factory=dict)  # a title that is one column's own

    def unit(self, column: int) -> str:
        return self.units[column] or split_unit(self.names[column])[1]

    def named_for(self, wanted: Sequence[str | int]) -> "Table":
        """Names such as V and A below a title look like units, until they are asked for."""
        names, units = list(self.names), list(self.units)
        for each in wanted:
            if not isinstance(each, str) or each.isdecimal() or self.units.count(each) != 1:
                continue
            if all(find_column(row, each) is None for row in (self.names, *self.aliases)):
                names[self.units.index(each)], units[self.units.index(each)] = each, ""
        return replace(self, names=names, units=units)

    def text(self, column: int, position: int) -> str:
        return str(self.columns[column].iloc[position]).strip()

    def first(self, column: int) -> str:
        """The first cell that is not empty."""
        cells = self.columns[column].head(1000).dropna()
        return str(cells.iloc[0]).strip() if len(cells) else ""

    def is_numeric(self, column: int) -> bool:
        return self.columns[column].dtype.kind in "fiub"

    def place(self, column: int, position: int) -> str:
        """The start of a message about one cell."""
        row = self.columns[column].index[position]
        return f"Row {row} has {self.text(column, position)[:60]!r} in column {self.names[column]!r}"

    def take(self, positions: Any) -> "Table":
        return replace(self, columns=[cells.iloc[positions] for cells in self.columns])
