"""A drawn process model as a `Recursion`, which runs, starts, saves and exports as any other."""

import numpy as np

from ...data.arrays import Floats, Ints
from ...systems.recursion import Recursion, no_limits
from ...systems.start import StartPrior
from ...systems.structure import Lagged, Structure
from ..enlargement import FACTOR_MARGIN
from ..problem import Problem
from .posterior import Draws

START_SCATTER = 0.5  # of a lag's first state round its rest, in halves of the input's range
TOGETHER = 0.9  # the correlation of the first states of one input's lags

Term = tuple[Lagged, ...]  # a product of lagged channels; the empty one is the constant
ONE: Lagged = (-1, 0)  # A product's factors are clipped, so a channel times this is that channel clipped.


class _Sum(dict[Term, float]):
    """A weighted sum of terms, so that the model's equations can be written as they stand."""

    def __add__(self, other: "_Sum") -> "_Sum":
        return _Sum({term: self.get(term, 0.0) + other.get(term, 0.0) for term in (*self, *other)})

    def __rmul__(self, factor: float) -> "_Sum":
        return _Sum({term: factor * weight for term, weight in self.items() if factor})

    def __sub__(self, other: "_Sum") -> "_Sum":
        return self + -1.0 * other


def _term(*factors: Lagged) -> _Sum:
    return _Sum({factors: 1.0})


def as_recursion(problem: Problem, direct: Ints, draws: Draws, k: int) -> Recursion:
    """Draw `k`. Its hidden states are the outputs of each input's lags, and of its resonance."""
    m = problem.data.U.shape[1]
    shapes = draws.shapes
    weights = draws.weights[k].tolist()
    *_, constant, curve = weights
    at_once = dict(zip(direct.tolist(), weights[3 * m :], strict=False))

    previous = sum((-gain * _term((i, 1)) for i, gain in at_once.items()), _term((m, 1)))
    output = float(shapes.pole[k]) * previous + curve * _term((m, 1), (m, 1)) + constant * _term()
    output = sum((gain * _term((i, 0)) for i, gain in at_once.items()), output)
    states: list[_Sum] = []
    owners: list[int] = []
    for i in range(m):
        own, w, change, v = _input_path(draws, k, i, first=m + 1 + len(states))
        b0, b1, b2 = weights[3 * i : 3 * i + 3]
        output = output + b0 * w + b1 * change + b2 * v
        states, owners = states + own, owners + [i] * len(own)

    rows = [output, *states]
    terms = sorted({term for row in rows for term in row})
    lagged = tuple(sorted({factor for term in terms for factor in term} - {ONE}))
    products = [term for term in terms if len(term) > 1]
    features = [(), *((factor,) for factor in lagged), *products]
    theta = np.array([[row.get(term, 0.0) for term in features] for row in rows])
    indices = tuple(tuple(lagged.index(factor) for factor in term if factor != ONE) for term in products)
    limits = no_limits(m + len(rows))
    limits[0, : m + 1] = -1 - 2 * FACTOR_MARGIN
    limits[1, : m + 1] = 1 + 2 * FACTOR_MARGIN
    zones = shapes.dead_zone[..., k]
    limits[:2, :m] = np.where(zones[0] < zones[1], zones, limits[:2, :m])
    curves = np.mean(shapes[np.array([k])].curved(problem.data.U[..., None])[..., 0] - problem.data.U, axis=0)
    padding = (0, len(states))
    return Recursion(
        Structure(m, 1, lagged, indices, latent=len(states)),
        theta.ravel(),
        np.pad(problem.source, padding),
        np.pad(problem.offset, padding),
        np.pad(problem.scale, padding, constant_values=1),
        limits,
        _start_prior(np.array(owners), curves, draws.noise[k]),
    )


def _input_path(draws: Draws, k: int, i: int, first: int) -> tuple[list[_Sum], _Sum, _Sum, _Sum]:
    """The next states of input `i`, whose channels begin at `first`; and w, Δw and v."""
    shapes = draws.shapes
    whole = int(shapes.delay[i, k])
    part = float(shapes.delay[i, k] % 1)
    bend = float(shapes.bend[i, k])
    second, third = shapes.lags[:, i, k].tolist()
    a1, a2 = shapes.resonance[:, i, k].tolist()
    dead_zone = float(np.ptp(shapes.dead_zone[:, i, k]) > 0)
    old = [_term((first + state, 1)) for state in range(4)]

    def bent(lag: int) -> _Sum:
        return _term((i, lag)) + bend * _term((i, lag), (i, lag)) - dead_zone * _term((i, lag), ONE)

    delayed = (1 - part) * bent(whole + 1) + part * bent(whole + 2)
    once = second * old[0] + (1 - second) * delayed
    twice = third * old[1] + (1 - third) * once
    if slow_pole := float(shapes.slow_pole[i, k]):
        late = slow_pole * (old[2] - twice)
        return [once, twice, twice + late], twice, twice - old[1], late
    if not a2:
        return [once, twice], twice, twice - old[1], _Sum()
    w = (1 + a1 + a2) * twice - a1 * old[2] - a2 * old[3]
    return [once, twice, w, old[2]], w, w - old[2], w - 2.0 * old[2] + old[3]


def _start_prior(owners: Ints, bent: Floats, noise: float) -> StartPrior:
    """The output starts near its first measurement, and each lag near the first input of its `owners`.

    `bent` is what each input's curve adds to it on average.
    """
    m = len(bent)
    n = 1 + len(owners)
    regression = np.zeros((2 + m, n))
    regression[-1, 0] = 1
    regression[0, 1:] = bent[owners]
    regression[1 + owners, np.arange(1, n)] = 1
    covariance = np.eye(n)
    covariance[1:, 1:] = TOGETHER * (owners[:, None] == owners) + (1 - TOGETHER) * np.eye(n - 1)
    precision = np.asarray(np.linalg.inv(START_SCATTER**2 * covariance), dtype=float)
    return StartPrior(regression, precision, np.array([noise**2]))
