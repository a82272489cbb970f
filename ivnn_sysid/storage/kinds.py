"""Format 3: the fixed table of what a file may hold. A file names a kind, never a module or a class.

The names of kinds and fields are the format. The code may move: `home` follows a class, and
`name=attribute` a renamed attribute.

A field is written `name:type`. A type is `int`, `float`, `bool`, `str`, `any`, a kind, `system`, or an array
such as `f[n,2]` (f for float, i for integer, b for Boolean). A letter stands for the same length throughout
a record. `*` after a type makes a tuple of them, and `?` allows None.
"""

from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any


@dataclass(frozen=True)
class Kind:
    """A class that can be saved. `given` goes to its constructor, and `fitted` is set on an estimator."""

    home: str
    given: str
    fitted: str = ""

    @cached_property
    def _entries(self) -> list[tuple[str, str, str]]:
        entries = [field.split(":") for field in f"{self.given} {self.fitted}".split()]
        return [(names.partition("=")[0], names.rpartition("=")[2], kind) for names, kind in entries]

    @cached_property
    def types(self) -> dict[str, str]:
        return {name: kind for name, _, kind in self._entries}

    @cached_property
    def attributes(self) -> dict[str, str]:
        return {name: attribute for name, attribute, _ in self._entries}

    @cached_property
    def arguments(self) -> list[str]:
        return list(self.types)[: len(self.given.split())]

    @property
    def type(self) -> Any:
        module, _, name = self.home.rpartition(".")
        return getattr(import_module(f"ivnn_sysid.{module}"), name)


def _settings(names: str) -> str:
    return " ".join(f"{name}:any" for name in names.split())


_POINT = "channels=channels_:channels forecaster=_forecaster:forecaster"
_STEPPER = "equations=copy:any dt:float? substeps:int method:str params:any run_params:any batched:bool* "
_STEPPER += "recorded:bool vectorized:bool?"

SYSTEMS = ("mixture", "gaussian", "started", "white", "grey", "per_output", "omitted")

