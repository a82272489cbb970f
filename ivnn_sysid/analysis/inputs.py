"""Choose a static network's inputs: redundancy by SVD, and relevance by held-out error."""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..data import Record
from ..data.arrays import Floats, as_columns, check_count, describe_column
from ..data.far_values import refuse_far_in_training
from ..data.record import replaced
from ..network.arguments import as_generator, checked_outputs, refuse_missing_inputs
from ..network.complexity import independent_columns
from ..network.shallow import Network
from ..network.training import location_and_scale, train_network
from ..uncertainty.static.folds import assign_folds

Label = str | int
_EXACT = 0.01  # Errors below this share of an output's deviation differ by the optimiser's luck.
_ROWS_PER_INPUT = 10
_MOST_INPUTS = 50  # The time grows faster than the square of the number of inputs.


@dataclass(frozen=True, repr=False)
class InputSelection:
    """The result of `select_inputs`. An input's label is its name, or its column number if it has none.

    Attributes
    ----------
    selected : list
        The labels of the inputs to keep, the most important first.
    indices : list of int
        Their column numbers, in the same order.
    importance : dict
        For each of them, the held-out error of a refit without it over the error with it. It is NaN for an
        input that moves in one fold only, which cannot be judged and is kept.
    dropped : dict
        For each other input, ``"constant"``, ``"redundant"`` (the others determine it) or ``"unneeded"``
        (it adds nothing to those kept, though it may well be related to ``y``).
    error : tuple of float
        Each output's held-out RMS error with the selected inputs, over its standard deviation. Near 1, the
        network explains nothing and the selection means little.
    """

    selected: list[Label]
    indices: list[int]
    importance: dict[Label, float]
    dropped: dict[Label, str]
    error: tuple[float, ...]

    def __repr__(self) -> str:
        verdicts = {
            label: "keep: moves in one fold only, so it cannot be judged"
            if np.isnan(ratio)
            else f"keep: {ratio:.2f} times the error without it"
            for label, ratio in self.importance.items()
        } | {label: f"drop: {reason}" for label, reason in self.dropped.items()}
        width = max(len(str(label)) for label in verdicts)
        errors = ", ".join(f"{error:.3g}" for error in self.error)
        lines = [f"{label!s:<{width}}  {verdict}" for label, verdict in verdicts.items()]
        return "\n".join([*lines, f"Held-out error over the deviation of y: {errors}"])


def select_inputs(
    X: Any,
    y: Any = None,
    groups: Any = None,
    *,
    hidden: int = 10,
    cv: int = 5,
    tolerance: float = 0.05,
    random_state: Any = None,
) -> InputSelection:
    """Rank the inputs of a static map, and drop those that it does not need.

    SVD with pivoted QR proposes the redundant inputs. It never sees `y`, so they go only if the held-out
    error allows it. The others are then left out in turn, the least used first, under the same test.

    Parameters
    ----------
    X : array-like of shape (n, inputs), or Record
        At most 50 finite inputs, in time order. A DataFrame or a record gives them names.
    y : array-like of shape (n,) or (n, outputs)
        Outputs, with NaN for a missing measurement. An input is kept if any output needs it.
    groups : array-like of shape (n,), optional
        The experiment of each row. With at least `cv` experiments, each is held out whole.
    hidden, cv, random_state
        As in `IntervalNetworkRegressor`.
    tolerance : float
        The share by which all the dropping together may raise an output's held-out RMS error.

    Examples
    --------
    >>> X = np.random.default_rng(0).uniform(-1, 1, (200, 3))
    >>> choice = select_inputs(X, X[:, 0] + 3 * X[:, 2], hidden=2, random_state=0)
    >>> choice.selected, choice.dropped
    ([2, 0], {1: 'unneeded'})
    """
    hidden, cv = check_count(hidden, "hidden", 1), check_count(cv, "cv", 2)
    if not isinstance(tolerance, Real) or not 0 <= float(tolerance) < 1:
        raise ValueError(f"tolerance must be a share from 0 to below 1, such as 0.05, not {tolerance!r}.")
    if isinstance(X, Record):
        if y is not None:
            raise ValueError("X is a Record, which holds its own outputs: leave y out.")
        record = X if groups is None else replaced(X, groups=groups)
    else:
        record = Record(X, y, groups=groups)
    X, Y, folds = _checked_samples(record, cv)
    judge = _Judge(X, Y, folds, hidden, as_generator(random_state))

    moves = location_and_scale(X)[1] > 0
    dropped = dict.fromkeys(np.flatnonzero(~moves).tolist(), "constant")
    fit = judge.train(np.flatnonzero(moves).tolist())
    best = fit.error
    independent = independent_columns(X).tolist()
    learnable = np.all([location_and_scale(X[folds != fold])[1] > 0 for fold in np.unique(folds)], axis=0)
    waiting = [column for column in fit.columns if learnable[column]]
    error_without = {}
    while waiting:
        column = min(waiting, key=lambda c: (c in independent, (judge.freeze(fit, c).error / best).max()))
        waiting.remove(column)
        frozen = judge.freeze(fit, column)
        # A refit can land in a poor minimum. The old networks with the input held still are a second opinion.
        trial = min(judge.train(frozen.columns), frozen, key=lambda fit: (fit.error / best).max())
        if (trial.error <= (1 + tolerance) * best).all():
            dropped[column] = "unneeded" if column in independent else "redundant"
            fit = trial
            best = np.minimum(best, trial.error)
            # An input that seemed needed beside this one may not be, and its importance has changed.
            waiting = [*waiting, *error_without]
            error_without = {}
        else:
            error_without[column] = trial.error

    ratios = {column: float((error / fit.error).max()) for column, error in error_without.items()}
    ranked = sorted(ratios, key=lambda column: -ratios[column]) + [c for c in fit.columns if c not in ratios]
    labels: list[Label] = list(record.input_names or range(X.shape[1]))
    return InputSelection(
        [labels[column] for column in ranked],
        ranked,
        {labels[column]: ratios.get(column, np.nan) for column in ranked},
        {labels[column]: dropped[column] for column in sorted(dropped)},
        tuple(judge.error(fit.networks, fit.columns).tolist()),
    )


