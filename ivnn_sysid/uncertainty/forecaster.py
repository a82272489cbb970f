"""The one pass over (state, U, Y): run the ensemble, and let the error process take in what was measured."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from ..data.arrays import Flags, Floats
from ..data.experiments import fill_gaps
from ..network.shallow import Network
from ..numerics.compiling import compiled
from ..numerics.kalman import Belief
from ..systems.ensemble import Ensemble
from ..systems.steady_state import come_to_rest, steady_states
from .error_process import ErrorProcess
from .support import Support
from .window import Window

GROWTH_TIMES = 2
SHORTEST_RUN = 4
RESOLVED = 0.1  # of the error one step ahead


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
    allowance: Floats  # (outputs,): what inputs outside the data have built up
    beliefs: list[Belief]  # one for each output, with a series for each system
    age: int  # the rows since the first known input
    lead: Floats  # (outputs,): 1 right after a measurement
    free: bool  # nothing has been measured since the warm-up

    def copy(self) -> "State":
        beliefs = [Belief(belief.means.copy(), belief.covariance.copy()) for belief in self.beliefs]
        arrays = self.systems.copy(), self.history.copy(), self.allowance.copy()
        return State(*arrays, beliefs, self.age, self.lead.copy(), self.free)


@dataclass(slots=True)
class Simulation:
    """Consecutive rows of the ensemble's free run."""

    outputs: Floats  # (time, systems, outputs), with any correction network
    center: Floats  # (time, outputs), without it
    windows: Floats
    outside: Flags  # (time,): whether the inputs lie outside the training data
    stretch: Floats  # (time,): of the band, for inputs in a gap between the data
    allowance: Floats  # (time, outputs): for inputs beyond them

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


