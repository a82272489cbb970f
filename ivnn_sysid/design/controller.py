"""A user's controller, checked against the plant's channels and rate."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.signal import cont2discrete

from ..adapters.control_realisation import own_matrices
from ..data.arrays import Floats, Ints
from ..data.channels import same_rate
from ..data.record import counted
from ..data.signals import Signals
from ..export.control_system import signal_names
from ..systems.control_checks import is_static, misplaced
from ..systems.control_copies import is_system
from ..systems.linear import Linear
from ..systems.protocol import Dynamics, run_held
from .nonlinear_controller import NonlinearController
from .reduction import without_repeated_modes
from .tuning.pairing import read_pairs
from .tuning.pid import widened
from .tuning.result import Tuning

MOST_STEPS, MOST_NONLINEAR_STEPS = 100_000, 200  # of a controller in one sample of the model


def read_controller(controller: Any, outputs: Signals, inputs: Signals, dt: float | None) -> Linear:
    """From the errors of the `outputs` to the `inputs`. A continuous one is sampled by Tustin's rule."""
    import control

    if isinstance(controller, Tuning):
        rows, columns = positions_of(controller, outputs, inputs)
        return widened(controller.sampled_every(dt).linear, rows, len(outputs), columns, len(inputs))
    system = _checked_system(controller, outputs, inputs)
    continuous = _is_continuous(system, dt)
    if not isinstance(system, control.LTI):
        raise TypeError(
            "Margins are those of a linear controller. Give it without its saturation, or through "
            "control.linearize. To see what the saturation does, use closed_loop."
        )
    matrices = own_matrices(system, dt if continuous else None)
    linear = Linear.of(*(cont2discrete(matrices, dt, "bilinear")[:4] if continuous else matrices))
    # The entries of a transfer matrix may share a pole. A state space has the states that its author gave it.
    if isinstance(system, control.TransferFunction):
        linear = without_repeated_modes(linear)
    steps = _steps_in_a_sample(system, dt)
    return linear if steps == 1 else Oversampled(linear, steps).as_linear(len(outputs))


def positions_of(tuning: Tuning, outputs: Signals, inputs: Signals) -> tuple[Ints, Ints]:
    """Of a tuning's pairs, by their names."""
    if not all(output in outputs.names and input_ in inputs.names for output, input_ in tuning.pairs.items()):
        raise ValueError(
            f"The tuning has the loops {tuning.pairs}, but here the outputs are {list(outputs.names)}, and "
            f"the inputs to set are {list(inputs.names)}."
        )
    return read_pairs(tuning.pairs, outputs, inputs)


def read_any_controller(
    controller: Any, outputs: Signals, inputs: Signals, dt: float | None, error_sizes: Floats, duration: float
) -> Callable[[float, Floats], Dynamics]:
    """The same, for one that may be nonlinear: the controller at each time to `duration`, and set point."""
    import control

    system = _checked_system(controller, outputs, inputs)
    if isinstance(system, control.LTI):
        linear = read_controller(system, outputs, inputs, dt)
        return lambda time, r: linear
    nonlinear = NonlinearController.of(
        system, dt if _is_continuous(system, dt) else None, error_sizes, duration
    )
    steps = _steps_in_a_sample(system, dt)
    if steps > MOST_NONLINEAR_STEPS:
        raise ValueError(
            f"The controller takes {steps:g} steps in each of the model's, which is past the limit of "
            f"{MOST_NONLINEAR_STEPS} for a nonlinear one. Give it in continuous time."
        )
    return lambda time, r: nonlinear.at(time) if steps == 1 else Oversampled(nonlinear.at(time), steps)


@dataclass(frozen=True)
class Oversampled:
    """A `controller` that takes so many `steps` in each of the model's samples.

    Its error is held over the sample, and the plant gets the mean of its outputs. A last part of a step
    counts in proportion. For a PI, this gives what Tustin's rule does at the model's rate.
    """

    controller: Dynamics
    steps: float

    @property
    def n_states(self) -> int:
        return self.controller.n_states

    def run(self, states: Floats, U: Floats) -> tuple[Floats, Floats]:
        whole, part = int(self.steps), self.steps % 1
        means = []
        for errors in U.swapaxes(0, 1):
            outputs, states = run_held(self.controller, states, errors, whole)
            total = outputs.sum(axis=1)
            if part:
                last, after = run_held(self.controller, states, errors, 1)
                total, states = total + part * last[:, 0], states + part * (after - states)
            means.append(total / self.steps)
        return np.stack(means, axis=1), states

    def as_linear(self, n_errors: int) -> Linear:
        """Of a linear controller, from its response to each state and error alone."""
        states, errors = np.hsplit(np.eye(self.n_states + n_errors), [self.n_states])
        outputs, after = self.run(states, errors[:, None])
        A, B = np.hsplit(after.T, [self.n_states])
        C, D = np.hsplit(outputs[:, 0].T, [self.n_states])
        return Linear.of(A, B, C, D)


