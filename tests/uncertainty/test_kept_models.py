"""The band round a model that came fitted. All plants are simulated."""

import control
import numpy as np
import pytest
from scipy.linalg import toeplitz
from scipy.signal import lfilter

from ivnn_sysid import IntervalPredictor
from ivnn_sysid.uncertainty.cross_fit import optimism_shares
from ivnn_sysid.uncertainty.error_process import _autoregression

LAG = control.tf([0.2], [1, -0.8], 1)


def lagged(u):
    return lfilter([0, 0.2], [1, -0.8], u)


def test_the_band_follows_an_error_that_repeats_and_the_centre_stays():
    rng = np.random.default_rng(0)
    u = rng.uniform(-1, 1, 200).repeat(20)
    y = lagged(u + 0.4 * u**2) + 0.02 * rng.normal(size=4000)
    model = IntervalPredictor(LAG, random_state=0).fit(u[:1500], y[:1500])
    band = model.predict_interval(u[1500:], y_init=y[1500:1530])
    np.testing.assert_allclose(band.center[100:], lagged(u)[1600:], atol=1e-4)
    assert band.coverage(y[1500:]) > 0.9
    # The model's own errors span 0.4, and the noise alone needs 0.08.
    assert band.width[30:].mean() < 0.17
    assert "error repeats" in model.summary()
    assert model.band_model_.rmse == pytest.approx(np.sqrt(np.mean((y - lagged(u))[50:1500] ** 2)), rel=0.01)
    exported = control.input_output_response(model.to_control(bounds=False), np.arange(300), u[:300])
    np.testing.assert_allclose(exported.outputs[100:], lagged(u)[100:300], atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_a_controller_is_not_taken_for_an_error_that_repeats(seed):
    rng = np.random.default_rng(seed)
    disturbance = lfilter([0.05], [1, -0.95], rng.normal(size=5000)) + 0.02 * rng.normal(size=5000)
    # Under u = −(1 + 0.15 z / (z − 1)) y, the inputs explain nearly all of the disturbance.
    loop = np.convolve([1, -0.8], [1, -1]) + np.convolve([0, 0.2], [1.15, -1])
    u = lfilter(-np.convolve([1, -0.8], [1.15, -1]), loop, disturbance[:1500])
    model = IntervalPredictor(LAG, random_state=0).fit(u, lagged(u) + disturbance[:1500])
    later = rng.uniform(-0.2, 0.2, 70).repeat(50)
    y = lagged(later) + disturbance[1500:]
    band = model.predict_interval(later, y_init=y[:30])
    assert band.coverage(y) > 0.9
    assert band.width[30:].mean() < 1.5 * 3.92 * disturbance.std()


@pytest.mark.parametrize("model", [LAG, None], ids=["kept", "identified"])
@pytest.mark.parametrize("seed", range(2))
def test_the_band_holds_for_the_noisier_of_two_experiments(model, seed):
    rng = np.random.default_rng(seed)

    def run(size, rows):
        u = size * rng.uniform(-1, 1, rows // 10).repeat(10)
        return u, lagged(u) + 0.05 * size * rng.normal(size=rows)

    u, y = np.hstack([run(1, 600), run(10, 600)])
    fitted = IntervalPredictor(model, effort="quick", random_state=0).fit(u, y, groups=np.arange(1200) // 600)
    u, y = run(10, 3000)
    band = fitted.predict_interval(u, y_init=y[:20])
    assert band.coverage(y) > 0.93
    assert band.width[20:].mean() < 1.3 * 3.92 * 0.5


def test_a_copy_that_fails_counts_no_more_than_the_median_copy():
    blocks, copies = np.arange(500) // 100, np.full((500, 5, 1), 0.1)
    for fold, departure in enumerate([1.0, 1.0, 1.0, 0.5, 40.0]):
        copies[blocks == fold, fold] += departure
    shares = optimism_shares(np.full((500, 1), 0.1), copies, blocks)
    np.testing.assert_allclose(shares[:, 0], [1, 1, 1, 1, 1 / 40])
    # A model whose own errors are as large as the held-out ones has not seen these data.
    assert not optimism_shares(np.full((500, 1), 1.2), copies, blocks).any()


def test_the_lattice_has_the_partial_correlations_and_keeps_its_variance():
    partial = np.array([0.9, -0.6, 0.3])
    A, _ = _autoregression(partial)
    correlations = np.array([np.linalg.matrix_power(A, lag)[0, 0] for lag in range(4)])
    for order in (1, 2, 3):  # by Yule and Walker's equations
        weights = np.linalg.solve(toeplitz(correlations[:order]), correlations[1 : order + 1])
        assert weights[-1] == pytest.approx(partial[order - 1])
    A, shock = _autoregression(0.9999 * (-1.0) ** np.arange(12))
    covariance = np.eye(12)
    for _ in range(1000):
        covariance = A @ covariance @ A.T + shock
    np.testing.assert_allclose(covariance, np.eye(12), atol=1e-9)
