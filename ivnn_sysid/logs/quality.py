"""A column in which the logger says how far each row can be trusted."""

from typing import Any

import numpy as np

from ..data.arrays import Flags
from ..data.record import counted
from .labels import read_labels
from .table import Table
from .tag_layout import QUALITY, find_named

_BAD = r"^bad|invalid|ungültig|schlecht|fail|error|timeout|^not?[ _]?(?:data|connect)"
_NOT_BAD = r"good|uncertain|no[ _]?(?:err|fail)"
_OPC_GOOD, _OPC_UNCERTAIN, _OPC_UA_BAD = 192, 64, 2**31


def bad_quality(table: Table) -> tuple[Flags, list[str]]:
    """The rows that the historian itself marks as bad, and what the note should say."""
    bad = np.zeros(len(table.columns[0]), bool)
    doubts = []
    for column in find_named(table, QUALITY):
        marked, others = _marked(table, column)
        if marked.any():
            doubts.append(f"{counted(int(marked.sum()), 'value')} marked as bad in {table.names[column]!r}")
        if len(others) > 1:
            doubts.append(f"values are used whether {table.names[column]!r} is {' or '.join(others[:4])}")
        bad |= marked
    return bad, doubts


def quality_notes(table: Table) -> list[str]:
    """With one column a signal, nothing says which of them a quality is about."""
    counts = {table.names[at]: int(_marked(table, at)[0].sum()) for at in find_named(table, QUALITY)}
    return [f"{counted(n, 'row')} kept though marked as bad in {name!r}" for name, n in counts.items() if n]


def _marked(table: Table, column: int) -> tuple[Flags, Any]:
    """The bad rows, and the qualities of the others."""
    import pandas as pd

    codes, written = pd.factorize(table.columns[column], use_na_sentinel=False)
    text = read_labels(pd.Series(written)).fillna("").str.lower().replace({"true": "1", "false": "0"})
    number = pd.to_numeric(text, errors="coerce").astype(float)
    bad = (text.str.contains(_BAD) & ~text.str.match(_NOT_BAD)) | number.between(_OPC_UA_BAD, 2**32)
    if any(word in table.names[column].lower() for word in ("valid", "good")) and (number == 1).any():
        bad |= number == 0
    elif (number == _OPC_GOOD).any():
        bad |= number < _OPC_UNCERTAIN
    return bad.to_numpy(bool)[codes], text[~bad].unique()
