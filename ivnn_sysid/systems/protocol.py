"""What a point model must offer. Arrays are float64, shaped (runs, time, channels)."""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from ..data.arrays import Floats
from ..data.experiments import Experiments
from ..numerics.recordable import recordable
from ..numerics.symbols import UnrecordableError, symbols

Step = tuple[Any, Any]  # the outputs, and the next state


class Dynamics(Protocol):
    """Advances a batch of independent runs. It never changes its arguments.

    The exports record `run` on symbols. Where that is compiled or calls a library, the class also has
    `step(x, u)`: the same for one state and one input, in plain NumPy.
    """

    @property
    def n_states(self) -> int: ...

    def run(self, states: Floats, U: Floats) -> tuple[Floats, Floats]:
        """Return the free-run outputs and the states after them. Divergence gives inf or NaN."""


class System(Dynamics, Protocol):
    """A fitted model, which can also start from measurements.

    `start_prior.with_start` makes one of `Dynamics`.
    """

    @property
    def memory(self) -> int:
        """How many past samples fix the state; 0 for a static model."""

    @property
    def copies_start(self) -> bool:
        """Whether `start` copies the last outputs, noise and all, rather than weigh the whole warm-up."""

    def start(self, U: Floats, Y: Floats) -> tuple[Floats, Floats]:
        """Find the state that follows a warm-up of one sample or more, in which `Y` may have NaN.

        Returns the model's outputs during the warm-up, with NaN before those that it copied, and the
        states, shaped (runs, n_states).
        """

    def describe(self) -> str:
        """The model in a few words."""


@runtime_checkable
class Trainable(Protocol):
    """Settings from which a `System` is fitted."""

    def memory_needed(self, n_inputs: int, n_outputs: int) -> int:
        """The longest lag."""

    def identify(self, data: Experiments, seed: int) -> System:
        """Fit from a cold start, leaving NaN outputs out of the loss. `self` is not changed."""


def run_held(system: Any, states: Floats, inputs: Floats, length: int) -> tuple[Floats, Floats]:
    """`run` for so many samples, with each run's row of `inputs` held."""
    return system.run(states, np.repeat(inputs[:, None], length, axis=1))


def step_of(system: Any, x: Any, u: Any) -> Step:
    """One sample, on symbols."""
    if hasattr(system, "step"):
        outputs, state = system.step(x, u)
        return symbols(outputs), symbols(state)  # np.array([...]) in a step gives a plain array of objects
    try:
        outputs, states = recordable(type(system).run)(system, x[None], u[None, None])
    except Exception as error:  # code written for floats can fail on a symbol in any way
        raise UnrecordableError(
            f"the run of a {type(system).__name__} cannot be recorded ({error})"
        ) from None
    return symbols(outputs[0, 0]), symbols(states[0])


def steps_of(systems: Sequence[Dynamics], x: Any, u: Any) -> tuple[list[Any], Any]:
    """The same for several systems side by side."""
    states = np.split(x, np.cumsum([system.n_states for system in systems])[:-1])
    steps = [step_of(system, own, u) for system, own in zip(systems, states, strict=True)]
    return [outputs for outputs, _ in steps], np.concatenate([after for _, after in steps])
