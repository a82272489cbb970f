"""The one pass over (state, U, Y): run the ensemble, and let the error process take in what was measured.

The exports record this same code, with symbols for the state and for one row of inputs.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Literal

import numpy as np

from ..data.arrays import Flags, Floats
from ..data.experiments import fill_gaps
from ..network.shallow import Network
from ..numerics.branch_free import also_on_symbols, flushed, select
from ..numerics.compiling import compiled
from ..numerics.kalman import Belief
from ..systems.ensemble import Ensemble
from ..systems.stability import Stability, come_to_rest, steady_states
from .error_process import ErrorProcess
from .support import Support
from .window import Window

GROWTH_TIMES = 2  # e-folds of an unstable model's growth, after which its run starts anew
SHORTEST_RUN = 4  # rows between such starts
RESOLUTION = 0.1  # of the error one step ahead
GAP_COLUMN = -1  # of the support's effects

# The centre that a free run shows:
#   "middle"            the band's middle, which includes the error that the warm-up predicts
#   "model"             the model's own simulation
#   "corrected model"   that simulation plus any correction network
FreeRun = Literal["middle", "model", "corrected model"]


class NoSteadyStateError(ValueError):
    def __init__(self) -> None:
        super().__init__(
            "The model has no steady state for the first input: it integrates, oscillates or has several, or "
            "is too slow for the data to show one. Give the first outputs as y_init."
        )


@dataclass(slots=True)
class State:
    """Where a run stands, before its next sample."""

    systems: Floats  # (1, states): those of all the ensemble's systems
    history: Floats  # of the window
    extrapolation: Floats  # (outputs,): the error that inputs outside the data may have built up
    beliefs: list[Belief]  # of each output's error
    known_spread: Floats  # (outputs,): the members' spread at the last measurement
    age: int  # the rows since the first known input
    lead: Floats  # (outputs,): 1 right after a measurement
    free: bool  # nothing has been measured since the warm-up

    def copy(self) -> "State":
        beliefs = [belief.copy() for belief in self.beliefs]
        arrays = self.systems.copy(), self.history.copy(), self.extrapolation.copy()
        return State(*arrays, beliefs, self.known_spread.copy(), self.age, self.lead.copy(), self.free)


@dataclass(slots=True)
class Simulation:
    """Consecutive rows of the ensemble's free run."""

    outputs: Floats  # (time, systems, outputs), with any correction network
    center: Floats  # (time, outputs), without it
    corrected: Floats  # the same, with it
    windows: Floats
    outside: Flags  # (time,): whether the inputs lie outside the training data
    gap_factor: Floats  # (time,): multiplies the band's width, for inputs in a gap between the data
    extrapolation: Floats  # (time, outputs): the error to allow for inputs beyond them

    def __getitem__(self, rows: slice) -> "Simulation":
        return Simulation(*(getattr(self, field.name)[rows] for field in fields(self)))

    def followed_by(self, later: "Simulation") -> "Simulation":
        names = [field.name for field in fields(self)]
        return Simulation(*(np.concatenate([getattr(self, name), getattr(later, name)]) for name in names))


@dataclass(slots=True)
class Forecast:
    """A simulation with the errors that measurements predict added to it."""

    simulation: Simulation
    middle: Floats  # (time, outputs)
    center: Floats  # what the user gets: in a free run, perhaps the model's own simulation
    variance: Floats  # of the error process
    whole_spread: Floats  # of the members' free runs
    spread: Floats  # the part of that which the measurements have not corrected
    lead: Floats
    free: bool


@dataclass(slots=True)
class Conditions:
    """All that the band's width depends on, row by row."""

    windows: Floats
    middle: Floats
    spread: Floats
    variance: Floats
    gap_factor: Floats
    extrapolation: Floats

    def __getitem__(self, rows: Flags) -> "Conditions":
        return Conditions(*(getattr(self, field.name)[rows] for field in fields(self)))


