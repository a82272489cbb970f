"""Advance a batch of runs of a nonlinear python-control system, one sample at a time."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from ..data.arrays import Floats
from .control_batches import OUTPUT, UPDATE, evaluate_batch
from .control_copies import SystemCopy

Equation = Callable[[float, Floats, Floats, dict[str, Any]], Any]
# Raised by `math` and by look-up tables outside their domain, and by an interconnection that meets NaN.
UNDEFINED = (ArithmeticError, ValueError, RuntimeError)
LEAST_BATCH = 3
MAX_SUBSTEPS = 256
ACCURATE = 1e-6  # of each state's range, in one sample
ACCEPTABLE = 1e-4  # where kinks in the equations make convergence slow
MANY_SUBSTEPS = 4


class TimeVaryingError(ValueError):
    """Found at one point, it holds for the system, unlike the errors in UNDEFINED."""


@dataclass(frozen=True)
class Stepper:
    """A time-invariant system with its inputs held. States and signals have one row for each run.

    `dt` is None for a discrete system. `params` replace the system's own in every run, and so do
    `run_params`, whose values have one row for each run. `batched` says whether the update and the output
    function take all runs at once, along a last axis. Where an equation is undefined, the result is NaN.
    """

    copy: SystemCopy
    dt: float | None
    substeps: int = 1
    method: Literal["rk4", "euler"] = "rk4"
    params: Mapping[str, Any] = field(default_factory=dict)
    run_params: Mapping[str, Floats] = field(default_factory=dict)
    batched: tuple[bool, bool] = (False, False)

    @property
    def n_states(self) -> int:
        return int(self.copy.system.nstates)

    @property
    def n_outputs(self) -> int:
        return int(self.copy.system.noutputs)

    def output(self, X: Floats, U: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return self._evaluate(OUTPUT, X, U)

    def step(self, X: Floats, U: Floats) -> Floats:
        with np.errstate(all="ignore"):
            if self.dt is None or not self.n_states:
                return self._evaluate(UPDATE, X, U)
            h = self.dt / self.substeps
            for _ in range(self.substeps):
                slope = self._evaluate(UPDATE, X, U)
                if self.method == "rk4":
                    second = self._evaluate(UPDATE, X + h / 2 * slope, U)
                    third = self._evaluate(UPDATE, X + h / 2 * second, U)
                    slope = (slope + 2 * (second + third) + self._evaluate(UPDATE, X + h * third, U)) / 6
                X = X + h * slope
            return X

    def simulate(self, X: Floats, U: Floats) -> tuple[Floats, Floats]:
        """The outputs for inputs (runs, time, m), and the states (runs, time + 1, n) from `X` on."""
        runs, length = U.shape[:2]
        outputs, states = (
            np.empty((runs, length, self.n_outputs)),
            np.empty((runs, length + 1, self.n_states)),
        )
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
            self._counted(which, now)
            if np.iscomplexobj(now) or not np.isfinite(now).all():
                return False
            if any(not np.array_equal(now, values) for values in later):
                raise TimeVaryingError(
                    f"The system's {name} function depends on the time t, or is random, but a run may start "
                    "at any sample. Make whatever varies with time an input."
                )
        return True

    def with_batches(self, X: Floats, U: Floats) -> "Stepper":
        """Use whole batches for each function that then gives what single calls give, at these points."""
        update, output = (self._takes_batches(which, X, U) for which in (UPDATE, OUTPUT))
        return replace(self, batched=(update, output))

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
            if defined.mean() > 0.5 and change < (
                ACCURATE if coarse.substeps < MANY_SUBSTEPS else ACCEPTABLE
            ):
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
                together, alone = self._together(which, X, U), self._one_by_one(which, X, U)
            except Exception:  # code written for one point can fail on a batch in any way
                return False
        sizes = np.median(np.abs(np.nan_to_num(alone, posinf=0, neginf=0)), axis=0)
        return bool(np.isclose(together, alone, rtol=1e-10, atol=1e-12 * sizes, equal_nan=True).all())

    @cached_property
    def _shared_params(self) -> dict[str, Any]:
        return {**self.copy.system.params, **self.params}

    def _width(self, which: int) -> int:
        return self.n_outputs if which == OUTPUT else self.n_states

    def _counted(self, which: int, values: Any) -> Floats:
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
        if self.batched[which] and len(X) >= LEAST_BATCH:
            return self._together(which, X, U)
        return self._one_by_one(which, X, U)

    def _together(self, which: int, X: Floats, U: Floats) -> Floats:
        params = self._shared_params | {name: np.moveaxis(v, 0, -1) for name, v in self.run_params.items()}
        return evaluate_batch(self.copy.system, which, X.T, U.T, params).T

    def _one_by_one(self, which: int, X: Floats, U: Floats) -> Floats:
        equation, params, varied = self._equation(which), self._shared_params, self.run_params
        results = np.empty((len(X), self._width(which)))
        # Copies, because a function may write into its arguments.
        for run, (x, u) in enumerate(zip(X.copy(), U.copy(), strict=True)):
            if varied:
                params = params | {name: values[run] for name, values in varied.items()}
            try:
                values = equation(0.0, x, u, params)
            except UNDEFINED:
                values = np.nan
            try:
                results[run] = values
            except ValueError:  # a column, or a list of one-element arrays
                results[run] = self._counted(which, values)
        return results


def _whole_state(t: float, x: Floats, u: Floats, params: dict[str, Any]) -> Floats:
    return x
