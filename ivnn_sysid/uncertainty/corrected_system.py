"""Models with the correction network of `correct_center=True` (eq. 23) as a part of their dynamics."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.arrays import Floats
from ..data.experiments import fill_gaps
from ..network.shallow import Network
from ..systems.ensemble import Ensemble
from ..systems.protocol import Step, System, step_of
from .forecaster import Forecaster
from .window import Window

START_ITERATIONS = 20


def predicting_ensemble(forecaster: Forecaster) -> Ensemble:
    """The systems that `predict` runs: the forecaster's, each with any correction network added."""
    ensemble, network = forecaster.ensemble, forecaster.correction
    if network is None:
        return ensemble
    window = forecaster.window
    return ensemble.mapped(lambda system: CorrectedSystem(system, window, network, ensemble.middle))


@dataclass(frozen=True)
class CorrectedSystem:
    """y = the model's output + network(a window of the inputs and of the model's outputs).

    The states are the model's, and then the window's history. `usual` stands in for an output that a warm-up
    never measured.
    """

    model: System
    window: Window
    network: Network
    usual: Floats

    @property
    def n_states(self) -> int:
        return self.model.n_states + self.window.lags * (len(self.window.direct) + self.window.n_outputs)

    @property
    def memory(self) -> int:
        return self.model.memory

    @property
    def copies_start(self) -> bool:
        return self.model.copies_start

    def describe(self) -> str:
        return f"{self.model.describe()}, with a correction network"

    def run(self, states: Floats, U: Floats) -> tuple[Floats, Floats]:
        own, history = np.hsplit(states, [self.model.n_states])
        outputs, own = self.model.run(np.ascontiguousarray(own), U)
        corrections, history = self._corrections(history, U, outputs)
        return outputs + corrections, np.hstack([own, history])

    def step(self, x: Any, u: Any) -> Step:
        own, history = np.split(x, [self.model.n_states])
        y, own = step_of(self.model, own, u)
        corrections, history = self._corrections(history[None], u[None, None], y[None, None])
        return y + corrections[0, 0], np.concatenate([own, history[0]])

    def start(self, U: Floats, Y: Floats) -> tuple[Floats, Floats]:
        """The model starts from the outputs y with y + correction(y) = `Y`, by fixed-point iteration."""
        measured = uncorrected = fill_gaps(Y, self.usual)
        for _ in range(START_ITERATIONS):
            first_row = np.hstack([U[:, 0], uncorrected[:, 0]])
            corrections, history = self._corrections(np.tile(first_row, self.window.lags), U, uncorrected)
            # Half steps also converge where the correction grows faster than the output.
            uncorrected = (uncorrected + measured - corrections) / 2
        outputs, own = self.model.start(U, Y - corrections)
        return outputs + corrections, np.hstack([own, history])

    def _corrections(self, history: Floats, U: Floats, outputs: Floats) -> tuple[Floats, Floats]:
        """The network's output for each row of each run, and the history after those rows."""
        runs, length, _ = U.shape
        rows, signals = self.window.cells
        earlier = history.reshape(runs, self.window.lags, -1)
        table = np.concatenate([earlier, np.concatenate([U, outputs], axis=2)], axis=1)
        windows = table[:, np.arange(length)[:, None] + rows, signals]
        corrections = self.network(windows.reshape(runs * length, self.window.size))
        return corrections.reshape(outputs.shape), table[:, length:].reshape(history.shape)
