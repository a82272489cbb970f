"""Draws from the posterior over process models."""

from dataclasses import dataclass, fields, replace

import numpy as np

from ...data.arrays import Flags, Floats, Ints
from ...numerics.monte_carlo import posterior_draws
from ..problem import Problem
from .likelihood import Likelihood
from .prior import Shapes, dimensions, log_prior, rough_noise, shapes_at

PARTICLES, MOVES = 96, 24  # with fewer, the particles stay in the mode that they found first
FEWEST_MOVES = 8  # they are shared among the inputs on a long log, since the work of each grows with those
SHORT_LOG = 4_000  # input values
SHOWN = 4  # standard deviations from zero, at which a weight is no chance
IDLE_DELAY = 10


@dataclass(frozen=True)
class Draws:
    """Process models: their `points` in the unit cube, the `shapes` there, and the linear `weights`.

    `noise` is σ. `shown` (models, inputs) says whether an input has an effect that is no chance.
    """

    points: Floats
    shapes: Shapes
    weights: Floats
    noise: Floats
    shown: Flags

    def __len__(self) -> int:
        return len(self.noise)

    def __getitem__(self, models: Ints) -> "Draws":
        return Draws(*(getattr(self, field.name)[models] for field in fields(self)))


def draw_posterior(problem: Problem, direct: Ints, patience: float, rng: np.random.Generator) -> Draws:
    """More `patience` than the usual adds particles."""
    data = problem.data
    likelihood = Likelihood(problem.data, direct)
    noise = rough_noise(data.Y)

    def evidence(points: Floats) -> Floats:
        shapes = shapes_at(points, problem, noise)
        return likelihood.regression(shapes).evidence + log_prior(shapes)

    particles = round(PARTICLES * max(patience, 1))
    moves = MOVES if data.U.size <= SHORT_LOG else max(MOVES // data.U.shape[1], FEWEST_MOVES)
    points = posterior_draws(evidence, dimensions(data.U.shape[1]), particles, moves, rng)
    points = rng.permutation(points)
    shapes = shapes_at(points, problem, noise)
    linear = likelihood.regression(shapes)
    scatter = (linear.root @ rng.standard_normal((*linear.mean.shape, 1)))[..., 0]
    weights = linear.mean + scatter * linear.noise[:, None] / np.sqrt(likelihood.tempering)
    # Where an input shows no effect, its dead time is only the prior's, and would cost states for nothing.
    gains = slice(0, 3 * data.U.shape[1])
    deviations = np.linalg.norm(linear.root[:, gains], axis=2) * linear.noise[:, None]
    shown = (np.abs(linear.mean[:, gains]) > SHOWN * deviations).reshape(particles, -1, 3).any(axis=2)
    shapes = replace(shapes, delay=np.where(shown.T, shapes.delay, shapes.delay % IDLE_DELAY))
    return Draws(points, shapes, weights, linear.noise, shown)
