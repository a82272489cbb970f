"""What one output's held-out errors show."""

from dataclasses import dataclass

import numpy as np
from scipy import signal, special

from ..data.arrays import Floats, Ints
from ..numerics.statistics import correlation_time
from .evidence import BandCheck

LEVELS = 5
CONFIDENCE = 0.95


@dataclass(frozen=True)
class Share:
    """A coverage, from `samples` that are worth `independent` ones."""

    value: float
    samples: int
    independent: float

    @classmethod
    def of(cls, trial: BandCheck, output: int, worth: float) -> "Share":
        """`worth` is that of one sample. Misses that come in long runs lower it further."""
        inside = trial.inside[trial.judged[:, output], output]
        if not len(inside):
            return cls(np.nan, 0, 0.0)
        worth = min(worth, 1 / correlation_time(inside - inside.mean()), 1.0)
        return cls(float(inside.mean()), len(inside), max(len(inside) * worth, 1.0))

    @property
    def limits(self) -> tuple[float, float]:
        """Wilson's interval, on the independent samples."""
        if not self.samples:
            return 0.0, 1.0
        ratio = special.ndtri((1 + CONFIDENCE) / 2) ** 2 / self.independent
        half = np.sqrt(ratio * self.value * (1 - self.value) + ratio**2 / 4)
        low, high = (self.value + ratio / 2 + np.array([-half, half])) / (1 + ratio)
        return float(np.clip(low, 0, self.value)), float(np.clip(high, self.value, 1))


def by_level(trial: BandCheck, center: Floats, output: int, worth: float) -> list[tuple[float, Share]]:
    """The coverage in bins of equal count, each with its median level.

    The level is the prediction's. Sorted by the measurement, large errors would gather in the outer bins.
    """
    rows = np.flatnonzero(trial.judged[:, output])
    bins = np.array_split(rows[np.argsort(center[rows, output], kind="stable")], LEVELS)
    return [
        (float(np.median(center[rows, output])), Share.of(trial[np.sort(rows)], output, worth))
        for rows in bins
        if len(rows)
    ]


def correlation(error: Floats, other: Floats, experiment: Ints, lags: int) -> Floats:
    """Of error[t] with other[t − lag], from lag 0. Gaps are skipped, and no pair spans two experiments."""
    places = np.arange(len(error)) + lags * (experiment - experiment[0])
    series = np.zeros((2, places[-1] + 1 + lags))
    for row, values in zip(series, (error, other), strict=True):
        known = ~np.isnan(values)
        if known.any() and np.ptp(values[known]) > 0:
            centred = values[known] - values[known].mean()
            row[places[known]] = centred / np.linalg.norm(centred)
    zero = series.shape[1] - 1
    return signal.correlate(*series, method="fft")[zero : zero + lags + 1]
