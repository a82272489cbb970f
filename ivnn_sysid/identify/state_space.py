"""State-space models for all outputs at once: a subspace start, trained on the free run's error."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..data.arrays import Floats, Ints
from ..data.blocks import typical_length
from ..systems.structure import Structure, window
from .growth import LINEAR_PENALTY, with_more_units, with_network
from .problem import Fit, Problem
from .subspace import Subspace
from .training import MOST_WEIGHTS, ROBUST, train

ORDERS = (1, 2, 3, 4, 6, 8, 12, 18, 26)
HIGHEST_WITH_NETWORK = 8
HIDDEN = 8
UNITS = (HIDDEN, HIDDEN // 2)
ITERATIONS = 50
SAMPLES_A_WEIGHT = 3
CLEARLY = 0.9  # times the error


class Form(NamedTuple):
    """A network is `observed` if its training starts under the subspace's Kalman gain."""

    order: int
    hidden: int = 0
    observed: bool = False


class StateSpaces:
    """Builds the models of one problem, which share its subspace. Input c acts from lag `delays[c]` on."""

    def __init__(self, problem: Problem, delays: Ints, seed: tuple[int, ...]) -> None:
        self.problem, self.delays, self.seed = problem, delays, seed
        self._built: dict[Form, Fit] = {}

    @cached_property
    def subspace(self) -> Subspace:
        return Subspace.of(self.problem.data, self.delays)

    def structure(self, form: Form) -> Structure:
        m, p = len(self.delays), self.problem.data.Y.shape[1]
        lagged = window([[delay] for delay in self.delays] + [[]] * p + [[1]] * form.order)
        return Structure(
            m, p, lagged, hidden=form.hidden, seen=len(lagged) * bool(form.hidden), latent=form.order
        )

    def affords(self, form: Form) -> bool:
        """A change of the states' basis takes order² of the weights, so those need no data."""
        data, weights = self.problem.data, self.structure(form).n_weights
        enough = SAMPLES_A_WEIGHT * (weights - form.order**2) <= np.count_nonzero(~np.isnan(data.Y))
        room = 8 * form.order <= typical_length(data)
        return bool(enough and room and weights <= MOST_WEIGHTS) and form.order <= self.subspace.highest_order

    def build(self, form: Form) -> Fit:
        if form not in self._built:
            self._built[form] = self._with_network(form) if form.hidden else self._linear(form.order)
        return self._built[form]

    def _start(self, order: int) -> tuple[Fit, Floats]:
        matrices, gain = self.subspace.matrices(order)
        penalty = np.full(matrices.size, LINEAR_PENALTY)
        return Fit.begin(self.problem, self.structure(Form(order)), matrices.ravel(), penalty), gain

    def _linear(self, order: int) -> Fit:
        return train(self.problem, self._start(order)[0], 15 if order < 12 else 5)

    def _with_network(self, form: Form) -> Fit:
        problem, rng = self.problem, np.random.default_rng([*self.seed, *form])
        if form.hidden > HIDDEN:
            fit = self.build(form._replace(hidden=(form.hidden - 1) // HIDDEN * HIDDEN))
            fit = with_more_units(fit, form.hidden - fit.structure.hidden, rng)
        elif form.observed:
            fit, gain = self._start(form.order)
            fit = with_network(problem, replace(fit, noise=None), form.hidden, fit.structure.lagged, 1.0, rng)
            # The observer lets the network learn while the linear part is still wrong, and is then faded out.
            fit = train(problem, train(problem, fit, 15, observer=gain), 15, observer=0.15 * gain)
            fit = fit.with_noise_model() if problem.in_loop else fit
        else:
            fit = self.build(Form(form.order))
            fit = with_network(problem, fit, form.hidden, fit.structure.lagged, 1.0, rng)
            fit = train(problem, fit, 15, rho=0.9, robust=ROBUST)
        return train(problem, fit, ITERATIONS, robust=ROBUST)


def search(
    affords: Callable[[Form], bool],
    error: Callable[[Form], float],
    orders: Sequence[int] = ORDERS,
    hidden: Sequence[int] = UNITS,
    rungs: int = 4,
    observed: bool = True,
) -> dict[Form, float]:
    """Try higher orders for as long as they lower the held-out `error`: linear, and then with a network.

    Networks get `rungs` orders at most, each with the first number of `hidden` units that it affords.
    Their two ways to start fail on different plants, so each has both.
    """
    errors: dict[Form, float] = {}

    def climb(ladder: list[list[Form]], patience: int) -> None:
        found: list[float] = []
        for forms in (forms for forms in ladder if affords(forms[0])):
            errors.update({form: error(form) for form in forms})
            found.append(min(errors[form] for form in forms))
            if len(found) > patience and min(found[-patience:]) > CLEARLY * min(found[:-patience]):
                break

    climb([[Form(order)] for order in orders], 3)
    if not errors or not any(hidden):
        return errors
    # A nonlinear plant often needs more states than its best linear model.
    linear = min(errors.values())
    least = min(form.order for form, found in errors.items() if CLEARLY * found <= linear)
    higher = [order for order in orders if least <= order <= max(HIGHEST_WITH_NETWORK, orders[0])]
    sizes = [(order, next((units for units in hidden if affords(Form(order, units))), 0)) for order in higher]
    ladder = [[Form(*size, start) for start in (False, True)[: 1 + observed]] for size in sizes if size[1]]
    climb(ladder[:rungs] if rungs > 1 else ladder[:3][-1:], 1)
    return errors
