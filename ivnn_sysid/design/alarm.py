"""An alarm for a plant that has changed, from moving averages of the errors one step ahead."""

from datetime import timedelta
from numbers import Real
from typing import Any

import numpy as np

from ..data.arrays import Flags, Floats
from ..data.channels import Channels
from ..data.query import read_query
from ..data.record import Record
from ..data.signals import SampleReader
from ..numerics.compiling import compiled
from ..uncertainty.band_model import BandModel, Setting
from ..uncertainty.calibration import Calibration
from ..uncertainty.crossings import score_for
from ..uncertainty.held_out import HeldOut
from ..uncertainty.runs import Run

MEMORIES = np.array([1.0, 4.0, 16.0, 64.0])  # in measurements: a jump shows in the first, a drift in the last
SCALING_COVERAGE = 0.9
LEAST_SAMPLES, MOST_SAMPLES = 10, 1e15


class Alarm:
    """Raised once when the plant departs from the model, and again only after a calm stretch.

    Get one from `IntervalPredictor.alarm`. It takes the same memory however long it runs.

    Attributes
    ----------
    active : bool
        Whether the last alarm from `step` still stands.
    outputs : tuple of str
        The outputs that raised it.
    false_alarm_every : float
        In samples.

    Examples
    --------
    >>> from ivnn_sysid import IntervalPredictor, datasets
    >>> train, test = datasets.make_two_tanks(random_state=0)
    >>> alarm = IntervalPredictor(random_state=0).fit(train).alarm(false_alarm_every=20_000)
    >>> sensor_jumps = test.y + 1.0 * (np.arange(len(test)) >= 500)
    >>> int(alarm.scan(test.X, sensor_jumps).argmax())
    500
    """

    def __init__(self, model: BandModel, channels: Channels, false_alarm_every: Any) -> None:
        self.false_alarm_every = _in_samples(false_alarm_every, channels.dt)
        if model.paper is not None:
            raise ValueError("An alarm rests on held-out errors, and cv=None makes none. Fit with cv=5.")
        self._model = model
        self._channels = channels
        self._reader = SampleReader(channels)
        self._limits = _limits(model, self.false_alarm_every)
        self._live = _Watch(model, self._limits)

    @property
    def active(self) -> bool:
        return bool(self._live.raised.any())

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(self._channels.output_labels[o] for o in np.flatnonzero(self._live.raised))

    def scan(self, X: Any, y: Any = None, groups: Any = None) -> Flags:
        """One flag for each row of a log, true where a new alarm is raised. `step` is not affected."""
        if y is None and not (isinstance(X, Record) and X.n_outputs):
            raise ValueError("scan needs the measured outputs: give y, or a Record as X.")
        query = read_query(self._channels, X, None, y, 0, None, None, groups)
        return np.concatenate(
            [_Watch(self._model, self._limits).take_in(query.U[s], query.Y[s]) for s in query.spans]
        )

    def step(self, u: Any, y: Any) -> bool:
        """Take in one sample, or several, and return whether a new alarm is raised. `y` may be NaN."""
        return bool(self._live.take_in(*self._reader.rows(u, y)).any())


class _Watch:
    """One experiment under way."""

    def __init__(self, model: BandModel, limits: Floats) -> None:
        self.model = model
        self.limits = limits
        self.run = Run(model.forecaster)
        self.averages = np.zeros(limits.shape[1:])
        self.raised = np.zeros(limits.shape[2], dtype=bool)
        self.calm = np.zeros(1)
        self.patience = max(MEMORIES[-1], 4 * min(model.forecaster.time, 250))
        # Until the start is estimated from several samples, an error says little of the plant.
        self.unjudged = np.full(limits.shape[2], model.forecaster.ensemble.memory + 2)

    def take_in(self, U: Floats, Y: Floats) -> Flags:
        model = self.model
        scores = np.full(Y.shape, np.nan)
        for rows, forecast in self.run.advance(U, Y):
            edges = model.steered(
                model.calibrated(forecast, SCALING_COVERAGE), Setting(0, 1, SCALING_COVERAGE)
            )
            scores[rows] = (2 * Y[rows] - edges.lower - edges.upper) / (edges.upper - edges.lower)
        if self.unjudged.any():
            seen = np.cumsum(~np.isnan(Y), axis=0)
            scores[seen <= self.unjudged] = np.nan
            self.unjudged = np.maximum(self.unjudged - seen[-1], 0)
        return np.asarray(
            _raise(_averaged(scores, self.averages), self.limits, self.raised, self.calm, self.patience)
        )


