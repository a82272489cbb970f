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
SCALING_COVERAGE = 0.9  # of the band in whose half-widths the errors are counted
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
        flags = [_Watch(self._model, self._limits).take_in(query.U[s], query.Y[s]) for s in query.spans]
        return np.concatenate(flags)

    def step(self, u: Any, y: Any) -> bool:
        """Take in one sample, or several, and return whether a new alarm is raised. `y` may be NaN."""
        return bool(self._live.take_in(*self._reader.rows(u, y)).any())


class _Watch:
    """The alarm's state in one experiment."""

    def __init__(self, model: BandModel, limits: Floats) -> None:
        p = model.data.Y.shape[1]
        self.model = model
        self.limits = limits
        self.run = Run(model.forecaster)
        self.averages = np.zeros((len(MEMORIES), p))
        self.raised = np.zeros(p, dtype=bool)
        self.calm = np.zeros(1)  # the measured rows since an average last passed its limit
        self.calm_needed = max(MEMORIES[-1], 4 * min(model.forecaster.time, 250))
        # Until the start is estimated from several samples, an error says little of the plant.
        self.to_skip = np.full(p, model.forecaster.ensemble.memory + 2)

    def take_in(self, U: Floats, Y: Floats) -> Flags:
        """The rows at which a new alarm is raised. A row's score is (y − the band's middle) / half-width."""
        one_step = Setting(warmup=0, horizon=1, coverage=SCALING_COVERAGE)
        scores = np.full(Y.shape, np.nan)
        for rows, forecast in self.run.advance(U, Y):
            edges = self.model.steered(self.model.calibrated(forecast, SCALING_COVERAGE), one_step)
            scores[rows] = (2 * Y[rows] - edges.lower - edges.upper) / (edges.upper - edges.lower)
        if self.to_skip.any():
            seen = np.cumsum(~np.isnan(Y), axis=0)
            scores[seen <= self.to_skip] = np.nan
            self.to_skip = np.maximum(self.to_skip - seen[-1], 0)
        averages = _averaged(scores, self.averages)
        return np.asarray(_new_alarms(averages, self.limits, self.raised, self.calm, self.calm_needed))


def _in_samples(every: Any, dt: float | None) -> float:
    if isinstance(every, timedelta | np.timedelta64):
        if dt is None:
            raise ValueError(
                "A timedelta needs the sample time in seconds: fit with dt=, or give a number of samples."
            )
        seconds = every.total_seconds() if isinstance(every, timedelta) else every / np.timedelta64(1, "s")
        every = seconds / dt
    is_number = isinstance(every, Real) and not isinstance(every, bool)
    if not (is_number and LEAST_SAMPLES <= float(every) <= MOST_SAMPLES):
        raise ValueError(
            f"false_alarm_every must be a number of samples from {LEAST_SAMPLES} to {MOST_SAMPLES:g}, or a "
            f"timedelta as long, not {every!r}."
        )
    return float(every)


def _limits(model: BandModel, every: float) -> Floats:
    """(2, memories, outputs): how far below and above zero each average may go, as in an EWMA control chart.

    An average of memory M has the correlation 1 − 1/M between rows. That gives the normal score z which all
    the averages together cross once in `every` rows. Each limit is at z in the tails of the held-out
    averages. A short log may show those calmer than they can be, so it is at least that for white scores of
    variance σ²: z σ / √(2M − 1).
    """
    p = model.data.Y.shape[1]
    errors = HeldOut.of(model.forecaster, model.data, model.corrections).at_lead(1)
    below, above = model.width_model.distances_for(errors.conditions, SCALING_COVERAGE)
    scores = (2 * errors.error + below - above) / (below + above)
    averages = _averaged(scores, np.zeros((len(MEMORIES), p))).reshape(len(scores), -1)
    columns = averages.shape[1]
    # With no radii and no spread, the scale is the constant floor.
    zeros = np.zeros(averages.shape)
    least = np.full(columns, 1e-3)
    tails = Calibration.of(averages, radii=np.array([zeros, zeros]), spread=zeros, least=least)
    z = score_for(1 / every, starts=0, correlations=1 - 1 / MEMORIES, counts=p)
    held_out = tails.quantiles(np.full(columns, z)) * tails.floor
    white = z * np.sqrt(np.nanmean(scores**2, axis=0) / (2 * MEMORIES[:, None] - 1))
    return np.asarray(np.maximum(held_out.reshape(2, -1, p), np.nan_to_num(white)))


@compiled
def _averaged(scores: Floats, held: Floats) -> Floats:
    """Exponential averages (time, memories, outputs), which are NaN where the score is. `held` advances."""
    averages = np.full((len(scores), len(MEMORIES), scores.shape[1]), np.nan)
    for t in range(len(scores)):
        for o in range(scores.shape[1]):
            if np.isnan(scores[t, o]):
                continue
            for k in range(len(MEMORIES)):
                held[k, o] += (scores[t, o] - held[k, o]) / MEMORIES[k]
                averages[t, k, o] = held[k, o]
    return averages


@compiled
def _new_alarms(averages: Floats, limits: Floats, raised: Flags, calm: Floats, calm_needed: float) -> Flags:
    """An alarm stands until `calm_needed` measured rows in a row are calm. `raised` and `calm` advance."""
    flags = np.zeros(len(averages), np.bool_)
    for t in range(len(averages)):
        standing = False
        for o in range(len(raised)):
            standing |= raised[o]
        largest = -1.0  # the largest share of a limit; it stays negative in a row with no measurement
        for o in range(len(raised)):
            for k in range(len(MEMORIES)):
                share = max(-averages[t, k, o] / limits[0, k, o], averages[t, k, o] / limits[1, k, o])
                if share > 1:
                    raised[o] = True
                    flags[t] = not standing
                if share > largest:
                    largest = share
        if largest >= 0:
            calm[0] = 0 if largest > 1 else calm[0] + 1
        if calm[0] >= calm_needed:
            for o in range(len(raised)):
                raised[o] = False
    return flags
