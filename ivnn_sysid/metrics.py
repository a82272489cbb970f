"""Scores for bands and point predictions.

Time runs down the rows, and ``(n,)`` is the same as ``(n, 1)``. Each output is scored alone and the scores
are averaged; ``per_output=True`` returns them all. A NaN in ``y`` is a missing measurement, and that sample
is skipped. A NaN prediction of a measured sample is an error, since skipping it would flatter the model.
"""

from inspect import signature
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.metadata_routing import MetadataRequest

from .data.arrays import Flags, Floats, as_columns, check_coverage, refuse_where
from .data.channels import as_record, groups_of
from .data.experiments import split_into_experiments
from .data.pipelines import through_pipeline
from .data.record import Record, replaced

__all__ = ["coverage", "interval_score", "interval_scorer", "mean_width", "nmse", "rmse"]

SCORING_WARMUP = 50


def coverage(y: ArrayLike, lower: ArrayLike, upper: ArrayLike, *, per_output: bool = False) -> float | Floats:
    """Share of the measurements that lie in the band, edges included.

    Parameters
    ----------
    y, lower, upper : array_like of shape (n,) or (n, outputs)
        Measurements, and the edges of the band.
    per_output : bool
        Return an array with one figure for each output, in place of their mean.

    Examples
    --------
    >>> coverage([1.0, 5.0, float("nan")], lower=[0, 0, 0], upper=[2, 2, 2])
    0.5
    """
    y, measured = _measurements(y)
    lower, upper = _edges(lower, upper, measured)
    return _combine(_mean((lower <= y) & (y <= upper), measured), per_output)


def mean_width(lower: ArrayLike, upper: ArrayLike, *, per_output: bool = False) -> float | Floats:
    """Mean distance between the edges of the band, in the units of the output.

    Parameters
    ----------
    lower, upper : array_like of shape (n,) or (n, outputs)
        The edges of the band.
    per_output : bool
        Return an array with one figure for each output, in place of their mean.

    Examples
    --------
    >>> mean_width([0, 1], [1, 4])
    2.0
    """
    everywhere = np.ones(_columns(lower, "lower").shape, dtype=bool)
    lower, upper = _edges(lower, upper, everywhere, like="lower")
    return _combine(_mean(upper - lower, everywhere), per_output)


def interval_score(
    y: ArrayLike, lower: ArrayLike, upper: ArrayLike, coverage: float, *, per_output: bool = False
) -> float | Floats:
    """Winkler's interval score, in the units of the output. Lower is better.

    Each sample costs the width of the band, plus ``2 / (1 - coverage)`` times the distance by which the band
    misses it. The true quantiles have the lowest expected score, so neither a wide nor a narrow band can
    cheat it.

    Parameters
    ----------
    y, lower, upper : array_like of shape (n,) or (n, outputs)
        Measurements, and the edges of the band.
    coverage : float in (0, 1]
        The rate that the band claims. At 1.0 the score is the formula's limit: the mean width if every
        measurement is enclosed, and infinity if one is not. To rank such bands, score them at a lower rate.
    per_output : bool
        Return an array with one figure for each output, in place of their mean.

    Examples
    --------
    >>> interval_score([1.0, 3.0], lower=[0, 0], upper=[2, 2], coverage=0.5)
    4.0
    """
    coverage = check_coverage(coverage)
    y, measured = _measurements(y)
    lower, upper = _edges(lower, upper, measured)
    miss = np.maximum(lower - y, 0) + np.maximum(y - upper, 0)
    penalty = 2 * miss / (1 - coverage) if coverage < 1 else np.where(miss > 0, np.inf, 0.0)
    return _combine(_mean(upper - lower + penalty, measured), per_output)


def rmse(y: ArrayLike, predicted: ArrayLike, *, per_output: bool = False) -> float | Floats:
    """Root mean square error, in the units of the output.

    Parameters
    ----------
    y, predicted : array_like of shape (n,) or (n, outputs)
        Measurements and predictions.
    per_output : bool
        Return an array with one figure for each output, in place of their mean.

    Examples
    --------
    >>> rmse([1.0, 2.0], [3.0, 0.0])
    2.0
    """
    y, measured = _measurements(y)
    error = y - _predictions(predicted, "predicted", measured)
    return _combine(np.sqrt(_mean(error**2, measured)), per_output)


