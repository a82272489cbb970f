import numpy as np
import pytest
from scipy.signal import lfilter

from ivnn_sysid.data.experiments import Experiments, fill_gaps, split_into_experiments
from ivnn_sysid.numerics.statistics import correlation_time

nan = np.nan


def test_experiments_end_at_labels_and_missing_inputs_and_start_at_a_measurement():
    U = np.array([0, 1, 2, nan, 4, 5, 6, 7, 8, 9])[:, None]
    Y = np.array([nan, 1, nan, 3, 4, 5, 6, 7, nan, nan])[:, None]
    data = split_into_experiments(U, Y, np.array(list("aaaaaabbaa")))
    assert [data.U[span, 0].tolist() for span in data.spans] == [[1, 2], [4, 5], [6, 7]]


def test_lags_never_reach_into_another_experiment():
    signal = np.arange(5.0)[:, None]
    lagged = Experiments(signal, signal, np.array([0, 3, 5])).lagged(
        signal, np.array([0, 0]), np.array([0, 2])
    )
    np.testing.assert_array_equal(lagged.T, [[0, 1, 2, 3, 4], [nan, nan, 0, nan, nan]])


def test_gaps_are_interpolated_and_the_ends_held():
    Y = np.array([[[nan, 1, nan, 3, nan], [nan] * 5]]).mT
    np.testing.assert_array_equal(fill_gaps(Y, np.array([0, 7.0]))[0].T, [[1, 1, 2, 3, 3], [7] * 5])
    assert np.isnan(Y).sum() == 8


@pytest.mark.parametrize("pole", [0.0, 0.5, 0.9])
def test_the_correlation_time_of_an_ar1_series(pole):
    series = lfilter([1], [1, -pole], np.random.default_rng(0).normal(size=20_000))
    assert correlation_time(series) == pytest.approx((1 + pole) / (1 - pole), rel=0.2)
