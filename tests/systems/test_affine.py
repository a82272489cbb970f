from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter
from sklearn import linear_model
from sklearn.linear_model import LinearRegression, PoissonRegressor, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from ivnn_sysid import RegressorNARX
from ivnn_sysid.systems.affine import LINEAR_MODELS


class Clipped(Ridge):
    def predict(self, X):
        return super().predict(X).clip(0, 5)


def fitted(estimator, outputs=2):
    rng = np.random.default_rng(0)
    U = rng.normal(1, 2, (60, 2))
    Y = 9 + lfilter([0, 0.9], [1, -0.5], U, axis=0) + rng.normal(0, 0.1, U.shape)
    return RegressorNARX(estimator, [0, 1], [1, 3], random_state=0).fit(U, Y[:, :outputs]).simulator_


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("estimator", "outputs"),
    [(make_pipeline(StandardScaler(), getattr(linear_model, name)()), 2) for name in LINEAR_MODELS]
    + [
        (LinearRegression(), 1),
        (LinearRegression(fit_intercept=False), 2),
        (make_pipeline(StandardScaler(with_mean=False), Ridge()), 1),
        (make_pipeline(StandardScaler(with_std=False), "passthrough", make_pipeline(Ridge())), 2),
    ],
)
def test_compiled_runs_equal_those_through_the_models_own_predict(estimator, outputs):
    fast, rng = fitted(estimator, outputs), np.random.default_rng(1)
    slow = replace(fast, function=replace(fast.function, stepwise=False))
    assert fast.function.affine is not None
    assert slow.function.affine is None
    states, U = rng.normal(9, 1, (3, fast.n_states)), rng.normal(size=(3, 12, 2))
    U[1, 5, 0], U[2, 7, 1] = np.nan, 1e31
    for found, expected in zip(fast.run(states, U), slow.run(states, U), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-10)


@pytest.mark.parametrize(
    "estimator", [Clipped(), PoissonRegressor(max_iter=999), make_pipeline(PolynomialFeatures(), Ridge())]
)
def test_models_that_only_look_linear_keep_their_own_predict(estimator):
    assert fitted(estimator).function.affine is None
