"""Control charts that show when the plant has changed. The alarm and the exports both run them.

Four are moving averages of the errors one step ahead, which show a sudden change. The Kalman filter learns a
slow one away, so the fifth is the moving mean square of the errors of the free run.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from ..data.arrays import Flags, Floats
from ..numerics.branch_free import also_on_symbols, select
from ..numerics.compiling import compiled
from ..numerics.kalman import StateSpace
from .band_model import BandModel, Setting
from .calibration import Calibration
from .crossings import score_for
from .forecaster import Forecast
from .held_out import HeldOut

MEMORIES = np.array([1.0, 4.0, 16.0, 64.0])  # in measurements
DRIFT = len(MEMORIES)  # the chart of the free run
DRIFT_MEMORY = 64.0
SCALING_COVERAGE = 0.9  # of the bands in whose half-widths the errors are counted
LARGEST_SQUARE = 3.0  # times the drift's limit, so that one wild sample is soon forgotten
START_TIMES = 3  # response times, after which a free run has forgotten its start


class Expectation(NamedTuple):
    """Each (time, outputs): the bands one step ahead and of the free run, with no regard to any limits."""

    middle: Floats
    half_width: Floats
    free_middle: Floats
    free_half_width: Floats


class Watch(NamedTuple):
    """The charts' state, which advances in place."""

    averages: Floats  # (charts, outputs)
    seen: Floats  # (outputs,): the measurements so far
    standing: Floats  # (1,): the calm rows that are still needed to end the last alarm

    @classmethod
    def at_start(cls, n_outputs: int) -> "Watch":
        return cls(np.zeros((DRIFT + 1, n_outputs)), np.zeros(n_outputs), np.zeros(1))


@dataclass(frozen=True)
class Detector:
    """`limits` (2, charts, outputs) are how far below and above zero each chart may go."""

    model: BandModel
    limits: Floats

    @classmethod
    def of(cls, model: BandModel, every: float) -> "Detector":
        """With a false alarm at most once in `every` rows, half of them from the drift's chart."""
        if model.paper is not None:
            raise ValueError("An alarm rests on held-out errors, and cv=None makes none. Fit with cv=5.")
        p = model.data.Y.shape[1]
        drift = np.full((2, 1, p), np.inf)
        if model.forecaster.stability.settles:  # Any other free run drifts by itself.
            every *= 2
            for o, process in enumerate(model.forecaster.processes):
                drift[1, 0, o] = _drift_limit(process.model, len(model.data), every * p)
        return cls(model, np.concatenate([_one_step_limits(model, every), drift], axis=1))

    def expectation(self, forecast: Forecast) -> Expectation:
        forecaster = self.model.forecaster
        free_middle = forecast.simulation.corrected + forecaster.means
        long_run = replace(
            forecast,
            middle=free_middle,
            center=free_middle,
            variance=np.tile(forecaster.far_variances, (len(free_middle), 1)),
            spread=forecast.whole_spread,
            lead=np.full(free_middle.shape, float(len(self.model.data))),
        )
        one_step = self._band(forecast, Setting(warmup=0, horizon=1, coverage=SCALING_COVERAGE))
        return Expectation(*one_step, *self._band(long_run, self.model.free_run(SCALING_COVERAGE)))

    def _band(self, forecast: Forecast, setting: Setting) -> tuple[Floats, Floats]:
        edges = self.model.steered(self.model.calibrated(forecast, setting.coverage), setting)
        return (edges.lower + edges.upper) / 2, (edges.upper - edges.lower) / 2

    def take_in(self, watch: Watch, expected: Expectation, Y: Floats) -> tuple[Flags, Flags]:
        """The rows at which a new alarm is raised, and (time, outputs) where a chart is past its limit."""
        forecaster = self.model.forecaster
        scores = (Y - expected.middle) / expected.half_width
        free_scores = (Y - expected.free_middle) / expected.free_half_width
        # Until the start is estimated from several samples, an error says little of the plant.
        skipped = forecaster.ensemble.memory + 2.0
        free_skipped = skipped + START_TIMES * min(forecaster.time, len(self.model.data))
        calm_needed = max(MEMORIES[-1], 4.0 * min(forecaster.time, 250))
        _, raised, passed = _charts(
            scores, free_scores, self.limits, skipped, free_skipped, calm_needed, *watch
        )
        return raised > 0, passed > 0


