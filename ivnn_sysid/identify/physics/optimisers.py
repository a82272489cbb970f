"""Global searches of the unit cube. A cost takes a population (members, dimensions)."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.optimize import differential_evolution

from ...data.arrays import Floats

Cost = Callable[[Floats], Floats]
Optimiser = Callable[[Cost, Floats, int, np.random.Generator], Floats]


def evolve(cost: Cost, population: Floats, generations: int, rng: np.random.Generator) -> Floats:
    """Differential evolution (Storn and Price, 1997)."""
    result = differential_evolution(
        lambda columns: cost(columns.T), [(0, 1)] * population.shape[1], maxiter=generations, init=population,
        recombination=0.9, seed=rng, polish=False, vectorized=True, updating="deferred",
    )  # fmt: skip
    return np.asarray(result.x)


def quantum_swarm(cost: Cost, population: Floats, generations: int, rng: np.random.Generator) -> Floats:
    """QPSO (Sun, Feng and Xu, 2004), with the mean best position and a contraction from 1 to 0.5."""
    best = population.copy()
    lowest = cost(population)
    for contraction in np.linspace(1.0, 0.5, generations):
        share = rng.random(best.shape)
        attractor = share * best + (1 - share) * best[lowest.argmin()]
        distance = np.abs(best.mean(axis=0) - population)
        moved = attractor + rng.laplace(size=best.shape) * contraction * distance
        # Clipping would pile the swarm up on a face of the cube, where it could no longer spread.
        population = np.where((moved < 0) | (moved > 1), (attractor + moved.clip(0, 1)) / 2, moved)
        costs = cost(population)
        better = costs < lowest
        best[better], lowest[better] = population[better], costs[better]
    return best[lowest.argmin()]


def _from_niapy(
    name: str, cost: Cost, population: Floats, generations: int, rng: np.random.Generator
) -> Floats:
    from . import swarms

    return swarms.search(name, cost, population, generations, rng)


OPTIMISERS: dict[str, Optimiser] = {
    "de": evolve,
    "pso": partial(_from_niapy, "pso"),
    "qpso": quantum_swarm,
    "krill": partial(_from_niapy, "krill"),
}
