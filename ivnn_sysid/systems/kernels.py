"""The compiled recursion that all built-in NARX models share, with its Jacobian.

A model has `m` input channels and `p` state channels; the first `measured` state channels are outputs
and the rest are hidden. With z the lagged channels, one step is

    channels[t] = A @ [1, z, products of z, tanh(W @ [z[:n], 1])].

`layout` holds the sizes and indices, `theta` holds A and then W, and `limits` holds, for each channel,
the range to which the factors of a product are clipped, and the range of the channel itself.
Signals are standardised, and stored as (depth + time, m + p) with `depth` rows of history on top.
"""

import math
from typing import Any

import numpy as np

from ..data.arrays import Flags, Floats, Ints
from ..numerics.compiling import compiled

HEADER = 10
ROWS_A_PRODUCT = 128  # Jacobian rows gathered for one BLAS call; they stay in cache


@compiled
def advance(layout: Ints, theta: Floats, limits: Floats, signals: Floats, first: int, stop: int,
            features: Floats) -> None:  # fmt: skip
    """Fill the state channels of rows first:stop. `features` is left as it was in the last step."""
    m, p, lagged, products, degree, hidden, seen = layout[0], layout[1], layout[2], layout[3], layout[4], layout[5], layout[6]  # fmt: skip  # noqa: E501
    width = 1 + lagged + products + hidden
    channel, lag = layout[HEADER : HEADER + lagged], layout[HEADER + lagged : HEADER + 2 * lagged]
    factors = layout[HEADER + 2 * lagged :]
    features[0] = 1.0
    for t in range(first, stop):
        for r in range(lagged):
            features[1 + r] = signals[t - lag[r], channel[r]]
        for k in range(products):
            value = 1.0
            for d in range(degree):
                r = factors[k * degree + d]
                if r >= 0:
                    value *= min(max(features[1 + r], limits[0, channel[r]]), limits[1, channel[r]])
            features[1 + lagged + k] = value
        for h in range(hidden):
            at = p * width + h * (seen + 1)
            total = theta[at + seen]
            for i in range(np.uint64(seen)):
                total += theta[np.uint64(at) + i] * features[np.uint64(1) + i]
            features[width - hidden + h] = 1.0 - 2.0 / (math.exp(2.0 * total) + 1.0)
        for o in range(p):
            total = 0.0
            for i in range(np.uint64(width)):
                total += theta[np.uint64(o * width) + i] * features[i]
            if total < limits[2, m + o]:
                total = limits[2, m + o]
            elif total > limits[3, m + o]:
                total = limits[3, m + o]
            signals[t, m + o] = total


@compiled
def _differentiate(layout: Ints, theta: Floats, limits: Floats, features: Floats, o: int, slopes: Floats,
                   row: Floats, n_theta: int) -> None:  # fmt: skip
    """Write one step's derivatives of channel `o`: by z into `slopes`, and by theta into `row`."""
    p, lagged, products, degree, hidden, seen = layout[1], layout[2], layout[3], layout[4], layout[5], layout[6]  # fmt: skip  # noqa: E501
    width = 1 + lagged + products + hidden
    channel, factors = layout[HEADER : HEADER + lagged], layout[HEADER + 2 * lagged :]
    for r in range(lagged):
        slopes[r] = theta[o * width + 1 + r]
    for k in range(products):
        for d in range(degree):
            r = factors[k * degree + d]
            if r >= 0 and limits[0, channel[r]] < features[1 + r] < limits[1, channel[r]]:
                value = theta[o * width + 1 + lagged + k]
                for other in range(degree):
                    s = factors[k * degree + other]
                    if other != d and s >= 0:
                        value *= min(max(features[1 + s], limits[0, channel[s]]), limits[1, channel[s]])
                slopes[r] += value
    for h in range(hidden):
        unit = width - hidden + h
        gain = theta[o * width + unit] * (1.0 - features[unit] ** 2)
        at = np.uint64(p * width + h * (seen + 1))
        for i in range(np.uint64(seen)):
            slopes[i] += gain * theta[at + i]
        if n_theta:
            for i in range(np.uint64(seen)):
                row[at + i] = gain * features[np.uint64(1) + i]
            row[at + np.uint64(seen)] = gain
    if n_theta:
        for i in range(np.uint64(width)):
            row[np.uint64(o * width) + i] = features[i]


