"""Check a user's network and boxes, and bring them to one form."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ..data.arrays import Names, names_of, refuse_where
from ..estimators.interval_regressor import IntervalNetworkRegressor, layout_of
from ..interval.arithmetic import Interval, as_interval
from ..interval.rounding import down, up
from ..network import IntervalNetwork, Network

AnyNetwork = IntervalNetworkRegressor | Network | IntervalNetwork
_LARGEST_SUM = 1e150  # Below this, a product of two values cannot overflow.


@dataclass(frozen=True, eq=False)
class Query:
    """A network, and boxes (n, inputs) both as it takes them and as the user `given` them."""

    network: IntervalNetwork
    boxes: Interval
    given: Interval
    shape: tuple[int, ...]
    input_names: Names | None
    output_names: Names | None

    def shaped(self, result: Interval) -> Interval:
        """Drop from (n, outputs, ...) the axes that the user's box and ``y`` did not have."""
        return result.reshape(self.shape + result.shape[2:])


def make_query(network: AnyNetwork, box: Any) -> Query:
    """Raise unless `box` holds bounded boxes that `network` can take."""
    model = network if isinstance(network, IntervalNetworkRegressor) else None
    if isinstance(network, IntervalNetworkRegressor):
        check_is_fitted(network)
        network = network.network_
    if isinstance(network, Network):
        network = network.to_intervals()
    if not isinstance(network, IntervalNetwork):
        raise TypeError(
            "network must be a fitted IntervalNetworkRegressor, a Network or an IntervalNetwork, "
            f"not {type(network).__name__}."
        )
    if isinstance(box, tuple):
        raise TypeError("box is a tuple. Pass Interval(lower, upper) for a box, or an array for points.")
    layout = None if model is None else layout_of(model)
    input_names = None if layout is None else layout.input_names
    if input_names and names_of(box) not in (None, input_names):
        raise ValueError(f"box has the columns {names_of(box)}, but the model was fitted on {input_names}.")

    box = as_interval(box)
    inputs = network.W1.shape[1]
    if box.ndim > 2 or (box.shape[-1:] or (1,)) != (inputs,):
        raise ValueError(
            f"box must be shaped ({inputs},) for one box or (n, {inputs}) for many, not {box.shape}."
        )
    boxes = given = box.reshape(-1, inputs)
    refuse_where(np.isinf(given.magnitude), "box is unbounded", input_names, "Bound it.")
    outputs = network.b2.shape
    if layout is not None:
        centered = layout.centered_boxes(given)
        # One float outward holds the exact differences as well as the rounded ones that `predict` uses.
        boxes = Interval(down(centered.lower), up(centered.upper))
        outputs = () if layout.flat else outputs
    too_large = ((boxes @ network.W1.T + network.b1).magnitude > _LARGEST_SUM).any(axis=1)
    if too_large.any():
        raise ValueError(f"The network would overflow on box {too_large.argmax()}. Check its units.")
    output_names = None if model is None else model.output_names_
    return Query(network, boxes, given, box.shape[:-1] + outputs, input_names, output_names)
