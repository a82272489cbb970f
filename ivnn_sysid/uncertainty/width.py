"""The calibrated band: from a forecast to its edges.

The errors are calibrated at two lead times, one step and a long one L. The error process's variance v places
a row between the two. What v has beyond v_L comes from a poor start, a gap, or errors that keep growing.
An edge lies at the distance d from the middle, with

    d² = k² [(1 − λ) (q₁ s₁)² + λ (q_L s_L)² + z² E] + (z a / 1.96)² min(v / v_L, 1)
    λ  = (v − v₁) / (v_L − v₁), held between 0 and 1

for the scales s, their tail quantiles q, the normal score z, the excess E past the long lead, the factor k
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


@dataclass(frozen=True)
class WidthModel:
    """The columns of `network`, `calibration` and `usual` are each output at one step, then each at `lead`.

    `variances` (3, outputs) are the error process's at those two leads, and at one as long as the record.
    `usual` is the mean scale. `levels` holds the outputs' trained ranges. `correlation` is that between
    their errors. `excess_gain` is the band's variance for each unit that the process adds past `lead`.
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
        """Calibrate on the held-out errors, except in the rows marked `without`."""
        forecaster = held.forecaster
        extent = forecaster.ensemble.extent
        lead = _long_lead(held)
        both_leads = (held.at_lead(1), held.at_lead(lead))
        errors = np.hstack([each.error for each in both_leads])
        spread = np.hstack([each.conditions.spread for each in both_leads])
        variance = np.hstack([each.conditions.variance for each in both_leads])
        long = slice(len(extent), None)  # the columns of the long lead
        errors[:, long] *= 1 + NORMAL_95 * held.hidden_by_feedback
        if without is not None:
            errors[without] = np.nan

        experiments = np.searchsorted(held.data.edges, held.rows, "right")
        windows = held.joined("windows")
        network, widths = fit_scale(windows, forecaster.window.features, errors, held.blocks, experiments)
        least = FLOOR * np.tile(extent, 2)
        calibration = Calibration.of(errors, np.array([widths, widths]), spread, least, experiments)
        scales = calibration.floor + calibration.gain * widths + spread

        known = ~np.isnan(errors)
        known |= ~known.any(axis=0)  # a column with no errors takes all rows
        variances = _process_variances(held, variance, known)
        _, at_long_lead, _ = variances
        # A plant that integrates leaves its trained range as a matter of course, so its band does not widen.
        slope = UNKNOWN_SLOPE if forecaster.stability.settles else 0.0
        return cls(
            network=network,
            calibration=calibration,
            lead=lead,
            variances=variances,
            usual=scales.mean(axis=0, where=known),
            levels=Support.of(held.data.Y, slope * np.diag(extent), gaps=False),
            correlation=_correlation(np.nan_to_num(errors / scales)[:, long]),
            excess_gain=_excess_gain(held, calibration, at_long_lead, errors[:, long]),
        )

    @property
    def independent(self) -> Floats:
        """The effective number of each output's errors at the long lead."""
        return _at_long_lead(self.calibration.independent)

    @cached_property
    def long_run_network(self) -> IntervalNetwork:
        """The network whose width is the mean size of a free run's error, in the units of the outputs."""
        long = slice(len(self.correlation), None)
        gain = self.calibration.gain[long]
        floor = self.calibration.floor[long]
        W2 = self.network.W2[long] * gain[:, None]
        b2 = self.network.b2[long] * gain + Interval(-floor / 2, floor / 2)
        return replace(self.network, W2=W2, b2=b2)

    def factors(self, scores: Floats) -> Floats:
        """What `distances` takes, for normal scores z (..., outputs).

        The first axis has q₁ below and above, q_L below and above, and z.
        """
        p = scores.shape[-1]
        sides = self.calibration.quantiles(np.concatenate([scores, scores], axis=-1))
        return np.array([*sides[..., :p], *sides[..., p:], scores])

    @cached_property
    def _factors(self) -> dict[float, Floats]:
        return {}

    def at(self, coverage: float) -> Floats:
        """The `factors` of one coverage."""
        if coverage not in self._factors:
            self._factors[coverage] = self.factors(_at_long_lead(self.calibration.score(coverage)))
        return self._factors[coverage]

    @property
    def offset(self) -> Floats:
        return np.zeros(self.network.W1.shape[1]) if self.network.offset is None else self.network.offset

    def widths(self, windows: Floats) -> Floats:
        """The widths of the network's bounds. Only its biases are intervals, and no rounding is needed."""
        network = self.network
        to_units, biases, from_units = self._both_bounds
        sums = (windows - self.offset) @ to_units
        sums += biases
        return np.asarray(tanh(sums) @ from_units + (network.b2.upper - network.b2.lower))

    @cached_property
    def _both_bounds(self) -> tuple[Floats, Floats, Floats]:
        """The layers of one plain network: each unit's upper bound, less its lower one."""
        network = self.network
        W1, W2 = network.W1.lower.T, network.W2.lower.T
        return np.hstack([W1, W1]), np.r_[network.b1.upper, network.b1.lower], np.vstack([W2, -W2])

    def terms(self, given: Conditions) -> tuple[Floats, Flags]:
        """The `_terms` (3, time, outputs) for `distances`, and the rows whose middle is beyond the data."""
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
        scales, spread, gap_factor, extrapolation = self.usual[None], zeros, np.ones(1), zeros
        terms = _terms(
            scales, spread, variance[None], gap_factor, extrapolation, self.variances, self.excess_gain
        )
        return np.asarray(distances(terms, self.at(coverage)[:, None]).sum(axis=0)[0])


