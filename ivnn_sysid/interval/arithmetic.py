"""The `Interval` array type."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import rounding
from .rounding import Floats, down, require_round_to_nearest, up

Flags = NDArray[np.bool_]


class Interval:
    """An immutable array of closed real intervals, with outward-rounded arithmetic.

    The result of ``+ - * / @``, `tanh` and `relu` contains the exact result for every choice of points in the
    operands. Either operand may be a plain number or array, and shapes broadcast as in numpy. A comparison
    gives an answer only where all points of the operands agree on it, and raises otherwise.

    Parameters
    ----------
    lower, upper : array_like
        The endpoints, broadcast against each other. Without `upper`, each interval is a single point. Numbers
        that no float represents (big integers, ``Fraction``, ``Decimal``) are rounded outward. An infinite
        endpoint means that the interval is unbounded on that side.

    Examples
    --------
    >>> x = Interval([1, -1], [2, 3])
    >>> y = 2 * x - 1
    >>> y.lower.round(12), y.upper.round(12)
    (array([ 1., -3.]), array([3., 5.]))
    >>> y.contains(4)
    array([False,  True])
    """

    __slots__ = ("_lower", "_upper")
    _lower: Floats
    _upper: Floats

    # Make numpy and pandas hand `array * interval` to the reflected operators below.
    __array_ufunc__ = None
    __pandas_priority__ = 5000

    def __init__(self, lower: ArrayLike, upper: ArrayLike | None = None) -> None:
        low, high = rounding.enclose(lower)
        if upper is not None:
            high = rounding.enclose(upper)[1]
        if low.shape != high.shape:
            try:
                low, high = (np.array(end) for end in np.broadcast_arrays(low, high))
            except ValueError:
                raise ValueError(
                    f"The shapes of lower {low.shape} and upper {high.shape} do not broadcast."
                ) from None
        for wrong, problem in (
            (np.isnan(low) | np.isnan(high), "An interval endpoint is NaN"),
            (low > high, "lower > upper"),
            ((low == np.inf) | (high == -np.inf), "An interval holds no real number"),
        ):
            if wrong.any():
                raise ValueError(f"{problem}{_place(wrong)}: [{low[wrong][0]}, {high[wrong][0]}].")
        self._store(low, high)

    def _store(self, lower: Floats, upper: Floats) -> None:
        lower.setflags(False)
        upper.setflags(False)
        self._lower, self._upper = lower, upper

    @classmethod
    def unchecked(cls, lower: ArrayLike, upper: ArrayLike) -> Interval:
        """Take over float64 endpoints that are known to be valid, without a check or a copy."""
        interval = object.__new__(cls)
        interval._store(np.asarray(lower), np.asarray(upper))
        return interval

    @property
    def lower(self) -> Floats:
        """The lower endpoints, read-only."""
        return self._lower

    @property
    def upper(self) -> Floats:
        """The upper endpoints, read-only."""
        return self._upper

    @property
    def mid(self) -> Floats:
        """The midpoints, to nearest. Always finite and inside the interval."""
        return rounding.midpoint(self._lower, self._upper)

    @property
    def width(self) -> Floats:
        """An upper bound on ``upper - lower``, and zero for a point."""
        with np.errstate(over="ignore"):
            return np.where(self._lower == self._upper, 0.0, up(self._upper - self._lower))

    @property
    def magnitude(self) -> Floats:
        """The largest absolute value in each interval."""
        return np.maximum(np.abs(self._lower), np.abs(self._upper))

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the array."""
        return self._lower.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._lower.ndim

    @property
    def T(self) -> Interval:  # noqa: N802
        """The transpose."""
        return Interval.unchecked(self._lower.T, self._upper.T)

    def reshape(self, *shape: Any) -> Interval:
        """Return the same intervals in another shape."""
        return Interval.unchecked(self._lower.reshape(*shape), self._upper.reshape(*shape))

    def contains(self, other: Operand) -> Flags:
        """Tell, element by element, whether a number or a whole interval lies inside. NaN does not."""
        lower, upper = (other.lower, other.upper) if isinstance(other, Interval) else rounding.enclose(other)
        return (self._lower <= lower) & (upper <= self._upper)

    def equals(self, other: Interval) -> bool:
        """Tell whether the shapes and all endpoints are the same."""
        return np.array_equal(self._lower, other.lower) and np.array_equal(self._upper, other.upper)

    def hull(self, other: Operand | None = None, *, axis: int | None = None) -> Interval:
        """Return the smallest intervals that also contain `other`.

        Without `other`, return the hull of this array's own elements: all of them, or along `axis`.
        """
        if other is None:
            return Interval.unchecked(self._lower.min(axis=axis), self._upper.max(axis=axis))
        if axis is not None:
            raise ValueError("Give hull either another interval or an axis, not both.")
        other = as_interval(other)
        return Interval.unchecked(np.minimum(self._lower, other.lower), np.maximum(self._upper, other.upper))

    def intersect(self, other: Operand) -> Interval:
        """Return the points that are also in `other`. Raise where there are none."""
        other = as_interval(other)
        lower = np.maximum(self._lower, other.lower)
        upper = np.minimum(self._upper, other.upper)
        if (lower > upper).any():
            raise ValueError(f"The intervals do not overlap{_place(lower > upper)}.")
        return Interval.unchecked(lower, upper)

    def square(self) -> Interval:
        """Enclose the square. Unlike ``x * x``, it is never negative."""
        absolute = Interval.unchecked(np.abs(np.clip(0.0, self._lower, self._upper)), self.magnitude)
        return (absolute * absolute).relu()

    def tanh(self) -> Interval:
        """Enclose the hyperbolic tangent."""
        require_round_to_nearest()
        with np.errstate(under="ignore"):
            lower, upper = np.tanh(self._lower), np.tanh(self._upper)
            return Interval.unchecked(
                np.maximum(lower - rounding.tanh_error(lower), -1.0),
                np.minimum(upper + rounding.tanh_error(upper), 1.0),
            )

    def relu(self) -> Interval:
        """Return the exact range of ``max(x, 0)``."""
        return Interval.unchecked(np.maximum(self._lower, 0.0), np.maximum(self._upper, 0.0))

    def __pos__(self) -> Interval:
        return self

    def __neg__(self) -> Interval:
        return Interval.unchecked(-self._upper, -self._lower)

    def __add__(self, other: Operand) -> Interval:
        require_round_to_nearest()
        other = as_interval(other)
        with np.errstate(over="ignore"):
            return Interval.unchecked(down(self._lower + other.lower), up(self._upper + other.upper))

    __radd__ = __add__

    def __sub__(self, other: Operand) -> Interval:
        return self + -as_interval(other)

    def __rsub__(self, other: Operand) -> Interval:
        return -self + other

    def __mul__(self, other: Operand) -> Interval:
        return _over_endpoints(np.multiply, self, as_interval(other))

    __rmul__ = __mul__

    def __truediv__(self, other: Operand) -> Interval:
        other = as_interval(other)
        zero = other.contains(0.0)
        if zero.any():
            raise ZeroDivisionError(
                f"The divisor contains zero{_place(zero)}: [{other.lower[zero][0]}, {other.upper[zero][0]}]."
            )
        return _over_endpoints(np.divide, self, other)

    def __rtruediv__(self, other: Operand) -> Interval:
        return as_interval(other) / self

    def __matmul__(self, other: Operand) -> Interval:
        return _matmul(self, as_interval(other))

    def __rmatmul__(self, other: Operand) -> Interval:
        return _matmul(as_interval(other), self)

    def __lt__(self, other: Operand) -> Flags:
        other = as_interval(other)
        return _decide(self._upper < other.lower, self._lower >= other.upper)

    def __le__(self, other: Operand) -> Flags:
        other = as_interval(other)
        return _decide(self._upper <= other.lower, self._lower > other.upper)

    def __gt__(self, other: Operand) -> Flags:
        return as_interval(other) < self

    def __ge__(self, other: Operand) -> Flags:
        return as_interval(other) <= self

    def __eq__(self, other: Any) -> Any:
        try:
            other = as_interval(other)
        except TypeError:
            return NotImplemented
        return _decide(
            (self._lower == other.upper) & (self._upper == other.lower),
            (self._upper < other.lower) | (self._lower > other.upper),
        )

    def __ne__(self, other: Any) -> Any:
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else ~equal

    def __bool__(self) -> NoReturn:
        raise TypeError("The truth value of an Interval is ambiguous. Use contains, lower or upper.")

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("An Interval is not a plain array. Use its lower, upper or mid.")

    def __len__(self) -> int:
        return len(self._lower)

    def __iter__(self) -> Iterator[Interval]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, index: Any) -> Interval:
        return Interval.unchecked(self._lower[index], self._upper[index])

    def __reduce__(self) -> tuple[type[Interval], tuple[Floats, Floats]]:
        return Interval, (self._lower, self._upper)

    def __repr__(self) -> str:
        ends = (
            np.array2string(end, separator=", ", floatmode="unique") for end in (self._lower, self._upper)
        )
        return "Interval({}, {})".format(*ends)


