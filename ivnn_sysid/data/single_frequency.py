"""Refuse a log of one sine."""

import numpy as np
from scipy.optimize import minimize_scalar

from .arrays import Floats
from .experiments import Experiments

PURE = 0.99  # the share of an input's variance in one sinusoid
LEAST_PERIODS = 2


def require_several_frequencies(data: Experiments) -> None:
    """One frequency gives one point of the frequency response, through which any plant may pass."""
    if len(data.spans) > 1:
        return
    for u in data.U.T[data.moving_inputs]:
        if period := _period_if_pure(u - u.mean()):
            raise ValueError(
                f"An input of this log is a single sine, with a period of {period:.3g} samples. That shows "
                "the plant at one frequency, and a gain, a margin or a step depends on others. Log some "
                "steps, or sines of several periods."
            )


def _period_if_pure(u: Floats) -> float:
    """Of the sinusoid that fits `u` best, if it leaves next to nothing; otherwise 0."""
    periods = int(np.argmax(np.abs(np.fft.rfft(u))))
    turns = 2 * np.pi * np.arange(len(u)) / len(u)

    def left(periods: float) -> float:
        design = np.column_stack([np.ones(len(u)), np.cos(periods * turns), np.sin(periods * turns)])
        return float(np.mean((u - design @ np.linalg.lstsq(design, u)[0]) ** 2) / u.var())

    if periods < LEAST_PERIODS:
        return 0.0
    best = minimize_scalar(left, bounds=(periods - 0.7, periods + 0.7), options={"xatol": 0.01})
    return float(len(u) / best.x) if best.fun < 1 - PURE else 0.0
