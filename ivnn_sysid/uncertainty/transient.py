"""What is left of a wrong start: the plant's own modes, as a part of the error process."""

from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.linalg import schur

from ..data.arrays import Floats, Ints
from ..data.experiments import Experiments
from ..systems.response import Response

LATER = 8  # one record later, a random walk is this many of its own variances from the record's mean
RARE = 0.1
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
        return cls(empty, np.zeros(0), empty, empty, empty, np.zeros(0))

    @classmethod
    def of(cls, response: Response, output: int, data: Experiments, extent: float) -> "Transient":
        """A realisation of the free responses, by their singular vectors' invariance under a shift."""
        steps, dead = response.steps[..., output], response.dead_times[:, output]
        power = np.max(steps**2, axis=1)
        first = max(int(dead[np.argmax(power)]) - 1, 0) if len(dead) else 0
        free = response.free[:, first:, output]
        misses = response.misses[:, first:, output]
        if not np.abs(free).max(initial=0.0) > 1e-9 * extent:
            return cls.none()
        _, singular, basis = np.linalg.svd(free, full_matrices=False)
        basis = basis[: min(np.count_nonzero(singular > VISIBLE * singular[0]), MOST_MODES)].T
        A, turn = schur(np.linalg.lstsq(basis[:-1], basis[1:], rcond=1e-6)[0])
        A = _within(
            A, np.exp(-0.5 / response.time if response.stability.settles else response.stability.growth)
        )
        C = basis[0] @ turn
        seen = [C]
        for _ in range(free.shape[1] - 1):
            seen.append(seen[-1] @ A)
        observability = np.array(seen)
        starts, wrong = (np.linalg.lstsq(observability, runs.T, rcond=VISIBLE)[0] for runs in (free, misses))
        whole = np.mean(response.free[:, 0, output] ** 2)
        explained = np.mean((C @ starts) ** 2)
        scatter = starts @ starts.T / len(free) * np.clip(whole / (explained + 1e-300), 1, 100)
        level = scatter @ C / np.sqrt(C @ scatter @ C + 1e-300)
        initial = (np.outer(level, level) + wrong @ wrong.T / len(free)) * (
            1 if response.stability.settles else LATER
        )
        pulses = [np.diff(step, prepend=0)[at : at + len(seen)] for step, at in zip(steps, dead, strict=True)]
        columns = [np.linalg.lstsq(observability[: len(p)], p, rcond=VISIBLE)[0] for p in pulses]
        drive = np.array(columns).T if power.any() else starts
        drive = drive / (np.linalg.norm(observability[: int(response.time) + 1] @ drive) + 1e-300)
        late = np.arange(dead.max(initial=0))[:, None] < dead - 1
        shares = power / (power.sum() + 1e-300) * _changed_shares(data, dead)
        return cls(A, C, initial, scatter, drive, late @ shares * min(2 / response.time, 1))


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


def _within(A: Floats, radius: float) -> Floats:
    """A real Schur form with its poles pulled to `radius` at most."""
    A = A.copy()
    first = 0
    while first < len(A):
        block = slice(first, first + (2 if first + 1 < len(A) and A[first + 1, first] else 1))
        A[block, block] /= max(np.abs(np.linalg.eigvals(A[block, block])).max() / radius, 1.0)
        first = block.stop
    return A
