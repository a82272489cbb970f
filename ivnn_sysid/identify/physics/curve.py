"""A parameter that is a smooth function of one variable."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...data.arrays import Floats, check_count
from ...numerics.compiling import compiled
from ...numerics.symbols import is_symbolic

MAX_KNOTS = 200


@dataclass(frozen=True)
class Curve:
    """A smooth curve for a `WhiteBox` to fit, such as a sensor's or a valve's.

    The system's parameter holds the curve's values at the knots, and its equations call
    ``curve(x, params[name])``. In `bounds`, the curve stands in place of ``(low, high)``.

    Parameters
    ----------
    span : (float, float)
        Where the first and the last knot lie. The curve is cubic between knots, and level beyond them.
    bounds : (float, float)
        The least and the greatest value at a knot.
    knots : int
        How many, evenly spaced: from 3 to 200.
    smoothing : float
        The mean square error is multiplied by 1 + `smoothing` × the mean squared second derivative, with
        `span` and `bounds` both scaled to a width of 1.

    Examples
    --------
    >>> valve = Curve(span=(0, 1), bounds=(0, 2), knots=5)
    >>> print(valve(0.375, valve.positions**2))
    0.140625
    """

    span: Any
    bounds: Any
    knots: int = 9
    smoothing: float = 1e-2

    def __post_init__(self) -> None:
        for name, pair in (("span", self.span), ("bounds", self.bounds)):
            if np.shape(pair) != (2,) or not -math.inf < pair[0] < pair[1] < math.inf:
                raise ValueError(f"A curve's {name} must be (low, high), finite and rising, not {pair!r}.")
        if check_count(self.knots, "knots", 3) > MAX_KNOTS:
            raise ValueError(f"knots is past the limit of {MAX_KNOTS}.")
        if not 0 <= self.smoothing < math.inf:
            raise ValueError(f"smoothing must be finite and not negative, not {self.smoothing!r}.")

    @property
    def positions(self) -> Floats:
        """Where the knots lie."""
        return np.linspace(self.span[0], self.span[1], self.knots)

    def __call__(self, x: Any, values: Any) -> Any:
        """The curve at `x`. `values` are (knots,), or (knots, runs) for a whole population."""
        if is_symbolic(x, values):
            return _piece_by_piece(values, (x - self.span[0]) / (self.span[1] - self.span[0]))
        values = np.asarray(values, dtype=float)
        if values.shape[:1] != (self.knots,):
            raise ValueError(f"The curve has {self.knots} knots, but its values have shape {values.shape}.")
        shares = (np.asarray(x, dtype=float) - self.span[0]) / (self.span[1] - self.span[0])
        if values.ndim > 1:
            shares = shares + np.zeros(values.shape[1])
        rows = np.ascontiguousarray(values.reshape(self.knots, -1).T)
        return _interpolate_each(rows, shares.ravel()).reshape(shares.shape)[()]

    def roughness(self, scaled: Floats) -> Floats:
        """Terms whose squares sum to the penalty, for values (..., knots) in units of the bounds' width."""
        return np.diff(scaled, 2) * (self.knots - 1) ** 2 * math.sqrt(self.smoothing / (self.knots - 2))


@compiled
def _cubic(values: Floats, i: int, t: float) -> float:
    """Hermite's cubic from knot i to the next, at t from 0 to 1, with the slopes `left` and `right`."""
    last = len(values) - 1
    rise = values[i + 1] - values[i]
    left = (values[i + 1] - values[i - 1]) / 2 if i > 0 else rise
    right = (values[i + 2] - values[i]) / 2 if i + 1 < last else rise
    return values[i] + t * (left + t * (3 * rise - 2 * left - right + t * (left + right - 2 * rise)))


@compiled
def interpolate(values: Floats, share: float) -> float:
    """The Catmull–Rom spline through evenly spaced `values`, at a `share` of the way along them."""
    if np.isnan(share):
        return np.nan
    last = len(values) - 1
    place = min(max(share, 0.0), 1.0) * last
    i = min(int(place), last - 1)
    return _cubic(values, i, place - i)


def _piece_by_piece(values: Any, share: Any) -> Any:
    """`interpolate` with no index that depends on `share`: the sum of what each piece has risen."""
    last = len(values) - 1
    cubic = getattr(_cubic, "py_func", _cubic)
    rises = (cubic(values, i, np.clip(share * last - i, 0, 1)) - values[i] for i in range(last))
    return values[0] + sum(rises)


@compiled
def _interpolate_each(rows: Floats, shares: Floats) -> Floats:
    results = np.empty(len(shares))
    for i in range(len(shares)):
        results[i] = interpolate(rows[i % len(rows)], shares[i])
    return results
