"""What is left of a wrong start: the plant's own modes, as a part of the error process."""

from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.linalg import schur

from ..data.arrays import Floats, Ints
from ..data.experiments import Experiments
from ..systems.response import Response

WALK_FACTOR = 8  # a random walk's squared distance from a record's mean one record later, over its variance
RARE = 0.1  # the share of an input's changes that may be far larger than the rest
MOST_MODES = 6
VISIBLE = 2e-3  # of the largest singular value


@dataclass(frozen=True)
class Transient:
    """x[t + 1] = A x[t] and error = C x[t], from a start of covariance `initial`.

    That is the error of a start from one sample, before the sample is taken in. `scatter` is the covariance
    of the states themselves.

    `drive` (states, sources) is how disturbances enter: as the inputs do, scaled to a variance of 1 after
    a response time. While inputs from before the run still act, they add `unknown[t] * scatter` at step t.
    """

    A: Floats
    C: Floats
    initial: Floats
    scatter: Floats
    drive: Floats
    unknown: Floats

    @classmethod
    def none(cls) -> "Transient":
        empty = np.zeros((0, 0))
        return cls(A=empty, C=np.zeros(0), initial=empty, scatter=empty, drive=empty, unknown=np.zeros(0))

    @classmethod
    def of(cls, response: Response, output: int, data: Experiments, extent: float) -> "Transient":
        """The modes of the ensemble's free responses. The covariances are heuristics, from the same runs."""
        steps = response.steps[..., output]
        dead_times = response.dead_times[:, output]
        power = np.max(steps**2, axis=1)
        # Until the strongest input's dead time is over, the runs also show earlier inputs.
        first = max(int(dead_times[np.argmax(power)]) - 1, 0) if len(dead_times) else 0
        free = response.free[:, first:, output]
        misses = response.misses[:, first:, output]
        if not np.abs(free).max(initial=0.0) > 1e-9 * extent:
            return cls.none()
        settles = response.stability.settles
        largest_pole = np.exp(-0.5 / response.time if settles else response.stability.growth)
        A, C = _realisation(free, largest_pole)
        observability = _observability(A, C, free.shape[1])

        starts = _initial_states(observability, free.T)
        scatter = starts @ starts.T / len(free)

        # A start does not know the output's level yet, and also has the errors of a start from one sample.
        level = scatter @ C / np.sqrt(C @ scatter @ C + 1e-300)
        start_errors = _initial_states(observability, misses.T)
        initial = np.outer(level, level) + start_errors @ start_errors.T / len(free)
        if not settles:
            initial = initial * WALK_FACTOR

        drive = _input_directions(observability, steps, dead_times) if power.any() else starts
        drive = drive / (np.linalg.norm(observability[: int(response.time) + 1] @ drive) + 1e-300)

        in_dead_time = np.arange(dead_times.max(initial=0))[:, None] < dead_times - 1
        shares = power / (power.sum() + 1e-300) * _changed_shares(data, dead_times)
        unknown = in_dead_time @ shares * min(2 / response.time, 1)
        return cls(A, C, initial, scatter, drive, unknown)


def _realisation(free: Floats, largest_pole: float) -> tuple[Floats, Floats]:
    """A and C of the `free` responses (runs, time), by shift invariance, as in subspace identification.

    Their leading singular vectors are the rows C A^t, so each row times A is the next. A is in Schur form.
    """
    _, singular, vectors = np.linalg.svd(free, full_matrices=False)
    order = min(np.count_nonzero(singular > VISIBLE * singular[0]), MOST_MODES)
    basis = vectors[:order].T
    A, rotation = schur(np.linalg.lstsq(basis[:-1], basis[1:], rcond=1e-6)[0])
    return _with_poles_within(A, largest_pole), basis[0] @ rotation


def _observability(A: Floats, C: Floats, length: int) -> Floats:
    """The rows C A^t."""
    rows = [C]
    for _ in range(length - 1):
        rows.append(rows[-1] @ A)
    return np.array(rows)


def _initial_states(observability: Floats, responses: Floats) -> Floats:
    """Those that best give the `responses` (time, ...), by least squares."""
    return np.asarray(np.linalg.lstsq(observability[: len(responses)], responses, rcond=VISIBLE)[0])


def _input_directions(observability: Floats, steps: Floats, dead_times: Ints) -> Floats:
    """B (states, inputs): the states that give each input's impulse response, after its dead time."""
    columns = []
    for step, dead_time in zip(steps, dead_times, strict=True):
        impulse = np.diff(step, prepend=0)[dead_time : dead_time + len(observability)]
        columns.append(_initial_states(observability, impulse))
    return np.array(columns).T


def _changed_shares(data: Experiments, dead_times: Ints) -> Floats:
    """For each input, var(u[t] − u[t − d/2]) over 2 var(u), for its dead time d.

    The inputs still on their way are taken to equal the first, so they are wrong only as far as they change.
    That variance is at most a normal one with the same upper quantile, so that one start-up does not set it.
    """
    changes = data.U - data.lagged(data.U, np.arange(len(dead_times)), (dead_times + 1) // 2)
    changes = changes[~np.isnan(changes).any(axis=1)]
    if not len(changes):
        return np.ones(len(dead_times))
    usual = np.quantile(changes**2, 1 - RARE, axis=0) / special.chdtri(1, RARE)
    squares = np.minimum(np.mean(changes**2, axis=0), usual)
    return np.asarray(np.minimum(squares / (2 * data.U.var(axis=0) + 1e-300), 1))


def _with_poles_within(A: Floats, radius: float) -> Floats:
    """A real Schur form with its poles pulled to `radius` at most."""
    A = A.copy()
    first = 0
    while first < len(A):
        is_pair = first + 1 < len(A) and A[first + 1, first] != 0
        block = slice(first, first + (2 if is_pair else 1))
        A[block, block] /= max(np.abs(np.linalg.eigvals(A[block, block])).max() / radius, 1.0)
        first = block.stop
    return A
