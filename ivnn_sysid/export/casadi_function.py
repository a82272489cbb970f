"""A fitted predictor as a CasADi function."""

from importlib.util import find_spec
from typing import Any

import numpy as np

from ..data.arrays import Floats
from ..data.channels import Channels
from ..numerics.interrupts import interruptible
from ..numerics.program import Program
from ..numerics.symbols import UnrecordableError, record
from ..systems.ensemble import RefittedModel
from ..systems.protocol import Dynamics, step_of
from ..uncertainty.band_model import BandModel
from ..uncertainty.runs import start_free_run
from .recorded_band import all_finite, band_program, with_resting
from .recording_verdicts import with_verdict, with_verdicts
from .self_check import require_agreement

CASADI_NAMES = {
    "add": "plus", "subtract": "minus", "multiply": "times", "divide": "rdivide", "where": "if_else",
    "minimum": "fmin", "maximum": "fmax", "less": "lt", "less_equal": "le", "equal": "eq", "absolute": "fabs",
    "arctan2": "atan2",
}  # fmt: skip


@interruptible()  # CasADi drops an error that is raised while it converts an argument
def as_casadi(
    model: BandModel, channels: Channels, coverage: float, center: Dynamics | None, name: str
) -> Any:
    """The band, or if one is given, the compact `center`."""
    if find_spec("casadi") is None:
        raise ImportError("This export needs CasADi: pip install 'ivnn-sysid[casadi]'.")
    import casadi

    m = len(channels.moving)
    p = channels.n_outputs
    try:
        program = _program(model, channels, coverage, center)
    except UnrecordableError as error:
        raise ValueError(
            f"The model cannot be exported to CasADi: {error}. The built-in models can, and so can linear "
            "and polynomial ones of other libraries. to_control() takes any."
        ) from None
    state = casadi.SX.sym("state", program.n_inputs - m)
    u = casadi.SX.sym("u", m)

    def in_casadi(operation: str, *operands: Any) -> Any:
        return getattr(casadi, CASADI_NAMES.get(operation, operation))(*operands)

    results = program.replay(casadi.vertsplit(casadi.vertcat(state, u)), in_casadi)
    column = casadi.densify(casadi.vertcat(casadi.SX(0, 1), *results))
    names = ["next_state", "y", "y_lower", "y_upper"] if center is None else ["next_state", "y"]
    ends = [state.numel() + p * k for k in range(len(names))]
    outputs = casadi.vertsplit(column, [0, *ends])
    return casadi.Function(name, [state, u], outputs, ["state", "u"], names)


def _program(model: BandModel, channels: Channels, coverage: float, center: Dynamics | None) -> Program:
    if center is None:
        return band_program(with_verdicts(model), channels, model.free_run(coverage))
    return _center_program(model, channels, with_verdict(center, model.data))


def _center_program(model: BandModel, channels: Channels, center: Dynamics) -> Program:
    """From (the state, the inputs that moved) to (the next state, the outputs).

    After an input that is not finite the first state stays NaN, and so do the outputs. CasADi's minimum and
    maximum drop a NaN, so it would not last by itself.
    """

    def marked_step(x: Any, moving: Any) -> Any:
        y, after = step_of(center, x, with_resting(channels, moving))
        sound = all_finite([*x[:1], *moving, *y])
        return np.concatenate([np.where(sound, after[:1], np.nan), after[1:], np.where(sound, y, np.nan)])

    def advance(x: Floats, U: Floats) -> tuple[Floats, Floats]:
        outputs, after = center.run(x[None].copy(), U[None])
        return outputs[0], after[0]

    program = record(marked_step, center.n_states, len(channels.moving))
    require_agreement(program, advance, _first_state(model, center), model.data, channels.moving)
    return program


def _first_state(model: BandModel, center: Dynamics) -> Floats:
    """The state from which the export is checked.

    Our own states are scaled, so zeros serve. A user's equations may be undefined there, and start from
    the data.
    """
    forecaster = model.forecaster
    data = model.data
    first = np.zeros(center.n_states)
    if isinstance(forecaster.ensemble, RefittedModel):
        given = forecaster.ensemble.nominal
        state = start_free_run(forecaster, data.U, data.Y[: forecaster.warmup])
        first[: given.n_states] = state.systems[0, : given.n_states]
    return first
