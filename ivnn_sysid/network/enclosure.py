"""What stage B has to achieve, whichever solver does it: steps B1 and B2, and the final check."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..data.arrays import Floats
from ..interval.rounding import inflate, up
from .offsets import output_biases, with_offsets
from .shallow import Network


@dataclass(frozen=True, eq=False)
class Enclosure:
    """Samples that an interval network has to enclose.

    Attributes
    ----------
    network : Network
        The point network of stage A.
    Q : ndarray of shape (n, inputs)
    targets : ndarray of shape (2, n, outputs)
        What the lower and the upper bound have to reach. NaN asks nothing of that bound.
    budget : int ndarray of shape (outputs,)
        How many samples may stay outside, on each side (Remark 3).
    unit : ndarray of shape (outputs,)
        Widths are counted in this unit, so that no output dominates their sum.
    symmetric : bool
        Whether the offsets below and above each weight are equal (eq. 19).
    """

    network: Network
    Q: Floats
    targets: Floats
    budget: NDArray[np.intp]
    unit: Floats
    symmetric: bool

    def evaluate(self, offsets: Floats) -> tuple[Floats, float]:
        """Return how far each target lies beyond its bound, and the mean width (eqs. 13 and 15 over n).

        The excess is shaped like `targets`, is negative inside, and is -inf where nothing is asked.
        """
        bounds = with_offsets(self.network, offsets)(self.Q)
        excess = np.array([bounds.lower - self.targets[0], self.targets[1] - bounds.upper])
        excess[np.isnan(excess)] = -np.inf
        return excess, float(np.sum(np.mean(bounds.upper - bounds.lower, axis=0) / self.unit))

    def shortfall(self, excess: Floats) -> Floats:
        """Return how far each bound must move out to meet the budget, shaped (2, outputs)."""
        ranks = len(self.Q) - 1 - self.budget
        needed = np.column_stack(
            [np.partition(excess[:, :, output], rank, axis=1)[:, rank] for output, rank in enumerate(ranks)]
        )
        return np.broadcast_to(needed.max(axis=0), needed.shape) if self.symmetric else needed

    def tighten(self, offsets: Floats) -> tuple[Floats, Floats, float]:
        """Give b2 the least offsets that meet the budget. From zero offsets, this is step B1 (eq. 12).

        Returns the new offsets, with their excess and mean width.
        """
        excess, width = self.evaluate(offsets)
        biases = output_biases(self.network)
        change = np.maximum(self.shortfall(excess), -offsets[:, biases])
        offsets = offsets.copy()
        offsets[:, biases] += change
        return offsets, excess - change[:, None], width + float(np.sum(change / self.unit))

    def verify(self, offsets: Floats) -> Floats:
        """Check the budget in interval arithmetic, and widen b2 where tolerance or rounding broke it."""
        offsets = offsets.copy()
        biases = output_biases(self.network)
        for attempt in range(64):
            missing = self.shortfall(self.evaluate(offsets)[0])
            if (missing <= 0).all():
                return offsets
            # Doubling, because a change smaller than the bias's last digit does nothing.
            wider = up(offsets[:, biases] + inflate(missing) * 2.0**attempt)
            offsets[:, biases] = np.where(missing > 0, wider, offsets[:, biases])
        raise FloatingPointError("The samples could not be enclosed. Are their values near overflow?")