def _steps_in_a_sample(controller: Any, dt: float | None) -> float:
    if (
        is_static(controller)
        or controller.dt is True
        or not controller.dt
        or same_rate(controller.dt, dt or 1.0)
    ):
        return 1.0
    steps = round((dt or 1.0) / controller.dt, 6)
    if not 1 < steps <= MOST_STEPS:
        problem = "slower than" if steps < 1 else f"over {MOST_STEPS:,} times as fast as"
        raise ValueError(
            f"The controller's sample time is {controller.dt:g}, which is {problem} the model's {dt:g}. Give "
            "a continuous controller, or fit again at the controller's rate."
        )
    return float(steps)


def _checked_system(controller: Any, outputs: Signals, inputs: Signals) -> Any:
    import control

    if not is_system(controller):
        controller = control.ss([], [], [], _gain(controller, len(outputs) * (len(outputs) == len(inputs))))
    if isinstance(controller, control.FrequencyResponseData):
        raise TypeError("The controller is a frequency response. Give a TransferFunction or a StateSpace.")
    _check_channels(controller, outputs, inputs)
    return controller


def _gain(given: Any, square: int) -> Floats:
    try:
        gain = np.asarray(given, dtype=float)
    except (TypeError, ValueError):
        gain = np.array(np.nan)
    if gain.ndim > 2 or not np.isfinite(gain).all():
        raise TypeError(
            f"The controller must be a python-control system, a number or a matrix, not {given!r}."
        )
    return np.atleast_2d(gain) if gain.ndim else gain * np.eye(square or 1)


def _check_channels(controller: Any, outputs: Signals, inputs: Signals) -> None:
    if None in (controller.ninputs, controller.noutputs) or (
        hasattr(controller, "updfcn") and controller.nstates is None
    ):
        raise ValueError(
            "The controller does not say how many signals it has. Give inputs=, outputs= and states= to "
            "control.nlsys."
        )
    if (controller.ninputs, controller.noutputs) != (len(outputs), len(inputs)):
        raise ValueError(
            f"The controller has {counted(controller.ninputs, 'input')} and "
            f"{counted(controller.noutputs, 'output')}, but it must map the errors r − y of "
            f"{list(outputs.names)} to {list(inputs.names)}. To leave channels out, index the plant as "
            "plant[outputs, inputs], or give closed_loop hold=."
        )
    for signals, labels in ((outputs, controller.input_labels), (inputs, controller.output_labels)):
        if misplaced(tuple(signal_names(signals.names)), labels):
            raise ValueError(
                f"The controller has the channels {labels}, but the plant's order is {list(signals.names)}."
            )


def _is_continuous(controller: Any, dt: float | None) -> bool:
    if is_static(controller) or controller.dt is True:
        return False
    if controller.dt is None:
        raise ValueError(
            "The controller has dt=None. Build it with its sample time, or with dt=0 if it is continuous."
        )
    if dt is None and controller.dt != 1:
        raise ValueError(
            "The model does not know its sample time, so the controller must be discrete with dt=1 or "
            "dt=True. Otherwise fit with dt=, or to a Record that has one."
        )
    return not controller.dt


def loop_of(plant: Linear, controller: Linear) -> Linear:
    """From the set points to the outputs, under u = controller(r − y)."""
    p, m = plant.D.shape
    n = plant.n_states
    k = controller.n_states
    # u and y from (the plant's states, the controller's, r)
    u = np.linalg.solve(
        np.eye(m) + controller.D @ plant.D, np.hstack([-controller.D @ plant.C, controller.C, controller.D])
    )
    y = np.pad(plant.C, ((0, 0), (0, k + p))) + plant.D @ u
    update = np.vstack([plant.B @ u, controller.B @ (np.eye(p, n + k + p, n + k) - y)])
    update[:n, :n] += plant.A
    update[n:, n : n + k] += controller.A
    return Linear.of(update[:, : n + k], update[:, n + k :], y[:, : n + k], y[:, n + k :])
