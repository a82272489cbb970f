"""Any function of lagged signals as a simulator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.arrays import Floats
from ..numerics.symbols import UnrecordableError
from .affine import polynomial_at
from .protocol import Step
from .regression import Regression
from .start import NARX
from .structure import Lagged, Structure

# Past this a run has diverged. Trees work in float32 and refuse what does not fit in it.
LARGEST = 1e30
CELLS_AT_ONCE = 2**22  # bounds the memory of one call of the function


@dataclass(frozen=True)
class OneStepSimulator(NARX):
    """A `System` that feeds the outputs of `function` back to it.

    `function` maps (rows, len(lagged)) to (rows, n_outputs), each row on its own, and sees finite rows
    only. Column j is channel `lagged[j][0]` (inputs first, then outputs) at lag `lagged[j][1]`.
    """

    function: Callable[[Floats], Floats]
    lagged: tuple[Lagged, ...]
    n_inputs: int
    n_outputs: int
    description: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", Structure(self.n_inputs, self.n_outputs, self.lagged))

    def run(self, states: Floats, U: Floats) -> tuple[Floats, Floats]:
        shape = self.shape
        signals = self.shape.signals_from(states, U)
        if isinstance(self.function, Regression) and self.function.affine is not None:
            self.function.affine.feed_back(signals, shape.depth, shape.channels, shape.lags, LARGEST)
        else:
            self._feed_back(signals)
        return signals[:, shape.depth :, self.n_inputs :].copy(), shape.states_after(signals)

    def step(self, x: Any, u: Any) -> Step:
        estimators = self.function.estimators if isinstance(self.function, Regression) else [None]
        outputs = [polynomial_at(estimator, self.shape.regressors(x, u)) for estimator in estimators]
        if any(output is None for output in outputs):
            raise UnrecordableError(f"it is neither linear nor a polynomial ({self.describe()})")
        y = np.concatenate(outputs)
        return y, self.shape.shifted(x, [*u, *y])

    def describe(self) -> str:
        return self.description

    def _feed_back(self, signals: Floats) -> None:
        runs, end = signals.shape[:2]
        m = self.n_inputs
        channels, lags = self.shape.channels, self.shape.lags
        # Samples closer together than the shortest lag that is fed back do not depend on each other.
        most_at_once = max(1, CELLS_AT_ONCE // max(1, runs * len(lags)))
        stride = int(lags[channels >= m].min(initial=most_at_once))
        for first in range(self.memory, end, stride):
            times = np.arange(first, min(first + stride, end))
            rows = signals[:, times[:, None] - lags, channels].reshape(runs * len(times), len(lags))
            signals[:, times, m:] = self._evaluate(rows).reshape(runs, len(times), self.n_outputs)

    def _evaluate(self, rows: Floats) -> Floats:
        outputs = np.full((len(rows), self.n_outputs), np.nan)
        bounded = (np.abs(rows) < LARGEST).all(axis=1)
        if bounded.any():
            with np.errstate(all="ignore"):
                outputs[bounded] = np.reshape(self.function(rows[bounded]), (-1, self.n_outputs))
        return np.where(np.abs(outputs) < LARGEST, outputs, np.nan)
