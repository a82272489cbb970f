"""The fixed table of what a file may hold. A file names a kind, never a module or a class.

The names and fields are the file format. A class may move or be renamed, if its `home` follows it.

A field is written `name:type`. A type is `int`, `float`, `bool`, `str`, `any`, a kind, `simulator`, or an
array such as `f2` (f for float, i for integer, b for Boolean, then the number of axes). `*` after it makes
a tuple of them, and `?` allows None.
"""

from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any


@dataclass(frozen=True)
class Kind:
    """A class that can be saved. `fitted` lists what an estimator has once it is fitted."""

    home: str
    given: str
    fitted: str = ""

    @cached_property
    def fields(self) -> dict[str, str]:
        return dict(field.split(":") for field in f"{self.given} {self.fitted}".split())

    @cached_property
    def arguments(self) -> list[str]:
        return [field.split(":")[0] for field in self.given.split()]

    @property
    def type(self) -> Any:
        module, _, name = self.home.rpartition(".")
        return getattr(import_module(f"ivnn_sysid.{module}"), name)


def _settings(names: str) -> str:
    return " ".join(f"{name}:any" for name in names.split())


_DYNAMIC = "channels_:channels forecaster_:forecaster settles_:bool n_features_in_:int feature_names_in_:any?"
_POINT = f"{_DYNAMIC} simulator_:simulator"
_STEPPER = "copy:any dt:float? substeps:int method:str params:any run_params:any batched:bool*"

SIMULATORS = ("mixture", "gaussian", "linear", "nonlinear", "white", "grey", "per_output", "omitted")

