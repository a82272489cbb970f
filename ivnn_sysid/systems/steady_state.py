"""How quickly an ensemble forgets its start, and where it comes to rest."""

import numpy as np

from ..data.arrays import Flags, Floats
from .ensemble import Ensemble

START_OFFSET = 0.25  # of the output range, each side of its middle
LOW_AND_HIGH = (-START_OFFSET, START_OFFSET)
SETTLED, IDENTIFIED_SETTLED = 1e-9, 1e-6  # of the output range, for a given model and an identified one
SETTLED_ENOUGH = 0.02
LEAST_PATIENCE = 5000  # steps: a small, slow part of the response does not show in the response time
ENSEMBLE_SETTLED = 0.15  # a lightly weighted member may have two steady states; the spread then shows it


def _starts(ensemble: Ensemble, u: Floats, offsets: tuple[float, ...] = LOW_AND_HIGH) -> Floats:
    """The states at each of the `offsets` in turn, for each row of `u`."""
    levels = ensemble.middle + np.repeat(offsets, len(u))[:, None, None] * ensemble.extent
    return ensemble.start(np.tile(u, (len(offsets), 1))[:, None], levels)[1]


def _run(ensemble: Ensemble, states: Floats, u: Floats, steps: int) -> tuple[Floats, Floats]:
    """The centre, in output ranges, shaped (starts, rows of `u`, time, outputs); and the states."""
    outputs, states = ensemble.run(states, np.tile(u[:, None], (len(states) // len(u), steps, 1)))
    center = ensemble.center(outputs)
    center = np.where(np.abs(center) < 1e150, center, np.nan) / ensemble.extent
    return center.reshape(-1, len(u), *center.shape[1:]), states


def response_time(ensemble: Ensemble, u: Floats, longest: int) -> float:
    """The steps in which the model forgets its start under the input `u`; inf if over `longest`."""
    states, gaps = _starts(ensemble, u[None]), np.empty(0)
    while len(gaps) < longest:
        (low, high), states = _run(ensemble, states, u[None], min(max(16, len(gaps)), longest - len(gaps)))
        gaps = np.r_[gaps, np.abs(high - low)[0].max(axis=1)]
        if np.all(gaps[len(gaps) // 2 :] < 0.05 * START_OFFSET):
            break
    remembered = np.flatnonzero(~(gaps < max(2 * START_OFFSET, np.nan_to_num(gaps[0])) / np.e))
    steps = 1.0 + (remembered[-1] + 1 if len(remembered) else 0)
    return steps if steps <= len(gaps) else np.inf


def creeps(ensemble: Ensemble, u: Floats, rows: int) -> bool:
    """Whether a run under some row of `u` still moves after so many `rows`."""
    levels = (
        _run(ensemble, _starts(ensemble, u), u, 5 * rows)[0].reshape(2 * len(u), 5, rows, -1).mean(axis=2)
    )
    return not np.abs(levels[:, -1] - levels[:, 1]).max() < SETTLED_ENOUGH


def come_to_rest(ensemble: Ensemble, u: Floats, time: float) -> tuple[Floats, Flags]:
    """The steady state for each row of `u`, and whether runs from a low and a high start both reach it.

    `time` is the response time.
    """
    states, unrest = _settled(ensemble, _starts(ensemble, u), u, time)
    return states[: len(u)], unrest < (ENSEMBLE_SETTLED if ensemble.nominal is None else SETTLED_ENOUGH)


def steady_states(ensemble: Ensemble, u: Floats, time: float) -> Floats:
    """Those of `come_to_rest`, at half the cost."""
    return _settled(ensemble, _starts(ensemble, u, LOW_AND_HIGH[:1]), u, time)[0]


def _settled(ensemble: Ensemble, states: Floats, u: Floats, time: float) -> tuple[Floats, Floats]:
    """The states after a long run, and for each row of `u` how far its runs still move or differ."""
    tolerance = IDENTIFIED_SETTLED if ensemble.nominal is None else SETTLED
    steps, done, longest = ensemble.memory + 8, 0, max(-1.2 * np.log(SETTLED) * time, LEAST_PATIENCE)
    while True:
        center, states = _run(ensemble, states, u, steps)
        unrest, done = np.ptp(center[:, :, steps // 2 :], axis=(0, 2)).max(axis=1), done + steps
        if not np.any(unrest > tolerance) or done > longest:
            return states, unrest
        steps = min(steps + steps // 2, 4096)
