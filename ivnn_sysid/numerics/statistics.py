"""How much a correlated series is worth."""

import numpy as np
from scipy.fft import next_fast_len

from ..data.arrays import Floats


def correlation_time(series: Floats) -> float:
    """How many consecutive samples are worth one independent sample. The series is taken as centred."""
    columns = series[:, None] if series.ndim == 1 else series
    known = np.nan_to_num(columns[~np.isnan(columns).all(axis=1)])
    if len(known) < 2 or not 0 < np.abs(known).max() < 1e100:
        return 1.0
    length = 2 * next_fast_len(len(known), real=True)
    power = np.abs(np.fft.rfft(known / np.abs(known).max(), length, axis=0)) ** 2
    correlation = np.fft.irfft(power.sum(axis=1))[: len(known)]
    positive = np.logical_and.accumulate(correlation > 0.05 * correlation[0])
    return float(2 * correlation[positive].sum() / correlation[0] - 1)


def effective_sample_size(errors: Floats) -> float:
    """What a correlated series with no gaps is worth for estimating its own size."""
    size = np.abs(errors)
    spans = correlation_time(size - size.mean()), correlation_time(errors - errors.mean()) / 2
    return len(errors) / max(spans)
