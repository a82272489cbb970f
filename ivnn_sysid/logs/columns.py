"""Matching what the user asked for with the columns of a file."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from numbers import Integral

from .units import split_unit


def find_column(names: Sequence[str], wanted: str | int) -> int | None:
    """Find a column by its name or position.

    Parameters
    ----------
    names : sequence of str
        The header.
    wanted : str or int
        A name or a position from 0. An exact name wins, then one that differs in case and spaces, then one
        with a unit after it. Digits that name no column are a position, unless the column there is
        itself named by a number.

    Returns
    -------
    int or None
        The position, or ``None`` if nothing matches. Several equal matches raise a ``ValueError``.

    Examples
    --------
    >>> find_column(["Time (s)", "Flow Rate"], " flow  rate"), find_column(["Time (s)"], "time")
    (1, 0)
    """
    if isinstance(wanted, Integral):
        return int(wanted) % len(names) if -len(names) <= int(wanted) < len(names) else None
    text = str(wanted).strip()
    spellings: list[tuple[Callable[[str], str], str]] = [
        (str.strip, text),
        (folded, folded(text)),
        (lambda name: folded(split_unit(name)[0]), folded(text)),
    ]
    for spell, target in spellings:
        matches = [index for index, name in enumerate(names) if spell(name) == target]
        if len(matches) > 1:
            raise ValueError(
                f"{text!r} matches the columns {[names[index] for index in matches]}. "
                f"Give the exact name, or one of the positions {matches}."
            )
        if matches:
            return matches[0]
    position = find_column(names, int(text)) if text.isdecimal() else None
    # Among channels 2, 3 and 4, "1" is a channel that was not saved.
    return None if position is None or split_unit(names[position])[0].strip().isdecimal() else position


def require_column(names: Sequence[str], wanted: str | int, aliases: Sequence[Sequence[str]] = ()) -> int:
    """`aliases` are further rows of names. A name in any of them wins over a position."""
    if isinstance(wanted, str) and wanted.strip() not in names:
        for row in aliases:
            if list(row).count(wanted.strip()) == 1:
                return row.index(wanted.strip())
    found = (find_column(row, wanted) for row in (names, *(() if str(wanted).isdecimal() else aliases)))
    index = next((index for index in found if index is not None), None)
    if index is None:
        raise ValueError(f"There is no column {wanted!r}. The columns, counted from 0, are {listed(names)}.")
    return index


def folded(name: str) -> str:
    """Without case and spaces, those of no width included."""
    return re.sub(r"[\s\u200b\ufeff]", "", unicodedata.normalize("NFKC", name).casefold())


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:40])) + (", ..." if len(names) > 40 else "")
