"""Fit one candidate with a block held out, and judge it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..data.arrays import Flags, Floats
from ..data.blocks import typical_length
from ..data.experiments import Experiments, evenly_spaced
from ..numerics.statistics import correlation_time
from ..systems.ensemble import RefittedModel, free_run_errors
from ..systems.recursion import Mixture, Recursion
from ..systems.stability import creeps, response_time
from .candidates import RECIPES, Builder
from .effort import Effort
from .enlargement import with_more_units
from .linear_search import Timing
from .problem import Fit, Problem
from .state_space import CLEARLY, HIDDEN, ITERATIONS, LOW_ORDERS, Form, Route, StateSpaces, search
from .training import ROBUST, finish, innovations, moved, pole_radius, residuals, train

Kind = str | Form  # of model: one of the `RECIPES`, or a state space
BY_REFERENCE: dict[Kind, int] = {"first order, by reference": 1, "second order, by reference": 2}
LONGEST_RESPONSE = 20_000
# With so many independent errors and outputs for each weight, a fit can hardly learn any row by heart.
ERRORS_A_WEIGHT, OUTPUTS_A_WEIGHT = 4, 2
MOST_NETWORKS = 4  # of the state spaces that stay in the race: more are much alike
REFITTING = 8  # iterations


def _geometric_mean(sizes: Floats) -> float:
    return float(np.exp(np.mean(np.log(sizes + 1e-300))))


@dataclass(frozen=True)
class Trial:
    """`errors` (held-out rows, outputs) are those of a free run, or in a loop those of one step.

    `trained` is their mean size in training, on so many `rows`, and `rerun` on those rows in a run through
    all the data, which may take another turn. A typical experiment lasts `spans` of the response
    time. A network is `well_determined` if the data hold far more than its weights can.
    """

    fit: Fit
    recursion: Recursion
    errors: Floats
    trained: Floats
    rerun: float
    rows: int
    spans: float
    well_determined: bool

    @property
    def size(self) -> float:
        """Of the held-out errors, as a geometric mean over the outputs."""
        return _geometric_mean(np.nansum(np.abs(self.errors), axis=0))

    @property
    def work(self) -> float:
        """What another fold costs, as in `Effort`."""
        shape = self.fit.structure
        return self.rows * shape.n_weights**2 * (1.0 if shape.hidden and not self.well_determined else 0.2)


@dataclass(frozen=True)
class FoldFitter:
    """Some outputs' `data`, standardised as `whole`, with the rows `held_out`."""

    data: Experiments
    whole: Problem
    held_out: Flags
    timing: Timing
    effort: Effort
    seed: tuple[int, ...]
    instrumented: Floats | None = None  # the reference's share of the inputs, standardised
    final: bool = False

    def for_finals(self) -> "FoldFitter":
        """With more rows, if the screening has left some out."""
        return replace(self, final=True) if self._rows(True) > self._rows(False) else self

    def _rows(self, final: bool) -> int:
        """The work grows with the outputs that share a model, and so does what each row tells of it."""
        there = np.count_nonzero(~self.held_out & self.data.measured)
        most = int((self.effort.training if final else self.effort.screening) / self.data.Y.shape[1] ** 0.5)
        return int(there) if there < 1.25 * most else most

    @cached_property
    def problem(self) -> Problem:
        return self.whole.without(self.held_out).thinned(self._rows(self.final))

    @cached_property
    def builder(self) -> Builder:
        return Builder(self.problem, self.timing, self.seed)

    @cached_property
    def spaces(self) -> StateSpaces:
        return StateSpaces(self.problem, self.timing.first_lags, self.seed)

    def attempt(self, kind: Kind, earlier: Trial | None = None) -> Trial | None:
        """Train the kind from the start, or on from its `earlier` trial."""
        if earlier is not None:
            return self._go_on(earlier, REFITTING)
        with np.errstate(all="ignore"):  # a candidate may diverge; it then gets no weight
            if kind in BY_REFERENCE:
                fit = self._by_reference(BY_REFERENCE[kind])
            elif isinstance(kind, str):
                fit = RECIPES[kind].build(self.builder)
            elif kind.order <= self.spaces.subspace.highest_order:
                fit = self.spaces.build(kind)
            else:
                return None
            return self._judge(fit)

    def _by_reference(self, order: int) -> Fit:
        """Fit the plant to the instrumented inputs, and then only its noise model to the real ones."""
        assert self.instrumented is not None
        whole = replace(self.whole, data=replace(self.whole.data, U=self.instrumented))
        plant = replace(self, whole=whole).builder.linear(order)
        return train(self.problem, replace(plant, penalty=np.full(len(plant.theta), np.inf)), REFITTING)

    def search(self) -> dict[Kind, Trial]:
        """The state spaces that are worth a try."""
        trials: dict[Form, Trial] = {}

        def error(form: Form) -> float:
            trials[form] = self._judge(self.spaces.build(form))
            return trials[form].size

        def untrained_error(order: int) -> float:
            errors = self.spaces.untrained_errors(order, self.data, self.whole)
            return _geometric_mean(np.nansum(np.abs(errors[self.held_out]), axis=0))

        def affords(form: Form) -> bool:
            small = not form.hidden or self.spaces.structure(form).n_weights <= self.effort.weights
            return small and self.spaces.affords(form)

        with np.errstate(all="ignore"):
            search(
                affords,
                error,
                untrained_error,
                LOW_ORDERS,
                self.spaces.high_orders(),
                network_orders=self.effort.network_orders,
                routes=tuple(Route) if self.effort.every_kind else (Route.BLOCKS, Route.RELEASED),
            )
        networks = sorted((form for form in trials if form.hidden), key=lambda form: trials[form].size)
        return {form: trial for form, trial in trials.items() if form not in networks[MOST_NETWORKS:]}

    def refine(self, trial: Trial) -> Trial:
        """Train a well-determined network on, and add units while they clearly lower its held-out error."""
        patient = replace(self, whole=replace(self.whole, patience=self.effort.refining))
        rng = np.random.default_rng(self.seed)
        best = patient._go_on(trial, 2 * REFITTING)
        with np.errstate(all="ignore"):
            while best.fit.structure.hidden + HIDDEN <= self.effort.units:
                fit = with_more_units(best.fit, HIDDEN, rng)
                if fit.structure.n_weights > self.effort.weights:
                    break
                grown = self._judge(train(patient.problem, fit, ITERATIONS, robust=ROBUST))
                if not grown.size < CLEARLY * best.size:
                    break
                best = grown
        return replace(best, well_determined=True)

    def _go_on(self, earlier: Trial, iterations: int) -> Trial:
        with np.errstate(all="ignore"):
            return self._judge(
                train(self.problem, moved(self.problem, earlier.fit), iterations, robust=ROBUST)
            )

    def _determines(self, left: Floats, weights: int) -> bool:
        """`left` are a network's residuals in training."""
        Y = self.problem.data.Y
        slowness = max(ERRORS_A_WEIGHT * correlation_time(left), OUTPUTS_A_WEIGHT * correlation_time(Y))
        count = np.count_nonzero(np.isfinite(left)) * self._rows(final=True) / self._rows(self.final)
        return bool(count > slowness * weights)

    def _judge(self, fit: Fit) -> Trial:
        data = self.data
        recursion = finish(self.problem, fit)
        length = min(typical_length(self.data), LONGEST_RESPONSE)
        model = Mixture.of(recursion)
        errors = new_run_errors(data, self.whole, fit, recursion)
        alone = RefittedModel.alone(model, data)
        time = response_time(alone, data.usual_inputs, length)
        # A slow mode can hardly show in a start, and yet take the steady state anywhere.
        if min(pole_radius(fit.structure, fit.theta), 1) ** length > 0.01 and time < length:
            time = length if creeps(alone, evenly_spaced(data.U, 3), length) else time
        left = residuals(self.problem, fit if self.whole.in_loop else replace(fit, noise=None))
        return Trial(
            fit,
            recursion,
            np.where(np.isinf(errors).any(), np.inf, errors[self.held_out]),
            np.nanmean(np.abs(left), axis=0),
            float(np.nanmean(np.abs(errors[~self.held_out]))),
            int(np.count_nonzero(~np.isnan(left))),
            length / time,
            bool(fit.structure.hidden) and self._determines(left, fit.structure.n_weights),
        )


def new_run_errors(data: Experiments, whole: Problem, fit: Fit, recursion: Recursion) -> Floats:
    """The standardised errors that judge a fit: of a free run through `data`, or in a loop of one step."""
    if whole.in_loop:
        return innovations(whole, moved(whole, fit))
    return free_run_errors(Mixture.of(recursion), data) / whole.scale[-data.Y.shape[1] :]
