"""What a user's model offers to the predictor."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.arrays import Floats, Names
from ..data.channels import Channels
from ..data.experiments import Experiments
from ..data.record import counted
from ..systems.protocol import System, Trainable


@dataclass(frozen=True)
class Context:
    """The data that the model must suit."""

    channels: Channels
    data: Experiments
    operating_point: Any = None
    input_dtypes: Names | None = None  # of the DataFrame that the inputs came in

    def origin(self) -> tuple[Floats, Floats]:
        """The operating point's inputs and outputs; zeros if there is none."""
        point, m, p = self.operating_point, self.channels.n_inputs, self.channels.n_outputs
        if point is None:
            return np.zeros(m), np.zeros(p)
        wanted = (
            f"operating_point must be (u0, y0), with {counted(m, 'finite number')} for the inputs and "
            f"{p} for the outputs, not {point!r}."
        )
        if hasattr(point, "inputs") and hasattr(point, "outputs"):  # from control.find_operating_point
            point = point.inputs, point.outputs
        try:
            u0, y0 = (np.array(() if part is None else part, dtype=float).ravel() for part in point)
        except (TypeError, ValueError):
            raise ValueError(wanted) from None
        if (len(u0), len(y0)) != (m, p) or not np.isfinite(np.r_[u0, y0]).all():
            raise ValueError(wanted)
        return u0, y0


@dataclass(frozen=True)
class Source:
    """A model as it came: `fitted`, or able to be fitted (`trainable`), or both.

    `expose` turns the centre's simulator into the object that users get as `model_`.
    """

    fitted: System | None
    trainable: Trainable | None
    expose: Callable[[System], Any]
    warmup: int | None = None  # the most samples that the fitted model's own start reads

    def center(self, data: Experiments, seed: int) -> System:
        if self.fitted is not None:
            return self.fitted
        assert self.trainable is not None
        return self.trainable.identify(data, seed)