def _at_long_lead(columns: Floats) -> Floats:
    return np.split(columns, 2)[1]


def _long_lead(held: HeldOut) -> int:
    """L: a sixteenth of the record. It must fit in an experiment, and four times in an unstable run."""
    forecaster, data = held.forecaster, held.data
    longest = min(data.lengths.max() - forecaster.warmup, forecaster.longest_run / 4)
    return int(np.clip(len(data) // RUNS_AT_LONG_LEAD, 1, longest))


def _process_variances(held: HeldOut, variance: Floats, known: Flags) -> Floats:
    """v₁ and v_L, the medians of `variance` on the `known` rows, and v at a lead as long as the record."""
    medians = np.array([np.median(column[rows]) for column, rows in zip(variance.T, known.T, strict=True)])
    far = held.forecaster.far_variances
    return np.maximum.accumulate(np.vstack([medians.reshape(2, len(far)), far]))


def _correlation(scaled: Floats) -> Floats:
    """Between the columns of the `scaled` errors, about zero."""
    products = scaled.T @ scaled + 1e-9 * np.eye(scaled.shape[1])
    squares = np.diag(products)
    return np.asarray(products / np.sqrt(np.outer(squares, squares)))


def _excess_gain(held: HeldOut, calibration: Calibration, at_lead: Floats, errors: Floats) -> Floats:
    """γ: the band's variance past the long lead, for each unit that the error process adds. A heuristic.

    The process alone gives γ₀: the calibrated variance at that lead over its own, `at_lead`, and at least 1.
    But it is fitted one step ahead, and takes a slow error that stays bounded for the start of a drift.
    So for a model that came fitted, the held-out free run gives γ₁: what its mean square has beyond that of
    the `errors` at the lead, over what the process adds. With n independent errors in that run,

        γ = (γ₀ + n γ₁) / (1 + n)

    Round a model that does not settle it is never below γ₀: one path of a random walk may stay low by luck.
    """
    quantiles = calibration.quantiles(np.full(len(calibration.floor), NORMAL_95)).mean(axis=0)
    deviation = _at_long_lead(quantiles * (calibration.floor + calibration.gain) / NORMAL_95)
    gain = np.maximum(deviation**2 / at_lead, 1)
    if not isinstance(held.forecaster.ensemble, KeptModel):
        return gain
    longest = max(span.stop - span.start for span in held.spans)
    free = held.at_lead(longest + 1)
    for o, known in enumerate(~np.isnan(errors.T)):
        added = np.maximum(free.conditions.variance[known, o] - at_lead[o], 0)
        if added.any():
            run = free.error[known, o]
            run_gain = max(np.mean(run**2 - errors[known, o] ** 2) / added.mean(), 0)
            independent = len(run) / correlation_time(run - run.mean())
            blend = (gain[o] + independent * run_gain) / (1 + independent)
            gain[o] = blend if held.forecaster.stability.settles else max(blend, gain[o])
    return gain


def distances(terms: Floats, factors: Floats) -> Floats:
    """The d of the formula above, (2, ..., outputs), for the lower and the upper edge."""
    one_step, long_lead, normal = terms
    squares = factors * factors
    q1_squared, qL_squared, z_squared = squares[:2], squares[2:4], squares[4]
    return np.sqrt(q1_squared * one_step + qL_squared * long_lead + z_squared * normal)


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
        v_1, v_L, v_N = variances[0, o], variances[1, o], variances[2, o]
        for t in range(length):
            v, k = variance[t, o], gap_factor[t]
            blend = min(max(v - v_1, 0.0) / (v_L - v_1 + 1e-6 * v_1), 1.0)  # λ
            terms[0, t, o] = (1 - blend) * (k * (scales[t, o] + spread[t, o])) ** 2
            terms[1, t, o] = blend * (k * (scales[t, p + o] + spread[t, o])) ** 2
            excess = excess_gain[o] * max(min(v, v_N) - v_L, 0.0) + max(v - v_N, 0.0)  # E
            # Measurements correct an error of extrapolation as far as they do any other.
            uncorrected = min(v / v_L, 1.0)
            terms[2, t, o] = k**2 * excess + (extrapolation[t, o] / NORMAL_95) ** 2 * uncorrected
    return terms
