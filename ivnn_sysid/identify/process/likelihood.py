"""The exact likelihood of a process model, by a Kalman filter.

It is the product of each output's density given the past inputs and outputs. A controller that answers those
outputs does not change that density, so the likelihood holds in closed loop as in open loop.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...data.arrays import Floats, Ints
from ...data.experiments import Experiments
from ...numerics.compiling import compiled, inlined
from .input_noise import without_noise
from .prior import Shapes, weight_sizes

MANY = 1000  # measurements
LANES = 32  # models that are filtered side by side, in the processor's vector registers
TINY = 1e-30  # added to what fades, since subnormal numbers are very slow


@dataclass(frozen=True)
class WeightPosterior:
    """Given each model's shape, the posterior of its linear weights: `mean` + `noise` · `root` · N(0, I).

    `evidence` is the shape's log likelihood, with those weights and σ, the `noise`, integrated out.
    """

    evidence: Floats
    mean: Floats
    root: Floats
    noise: Floats


@dataclass(frozen=True)
class Likelihood:
    """Of standardised `data` with one output. The `direct` inputs may act within the sample."""

    data: Experiments
    direct: Ints

    @property
    def count(self) -> int:
        """The measurements, less the one that fixes each experiment's first state."""
        return max(int(np.count_nonzero(~np.isnan(self.data.Y))) - len(self.data.lengths), 1)

    @property
    def tempering(self) -> float:
        """The power β of the likelihood, which falls from 1 to ½ as the measurements pass `MANY`.

        No real plant is in the family, and a long log would make the posterior sure of the nearest wrong one.
        """
        return (MANY + self.count / 2) / (MANY + self.count)

    @cached_property
    def _inputs(self) -> Floats:
        """(2, inputs, rows): as logged, and without their noise."""
        return np.ascontiguousarray([self.data.U.T, without_noise(self.data).T])

    def regression(self, shapes: Shapes) -> WeightPosterior:
        """With the whitened regressors X and output y, and the prior's deviations S, let H = S X'X S + I.

        Then, under Jeffreys' prior on σ, for n measurements whose innovations have the variances σ² s[t],

            evidence = −½ (log det H + β Σ log s[t] + β n log(y'y − y'X S H⁻¹ S X'y))

        β is the `tempering`. It weakens the data, and not the price log det H of weights that they pin down.
        """
        sizes = weight_sizes(shapes, len(self.direct))
        gram, log_variances, _ = self._filter(shapes, np.zeros((0, len(shapes))))
        sound = np.isfinite(gram).all(axis=(1, 2)) & np.isfinite(log_variances)
        gram = np.where(sound[:, None, None], gram, 1.0)
        identity = np.eye(sizes.shape[1])
        hessian = gram[:, :-1, :-1] * sizes[:, :, None] * sizes[:, None] * (1 + 1e-12 * identity) + identity
        whitening = np.linalg.inv(np.linalg.cholesky(hessian))
        explained = whitening @ (gram[:, :-1, -1] * sizes)[..., None]
        left = np.maximum(gram[:, -1, -1] - np.sum(explained**2, axis=(1, 2)), 1e-12 * gram[:, -1, -1] + TINY)
        log_determinant = -2 * np.log(np.diagonal(whitening, axis1=1, axis2=2)).sum(axis=1)
        evidence = -0.5 * (log_determinant + self.tempering * (log_variances + self.count * np.log(left)))
        root = sizes[:, :, None] * whitening.mT
        return WeightPosterior(
            np.where(sound, evidence, -1e300), (root @ explained)[..., 0], root, np.sqrt(left / self.count)
        )

    def innovations(self, shapes: Shapes, weights: Floats) -> Floats:
        """The errors (rows, models) one step ahead; NaN where there is no measurement.

        Where the filter knows less, as after a gap, they are scaled down to the usual variance.
        """
        errors, variances = self._filter(shapes, weights.T)[2]
        measured = ~np.isnan(self.data.Y)
        usual = np.median(variances[measured[:, 0]], axis=0)
        return np.where(measured, errors * np.sqrt(usual / variances), np.nan)

    def _filter(self, shapes: Shapes, weights: Floats) -> tuple[Floats, Floats, Floats]:
        """The Gram matrices of the whitened [X y], Σ log s[t], and with `weights`, the innovations and s."""
        data = self.data
        count = len(shapes)
        loads = shapes.white_load, shapes.slow_load, shapes.load_pole, shapes.start_load
        shared = np.array([shapes.pole, *loads, shapes.first_size])
        inputs = np.array(
            [
                shapes.delay,
                *shapes.lags,
                *shapes.resonance,
                shapes.bend,
                *shapes.dead_zone,
                shapes.noisy,
                shapes.slow_pole,
            ]
        )
        U = self._inputs
        y = np.ascontiguousarray(data.Y[:, 0])
        parts = []
        for first in range(0, count, LANES):
            lanes = np.minimum(np.arange(first, first + LANES), count - 1)
            batch = (
                np.ascontiguousarray(each[..., lanes]) for each in (shared, inputs, shapes.before, weights)
            )
            parts.append(_filter(*batch, U, y, data.edges, self.direct))
        gram, log_variances, steps = (
            np.concatenate(each, axis=-1)[..., :count] for each in zip(*parts, strict=True)
        )
        return gram.transpose(2, 0, 1), log_variances, steps


