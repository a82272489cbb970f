"""Fitted recursions, and weighted sums of them, as simulators."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np

from ..data.arrays import Flags, Floats, Ints
from ..data.experiments import fill_gaps
from ..numerics.symbols import sparse_product, symbols
from . import kernels
from .protocol import Step
from .start import StartPrior, copied_start, estimate_start
from .structure import Structure


@dataclass(frozen=True)
class Recursion:
    """A `Structure` with its weights.

    Channel c is (signal - offset[c]) / scale[c], and `source[c]` is that signal's column in U or in Y.
    `prior` is for the standardised history of the state channels, newest row first. With none, a run starts
    from the last measurements as they are. `limits` are each channel's low and high as a factor of a product,
    and then its own.
    """

    structure: Structure
    theta: Annotated[Floats, "weights"]
    source: Annotated[Ints, "channels"]
    offset: Annotated[Floats, "channels"]
    scale: Annotated[Floats, "channels"]
    limits: Annotated[Floats, "4, channels"]
    prior: StartPrior | None = None

    @property
    def outputs(self) -> Ints:
        m = self.structure.n_inputs
        return self.source[m : m + self.structure.n_outputs]

    def describe(self) -> str:
        structure = self.structure
        previous_output = (structure.n_inputs, 1)
        if previous_output in structure.lagged:
            output_layer, _ = structure.split(self.theta)
            if output_layer[0, 1 + structure.lagged.index(previous_output)] == 1:
                return f"exact integrator: {structure.describe()}"
        return structure.describe()

    def for_outputs(self, outputs: Ints) -> "Recursion":
        """The same model, wired to other columns of Y."""
        source = self.source.copy()
        source[self.structure.n_inputs :][: len(outputs)] = outputs
        return replace(self, source=source)

    def step(self, x: Any, u: Any) -> Step:
        """channels = A [1, z, products of z, tanh(W [z, 1])], for the lagged values z; as in `kernels`."""
        structure = self.structure
        m = structure.n_inputs
        inputs = (u[self.source[:m]] - self.offset[:m]) / self.scale[:m]
        z = structure.regressors(x, inputs)
        output_layer, hidden_layer = structure.split(self.theta)
        factors = np.clip(z, *self.limits[kernels.FACTOR_RANGE, structure.channels])
        products = [np.prod(factors[list(product)]) for product in structure.products]
        units = np.tanh(sparse_product(hidden_layer[:, :-1], z[: structure.seen]) + hidden_layer[:, -1])
        features = symbols([1.0, *z, *products, *units])
        channels = np.clip(sparse_product(output_layer, features), *self.limits[kernels.CHANNEL_RANGE, m:])
        outputs = (self.offset[m:] + self.scale[m:] * channels)[: structure.n_outputs]
        return outputs, structure.shifted(x, [*inputs, *channels])


def no_limits(n_channels: int) -> Floats:
    return np.repeat([[-np.inf], [np.inf], [-np.inf], [np.inf]], n_channels, axis=1)


class Packed(NamedTuple):
    """Recursions as flat arrays. `table` is the kernels' index: a row for each, and one with the ends."""

    integers: Ints
    reals: Floats
    table: Ints


@dataclass(frozen=True)
class Mixture:
    """A `System` whose outputs are weighted sums of independent recursions."""

    members: tuple[Recursion, ...]
    weights: tuple[float, ...]
    n_outputs: int

    @classmethod
    def of(cls, recursion: Recursion) -> "Mixture":
        return cls((recursion,), (1.0,), recursion.structure.n_outputs)

    @classmethod
    def side_by_side(cls, parts: Sequence["Mixture"], n_outputs: int) -> "Mixture":
        """One mixture that has the outputs of all parts in turn, so that one compiled call runs them."""
        members = [
            member.for_outputs(index * n_outputs + member.outputs)
            for index, part in enumerate(parts)
            for member in part.members
        ]
        weights = [weight for part in parts for weight in part.weights]
        return cls(tuple(members), tuple(weights), len(parts) * n_outputs)

    @property
    def n_states(self) -> int:
        return int(self._packed.table[-1, kernels.STATES_AT])

    @property
    def copies_start(self) -> bool:
        return any(member.prior is None and member.structure.order > 0 for member in self.members)

    @property
    def memory(self) -> int:
        return max(max(member.structure.depth, member.structure.latent) for member in self.members)

    @cached_property
    def _packed(self) -> Packed:
        return pack(self.members, self.weights)

    @cached_property
    def _histories(self) -> "_Histories":
        return _Histories(self.members)

    @cached_property
    def _singly(self) -> list["Mixture"]:
        return [Mixture((m,), (w,), self.n_outputs) for m, w in zip(self.members, self.weights, strict=True)]

    def start(self, U: Floats, Y: Floats) -> tuple[Floats, Floats]:
        U, Y = np.ascontiguousarray(U), np.ascontiguousarray(Y)
        if all(member.prior is not None for member in self.members):
            return self.run(self._histories.first_states(self._packed, U, Y), U)
        if len(self.members) > 1:
            outputs, states = zip(*(part.start(U, Y) for part in self._singly), strict=True)
            return np.sum(outputs, axis=0), np.hstack(states)
        (member,) = self.members  # It has no prior, and copies the last measurements.
        m = member.structure.n_inputs
        filled = fill_gaps(Y[..., member.outputs], member.offset[m:])
        signals = (np.concatenate([U[..., member.source[:m]], filled], axis=2) - member.offset) / member.scale
        own, after = copied_start(self, member.structure, U, filled, signals)
        if not member.structure.order:
            return own, after
        all_outputs = np.zeros(Y.shape)
        all_outputs[..., member.outputs] = own
        return all_outputs, after

    def run(self, states: Floats, U: Floats) -> tuple[Floats, Floats]:
        outputs = np.zeros((*U.shape[:2], self.n_outputs))
        states = np.array(states, order="C")
        kernels.run_many(*self._packed, states, np.ascontiguousarray(U), outputs)
        return outputs, states

    def step(self, x: Any, u: Any) -> Step:
        y = symbols(np.zeros(self.n_outputs))
        states = np.split(x, np.cumsum([member.structure.depths.sum() for member in self.members])[:-1])
        for k, (member, weight) in enumerate(zip(self.members, self.weights, strict=True)):
            outputs, states[k] = member.step(states[k], u)
            y[member.outputs] += weight * outputs
        return y, np.concatenate(states)

    def describe(self) -> str:
        if len(self.members) == 1:
            return self.members[0].describe()
        return "; ".join(
            f"{weight:.0%} {member.describe()}"
            for member, weight in zip(self.members, self.weights, strict=True)
        )


