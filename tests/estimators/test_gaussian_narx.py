import pickle

import control
import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import norm
from sklearn.base import clone
from sklearn.gaussian_process import GaussianProcessRegressor

from ivnn_sysid import GaussianProcessNARX, IntervalPredictor, datasets, metrics
from ivnn_sysid.systems import gaussian_posterior


def plant(seed, samples, shape=np.tanh, poles=(1, -1.2, 0.4), noise=0.05):
    """An ARX plant behind a static curve, so that `noise` is the best possible one-step error."""
    rng = np.random.default_rng(seed)
    u = rng.uniform(-2, 2, samples)
    return u, lfilter([1], poles, np.r_[0, shape(u[:-1])] + noise * rng.normal(size=samples))


def reference(model, u, y):
    """scikit-learn's own prediction from rows (u[t-1], y[t-1], y[t-2])."""
    (posterior,) = model.simulator_.posteriors
    middle, scale = np.array([u.mean(), y.mean(), y.mean()]), np.array([u.std(), y.std(), y.std()])
    process = GaussianProcessRegressor(posterior.mean.kernel.for_sklearn(), alpha=0, optimizer=None)
    process.fit((table(u, y) - middle) / scale, (y[2:] - y.mean()) / y.std())

    def predict(rows):
        mean, covariance = process.predict((rows - middle) / scale, return_cov=True)
        return y.mean() + y.std() * mean, y.var() * posterior.level * covariance

    return predict


def table(u, y):
    return np.column_stack([u[1:-1], y[1:-1], y[:-2]])


@pytest.fixture(scope="module")
def model():
    return GaussianProcessNARX().fit(*plant(0, 400))


@pytest.mark.parametrize("kernel", ["linear", "matern", "rbf"])
def test_one_step_is_scikit_learns(kernel):
    train, (u, y) = plant(0, 200), plant(1, 60)
    model = GaussianProcessNARX([1], 2, kernel=kernel).fit(*train)
    mean, std = model.predict(u, y=y, horizon=1, return_std=True)
    expected, covariance = reference(model, *train)(table(u, y))
    np.testing.assert_allclose(mean[2:], expected, atol=1e-6)
    np.testing.assert_allclose(std[2:], np.sqrt(covariance.diagonal()), rtol=1e-3)


@pytest.mark.parametrize("kernel", ["matern", "rbf"])
def test_free_run_and_its_variance_match_a_dense_calculation(kernel):
    train, (u, y) = plant(0, 120), plant(1, 40)
    model = GaussianProcessNARX([1], 2, kernel=kernel).fit(*train)
    mean, std = model.predict(u, y_init=y[:2], return_std=True)
    predict, rows = reference(model, *train), table(u, mean)
    expected, covariance = predict(rows)
    np.testing.assert_allclose(mean[2:], expected, atol=1e-6)
    feedback = np.eye(len(rows))
    for lag in (1, 2):
        nudge = 1e-3 * np.eye(3)[lag]
        feedback -= np.diag((predict(rows + nudge)[0] - predict(rows - nudge)[0])[lag:] / 2e-3, -lag)
    response = np.linalg.inv(feedback)
    # The part of the prior that the training rows do not span is propagated as if it were noise.
    np.testing.assert_allclose(std[2:] ** 2, (response @ covariance @ response.T).diagonal(), rtol=0.05)
    assert not std[:2].any()


def test_linear_variance_matches_the_closed_form_recursion():
    model = GaussianProcessNARX([1], 1, kernel="linear").fit(*plant(0, 20_000, np.positive, (1, -0.8), 0.1))
    u, y = plant(1, 40, np.positive, (1, -0.8), 0.1)
    variance = [0.0]
    for _ in u[1:]:
        variance.append(0.8**2 * variance[-1] + 0.1**2)
    np.testing.assert_allclose(model.predict(u, y_init=y[:1], return_std=True)[1] ** 2, variance, rtol=0.03)


def test_variance_crosses_between_outputs():
    A, rng = np.array([[0.5, 0.4], [-0.3, 0.7]]), np.random.default_rng(0)
    U, Y, noise = rng.normal(size=(20_000, 2)), np.zeros((20_000, 2)), np.array([0.3, 0.02])
    for t in range(1, len(U)):
        Y[t] = A @ Y[t - 1] + U[t - 1] + noise * rng.normal(size=2)
    model = GaussianProcessNARX([1], 1, kernel="linear").fit(U, Y)
    covariance = np.zeros((2, 2))
    for std in model.predict(U[:20], y_init=Y[:1], return_std=True)[1][1:]:
        covariance = A @ covariance @ A.T + np.diag(noise**2)
        np.testing.assert_allclose(std**2, covariance.diagonal(), rtol=0.05)


def test_chosen_model_comes_near_the_noise_and_its_deviation_holds(model):
    u, y = plant(1, 3000)
    assert metrics.rmse(y, model.predict(u, y=y, horizon=1)) < 1.2 * 0.05
    mean, std = model.predict(u, y_init=y[:20], return_std=True)
    assert 0.9 < np.mean(np.abs(y - mean)[20:] < 1.96 * std[20:]) < 0.99


