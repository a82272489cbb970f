"""The interval network that says where in the window the errors are large.

A tanh unit whose bias is an interval has a width that is a bump over that interval. Such units are placed
evenly along each signal's level and movement, and get the non-negative widths under which the errors are most
likely. So this is a spline regression on the errors' size, and not the paper's stages A and B.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from ..data.arrays import Flags, Floats, Ints
from ..interval import Interval
from ..network.shallow import IntervalNetwork
from ..numerics.statistics import correlation_time
from .calibration import SPIKES

KNOTS = 5
STEEPNESS = 2.5  # of a unit, over the distance between knots
FAR = 1e6  # standard deviations
MAX_ROWS = 3000
RIDGE = 0.3  # in independent errors


class _Bumps(NamedTuple):
    """For each unit: the feature x that it reads, and its width, which is near 1 from `low` to `high`.

    width = (tanh(slope (x − low)) − tanh(slope (x − high))) / 2
    """

    feature: Ints
    slope: Floats
    low: Floats
    high: Floats

    def design(self, features: Floats) -> Floats:
        """A column of ones, and then each unit's width."""
        x = features[:, self.feature]
        widths = (np.tanh(self.slope * (x - self.low)) - np.tanh(self.slope * (x - self.high))) / 2
        return np.column_stack([np.ones(len(features)), widths])

    def network(self, weights: Floats, directions: Floats, offset: Floats) -> IntervalNetwork:
        """The network whose width is design @ `weights`.T, on the features (window − offset) @ directions."""
        constant, heights = weights[:, 0], weights[:, 1:]
        units = np.flatnonzero(heights.any(axis=0)) if heights.any() else np.zeros(1, dtype=int)
        W1 = directions[:, self.feature[units]].T * self.slope[units, None]
        b1 = Interval(-(self.slope * self.high)[units], -(self.slope * self.low)[units])
        W2 = heights[:, units] / 2
        b2 = Interval(-constant / 2, constant / 2)
        return IntervalNetwork(Interval(W1), b1, Interval(W2), b2, offset=offset)


def fit_scale(
    windows: Floats, directions: Floats, errors: Floats, blocks: Ints, experiments: Ints
) -> tuple[IntervalNetwork, Floats]:
    """A network whose widths follow the size of each column of `errors`, and average 1.

    It reads the features `windows @ directions`. Also returns each row's width from a fit without its block.
    `experiments` is the number of each row's experiment.
    """
    features = windows @ directions
    deviation = features.std(axis=0)
    rounding = 1e-9 * np.abs(windows).max(axis=0) @ np.abs(directions)
    gain = np.where(deviation > rounding, 1 / (deviation + 1e-300), 0)
    features = (features - features.mean(axis=0)) * gain
    bumps = _bumps(features)
    errors = np.column_stack([_unexplained_size(features, column) for column in errors.T])

    used = np.flatnonzero(~np.isnan(errors).all(axis=1))
    sample = used[:: 1 + len(used) // MAX_ROWS]
    labels = np.unique(blocks[used])
    design = bumps.design(features[sample])
    weights = np.array(
        [_weights_by_fold(design, column, sample, blocks, labels, experiments) for column in errors.T]
    )
    held_out = np.ones(errors.shape)
    for fold, label in enumerate(labels):
        rows = np.flatnonzero(blocks == label)
        for piece in np.array_split(rows, 1 + len(rows) // MAX_ROWS):
            held_out[piece] = bumps.design(features[piece]) @ weights[:, fold].T
    with_all_blocks = weights[:, -1]
    return bumps.network(with_all_blocks, directions * gain, windows.mean(axis=0)), held_out


def _unexplained_size(features: Floats, errors: Floats) -> Floats:
    """√(r² + var(f)), where f is the errors' linear regression on the features, and r is the rest.

    Under a controller the inputs follow the disturbances, so the errors are small wherever the inputs are.
    That would not hold for other inputs.
    """
    known = ~np.isnan(errors)
    if np.count_nonzero(known) <= 10 * features.shape[1]:
        return errors
    centred = features - features[known].mean(axis=0)
    explained = centred @ np.linalg.lstsq(centred[known], errors[known], rcond=1e-6)[0]
    return np.asarray(np.hypot(errors - explained, explained[known].std()))


def _bumps(features: Floats) -> _Bumps:
    """Between evenly spaced knots along each feature that moves. The outer ones extend past any data."""
    units = [(0, 1.0, -FAR, FAR)]
    for column, values in enumerate(features.T):
        low, high = np.quantile(values, [1 - SPIKES, SPIKES])
        if high - low > 1e-6:
            knots = low + (high - low) * (np.arange(KNOTS) + 0.5) / KNOTS
            slope = STEEPNESS * KNOTS / (high - low)
            units += [(column, slope, *ends) for ends in pairwise(np.r_[-FAR, knots, FAR])]
    columns, slopes, lows, highs = np.array(units).T
    return _Bumps(columns.astype(np.int64), slopes, lows, highs)


def _weights_by_fold(
    design: Floats, errors: Floats, sample: Ints, blocks: Ints, labels: Ints, experiments: Ints
) -> Floats:
    """The weights on the `design` of the `sample`'s rows: without each block in turn, and then with all."""
    size = np.abs(errors[~np.isnan(errors)])
    known = ~np.isnan(errors[sample])
    weights = np.zeros((len(labels) + 1, design.shape[1]))
    weights[:, 0] = 1  # a constant width
    largest = np.quantile(size, SPIKES) if known.any() else 0.0
    if not largest > 0:
        return weights
    target = np.minimum(np.abs(errors[sample]), largest) / np.minimum(size, largest).mean()
    importance = _importance(target, known, experiments[sample])

    # The ridge is against the number of independent errors. The sizes themselves are correlated wherever the
    # network has something to learn, so that number comes from the residuals of a first fit.
    first = _fitted_weights(design[known], target[known], importance[known], ridge=1 / len(size))
    residuals = target[known] / (design[known] @ first + 1e-9)
    ridge = RIDGE * correlation_time(residuals - residuals.mean()) / len(residuals)
    without_each_block = [known & (blocks[sample] != label) for label in labels]
    for fold, rows in enumerate([*without_each_block, known]):
        if rows.any():
            weights[fold] = _fitted_weights(design[rows], target[rows], importance[rows], ridge)
    return weights


def _importance(size: Floats, known: Flags, experiments: Ints) -> Floats:
    """How much each row counts: in proportion to the mean `size` of its experiment's errors.

    Where a noisy and a quiet experiment have like signals, nothing tells a new run's kind, and the band must
    hold for the noisy one.
    """
    totals = np.bincount(experiments, np.nan_to_num(size))
    counts = np.maximum(np.bincount(experiments, known), 1)
    means = (totals / counts)[experiments]
    return means / means[known].mean() if means.any() else np.ones(len(size))


def _fitted_weights(design: Floats, size: Floats, importance: Floats, ridge: float) -> Floats:
    """Non-negative least squares for size ≈ design @ w, with a ridge on all but the constant.

    The scatter of an error's size grows with that size, so the rows are reweighted by 1 / (0.1 + fit)².
    """
    row_weights = importance
    penalty = np.diag(np.r_[1e-9, np.full(design.shape[1] - 1, ridge)])
    for _ in range(3):
        weighted = design * row_weights[:, None] / len(size)
        root = np.linalg.cholesky(weighted.T @ design + penalty)
        weights, _ = nnls(root.T, np.linalg.solve(root, weighted.T @ size), maxiter=50 * len(root))
        row_weights = importance / (0.1 + design @ weights) ** 2
    return weights