KINDS = {
    # Estimators
    "interval_predictor": Kind(
        "predictor.IntervalPredictor",
        _settings(
            "model coverage cv dt operating_point correct_center output_limits effort feedback random_state "
            "n_jobs verbose"
        ),
        "channels=channels_:channels fitted_model=model_:any band=band_model_:band recipe=_recipe:recipe",
    ),
    "neural_narx": Kind(
        "estimators.neural_narx.NeuralNARX", _settings("xlag ylag hidden feedback random_state"), _POINT
    ),
    "state_space_model": Kind(
        "estimators.state_space.StateSpaceModel", _settings("order hidden feedback random_state"), _POINT
    ),
    "gaussian_process_narx": Kind(
        "estimators.gaussian_narx.GaussianProcessNARX", _settings("xlag ylag kernel random_state"), _POINT
    ),
    "white_box": Kind(
        "estimators.white_box.WhiteBox",
        _settings(
            "system bounds initial_state dt method max_step optimiser population generations polish n_runs "
            "n_jobs random_state x0 vectorized"
        ),
        _POINT,
    ),
    "grey_box": Kind(
        "estimators.grey_box.GreyBox",
        _settings("white_box mode xlag ylag kernel random_state"),
        f"{_POINT} fitted_white_box=white_box_:white_box",
    ),
    "interval_network_regressor": Kind(
        "estimators.interval_regressor.IntervalNetworkRegressor",
        _settings("hidden activation coverage cv symmetric solver random_state"),
        "input_offset=input_offset_:f[m] constant_inputs=_constant_inputs:b[m] flat=_one_dimensional:bool "
        "input_names=feature_names_in_:any? output_names=output_names_:str*? sample_time=dt_:float? "
        "input_units=input_units_:str*? output_units=output_units_:str*? seen_inputs=_seen_inputs:f[3,m]? "
        "seen_outputs=_seen_outputs:f[3,p]? band=model_:static_band adaptation=_adaptation:adaptation",
    ),
    "power_predictor": Kind(
        "fuel_cell.power_predictor.PowerPredictor",
        _settings("model current hidden coverage cv random_state"),
        "voltage=voltage_:interval_predictor correction=correction_:interval_network_regressor "
        "current_column=current_column_:int",
    ),
    # Data
    "channels": Kind(
        "data.channels.Channels",
        "resting:f[m] n_outputs:int flat:bool input_names:str*? output_names:str*? dt:float? owner:str "
        "time_name:str? groups_name:str? input_units:str*? output_units:str*? seen_inputs:f[3,m]? "
        "seen_outputs:f[3,p]? source:str?",
    ),
    "experiments": Kind("data.experiments.Experiments", "U:f[t,m] Y:f[t,p] edges:i[e] dt:float?"),
    "update": Kind("uncertainty.band_model.Update", "U:f[t,m] Y:f[t,p]"),
    "recipe": Kind("predictor.Recipe", "rows:int cv:int? seed:int origin:any input_dtypes:str*?"),
    # Plausible plants and their errors
    "band": Kind(
        "uncertainty.band_model.BandModel",
        "forecaster:forecaster envelope:envelope paper:paper_band? data:experiments corrections:network* "
        "errors:f[t,p] limits:f[2,p]? updates:update* absorbed:int",
    ),
    "forecaster": Kind(
        "uncertainty.forecaster.Forecaster",
        "ensemble:ensemble processes:error_process* window:window support:support warmup:int "
        "response_time=time:float settles:bool own_free_run:bool correction:network? growth:float "
        "corrects_center:bool",
    ),
    "ensemble": Kind(
        "systems.ensemble.Ensemble",
        "members:system* weights:f[k,p] blocks:i[t] middle:f[p] extent:f[p] nominal:system? "
        "optimism:f[b,p]? notes:str* trimmed:float posterior:posterior_draws?",
    ),
    "posterior_draws": Kind(
        "systems.ensemble.PosteriorDraws",
        "systems:system* share:f[p] inputs_before:f[e,m] at_rest:bool drift:f[p]",
    ),
    "error_process": Kind("uncertainty.error_process.ErrorProcess", "mean:float model:state_space"),
    "state_space": Kind(
        "numerics.kalman.StateSpace",
        "A:f[n,n] C:f[n] Q:f[n,n] R:float initial:f[n,n] Q_early:f[n,n] early:f[t]",
    ),
    "window": Kind("uncertainty.window.Window", "lags:int direct:b[m] n_outputs:int"),
    "support": Kind("uncertainty.support.Support", "axes:f[h,m] bounds:f[h,2] effects:f[h,c]"),
    "envelope": Kind(
        "uncertainty.envelope.Envelope",
        "network:interval_network calibration:calibration lead:int variances:f[3,p] usual:f[c] "
        "levels:support correlation:f[p,p] growth:f[p]",
    ),
    "calibration": Kind(
        "uncertainty.calibration.Calibration",
        "floor:f[c] gain:f[c] sides:f[2,65,c] extreme:f[c] independent:f[c]",
    ),
    "paper_band": Kind("uncertainty.paper.PaperBand", "network:interval_network budget:budget"),
    "budget": Kind("uncertainty.paper.Budget", "fitted:float excess:f[2,t,p]"),
    # Networks
    "interval": Kind("interval.arithmetic.Interval", "lower:any upper:any"),
    "network": Kind("network.shallow.Network", "W1:f[h,m] b1:f[h] W2:f[p,h] b2:f[p] activation:str"),
    "interval_network": Kind(
        "network.shallow.IntervalNetwork",
        "W1:interval b1:interval W2:interval b2:interval activation:str offset:f[m]?",
    ),
    "static_band": Kind(
        "uncertainty.static.model.StaticModel",
        "network:network interval_network:interval_network calibration:calibration? budget:budget "
        "supports:support* samples:static_samples settings:static_settings",
    ),
    "static_samples": Kind(
        "uncertainty.static.model.Samples", "Q:f[t,m] Y:f[t,p] errors:f[t,p] distance:f[t,p]"
    ),
    "static_settings": Kind(
        "uncertainty.static.model.Settings",
        "hidden:int? activation:str coverage:float symmetric:bool solver:str",
    ),
    "adaptation": Kind("uncertainty.static.adaptation.Adaptation", "steering:steering rows:int"),
    "steering": Kind(
        "uncertainty.steering.Steering",
        "middle:f[p] extent:f[p] response_time:float coverage:float moments:f[p,2,3] power:f[p] "
        "feedback:f[p] margin:f[2,p] longest_lead:float",
    ),
    # Systems
    "mixture": Kind("systems.recursion.Mixture", "members:recursion* weights:float* n_outputs:int"),
    "recursion": Kind(
        "systems.recursion.Recursion",
        "structure:structure theta:f[w] source:i[c] offset:f[c] scale:f[c] limits:f[4,c] prior:start_prior?",
    ),
    "start_prior": Kind(
        "systems.start.StartPrior",
        "regression:f[r,n] precision:f[n,n] noise:f[p] forgetting:float seen:f[k,n]?",
    ),
    "structure": Kind(
        "systems.structure.Structure",
        "n_inputs:int n_outputs:int lagged:int** products:int** hidden:int seen:int latent:int",
    ),
    "gaussian": Kind(
        "systems.gaussian.GaussianSimulator", "shape:structure middle:f[c] scale:f[c] posteriors:posterior*"
    ),
    "posterior": Kind(
        "systems.gaussian_posterior.Posterior", "mean:posterior_mean level:float root:f[r,r]? exact:bool"
    ),
    "posterior_mean": Kind(
        "systems.gaussian_posterior.Mean", "kernel:kernel linear:f[w] centers:f[k,d] weights:f[k]"
    ),
    "kernel": Kind(
        "systems.gaussian_posterior.Kernel", "kind:str length_scale:float variance:float noise:float"
    ),
    "started": Kind("systems.start_prior.Started", "dynamics:any prior:start_prior usual:f[p]"),
    "linear": Kind("systems.linear.Linear", "A:f[n,n] B:f[n,m] C:f[p,n] D:f[p,m] u0:f[m] y0:f[p]"),
    "equations": Kind("systems.equations.Equations", "stepper:any u0:f[m] y0:f[p]"),
    "stepper": Kind("systems.control_stepping.Stepper", _STEPPER),
    "compiled_stepper": Kind("systems.compiled_equations.CompiledStepper", _STEPPER),
    "white": Kind(
        "identify.physics.white_box.WhiteBoxSimulator",
        "plant:started initial_states:f[e,n] state_limits:any trained_on:experiments runs:any "
        "at_bounds:str* shows_states:bool",
    ),
    "grey": Kind(
        "identify.physics.grey_box.GreyBoxSimulator", "white:white process:gaussian sees_states:bool"
    ),
    "curve": Kind("identify.physics.curve.Curve", _settings("span bounds knots smoothing")),
    "per_output": Kind("adapters.per_output.PerOutput", "parts:system*"),
    # What stands for code
    "tanks": Kind("storage.systems.Tanks", "name:str inputs:str* outputs:str* states:str* params:any"),
    "own_system": Kind("storage.systems.OwnSystem", "ninputs:int noutputs:int nstates:int dt:any"),
    "omitted": Kind("adapters.omitted.Omitted", "name:str"),
    "probe": Kind("storage.probes.Probe", "states:f[r,n] U:f[r,t,m] outputs:f[r,t,p] after:f[r,n]"),
}

_NAMES = {f"ivnn_sysid.{kind.home}": name for name, kind in KINDS.items()}


def kind_of(value: Any) -> str | None:
    """The name of the kind of `value`. A subclass has none, since it is someone's code."""
    return _NAMES.get(f"{type(value).__module__}.{type(value).__qualname__}")
