"""Advance a batch of runs of a nonlinear python-control system, one sample at a time."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, cast

import numpy as np

from ..data.arrays import Floats
from ..numerics.program import Program
from ..numerics.recordable import recordable
from ..numerics.symbols import UnrecordableError, apply, record, symbols
from .control_batches import OUTPUT, UPDATE, evaluate_batch
from .control_copies import SystemCopy
from .recorded_equations import RecordedEquations

Equation = Callable[[float, Floats, Floats, dict[str, Any]], Any]
# Raised by `math` and by look-up tables outside their domain, and by an interconnection that meets NaN.
UNDEFINED = (ArithmeticError, ValueError, RuntimeError)
LEAST_BATCH = 3  # fewer runs are evaluated one by one
MAX_SUBSTEPS = 256
ACCURATE = 1e-6  # of each state's range, in one sample
ACCEPTABLE = 1e-4  # where kinks in the equations make convergence slow
MANY_SUBSTEPS = 4  # from so many on, ACCEPTABLE is enough


def runge_kutta_step(rates: Callable[[Any], Any], x: Any, h: Any) -> Any:
    """The classical method of fourth order, for x′ = rates(x)."""
    k1 = rates(x)
    k2 = rates(x + h / 2 * k1)
    k3 = rates(x + h / 2 * k2)
    k4 = rates(x + h * k3)
    return x + h * ((k1 + 2 * (k2 + k3) + k4) / 6)


class TimeVaryingError(ValueError):
    """Found at one point, it holds for the system, unlike the errors in UNDEFINED."""


@dataclass(frozen=True)
class Stepper:
    """A time-invariant system with its inputs held. States and signals have one row for each run.

    `dt` is None for a discrete system. `params` replace the system's own in every run, and so do
    `run_params`, whose values have one row for each run. `batched` says whether the update and the output
    function take all runs at once, along a last axis, and `recorded` whether they run as recorded programs.
    `vectorized` is the user's word on that, if any. Where an equation is undefined, the result is NaN.
    """

    copy: SystemCopy
    dt: float | None
    substeps: int = 1
    method: Literal["rk4", "euler"] = "rk4"
    params: Mapping[str, Any] = field(default_factory=dict)
    run_params: Mapping[str, Floats] = field(default_factory=dict)
    batched: tuple[bool, bool] = (False, False)
    recorded: bool = False
    vectorized: bool | None = None
    time = 0.0  # what the equations get as t

    @property
    def n_states(self) -> int:
        return int(self.copy.system.nstates)

    @property
    def n_outputs(self) -> int:
        return int(self.copy.system.noutputs)

    @property
    def substep(self) -> float:
        return (self.dt or 1.0) / self.substeps

    def output(self, X: Floats, U: Floats) -> Floats:
        return self.simulate(X, U[:, None])[0][:, 0] if self._is_compiled else self._evaluate(OUTPUT, X, U)

    def step(self, X: Floats, U: Floats) -> Floats:
        if self._is_compiled:
            return self.simulate(X, U[:, None])[1][:, 1]
        for _ in range(self.substeps):
            X = self._advanced(lambda states: self._evaluate(UPDATE, states, U), X, self.substep)
        return X

    def _advanced(self, update: Callable[[Any], Any], X: Any, h: Any) -> Any:
        with np.errstate(all="ignore"):
            if self.dt is None or not self.n_states:
                return update(X)
            return runge_kutta_step(update, X, h) if self.method == "rk4" else X + h * update(X)

    def simulate(self, X: Floats, U: Floats) -> tuple[Floats, Floats]:
        """The outputs for inputs (runs, time, m), and the states (runs, time + 1, n) from `X` on."""
        if self._is_compiled:
            return cast(RecordedEquations, self.recording).simulate(X, U, self.settings, self.substeps)
        runs, length = U.shape[:2]
        outputs = np.empty((runs, length, self.n_outputs))
        states = np.empty((runs, length + 1, self.n_states))
        states[:, 0] = X
        for t in range(length):
            outputs[:, t] = self.output(states[:, t], U[:, t])
            states[:, t + 1] = self.step(states[:, t], U[:, t])
        return outputs, states

    def check_equations(self, x: Floats, u: Floats) -> bool:
        """Whether the equations are finite at one point. What they raise there is not caught."""
        for which, name in enumerate(("update", "output")):
            with np.errstate(all="ignore"):
                now, *later = (
                    np.ravel(self._equation(which)(t, x.copy(), u.copy(), self._shared_params))
                    for t in (0.0, 0.731, 37.3, 98765.4)
                )
            self._checked_length(which, now)
            if np.iscomplexobj(now) or not np.isfinite(now).all():
                return False
            if any(not np.array_equal(now, values) for values in later):
                raise TimeVaryingError(
                    f"The system's {name} function depends on the time t, or is random, but a run may start "
                    "at any sample. Make whatever varies with time an input."
                )
        return True

    def with_batches(self, X: Floats, U: Floats) -> "Stepper":
        """Record the equations, or else give them whole batches, if that agrees with single calls here."""
        plain = replace(self, recorded=False, batched=(False, False))
        if self.vectorized is False:
            return plain
        update, output = (plain._takes_batches(which, X, U) for which in (UPDATE, OUTPUT))
        if self.vectorized and not (update and output):
            raise ValueError(
                f"vectorized=True, but the system's {'output' if update else 'update'} function does not "
                "give for a batch what it gives for each point. The runs lie along a last axis."
            )
        return replace(self, batched=(update, output), recorded=plain._recording_agrees(X, U[:, None]))

    def _recording_agrees(self, X: Floats, U: Floats) -> bool:
        fast = replace(self, recorded=True)
        if not fast._is_compiled:
            return False
        # Where one equation raises an error, a single call loses the others too.
        pairs = zip(fast.simulate(X, U), self.simulate(X, U), strict=True)
        return all(
            _alike(np.where(np.isnan(wanted), np.nan, found)[:, -1], wanted[:, -1], 1e-8)
            for found, wanted in pairs
        )

    @property
    def _is_compiled(self) -> bool:
        return self.recorded and isinstance(self.recording, RecordedEquations)

    @cached_property
    def _varied(self) -> dict[str, Floats]:
        """The parameters that are not the system's own, with one row for each run or one for all."""
        for_all = {name: np.asarray(value, dtype=float)[None] for name, value in self.params.items()}
        return for_all | dict(self.run_params)

    @cached_property
    def settings(self) -> Floats:
        """What a recording reads after the inputs."""
        runs = max(map(len, self._varied.values()), default=1)
        parameters = [value.reshape(len(value), -1) for value in self._varied.values()]
        columns = [np.array([[self.substep]]), *parameters]
        return np.hstack([np.broadcast_to(column, (runs, column.shape[1])) for column in columns])

    @cached_property
    def recording(self) -> RecordedEquations | str:
        """The recorded equations, or why there are none."""
        shapes = tuple((name, value.shape[1:]) for name, value in self._varied.items())
        key = shapes, self.method, self.dt is None
        if key not in self.copy.recordings:
            try:
                self.copy.recordings[key] = self._record(shapes)
            except Exception as error:  # code written for floats can fail on a symbol in any way
                self.copy.recordings[key] = str(error)
        return cast(RecordedEquations | str, self.copy.recordings[key])

    def accepted_recording(self) -> RecordedEquations:
        """For an export. The fit, or `with_verdict`, has compared it with the user's own functions."""
        if self.vectorized is False:
            reason = "vectorized is False"
        elif isinstance(self.recording, str):
            reason = self.recording
        elif not self._trusts_recording:
            reason = "the fit did not find that the recording gives what the equations do"
        else:
            return self.recording
        raise UnrecordableError(f"the arithmetic of its python-control system cannot be recorded ({reason})")

    @property
    def _trusts_recording(self) -> bool:
        return self.recorded

    def _record(self, shapes: tuple[tuple[str, tuple[int, ...]], ...]) -> RecordedEquations:
        sizes = self.n_states, self.copy.system.ninputs, 1, *(math.prod(shape) for _, shape in shapes)

        def recorded(which: int) -> Program:
            equation = self._recordable(which)

            def call(x: Any, u: Any, _: Any, *values: Any) -> Any:
                params = dict(self._shared_params)
                for (name, shape), value in zip(shapes, values, strict=True):
                    params[name] = value.reshape(shape) if shape else value[0]
                result = equation(0.0, x, u, params)
                parts = result if isinstance(result, list | tuple) else [result]
                return self._checked_length(which, np.hstack([symbols([]), *map(np.ravel, parts)]))

            return record(call, *sizes)

        update = recorded(UPDATE)

        def substep(x: Any, u: Any, h: Any, *values: Any) -> Any:
            def rates(at: Any) -> Any:
                return symbols(update.replay([*at, *np.concatenate([u, h, *values])], apply))

            return self._advanced(rates, x, h)

        return RecordedEquations(record(substep, *sizes), recorded(OUTPUT))

    def _recordable(self, which: int) -> Equation:
        if hasattr(self.copy.system, "syslist"):
            raise TypeError("it is an interconnection")
        return cast(Equation, recordable(self._equation(which)))

    def converged(self, X: Floats, U: Floats, scales: Floats) -> "Stepper":
        """With enough substeps that twice as many hardly change a step from these points.

        The change allowed, in `scales`, goes from ACCURATE to ACCEPTABLE as substeps are added, and to
        100 times that for equations with a switch.
        """
        if self.dt is None or not self.n_states:
            return self
        coarse = replace(self, substeps=1)
        before = coarse.step(X, U)
        while coarse.substeps <= MAX_SUBSTEPS:
            fine = replace(self, substeps=2 * coarse.substeps)
            after = fine.step(X, U)
            defined = np.isfinite(after).all(axis=1)  # a point may leave the equations' domain for good
            with np.errstate(all="ignore"):
                change = (np.abs(after - before) / scales)[defined].max(initial=0.0)
            allowed = ACCURATE if coarse.substeps < MANY_SUBSTEPS else ACCEPTABLE
            if defined.mean() > 0.5 and change < allowed:
                return coarse
            # A switch, as in dry friction, holds back the few steps that cross it at any step size.
            if defined.all() and coarse.substeps >= MANY_SUBSTEPS**2 and change < 100 * ACCEPTABLE:
                return coarse
            coarse, before = fine, after
        raise ValueError(
            f"The system cannot be integrated over dt={self.dt:g} in {MAX_SUBSTEPS} steps: it is too stiff, "
            "or diverges. Check the unit of dt, remove its fastest dynamics, or give a discrete system."
        )

    def _takes_batches(self, which: int, X: Floats, U: Floats) -> bool:
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                together = self._together(which, X, U)
                alone = self._one_by_one(which, X, U)
            except Exception:  # code written for one point can fail on a batch in any way
                return False
        return _alike(together, alone, 1e-10)

    @cached_property
    def _shared_params(self) -> dict[str, Any]:
        return {**self.copy.system.params, **self.params}

    def _width(self, which: int) -> int:
        return self.n_outputs if which == OUTPUT else self.n_states

    def _checked_length(self, which: int, values: Any) -> Floats:
        if len(values := np.ravel(values)) != self._width(which):
            raise ValueError(
                f"The system's {('update', 'output')[which]} function returns {len(values)} values, but it "
                f"should return {self._width(which)}, one for each {('state', 'output')[which]}."
            )
        return values

    def _equation(self, which: int) -> Equation:
        system = self.copy.system
        if hasattr(system, "syslist"):
            return system.output if which == OUTPUT else system.dynamics
        return (system.outfcn or _whole_state) if which == OUTPUT else system.updfcn

    def _evaluate(self, which: int, X: Floats, U: Floats) -> Floats:
        together = self.batched[which] and len(X) >= LEAST_BATCH
        with np.errstate(all="ignore"):
            return self._together(which, X, U) if together else self._one_by_one(which, X, U)

    def _together(self, which: int, X: Floats, U: Floats) -> Floats:
        params = self._shared_params | {name: np.moveaxis(v, 0, -1) for name, v in self.run_params.items()}
        return evaluate_batch(self.copy.system, which, self.time, X.T, U.T, params).T

    def _one_by_one(self, which: int, X: Floats, U: Floats) -> Floats:
        equation = self._equation(which)
        params = self._shared_params
        varied = self.run_params
        results = np.empty((len(X), self._width(which)))
        # Copies, because a function may write into its arguments.
        for run, (x, u) in enumerate(zip(X.copy(), U.copy(), strict=True)):
            if varied:
                params = params | {name: values[run] for name, values in varied.items()}
            try:
                values = equation(self.time, x, u, params)
            except UNDEFINED:
                values = np.nan
            try:
                results[run] = values
            except ValueError:  # a column, or a list of one-element arrays
                results[run] = self._checked_length(which, values)
        return results


