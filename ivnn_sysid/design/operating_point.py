"""What a user should be told of an operating point before designing for it."""

import numpy as np

from ..data.arrays import Flags, Floats
from ..data.experiments import Experiments
from ..systems.protocol import run_held
from ..systems.stability import come_to_rest
from ..uncertainty.band_model import BandModel
from ..uncertainty.support import Support
from .members import Members

SMALL_STEP = 0.05  # of each input's trained range
FAR_FROM_LINEAR = 0.5
FAINT = 1e-3  # of the output's trained range
BETWEEN_LEVELS = (
    "The log holds an input at levels on both sides of this one, but not near it. So the plant here is "
    "interpolated, and a bend between those levels, as of a valve, would not show. Log a level in between."
)


def place_in_data(model: BandModel, U: Floats, Y: Floats) -> tuple[Flags, Flags]:
    """For each row, whether it lies outside the data; and whether it only lies between trained input levels.

    The middle of a two-level test is the latter, since the outputs passed through it. Where they did not, a
    gap in the inputs is outside the data.
    """
    U = np.ascontiguousarray(U)
    Y = np.ascontiguousarray(Y)
    inputs = model.forecaster.support
    beyond = inputs.without_gaps().judge(U, U)[0] + model.width_model.levels.judge(Y, Y)[0] > 0
    in_gap = (inputs.judge(U, U)[0] > 0) & ~beyond
    unvisited = np.zeros(len(Y), dtype=bool)
    for trained, wanted in zip(model.data.Y.T, Y.T, strict=True):
        levels = Support.of(trained[:, None], np.zeros((1, 0)))
        wanted = wanted[:, None].copy()
        unvisited |= levels.judge(wanted, wanted)[0] > 0
    return beyond | (in_gap & unvisited), in_gap & ~unvisited


def outputs_to_start_from(model: BandModel) -> Floats | None:
    """None if the plant comes to rest under the log's mean inputs. Otherwise a `y0`: the median outputs."""
    forecaster = model.forecaster
    if forecaster.stability.settles:
        _, found = come_to_rest(forecaster.ensemble, _mean_inputs(model.data)[None], forecaster.time)
        if found[0]:
            return None
    return np.asarray(np.nanmedian(model.data.Y, axis=0))


def _mean_inputs(data: Experiments) -> Floats:
    return np.where(data.moving_inputs, data.U.mean(axis=0), data.U[0])


def middle_point(model: BandModel, y0: Floats | None) -> Floats:
    """The log's mean inputs. With a `y0` from `outputs_to_start_from`, the nearest that hold it still."""
    data, ensemble = model.data, model.forecaster.ensemble
    usual = _mean_inputs(data)
    if y0 is None:
        return usual
    ranges = np.ptp(data.U, axis=0) * data.moving_inputs
    U = usual + SMALL_STEP * np.vstack([0 * ranges, np.diag(ranges)])
    states = ensemble.start(U[:, None].copy(), np.tile(y0, (len(U), 1, 1)))[1]
    length = ensemble.memory + 2 + int(model.forecaster.time / 4)
    runs = ensemble.center(run_held(ensemble, states, U, length)[0]) / ensemble.extent
    drift = np.nan_to_num(runs[:, -1] - runs[:, length // 2])
    steps = np.linalg.lstsq((drift[1:] - drift[0]).T, -drift[0])[0]
    return np.clip(usual + SMALL_STEP * ranges * steps, data.U.min(axis=0), data.U.max(axis=0))


def doubts_about(members: Members, model: BandModel, y0_given: bool) -> tuple[bool, list[str]]:
    """Whether the point lies outside the data, and the warnings."""
    forecaster = model.forecaster
    outside, between = (bool(flags[0]) for flags in place_in_data(model, members.u0[None], members.y0[None]))
    notes = []
    if outside:
        notes.append(
            "The operating point lies outside the training data, or in a gap of them. The plant there is "
            "extrapolated, and may lie outside its ranges."
        )
    if between:
        notes.append(BETWEEN_LEVELS)
    if y0_given and forecaster.stability.settles:
        with np.errstate(all="ignore"):
            rests = _held(members, members.u0[None], int(5 * forecaster.time) + 1)[-1, :, 0]
        if np.any(np.abs(rests - members.y0) > 0.1 * forecaster.ensemble.extent):
            notes.append(
                f"y0 is no steady state for u0: from there the outputs go to {rests.round(4).tolist()}."
            )
    if len(model.updates) > model.absorbed:
        notes.append(
            "These plants rest on the training data, and not on the updates since. Fit again to include them."
        )
    return outside, notes + _curvature(members, model)


def _curvature(members: Members, model: BandModel) -> list[str]:
    """A slope that no small step bears out is no basis for a design."""
    data, forecaster = model.data, model.forecaster
    steps = np.diag(SMALL_STEP * np.ptp(data.U, axis=0))[data.moving_inputs]
    length = int(min(2 * forecaster.time, 500)) + forecaster.ensemble.memory + 1
    up, down = np.split(_held(members, members.u0 + np.vstack([steps, -steps]), length), 2, axis=2)
    linear = np.stack(
        [members.members[k].linear.step_response(length)[:, o] for o, k in enumerate(members.typical)], axis=1
    ) * steps.sum(axis=1)
    real = (up - down) / 2
    size = np.abs(real).max(axis=(0, 2))
    felt = FAINT * forecaster.ensemble.extent
    if np.any((size > felt) & ~linear.any(axis=(0, 2))):
        raise ValueError(
            "The model is flat at this operating point, and jumps nearby, as a tree or a dead zone does. "
            "So it has no useful linearisation. Use a smooth model, or another point."
        )
    if np.any(np.abs(real - linear).max(axis=(0, 2)) > FAR_FROM_LINEAR * size + felt):
        return [
            f"The model is far from linear here, even for steps of {SMALL_STEP:.0%} of an input's range. "
            "Check the controller with closed_loop."
        ]
    return []


def _held(members: Members, inputs: Floats, length: int) -> Floats:
    """The typical members' outputs (time, outputs, rows of `inputs`) under constant inputs."""
    runs = []
    for output, k in enumerate(members.typical):
        member = members.members[k]
        states = np.tile(member.state, (len(inputs), 1))
        runs.append(run_held(member.system, states, inputs, length)[0][..., output].T)
    return np.stack(runs, axis=1)
