"""How much work the automatic choice may do. It is counted and never timed, so that a seed gives one result."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Effort:
    """`scouting` and `training` are the most measurements on which candidates race and finalists are fitted.

    `work` is what the runners-up of one output may cost, in measurements times weights squared. The winning
    network may grow to `units` hidden units. State spaces get a network at `rungs` orders at most.
    """

    scouting: int
    training: int
    work: float
    units: int
    rungs: int
    iterations: int
    every_kind: bool = True


EFFORTS = {
    "quick": Effort(2_000, 4_000, 1e7, 0, 1, 20, every_kind=False),
    "normal": Effort(5_000, 20_000, 1.5e8, 16, 4, 50),
    "thorough": Effort(15_000, 60_000, 5e9, 32, 6, 120),
}


def read_effort(name: Any) -> Effort:
    if not isinstance(name, str) or name not in EFFORTS:
        raise ValueError(f"effort must be one of {', '.join(map(repr, EFFORTS))}, not {name!r}.")
    return EFFORTS[name]