@dataclass(frozen=True)
class _Fit:
    """One network for each fold, the columns that they take, and each output's held-out error."""

    networks: list[Network]
    columns: list[int]
    error: Floats


@dataclass(frozen=True)
class _Judge:
    """Cross-fits networks on subsets of the columns."""

    X: Floats
    Y: Floats
    folds: NDArray[np.intp]
    hidden: int
    rng: np.random.Generator

    def train(self, columns: list[int]) -> _Fit:
        networks = [
            train_network(self.X[rows][:, columns], self.Y[rows], self.hidden, "tanh", self.rng, restarts=2)
            for rows in self.folds != np.unique(self.folds)[:, None]
        ]
        return self._scored(networks, columns)

    def freeze(self, fit: _Fit, column: int) -> _Fit:
        """Hold one input at its mean, without training again."""
        place = fit.columns.index(column)
        mean = self.X[:, column].mean()
        networks = [
            replace(network, W1=np.delete(network.W1, place, 1), b1=network.b1 + network.W1[:, place] * mean)
            for network in fit.networks
        ]
        return self._scored(networks, [other for other in fit.columns if other != column])

    def error(self, networks: list[Network], columns: list[int]) -> Floats:
        predicted = np.empty_like(self.Y)
        for fold, network in zip(np.unique(self.folds), networks, strict=True):
            predicted[self.folds == fold] = network(self.X[self.folds == fold][:, columns])
        return np.sqrt(np.nanmean(((predicted - self.Y) / location_and_scale(self.Y)[1]) ** 2, axis=0))

    def _scored(self, networks: list[Network], columns: list[int]) -> _Fit:
        return _Fit(networks, columns, np.hypot(self.error(networks, columns), _EXACT))


def _checked_samples(record: Record, cv: int) -> tuple[Floats, Floats, NDArray[np.intp]]:
    inputs = record.X.shape[1]
    if not 1 <= inputs <= _MOST_INPUTS:
        raise ValueError(f"select_inputs takes 1 to {_MOST_INPUTS} inputs, but X has {inputs}.")
    if not record.n_outputs:
        raise ValueError("select_inputs needs y, to judge which inputs matter.")
    refuse_missing_inputs(record.X, record.input_names)
    Y = checked_outputs(as_columns(record.y, "y"), len(record), record.output_names)
    used = ~np.isnan(Y).all(axis=1)
    X = record.X[used]
    Y = Y[used]
    needed = max(_ROWS_PER_INPUT * inputs, cv)
    if len(X) < needed:
        raise ValueError(f"Judging these inputs needs at least {needed} samples, but y has {len(X)}.")
    if not record.allow_far:
        measured = as_columns(record.y, "y")
        refuse_far_in_training(record.X, measured, record.input_names, record.output_names, dynamic=False)
    folds = assign_folds(X, cv, None if record.groups is None else record.groups[used])
    for output, scale in enumerate(location_and_scale(Y)[1]):
        name = describe_column(output, record.output_names)
        if scale == 0:
            raise ValueError(f"y never moves in {name}, so no input can matter to it.")
        if np.ptp(folds[~np.isnan(Y[:, output])]) == 0:
            raise ValueError(f"All measurements in {name} of y fall in one fold, so none can be held out.")
    return X, Y, folds
