"""Find the linear plant behind a sensor that cannot see its sign: a rectifier, a power meter, a speed.

The model is y = fold ± |linear response|. The output's curvature over the past inputs points along the
plant's impulse response (Li's principal Hessian directions). That gives most of the lost signs, and each
regression on the signed output corrects more of them.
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
FAINTEST = 1e-3  # of the largest variance among the past inputs' principal components
ORDER, UNITS = 4, 6


def sign_blind_fit(problem: Problem, seed: tuple[int, ...]) -> Fit:
    """A Wiener model: a linear state space, and then a V-shaped curve of tanh units."""
    response, distance = _unfold(problem.data)
    signed = replace(problem, data=replace(problem.data, Y=response))
    timing = find_timing(signed, acts_at_once(signed))
    spaces = StateSpaces(signed, timing.first_lags, seed)
    if spaces.subspace.highest_order < ORDER:  # a static model stands in
        return linear_fit(problem, Timing.at_once(problem.data.U.shape[1]).structure(0))
    fit = spaces.build(Form(ORDER))
    for _ in range(3):  # a few poles guess the signs better than the many lags did
        Y = np.copysign(distance, simulate(signed, fit)[:, :1])
        signed = replace(problem, data=replace(problem.data, Y=Y / (np.nanstd(Y) + 1e-300)))
        fit = train(signed, fit, 6, robust=1.0)
    fit = _with_fold(problem, fit, np.random.default_rng(seed))
    return train(problem, fit, ITERATIONS, robust=ROBUST)


def _unfold(data: Experiments) -> tuple[Floats, Floats]:
    """The linear response r whose size follows the output best, and the output's distance d from the fold.

    It lowers Σ (|r| − d)² by alternation: give d the signs of r, and regress that on the past inputs.
    """
    m = data.U.shape[1]
    y = data.Y[:, 0]
    lags = max(min(MOST_REGRESSORS // m, typical_length(data) // 8, len(data) // (10 * m)), 1)
    past = data.history(data.U, np.arange(lags))
    rows = np.flatnonzero(~np.isnan(past).any(axis=1) & ~np.isnan(y))[:MOST_ROWS]
    above_bottom = data.Y - np.nanmin(y)
    below_top = np.nanmax(y) - data.Y
    if len(rows) <= past.shape[1]:
        return data.Y, above_bottom
    y = y[rows]
    basis, singular, _ = np.linalg.svd(past[rows] - past[rows].mean(axis=0), full_matrices=False)
    basis = basis[:, singular**2 >= FAINTEST * singular[0] ** 2]
    hessian = basis.T * (y - y.mean()) @ basis
    responses = basis @ np.linalg.eigh(hessian)[1]
    n_directions = responses.shape[1]

    # Every direction is a start, with the fold at the bottom and with it at the top.
    distances = np.repeat([y - y.min(), y.max() - y], n_directions, axis=0).T
    responses = np.tile(responses, 2)
    constant = np.full(len(basis), len(basis) ** -0.5)
    basis = np.column_stack([basis, constant])
    for _ in range(ROUNDS):
        responses = basis @ (basis.T @ np.copysign(distances, responses))
    best = np.argmin(np.sum((np.abs(responses) - distances) ** 2, axis=0))
    signed = np.full(data.Y.shape, np.nan)
    signed[rows, 0] = responses[:, best] / (responses[:, best].std() + 1e-300)
    return signed, above_bottom if best < n_directions else below_top


def _with_fold(problem: Problem, fit: Fit, rng: np.random.Generator) -> Fit:
    """Put a curve on the output r of a linear state space: y = w₀ + w₁ r + Σ wₖ tanh(s (r − knotₖ)).

    The knots lie at quantiles of r, 1 / s is their mean spacing, and the w come from least squares.
    """
    signed = simulate(problem, fit)[:, 0]
    y = problem.data.Y[:, 0]
    rows = np.isfinite(signed + y)
    fit = as_blocks(with_network(problem, fit, UNITS, rng), curved=[])
    output_layer, hidden_layer = fit.structure.split(fit.theta)
    knots = np.quantile(signed[rows], np.linspace(0.1, 0.9, UNITS))
    linear = output_layer[0, :-UNITS].copy()
    steepness = 1 / (np.diff(knots).mean() + 1e-9)
    hidden_layer[:] = steepness * np.column_stack([np.tile(linear[1:], (UNITS, 1)), linear[0] - knots])
    design = np.column_stack([np.ones(len(y)), signed, np.tanh(steepness * (signed[:, None] - knots))])
    weights = np.linalg.lstsq(design[rows], y[rows], rcond=1e-4)[0]
    output_layer[0] = np.r_[weights[1] * linear, weights[2:]]
    output_layer[0, 0] += weights[0]
    return fit
