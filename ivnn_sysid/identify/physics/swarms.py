"""The particle swarm and the krill herd, from NiaPy. It asks for the cost of one member at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...data.arrays import Floats

try:
    from niapy.algorithms.basic import KrillHerd, ParticleSwarmAlgorithm
    from niapy.problems import Problem
    from niapy.task import Task
except ImportError as error:
    raise ImportError("'pso' and 'krill' need NiaPy: pip install 'ivnn-sysid[swarm]'.") from error

TINY = 1e-300  # the krill divide by costs and by distances


class _Cube(Problem):
    def __init__(self, dimension: int, cost: Callable[[Floats], Floats]) -> None:
        super().__init__(dimension, 0.0, 1.0)
        self.cost = cost

    def _evaluate(self, x: Floats) -> float:
        return float(self.cost(x[None])[0]) + TINY


class _Herd(KrillHerd):
    def induce_neighbors_motion(
        self, i: int, n: Floats, weights: Floats, population: Floats, population_fitness: Floats,
        best_index: int, worst_index: int, task: Any,
    ) -> Floats:  # fmt: skip
        """Toward better neighbours and the best krill.

        NiaPy 2.7 sums this vector to one number and adds a constant, so its herd drifts into a corner.
        """
        costs = population_fitness
        offsets = population - population[i]
        distances = np.linalg.norm(offsets, axis=1)
        gains = (costs[i] - costs) / (costs[worst_index] - costs[best_index] + TINY)
        pulls = gains[:, None] * offsets / (distances[:, None] + TINY)
        local = pulls[distances < distances.mean() / self.max_neighbors].sum(axis=0)
        target = 2 * (self.random() + task.iters / task.max_iters) * pulls[best_index]
        return np.asarray(self.n_max * (local + target) + weights * n)


ALGORITHMS: dict[str, tuple[Any, dict[str, float]]] = {
    # The usual constriction constants.
    "pso": (ParticleSwarmAlgorithm, {"c1": 1.496, "c2": 1.496, "w": 0.7298}),
    # A rate of 1 turns off NiaPy's mutation, which adds up to a whole side of the cube, always upward.
    "krill": (_Herd, {"mutation_rate": 1.0}),
}


def search(
    name: str,
    cost: Callable[[Floats], Floats],
    population: Floats,
    generations: int,
    rng: np.random.Generator,
) -> Floats:
    def begin(**_: Any) -> tuple[Floats, Floats]:
        return population.copy(), cost(population) + TINY

    kind, settings = ALGORITHMS[name]
    algorithm = kind(
        population_size=len(population), initialization_function=begin, seed=rng.integers(2**31), **settings
    )
    best, _ = algorithm.run(Task(_Cube(population.shape[1], cost), max_iters=generations))
    if algorithm.bad_run():  # in a worker, NiaPy keeps an error instead of raising it
        raise algorithm.exception
    return np.asarray(best)
