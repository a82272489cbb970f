"""Fit a copy of a sysidentpy model to data with gaps and joins, which the library itself cannot take."""

import copy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.base import clone

from ..data.arrays import Floats
from ..data.experiments import Experiments, group_edges, spans_between
from ..systems.structure import Lagged
from .sysidentpy_settings import factors_of, inputs_read, is_a, is_fitted, lag_window, longest_lag
from .sysidentpy_simulators import with_constant

LEAST_ROWS = 10
SEARCH_STRETCH = 40  # samples beyond the lags; MetaMSS tests on a quarter of them


class SearchError(ValueError):
    """No terms could be selected from these data."""


def refit(original: Any, data: Experiments, seed: int) -> Any:
    """A copy of `original`, fitted from a cold start with the settings that it had before its own fit."""
    model = copy.deepcopy(original)
    with _seeded(model, seed), warnings.catch_warnings():
        if is_fitted(original):
            warnings.simplefilter("ignore")  # the user saw them in the original's fit
            _forget_fit(model, data.U.shape[1], seed)
        if is_a(model, "MetaMSS"):
            _search(model, data)
        elif is_a(model, "SimulateNARMAX"):
            _estimate_parameters(model, data)
        else:
            _fit_to_whole_rows(model, data)
    return model


def with_same_terms(fitted: Any, data: Experiments) -> Any:
    """A copy of `fitted` that keeps its terms, with `theta` estimated again."""
    model = copy.deepcopy(fitted)
    with warnings.catch_warnings(action="ignore"):
        _estimate_parameters(model, data)
    return model


@contextmanager
def _seeded(model: Any, seed: int) -> Iterator[None]:
    """MetaMSS, networks and unseeded estimators draw from global generators, which are put back after."""
    if any(is_a(model, name) for name in ("ER", "RMSS", "MetaMSS")) and model.random_state is None:
        model.random_state = seed
    if is_a(model, "ER"):
        from sysidentpy.utils.check_arrays import check_random_state

        model.rng = check_random_state(model.random_state)
    before = np.random.get_state()  # noqa: NPY002
    np.random.seed(seed)  # noqa: NPY002
    try:
        if is_a(model, "NARXNN"):
            import torch

            model.verbose = False  # it would ask for test data
            with torch.random.fork_rng():
                torch.manual_seed(seed)
                yield
        else:
            yield
    finally:
        np.random.set_state(before)  # noqa: NPY002


def _forget_fit(model: Any, n_inputs: int, seed: int) -> None:
    """Undo what a fit leaves in the settings, so that nothing of the held-out block reaches the copy."""
    if is_a(model, "OFRBase") and model.order_selection:
        if model.n_terms == _selected_order(model):
            model.n_terms = None
        else:
            model.order_selection = False  # n_terms was given, and the costly criterion would be ignored
    elif is_a(model, "MetaMSS"):
        # The search overwrites the lags with those of its winner, but its candidates still show them.
        lagged = sorted(set(factors_of(model.regressor_code.ravel(), n_inputs)))
        *xlag, ylag = ([lag for c, lag in lagged if c == channel] or [1] for channel in range(n_inputs + 1))
        model.xlag = xlag if inputs_read(model, n_inputs) > 1 else (xlag or [[1]])[0]
        model.ylag = ylag
    elif is_a(model, "NARX"):
        model.base_estimator = clone(model.base_estimator, safe=False)
    elif is_a(model, "NARXNN"):
        for module in model.net.modules():
            trained = any(weights.requires_grad for weights in module.parameters(recurse=False))
            if trained and not hasattr(module, "reset_parameters"):
                raise ValueError(
                    f"{type(module).__name__} has weights but no reset_parameters(), so copies of the "
                    "network would remember the held-out data. Add that method, or pass the NARXNN unfitted."
                )
        if model.random_state is None:
            model.random_state = seed  # with one, `fit` resets the weights


def _selected_order(model: Any) -> int:
    from sysidentpy.model_structure_selection.ofr_base import get_min_info_value

    if model.info_criteria == "apress":
        return int(np.nanargmin(model.info_values)) + 1
    return int(get_min_info_value(model.info_values))


def _whole_rows(data: Experiments, lagged: tuple[Lagged, ...], depth: int) -> tuple[Floats, Floats]:
    """The lagged signals and targets that are all measured, `depth` or more samples into one experiment."""
    channels, lags = np.array(lagged, dtype=np.int64).reshape(-1, 2).T
    rows = data.lagged(np.hstack([data.U, data.Y]), channels, lags)
    whole = ~np.isnan(np.hstack([rows, data.Y])).any(axis=1) & (data.age >= depth)
    if whole.sum() < LEAST_ROWS:
        raise ValueError(
            f"Only {whole.sum()} samples have a measured output and all of their lagged outputs, and a "
            f"sysidentpy model needs at least {LEAST_ROWS}. IntervalPredictor() fits through such gaps."
        )
    return rows[whole], data.Y[whole]