@dataclass(frozen=True)
class Forecaster:
    """An ensemble with an error process for each output.

    `warmup` is the most samples from which a start is estimated, and `time` the response time. `correction`
    maps the window to an addition to every system.

    The effects in `support` have three groups of columns: each output's immediate error of extrapolation,
    each output's error in the long run, and one column for the band's relative growth in a gap.
    """

    ensemble: Ensemble
    processes: tuple[ErrorProcess, ...]
    window: Window
    support: Support
    warmup: int
    time: float
    stability: Stability
    free_run: FreeRun
    correction: Network | None = None

    @property
    def corrects_center(self) -> bool:
        return self.correction is not None and self.free_run != "model"

    @property
    def longest_run(self) -> float:
        """The rows after which a run starts anew from the measurements.

        It is finite only for an unstable ensemble, whose run would outgrow the filter's correction.
        """
        if not self.stability.unstable:
            return np.inf
        return max(np.ceil(GROWTH_TIMES / self.stability.growth), SHORTEST_RUN)

    @cached_property
    def resolution(self) -> Floats:
        """For each output, a difference between members that is negligible beside its one-step error."""
        return RESOLUTION * np.sqrt(self.variances(self.warmup, 1))

    @cached_property
    def far_variances(self) -> Floats:
        """Of each error process, in a free run as long as the record."""
        return self.variances(self.warmup, int(np.clip(len(self.ensemble.blocks), 1, 20 * self.longest_run)))

    @cached_property
    def means(self) -> Floats:
        """Of each output's error."""
        return np.array([process.mean for process in self.processes])

    def spread(self, run: Simulation) -> Floats:
        return self.ensemble.spread(run.outputs, run.corrected, self.resolution)

    def conditions(self, forecast: Forecast) -> Conditions:
        run = forecast.simulation
        middle = np.ascontiguousarray(forecast.middle)
        return Conditions(
            run.windows, middle, forecast.spread, forecast.variance, run.gap_factor, run.extrapolation
        )

    def begin(self, U: Floats, Y: Floats, free: bool) -> State:
        """The state after a warm-up that has a measurement. `free` says that a free run follows."""
        shows_own_simulation = free and self.free_run != "middle"
        start = self.ensemble.start if shows_own_simulation else self.ensemble.start_early
        (outputs,), systems = start(np.ascontiguousarray(U[None]), np.ascontiguousarray(Y[None]))
        filled = fill_gaps(Y, self.ensemble.middle)
        state = self._state_at(systems, U[0], filled[0], free)
        simulation = self._simulation(state, U, outputs, self.ensemble.center(outputs), filled)
        # A start that copies the measurements gives NaN for the rows before those. The filter skips them.
        first_rows = np.argmax(~np.isnan(simulation.corrected), axis=0)
        errors = Y - self.means - simulation.corrected
        for output, first in enumerate(first_rows):
            self._filter(state, output, errors[first:], lead=1, age=first)
        _last_measured(self.spread(simulation), errors, state.known_spread)
        state.age = len(Y)
        _count_leads(np.ascontiguousarray(Y), state.lead)
        return state

    def begin_at_rest(self, u: Floats) -> State:
        """The state of a run with no measurement: the steady state of the input `u`."""
        if not self.stability.settles:
            raise NoSteadyStateError
        systems, found = come_to_rest(self.ensemble, u[None], self.time)
        if not found[0]:
            raise NoSteadyStateError
        outputs = self.ensemble.run(systems, u[None, None].copy())[0]
        state = self._state_at(systems, u, self.ensemble.center(outputs)[0, 0], free=True)
        _, effects = self.support.judge(u[None], u[None])
        state.extrapolation[:] = self._long_run_errors(effects)[0]
        for belief in state.beliefs:
            belief.is_prior = False  # Its first step adds Q_early, since the real plant need not be at rest.
        return state

    def _long_run_errors(self, effects: Floats) -> Floats:
        return effects[:, len(self.processes) : GAP_COLUMN]

    def _state_at(self, systems: Floats, u: Floats, y: Floats, free: bool) -> State:
        beliefs = [process.model.prior(1) for process in self.processes]
        history = np.tile(np.concatenate([u, y]), (self.window.lags, 1))
        extrapolation, spread = np.zeros((2, len(y)))
        return State(systems, history, extrapolation, beliefs, spread, age=0, lead=np.ones(len(y)), free=free)

    def advance(
        self, state: State, U: Floats, Y: Floats | None = None, lead: int = 1, row: int = 0
    ) -> Forecast:
        """Row t of the result predicts row t + lead - 1 from the measurements `Y` before row t.

        `U` has lead - 1 rows more than `Y`, and `state` advances by the rows of `Y`. `row` is for messages.
        """
        rows = len(U) - lead + 1
        simulation = self.simulate(state, U[:rows], row)
        if lead > 1:
            simulation = simulation.followed_by(self.simulate(state.copy(), U[rows:], row + rows))
        return self.correct(state, simulation, Y, lead)

    def simulate(self, state: State, U: Floats, row: int = 0) -> Simulation:
        """The first half of `advance`: run the ensemble."""
        (outputs,), state.systems = self.ensemble.run(state.systems, np.ascontiguousarray(U[None]))
        center = self.ensemble.center(outputs)
        self.ensemble.refuse_divergence(center, row, self.stability.unstable)
        return self._simulation(state, U, outputs, center, center)

    def _simulation(
        self, state: State, U: Floats, outputs: Floats, center: Floats, levels: Floats
    ) -> Simulation:
        """Add the windows, any correction and the errors of extrapolation to the ensemble's run.

        The windows hold the `levels` of the outputs: the centre, or in a warm-up the measurements.
        """
        U = np.ascontiguousarray(U)
        windows = self.window.slide(state.history, U, np.ascontiguousarray(levels))
        outputs, corrected = self._corrected(outputs, center, windows)
        # An input with no direct effect widens the band one sample late, but is flagged at once.
        acting = windows.take(self.window.newest[: U.shape[1]], axis=1)
        acting_depth, effects = self.support.judge(acting, acting)
        present_depth, _ = self.support.judge(U, U)
        return Simulation(
            outputs=outputs,
            center=center,
            corrected=corrected,
            windows=windows,
            outside=present_depth + acting_depth > 0,
            gap_factor=1 + effects[:, GAP_COLUMN],
            extrapolation=_built_up(effects, state.extrapolation, self.time),
        )

    def _corrected(self, outputs: Floats, center: Floats, windows: Floats) -> tuple[Floats, Floats]:
        if self.correction is None:
            return outputs, center
        correction = self.correction(windows)
        return outputs + correction[:, None], center + correction

    def correct(self, state: State, simulation: Simulation, Y: Floats | None, lead: int = 1) -> Forecast:
        """The second half of `advance`: add the errors that the Kalman filters predict."""
        ahead = simulation[lead - 1 :] if lead > 1 else simulation
        if Y is None:
            Y = errors = np.full(ahead.center.shape, np.nan)
        else:
            errors = Y - self.means - simulation.corrected[: len(Y)]
        middle = ahead.corrected + self.means
        variance = np.empty_like(middle)
        for output in range(len(self.processes)):
            predicted, variance[:, output] = self._filter(state, output, errors, lead, state.age)
            middle[:, output] += predicted[:, 0]
        spread = self.spread(simulation)
        known_spread = _last_measured(spread, errors, state.known_spread)
        spread = spread[lead - 1 :]
        free = state.free
        leads, unmeasured = _count_leads(np.ascontiguousarray(Y), state.lead)
        state.age += len(Y)
        state.free = unmeasured and free
        return Forecast(
            simulation=ahead,
            middle=middle,
            center=self._center(ahead, middle, free),
            variance=variance,
            whole_spread=spread,
            spread=self._uncorrected(spread, known_spread, variance),
            lead=leads + (lead - 1),
            free=free,
        )

    def _uncorrected(self, spread: Floats, known_spread: Floats, variance: Floats) -> Floats:
        """|s − ρ s₀|, for the members' spread s now and s₀ at the last measurement. A heuristic.

        A measurement shows the error that the members disagreed about. The share ρ = √(1 − v / v_far) of it
        still holds, as it would in a first-order process of variance v. If the plant does not settle, all
        does.
        """
        if self.stability.settles:
            # The floor keeps the root's derivative finite, for a solver that is given an export.
            known_spread = known_spread * np.sqrt(np.maximum(1 - variance / self.far_variances, 1e-8))
        return np.asanyarray(np.abs(spread - known_spread))

    def take_in(self, state: State, y: Floats, corrected: Floats, spread: Floats) -> None:
        """Measurements `y` of the last row, which `advance` was not given. A missing one is NaN.

        `corrected` and `spread` are that row's, from the simulation.
        """
        errors = y - self.means - corrected
        measured = ~np.isnan(errors)
        for o, (process, belief) in enumerate(zip(self.processes, state.beliefs, strict=True)):
            after = belief.copy()
            process.model.take_in(after, errors[[o]])
            belief.means[:] = after.means
            belief.covariance[:] = np.where(measured[o], after.covariance, belief.covariance)
        _last_measured(spread[None], errors[None], state.known_spread)
        state.lead[:] = np.where(measured, 1.0, state.lead)
        state.free = state.free * (1 - measured.max())

    def _center(self, simulation: Simulation, middle: Floats, free: bool) -> Floats:
        if self.free_run == "middle":
            return middle
        return np.where(free, simulation.corrected if self.corrects_center else simulation.center, middle)

    def _filter(
        self, state: State, output: int, errors: Floats, lead: int, age: int
    ) -> tuple[Floats, Floats]:
        """For one output, the predicted error (time, 1), and its variance (time,)."""
        own = errors[:, [output]]
        ages = age + np.arange(len(own))
        return self.processes[output].model.filter(
            state.beliefs[output], own, ~np.isnan(own[:, 0]), ages, lead
        )

    def at_rest(self, U: Floats, lead: int) -> Forecast:
        """For each row of `U`, a free run at those inputs after `lead` samples, with its start forgotten."""
        states = steady_states(self.ensemble, U, self.time)
        outputs = self.ensemble.run(states, U[:, None].copy())[0][:, 0]
        center = self.ensemble.center(outputs)
        self.ensemble.refuse_divergence(center, first_row=0)
        windows = np.hstack([np.tile(U, self.window.lags + 1), np.tile(center, self.window.lags)])
        outputs, corrected = self._corrected(outputs, center, windows)
        depth, effects = self.support.judge(U, U)
        simulation = Simulation(
            outputs=outputs,
            center=center,
            corrected=corrected,
            windows=windows,
            outside=depth > 0,
            gap_factor=1 + effects[:, GAP_COLUMN],
            extrapolation=self._long_run_errors(effects).copy(),
        )
        variance = np.tile(self.variances(measured=0, lead=lead), (len(U), 1))
        middle = corrected + self.means
        spread = self.spread(simulation)
        center = self._center(simulation, middle, free=True)
        leads = np.full(center.shape, float(lead))
        return Forecast(simulation, middle, center, variance, spread, spread, leads, free=True)

    def variances(self, measured: int, lead: int) -> Floats:
        """The variance of each error process, `lead` samples after so many measurements."""
        Y = np.zeros((measured + 1, 1))  # the variances do not depend on the values
        ages = np.arange(measured + 1)
        last = []
        for process in self.processes:
            _, variances = process.model.filter(process.model.prior(1), Y, ages < measured, ages, lead)
            last.append(variances[-1])
        return np.array(last)


