"""Step B3 as the paper has it: a particle swarm on the penalised width. The reference for `programs`."""

import numpy as np

from ..data.arrays import Floats
from .enclosure import Enclosure
from .offsets import hidden_layer_size, output_biases
from .programs import input_sizes

_PARTICLES, _GENERATIONS = 100, 2000
_PATIENCE, _TOLERANCE = 50, 1e-3  # Stop when this many generations gain less than this share of the cost.
_INERTIA, _PULL = 0.7298, 1.496  # Clerc and Kennedy's constriction.


def penalised_width(problem: Enclosure, offsets: Floats, hull_width: float) -> float:
    """Return J of eq. 15 over the number of samples, given the mean width after step B1 (eq. 13)."""
    excess, width = problem.evaluate(offsets)
    penalty = 0.0
    for output, budget in enumerate(problem.budget):
        for beyond in excess[:, :, output]:
            missed = np.sort(beyond[beyond > 0])[::-1][budget:] / problem.unit[output]  # Remark 3
            penalty += 100 * (len(missed) + missed @ missed)  # eqs. 16 to 18
    return width + hull_width * penalty


def swarm_width(problem: Enclosure, start: Floats, hull_width: float, rng: np.random.Generator) -> Floats:
    """Return the best offsets that the swarm finds. One particle begins at `start`, and the rest round it."""
    sides = 1 if problem.symmetric else 2
    split = hidden_layer_size(problem.network)
    hidden = len(problem.network.b1)
    # About the change in each offset that moves a bound by the hull's width.
    hidden_width = hull_width / max(np.sum(np.abs(problem.network.W2) / problem.unit[:, None]), hull_width)
    scale = np.append(
        hidden_width / input_sizes(problem), np.repeat(hull_width * problem.unit / hidden, hidden + 1)
    )
    shape = (_PARTICLES, sides, len(scale))
    spread = 10 ** rng.uniform(-2, 1, shape)
    spread[..., :split] *= 10 ** rng.uniform(0, 1, (_PARTICLES, 1, 1))
    position = start[:sides] + scale * spread * (rng.random(shape) < 0.3)
    position[..., output_biases(problem.network)] *= rng.uniform(0, 1.5, (_PARTICLES, sides, 1))
    position[0] = start[:sides]

    def costs(swarm: Floats) -> Floats:
        return np.array([penalised_width(problem, np.resize(one, start.shape), hull_width) for one in swarm])

    velocity = np.zeros(shape)
    best = position.copy()
    lowest = costs(position)
    history = [lowest.mean()]
    for _ in range(_GENERATIONS):
        own, social = _PULL * rng.random((2, *shape))
        velocity = _INERTIA * velocity + own * (best - position) + social * (best[lowest.argmin()] - position)
        position = np.maximum(position + velocity, 0.0)
        cost = costs(position)
        better = cost < lowest
        best[better], lowest[better] = position[better], cost[better]
        history.append(lowest.mean())
        if len(history) > _PATIENCE and history[-1] > (1 - _TOLERANCE) * history[-1 - _PATIENCE]:
            break
    return np.resize(best[lowest.argmin()], start.shape)
