"""scikit-learn regressors and pipelines as static models, and the way to fastcan's NARX."""

import sys
from dataclasses import dataclass
from typing import Any

from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from ..data.arrays import Names
from ..data.channels import Channels
from ..data.dtypes import TEXT
from ..data.experiments import Experiments
from ..data.record import counted
from ..estimators.base import DynamicEstimator
from ..systems.one_step import OneStepSimulator
from ..systems.regression import Regression, fit_regression, is_sklearn_regressor, last_step
from ..systems.splitters import check_splitters
from . import fastcan_narx
from .estimator_copies import fitted_copy, unfitted_copy
from .source import Context, Source


def accepts(model: Any) -> bool:
    return is_sklearn_regressor(model) and not isinstance(model, DynamicEstimator)


def adapt(model: Any, context: Context) -> Source:
    name, channels = type(model).__name__, context.channels
    if context.operating_point is not None:
        raise ValueError(
            f"operating_point is for a model of deviations, but a {name} works with the signals themselves. "
            "Leave it out."
        )
    fitted = _is_fitted(model)
    names = _fitted_names(model, channels) if fitted else channels.input_names
    # Whoever holds one of its models has imported fastcan.
    if (narx := sys.modules.get("fastcan.narx")) and isinstance(model, narx.NARX):
        return fastcan_narx.adapt(model, context, fitted)
    if not channels.n_inputs:
        raise ValueError(
            f"A {name} is a static model, and there are no inputs. For a series, use "
            "RegressorNARX(estimator, xlag=0, ylag=n)."
        )
    dtypes = context.input_dtypes if names else None
    if names and dtypes and TEXT in dtypes:
        raise ValueError(
            f"Column {names[dtypes.index(TEXT)]!r} of X holds text, which would reach the {name} as numbers. "
            "Make it numeric, or give it the dtype 'category'."
        )
    if not fitted:
        check_splitters(model, len(context.data.spans))  # before `clone` fails on a generator of splits
        return Source(None, StaticRegressor(clone(model), names, dtypes), _regressor_in)
    # A copy, so that the band stays with the model it was made for if the user fits theirs again.
    regression = Regression((fitted_copy(model),), names, dtypes)
    _check_outputs(model, regression(context.data.U[:2]).shape[1], channels)
    regression.require_independent_rows(context.data.U)
    simulator = _static(regression, channels.n_inputs, channels.n_outputs)
    return Source(simulator, StaticRegressor(unfitted_copy(model), names, dtypes), lambda _: model)


@dataclass(frozen=True)
class StaticRegressor:
    """The `Trainable` of a regressor that sees the current inputs alone."""

    estimator: Any
    names: Names | None
    dtypes: Names | None

    def memory_needed(self, n_inputs: int, n_outputs: int) -> int:
        return 0

    def identify(self, data: Experiments, seed: int) -> OneStepSimulator:
        regression = fit_regression(self.estimator, data.U, data.Y, data.edges, seed, self.names, self.dtypes)
        return _static(regression, data.U.shape[1], data.Y.shape[1])


def _static(regression: Regression, n_inputs: int, n_outputs: int) -> OneStepSimulator:
    description = f"static {type(last_step(regression.estimators[0])).__name__}"
    lagged = tuple((channel, 0) for channel in range(n_inputs))
    return OneStepSimulator(regression, lagged, n_inputs, n_outputs, description)


def _regressor_in(simulator: Any) -> Any:
    return simulator.function.exposed


def _is_fitted(model: Any) -> bool:
    try:
        check_is_fitted(model)
    except NotFittedError:
        return False
    return True


def _fitted_names(model: Any, channels: Channels) -> Names | None:
    """The columns that a fitted model knows by name, once the data are seen to have its inputs."""
    name = type(model).__name__
    expected = getattr(model, "n_features_in_", channels.n_inputs)
    if expected != channels.n_inputs:
        raise ValueError(
            f"The {name} was fitted on {counted(expected, 'input')}, but X has {channels.n_inputs}. Give the "
            "same columns. For a regressor of lagged values, use RegressorNARX(estimator, xlag, ylag)."
        )
    names = tuple(getattr(model, "feature_names_in_", ())) or None
    if names and channels.input_names and names != channels.input_names:
        raise ValueError(
            f"X has the columns {list(channels.input_names)}, but the {name} was fitted on {list(names)}. "
            "Give those, in that order."
        )
    return names


def _check_outputs(model: Any, count: int, channels: Channels) -> None:
    if count != channels.n_outputs:
        raise ValueError(
            f"The {type(model).__name__} predicts {counted(count, 'output')}, but y has {channels.n_outputs}."
        )