def _in_samples(every: Any, dt: float | None) -> float:
    if isinstance(every, timedelta | np.timedelta64):
        if dt is None:
            raise ValueError(
                "A timedelta needs the sample time in seconds: fit with dt=, or give a number of samples."
            )
        every = (
            every.total_seconds() if isinstance(every, timedelta) else every / np.timedelta64(1, "s")
        ) / dt
    if (
        isinstance(every, bool)
        or not isinstance(every, Real)
        or not LEAST_SAMPLES <= float(every) <= MOST_SAMPLES
    ):
        raise ValueError(
            f"false_alarm_every must be a number of samples from {LEAST_SAMPLES} to {MOST_SAMPLES:g}, or a "
            f"timedelta as long, not {every!r}."
        )
    return float(every)


def _limits(model: BandModel, every: float) -> Floats:
    """(2, memories, outputs): how far below and above each average may go, by its held-out values."""
    held = HeldOut.of(model.forecaster, model.data, model.corrections)
    p = model.data.Y.shape[1]
    errors = held.at_lead(1)
    below, above = model.width_model.distances_for(errors.conditions, SCALING_COVERAGE)
    scores = (2 * errors.error + below - above) / (below + above)
    averages = _averaged(scores, np.zeros((len(MEMORIES), p))).reshape(len(scores), -1)
    fitted = Calibration.of(
        averages, np.zeros((2, *averages.shape)), np.zeros(averages.shape), np.full(averages.shape[1], 1e-3)
    )
    score = score_for(1 / every, 0, 1 - 1 / MEMORIES, p)
    sides = fitted.quantiles(np.full(averages.shape[1], score)) * fitted.floor
    # A short log may show its slow averages to be calmer than those of white noise can be.
    white = score * np.sqrt(np.nanmean(scores**2, axis=0) / (2 * MEMORIES[:, None] - 1))
    return np.asarray(np.maximum(sides.reshape(2, -1, p), np.nan_to_num(white)))


@compiled
def _averaged(scores: Floats, held: Floats) -> Floats:
    """Exponential averages (time, memories, outputs), which are NaN where the score is. `held` advances."""
    averages = np.full((len(scores), len(MEMORIES), scores.shape[1]), np.nan)
    for t in range(len(scores)):
        for o in range(scores.shape[1]):
            for k in range(0 if np.isnan(scores[t, o]) else len(MEMORIES)):
                held[k, o] += (scores[t, o] - held[k, o]) / MEMORIES[k]
                averages[t, k, o] = held[k, o]
    return averages


@compiled
def _raise(averages: Floats, limits: Floats, raised: Flags, calm: Floats, patience: float) -> Flags:
    """An alarm stands until `patience` measured rows in a row are calm. `raised` and `calm` advance."""
    flags = np.zeros(len(averages), np.bool_)
    for t in range(len(averages)):
        standing, largest = False, -1.0
        for o in range(len(raised)):
            standing |= raised[o]
        for o in range(len(raised)):
            for k in range(len(MEMORIES)):
                share = max(-averages[t, k, o] / limits[0, k, o], averages[t, k, o] / limits[1, k, o])
                if share > 1:
                    raised[o], flags[t] = True, not standing
                if share > largest:
                    largest = share
        if largest >= 0:
            calm[0] = 0 if largest > 1 else calm[0] + 1
        if calm[0] >= patience:
            for o in range(len(raised)):
                raised[o] = False
    return flags
