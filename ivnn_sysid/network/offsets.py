"""Interval weights as offsets from a point network (eq. 10), and how the network's bounds respond to them.

Offsets are one non-negative array shaped (2, weights): row `LOWER` is subtracted from the point weights and
row `UPPER` is added. Along a row come the hidden units and then the outputs, each as its weights followed by
its bias.
"""

import numpy as np
from numpy.typing import NDArray

from ..data.arrays import Floats
from ..interval.arithmetic import Interval
from .shallow import IntervalNetwork, Network, activate

LOWER, UPPER = 0, 1


def zero_offsets(network: Network) -> Floats:
    """Return the offsets that leave every weight a point."""
    return np.zeros((2, network.W1.size + network.b1.size + network.W2.size + network.b2.size))


def hidden_layer_size(network: Network) -> int:
    """Return how many offsets of each row belong to W1 and b1. They come first."""
    return network.W1.size + network.b1.size


def output_biases(network: Network) -> NDArray[np.intp]:
    """Return the places of b2 in a row of offsets."""
    outputs, hidden = network.W2.shape
    return hidden_layer_size(network) + hidden + (hidden + 1) * np.arange(outputs)


def with_offsets(network: Network, offsets: Floats) -> IntervalNetwork:
    """Return the interval network that the offsets describe."""
    first, second = (Interval.unchecked(ends[LOWER], ends[UPPER]) for ends in _endpoints(network, offsets))
    return IntervalNetwork(first[:, :-1], first[:, -1], second[:, :-1], second[:, -1], network.activation)


def offsets_of(network: Network, widened: IntervalNetwork) -> Floats:
    """Return the offsets that `with_offsets` turns into `widened`, up to rounding."""

    def row(W1: Floats, b1: Floats, W2: Floats, b2: Floats) -> Floats:
        return np.append(np.column_stack([W1, b1]), np.column_stack([W2, b2]))

    point = row(network.W1, network.b1, network.W2, network.b2)
    weights = (widened.W1, widened.b1, widened.W2, widened.b2)
    return np.array([point - row(*(w.lower for w in weights)), row(*(w.upper for w in weights)) - point])


def edge_slopes(network: Network, offsets: Floats, Q: Floats, side: int, output: int) -> Floats:
    """Return how fast one bound of one output moves outward with each offset, shaped (rows, 2, weights).

    At a kink, this is the slope for a growing offset.
    """
    first, second = _endpoints(network, offsets)
    rows, hidden = len(Q), len(network.b1)
    inputs = np.column_stack([Q, np.ones(rows)])
    positive, negative = np.maximum(inputs, 0.0), np.maximum(-inputs, 0.0)
    low, low_slope = activate(positive @ first[LOWER].T - negative @ first[UPPER].T, network.activation)
    high, high_slope = activate(positive @ first[UPPER].T - negative @ first[LOWER].T, network.activation)

    # The lower bound is minus the upper bound of the network with its output weights negated.
    ends = second[:, output, :-1]
    least, most = ends if side == UPPER else -ends[::-1]
    weight_at_low = np.where(low < 0, least, most)
    weight_at_high = np.where(high < 0, least, most)
    tie = low == high
    uses_high = np.where(tie, weight_at_high > 0, weight_at_high * high >= weight_at_low * low)
    value = np.where(uses_high, high, low)
    by_high = np.where(uses_high, np.maximum(weight_at_high, 0.0) * high_slope, 0.0)[:, :, None]
    by_low = np.where(uses_high, 0.0, np.maximum(-weight_at_low, 0.0) * low_slope)[:, :, None]

    slopes = np.zeros((rows, *offsets.shape))
    split = hidden_layer_size(network)
    bias = output_biases(network)[output]
    positive, negative = positive[:, None], negative[:, None]
    slopes[:, UPPER, :split] = (by_high * positive + by_low * negative).reshape(rows, split)
    slopes[:, LOWER, :split] = (by_high * negative + by_low * positive).reshape(rows, split)
    slopes[:, side, bias - hidden : bias] = np.maximum(value, 0.0)
    slopes[:, 1 - side, bias - hidden : bias] = np.maximum(-value, 0.0)
    slopes[:, side, bias] = 1.0
    return slopes


def _endpoints(network: Network, offsets: Floats) -> tuple[Floats, Floats]:
    """Return the lower and upper endpoints of each layer, with the biases as a last column."""
    signed = offsets * [[-1.0], [1.0]]
    split = hidden_layer_size(network)
    first = np.column_stack([network.W1, network.b1])
    second = np.column_stack([network.W2, network.b2])
    return (
        first + signed[:, :split].reshape(2, *first.shape),
        second + signed[:, split:].reshape(2, *second.shape),
    )
