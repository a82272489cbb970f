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
WIDENING = 2.5
STRONG = 0.8  # the share of the inputs that the instruments explain; weak ones give the controller's inverse
LEAST_RETURN = 0.3  # of |1 + K G|, which is 0 at the controller's inverse


@dataclass(frozen=True)
class Spectrum:
    """One stretch's Fourier transforms at `omega`. `lines` has the changes of one output and of the inputs,
    and then the two parts of their `Excitation`."""

    omega: Floats
    lines: Complexes

    @classmethod
    def of(cls, y: Floats, U: Floats, excitation: Excitation, rows: slice) -> "Spectrum":
        changes = np.diff(np.column_stack([y[rows], U[rows]]), axis=0)
        signals = np.hstack([changes, excitation.outside[rows][1:], excitation.whole[rows][1:]])
        return cls(2 * np.pi * rfftfreq(len(signals))[1:], rfft(signals, axis=0, norm="ortho")[1:])


def local_estimates(spectra: list[Spectrum], omega: float) -> Iterator[tuple[Complexes, Floats]]:
    """The response to each input at `omega` and its standard error, from ever wider bands."""
    m = spectra[0].lines.shape[1] // 3
    # The narrowest band has enough lines if it draws on the best number of the longest stretches.
    densities = np.cumsum(sorted((1 / spectrum.omega[0] for spectrum in spectra), reverse=True))
    needed = TERMS * (m + np.arange(1, len(spectra) + 1)) + SPARE_LINES + 1
    narrowest = half = float(np.min(needed / densities)) / 2
    # Near 0 a band cannot be centred, and a polynomial is not to be trusted in its outer quarter.
    while half <= min(max(narrowest, WIDEST * omega), 2 * omega, np.pi / 2):
        if (estimate := _in_band(spectra, omega, half, m)) is not None:
            yield estimate
        half *= WIDENING


def _in_band(spectra: list[Spectrum], omega: float, half: float, m: int) -> tuple[Complexes, Floats] | None:
    """θ = (Q* X)⁻¹ Q* Y, for the regressors X and an orthonormal basis Q of the instruments.

    Its covariance is σ² (Q* X)⁻¹ (Q* X)⁻*. None where the instruments do not move the inputs.
    """
    middle = np.clip(omega, half, np.pi - half)
    pieces = []
    for spectrum in spectra:
        near = slice(*np.searchsorted(spectrum.omega, [middle - half, middle + half], side="right"))
        if near.stop - near.start > TERMS:
            powers = np.vander((spectrum.omega[near] - omega) / half, TERMS, increasing=True)
            columns = spectrum.lines[near, None, :] * powers[:, :, None]
            transient = np.linalg.qr(powers)[0]
            pieces.append(columns - np.tensordot(transient, np.tensordot(transient.T, columns, 1), 1))
    spare = sum(len(piece) - TERMS for piece in pieces) - TERMS * m
    if spare < SPARE_LINES:
        return None
    outputs, inputs, outside, whole = np.split(np.vstack(pieces), [1, 1 + m, 1 + 2 * m], axis=2)
    if np.any(np.linalg.norm(outside[:, 0], axis=0) <= LEAST_RETURN * np.linalg.norm(whole[:, 0], axis=0)):
        return None
    Y = outputs[:, 0, 0]
    X = inputs.reshape(len(inputs), -1)
    Q = np.linalg.qr(outside.reshape(X.shape))[0]
    canonical = np.linalg.svd(Q.conj().T @ np.linalg.qr(inputs[:, 0])[0], compute_uv=False)
    left, sizes, right = np.linalg.svd(Q.conj().T @ X)
    if canonical.min() ** 2 < STRONG or not sizes[0]:
        return None
    inverse = right.conj().T / np.maximum(sizes, 1e-12 * sizes[0]) @ left.conj().T
    theta = inverse @ (Q.conj().T @ Y)
    noise = np.linalg.norm(Y - X @ theta) / np.sqrt(spare)
    return theta[:m], noise * np.linalg.norm(inverse[:m], axis=1)
