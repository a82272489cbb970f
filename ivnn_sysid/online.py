"""The band in a live loop."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from .band import Band
from .data.arrays import Flags, Floats
from .data.channels import Channels
from .data.record import Record, allows_far
from .data.signals import SampleReader, as_rows
from .export.state_layout import StateLayout
from .uncertainty.adaptation import Adapter
from .uncertainty.band_model import BandModel, Setting
from .uncertainty.forecaster import Forecast, State
from .uncertainty.runs import Run, free_run, start_free_run
from .uncertainty.steering import Edges, Steering


class Stream:
    """One sample in, its band out. Get one from `IntervalPredictor.stream`.

    Attributes
    ----------
    outside : bool
        Whether a measurement given to the last `step` lay outside its band.

    Examples
    --------
    >>> from ivnn_sysid import IntervalPredictor, datasets
    >>> train, test = datasets.make_two_tanks(random_state=0)
    >>> stream = IntervalPredictor(random_state=0).fit(train).stream(test.X[:50], test.y[:50])
    >>> band = stream.step(test.X[50], test.y[50] + 5.0)
    >>> stream.outside
    True
    """

    def __init__(
        self, model: BandModel, channels: Channels, coverage: float, u_init: Any, y_init: Any, adapt: bool
    ) -> None:
        self._model, self._channels, self._coverage = model, channels, coverage
        self._reader = SampleReader(channels)
        U, Y = _read_warmup(channels, u_init, y_init)
        self._warmup: tuple[Floats | None, Floats] = U, Y
        self._run: Run | None = None
        self._last_input = U[-1] if U is not None and len(U) else None
        self._given = len(Y)
        self._adapter = Adapter(model, coverage, len(Y)) if adapt else None
        self.outside = False

    def step(self, u: Any = None, y: Any = None) -> Band:
        """Return this sample's band, and then take in its measurement `y`, if there is one.

        Several rows at once give the same as one step for each. A sample that is refused, such as a
        logger's -9999, leaves the stream as it was: repeat the step without that measurement.
        """
        U, Y = self._reader.rows(u, y)
        forecasts = self._running(U[0], Y[0]).advance(U, Y)
        if self._adapter is None:
            edges = Edges.joined(
                [self._model.band(forecast, self._setting(forecast)) for _, forecast in forecasts]
            )
        else:
            calibrated = self._calibrated(forecasts)
            rows = [self._adapter.step(calibrated[t : t + 1], U[[t]], Y[[t]]) for t in range(len(U))]
            edges = self._model.limited(Edges.joined(rows))
        band = self._band(edges)
        self._last_input = U[-1]
        if y is None:
            self.outside = False
        else:
            measured = self._channels.shaped(Y)
            self.outside = bool((measured < band.lower).any() or (measured > band.upper).any())
        return band

    def forecast(self, U: Any = None, *, steps: int | None = None) -> Band:
        """The band for planned inputs, starting at the next sample. The stream stays where it is."""
        U = self._reader.rows(U, None)[0] if steps is None else self._channels.inputs(U, "U", steps)
        forecasts = free_run(self._model.forecaster, self._state(U[0]), U, 0)
        return self._band(self._model.limited(self._free_run_steering().apply(self._calibrated(forecasts))))

    @property
    def state(self) -> Floats:
        """The initial state with which the system from `to_control` goes on from here."""
        layout = self._layout
        if self._last_input is None and self._channels.n_inputs:
            if self._given:
                raise ValueError("The state depends on the inputs of the warm-up: pass u_init with y_init.")
            return np.zeros(layout.size)
        u = np.empty(0) if self._last_input is None else self._last_input
        return layout.pack(self._state(u), self._given)

    @cached_property
    def _layout(self) -> StateLayout:
        return StateLayout(self._model.forecaster, self._model.data)

    def _given_rows(self, u: Floats) -> tuple[Floats, Floats]:
        """The warm-up. If its inputs are unknown, they are taken to have been `u`."""
        U, Y = self._warmup
        return np.tile(u, (len(Y), 1)) if U is None else U, Y

    def _state(self, u: Floats) -> State:
        """A copy of where the run stands."""
        if self._run is not None and self._run.state is not None:
            return self._run.state.copy()
        U, Y = self._given_rows(u)
        return start_free_run(self._model.forecaster, np.vstack([U, u]), Y)

    def _running(self, u: Floats, y: Floats) -> Run:
        """If measurements go on, the warm-up is the start of a rolling prediction, and else of a free run."""
        if self._run is None:
            U, Y = self._given_rows(u)
            run = Run(self._model.forecaster)
            if np.isnan(y).all() or np.isnan(Y).all():
                run.state = self._state(u)
                run.remember(U, Y)
            else:
                run.take_in(U, Y)
            self._run, run.row = run, 0
        return self._run

    def _calibrated(self, forecasts: Iterable[tuple[slice, Forecast]]) -> Edges:
        return Edges.joined([self._model.calibrated(forecast, self._coverage) for _, forecast in forecasts])

    def _setting(self, forecast: Forecast) -> Setting:
        """A free run until a measurement has been taken in, and `horizon=1` from then on."""
        return Setting(self._given, None, self._coverage) if forecast.free else Setting(0, 1, self._coverage)

    def _free_run_steering(self) -> Steering:
        if self._adapter is not None:
            return self._adapter.free_run
        return self._model.steering(Setting(self._given, None, self._coverage))

    def _band(self, edges: Edges) -> Band:
        return as_band(edges, np.zeros(len(edges.center), dtype=bool), self._coverage, self._channels)


def as_band(edges: Edges, warmup: Flags, coverage: float, channels: Channels) -> Band:
    center = channels.shaped(edges.center)
    lower = channels.shaped(edges.lower)
    upper = channels.shaped(edges.upper)
    return Band(
        center, lower, upper, edges.extrapolated, warmup, coverage, channels.output_names, channels.dt
    )


def _read_warmup(channels: Channels, u_init: Any, y_init: Any) -> tuple[Floats | None, Floats]:
    if y_init is None and isinstance(u_init, Record) and u_init.n_outputs:
        y_init = u_init
    U = None if u_init is None else channels.inputs(as_rows(u_init, channels.n_inputs), "u_init")
    if y_init is None:
        return U, np.full((0 if U is None else len(U), channels.n_outputs), np.nan)
    Y = channels.outputs(y_init, "y_init", allows_far(u_init))
    if U is not None and len(U) != len(Y):
        raise ValueError(f"u_init has {len(U)} rows and y_init has {len(Y)}. They must be the same samples.")
    return U, Y
