"""Remove what arithmetic on systems leaves behind: coefficients of rounding size, and poles that cancel.

`dt` is the sample time of a continuous system, and None for a discrete one.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import schur, solve_sylvester

from ..data.arrays import Floats

ROUNDING = 1e-12  # of the terms beside it; a chain of products and sums loses a few of the 16 digits
COMMON_ROOT = 1e-13  # the relative change of the coefficients that would make a root exact
SLOWEST_DECAY = 1e-4  # per sample; rounding scatters a repeated pole on the stability boundary less than this
BLURRED = 1e-3  # the share of a discrete denominator that may be rounding error, at its slowest pole's rate


def reduced_fraction(num: Floats, den: Floats, dt: float | None) -> tuple[Floats, Floats]:
    """The same transfer function, without false leading terms or cancelled poles that do not decay."""
    rate = 1 / dt if dt else 1.0
    den = _trimmed(den, rate)
    return _cancelled(_trimmed(num, rate) if len(num) > len(den) else num, den, dt)


def _trimmed(polynomial: Floats, rate: float) -> Floats:
    """Drop leading terms that are negligible at the sampling `rate`, and at all the roots that remain."""
    for count in range(len(polynomial) - 1, 0, -1):
        if polynomial[count]:
            frequency = np.abs(np.roots(polynomial[count:])).max(initial=rate)
            with np.errstate(over="ignore"):
                dropped = frequency * np.polyval(np.abs(polynomial[:count]), frequency)
            if dropped < ROUNDING * abs(polynomial[count]):
                return polynomial[count:]
    return polynomial


def _cancelled(num: Floats, den: Floats, dt: float | None) -> tuple[Floats, Floats]:
    """Divide out common roots, the surest first, and no further than that removes lasting poles."""
    given = den
    kept = (num, den)
    lasting = _count_lasting(den, dt)
    while lasting and len(num) > 1 and len(den) > 1:
        # A root that is repeated in one polynomial is found accurately in the other.
        roots = np.r_[np.roots(num), np.roots(den)].astype(complex)
        roots = np.r_[roots.real, roots] if min(len(num), len(den)) > 2 else roots.real
        misses = np.maximum(_backward_error(num, roots), _backward_error(den, roots))
        if not misses.min() < COMMON_ROOT:
            break
        root = roots[np.argmin(misses)]
        num, den = _without_root(num, root), _without_root(den, root)
        if (left := _count_lasting(den, dt)) < lasting:
            kept = (num, den)
            lasting = left
    if not dt and len(kept[1]) < len(given):
        _require_resolved(given, kept[1])
    return kept


def _require_resolved(given: Floats, reduced: Floats) -> None:
    """Fast sampling crowds the roots round 1, where the rounded coefficients no longer tell them apart."""
    rates = np.abs(np.roots(reduced) - 1)
    slowest = rates[rates > SLOWEST_DECAY].min(initial=1.0)
    if _backward_error(given, np.exp([1j * slowest]))[0] * BLURRED < np.finfo(float).eps:
        raise ValueError(
            "This discrete transfer function has poles that seem to cancel, but they lie too close to 1 for "
            "its coefficients to tell. Close the loop with control.feedback(L), or in continuous time."
        )


def _count_lasting(den: Floats, dt: float | None) -> int:
    poles = np.roots(den)
    return int(np.sum((poles.real * dt if dt else np.abs(poles) - 1) > -SLOWEST_DECAY))


def _backward_error(polynomial: Floats, roots: NDArray[np.complex128]) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):
        size = np.polyval(np.abs(polynomial), np.abs(roots))
        return np.nan_to_num(np.abs(np.polyval(polynomial, roots)) / np.where(size > 0, size, 1.0), nan=1.0)


def _without_root(polynomial: Floats, root: complex) -> Floats:
    """The quotient by (x − root), and by its conjugate too.

    Division from the top is stable for a small root, and from the bottom for a large one. So each is used
    on its side of the largest term (Peters and Wilkinson's composite deflation).
    """
    quotient = polynomial.astype(complex)
    for factor in (root, root.conjugate()) if root.imag else (root,):
        given = quotient
        n = len(quotient) - 1
        split = int(np.argmax(np.abs(given * factor ** np.arange(n, -1, -1)))) if factor else n
        quotient = np.zeros(n + 1, dtype=complex)  # its last entry stays zero, and serves both ends
        for k in range(split):
            quotient[k] = given[k] + factor * quotient[k - 1]
        for k in range(n, split, -1):
            quotient[k - 1] = (quotient[k] - given[k]) / factor
        quotient = quotient[:-1]
    return quotient.real


def without_hidden_growth(A: Floats, B: Floats, C: Floats) -> tuple[Floats, Floats, Floats]:
    """Drop the growing modes of a discrete system, if none of them links an input to an output.

    Other hidden modes stay: they may stand for a disturbance, which the warm-up estimates.
    """
    if not len(A) or not np.isfinite(A).all() or np.abs(np.linalg.eigvals(A)).max() <= 1 + SLOWEST_DECAY:
        return A, B, C
    T, Z, k = schur(A, sort=lambda real, imag: np.hypot(real, imag) <= 1 + SLOWEST_DECAY)
    coupling = solve_sylvester(T[:k, :k], -T[k:, k:], -T[:k, k:]) if k else np.zeros((0, len(A)))
    gains, views = Z.T @ B, C @ Z
    reached = gains[k:]
    seen = views[:, :k] @ coupling + views[:, k:]
    sizes = np.outer(np.linalg.norm(C, axis=1), np.linalg.norm(B, axis=0))
    step = T[k:, k:] / np.abs(np.linalg.eigvals(T[k:, k:])).max()
    for _ in range(len(step)):  # so many Markov parameters settle all the later ones
        if np.any(np.abs(seen @ reached) > ROUNDING * sizes):
            return A, B, C
        reached = step @ reached
    return T[:k, :k], gains[:k] - coupling @ gains[k:], views[:, :k]
