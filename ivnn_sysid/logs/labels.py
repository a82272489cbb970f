"""Columns that say whose each row is: a tag's, a rig's or a run's."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..data.arrays import Ints
from .columns import folded
from .numbers import as_text
from .table import Table


def read_labels(cells: Any) -> Any:
    """As text, and missing where the cell is empty."""
    text = as_text(cells)
    if cells.dtype.kind == "f":
        text = text.str.removesuffix(".0")
    return text.mask(text == "")


def filled_down(labels: Any) -> Any:
    """Labels that are each written once stand for the rows below them too."""
    return labels.ffill() if labels.isna().any() and labels.dropna().is_unique else labels


def unify_spellings(codes: Ints, tags: list[str], stamps: Any, values: Any) -> tuple[Ints, list[str]]:
    """Tags that differ in case or spaces become the commonest of them, unless they are two signals."""
    counts = np.bincount(codes[codes >= 0])
    target = np.arange(len(tags))
    alike: dict[str, list[int]] = {}
    for code in np.argsort(-counts, kind="stable"):
        known = alike.setdefault(folded(tags[code]), [])
        for other in known:
            rows = np.flatnonzero((codes == code) | (codes == other))
            if not _are_two_signals(codes[rows], stamps.iloc[rows], values.iloc[rows]):
                target[code] = other
                break
        else:
            known.append(code)
    kept, target = np.unique(target, return_inverse=True)
    return np.r_[target, -1][codes], [tags[code] for code in kept]


def _are_two_signals(codes: Ints, stamps: Any, values: Any) -> bool:
    """Such as t and T: they differ at one time, or the value jumps whenever the spelling does."""
    import pandas as pd

    values = pd.to_numeric(as_text(values).str.replace(",", "."), errors="coerce").astype(float)
    rows = pd.DataFrame({"code": codes, "stamp": stamps, "value": values}).dropna()
    conflicts = (rows.groupby("stamp")[["code", "value"]].nunique() > 1).all(axis=1).sum()
    if 2 * conflicts > rows["code"].value_counts().min():
        return True
    across = rows["value"].diff().abs()[rows["code"].diff() != 0].dropna()
    within = rows.groupby("code")["value"].diff().abs()
    return bool(len(across) >= 4 and across.median() > 3 * within.mean())


@dataclass(frozen=True)
class Runs:
    number: Ints  # of each row's run, from 0 in the order that the runs are read
    labels: list[Any]


def read_runs(table: Table, column: int) -> Runs:
    import pandas as pd

    cells = table.columns[column]
    cells = filled_down(cells if table.is_numeric(column) else read_labels(cells))
    for position in np.flatnonzero(cells.isna())[:1]:
        raise ValueError(
            f"Row {cells.index[position]} has no run in column {table.names[column]!r}. "
            "Fill the cell, or delete the row."
        )
    if cells.dtype.kind == "f" and (cells % 1 == 0).all():
        cells = cells.astype(int)
    codes, labels = pd.factorize(cells)
    starts = np.diff(codes, prepend=-1) != 0
    if 2 * len(labels) > len(codes):
        raise ValueError(
            f"Column {table.names[column]!r} has {len(labels):,} values in {len(codes):,} rows, so it does "
            "not name runs. Give groups= a column that is constant within each run."
        )
    if 2 * starts.sum() > len(codes):  # rigs that were logged side by side take turns
        return Runs(codes, list(labels))
    return Runs(np.cumsum(starts) - 1, list(labels[codes[starts]]))


def label_experiments(run_labels: list[Any], run_of_sample: Ints, experiments: Ints) -> NDArray[Any]:
    """The file's own labels, with "(2)" after the second experiment that would share one."""
    starts = np.flatnonzero(np.diff(experiments, prepend=-1))
    labels = [run_labels[run] for run in run_of_sample[starts]]
    if len(set(labels)) < len(labels):
        seen: dict[Any, int] = {}
        for at, label in enumerate(labels):
            seen[label] = seen.get(label, 0) + 1
            labels[at] = f"{label} ({seen[label]})" if seen[label] > 1 else str(label)
    return np.array(labels)[experiments]
