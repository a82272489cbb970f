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
from ..numerics.activation import tanh_in_place
from ..numerics.compiling import compiled, inlined

HEADER = 10
NOISE_ORDER = 2  # of each half of the ARMA filter that may whiten an output's errors
ROWS_A_PRODUCT = 128  # Jacobian rows gathered for one BLAS call; they stay in cache
NEGLIGIBLE = 1e-60  # a start's fading influence would turn subnormal, which is very slow

# Whether measurements replace the fed-back outputs (open loop); the pseudo-Huber scale; the weight of each
# output's first error, and then of one that comes 1, 2, ... rows after the last; an observer's gain
# (hidden states or none, outputs); and how many rows of J are sketched as one.
Loss = tuple[bool, float, Floats, Floats, int]
# Where a model's layout, theta, limits, present row of signals, features and units begin in flat arrays.
Starts = tuple[Any, Any, Any, Any, Any, Any]
CHUNK = 64  # rows that a run keeps at once


@inlined
def _sizes(layout: Ints, shape: Any, first: int) -> Any:
    """Unsigned, which spares each index the check for a negative one."""
    at = shape + np.uint64(first)
    one = np.uint64(1)
    return (
        np.uint64(layout[at]), np.uint64(layout[at + one]), np.uint64(layout[at + one + one]),
        np.uint64(layout[at + one + one + one]),
    )  # fmt: skip


@inlined
def _read(layout: Ints, theta: Floats, limits: Floats, signals: Floats, features: Floats, units: Floats,
          starts: Starts) -> None:  # fmt: skip
    """The first half of a step: the lagged channels, their products, and each hidden unit's sum."""
    shape, at, bounds, now, first, unit = starts
    m, p, lagged, products = _sizes(layout, shape, 0)
    degree, hidden, seen, _ = _sizes(layout, shape, 4)
    channel = shape + np.uint64(HEADER)
    one = np.uint64(1)
    features[first] = 1.0
    for r in range(lagged):
        cell = now - np.uint64(layout[channel + lagged + r]) * (m + p) + np.uint64(layout[channel + r])
        features[first + one + r] = signals[cell]
    for k in range(products):
        value = 1.0
        for d in range(degree):
            factor = layout[channel + lagged + lagged + k * degree + d]
            if factor >= 0:
                low = bounds + np.uint64(layout[channel + np.uint64(factor)])
                value *= min(max(features[first + one + np.uint64(factor)], limits[low]), limits[low + m + p])
        features[first + one + lagged + k] = value
    at += p * (one + lagged + products + hidden)
    for h in range(hidden):
        total = theta[at + seen]
        for i in range(seen):
            total += theta[at + i] * features[first + one + i]
        units[unit + h] = total
        at = at + seen + one


@inlined
def _write(layout: Ints, theta: Floats, limits: Floats, signals: Floats, features: Floats, units: Floats,
           starts: Starts) -> None:  # fmt: skip
    """The second half: the state channels, from the features and the activated `units`."""
    shape, at, bounds, now, first, unit = starts
    m, p, lagged, products = _sizes(layout, shape, 0)
    hidden = _sizes(layout, shape, 4)[1]
    plain = np.uint64(1) + lagged + products
    for h in range(hidden):
        features[first + plain + h] = units[unit + h]
    for c in range(m, m + p):
        total = 0.0
        low = bounds + np.uint64(2) * (m + p) + c
        for i in range(plain + hidden):
            total += theta[at + i] * features[first + i]
        least = limits[low]
        most = limits[low + m + p]
        at = at + plain + hidden
        signals[now + c] = least if total < least else most if total > most else total


