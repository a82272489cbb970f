"""How quickly an ensemble forgets its start, and where it comes to rest."""

import numpy as np

from ..data.arrays import Flags, Floats
from .ensemble import Ensemble

START_OFFSET = 0.25  # of the output range, each side of its middle
SETTLED = 1e-9  # of the output range
SETTLED_ENOUGH = 0.02
LEAST_PATIENCE = 5000  # steps: a small, slow part of the response does not show in the response time
ENSEMBLE_SETTLED = 0.15  # a lightly weighted member may have two steady states; the spread then shows it


def _two_starts(ensemble: Ensemble, u: Floats) -> tuple[Floats, Floats]:
    offsets = np.repeat([-START_OFFSET, START_OFFSET], len(u))[:, None, None]
    U = np.tile(u, (2, 1))[:, None]
    return ensemble.start(U, ensemble.middle + offsets * ensemble.extent)[1], U


def _run(ensemble: Ensemble, states: Floats, U: Floats, steps: int) -> tuple[Floats, Floats]:
    """The centre, in output ranges, shaped (2 starts, inputs tried, time, outputs); and the states."""
    outputs, states = ensemble.run(states, np.repeat(U, steps, axis=1))
    center = ensemble.center(outputs)
    center = np.where(np.abs(center) < 1e150, center, np.nan) / ensemble.extent
    return center.reshape(2, -1, *center.shape[1:]), states


def response_time(ensemble: Ensemble, u: Floats, longest: int) -> float:
    """The steps in which the model forgets its start under the input `u`; inf if over `longest`."""
    states, U = _two_starts(ensemble, u[None])
    gaps = np.empty(0)
    while len(gaps) < longest:
        (low, high), states = _run(ensemble, states, U, min(max(16, len(gaps)), longest - len(gaps)))
        gaps = np.r_[gaps, np.abs(high - low)[0].max(axis=1)]
        if np.all(gaps[len(gaps) // 2 :] < 0.05 * START_OFFSET):
            break
    remembered = np.flatnonzero(~(gaps < max(2 * START_OFFSET, np.nan_to_num(gaps[0])) / np.e))
    steps = 1.0 + (remembered[-1] + 1 if len(remembered) else 0)
    return steps if steps <= len(gaps) else np.inf


def creeps(ensemble: Ensemble, u: Floats, rows: int) -> bool:
    """Whether a run under some row of `u` still moves after so many `rows`."""
    states, U = _two_starts(ensemble, u)
    levels = _run(ensemble, states, U, 5 * rows)[0].reshape(2 * len(u), 5, rows, -1).mean(axis=2)
    return not np.abs(levels[:, -1] - levels[:, 1]).max() < SETTLED_ENOUGH


def come_to_rest(ensemble: Ensemble, u: Floats, time: float) -> tuple[Floats, Flags]:
    """The steady state for each row of `u`, and whether runs from a low and a high start both reach it.

    `time` is the response time.
    """
    states, U = _two_starts(ensemble, u)
    steps, done, longest = ensemble.memory + 8, 0, max(-1.2 * np.log(SETTLED) * time, LEAST_PATIENCE)
    while True:
        center, states = _run(ensemble, states, U, steps)
        low, high = center[:, :, steps // 2 :]
        unrest = np.maximum(np.abs(high - low).max(axis=1), np.ptp(low, axis=1)).max(axis=1)
        done += steps
        if not np.any(unrest > SETTLED) or done > longest:
            break
        steps = min(steps + steps // 2, 4096)
    return states[: len(u)], unrest < (ENSEMBLE_SETTLED if ensemble.nominal is None else SETTLED_ENOUGH)
