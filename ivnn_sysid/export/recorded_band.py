"""One free-run step of the centre and its edges as a `Program`, for python-control, CasADi and C.

It is the predictor's own code, run on symbols.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..data.arrays import Floats
from ..data.channels import Channels
from ..numerics.program import Program
from ..numerics.symbols import UnrecordableError, record, symbols
from ..uncertainty.band_model import BandModel, Setting
from ..uncertainty.forecaster import Forecast, State
from ..uncertainty.runs import start_free_run
from ..uncertainty.steering import Edges
from .self_check import require_agreement
from .state_layout import StateLayout, is_marked

# From the state before a step, and what the step gave, to the state after it and the band.
Finish = Callable[[Any, State, int, Forecast, Edges], tuple[Any, Any]]


def advance_band(
    model: BandModel, layout: StateLayout, setting: Setting, x: Floats, U: Floats
) -> tuple[Floats, Floats]:
    """The centre and the edges (rows, 3, outputs) under the inputs `U`, and the state after them."""
    state, given = layout.unpack(x)
    edges = model.band(model.forecaster.advance(state, U, row=state.age), setting)
    return edges.stacked, layout.pack(state, given)


def band_program(
    model: BandModel, channels: Channels, setting: Setting, finish: Finish | None = None
) -> Program:
    """From (the state, the inputs that moved) to (the next state, the centre, and the two edges).

    The state's marker is 1 while the run is sound. After an input or a result that is not finite it stays 0,
    and the outputs stay NaN. Without that, a clip or a median could make them look right again.
    """
    if model.paper is not None:
        raise UnrecordableError("with cv=None its edges are in outward-rounded arithmetic")
    forecaster, data = model.forecaster, model.data
    layout = StateLayout(forecaster, data)

    def step(x: Any, moving: Any) -> Any:
        state, given = layout.unpack(x)
        forecast = forecaster.advance(state, with_resting(channels, moving)[None])
        sound = is_marked(x) & all_finite([*moving, *forecast.middle.flat, *forecast.variance.flat])
        edges = model.band(forecast, setting)
        if finish is None:
            after, band = layout.pack(state, given), edges.stacked
        else:
            after, band = finish(x, state, given, forecast, edges)
        return np.concatenate([symbols([sound]), after[1:], np.where(sound, symbols(band.ravel()), np.nan)])

    def advance(x: Floats, U: Floats) -> tuple[Floats, Floats]:
        try:
            return advance_band(model, layout, setting, x, U)
        except ValueError:  # The run has diverged, so the predictor gives no band to compare with.
            return np.array(np.nan), x

    program = record(step, layout.size, len(channels.moving))
    first = start_free_run(forecaster, data.U, data.Y[: forecaster.warmup])
    require_agreement(program, advance, layout.pack(first, given=0), data, channels.moving)
    return program


def with_resting(channels: Channels, moving: Any) -> Any:
    """All the inputs, as symbols: the `moving` ones, and the constants of those that never moved."""
    u = symbols(channels.resting)
    u[channels.moving] = moving
    return u


def all_finite(values: list[Any]) -> Any:
    return np.isfinite(sum(abs(value) for value in values))
