"""What the members and their centre do all over the trained range, and how closely a model must agree."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import qmc

from ..data.arrays import Floats
from ..data.experiments import Experiments, evenly_spaced, fill_gaps
from ..uncertainty.forecaster import Forecaster

POINTS, STEPPED_POINTS = 32, 3
MOST_ROWS = 3000
LEAST_HOLD, PIECE = 3000, 500  # samples: a slow mode can hide from the response time
STEP = 0.1  # of an input's trained range
FREQUENCIES = 200
STEADY = 0.01  # of the output's trained range
DYNAMIC = 0.1  # of the response, or of its size at the phase crossover if that is more
FAINT = 0.002  # of the largest response of an output
IN_TIME = 0.3  # of the held-out error


@dataclass(frozen=True)
class Comparison:
    """The answers of the `members` (values, members, outputs) and of the `center` (values, outputs).

    Another answer agrees closely if it is within `tolerance`.
    """

    subject: str
    members: Any
    center: Any
    tolerance: Floats

    def doubt(self, probabilities: Floats) -> Floats:
        """The members' typical distance from the centre."""
        distances = np.nan_to_num(np.abs(self.members - self.center[:, None]), nan=1e100, posinf=1e100)
        return np.asarray(np.sum(probabilities * np.sqrt(distances), axis=1) ** 2)


def examine(forecaster: Forecaster, data: Experiments, rmse: Floats) -> list[Comparison]:
    """A plant that does not settle is asked only for its next few response times."""
    ensemble = forecaster.ensemble
    low = data.U.min(axis=0)
    ranges = np.ptp(data.U, axis=0)
    box = low + ranges * qmc.Sobol(len(low), scramble=False).random(POINTS)[1:] if len(low) else data.U[:0]
    U = np.vstack([data.usual_inputs, box, evenly_spaced(data.U, POINTS // 2)])[:, None]
    time = (
        forecaster.time
        if forecaster.stability.settles
        else forecaster.time / (4 if forecaster.stability.unstable else 50)
    )
    length = int(8 * time) + ensemble.memory + 16
    comparisons = []
    states = ensemble.start(U, np.tile(np.nanmedian(data.Y, axis=0), (len(U), 1, 1)))[1]
    if forecaster.stability.settles:
        levels = []
        for _ in range(-(-max(2 * length, LEAST_HOLD) // PIECE)):
            outputs, states = ensemble.run(states, np.repeat(U, PIECE, axis=1))
            levels.append(outputs[:, -1].copy())
        outputs = np.concatenate([levels[len(levels) // 2], levels[-1]])
        comparisons.append(
            Comparison("steady states", outputs, ensemble.center(outputs), STEADY * ensemble.extent)
        )
    if len(low):
        steps = np.diag(STEP * ranges)[data.moving_inputs]
        comparisons.append(_frequency_responses(forecaster, states, U, steps, length))
    rows = slice(0, min(MOST_ROWS if forecaster.stability.settles else length, data.lengths[0]))
    first = ensemble.start(data.U[None, :1], fill_gaps(data.Y[None, rows], ensemble.middle)[:, :1])[1]
    (outputs,), _ = ensemble.run(first, data.U[None, rows])
    usual = rmse + 1e-6 * ensemble.extent
    return [
        *comparisons,
        Comparison("runs on the training inputs", outputs, ensemble.center(outputs), IN_TIME * usual),
    ]


def _frequency_responses(
    forecaster: Forecaster, states: Floats, U: Floats, steps: Floats, length: int
) -> Comparison:
    """From steps up and down: the centre is a median, whose slope at one point is that of any member."""
    ensemble = forecaster.ensemble
    omega = np.geomspace(1 / length, np.pi, FREQUENCIES)
    # The window keeps the end of the run from ringing through the spectrum.
    transform = np.exp(-np.outer(1j * omega + 3 / length, np.arange(length)))
    found = []
    for state, u in zip(states[:STEPPED_POINTS], U, strict=False):
        for step in steps:
            inputs = np.repeat(u + np.array([[step], [-step]]), length, axis=1)
            outputs = ensemble.run(np.tile(state, (2, 1)), inputs)[0]
            up, down = np.concatenate([outputs, ensemble.center(outputs)[:, :, None]], axis=2)
            found.append(np.tensordot(transform, np.diff(up - down, axis=0, prepend=0), 1))
    responses = np.array(found)
    center = responses[:, :, -1]
    sizes = np.abs(center)
    signed = center * np.sign(center[:, :1].real)
    on_axis = np.pad(
        signed.imag[:, :-1] * signed.imag[:, 1:] < 0, ((0, 0), (0, 1), (0, 0)), constant_values=True
    )
    crossover = np.where(on_axis & (signed.real < 0), sizes, 0.0).max(axis=1, keepdims=True)
    faint = FAINT * np.nan_to_num(sizes).max(axis=(0, 1)) + 1e-9 * ensemble.extent
    tolerance = DYNAMIC * np.maximum(np.maximum(sizes, crossover), faint)
    return Comparison("frequency responses", *map(np.concatenate, (responses[:, :, :-1], center, tolerance)))
