"""A step that leaves room for a measurement, and that measurement, as two `Program`s.

Like the free run's step, they are the stream's and the alarm's own code, run on symbols.
"""

from typing import Any

import numpy as np

from ..data.channels import Channels
from ..numerics.program import Program
from ..numerics.symbols import record, symbols
from ..uncertainty.band_model import Setting
from ..uncertainty.change_detection import Detector, Expectation
from ..uncertainty.forecaster import Forecast, State
from ..uncertainty.steering import Edges
from .recorded_band import band_program
from .state_layout import LastSample, StateLayout

FLAGS = ("outside", "extrapolated", "alarm", "alarm_active")
UNSTABLE = (
    "An unstable plant's model must keep starting anew from the measurements, which only stream() does."
)


def step_program(detector: Detector, channels: Channels, coverage: float) -> Program:
    """As `band_program`, with the band of a stream: a free run's until a measurement has been taken in."""
    model = detector.model
    layout = StateLayout(model.forecaster, model.data)

    def finish(x: Any, state: State, given: int, forecast: Forecast, free_run: Edges) -> tuple[Any, Any]:
        rolling = model.band(forecast, Setting(warmup=0, horizon=1, coverage=coverage))
        band = np.where(forecast.free, symbols(free_run.stacked[0]), symbols(rolling.stacked[0]))
        _, lower, upper = band
        sample = LastSample(
            lower=lower,
            upper=upper,
            corrected=forecast.simulation.corrected[0],
            spread=forecast.whole_spread[0],
            extrapolated=symbols(rolling.extrapolated),
            expected=np.concatenate(list(detector.expectation(forecast))),
        )
        _, watch = layout.measuring(x)
        return layout.pack(state, given, (sample, watch)), band

    return band_program(model, channels, model.free_run(coverage), finish)


def measurement_program(detector: Detector) -> Program:
    """From (the state after a step, that sample's measurements) to (the state, the `FLAGS` as 0 or 1)."""
    forecaster = detector.model.forecaster
    layout = StateLayout(forecaster, detector.model.data)

    def measure(x: Any, y: Any) -> Any:
        state, given = layout.unpack(x)
        sample, watch = layout.measuring(x)
        awaited = np.max(sample.lower < sample.upper)
        outside = awaited * np.max((y < sample.lower) | (y > sample.upper))
        y = np.where(awaited * np.isfinite(y), y, np.nan)
        forecaster.take_in(state, y, sample.corrected, sample.spread)
        raised, _ = detector.take_in(watch, Expectation(*sample.expected[:, None]), y[None])
        after = layout.pack(state, given, (sample._replace(upper=sample.lower), watch))
        flags = outside, sample.extrapolated[0], raised[0], watch.standing[0] > 0
        return np.concatenate([x[:1], after[1:], symbols(flags)])

    return record(measure, layout.size, len(forecaster.processes))
