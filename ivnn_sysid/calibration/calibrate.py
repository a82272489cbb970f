"""From a cross-fit to a forecaster with its envelope."""

from dataclasses import dataclass, replace

import numpy as np

from ..forecasting.forecaster import Forecaster
from ..forecasting.residual_filter import fit_residual_filter
from ..forecasting.steady_state import response_time
from ..network.training import train_network
from ..signals.arrays import Flags, Floats
from ..signals.experiments import Experiments
from .crossfit import CrossFit, bare_forecaster
from .envelope import Envelope
from .held_out import HeldOut
from .tables import build_envelope

CORRECTION_UNITS = 5
CORRECTION_ROWS = 5000
PROBES = 8


@dataclass(frozen=True)
class Calibration:
    """`errors` are the held-out free-run errors, one for each training row, with NaN where there is none."""

    forecaster: Forecaster
    envelope: Envelope
    settles: bool
    targets: Floats  # the outputs, adjusted where a correction network has seen them
    errors: Floats


def prepare(
    fit: CrossFit, data: Experiments, correct_center: bool = False, seed: int = 0
) -> tuple[HeldOut, Floats, bool]:
    """Fit all that the forecasts depend on.

    Returns the runs through the data, the outputs against which to judge them, and whether the model settles.
    """
    forecaster, longest = (
        bare_forecaster(fit.committee, data, fit.kept and not correct_center, fit.warmup),
        int(data.lengths.max()),
    )
    time = response_time(
        forecaster, data.usual_inputs, max(longest, len(data) // 20, 2 * fit.committee.memory + 50)
    )
    felt_within = time if np.isfinite(time) else float(longest)
    window = replace(forecaster.window, direct=_direct_inputs(forecaster, data), response_time=felt_within)
    forecaster = replace(forecaster, window=window)
    held, targets = HeldOut.of(fit, forecaster, data), data.Y
    if correct_center:
        forecaster, targets = _with_correction(held, np.random.default_rng(seed))
        held = HeldOut.of(fit, forecaster, data)
    residual_filter = fit_residual_filter(held.straight_through(targets).error, held.breaks)
    return held.with_filter(residual_filter), targets, bool(np.isfinite(time))


def calibrate(
    fit: CrossFit, data: Experiments, correct_center: bool, seed: int, in_sample: bool
) -> Calibration:
    """With `in_sample`, the edges are plain quantiles of the training errors, as in the paper."""
    held, targets, settles = prepare(fit, data, correct_center, seed)
    envelope, errors = build_envelope(held, targets, settles, in_sample)
    return Calibration(held.forecaster, envelope, settles, targets, errors)


def _with_correction(held: HeldOut, rng: np.random.Generator) -> tuple[Forecaster, Floats]:
    """Stage A on the errors (eq. 23). Also returns targets that make each block's errors those of a
    network that was trained without it."""
    features, error = held.stretch.features[0], held.straight_through(held.data.Y).error
    blocks = held.fit.blocks[held.rows]
    sample = np.flatnonzero(~np.isnan(error).all(axis=1))
    sample = sample[:: 1 + len(sample) // CORRECTION_ROWS]
    network = train_network(features[sample], error[sample], CORRECTION_UNITS, "tanh", rng)
    targets = held.data.Y.copy()
    for block in np.unique(blocks[sample]):
        rest, out = sample[blocks[sample] != block], blocks == block
        without = train_network(features[rest], error[rest], CORRECTION_UNITS, "tanh", rng)
        targets[held.rows[out]] += network(features[out]) - without(features[out])
    return replace(held.forecaster, correction=network), targets


def _direct_inputs(forecaster: Forecaster, data: Experiments) -> Flags:
    """Which inputs move the output in the same sample, tried from rows all over the data."""
    rows, m = np.linspace(0, len(data) - 1, PROBES).astype(int), data.U.shape[1]
    states = forecaster.begin(data.U[rows, None], data.Y[rows, None]).members
    low, high = data.U.min(axis=0), data.U.max(axis=0)
    farthest = np.where(2 * data.U[rows] > low + high, low, high)
    probes = np.array([np.where(np.arange(m) == c, farthest, data.U[rows]) for c in range(-1, m)])
    outputs, _ = forecaster.committee.run(np.tile(states, (m + 1, 1)), probes.reshape((m + 1) * PROBES, 1, m))
    outputs = np.nan_to_num(outputs / forecaster.window.output_extent).reshape(m + 1, -1)
    return np.asarray(~np.isclose(outputs[1:], outputs[0], rtol=1e-12, atol=1e-12).all(axis=1))
