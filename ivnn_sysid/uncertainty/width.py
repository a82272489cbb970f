"""The calibrated band: from a forecast to its edges.

The errors are calibrated at two lead times, one step and a long one L. The error process's variance v says
how far from the first to the second a row is, and what it adds beyond: a poor start, a gap, or errors that
keep growing. An edge lies at the distance d from the middle, with

    d² = k² [(1 − λ) (q₁ s₁)² + λ (q_L s_L)² + z² g(v)] + (z a / 1.96)² min(v / v_L, 1)
    λ  = (v − v₁) / (v_L − v₁), held between 0 and 1

for the scales s, their tail quantiles q, the normal score z, the excess g past the long lead, the factor k
in a gap of the data, and the error a of extrapolation. It is a heuristic: docs/method.md has each part.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np

from ..data.arrays import Flags, Floats
from ..interval import Interval
from ..network.shallow import IntervalNetwork
from ..numerics.activation import tanh
from ..numerics.branch_free import also_on_symbols
from ..numerics.compiling import compiled
from ..numerics.statistics import correlation_time
from ..systems.ensemble import KeptModel
from .calibration import Calibration
from .forecaster import Conditions
from .held_out import UNKNOWN_SLOPE, HeldOut
from .scale import fit_scale
from .support import Support

RUNS_AT_LONG_LEAD = 16  # the data must hold this many, for errors at that lead to be measurable
FLOOR = 1e-9  # of the output range
NORMAL_95 = 1.96
PROCESS_WORTH = 1.0  # independent errors of a free run


@dataclass(frozen=True)
class WidthModel:
    """The columns of `network`, `calibration` and the rest are each output at one step, then at `lead`.

    `variances` (3, outputs) are the error process's at those leads, and at one as long as the record.
    `usual` is the mean scale. `levels` is the support of the outputs. `correlation` is that between the
    outputs' errors. `excess_gain` is the band's variance for each unit that the process adds past `lead`.
    """

    network: IntervalNetwork
    calibration: Calibration
    lead: int
    variances: Annotated[Floats, "3, outputs"]
    usual: Annotated[Floats, "columns"]
    levels: Support
    correlation: Annotated[Floats, "outputs, outputs"]
    excess_gain: Annotated[Floats, "outputs"]

    @classmethod
    def of(cls, held: HeldOut, without: Flags | None = None) -> "WidthModel":
        """Calibrate on the held-out errors, but for the rows marked `without`."""
        data, forecaster, p = held.data, held.forecaster, held.forecaster.ensemble.n_outputs
        longest = min(data.lengths.max() - forecaster.warmup, forecaster.longest_run / 4)
        lead = int(np.clip(len(data) // RUNS_AT_LONG_LEAD, 1, longest))
        ends = (held.at_lead(1), held.at_lead(lead))
        extent = forecaster.ensemble.extent
        errors = np.hstack([end.error for end in ends])
        spread = np.hstack([end.conditions.spread for end in ends])
        variance = np.hstack([end.conditions.variance for end in ends])
        errors[:, p:] *= 1 + NORMAL_95 * held.hidden_by_feedback
        if without is not None:
            errors[without] = np.nan
        least = FLOOR * np.tile(extent, 2)
        experiments = np.searchsorted(data.edges, held.rows, "right")
        features = forecaster.window.features
        network, widths = fit_scale(held.joined("windows"), features, errors, held.blocks, experiments)
        calibration = Calibration.of(errors, np.array([widths, widths]), spread, least, experiments)
        known = ~np.isnan(errors)
        scales = calibration.floor + calibration.gain * widths + spread
        known |= ~known.any(axis=0)
        variances = np.array(
            [np.median(column[rows]) for column, rows in zip(variance.T, known.T, strict=True)]
        )
        far = forecaster.variances(forecaster.warmup, int(min(len(data), 20 * forecaster.longest_run)))
        variances = np.vstack([variances.reshape(2, p), far])
        variances = np.maximum.accumulate(variances)
        scaled = np.nan_to_num(errors / scales)[:, p:]
        products = scaled.T @ scaled + 1e-9 * np.eye(p)
        # A level that wanders is no surprise to a model that does not settle.
        levels = Support.of(
            data.Y, UNKNOWN_SLOPE * forecaster.stability.settles * np.diag(extent), gaps=False
        )
        correlation = products / np.sqrt(np.outer(np.diag(products), np.diag(products)))
        gain = _excess_gain(held, calibration, variances[1], errors[:, p:])
        usual = scales.mean(axis=0, where=known)
        return cls(network, calibration, lead, variances, usual, levels, correlation, gain)

    @property
    def independent(self) -> Floats:
        """What each output's errors at the long lead are worth."""
        return np.split(self.calibration.independent, 2)[1]

    @cached_property
    def long_run_network(self) -> IntervalNetwork:
        """The network whose width is the mean size of a free run's error, in the units of the outputs."""
        late = slice(len(self.correlation), None)
        fitted = self.calibration
        gain, floor = fitted.gain[late], fitted.floor[late]
        W2 = self.network.W2[late] * gain[:, None]
        b2 = self.network.b2[late] * gain + Interval(-floor / 2, floor / 2)
        return replace(self.network, W2=W2, b2=b2)

    def factors(self, scores: Floats) -> Floats:
        """For normal scores (..., outputs), what `distances` takes: the quantiles below and above at one
        step, the same at the long lead, and the scores."""
        p = scores.shape[-1]
        sides = self.calibration.quantiles(np.concatenate([scores, scores], axis=-1))
        return np.array([*sides[..., :p], *sides[..., p:], scores])

    @cached_property
    def _factors(self) -> dict[float, Floats]:
        return {}

    def at(self, coverage: float) -> Floats:
        """The `factors` of one coverage."""
        if coverage not in self._factors:
            self._factors[coverage] = self.factors(np.split(self.calibration.score(coverage), 2)[1])
        return self._factors[coverage]

    @property
    def offset(self) -> Floats:
        return np.zeros(self.network.W1.shape[1]) if self.network.offset is None else self.network.offset

    def widths(self, windows: Floats) -> Floats:
        """Of the network's bounds. Only its biases are intervals, and a scale needs no outward rounding."""
        network = self.network
        sums = (windows - self.offset) @ network.W1.lower.T
        upper, lower = tanh(np.array([sums + network.b1.upper, sums + network.b1.lower], order="C"))
        return np.asarray((upper - lower) @ network.W2.lower.T + (network.b2.upper - network.b2.lower))

    def terms(self, given: Conditions) -> tuple[Floats, Flags]:
        """The squares (3, time, outputs) that `distances` weighs, and where the middle leaves the data."""
        depth, beyond_levels = self.levels.judge(given.middle, given.middle)
        scales = self.calibration.floor + self.calibration.gain * self.widths(given.windows)
        extrapolation = np.maximum(given.extrapolation, beyond_levels)
        terms = _terms(
            scales,
            given.spread,
            given.variance,
            given.gap_factor,
            extrapolation,
            self.variances,
            self.excess_gain,
        )
        return terms, depth > 0

    def distances_for(self, given: Conditions, coverage: float) -> Floats:
        """(2, time, outputs): from the middle to the lower and to the upper edge."""
        return distances(self.terms(given)[0], self.at(coverage)[:, None])

    def usual_width(self, coverage: float, variance: Floats) -> Floats:
        """Each output's width at this variance of the error process, with an average scale."""
        zeros = np.zeros((1, len(variance)))
        terms = _terms(
            self.usual[None], zeros, variance[None], np.ones(1), zeros, self.variances, self.excess_gain
        )
        return np.asarray(distances(terms, self.at(coverage)[:, None]).sum(axis=0)[0])