def _one_step_limits(model: BandModel, every: float) -> Floats:
    """(2, memories, outputs), as in an EWMA control chart.

    An average of memory M has the correlation 1 − 1/M between rows. That gives the normal score z which all
    the averages together cross once in `every` rows. Each limit is at z in the tails of the held-out
    averages. A short log may show those calmer than they can be, so it is at least that for white scores of
    variance σ²: z σ / √(2M − 1).
    """
    p = model.data.Y.shape[1]
    errors = HeldOut.of(model.forecaster, model.data, model.corrections).at_lead(1)
    below, above = model.width_model.distances_for(errors.conditions, SCALING_COVERAGE)
    scores = (2 * errors.error + below - above) / (below + above)
    no_limits = np.full((2, DRIFT + 1, p), np.inf)
    charts, _, _ = _charts(scores, scores, no_limits, 0.0, 0.0, 0.0, *Watch.at_start(p))
    averages = np.where(np.isnan(scores[:, None]), np.nan, charts[:, :DRIFT]).reshape(len(scores), -1)
    columns = averages.shape[1]
    # With no radii and no spread, the scale is the constant floor.
    zeros = np.zeros(averages.shape)
    least = np.full(columns, 1e-3)
    tails = Calibration.of(averages, radii=np.array([zeros, zeros]), spread=zeros, least=least)
    z = score_for(1 / every, starts=0, correlations=1 - 1 / MEMORIES, counts=p)
    held_out = tails.quantiles(np.full(columns, z)) * tails.floor
    white = z * np.sqrt(np.nanmean(scores**2, axis=0) / (2 * MEMORIES[:, None] - 1))
    return np.asarray(np.maximum(held_out.reshape(2, -1, p), np.nan_to_num(white)))


def _drift_limit(process: StateSpace, rows: int, every: float) -> float:
    """What the moving mean square of a free run's scores passes once in `every` rows, if its band is exact.

    With the weights w and the errors' correlations R, that mean square is Σ λ χ²₁, for the eigenvalues λ of
    √w R √w. Pearson's approximation takes the shifted χ² with the same three moments. Its correlation between
    rows is 1 − (1 / Σλ² − 1) / 2M², for the memory M, which gives the rate of crossings.
    """
    weights = (1 - 1 / DRIFT_MEMORY) ** np.arange(4 * DRIFT_MEMORY)
    roots = np.sqrt(weights / weights.sum())
    covariances = process.autocovariances(rows, len(weights))
    eigenvalues = np.linalg.eigvalsh(linalg.toeplitz(covariances / covariances[0]) * np.outer(roots, roots))
    squares, cubes = np.sum(eigenvalues**2), np.sum(eigenvalues**3)
    correlation = 1 - (1 / squares - 1) / (2 * DRIFT_MEMORY**2)
    z = score_for(2 / every, starts=0, correlations=np.array([min(correlation, 1.0)]))  # one side of the two
    freedom = squares**3 / cubes**2
    quantile = special.chdtri(freedom, special.ndtr(-max(z, special.ndtri(SCALING_COVERAGE))))
    return float(
        (1 + cubes / squares * (quantile - freedom)) / special.ndtri((1 + SCALING_COVERAGE) / 2) ** 2
    )


@also_on_symbols
@compiled
def _charts(
    scores: Floats, free_scores: Floats, limits: Floats, skipped: float, free_skipped: float,
    calm_needed: float, averages: Floats, seen: Floats, standing: Floats,
) -> tuple[Floats, Floats, Floats]:  # fmt: skip
    """The charts (time, charts, outputs), and the results of `Detector.take_in` as 0 or 1.

    An alarm stands until `calm_needed` measured rows in a row are calm.
    """
    length, p = scores.shape
    charts = np.empty((length, DRIFT + 1, p))
    raised = np.zeros(length)
    passed = np.zeros((length, p))
    for t in range(length):
        any_passed, any_judged = 0.0, 0.0
        for o in range(p):
            measured = select(np.isnan(scores[t, o]), 0.0, 1.0)
            seen[o] += measured
            any_judged = max(any_judged, measured)
            for k in range(DRIFT + 1):
                if k == DRIFT:
                    value = min(free_scores[t, o] ** 2, LARGEST_SQUARE * limits[1, k, o])
                    counts = measured * (seen[o] > free_skipped) > 0
                    memory = DRIFT_MEMORY
                else:
                    value = scores[t, o]
                    counts = measured * (seen[o] > skipped) > 0
                    memory = MEMORIES[k]
                averages[k, o] += select(counts, (value - averages[k, o]) / memory, 0.0)
                charts[t, k, o] = averages[k, o]
                share = max(-averages[k, o] / limits[0, k, o], averages[k, o] / limits[1, k, o])
                passed[t, o] = max(passed[t, o], measured * (share > 1))
            any_passed = max(any_passed, passed[t, o])
        raised[t] = any_passed * (standing[0] <= 0)
        standing[0] = select(any_passed > 0, calm_needed, max(standing[0] - any_judged, 0.0))
    return charts, raised, passed
