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
from .prior import WEIGHTS_AN_INPUT, Shapes, weight_sizes

MANY = 1000  # measurements
LANES = 32  # models that are filtered side by side, in the processor's vector registers
TINY = 1e-30  # added to what fades, since subnormal numbers are very slow
LOG_EVERY = 16  # rows whose variances are multiplied, to share one logarithm

# The rows of the filter's arguments: those that a model's inputs share, and those of each input.
POLE, WHITE_LOAD, SLOW_LOAD, LOAD_POLE, START_LOAD, FIRST_SIZE, HELD_SIZE = range(7)
DELAY, SECOND_POLE, THIRD_POLE, A1, A2, BEND, ZONE_LOW, ZONE_HIGH, NOISY, SLOW_POLE = range(10)
# The states of an input's path: behind one lag, behind two, w[t], w[t − 1], and w's slow lag.
ONCE, TWICE, W_NOW, W_BEFORE, W_SLOW = range(5)
PATH_STATES = 5
B0, B1, B2 = range(WEIGHTS_AN_INPUT)
ERROR, VARIANCE = range(2)  # the rows of the innovations that the filter returns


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

        β is the `tempering`. It weakens the data, but not log det H, which is the penalty for complexity.
        """
        sizes = weight_sizes(shapes, len(self.direct))
        gram, log_variances, _ = self._filter(shapes, np.zeros((0, len(shapes))))
        finite = np.isfinite(gram).all(axis=(1, 2)) & np.isfinite(log_variances)
        gram = np.where(finite[:, None, None], gram, 1.0)
        identity = np.eye(sizes.shape[1])
        hessian = gram[:, :-1, :-1] * sizes[:, :, None] * sizes[:, None] * (1 + 1e-12 * identity) + identity
        whitening = np.linalg.inv(np.linalg.cholesky(hessian))
        explained = whitening @ (gram[:, :-1, -1] * sizes)[..., None]
        total = gram[:, -1, -1]
        unexplained = np.maximum(total - np.sum(explained**2, axis=(1, 2)), 1e-12 * total + TINY)
        log_determinant = -2 * np.log(np.diagonal(whitening, axis1=1, axis2=2)).sum(axis=1)
        deviance = log_variances + self.count * np.log(unexplained)
        evidence = -0.5 * (log_determinant + self.tempering * deviance)
        root = sizes[:, :, None] * whitening.mT
        return WeightPosterior(
            evidence=np.where(finite, evidence, -1e300),
            mean=(root @ explained)[..., 0],
            root=root,
            noise=np.sqrt(unexplained / self.count),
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
        # In the order of POLE to HELD_SIZE, and of DELAY to SLOW_POLE.
        loads = shapes.white_load, shapes.slow_load, shapes.load_pole, shapes.start_load
        shared = np.array([shapes.pole, *loads, shapes.first_size, shapes.held_size])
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
        by_model = shared, inputs, shapes.before, weights
        U = self._inputs
        y = np.ascontiguousarray(data.Y[:, 0])
        parts = []
        for first in range(0, count, LANES):
            lanes = np.minimum(np.arange(first, first + LANES), count - 1)  # the last model fills a batch up
            batch = [np.ascontiguousarray(values[..., lanes]) for values in by_model]
            parts.append(_filter(*batch, U, y, data.edges, self.direct))
        joined = [np.concatenate(results, axis=-1)[..., :count] for results in zip(*parts, strict=True)]
        gram, log_variances, innovations = joined
        return gram.transpose(2, 0, 1), log_variances, innovations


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
    """Each regressor and the output pass through the Kalman filter as a series of their own.

    The filter is linear, so the innovation for any weights is a weighted sum of theirs. Series j has the
    predicted states `x[j]`, `load[j]` and `held[j]`, and `drive[j]` enters its x. All share one covariance,
    in units of σ², whose entries are pxx, pxl, pxh and so on. The last axis of every array is the models', k.

    `held` is what the slowest of the inputs' lags still holds from before the log. It fades with that lag.
    """
    m = U.shape[1]
    first_direct = WEIGHTS_AN_INPUT * m
    n = first_direct + len(direct) + 3
    constant, square, output = n - 3, n - 2, n - 1
    pole = shared[POLE]
    white_load = shared[WHITE_LOAD]
    slow_load = shared[SLOW_LOAD]
    load_pole = shared[LOAD_POLE]
    start_load = shared[START_LOAD]
    first_size = shared[FIRST_SIZE]
    held_size = shared[HELD_SIZE]
    delay = inputs[DELAY]
    second_pole = inputs[SECOND_POLE]
    third_pole = inputs[THIRD_POLE]
    a1 = inputs[A1]
    a2 = inputs[A2]
    bend = inputs[BEND]
    low = inputs[ZONE_LOW]
    high = inputs[ZONE_HIGH]
    noisy = inputs[NOISY].astype(np.int64)
    slow_pole = inputs[SLOW_POLE]

    gram = np.zeros((n, n, LANES))
    log_variances = np.zeros(LANES)
    innovations = np.ones((2, len(y) if len(weights) else 0, LANES))
    x = np.zeros((n, LANES))
    load = np.zeros((n, LANES))
    held = np.zeros((n, LANES))
    errors = np.zeros((n, LANES))
    drive = np.zeros((n, LANES))
    pxx = np.zeros(LANES)
    pxl = np.zeros(LANES)
    pll = np.zeros(LANES)
    pxh = np.zeros(LANES)
    plh = np.zeros(LANES)
    phh = np.zeros(LANES)
    precision = np.zeros(LANES)
    held_pole = np.zeros(LANES)
    # What else is left of inputs from before the log is more load. It lasts for the dead time, and decays.
    start_variance = np.zeros(LANES)
    longest_delay = np.zeros(LANES)
    start_decay = np.zeros(LANES)
    variance_product = np.ones(LANES)
    path = np.zeros((PATH_STATES, m, LANES))
    older = np.zeros((m, LANES))  # a fractional dead time interpolates between the older input and the newer
    newer = np.zeros(LANES)
    now = np.zeros(LANES)
    whole_delay = delay.astype(np.int64)
    fraction = delay % 1
    for k in range(LANES):
        drive[constant, k] = 1.0
        for i in range(m):
            longest_delay[k] = max(longest_delay[k], delay[i, k])
            quicker_pole = max(min(second_pole[i, k], held_pole[k]), third_pole[i, k])
            start_decay[k] = max(start_decay[k], quicker_pole**2, a2[i, k])
            held_pole[k] = max(held_pole[k], second_pole[i, k])

    for experiment in range(len(edges) - 1):
        first = edges[experiment]
        stop = edges[experiment + 1]
        last_output = 0.0
        before = befores[experiment]
        for k in range(LANES):
            pxx[k] = first_size[k] ** 2
            pxl[k] = pxh[k] = plh[k] = 0.0
            phh[k] = held_size[k] ** 2
            pll[k] = slow_load[k] ** 2
            start_variance[k] = start_load[k] ** 2
            for j in range(n):
                x[j, k] = load[j, k] = held[j, k] = 0.0
            for i in range(m):
                older[i, k] = _curved(before[i, k], bend[i, k], low[i, k], high[i, k])
                for stage in range(PATH_STATES):
                    path[stage, i, k] = older[i, k]
            if first_size[k] == 0:  # the steady state, with the variance that the load gives it
                p, r = pole[k], load_pole[k]
                for i in range(m):
                    x[WEIGHTS_AN_INPUT * i + B0, k] = path[ONCE, i, k] / (1 - p)
                x[constant, k] = 1 / (1 - p)
                x[square, k] = 0.0 if np.isnan(y[first]) else y[first] ** 2 / (1 - p)
                pxl[k] = r * slow_load[k] ** 2 / (1 - p * r)
                pxx[k] = (white_load[k] ** 2 + slow_load[k] ** 2 + 2 * p * pxl[k]) / (1 - p * p)

        for t in range(first, stop):
            if not np.isnan(y[t]):  # the measurement update
                last_output = y[t]
                for k in range(LANES):
                    precision[k] = 1 / (pxx[k] + 1)
                    variance_product[k] *= pxx[k] + 1
                    pll[k] -= pxl[k] * pxl[k] * precision[k]
                    plh[k] -= pxl[k] * pxh[k] * precision[k]
                    phh[k] -= pxh[k] * pxh[k] * precision[k]
                    pxx[k] *= precision[k]  # With a noise of variance 1, these are also the filter's gains.
                    pxl[k] *= precision[k]
                    pxh[k] *= precision[k]
                for j in range(n):
                    if j == output:
                        measurement = y[t]
                    elif first_direct <= j < constant:
                        # x is compared with y less the direct terms.
                        measurement = -U[0, direct[j - first_direct], t]
                    else:
                        measurement = 0.0
                    for k in range(LANES):
                        error = measurement - x[j, k]
                        errors[j, k] = error
                        x[j, k] += pxx[k] * error
                        load[j, k] += pxl[k] * error
                        held[j, k] += pxh[k] * error
                    for other in range(j + 1):
                        for k in range(LANES):
                            gram[j, other, k] += errors[j, k] * errors[other, k] * precision[k]
                if len(weights):
                    for k in range(LANES):
                        innovations[ERROR, t, k] = errors[output, k]
                        innovations[VARIANCE, t, k] = 1 / precision[k]
                        for j in range(output):
                            innovations[ERROR, t, k] += weights[j, k] * errors[j, k]
            if t % LOG_EVERY == 0:
                for k in range(LANES):
                    log_variances[k] += np.log(variance_product[k])
                    variance_product[k] = 1.0

            # Each input's path: the dead time, the curve, two lags, and the resonance or the slow path.
            for i in range(m):
                own = WEIGHTS_AN_INPUT * i
                for k in range(LANES):
                    row = t - whole_delay[i, k]
                    newer[k] = U[noisy[i, k], i, row] if row >= first else before[i, k]
                for k in range(LANES):
                    now[k] = _curved(newer[k], bend[i, k], low[i, k], high[i, k])
                for k in range(LANES):
                    curved = now[k]
                    now[k] = curved + fraction[i, k] * (older[i, k] - curved)
                    older[i, k] = curved
                for k in range(LANES):
                    once = now[k] + second_pole[i, k] * (path[ONCE, i, k] - now[k]) + TINY
                    twice = once + third_pole[i, k] * (path[TWICE, i, k] - once)
                    w1, w2 = path[W_NOW, i, k], path[W_BEFORE, i, k]
                    w = twice + a1[i, k] * (twice - w1) + a2[i, k] * (twice - w2)
                    path[ONCE, i, k], path[TWICE, i, k] = once, twice
                    path[W_NOW, i, k], path[W_BEFORE, i, k] = w, w1
                for k in range(LANES):
                    w, w1 = path[W_NOW, i, k], path[W_BEFORE, i, k]
                    change = w - w1
                    second_change = change - drive[own + B1, k] * (t > first)
                    late = slow_pole[i, k] * (path[W_SLOW, i, k] - w)
                    path[W_SLOW, i, k] = w + late
                    drive[own + B2, k] = second_change if a2[i, k] > 0 else late
                    drive[own + B0, k], drive[own + B1, k] = w, change

            # The time update.
            for k in range(LANES):
                drive[square, k] = last_output * last_output
            for j in range(n):
                for k in range(LANES):
                    x[j, k] = pole[k] * x[j, k] + load[j, k] + held[j, k] + drive[j, k] + TINY
                    load[j, k] *= load_pole[k]
                    held[j, k] = held_pole[k] * held[j, k] + TINY
            for k in range(LANES):
                kept = 1.0 if t - first < longest_delay[k] else start_decay[k]
                start_variance[k] = start_variance[k] * kept + TINY
                p, r, a = pole[k], load_pole[k], held_pole[k]
                # The covariances of the next x with the present load, and with what is held.
                with_load = p * pxl[k] + pll[k] + plh[k]
                with_held = p * pxh[k] + plh[k] + phh[k]
                pxx[k] = p * (p * pxx[k] + pxl[k] + pxh[k]) + with_load + with_held
                pxx[k] += white_load[k] ** 2 + start_variance[k]
                pxl[k] = r * with_load
                pxh[k] = a * with_held
                plh[k] = r * a * plh[k] + TINY
                phh[k] = a * a * phh[k] + TINY
                pll[k] = r * r * pll[k] + slow_load[k] ** 2 * (1 - r * r)

    for k in range(LANES):
        log_variances[k] += np.log(variance_product[k])
        for j in range(n):
            for other in range(j):
                # A regressor's innovation is minus its whitened column of X.
                gram[j, other, k] *= -1.0 if j == output else 1.0
                gram[other, j, k] = gram[j, other, k]
    return gram, log_variances, innovations
