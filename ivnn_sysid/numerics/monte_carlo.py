"""Sequential Monte Carlo on the unit cube, where the prior is uniform."""

from collections.abc import Callable

import numpy as np

from ..data.arrays import Floats, Ints

FIRST_DRAWS = 6  # times the particles: the prior's draws, among which narrow modes must show
KEPT_SHARE = 0.5  # of the particles' effective number, from one temperature to the next


def posterior_draws(
    log_likelihood: Callable[[Floats], Floats], dimensions: int, particles: int, moves: int,
    rng: np.random.Generator,
) -> Floats:  # fmt: skip
    """Points (particles, dimensions) from the density ∝ the likelihood.

    Its power rises from 0 to 1, in steps as large as the particles bear. At each step they are reweighted,
    resampled, and given some Metropolis `moves` (Del Moral, Doucet and Jasra, 2006).
    """
    points = rng.random((FIRST_DRAWS * particles, dimensions))
    values, reached = log_likelihood(points), 0.0
    while reached < 1:
        step = _next_step(values, 1 - reached, KEPT_SHARE * particles)
        chosen = _resampled(np.exp(step * (values - values.max())), particles, rng)
        points, values, reached = points[chosen], values[chosen], reached + step + 1e-12
        for _ in range(moves):
            proposed = _proposals(points, rng)
            found = log_likelihood(proposed)
            accepted = np.log(rng.random(particles)) < reached * (found - values)
            points[accepted], values[accepted] = proposed[accepted], found[accepted]
    return points


def _next_step(values: Floats, most: float, effective: float) -> float:
    """The largest rise of the power whose weights w have (Σw)² / Σw² ≥ `effective`."""
    steps = most * 0.8 ** np.arange(100)
    weights = np.exp(steps[:, None] * (values - values.max()))
    enough = weights.sum(axis=1) ** 2 >= effective * np.sum(weights**2, axis=1)
    return float(steps[np.argmax(enough)] if enough.any() else most / 100)


def _resampled(weights: Floats, count: int, rng: np.random.Generator) -> Ints:
    """Systematic resampling."""
    places = (np.arange(count) + rng.random()) / count
    return np.minimum(np.searchsorted(np.cumsum(weights) / weights.sum(), places), len(weights) - 1)


def _proposals(points: Floats, rng: np.random.Generator) -> Floats:
    """Symmetric proposals: the difference of two other particles (ter Braak's differential evolution), in all
    coordinates or in a few; or a fresh draw of one coordinate, which can reach another mode.

    The cube's faces are joined, so that no proposal leaves it.
    """
    count, dimensions = points.shape
    kind, (first, second) = rng.random((count, 1)), rng.integers(count, size=(2, count))
    steps = (points[first] - points[second]) * np.exp(rng.uniform(np.log(0.03), np.log(1.2), (count, 1)))
    steps += 1e-5 * rng.standard_normal(points.shape)
    one = np.arange(dimensions) == rng.integers(dimensions, size=(count, 1))
    few = one | (rng.random(points.shape) < 2.5 / dimensions)
    steps = np.where(kind < 0.65, steps * few, steps)
    steps = np.where(kind < 0.2, one * rng.random((count, 1)), steps)
    return (points + steps) % 1
