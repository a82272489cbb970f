"""Enclosures of a network over boxes (n, inputs) that take one pass. Ranges are (n, outputs)."""

from collections.abc import Callable

import numpy as np

from ..interval.arithmetic import Interval
from ..network import IntervalNetwork
from . import activations

Form = Callable[[IntervalNetwork, Interval], Interval]
_CELLS = 2**16  # Of the largest temporary array.


def in_blocks(form: Form, network: IntervalNetwork, boxes: Interval) -> Interval:
    """Apply a form to a few boxes at a time, so that memory stays bounded."""
    rows = max(_CELLS // (len(network.b2) * max(network.W1.shape)), 1)
    parts = [form(network, boxes[start : start + rows]) for start in range(0, max(len(boxes), 1), rows)]
    return Interval.unchecked(
        np.concatenate([part.lower for part in parts]), np.concatenate([part.upper for part in parts])
    )


def hidden_sums(network: IntervalNetwork, boxes: Interval) -> Interval:
    """Enclose what each hidden unit is given."""
    return boxes @ network.W1.T + network.b1


def jacobian(network: IntervalNetwork, boxes: Interval) -> Interval:
    """Enclose the derivatives, shaped (n, outputs, inputs)."""
    slopes = activations.slopes(hidden_sums(network, boxes), network.activation)
    return (network.W2 * slopes[:, None, :]) @ network.W1


def naive(network: IntervalNetwork, boxes: Interval) -> Interval:
    """Replace each operation by its interval version. Units that cancel add their widths instead."""
    return network(boxes)


def centered(network: IntervalNetwork, boxes: Interval) -> Interval:
    """Apply the mean value theorem about each midpoint."""
    middle = boxes.mid
    change = jacobian(network, boxes) @ (boxes - middle)[:, :, None]
    return (network(middle) + change[:, :, 0]).intersect(network(boxes))


def affine(network: IntervalNetwork, boxes: Interval) -> Interval:
    """Write each unit as a line plus a remainder, and sum the lines before the box is put in."""
    middle = boxes.mid
    sums = hidden_sums(network, boxes)
    W2 = network.W2.mid
    slope, rest = activations.linearize(sums, network.activation)
    at_middle = (hidden_sums(network, Interval(middle)) * slope + rest) @ W2.T + network.b2
    change = (Interval(W2) * slope[:, None, :]) @ network.W1 @ (boxes - middle)[:, :, None]
    from_wide_weights = activations.values(sums, network.activation) @ (network.W2 - W2).T
    return (at_middle + change[:, :, 0] + from_wide_weights).intersect(network(boxes))
