"""Enclose an activation, its slope, and its distance from a straight line, over intervals."""

import numpy as np

from ..data.arrays import Floats
from ..interval.arithmetic import Interval
from ..interval.rounding import EPS
from ..network.shallow import activate


def values(z: Interval, activation: str) -> Interval:
    """Enclose ``g(z)``."""
    return z.relu() if activation == "relu" else z.tanh()


def slopes(z: Interval, activation: str) -> Interval:
    """Enclose ``g'(z)``. At ReLU's kink, that is every slope from 0 to 1."""
    if activation == "relu":
        return Interval(z.lower > 0, z.upper >= 0)
    return (1 - z.tanh().square()).intersect(Interval(0, 1))


def linearize(z: Interval, activation: str) -> tuple[Floats, Interval]:
    """Return a slope ``a`` and an interval that holds ``g(z) - a * z``.

    The interval is valid for any slope, so the slope needs no rounding. The chord's makes it narrow.
    """
    low, tangent = activate(z.lower, activation)
    high, _ = activate(z.upper, activation)
    span = z.upper - z.lower
    # Over a very short span, the chord's slope is mostly rounding error.
    chord = np.divide(high - low, span, out=tangent, where=span > np.sqrt(EPS) * z.magnitude)
    slope = np.clip(chord, 0.0, 1.0)

    def rest(points: Floats) -> Interval:
        return values(Interval(points), activation) - Interval(points) * slope

    at_ends = rest(z.lower).hull(rest(z.upper))
    if activation == "relu":
        return slope, at_ends.hull(rest(np.clip(0.0, z.lower, z.upper)))

    def peak(z: Interval) -> Floats:
        """Bound the rest from above where z > 0. It is concave there, so it lies below any tangent."""
        part = z.relu()
        touch = np.clip(np.arccosh(1 / np.sqrt(np.maximum(slope, EPS**2))), part.lower, part.upper)
        tangent = rest(touch) + (slopes(Interval(touch), activation) - slope) * (part - touch)
        return np.where(z.upper > 0, tangent.upper, -np.inf)

    # Where z < 0 the rest is convex, and peaks at an end. It is odd, which gives the lower bound.
    return slope, Interval(np.minimum(at_ends.lower, -peak(-z)), np.maximum(at_ends.upper, peak(z)))
