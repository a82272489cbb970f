"""A frequency response by the local polynomial method, with instruments for a log taken under feedback.

Near a frequency, Y = G U + T + noise, where the response G and each stretch's transient T are taken as
quadratic in the frequency. T takes up the leakage, so no window is needed.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.fft import rfft, rfftfreq

from ..data.arrays import Complexes, Floats
from .excitation import Excitation

TERMS = 3  # of each polynomial
SPARE_LINES = 6  # beyond the unknowns; their residuals give the noise
WIDEST = 0.25  # a band's half width over its frequency, unless it needs more for its unknowns
WIDENING = 2.5  # from one band to the next
LEAST_RETURN = 0.3  # the least return difference |1 + K G|, which is 0 at the controller's inverse


@dataclass(frozen=True)
class Spectrum:
    """One stretch's Fourier transforms at `omega`.

    The columns of `lines` are the changes of one output and of the inputs, and then the `external` and the
    `filtered` inputs of their `Excitation`.
    """

    omega: Floats
    lines: Complexes

    @classmethod
    def of(cls, y: Floats, U: Floats, excitation: Excitation, rows: slice) -> "Spectrum":
        changes = np.diff(np.column_stack([y[rows], U[rows]]), axis=0)
        signals = np.hstack([changes, excitation.external[rows][1:], excitation.filtered[rows][1:]])
        return cls(2 * np.pi * rfftfreq(len(signals))[1:], rfft(signals, axis=0, norm="ortho")[1:])


def local_estimates(spectra: list[Spectrum], omega: float) -> Iterator[tuple[Complexes, Floats]]:
    """The response to each input at `omega` and its standard error, from ever wider bands."""
    m = spectra[0].lines.shape[1] // 3
    # Each further stretch brings more lines, but also a transient to estimate. The narrowest band is that of
    # the best number of stretches, taken from the longest down.
    densities = np.cumsum(sorted((1 / spectrum.omega[0] for spectrum in spectra), reverse=True))
    needed = TERMS * (m + np.arange(1, len(spectra) + 1)) + SPARE_LINES + 1
    half = float(np.min(needed / densities)) / 2
    # Near 0 a band cannot be centred, and a polynomial is not to be trusted in its outer quarter.
    widest = min(max(half, WIDEST * omega), 2 * omega, np.pi / 2)
    while half <= widest:
        if (estimate := _in_band(spectra, omega, half, m)) is not None:
            yield estimate
        half *= WIDENING


def _in_band(spectra: list[Spectrum], omega: float, half: float, m: int) -> tuple[Complexes, Floats] | None:
    """Instrumental variables: θ = (Q* X)⁻¹ Q* Y, for an orthonormal basis Q of the instruments.

    Its covariance is σ² (Q* X)⁻¹ (Q* X)⁻*, and its first `m` entries are G at `omega`. None if the band has
    too few lines, or if the instruments are weak: the estimate would then be the controller's inverse.
    """
    pieces = _without_transients(spectra, omega, half)
    spare = sum(len(piece) - TERMS for piece in pieces) - TERMS * m
    if spare < SPARE_LINES:
        return None
    # Each is (lines, powers, signals), and the power 0 is the signal itself.
    outputs, inputs, external, filtered = np.split(np.vstack(pieces), [1, 1 + m, 1 + 2 * m], axis=2)
    external_sizes = np.linalg.norm(external[:, 0], axis=0)
    filtered_sizes = np.linalg.norm(filtered[:, 0], axis=0)
    if np.any(external_sizes <= LEAST_RETURN * filtered_sizes):
        return None
    Y = outputs[:, 0, 0]
    X = inputs.reshape(len(inputs), -1)
    Q, _ = np.linalg.qr(external.reshape(X.shape))
    left, singular, right = np.linalg.svd(Q.conj().T @ X)
    if not singular[0]:
        return None
    inverse = right.conj().T / np.maximum(singular, 1e-12 * singular[0]) @ left.conj().T
    theta = inverse @ (Q.conj().T @ Y)
    noise = np.linalg.norm(Y - X @ theta) / np.sqrt(spare)
    return theta[:m], noise * np.linalg.norm(inverse[:m], axis=1)


def _without_transients(spectra: list[Spectrum], omega: float, half: float) -> list[Complexes]:
    """Each stretch's lines in the band, times each power of their offset from `omega`.

    The polynomials T are projected out.
    """
    middle = np.clip(omega, half, np.pi - half)
    pieces = []
    for spectrum in spectra:
        first, stop = np.searchsorted(spectrum.omega, [middle - half, middle + half], side="right")
        if stop - first > TERMS:
            powers = np.vander((spectrum.omega[first:stop] - omega) / half, TERMS, increasing=True)
            columns = spectrum.lines[first:stop, None, :] * powers[:, :, None]
            basis, _ = np.linalg.qr(powers)
            pieces.append(columns - np.tensordot(basis, np.tensordot(basis.T, columns, 1), 1))
    return pieces
