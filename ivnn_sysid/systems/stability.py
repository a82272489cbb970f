"""Whether an ensemble forgets its start, how quickly, and where it comes to rest; found by running it."""

from dataclasses import dataclass

import numpy as np

from ..data.arrays import Flags, Floats
from ..data.experiments import Experiments
from .ensemble import Ensemble, RefittedModel
from .linear import linearised, state_sizes
from .protocol import System, run_held

START_OFFSET = 0.25  # of the output range, each side of its middle
LOW_AND_HIGH = (-START_OFFSET, START_OFFSET)
SETTLED, IDENTIFIED_SETTLED = 1e-9, 1e-6  # of the output range, for a given model and an identified one
SETTLED_ENOUGH = 0.02  # of the output range: a run that moves less in the end counts as at rest
ENSEMBLE_SETTLED = 0.15  # a lightly weighted member may have two steady states; the spread then shows it
LEAST_PATIENCE = 5000  # steps: a small, slow part of the response does not show in the response time
PLACES = 8  # in the data, at which the poles are found
MARGINAL = 1e-4  # so far outside the unit circle, rounding can put the poles of a double integrator


@dataclass(frozen=True)
class Stability:
    """The logarithm of the centre's dominant pole: below 0 if it settles, and above 0 if it is unstable.

    It is 0 for all that lies between, as for an integrator, or a plant too slow for the log to show more.
    """

    log_pole: float

    @property
    def settles(self) -> bool:
        return self.log_pole < 0

    @property
    def unstable(self) -> bool:
        return self.log_pole > 0

    @property
    def growth(self) -> float:
        """The rate at which runs part from each other, in e-folds a sample."""
        return max(self.log_pole, 0.0)


def _starts(ensemble: Ensemble, u: Floats, offsets: tuple[float, ...] = LOW_AND_HIGH) -> Floats:
    """The states at each of the `offsets` in turn, for each row of `u`."""
    levels = ensemble.middle + np.repeat(offsets, len(u))[:, None, None] * ensemble.extent
    return ensemble.start(np.tile(u, (len(offsets), 1))[:, None], levels)[1]


def _run(ensemble: Ensemble, states: Floats, u: Floats, steps: int) -> tuple[Floats, Floats]:
    """The centre, in output ranges, shaped (starts, rows of `u`, time, outputs); and the states."""
    outputs, states = run_held(ensemble, states, np.tile(u, (len(states) // len(u), 1)), steps)
    center = ensemble.center(outputs)
    center = np.where(np.abs(center) < 1e150, center, np.nan) / ensemble.extent
    return center.reshape(-1, len(u), *center.shape[1:]), states


def response_time(ensemble: Ensemble, u: Floats, longest: int) -> float:
    """The steps in which the model forgets its start under the input `u`; inf if over `longest`.

    From then on, the runs from a low and a high start differ by less than 1 / e of their first difference.
    """
    states = _starts(ensemble, u[None])
    gaps = np.empty(0)
    while len(gaps) < longest:
        more = min(max(16, len(gaps)), longest - len(gaps))  # which doubles the run
        (low, high), states = _run(ensemble, states, u[None], more)
        gaps = np.r_[gaps, np.abs(high - low)[0].max(axis=1)]
        if np.all(gaps[len(gaps) // 2 :] < 0.05 * START_OFFSET):
            break
    first_gap = max(2 * START_OFFSET, np.nan_to_num(gaps[0]))
    remembered = np.flatnonzero(~(gaps < first_gap / np.e))
    steps = remembered[-1] + 2.0 if len(remembered) else 1.0
    return steps if steps <= len(gaps) else np.inf


def creeps(ensemble: Ensemble, u: Floats, rows: int) -> bool:
    """Whether a run under some row of `u` still moves after so many `rows`.

    It lasts five times as long, and its means over the second and the last of those stretches are compared.
    """
    center, _ = _run(ensemble, _starts(ensemble, u), u, 5 * rows)
    means = center.reshape(2 * len(u), 5, rows, -1).mean(axis=2)
    return not np.abs(means[:, -1] - means[:, 1]).max() < SETTLED_ENOUGH


def come_to_rest(ensemble: Ensemble, u: Floats, time: float) -> tuple[Floats, Flags]:
    """The steady state for each row of `u`, and whether runs from a low and a high start both reach it.

    `time` is the response time.
    """
    states, movement = _settled(ensemble, _starts(ensemble, u), u, time)
    tolerance = SETTLED_ENOUGH if isinstance(ensemble, RefittedModel) else ENSEMBLE_SETTLED
    return states[: len(u)], movement < tolerance


def steady_states(ensemble: Ensemble, u: Floats, time: float) -> Floats:
    """Those of `come_to_rest`, at half the cost."""
    return _settled(ensemble, _starts(ensemble, u, LOW_AND_HIGH[:1]), u, time)[0]


def _settled(ensemble: Ensemble, states: Floats, u: Floats, time: float) -> tuple[Floats, Floats]:
    """The states after a long run, and for each row of `u` how far its runs still move or differ."""
    tolerance = SETTLED if isinstance(ensemble, RefittedModel) else IDENTIFIED_SETTLED
    steps = ensemble.memory + 8
    done = 0
    longest = max(-1.2 * np.log(SETTLED) * time, LEAST_PATIENCE)
    while True:
        center, states = _run(ensemble, states, u, steps)
        movement = np.ptp(center[:, :, steps // 2 :], axis=(0, 2)).max(axis=1)
        done += steps
        if not np.any(movement > tolerance) or done > longest:
            return states, movement
        steps = min(steps + steps // 2, 4096)


def growth_rate(ensemble: Ensemble, data: Experiments) -> float:
    """The logarithm of the largest pole in the centre that is unstable all over the data, or 0.

    The centre takes each kind's median, and a kind that is too light is trimmed away where it explodes.
    """
    length = min(2 * ensemble.memory + 2, int(data.lengths.max()))
    rows = data.warmups(length, PLACES)
    if not len(rows):
        return 0.0
    U, Y = data.U[rows], data.Y[rows]
    with np.errstate(all="ignore"):
        if isinstance(ensemble, RefittedModel):
            radii = np.array([_least_radius(ensemble.nominal, U, Y)])
        else:
            members = np.array([_least_radius(member, U, Y) for member in ensemble.members])
            kinds = np.median(members.reshape(len(ensemble.weights), ensemble.folds), axis=1)
            radii = kinds[ensemble.weights.max(axis=1) > ensemble.trimmed]
    radius = radii.max(initial=0.0)
    return float(np.log(radius)) if radius > 1 + MARGINAL else 0.0


def _least_radius(system: System, U: Floats, Y: Floats) -> float:
    """The spectral radius of the linearised system after each warm-up: the least, or the first within 1.

    A stable oscillator is unstable at some points of its cycle, but not at all of them.
    """
    states = system.start(U, Y)[1]
    n = system.n_states
    if not n or not np.isfinite(states).all():
        return 0.0
    sizes = state_sizes(states)
    least = np.inf
    for state, u in zip(states, U[:, -1], strict=True):
        linear = linearised(system, state, u, sizes, np.zeros(len(u)))
        least = min(least, linear.radius if np.isfinite(linear.A).all() else 0.0)
        if least <= 1:
            break
    return float(least)
