"""A fitted predictor as a CasADi function."""

from importlib.util import find_spec
from typing import Any

import numpy as np

from ..data.channels import Channels
from ..numerics.program import Program
from ..numerics.symbols import record
from ..systems.protocol import Dynamics
from ..uncertainty.band_model import BandModel
from .recorded_band import band_program, with_resting
from .recorded_systems import UnrecordableError, step

CASADI_NAMES = {
    "add": "plus", "subtract": "minus", "multiply": "times", "divide": "rdivide", "where": "if_else",
    "minimum": "fmin", "maximum": "fmax", "less": "lt", "less_equal": "le", "equal": "eq", "absolute": "fabs",
    "arctan2": "atan2",
}  # fmt: skip


def as_casadi(
    model: BandModel, channels: Channels, coverage: float, center: Dynamics | None, name: str
) -> Any:
    """The band, or if one is given, the compact `center`."""
    if find_spec("casadi") is None:
        raise ImportError("This export needs CasADi: pip install 'ivnn-sysid[casadi]'.")
    import casadi

    m, p = len(channels.moving), channels.n_outputs
    try:
        program = _program(model, channels, coverage, center)
    except UnrecordableError as error:
        raise ValueError(
            f"The model cannot be exported to CasADi: {error}. The built-in models can, and so can linear "
            "and polynomial ones of other libraries. to_control() takes any."
        ) from None
    state, u = casadi.SX.sym("state", program.n_inputs - m), casadi.SX.sym("u", m)
    results = program.replay(
        casadi.vertsplit(casadi.vertcat(state, u)),
        lambda operation, *operands: getattr(casadi, CASADI_NAMES.get(operation, operation))(*operands),
    )
    names = ["next_state", "y", "y_lower", "y_upper"][: 4 if center is None else 2]
    edges = [0, *(state.numel() + p * k for k in range(len(names)))]
    outputs = casadi.vertsplit(casadi.densify(casadi.vertcat(casadi.SX(0, 1), *results)), edges)
    return casadi.Function(name, [state, u], outputs, ["state", "u"], names)


def _program(model: BandModel, channels: Channels, coverage: float, center: Dynamics | None) -> Program:
    if center is None:
        return band_program(model, channels, model.steering(model.forecaster.warmup, None, coverage))
    return record(
        lambda x, u: np.concatenate(step(center, x, with_resting(channels, u))[::-1]),
        center.n_states,
        len(channels.moving),
    )
