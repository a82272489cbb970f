"""How an ensemble's centre responds to its start and to its inputs, found by running it."""

from dataclasses import dataclass

import numpy as np

from ..data.arrays import Flags, Floats, Ints
from ..data.experiments import Experiments
from .ensemble import DIVERGED, Ensemble
from .protocol import run_held
from .stability import Stability, response_time

STARTS = 24
LONGEST_RESPONSE = 2000
DEAD_TIME_SHARE = 0.02  # of a step response's steepest change in one sample: less than that is dead time


@dataclass(frozen=True)
class Response:
    """`time` is the samples in which a start is forgotten, or the longest experiment if it never is.
    In an unstable ensemble it is the time in which a difference grows e-fold.

    `free` (starts, time, outputs) are runs from states all over the data under one constant input, less
    their mean. `misses` are the errors of the same runs if they start from one sample, not a warm-up.
    `steps` (inputs, time, outputs) are the effects of a step over each input's range.
    `direct` marks the inputs that move an output within the sample.
    """

    time: float
    stability: Stability
    free: Floats
    misses: Floats
    steps: Floats
    direct: Flags

    @classmethod
    def of(cls, ensemble: Ensemble, data: Experiments, warmup: int, growth: float = 0.0) -> "Response":
        """`growth` is the ensemble's `growth_rate`."""
        longest = int(data.lengths.max())
        if growth:
            time = 1 / growth
        else:
            patience = max(longest, len(data) // 20, 2 * ensemble.memory + 50)
            time = response_time(ensemble, data.usual_inputs, patience)
        duration = min((3 if growth else 6) * time, max(longest, 50), LONGEST_RESPONSE)
        length = int(duration) + 2 * ensemble.memory + 8
        rows = data.warmups(warmup, STARTS)
        states = ensemble.start_early(data.U[rows], data.Y[rows])[1]
        with np.errstate(all="ignore"):
            runs, from_one_sample = _free_runs(ensemble, states, data, rows[:, -1:], length)
            steps = _step_responses(ensemble, data, length)
            direct = _direct_inputs(ensemble, states, data, rows[:, -1])
        misses = runs - from_one_sample
        free = runs - runs.sum(axis=0) / max(len(runs), 1)
        # Two runs can cross on their way apart, as a double integrator's do. Many runs cannot.
        scatter = np.sum(free**2, axis=0)
        runs_converge = np.all(scatter[-1] <= 0.9 * scatter[:-1].max(axis=0) + 1e-18 * ensemble.extent**2)
        if growth:
            time = float(np.clip(time, 1, longest))
            log_pole = growth
        elif time < np.inf and runs_converge:
            log_pole = -1 / time
        else:
            time = float(longest)
            log_pole = 0.0
        return cls(time, Stability(log_pole), free, misses, steps, direct)

    @property
    def dead_times(self) -> Ints:
        """(inputs, outputs): the samples before a step shows."""
        steepest = np.abs(np.diff(self.steps, axis=1, prepend=0)).max(axis=1, keepdims=True)
        return np.asarray(np.argmax(np.abs(self.steps) > DEAD_TIME_SHARE * steepest, axis=1))


def _held_center(ensemble: Ensemble, states: Floats, inputs: Floats, length: int) -> Floats:
    return ensemble.center(run_held(ensemble, states, inputs, length)[0])


def _free_runs(ensemble: Ensemble, states: Floats, data: Experiments, last_rows: Ints, length: int) -> Floats:
    """(2, starts, time, outputs) under the usual inputs: from the `states`, and from the `last_rows` alone.

    A start from which either run diverges is left out.
    """
    rough_states = ensemble.start(data.U[last_rows], data.Y[last_rows])[1]
    inputs = np.tile(data.usual_inputs, (2 * STARTS, 1))
    runs = _held_center(ensemble, np.vstack([states, rough_states]), inputs, length)
    runs = runs.reshape(2, STARTS, length, -1)
    bounded = (np.abs(runs - ensemble.middle) < DIVERGED * ensemble.extent).all(axis=(0, 2, 3))
    return runs[:, bounded]


def _step_responses(ensemble: Ensemble, data: Experiments, length: int) -> Floats:
    """The run with each input at its highest, less that at its lowest. A divergence counts as one range."""
    u = data.usual_inputs
    m = len(u)
    lows = np.where(np.eye(m), data.U.min(axis=0), u)
    highs = np.where(np.eye(m), data.U.max(axis=0), u)
    levels = np.vstack([u, lows, highs])
    usual_outputs = np.tile(np.nanmedian(data.Y, axis=0), (len(levels), 1, 1))
    states = ensemble.start(np.tile(u, (len(levels), 1, 1)), usual_outputs)[1]
    runs = _held_center(ensemble, states, levels, length)
    steps = runs[1 + m :] - runs[1 : 1 + m]
    return np.where(np.abs(steps) < DIVERGED * ensemble.extent, steps, ensemble.extent)


def _direct_inputs(ensemble: Ensemble, states: Floats, data: Experiments, rows: Ints) -> Flags:
    """Whether a jump of each input to the far end of its range moves some output in the same sample."""
    m = data.U.shape[1]
    U = data.U[rows]
    low = data.U.min(axis=0)
    high = data.U.max(axis=0)
    far_end = np.where(low + high < 2 * U, low, high)
    probes = np.array([U, *(np.where(np.arange(m) == channel, far_end, U) for channel in range(m))])
    outputs, _ = ensemble.run(np.tile(states, (m + 1, 1)), probes.reshape((m + 1) * len(rows), 1, m))
    outputs = np.nan_to_num(outputs / ensemble.extent).reshape(m + 1, -1)
    return np.asarray(~np.isclose(outputs[1:], outputs[0], rtol=1e-12, atol=1e-12).all(axis=1))
