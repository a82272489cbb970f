"""A `control.nlsys` as the controller of many runs at once. It may use the time."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..data.arrays import Floats
from ..systems.control_copies import SystemCopy
from ..systems.control_stepping import TimedStepper

PROBES = 24  # states and errors at which batches are compared with single calls
PROBED_TIMES = 9
MOST_ITERATIONS = 30
NUDGE = 1e-7  # of a state's size, for the Jacobian
SOLVED = 1e-10  # of a state's size
SHORTEST_STEP = 1e-3  # of Newton's


@dataclass(frozen=True)
class NonlinearController:
    """`equations` evaluates the update f(t, x, e) and the output g(t, x, e), at one time t.

    With `dt` the controller is continuous, and is sampled by the trapezoidal rule. Its sampled state is z:

        x = z + dt/2 · f(t, x, e),    u = g(t, x, e),    next z = 2x − z.

    For linear equations this is Tustin's rule, so the loop does not depend on how they were given.
    """

    equations: TimedStepper
    dt: float | None

    @classmethod
    def of(cls, system: Any, dt: float | None, error_sizes: Floats, duration: float) -> "NonlinearController":
        """It will see errors of about `error_sizes`, at times from 0 to `duration`."""
        equations = TimedStepper(SystemCopy.of(system), None)
        rng = np.random.default_rng(0)
        states = rng.normal(size=(PROBES, equations.n_states)) * np.geomspace(1e-2, 1e3, PROBES)[:, None]
        errors = rng.normal(size=(PROBES, len(error_sizes))) * error_sizes
        equations.check_repeatable(np.zeros(equations.n_states), errors[0])
        return cls(equations.with_batches_at(np.linspace(0, duration, PROBED_TIMES), states, errors), dt)

    @property
    def n_states(self) -> int:
        return self.equations.n_states

    def at(self, time: float) -> "NonlinearController":
        return replace(self, equations=replace(self.equations, time=time))

    def run(self, states: Floats, U: Floats) -> tuple[Floats, Floats]:
        """As `Dynamics.run`, with the time standing still."""
        outputs = []
        for errors in U.swapaxes(0, 1):
            now = states if self.dt is None else self._solved(states, errors, self.dt / 2)
            outputs.append(self.equations.output(now, errors))
            states = self.equations.step(now, errors) if self.dt is None else 2 * now - states
        return np.stack(outputs, axis=1), states

    def _solved(self, z: Floats, errors: Floats, half_step: float) -> Floats:
        """For each run, the x of x = z + half_step · f(x), by Newton's method with step halving.

        Where f jumps, as in an integrator that is clamped, there may be none. Then x ends at the jump.
        """

        def residual(x: Floats, runs: Any) -> Floats:
            return x - z[runs] - half_step * self.equations.step(x, errors[runs])

        x = z.copy()
        runs = np.arange(len(z))
        misses = residual(x, runs)
        lengths = np.ones((len(z), 1))
        sizes = np.abs(z) + np.abs(misses)
        sizes = np.maximum(sizes, 1e-3 * sizes.max(axis=1, keepdims=True)) + 1e-100
        x[~np.isfinite(misses).all(axis=1)] = np.nan
        for _ in range(MOST_ITERATIONS):
            distances = np.linalg.norm(misses / sizes, axis=1)
            runs = np.flatnonzero((distances > SOLVED) & (lengths[:, 0] > SHORTEST_STEP))
            if not len(runs):
                break
            columns = [
                (residual(x[runs] + NUDGE * sizes[runs] * unit, runs) - misses[runs]) / (NUDGE * sizes[runs])
                for unit in np.eye(self.n_states)
            ]
            inverse = np.linalg.pinv(np.nan_to_num(np.stack(columns, axis=2)))
            steps = sizes[runs] * np.einsum("rij,rj->ri", inverse, misses[runs] / sizes[runs])
            tried = x[runs] - lengths[runs] * steps
            tried_misses = residual(tried, runs)
            better = np.linalg.norm(tried_misses / sizes[runs], axis=1) < distances[runs]
            x[runs[better]], misses[runs[better]] = tried[better], tried_misses[better]
            lengths[runs[~better]] /= 2
        return x
