"""What the members and their centre do all over the trained range, and how closely a model must agree."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import qmc

from ..data.arrays import Complexes, Floats
from ..data.experiments import Experiments, evenly_spaced, fill_gaps
from ..systems.ensemble import Ensemble
from ..uncertainty.forecaster import Forecaster

POINTS = 32  # constant inputs from all over the trained ranges; half as many more come from the log
STEPPED_POINTS = 3  # of those, at which frequency responses are taken
MOST_ROWS = 3000
LEAST_HOLD = 3000  # samples at each point: the response time can miss a slow mode
PIECE = 500  # samples at a time
STEP = 0.1  # of an input's trained range
FREQUENCIES = 200
# The tolerances.
STEADY = 0.01  # of the output's trained range
DYNAMIC = 0.1  # of the response, or of its size at the phase crossover if that is more
FAINT = 0.002  # of the largest response of an output
IN_TIME = 0.3  # of the held-out error


@dataclass(frozen=True)
class Comparison:
    """The values (values, members, outputs) of the `members`, and those (values, outputs) of the `center`.

    Another model agrees closely if its values are within `tolerance` of the centre's.
    """

    subject: str
    members: Any
    center: Any
    tolerance: Floats

    def spread(self, probabilities: Floats) -> Floats:
        """The members' typical distance d from the centre: (Σ p √d)², in which outliers count for little."""
        distances = np.nan_to_num(np.abs(self.members - self.center[:, None]), nan=1e100, posinf=1e100)
        return np.asarray(np.sum(probabilities * np.sqrt(distances), axis=1) ** 2)


def examine(forecaster: Forecaster, data: Experiments, rmse: Floats) -> list[Comparison]:
    """Compare steady states, frequency responses, and a run on the training inputs.

    A plant that does not settle has no steady states, and is compared over a short time only.
    """
    ensemble, stability = forecaster.ensemble, forecaster.stability
    time = forecaster.time
    if not stability.settles:
        time = time / (4 if stability.unstable else 50)
    length = int(8 * time) + ensemble.memory + 16
    U = _constant_inputs(data)[:, None]
    _, states = ensemble.start(U, np.tile(np.nanmedian(data.Y, axis=0), (len(U), 1, 1)))

    comparisons = []
    if stability.settles:
        steady, states = _steady_states(ensemble, states, U, hold=max(2 * length, LEAST_HOLD))
        comparisons.append(steady)
    if data.U.shape[1]:
        steps = np.diag(STEP * np.ptp(data.U, axis=0))[data.moving_inputs]
        comparisons.append(_frequency_responses(ensemble, states, U, steps, length))
    rows = min(MOST_ROWS if stability.settles else length, data.lengths[0])
    comparisons.append(_training_run(ensemble, data.U[:rows], data.Y[:rows], rmse))
    return comparisons


def _constant_inputs(data: Experiments) -> Floats:
    """The usual inputs, then a Sobol sequence over the trained ranges, then rows of the log."""
    low = data.U.min(axis=0)
    if len(low):
        box = low + np.ptp(data.U, axis=0) * qmc.Sobol(len(low), scramble=False).random(POINTS)[1:]
    else:
        box = data.U[:0]
    return np.vstack([data.usual_inputs, box, evenly_spaced(data.U, POINTS // 2)])


def _steady_states(ensemble: Ensemble, states: Floats, U: Floats, hold: int) -> tuple[Comparison, Floats]:
    """The outputs half-way through `hold` samples and at their end, and the states after them."""
    levels = []
    for _ in range(math.ceil(hold / PIECE)):
        outputs, states = ensemble.run(states, np.repeat(U, PIECE, axis=1))
        levels.append(outputs[:, -1].copy())
    outputs = np.concatenate([levels[len(levels) // 2], levels[-1]])
    return Comparison("steady states", outputs, ensemble.center(outputs), STEADY * ensemble.extent), states


def _training_run(ensemble: Ensemble, U: Floats, Y: Floats, rmse: Floats) -> Comparison:
    _, first = ensemble.start(U[None, :1], fill_gaps(Y[None], ensemble.middle)[:, :1])
    (outputs,), _ = ensemble.run(first, U[None])
    tolerance = IN_TIME * (rmse + 1e-6 * ensemble.extent)
    return Comparison("runs on the training inputs", outputs, ensemble.center(outputs), tolerance)


def _frequency_responses(
    ensemble: Ensemble, states: Floats, U: Floats, steps: Floats, length: int
) -> Comparison:
    """From finite steps up and down. The centre is a median, whose local slope may be any member's."""
    omega = np.geomspace(1 / length, np.pi, FREQUENCIES)
    # The exponential window keeps the end of the run from ringing through the spectrum.
    transform = np.exp(-np.outer(1j * omega + 3 / length, np.arange(length)))
    found = []
    for state, u in zip(states[:STEPPED_POINTS], U, strict=False):
        for step in steps:
            inputs = np.repeat(u + np.array([[step], [-step]]), length, axis=1)
            outputs, _ = ensemble.run(np.tile(state, (2, 1)), inputs)
            up, down = np.concatenate([outputs, ensemble.center(outputs)[:, :, None]], axis=2)
            impulse = np.diff(up - down, axis=0, prepend=0)
            found.append(np.tensordot(transform, impulse, 1))
    responses = np.array(found)  # (steps, frequencies, the members and then the centre, outputs)
    members, center = responses[:, :, :-1], responses[:, :, -1]
    sizes = np.abs(center)
    faint = FAINT * np.nan_to_num(sizes).max(axis=(0, 1)) + 1e-9 * ensemble.extent
    tolerance = DYNAMIC * np.maximum(np.maximum(sizes, _size_at_phase_crossover(center)), faint)
    return Comparison("frequency responses", *map(np.concatenate, (members, center, tolerance)))


def _size_at_phase_crossover(responses: Complexes) -> Floats:
    """The largest magnitude of `responses` (steps, frequencies, outputs) at a phase lag of 180°, or 0."""
    signed = responses * np.sign(responses[:, :1].real)  # with a positive steady gain
    on_axis = np.ones(signed.shape, dtype=bool)  # at the last frequency, π, a response is real
    on_axis[:, :-1] = signed.imag[:, :-1] * signed.imag[:, 1:] < 0
    crossover = on_axis & (signed.real < 0)
    return np.asarray(np.where(crossover, np.abs(responses), 0.0).max(axis=1, keepdims=True))
