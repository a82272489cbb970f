"""A white box plus a Gaussian process on what it leaves unexplained."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...data.arrays import Floats
from ...data.experiments import Experiments, fill_gaps
from ...systems.gaussian import GaussianSimulator
from ...systems.protocol import Step
from ..gaussian_search import Settings, identify_gaussian
from .white_box import WhiteBoxSimulator


@dataclass(frozen=True)
class GreyBoxSimulator:
    """`process` predicts the residual of `white`. With `sees_states`, it has the white box's outputs and
    states as further inputs. The state is the white box's, and then the process's."""

    white: WhiteBoxSimulator
    process: GaussianSimulator
    sees_states: bool

    @property
    def n_states(self) -> int:
        return self.white.n_states + self.process.n_states

    @property
    def memory(self) -> int:
        return max(self.white.memory, self.process.memory)

    @property
    def copies_start(self) -> bool:
        return False

    def describe(self) -> str:
        kind = "B" if self.sees_states else "A"
        return f"grey box of type {kind}: {self.white.describe()}; {self.process.describe()}"

    def start(self, U: Floats, Y: Floats) -> tuple[Floats, Floats]:
        signals, states = self.white.with_states().start(U, Y)
        outputs, inputs = _split(signals, U, Y.shape[2], self.sees_states)
        # The process runs on from the first rows, so that the later ones show the grey box's errors.
        first = max(min(self.process.memory, U.shape[1] // 2), 1)
        measured = fill_gaps(Y - outputs, np.zeros(Y.shape[2]))
        residuals, past = self.process.start(inputs[:, :first], measured[:, :first])
        later, past = self.process.run(past, inputs[:, first:])
        residuals = np.concatenate([residuals, later], axis=1)
        return outputs + residuals, np.hstack([states, past])

    def run(self, states: Floats, U: Floats) -> tuple[Floats, Floats]:
        n = self.white.n_states
        signals, after = self.white.with_states().run(np.ascontiguousarray(states[:, :n]), U)
        outputs, inputs = _split(signals, U, self.process.shape.n_outputs, self.sees_states)
        residuals, past = self.process.run(states[:, n:], inputs)
        return outputs + residuals, np.hstack([after, past])

    def step(self, x: Any, u: Any) -> Step:
        own, past = np.split(x, [self.white.n_states])
        y, after = self.white.step(own, u)
        residuals, past = self.process.step(past, np.concatenate([u, y, own]) if self.sees_states else u)
        return y + residuals, np.concatenate([after, past])

    def one_step(self, U: Floats, Y: Floats, warmup: int) -> Floats:
        """The rows of one experiment after `warmup`: the white box runs free, and the process is given
        every measured residual."""
        white = self.white.with_states()
        early, states = white.start(U[None, :warmup], Y[None, :warmup])
        signals = np.vstack([early[0], white.run(states, U[None, warmup:])[0][0]])
        outputs, inputs = _split(signals, U, Y.shape[1], self.sees_states)
        return (outputs + self.process.one_step(inputs, Y - outputs))[warmup:]


def _split(signals: Floats, U: Floats, n_outputs: int, sees_states: bool) -> tuple[Floats, Floats]:
    """From the white box's outputs and states: its outputs, and the process's inputs."""
    inputs = np.concatenate([U, signals], axis=-1) if sees_states else U
    return signals[..., :n_outputs], inputs


def add_process(
    white: WhiteBoxSimulator, settings: Settings, sees_states: bool, data: Experiments
) -> GreyBoxSimulator:
    signals = white.training_run(data)
    diverged = ~np.isfinite(signals).all(axis=1)
    if diverged.any():
        raise ValueError(
            f"The white box diverged at step {np.argmax(diverged)} of the training data, so it leaves no "
            "residual to learn. Check its equations and bounds, or fit it on these data."
        )
    outputs, inputs = _split(signals, data.U, data.Y.shape[1], sees_states)
    settings = replace(settings, n_states=inputs.shape[1] - data.U.shape[1])
    process = identify_gaussian(settings, replace(data, U=inputs, Y=data.Y - outputs))
    return GreyBoxSimulator(white, process, sees_states)
