"""Checks of the arguments that the static regressor and input selection share."""

from typing import Any

import numpy as np

from ..data.arrays import Floats, Names, refuse_where


def refuse_missing_inputs(X: Floats, names: Names | None) -> None:
    refuse_where(~np.isfinite(X), "X is NaN or infinite", names, "Fill or drop that row.")


def checked_outputs(y: Floats, rows: int, names: Names | None) -> Floats:
    Y = y[:, None] if y.ndim == 1 else y
    if len(Y) != rows:
        raise ValueError(f"X has {rows} rows and y has {len(Y)}: inconsistent numbers of samples.")
    if Y.shape[1] == 0:
        raise ValueError("y has no columns.")
    refuse_where(np.isinf(Y), "y is infinite", names, "Use NaN for a missing measurement.")
    return Y


def as_generator(random_state: Any) -> np.random.Generator:
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31 - 1)
    return np.random.default_rng(random_state)
