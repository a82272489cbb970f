"""What a point model must offer. Arrays are float64, shaped (runs, time, channels)."""

from typing import Protocol, runtime_checkable

from ..data.arrays import Floats
from ..data.experiments import Experiments


class Dynamics(Protocol):
    """Advances a batch of independent runs. It never changes its arguments."""

    @property
    def n_states(self) -> int: ...

    def run(self, states: Floats, U: Floats) -> tuple[Floats, Floats]:
        """Return the free-run outputs and the states after them. Divergence gives inf or NaN."""


class System(Dynamics, Protocol):
    """A fitted model, which can also start from measurements. `start.with_start` makes one of `Dynamics`."""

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
