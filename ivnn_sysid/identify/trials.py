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
from .training import ROBUST, finish, innovations, pole_radius, residuals, train, with_new_histories

Kind = str | Form  # of model: one of the `RECIPES`, or a state space
# Instrumental-variable candidates, for a log with a reference; and their orders.
BY_REFERENCE: dict[Kind, int] = {"first order, by reference": 1, "second order, by reference": 2}
LONGEST_RESPONSE = 20_000
# With so many independent errors and outputs for each weight, a fit can hardly learn any row by heart.
ERRORS_A_WEIGHT, OUTPUTS_A_WEIGHT = 4, 2
MOST_NETWORKS = 4  # of the state spaces that stay in the race: more are much alike
REFITTING = 8  # iterations, for a fit that goes on from another


def _error_size(errors: Floats) -> float:
    """The geometric mean over the outputs of Σ |error|."""
    sizes = np.nansum(np.abs(errors), axis=0)
    return float(np.exp(np.mean(np.log(sizes + 1e-300))))


@dataclass(frozen=True)
class Trial:
    """One candidate, fitted on one fold. Errors are those of a free run, or in a loop those of one step."""

    fit: Fit
    recursion: Recursion
    errors: Floats  # (held-out rows, outputs); all inf if the run diverged
    training_error: Floats  # each output's mean absolute error in training
    rerun_error: float  # that on the training rows in a run through all the data, which may go otherwise
    measurements: int  # in training
    relative_length: float  # of a typical experiment, in the model's response times
    well_determined: bool  # It is a network, and has far more independent data than weights.

    @property
    def held_out_error(self) -> float:
        return _error_size(self.errors)

    @property
    def work(self) -> float:
        """What another fold costs, as in `Effort`. A network that must begin anew costs most."""
        structure = self.fit.structure
        begins_anew = structure.hidden and not self.well_determined
        return self.measurements * structure.n_weights**2 * (1.0 if begins_anew else 0.2)


@dataclass(frozen=True)
class FoldFitter:
    """Fits candidates to some outputs' `data`, standardised as `whole`, without the rows `held_out`."""

    data: Experiments
    whole: Problem
    held_out: Flags
    timing: Timing
    effort: Effort
    seed: tuple[int, ...]
    instrumented: Floats | None = None  # the reference's share of the inputs, standardised
    final: bool = False  # past the screening

    def for_finals(self) -> "FoldFitter":
        """With more rows, if the screening has left some out."""
        return replace(self, final=True) if self._rows(final=True) > self._rows(final=False) else self

    def _rows(self, final: bool) -> int:
        """How many measured rows to train on: all, unless that is a quarter over the effort's limit."""
        available = np.count_nonzero(~self.held_out & self.data.measured)
        limit = self.effort.training if final else self.effort.screening
        # The work grows with the outputs that share a model, and so does what each row tells of it.
        most = int(limit / self.data.Y.shape[1] ** 0.5)
        return int(available) if available < 1.25 * most else most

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
        fixed_plant = replace(plant, penalty=np.full(len(plant.theta), np.inf))
        return train(self.problem, fixed_plant, REFITTING)

    def search(self) -> dict[Kind, Trial]:
        """The state spaces that are worth a try."""
        trials: dict[Form, Trial] = {}

        def error(form: Form) -> float:
            trials[form] = self._judge(self.spaces.build(form))
            return trials[form].held_out_error

        def untrained_error(order: int) -> float:
            errors = self.spaces.untrained_errors(order, self.data, self.whole)
            return _error_size(errors[self.held_out])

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
        networks = [form for form in trials if form.hidden]
        networks.sort(key=lambda form: trials[form].held_out_error)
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
                if not grown.held_out_error < CLEARLY * best.held_out_error:
                    break
                best = grown
        return replace(best, well_determined=True)

    def _go_on(self, earlier: Trial, iterations: int) -> Trial:
        with np.errstate(all="ignore"):
            start = with_new_histories(self.problem, earlier.fit)
            return self._judge(train(self.problem, start, iterations, robust=ROBUST))

    def _determines(self, training_errors: Floats, weights: int) -> bool:
        """Whether the final fit will have enough independent errors and outputs for each of its `weights`."""
        rows_a_weight = max(
            ERRORS_A_WEIGHT * correlation_time(training_errors),
            OUTPUTS_A_WEIGHT * correlation_time(self.problem.data.Y),
        )
        count = np.count_nonzero(np.isfinite(training_errors))
        final_count = count * self._rows(final=True) / self._rows(self.final)
        return bool(final_count > rows_a_weight * weights)

    def _judge(self, fit: Fit) -> Trial:
        recursion = finish(self.problem, fit)
        errors = new_run_errors(self.data, self.whole, fit, recursion)
        training_errors = residuals(self.problem, fit if self.whole.in_loop else replace(fit, noise=None))
        is_network = fit.structure.hidden > 0
        return Trial(
            fit=fit,
            recursion=recursion,
            errors=np.where(np.isinf(errors).any(), np.inf, errors[self.held_out]),
            training_error=np.nanmean(np.abs(training_errors), axis=0),
            rerun_error=float(np.nanmean(np.abs(errors[~self.held_out]))),
            measurements=int(np.count_nonzero(~np.isnan(training_errors))),
            relative_length=self._relative_length(fit, recursion),
            well_determined=is_network and self._determines(training_errors, fit.structure.n_weights),
        )

    def _relative_length(self, fit: Fit, recursion: Recursion) -> float:
        data = self.data
        length = min(typical_length(data), LONGEST_RESPONSE)
        model = RefittedModel.alone(Mixture.of(recursion), data)
        time = response_time(model, data.usual_inputs, length)
        # A slow mode can hardly show in a start, and yet take the steady state anywhere.
        has_slow_mode = min(pole_radius(fit.structure, fit.theta), 1) ** length > 0.01
        if has_slow_mode and time < length and creeps(model, evenly_spaced(data.U, 3), length):
            return 1.0
        return length / time


def new_run_errors(data: Experiments, whole: Problem, fit: Fit, recursion: Recursion) -> Floats:
    """The standardised errors that judge a fit: of a free run through `data`, or in a loop of one step."""
    if whole.in_loop:
        return innovations(whole, with_new_histories(whole, fit))
    return free_run_errors(Mixture.of(recursion), data) / whole.scale[-data.Y.shape[1] :]
