"""A stable loop's step responses from its frequency response, at a cost that no dead time adds to.

On the circle z = exp(σ + iω), the inverse Fourier transform of H(z) / (1 − 1/z) is the step response times
exp(−σt). That factor keeps the later part of the response from folding back onto its start.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...data.arrays import Complexes, Floats

POINTS = 256  # of a response; the transform has twice as many
FADING = 8.0  # σ times the transform's length: e⁻⁸ of the final value folds back


@dataclass(frozen=True)
class StepTransform:
    """For every `stride`-th sample of a response."""

    stride: int

    @classmethod
    def lasting(cls, samples: float) -> "StepTransform":
        return cls(max(int(np.ceil(samples / POINTS)), 1))

    @property
    def times(self) -> Floats:
        return self.stride * np.arange(POINTS, dtype=float)

    @cached_property
    def omega(self) -> Complexes:
        """The complex frequencies ω − iσ at which H is needed."""
        return (2 * np.pi * np.arange(POINTS + 1) - 1j * FADING) / (2 * POINTS * self.stride)

    @cached_property
    def _step(self) -> Complexes:
        """Where samples are skipped, so are the high frequencies. Hann's window keeps a jump from ringing."""
        window = np.cos(self.omega * self.stride / 2) ** 2 if self.stride > 1 else 1.0
        return np.asarray(window / (1 - np.exp(-1j * self.omega)) / self.stride)

    def responses(self, H: Complexes) -> Floats:
        """From H (plants, frequencies, outputs, inputs) to the same with time in place of frequency."""
        faded = np.fft.irfft(H * self._step[:, None, None], axis=1)[:, :POINTS]
        return np.asarray(faded * np.exp(FADING * np.arange(POINTS) / (2 * POINTS))[:, None, None])
