"""The black box of Rogers et al.: a Gaussian process on lagged inputs and outputs."""

from typing import Any

import numpy as np
from scipy.stats import norm

from ..data.arrays import Floats
from ..data.experiments import Experiments
from ..data.query import Query
from ..identify.gaussian_search import Settings, identify_gaussian
from ..systems.gaussian import GaussianSimulator
from .base import PointModel


class GaussianProcessNARX(PointModel):
    """A NARX model whose function is a Gaussian process, one for each output.

    What is not given is chosen by held-out errors on the training data, in free run and one step ahead.
    Past 1,200 rows the process is projected on 400 inducing points. Nothing in the fit is random.

    Parameters
    ----------
    xlag : int, list of int, or one such list for each input, optional
        An integer means lags 0 to `xlag`; a list gives the lags themselves.
    ylag : int, list of int, or one such list for each output, optional
        An integer means lags 1 to `ylag`. With 0, nothing is fed back (NFIR).
    kernel : {"auto", "linear", "matern", "rbf"}
        The last two are added to a linear kernel. "auto" chooses between "linear" and "matern".
    random_state : int, optional
        Has no effect. Every point model takes it.

    Examples
    --------
    >>> from scipy.signal import lfilter
    >>> rng = np.random.default_rng(0)
    >>> u = rng.uniform(-2, 2, 400)
    >>> y = lfilter([1], [1, -0.8], np.r_[0, np.tanh(u[:-1])] + 0.1 * rng.normal(size=400))
    >>> model = GaussianProcessNARX().fit(u[:300], y[:300])
    >>> mean, std = model.predict(u[300:], y_init=y[300:320], return_std=True)
    >>> print(f"{std[20]:.1f} after one step, {std[-1]:.1f} after 80")
    0.1 after one step, 0.2 after 80
    """

    def __init__(
        self, xlag: Any = None, ylag: Any = None, *, kernel: str = "auto", random_state: Any = None
    ) -> None:
        self.xlag = xlag
        self.ylag = ylag
        self.kernel = kernel
        self.random_state = random_state

    def memory_needed(self, n_inputs: int, n_outputs: int) -> int:
        return Settings(self.xlag, self.ylag, self.kernel).memory_needed(n_inputs, n_outputs)

    def identify(self, data: Experiments, seed: int) -> GaussianSimulator:
        return identify_gaussian(Settings(self.xlag, self.ylag, self.kernel), data)

    def predict(
        self, X: Any, *, y_init: Any = None, y: Any = None, warmup: int | None = None,
        horizon: int | None = None, steps: int | None = None, groups: Any = None, return_std: bool = False,
    ) -> Any:  # fmt: skip
        """Predict the outputs, with the arguments of every point model.

        With ``horizon=1``, the measured outputs are the process's lagged values.

        With `return_std`, also return the standard deviation of each measurement under the process: noise
        included, propagated through the feedback, and 0 on the rows that repeat given outputs. It holds
        only as far as the model does. For a band with measured coverage, use `IntervalPredictor`.
        """
        query = self._query(X, y_init, y, warmup, horizon, steps, groups)
        if return_std:
            _require_known_start(query)
        if query.horizon == 1:
            center = self._one_step(query)
        else:
            center = super().predict(
                X, y_init=y_init, y=y, warmup=warmup, horizon=horizon, steps=steps, groups=groups
            )
            center = center.reshape(len(query.U), -1)
        shaped = self.channels_.shaped
        return (shaped(center), shaped(self._deviations(query, center))) if return_std else shaped(center)

    def log_likelihood(
        self, X: Any, y: Any = None, *, warmup: int | None = None, horizon: int | None = None,
        groups: Any = None,
    ) -> float:  # fmt: skip
        """The mean log density of each measurement under its own prediction; higher is better.

        Give ``warmup=n`` for a free run, or ``horizon=1``. Given and missing outputs are left out.
        """
        if warmup is None and horizon is None:
            raise ValueError("log_likelihood needs warmup=n for a free run, or horizon=1.")
        Y = self._query(X, None, y, warmup, horizon, None, groups).Y
        predicted = self.predict(X, y=y, warmup=warmup, horizon=horizon, groups=groups, return_std=True)
        mean, std = (values.reshape(Y.shape) for values in predicted)
        scored = ~np.isnan(Y) & (std > 0)
        if not scored.any():
            raise ValueError("y has no measurement after the warm-up, so there is nothing to score.")
        return float(np.mean(norm.logpdf(Y[scored], mean[scored], std[scored])))

    def _one_step(self, query: Query) -> Floats:
        center = np.empty(query.Y.shape)
        for span in query.spans:
            U = query.U[span]
            Y = query.Y[span].copy()
            if np.isnan(Y[0]).all():
                Y[0] = super().predict(U[:1]).ravel()
            center[span] = self.simulator_.one_step(U, Y)
            center[span.start] = np.where(np.isnan(Y[0]), center[span.start], Y[0])
            self.forecaster_.ensemble.refuse_divergence(center[span], span.start)
        return center

    def _deviations(self, query: Query, center: Floats) -> Floats:
        std = np.empty(center.shape)
        for span in query.spans:
            given = query.Y[span][: None if query.horizon else query.warmup]
            measured = np.zeros(center[span].shape, dtype=bool)
            measured[: len(given)] = ~np.isnan(given)
            path = center[span].copy()
            path[measured] = given[~np.isnan(given)]
            std[span] = self.simulator_.deviations(query.U[span], path, measured)
            std[span][: query.horizon or query.warmup] = 0.0
        return std


def _require_known_start(query: Query) -> None:
    if query.horizon not in (None, 1):
        raise ValueError(
            f"return_std is for horizon=1 or a free run, not horizon={query.horizon}. IntervalPredictor "
            "gives a band at any horizon."
        )
    given = query.horizon or query.warmup
    if any(np.isnan(query.Y[span][:given]).all(axis=0).any() for span in query.spans):
        raise ValueError(
            "return_std needs each output measured at the start of each experiment, since the process has "
            "no variance for an unknown start. Give y_init, or use IntervalPredictor."
        )
