"""A state-space model of any order, linear or with a network."""

from typing import Any

import numpy as np

from ..data.arrays import check_count
from ..data.blocks import validation_rows
from ..data.experiments import Experiments
from ..identify.automatic import ROWS_FOR_TIMING
from ..identify.effort import EFFORTS
from ..identify.feedback import find_loop
from ..identify.linear_search import Timing, acts_at_once, find_timing
from ..identify.problem import Problem
from ..identify.state_space import (
    CLEARLY,
    LOW_ORDERS,
    SAMPLES_A_WEIGHT,
    UNITS,
    Form,
    StateSpaces,
    search,
)
from ..identify.training import MOST_WEIGHTS, finish
from ..identify.trials import new_run_errors
from ..systems.recursion import Mixture
from .base import PointModel, draw_seed


class StateSpaceModel(PointModel):
    """One state space for all outputs, with a layer of tanh units that feeds the states and the outputs.

    It starts from a subspace estimate, and is trained on the error of its free run. Dead times are found
    from the data, and take no part of the order. What is "auto" is chosen on a quarter of the data.

    Parameters
    ----------
    order : int or "auto"
        The number of states. "auto" tries up to 8, with and without a network, and linear models up to 70
        where a long autoregression does better.
    hidden : int or "auto"
        The number of tanh units; 0 for a linear model. "auto" takes 8 if they clearly help, or 4 if the data
        are too few for 8.
    feedback : "auto" or bool
        As in `IntervalPredictor`. The model is always stable or integrating.
    random_state : int, optional
        Fixes the network's starting weights.

    Attributes
    ----------
    order_, hidden_ : int
        What was fitted.

    Examples
    --------
    >>> from scipy.signal import lfilter
    >>> u = np.random.default_rng(0).normal(size=600)
    >>> y = lfilter([0, 0.1], np.convolve([1, -1.6, 0.9], [1, 0.5, 0.8]), u)
    >>> model = StateSpaceModel(order=4, hidden=0).fit(u[:400], y[:400])
    >>> bool(np.abs(model.predict(u[400:], y_init=y[400:420]) - y[400:]).max() < 1e-3)
    True
    """

    def __init__(
        self,
        order: int | str = "auto",
        hidden: int | str = "auto",
        *,
        feedback: bool | str = "auto",
        random_state: Any = None,
    ) -> None:
        self.order = order
        self.hidden = hidden
        self.feedback = feedback
        self.random_state = random_state

    @property
    def order_(self) -> int:
        return int(self.simulator_.members[0].structure.latent)

    @property
    def hidden_(self) -> int:
        return int(self.simulator_.members[0].structure.hidden)

    def memory_needed(self, n_inputs: int, n_outputs: int) -> int:
        if not n_inputs:
            raise ValueError(
                "A StateSpaceModel needs an input. For a series with none, use IntervalPredictor()."
            )
        return _count_or_auto(self.order, "order", 1) or 1

    def identify(self, data: Experiments, seed: int) -> Mixture:
        order = _count_or_auto(self.order, "order", 1)
        hidden = _count_or_auto(self.hidden, "hidden", 0)
        seeds = (seed if self.random_state is None else draw_seed(self.random_state),)
        loop = find_loop(data, self.feedback, None, None)
        problem = Problem.of(data, loop.matters)
        checked = validation_rows(data)
        with np.errstate(all="ignore"):
            outputs = (
                Problem.of(data.output(o), loop.matters).thinned(ROWS_FOR_TIMING)
                for o in range(data.Y.shape[1])
            )
            timings = [find_timing(output, acts_at_once(output, loop.at_once)) for output in outputs]
            delays = Timing.earliest(timings).first_lags
            part, whole = (
                StateSpaces(rows.thinned(EFFORTS["normal"].training), delays, seeds)
                for rows in (problem.without(checked), problem)
            )

            def error(spaces: StateSpaces, form: Form, rows: Any) -> float:
                fit = spaces.build(form)
                return float(
                    np.nansum(np.abs(new_run_errors(data, problem, fit, finish(spaces.problem, fit))[rows]))
                )

            errors = search(
                lambda form: part.affords(form) and whole.affords(form),
                lambda form: error(part, form, checked),
                lambda order: float(np.nansum(np.abs(part.untrained_errors(order, data, problem)[checked]))),
                LOW_ORDERS if order is None else (order,),
                part.high_orders() if order is None and not hidden else (),
                UNITS if hidden is None else (hidden,),
            )
            errors = {form: found for form, found in errors.items() if hidden in (None, form.hidden)}
            if not errors:
                raise ValueError(
                    f"The data are too few or too plain for order={self.order!r} and hidden={self.hidden!r}. "
                    f"A model needs {SAMPLES_A_WEIGHT} samples a weight and long unbroken stretches, and may "
                    f"have {MOST_WEIGHTS:,} weights. Ask for fewer, or use IntervalPredictor()."
                )
            near = [form for form in errors if CLEARLY * errors[form] <= min(errors.values())]
            form = min(near, key=lambda form: (whole.structure(form).n_weights, errors[form]))
            # A network's second fit may end in a worse minimum than its first.
            best = min(whole, part, key=lambda spaces: error(spaces, form, slice(None)))
            return Mixture.of(finish(best.problem, best.build(form)))


def _count_or_auto(value: Any, name: str, least: int) -> int | None:
    if isinstance(value, str) and value != "auto":
        raise ValueError(f"{name} must be a whole number or 'auto', not {value!r}.")
    return None if isinstance(value, str) else check_count(value, name, least)
