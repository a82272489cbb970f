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
from ..numerics.branch_free import also_on_symbols, flushed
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
    beliefs: list[Belief]  # one for each output, with a series for each system
    age: int  # the rows since the first known input
    lead: Floats  # (outputs,): 1 right after a measurement
    free: bool  # nothing has been measured since the warm-up

    def copy(self) -> "State":
        beliefs = [Belief(belief.means.copy(), belief.covariance.copy()) for belief in self.beliefs]
        arrays = self.systems.copy(), self.history.copy(), self.extrapolation.copy()
        return State(*arrays, beliefs, self.age, self.lead.copy(), self.free)


@dataclass(slots=True)
class Simulation:
    """Consecutive rows of the ensemble's free run."""

    outputs: Floats  # (time, systems, outputs), with any correction network
    center: Floats  # (time, outputs), without it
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
    outputs: Floats  # (time, systems, outputs)
    middle: Floats  # (time, outputs): their centre
    center: Floats  # what the user gets: in a free run, perhaps the model's own simulation
    variance: Floats  # of the error process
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

    def spread(self, outputs: Floats, middle: Floats) -> Floats:
        return self.ensemble.spread(outputs, middle, self.resolution)

    def conditions(self, forecast: Forecast) -> Conditions:
        run = forecast.simulation
        middle = np.ascontiguousarray(forecast.middle)
        spread = self.spread(forecast.outputs, middle)
        return Conditions(run.windows, middle, spread, forecast.variance, run.gap_factor, run.extrapolation)

    def begin(self, U: Floats, Y: Floats, free: bool) -> State:
        """The state after a warm-up that has a measurement. `free` says that a free run follows."""
        shows_own_simulation = free and self.free_run != "middle"
        start = self.ensemble.start if shows_own_simulation else self.ensemble.start_early
        (outputs,), systems = start(np.ascontiguousarray(U[None]), np.ascontiguousarray(Y[None]))
        filled = fill_gaps(Y, self.ensemble.middle)
        state = self._state_at(systems, U[0], filled[0], free)
        simulation = self._simulation(state, U, outputs, filled)
        # A start that copies the measurements gives NaN for the rows before those. The filter skips them.
        first_rows = np.argmax(~np.isnan(self.ensemble.center(outputs)), axis=0)
        for output, first in enumerate(first_rows):
            self._filter(state, output, simulation.outputs[first:], Y[first:], lead=1, age=first)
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
        for belief, process in zip(state.beliefs, self.processes, strict=True):
            belief.covariance += process.model.Q_early  # the real plant need not be at rest
        return state

    def _long_run_errors(self, effects: Floats) -> Floats:
        return effects[:, len(self.processes) : GAP_COLUMN]

    def _state_at(self, systems: Floats, u: Floats, y: Floats, free: bool) -> State:
        beliefs = [process.model.prior(len(self.ensemble.systems)) for process in self.processes]
        history = np.tile(np.concatenate([u, y]), (self.window.lags, 1))
        extrapolation = np.zeros(len(y))
        return State(systems, history, extrapolation, beliefs, age=0, lead=np.ones(len(y)), free=free)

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
        return self._simulation(state, U, outputs, center)

    def _simulation(self, state: State, U: Floats, outputs: Floats, center: Floats) -> Simulation:
        """Add the windows, any correction and the errors of extrapolation to the ensemble's run."""
        U, center = np.ascontiguousarray(U), np.ascontiguousarray(center)
        windows = self.window.slide(state.history, U, center)
        if self.correction is not None:
            outputs = outputs + self.correction(windows)[:, None]
        # An input with no direct effect widens the band one sample late, but is flagged at once.
        acting = windows.take(self.window.newest[: U.shape[1]], axis=1)
        acting_depth, effects = self.support.judge(acting, acting)
        present_depth, _ = self.support.judge(U, U)
        return Simulation(
            outputs=outputs,
            center=center,
            windows=windows,
            outside=present_depth + acting_depth > 0,
            gap_factor=1 + effects[:, GAP_COLUMN],
            extrapolation=_built_up(effects, state.extrapolation, self.time),
        )

    def correct(self, state: State, simulation: Simulation, Y: Floats | None, lead: int = 1) -> Forecast:
        """The second half of `advance`: add the errors that the Kalman filters predict."""
        ahead = simulation[lead - 1 :] if lead > 1 else simulation
        if Y is None:
            Y = np.full(ahead.center.shape, np.nan)
        outputs = ahead.outputs.copy()
        variance = np.empty_like(ahead.center)
        for output in range(len(self.processes)):
            errors, variance[:, output] = self._filter(state, output, simulation.outputs, Y, lead, state.age)
            outputs[..., output] += errors
        middle = self.ensemble.center(outputs)
        free = state.free
        leads, unmeasured = _count_leads(np.ascontiguousarray(Y), state.lead)
        state.age += len(Y)
        state.free = unmeasured and free
        center = self._center(ahead, middle, free)
        return Forecast(ahead, outputs, middle, center, variance, leads + (lead - 1), free)

    def _center(self, simulation: Simulation, middle: Floats, free: bool) -> Floats:
        if self.free_run == "middle":
            return middle
        own = self.ensemble.center(simulation.outputs) if self.corrects_center else simulation.center
        return np.where(free, own, middle)

    def _filter(
        self, state: State, output: int, outputs: Floats, Y: Floats, lead: int, age: int
    ) -> tuple[Floats, Floats]:
        """For one output, each system's predicted error (time, systems), and the variance (time,)."""
        process = self.processes[output]
        y = Y[:, output]
        errors = (y - process.mean)[:, None] - outputs[: len(y), :, output]
        ages = age + np.arange(len(y))
        predicted, variance = process.model.filter(state.beliefs[output], errors, ~np.isnan(y), ages, lead)
        return predicted + process.mean, variance

    def at_rest(self, U: Floats, lead: int) -> Forecast:
        """For each row of `U`, a free run at those inputs after `lead` samples, with its start forgotten."""
        states = steady_states(self.ensemble, U, self.time)
        outputs = self.ensemble.run(states, U[:, None].copy())[0][:, 0]
        center = self.ensemble.center(outputs)
        self.ensemble.refuse_divergence(center, first_row=0)
        windows = np.hstack([np.tile(U, self.window.lags + 1), np.tile(center, self.window.lags)])
        if self.correction is not None:
            outputs = outputs + self.correction(windows)[:, None]
        depth, effects = self.support.judge(U, U)
        simulation = Simulation(
            outputs=outputs,
            center=center,
            windows=windows,
            outside=depth > 0,
            gap_factor=1 + effects[:, GAP_COLUMN],
            extrapolation=self._long_run_errors(effects).copy(),
        )
        variance = np.tile(self.variances(measured=0, lead=lead), (len(U), 1))
        corrected = outputs + [process.mean for process in self.processes]
        middle = self.ensemble.center(corrected)
        center = self._center(simulation, middle, free=True)
        leads = np.full(center.shape, float(lead))
        return Forecast(simulation, corrected, middle, center, variance, leads, free=True)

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
