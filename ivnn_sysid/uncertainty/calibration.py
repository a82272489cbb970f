"""From held-out errors to the distance of each edge, for static and dynamic models alike.

distance = tail quantile × (floor + gain × the interval network's radius + the members' spread)
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy import special

from ..data.arrays import Floats, Ints
from ..numerics.statistics import correlation_time, effective_sample_size

RADIUS_SHARES = np.linspace(0, 0.98, 20)  # of the scale, that may follow the network's radius
SPIKES = 0.99  # the quantile at which errors are clipped for fitting a scale, so that spikes do not shape it
SCORES = np.linspace(0, 1, 65)  # as shares of the most extreme normal score that the errors can support


@dataclass(frozen=True)
class Calibration:
    """`sides` (2, scores, outputs) are the quantiles of the scaled errors, below and above.

    They stand at the normal scores `SCORES * extreme`, and rise strictly, so that bands are nested.
    `independent` is each output's effective sample size.
    """

    floor: Annotated[Floats, "columns"]
    gain: Annotated[Floats, "columns"]
    sides: Annotated[Floats, "2, 65, columns"]
    extreme: Annotated[Floats, "columns"]
    independent: Annotated[Floats, "columns"]

    @classmethod
    def of(
        cls, errors: Floats, radii: Floats, spread: Floats, least: Floats, experiments: Ints | None = None
    ) -> "Calibration":
        """`errors` and `spread` are (rows, outputs), and `radii` has a first axis for the two sides.

        Each row's error and radius must come from a fit that has not seen it. `least` is each output's least
        mean scale. `experiments` is the number of each row's experiment.
        """
        outputs = []
        for o, known in enumerate(~np.isnan(errors.T)):
            if known.any():
                rows = np.flatnonzero(known)
                error = errors[known, o]
            else:
                rows = np.zeros(1, dtype=int)
                error = np.zeros(1)
            side = np.where(error > 0, 1, 0)
            radius = radii[side, rows, o]
            floor, gain = _floor_and_gain(np.abs(error), radius, least[o])
            scale = floor + gain * radius + spread[rows, o]
            weights = scale if experiments is None else _weights(np.abs(error), scale, experiments[rows])
            outputs.append((floor, gain, *_tails(error / scale, weights)))
        floors, gains, sides, extreme, independent = map(np.array, zip(*outputs, strict=True))
        return cls(floors, gains, sides.transpose(1, 2, 0).copy(), extreme, independent)

    def score(self, coverage: float) -> Floats:
        """The normal score of an edge, Φ⁻¹((1 + coverage) / 2), up to the `extreme`."""
        return np.minimum(special.ndtri((1 + coverage) / 2), self.extreme)

    def quantiles(self, scores: Floats) -> Floats:
        """The `sides` (2, ..., outputs), interpolated at normal `scores` (..., outputs).

        Beyond the table they grow in proportion to the score.
        """
        place = np.minimum(scores / self.extreme, 1) * (len(SCORES) - 1)
        left = np.minimum(place.astype(int), len(SCORES) - 2)
        outputs = np.arange(len(self.extreme))
        low, high = self.sides[:, left, outputs], self.sides[:, left + 1, outputs]
        return (low + (place - left) * (high - low)) * np.maximum(scores / self.extreme, 1)


def _floor_and_gain(size: Floats, radii: Floats, least: float) -> tuple[float, float]:
    """The scale floor + gain · r, for errors of this `size` |e| and their `radii` r.

        scale = mean |e| · (1 + τ (r / mean r − 1))

    τ is the share of the scale that follows the radius. It is the posterior mean over `RADIUS_SHARES`, for
    Laplace errors that are counted at their effective number. So radii that foretell nothing get little.
    """
    mean_size = max(float(size.mean()), least)
    mean_radius = float(radii.mean())
    size = np.minimum(size, np.quantile(size, SPIKES))
    if not (size.any() and mean_radius > 0):
        return mean_size, 0.0
    relative = radii / mean_radius - 1
    sample = slice(None, None, 1 + len(size) // 5000)
    shapes = 1 + RADIUS_SHARES[:, None] * relative[sample]
    # Minus the log likelihood of one row, with each shape at its best overall size.
    misfit = np.log(shapes).mean(axis=1) + np.log(np.mean(size[sample] / shapes, axis=1) + 1e-300)
    scaled = size / (1 + RADIUS_SHARES[np.argmin(misfit)] * relative)
    likelihoods = np.exp((misfit.min() - misfit) * len(size) / correlation_time(scaled - scaled.mean()))
    share = float(likelihoods @ RADIUS_SHARES / likelihoods.sum())
    return mean_size * (1 - share), mean_size * share / mean_radius


def _weights(size: Floats, scale: Floats, experiments: Ints) -> Floats:
    """Each row's scale, times its experiment's mean error over its mean scale.

    The scale cannot tell a noisy experiment from a quiet one where their signals are alike. The quiet one's
    rows would then set the edges for both.
    """
    ratios = np.bincount(experiments, size) / (np.bincount(experiments, scale) + 1e-300)
    return scale * ratios[experiments] if ratios.any() else scale


def _quantiles(values: Floats, weights: Floats, levels: Floats) -> Floats:
    """Weighted quantiles. With equal weights, value i of n stands at the level i / (n + 1)."""
    order = np.argsort(values)
    weights = weights / weights.mean()
    places = (np.cumsum(weights[order]) + (1 - weights[order]) / 2) / (len(values) + 1)
    return np.interp(levels, places, values[order])


def _tails(z: Floats, weights: Floats) -> tuple[Floats, float, float]:
    """The `sides` of one output's scaled errors `z`, their most extreme score, and their effective number n.

    At the normal score s, whose tail is α = Φ(−s), each side is

        q = (q₂ + κ (q₁ − q₂)) · t / s,    κ = max(1 − (1.5 σ / δ)², 0)

    q₁ is that side's quantile at 1 − α, and q₂ is that of |z| at 1 − 2α. δ is half the difference between the
    sides, and σ its standard error for normal errors. κ is a heuristic, which keeps chance from making a band
    lopsided. t is Student's quantile at 1 − α, as in a prediction interval: the scale is itself an estimate.

    Rows count in proportion to their scale, as they do in the interval score. So the many quiet rows of a
    plant that is mostly idle do not set the edges for when it runs.
    """
    extreme = -float(special.ndtri(1 / (len(z) + 2)))
    n = effective_sample_size(z)
    scores = np.maximum(SCORES * extreme, 1e-6)
    tail = special.ndtr(-scores)
    symmetric = _quantiles(np.abs(z), weights, 1 - 2 * tail)
    below = _quantiles(-z, weights, 1 - tail)
    above = _quantiles(z, weights, 1 - tail)

    asymmetry = np.abs(above - below) / 2
    standard_error = np.sqrt(np.pi * tail * (1 - tail) / n) * np.exp(scores**2 / 2) * symmetric / scores
    by_chance = np.minimum(1.5 * standard_error / (asymmetry + 1e-100), 1)
    shrinkage = np.clip(1 - by_chance**2, 0, 1)
    sides = symmetric + shrinkage * (np.array([below, above]) - symmetric)
    # Where hardly any independent error lies beyond the edge, the tail is at least a normal one.
    sides += np.exp(-2 * n * tail) * np.maximum(scores * np.sqrt(np.mean(z**2)) - sides, 0)
    sides *= -special.stdtrit(n, tail) / scores

    sides[:, -1] = np.maximum(sides[:, -1], [-z.min(), z.max()])  # the last entry encloses every error
    rising = np.maximum.accumulate(np.maximum(sides, 0), axis=1) + 1e-3 * scores
    return rising, extreme, n
