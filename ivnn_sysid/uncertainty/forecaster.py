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

GROWTH_TIMES = 2
SHORTEST_RUN = 4
RESOLVED = 0.1  # of the error one step ahead

# The centre that a free run shows. The "middle" of the band includes the error that the warm-up predicts.
# The "model" is its own simulation, which a "corrected model" gets with any correction network.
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

    systems: Floats  # (1, states of the ensemble)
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
    gap_factor: Floats  # (time,): on the band's width, for inputs in a gap between the data
    extrapolation: Floats  # (time, outputs): the error to allow for inputs beyond them

    def __getitem__(self, rows: slice) -> "Simulation":
        return Simulation(*(getattr(self, field.name)[rows] for field in fields(self)))

    def followed_by(self, later: "Simulation") -> "Simulation":
        return Simulation(
            *(np.concatenate([getattr(s, f.name) for s in (self, later)]) for f in fields(self))
        )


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
    maps the window to an addition to every system. The columns of `support` are the errors of extrapolation
    in each output at once, the same in the long run, and the band's relative growth in a gap.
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
        """The rows after which a measured run starts anew. An unstable one would outgrow its correction."""
        if not self.stability.unstable:
            return np.inf
        return max(np.ceil(GROWTH_TIMES / self.stability.growth), SHORTEST_RUN)

    @cached_property
    def resolution(self) -> Floats:
        """For each output, a difference between members that its errors would hide."""
        return RESOLVED * np.sqrt(self.variances(self.warmup, 1))

    def spread(self, outputs: Floats, middle: Floats) -> Floats:
        return self.ensemble.spread(outputs, middle, self.resolution)

    def conditions(self, forecast: Forecast) -> Conditions:
        run = forecast.simulation
        middle = np.ascontiguousarray(forecast.middle)
        spread = self.spread(forecast.outputs, middle)
        return Conditions(run.windows, middle, spread, forecast.variance, run.gap_factor, run.extrapolation)

    def begin(self, U: Floats, Y: Floats, free: bool) -> State:
        """The state after a warm-up that has a measurement."""
        start = self.ensemble.start if free and self.free_run != "middle" else self.ensemble.start_early
        (outputs,), systems = start(np.ascontiguousarray(U[None]), np.ascontiguousarray(Y[None]))
        filled = fill_gaps(Y, self.ensemble.middle)
        state = self._state_at(systems, U[0], filled[0], free)
        simulation = self._observe(state, U, outputs, filled)
        # A start that copies outputs has an error of its own, from the first row that it copies.
        copied = np.argmax(~np.isnan(self.ensemble.center(outputs)), axis=0)
        for output, first in enumerate(copied):
            self._filter(state, output, simulation.outputs[first:], Y[first:], 1, first)
        state.age = len(Y)
        _count_leads(np.ascontiguousarray(Y), state.lead)
        return state

    def begin_at_rest(self, u: Floats) -> State:
        """The state of a run with no measurement, at the input `u`."""
        if self.stability.settles:
            systems, found = come_to_rest(self.ensemble, u[None], self.time)
            if found[0]:
                outputs = self.ensemble.run(systems, u[None, None].copy())[0]
                state = self._state_at(systems, u, self.ensemble.center(outputs)[0, 0], True)
                state.extrapolation[:] = self.support.judge(u[None], u[None])[1][0, len(state.lead) : -1]
                for belief, process in zip(state.beliefs, self.processes, strict=True):
                    belief.covariance += process.model.Q_early  # the plant need not be at rest
                return state
        raise NoSteadyStateError

    def _state_at(self, systems: Floats, u: Floats, y: Floats, free: bool) -> State:
        beliefs = [process.model.prior(len(self.ensemble.systems)) for process in self.processes]
        history = np.tile(np.concatenate([u, y]), (self.window.lags, 1))
        return State(systems, history, np.zeros(len(y)), beliefs, 0, np.ones(len(y)), free)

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
        """The first half of `advance`."""
        (outputs,), state.systems = self.ensemble.run(state.systems, np.ascontiguousarray(U[None]))
        center = self.ensemble.center(outputs)
        self.ensemble.refuse_divergence(center, row, self.stability.unstable)
        return self._observe(state, U, outputs, center)

    def _observe(self, state: State, U: Floats, outputs: Floats, center: Floats) -> Simulation:
        U, center = np.ascontiguousarray(U), np.ascontiguousarray(center)
        windows = self.window.slide(state.history, U, center)
        if self.correction is not None:
            outputs = outputs + self.correction(windows)[:, None]
        acting = windows.take(self.window.newest[: U.shape[1]], axis=1)
        acting_depth, effects = self.support.judge(acting, acting)
        outside = self.support.judge(U, U)[0] + acting_depth > 0
        extrapolation = _built_up(effects, state.extrapolation, self.time)
        return Simulation(outputs, center, windows, outside, 1 + effects[:, -1], extrapolation)

    def correct(self, state: State, simulation: Simulation, Y: Floats | None, lead: int = 1) -> Forecast:
        """The second half of `advance`."""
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
        return Forecast(
            ahead, outputs, middle, self._center(ahead, middle, free), variance, leads + (lead - 1), free
        )

    def _center(self, simulation: Simulation, middle: Floats, free: bool) -> Floats:
        if self.free_run == "middle":
            return middle
        own = self.ensemble.center(simulation.outputs) if self.corrects_center else simulation.center
        return np.where(free, own, middle)

    def _filter(
        self, state: State, output: int, outputs: Floats, Y: Floats, lead: int, age: int
    ) -> tuple[Floats, Floats]:
        process, y = self.processes[output], Y[:, output]
        errors = (y - process.mean)[:, None] - outputs[: len(y), :, output]
        ages = age + np.arange(len(y))
        predicted, variance = process.model.filter(state.beliefs[output], errors, y == y, ages, lead)
        return predicted + process.mean, variance

    def at_rest(self, U: Floats, lead: int) -> Forecast:
        """For each row of `U`, a free run at those inputs after `lead` samples, with its start forgotten."""
        states = steady_states(self.ensemble, U, self.time)
        outputs = self.ensemble.run(states, U[:, None].copy())[0][:, 0]
        center = self.ensemble.center(outputs)
        p = len(self.processes)
        self.ensemble.refuse_divergence(center, 0)
        windows = np.hstack([np.tile(U, self.window.lags + 1), np.tile(center, self.window.lags)])
        if self.correction is not None:
            outputs = outputs + self.correction(windows)[:, None]
        depth, effects = self.support.judge(U, U)
        simulation = Simulation(
            outputs, center, windows, depth > 0, 1 + effects[:, -1], effects[:, p:-1].copy()
        )
        variance = np.tile(self.variances(0, lead), (len(U), 1))
        corrected = outputs + [process.mean for process in self.processes]
        middle = self.ensemble.center(corrected)
        center = self._center(simulation, middle, True)
        return Forecast(
            simulation, corrected, middle, center, variance, np.full(center.shape, float(lead)), True
        )

    def variances(self, measured: int, lead: int) -> Floats:
        """Each error process's, `lead` samples after so many measurements."""
        Y = np.zeros((measured + 1, 1))
        ages = np.arange(measured + 1)
        models = [process.model for process in self.processes]
        return np.array([m.filter(m.prior(1), Y, ages < measured, ages, lead)[1][-1] for m in models])


@also_on_symbols
@compiled
def _built_up(effects: Floats, held: Floats, time: float) -> Floats:
    """The larger of what acts at once, and of what acts in time after a lag. `held` advances in place."""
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
