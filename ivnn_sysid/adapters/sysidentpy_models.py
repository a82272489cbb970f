"""sysidentpy's models, fitted or not."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..data.arrays import Floats
from ..data.blocks import require_samples
from ..data.experiments import Experiments, fill_gaps
from ..estimators.base import LEAST_SAMPLES
from ..systems.ensemble import free_run_errors
from ..systems.protocol import System
from .source import Context, Source
from .sysidentpy_refit import SearchError, refit, with_same_terms
from .sysidentpy_settings import check_settings, is_a, is_fitted, lag_window, longest_lag
from .sysidentpy_simulators import simulator_of

GROSSLY_WORSE = 2  # a ratio of free-run errors on a copy's own training rows


def accepts(model: Any) -> bool:
    return is_a(model, "BaseMSS")


def adapt(model: Any, context: Context) -> Source:
    name, data = type(model).__name__, context.data
    if data.Y.shape[1] != 1:
        raise ValueError(
            f"A sysidentpy {name} has one output, but y has {data.Y.shape[1]} columns. "
            "Pass a list with one model for each output."
        )
    n_inputs = data.U.shape[1]
    check_settings(model, n_inputs)
    origin = np.concatenate(context.origin())
    settings = copy.deepcopy(model)  # also parts it from the default estimator, which all models share
    if not is_fitted(model):
        # Fitted here, so that the centre is the free run of the object that users get as `model_`.
        require_samples(data, longest_lag(lag_window(model, n_inputs)), LEAST_SAMPLES)
        model = refit(settings, _deviations(data, origin), seed=0)
    given_by_hand = is_a(model, "SimulateNARMAX") and not model.estimate_parameter
    copies = None if given_by_hand else Copies(settings, copy.deepcopy(model), origin)
    return Source(simulator_of(model, n_inputs, origin), copies, lambda _: model)


@dataclass(frozen=True)
class Copies:
    """A `Trainable` that repeats the fit of `settings`, selection of terms included.

    A selection that fails, or whose free run is a gross failure, says nothing about `fitted`, the model in
    hand. That copy takes the terms of `fitted`, so that its block still has errors to calibrate on.
    """

    settings: Any
    fitted: Any
    origin: Floats  # the operating point: the inputs, then the output

    def memory_needed(self, n_inputs: int, n_outputs: int) -> int:
        return int(self.fitted.max_lag)

    def identify(self, data: Experiments, seed: int) -> System:
        n_inputs = data.U.shape[1]
        deviations = _deviations(data, self.origin)
        if is_a(self.fitted, "NARX") or is_a(self.fitted, "NARXNN"):  # these select no terms
            return simulator_of(refit(self.settings, deviations, seed), n_inputs, self.origin)
        same = simulator_of(with_same_terms(self.fitted, deviations), n_inputs, self.origin)
        try:
            selected = simulator_of(refit(self.settings, deviations, seed), n_inputs, self.origin)
        except SearchError:
            return same
        failed = _training_error(selected, data) > GROSSLY_WORSE * _training_error(same, data)
        return same if failed else selected


def _training_error(simulator: System, data: Experiments) -> float:
    """The norm of the free run's errors; infinite after a runaway, even on rows with no measurement."""
    filled = replace(
        data, Y=np.vstack([fill_gaps(data.Y[span], np.nanmean(data.Y, 0)) for span in data.spans])
    )
    errors = free_run_errors(simulator, filled)
    return np.inf if np.isinf(errors).any() else float(np.sqrt(np.nansum(errors[~np.isnan(data.Y)] ** 2)))


def _deviations(data: Experiments, origin: Floats) -> Experiments:
    return replace(data, U=data.U - origin[:-1], Y=data.Y - origin[-1])
