"""Every bound on rounding error that the package relies on.

The processor's rounding mode is never changed. Results are computed to nearest and then moved outward: by one
float after a single operation, and by an a-priori bound after a dot product or tanh. The bounds marked
``register_jitable`` serve numpy and compiled code alike; a kernel that uses them must not set ``fastmath``.
"""

import math
import numbers
import sys
from decimal import Decimal
from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

EPS = sys.float_info.epsilon
LARGEST = sys.float_info.max
SMALLEST_NORMAL = sys.float_info.min
TANH_ULPS = 8


def require_round_to_nearest() -> None:
    """Raise unless this thread rounds to nearest and keeps subnormal numbers.

    Another library can change either at any time, so every operation asks again.
    """
    if 1.0 + 0.25 * EPS != 1.0 or 1.0 + 0.75 * EPS == 1.0:
        raise FloatingPointError(
            "The processor is not rounding to nearest, so interval bounds would not hold. Some interval "
            "libraries change the rounding mode on import; restore it or use them in another process."
        )
    if (0.5 * SMALLEST_NORMAL) * 2.0 != SMALLEST_NORMAL:
        raise FloatingPointError(
            "The processor flushes subnormal numbers to zero, so interval bounds would not hold. "
            "Loading a library that was built with -ffast-math can cause this."
        )


def down(values: ArrayLike) -> Floats:
    """Bound the exact result of one operation from below. An overflow to +inf becomes the largest float."""
    with np.errstate(over="ignore", under="ignore"):
        return np.asarray(np.nextafter(values, -np.inf))


def up(values: ArrayLike) -> Floats:
    """Bound the exact result of one operation from above."""
    with np.errstate(over="ignore", under="ignore"):
        return np.asarray(np.nextafter(values, np.inf))


@register_jitable
def dot_error(magnitude: Any, terms: int) -> Any:
    """Bound the error of a sum of `terms` products whose absolute values sum to `magnitude`.

    The classical bound, for any order of summation, is about ``terms * EPS / 2 * magnitude``. This is over
    twice that, which also pays for the rounding of `magnitude` itself and of adding the bound to the sum.
    """
    return (terms + 2) * EPS * magnitude + (terms + 2) * SMALLEST_NORMAL


@register_jitable
def tanh_error(computed: Any) -> Any:
    """Bound the error of a computed tanh. The two spare ulps pay for adding the bound to it."""
    return (TANH_ULPS + 2) * EPS * np.abs(computed) + SMALLEST_NORMAL


def inflate(values: Floats) -> Floats:
    """Enlarge non-negative values by more than a few dozen well-conditioned operations can have lost."""
    return values * (1.0 + 256 * EPS)


def midpoint(lower: Floats, upper: Floats) -> Floats:
    """Return a finite point of each interval, at its middle where it has one."""
    lower = np.maximum(lower, -LARGEST)
    upper = np.minimum(upper, LARGEST)
    with np.errstate(under="ignore"):
        return np.asarray(np.clip(0.5 * lower + 0.5 * upper, lower, upper))


def midpoint_and_slack(lower: Floats, upper: Floats, terms: int) -> tuple[Floats, Floats]:
    """Prepare intervals as factors of a dot product of `terms` terms with exact numbers ``x``.

    The slack is the radius plus the midpoint's share of the rounding error. With ``r = slack @ abs(x)``, the
    exact range is within ``r + dot_error(r, terms)`` of the computed ``mid @ x``.
    """
    mid = midpoint(lower, upper)
    with np.errstate(over="ignore", under="ignore"):
        radius = up(np.maximum(upper - mid, mid - lower))
        slack = up(radius + dot_error(np.abs(mid), terms))
    # Exact zeros stay exact, which also keeps slow subnormal products out of the kernels.
    return mid, np.where((lower == 0) & (upper == 0), 0.0, slack)


def enclose(values: ArrayLike) -> tuple[Floats, Floats]:
    """Return the nearest floats at or below, and at or above, real numbers of any type."""
    exact = np.asarray(values)
    if isinstance(values, list | tuple) and exact.dtype.kind == "f" and (np.abs(exact) >= 2.0**53).any():
        # numpy has rounded any big integer that shared a list with a float.
        exact = np.asarray(values, dtype=object)
    kind = exact.dtype.kind
    if kind not in "biufO":
        raise TypeError(f"An interval needs real numbers, not {exact.dtype}.")
    if kind != "O":
        with np.errstate(over="ignore", under="ignore"):
            nearest = exact.astype(np.float64)
        if kind == "f" and exact.itemsize > 8:
            lower = np.where(nearest > exact, down(nearest), nearest)
            return lower, np.where(nearest < exact, up(nearest), nearest)
        if kind == "f" or (np.abs(nearest) < 2.0**53).all():
            return nearest, nearest
    pairs = np.array([_enclose_number(number) for number in exact.flat]).reshape(*exact.shape, 2)
    return pairs[..., 0].copy(), pairs[..., 1].copy()


def _enclose_number(number: Any) -> tuple[float, float]:
    if isinstance(number, np.generic):
        number = number.item()  # Python compares an int with a float exactly; numpy rounds the int first.
    if not isinstance(number, numbers.Real | Decimal):
        raise TypeError(f"An interval needs real numbers, not {type(number).__name__}.")
    exact: Any = number
    try:
        nearest = float(exact)
    except OverflowError:
        nearest = math.inf if exact > 0 else -math.inf
    if math.isnan(nearest):
        return nearest, nearest
    return (
        math.nextafter(nearest, -math.inf) if nearest > exact else nearest,
        math.nextafter(nearest, math.inf) if nearest < exact else nearest,
    )
