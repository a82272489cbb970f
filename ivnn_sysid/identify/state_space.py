"""State-space models for all outputs at once: a subspace start, trained on the free run's error."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..data.arrays import Ints
from ..data.blocks import typical_length
from ..systems.structure import Structure, window
from .candidates import ROBUST
from .growth import LINEAR_PENALTY, with_network
from .linear_search import Timing
from .subspace import Subspace
from .training import Fit, Problem, train

ORDERS = (1, 2, 3, 4, 6, 8, 12, 18, 26)
HIGHEST_WITH_NETWORK = 8
HIDDEN = 8
MOST_WEIGHTS = 1000
SAMPLES_A_WEIGHT = 3
SHORT_DELAY = 8  # samples: so much of an apparent dead time may be the lag of a high order
CLEARLY = 0.9  # times the error


class Form(NamedTuple):
    """A network is `observed` if its training starts under the subspace's Kalman gain."""

    order: int
    hidden: int = 0
    observed: bool = False


def shared_delays(timings: Sequence[Timing]) -> Ints:
    """The first lag at which each input may act on any output."""
    delays = np.array([np.where(timing.direct, 0, timing.delays) for timing in timings], dtype=np.int64).min(
        axis=0
    )
    return np.where(delays > SHORT_DELAY, delays - 1, np.minimum(delays, 1))


class StateSpaces:
    """Builds the models of one problem, which share its subspace. Input c acts from lag `delays[c]` on."""

    def __init__(self, problem: Problem, delays: Ints, seed: tuple[int, ...]) -> None:
        self.problem, self.delays, self.seed = problem, delays, seed
        self._linear: dict[int, Fit] = {}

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
        problem, linear = self.problem, self.structure(Form(form.order))
        if not (form.hidden and form.observed) and form.order in self._linear:
            fit = self._linear[form.order]
        else:
            matrices, gain = self.subspace.matrices(form.order)
            fit = Fit.begin(problem, linear, matrices.ravel(), np.full(matrices.size, LINEAR_PENALTY))
            if not form.observed:
                fit = self._linear[form.order] = train(problem, fit, 15 if form.order < 12 else 5)
        if not form.hidden:
            return fit
        fit = with_network(
            problem, fit, form.hidden, linear.lagged, 1.0, np.random.default_rng([*self.seed, *form])
        )
        if form.observed:
            # The observer lets the network learn while the linear part is still wrong, and is then faded out.
            fit = train(problem, train(problem, fit, 15, observer=gain), 15, observer=0.15 * gain)
        else:
            fit = train(problem, fit, 15, rho=0.9, robust=ROBUST)
        return train(problem, fit, 50, robust=ROBUST)


def search(
    affords: Callable[[Form], bool],
    error: Callable[[Form], float],
    orders: Sequence[int] = ORDERS,
    hidden: int = HIDDEN,
) -> dict[Form, float]:
    """Try higher orders for as long as they lower the held-out `error`: linear, and then with a network."""
    errors: dict[Form, float] = {}

    def climb(forms: list[Form], patience: int) -> None:
        found: list[float] = []
        for form in filter(affords, forms):
            found.append(errors.setdefault(form, error(form)))
            if len(found) > patience and min(found[-patience:]) > CLEARLY * min(found[:-patience]):
                break

    climb([Form(order) for order in orders], 3)
    if not errors or not hidden:
        return errors
    # A nonlinear plant often needs more states than its best linear model.
    least = min(form.order for form, found in errors.items() if CLEARLY * found <= min(errors.values()))
    higher = [
        order for order in orders if order >= least and (order <= HIGHEST_WITH_NETWORK or len(orders) == 1)
    ]
    climb([Form(order, hidden) for order in higher[:2]], 1)
    climb([Form(order, hidden, True) for order in higher], 1)
    return errors