@inlined
def _differentiate(layout: Ints, theta: Floats, limits: Floats, features: Floats, slopes: Floats,
                   gains: Floats) -> None:  # fmt: skip
    """One step's derivatives of each channel: by z into `slopes`, and by each unit's sum into `gains`."""
    p, lagged, products, degree, hidden, seen = layout[1], layout[2], layout[3], layout[4], layout[5], layout[6]  # fmt: skip  # noqa: E501
    width, factors = 1 + lagged + products + hidden, HEADER + 2 * lagged
    for o in range(p):
        for r in range(lagged):
            slopes[o, r] = theta[o * width + 1 + r]
        for k in range(products):
            for d in range(degree):
                r = layout[factors + k * degree + d]
                if r >= 0 and limits[0, layout[HEADER + r]] < features[1 + r] < limits[1, layout[HEADER + r]]:
                    value = theta[o * width + 1 + lagged + k]
                    for other in range(degree):
                        s = layout[factors + k * degree + other]
                        if other != d and s >= 0:
                            c = layout[HEADER + s]
                            value *= min(max(features[1 + s], limits[0, c]), limits[1, c])
                    slopes[o, r] += value
        for h in range(hidden):
            unit = width - hidden + h
            at = np.uint64(p * width + h * (seen + 1))
            gain = gains[o, h] = theta[o * width + unit] * (1.0 - features[unit] ** 2)
            for i in range(np.uint64(seen)):
                slopes[o, i] += gain * theta[at + i]


@inlined
def _propagate(layout: Ints, features: Floats, slopes: Floats, gains: Floats, sensitivity: Floats, slot: int,
               by_weights: bool) -> None:  # fmt: skip
    """The chain rule through one step. Row slot * p + o of the ring `sensitivity` is for channel o."""
    m = layout[0]
    p = layout[1]
    lagged = layout[2]
    hidden = layout[5]
    seen = layout[6]
    ring = layout[9] + 1
    width = len(features)
    n = np.uint64(sensitivity.shape[1])
    for o in range(p):
        row = np.uint64(slot * p + o)
        for j in range(n):
            sensitivity[row, j] = 0.0
        if by_weights:
            for i in range(np.uint64(width)):
                sensitivity[row, np.uint64(o * width) + i] = features[i]
            for h in range(hidden):
                at = np.uint64(p * width + h * (seen + 1))
                gain = gains[o, h]
                for i in range(np.uint64(seen)):
                    sensitivity[row, at + i] = gain * features[np.uint64(1) + i]
                sensitivity[row, at + np.uint64(seen)] = gain
    # Four sources in one pass over each row, since memory traffic is what limits this loop.
    first = second = third = fourth = np.uint64(0)
    r1 = r2 = r3 = r4 = waiting = 0
    for r in range(lagged + 1):
        if r < lagged and layout[HEADER + r] >= m:
            earlier = slot - layout[HEADER + lagged + r]
            source = np.uint64((earlier + ring * (earlier < 0)) * p + layout[HEADER + r] - m)
            first, second, third, fourth, r1, r2, r3, r4 = source, first, second, third, r, r1, r2, r3
            waiting += 1
        if waiting == 4 or (waiting and r == lagged):
            if waiting < 4:
                second = second if waiting > 1 else first
                third = third if waiting > 2 else first
                fourth = first
            for o in range(p):
                row = np.uint64(slot * p + o)
                a = slopes[o, r1]
                b = slopes[o, r2] * (waiting > 1)
                c, d = slopes[o, r3] * (waiting > 2), slopes[o, r4] * (waiting > 3)
                for j in range(n):
                    sensitivity[row, j] += (
                        a * sensitivity[first, j] + b * sensitivity[second, j]
                        + c * sensitivity[third, j] + d * sensitivity[fourth, j]
                    )  # fmt: skip
            waiting = 0


