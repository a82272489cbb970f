"""The interval network that says where in the window the errors are large.

A tanh unit whose bias is an interval has a width that is a bump over that interval. Such units are placed
evenly along each signal's level and movement, and get the non-negative widths under which the errors are most
likely. So this is a spline regression on the errors' size, and not the paper's stages A and B.
"""

from itertools import pairwise

import numpy as np
from scipy.optimize import nnls

from ..data.arrays import Floats, Ints
from ..interval import Interval
from ..network.shallow import IntervalNetwork
from ..numerics.statistics import correlation_time
from .calibration import SPIKES

KNOTS = 5
STEEPNESS = 2.5  # of a unit, over the distance between knots
FAR = 1e6  # standard deviations
MAX_ROWS = 3000
RIDGE = 0.3  # in independent errors


def fit_scale(
    windows: Floats, directions: Floats, errors: Floats, blocks: Ints, experiments: Ints
) -> tuple[IntervalNetwork, Floats]:
    """A network whose widths follow the size of each column of `errors`, and average 1.

    It reads the features `windows @ directions`. Also returns each row's width from a fit without its block.
    `experiments` numbers each row's.
    """
    features = windows @ directions
    middle = features.mean(axis=0)
    deviation = features.std(axis=0)
    gain = np.where(
        deviation > 1e-9 * np.abs(windows).max(axis=0) @ np.abs(directions), 1 / (deviation + 1e-300), 0
    )
    features = (features - middle) * gain
    columns, slopes, lows, highs = _bumps(features)
    errors = np.column_stack([_unexplained_size(features, column) for column in errors.T])
    used = np.flatnonzero(~np.isnan(errors).all(axis=1))

    def design(rows: Ints) -> Floats:
        levels = features[rows][:, columns]
        bumps = (np.tanh(slopes * (levels - lows)) - np.tanh(slopes * (levels - highs))) / 2
        return np.column_stack([np.ones(len(rows)), bumps])

    sample = used[:: 1 + len(used) // MAX_ROWS]
    labels = np.unique(blocks[used])
    sampled = design(sample)
    radii = np.array(
        [_radii_by_fold(sampled, column, sample, blocks, labels, experiments) for column in errors.T]
    )
    held_out = np.ones(errors.shape)
    for fold, label in enumerate(labels):
        rows = np.flatnonzero(blocks == label)
        for piece in np.array_split(rows, 1 + len(rows) // MAX_ROWS):
            held_out[piece] = design(piece) @ radii[:, fold].T
    whole = radii[:, -1]
    units = np.flatnonzero(whole[:, 1:].any(axis=0)) if whole[:, 1:].any() else np.zeros(1, dtype=int)
    W1 = (directions * gain)[:, columns[units]].T * slopes[units, None]
    b1 = Interval(-(slopes * highs)[units], -(slopes * lows)[units])
    b2 = Interval(-whole[:, 0] / 2, whole[:, 0] / 2)
    offset = windows.mean(axis=0)
    return IntervalNetwork(Interval(W1), b1, Interval(whole[:, 1 + units] / 2), b2, offset=offset), held_out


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


def _bumps(features: Floats) -> tuple[Ints, Floats, Floats, Floats]:
    """Each bump's feature, steepness and extent. The outer ones reach past any data."""
    units = [(0, 1.0, -FAR, FAR)]
    for column, values in enumerate(features.T):
        low, high = np.quantile(values, [1 - SPIKES, SPIKES])
        if high - low > 1e-6:
            edges = np.r_[-FAR, low + (high - low) * (np.arange(KNOTS) + 0.5) / KNOTS, FAR]
            units += [(column, STEEPNESS * KNOTS / (high - low), *ends) for ends in pairwise(edges)]
    columns, slopes, lows, highs = np.array(units).T
    return columns.astype(np.int64), slopes, lows, highs


def _radii_by_fold(
    design: Floats, errors: Floats, sample: Ints, blocks: Ints, labels: Ints, experiments: Ints
) -> Floats:
    """The units' widths without each block in turn, and then with all.

    A row counts by its experiment's mean error. Where a noisy and a quiet experiment have like
    signals, nothing tells a new run's kind, and the band must hold for the noisy one.
    """
    size = np.abs(errors[~np.isnan(errors)])
    known = ~np.isnan(errors[sample])
    radii = np.tile(np.eye(design.shape[1])[0], (len(labels) + 1, 1))
    if not known.any() or not (largest := np.quantile(size, SPIKES)) > 0:
        return radii
    size = np.minimum(size, largest)
    target = np.minimum(np.abs(errors[sample]), largest) / size.mean()
    sizes = np.bincount(experiments[sample], np.nan_to_num(target))
    counts = (sizes / np.maximum(np.bincount(experiments[sample], known), 1))[experiments[sample]]
    counts = counts / counts[known].mean() if counts.any() else np.ones(len(sample))
    # Sizes are correlated wherever the network has something to learn. Only what it leaves is no evidence.
    rough = _radii(design[known], target[known], counts[known], 1 / len(size))
    left = target[known] / (design[known] @ rough + 1e-9)
    ridge = RIDGE * correlation_time(left - left.mean()) / len(left)
    for fold, rows in enumerate([*(known & (blocks[sample] != label) for label in labels), known]):
        if rows.any():
            radii[fold] = _radii(design[rows], target[rows], counts[rows], ridge)
    return radii


def _radii(design: Floats, size: Floats, counts: Floats, ridge: float) -> Floats:
    """Non-negative least sizes, reweighted since an error's scatter grows with its size."""
    weights = counts
    penalty = np.diag(np.r_[1e-9, np.full(design.shape[1] - 1, ridge)])
    for _ in range(3):
        weighted = design * weights[:, None] / len(size)
        root = np.linalg.cholesky(weighted.T @ design + penalty)
        radii = nnls(root.T, np.linalg.solve(root, weighted.T @ size), maxiter=50 * len(root))[0]
        weights = counts / (0.1 + design @ radii) ** 2
    return radii
