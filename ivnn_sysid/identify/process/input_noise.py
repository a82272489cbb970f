"""The inputs without what may be the logger's noise.

The plant never felt such noise. A model that takes it for a real input sees no response to it,
and so puts the gain too low at every frequency that nothing else excited.
"""

import numpy as np
from scipy import fft
from scipy.ndimage import uniform_filter1d

from ...data.arrays import Floats
from ...data.experiments import Experiments

NEIGHBOURS = 9  # frequencies over which the power is averaged
ABOVE_FLOOR = 3.0  # times the noise's power: a frequency with more mean power is kept
NORMAL_MEDIAN = 0.6745  # of the size of a standard normal number


def without_noise(data: Experiments) -> Floats:
    """Each input of `data`, which has one output, with only the frequencies that rise above its white floor.

    That filter looks ahead, and so must not touch an input that answers the output's noise, or whose floor
    comes from jumps. Whether the rest is really noise is left to the likelihood.
    """
    U = data.U.copy()
    for span in data.spans:
        if span.stop - span.start <= 4 * NEIGHBOURS:
            continue
        for u in U[span].T:
            if variance := _white_variance(u, data.Y[span, 0]):
                u[:] = _above_floor(u, variance)
    return U


def _above_floor(u: Floats, variance: float) -> Floats:
    """The least-squares fit to `u` of a parabola, and of the cosines that stand out from its noise.

    Every cosine is flat at both ends. Without the parabola, they would bend the start of an input in motion,
    which may be all that shows a plant's lags.
    """
    time = np.linspace(-1, 1, len(u))
    coefficients = fft.dct(u, norm="ortho", axis=0)
    parabola = fft.dct(np.c_[time, time**2], norm="ortho", axis=0)
    kept = uniform_filter1d(coefficients**2, NEIGHBOURS) > ABOVE_FLOOR * variance
    tail = parabola @ np.linalg.lstsq(parabola[~kept], coefficients[~kept])[0]
    return np.asarray(fft.idct(np.where(kept, coefficients, tail), norm="ortho"))


def _white_variance(u: Floats, y: Floats) -> float:
    """Of white noise on `u`, or 0 if it has none. Third differences have 20 times that variance."""
    differences = np.diff(u, 3)
    mean_square = float(np.mean(differences**2))
    robust_variance = (np.median(np.abs(differences)) / NORMAL_MEDIAN) ** 2
    if robust_variance <= mean_square / 2:  # A few jumps make most of it.
        return 0.0
    measured = np.flatnonzero(~np.isnan(y))
    du = np.diff(u[measured], 3)
    dy = np.diff(y[measured], 3)
    # By chance, the correlation of n third differences has the variance 2.3 / n. The limit is 4 deviations.
    answers_the_output = (du @ dy) ** 2 * len(du) > 4**2 * 2.3 * (du @ du) * (dy @ dy)
    return 0.0 if answers_the_output else mean_square / 20
