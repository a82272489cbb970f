"""From held-out errors to the distance of each edge, for static and dynamic models alike.

distance = tail quantile × (floor + gain × the interval network's radius + the members' spread)
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy import special

from ..data.arrays import Floats, Ints
from ..numerics.statistics import correlation_time, effective_sample_size

TRUSTS = np.linspace(0, 0.98, 20)
SPIKES = 0.99  # the quantile above which an error says nothing of its place
SCORES = np.linspace(0, 1, 65)  # of the most extreme normal score that the errors can support
PRIOR_SAMPLES = 4  # added to the effective sample size, which is itself rough when it is small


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

        Each row's error and radius must come from a fit that has not seen it. `least` bounds the floor.
        `experiments` numbers each row's.
        """
        outputs = []
        for o, known in enumerate(~np.isnan(errors.T)):
            error = errors[known, o] if known.any() else np.zeros(1)
            rows = np.flatnonzero(known) if known.any() else np.zeros(1, dtype=int)
            facing = radii[(error > 0).astype(int), rows, o]
            floor, gain = _blend(np.abs(error), facing, least[o])
            scale = floor + gain * facing + spread[rows, o]
            weights = scale if experiments is None else _weights(np.abs(error), scale, experiments[rows])
            outputs.append((floor, gain, *_tails(error / scale, weights)))
        floors, gains, sides, extreme, independent = map(np.array, zip(*outputs, strict=True))
        return cls(floors, gains, sides.transpose(1, 2, 0).copy(), extreme, independent)

    def score(self, coverage: float) -> Floats:
        """The normal score of an edge. At `coverage=1.0` it is the most extreme."""
        return np.minimum(special.ndtri((1 + coverage) / 2), self.extreme)

    def quantiles(self, scores: Floats) -> Floats:
        """(2, ..., outputs) for `scores` (..., outputs). Beyond the table they grow in proportion."""
        place = np.minimum(scores / self.extreme, 1) * (len(SCORES) - 1)
        left = np.minimum(place.astype(int), len(SCORES) - 2)
        outputs = np.arange(len(self.extreme))
        low, high = self.sides[:, left, outputs], self.sides[:, left + 1, outputs]
        return (low + (place - left) * (high - low)) * np.maximum(scores / self.extreme, 1)


def _blend(size: Floats, radii: Floats, least: float) -> tuple[float, float]:
    """A constant and a share of the radius, whose sum has the mean size of the errors.

    The share is the posterior mean, with the errors counted at their effective number.
    """
    usual = max(float(size.mean()), least)
    typical = float(radii.mean())
    size = np.minimum(size, np.quantile(size, SPIKES))
    if not (size.any() and typical > 0):
        return usual, 0.0
    some = slice(None, None, 1 + len(size) // 5000)
    shapes = 1 + TRUSTS[:, None] * (radii[some] / typical - 1)
    misfit = np.log(shapes).mean(axis=1) + np.log(np.mean(size[some] / shapes, axis=1) + 1e-300)
    left = size / (1 + TRUSTS[np.argmin(misfit)] * (radii / typical - 1))
    weights = np.exp((misfit.min() - misfit) * len(size) / correlation_time(left - left.mean()))
    trust = float(weights @ TRUSTS / weights.sum())
    return usual * (1 - trust), usual * trust / typical


def _weights(size: Floats, scale: Floats, experiments: Ints) -> Floats:
    """Each row's scale, times its experiment's mean error over its mean scale.

    The scale cannot tell a noisy experiment from a quiet one where their signals are alike. The quiet one's
    rows would then set the edges for both.
    """
    ratios = np.bincount(experiments, size) / (np.bincount(experiments, scale) + 1e-300)
    return scale * ratios[experiments] if ratios.any() else scale


def _quantiles(values: Floats, weights: Floats, levels: Floats) -> Floats:
    """With equal weights, value i of n stands at the level i / (n + 1)."""
    order = np.argsort(values)
    weights = weights / weights.mean()
    places = (np.cumsum(weights[order]) + (1 - weights[order]) / 2) / (len(values) + 1)
    return np.interp(levels, places, values[order])


def _tails(z: Floats, weights: Floats) -> tuple[Floats, float, float]:
    """The `sides` of one output, their most extreme score, and the effective sample size.

    Rows count in proportion to their scale, as they do in the interval score. So the many quiet rows of a
    plant that is mostly idle do not set the edges for when it runs.
    """
    extreme = -float(special.ndtri(1 / (len(z) + 2)))
    n = effective_sample_size(z)
    scores = np.maximum(SCORES * extreme, 1e-6)
    tail = special.ndtr(-scores)
    even = _quantiles(np.abs(z), weights, 1 - 2 * tail)
    uneven = np.array([_quantiles(side, weights, 1 - tail) for side in (-z, z)])
    # A difference between the sides counts only as far as it stands out from its sampling error.
    chance = np.sqrt(np.pi * tail * (1 - tail) / n) * np.exp(scores**2 / 2) * even / scores
    skew = np.abs(uneven[1] - uneven[0]) / 2
    sides = even + np.clip(1 - (1.5 * chance / (skew + 1e-100)).clip(max=1) ** 2, 0, 1) * (uneven - even)
    # Where hardly any independent error lies beyond the edge, the tail is at least a normal one.
    sides += np.exp(-2 * n * tail) * np.maximum(scores * np.sqrt(np.mean(z**2)) - sides, 0)
    # The scale is itself an estimate, as in Student's prediction interval.
    sides *= -special.stdtrit(n + PRIOR_SAMPLES, tail) / scores
    sides[:, -1] = np.maximum(sides[:, -1], [-z.min(), z.max()])
    return np.maximum.accumulate(np.maximum(sides, 0), axis=1) + 1e-3 * scores, extreme, n
