"""Any scikit-learn regressor as a NARX model."""

from typing import Any

import numpy as np

from ..data.experiments import Experiments
from ..systems.one_step import OneStepSimulator
from ..systems.regression import Regression, fit_regression, is_sklearn_regressor, last_step
from ..systems.structure import Lagged, Structure, lags_by_channel, window
from .base import PointModel, draw_seed

MAX_CELLS = 2 * 10**8  # of the table of lagged values: 1.6 GB


class RegressorNARX(PointModel):
    """A regressor that predicts each output from lagged inputs and outputs, and is fed its own predictions.

    It is trained one step ahead, on the rows that have all their lagged values. Its columns are the lags
    of each input in turn and then those of each output, in rising order.

    Parameters
    ----------
    estimator : scikit-learn regressor or Pipeline
        It is copied, and never changed.
    xlag : int, list of int, or one such list for each input
        An integer means lags 0 to `xlag`; a list gives the lags themselves.
    ylag : int, list of int, or one such list for each output
        An integer means lags 1 to `ylag`. With 0, nothing is fed back (NFIR).
    random_state : int, optional
        Fixes every `random_state` in `estimator` that is ``None``.

    Attributes
    ----------
    estimator_ : object or list
        The fitted copy. A list has one for each output, where they could not be fitted together.

    Examples
    --------
    >>> from scipy.signal import lfilter
    >>> from sklearn.linear_model import LinearRegression
    >>> u = np.random.default_rng(0).normal(size=100)
    >>> y = lfilter([0, 0.3], [1, -0.7], u)
    >>> RegressorNARX(LinearRegression(), xlag=[1], ylag=1).fit(u, y).estimator_.coef_.round(3)
    array([0.3, 0.7])
    """

    def __init__(self, estimator: Any, xlag: Any, ylag: Any, *, random_state: Any = None) -> None:
        self.estimator = estimator
        self.xlag = xlag
        self.ylag = ylag
        self.random_state = random_state

    @property
    def estimator_(self) -> Any:
        self._require_fitted()
        simulator = self.simulator_
        assert isinstance(simulator, OneStepSimulator)
        assert isinstance(simulator.function, Regression)
        return simulator.function.exposed

    def memory_needed(self, n_inputs: int, n_outputs: int) -> int:
        return max(lag for _, lag in self._lagged(n_inputs, n_outputs))

    def _lagged(self, n_inputs: int, n_outputs: int) -> tuple[Lagged, ...]:
        lagged = window(
            lags_by_channel(self.xlag, n_inputs, "xlag", 0) + lags_by_channel(self.ylag, n_outputs, "ylag", 1)
        )
        if not lagged:
            raise ValueError("xlag and ylag leave the model nothing to predict from.")
        return lagged

    def identify(self, data: Experiments, seed: int) -> OneStepSimulator:
        if not is_sklearn_regressor(self.estimator):
            raise TypeError(
                "estimator must be a scikit-learn regressor such as Ridge(), or a Pipeline that ends in one, "
                f"not {self.estimator!r}."
            )
        m, p = data.U.shape[1], data.Y.shape[1]
        shape = Structure(m, p, self._lagged(m, p))
        if len(data) * len(shape.lagged) > MAX_CELLS:
            raise ValueError(
                f"{len(data):,} rows of {len(shape.lagged):,} lagged values are past the limit of "
                f"{MAX_CELLS:,} values. Use fewer lags."
            )
        rows = data.lagged(np.hstack([data.U, data.Y]), shape.channels, shape.lags)
        seed = seed if self.random_state is None else draw_seed(self.random_state)
        regression = fit_regression(self.estimator, rows, data.Y, data.edges, seed, stepwise=shape.order > 0)
        name = type(last_step(self.estimator)).__name__
        return OneStepSimulator(
            regression, shape.lagged, m, p, shape.describe().replace("linear model", name)
        )
