"""An alarm for a plant that has changed."""

from datetime import timedelta
from numbers import Real
from typing import Any

import numpy as np

from ..data.arrays import Flags, Floats
from ..data.channels import Channels
from ..data.query import read_query
from ..data.record import Record
from ..data.signals import SampleReader
from ..uncertainty.band_model import BandModel
from ..uncertainty.change_detection import Detector, Watch
from ..uncertainty.diagnosis import RECENT_ROWS, Change, diagnose
from ..uncertainty.runs import Run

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
    changes : dict
        For each of those, what the recent rows show: "offset", "gain", "noise" or "unknown".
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
        self.false_alarm_every = in_samples(false_alarm_every, channels.dt)
        self._detector = Detector.of(model, self.false_alarm_every)
        self._channels = channels
        self._reader = SampleReader(channels)
        self._live = _Monitor(self._detector)

    @property
    def active(self) -> bool:
        return bool(self._live.raised.any())

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(self._channels.output_labels[o] for o in np.flatnonzero(self._live.raised))

    @property
    def changes(self) -> dict[str, Change]:
        forecaster = self._detector.model.forecaster
        changes: dict[str, Change] = dict.fromkeys(self.outputs, "unknown")
        if not forecaster.stability.unstable:  # whose run keeps starting anew
            for name, o in zip(self.outputs, np.flatnonzero(self._live.raised), strict=True):
                errors, center = self._live.recent[..., o].T
                changes[name] = diagnose(forecaster.processes[o].model, errors, center)
        return changes

    def scan(self, X: Any, y: Any = None, groups: Any = None) -> Flags:
        """One flag for each row of a log, true where a new alarm is raised. `step` is not affected."""
        if y is None and not (isinstance(X, Record) and X.n_outputs):
            raise ValueError("scan needs the measured outputs: give y, or a Record as X.")
        query = read_query(self._channels, X, None, y, 0, None, None, groups)
        flags = [_Monitor(self._detector).take_in(query.U[s], query.Y[s]) for s in query.spans]
        return np.concatenate(flags)

    def step(self, u: Any, y: Any) -> bool:
        """Take in one sample, or several, and return whether a new alarm is raised. `y` may be NaN."""
        return bool(self._live.take_in(*self._reader.rows(u, y)).any())


class _Monitor:
    """The alarm's state in one experiment."""

    def __init__(self, detector: Detector) -> None:
        p = detector.model.data.Y.shape[1]
        self.detector = detector
        self.run = Run(detector.model.forecaster)
        self.watch = Watch.at_start(p)
        self.raised = np.zeros(p, dtype=bool)
        self.recent = np.full((RECENT_ROWS, 2, p), np.nan)  # the free run's errors, and its centre

    def take_in(self, U: Floats, Y: Floats) -> Flags:
        """The rows at which a new alarm is raised."""
        flags = np.zeros(len(Y), dtype=bool)
        for rows, forecast in self.run.advance(U, Y):
            expected = self.detector.expectation(forecast)
            flags[rows], passed = self.detector.take_in(self.watch, expected, Y[rows])
            (new,) = np.nonzero(flags[rows])
            since = passed[new[-1] :].any(axis=0) if len(new) else self.raised | passed.any(axis=0)
            self.raised = since & (self.watch.standing > 0)
            latest = np.stack([Y[rows] - expected.free_middle, expected.free_middle], axis=1)
            self.recent = np.concatenate([self.recent, latest])[-RECENT_ROWS:]
        return flags


def in_samples(every: Any, dt: float | None) -> float:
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
