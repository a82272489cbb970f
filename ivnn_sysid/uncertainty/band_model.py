"""All that a fit has learnt, and the band that it gives for a query."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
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
EXPLAINED = 0.9  # the share of an output's variance that a useful model leaves, at most
MOST_REMEMBERED = 64  # kinds of prediction


class Setting(NamedTuple):
    """A kind of prediction. A free run has no `horizon`."""

    warmup: int
    horizon: int | None
    coverage: float


@dataclass(frozen=True)
class Update:
    """One experiment that came after the fit. `seen` remembers the band that it got."""

    U: Annotated[Floats, "rows, inputs"]
    Y: Annotated[Floats, "rows, outputs"]
    seen: dict[Setting, tuple[Edges, Floats]] = field(default_factory=dict, init=False, compare=False)


@dataclass(frozen=True)
class BandModel:
    """A forecaster and the model of its width, with the data behind them and the `updates` since.

    The first `absorbed` updates are in the data too. `corrections` are as in `HeldOut`, and `errors` are each
    row's in a held-out free run. With `paper`, a free run has that band in place of the width model's.
    `limits` (2, outputs) bound every result.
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
        """With `paper_coverage`, a free run gets the paper's band for that rate.

        Otherwise the error process is fitted on about `most_rows`.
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
        """The same, but with no correction that the centre lacks. The design tools find their own."""
        forecaster = self.forecaster
        if forecaster.correction is None or forecaster.corrects_center:
            return self
        model = self._of(
            fit_forecaster(forecaster.ensemble, self.data, "corrected model", forecaster.warmup), None
        )
        updates = tuple(Update(update.U, update.Y) for update in self.updates)
        return replace(model, limits=self.limits, updates=updates, absorbed=self.absorbed)

    @cached_property
    def n_errors(self) -> int:
        """The held-out errors behind the band of the output that has fewest."""
        return int(np.count_nonzero(~np.isnan(self.errors), axis=0).min())

    @property
    def rmse(self) -> Floats:
        """Each output's, in a held-out free run."""
        return np.sqrt(_variance(self.errors, centred=False))

    @property
    def no_better_than_mean(self) -> Flags:
        """For each output, whether the inputs fail to explain it: by the held-out free run, and by its steps.

        A run of a plant that does not settle may stray as far as the output does, and still show its moves.
        """
        measured = np.where(np.isnan(self.errors), np.nan, self.data.Y)
        joined = self.data.age[1:] > 0
        levels = _variance(self.errors, centred=False) > EXPLAINED * _variance(measured)
        moves = _variance(np.diff(self.errors, axis=0)[joined]) < EXPLAINED * _variance(
            np.diff(measured, axis=0)[joined]
        )
        return np.asarray(
            levels & ~moves & bool(self.data.U.shape[1]) & (not self.forecaster.stability.unstable)
        )

    def answer(self, query: Query, coverage: float, simultaneous: bool = False) -> tuple[Edges, Flags]:
        """The band, and which of its rows are warm-up."""
        if simultaneous and (coverage == 1 or self.paper is not None):
            raise ValueError(
                "simultaneous=True needs a coverage below 1.0, and held-out errors, which cv=None lacks."
            )
        score = whole_run_score(self.forecaster, query, coverage) if simultaneous else None
        setting = Setting(query.warmup, query.horizon, coverage)
        # Piece by piece, so that a long run takes little more memory than its result.
        edges, warmup = self._filled(query, lambda forecast: self.band(forecast, setting, score), False)
        repeat_warmup(self.forecaster, query, edges.center, warmup)
        given = self.limited(edges[warmup]).center
        edges.center[warmup] = edges.lower[warmup] = edges.upper[warmup] = given
        return edges, warmup

    def at_rest(self, U: Floats, coverage: float) -> Edges:
        """For each row, where a free run at those inputs ends: after a hundred times the training data."""
        return self.band(self.forecaster.at_rest(U, 100 * len(self.data)), Setting(0, None, coverage))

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
        return Edges(
            forecast.center, forecast.middle - below, forecast.middle + above, forecast.lead, outside
        )

    def limited(self, edges: Edges) -> Edges:
        if self.limits is None:
            return edges
        center, lower, upper = np.clip(edges.stacked, *self.limits).swapaxes(0, 1)
        return replace(edges, center=center, lower=lower, upper=upper)

    def steered(self, edges: Edges, setting: Setting) -> Edges:
        """In a gap longer than any in the updates, rolling prediction is steered as the free run it is."""
        steering = self.steering(setting)
        rolling = steering.apply(edges)
        encloses = setting.coverage == 1
        if setting.horizon is None or not (self.updates or encloses):
            return rolling
        in_gap = edges.lead > max(steering.longest_lead, setting.horizon)
        if not in_gap.any():
            return rolling
        free = self.steering(self.free_run(setting.coverage)).apply(edges)
        lower = np.minimum(free.lower, rolling.lower) if encloses else free.lower
        upper = np.maximum(free.upper, rolling.upper) if encloses else free.upper
        return replace(
            rolling,
            lower=np.where(in_gap, lower, rolling.lower),
            upper=np.where(in_gap, upper, rolling.upper),
        )

    def free_run(self, coverage: float) -> Setting:
        """After a whole warm-up."""
        return Setting(self.forecaster.warmup, None, coverage)

    def _filled(
        self, query: Query, edges_of: Callable[[Forecast], Edges], leads: bool
    ) -> tuple[Edges, Flags]:
        shape = (len(query.U), self.data.Y.shape[1])
        warmup = np.ones(len(query.U), dtype=bool)
        center, lower, upper = np.full((3, *shape), np.nan)
        lead = np.full(shape, np.nan) if leads else np.broadcast_to(np.nan, shape)
        whole = Edges(center, lower, upper, lead, ~warmup)
        for at, forecast in forecasts(self.forecaster, query):
            piece = edges_of(forecast)
            warmup[at] = False
            for name in Edges.__slots__:
                if leads or name != "lead":
                    getattr(whole, name)[at] = getattr(piece, name)
        return whole, warmup

    def _judged(self, query: Query, coverage: float) -> tuple[Edges, Floats]:
        pieces, measured = [], []
        for span in query.spans:
            U, Y = query.U[span], query.Y[span]
            given = usable_warmup(self.forecaster, Y, query.warmup)
            edges, warmup = self._filled(
                Query(U, Y, [slice(0, len(U))], given, query.horizon),
                lambda f: self.calibrated(f, coverage),
                True,
            )
            pieces.append(edges[~warmup])
            measured.append(Y[~warmup])
        return Edges.joined(pieces), np.vstack(measured)

    def neutral_steering(self, coverage: float) -> Steering:
        ensemble = self.forecaster.ensemble
        return Steering.neutral(ensemble.middle, ensemble.extent, self.forecaster.time, coverage)

    def steering(self, setting: Setting) -> Steering:
        """What the updates, and with coverage=1.0 the training data, ask of this kind of prediction.

        The same code makes the user's band, so enclosure is checked on the very numbers that a user gets.
        """
        if setting not in self._steerings:
            warmup, horizon, coverage = setting
            data = self.data
            steering = self.neutral_steering(coverage)
            if coverage == 1:
                steering = steering.after(
                    *self._judged(Query(data.U, data.Y, data.spans, warmup, horizon), 1.0)
                )
            for update in self.updates if coverage == 1 else self.updates[_first_recent(self.updates) :]:
                steering = steering.after(*self.judge_update(update, setting))
            if len(self._steerings) >= MOST_REMEMBERED:
                self._steerings.clear()
            self._steerings[setting] = steering
        return self._steerings[setting]

    def judge_update(self, update: Update, setting: Setting) -> tuple[Edges, Floats]:
        """A short update is run from a shorter warm-up, so that most of it is judged."""
        warmup, horizon, coverage = setting
        rows = len(update.U)
        if horizon is not None and horizon > (rows // 2 if coverage < 1 else rows - 1):
            warmup, horizon = self.forecaster.warmup, None
        if horizon is None and (coverage < 1 or warmup >= rows):
            warmup = max(min(warmup, self.forecaster.warmup, rows // 5), 1)
        setting = Setting(warmup, horizon, coverage)
        if setting not in update.seen:
            if len(update.seen) >= MOST_REMEMBERED:
                update.seen.clear()
            update.seen[setting] = self._judged(
                Query(update.U, update.Y, [slice(0, rows)], warmup, horizon), coverage
            )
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
        U, Y = (np.vstack([getattr(part, name) for part in (old, *fresh)]) for name in "UY")
        edges = np.r_[old.edges, len(old) + np.cumsum([len(update.U) for update in fresh])]
        data = Experiments(U, Y, edges, old.dt)
        # No member has seen the new rows, so they form a block in which the centre stands for itself.
        blocks = np.r_[ensemble.blocks, np.full(len(data) - len(old), LATER_BLOCK)]
        forecaster = replace(self.forecaster, ensemble=replace(ensemble, blocks=blocks))
        paper = self.paper
        if paper is not None:
            paper = fit_paper_band(forecaster, data, paper.budget.fitted, seed)[0]
        updates = tuple(Update(update.U, update.Y) for update in self.updates)
        model = self._of(HeldOut.of(forecaster, data, self.corrections), paper)
        return replace(model, limits=self.limits, updates=updates, absorbed=len(updates))


def _variance(values: Floats, centred: bool = True) -> Floats:
    known = np.ma.masked_invalid(values)
    return np.asarray(np.ma.filled(known.var(axis=0) if centred else (known**2).mean(axis=0), 0.0))


def _first_recent(updates: tuple[Update, ...]) -> int:
    rows_after = np.cumsum([len(update.U) for update in updates[:0:-1]])
    return int(np.count_nonzero(rows_after >= RECENT_ROWS))
