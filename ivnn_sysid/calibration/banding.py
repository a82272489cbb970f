"""Answer a query with the centre and the edges."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ..forecasting.runs import Forecast, forecasts, repeat_warmup
from ..forecasting.steady_state import come_to_rest
from ..signals.arrays import Flags, Floats
from ..signals.experiments import Experiments
from ..signals.query import Query
from ..signals.steering import Edges, Steering
from .calibrate import Calibration

RECENT_ROWS = 2000  # older ones have faded from the steering
MOST_REMEMBERED = 64  # kinds of prediction
Kind = tuple[int, int | None, float]  # of prediction: the warm-up, the horizon and the coverage


@dataclass(frozen=True)
class Update:
    """One experiment that came after the fit. `seen` remembers the band that it got."""

    U: Floats
    Y: Floats
    seen: dict[Kind, tuple[Edges, Floats]] = field(default_factory=dict, init=False, compare=False)


@dataclass(frozen=True)
class Banding:
    """A calibration with the data that it came from, and the `updates` since. The first `absorbed` of
    those are in the data too."""

    calibration: Calibration
    data: Experiments
    updates: tuple[Update, ...] = ()
    absorbed: int = 0
    _steerings: dict[Kind, Steering] = field(default_factory=dict, init=False, compare=False)

    @cached_property
    def n_errors(self) -> int:
        """The held-out errors behind the band of the output that has fewest."""
        return int(np.count_nonzero(~np.isnan(self.calibration.errors), axis=0).min())

    def answer(self, query: Query, coverage: float) -> tuple[Edges, Flags]:
        """The band, and which of its rows are warm-up."""
        edges, warmup = self._calibrated(query, coverage)
        edges = self.steered(edges, query.warmup, query.horizon, coverage)
        repeat_warmup(self.calibration.forecaster, query, edges.center, warmup)
        edges.lower[warmup] = edges.upper[warmup] = edges.center[warmup]
        return edges, warmup

    def at_rest(self, U: Floats, coverage: float) -> Edges:
        """For each row, where a free run at those inputs ends. A band that keeps growing is taken after as
        many samples as the training data have."""
        forecaster, p = self.calibration.forecaster, self.data.Y.shape[1]
        stretch = forecaster.simulate(come_to_rest(forecaster, U)[0], U[:, None])
        center, spread = (values[:, 0] for values in forecaster.vote(stretch.outputs))
        recency = np.tile([len(self.data), 1.0], (len(U), p, 1))
        start = np.zeros(p, dtype=np.int64)
        forecast = Forecast(center, spread, stretch.features[:, 0], stretch.novelty[:, 0], start, recency)
        return self.steering(0, None, coverage).apply(self.edges(forecast, coverage))

    def steered(self, edges: Edges, warmup: int, horizon: int | None, coverage: float) -> Edges:
        """In a gap longer than any in the updates, rolling prediction is steered as the free run it is."""
        steering = self.steering(warmup, horizon, coverage)
        result = steering.apply(edges)
        if horizon is None or not self.updates or coverage == 1:
            return result
        late = edges.lead > max(steering.longest_lead, horizon)
        if not late.any():
            return result
        free = self.steering(self.calibration.forecaster.warmup, None, coverage).apply(edges)
        return replace(
            result,
            lower=np.where(late, free.lower, result.lower),
            upper=np.where(late, free.upper, result.upper),
        )

    def edges(self, forecast: Forecast, coverage: float) -> Edges:
        """The calibrated band, before any steering."""
        lower, upper, extrapolated = self.calibration.envelope.edges(forecast, coverage)
        return Edges(forecast.center, lower, upper, forecast.recency[..., 0] + 1, extrapolated)

    def _calibrated(self, query: Query, coverage: float) -> tuple[Edges, Flags]:
        fitted, rows = self.calibration, len(query.U)
        center, lower, upper, lead = np.full((4, rows, self.data.Y.shape[1]), np.nan)
        whole, warmup = (
            Edges(center, lower, upper, lead, np.zeros(rows, dtype=bool)),
            np.ones(rows, dtype=bool),
        )
        for at, forecast in forecasts(fitted.forecaster, query, fitted.settles):
            piece, warmup[at] = self.edges(forecast, coverage), False
            for name in Edges.__slots__:
                getattr(whole, name)[at] = getattr(piece, name)
        return whole, warmup

    def _judged(self, query: Query, coverage: float) -> tuple[Edges, Floats]:
        edges, warmup = self._calibrated(query, coverage)
        return edges[~warmup], query.Y[~warmup]

    def steering(self, warmup: int, horizon: int | None, coverage: float) -> Steering:
        """What the updates, and with coverage=1.0 the training data, ask of this kind of prediction.

        The same code makes the user's band, so enclosure is checked on the very numbers that a user gets.
        """
        kind = warmup, horizon, coverage
        if kind not in self._steerings:
            data, steering = self.data, Steering.neutral(self.calibration.forecaster.window, coverage)
            if coverage == 1:
                steering = steering.after(
                    *self._judged(Query(data.U, data.Y, data.spans, warmup, horizon), 1.0)
                )
            for update in self.updates if coverage == 1 else self.updates[_first_recent(self.updates) :]:
                steering = steering.after(*self.judge_update(update, kind))
            if len(self._steerings) >= MOST_REMEMBERED:
                self._steerings.clear()
            self._steerings[kind] = steering
        return self._steerings[kind]

    def judge_update(self, update: Update, kind: Kind) -> tuple[Edges, Floats]:
        """A short update is run from a shorter warm-up, so that most of it is judged."""
        (warmup, horizon, coverage), rows = kind, len(update.U)
        if horizon is not None and horizon > (rows // 2 if coverage < 1 else rows - 1):
            warmup, horizon = self.calibration.forecaster.warmup, None
        if horizon is None and (coverage < 1 or warmup >= rows):
            warmup = max(min(warmup, self.calibration.forecaster.warmup, rows // 5), 1)
        kind = warmup, horizon, coverage
        if kind not in update.seen:
            if len(update.seen) >= MOST_REMEMBERED:
                update.seen.clear()
            update.seen[kind] = self._judged(
                Query(update.U, update.Y, [slice(0, rows)], warmup, horizon), coverage
            )
        return update.seen[kind]

    def updated(self, new: Experiments, keep_all: bool) -> "Banding":
        updates = self.updates + tuple(Update(new.U[span], new.Y[span]) for span in new.spans)
        first = 0 if keep_all else _first_recent(updates)
        return replace(self, updates=updates[first:], absorbed=max(self.absorbed - first, 0))


def _first_recent(updates: tuple[Update, ...]) -> int:
    rows_after = np.cumsum([len(update.U) for update in updates[:0:-1]])
    return int(np.count_nonzero(rows_after >= RECENT_ROWS))
