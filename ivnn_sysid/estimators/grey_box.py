"""The grey boxes of Rogers et al.: physics first, and a Gaussian process for the rest."""

from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from ..data.arrays import Floats
from ..data.channels import Channels
from ..data.experiments import Experiments
from ..identify.gaussian_search import Settings
from ..identify.physics.grey_box import GreyBoxSimulator, add_process
from ..identify.physics.white_box import WhiteBoxSimulator
from .base import PointModel, draw_seed
from .white_box import WhiteBox

MODES = ("inputs", "residual")


class GreyBox(PointModel):
    """A `WhiteBox`, corrected by a Gaussian process NARX model.

    The white box's output is the process's prior mean, so the process has only the residual to learn.

    Parameters
    ----------
    white_box : WhiteBox
        A fitted one is kept. An unfitted one is copied and fitted. scikit-learn's `clone` drops a fit,
        unless it is in a `FrozenEstimator`.
    mode : {"inputs", "residual"}
        With "residual" (type A), the process sees past inputs and residuals. With "inputs" (type B), it
        also sees the white box's outputs and hidden states.
    xlag, ylag, kernel
        As for `GaussianProcessNARX`; `ylag` counts past residuals.
    random_state : int, optional
        Fixes the fit of a white box that has no `random_state` of its own.

    Attributes
    ----------
    white_box_ : WhiteBox
        The fitted white box.

    Examples
    --------
    >>> import control
    >>> from scipy.signal import lfilter
    >>> u = np.repeat(np.random.default_rng(0).uniform(-1, 1, 40), 10)
    >>> level = lfilter([0, 0.2], [1, -0.8], u)
    >>> y = level + 0.3 * level**2  # the equations leave out this sensor
    >>> def update(t, x, u, params):
    ...     return x + params["k"] * (u - x)
    >>> lag = control.nlsys(update, states=1, inputs=1, params={"k": 0.5}, dt=1)
    >>> grey = GreyBox(WhiteBox(lag, {"k": (0.01, 1)}), random_state=0).fit(u[:300], y[:300])
    >>> bool(grey.score(u[300:], y[300:]) > 0.999 > grey.white_box_.score(u[300:], y[300:]))
    True
    """

    white_box_: WhiteBox

    def __init__(
        self, white_box: Any, mode: str = "inputs", *, xlag: Any = None, ylag: Any = None,
        kernel: str = "auto", random_state: Any = None,
    ) -> None:  # fmt: skip
        self.white_box = white_box
        self.mode = mode
        self.xlag = xlag
        self.ylag = ylag
        self.kernel = kernel
        self.random_state = random_state

    def sample_time(self) -> float | None:
        white = self._white()
        return white.channels_.dt if white.__sklearn_is_fitted__() else white.sample_time()

    def check_channels(self, channels: Channels) -> None:
        self._white().check_channels(channels)

    def memory_needed(self, n_inputs: int, n_outputs: int) -> int:
        white = self._white()
        states = white.memory_needed(n_inputs, n_outputs)
        seen = n_outputs + states if self.mode == "inputs" else 0
        return max(
            states, Settings(self.xlag, self.ylag, self.kernel, seen).memory_needed(n_inputs, n_outputs)
        )

    def identify(self, data: Experiments, seed: int) -> GreyBoxSimulator:
        seed = seed if self.random_state is None else draw_seed(self.random_state)
        return self._around(self._white().identify(data, seed), data)

    def identify_around_kept(self, channels: Channels, data: Experiments) -> GreyBoxSimulator | None:
        white = self._white()
        if not white.__sklearn_is_fitted__():
            return None
        record = channels.record(data)
        white.channels_.inputs(record)
        white.channels_.outputs(record)
        return self._around(white.simulator_, data)

    def adopt(self, simulator: Any, channels: Channels, data: Experiments) -> Self:
        white = self._white()
        kept = white.__sklearn_is_fitted__() and white.simulator_ is simulator.white
        self.white_box_ = white if kept else clone(white).adopt(simulator.white, channels, data)
        return super().adopt(simulator, channels, data)

    def predict(
        self, X: Any, *, y_init: Any = None, y: Any = None, warmup: int | None = None,
        horizon: int | None = None, steps: int | None = None, groups: Any = None,
    ) -> Floats:  # fmt: skip
        """Predict the outputs, with the arguments of every point model.

        With ``horizon=1``, the white box runs free after its warm-up, and the measured residuals are the
        process's lagged values.
        """
        predicted = super().predict(
            X, y_init=y_init, y=y, warmup=warmup, horizon=horizon, steps=steps, groups=groups
        )
        query = self._query(X, y_init, y, warmup, horizon, steps, groups)
        if query.horizon != 1:
            return predicted
        center = predicted.reshape(query.Y.shape)
        warmup = self.forecaster_.warmup
        for span in query.spans:
            measured = np.flatnonzero(~np.isnan(query.Y[span]).all(axis=1))
            rows = slice(span.start + int(measured.min(initial=len(center))), span.stop)
            if rows.stop - rows.start > warmup:
                center[rows][warmup:] = self.simulator_.one_step(query.U[rows], query.Y[rows], warmup)
                self.forecaster_.ensemble.refuse_divergence(center[rows], rows.start)
        return self.channels_.shaped(center)

    def _around(self, white: WhiteBoxSimulator, data: Experiments) -> GreyBoxSimulator:
        return add_process(white, Settings(self.xlag, self.ylag, self.kernel), self.mode == "inputs", data)

    def _white(self) -> WhiteBox:
        """The white box, once the arguments are checked."""
        white = self.white_box.estimator if isinstance(self.white_box, FrozenEstimator) else self.white_box
        if not isinstance(white, WhiteBox):
            raise TypeError(f"white_box must be a WhiteBox(system, bounds), not a {type(white).__name__}.")
        if self.mode not in MODES:
            raise ValueError(f"mode must be 'inputs' (type B) or 'residual' (type A), not {self.mode!r}.")
        return white