def _fit_to_whole_rows(model: Any, data: Experiments) -> None:
    """Run the model's own `fit` on the rows that span no gap and no join."""
    n_inputs = data.U.shape[1]
    depth = int(model.max_lag)
    rows, targets = _whole_rows(data, lag_window(model, n_inputs), depth)
    unbroken = len(data.spans) == 1 and not np.isnan(data.Y).any()
    weights = model.fit_params.get("sample_weight") if is_a(model, "NARX") else None
    if weights is not None and np.size(weights) != len(targets):
        del model.fit_params["sample_weight"]  # they belong to other rows
    if unbroken:
        model.fit(X=data.U.copy() if inputs_read(model, n_inputs) else None, y=data.Y.copy())
    else:
        _fit_to_lagged_matrix(model, rows, targets, inputs_read(model, n_inputs))


def _fit_to_lagged_matrix(model: Any, rows: Floats, targets: Floats, n_inputs: int) -> None:
    """The library has no way to leave rows out, so the matrix that it hands to its basis is exchanged.

    That assumes that `fit` uses X for that one matrix alone, and drops its first `max_lag` rows. Hence the
    cap on sysidentpy's version, and a test of each class against a plain `fit`.
    """
    basis = model.basis_function
    dropped = ((int(model.max_lag), 0), (0, 0))
    ours = np.pad(with_constant(rows), dropped)
    exchanged = []

    def expand_our_rows(theirs: Floats, *settings: Any, **options: Any) -> Any:
        del basis.fit  # later calls expand residuals, for the moving-average terms
        exchanged.append(theirs.shape)
        return basis.fit(ours, *settings, **options)

    basis.fit = expand_our_rows
    model.fit(X=np.zeros((len(ours), n_inputs)) if n_inputs else None, y=np.pad(targets, dropped))
    if exchanged != [ours.shape]:
        raise TypeError(
            f"This {type(model).__name__} does not build its regressors as sysidentpy 0.9 does, so it cannot "
            "be fitted round a gap or a held-out block. Use one of that version's own classes."
        )


def _search(model: Any, data: Experiments) -> None:
    """MetaMSS judges terms by a free run, so it searches on the longest unbroken stretch."""
    n_inputs = data.U.shape[1]
    missing = np.isnan(data.Y[:, 0])
    spans = spans_between(np.union1d(data.edges, group_edges(missing, len(data))))
    span = max(spans, key=lambda span: np.count_nonzero(~missing[span]))
    length = span.stop - span.start
    needed = SEARCH_STRETCH + longest_lag(lag_window(model, n_inputs))
    if length < needed:
        raise SearchError(
            f"MetaMSS needs {needed} samples in a row without a gap, and the longest stretch has {length}. "
            "FROLS can use shorter stretches."
        )
    try:
        model.fit(X=data.U[span] if inputs_read(model, n_inputs) else None, y=data.Y[span])
    except ValueError as error:  # its random search at times ends with no term, and then fails in numpy
        raise SearchError(f"MetaMSS failed on these data ({error}). Try another random_state.") from error
    if length < len(data):
        _estimate_parameters(model, data)


def _regressors(model: Any, data: Experiments) -> tuple[Floats, Floats]:
    """The values of the model's selected terms, and the targets."""
    n_inputs = data.U.shape[1]
    basis = model.basis_function
    if not is_a(basis, "Polynomial"):
        rows, targets = _whole_rows(data, lag_window(model, n_inputs), model.max_lag)
        expanded = basis.transform(with_constant(rows), 0, model.ylag, model.xlag, model.model_type)
        return expanded[:, model.pivv[: len(model.theta)]], targets
    terms = [factors_of(code, n_inputs) for code in model.final_model]
    lagged = tuple(sorted({factor for term in terms for factor in term}))
    rows, targets = _whole_rows(data, lagged, model.max_lag)
    return np.column_stack([rows[:, list(map(lagged.index, term))].prod(axis=1) for term in terms]), targets


def _estimate_parameters(model: Any, data: Experiments) -> None:
    psi, targets = _regressors(model, data)
    estimator = model.estimator
    model.theta = estimator.optimize(psi, targets)
    if estimator.unbiased and hasattr(model, "elag"):  # AOLS and ER have no moving-average terms
        model.theta = estimator.unbiased_estimator(
            psi, targets, model.theta, model.elag, model.max_lag, estimator, model.basis_function,
            estimator.uiter,
        )  # fmt: skip