@inlined
def _curved(u: float, bend: float, low: float, high: float) -> float:
    """As `Shapes.curved`."""
    return u + bend * u * u - min(max(u, low), high)


@compiled
def _filter(
    shared: Floats,
    inputs: Floats,
    befores: Floats,
    weights: Floats,
    U: Floats,
    y: Floats,
    edges: Ints,
    direct: Ints,
) -> tuple[Floats, Floats, Floats]:
    """The filter is linear, so each regressor and the output pass through it as a series of their own.

    Series j has the predicted states `x[j]` and `load[j]`, and all share one covariance. The last axis of
    every array is the models'.
    """
    m = U.shape[1]
    n = 3 * m + len(direct) + 3
    constant, square, output = n - 3, n - 2, n - 1
    pole = shared[0]
    white = shared[1]
    slow = shared[2]
    colour = shared[3]
    start = shared[4]
    first_size = shared[5]
    delay = inputs[0]
    second = inputs[1]
    third = inputs[2]
    a1 = inputs[3]
    a2 = inputs[4]
    bend = inputs[5]
    low = inputs[6]
    high = inputs[7]
    noisy = inputs[8].astype(np.int64)
    slow_pole = inputs[9]
    gram, log_variances = np.zeros((n, n, LANES)), np.zeros(LANES)
    steps = np.ones((2, len(y) if len(weights) else 0, LANES))
    x = np.zeros((n, LANES))
    load = np.zeros((n, LANES))
    errors = np.zeros((n, LANES))
    push = np.zeros((n, LANES))
    pxx = np.zeros(LANES)
    pxl = np.zeros(LANES)
    pll = np.zeros(LANES)
    precision = np.zeros(LANES)
    unknown = np.zeros(LANES)
    dead = np.zeros(LANES)
    fading = np.zeros(LANES)
    product = np.ones(LANES)
    lagged, older = np.zeros((5, m, LANES)), np.zeros((m, LANES))
    newer, now = np.zeros(LANES), np.zeros(LANES)
    whole = delay.astype(np.int64)
    part = delay % 1
    for k in range(LANES):
        push[constant, k] = 1.0
        for i in range(m):
            dead[k] = max(dead[k], delay[i, k])
            fading[k] = max(fading[k], second[i, k] ** 2, a2[i, k])

    for experiment in range(len(edges) - 1):
        first = edges[experiment]
        stop = edges[experiment + 1]
        last_output = 0.0
        before = befores[experiment]
        for k in range(LANES):
            pxx[k] = first_size[k] ** 2
            pxl[k] = 0.0
            pll[k] = slow[k] ** 2
            unknown[k] = start[k] ** 2
            for j in range(n):
                x[j, k] = load[j, k] = 0.0
            for i in range(m):
                older[i, k] = _curved(before[i, k], bend[i, k], low[i, k], high[i, k])
                for stage in range(5):
                    lagged[stage, i, k] = older[i, k]
            if first_size[k] == 0:  # the steady state, with the variance that the load gives it
                p, r = pole[k], colour[k]
                for i in range(m):
                    x[3 * i, k] = lagged[0, i, k] / (1 - p)
                x[constant, k] = 1 / (1 - p)
                x[square, k] = 0.0 if np.isnan(y[first]) else y[first] ** 2 / (1 - p)
                pxl[k] = r * slow[k] ** 2 / (1 - p * r)
                pxx[k] = (white[k] ** 2 + slow[k] ** 2 + 2 * p * pxl[k]) / (1 - p * p)

        for t in range(first, stop):
            if not np.isnan(y[t]):
                last_output = y[t]
                for k in range(LANES):
                    precision[k] = 1 / (pxx[k] + 1)
                    product[k] *= pxx[k] + 1
                    pll[k] -= pxl[k] * pxl[k] * precision[k]
                    pxx[k] *= precision[k]  # With a noise of variance 1, these are also the filter's gains.
                    pxl[k] *= precision[k]
                for j in range(n):
                    # A regressor's effect is a part of the output, so its own measurement is minus that.
                    seen = (
                        y[t] if j == output else -U[0, direct[j - 3 * m], t] if 3 * m <= j < constant else 0.0
                    )
                    for k in range(LANES):
                        error = seen - x[j, k]
                        errors[j, k] = error
                        x[j, k] += pxx[k] * error
                        load[j, k] += pxl[k] * error
                    for other in range(j + 1):
                        for k in range(LANES):
                            gram[j, other, k] += errors[j, k] * errors[other, k] * precision[k]
                if len(weights):
                    for k in range(LANES):
                        steps[0, t, k] = errors[output, k]
                        steps[1, t, k] = 1 / precision[k]
                        for j in range(output):
                            steps[0, t, k] += weights[j, k] * errors[j, k]
            if t % 16 == 0:  # one logarithm for many rows
                for k in range(LANES):
                    log_variances[k] += np.log(product[k])
                    product[k] = 1.0

            for i in range(m):
                for k in range(LANES):
                    row = t - whole[i, k]
                    newer[k] = U[noisy[i, k], i, row] if row >= first else before[i, k]
                for k in range(LANES):
                    now[k] = _curved(newer[k], bend[i, k], low[i, k], high[i, k])
                for k in range(LANES):
                    now[k], older[i, k] = now[k] + part[i, k] * (older[i, k] - now[k]), now[k]
                for k in range(LANES):
                    once = now[k] + second[i, k] * (lagged[0, i, k] - now[k]) + TINY
                    twice = once + third[i, k] * (lagged[1, i, k] - once)
                    w1, w2 = lagged[2, i, k], lagged[3, i, k]
                    w = twice + a1[i, k] * (twice - w1) + a2[i, k] * (twice - w2)
                    lagged[0, i, k], lagged[1, i, k], lagged[2, i, k], lagged[3, i, k] = once, twice, w, w1
                for k in range(LANES):
                    w, w1 = lagged[2, i, k], lagged[3, i, k]
                    change = w - w1
                    second_change = change - push[3 * i + 1, k] * (t > first)
                    late = slow_pole[i, k] * (lagged[4, i, k] - w)
                    lagged[4, i, k] = w + late
                    push[3 * i + 2, k] = second_change if a2[i, k] > 0 else late
                    push[3 * i, k], push[3 * i + 1, k] = w, change
            for k in range(LANES):
                push[square, k] = last_output * last_output
            for j in range(n):
                for k in range(LANES):
                    x[j, k] = pole[k] * x[j, k] + load[j, k] + push[j, k] + TINY
                    load[j, k] *= colour[k]
            for k in range(LANES):
                unknown[k] = unknown[k] * (1.0 if t - first < dead[k] else fading[k]) + TINY
                p, r = pole[k], colour[k]
                pxx[k] = p * p * pxx[k] + 2 * p * pxl[k] + pll[k] + white[k] ** 2 + unknown[k]
                pxl[k] = r * (p * pxl[k] + pll[k])
                pll[k] = r * r * pll[k] + slow[k] ** 2 * (1 - r * r)

    for k in range(LANES):
        log_variances[k] += np.log(product[k])
        for j in range(n):
            for other in range(j):
                # The regressors' series hold minus their effects.
                gram[j, other, k] *= -1.0 if j == output else 1.0
                gram[other, j, k] = gram[j, other, k]
    return gram, log_variances, steps
