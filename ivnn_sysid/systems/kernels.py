"""The compiled recursion that all built-in NARX models share, with its Jacobian.

A model has `m` input channels and `p` state channels; the first `measured` state channels are outputs
and the rest are hidden. With z the lagged channels, one step is

    channels[t] = A @ [1, z, products of z, tanh(W @ [z[:seen], 1])].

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

# `Structure.layout` begins with these sizes. Then come each lagged value's channel, each one's lag, and
# `DEGREE` factors for each product, padded with −1.
HEADER = 10
N_INPUTS, N_CHANNELS, N_LAGGED, N_PRODUCTS, DEGREE, HIDDEN, SEEN, DEPTH, N_OUTPUTS, ORDER = range(HEADER)
# The rows of `limits`.
FACTOR_LOW, FACTOR_HIGH, CHANNEL_LOW, CHANNEL_HIGH = range(4)
FACTOR_RANGE = slice(FACTOR_LOW, FACTOR_HIGH + 1)
CHANNEL_RANGE = slice(CHANNEL_LOW, CHANNEL_HIGH + 1)
# The columns of the index of `recursion.pack`. A model's width is m + p.
INTEGERS_AT, REALS_AT, STATES_AT, N_FEATURES, HISTORY_ROWS, WIDTH = range(6)
# Where a model's layout, theta, limits, present row of signals, features and units begin in flat arrays.
Starts = tuple[Any, Any, Any, Any, Any, Any]
# The columns of a table of those in `run_many`, and the length of a row of the model's signals.
LAYOUT_AT, THETA_AT, LIMITS_AT, NOW_AT, FEATURES_AT, UNITS_AT, STRIDE = range(7)

NOISE_ORDER = 2  # of each half of the ARMA filter that may whiten an output's errors
# That filter's memory: the errors and the innovations of one and of two rows before.
ERROR_1, ERROR_2, INNOVATION_1, INNOVATION_2 = range(2 * NOISE_ORDER)

ROWS_A_PRODUCT = 128  # Jacobian rows gathered for one BLAS call; they stay in cache
NEGLIGIBLE = 1e-60  # a start's fading influence would turn subnormal, which is very slow
FLUSH_EVERY = 32  # rows, after which derivatives below that are set to zero
CHUNK = 64  # rows that a run keeps at once

Loss = tuple[
    bool,  # open loop: measurements replace the fed-back outputs
    float,  # the scale of the pseudo-Huber loss
    Floats,  # (outputs, gaps): the weight of a first error, and then of one 1, 2, ... rows after the last
    Floats,  # (hidden states or none, outputs): an observer's gain
    int,  # how many rows of J are sketched as one
]


@inlined
def _sizes(layout: Ints, layout_at: Any, first: int) -> Any:
    """Four sizes of the header, from `first` on. Unsigned, which spares each index the check for a sign."""
    at = layout_at + np.uint64(first)
    one = np.uint64(1)
    return (
        np.uint64(layout[at]), np.uint64(layout[at + one]), np.uint64(layout[at + one + one]),
        np.uint64(layout[at + one + one + one]),
    )  # fmt: skip


@inlined
def _read(layout: Ints, theta: Floats, limits: Floats, signals: Floats, features: Floats, units: Floats,
          starts: Starts) -> None:  # fmt: skip
    """The first half of a step: the lagged channels, their products, and each hidden unit's sum."""
    layout_at, at, limits_at, now, features_at, units_at = starts
    m, p, lagged, products = _sizes(layout, layout_at, N_INPUTS)
    degree, hidden, seen, _ = _sizes(layout, layout_at, DEGREE)
    channels_at = layout_at + np.uint64(HEADER)
    one = np.uint64(1)
    features[features_at] = 1.0
    for r in range(lagged):
        lag = np.uint64(layout[channels_at + lagged + r])
        cell = now - lag * (m + p) + np.uint64(layout[channels_at + r])
        features[features_at + one + r] = signals[cell]
    for k in range(products):
        value = 1.0
        for d in range(degree):
            factor = layout[channels_at + lagged + lagged + k * degree + d]
            if factor >= 0:
                low = limits_at + np.uint64(layout[channels_at + np.uint64(factor)])
                unclipped = features[features_at + one + np.uint64(factor)]
                value *= min(max(unclipped, limits[low]), limits[low + m + p])
        features[features_at + one + lagged + k] = value
    at += p * (one + lagged + products + hidden)  # past A, to W
    for h in range(hidden):
        total = theta[at + seen]
        for i in range(seen):
            total += theta[at + i] * features[features_at + one + i]
        units[units_at + h] = total
        at = at + seen + one


