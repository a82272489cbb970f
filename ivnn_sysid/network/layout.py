"""From the user's inputs to the centred ones that a static network takes."""

from dataclasses import dataclass

import numpy as np

from ..data.arrays import Flags, Floats, Names, refuse_where
from ..interval.arithmetic import Interval


@dataclass(frozen=True, eq=False)
class Layout:
    """The columns of a static fit. `constant` marks the inputs that never moved from their `offset`."""

    offset: Floats
    constant: Flags
    input_names: Names | None
    flat: bool  # y was 1-D

    def centered(self, X: Floats) -> Floats:
        Q = X - self.offset
        if self.constant.any():
            refuse_where(
                self.constant & (np.abs(Q) > 1e-6 * np.abs(self.offset) + 1e-12),
                "An input that never moved in training has another value",
                self.input_names,
                "Its effect is unknown: fit on data in which it moves.",
            )
            Q[:, self.constant] = 0.0
        return Q

    def centered_boxes(self, X: Interval) -> Interval:
        if X.ndim != 2 or X.shape[1] != len(self.offset):
            raise ValueError(f"X must be an Interval of shape (n, {len(self.offset)}), not {X.shape}.")
        refuse_where(np.isinf(X.lower) | np.isinf(X.upper), "X is unbounded", self.input_names, "Bound it.")
        # Rounding is monotonic, so every point of the box is centred to somewhere between these.
        return Interval(self.centered(X.lower), self.centered(X.upper))
