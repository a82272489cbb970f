"""How much work the automatic choice may do. It is counted, not timed, so that a seed gives one result."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Effort:
    screening: int  # the most measurements on which the candidates race
    training: int  # the most on which those that finish are fitted
    errors: int  # the most held-out errors to which the band's error process is fitted
    finalists: int  # for each output, the candidates that go on whatever they cost
    work: float  # what the runners-up may cost, in measurements times weights squared
    patience: float  # times the usual iterations
    refining: float  # the same, for a leading network that is well determined
    retries: int  # how often a fold that ends in a poor minimum is started again
    network_orders: int  # the number of orders at which a state space gets a network
    units: int  # the most hidden units to which the leading network may grow
    weights: int  # the most weights of a state space with a network
    every_kind: bool  # False leaves out the costly candidates and training routes


EFFORTS = {
    "quick": Effort(
        screening=2_500, training=2_500, errors=400, finalists=1, work=3e6, patience=0.5, refining=0.5,
        retries=1, network_orders=1, units=0, weights=160, every_kind=False,
    ),
    "normal": Effort(
        screening=5_000, training=20_000, errors=1_200, finalists=2, work=1e8, patience=1.0, refining=3.0,
        retries=2, network_orders=4, units=16, weights=450, every_kind=True,
    ),
    "thorough": Effort(
        screening=15_000, training=60_000, errors=3_000, finalists=4, work=3e9, patience=2.0, refining=4.0,
        retries=4, network_orders=5, units=32, weights=1_000, every_kind=True,
    ),
}  # fmt: skip


def read_effort(name: Any) -> Effort:
    if not isinstance(name, str) or name not in EFFORTS:
        raise ValueError(f"effort must be one of {', '.join(map(repr, EFFORTS))}, not {name!r}.")
    return EFFORTS[name]