@inlined
def _write(layout: Ints, theta: Floats, limits: Floats, signals: Floats, features: Floats, units: Floats,
           starts: Starts) -> None:  # fmt: skip
    """The second half: the state channels, from the features and the activated `units`."""
    layout_at, at, limits_at, now, features_at, units_at = starts
    m, p, lagged, products = _sizes(layout, layout_at, N_INPUTS)
    _, hidden, _, _ = _sizes(layout, layout_at, DEGREE)
    plain = np.uint64(1) + lagged + products
    for h in range(hidden):
        features[features_at + plain + h] = units[units_at + h]
    for c in range(m, m + p):
        total = 0.0
        low = limits_at + np.uint64(CHANNEL_LOW) * (m + p) + c
        for i in range(plain + hidden):
            total += theta[at + i] * features[features_at + i]
        least = limits[low]
        most = limits[low + m + p]
        at = at + plain + hidden
        signals[now + c] = least if total < least else most if total > most else total


@inlined
def _differentiate(layout: Ints, theta: Floats, limits: Floats, features: Floats, slopes: Floats,
                   gains: Floats) -> None:  # fmt: skip
    """One step's derivatives of each channel: by z into `slopes`, and by each unit's sum into `gains`."""
    p, lagged, products = layout[N_CHANNELS], layout[N_LAGGED], layout[N_PRODUCTS]
    degree, hidden, seen = layout[DEGREE], layout[HIDDEN], layout[SEEN]
    width = 1 + lagged + products + hidden
    factors = HEADER + 2 * lagged
    for o in range(p):
        for r in range(lagged):
            slopes[o, r] = theta[o * width + 1 + r]
        for k in range(products):
            for d in range(degree):
                r = layout[factors + k * degree + d]
                if r < 0:
                    continue
                channel = layout[HEADER + r]
                if limits[FACTOR_LOW, channel] < features[1 + r] < limits[FACTOR_HIGH, channel]:
                    value = theta[o * width + 1 + lagged + k]
                    for other in range(degree):
                        s = layout[factors + k * degree + other]
                        if other != d and s >= 0:
                            c = layout[HEADER + s]
                            value *= min(max(features[1 + s], limits[FACTOR_LOW, c]), limits[FACTOR_HIGH, c])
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
    """The chain rule through one step: d channel = its own terms + Σ over the fed-back z of slope · dz.

    `sensitivity` is a ring buffer of the last order + 1 steps, in which row slot * p + o is for channel o.
    """
    m = layout[N_INPUTS]
    p = layout[N_CHANNELS]
    lagged = layout[N_LAGGED]
    hidden = layout[HIDDEN]
    seen = layout[SEEN]
    ring = layout[ORDER] + 1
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
    # Four fed-back values in one pass over each row, since memory traffic is what limits this loop. Their
    # rows of `sensitivity` are first to fourth, and their columns of `slopes` r1 to r4.
    first = second = third = fourth = np.uint64(0)
    r1 = r2 = r3 = r4 = waiting = 0
    for r in range(lagged + 1):
        if r < lagged and layout[HEADER + r] >= m:
            earlier = slot - layout[HEADER + lagged + r]
            source = np.uint64((earlier + ring * (earlier < 0)) * p + layout[HEADER + r] - m)
            first, second, third, fourth = source, first, second, third
            r1, r2, r3, r4 = r, r1, r2, r3
            waiting += 1
        if waiting == 4 or (waiting and r == lagged):
            if waiting < 4:  # The spare places repeat the first row, with a slope of 0.
                second = second if waiting > 1 else first
                third = third if waiting > 2 else first
                fourth = first
            for o in range(p):
                row = np.uint64(slot * p + o)
                a = slopes[o, r1]
                b = slopes[o, r2] * (waiting > 1)
                c = slopes[o, r3] * (waiting > 2)
                d = slopes[o, r4] * (waiting > 3)
                for j in range(n):
                    sensitivity[row, j] += (
                        a * sensitivity[first, j] + b * sensitivity[second, j]
                        + c * sensitivity[third, j] + d * sensitivity[fourth, j]
                    )  # fmt: skip
            waiting = 0


