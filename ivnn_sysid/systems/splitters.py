"""The cross-validation inside a user's estimator, when a copy is fitted to other rows than the original."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.model_selection import KFold, LeaveOneGroupOut, PredefinedSplit

from ..data.arrays import Ints


def splitters_in(estimator: Any) -> dict[str, Any]:
    """The `cv` parameters, at any depth."""
    return {name: cv for name, cv in estimator.get_params().items() if name.rpartition("__")[2] == "cv"}


def lists_rows(cv: Any) -> bool:
    """Whether `cv` holds row numbers, which mean nothing once a block is held out."""
    return isinstance(cv, PredefinedSplit) or (isinstance(cv, Iterable) and not isinstance(cv, str))


def needs_groups(cv: Any) -> bool:
    if not hasattr(cv, "get_metadata_routing"):
        return False
    return bool(cv.get_metadata_routing().consumes("split", ["groups"]))


def check_splitters(estimator: Any, n_experiments: int) -> None:
    for name, cv in splitters_in(estimator).items():
        if lists_rows(cv):
            raise ValueError(
                f"The {name} of this {type(estimator).__name__} lists row numbers, but its copies are fitted "
                "to other rows. Give a splitter such as KFold(), or fit the model before you wrap it."
            )
        if needs_groups(cv) and n_experiments < 2:
            raise ValueError(
                f"The {type(cv).__name__} in this {type(estimator).__name__} needs groups. Give "
                "fit(X, y, groups=...), or fit the model before you wrap it."
            )


def splits_by_experiment(estimator: Any, experiment: Ints) -> dict[str, Any]:
    """Parameters that put splits in place of each splitter that needs groups, given each row's experiment."""
    return {name: _splits(cv, experiment) for name, cv in splitters_in(estimator).items() if needs_groups(cv)}


def _splits(cv: Any, experiment: Ints) -> Any:
    if len(np.unique(experiment)) < 2:
        return KFold()
    try:
        return list(cv.split(experiment, groups=experiment))
    except ValueError:  # A held-out block took whole experiments, and left fewer than `cv` asks for.
        return list(LeaveOneGroupOut().split(experiment, groups=experiment))
