"""The predictor's centre as one system, and whether a smaller model agrees with it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import qmc

from ..data.arrays import Complexes, Floats
from ..data.experiments import Experiments
from ..systems.protocol import System
from ..uncertainty.forecaster import Forecaster

POINTS, STEPPED_POINTS = 32, 3
STEADY = 0.03  # of the output's trained range
DYNAMIC = 0.25  # of the response, or of its size at the phase crossover if that is more
FAINT = 0.002  # of the largest response of an output
STEP = 0.1  # of an input's trained range
LEAST_HOLD, PIECE = 3000, 500  # samples: a slow mode can hide from the response time


@dataclass(frozen=True)
class Center:
    """Its states are the ensemble's, and then the history that a correction network reads."""

    forecaster: Forecaster
    n_inputs: int

    @property
    def _history(self) -> tuple[int, int]:
        forecaster = self.forecaster
        return forecaster.window.lags * (forecaster.correction is not None), self.n_inputs + len(forecaster.processes)

    @property
    def n_states(self) -> int:
        return sum(system.n_states for system in self.forecaster.ensemble.systems) + int(np.prod(self._history))

    def start(self, U: Floats, Y: Floats) -> tuple[Floats, Floats]:
        outputs, states = self.forecaster.ensemble.start(U, Y)
        history = np.tile(np.hstack([U[:, -1], Y[:, -1]]), self._history[0])
        return self.forecaster.ensemble.center(outputs), np.hstack([states, history])

    def run(self, states: Floats, U: Floats) -> tuple[Floats, Floats]:
        forecaster = self.forecaster
        own, histories = np.hsplit(states.copy(), [states.shape[1] - np.prod(self._history)])
        outputs, own = forecaster.ensemble.run(np.ascontiguousarray(own), U)
        center = np.ascontiguousarray(forecaster.ensemble.center(outputs))
        if forecaster.correction is not None:
            for history, inputs, run in zip(histories, U, center, strict=True):
                run += forecaster.correction(forecaster.window.slide(history.reshape(self._history), inputs, run))
        offset = 0.0 if forecaster.own_free_run else np.array([process.mean for process in forecaster.processes])
        return center + offset, np.hstack([own, histories])


@dataclass(frozen=True)
class Examination:
    """Steady states at `points` all over the trained box, and frequency responses from steps round the first few."""

    points: Floats
    steps: Floats
    hold: int
    length: int
    omega: Floats

    @classmethod
    def of(cls, forecaster: Forecaster, data: Experiments) -> "Examination":
        low, ranges, m = data.U.min(axis=0), np.ptp(data.U, axis=0), data.U.shape[1]
        spread = low + ranges * qmc.Sobol(m, scramble=False).random(POINTS)[np.r_[1:POINTS, 0]]
        # With no steady state, only the next few response times can be compared.
        time = forecaster.time if forecaster.settles else min(forecaster.time / 50, 100)
        length = int(8 * time) + forecaster.ensemble.memory + 16
        hold = max(2 * length, LEAST_HOLD) if forecaster.settles else forecaster.ensemble.memory + 1
        steps = np.diag(STEP * ranges)[data.moving_inputs]
        omega = np.geomspace(1 / length, np.pi, 300)
        return cls(np.vstack([spread, low + ranges]), steps, hold, length, omega)

    def take(self, system: System | Center, y: Floats) -> tuple[Floats, Complexes]:
        """From a start at `y`: (points, outputs), and (stepped points, inputs, frequencies, outputs)."""
        U = self.points[:, None]
        states = system.start(U, np.tile(y, (len(U), 1, 1)))[1]
        for first in range(0, self.hold, PIECE):
            outputs, states = system.run(states, np.repeat(U, min(PIECE, self.hold - first), axis=1))
        moved = (U[:STEPPED_POINTS] + np.vstack([self.steps, -self.steps])).reshape(-1, 1, U.shape[2])
        starts = np.repeat(states[:STEPPED_POINTS], 2 * len(self.steps), axis=0)
        runs = system.run(starts, np.repeat(moved, self.length, axis=1))[0]
        up, down = np.split(runs.reshape(STEPPED_POINTS, -1, *runs.shape[1:]), 2, axis=1)
        time = np.arange(self.length)
        # The window keeps the end of the run from ringing through the spectrum.
        transform = np.exp(-np.outer(1j * self.omega + 3 / self.length, time))
        return outputs[:, -1], transform @ np.diff(up - down, axis=2, prepend=0)


def agrees(student: tuple[Floats, Complexes], teacher: tuple[Floats, Complexes], omega: Floats, extent: Any) -> bool:
    """For one output. `extent` is its trained range, or infinite if it has no steady state."""
    (levels, found), (wanted, responses) = student, teacher
    known = np.isfinite(wanted)
    if not np.all(np.abs(levels - wanted)[known] <= STEADY * extent):
        return False
    sizes, signed = np.abs(responses), responses * np.sign(responses[..., :1].real)
    crossing = np.concatenate([signed.imag[..., :-1] * signed.imag[..., 1:] < 0, np.ones_like(sizes[..., :1], bool)], -1)
    crossings = np.where(crossing & (signed.real < 0), sizes, 0.0)
    level = np.maximum(crossings.max(axis=-1, keepdims=True), FAINT * sizes.max(axis=(1, 2), keepdims=True))
    # Far beyond the crossover that limits a controller's gain, only the size of a response matters.
    beyond = omega > 2 * omega[np.where(crossings.any(axis=-1), crossings.argmax(axis=-1), -1), None]
    misses = np.where(beyond, np.abs(found) - sizes, np.abs(found - responses))
    return bool(np.all((misses <= DYNAMIC * np.maximum(sizes, level)) | np.isnan(responses)))