@inlined
def _whiten(theta: Floats, at: int, past: Floats, o: int, row: Floats, gap_weight: float) -> None:
    """Turn `row`, an error's derivatives and then the error, into the same for its innovation:

        ε[t] = e[t] − (a₁ e[t − 1] + a₂ e[t − 2] + c₁ ε[t − 1] + c₂ ε[t − 2])

    `past[o]` holds those four rows, and their coefficients are `theta[at:]`. With a `gap_weight` of 0 the
    error is missing, and its prediction stands in for it.
    """
    n = len(row) - 1
    coefficients = (theta[at], theta[at + 1], theta[at + 2], theta[at + 3])
    values = past[o, ERROR_1, n], past[o, ERROR_2, n], past[o, INNOVATION_1, n], past[o, INNOVATION_2, n]
    for j in range(n + 1):
        last_error, last_innovation = past[o, ERROR_1, j], past[o, INNOVATION_1, j]
        expected = (
            coefficients[0] * last_error + coefficients[1] * past[o, ERROR_2, j]
            + coefficients[2] * last_innovation + coefficients[3] * past[o, INNOVATION_2, j]
        )  # fmt: skip
        expected = expected if abs(expected) > NEGLIGIBLE else 0.0
        past[o, ERROR_1, j] = row[j] if gap_weight else expected
        row[j] -= expected
        past[o, ERROR_2, j] = last_error
        past[o, INNOVATION_1, j] = gap_weight * gap_weight * row[j]
        past[o, INNOVATION_2, j] = last_innovation
    for k in range(2 * NOISE_ORDER if n else 0):  # the derivatives by the four coefficients themselves
        row[at + k] += values[k]
        past[o, INNOVATION_1, at + k] += gap_weight * gap_weight * values[k]
        past[o, ERROR_1, at + k] -= 0.0 if gap_weight else values[k]


