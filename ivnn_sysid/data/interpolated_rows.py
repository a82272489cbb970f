"""What a logger did to a signal: how coarsely it rounded, and which rows it interpolated."""

import warnings
from dataclasses import replace

import numpy as np
from scipy import signal

from .arrays import Flags, Floats, Ints, Names, describe_column
from .experiments import Experiments

# In steps of the rounding, which gives a straight line second differences of 0 or 1.
STRAIGHT, SHARP = 1.5, 2.5
MOST_BENDS = 2 / 3  # are at corners. The others are where two scans are neighbours.
LEAST_CORNERS = 5  # of different sizes: a triangular wave has one size, and noise never repeats
LARGEST_VALUES = 20  # that so many all end in a zero has a chance of 1e-20
MOST_DIGITS = 7  # more are finer than float32, which is always allowed for


def without_interpolated_rows(data: Experiments, names: Names | None) -> Experiments:
    """The same experiments with such rows missing, and a warning for each output that had any."""
    Y = data.Y.copy()
    for column, y in enumerate(data.Y.T):
        drawn = np.concatenate([interpolated_rows(y[span], data.U[span]) for span in data.spans])
        Y[drawn, column] = np.nan
        if drawn.any():
            warnings.warn(
                f"In {describe_column(column, names)} of y, {drawn.sum():,} of {len(y):,} rows lie on "
                "straight lines between the others, as a historian draws them between its scans. They are "
                "no measurements, and are taken as missing.",
                stacklevel=4,
            )
    return replace(data, Y=Y)


def interpolated_rows(y: Floats, U: Floats) -> Flags:
    """For one output of one experiment, with inputs (time, channels). The first row is never among them."""
    step = resolution(y)
    none = np.zeros(len(y), dtype=bool)
    if len(y) < 2 * LEAST_CORNERS or not step:
        return none
    bends = _second_differences(y) / step
    # A flickering count passes among the slight bends, and faint noise among the few sharp ones.
    if min(_share_at_corners(bends, STRAIGHT), _share_at_corners(bends, SHARP)) < MOST_BENDS:
        return none
    corners, sizes = _corners(bends, SHARP)
    # A corner next to a flat stretch is no evidence: every limit of a plant or a sensor makes one.
    flat = np.r_[False, np.diff(y) == 0, False, False]
    sloped = ~(flat[corners - 1] & flat[corners]) & ~(flat[corners + 1] & flat[corners + 2])
    telling = sloped & ~_follow_steps(corners, U)
    if telling.sum() < sloped.sum() / 3 or len(np.unique(sizes[telling].round())) < LEAST_CORNERS:
        return none
    if _is_static_map(y, U, corners, step):
        return none
    drawn = ~_scans(y, bends, corners, step) & ~np.isnan(y)
    drawn[0] = False
    return drawn


def _second_differences(y: Floats) -> Floats:
    """y[t + 1] − 2 y[t] + y[t − 1], with NaN at both ends."""
    return np.r_[np.nan, np.diff(y, 2), np.nan]


def _share_at_corners(bends: Floats, least: float) -> float:
    """Of the rows that bend by more than `least`."""
    bent = np.flatnonzero(np.abs(bends) > least)
    corners, _ = _corners(bends, least)
    return float(np.isin(bent, corners[:, None] + [-1, 0, 1]).mean()) if len(bent) else 0.0


def _corners(bends: Floats, least: float) -> tuple[Ints, Floats]:
    """The rows at which two straight lines meet, and the slope's change there, which is over `least`.

    A scan that falls between two rows bends both the same way. The nearer row, which bends more, is taken.
    """
    padded = np.pad(bends, 2, constant_values=np.nan)
    rows = 2 + np.flatnonzero(np.abs(bends) > least)
    side = np.where(np.abs(padded[rows + 1]) > np.abs(padded[rows - 1]), 1, -1)
    here, beside, beyond, opposite = (padded[rows + offset * side] for offset in (0, 1, 2, -1))
    alone = np.abs(beside) < STRAIGHT
    shared = ~alone & (here * beside > 0) & (np.abs(here) >= np.abs(beside)) & (np.abs(beyond) < STRAIGHT)
    isolated = (np.abs(opposite) < STRAIGHT) & (alone | shared)
    return rows[isolated] - 2, np.abs(here + shared * beside)[isolated]


def _likeliest_delay(corners: Ints, events: Flags) -> int:
    """The delay after which most of the `events` are followed by a corner."""
    marks = np.bincount(corners, minlength=len(events)).astype(float)
    matches = signal.correlate(marks, events.astype(float), method="fft")[len(events) - 1 :]
    return int(np.argmax(matches.round()))


