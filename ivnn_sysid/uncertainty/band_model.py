"""All that a fit has learnt, and the band that it gives for a query."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Annotated, NamedTuple

import numpy as np

from ..data.arrays import Flags, Floats
from ..data.blocks import LATER_BLOCK
from ..data.experiments import Experiments
from ..data.query import Query
from ..network.shallow import Network
from ..systems.ensemble import Ensemble, KeptModel
from .crossings import whole_run_score
from .error_process import MOST_ROWS
from .forecaster import Forecast, Forecaster, FreeRun
from .held_out import HeldOut, fit_forecaster
from .paper import PaperBand, fit_paper_band, window_lags
from .runs import forecasts, repeat_warmup, usable_warmup
from .steering import Edges, Steering
from .width import WidthModel, distances

RECENT_ROWS = 2000  # older ones have faded from the steering
MOST_UNEXPLAINED = 0.9  # the share of an output's variance that a useful model may leave
MOST_CACHED = 64  # settings


class Setting(NamedTuple):
    """A kind of prediction. A free run has no `horizon`."""

    warmup: int
    horizon: int | None
    coverage: float


@dataclass(frozen=True)
class Update:
    """One experiment that came after the fit. `seen` caches its calibrated band for each setting."""

    U: Annotated[Floats, "rows, inputs"]
    Y: Annotated[Floats, "rows, outputs"]
    seen: dict[Setting, tuple[Edges, Floats]] = field(default_factory=dict, init=False, compare=False)


@dataclass(frozen=True)
class BandModel:
    """A forecaster and the model of its width, with the data behind them and the `updates` since.

    The first `absorbed` updates are in the data too. `corrections` are as in `HeldOut`. `errors` are those of
    a held-out free run through the data. With `paper`, a free run has that band in place of the width
    model's. `limits` (2, outputs) bound every result.
    """

    forecaster: Forecaster
    width_model: WidthModel
    paper: PaperBand | None
    data: Experiments
    corrections: tuple[Network, ...]
    errors: Annotated[Floats, "rows, outputs"]
    limits: Annotated[Floats, "2, outputs"] | None = None
    updates: tuple[Update, ...] = ()
    absorbed: int = 0
    _steerings: dict[Setting, Steering] = field(default_factory=dict, init=False, compare=False)

    @classmethod
    def fit(
        cls, ensemble: Ensemble, data: Experiments, warmup: int | None, seed: int, correct_center: bool,
        paper_coverage: float | None, most_rows: int = MOST_ROWS,
    ) -> "BandModel":  # fmt: skip
        """Fit the error processes, on about `most_rows`, and calibrate the width.

        With `paper_coverage`, a free run gets the paper's band for that rate, and `most_rows` is not used.
        """
        if paper_coverage is None:
            # Nothing refits a kept model, so the band must follow its bias even where the centre does not.
            kept = isinstance(ensemble, KeptModel)
            free_run: FreeRun = "model" if kept and not correct_center else "middle"
            correction_seed = seed if correct_center or kept else None
            held = fit_forecaster(
                ensemble, data, free_run, warmup, correction_seed=correction_seed, most_rows=most_rows
            )
            return cls._of(held, None)
        lags = window_lags(ensemble.memory, data.U.shape[1] + data.Y.shape[1])
        held = fit_forecaster(ensemble, data, "corrected model", warmup, lags)
        paper, network = fit_paper_band(held.forecaster, data, paper_coverage, seed)
        if correct_center:
            held = fit_forecaster(ensemble, data, "corrected model", warmup, lags, correction=network)
        return cls._of(held, paper)

    @classmethod
    def _of(cls, held: HeldOut, paper: PaperBand | None) -> "BandModel":
        errors = np.full(held.data.Y.shape, np.nan)
        errors[held.rows] = held.simulation_errors()
        return cls(held.forecaster, WidthModel.of(held), paper, held.data, held.corrections, errors)

    @cached_property
    def round_center(self) -> "BandModel":
        """The same, without a correction network that only the band follows.

        The design tools use it, since their model error Δ takes the place of that network.
        """
        forecaster = self.forecaster
        if forecaster.correction is None or forecaster.corrects_center:
            return self
        held = fit_forecaster(forecaster.ensemble, self.data, "corrected model", forecaster.warmup)
        model = self._of(held, None)
        return replace(model, limits=self.limits, updates=_uncached(self.updates), absorbed=self.absorbed)

    @cached_property
    def n_errors(self) -> int:
        """The number of held-out errors of the output that has fewest."""
        return int(np.count_nonzero(~np.isnan(self.errors), axis=0).min())

    @property
    def rmse(self) -> Floats:
        """The root mean square of each output's errors in a held-out free run."""
        return np.sqrt(_mean_square(self.errors))

    @property
    def no_better_than_mean(self) -> Flags:
        """For each output, whether the held-out free run explains neither its level nor its changes.

        The changes count since a run of a plant that does not settle may drift far off, and still follow its
        moves. A model with no input, or an unstable one, is not judged.
        """
        if not self.data.U.shape[1] or self.forecaster.stability.unstable:
            return np.zeros(self.errors.shape[1], dtype=bool)
        measured = np.where(np.isnan(self.errors), np.nan, self.data.Y)
        misses_level = _mean_square(self.errors) > MOST_UNEXPLAINED * _variance(measured)
        same_experiment = self.data.age[1:] > 0
        error_changes = np.diff(self.errors, axis=0)[same_experiment]
        output_changes = np.diff(measured, axis=0)[same_experiment]
        explains_changes = _variance(error_changes) < MOST_UNEXPLAINED * _variance(output_changes)
        return np.asarray(misses_level & ~explains_changes)

    def answer(self, query: Query, coverage: float, simultaneous: bool = False) -> tuple[Edges, Flags]:
        """The band, and which of its rows are warm-up."""
        if simultaneous and (coverage == 1 or self.paper is not None):
            raise ValueError(
                "simultaneous=True needs a coverage below 1.0, and held-out errors, which cv=None lacks."
            )
        score = whole_run_score(self.forecaster, query, coverage) if simultaneous else None
        setting = Setting(query.warmup, query.horizon, coverage)
        edges, warmup = self._assembled(query, lambda piece: self.band(piece, setting, score), leads=False)
        repeat_warmup(self.forecaster, query, edges.center, warmup)
        given = self.limited(edges[warmup]).center
        edges.center[warmup] = edges.lower[warmup] = edges.upper[warmup] = given
        return edges, warmup

    def at_rest(self, U: Floats, coverage: float) -> Edges:
        """For each row of constant inputs, the band of a free run 100 times as long as the data."""
        forecast = self.forecaster.at_rest(U, lead=100 * len(self.data))
        return self.band(forecast, Setting(warmup=0, horizon=None, coverage=coverage))

    def band(self, forecast: Forecast, setting: Setting, score: float | None = None) -> Edges:
        """What the user gets: calibrated, steered by any updates, and within the limits."""
        return self.limited(self.steered(self.calibrated(forecast, setting.coverage, score), setting))

    def calibrated(self, forecast: Forecast, coverage: float, score: float | None = None) -> Edges:
        """The band before any steering. A normal `score` takes the place of the coverage's."""
        run = forecast.simulation
        terms, outside = self.width_model.terms(self.forecaster.conditions(forecast))
        outside = outside | run.outside
        if not self.forecaster.stability.settles:
            outside = outside | (forecast.lead.max(axis=1) > self.data.lengths.max())
        if self.paper is not None and forecast.free:
            bounds = self.paper.bounds(run.center, run.windows, coverage)
            return Edges(forecast.center, bounds.lower, bounds.upper, forecast.lead, outside)
        if score is None:
            factors = self.width_model.at(coverage)
        else:
            factors = self.width_model.factors(np.full(terms.shape[2], score))
        below, above = distances(terms, factors[:, None])
        lower = forecast.middle - below
        upper = forecast.middle + above
        return Edges(forecast.center, lower, upper, forecast.lead, outside)

    def limited(self, edges: Edges) -> Edges:
        if self.limits is None:
            return edges
        center, lower, upper = np.clip(edges.stacked, *self.limits).swapaxes(0, 1)
        return replace(edges, center=center, lower=lower, upper=upper)

    def steered(self, edges: Edges, setting: Setting) -> Edges:
        """Apply the setting's steering.

        In a gap of the measurements longer than any that it has learnt from, a rolling prediction gets the
        steering of a free run. With coverage=1.0 it gets the wider of the two.
        """
        steering = self.steering(setting)
        steered = steering.apply(edges)
        encloses = setting.coverage == 1
        if setting.horizon is None or not (self.updates or encloses):
            return steered
        in_gap = edges.lead > max(steering.longest_lead, setting.horizon)
        if not in_gap.any():
            return steered
        free = self.steering(self.free_run(setting.coverage)).apply(edges)
        lower = np.minimum(free.lower, steered.lower) if encloses else free.lower
        upper = np.maximum(free.upper, steered.upper) if encloses else free.upper
        return replace(
            steered,
            lower=np.where(in_gap, lower, steered.lower),
            upper=np.where(in_gap, upper, steered.upper),
        )

    def free_run(self, coverage: float) -> Setting:
        """The setting of a free run after a whole warm-up."""
        return Setting(self.forecaster.warmup, None, coverage)

    def _assembled(
        self, query: Query, edges_of: Callable[[Forecast], Edges], leads: bool
    ) -> tuple[Edges, Flags]:
        """The edges of all the query's forecasts, and which rows are warm-up. Without `leads`, those are NaN.

        It works piece by piece, so that a long run takes little more memory than its result.
        """
        shape = (len(query.U), self.data.Y.shape[1])
        warmup = np.ones(len(query.U), dtype=bool)
        center, lower, upper = np.full((3, *shape), np.nan)
        lead = np.full(shape, np.nan) if leads else np.broadcast_to(np.nan, shape)
        extrapolated = np.zeros(len(query.U), dtype=bool)
        for rows, forecast in forecasts(self.forecaster, query):
            piece = edges_of(forecast)
            warmup[rows] = False
            center[rows] = piece.center
            lower[rows] = piece.lower
            upper[rows] = piece.upper
            extrapolated[rows] = piece.extrapolated
            if leads:
                lead[rows] = piece.lead
        return Edges(center, lower, upper, lead, extrapolated), warmup

    def _judged(self, query: Query, coverage: float) -> tuple[Edges, Floats]:
        """The calibrated band of the rows that a query predicts, and their measurements."""
        calibrated = partial(self.calibrated, coverage=coverage)
        pieces, measured = [], []
        for span in query.spans:
            U, Y = query.U[span], query.Y[span]
            given = usable_warmup(self.forecaster, Y, query.warmup)
            single = Query(U, Y, [slice(0, len(U))], given, query.horizon)
            edges, warmup = self._assembled(single, calibrated, leads=True)
            pieces.append(edges[~warmup])
            measured.append(Y[~warmup])
        return Edges.joined(pieces), np.vstack(measured)

    def steering(self, setting: Setting) -> Steering:
        """The steering that this kind of prediction learns from the updates.

        With coverage=1.0 it also learns from the training data. The same code makes the user's band, so
        enclosure is checked on the very numbers that a user gets.
        """
        if setting not in self._steerings:
            warmup, horizon, coverage = setting
            ensemble = self.forecaster.ensemble
            steering = Steering.neutral(ensemble.middle, ensemble.extent, self.forecaster.time, coverage)
            if coverage == 1:
                training = Query(self.data.U, self.data.Y, self.data.spans, warmup, horizon)
                steering = steering.after(*self._judged(training, 1.0))
                updates = self.updates
            else:
                updates = self.updates[_first_recent(self.updates) :]
            for update in updates:
                steering = steering.after(*self.judge_update(update, setting))
            if len(self._steerings) >= MOST_CACHED:
                self._steerings.clear()
            self._steerings[setting] = steering
        return self._steerings[setting]

    def judge_update(self, update: Update, setting: Setting) -> tuple[Edges, Floats]:
        """The calibrated band of an update's predicted rows, and their measurements.

        An update that is too short for the horizon is run free. A free run's warm-up is cut to a fifth of the
        update, so that most rows are judged. To enclose, the setting changes only if it would leave no row.
        """
        warmup, horizon, coverage = setting
        rows = len(update.U)
        longest_horizon = rows // 2 if coverage < 1 else rows - 1
        if horizon is not None and horizon > longest_horizon:
            warmup, horizon = self.forecaster.warmup, None
        if horizon is None and (coverage < 1 or warmup >= rows):
            warmup = max(min(warmup, self.forecaster.warmup, rows // 5), 1)
        setting = Setting(warmup, horizon, coverage)
        if setting not in update.seen:
            if len(update.seen) >= MOST_CACHED:
                update.seen.clear()
            query = Query(update.U, update.Y, [slice(0, rows)], warmup, horizon)
            update.seen[setting] = self._judged(query, coverage)
        return update.seen[setting]

    def updated(self, new: Experiments, keep_all: bool) -> "BandModel":
        updates = self.updates + tuple(Update(new.U[span], new.Y[span]) for span in new.spans)
        first = 0 if keep_all else _first_recent(updates)
        return replace(self, updates=updates[first:], absorbed=max(self.absorbed - first, 0))

    def recalibrated(self, seed: int) -> "BandModel":
        """With the updates among the data. The forecaster, and so the centre, stays as it is."""
        old = self.data
        fresh = self.updates[self.absorbed :]
        ensemble = self.forecaster.ensemble
        U = np.vstack([old.U, *(update.U for update in fresh)])
        Y = np.vstack([old.Y, *(update.Y for update in fresh)])
        edges = np.r_[old.edges, len(old) + np.cumsum([len(update.U) for update in fresh])]
        data = Experiments(U, Y, edges, old.dt)
        # No member has seen the new rows, so the centre's own errors on them are held out.
        blocks = np.r_[ensemble.blocks, np.full(len(data) - len(old), LATER_BLOCK)]
        forecaster = replace(self.forecaster, ensemble=replace(ensemble, blocks=blocks))
        paper = self.paper
        if paper is not None:
            paper = fit_paper_band(forecaster, data, paper.budget.fitted, seed)[0]
        model = self._of(HeldOut.of(forecaster, data, self.corrections), paper)
        return replace(model, limits=self.limits, updates=_uncached(self.updates), absorbed=len(self.updates))


def _variance(values: Floats) -> Floats:
    """Of the finite values in each column; 0 if there are none."""
    return np.asarray(np.ma.filled(np.ma.masked_invalid(values).var(axis=0), 0.0))


def _mean_square(values: Floats) -> Floats:
    """Of the finite values in each column; 0 if there are none."""
    return np.asarray(np.ma.filled((np.ma.masked_invalid(values) ** 2).mean(axis=0), 0.0))


def _uncached(updates: tuple[Update, ...]) -> tuple[Update, ...]:
    """Copies for another model, in which the cached bands would be wrong."""
    return tuple(Update(update.U, update.Y) for update in updates)


def _first_recent(updates: tuple[Update, ...]) -> int:
    """The index of the oldest update that has fewer than `RECENT_ROWS` after it."""
    rows_after = np.cumsum([len(update.U) for update in updates[:0:-1]])
    return int(np.count_nonzero(rows_after >= RECENT_ROWS))
