"""How the data are cut for cross-fitting, and how much data that takes."""

import math
from itertools import count

import numpy as np

from .arrays import Flags, Floats, Ints
from .experiments import Experiments

NO_BLOCK = -1
LATER_BLOCK = 10**6  # of rows that came after the fit
LONGEST_WARMUP = 50
MAX_VALUES = 4_000_000  # of rows times outputs; calibration takes about 3 kB for each
PIECES_AN_OCTAVE = 2


def typical_length(data: Experiments) -> int:
    """The length of the experiment in which the median row lies."""
    return int(np.median(np.repeat(data.lengths, data.lengths)))


def warmup_length(data: Experiments, memory: int = 0) -> int:
    """From how many samples the state at the start of a run is estimated."""
    return _warmup_within(typical_length(data), memory)


def _warmup_within(typical: int, memory: int) -> int:
    usual = min(LONGEST_WARMUP, max(typical // 8, 1))
    return max(usual, memory, min(memory + max(usual // 2, 2), typical // 2) if memory else 0)


def equal_blocks(counted: Flags, count: int) -> Ints:
    """Each row's number among `count` contiguous blocks, which hold equally many `counted` rows.

    All cross-validation holds out such blocks. Rows are never shuffled: neighbours share their inputs and
    their disturbances, so a shuffled fold would hold out nothing new.
    """
    rank = np.maximum(np.cumsum(counted) - 1, 0)
    return np.asarray(rank * count // max(counted.sum(), 1))


def contiguous_blocks(data: Experiments, folds: int) -> Ints:
    """Each row's block, with equal numbers of measurements.

    The first rows of each experiment are in no block. They fix its initial state in every fold.
    """
    eligible = data.age >= warmup_length(data)
    blocks = np.where(eligible, equal_blocks(eligible & data.measured, folds), NO_BLOCK)
    for column, values in enumerate(data.Y.T):
        if len(np.unique(blocks[eligible & ~np.isnan(values)])) < 2:
            raise ValueError(
                f"Column {column} of y is measured in only one short stretch, so none of it can be held out. "
                "Fit that output alone, on that stretch."
            )
    return blocks


def assign_blocks(data: Experiments, folds: int) -> Ints:
    """The blocks for a model that the user gave.

    No copy of it can do without the only transient of a step test. So there the pieces are short where that
    transient is, and dealt in turn.
    """
    blocks = contiguous_blocks(data, folds)
    if not is_step_test(data):
        return blocks
    pieces = (PIECES_AN_OCTAVE * np.log2(1 + since_step(data))).astype(int)
    dealt = np.where(blocks == NO_BLOCK, NO_BLOCK, pieces % folds)
    measured = (blocks != NO_BLOCK) & data.measured
    return dealt if len(np.unique(dealt[measured])) == folds else blocks


def validation_rows(data: Experiments) -> Flags:
    """A quarter of the measurements, in two stretches."""
    return equal_blocks(data.measured, 8) % 4 == 3


def errors_needed(coverage: float) -> int:
    """With fewer, even the largest error on a side is exceeded more often than asked."""
    return 2 if coverage == 1 else math.ceil(2 / (1 - coverage) - 1 - 1e-9)


def require_errors(available: int, coverage: float) -> None:
    if available < errors_needed(coverage):
        raise ValueError(
            f"Too few samples for coverage={coverage:g}: it needs at least {errors_needed(coverage)} "
            f"measured samples after the warm-up of each experiment, and the training data have {available}."
        )


def measured_after(data: Experiments, warmup: int) -> int:
    """The measurements that follow the warm-ups, for the output that has fewest."""
    return int(np.count_nonzero(~np.isnan(data.Y[data.age >= warmup]), axis=0).min())


def require_samples(data: Experiments, memory: int, least: int, warmup: int | None = None) -> int:
    """Refuse data too short for the lags, or too long. Returns the measurements after the warm-ups."""
    if data.Y.size > MAX_VALUES:
        raise ValueError(
            f"{data.Y.size:,} output values are past the limit of {MAX_VALUES:,} for one fit. "
            "Fit on a part of the record, or at a longer sample time."
        )
    fixed = warmup
    warmup = warmup or warmup_length(data, memory)
    available = measured_after(data, warmup)
    needed = max(least, 2 * memory)
    if available < needed:
        enough = next(n for n in count(needed) if n - (fixed or _warmup_within(n, memory)) >= needed)
        raise ValueError(
            f"Too few samples for lags up to {memory}: at least {enough} are needed in a single "
            f"experiment, or {needed} after the first {warmup} of each, and the data have {available} "
            "after those."
        )
    return available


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
