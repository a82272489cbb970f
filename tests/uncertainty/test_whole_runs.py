import numpy as np
import pytest
from scipy.signal import lfilter

from ivnn_sysid.uncertainty.crossings import score_for


@pytest.mark.parametrize(("pole", "least"), [(0, 0.04), (0.9, 0.025), (0.99, 0.012)])
def test_the_bound_holds_for_an_autoregression(pole, least):
    shocks = np.random.default_rng(0).normal(size=(10_000, 100))
    shocks[:, 1:] *= np.sqrt(1 - pole**2)
    largest = np.abs(lfilter([1], [1, -pole], shocks)).max(axis=1)
    assert least < np.mean(largest > score_for(0.05, 1, np.array([pole]), 99)) < 0.055


@pytest.mark.parametrize("horizon", [None, 1])
def test_whole_runs_stay_inside(lag_predictor, lag_plant, horizon):
    (u, y), groups = lag_plant(1, 22_000), np.arange(22_000) // 220
    start = {"horizon": 1} if horizon else {"warmup": 20}
    usual, whole = (
        lag_predictor.predict_interval(u, y=y, groups=groups, simultaneous=s, **start) for s in (0, 1)
    )
    assert usual.contains(y).reshape(100, -1).all(axis=1).mean() < 0.3
    assert whole.contains(y).reshape(100, -1).all(axis=1).mean() >= 0.92
    assert whole.width.mean() < 2.3 * usual.width.mean()


def test_a_run_of_one_sample_has_the_usual_band_and_certainty_is_refused(lag_predictor):
    usual, whole = (lag_predictor.predict_interval([0.3], simultaneous=s) for s in (False, True))
    assert whole.width == pytest.approx(usual.width)
    with pytest.raises(ValueError, match="below 1.0"):
        lag_predictor.predict_interval([0.3], simultaneous=True, coverage=1.0)
