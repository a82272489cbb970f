"""Draws from the posterior over process models."""

from dataclasses import dataclass, fields, replace

import numpy as np

from ...data.arrays import Flags, Floats, Ints
from ...numerics.monte_carlo import posterior_draws
from ..problem import Problem
from .likelihood import Likelihood
from .prior import WEIGHTS_AN_INPUT, Shapes, dimensions, log_prior, rough_noise, shapes_at

PARTICLES = 96
MOVES = 80  # with fewer, the particles may stay in the mode that they found first
SHORT_LOG = 1_200  # input values. On a longer log the moves fall in proportion,
LONG_LOG_MOVES, FEWEST_MOVES = 24, 8  # to each input's share of the first, but not below the second.
SIGNIFICANT = 4  # standard deviations of a weight from zero
IDLE_DELAY = 10  # the longest dead time of an input with no significant effect


@dataclass(frozen=True)
class Draws:
    """Process models: their `points` in the unit cube, the `shapes` there, and the linear `weights`.

    `noise` is σ. `significant` (models, inputs) says whether an input has a significant effect.
    """

    points: Floats
    shapes: Shapes
    weights: Floats
    noise: Floats
    significant: Flags

    def __len__(self) -> int:
        return len(self.noise)

    def __getitem__(self, models: Ints) -> "Draws":
        return Draws(*(getattr(self, field.name)[models] for field in fields(self)))


def draw_posterior(problem: Problem, direct: Ints, patience: float, rng: np.random.Generator) -> Draws:
    """The shapes by sequential Monte Carlo, and then each one's linear weights from their normal posterior.

    `patience` multiplies the moves, which find a narrow mode sooner than more particles do.
    """
    data = problem.data
    m = data.U.shape[1]
    likelihood = Likelihood(data, direct)
    noise = rough_noise(data.Y)

    def log_posterior(points: Floats) -> Floats:
        shapes = shapes_at(points, problem, noise)
        return likelihood.regression(shapes).evidence + log_prior(shapes)

    affordable = round(patience * MOVES * min(SHORT_LOG / data.U.size, 1))
    moves = max(affordable, LONG_LOG_MOVES // m, FEWEST_MOVES)
    points = posterior_draws(log_posterior, dimensions(m), PARTICLES, moves, rng)
    points = rng.permutation(points)
    shapes = shapes_at(points, problem, noise)
    linear = likelihood.regression(shapes)
    scatter = (linear.root @ rng.standard_normal((*linear.mean.shape, 1)))[..., 0]
    weights = linear.mean + scatter * linear.noise[:, None] / np.sqrt(likelihood.tempering)

    of_inputs = slice(0, WEIGHTS_AN_INPUT * m)
    deviations = np.linalg.norm(linear.root[:, of_inputs], axis=2) * linear.noise[:, None]
    by_weight = np.abs(linear.mean[:, of_inputs]) > SIGNIFICANT * deviations
    significant = by_weight.reshape(PARTICLES, m, WEIGHTS_AN_INPUT).any(axis=2)
    # Where an input shows no effect, its dead time is only the prior's, and would cost states for nothing.
    shapes = replace(shapes, delay=np.where(significant.T, shapes.delay, shapes.delay % IDLE_DELAY))
    return Draws(points, shapes, weights, linear.noise, significant)
