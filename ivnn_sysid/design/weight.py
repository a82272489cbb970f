"""A weight of low order above the plausible plants' relative errors."""

import numpy as np
from scipy.optimize import least_squares

from ..data.arrays import Complexes, Floats, Ints

STARTS = 4
SHORTFALL = 30.0  # counts so many times more than an excess, so that little is left for the last scaling
POINTS = 80


def has_left_inverse(response: Complexes, output_sizes: Floats) -> bool:
    """Whether the outputs of a `response` (outputs, inputs) tell the inputs apart, whatever their units."""
    scaled = response / output_sizes[:, None]
    scaled = scaled / (np.abs(scaled).max(axis=0) + 1e-300)
    return bool(np.linalg.matrix_rank(scaled, 1e-6) == response.shape[1])


def relative_errors(responses: Complexes, nominal: Complexes, coverage: float) -> Floats:
    """At each frequency, the largest of (G − G0) G0⁻¹ over the share `coverage` of the plants G."""
    columns = np.abs(nominal).max(axis=1, keepdims=True) + 1e-300  # the inputs' units cancel
    errors = (responses - nominal) / columns @ np.linalg.pinv(nominal / columns)
    sizes = np.linalg.norm(errors, 2, axis=(2, 3)) + 1e-12
    for _ in range(int((1 - coverage) * len(sizes))):  # leave out the plant that costs most, in turn
        second, first = np.partition(sizes, -2, axis=0)[-2:]
        savings = np.bincount(sizes.argmax(axis=0), np.log(first / second) * _worth(second), len(sizes))
        sizes = np.delete(sizes, savings.argmax(), axis=0)
    return np.asarray(sizes.max(axis=0))


def _worth(sizes: Floats) -> Floats:
    """A loop can only have gain where the error is under 1, so that is where a tight weight pays."""
    return 1 / (1 + sizes / 2)


def covering_weight(omega: Floats, sizes: Floats, order: int) -> tuple[Floats, Floats]:
    """The numerator and denominator, in s per sample, of a stable weight with stable zeros above `sizes`.

    It covers them at `omega`, and also at the frequencies to which Tustin's rule maps those.
    """
    nu = np.r_[omega, 2 * np.tan(np.minimum(omega, np.pi - 1e-6) / 2)]
    sizes = np.tile(np.log(sizes), 2)
    bins = np.digitize(np.log(nu), np.linspace(np.log(omega[0]), np.log(30), POINTS))
    peaks = np.array([np.flatnonzero(bins == b)[np.argmax(sizes[bins == b])] for b in np.unique(bins)])
    worth = _worth(np.exp(sizes[peaks]))
    pairs = order // 2

    def polynomial(logs: Floats) -> Floats:
        corners, dampings = np.split(np.exp(logs), [order - pairs])
        product = np.array([1 / corners[-1], 1] if order % 2 else [1.0])
        for corner, damping in zip(corners, dampings, strict=False):
            product = np.convolve(product, [corner**-2, 2 * damping / corner, 1])
        return product

    def excess(x: Floats, at: slice | Ints) -> Floats:
        zeros, poles = (np.abs(np.polyval(polynomial(half), 1j * nu[at])) for half in np.split(x[1:], 2))
        return np.asarray(x[0] + np.log(zeros / poles) - sizes[at])

    def misfit(x: Floats) -> Floats:
        above = excess(x, peaks)
        return np.where(above < 0, SHORTFALL, worth) * above

    def bounds(gain: float, corner: float, damping: float) -> Floats:
        return np.r_[gain, np.tile(np.log(np.repeat([corner, damping], [order - pairs, pairs])), 2)]

    low = bounds(-np.inf, omega[0] / 2, 0.2)
    high = bounds(np.inf, 30, 30)
    best = (np.inf, np.zeros(0))
    for corner in np.geomspace(4 * omega[0], 1, STARTS):
        start = bounds(sizes.max(), corner, 1) + np.linspace(0, 1, 1 + 2 * order)
        x = least_squares(misfit, start, bounds=(low, high), max_nfev=60, ftol=1e-3).x
        x[0] += 1e-6 - excess(x, slice(None)).min()
        best = min(best, (float(worth @ excess(x, peaks)), x), key=lambda entry: entry[0])
    zeros, poles = np.split(best[1][1:], 2)
    return np.exp(best[1][0]) * polynomial(zeros), polynomial(poles)
