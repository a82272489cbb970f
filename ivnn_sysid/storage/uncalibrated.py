"""A predictor from a file of an earlier format, whose band is made anew from its models and data."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..data.arrays import Floats
from ..identify.effort import read_effort
from ..numerics.parallel import workers
from ..systems.ensemble import KeptModel, free_run_errors
from ..uncertainty.band_model import BandModel
from ..uncertainty.cross_fit import optimism_shares
from .archive import require
from .building import build
from .consistency import check
from .kinds import given_fields, kind_of

Fields = dict[str, Any]


@dataclass(frozen=True)
class Uncalibrated:
    """Stands in the place of the band until a model that is code has been given back."""

    forecaster: Any
    data: Any
    updates: tuple[Any, ...]
    absorbed: int
    corrected: bool
    limits: Floats | None = None


def ensemble_of(old: Fields) -> Any:
    """Earlier formats had one kind of ensemble, whose `nominal` and `optimism` could be None."""
    if old["nominal"] is None:
        kind = "ensemble"
    else:
        kind = "refitted_model" if old["optimism"] is None else "kept_model"
    fields = {**old, "reasons": ()}
    return build(kind, {field: fields[field] for field in given_fields(kind)})


def stability_of(settles: bool, time: float, growth: float) -> Any:
    return build("stability", {"log_pole": -1 / time if settles else growth})


def predictor_with(band: Uncalibrated, settings: Fields, channels: Any, model: Any, recipe: Any) -> Any:
    """`settings` hold the constructor's arguments, and perhaps more."""
    name = "interval_predictor"
    predictor = build(name, {field: settings[field] for field in given_fields(name)})
    predictor.band_model_, predictor.model_, predictor._recipe = band, model, recipe
    predictor._remember(channels)
    require(kind_of(band.data) == "experiments" and kind_of(recipe) == "recipe", "it has no data")
    check(name, predictor)
    return predictor


def calibrate_again(predictor: Any) -> None:
    """Give a converted predictor its band."""
    old, recipe = predictor.band_model_, predictor._recipe
    ensemble, data = old.forecaster.ensemble, old.data
    paper = predictor.coverage if recipe.cv is None else None
    rows = read_effort(predictor.effort).errors
    with workers(None):
        if isinstance(ensemble, KeptModel) and ensemble.members:
            copies = np.stack([free_run_errors(member, data) for member in ensemble.members], axis=1)
            optimism = optimism_shares(free_run_errors(ensemble.nominal, data), copies, ensemble.blocks)
            ensemble = replace(ensemble, optimism=optimism)
        fitted = BandModel.fit(ensemble, data, old.forecaster.warmup, recipe.seed, old.corrected, paper, rows)
    predictor.band_model_ = replace(fitted, limits=old.limits, updates=old.updates, absorbed=old.absorbed)