@inlined
def _whiten(theta: Floats, at: int, past: Floats, o: int, row: Floats, trust: float) -> None:
    """Turn `row`, an error with its derivatives, into an innovation. With a `trust` of 0 it is missing.

    `past[o]` holds the last two errors and innovations, and their coefficients are `theta[at:]`.
    """
    n = len(row) - 1
    coefficients = (theta[at], theta[at + 1], theta[at + 2], theta[at + 3])
    values = past[o, 0, n], past[o, 1, n], past[o, 2, n], past[o, 3, n]
    for j in range(n + 1):
        last, fresh = past[o, 0, j], past[o, 2, j]
        expected = (
            coefficients[0] * last + coefficients[1] * past[o, 1, j]
            + coefficients[2] * fresh + coefficients[3] * past[o, 3, j]
        )  # fmt: skip
        expected = expected if abs(expected) > NEGLIGIBLE else 0.0
        past[o, 0, j] = row[j] if trust else expected
        row[j] -= expected
        past[o, 1, j] = last
        past[o, 2, j] = trust * trust * row[j]
        past[o, 3, j] = fresh
    for k in range(2 * NOISE_ORDER if n else 0):
        row[at + k] += values[k]
        past[o, 2, at + k] += trust * trust * values[k]
        past[o, 0, at + k] -= 0.0 if trust else values[k]


