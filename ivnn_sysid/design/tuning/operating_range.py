"""One controller for the operating points that the log visited."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...data.arrays import Floats, Ints
from ...data.channels import Channels
from ...data.record import counted
from ...data.signals import read_point
from ...systems.stability import steady_states
from ...uncertainty.band_model import BandModel
from ..operating_point import BETWEEN_LEVELS, middle_point, outputs_to_start_from
from ..plant import UncertainPlant, for_tuning
from .result import Tuning
from .tuner import Request, choose_pairs, tune

LEVELS = 6  # of the inputs, shared among the loops
SHARES = np.geomspace(0.003, 1, 60)  # of the way from the middle to each end of an input's range
RARE = 0.02  # the share of the logged outputs that may lie beyond each end of the range
MOST_POINTS = 50


def tune_over_range(
    model: BandModel, channels: Channels, coverage: float, request: Request, at: Any, pairs: Any
) -> Tuning:
    if not channels.n_inputs:
        raise ValueError("A series with no input cannot be controlled.")
    y0 = outputs_to_start_from(model)

    def plant_at(u0: Floats) -> UncertainPlant:
        return UncertainPlant.at(model, channels, u0, y0, coverage)

    notes = []
    if at is not None:
        plants = [
            point
            if isinstance(point, UncertainPlant)
            else plant_at(read_point(channels, point, None, "at")[0])
            for point in _listed(at)
        ]
    else:
        middle = middle_point(model, y0)
        plants, refusals = [], []
        # Until a plant has shown the pairing, all inputs count as controlled.
        driven = channels.moving
        if pairs is not None or len(channels.moving) != channels.n_outputs:
            rig, point = for_tuning(plant_at(middle))
            driven = driven[choose_pairs(rig, point.plants, pairs)[1]]
        # A plant that finds no rest by itself can stay only at the input that balances it.
        levels = _logged_levels(model, middle, driven) if y0 is None else middle[None]
        for u0 in levels:
            try:
                plants.append(plant_at(u0))
            except ValueError as error:
                refusals.append(error)
                notes.append(f"The inputs {u0[channels.moving].round(4).tolist()} were left out. {error}")
        if not plants:
            raise refusals[0]
    rigs, points = zip(*map(for_tuning, plants), strict=True)
    if any(
        (rig.outputs, rig.inputs, rig.dt) != (rigs[0].outputs, rigs[0].inputs, rigs[0].dt) for rig in rigs
    ):
        raise ValueError("The plants in at= must have the same channels and sample time.")
    tuning = tune(rigs[0], list(points), request, pairs)
    notes += [note for plant in plants for note in plant.notes]
    remarks = list(tuning.remarks)
    between = [
        point.name for point, plant in zip(points, plants, strict=True) if BETWEEN_LEVELS in plant.notes
    ]
    if between and at is None:
        # Points that are spread evenly fall between the levels of any stepped log, so this is no warning.
        notes = [note for note in notes if note != BETWEEN_LEVELS]
        others = f" and at {counted(len(between) - 1, 'other point')}" if len(between) > 1 else ""
        remarks.append(f"At {between[0]}{others}, the plant is interpolated between the logged levels.")
    return replace(tuning, notes=tuple(dict.fromkeys([*tuning.notes, *notes])), remarks=tuple(remarks))


def _listed(at: Any) -> list[Any]:
    alone = isinstance(at, Mapping | UncertainPlant | str) or not np.iterable(at)
    points = [at] if alone else list(at)
    if not 0 < len(points) <= MOST_POINTS:
        raise ValueError(f"at must list from 1 to {MOST_POINTS} operating points, not {len(points)}.")
    return points


def _logged_levels(model: BandModel, middle: Floats, driven: Ints) -> Floats:
    """The `middle`, and then each `driven` input in turn at levels all over the range that the log visited.

    That range ends where the steady outputs leave the logged ones: a short pulse does not visit its level.
    """
    data, ensemble = model.data, model.forecaster.ensemble
    lowest, highest = np.nanquantile(data.Y, [RARE, 1 - RARE], axis=0)

    def farthest(column: int, end: float) -> float:
        U = np.tile(middle, (len(SHARES), 1))
        U[:, column] += SHARES * (end - middle[column])
        states = steady_states(ensemble, U, model.forecaster.time)
        outputs = ensemble.center(ensemble.run(states, U[:, None].copy())[0])[:, 0]
        visited = np.all((lowest <= outputs) & (outputs <= highest), axis=1)
        return float(np.r_[middle[column], U[np.logical_and.accumulate(visited), column]][-1])

    points = [middle]
    for column in driven:
        low, high = farthest(column, data.U[:, column].min()), farthest(column, data.U[:, column].max())
        for level in np.setdiff1d(np.linspace(low, high, max(LEVELS // len(driven), 2)), middle[column]):
            points.append(np.where(np.arange(len(middle)) == column, level, middle))
    return np.array(points)
