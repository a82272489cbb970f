"""Sequential Monte Carlo on the unit cube, where the prior is uniform."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtr, ndtri

from ..data.arrays import Floats, Ints

FIRST_DRAWS = 12  # times the particles: the prior's draws, among which narrow modes must show
KEPT_SHARE = 0.5  # of the particles' effective number, from one temperature to the next
# The shares of the proposals. Each kind reaches what the others miss.
REDRAWN, FEW_COORDINATES, ALL_COORDINATES, GAUSSIAN = 0.2, 0.35, 0.2, 0.25
INSIDE = 1e-9  # of the cube's faces, where normal scores are infinite


def posterior_draws(
    log_likelihood: Callable[[Floats], Floats], dimensions: int, particles: int, moves: int,
    rng: np.random.Generator,
) -> Floats:  # fmt: skip
    """Points (particles, dimensions) from the density ∝ the likelihood.

    Its power rises from 0 to 1, in steps as large as the particles bear. At each step they are reweighted,
    resampled, and given some Metropolis `moves` (Del Moral, Doucet and Jasra, 2006).
    """
    points = rng.random((FIRST_DRAWS * particles, dimensions))
    values = log_likelihood(points)
    reached = 0.0
    while reached < 1:
        step = _next_step(values, 1 - reached, KEPT_SHARE * particles)
        chosen = _resampled(np.exp(step * (values - values.max())), particles, rng)
        points = points[chosen]
        values = values[chosen]
        reached = reached + step + 1e-12
        for _ in range(moves):
            proposed, log_hastings = _proposals(points, rng)
            found = log_likelihood(proposed)
            accepted = np.log(rng.random(particles)) < reached * (found - values) + log_hastings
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


def _proposals(points: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """One for each particle, and the logarithm of its Hastings ratio q(x | x′) / q(x′ | x).

    A fresh draw of one coordinate can reach another mode. The difference of two other particles, in a few
    coordinates or in all, has the posterior's own scale (ter Braak's differential evolution). These are
    symmetric, since the cube's faces are joined. `_gaussian_proposals` follow a ridge.
    """
    count, dimensions = points.shape
    first, second = rng.integers(count, size=(2, count))
    lengths = np.exp(rng.uniform(np.log(0.03), np.log(1.2), (count, 1)))
    steps = lengths * (points[first] - points[second]) + 1e-5 * rng.standard_normal(points.shape)
    one = np.arange(dimensions) == rng.integers(dimensions, size=(count, 1))
    few = one | (rng.random(points.shape) < 2.5 / dimensions)
    symmetric = (points + np.array([one * rng.random((count, 1)), few * steps, steps])) % 1
    gaussian, log_hastings = _gaussian_proposals(points, rng)

    kinds = rng.choice(4, count, p=[REDRAWN, FEW_COORDINATES, ALL_COORDINATES, GAUSSIAN])
    proposed = np.array([*symmetric, gaussian])[kinds, np.arange(count)]
    return proposed, np.where(kinds == len(symmetric), log_hastings, 0.0)


def _gaussian_proposals(points: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Crank–Nicolson steps, which keep a normal distribution that is fitted to the particles.

    With the normal scores z = Φ⁻¹(x) and their whitened values w,

        w′ = √(1 − a²) w + a N(0, I),    log Hastings ratio = (|w′|² − |w|² − |z′|² + |z|²) / 2
    """
    scores = ndtri(points.clip(INSIDE, 1 - INSIDE))
    mean = scores.mean(axis=0)
    covariance = np.atleast_2d(np.cov(scores.T))
    root = np.linalg.cholesky(covariance + np.diag(2e-4 * np.diag(covariance) + 1e-14))
    white = np.linalg.solve(root, (scores - mean).T).T
    renewed = np.exp(rng.uniform(np.log(0.1), 0, (len(points), 1)))
    new_white = np.sqrt(1 - renewed**2) * white + renewed * rng.standard_normal(points.shape)
    new_scores = mean + new_white @ root.T
    log_hastings = np.sum(new_white**2 - white**2 - new_scores**2 + scores**2, axis=1) / 2
    return ndtr(new_scores).clip(INSIDE, 1 - INSIDE), log_hastings