KINDS = {
    # Estimators
    "interval_predictor": Kind(
        "predictor.IntervalPredictor",
        _settings("model coverage cv dt operating_point correct_center random_state n_jobs verbose"),
        f"{_DYNAMIC} model_:any cross_fit_:cross_fit banding_:banding _recipe:recipe",
    ),
    "neural_narx": Kind(
        "models.neural_narx.NeuralNARX", _settings("xlag ylag hidden feedback random_state"), _POINT
    ),
    "gaussian_process_narx": Kind(
        "models.gaussian_narx.GaussianProcessNARX", _settings("xlag ylag kernel random_state"), _POINT
    ),
    "white_box": Kind(
        "physics.white_box.WhiteBox",
        _settings(
            "system bounds initial_state dt method max_step optimiser population generations polish n_runs "
            "n_jobs random_state"
        ),
        _POINT,
    ),
    "grey_box": Kind(
        "physics.grey_box.GreyBox",
        _settings("white_box mode xlag ylag kernel random_state"),
        f"{_POINT} white_box_:white_box",
    ),
    "interval_network_regressor": Kind(
        "network.regressor.IntervalNetworkRegressor",
        _settings("hidden activation coverage cv symmetric solver random_state"),
        "n_features_in_:int feature_names_in_:any? dt_:float? input_offset_:f1 output_names_:any "
        "_constant_inputs:any _one_dimensional:bool model_:static_model _adaptation:adaptation "
        "input_units_:str*? output_units_:str*? _seen_inputs:f2? _seen_outputs:f2?",
    ),
    "power_predictor": Kind(
        "fuel_cell.power_predictor.PowerPredictor",
        _settings("model current hidden coverage cv random_state"),
        "voltage_:interval_predictor correction_:interval_network_regressor current_column_:int",
    ),
    # Data
    "channels": Kind(
        "signals.channels.Channels",
        "resting:f1 n_outputs:int flat:bool input_names:str*? output_names:str*? dt:float? owner:str "
        "time_name:str? groups_name:str? input_units:str*? output_units:str*? seen_inputs:f2? "
        "seen_outputs:f2?",
    ),
    "experiments": Kind("signals.experiments.Experiments", "U:f2 Y:f2 edges:i1 dt:float?"),
    "update": Kind("calibration.banding.Update", "U:f2 Y:f2"),
    # The band
    "banding": Kind(
        "calibration.banding.Banding", "calibration:calibration data:experiments updates:update* absorbed:int"
    ),
    "calibration": Kind(
        "calibration.calibrate.Calibration",
        "forecaster:forecaster envelope:envelope settles:bool targets:f2 errors:f2",
    ),
    "cross_fit": Kind(
        "calibration.crossfit.CrossFit",
        "committee:committee blocks:i1 judges:f3? kept:bool notes:str* warmup:int?",
    ),
    "recipe": Kind("predictor.Recipe", "rows:int cv:int? seed:int origin:f1*? input_dtypes:str*?"),
    "envelope": Kind(
        "calibration.envelope.Envelope",
        "leads:f1 warmups:i1 size:f3 bias:f3 distribution:i3 quantiles:quantiles spread:f2 "
        "network:interval_network growth:f3 drift:f1 effects:f3 floor:f1 samples:int longest_run:int "
        "response_time:float",
    ),
    "quantiles": Kind(
        "calibration.quantiles.Quantiles", "signed:f3 absolute:f3 rms:f2 independent:f2 in_sample:bool"
    ),
    "forecaster": Kind(
        "forecasting.forecaster.Forecaster",
        "committee:committee window:window filter:residual_filter warmup:int own_start:bool "
        "correction:network?",
    ),
    "committee": Kind(
        "forecasting.committee.Committee",
        "members:simulator* edges:i1 weights:f2 spread_weights:f2 apart:bool",
    ),
    "window": Kind(
        "forecasting.window.Window", "low:f1 extent:f1 gaps:f2 thin:f2 direct:b1 response_time:float"
    ),
    "residual_filter": Kind("forecasting.residual_filter.ResidualFilter", "coefficients:f2"),
    # Networks
    "interval": Kind("interval.arithmetic.Interval", "lower:any upper:any"),
    "network": Kind("network.shallow.Network", "W1:f2 b1:f1 W2:f2 b2:f1 activation:str"),
    "interval_network": Kind(
        "network.shallow.IntervalNetwork", "W1:interval b1:interval W2:interval b2:interval activation:str"
    ),
    "static_model": Kind(
        "network.static.StaticModel",
        "network:network interval_network:interval_network scalings:any supports:any "
        "samples:static_samples settings:static_settings",
    ),
    "static_samples": Kind("network.static.Samples", "Q:f2 Y:f2 errors:f2 distance:any"),
    "static_settings": Kind(
        "network.static.Settings", "hidden:int? activation:str coverage:float symmetric:bool solver:str"
    ),
    "scaling": Kind(
        "network.scaling.Scaling",
        "trust:float typical:any training:any held_out:any fitted_coverage:float symmetric:bool "
        "run_length:int worst:any",
    ),
    "support": Kind("network.support.Support", "axes:any holes:any slope:float"),
    "adaptation": Kind("network.adaptation.Adaptation", "steering:steering rows:int"),
    "levels": Kind("network.adaptation._Levels", "output_middle:f1 output_extent:f1 response_time:float"),
    "steering": Kind(
        "signals.steering.Steering",
        "window:levels coverage:float moments:f3 power:f1 feedback:f1 margin:f2 longest_lead:float",
    ),
    # Simulators
    "mixture": Kind("models.recursion.Mixture", "members:recursion* weights:float* n_outputs:int"),
    "recursion": Kind(
        "models.recursion.Recursion",
        "structure:structure theta:f1 source:i1 offset:f1 scale:f1 limits:f2 prior:start_prior?",
    ),
    "start_prior": Kind("models.recursion.StartPrior", "regression:f2 precision:f2"),
    "structure": Kind(
        "models.structure.Structure",
        "n_inputs:int n_outputs:int lagged:int** products:int** hidden:int seen:int latent:int",
    ),
    "gaussian": Kind(
        "models.gaussian_simulator.GaussianSimulator",
        "shape:structure middle:f1 scale:f1 posteriors:posterior*",
    ),
    "posterior": Kind(
        "models.gaussian_posterior.Posterior", "mean:posterior_mean level:float root:f2? exact:bool"
    ),
    "posterior_mean": Kind("models.gaussian_posterior.Mean", "kernel:kernel linear:f1 centers:f2 weights:f1"),
    "kernel": Kind(
        "models.gaussian_posterior.Kernel", "kind:str length_scale:float variance:float noise:float"
    ),
    "linear": Kind(
        "adapters.control_linear.LinearSimulator", "A:f2 B:f2 C:f2 D:f2 u0:f1 y0:f1 prior:state_prior?"
    ),
    "nonlinear": Kind(
        "adapters.control_nonlinear.NonlinearSimulator",
        "stepper:any u0:f1 y0:f1 prior:state_prior? scales:f1 seen_states:f2 seen_outputs:f2",
    ),
    "state_prior": Kind(
        "adapters.control_smoother.Prior", "offset:f1 gain:f2 covariance:f2 process:f2 noise:f1"
    ),
    "stepper": Kind("adapters.control_stepping.Stepper", _STEPPER),
    "compiled_stepper": Kind("physics.compiled.CompiledStepper", _STEPPER),
    "white": Kind(
        "physics.simulator.WhiteBoxSimulator",
        "plant:nonlinear initial_states:f2 state_limits:any trained_on:experiments runs:any "
        "at_bounds:str* shows_states:bool",
    ),
    "grey": Kind(
        "physics.grey_box_simulator.GreyBoxSimulator", "white:white process:gaussian sees_states:bool"
    ),
    "curve": Kind("physics.curve.Curve", _settings("span bounds knots smoothing")),
    "per_output": Kind("adapters.per_output.PerOutput", "parts:simulator*"),
    # What stands for code
    "tanks": Kind("storage.systems.Tanks", "name:str inputs:str* outputs:str* states:str* params:any"),
    "own_system": Kind("storage.systems.OwnSystem", "ninputs:int noutputs:int nstates:int dt:any"),
    "omitted": Kind("adapters.omitted.Omitted", "name:str"),
    "probe": Kind("storage.probes.Probe", "states:f2 U:f3 outputs:f3 after:f2"),
}

_NAMES = {f"ivnn_sysid.{kind.home}": name for name, kind in KINDS.items()}


def kind_of(value: Any) -> str | None:
    """The name of the kind of `value`. A subclass has none, since it is someone's code."""
    return _NAMES.get(f"{type(value).__module__}.{type(value).__qualname__}")
