"""Compiled layers of the shallow network.

Sums run in a fixed order, so a row's result does not depend on its neighbours, as it can with BLAS. Hidden
values are stored (units, rows): the innermost loops then run along the rows, and vectorise without
``fastmath``. The activation's tanh is left to numpy, whose vectorised version is several times faster than
the C library's.
"""

import numpy as np

from ..interval.rounding import Floats, dot_error, tanh_error
from ..numerics.compiling import compiled_strictly


@compiled_strictly
def _transposed(Q: Floats) -> Floats:
    columns = np.empty((Q.shape[1], Q.shape[0]))
    for i in range(Q.shape[1]):
        for row in range(Q.shape[0]):
            columns[i, row] = Q[row, i]
    return columns


@compiled_strictly
def point_hidden(Q: Floats, weights: Floats, hidden: Floats) -> None:
    """Fill `hidden` (units, rows) with pre-activations. The bias is the last column of `weights`."""
    rows, inputs = Q.shape
    columns = _transposed(Q)
    for unit in range(len(weights)):
        total = hidden[unit]
        total[:] = weights[unit, inputs]
        for i in range(inputs):
            weight, column = weights[unit, i], columns[i]
            for row in range(rows):
                total[row] += weight * column[row]


@compiled_strictly
def point_output(hidden: Floats, relu: bool, weights: Floats, out: Floats) -> None:
    """Fill `out` (rows, outputs) from `hidden`, which holds tanh values or else ReLU's pre-activations."""
    units, rows = hidden.shape
    floor = 0.0 if relu else -1.0
    total = np.empty(rows)
    for output in range(len(weights)):
        total[:] = weights[output, units]
        for unit in range(units):
            weight, values = weights[output, unit], hidden[unit]
            for row in range(rows):
                total[row] += weight * (floor if values[row] < floor else values[row])
        for row in range(rows):
            out[row, output] = total[row]


@compiled_strictly
def interval_hidden(Q: Floats, weights: Floats, hidden: Floats) -> bool:
    """Fill `hidden` (2, units, rows) with bounds on the pre-activations, and tell whether all are finite.

    `weights` stacks the two results of ``midpoint_and_slack``.
    """
    rows, inputs = Q.shape
    columns = _transposed(Q)
    finite = True
    for unit in range(weights.shape[1]):
        center, radius = hidden[0, unit], hidden[1, unit]
        center[:] = weights[0, unit, inputs]
        radius[:] = weights[1, unit, inputs]
        for i in range(inputs):
            mid, slack, column = weights[0, unit, i], weights[1, unit, i], columns[i]
            for row in range(rows):
                value = column[row]
                center[row] += mid * value
                radius[row] += slack * abs(value)
        for row in range(rows):
            middle = center[row]
            spread = radius[row] + dot_error(radius[row], inputs + 1)
            bounded = abs(middle) + spread < np.inf
            finite &= bounded
            center[row] = middle - spread if bounded else -np.inf
            radius[row] = middle + spread if bounded else np.inf
    return finite


@compiled_strictly
def interval_layer(values: Floats, floor: float, from_tanh: bool, weights: Floats, out: Floats) -> None:
    """Fill `out` (2, rows, outputs) with bounds on an affine layer of interval inputs and weights.

    `values` is (2, inputs, rows), and is raised to `floor` first. If it came from tanh, it is widened by that
    function's error. `weights` stacks the lower and the upper endpoints.
    """
    _, inputs, rows = values.shape
    for i in range(inputs):
        lows, highs = values[0, i], values[1, i]
        if from_tanh:
            for row in range(rows):
                lows[row] = max(lows[row] - tanh_error(lows[row]), -1.0)
                highs[row] = min(highs[row] + tanh_error(highs[row]), 1.0)
    sums = np.empty((3, rows))
    lower, upper, magnitude = sums[0], sums[1], sums[2]
    for output in range(weights.shape[1]):
        lower[:] = weights[0, output, inputs]
        upper[:] = weights[1, output, inputs]
        magnitude[:] = max(-weights[0, output, inputs], weights[1, output, inputs])
        for i in range(inputs):
            least, most = weights[0, output, i], weights[1, output, i]
            largest = max(-least, most)
            lows, highs = values[0, i], values[1, i]
            for row in range(rows):
                low, high = max(lows[row], floor), max(highs[row], floor)
                a, b, c, d = least * low, least * high, most * low, most * high
                lower[row] += min(min(a, b), min(c, d))
                upper[row] += max(max(a, b), max(c, d))
                magnitude[row] += largest * max(-low, high)
        for row in range(rows):
            error = dot_error(magnitude[row], inputs + 1)
            bounded = error < np.inf  # False after any overflow or 0 * inf.
            out[0, row, output] = lower[row] - error if bounded else -np.inf
            out[1, row, output] = upper[row] + error if bounded else np.inf
