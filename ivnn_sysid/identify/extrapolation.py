"""Penalise a candidate that agrees with the process models on the log, but not on steps.

On one step, a sine or a relay's cycle, a fit with an absurd gain has held-out errors as small as a right one.
The process models have a prior where the log is silent, and the others have whatever their training left.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..data.arrays import Floats
from ..data.experiments import Experiments
from ..systems.ensemble import free_run_errors
from ..systems.recursion import Mixture, Recursion
from .process.family import ProcessModels

MOST_ROWS, STEPS = 1500, 10
AMPLIFIED = 30  # times the variance: steps may bring out a difference so much more than the log did
TOLERATED = 0.1  # of the variance of the response to the steps
MOST_INFLATION = 9  # a candidate that is far better on the log still wins


@dataclass(frozen=True)
class StepProbe:
    """Random `steps` (time, inputs) over the trained ranges, for one `output` of the `data`."""

    data: Experiments
    output: int
    steps: Floats

    @classmethod
    def of(cls, data: Experiments, output: int) -> "StepProbe":
        rows = min(int(data.lengths.max()), MOST_ROWS)
        low = data.U.min(axis=0)
        high = data.U.max(axis=0)
        levels = np.random.default_rng(0).uniform(low, high, (STEPS, len(low)))
        return cls(data, output, levels[np.arange(rows) * STEPS // rows])

    def inflations(self, processes: ProcessModels, candidates: Sequence[Sequence[Recursion]]) -> Floats:
        """For each candidate's folds, the share by which its mean square error is to be raised. A heuristic:

            share = var(s − s₀) / (AMPLIFIED (var(e − e₀) + var(e₀)) + TOLERATED var(s₀) + v) − 1

        s is its response to the steps and e its error on the log; s₀ and e₀ are the process models'.
        v is the largest var(s − s₀) among their own typical draws: what they leave open costs nothing.
        """
        inflations = []
        own_errors = np.median(processes.errors, axis=1)
        with np.errstate(all="ignore"):
            draws = np.array([self._response(processes.draws[k]) for k in processes.typical])
            own = np.median(draws, axis=0)
            allowed = TOLERATED * np.var(own) + np.var(draws - own, axis=1).max()
            for folds in candidates:
                on_steps = np.median([np.var(self._response(fold) - own) for fold in folds])
                on_log = _variance(self._errors(folds[0]) - own_errors) + _variance(own_errors)
                inflations.append(on_steps / (AMPLIFIED * on_log + allowed) - 1)
        return np.nan_to_num(np.array(inflations)).clip(0, MOST_INFLATION)

    def _data_for(self, model: Recursion) -> tuple[Experiments, int]:
        """The data of the model's outputs, and the probed one's column there."""
        if model.structure.n_outputs > 1:
            return self.data, self.output
        return self.data.output(self.output), 0

    def _errors(self, model: Recursion) -> Floats:
        data, column = self._data_for(model)
        return free_run_errors(Mixture.of(model), data)[:, column]

    def _response(self, model: Recursion) -> Floats:
        """To the steps, less the run that stays at their first level. That takes out the start."""
        data, column = self._data_for(model)
        system = Mixture.of(model)
        U = np.array([self.steps, np.tile(self.steps[0], (len(self.steps), 1))])
        usual_outputs = np.tile(np.nanmedian(data.Y, axis=0), (2, 1, 1))
        _, states = system.start(U[:, :1], usual_outputs)
        stepped, held = system.run(states, U)[0][..., column]
        return np.asarray(stepped - held)


def _variance(errors: Floats) -> float:
    known = errors[~np.isnan(errors)]
    return float(np.var(known)) if len(known) else np.inf
