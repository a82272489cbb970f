"""The Levenberg-Marquardt loop, for any cost that has a Gauss-Newton approximation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

Point = TypeVar("Point")
ATTEMPTS = 16  # of one step, each with five times the damping


@dataclass(frozen=True)
class Linearised(Generic[Point]):
    """A problem at one point. `step` maps a damping to a trial point and its true cost.

    A step that lowers `cost` by less than `negligible` counts toward convergence.
    """

    cost: float
    step: Callable[[float], tuple[Point, float]]
    negligible: float


def levenberg_marquardt(
    linearise: Callable[[Point, int], Linearised[Point] | None],
    point: Point,
    iterations: int,
    damping: float,
    patience: int = 2,
) -> Point:
    """Descend until `patience` steps in a row are negligible, or no damping gives a lower cost.

    `linearise` gets the point and the iteration's number, and may reweigh the cost as it goes. It returns
    None where the cost is undefined.
    """
    slow_steps = 0
    for iteration in range(iterations):
        local = linearise(point, iteration)
        if local is None:
            break
        for _ in range(ATTEMPTS):
            trial, cost = local.step(damping)
            if cost < local.cost:
                break
            damping *= 5
        else:
            break
        point = trial
        damping = max(damping / 6, 1e-14)
        slow_steps = slow_steps + 1 if local.cost - cost < local.negligible else 0
        if slow_steps == patience:
            break
    return point
