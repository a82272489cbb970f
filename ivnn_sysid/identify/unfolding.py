"""Find the linear plant behind a sensor that cannot see its sign: a rectifier, a power meter, a speed.

The output's curvature over the past inputs points along the plant's impulse response (Li's principal Hessian
directions). That gives most of the lost signs, and each regression on the signed output mends more of them.
"""

from dataclasses import replace

import numpy as np

from ..data.arrays import Floats
from ..data.blocks import typical_length
from ..data.experiments import Experiments
from .enlargement import as_blocks, linear_fit, with_network
from .linear_search import Timing, acts_at_once, find_timing
from .problem import Fit, Problem
from .state_space import ITERATIONS, Form, StateSpaces
from .training import ROBUST, simulate, train

MOST_REGRESSORS = 60
ROUNDS = 40
MOST_ROWS = 3000
FAINTEST = 1e-3  # of the strongest direction's variance
ORDER, UNITS = 4, 6


def folded(problem: Problem, seed: tuple[int, ...]) -> Fit:
    """A linear state space with a fold on its one output."""
    response, size = _unfold(problem.data)
    signed = replace(problem, data=replace(problem.data, Y=response))
    spaces = StateSpaces(signed, find_timing(signed, acts_at_once(signed)).first_lags, seed)
    if spaces.subspace.highest_order < ORDER:
        return linear_fit(problem, Timing.at_once(problem.data.U.shape[1]).structure(0))
    fit = spaces.build(Form(ORDER))
    for _ in range(3):  # a few poles guess the signs better than the many lags did
        Y = np.copysign(size, simulate(signed, fit)[:, :1])
        signed = replace(problem, data=replace(problem.data, Y=Y / (np.nanstd(Y) + 1e-300)))
        fit = train(signed, fit, 6, robust=1.0)
    return train(problem, _with_fold(problem, fit, np.random.default_rng(seed)), ITERATIONS, robust=ROBUST)


def _unfold(data: Experiments) -> tuple[Floats, Floats]:
    """The linear response whose size follows the output best, and the output's distance from the fold."""
    m, y = data.U.shape[1], data.Y[:, 0]
    count = max(min(MOST_REGRESSORS // m, typical_length(data) // 8, len(data) // (10 * m)), 1)
    past = data.history(data.U, np.arange(count))
    rows = np.flatnonzero(~np.isnan(past).any(axis=1) & ~np.isnan(y))[:MOST_ROWS]
    if len(rows) <= past.shape[1]:
        return data.Y, data.Y - np.nanmin(y)
    basis, singular, _ = np.linalg.svd(past[rows] - past[rows].mean(axis=0), full_matrices=False)
    basis = basis[:, singular**2 >= FAINTEST * singular[0] ** 2]
    responses = basis @ np.linalg.eigh(basis.T * (y[rows] - y[rows].mean()) @ basis)[1]
    basis = np.column_stack([basis, np.full(len(basis), len(basis) ** -0.5)])
    # Every direction is a start, with the fold at the bottom and with it at the top.
    sizes = np.repeat([y[rows] - y[rows].min(), y[rows].max() - y[rows]], responses.shape[1], axis=0).T
    responses = np.tile(responses, 2)
    for _ in range(ROUNDS):
        responses = basis @ (basis.T @ np.copysign(sizes, responses))
    best = np.argmin(np.sum((np.abs(responses) - sizes) ** 2, axis=0))
    signed = np.full(data.Y.shape, np.nan)
    signed[rows, 0] = responses[:, best] / (responses[:, best].std() + 1e-300)
    return signed, data.Y - np.nanmin(y) if 2 * best < responses.shape[1] else np.nanmax(y) - data.Y


def _with_fold(problem: Problem, fit: Fit, rng: np.random.Generator) -> Fit:
    """Bend the output of a linear state space by units along it, so that it follows the problem's."""
    signed, y = simulate(problem, fit)[:, 0], problem.data.Y[:, 0]
    rows = np.isfinite(signed + y)
    fit = as_blocks(with_network(problem, fit, UNITS, fit.structure.lagged, 1.0, rng), curved=[])
    layer, units = fit.structure.split(fit.theta)
    knots = np.quantile(signed[rows], np.linspace(0.1, 0.9, UNITS))
    linear = layer[0, :-UNITS].copy()
    steepness = 1 / (np.diff(knots).mean() + 1e-9)
    units[:] = steepness * np.column_stack([np.tile(linear[1:], (UNITS, 1)), linear[0] - knots])
    design = np.column_stack([np.ones(len(y)), signed, np.tanh(steepness * (signed[:, None] - knots))])
    weights = np.linalg.lstsq(design[rows], y[rows], rcond=1e-4)[0]
    layer[0] = np.r_[weights[1] * linear, weights[2:]]
    layer[0, 0] += weights[0]
    return fit
