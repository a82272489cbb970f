"""The shallow NARX networks of Rauh and Auer."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..data.arrays import Flags, check_count
from ..data.blocks import validation_rows
from ..data.experiments import Experiments
from ..identify.enlargement import LINEAR_PENALTY, linear_fit
from ..identify.problem import Fit, Problem
from ..identify.training import finish, pole_radius, train
from ..systems.ensemble import free_run_errors
from ..systems.recursion import Mixture
from ..systems.structure import Structure, lags_by_channel, window
from .base import PointModel, draw_seed

MAX_WEIGHTS = 3000
DECAYS = (1000.0, 100.0, 10.0, 1.0)  # prior precisions of the weights; each has its own random start
SMALL_SLOPE = 0.3  # on this scale a tanh unit is nearly linear


class NeuralNARX(PointModel):
    """A NARX model with one hidden layer of tanh units, trained in open loop and then in closed loop.

    The strength of the weight decay is chosen by the free-run error on a quarter of the data.

    Parameters
    ----------
    xlag : int, list of int, or one such list for each input
        An integer means lags 0 to `xlag`; a list gives the lags themselves.
    ylag : int, list of int, or one such list for each output
        An integer means lags 1 to `ylag`. With 0, nothing is fed back (NFIR).
    hidden : int
        The number of hidden units.
    feedback : {"nonlinear", "linear"}
        Whether past outputs pass through the hidden layer (eq. 20) or go round it (eq. 21).
    random_state : int, optional
        Fixes the starting weights.

    Examples
    --------
    >>> from scipy.signal import lfilter
    >>> u = np.random.default_rng(0).uniform(-2, 2, 400)
    >>> y = lfilter([0, 0.3], [1, -0.7], np.tanh(u))
    >>> model = NeuralNARX(xlag=[1], ylag=1, hidden=2, feedback="linear", random_state=0)
    >>> model = model.fit(u[:300], y[:300])
    >>> bool(np.abs(model.predict(u[300:], y_init=y[300:305]) - y[300:]).max() < 0.01)
    True
    """

    def __init__(
        self,
        xlag: Any = 10,
        ylag: Any = 10,
        hidden: int = 7,
        *,
        feedback: str = "nonlinear",
        random_state: Any = None,
    ) -> None:
        self.xlag = xlag
        self.ylag = ylag
        self.hidden = hidden
        self.feedback = feedback
        self.random_state = random_state

    def memory_needed(self, n_inputs: int, n_outputs: int) -> int:
        return self._structure(np.ones(n_inputs, dtype=bool), n_outputs).depth

    def _structure(self, moving: np.ndarray, n_outputs: int) -> Structure:
        if self.feedback not in ("nonlinear", "linear"):
            raise ValueError(f"feedback must be 'nonlinear' or 'linear', not {self.feedback!r}.")
        xlags = lags_by_channel(self.xlag, len(moving), "xlag", 0)
        xlags = [lags for lags, moves in zip(xlags, moving, strict=True) if moves]
        lagged = window(xlags + lags_by_channel(self.ylag, n_outputs, "ylag", 1))
        if not lagged:
            raise ValueError("xlag and ylag leave the model nothing to predict from.")
        seen = len(lagged) if self.feedback == "nonlinear" else sum(map(len, xlags))
        structure = Structure(
            len(xlags), n_outputs, lagged, hidden=check_count(self.hidden, "hidden", 1), seen=seen
        )
        if structure.n_weights > MAX_WEIGHTS:
            raise ValueError(
                f"The network would have {structure.n_weights:,} weights, past the limit of {MAX_WEIGHTS:,}. "
                "Use fewer lags or hidden units."
            )
        return structure

    def identify(self, data: Experiments, seed: int) -> Mixture:
        problem = Problem.of(data)
        structure = self._structure(data.moving_inputs, data.Y.shape[1])
        rng = np.random.default_rng(seed if self.random_state is None else draw_seed(self.random_state))
        # Closed-loop training can steer an unstable network through the noise of its training data. Only
        # rows that it has not seen, in a run from a fresh start, show that.
        checked = validation_rows(data)
        part = replace(problem, data=problem.data.masked(checked))
        with np.errstate(all="ignore"):
            fits = [_trained(part, structure, decay, rng) for decay in DECAYS]
            best = min(fits, key=lambda fit: _restarted_error(part, fit, data, checked))
            refits = (train(problem, best, iterations) for iterations in (30, 3))
            everywhere = np.ones(len(data), dtype=bool)
            final = min(*refits, best, key=lambda fit: _restarted_error(problem, fit, data, everywhere))
            return Mixture.of(finish(problem, final))


def _trained(problem: Problem, structure: Structure, decay: float, rng: np.random.Generator) -> Fit:
    opened = train(problem, replace(_initial(problem, structure, decay, rng), open_loop=True), 20)
    return train(problem, _contracted(problem, opened), 25)


def _restarted_error(problem: Problem, fit: Fit, data: Experiments, rows: Flags) -> float:
    """The standardised sum of squares on `rows`, when the fit is run as a user would run it."""
    errors = free_run_errors(Mixture.of(finish(problem, fit)), data)
    return float(np.nansum((errors[rows] / problem.scale[-errors.shape[1] :]) ** 2))


def _initial(problem: Problem, structure: Structure, decay: float, rng: np.random.Generator) -> Fit:
    """Random units with no effect, and for each output a nearly linear one that carries the ARX model."""
    lagged = len(structure.lagged)
    seen = structure.seen
    p = structure.n_outputs
    linear = linear_fit(problem, Structure(structure.n_inputs, p, structure.lagged)).theta.reshape(p, -1)
    theta = np.zeros(structure.n_weights)
    penalty = np.full(structure.n_weights, decay)
    output_layer, hidden_layer = structure.split(theta)
    output_penalty = structure.split(penalty)[0]
    hidden_layer[:] = rng.normal(size=hidden_layer.shape) / np.r_[np.full(seen, np.sqrt(max(seen, 1))), 1]
    output_layer[:, 0] = linear[:, 0]
    output_layer[:, 1 + seen : 1 + lagged] = linear[:, 1 + seen :]
    for o in range(min(p, structure.hidden)):
        hidden_layer[o] = SMALL_SLOPE * np.r_[linear[o, 1 : 1 + seen], 0]
        output_layer[o, 1 + lagged + o] = 1 / SMALL_SLOPE
    output_penalty[:, : 1 + lagged] = LINEAR_PENALTY
    # The paper's networks have no linear path beside the hidden layer.
    output_penalty[:, 1 : 1 + seen] = np.inf
    output_penalty[:, 1 + lagged : 1 + lagged + min(p, structure.hidden)] = SMALL_SLOPE**2 / 10
    return Fit.begin(problem, structure, theta, penalty)


def _contracted(problem: Problem, fit: Fit) -> Fit:
    """Weaken an unstable linear feedback, which open-loop training can leave, until the run stays bounded."""
    shape = fit.structure
    theta = fit.theta.copy()
    while pole_radius(shape, theta) > 1:
        shape.split(theta)[0][:, 1 + shape.seen : 1 + len(shape.lagged)] *= 0.995 ** shape.lags[shape.seen :]
    return Fit.begin(problem, shape, theta, fit.penalty)
