"""Bands that hold in free run, round point models of dynamic systems."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import analysis, datasets, fuel_cell, metrics, plants
    from .band import Band
    from .data import Record
    from .design.alarm import Alarm
    from .design.closed_loop import ClosedLoop
    from .design.experiment import NextTest
    from .design.margins import Margins
    from .design.plant import UncertainPlant
    from .design.ranges import Range
    from .design.responses import BodeBand, StepBand
    from .design.tuning.pairing import RelativeGains
    from .design.tuning.result import Tuning
    from .design.tuning.settings import Settings
    from .estimators.gaussian_narx import GaussianProcessNARX
    from .estimators.grey_box import GreyBox
    from .estimators.interval_regressor import IntervalNetworkRegressor
    from .estimators.neural_narx import NeuralNARX
    from .estimators.regressor_narx import RegressorNARX
    from .estimators.state_space import StateSpaceModel
    from .estimators.white_box import WhiteBox
    from .identify.physics.curve import Curve
    from .interval import Interval
    from .logs import read_log
    from .predictor import IntervalPredictor
    from .report import write_report
    from .storage import load

__all__ = [
    "Alarm",
    "Band",
    "BodeBand",
    "ClosedLoop",
    "Curve",
    "GaussianProcessNARX",
    "GreyBox",
    "Interval",
    "IntervalNetworkRegressor",
    "IntervalPredictor",
    "Margins",
    "NeuralNARX",
    "NextTest",
    "Range",
    "Record",
    "RegressorNARX",
    "RelativeGains",
    "Settings",
    "StateSpaceModel",
    "StepBand",
    "Tuning",
    "UncertainPlant",
    "WhiteBox",
    "analysis",
    "datasets",
    "fuel_cell",
    "load",
    "metrics",
    "plants",
    "read_log",
    "write_report",
]

# Names load on first use, so that a script pays only for the libraries that it needs.
_HOMES = {
    "Alarm": "design.alarm",
    "Band": "band",
    "BodeBand": "design.responses",
    "ClosedLoop": "design.closed_loop",
    "Curve": "identify.physics.curve",
    "GaussianProcessNARX": "estimators.gaussian_narx",
    "GreyBox": "estimators.grey_box",
    "Interval": "interval",
    "IntervalNetworkRegressor": "estimators.interval_regressor",
    "IntervalPredictor": "predictor",
    "Margins": "design.margins",
    "NeuralNARX": "estimators.neural_narx",
    "NextTest": "design.experiment",
    "Range": "design.ranges",
    "RelativeGains": "design.tuning.pairing",
    "Record": "data",
    "RegressorNARX": "estimators.regressor_narx",
    "Settings": "design.tuning.settings",
    "StateSpaceModel": "estimators.state_space",
    "StepBand": "design.responses",
    "Tuning": "design.tuning.result",
    "UncertainPlant": "design.plant",
    "WhiteBox": "estimators.white_box",
    "load": "storage",
    "read_log": "logs",
    "write_report": "report",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f".{_HOMES[name]}", __name__), name)
    if name in __all__:
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
