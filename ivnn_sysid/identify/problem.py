"""What a training starts from: standardised data, and a model with its priors."""

from dataclasses import dataclass, replace

import numpy as np

from ..data.arrays import Flags, Floats, Ints
from ..data.experiments import Experiments, fill_gaps, middle_and_extent
from ..systems.recursion import Recursion, no_limits
from ..systems.start import StartPrior
from ..systems.structure import Structure

FIRST_NOISE = (0.9, 0.0, -0.5, 0.0)  # a₁, a₂, c₁, c₂ of `Fit.noise`: white noise on a slow disturbance


@dataclass(frozen=True)
class Problem:
    """Standardised data: the inputs that move, and the outputs.

    For each of these, `source` is its column in the original U or Y, and it is (signal − `offset`) / `scale`.
    `in_loop` says that the inputs answer the disturbances, so only a fit with a noise model is unbiased.
    `patience` scales the iterations of every training, and above 1 also its precision.
    """

    data: Experiments
    source: Ints
    offset: Floats
    scale: Floats
    in_loop: bool = False
    patience: float = 1.0

    @classmethod
    def of(cls, data: Experiments, in_loop: bool = False) -> "Problem":
        """With a mean of 0 and a deviation of 1."""
        signals = np.hstack([data.U[:, data.moving_inputs], data.Y])
        offset = np.nanmean(signals, axis=0)
        scale = np.nanstd(signals, axis=0)
        scale_if_constant = np.where(offset == 0, 1.0, np.abs(offset))
        scale = np.where(scale > 1e-14 * np.abs(offset), scale, scale_if_constant)
        return replace(cls._scaled(data, offset, scale), in_loop=in_loop)

    @classmethod
    def within_unit_range(cls, data: Experiments) -> "Problem":
        """From −1 to 1."""
        middle, extent = middle_and_extent(np.hstack([data.U[:, data.moving_inputs], data.Y]))
        return cls._scaled(data, middle, extent / 2)

    @classmethod
    def _scaled(cls, data: Experiments, offset: Floats, scale: Floats) -> "Problem":
        moving = np.flatnonzero(data.moving_inputs)
        signals = np.hstack([data.U[:, moving], data.Y])
        U, Y = map(np.ascontiguousarray, np.split((signals - offset) / scale, [len(moving)], axis=1))
        source = np.r_[moving, np.arange(Y.shape[1])]
        return cls(Experiments(U, Y, data.edges), source, offset, scale)

    def standardised_inputs(self, U: Floats) -> Floats:
        m = self.data.U.shape[1]
        return np.ascontiguousarray((U[:, self.source[:m]] - self.offset[:m]) / self.scale[:m])

    def without(self, rows: Flags) -> "Problem":
        return replace(self, data=self.data.without(rows))

    def thinned(self, most: int) -> "Problem":
        """About so many measurements at most, in stretches from all over the data."""
        data = self.data.thinned(self.data.measured, most, int(np.clip(most // 1000, 3, 10)))
        return self if data is self.data else replace(self, data=data)

    def regressors(self, structure: Structure) -> Floats:
        """The measured values of the structure's lagged channels."""
        return self.data.lagged(np.hstack([self.data.U, self.data.Y]), structure.channels, structure.lags)

    def first_outputs(self) -> Floats:
        """(experiments, outputs): each output's first measurement, or 0 if the first 100 rows have none."""
        blank = np.zeros(self.data.Y.shape[1])
        return np.array([fill_gaps(self.data.Y[span][:100], blank)[0] for span in self.data.spans])

    def recursion(self, structure: Structure, theta: Floats, limits: Floats, prior: StartPrior) -> Recursion:
        """A model of the standardised signals, as one of the original ones. Hidden states are not scaled."""
        padding = (0, structure.latent)
        source = np.pad(self.source, padding)
        offset = np.pad(self.offset, padding)
        scale = np.pad(self.scale, padding, constant_values=1)
        return Recursion(structure, theta, source, offset, scale, limits, prior)


@dataclass(frozen=True)
class Fit:
    """A model in training: the weights `theta`, and each experiment's initial state in `histories`.

    `penalty` is each weight's prior precision; inf fixes it where it is. `limits` are as in `Recursion`.
    In `open_loop`, measurements replace the fed-back outputs, so that the model may be unstable.
    `noise` (outputs, 4) is an ARMA model of the errors e, which is trained too. With the innovations ε,

        e[t] = a₁ e[t − 1] + a₂ e[t − 2] + ε[t] + c₁ ε[t − 1] + c₂ ε[t − 2]
    """

    structure: Structure
    theta: Floats
    penalty: Floats
    histories: Floats
    limits: Floats
    noise: Floats | None = None
    open_loop: bool = False

    @classmethod
    def begin(cls, problem: Problem, structure: Structure, theta: Floats, penalty: Floats) -> "Fit":
        """With the outputs' history at their first measurements, and the hidden states at 0."""
        first = np.pad(problem.first_outputs(), ((0, 0), (0, structure.latent)))
        limits = no_limits(structure.n_inputs + structure.n_channels)
        fit = cls(structure, theta, penalty, np.tile(first, structure.order), limits)
        return fit.with_noise_model() if problem.in_loop else fit

    def with_noise_model(self) -> "Fit":
        if self.noise is not None:
            return self
        return replace(self, noise=np.tile(FIRST_NOISE, (self.structure.n_outputs, 1)))
