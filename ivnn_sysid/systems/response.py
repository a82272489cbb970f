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
FELT = 0.02  # of a step response's steepest change in one sample: less than that is dead time


@dataclass(frozen=True)
class Response:
    """`time` is the samples in which a start is forgotten, or the longest experiment if it never is.
    In an unstable ensemble it is the time in which a difference grows e-fold.

    `free` (starts, time, outputs) are runs from states all over the data under one constant input, less
    their mean. `misses` are how far from those the runs are that start from one sample.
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
        u = data.usual_inputs
        m = data.U.shape[1]
        patience = max(longest, len(data) // 20, 2 * ensemble.memory + 50)
        time = 1 / growth if growth else response_time(ensemble, u, patience)
        length = (
            int(min((3 if growth else 6) * time, max(longest, 50), LONGEST_RESPONSE))
            + 2 * ensemble.memory
            + 8
        )
        rows = data.warmups(warmup, STARTS)
        states = ensemble.start_early(data.U[rows], data.Y[rows])[1]

        def held(states: Floats, inputs: Floats, length: int) -> Floats:
            return ensemble.center(run_held(ensemble, states, inputs, length)[0])

        with np.errstate(all="ignore"):
            guessed = ensemble.start(data.U[rows[:, -1:]], data.Y[rows[:, -1:]])[1]
            both = held(np.vstack([states, guessed]), np.tile(u, (2 * STARTS, 1)), length)
            both = both.reshape(2, STARTS, length, -1)
            sound = (np.abs(both - ensemble.middle) < DIVERGED * ensemble.extent).all(axis=(0, 2, 3))
            free, guesses = both[:, sound]
            levels = np.vstack([u, *(np.where(np.eye(m), end, u) for end in (data.U.min(0), data.U.max(0)))])
            usual = np.tile(np.nanmedian(data.Y, axis=0), (len(levels), 1, 1))
            runs = held(ensemble.start(np.tile(u, (len(levels), 1, 1)), usual)[1], levels, length)
            steps = runs[1 + m :] - runs[1 : 1 + m]
            steps = np.where(np.abs(steps) < DIVERGED * ensemble.extent, steps, ensemble.extent)
            direct = _direct_inputs(ensemble, states, data, rows[:, -1])
        free, misses = free - free.sum(axis=0) / max(len(free), 1), free - guesses
        # Two runs can cross on their way apart, as a double integrator's do. Many runs cannot.
        apart = np.sum(free**2, axis=0)
        settles = bool(
            time < np.inf and np.all(apart[-1] <= 0.9 * apart[:-1].max(axis=0) + 1e-18 * ensemble.extent**2)
        )
        if growth:
            time = float(np.clip(time, 1, longest))
            log_pole = growth
        elif settles:
            log_pole = -1 / time
        else:
            time = float(longest)
            log_pole = 0.0
        return cls(time, Stability(log_pole), free, misses, steps, direct)

    @property
    def dead_times(self) -> Ints:
        """(inputs, outputs): the samples before a step shows."""
        steepest = np.abs(np.diff(self.steps, axis=1, prepend=0)).max(axis=1, keepdims=True)
        return np.asarray(np.argmax(np.abs(self.steps) > FELT * steepest, axis=1))


def _direct_inputs(ensemble: Ensemble, states: Floats, data: Experiments, rows: Ints) -> Flags:
    m = data.U.shape[1]
    low = data.U.min(axis=0)
    high = data.U.max(axis=0)
    farthest = np.where(2 * data.U[rows] > low + high, low, high)
    probes = np.array([np.where(np.arange(m) == c, farthest, data.U[rows]) for c in range(-1, m)])
    outputs, _ = ensemble.run(np.tile(states, (m + 1, 1)), probes.reshape((m + 1) * len(rows), 1, m))
    outputs = np.nan_to_num(outputs / ensemble.extent).reshape(m + 1, -1)
    return np.asarray(~np.isclose(outputs[1:], outputs[0], rtol=1e-12, atol=1e-12).all(axis=1))
