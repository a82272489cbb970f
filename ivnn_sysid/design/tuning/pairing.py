"""Which input controls which output."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from ...data.arrays import Floats, Ints
from ...data.record import counted
from ...data.signals import Signals
from ..plausible import Plants
from ..ranges import Range, range_of
from .search import LOWEST_FREQUENCY

WRONG_SIGN = 100  # the cost of a relative gain that is surely negative, beside the logarithms of the others


@dataclass(frozen=True, eq=False, repr=False)
class RelativeGains:
    """The steady relative gain array, from `UncertainPlant.rga`. ``print`` it.

    Attributes
    ----------
    lower, center, upper : ndarray of shape (outputs, inputs)
        The median, between the edges that hold the share `coverage` of the plausible plants.
    """

    lower: Floats
    center: Floats
    upper: Floats
    outputs: Signals
    inputs: Signals
    coverage: float

    def __iter__(self) -> Iterator[Floats]:
        return iter((self.lower, self.center, self.upper))

    def __repr__(self) -> str:
        table = [["", *self.inputs.names]]
        for name, *edges in zip(self.outputs.names, self.lower, self.center, self.upper, strict=True):
            table.append([name, *(str(Range(*entry)) for entry in zip(*edges, strict=True))])
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = [f"Steady relative gains. Medians, with {100 * self.coverage:g}% ranges:"]
        for row in table:
            cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
            lines.append(f"  {'   '.join(cells)}".rstrip())
        return "\n".join(lines)


def relative_gains(plants: Plants) -> Floats:
    """Bristol's Λ = G ∘ (G⁺)ᵀ in the steady state, (plants, outputs, inputs). Integrators cancel in it."""
    gains = plants.frequency_responses(np.array([LOWEST_FREQUENCY / 100]))[:, 0]
    # Λ does not depend on these scales if the plant is square, but the rounding does.
    for axis in (2, 1):
        if gains.shape[1] == gains.shape[2]:
            gains = gains / (np.abs(gains).max(axis=axis, keepdims=True) + 1e-300)
    return np.asarray(gains * np.linalg.pinv(gains).swapaxes(1, 2)).real


def read_pairs(pairs: Any, outputs: Signals, inputs: Signals) -> tuple[Ints, Ints]:
    """The positions of the outputs and of their inputs."""
    listed = list(pairs.items() if isinstance(pairs, Mapping) else pairs) if np.iterable(pairs) else []
    if not listed or any(np.shape(np.array(p, object)) != (2,) for p in listed):
        example = {outputs.names[0]: inputs.names[0]}
        raise ValueError(f"pairs must give each output's input, such as {example}, not {pairs!r}.")
    rows = [_position(output, outputs, "output") for output, _ in listed]
    columns = [_position(input_, inputs, "input that moved") for _, input_ in listed]
    if len(set(rows)) < len(rows) or len(set(columns)) < len(columns):
        raise ValueError(f"pairs names an output or an input twice: {pairs!r}.")
    return np.array(rows), np.array(columns)


def _position(key: Any, signals: Signals, role: str) -> int:
    if isinstance(key, str) and key in signals.names:
        return signals.names.index(key)
    if isinstance(key, int | np.integer) and 0 <= key < len(signals):
        return int(key)
    raise ValueError(f"pairs names {key!r}, which is no {role}. The plant has {list(signals.names)}.")


def proposed_pairs(gains: Floats, outputs: Signals, inputs: Signals) -> tuple[Ints, Ints]:
    """Those whose relative `gains` are positive on most plants, and nearest to 1."""
    if len(outputs) != len(inputs):
        example = dict(zip(outputs.names, inputs.names, strict=False))
        raise ValueError(
            f"The plant has {counted(len(outputs), 'output')} and {counted(len(inputs), 'input')}, and the "
            f"log does not say which of them the controller has. Give pairs=, such as {example}."
        )
    distance = np.abs(np.log(np.abs(np.median(gains, axis=0)) + 1e-12))
    return linear_sum_assignment(distance + WRONG_SIGN * np.mean(gains <= 0, axis=0))


def reason_for(
    gains: Floats, pairs: tuple[Ints, Ints], outputs: Signals, inputs: Signals, coverage: float
) -> str:
    listed = "; ".join(
        f"{outputs.names[o]} by {inputs.names[i]}, {range_of(gains[:, o, i], coverage)}"
        for o, i in zip(*pairs, strict=True)
    )
    return (
        f"Of all pairings, this one's relative gains are the most surely positive and nearest to 1: {listed}."
    )


def doubts_about_pairs(gains: Floats, outputs: Signals, coverage: float) -> list[str]:
    """For the relative `gains` of the paired channels alone."""
    lowest = range_of(np.einsum("pii->pi", gains), coverage).lower
    return [
        f"The relative gain of the loop for {name} may be negative. Then it changes sign, and is unstable, "
        "when another loop is in manual or at a limit."
        for name, gain in zip(outputs.names, lowest, strict=True)
        if gain < 0
    ]
