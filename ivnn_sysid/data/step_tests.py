"""A single step test, which holds far less than its many rows suggest."""

import numpy as np

from .arrays import Floats, Ints
from .experiments import Experiments


def _settings(data: Experiments) -> Floats:
    """The moving inputs, rounded to quarters of their range, so that noise on them is no move."""
    U = data.U[:, data.moving_inputs]
    return np.rint(4 * (U - U.min(axis=0)) / np.ptp(U, axis=0))


def is_step_test(data: Experiments) -> bool:
    """Whether no input does more than go from one level to another, once in each experiment."""
    settings = _settings(data)
    between = np.mean((settings > 0) & (settings < 4), axis=0)
    travel = np.abs(np.diff(settings, axis=0))[data.age[1:] > 0].sum(axis=0)
    return bool(settings.size and np.all(between < 0.05) and np.all(travel <= 4 * len(data.lengths)))


def since_step(data: Experiments) -> Ints:
    """For each row, the rows since the inputs last moved or its experiment began."""
    moved = np.diff(_settings(data), axis=0, prepend=0).any(axis=1) | (data.age == 0)
    rows = np.arange(len(data))
    return rows - np.maximum.accumulate(rows * moved)