class _Histories:
    """The priors of several recursions, padded to one size so that all starts are estimated at once."""

    def __init__(self, members: Sequence[Recursion]) -> None:
        structures = [member.structure for member in members]
        count = len(members)
        n = max(structure.order * structure.n_channels for structure in structures)
        width = max(structure.n_inputs + structure.n_outputs for structure in structures)
        # Member k reads column `source[k, c]` of U where `is_input`, and otherwise of Y.
        self.source, self.is_input = np.zeros((2, count, width), dtype=np.int64)
        self.offset, self.gain = np.zeros((2, count, width))
        self.regression = np.zeros((count, 1 + width, n))
        self.precision = np.tile(np.eye(n), (count, 1, 1))
        cells = []
        for k, (member, structure) in enumerate(zip(members, structures, strict=True)):
            assert member.prior is not None
            used = structure.n_inputs + structure.n_outputs
            size = structure.order * structure.n_channels
            self.source[k, :used] = member.source[:used]
            self.is_input[k, : structure.n_inputs] = 1
            self.offset[k, :used] = member.offset[:used]
            self.gain[k, :used] = 1 / member.scale[:used]
            self.regression[k, : 1 + used, :size] = member.prior.regression
            self.precision[k, :size, :size] = member.prior.precision * member.prior.noise.mean()
            # A past input is taken from the member's first row, and a past state channel from its history.
            rows, channels = structure.state_cells
            in_history = width + (-1 - rows) * structure.n_channels + channels - structure.n_inputs
            cells.append(k * (width + n) + np.where(channels < structure.n_inputs, channels, in_history))
        # Each state's place in the [first row, history] of all members in turn.
        self.cells = np.concatenate(cells)

    def first_states(self, packed: Packed, U: Floats, Y: Floats) -> Floats:
        """Inputs from before the warm-up are taken to equal its first."""
        first_row = np.hstack([fill_gaps(Y, np.full(Y.shape[2], np.nan))[:, 0], U[:, 0]])
        columns = np.where(self.is_input, Y.shape[2] + self.source, self.source)
        first = np.nan_to_num((first_row[:, columns] - self.offset) * self.gain)
        histories = self.regression[:, 0] + (first[:, :, None] @ self.regression[:, 1:])[:, :, 0]

        def misfit(trial: Floats, active: Flags) -> Floats:
            return kernels.start_misfits(*packed, trial.copy(), active, U, Y)

        if histories.size:
            with np.errstate(all="ignore"):
                histories = estimate_start(misfit, histories, self.precision, guess=histories)
        return np.concatenate([first, histories], axis=2).reshape(len(U), -1)[:, self.cells]


def pack(members: Sequence[Recursion], weights: Sequence[float]) -> Packed:
    """Flatten recursions, so that one compiled call runs them all. For a member with n channels in all:

    integers: source (n), depths (n), layout
    reals:    offset (n), scale (n), weight (1), limits (4 n), theta
    """
    integers = [np.concatenate([r.source, r.structure.depths, r.structure.layout]) for r in members]
    reals = [
        np.concatenate([r.offset, r.scale, [weight], r.limits.ravel(), r.theta])
        for r, weight in zip(members, weights, strict=True)
    ]
    index = np.zeros((len(members) + 1, kernels.WIDTH + 1), dtype=np.int64)
    index[1:, kernels.INTEGERS_AT] = np.cumsum([len(own) for own in integers])
    index[1:, kernels.REALS_AT] = np.cumsum([len(own) for own in reals])
    index[1:, kernels.STATES_AT] = np.cumsum([r.structure.depths.sum() for r in members])
    index[:-1, kernels.N_FEATURES] = [r.structure.n_features for r in members]
    index[:-1, kernels.HISTORY_ROWS] = [r.structure.depth for r in members]
    index[:-1, kernels.WIDTH] = [len(r.source) for r in members]
    return Packed(np.concatenate(integers).astype(np.int64), np.concatenate(reals), index)
