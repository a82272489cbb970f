"""Format 3: what a file may hold. A file names a kind, never a module or a class.

A record has its class's constructor arguments, and that of a fitted estimator also the attributes that its
class annotates. These names are the format. The annotations give the types that `building` checks.
"""

import inspect
from dataclasses import fields, is_dataclass
from functools import cache
from importlib import import_module
from typing import Any

KINDS = {
    "per_output": "adapters.per_output.PerOutput",
    "channels": "data.channels.Channels",
    "experiments": "data.experiments.Experiments",
    "gaussian_process_narx": "estimators.gaussian_narx.GaussianProcessNARX",
    "grey_box": "estimators.grey_box.GreyBox",
    "interval_network_regressor": "estimators.interval_regressor.IntervalNetworkRegressor",
    "neural_narx": "estimators.neural_narx.NeuralNARX",
    "state_space_model": "estimators.state_space.StateSpaceModel",
    "white_box": "estimators.white_box.WhiteBox",
    "power_predictor": "fuel_cell.power_predictor.PowerPredictor",
    "curve": "identify.physics.curve.Curve",
    "grey": "identify.physics.grey_box.GreyBoxSimulator",
    "white": "identify.physics.white_box.WhiteBoxSimulator",
    "interval": "interval.arithmetic.Interval",
    "interval_network": "network.shallow.IntervalNetwork",
    "network": "network.shallow.Network",
    "state_space": "numerics.kalman.StateSpace",
    "recipe": "predictor.FitRecord",
    "interval_predictor": "predictor.IntervalPredictor",
    "probe": "storage.probes.Probe",
    "omitted": "storage.stand_ins.Omitted",
    "own_system": "storage.stand_ins.OwnSystem",
    "tanks": "storage.stand_ins.Tanks",
    "compiled_stepper": "systems.compiled_equations.CompiledStepper",
    "stepper": "systems.control_stepping.Stepper",
    "ensemble": "systems.ensemble.Ensemble",
    "kept_model": "systems.ensemble.KeptModel",
    "posterior_ensemble": "systems.ensemble.PosteriorEnsemble",
    "refitted_model": "systems.ensemble.RefittedModel",
    "equations": "systems.equations.Equations",
    "gaussian": "systems.gaussian.GaussianSimulator",
    "kernel": "systems.gaussian_posterior.Kernel",
    "posterior_mean": "systems.gaussian_posterior.Mean",
    "posterior": "systems.gaussian_posterior.Posterior",
    "linear": "systems.linear.Linear",
    "mixture": "systems.recursion.Mixture",
    "recursion": "systems.recursion.Recursion",
    "stability": "systems.stability.Stability",
    "start_prior": "systems.start.StartPrior",
    "started": "systems.start_prior.Started",
    "structure": "systems.structure.Structure",
    "band": "uncertainty.band_model.BandModel",
    "update": "uncertainty.band_model.Update",
    "calibration": "uncertainty.calibration.Calibration",
    "error_process": "uncertainty.error_process.ErrorProcess",
    "forecaster": "uncertainty.forecaster.Forecaster",
    "budget": "uncertainty.paper.Budget",
    "paper_band": "uncertainty.paper.PaperBand",
    "adaptation": "uncertainty.static.adaptation.Adaptation",
    "static_samples": "uncertainty.static.model.Samples",
    "static_settings": "uncertainty.static.model.Settings",
    "static_band": "uncertainty.static.model.StaticModel",
    "steering": "uncertainty.steering.Steering",
    "support": "uncertainty.support.Support",
    "width_model": "uncertainty.width.WidthModel",
    "window": "uncertainty.window.Window",
}
_NAMES = {f"ivnn_sysid.{home}": name for name, home in KINDS.items()}


def kind_of(value: Any) -> str | None:
    """The name of the kind of `value`. A subclass has none, since it is someone's code."""
    return _NAMES.get(f"{type(value).__module__}.{type(value).__qualname__}")


def class_of(kind: str) -> Any:
    module, _, name = KINDS[kind].rpartition(".")
    return getattr(import_module(f"ivnn_sysid.{module}"), name)


@cache
def given_fields(kind: str) -> dict[str, Any]:
    """With their types. Any but a dataclass checks its own arguments, as an estimator does in `fit`."""
    cls = class_of(kind)
    if not is_dataclass(cls):
        return dict.fromkeys(inspect.signature(cls).parameters, Any)
    return {field.name: _annotations(cls)[field.name] for field in fields(cls) if field.init}


@cache
def fitted_fields(kind: str) -> dict[str, Any]:
    """What `fit` sets, with the types; nothing for what is no estimator."""
    cls = class_of(kind)
    if not hasattr(cls, "fit") or is_dataclass(cls):
        return {}
    return {name: annotation for name, annotation in _annotations(cls).items() if not hasattr(cls, name)}


def _annotations(cls: Any) -> dict[str, Any]:
    own = (base for base in reversed(cls.__mro__) if base.__module__.startswith("ivnn_sysid."))
    return {name: hint for base in own for name, hint in inspect.get_annotations(base, eval_str=True).items()}
