"""State-space models for all outputs at once: a subspace start, trained on the free run's error."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import IntEnum
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from ..data.arrays import Floats, Ints
from ..data.blocks import typical_length
from ..data.experiments import Experiments
from ..systems.ensemble import free_run_errors
from ..systems.recursion import Mixture
from ..systems.structure import Structure, window
from .enlargement import LINEAR_PENALTY, as_blocks, with_more_units, with_network
from .modal import Experiment, Modes, fit_gains, fit_modes
from .problem import Fit, Problem
from .subspace import Subspace, best_past, checked_delays, usual_past
from .training import MOST_WEIGHTS, ROBUST, finish, residuals, train

LOW_ORDERS = (1, 2, 3, 4, 6, 8)  # these are trained with a full state matrix, and may get a network
HIGH_ORDERS = (12, 18, 26, 36, 50, 70)  # these are trained in modal form
HIDDEN = 8
UNITS = (HIDDEN, HIDDEN // 2)  # a network gets the first of these that the data afford
ITERATIONS, MODAL_ITERATIONS = 50, 10
SAMPLES_A_WEIGHT = 3  # at least
CLEARLY = 0.9  # A model is clearly better if its error is under this times the other's.


class Route(IntEnum):
    """How a network is trained. Each route ends in a poor local minimum on some plants."""

    BLOCKS = 0  # as a Hammerstein–Wiener model, which it stays
    RELEASED = 1  # on from that, with every weight free
    OBSERVED = 2  # from the subspace estimate, at first under its Kalman gain


class Form(NamedTuple):
    """The size of a state space, and how its `hidden` units are trained."""

    order: int
    hidden: int = 0
    route: Route = Route.BLOCKS


class StateSpaces:
    """Builds the models of one problem, which share its subspace.

    Input c acts from lag `delays[c]` on, unless the data refute that.
    """

    def __init__(self, problem: Problem, delays: Ints, seed: tuple[int, ...]) -> None:
        self.problem = problem
        self.delays = checked_delays(problem.data, delays, CLEARLY)
        self.seed = seed
        self._built: dict[Form, Fit] = {}

    @cached_property
    def subspace(self) -> Subspace:
        """From the autoregression of `best_past`. Many lightly damped modes need a long one."""
        data = self.problem.data
        past = best_past(data, self.delays)
        return self._usual_subspace if past == usual_past(data) else Subspace.of(data, self.delays, past)

    @cached_property
    def _usual_subspace(self) -> Subspace:
        return Subspace.of(self.problem.data, self.delays, usual_past(self.problem.data))

    def structure(self, form: Form) -> Structure:
        """It reads each input at its delay, no past output, and each state at lag 1."""
        m = len(self.delays)
        p = self.problem.data.Y.shape[1]
        lagged = window([[delay] for delay in self.delays] + [[]] * p + [[1]] * form.order)
        seen = len(lagged) if form.hidden else 0
        return Structure(m, p, lagged, hidden=form.hidden, seen=seen, latent=form.order)

    def affords(self, form: Form) -> bool:
        """Whether the data are enough for this form, and it is small enough to train."""
        data = self.problem.data
        weights = self.structure(form).n_weights
        identifiable = weights - form.order**2  # a change of the states' basis takes order² of them
        is_modal = not form.hidden and form.order > LOW_ORDERS[-1]
        return bool(
            SAMPLES_A_WEIGHT * identifiable <= np.count_nonzero(~np.isnan(data.Y))
            and 8 * form.order <= typical_length(data)
            and (identifiable if is_modal else weights) <= MOST_WEIGHTS
            and form.order <= self.subspace.highest_order
        )

    def build(self, form: Form) -> Fit:
        if form not in self._built:
            self._built[form] = self._with_network(form) if form.hidden else self._linear(form.order)
        return self._built[form]

    def high_orders(self) -> list[int]:
        """The `HIGH_ORDERS` within the subspace, and the one after which its singular values fall most."""
        values = self.subspace.singular_values
        first = LOW_ORDERS[-1] + 1
        if len(values) < first:
            return []
        orders = {min(order, len(values)) for order in HIGH_ORDERS}
        falls = (values[:-1] / values[1:])[first - 1 : HIGH_ORDERS[-1]]
        if len(falls):
            orders.add(first + int(np.argmax(falls)))
        return sorted(orders)

    def untrained_errors(self, order: int, data: Experiments, whole: Problem) -> Floats:
        """The standardised errors through `data` of a linear model that keeps the subspace's poles.

        They cost a small part of `build`, and show what it can reach. In a loop they are those of one step.
        """
        if whole.in_loop:
            fit = self._start(order)[0]
            return residuals(whole, Fit.begin(whole, fit.structure, fit.theta, fit.penalty))
        model = Mixture.of(finish(self.problem, self._modal(order, iterations=0)))
        return free_run_errors(model, data) / whole.scale[-data.Y.shape[1] :]

    def _start(self, order: int) -> tuple[Fit, Floats]:
        """The subspace estimate, and its Kalman gain."""
        # A low order has no use for a long past, whose many weights only add noise to it.
        low = order <= min(LOW_ORDERS[-1], self._usual_subspace.highest_order)
        subspace = self._usual_subspace if low else self.subspace
        matrices, gain = subspace.matrices(order)
        penalty = np.full(matrices.size, LINEAR_PENALTY)
        return Fit.begin(self.problem, self.structure(Form(order)), matrices.ravel(), penalty), gain

    def _linear(self, order: int) -> Fit:
        if order > LOW_ORDERS[-1] and not self.problem.in_loop:
            return self._modal(order, MODAL_ITERATIONS)
        # In a loop, a fit with no noise model is biased. The subspace estimate is not, so it may stand.
        start = self._start(order)[0]
        if start.structure.n_weights > MOST_WEIGHTS:
            return start
        return train(self.problem, start, 15 if order <= LOW_ORDERS[-1] else 5)

    @cached_property
    def _experiments(self) -> dict[int, Experiment]:
        """The experiments that hold measurements, by their number."""
        data = self.problem.data
        inputs = data.lagged(data.U, np.arange(len(self.delays)), self.delays)
        # As in `train`, earlier inputs are taken to equal the first, and their outputs are left out.
        outputs = data.masked(data.age < self.delays.max(initial=0)).Y
        first = data.U[np.arange(len(data)) - data.age]
        inputs = np.column_stack([np.ones(len(data)), np.where(np.isnan(inputs), first, inputs)])
        return {
            number: Experiment(inputs[span], outputs[span])
            for number, span in enumerate(data.spans)
            if not np.isnan(outputs[span]).all()
        }

    def _modal(self, order: int, iterations: int) -> Fit:
        start = self._start(order)[0]
        experiments = list(self._experiments.values())
        modes = Modes.of(start.structure.split(start.theta)[0], order, len(experiments))
        modes = fit_gains(modes, experiments)
        modes = fit_modes(modes, experiments, iterations)
        matrices, starts = modes.standardised(experiments).real_form()
        histories = start.histories.copy()
        histories[list(self._experiments), -order:] = starts
        return replace(start, theta=matrices.ravel(), histories=histories)

    def _with_network(self, form: Form) -> Fit:
        problem = self.problem
        rng = np.random.default_rng([*self.seed, *form])
        if form.hidden > HIDDEN:
            fewer = (form.hidden - 1) // HIDDEN * HIDDEN  # the largest multiple below
            fit = self.build(form._replace(hidden=fewer))
            fit = with_more_units(fit, form.hidden - fit.structure.hidden, rng)
        elif form.route == Route.BLOCKS:
            # An input with only two levels cannot show a curve.
            curved = [channel for channel, u in enumerate(problem.data.U.T) if len(np.unique(u)) > 2]
            fit = with_network(problem, self.build(Form(form.order)), form.hidden, rng)
            fit = train(problem, as_blocks(fit, curved), 15, rho=0.9, robust=ROBUST)
        elif form.route == Route.RELEASED:
            unrestricted = with_network(problem, self.build(Form(form.order)), form.hidden, rng)
            fit = replace(self.build(form._replace(route=Route.BLOCKS)), penalty=unrestricted.penalty)
        else:
            fit, gain = self._start(form.order)
            fit = with_network(problem, replace(fit, noise=None), form.hidden, rng)
            # The observer lets the network learn while the linear part is still wrong, and is then faded out.
            fit = train(problem, fit, 15, observer=gain)
            fit = train(problem, fit, 15, observer=0.15 * gain)
            fit = fit.with_noise_model() if problem.in_loop else fit
        return train(problem, fit, ITERATIONS, robust=ROBUST)


def search(
    affords: Callable[[Form], bool],
    error: Callable[[Form], float],
    untrained_error: Callable[[int], float],
    orders: Sequence[int],
    high_orders: Sequence[int],
    hidden: Sequence[int] = UNITS,
    network_orders: int = 4,
    routes: Sequence[Route] = tuple(Route),
) -> dict[Form, float]:
    """The held-out `error` of each form that was worth training: linear, and then with a network.

    The highest order holds nearly all that the long autoregression knows, so its `untrained_error` shows
    whether a plateau among the low `orders` is the end. Only if it is not are the `high_orders` looked into.

    At most `network_orders` orders get a network. Each has the first number of `hidden` units that it
    affords, and is trained by all the `routes`.
    """
    errors: dict[Form, float] = {}

    @cache
    def untrained(order: int) -> float:
        return float(np.nan_to_num(untrained_error(order), nan=np.inf, posinf=np.inf))

    def try_in_turn(steps: list[list[Form]], patience: int, target: float = np.inf) -> None:
        """Stop after `patience` steps with no clear gain, unless the `target` is clearly better still."""
        found: list[float] = []
        for forms in steps:
            if not affords(forms[0]):
                continue
            errors.update({form: error(form) for form in forms})
            found.append(min(errors[form] for form in forms))
            plateau = len(found) > patience and min(found[-patience:]) > CLEARLY * min(found[:-patience])
            if plateau and CLEARLY * min(found) < target:
                break

    high = [order for order in high_orders if affords(Form(order))]
    # Where the inputs are poor, the highest order fits noise, and the first of the high ones does better.
    attainable = min(map(untrained, high[:1] + high[-1:]), default=np.inf)
    try_in_turn([[Form(order)] for order in orders], patience=3, target=attainable)
    if not errors:
        return errors
    best_low = min(errors.values())
    if attainable < best_low and min(map(untrained, high)) < CLEARLY * best_low:
        errors.update(_descend(high, untrained, error))

    # A network of low order would still miss what only a high order explains: best_low² − best² of the square
    # error. If that alone is over best², the network cannot win.
    if not any(hidden) or best_low > np.sqrt(2) * min(errors.values()):
        return errors
    # A nonlinear plant often needs more states than its best linear model.
    least_order = min(form.order for form, found in errors.items() if CLEARLY * found <= best_low)
    networks = []
    for order in orders:
        if order < least_order:
            continue
        units = next((units for units in hidden if affords(Form(order, units))), 0)
        if units:
            networks.append([Form(order, units, route) for route in routes])
    # If only one order gets a network, it is the highest of the first three.
    try_in_turn(networks[:network_orders] if network_orders > 1 else networks[:3][-1:], patience=1)
    return errors


def _descend(
    orders: list[int], untrained: Callable[[int], float], error: Callable[[Form], float]
) -> dict[Form, float]:
    """Train the lowest order that is near the best `untrained`, and lower ones until one is clearly worse."""
    best = min(map(untrained, orders))
    enough = next(order for order in orders if CLEARLY * untrained(order) <= best)
    errors: dict[Form, float] = {}
    for order in reversed(orders):
        if order > enough:
            continue
        form = Form(order)
        errors[form] = error(form)
        if CLEARLY * errors[form] > min(errors.values()):
            break
    return errors