@compiled
def simulate_with_loss(layout: Ints, theta: Floats, limits: Floats, signals: Floats, targets: Floats,
                       loss: Floats, gram: Floats, n_theta: int) -> float:  # fmt: skip
    """Simulate one experiment in place, and return its loss.

    `loss` is (open loop?, the errors' AR(1) coefficient, the pseudo-Huber scale), and then any observer gain
    (hidden states, outputs). In open loop, measurements replace the fed-back outputs.
    Unless `gram` is empty, [J e]'[J e] is added to it,
    where J is the Jacobian by the first `n_theta` weights (all or none) and then by the initial history.
    """
    m, p, lagged, depth, measured, order = layout[0], layout[1], layout[2], layout[7], layout[8], layout[9]
    channel, lag = layout[HEADER : HEADER + lagged], layout[HEADER + lagged : HEADER + 2 * lagged]
    open_loop, rho, robust = loss[0] > 0, loss[1], loss[2]
    n = max(len(gram) - 1, 0)
    features, slopes = np.empty(1 + lagged + layout[3] + layout[5]), np.empty(lagged)
    ring = order + 1
    sensitivity = np.zeros((ring, p, n))
    if n:
        for back in range(order):
            for o in range(p):
                sensitivity[(depth - 1 - back) % ring, o, n_theta + back * p + o] = 1.0
    rows, used = np.empty((min(ROWS_A_PRODUCT, len(targets) * measured), n + 1)), 0
    previous, gap = np.zeros((measured, n + 1)), np.full(measured, -1)
    total = 0.0
    for t in range(depth, depth + len(targets)):
        advance(layout, theta, limits, signals, t, t + 1, features)
        slot = t % ring
        for o in range(p if n else 0):
            row = sensitivity[slot, o]
            row[:] = 0.0
            if limits[2, m + o] < signals[t, m + o] < limits[3, m + o]:
                _differentiate(layout, theta, limits, features, o, slopes, row, n_theta)
                for r in range(lagged):
                    if channel[r] >= m and slopes[r] != 0.0:
                        earlier = slot - lag[r] + (ring if slot < lag[r] else 0)
                        slope, source = slopes[r], sensitivity[earlier, channel[r] - m]
                        for j in range(n):
                            row[j] += slope * source[j]
            if t % 32 < ring:  # a start's fading influence would turn subnormal, which is very slow
                for j in range(n):
                    row[j] = row[j] if abs(row[j]) > 1e-60 else 0.0
        for o in range(measured):
            gap[o] += gap[o] >= 0
            error = targets[t - depth, o] - signals[t, m + o]
            if math.isnan(targets[t - depth, o]):
                continue
            carried, weight = rho, 1.0
            if gap[o] < 0:
                carried, weight = 0.0, math.sqrt(1.0 - rho * rho)
            elif gap[o] > 1:
                carried = rho ** gap[o]
                weight = math.sqrt(1.0 / gap[o] if open_loop else (1 - rho * rho) / (1 - carried * carried))
            fresh = weight * (error - carried * previous[o, n])
            damping = math.sqrt(1.0 + (fresh / robust) ** 2)
            total += 2.0 * fresh * fresh / (1.0 + damping)
            previous[o, n], gap[o] = error, 0
            if n:
                root = 1.0 / math.sqrt(damping)
                row, last, out = sensitivity[slot, o], previous[o], rows[used]
                for j in range(n):
                    out[j] = root * weight * (row[j] - carried * last[j])
                if rho:
                    for j in range(n):
                        last[j] = row[j]
                out[n] = root * fresh
                used += 1
                if used == len(rows):
                    gram += np.dot(rows.T, rows)
                    used = 0
            for s in range(measured, p if len(loss) > 3 else 0):
                gain, row, source = (
                    loss[3 + (s - measured) * measured + o],
                    sensitivity[slot, s],
                    sensitivity[slot, o],
                )
                signals[t, m + s] += gain * error
                for j in range(n):
                    row[j] -= gain * source[j]
            if open_loop:
                signals[t, m + o] = targets[t - depth, o]
                sensitivity[slot, o, :] = 0.0
    if used:
        gram += np.dot(rows[:used].T, rows[:used])
    return total


@compiled
def _begin(layout: Ints, inputs: Floats, history: Floats) -> Floats:
    """Signals for a run from `history` (newest first); earlier inputs are taken to equal the first."""
    m, p, depth, order = layout[0], layout[1], layout[7], layout[9]
    signals = np.zeros((depth + len(inputs), m + p))
    for t in range(len(signals)):
        for c in range(m):
            signals[t, c] = inputs[max(t - depth, 0), c]
    for back in range(order):
        for o in range(p):
            signals[depth - 1 - back, m + o] = history[back * p + o]
    return signals


