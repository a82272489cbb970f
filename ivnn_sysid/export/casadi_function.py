"""A fitted predictor as a CasADi function."""

from collections.abc import Iterator
from contextlib import contextmanager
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
from ..uncertainty.change_detection import Detector
from ..uncertainty.runs import start_free_run
from .recorded_band import all_finite, band_program, with_resting
from .recorded_measurements import FLAGS, UNSTABLE, measurement_program, step_program
from .recording_verdicts import with_verdict, with_verdicts
from .self_check import require_agreement

CASADI_NAMES = {
    "add": "plus", "subtract": "minus", "multiply": "times", "divide": "rdivide", "where": "if_else",
    "minimum": "fmin", "maximum": "fmax", "less": "lt", "less_equal": "le", "equal": "eq", "absolute": "fabs",
    "arctan2": "atan2",
}  # fmt: skip


BAND = ("y", "y_lower", "y_upper")


@contextmanager
def _exporting() -> Iterator[None]:
    if find_spec("casadi") is None:
        raise ImportError("This export needs CasADi: pip install 'ivnn-sysid[casadi]'.")
    try:
        with interruptible():  # CasADi drops an error that is raised while it converts an argument
            yield
    except UnrecordableError as error:
        raise ValueError(
            f"The model cannot be exported to CasADi: {str(error).strip()}. The built-in models can, and so "
            "can linear and polynomial ones of other libraries. to_control() takes any."
        ) from None


@_exporting()
def as_casadi(
    model: BandModel, channels: Channels, coverage: float, center: Dynamics | None, name: str
) -> Any:
    """The band of a free run, or if one is given, the compact `center`."""
    if center is None:
        program = band_program(with_verdicts(model), channels, model.free_run(coverage))
    else:
        program = _center_program(model, channels, with_verdict(center, model.data))
    results = dict.fromkeys(BAND if center is None else BAND[:1], channels.n_outputs)
    return _function(name, program, "u", len(channels.moving), results)


@_exporting()
def step_and_measure(
    model: BandModel, channels: Channels, coverage: float, every: float, name: str
) -> tuple[Any, Any]:
    """A step, and the measurement that may follow it, with a false alarm at most once in `every` rows."""
    if model.forecaster.stability.unstable:
        raise ValueError(UNSTABLE)
    detector = Detector.of(with_verdicts(model), every)
    p = channels.n_outputs
    step = _function(
        name, step_program(detector, channels, coverage), "u", len(channels.moving), dict.fromkeys(BAND, p)
    )
    measure = _function(
        f"{name}_measured", measurement_program(detector), "measured", p, dict.fromkeys(FLAGS, 1)
    )
    return step, measure


@_exporting()
def in_one(step: Any, measure: Any) -> Any:
    """(state, u, measured) → (next_state, the band, the flags)."""
    import casadi

    state, u = step.sx_in()
    measured = measure.sx_in(1)
    stepped, *band = step(state, u)
    after, *flags = measure(stepped, measured)
    names = ["state", "u", "measured"], ["next_state", *BAND, *FLAGS]
    return casadi.Function(step.name(), [state, u, measured], [after, *band, *flags], *names)


def _function(name: str, program: Program, argument: str, size: int, results: dict[str, int]) -> Any:
    """(state, the `argument` of this `size`) → (next_state, the `results` of these sizes)."""
    import casadi

    state = casadi.SX.sym("state", program.n_inputs - size)
    given = casadi.SX.sym(argument, size)

    def in_casadi(operation: str, *operands: Any) -> Any:
        return getattr(casadi, CASADI_NAMES.get(operation, operation))(*operands)

    values = program.replay(casadi.vertsplit(casadi.vertcat(state, given)), in_casadi)
    column = casadi.densify(casadi.vertcat(casadi.SX(0, 1), *values))
    outputs = casadi.vertsplit(column, np.cumsum([0, state.numel(), *results.values()]).tolist())
    return casadi.Function(name, [state, given], outputs, ["state", argument], ["next_state", *results])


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