@compiled
def simulate_with_loss(layout: Ints, theta: Floats, limits: Floats, signals: Floats, targets: Floats,
                       loss: Loss, gram: Floats, n_theta: int, residuals: Floats) -> float:  # fmt: skip
    """Simulate one experiment in place, and return its loss. `residuals` gets the errors that it counts.

    If `theta` goes on past the model's weights, the rest is each output's noise filter.
    Unless `gram` is empty, it goes from zero to [J e]'[J e], where J is the Jacobian by the first `n_theta`
    weights (all or none) and then by the initial history. J'J takes most of the time, so it may come from a
    sketch: sums of rows with random signs. That only bends the steps, since J'e is exact.
    """
    m = layout[0]
    p = layout[1]
    lagged = layout[2]
    depth = layout[7]
    measured = layout[8]
    order = layout[9]
    open_loop, robust, trusts, observer, sketch = loss
    n = max(len(gram) - 1, 0)
    ring = order + 1
    features = np.empty(1 + lagged + layout[3] + layout[5])
    slopes = np.empty((p, lagged))
    gains = np.empty((p, layout[5]))
    n_weights = p * len(features)
    n_weights += layout[5] * (layout[6] + 1)
    sensitivity = np.zeros((ring * p, n))
    past = np.zeros((measured, 2 * NOISE_ORDER, n + 1))
    for back in range(order if n else 0):
        for o in range(p):
            sensitivity[(depth - 1 - back) % ring * p + o, n_theta + back * p + o] = 1.0
    rows = np.zeros((min(ROWS_A_PRODUCT, len(targets) * measured), n + 1))
    used = 0
    gradient = np.zeros(n + 1)
    summed = 0
    random = 1
    row = np.zeros(n + 1)
    gap = np.zeros(measured, np.int64)
    total = 0.0
    flat = signals.reshape(signals.size)
    flat_limits = limits.reshape(limits.size)
    units = np.empty(layout[5])
    zero = np.uint64(0)
    for t in range(depth, depth + len(targets)):
        starts = zero, zero, zero, np.uint64(t * (m + p)), zero, zero
        _read(layout, theta, flat_limits, flat, features, units, starts)
        tanh_in_place(units)
        _write(layout, theta, flat_limits, flat, features, units, starts)
        slot = t % ring
        if n:
            _differentiate(layout, theta, limits, features, slopes, gains)
            _propagate(layout, features, slopes, gains, sensitivity, slot, n_theta > 0)
            for o in range(p):
                free = limits[2, m + o] < signals[t, m + o] < limits[3, m + o]
                for j in range(n if t % 32 < ring or not free else 0):
                    value = sensitivity[slot * p + o, j]
                    sensitivity[slot * p + o, j] = value if free and abs(value) > NEGLIGIBLE else 0.0
        for o in range(measured):
            own = np.uint64(slot * p + o)
            known = not math.isnan(targets[t - depth, o])
            error = targets[t - depth, o] - signals[t, m + o] if known else 0.0
            trust = trusts[o, min(gap[o], trusts.shape[1] - 1)] if known else 0.0
            gap[o] = 1 if known else gap[o] + (gap[o] > 0)
            for j in range(n):
                row[j] = sensitivity[own, j]
            row[n] = error
            if len(theta) > n_weights:
                _whiten(theta, n_weights + 2 * NOISE_ORDER * o, past, o, row, trust)
            fresh = trust * row[n]
            residuals[t - depth, o] = fresh if known else np.nan
            if not known:
                continue
            damping = math.sqrt(1.0 + (fresh / robust) ** 2)
            total += 2.0 * fresh * fresh / (1.0 + damping)
            if n:
                weight, random = trust / math.sqrt(damping), random * 48271 % 2147483647
                signed = weight if random & 1024 else -weight
                pull = weight * weight * row[n]
                for j in range(n + 1):
                    rows[used, j] += signed * row[j]
                    gradient[j] += pull * row[j]
                # The first rows stay apart, since few others tell of the initial history.
                summed = summed + 1 if summed + 1 < sketch and t - depth > ROWS_A_PRODUCT // 2 else 0
                used += not summed
                if used == len(rows):
                    gram += np.dot(rows.T, rows)
                    rows[:], used = 0.0, 0
            for s in range(len(observer)):
                gain = observer[s, o]
                state = np.uint64(slot * p + measured + s)
                signals[t, m + measured + s] += gain * error
                for j in range(n):
                    sensitivity[state, j] -= gain * sensitivity[own, j]
            if open_loop:
                signals[t, m + o] = targets[t - depth, o]
                for j in range(n):
                    sensitivity[own, j] = 0.0
    if n:
        gram += np.dot(rows[: used + 1].T, rows[: used + 1])
        for j in range(n + 1):
            gram[j, n] = gram[n, j] = gradient[j]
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
             histories: Floats, loss: Loss, linearise: bool,
             ) -> tuple[float, Floats, Floats, Floats, Floats]:  # fmt: skip
    """Simulate all experiments. Returns the loss, the state channels, the residuals, the summed Gram
    matrix, and each experiment's own rows of it, which belong to its initial history."""
    m, depth, n_history = layout[0], layout[7], histories.shape[1]
    size = len(theta) + n_history + 1 if linearise else 0
    summed = np.zeros((size, size))
    own = np.zeros((len(histories), n_history, size))
    channels = np.empty((len(inputs), layout[1]))
    residuals = np.empty(targets.shape)
    total = 0.0
    for e in range(len(histories)):
        span = slice(edges[e], edges[e + 1])
        signals = _begin(layout, inputs[span], histories[e])
        gram = np.zeros((size, size))
        total += simulate_with_loss(
            layout, theta, limits, signals, targets[span], loss, gram, len(theta), residuals[span]
        )
        for t in range(edges[e], edges[e + 1]):
            for o in range(layout[1]):
                channels[t, o] = signals[depth + t - edges[e], m + o]
        summed += gram
        for i in range(n_history):
            for j in range(size):
                own[e, i, j] = gram[len(theta) + i, j]
    return total, channels, residuals, summed, own


@compiled
def _unpack(integers: Ints, reals: Floats, index: Ints, k: int) -> Any:
    """Model k's source, depths, layout, offset, scale, weight, limits and theta. See `recursion.pack`."""
    ints = integers[index[k, 0] : index[k + 1, 0]]
    numbers = reals[index[k, 1] : index[k + 1, 1]]
    n = index[k, 5]
    limits = numbers[2 * n + 1 : 6 * n + 1].reshape(4, n)
    theta = numbers[6 * n + 1 :]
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
    runs, models, n = histories.shape
    length = U.shape[1]
    grams = np.zeros((runs, models, n + 1, n + 1))
    for k in range(models):
        source, _, layout, offset, scale, _, limits, theta = _unpack(integers, reals, index, k)
        m, depth, measured, order = layout[0], layout[7], layout[8], layout[9]
        size = order * layout[1]
        inputs = np.empty((length, m))
        targets = np.empty((length, measured))
        # No literals, for which the simulation would be compiled once more.
        loss = np.bool_(False), np.inf, np.ones((measured, 1)), np.zeros((0, measured)), np.int64(1)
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
            simulate_with_loss(
                layout, theta, limits, signals, targets, loss, gram, np.int64(0), np.empty(targets.shape)
            )
            for i in range(size + 1):
                for j in range(size + 1):
                    grams[b, k, i if i < size else n, j if j < size else n] = gram[i, j]
    return grams