def _follow_steps(corners: Ints, U: Floats) -> Flags:
    """Which corners come a fixed time after a step of a held input, as those of an integrator do."""
    follows = np.zeros(len(corners), dtype=bool)
    for u in U.T:
        steps = np.r_[u[1:] != u[:-1], False]  # marked one row early, for a plant that acts at once
        if steps.mean() <= 0.5:
            follows |= np.isin(corners - _likeliest_delay(corners, steps), np.flatnonzero(steps))
    return follows


def _is_static_map(y: Floats, U: Floats, corners: Ints, step: float) -> bool:
    """Whether y is a function of one input, or of a weighted sum of them, at once or after a delay."""
    delays = {_likeliest_delay(corners, np.abs(_second_differences(u)) > SHARP * resolution(u)) for u in U.T}
    for delay in delays | {0}:
        known = ~np.isnan(y[delay:])
        causes, effect = U[: len(U) - delay][known], y[delay:][known]
        if len(effect) < np.count_nonzero(~np.isnan(y)) / 2:  # over a short stretch, any signal is one
            continue
        centred = causes - causes.mean(axis=0)
        weighted = centred @ np.linalg.lstsq(centred, effect - effect.mean(), rcond=None)[0]
        if any(_is_function(effect, cause, step) for cause in (*causes.T, weighted)):
            return True
    return False


def _is_function(y: Floats, x: Floats, step: float) -> bool:
    """Sorted by x, a function of x travels no further than it does in time, and stands still where x does."""
    order = np.argsort(x, kind="stable")
    moves = np.maximum(np.abs(np.diff(y[order])) - STRAIGHT * step, 0)
    still = np.diff(x[order]) == 0
    return bool(moves.sum() <= np.abs(np.diff(y)).sum() and not moves[still].any())


def _scans(y: Floats, bends: Floats, corners: Ints, step: float) -> Flags:
    """Rows whose connecting lines give all the others, to within the rounding."""
    ends = np.isnan(bends) & ~np.isnan(y)  # of the log and of its gaps, which may cut a line anywhere
    period = np.gcd.reduce(np.diff(corners))
    on_the_clock = (np.arange(len(y)) - corners[0]) % period == 0
    if period > 1 and _misses(y, on_the_clock | ends).max() < STRAIGHT * step:
        return np.asarray(on_the_clock)
    # Rounding hides the slight corners. As in the Douglas–Peucker algorithm, each is the row that lies
    # furthest from the line between the scans found so far.
    scans = np.abs(bends) > STRAIGHT
    while (misses := _misses(y, scans | ends)).max() > STRAIGHT * step:
        starts = scans | ends
        starts[0] = True
        furthest = np.maximum.reduceat(misses, np.flatnonzero(starts))[np.cumsum(starts) - 1]
        scans |= (misses == furthest) & (misses > STRAIGHT * step)
    return scans


def _misses(y: Floats, vertices: Flags) -> Floats:
    """How far each row lies from the lines through the `vertices`; 0 where it is missing."""
    rows = np.flatnonzero(vertices & ~np.isnan(y))
    return np.nan_to_num(np.abs(y - np.interp(np.arange(len(y)), rows, y[rows])))


def resolution(values: Floats) -> float:
    """The step q of the rounding, so that each value lies within q / 2 of the true one. NaN is skipped.

    It is the coarsest of a sensor's count, the last decimal that was written, and the precision of float32.
    """
    levels = np.unique(values[~np.isnan(values)])
    if len(levels) < 2:
        return 0.0
    # Text does not show that it came from float32. But a signal that moves by only a few such steps did not.
    single = min(2 * float(np.finfo(np.float32).eps) * np.abs(levels).max(), 1e-4 * np.ptp(levels))
    gaps = np.diff(levels)
    count = gaps[gaps > single / 1000].min(initial=np.ptp(levels))
    return float(max(count, _last_decimal(levels), single))


def _last_decimal(levels: Floats) -> float:
    """Of the largest values, which a fixed number of significant digits rounds most. 0 if there is none."""
    largest = np.unique(np.abs(levels))[-LARGEST_VALUES:]
    first_place = np.floor(np.log10(largest[-1]))
    for place in 10.0 ** (first_place - np.arange(MOST_DIGITS)):
        counts = largest / place
        if np.abs(counts - counts.round()).max() < 1e-6:
            return float(place)
    return 0.0
