"""A quantity over the plausible plants."""

from typing import Any, NamedTuple

import numpy as np

from ..data.arrays import Floats


class Range(NamedTuple):
    """The median over the plausible plants, between the edges that hold the share `coverage` of them."""

    lower: Any
    center: Any
    upper: Any

    def __str__(self) -> str:
        if np.ndim(self.center):
            return repr(self)
        # As many digits as it takes to tell the edges apart.
        digits = next((d for d in (3, 4, 5) if f"{self.lower:.{d}g}" != f"{self.upper:.{d}g}"), 3)
        lower, center, upper = (f"{float(f'{value:.{digits}g}'):g}" for value in self)
        return f"{center} ({lower} to {upper})"


def range_of(samples: Floats, coverage: float) -> Range:
    """Along the first axis. Each edge is a sample, beyond which a new one falls at most as often as asked.

    A NaN stands for a run that diverged, and lies beyond both edges.
    """
    lost = np.count_nonzero(np.isnan(samples), axis=0)
    ranked = np.sort(samples, axis=0)
    outside = max(int((len(samples) + 1) * (1 - coverage) / 2 + 1e-9) - 1, 0)
    last = len(samples) - 1

    def at(rank: Any, beyond: float) -> Any:
        values = np.take_along_axis(ranked, np.broadcast_to(np.maximum(rank, 0), (1, *lost.shape)), axis=0)[0]
        return np.where(np.isnan(values) | (rank < 0), beyond, values)[()]

    return Range(at(outside - lost, -np.inf), at((last - lost) // 2, np.nan), at(last - outside, np.inf))