def test_log_likelihood_skips_given_and_missing_outputs(model):
    u, y = plant(1, 200)
    mean, std = model.predict(u, y_init=y[:20], return_std=True)
    y[150:] = np.nan
    expected = norm.logpdf(y[20:150], mean[20:150], std[20:150]).mean()
    assert model.log_likelihood(u, y, warmup=20) == pytest.approx(expected)
    assert model.log_likelihood(u, y, horizon=1) > expected


def test_one_step_runs_free_through_a_gap_and_never_looks_ahead(model):
    u, y = plant(1, 100)
    free = model.predict(u[:70], y_init=y[:50], return_std=True)
    y[50:69], y[69:] = np.nan, 5.0
    stepped = model.predict(u, y=y, horizon=1, return_std=True)
    np.testing.assert_allclose(np.array(stepped)[:, 50:70], np.array(free)[:, 50:], rtol=1e-6, atol=1e-8)


def test_experiments_are_predicted_apart(model):
    (u, y), groups = plant(1, 120), np.repeat([0, 1], 60)
    for use in ({"horizon": 1}, {"warmup": 10}):
        together = model.predict(u, y=y, groups=groups, return_std=True, **use)
        alone = model.predict(u[60:], y=y[60:], return_std=True, **use)
        np.testing.assert_allclose(np.array(together)[:, 60:], alone)


def test_a_long_record_uses_inducing_points_and_loses_nothing():
    model = GaussianProcessNARX().fit(*plant(0, 60_000))
    assert len(model.simulator_.posteriors[0].mean.centers) <= gaussian_posterior.INDUCING_POINTS
    assert "inducing points" in model.simulator_.describe()
    u, y = plant(1, 2000)
    mean, std = model.predict(u, y=y, horizon=1, return_std=True)
    assert metrics.rmse(y[40:], mean[40:]) < 1.06 * 0.05
    assert np.median(std) == pytest.approx(0.05, rel=0.06)


@pytest.mark.parametrize("kept", [np.arange(600) % 5 == 0, np.random.default_rng(0).random(600) > 0.2])
def test_missing_outputs(kept):
    (u, y), (new_u, new_y) = plant(0, 600, np.positive, (1, -0.5)), plant(1, 300, np.positive, (1, -0.5))
    assert GaussianProcessNARX().fit(u, np.where(kept, y, np.nan)).score(new_u, new_y) > 0.98


def test_static_exact_and_inputless_data():
    u = np.random.default_rng(0).uniform(-2, 2, 300)
    X = np.column_stack([u, np.ones(300)])
    static = GaussianProcessNARX().fit(X[:200], np.sin(u[:200]))
    np.testing.assert_allclose(static.predict(X[200:]), np.sin(u[200:]), atol=0.01)
    wave = np.sin(0.3 * np.arange(230))
    forecast = GaussianProcessNARX().fit(None, wave[:200]).predict(None, y_init=wave[170:200], steps=30)
    np.testing.assert_allclose(forecast[30:], wave[200:], atol=1e-3)


@pytest.mark.parametrize("fitted", [False, True])
def test_inside_a_predictor(model, fitted):
    predictor = IntervalPredictor(model if fitted else clone(model), random_state=0).fit(*plant(0, 400))
    predictor = pickle.loads(pickle.dumps(predictor))
    u, y = plant(1, 1000)
    band = predictor.predict_interval(u, y_init=y[:50])
    assert 0.9 < band.coverage(y) < 0.995
    np.testing.assert_allclose(
        band.center[300:], model.predict(u, y_init=y[:50])[300:], atol=1e-6 if fitted else 2e-3
    )
    stream = predictor.stream(u[:50], y[:50])
    response = control.input_output_response(predictor.to_control(), np.arange(20), u[50:70], stream.state)
    np.testing.assert_allclose(response.outputs[0], band.center[50:70], atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kernel": "cubic"}, "kernel must be one of"),
        ({"xlag": [], "ylag": 0}, "nothing to predict from"),
        ({"xlag": 1000}, "past the limit of 400"),
        ({"xlag": 25, "ylag": 25}, "Too few samples"),
        ({"ylag": 1.5}, "whole number"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        GaussianProcessNARX(**settings).fit(*plant(0, 120))


def test_deviation_is_refused_where_it_would_be_wrong(model):
    u, y = plant(1, 50)
    with pytest.raises(ValueError, match="unknown start"):
        model.predict(u, return_std=True)
    with pytest.raises(ValueError, match="not horizon=3"):
        model.predict(u, y=y, horizon=3, return_std=True)


def test_cascaded_tanks(measured_data):
    train, test = datasets.load_cascaded_tanks()
    model = GaussianProcessNARX().fit(train)
    for use, first, poster in (
        ({"horizon": 1}, 50, 0.0565),
        ({"warmup": 50}, 50, 4.62),
        ({"warmup": 1}, 1, 4.62),
    ):
        assert metrics.nmse(test.y[first:], model.predict(test, **use)[first:]) <= poster