@compiled
def simulate_with_loss(layout: Ints, theta: Floats, limits: Floats, signals: Floats, targets: Floats,
                       loss: Loss, gram: Floats, n_theta: int, residuals: Floats) -> float:  # fmt: skip
    """Simulate one experiment in place, and return its loss. `residuals` gets the errors that it counts.

    The loss is the pseudo-Huber Σ 2 e² / (1 + √(1 + (e / scale)²)), which is Σ e² for an infinite scale.
    If `theta` goes on past the model's weights, the rest is each output's noise filter.
    Unless `gram` is empty, it is filled with [J e]'[J e], where J is the Jacobian by the first `n_theta`
    weights (all or none) and then by the initial history. J'J takes most of the time, so it may come from a
    sketch: sums of rows with random signs. That does not move the minimum, since J'e is exact.
    """
    m = layout[N_INPUTS]
    p = layout[N_CHANNELS]
    lagged = layout[N_LAGGED]
    depth = layout[DEPTH]
    measured = layout[N_OUTPUTS]
    order = layout[ORDER]
    open_loop, huber_scale, gap_weights, observer, sketch = loss
    n = max(len(gram) - 1, 0)
    ring = order + 1
    features = np.empty(1 + lagged + layout[N_PRODUCTS] + layout[HIDDEN])
    slopes = np.empty((p, lagged))
    gains = np.empty((p, layout[HIDDEN]))
    n_weights = p * len(features)
    n_weights += layout[HIDDEN] * (layout[SEEN] + 1)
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
    gap = np.zeros(measured, np.int64)  # rows since each output's last measurement; 0 before its first
    total = 0.0
    flat = signals.reshape(signals.size)
    flat_limits = limits.reshape(limits.size)
    units = np.empty(layout[HIDDEN])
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
                unclipped = limits[CHANNEL_LOW, m + o] < signals[t, m + o] < limits[CHANNEL_HIGH, m + o]
                for j in range(n if t % FLUSH_EVERY < ring or not unclipped else 0):
                    value = sensitivity[slot * p + o, j]
                    sensitivity[slot * p + o, j] = value if unclipped and abs(value) > NEGLIGIBLE else 0.0
        for o in range(measured):
            output_row = np.uint64(slot * p + o)
            known = not math.isnan(targets[t - depth, o])
            error = targets[t - depth, o] - signals[t, m + o] if known else 0.0
            gap_weight = gap_weights[o, min(gap[o], gap_weights.shape[1] - 1)] if known else 0.0
            gap[o] = 1 if known else gap[o] + (gap[o] > 0)
            for j in range(n):
                row[j] = sensitivity[output_row, j]
            row[n] = error
            if len(theta) > n_weights:
                _whiten(theta, n_weights + 2 * NOISE_ORDER * o, past, o, row, gap_weight)
            residual = gap_weight * row[n]
            residuals[t - depth, o] = residual if known else np.nan
            if not known:
                continue
            huber = math.sqrt(1.0 + (residual / huber_scale) ** 2)
            total += 2.0 * residual * residual / (1.0 + huber)
            if n:
                weight = gap_weight / math.sqrt(huber)
                random = random * 48271 % 2147483647  # Park and Miller's generator
                signed = weight if random & 1024 else -weight
                gradient_weight = weight * weight * row[n]
                for j in range(n + 1):
                    rows[used, j] += signed * row[j]
                    gradient[j] += gradient_weight * row[j]
                # The first rows stay apart, since few others tell of the initial history.
                summed = summed + 1 if summed + 1 < sketch and t - depth > ROWS_A_PRODUCT // 2 else 0
                used += not summed
                if used == len(rows):
                    gram += np.dot(rows.T, rows)
                    rows[:] = 0.0
                    used = 0
            for s in range(len(observer)):
                gain = observer[s, o]
                state_row = np.uint64(slot * p + measured + s)
                signals[t, m + measured + s] += gain * error
                for j in range(n):
                    sensitivity[state_row, j] -= gain * sensitivity[output_row, j]
            if open_loop:
                signals[t, m + o] = targets[t - depth, o]
                for j in range(n):
                    sensitivity[output_row, j] = 0.0
    if n:
        gram += np.dot(rows[: used + 1].T, rows[: used + 1])
        for j in range(n + 1):
            gram[j, n] = gram[n, j] = gradient[j]
    return total


@compiled
def _begin(layout: Ints, inputs: Floats, history: Floats) -> Floats:
    """Signals for a run from `history` (newest first); earlier inputs are taken to equal the first."""
    m, p, depth, order = layout[N_INPUTS], layout[N_CHANNELS], layout[DEPTH], layout[ORDER]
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
    m, depth, n_history = layout[N_INPUTS], layout[DEPTH], histories.shape[1]
    size = len(theta) + n_history + 1 if linearise else 0
    summed = np.zeros((size, size))
    history_rows = np.zeros((len(histories), n_history, size))
    channels = np.empty((len(inputs), layout[N_CHANNELS]))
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
            for o in range(layout[N_CHANNELS]):
                channels[t, o] = signals[depth + t - edges[e], m + o]
        summed += gram
        for i in range(n_history):
            for j in range(size):
                history_rows[e, i, j] = gram[len(theta) + i, j]
    return total, channels, residuals, summed, history_rows


