"""python-control systems: check one against the data, and turn it into a simulator."""

from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator

from ..data.blocks import typical_length, warmup_length
from ..data.experiments import Experiments
from ..estimators.base import PointModel
from ..systems.control_checks import check_signals, integration_time, stated_sample_time
from ..systems.control_copies import SystemCopy, is_system
from ..systems.equations import nonlinear_system
from ..systems.linear import Linear
from ..systems.start_prior import with_start
from .control_realisation import discrete_matrices
from .source import Context, Source

LONGEST_WARMUP = 400
accepts = is_system


def adapt(model: Any, context: Context) -> Source:
    import control

    if not isinstance(model, control.TransferFunction | control.NonlinearIOSystem):
        raise TypeError(
            f"A {type(model).__name__} cannot be simulated. From python-control, give a StateSpace, a "
            "TransferFunction, a NonlinearIOSystem or an interconnection of them."
        )
    channels, data = context.channels, context.data
    check_signals(model, channels)
    dt = integration_time(model, channels.dt)
    u0, y0 = context.origin()
    copy = SystemCopy.of(model)
    if isinstance(model, control.LTI):
        linear = Linear(*discrete_matrices(model, dt), u0, y0)
        return Source(with_start(linear, data), None, lambda _: copy.system, _warmup(linear, data))
    return Source(nonlinear_system(copy, dt, data, u0, y0), None, lambda _: SystemCopy.of(model).system)


def _warmup(linear: Linear, data: Experiments) -> int:
    """A slow mode shows only in a long warm-up: one time constant, where the data allow."""
    slowest = np.abs(np.linalg.eigvals(linear.A)).max(initial=0.0)
    time_constant = 1 / (1 - slowest) if slowest < 1 - 1 / len(data) else 0
    wanted = min(int(time_constant), LONGEST_WARMUP, typical_length(data) // 4)
    return max(wanted, warmup_length(data, linear.n_states))


def own_sample_time(model: Any) -> float | None:
    """The sample time that a discrete system or a model of this package states; None for anything else."""
    if isinstance(model, FrozenEstimator):
        return own_sample_time(model.estimator)
    if isinstance(model, PointModel):
        return model.channels_.dt if model.__sklearn_is_fitted__() else model.sample_time()
    return stated_sample_time(model)
