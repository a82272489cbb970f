"""What speed costs in robustness."""

from dataclasses import replace

import numpy as np

from ...data.arrays import Floats
from .result import Tuning
from .search import absolute_errors, best_design

LIMITS = (1.2, 1.4, 1.6, 1.8, 2.0)


def load_errors(tuning: Tuning) -> tuple[Floats, Floats]:
    """Limits on the sensitivity peak, and the error after a load step that each leaves, over the `tuning`'s.

    The error is the IAE on the typical plants, or for a PD, 1 / kp. A limit that cannot be kept is left out.
    """
    population, errors = tuning.population, {}
    for ms in sorted({*LIMITS, tuning.ms}):
        design = best_design(population, replace(tuning.goal, ms=ms), tuning.pid)
        if design is not None and design.peak <= ms:
            pid = tuning.pid if ms == tuning.ms else design.pid
            by_loop = (
                1 / np.abs(pid.kp) if tuning.kind == "PD" else absolute_errors(population, pid).mean(axis=0)
            )
            errors[ms] = np.exp(np.log(by_loop).mean())
    return np.array(list(errors)), np.array(list(errors.values())) / errors[tuning.ms]
