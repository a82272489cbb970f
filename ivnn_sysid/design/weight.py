"""A weight of low order above the plausible plants' relative errors."""

import numpy as np
from scipy.optimize import least_squares

from ..data.arrays import Complexes, Floats, Ints

STARTS = 4
SHORTFALL = 30.0  # the factor on a residual where the weight is too low, so that it need be raised little
POINTS = 80  # at which the weight is fitted
HIGHEST = 30  # radians a sample, of those points and of the weight's corners


def has_left_inverse(response: Complexes, output_sizes: Floats) -> bool:
    """Whether the outputs of a `response` (outputs, inputs) tell the inputs apart, whatever their units."""
    scaled = response / output_sizes[:, None]
    scaled = scaled / (np.abs(scaled).max(axis=0) + 1e-300)
    return bool(np.linalg.matrix_rank(scaled, 1e-6) == response.shape[1])


def relative_errors(responses: Complexes, nominal: Complexes, coverage: float) -> Floats:
    """At each frequency, the largest ‖(G − G0) G0⁻¹‖₂ over the share `coverage` of the plants G.

    The others are left out one by one, each time the plant whose removal lowers the logarithm of that bound
    most, summed over the frequencies by their `_importance`.
    """
    columns = np.abs(nominal).max(axis=1, keepdims=True) + 1e-300  # the inputs' units cancel
    errors = (responses - nominal) / columns @ np.linalg.pinv(nominal / columns)
    sizes = np.linalg.norm(errors, 2, axis=(2, 3)) + 1e-12
    for _ in range(int((1 - coverage) * len(sizes))):
        second, largest = np.partition(sizes, -2, axis=0)[-2:]
        by_frequency = np.log(largest / second) * _importance(second)
        savings = np.bincount(sizes.argmax(axis=0), weights=by_frequency, minlength=len(sizes))
        sizes = np.delete(sizes, savings.argmax(), axis=0)
    return np.asarray(sizes.max(axis=0))


def _importance(sizes: Floats) -> Floats:
    """A heuristic: a loop can only have gain where the error is under 1, so there a tight weight pays."""
    return 1 / (1 + sizes / 2)


def covering_weight(omega: Floats, sizes: Floats, order: int) -> tuple[Floats, Floats]:
    """The numerator and denominator, in s per sample, of a stable minimum-phase weight above `sizes`.

    It covers them at `omega`, and also at the frequencies to which Tustin's rule maps those. Its log
    magnitude is fitted by least squares from several starts, and its gain is then set so that it just covers.
    """
    warped = 2 * np.tan(np.minimum(omega, np.pi - 1e-6) / 2)
    frequencies = np.r_[omega, warped]
    log_sizes = np.tile(np.log(sizes), 2)
    bins = np.digitize(np.log(frequencies), np.linspace(np.log(omega[0]), np.log(HIGHEST), POINTS))
    peaks = np.array([np.flatnonzero(bins == b)[np.argmax(log_sizes[bins == b])] for b in np.unique(bins)])
    importance = _importance(np.exp(log_sizes[peaks]))

    def excess(x: Floats, at: slice | Ints) -> Floats:
        """The logarithm of the weight's magnitude over the sizes."""
        s = 1j * frequencies[at]
        log_gain, numerator, denominator = _unpacked(x)
        ratio = np.abs(np.polyval(numerator, s)) / np.abs(np.polyval(denominator, s))
        return np.asarray(log_gain + np.log(ratio) - log_sizes[at])

    def misfit(x: Floats) -> Floats:
        above = excess(x, peaks)
        return np.where(above < 0, SHORTFALL, importance) * above

    low = _packed(order, log_gain=-np.inf, corner=omega[0] / 2, damping=0.2)
    high = _packed(order, log_gain=np.inf, corner=HIGHEST, damping=30)
    least_cost, best = np.inf, np.zeros(0)
    for corner in np.geomspace(4 * omega[0], 1, STARTS):
        # The ramp keeps the poles and the zeros apart.
        start = _packed(order, log_sizes.max(), corner, damping=1) + np.linspace(0, 1, 1 + 2 * order)
        x = least_squares(misfit, start, bounds=(low, high), max_nfev=60, ftol=1e-3).x
        x[0] += 1e-6 - excess(x, slice(None)).min()
        cost = float(importance @ excess(x, peaks))
        if cost < least_cost:
            least_cost, best = cost, x
    log_gain, numerator, denominator = _unpacked(best)
    return np.exp(log_gain) * numerator, denominator


def _packed(order: int, log_gain: float, corner: float, damping: float) -> Floats:
    """A weight's parameters: its log gain, then the numerator's `_polynomial`, then the denominator's."""
    pairs = order // 2
    logs = np.log(np.repeat([corner, damping], [order - pairs, pairs]))
    return np.asarray(np.r_[log_gain, logs, logs])


def _unpacked(x: Floats) -> tuple[float, Floats, Floats]:
    numerator, denominator = np.split(x[1:], 2)
    return x[0], _polynomial(numerator), _polynomial(denominator)


def _polynomial(logs: Floats) -> Floats:
    """The product of factors s²/ω² + 2ζ s/ω + 1, with one s/ω + 1 for an odd order.

    `logs` has the logarithms of the corners ω, and then those of the dampings ζ.
    """
    order = len(logs)
    corners, dampings = np.split(np.exp(logs), [order - order // 2])
    product = np.array([1 / corners[-1], 1] if order % 2 else [1.0])
    for corner, damping in zip(corners, dampings, strict=False):
        product = np.convolve(product, [corner**-2, 2 * damping / corner, 1])
    return product