@dataclass(frozen=True)
class TimedStepper(Stepper):
    """A system that may use the time, with all runs at the same `time`. A recording would freeze that."""

    time: float = 0.0

    def check_repeatable(self, x: Floats, u: Floats) -> None:
        """Refuse equations that give two results at one point. What they raise there is not caught."""
        for which, name in enumerate(("update", "output")):
            equation = self._equation(which)
            with np.errstate(all="ignore"):
                first, second = (
                    self._checked_length(which, equation(0.0, x.copy(), u.copy(), self._shared_params))
                    for _ in range(2)
                )
            if not np.array_equal(first, second, equal_nan=True):
                raise ValueError(
                    f"The system's {name} function is random, or remembers its calls. Keep what it must "
                    "remember in its states."
                )

    def with_batches_at(self, times: Floats, X: Floats, U: Floats) -> "TimedStepper":
        """Give each equation whole batches, if that agrees with single calls here at all the `times`."""
        update, output = (
            all(replace(self, time=time)._takes_batches(which, X, U) for time in times)
            for which in (UPDATE, OUTPUT)
        )
        return replace(self, batched=(update, output))


def _alike(found: Floats, wanted: Floats, share: float) -> bool:
    sizes = np.median(np.abs(np.nan_to_num(wanted, posinf=0, neginf=0)), axis=0)
    return bool(np.isclose(found, wanted, rtol=share, atol=share / 100 * sizes, equal_nan=True).all())


def _whole_state(t: float, x: Floats, u: Floats, params: dict[str, Any]) -> Floats:
    return x