def nmse(y: ArrayLike, predicted: ArrayLike, *, per_output: bool = False) -> float | Floats:
    """Mean square error as a percentage of the variance of ``y``. Predicting the mean scores 100.

    Parameters
    ----------
    y, predicted : array_like of shape (n,) or (n, outputs)
        Measurements and predictions.
    per_output : bool
        Return an array with one figure for each output, in place of their mean.

    Examples
    --------
    >>> nmse([0.0, 4.0], [1.0, 3.0])
    25.0
    """
    y, measured = _measurements(y)
    error = y - _predictions(predicted, "predicted", measured)
    # The range, since rounding gives a constant a tiny variance that is not zero.
    constant = np.nanmax(y, axis=0) == np.nanmin(y, axis=0)
    if constant.any():
        raise ValueError(f"Column {constant.argmax()} of y is constant, so it has no NMSE. Use rmse.")
    return _combine(100 * _mean(error**2, measured) / np.nanvar(y, axis=0), per_output)


class IntervalScorer:
    """Minus the interval score of an estimator's band, for ``scoring=`` in scikit-learn. Higher is better.

    A dynamic model runs free through each experiment of the test fold, from its first outputs: a quarter
    of the longest experiment, and 50 at most. That is the same for all candidates, so they are scored on the
    same rows. With metadata routing on, the scorer asks for `groups`.

    It is called with a fitted `IntervalPredictor` or `IntervalNetworkRegressor`, or a pipeline or search that
    ends in one, and then `X`, `y` and `groups` as for `fit`.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
    >>> from ivnn_sysid import IntervalPredictor
    >>> X, noise = np.random.default_rng(0).normal(size=(2, 300, 1))
    >>> model, grid = IntervalPredictor(Ridge()), {"model__alpha": [1000, 1]}
    >>> search = GridSearchCV(model, grid, scoring=interval_scorer, cv=TimeSeriesSplit(2))
    >>> search.fit(X, X + 0.1 * noise).best_params_
    {'model__alpha': 1}
    """

    def __call__(self, estimator: Any, X: Any, y: Any = None, groups: Any = None) -> float:
        estimator, X = through_pipeline(estimator, X)
        if hasattr(estimator, "best_estimator_"):
            return self(estimator.best_estimator_, X, y, groups)
        if not hasattr(estimator, "predict_interval"):
            raise TypeError(
                f"interval_scorer needs a band, and a {type(estimator).__name__} has no predict_interval. "
                "Wrap it in IntervalPredictor."
            )
        if "warmup" not in signature(estimator.predict_interval).parameters:
            return -float(estimator.predict_interval(X).score(X if y is None else y))
        record = unbroken_experiments(X, y, groups)
        longest = int(np.bincount(np.asarray(record.groups)).max())
        band = estimator.predict_interval(record, warmup=min(SCORING_WARMUP, max(longest // 4, 1)))
        return -float(band.score(record))

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner=repr(self))
        request.score.add_request(param="groups", alias=True)
        return request

    def __repr__(self) -> str:
        return "interval_scorer"


interval_scorer = IntervalScorer()


def unbroken_experiments(X: Any, y: Any, groups: Any) -> Record:
    """The data cut as `fit` cuts them, with the experiments numbered from 0 in `groups`."""
    record = as_record(X, y)
    data = split_into_experiments(record.X, as_columns(record.y, "y"), groups_of(record, groups, len(record)))
    numbers = np.repeat(np.arange(len(data.lengths)), data.lengths)
    return replaced(record, X=data.U, y=data.Y, groups=numbers, time=None, reference=None)


def _columns(values: ArrayLike, name: str) -> Floats:
    array = as_columns(values, name)
    if array.size == 0:
        raise ValueError(f"{name} is empty, so there is nothing to score.")
    return array


def _measurements(values: ArrayLike) -> tuple[Floats, Flags]:
    y = _columns(values, "y")
    refuse_where(np.isinf(y), "y is infinite", None, "Mark a missing measurement with NaN.")
    measured = ~np.isnan(y)
    empty = ~measured.any(axis=0)
    if empty.any():
        raise ValueError(f"Column {empty.argmax()} of y has no measurement to score.")
    return y, measured


def _predictions(values: ArrayLike, name: str, scored: Flags, like: str = "y") -> Floats:
    array = _columns(values, name)
    if array.shape != scored.shape:
        raise ValueError(f"{name} has (rows, outputs) = {array.shape}, but {like} has {scored.shape}.")
    refuse_where(np.isnan(array) & scored, f"{name} is NaN", None, "A failed prediction cannot be scored.")
    return array


def _edges(lower: ArrayLike, upper: ArrayLike, scored: Flags, like: str = "y") -> tuple[Floats, Floats]:
    lower = _predictions(lower, "lower", scored, like)
    upper = _predictions(upper, "upper", scored, like)
    refuse_where(lower > upper, "lower is above upper", None, "Are the two swapped?")
    return lower, upper


def _mean(values: Floats | Flags, scored: Flags) -> Floats:
    return np.mean(values, axis=0, where=scored)


def _combine(scores: Floats, per_output: bool) -> float | Floats:
    return scores if per_output else float(scores.mean())
