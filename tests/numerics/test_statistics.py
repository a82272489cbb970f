import numpy as np
import pytest
from scipy.signal import lfilter

from ivnn_sysid.numerics.statistics import correlation_time


def test_the_correlation_time_heeds_the_whole_series():
    noise = np.random.default_rng(0).normal(size=300_000)
    series = np.r_[0.01 * noise[:30_000], lfilter([1], [1, -0.9], noise[30_000:])]
    # A first-order process has (1 + ρ) / (1 − ρ) = 19. The sum stops at a correlation of 0.05.
    assert correlation_time(series) == pytest.approx(0.95 * 19, rel=0.1)