@inlined
def _at_step(starts: Any, k: int, step: Any) -> Starts:
    return (
        starts[k, 0],
        starts[k, 1],
        starts[k, 2],
        starts[k, 3] + step * starts[k, 6],
        starts[k, 4],
        starts[k, 5],
    )


@compiled
def run_many(integers: Ints, reals: Floats, index: Ints, states: Floats, U: Floats, Y: Floats) -> None:
    """Advance packed models side by side, adding each one's weighted outputs into `Y`.

    `states` is updated in place. `recursion.pack` describes the packing. The models take each step together,
    so that their work overlaps in the processor, and all hidden units are activated in one loop.
    """
    models = len(index) - 1
    length = U.shape[1]
    chunk = max(min(length, CHUNK), 1)
    starts = np.zeros((models + 1, 7), np.uint64)
    for k in range(models):
        n = index[k, 5]
        layout = index[k, 0] + 2 * n
        starts[k, 0] = layout
        starts[k, 1] = index[k, 1] + 6 * n + 1
        starts[k, 2] = index[k, 1] + 2 * n + 1
        starts[k, 3] += index[k, 4] * n
        starts[k + 1, 3], starts[k + 1, 4] = starts[k, 3] + chunk * n, starts[k, 4] + index[k, 3]
        starts[k + 1, 5] = starts[k, 5] + integers[layout + 5]
        starts[k, 6] = n
    signals = np.empty(starts[-1, 3])
    features = np.empty(starts[-1, 4])
    units = np.empty(starts[-1, 5])
    for b in range(len(U)):
        for first in range(0, length, chunk):
            steps = min(chunk, length - first)
            for k in range(models):
                n = index[k, 5]
                sources = index[k, 0]
                offsets = index[k, 1]
                now = np.int64(starts[k, 3])
                at = index[k, 2]
                for c in range(n):
                    for back in range(integers[sources + n + c]):
                        signals[now - (back + 1) * n + c] = states[b, at]
                        at = at + 1
                for c in range(integers[sources + 2 * n]):
                    source = integers[sources + c]
                    offset = reals[offsets + c]
                    scale = reals[offsets + n + c]
                    for t in range(steps):
                        signals[now + t * n + c] = (U[b, first + t, source] - offset) / scale
            for step in range(np.uint64(steps)):
                for k in range(models):
                    _read(integers, reals, reals, signals, features, units, _at_step(starts, k, step))
                tanh_in_place(units)
                for k in range(models):
                    _write(integers, reals, reals, signals, features, units, _at_step(starts, k, step))
            for k in range(models):
                n = index[k, 5]
                sources = index[k, 0]
                offsets = index[k, 1]
                now = np.int64(starts[k, 3])
                at = index[k, 2]
                m = integers[sources + 2 * n]
                weight = reals[offsets + 2 * n]
                for c in range(m, m + integers[sources + 2 * n + 8]):
                    source = integers[sources + c]
                    offset = reals[offsets + c]
                    scale = reals[offsets + n + c]
                    for t in range(steps):
                        Y[b, first + t, source] += weight * (offset + scale * signals[now + t * n + c])
                for c in range(n):
                    for back in range(integers[sources + n + c]):
                        states[b, at] = signals[now + (steps - 1 - back) * n + c]
                        at = at + 1
