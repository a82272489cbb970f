"""A column that says which run each row belongs to."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..data.arrays import Ints
from .labels import filled_down, read_labels
from .table import Table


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