@dataclass(frozen=True)
class Forecaster:
    """An ensemble with an error process for each output.

    `warmup` is the most samples from which a start is estimated, and `time` the response time. With
    `own_free_run`, the centre of a free run is the model's own simulation. `correction` maps the window to
    an addition to every system, which that own simulation has only with `corrects_center`. The columns of
    `support` are each output at once, each in time, and the stretch in a gap. `growth` is the logarithm of
    an unstable ensemble's largest pole.
    """

    ensemble: Ensemble
    processes: tuple[ErrorProcess, ...]
    window: Window
    support: Support
    warmup: int
    time: float
    settles: bool
    own_free_run: bool
    correction: Network | None = None
    growth: float = 0.0
    corrects_center: bool = True

    @property
    def longest_run(self) -> float:
        """The rows after which a measured run starts anew. An unstable one would outgrow its correction."""
        return max(np.ceil(GROWTH_TIMES / self.growth), SHORTEST_RUN) if self.growth else np.inf

    @cached_property
    def resolution(self) -> Floats:
        """For each output, a difference between members that its errors would hide."""
        return RESOLVED * np.sqrt(self.variances(self.warmup, 1))

    def spread(self, outputs: Floats, middle: Floats) -> Floats:
        return self.ensemble.spread(outputs, middle, self.resolution)

    def begin(self, U: Floats, Y: Floats, free: bool) -> State:
        """The state after a warm-up that has a measurement."""
        start = self.ensemble.start if free and self.own_free_run else self.ensemble.start_early
        (outputs,), systems = start(np.ascontiguousarray(U[None]), np.ascontiguousarray(Y[None]))
        filled = fill_gaps(Y, self.ensemble.middle)
        state = self._state_at(systems, U[0], filled[0], free)
        simulation = self._observe(state, U, outputs, filled)
        # A start that copies outputs has an error of its own, from the first row that it copies.
        copied = np.argmax(~np.isnan(self.ensemble.center(outputs)), axis=0)
        for output, first in enumerate(copied):
            self._filter(state, output, simulation.outputs[first:], Y[first:], 1, first)
        state.age, state.lead = len(Y), np.argmax(np.r_[~np.isnan(Y[::-1]), [state.lead > 0]], axis=0) + 1.0
        return state

    def begin_at_rest(self, u: Floats) -> State:
        """The state of a run with no measurement, at the input `u`."""
        if self.settles:
            systems, found = come_to_rest(self.ensemble, u[None], self.time)
            if found[0]:
                outputs = self.ensemble.run(systems, u[None, None].copy())[0]
                state = self._state_at(systems, u, self.ensemble.center(outputs)[0, 0], True)
                state.allowance[:] = self.support.judge(u[None], u[None])[1][0, len(state.lead) : -1]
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
        self.ensemble.refuse_divergence(center, row, bool(self.growth))
        return self._observe(state, U, outputs, center)

    def _observe(self, state: State, U: Floats, outputs: Floats, center: Floats) -> Simulation:
        U, center = np.ascontiguousarray(U), np.ascontiguousarray(center)
        windows = self.window.slide(state.history, U, center)
        if self.correction is not None:
            outputs = outputs + self.correction(windows)[:, None]
        acting = windows.take(self.window.newest[: U.shape[1]], axis=1)
        distance, allowance = self.support.judge(acting, acting)
        stretch = 1 + allowance[:, -1]
        outside, allowance = (
            self.support.judge(U, U)[0] + distance > 0,
            _built_up(allowance, state.allowance, self.time),
        )
        return Simulation(outputs, center, windows, outside, stretch, allowance)

    def correct(self, state: State, simulation: Simulation, Y: Floats | None, lead: int = 1) -> Forecast:
        """The second half of `advance`."""
        rows, p = len(simulation.center) - lead + 1, len(self.processes)
        Y, ahead = (
            np.full((rows, p), np.nan) if Y is None else Y,
            simulation[lead - 1 :] if lead > 1 else simulation,
        )
        outputs, variance = ahead.outputs.copy(), np.empty((rows, p))
        for output in range(p):
            errors, variance[:, output] = self._filter(state, output, simulation.outputs, Y, lead, state.age)
            outputs[..., output] += errors
        middle, free = self.ensemble.center(outputs), state.free
        center = self._own_center(ahead) if free and self.own_free_run else middle
        leads, unmeasured = _count_leads(np.ascontiguousarray(Y), state.lead)
        state.age, state.free = state.age + rows, free and unmeasured
        return Forecast(ahead, outputs, middle, center, variance, leads + (lead - 1), free)

    def _own_center(self, simulation: Simulation) -> Floats:
        return self.ensemble.center(simulation.outputs) if self.corrects_center else simulation.center

    def _filter(
        self, state: State, output: int, outputs: Floats, Y: Floats, lead: int, age: int
    ) -> tuple[Floats, Floats]:
        process, y = self.processes[output], Y[:, output]
        errors = (y - process.mean)[:, None] - outputs[: len(y), :, output]
        ages = np.arange(age, age + len(y))
        predicted, variance = process.model.filter(state.beliefs[output], errors, y == y, ages, lead)
        return predicted + process.mean, variance

    def at_rest(self, U: Floats, lead: int) -> Forecast:
        """For each row of `U`, a free run at those inputs after `lead` samples, with its start forgotten."""
        outputs = self.ensemble.run(steady_states(self.ensemble, U, self.time), U[:, None].copy())[0][:, 0]
        center, p = self.ensemble.center(outputs), len(self.processes)
        self.ensemble.refuse_divergence(center, 0)
        windows = np.hstack([np.tile(U, self.window.lags + 1), np.tile(center, self.window.lags)])
        if self.correction is not None:
            outputs = outputs + self.correction(windows)[:, None]
        distance, allowance = self.support.judge(U, U)
        simulation = Simulation(
            outputs, center, windows, distance > 0, 1 + allowance[:, -1], allowance[:, p:-1].copy()
        )
        variance = np.tile(self.variances(0, lead), (len(U), 1))
        corrected = outputs + [process.mean for process in self.processes]
        middle = self.ensemble.center(corrected)
        center = self._own_center(simulation) if self.own_free_run else middle
        return Forecast(
            simulation, corrected, middle, center, variance, np.full(center.shape, float(lead)), True
        )

    def variances(self, measured: int, lead: int) -> Floats:
        """Each error process's, `lead` samples after so many measurements."""
        Y, ages = np.zeros((measured + 1, 1)), np.arange(measured + 1)
        models = [process.model for process in self.processes]
        return np.array([m.filter(m.prior(1), Y, ages < measured, ages, lead)[1][-1] for m in models])


@compiled
def _built_up(allowance: Floats, held: Floats, time: float) -> Floats:
    """The larger of what acts at once, and of what acts in time after a lag. `held` advances in place."""
    p = len(held)
    total = np.empty((len(allowance), p))
    for t in range(len(total)):
        for o in range(p):
            lagged = held[o] + (allowance[t, p + o] - held[o]) / time
            held[o] = lagged if lagged > 1e-100 else 0.0
            total[t, o] = max(allowance[t, o], held[o])
    return total


@compiled
def _count_leads(Y: Floats, lead: Floats) -> tuple[Floats, bool]:
    leads, unmeasured = np.empty(Y.shape), True
    for t in range(len(Y)):
        for o in range(len(lead)):
            leads[t, o] = lead[o]
            lead[o] = lead[o] + 1 if np.isnan(Y[t, o]) else 1.0
            unmeasured &= np.isnan(Y[t, o])
    return leads, unmeasured