def _excess_gain(held: HeldOut, calibration: Calibration, at_lead: Floats, errors: Floats) -> Floats:
    """The band's variance past the long lead, for each unit that the error process adds there.

    The process alone gives g₀: the calibrated variance at that lead over its own, `at_lead`, and at least 1.
    But it is fitted one step ahead, and takes a slow error that stays bounded for the start of a drift. The
    held-out free run shows g₁: its mean square beyond that of the `errors` at the lead, over the process's.
    With n independent errors in that run, and the process worth ν of them,

        gain = (ν g₀ + n g₁) / (ν + n)

    Round a model that does not settle it is never below g₀: one path of a random walk may stay low by luck.
    """
    quantiles = calibration.quantiles(np.full(len(calibration.floor), NORMAL_95)).mean(axis=0)
    deviation = np.split(quantiles * (calibration.floor + calibration.gain) / NORMAL_95, 2)[1]
    gain = np.maximum(deviation**2 / at_lead, 1)
    if not isinstance(held.forecaster.ensemble, KeptModel):
        return gain
    free = held.at_lead(max(span.stop - span.start for span in held.spans) + 1)
    for o, known in enumerate(~np.isnan(errors.T)):
        added = np.maximum(free.conditions.variance[known, o] - at_lead[o], 0)
        if added.any():
            run = free.error[known, o]
            shown = max(np.mean(run**2 - errors[known, o] ** 2) / added.mean(), 0)
            independent = len(run) / correlation_time(run - run.mean())
            blend = (PROCESS_WORTH * gain[o] + independent * shown) / (PROCESS_WORTH + independent)
            gain[o] = blend if held.forecaster.stability.settles else max(blend, gain[o])
    return gain


def distances(terms: Floats, factors: Floats) -> Floats:
    """The d of the formula above, (2, ..., outputs), for the lower and the upper edge."""
    one_step, long_lead, normal = terms
    squares = factors * factors
    return np.sqrt(squares[:2] * one_step + squares[2:4] * long_lead + squares[4] * normal)


@also_on_symbols
@compiled
def _terms(
    scales: Floats, spread: Floats, variance: Floats, gap_factor: Floats, extrapolation: Floats,
    variances: Floats, excess_gain: Floats,
) -> Floats:  # fmt: skip
    """What multiplies q₁², q_L² and z² in the formula above."""
    length, p = variance.shape
    terms = np.empty((3, length, p))
    for o in range(p):
        short, long, far = variances[0, o], variances[1, o], variances[2, o]
        for t in range(length):
            v, k = variance[t, o], gap_factor[t]
            late = min(max(v - short, 0.0) / (long - short + 1e-6 * short), 1.0)
            terms[0, t, o] = (1 - late) * (k * (scales[t, o] + spread[t, o])) ** 2
            terms[1, t, o] = late * (k * (scales[t, p + o] + spread[t, o])) ** 2
            excess = excess_gain[o] * max(min(v, far) - long, 0.0) + max(v - far, 0.0)
            # Measurements correct an error of extrapolation as far as they do any other.
            uncorrected = min(v / long, 1.0)
            terms[2, t, o] = k**2 * excess + (extrapolation[t, o] / NORMAL_95) ** 2 * uncorrected
    return terms
