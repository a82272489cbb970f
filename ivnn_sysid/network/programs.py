"""Step B3 by sequential linear programs.

Each step linearises the bounds in the offsets and solves for the least width within a trust region. The step
is then made feasible exactly, by `Enclosure.tighten`, and kept only if it really is better. So a failed or
inexact linear program can cost width, but never containment.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linprog

from ..data.arrays import Flags, Floats
from .enclosure import Enclosure
from .offsets import LOWER, UPPER, edge_slopes, hidden_layer_size, zero_offsets

_SAMPLE = 2000  # Rows that estimate the width's slope, and that choose the outliers.
_NEAREST = 60  # Constraints that each bound adds to the linear program at a time.
_STEPS = 12
_TOLERANCE = 3e-3  # Stop when a linear program promises less than this share of the cost.


def least_width(problem: Enclosure, start: Floats, rng: np.random.Generator) -> Floats:
    """Return the offsets of a local minimum of eq. 15, searching from `start`."""
    if problem.budget.any():
        start, problem = _set_outliers_aside(problem, start, rng)
    return _descend(problem, start, rng)


def random_start(problem: Enclosure, width: float, rng: np.random.Generator) -> Floats:
    """Return large offsets for a few hidden units, given the mean `width` of the hull.

    A saturated or inactive unit has no slope at zero offsets, so a search from there never tries it.
    """
    network = problem.network
    hidden = len(network.b1)
    split = hidden_layer_size(network)
    # The change in every pre-activation that could move the output by `width`.
    hidden_width = width / max(np.sum(np.abs(network.W2) / problem.unit[:, None]), width)
    chosen = rng.permutation(hidden) <= hidden // 4
    per_weight = (
        np.repeat(chosen * hidden_width * 10 ** rng.uniform(0.5, 2.0), split // hidden) * hidden / split
    )
    offsets = zero_offsets(network)
    draws = rng.exponential(size=(1 if problem.symmetric else 2, split))
    offsets[:, :split] = draws * per_weight / input_sizes(problem)
    return offsets


def _set_outliers_aside(
    problem: Enclosure, start: Floats, rng: np.random.Generator
) -> tuple[Floats, Enclosure]:
    """Choose the outliers by quantile regression, the convex relaxation of that choice.

    Dropping the largest residuals would spend the whole budget where the noise is largest, and leave the
    band too narrow just there.
    """
    rows = len(problem.Q)
    sample = _sample(rows, max(_SAMPLE, 20 * rows // int(problem.budget.max())), rng)
    smaller = replace(
        problem,
        Q=problem.Q[sample],
        targets=problem.targets[:, sample],
        budget=problem.budget * len(sample) // rows,
    )
    offsets, excess, _ = problem.tighten(_descend(smaller, start, rng))
    targets = np.where(excess > 1e-9 * problem.unit, np.nan, problem.targets)
    return offsets, replace(problem, targets=targets, budget=np.zeros_like(problem.budget))


def _descend(problem: Enclosure, offsets: Floats, rng: np.random.Generator) -> Floats:
    """Minimise the mean width plus a price on each excess, at which no more than the budget stay outside."""
    price = 1 / (problem.budget + 0.5)
    sample = problem.Q[_sample(len(problem.Q), _SAMPLE, rng)]

    def assess(offsets: Floats) -> tuple[Floats, Floats, float]:
        offsets, excess, width = problem.tighten(offsets)
        return offsets, excess, width + float(np.sum(np.maximum(excess, 0.0) * (price / problem.unit)))

    offsets, excess, cost = assess(offsets)
    # Constraints from all over the inputs stop the first step from collapsing the band where it is slack.
    working = _nearest(np.abs(excess))
    working[:, _sample(len(problem.Q), _NEAREST, rng)] = True
    radius = 1.0
    for _ in range(_STEPS):
        solution = _solve_linearised(problem, offsets, excess, working, sample, price, radius)
        if solution is None or solution[1] < _TOLERANCE * cost:
            break
        proposal, promised = solution
        # Constraint generation: take in the samples that the proposal moved furthest across their bound.
        moved = problem.evaluate(proposal)[0]
        crossed = ~working & ((moved > 0) != (excess > 0))
        working |= _nearest(np.where(crossed, -np.abs(moved), np.inf))
        trial, trial_excess, trial_cost = assess(proposal)
        if cost - trial_cost < 0.25 * promised:
            radius *= 0.5 if crossed.any() else 0.25
        if trial_cost < cost:
            offsets, excess, cost = trial, trial_excess, trial_cost
    return offsets


def _solve_linearised(
    problem: Enclosure,
    offsets: Floats,
    excess: Floats,
    working: Flags,
    sample: Floats,
    price: Floats,
    radius: float,
) -> tuple[Floats, float] | None:
    """Return the best offsets of the linear model, and the fall in cost that it promises.

    Samples outside the `working` set are assumed to stay on their side of the bound.
    """

    def slopes(Q: Floats, side: int, output: int) -> Floats:
        both = edge_slopes(problem.network, offsets, Q, side, output) / problem.unit[output]
        return both.sum(axis=1) if problem.symmetric else both.reshape(len(Q), offsets.size)

    now = offsets[0] if problem.symmetric else offsets.ravel()
    width_slope, outside_slope = np.zeros(len(now)), np.zeros(len(now))
    blocks, needs, prices = [], [], []
    for side in (LOWER, UPPER):
        for output in range(len(price)):
            beyond = excess[side, :, output] / problem.unit[output]
            chosen = working[side, :, output] & np.isfinite(beyond)
            width_slope += slopes(sample, side, output).mean(axis=0)
            outside_slope += price[output] * slopes(problem.Q[~chosen & (beyond > 0)], side, output).sum(
                axis=0
            )
            blocks.append(slopes(problem.Q[chosen], side, output))
            needs.append(beyond[chosen])
            prices.append(np.full(chosen.sum(), price[output]))
    rows = np.vstack(blocks)
    need = np.concatenate(needs)
    limit = np.concatenate(prices)

    # Scaled so that the solver's absolute tolerances mean the same for every offset, in any units.
    scale = np.maximum(rows.max(axis=0, initial=0.0), width_slope)
    free = scale > 0
    split = hidden_layer_size(problem.network)
    trust = np.full(offsets.shape[1], np.inf)
    trust[:split] = radius / input_sizes(problem)
    trust = np.resize(trust, len(now))
    scale = scale[free]
    least = np.maximum(now - trust, 0.0)[free] * scale
    # The cap on the output layer is never reached by a useful step. It keeps the program bounded.
    most = np.minimum((now + trust)[free] * scale, now[free] * scale + 10 * len(problem.Q))
    rows = rows[:, free] / scale
    slope = (width_slope - outside_slope)[free] / scale
    current = now[free] * scale
    target = need + rows @ current
    reachable = target > rows @ least  # The others hold for any offsets, since no slope is negative.
    rows = rows[reachable]
    target = target[reachable]
    count = int(reachable.sum())
    result = linprog(
        np.concatenate([slope, limit[reachable]]),
        A_ub=-np.hstack([rows, np.eye(count)]),
        b_ub=-target,
        bounds=np.vstack([np.column_stack([least, most]), np.tile([0.0, np.inf], (count, 1))]),
        method="highs-ds",
        options={"presolve": False},
    )
    if not result.success:
        return None
    best = now.copy()
    best[free] = np.maximum(result.x[: len(scale)], 0.0) / scale
    promised = slope @ current + limit @ np.maximum(need, 0.0) - result.fun
    return np.resize(best, offsets.shape), float(promised)


def input_sizes(problem: Enclosure) -> Floats:
    """Return the typical size of what each hidden-layer weight multiplies, or inf where that is zero."""
    sizes = np.append(np.mean(np.abs(problem.Q), axis=0), 1.0)
    return np.tile(np.where(sizes > 0, sizes, np.inf), len(problem.network.b1))


def _nearest(distance: Floats) -> Flags:
    """Mark the rows with the smallest distances below infinity, for each side and output."""
    marked = np.zeros(distance.shape, dtype=bool)
    count = min(_NEAREST, distance.shape[1])
    np.put_along_axis(marked, np.argpartition(distance, count - 1, axis=1)[:, :count], True, axis=1)
    return marked & (distance < np.inf)


def _sample(rows: int, size: int, rng: np.random.Generator) -> NDArray[np.intp]:
    return np.arange(rows) if rows <= size else rng.choice(rows, size, replace=False)
