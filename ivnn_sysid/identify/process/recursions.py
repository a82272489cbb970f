"""A drawn process model as a `Recursion`, which runs, starts, saves and exports as any other."""

import numpy as np

from ...data.arrays import Floats, Ints
from ...systems.kernels import FACTOR_HIGH, FACTOR_LOW, FACTOR_RANGE
from ...systems.recursion import Recursion, no_limits
from ...systems.start import StartPrior
from ...systems.structure import Lagged, Structure
from ..enlargement import FACTOR_MARGIN
from ..problem import Problem
from .posterior import Draws
from .prior import WEIGHTS_AN_INPUT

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
    """Draw `k`. Its hidden states are the outputs of each input's lags, and of its resonance or slow path."""
    U = problem.data.U
    m = U.shape[1]
    shapes = draws.shapes
    weights = draws.weights[k].tolist()
    *direct_weights, c, q = weights[WEIGHTS_AN_INPUT * m :]
    d = dict(zip(direct.tolist(), direct_weights, strict=True))

    # The equations of `prior`, with x[t − 1] = y[t − 1] − d·u[t − 1].
    y_before: Lagged = (m, 1)
    x_before = sum((-gain * _term((i, 1)) for i, gain in d.items()), _term(y_before))
    output = float(shapes.pole[k]) * x_before + q * _term(y_before, y_before) + c * _term()
    output = sum((gain * _term((i, 0)) for i, gain in d.items()), output)
    states: list[_Sum] = []
    input_of_state: list[int] = []
    for i in range(m):
        own_states, w, change, v = _input_path(draws, k, i, first=m + 1 + len(states))
        b0, b1, b2 = weights[WEIGHTS_AN_INPUT * i : WEIGHTS_AN_INPUT * (i + 1)]
        output = output + b0 * w + b1 * change + b2 * v
        states += own_states
        input_of_state += [i] * len(own_states)
    structure, theta = _as_weights(m, [output, *states])

    # The inputs and the output run from −1 to 1. An input with a dead zone is clipped to that instead.
    limits = no_limits(m + structure.n_channels)
    limits[FACTOR_LOW, : m + 1] = -1 - 2 * FACTOR_MARGIN
    limits[FACTOR_HIGH, : m + 1] = 1 + 2 * FACTOR_MARGIN
    zones = shapes.dead_zone[..., k]
    limits[FACTOR_RANGE, :m] = np.where(zones[0] < zones[1], zones, limits[FACTOR_RANGE, :m])

    curved_inputs = shapes[np.array([k])].curved(U[..., None])[..., 0]
    prior = _start_prior(np.array(input_of_state), np.mean(curved_inputs - U, axis=0), draws.noise[k])
    return problem.recursion(structure, theta, limits, prior)


def _as_weights(n_inputs: int, equations: list[_Sum]) -> tuple[Structure, Floats]:
    """The structure and the weights of the `equations`: that of the output, and then the hidden states'."""
    terms = sorted({term for equation in equations for term in equation})
    lagged = tuple(sorted({factor for term in terms for factor in term} - {ONE}))
    products = [term for term in terms if len(term) > 1]
    features = [(), *((factor,) for factor in lagged), *products]
    theta = np.array([[equation.get(term, 0.0) for term in features] for equation in equations])
    indices = tuple(tuple(lagged.index(factor) for factor in term if factor != ONE) for term in products)
    return Structure(n_inputs, 1, lagged, indices, latent=len(equations) - 1), theta.ravel()


def _input_path(draws: Draws, k: int, i: int, first: int) -> tuple[list[_Sum], _Sum, _Sum, _Sum]:
    """The next states of input `i`, whose channels begin at `first`; and w, Δw and v."""
    shapes = draws.shapes
    whole = int(shapes.delay[i, k])
    fraction = float(shapes.delay[i, k] % 1)
    bend = float(shapes.bend[i, k])
    second, third = shapes.lags[:, i, k].tolist()
    a1, a2 = shapes.resonance[:, i, k].tolist()
    dead_zone = float(np.ptp(shapes.dead_zone[:, i, k]) > 0)
    # The states of the sample before. The third is w with a resonance, and w's slow lag with a slow path.
    old_once, old_twice, old_third, older_w = (_term((first + state, 1)) for state in range(4))

    def curved(lag: int) -> _Sum:
        return _term((i, lag)) + bend * _term((i, lag), (i, lag)) - dead_zone * _term((i, lag), ONE)

    delayed = (1 - fraction) * curved(whole + 1) + fraction * curved(whole + 2)
    once = second * old_once + (1 - second) * delayed
    twice = third * old_twice + (1 - third) * once
    if slow_pole := float(shapes.slow_pole[i, k]):
        late = slow_pole * (old_third - twice)
        return [once, twice, twice + late], twice, twice - old_twice, late
    if not a2:
        return [once, twice], twice, twice - old_twice, _Sum()
    old_w = old_third
    w = (1 + a1 + a2) * twice - a1 * old_w - a2 * older_w
    return [once, twice, w, old_w], w, w - old_w, w - 2.0 * old_w + older_w


def _start_prior(input_of_state: Ints, curve_offsets: Floats, noise: float) -> StartPrior:
    """The output starts near its first measurement, and each lag near the first value of its input.

    `curve_offsets` are what each input's curve adds to it on average.
    """
    m = len(curve_offsets)
    n = 1 + len(input_of_state)
    regression = np.zeros((2 + m, n))  # from [1, u[0], y[0]]
    regression[-1, 0] = 1
    regression[0, 1:] = curve_offsets[input_of_state]
    regression[1 + input_of_state, np.arange(1, n)] = 1
    covariance = np.eye(n)
    same_input = input_of_state[:, None] == input_of_state
    covariance[1:, 1:] = np.where(same_input, TOGETHER, 0.0) + (1 - TOGETHER) * np.eye(n - 1)
    precision = np.asarray(np.linalg.inv(START_SCATTER**2 * covariance), dtype=float)
    return StartPrior(regression, precision, np.array([noise**2]))
