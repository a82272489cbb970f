"""Equation 25 of Rauh and Auer: a point model of voltage, with the interval correction on power."""

import os
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from ..band import Band
from ..data.channels import as_record
from ..data.record import Record
from ..estimators.interval_regressor import IntervalNetworkRegressor
from ..interval import Interval
from ..predictor import IntervalPredictor
from ..storage import save
from .bounds import with_bounds
from .columns import find_input, require_one_output


class PowerPredictor(BaseEstimator):
    """A band on power in free run: the model's voltage times the current, plus an interval network (eq. 25).

    The network takes the present inputs, and is fitted to the model's held-out errors in power. So, unlike
    `power_band`, its width need not be proportional to the current, and does not depend on the lead time.

    Parameters
    ----------
    model, coverage, cv, random_state
        As in `IntervalPredictor`. The model's output is the voltage.
    current : str or int
        The name or the column of the current among the inputs.
    hidden : int
        The hidden units of the interval network.

    Attributes
    ----------
    voltage_ : IntervalPredictor
    correction_ : IntervalNetworkRegressor

    Examples
    --------
    >>> from ivnn_sysid import NeuralNARX, datasets
    >>> train, test = datasets.make_sofc(n_samples=400, random_state=0)
    >>> model = PowerPredictor(NeuralNARX(1, 1, 2), hidden=2, random_state=0).fit(train)
    >>> model.predict_interval(test, warmup=50).output_names
    ('power',)
    """

    voltage_: IntervalPredictor
    correction_: IntervalNetworkRegressor
    current_column_: int

    def __init__(
        self,
        model: Any = None,
        *,
        current: str | int = "current",
        hidden: int = 7,
        coverage: float = 0.95,
        cv: int | None = 5,
        random_state: Any = None,
    ) -> None:
        self.model = model
        self.current = current
        self.hidden = hidden
        self.coverage = coverage
        self.cv = cv
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Fit to inputs `X` and the measured **voltage** `y`, or to a `Record`."""
        record = as_record(X, y)
        require_one_output(record.n_outputs)
        column = find_input(self.current, "current", record.input_names, record.X.shape[1])
        shared = {"coverage": self.coverage, "cv": self.cv, "random_state": self.random_state}
        voltage = IntervalPredictor(self.model, **shared).fit(record, groups=groups)
        U = voltage.band_model_.data.U
        errors = voltage.band_model_.errors[:, 0]
        lengths = voltage.band_model_.data.lengths  # whole experiments are held out, where there are enough
        runs = np.repeat(np.arange(len(lengths)), lengths) if len(lengths) >= (self.cv or np.inf) else None
        correction = IntervalNetworkRegressor(self.hidden, **shared)
        correction.fit(Record(U, errors * U[:, column], groups=runs, allow_far=True))
        self.voltage_, self.correction_, self.current_column_ = voltage, correction, column
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, for `ivnn_sysid.load`. It holds the data, but no code."""
        save(self, path)

    def predict_interval(
        self,
        X: Any,
        *,
        y_init: Any = None,
        y: Any = None,
        warmup: int | None = None,
        groups: Any = None,
        coverage: float | None = None,
    ) -> Band:
        """The band on power. The arguments are as in `IntervalPredictor`: `y_init` and `y` are voltages.

        A warm-up is required, since the correction knows nothing of an unknown start.
        """
        check_is_fitted(self)
        voltage = self.voltage_.predict_interval(X, y_init=y_init, y=y, warmup=warmup, groups=groups)
        if not voltage.warmup.any():
            raise ValueError(
                "The correction on power does not allow for an unknown start. Give the first voltages, as "
                "y_init or with warmup=n, or use power_band."
            )
        U = self.voltage_.channels_.inputs(X)
        error = self.correction_.predict_interval(Record(U, None, allow_far=True), coverage=coverage)
        amperes = U[:, self.current_column_]
        volts = voltage.center.ravel()
        correction = Interval(*np.where(voltage.warmup, 0.0, [error.lower, error.upper]))
        bounds = Interval(np.nan_to_num(volts)) * amperes + correction
        shape = voltage.center.shape
        return replace(
            with_bounds(voltage, (volts * amperes).reshape(shape), bounds.reshape(shape), "power"),
            extrapolated=(voltage.extrapolated | error.extrapolated) & ~voltage.warmup,
            nominal_coverage=error.nominal_coverage,
        )