Operand = Interval | ArrayLike


def as_interval(value: Operand) -> Interval:
    """Return an `Interval` as it is, and plain numbers as point intervals."""
    return value if isinstance(value, Interval) else Interval(value)


def _place(flags: Flags) -> str:
    return f" at index {np.argwhere(flags)[0].tolist()}" if flags.ndim else ""


def _decide(always: Flags, never: Flags) -> Flags:
    undecided = ~(always | never)
    if undecided.any():
        raise ValueError(
            f"The comparison is ambiguous{_place(undecided)}: the intervals overlap. Compare lower or upper, "
            "or use contains or equals."
        )
    return always


def _over_endpoints(operation: np.ufunc, left: Interval, right: Interval) -> Interval:
    require_round_to_nearest()
    with np.errstate(all="ignore"):
        corners = np.array(
            [operation(a, b) for a in (left.lower, left.upper) for b in (right.lower, right.upper)]
        )
    # 0 * inf and inf / inf. Infinity is not a member, and the other corners give the unbounded side.
    corners[np.isnan(corners)] = 0.0
    return Interval.unchecked(down(corners.min(axis=0)), up(corners.max(axis=0)))


def _matmul(left: Interval, right: Interval) -> Interval:
    require_round_to_nearest()
    if 0 in (left.ndim, right.ndim) or left.shape[-1] != right.shape[max(right.ndim - 2, 0)]:
        raise ValueError(f"The shapes {left.shape} and {right.shape} do not fit a matrix product.")
    terms = left.shape[-1]
    with np.errstate(all="ignore"):
        if np.array_equal(right.lower, right.upper):
            mid, slack = rounding.midpoint_and_slack(left.lower, left.upper, terms)
            center, radius = mid @ right.lower, slack @ np.abs(right.lower)
        elif np.array_equal(left.lower, left.upper):
            mid, slack = rounding.midpoint_and_slack(right.lower, right.upper, terms)
            center, radius = left.lower @ mid, np.abs(left.lower) @ slack
        else:
            # With two wide factors, midpoint and radius would overestimate by up to a half.
            return _matmul_by_endpoints(left, right)
        radius = radius + rounding.dot_error(radius, terms)
        lower, upper = center - radius, center + radius
    if np.isfinite(lower).all() and np.isfinite(upper).all():
        return Interval.unchecked(lower, upper)
    return _matmul_by_endpoints(left, right)


def _matmul_by_endpoints(left: Interval, right: Interval) -> Interval:
    if right.ndim == 1:
        return _matmul_by_endpoints(left, right[:, None])[..., 0]
    if left.ndim == 1:
        return _matmul_by_endpoints(left[None], right)[..., 0, :]
    total = left[..., :, :1] * right[..., :1, :]
    for term in range(1, left.shape[-1]):
        total = total + left[..., :, term, None] * right[..., None, term, :]
    return total
