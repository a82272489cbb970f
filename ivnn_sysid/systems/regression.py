"""Fit copies of a scikit-learn regressor to rows with gaps, and call them as one function."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.base import clone, is_regressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from ..data.arrays import Flags, Floats, Ints, Names
from ..data.dtypes import as_table
from ..data.pipelines import through_pipeline
from .affine import Affine, affine_of
from .splitters import check_splitters, splits_by_experiment
from .trees import Trees, trees_of

LEAST_ROWS = 2
PROBED_ROWS = 32


@dataclass(frozen=True)
class Regression:
    """Fitted regressors whose outputs stand side by side. With `names`, they take a DataFrame of `dtypes`.

    With `stepwise`, calls are many and small, so trees and linear models run in our compiled code.
    """

    estimators: tuple[Any, ...]
    names: Names | None = None
    dtypes: Names | None = None
    stepwise: bool = False

    @cached_property
    def _trees(self) -> list[Trees | None]:
        return [trees_of(last_step(estimator)) if self.stepwise else None for estimator in self.estimators]

    @cached_property
    def affine(self) -> Affine | None:
        return affine_of(self.estimators) if self.stepwise else None

    def __call__(self, rows: Floats) -> Floats:
        # Each gets rows of its own, since a step with copy=False writes into them.
        columns = [
            _predict(estimator, trees, as_table(rows.copy(), self.names, self.dtypes))
            for estimator, trees in zip(self.estimators, self._trees, strict=True)
        ]
        return np.column_stack(columns).astype(float)

    @property
    def exposed(self) -> Any:
        """The regressor, or a list with one for each output."""
        return self.estimators[0] if len(self.estimators) == 1 else list(self.estimators)

    def require_independent_rows(self, rows: Floats) -> None:
        """A model with a memory of its own would mix up the runs that are simulated as one batch."""
        probe = rows[:: 1 + len(rows) // PROBED_ROWS]
        forward = self(probe)
        backward = self(probe[::-1])[::-1]
        rounding = 1e-4 * np.ptp(forward, axis=0) + 1e-6 * np.abs(forward).max(axis=0)
        if np.any(np.abs(forward - backward) > rounding):
            raise ValueError(
                f"The predictions of this {type(self.estimators[0]).__name__} change with the order of the "
                "rows, so it is not a plain regressor. Leave lags to RegressorNARX. To scale the inputs of a "
                "dynamic model, use make_pipeline(scaler, IntervalPredictor(model))."
            )


def _predict(estimator: Any, trees: Trees | None, rows: Any) -> Any:
    if trees is None:
        return estimator.predict(rows)
    _, rows = through_pipeline(estimator, rows)
    return trees(rows.toarray() if issparse(rows) else rows)


def last_step(estimator: Any) -> Any:
    return last_step(estimator[-1]) if isinstance(estimator, Pipeline) else estimator


def is_sklearn_regressor(model: Any) -> bool:
    return not isinstance(model, type) and hasattr(model, "__sklearn_tags__") and is_regressor(model)


def frozen_regressors(estimator: Any) -> dict[str, Any]:
    """The parameters that hold a regressor which `fit` would leave as it is, with those regressors."""
    return {
        name: part.estimator
        for name, part in estimator.get_params().items()
        if isinstance(part, FrozenEstimator) and is_regressor(part)
    }


def seeded_copy(estimator: Any, seed: int) -> Any:
    """An unfitted copy in which every `random_state` that was left open is fixed."""
    copy = clone(estimator)
    rng = np.random.default_rng(seed)
    for name, value in copy.get_params().items():
        if name.rpartition("__")[2] == "random_state" and value is None:
            copy.set_params(**{name: int(rng.integers(2**31))})
        elif hasattr(value, "get_n_splits") and getattr(value, "random_state", 0) is None:
            value.random_state = int(rng.integers(2**31))  # a splitter has no set_params; clone copied it
    return copy


def fit_regression(
    estimator: Any, rows: Floats, Y: Floats, edges: Ints, seed: int,
    names: Names | None = None, dtypes: Names | None = None, stepwise: bool = False,
) -> Regression:  # fmt: skip
    """Fit on the rows with no NaN: one copy for all outputs where that loses nothing, else one for each.

    `edges` divide the rows into experiments, which are the groups of any splitter that needs some.
    """
    if isinstance(estimator, FrozenEstimator) or frozen_regressors(estimator):
        raise ValueError(
            "A FrozenEstimator cannot be refitted here, so its errors on new data cannot be judged. Give the "
            "regressor itself, or freeze the whole fitted model."
        )
    check_splitters(estimator, len(edges) - 1)
    experiment = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
    complete = np.count_nonzero(np.isnan(rows), axis=1) == 0
    usable = complete[:, None] & ~np.isnan(Y)
    targets = _target_tags(estimator)

    def fitted(kept: Flags, outputs: Floats) -> Any:
        if kept.sum() < LEAST_ROWS:
            raise ValueError(
                f"Only {kept.sum()} rows have a measured output and all of its lagged values, too few to fit "
                "a regressor. Use fewer lags, or IntervalPredictor(), which simulates through gaps."
            )
        copy = seeded_copy(estimator, seed)
        if splits := splits_by_experiment(copy, experiment[kept]):
            copy.set_params(**splits)
        return copy.fit(as_table(rows[kept], names, dtypes), outputs[kept])

    together = Y.shape[1] > 1 and targets.multi_output and np.all(usable == usable[:, :1])
    if together or not targets.single_output:
        estimators = [fitted(usable.all(axis=1), Y)]
    else:
        estimators = [fitted(kept, column) for kept, column in zip(usable.T, Y.T, strict=True)]
    regression = Regression(tuple(estimators), names, dtypes, stepwise)
    regression.require_independent_rows(rows[complete])
    return regression


def _target_tags(estimator: Any) -> Any:
    """A pipeline or a search does not pass on which targets the regressor in it takes."""
    estimator = last_step(estimator)
    if hasattr(estimator, "refit") and hasattr(estimator, "estimator"):
        return _target_tags(estimator.estimator)
    return get_tags(estimator).target_tags
