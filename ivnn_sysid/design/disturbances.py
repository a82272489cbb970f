"""What is added to the plausible plants' outputs in a loop: their noise, and their error outside the data."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from ..data.arrays import Floats
from ..numerics.kalman import square_root
from ..uncertainty.band_model import BandModel
from ..uncertainty.forecaster import Forecaster, State
from ..uncertainty.runs import free_run, start_free_run
from ..uncertainty.sampling import sampled_pieces
from ..uncertainty.support import Support
from ..uncertainty.width import NORMAL_95
from .model_error import ModelError

FORGOTTEN = 20  # response times, after which e⁻¹⁰ of a wrong start is left at most


def disturbance_paths(
    model: BandModel, U: Floats, y0: Floats, n: int, coverage: float, rng: np.random.Generator
) -> Floats:
    """Paths (n, time, outputs) under the inputs `U`, of a plant that has long been at `U[0]` and `y0`.

    Each is a path of the error process, as large as within the data, plus z · a(t) / 1.96. Here a is the
    band's error of extrapolation, and z is standard normal and constant in each run. So that error is
    the model's, which feedback can reject, and the sensor gets no noisier.
    """
    forecaster, width_model = model.forecaster, model.width_model
    within = replace(
        model,
        forecaster=replace(forecaster, support=forecaster.support.without_effects()),
        width_model=replace(width_model, levels=width_model.levels.without_effects()),
    )
    curved = replace(forecaster, support=forecaster.support.with_bends())
    state = _settled_state(curved, U[0], y0)
    extrapolation = _extrapolation(curved, width_model.levels, state.copy(), U)
    # Stratified, since one draw holds for a whole run, and a few runs set the band's edge.
    scores = np.column_stack([ndtri((rng.permutation(n) + 0.5) / n) for _ in y0])
    paths = scores[:, None] * extrapolation / NORMAL_95
    state.extrapolation[:] = 0
    steering = model.steering(model.free_run(coverage))
    pieces = sampled_pieces(within, state, U, steering, rng.random(n), coverage, rng, with_members=False)
    for rows, forecast, runs in pieces:
        paths[:, rows] += runs - forecast.middle
    return paths


def observer_errors(error: ModelError, length: int, n: int, rng: np.random.Generator) -> Floats:
    """Paths (n, time, outputs) of the observers' errors, for an unstable plant, which has no free run."""
    paths = []
    for process in error.processes:
        states = rng.standard_normal((n, len(process.model.C))) @ square_root(process.model.initial)
        paths.append(process.model.deviations(states, np.arange(length), rng))
    return np.stack(paths, axis=-1)


def _settled_state(forecaster: Forecaster, u0: Floats, y0: Floats) -> State:
    """A state with no uncertainty left about the start, such as about the inputs still in the dead time.

    A plant that settles forgets its start. One that does not is measured for a whole warm-up.
    """
    if forecaster.stability.settles:
        Y = np.full((1 + forecaster.ensemble.memory + int(FORGOTTEN * forecaster.time), len(y0)), np.nan)
        Y[0] = y0
    else:
        Y = np.tile(y0, (forecaster.warmup, 1))
    return start_free_run(forecaster, np.tile(u0, (len(Y), 1)), Y)


def _extrapolation(forecaster: Forecaster, levels: Support, state: State, U: Floats) -> Floats:
    """a (time, outputs): the larger of the errors for inputs outside the data, and for outputs outside."""
    pieces = []
    for _, forecast in free_run(forecaster, state, U, row=0):
        middle = np.ascontiguousarray(forecast.middle)
        _, from_outputs = levels.judge(middle, middle)
        pieces.append(np.maximum(forecast.simulation.extrapolation, from_outputs))
    return np.vstack(pieces)
