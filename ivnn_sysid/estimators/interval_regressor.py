"""The static interval network as a scikit-learn regressor."""

from __future__ import annotations

import os
from typing import Annotated, Any

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted, validate_data

from ..band import Band
from ..data import Record
from ..data.arrays import (
    Flags,
    Floats,
    Names,
    as_columns,
    as_floats,
    check_count,
    check_coverage,
    describe_column,
    names_of,
)
from ..data.blocks import errors_needed
from ..data.channels import same_rate
from ..data.far_values import LEAST_OTHERS, refuse_far, refuse_far_in_training, seen_ranges
from ..data.record import allows_far, check_groups, counted
from ..data.units import require_units
from ..interval.arithmetic import Interval
from ..network.arguments import as_generator, checked_outputs, refuse_missing_inputs
from ..network.layout import Layout
from ..network.shallow import IntervalNetwork, Network, check_activation
from ..network.training import location_and_scale
from ..network.widening import check_solver
from ..storage import save
from ..uncertainty.static.adaptation import Adaptation, steered_band, updated
from ..uncertainty.static.folds import assign_folds
from ..uncertainty.static.model import Settings, StaticModel, fit_static


class IntervalNetworkRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """A static network with interval weights, whose band holds on new data.

    This is section 3.1 of Rauh and Auer (2022): train a network with one hidden layer, then widen its weights
    into the narrowest intervals that enclose the samples. The band is those bounds, stretched until they
    cover errors that the network did not train on, and widened outside the training inputs.

    Parameters
    ----------
    hidden : int or "auto"
        The number of hidden units. "auto" trains 24, and keeps as many as subset selection by SVD needs.
    activation : {"tanh", "relu"}
        Their function.
    coverage : float
        The share of measurements that the band should hold, for each output, with the misses split evenly
        between the sides. 1.0 encloses every training and held-out error.
    cv : int or None
        The number of folds, which are blocks of consecutive rows. None uses training errors alone, as the
        paper does; that band is too narrow on new data if the network overfits.
    symmetric : bool
        Centre every interval on its point weight (eq. 19), and stretch both sides alike.
    solver : {"lp", "hull", "pso"}
        Widen all weights by linear programs (step B3), or only the output bias (step B1). "pso" is step B3
        by the paper's particle swarm: a slow reference, best used with ``cv=None``.
    random_state : int, Generator, RandomState or None
        Seeds the starting weights.

    Attributes
    ----------
    W1_, b1_, W2_, b2_ : Interval
        The interval weights. They take ``X - input_offset_``, and give outputs in the units of ``y``.
    hidden_ : int
        The number of hidden units.
    input_offset_ : ndarray of shape (inputs,)
        The mean input. Interval weights widen away from zero, so without it a change from °C to K would
        matter.
    network_ : Network
        The point network, callable on ``X - input_offset_``.
    interval_network_ : IntervalNetwork
        The four interval weights, callable likewise. With ``cv=None``, its bounds are the band within the
        data.
    n_features_in_, feature_names_in_, output_names_, input_units_, output_units_, dt_
        What `fit` saw. Later input is checked against them.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(-2, 2, (300, 1))
    >>> y = np.sin(X[:, 0]) + rng.normal(0, 0.1, 300)
    >>> model = IntervalNetworkRegressor(hidden=3, random_state=0).fit(X, y)
    >>> band = model.predict_interval([[1.0], [5.0]])
    >>> band.contains(np.sin([1.0, 5.0])), band.extrapolated
    (array([ True,  True]), array([False,  True]))
    """

    model_: StaticModel
    input_offset_: Annotated[Floats, "inputs"]
    feature_names_in_: Any
    output_names_: Names | None
    dt_: float | None
    input_units_: Names | None
    output_units_: Names | None
    _constant_inputs: Annotated[Flags, "inputs"]
    _one_dimensional: bool
    _seen_inputs: Annotated[Floats, "3, inputs"] | None
    _seen_outputs: Annotated[Floats, "3, outputs"] | None
    _adaptation: Adaptation

    def __init__(
        self,
        hidden: int | str = 10,
        *,
        activation: str = "tanh",
        coverage: float = 0.95,
        cv: int | None = 5,
        symmetric: bool = False,
        solver: str = "lp",
        random_state: Any = None,
    ) -> None:
        self.hidden = hidden
        self.activation = activation
        self.coverage = coverage
        self.cv = cv
        self.symmetric = symmetric
        self.solver = solver
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> IntervalNetworkRegressor:
        """Train the network, widen its weights and calibrate the band.

        Parameters
        ----------
        X : array-like of shape (n, inputs), or Record
            Finite inputs.
        y : array-like of shape (n,) or (n, outputs)
            Outputs, with NaN for a missing measurement. Left out when `X` is a record.
        groups : array-like of shape (n,), optional
            The experiment of each row. With at least `cv` experiments, each is held out whole.
        """
        if self.__sklearn_is_fitted__():
            del self.model_  # A refit that fails must not leave the old model under new names.
        settings = self._settings()
        cv = None if self.cv is None else check_count(self.cv, "cv", 2)
        y, output_names = self._outputs(X, y)
        self.dt_ = X.dt if isinstance(X, Record) else None
        self.input_units_ = X.input_units if isinstance(X, Record) else None
        self.output_units_ = X.output_units if isinstance(X, Record) else None
        allow_far = allows_far(X)
        groups = X.groups if isinstance(X, Record) and groups is None else groups
        X = self._checked_inputs(X, reset=True)
        Y = checked_outputs(y, len(X), output_names)
        empty = np.isnan(Y).all(axis=0)
        if empty.any():
            column = describe_column(int(empty.argmax()), output_names)
            raise ValueError(f"y has no measurement in {column}: it is all NaN.")
        if not allow_far:
            refuse_far_in_training(X, Y, _input_names(self), output_names, dynamic=False)
        used = ~np.isnan(Y).all(axis=1)
        groups = None if groups is None else check_groups(groups, len(X))[used]
        X, Y = X[used], Y[used]
        if len(X) < (cv or 2):
            raise ValueError(
                f"cv={cv} needs at least {cv or 2} samples, but y has {counted(len(X), 'sample')}."
            )
        folds = None if cv is None else assign_folds(X, cv, groups)
        for output, measured in enumerate(~np.isnan(Y.T)):
            if folds is not None and np.ptp(folds[measured]) == 0:
                raise ValueError(
                    f"All measurements in {describe_column(output, output_names)} of y fall in one fold, "
                    "so none can be held out. Raise cv, or fit that output on its own."
                )

        self.input_offset_, scale = location_and_scale(X)
        self.output_names_ = output_names
        self._constant_inputs = scale == 0
        self._one_dimensional = y.ndim == 1
        self._seen_inputs, self._seen_outputs = seen_ranges(X), seen_ranges(Y)
        self.model_ = fit_static(self._centered(X), Y, folds, settings, as_generator(self.random_state))
        self._adaptation = Adaptation.neutral(self.model_)
        return self

    def update(
        self, X: Any, y: Any = None, groups: Any = None, *, refit: bool = False
    ) -> IntervalNetworkRegressor:
        """Adapt the band to new measurements (Remark 4). The centre stays as it is.

        With ``coverage=1.0``, old and new samples are all enclosed (step B1). Below that, the band is steered
        so that recent samples are covered at the asked rate, and it narrows again when the errors do.

        Parameters
        ----------
        X, y, groups
            As in `fit`, in time order. Nothing is held out by experiment, so `groups` is only checked.
        refit : bool
            Also repeat step B3 from the present intervals, on old and new samples, and calibrate again.
            Only this changes the interval weights.
        """
        check_is_fitted(self)
        if not isinstance(refit, bool | np.bool_):
            raise ValueError(f"refit must be True or False, not {refit!r}.")
        y, names = self._outputs(X, y)
        Q = self._centered(self._checked_inputs(X, least_others=0))
        Y = checked_outputs(y, len(Q), names)
        if Y.shape[1] != len(self.model_.supports):
            raise ValueError(
                f"y has {counted(Y.shape[1], 'column')}, but fit saw {len(self.model_.supports)}."
            )
        if names and self.output_names_ and names != self.output_names_:
            raise ValueError(f"y has the outputs {names}, but the model was fitted to {self.output_names_}.")
        self._check_outputs(X, Y)
        if groups is not None:
            check_groups(groups, len(Q))
        used = ~np.isnan(Y).all(axis=1)
        if used.any():
            self.model_, self._adaptation = updated(
                self.model_, self._adaptation, Q[used], Y[used], refit, as_generator(self.random_state)
            )
        return self

    def predict(self, X: Any) -> Floats:
        """Return the point network's output, with the dimensions of the ``y`` given to `fit`."""
        check_is_fitted(self)
        return self._like_y(self.model_.network(self._centered(self._checked_inputs(X))))

    def predict_interval(self, X: Any, *, coverage: float | None = None) -> Band:
        """Return the band.

        Parameters
        ----------
        X : array-like of shape (n, inputs), Record or Interval
            For an `Interval`, the band contains the band of every point in each row's box, and its centre is
            the prediction at the box's midpoint.
        coverage : float, optional
            Another rate than the fitted one, without a refit.
        """
        check_is_fitted(self)
        coverage = self.model_.settings.coverage if coverage is None else check_coverage(coverage)
        for output, count in enumerate(self.model_.samples.counts):
            if self.model_.calibration is not None and count < errors_needed(coverage):
                raise ValueError(
                    f"coverage={coverage:g} needs at least {errors_needed(coverage)} samples, but "
                    f"{describe_column(output, self.output_names_)} of y had {count}. Fit on more, "
                    "ask for less, or use coverage=1.0 for the range of the errors seen."
                )
        layout = layout_of(self)
        Q = layout.centered_boxes(X) if isinstance(X, Interval) else layout.centered(self._checked_inputs(X))
        center, bounds, extrapolated = steered_band(self.model_, self._adaptation, Q, coverage)
        return Band(
            center=self._like_y(center),
            lower=self._like_y(bounds.lower.copy()),
            upper=self._like_y(bounds.upper.copy()),
            extrapolated=extrapolated,
            warmup=np.zeros(len(center), dtype=bool),
            nominal_coverage=coverage,
            output_names=self.output_names_,
            dt=X.dt if isinstance(X, Record) and X.dt else self.dt_,
        )

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return R² of the point prediction, averaged over the outputs and skipping NaN in `y`."""
        predicted = as_columns(self.predict(X), "the prediction")
        Y = as_columns(X.y if isinstance(X, Record) and y is None else y, "y")
        if Y.shape != predicted.shape:
            raise ValueError(f"y has shape {Y.shape}, but the prediction has shape {predicted.shape}.")
        self._check_outputs(X if y is None else y, Y)
        weights = np.ones(len(Y)) if sample_weight is None else np.asarray(sample_weight)
        scores = [
            r2_score(Y[rows, output], predicted[rows, output], sample_weight=weights[rows])
            for output, rows in enumerate(~np.isnan(Y.T))
        ]
        return float(np.mean(scores))

    @property
    def network_(self) -> Network:
        check_is_fitted(self)
        return self.model_.network

    @property
    def interval_network_(self) -> IntervalNetwork:
        check_is_fitted(self)
        return self.model_.interval_network

    hidden_ = property(lambda self: len(self.network_.b1))
    W1_ = property(lambda self: self.interval_network_.W1)
    b1_ = property(lambda self: self.interval_network_.b1)
    W2_ = property(lambda self: self.interval_network_.W2)
    b2_ = property(lambda self: self.interval_network_.b2)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, for `ivnn_sysid.load`. It holds the data, but no code."""
        save(self, path)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _settings(self) -> Settings:
        check_activation(self.activation)
        check_solver(self.solver)
        if not isinstance(self.symmetric, bool | np.bool_):
            raise ValueError(f"symmetric must be True or False, not {self.symmetric!r}.")
        if isinstance(self.hidden, str) and self.hidden != "auto":
            raise ValueError(f"hidden must be a whole number or 'auto', not {self.hidden!r}.")
        hidden = None if isinstance(self.hidden, str) else check_count(self.hidden, "hidden", 1)
        return Settings(
            hidden, self.activation, check_coverage(self.coverage), bool(self.symmetric), self.solver
        )

    def _outputs(self, X: Any, y: Any) -> tuple[Floats, Names | None]:
        names = names_of(y)
        if isinstance(X, Record):
            if y is not None:
                raise ValueError("X is a Record, which holds its own outputs: leave y out.")
            y = X.y if X.n_outputs else None
            names = X.output_names
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        return as_floats(y, "y"), names

    def _check_outputs(self, source: Any, Y: Floats) -> None:
        if isinstance(source, Record):
            require_units("y", source.output_units, self.output_units_, self.output_names_)
        if not allows_far(source):
            refuse_far(Y, self._seen_outputs, "y", self.output_names_)

    def _checked_inputs(self, X: Any, reset: bool = False, least_others: int = LEAST_OTHERS) -> Floats:
        given = X
        if isinstance(X, Interval):
            raise TypeError("Only predict_interval takes an Interval. Pass its mid here.")
        if isinstance(X, Record):
            if X.dt and self.dt_ and not same_rate(X.dt, self.dt_):
                raise ValueError(f"X has the sample time {X.dt:g}, but the model was fitted at {self.dt_:g}.")
            X = _named_inputs(X)
        if np.ma.isMaskedArray(X):
            X = as_floats(X, "X")
        X = validate_data(self, X, reset=reset, dtype=np.float64, order="C", ensure_all_finite=False)
        refuse_missing_inputs(X, _input_names(self))
        if isinstance(given, Record):
            require_units("X", given.input_units, self.input_units_, _input_names(self))
        if not reset and not allows_far(given):
            refuse_far(X, self._seen_inputs, "X", _input_names(self), least_others)
        return X

    def _centered(self, X: Floats) -> Floats:
        return layout_of(self).centered(X)

    def _like_y(self, values: Floats) -> Floats:
        return values[:, 0] if self._one_dimensional else values


def layout_of(model: IntervalNetworkRegressor) -> Layout:
    """How the user's columns relate to those of a fitted model's network."""
    return Layout(model.input_offset_, model._constant_inputs, _input_names(model), model._one_dimensional)


def _input_names(model: IntervalNetworkRegressor) -> Names | None:
    return tuple(model.feature_names_in_) if hasattr(model, "feature_names_in_") else None


def _named_inputs(record: Record) -> Any:
    """Give a record's inputs the form in which scikit-learn keeps and checks names."""
    if record.input_names is None:
        return record.X
    import pandas as pd

    return pd.DataFrame(record.X, columns=list(record.input_names))