@compiled
def _unpack(integers: Ints, reals: Floats, index: Ints, k: int) -> Any:
    """What a start needs of model k. `recursion.pack` describes the packing."""
    ints = integers[index[k, INTEGERS_AT] : index[k + 1, INTEGERS_AT]]
    numbers = reals[index[k, REALS_AT] : index[k + 1, REALS_AT]]
    n = index[k, WIDTH]
    source = ints[:n]
    layout = ints[2 * n :]
    offset = numbers[:n]
    scale = numbers[n : 2 * n]
    limits = numbers[2 * n + 1 : 6 * n + 1].reshape(4, n)
    theta = numbers[6 * n + 1 :]
    return source, layout, offset, scale, limits, theta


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
        source, layout, offset, scale, limits, theta = _unpack(integers, reals, index, k)
        m, depth, measured, order = layout[N_INPUTS], layout[DEPTH], layout[N_OUTPUTS], layout[ORDER]
        size = order * layout[N_CHANNELS]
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
    """Model k's `Starts` at a `step` of the chunk."""
    return (
        starts[k, LAYOUT_AT],
        starts[k, THETA_AT],
        starts[k, LIMITS_AT],
        starts[k, NOW_AT] + step * starts[k, STRIDE],
        starts[k, FEATURES_AT],
        starts[k, UNITS_AT],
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
    starts = np.zeros((models + 1, STRIDE + 1), np.uint64)
    for k in range(models):
        n = index[k, WIDTH]
        layout = index[k, INTEGERS_AT] + 2 * n
        starts[k, LAYOUT_AT] = layout
        starts[k, THETA_AT] = index[k, REALS_AT] + 6 * n + 1
        starts[k, LIMITS_AT] = index[k, REALS_AT] + 2 * n + 1
        starts[k, NOW_AT] += index[k, HISTORY_ROWS] * n
        starts[k + 1, NOW_AT] = starts[k, NOW_AT] + chunk * n
        starts[k + 1, FEATURES_AT] = starts[k, FEATURES_AT] + index[k, N_FEATURES]
        starts[k + 1, UNITS_AT] = starts[k, UNITS_AT] + integers[layout + HIDDEN]
        starts[k, STRIDE] = n
    signals = np.empty(starts[-1, NOW_AT])
    features = np.empty(starts[-1, FEATURES_AT])
    units = np.empty(starts[-1, UNITS_AT])
    for b in range(len(U)):
        for first in range(0, length, chunk):
            steps = min(chunk, length - first)
            for k in range(models):  # Load the states and the standardised inputs.
                n = index[k, WIDTH]
                sources = index[k, INTEGERS_AT]
                offsets = index[k, REALS_AT]
                now = np.int64(starts[k, NOW_AT])
                at = index[k, STATES_AT]
                for c in range(n):
                    for back in range(integers[sources + n + c]):
                        signals[now - (back + 1) * n + c] = states[b, at]
                        at += 1
                for c in range(integers[sources + 2 * n + N_INPUTS]):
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
            for k in range(models):  # Add up the outputs, and store the states.
                n = index[k, WIDTH]
                sources = index[k, INTEGERS_AT]
                offsets = index[k, REALS_AT]
                now = np.int64(starts[k, NOW_AT])
                at = index[k, STATES_AT]
                m = integers[sources + 2 * n + N_INPUTS]
                weight = reals[offsets + 2 * n]
                for c in range(m, m + integers[sources + 2 * n + N_OUTPUTS]):
                    source = integers[sources + c]
                    offset = reals[offsets + c]
                    scale = reals[offsets + n + c]
                    for t in range(steps):
                        Y[b, first + t, source] += weight * (offset + scale * signals[now + t * n + c])
                for c in range(n):
                    for back in range(integers[sources + n + c]):
                        states[b, at] = signals[now + (steps - 1 - back) * n + c]
                        at += 1
