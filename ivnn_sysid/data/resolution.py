"""How coarsely a logger wrote a signal. A test of exactness must allow for that."""

import numpy as np

from .arrays import Floats

LARGEST_VALUES = 20  # that so many all end in a zero has a chance of 1e-20
MOST_DIGITS = 7  # more are finer than float32, which is always allowed for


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
