"""A nonlinear python-control system as a `System`."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

from ..data.arrays import Floats
from ..data.experiments import Experiments, evenly_spaced
from ..numerics.guarding import replay_guarded
from ..numerics.symbols import symbols
from .control_copies import SystemCopy
from .control_stepping import UNDEFINED, Stepper, TimeVaryingError
from .protocol import Step
from .start_prior import Sample, Started, with_start

TRAINING_ROWS = 1000
PROBES = 48
MULTIPLES = (1.0, -1.0, 3.0, 30.0)  # of points in the data, to probe the equations far from them
BOX_WIDTHS = (2.0, 5.0, 20.0)  # in ranges of the data
TRIAL_ROWS = 30
TRIAL_STATES = (0.0, 1.0, 0.1, 10.0, 300.0, -1.0)  # each is tried as the first value of all states


@dataclass(frozen=True)
class Equations:
    """A system of deviations from `u0` and `y0`. Its state is the system's own."""

    stepper: Stepper
    u0: Annotated[Floats, "inputs"]
    y0: Annotated[Floats, "outputs"]
    name = "nonlinear python-control system"

    @property
    def n_states(self) -> int:
        return self.stepper.n_states

    def run(self, states: Floats, U: Floats) -> tuple[Floats, Floats]:
        outputs, path = self.stepper.simulate(states, U - self.u0)
        return outputs + self.y0, path[:, -1].copy()

    def step(self, x: Any, u: Any) -> Step:
        recording = self.stepper.accepted_recording()
        given = [*(u - self.u0), *self.stepper.settings[0].tolist()]
        y = symbols(replay_guarded(recording.output, [*x, *given]))
        for _ in range(self.stepper.substeps):
            x = replay_guarded(recording.substep, [*x, *given])
        return y + self.y0, symbols(x)


def nonlinear_system(
    copy: SystemCopy, dt: float | None, data: Experiments, u0: Floats, y0: Floats
) -> Started:
    """With `dt`, the system is continuous, and is integrated as finely as the training data need."""
    stepper = Stepper(copy, dt)
    sample = Sample.of(replace(data, U=data.U - u0, Y=data.Y - y0), TRAINING_ROWS)
    trials = _defined_states(stepper, sample.U[0, 0])
    inputs = _spread_rows(sample.U)
    # A rough count of substeps, to find where the states lie; then one for those states.
    stepper = stepper.converged(np.tile(trials[0], (PROBES, 1)), inputs, 1e3 * (1 + np.abs(trials[0])))
    first = _best_trial(stepper, trials, sample)
    outputs, path = stepper.simulate(np.tile(first, (len(sample.U), 1)), sample.U)
    stepper = tuned(stepper, sample.without_runaways(path[:, :-1], outputs), sample, converge=False)
    system = with_start(Equations(stepper, u0, y0), data, first)
    if system.prior.seen is None:
        return system
    stepper = tuned(stepper, system.prior.seen[None], sample, converge=True)
    return replace(system, dynamics=Equations(stepper, u0, y0))


def _defined_states(stepper: Stepper, u: Floats) -> Floats:
    """The `TRIAL_STATES` at which the equations are finite."""
    defined, errors = [], []
    for value in TRIAL_STATES:
        x = np.full(stepper.n_states, value)
        try:
            if stepper.check_equations(x, u):
                defined.append(x)
        except TimeVaryingError:
            raise
        except UNDEFINED as error:
            errors.append(error)
    if defined:
        return np.array(defined)
    if errors:
        raise errors[0]
    raise ValueError(
        f"The system's equations give NaN or inf with all states at any of {TRIAL_STATES}. Guard roots, "
        "logarithms and divisions, as in np.sqrt(np.maximum(x, 0))."
    )


def _best_trial(stepper: Stepper, trials: Floats, sample: Sample) -> Floats:
    """The state whose run begins most like the data. From a singular one, the search may not escape."""
    U, Y = sample.U[:1, :TRIAL_ROWS], sample.Y[:1, :TRIAL_ROWS]
    outputs = stepper.simulate(trials, U.repeat(len(trials), axis=0))[0]
    errors = np.where(np.isnan(Y), 0.0, np.abs(outputs - Y) / sample.size).sum(axis=(1, 2))
    return trials[np.argmin(np.where(np.isnan(errors), np.inf, errors))]


def _spread_rows(values: Floats) -> Floats:
    rows = values.reshape(values.shape[0] * values.shape[1], values.shape[2])
    return evenly_spaced(rows, PROBES)


def _near_and_far(points: Floats) -> Floats:
    """Multiples of the `points`, and points drawn evenly from boxes round them.

    Multiples alone would miss 320 K for data near 300 K, and a high state together with a low input.
    """
    rng = np.random.default_rng(0)
    middle = points.mean(axis=0)
    ranges = np.ptp(points, axis=0)
    boxes = [middle + width * ranges * rng.uniform(-0.5, 0.5, points.shape) for width in BOX_WIDTHS]
    return np.vstack([*(factor * points for factor in MULTIPLES), *boxes])


def tuned(stepper: Stepper, states: Floats, sample: Sample, converge: bool) -> Stepper:
    """With the quickest evaluation that is right near the `states`. `converge` also sets the substeps."""
    X = _spread_rows(states)
    U = _spread_rows(sample.U)
    ranges = np.ptp(states, axis=(0, 1))
    # Limits and switches may lie beyond the data, so batches are also compared far outside it.
    probed_states, probed_inputs = np.hsplit(_near_and_far(np.hstack([X, U])), [X.shape[1]])
    stepper = stepper.with_batches(probed_states, probed_inputs)
    if not converge:
        return stepper
    ranges = np.maximum(ranges, 1e-6 * np.abs(X).max(axis=0))
    # Each state also meets other inputs, as it does after a step.
    return stepper.converged(np.vstack([X, X]), np.vstack([U, U[::-1]]), np.where(ranges > 0, ranges, 1.0))
