"""The mean of a Gaussian process as a compiled recursion, and its variance through the feedback."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np

from ..data.arrays import Flags, Floats, Ints
from ..numerics.compiling import compiled
from ..numerics.symbols import sparse_product, symbols
from .gaussian_posterior import ROWS_AT_ONCE, Mean, Posterior
from .protocol import Step
from .start import NARX
from .structure import Structure


@dataclass(frozen=True)
class GaussianRecursion:
    """One mean for each output, on the lags in `shape` of the signals less `middle`, over `scale`."""

    shape: Structure
    middle: Floats
    scale: Floats
    means: tuple[Mean, ...]

    @cached_property
    def _packed(self) -> tuple[Floats, Floats, Floats, Ints, Floats, bool]:
        means = self.means
        return (
            np.array([mean.linear for mean in means]),
            np.ascontiguousarray(np.vstack([mean.centers for mean in means]).T),
            np.concatenate([mean.weights for mean in means]),
            np.cumsum([0] + [len(mean.weights) for mean in means]),
            np.array([mean.kernel.length_scale**-2 for mean in means]),
            means[0].kernel.kind == "rbf",
        )

    def advance(self, signals: Floats) -> Floats:
        """Predict the rows of (runs, time, channels) after the first `shape.depth`.

        A prediction is fed back, and written into `signals`, only where the output there is NaN.
        """
        shape = self.shape
        return _advance(signals, shape.channels, shape.lags, self.middle, self.scale, *self._packed)


@compiled
def _advance(signals: Floats, channels: Ints, lags: Ints, middle: Floats, scale: Floats, linear: Floats,
             centers: Floats, weights: Floats, edges: Ints, inverse_square_lengths: Floats,
             rbf: bool) -> Floats:  # fmt: skip
    """`centers` are (lagged values, points), with output o's from `edges[o]` on."""
    runs, length, width = signals.shape
    p = len(linear)
    past = lags.max()
    predicted = np.empty((runs, length - past, p))
    squares = np.empty(len(weights))
    row = np.empty(len(lags))
    for b in range(runs):
        for t in range(past, length):
            squares[:] = 0.0
            for j in range(len(lags)):
                channel, column = channels[j], centers[j]
                value = row[j] = (signals[b, t - lags[j], channel] - middle[channel]) / scale[channel]
                for i in range(len(squares)):
                    squares[i] += (value - column[i]) ** 2
            for o in range(p):
                total = linear[o, 0]
                channel = width - p + o
                for j in range(len(lags)):
                    total += linear[o, 1 + j] * row[j]
                for i in range(edges[o], edges[o + 1]):
                    if rbf:
                        total += weights[i] * np.exp(-0.5 * inverse_square_lengths[o] * squares[i])
                    else:
                        r = np.sqrt(5 * inverse_square_lengths[o] * squares[i])
                        total += weights[i] * (1 + r + r * r * (1 / 3)) * np.exp(-r)
                predicted[b, t - past, o] = middle[channel] + scale[channel] * total
                if np.isnan(signals[b, t, channel]):
                    signals[b, t, channel] = predicted[b, t - past, o]
    return predicted