@compiled
def evaluate(layout: Ints, theta: Floats, limits: Floats, inputs: Floats, targets: Floats, edges: Ints,
             histories: Floats, loss: Floats, linearise: bool,
             ) -> tuple[float, Floats, Floats, Floats]:  # fmt: skip
    """Simulate all experiments. Returns the loss, the state channels, the summed Gram matrix, and
    each experiment's own rows of it, which belong to its initial history."""
    m, depth, n_history = layout[0], layout[7], histories.shape[1]
    size = len(theta) + n_history + 1 if linearise else 0
    summed, own = np.zeros((size, size)), np.zeros((len(histories), n_history, size))
    channels, total = np.empty((len(inputs), layout[1])), 0.0
    for e in range(len(histories)):
        signals = _begin(layout, inputs[edges[e] : edges[e + 1]], histories[e])
        gram = np.zeros((size, size))
        total += simulate_with_loss(
            layout, theta, limits, signals, targets[edges[e] : edges[e + 1]], loss, gram, len(theta)
        )
        for t in range(edges[e], edges[e + 1]):
            for o in range(layout[1]):
                channels[t, o] = signals[depth + t - edges[e], m + o]
        summed += gram
        for i in range(n_history):
            for j in range(size):
                own[e, i, j] = gram[len(theta) + i, j]
    return total, channels, summed, own


@compiled
def _unpack(integers: Ints, reals: Floats, index: Ints, k: int) -> Any:
    """Model k's source, depths, layout, offset, scale, weight, limits and theta. See `recursion.pack`."""
    ints, numbers = integers[index[k, 0] : index[k + 1, 0]], reals[index[k, 1] : index[k + 1, 1]]
    n = index[k, 5]
    limits, theta = numbers[2 * n + 1 : 6 * n + 1].reshape(4, n), numbers[6 * n + 1 :]
    return (
        ints[:n],
        ints[n : 2 * n],
        ints[2 * n :],
        numbers[:n],
        numbers[n : 2 * n],
        numbers[2 * n],
        limits,
        theta,
    )


@compiled
def start_misfits(integers: Ints, reals: Floats, index: Ints, histories: Floats, active: Flags,
                  U: Floats, Y: Floats) -> Floats:  # fmt: skip
    """[J e]'[J e] of the warm-ups `U` and `Y`, for packed models that start from `histories`.

    `histories` is (runs, models, n), padded to the longest. So is each J, which is by the history.
    """
    (runs, models, n), length = histories.shape, U.shape[1]
    grams, loss = np.zeros((runs, models, n + 1, n + 1)), np.array([0.0, 0.0, np.inf])
    for k in range(models):
        source, _, layout, offset, scale, _, limits, theta = _unpack(integers, reals, index, k)
        m, depth, measured, order = layout[0], layout[7], layout[8], layout[9]
        size, inputs, targets = order * layout[1], np.empty((length, m)), np.empty((length, measured))
        for b in range(runs if size else 0):
            if not active[b, k]:
                continue
            for t in range(length):
                for c in range(m):
                    inputs[t, c] = (U[b, t, source[c]] - offset[c]) / scale[c]
                for c in range(m, m + measured):
                    # The first outputs depend on inputs from before the warm-up, which are unknown.
                    known = t >= min(depth - order, length // 2)
                    targets[t, c - m] = (Y[b, t, source[c]] - offset[c]) / scale[c] if known else np.nan
            gram = np.zeros((size + 1, size + 1))
            signals = _begin(layout, inputs, histories[b, k])
            simulate_with_loss(layout, theta, limits, signals, targets, loss, gram, 0)
            for i in range(size + 1):
                for j in range(size + 1):
                    grams[b, k, i if i < size else n, j if j < size else n] = gram[i, j]
    return grams


@compiled
def run_many(integers: Ints, reals: Floats, index: Ints, states: Floats, U: Floats, Y: Floats) -> None:
    """Advance packed models side by side, adding each one's weighted outputs into `Y`.

    `states` is updated in place. `recursion.pack` describes the packing.
    """
    length = U.shape[1]
    chunk = min(length, 1024)
    features, scratch = np.empty(index[-1, 3]), np.empty((index[-1, 4] + chunk) * index[-1, 5])
    for k in range(len(index) - 1):
        source, kept, layout, offset, scale, weight, limits, theta = _unpack(integers, reals, index, k)
        channels = len(source)
        m, depth, measured = layout[0], layout[7], layout[8]
        signals = scratch[: (depth + chunk) * channels].reshape(depth + chunk, channels)
        for b in range(len(U)):
            for first in range(0, length, max(chunk, 1)):
                steps = min(chunk, length - first)
                at = index[k, 2]
                for c in range(channels):
                    for back in range(kept[c]):
                        signals[depth - 1 - back, c] = states[b, at]
                        at += 1
                for t in range(steps):
                    for c in range(m):
                        signals[depth + t, c] = (U[b, first + t, source[c]] - offset[c]) / scale[c]
                advance(layout, theta, limits, signals, depth, depth + steps, features)
                for t in range(steps):
                    for c in range(m, m + measured):
                        Y[b, first + t, source[c]] += weight * (offset[c] + scale[c] * signals[depth + t, c])
                at = index[k, 2]
                for c in range(channels):
                    for back in range(kept[c]):
                        states[b, at] = signals[depth + steps - 1 - back, c]
                        at += 1
