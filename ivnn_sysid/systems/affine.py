"""scikit-learn's linear models as plain arrays.

A free run asks for one step at a time, and their own `predict` spends far longer on checks than on the sum.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from ..data.arrays import Floats, Ints
from ..numerics.compiling import compiled
from ..numerics.symbols import sparse_product, symbols

# Those that predict `rows @ coef_.T + intercept_`. Some others, such as PoissonRegressor, have a link.
LINEAR_MODELS = (
    "ARDRegression", "BayesianRidge", "ElasticNet", "ElasticNetCV", "HuberRegressor", "Lars", "LarsCV",
    "Lasso", "LassoCV", "LassoLars", "LassoLarsCV", "LassoLarsIC", "LinearRegression", "MultiTaskElasticNet",
    "MultiTaskElasticNetCV", "MultiTaskLasso", "MultiTaskLassoCV", "OrthogonalMatchingPursuit",
    "OrthogonalMatchingPursuitCV", "QuantileRegressor", "Ridge", "RidgeCV", "SGDRegressor",
    "TheilSenRegressor",
)  # fmt: skip


@dataclass(frozen=True)
class Affine:
    """Output o is `offset[o] + (row - middle[o]) @ weights[o]`.

    `middle` is kept out of `offset`, where it would cost digits on a signal that lies far from zero.
    """

    middle: Floats
    weights: Floats
    offset: Floats

    def feed_back(self, signals: Floats, first: int, channels: Ints, lags: Ints, largest: float) -> None:
        """Fill the last channels of `signals` (runs, time, channels) from time `first` on.

        An output is NaN where it, or a value that it is made from, is not below `largest`.
        """
        lagged = np.array([channels, lags])
        _feed_back(self.middle, self.weights, self.offset, signals, first, lagged, largest)


def affine_of(estimators: tuple[Any, ...]) -> Affine | None:
    """Fitted linear models side by side, each perhaps behind a StandardScaler; None for any other kind."""
    from sklearn import linear_model
    from sklearn.preprocessing import StandardScaler

    linear = [getattr(linear_model, name) for name in LINEAR_MODELS]
    parts = []
    for estimator in estimators:
        *before, model = pipeline_steps(estimator)
        # Exact types, since a subclass may predict otherwise.
        if type(model) not in linear or [type(step) for step in before] not in ([], [StandardScaler]):
            return None
        weights = np.array(model.coef_, dtype=float, order="C").reshape(-1, model.n_features_in_)
        middle = np.zeros_like(weights)
        for scaler in before:
            middle += scaler.mean_ if scaler.with_mean else 0.0
            weights /= scaler.scale_ if scaler.with_std else 1.0
        parts.append((middle, weights, np.zeros(len(weights)) + model.intercept_))
    return Affine(*map(np.concatenate, zip(*parts, strict=True)))


def polynomial_at(estimator: Any, row: Any) -> Any:
    """The prediction, on symbols, of a linear model behind scalers and powers; None for any other."""
    from sklearn.preprocessing import MinMaxScaler, PolynomialFeatures, StandardScaler

    *before, last = pipeline_steps(estimator)
    for part in before:
        if type(part) is StandardScaler:
            row = (row - (part.mean_ if part.with_mean else 0)) / (part.scale_ if part.with_std else 1)
        elif type(part) is MinMaxScaler and not part.clip:
            row = row * part.scale_ + part.min_
        elif type(part) is PolynomialFeatures:
            row = symbols([np.prod(np.repeat(row, powers), initial=1.0) for powers in part.powers_])
        else:
            return None
    affine = affine_of((last,))
    return None if affine is None else sparse_product(affine.weights, row) + affine.offset


def pipeline_steps(estimator: Any) -> list[Any]:
    if type(estimator) is not Pipeline:
        return [estimator]
    return [
        part
        for _, step in estimator.steps
        if step not in (None, "passthrough")
        for part in pipeline_steps(step)
    ]


@compiled
def _feed_back(
    middle: Floats, weights: Floats, offset: Floats, signals: Floats, first: int, lagged: Ints, limit: float
) -> None:
    n_inputs = signals.shape[2] - len(offset)
    for run in range(len(signals)):
        for t in range(first, signals.shape[1]):
            for o in range(len(offset)):
                total = 0.0
                for j in range(lagged.shape[1]):
                    channel, lag = lagged[0, j], lagged[1, j]
                    x = signals[run, t - lag, channel]
                    total += weights[o, j] * (x - middle[o, j]) if abs(x) < limit else np.nan
                total += offset[o]
                signals[run, t, n_inputs + o] = total if abs(total) < limit else np.nan
