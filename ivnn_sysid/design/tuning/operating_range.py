"""One controller for the operating points that the log visited."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...data.arrays import Floats, Ints
from ...data.channels import Channels
from ...data.signals import read_point
from ...uncertainty.band_model import BandModel
from ..operating_point import middle_point, outputs_to_start_from
from ..plant import UncertainPlant, for_tuning
from .result import Tuning
from .tuner import Request, choose_pairs, tune

LEVELS = 7  # of the inputs, shared among the loops
RARE = 0.02  # the share of the rows that may lie beyond each end of those levels
UNVISITED = 0.25  # of an output's range: a steady state so far beyond it was only passed on the way
MOST_POINTS = 50


def tune_over_range(
    model: BandModel, channels: Channels, coverage: float, request: Request, at: Any, pairs: Any
) -> Tuning:
    def plant_at(u0: Floats) -> UncertainPlant:
        return UncertainPlant.at(model, channels, u0, outputs_to_start_from(model), coverage)

    if not channels.n_inputs:
        raise ValueError("A series with no input cannot be controlled.")
    notes = []
    if at is not None:
        plants = [
            point if isinstance(point, UncertainPlant) else plant_at(read_point(channels, point, None)[0])
            for point in _listed(at)
        ]
    else:
        middle = middle_point(model)
        plants, refusals = [], []
        # Until a plant has shown the pairing, all inputs count as controlled.
        driven = channels.moving
        if pairs is not None or len(channels.moving) != channels.n_outputs:
            rig, point = for_tuning(plant_at(middle))
            driven = driven[choose_pairs(rig, point.plants, pairs)[1]]
        for u0 in _logged_levels(model, middle, driven):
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
    return replace(tuning, notes=tuple(dict.fromkeys([*tuning.notes, *notes])))


def _listed(at: Any) -> list[Any]:
    alone = isinstance(at, Mapping | UncertainPlant | str) or not np.iterable(at)
    points = [at] if alone else list(at)
    if not 0 < len(points) <= MOST_POINTS:
        raise ValueError(f"at must list from 1 to {MOST_POINTS} operating points, not {len(points)}.")
    return points


def _logged_levels(model: BandModel, middle: Floats, driven: Ints) -> Floats:
    """The `middle`, and then each `driven` input in turn at levels all over its logged range.

    A plant that does not settle can rest only at the input that balances it.
    """
    if not model.forecaster.stability.settles:
        return middle[None]
    count = max(LEVELS // len(driven), 2)
    U = np.tile(middle, (len(driven), count, 1))
    for rows, column in zip(U, driven, strict=True):
        low, high = np.quantile(model.data.U[:, column], [RARE, 1 - RARE])
        rows[:, column] = np.linspace(low, high, count)
    U = U.reshape(-1, len(middle))
    U = U[np.abs(U - middle)[:, driven].max(axis=1) > 1e-6 * np.ptp(model.data.U[:, driven], axis=0).min()]
    ensemble = model.forecaster.ensemble
    away = np.abs(model.forecaster.at_rest(U, 1).center - ensemble.middle) / ensemble.extent
    return np.vstack([middle, U[np.all(away < 0.5 + UNVISITED, axis=1)]])