@also_on_symbols
@compiled
def _built_up(effects: Floats, held: Floats, time: float) -> Floats:
    """The error of extrapolation (time, outputs), which builds up as the plant responds.

    It is the larger of the immediate error, and of the long-run error behind a first-order lag of this
    `time` constant. `held` is that lag's state, and advances in place.
    """
    p = len(held)
    total = np.empty((len(effects), p))
    for t in range(len(total)):
        for o in range(p):
            held[o] = flushed(held[o] + (effects[t, p + o] - held[o]) / time)
            total[t, o] = max(effects[t, o], held[o])
    return total


@also_on_symbols
@compiled
def _count_leads(Y: Floats, lead: Floats) -> tuple[Floats, bool]:
    """Each row's samples since the last measurement, and whether `Y` has none. `lead` advances in place."""
    leads = np.empty(Y.shape)
    unmeasured = True
    for t in range(len(Y)):
        for o in range(len(lead)):
            leads[t, o] = lead[o]
            lead[o] = lead[o] + 1 if np.isnan(Y[t, o]) else 1.0
            unmeasured &= np.isnan(Y[t, o])
    return leads, unmeasured


@also_on_symbols
@compiled
def _last_measured(values: Floats, errors: Floats, held: Floats) -> Floats:
    """For each row of `errors`, the `values` at the last row before it that has one. `held` advances."""
    last = np.empty(errors.shape)
    for t in range(len(errors)):
        for o in range(len(held)):
            last[t, o] = held[o]
            held[o] = select(np.isnan(errors[t, o]), held[o], values[t, o])
    return last
