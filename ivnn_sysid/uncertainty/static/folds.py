"""Which rows the static regressor holds out together."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...data.arrays import Flags, Floats
from ...data.blocks import equal_blocks, errors_needed
from ..support import Support

_BLOCKS_PER_FOLD_WHEN_SORTED = 4


def assign_folds(X: Floats, cv: int, groups: NDArray[Any] | None = None) -> NDArray[np.intp]:
    """Return a fold number for each row: by its group, or else by `equal_blocks` that are dealt in turn."""
    if groups is not None:
        numbers: dict[Any, int] = {}
        labels = np.array([numbers.setdefault(label, len(numbers)) for label in groups.tolist()])
        if len(numbers) >= cv:
            return _folds_by_group(labels, cv)

    def blocks(per_fold: int) -> NDArray[np.intp]:
        return equal_blocks(np.ones(len(X), bool), min(cv * per_fold, len(X))) % cv

    # In a sweep or a grid, one long block would remove a whole range of that input and test extrapolation.
    steps = np.diff(X, axis=0)
    is_sorted = (steps > 0).any(axis=0) != (steps < 0).any(axis=0)
    if is_sorted.any():
        return blocks(_BLOCKS_PER_FOLD_WHEN_SORTED)
    # So it would in a log that keeps moving on to new settings. Still shorter blocks would let its slow
    # disturbances leak between the folds.
    keeps_moving = np.median(held_out_distances(X, blocks(1))) > 0
    return blocks(2 if keeps_moving else 1)


def _folds_by_group(labels: NDArray[np.intp], cv: int) -> NDArray[np.intp]:
    """Each group in turn goes to the fold with fewest rows.

    A campaign runs similar experiments together, and a fold that took them all would test extrapolation.
    """
    sizes = np.bincount(labels)
    filled = np.zeros(cv)
    fold_of = np.empty(len(sizes), dtype=np.intp)
    for label, size in enumerate(sizes):
        fold_of[label] = filled.argmin()
        filled[fold_of[label]] += size
    return fold_of[labels]


def held_out_distances(Q: Floats, folds: NDArray[np.intp]) -> Floats:
    """Return how far each row lies outside the rows of the other folds."""
    distance = np.zeros(len(Q))
    no_effects = np.zeros((Q.shape[1], 0))
    for fold in np.unique(folds):
        test = folds == fold
        distance[test] = Support.of(Q[~test], no_effects).judge(Q[test], Q[test])[0]
    return distance


def near_rows(distance: Floats, coverage: float) -> Flags:
    """Mark the held-out rows that say how wide the band must be within the data.

    A row outside its fold's training data does not. There the error of extrapolation is added anyway, and one
    odd experiment would widen the band everywhere. The nearer half always counts, and as many rows as the
    coverage needs.
    """
    least = min(max(len(distance) // 2, errors_needed(coverage)), len(distance))
    return distance <= np.sort(distance)[least - 1]
