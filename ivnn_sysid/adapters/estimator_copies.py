"""Copies of a fitted scikit-learn model: one that keeps its fit, and one to fit to other rows."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from sklearn.base import clone
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.model_selection import KFold

from ..systems.regression import frozen_regressors
from ..systems.splitters import lists_rows, needs_groups, splitters_in


def fitted_copy(model: Any) -> Any:
    """A deep copy. The generator of `cv=splitter.split(...)` cannot be copied, and the fit used it up."""
    spent: dict[int, Any] = {id(cv): [] for cv in splitters_in(model).values() if isinstance(cv, Iterator)}
    return deepcopy(model, spent)


def unfitted_copy(model: Any) -> Any:
    """A copy that depends neither on the row numbers and groups of the original's data, nor on its dtypes."""
    copy = _chosen(fitted_copy(model))
    while parts := frozen_regressors(copy) | _searches_to_skip(copy):
        name = min(parts, key=len)  # the outermost, since the others may lie inside it
        copy.set_params(**{name: _chosen(parts[name])})
    for part in (copy, *copy.get_params().values()):
        if isinstance(part, ColumnTransformer) and hasattr(part, "transformers_"):
            _keep_columns(part)
    tied = [name for name, cv in splitters_in(copy).items() if lists_rows(cv) or needs_groups(cv)]
    return clone(copy.set_params(**{name: KFold() for name in tied}))


def _cannot_be_repeated(part: Any) -> bool:
    """Whether `part` is a fitted search whose splits came from groups or row numbers that we never see."""
    # A FrozenEstimator forwards attributes, and it is not refitted anyway.
    if "best_estimator_" not in getattr(part, "__dict__", ()):
        return False
    cv = getattr(part, "cv", None)
    custom = hasattr(cv, "get_n_splits") and not type(cv).__module__.startswith("sklearn.")
    return lists_rows(cv) or needs_groups(cv) or custom


def _searches_to_skip(model: Any) -> dict[str, Any]:
    return {name: part for name, part in model.get_params().items() if _cannot_be_repeated(part)}


def _chosen(part: Any) -> Any:
    return _chosen(part.best_estimator_) if _cannot_be_repeated(part) else part


def _keep_columns(transformer: ColumnTransformer) -> None:
    """A selector goes by dtype, and the data may come as floats, as they do from a log."""
    selected = {name: columns for name, _, columns in transformer.transformers_}
    transformer.transformers = [
        (name, step, selected[name] if isinstance(columns, make_column_selector) else columns)
        for name, step, columns in transformer.transformers
    ]
