"""How much work the automatic choice may do. It is counted, not timed, so that a seed gives one result."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Effort:
    screening: int  # the most measurements on which the candidates race
    training: int  # on which those that finish are fitted
    errors: int  # behind the band's error process
    finalists: int  # for each output, that go on whatever they cost
    work: float  # what the runners-up may cost, in measurements times weights squared
    patience: float  # times the usual iterations
    refining: float  # the same, for a leading network that the data pin down
    retries: int  # for a fold that goes astray
    network_orders: int  # the orders at which a state space gets a network
    units: int  # to which the leading network may grow
    weights: int  # of a state space with a network
    every_kind: bool = True


EFFORTS = {
    "quick": Effort(2_500, 2_500, 400, 1, 3e6, 0.5, 0.5, 1, 1, 0, 160, every_kind=False),
    "normal": Effort(5_000, 20_000, 1_200, 2, 1e8, 1.0, 3.0, 2, 4, 16, 450),
    "thorough": Effort(15_000, 60_000, 3_000, 4, 3e9, 2.0, 4.0, 4, 5, 32, 1_000),
}


def read_effort(name: Any) -> Effort:
    if not isinstance(name, str) or name not in EFFORTS:
        raise ValueError(f"effort must be one of {', '.join(map(repr, EFFORTS))}, not {name!r}.")
    return EFFORTS[name]