@dataclass(frozen=True)
class GaussianSimulator(NARX):
    """One posterior for each output, on the lags in `shape` of the signals less `middle`, over `scale`."""

    shape: Structure
    middle: Annotated[Floats, "channels"]
    scale: Annotated[Floats, "channels"]
    posteriors: tuple[Posterior, ...]

    @cached_property
    def _recursion(self) -> GaussianRecursion:
        return GaussianRecursion(self.shape, self.middle, self.scale, tuple(p.mean for p in self.posteriors))

    def usual_outputs(self) -> Floats:
        return self.middle[self.shape.n_inputs :]

    def run(self, states: Floats, U: Floats) -> tuple[Floats, Floats]:
        signals = self.shape.signals_from(states, U)
        return self._recursion.advance(signals), self.shape.states_after(signals)

    def step(self, x: Any, u: Any) -> Step:
        """mean = w₀ + w·z + Σ αᵢ k(z, zᵢ), for the standardised lagged values z; as in `_advance`."""
        shape = self.shape
        z = (shape.regressors(x, u) - self.middle[shape.channels]) / self.scale[shape.channels]
        y = []
        for channel, posterior in enumerate(self.posteriors, shape.n_inputs):
            mean = posterior.mean
            squares = np.sum((z - mean.centers) ** 2, axis=1) * mean.kernel.length_scale**-2
            r = np.sqrt(5 * squares + 1e-100)  # which has a slope at a centre too
            k = np.exp(-0.5 * squares) if mean.kernel.kind == "rbf" else (1 + r + r * r / 3) * np.exp(-r)
            (total,) = sparse_product(np.r_[mean.linear, mean.weights], symbols([1.0, *z, *k]))
            y.append(self.middle[channel] + self.scale[channel] * total)
        return symbols(y), shape.shifted(x, [*u, *y])

    def describe(self) -> str:
        kernel = self.posteriors[0].mean.kernel
        name = {"linear": "linear", "matern": "linear + Matérn", "rbf": "linear + RBF"}[kernel.kind]
        exact = all(posterior.exact for posterior in self.posteriors) or kernel.kind == "linear"
        kind = f"Gaussian process ({name} kernel{'' if exact else ', on inducing points'})"
        return self.shape.describe().replace("linear model", kind)

    def one_step(self, U: Floats, Y: Floats) -> Floats:
        """Predict each row of one experiment from those before. A prediction stands in for a NaN in `Y`."""
        signals = self._with_past(U[None], Y[None])
        # An output that is not measured at the start must not borrow from later rows.
        past = signals[:, : self.memory]
        past[:] = np.where(np.isnan(past), self.middle, past)
        return self._recursion.advance(signals)[0]

    def deviations(self, U: Floats, Y: Floats, measured: Flags) -> Floats:
        """The standard deviation of each row's prediction, when `Y` holds predictions where not `measured`.

        The recursion is linearised along `Y`. Noise is new at each step, but the error of the learnt
        function persists, so its effects add up coherently.
        """
        shape = self.shape
        p = shape.n_outputs
        signals = (self._with_past(U[None], Y[None])[0] - self.middle) / self.scale
        uncertainties = [posterior.uncertainty() for posterior in self.posteriors]
        edges = np.cumsum([0] + [len(uncertainty.root) for uncertainty in uncertainties])
        fed_back = shape.channels >= shape.n_inputs
        size = p * max(shape.order, 1)
        places = (shape.lags[fed_back] - 1) * p + shape.channels[fed_back] - shape.n_inputs
        covariance = np.zeros((size, size))
        loadings = np.zeros((size, edges[-1]))
        variances = np.empty(Y.shape)
        for times in np.array_split(np.arange(len(Y)), 1 + len(Y) * p * p // ROWS_AT_ONCE):
            rows = signals[self.memory + times[:, None] - shape.lags, shape.channels]
            slopes = np.zeros((len(times), p, size))
            shared = np.zeros((len(times), p, edges[-1]))
            independent = np.empty((len(times), p))
            for o, (posterior, uncertainty) in enumerate(zip(self.posteriors, uncertainties, strict=True)):
                slopes[:, o, places] = posterior.mean.gradient(rows)[:, fed_back]
                shared[:, o, edges[o] : edges[o + 1]], independent[:, o] = uncertainty.at(rows)
            variances[times] = _propagate(slopes, shared, independent, measured[times], covariance, loadings)
        return np.sqrt(variances) * self.scale[shape.n_inputs :]

    def _with_past(self, U: Floats, Y: Floats) -> Floats:
        return np.pad(np.concatenate([U, Y], axis=2), ((0, 0), (self.memory, 0), (0, 0)), "edge")


@compiled
def _propagate(
    slopes: Floats, shared: Floats, independent: Floats, measured: Flags, covariance: Floats, loadings: Floats
) -> Floats:
    """Advance the errors of the past outputs in place, and return the variance of each new one.

    An error is `loadings` · ξ, for unit normals ξ that all rows share, plus a rest with this `covariance`.
    Each row adds `shared` to the loadings and `independent` to the variance. A measurement clears both.
    """
    length, p, size = slopes.shape
    variances = np.empty((length, p))
    for t in range(length):
        transition = np.eye(size, size, -p)
        transition[:p] = slopes[t]
        newest = slopes[t] @ loadings + shared[t]
        covariance[:] = transition @ covariance @ transition.T
        for i in range(size - 1, -1, -1):
            loadings[i] = loadings[i - p] if i >= p else newest[i]
        for o in range(p):
            covariance[o, o] += independent[t, o]
            variances[t, o] = covariance[o, o] + newest[o] @ newest[o]
            if measured[t, o]:
                covariance[o, :] = covariance[:, o] = loadings[o, :] = 0.0
    return variances
