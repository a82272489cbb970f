"""Fitted recursions, and weighted sums of them, as simulators."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np

from ..data.arrays import Floats, Ints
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

    def for_outputs(self, outputs: Ints) -> "Recursion":
        """The same model, wired to other columns of Y."""
        source = self.source.copy()
        source[self.structure.n_inputs :][: len(outputs)] = outputs
        return replace(self, source=source)

    def step(self, x: Any, u: Any) -> Step:
        """channels = W₂ [1, z, products of z, tanh(W₁ z + b₁)], for the lagged values z; as in `kernels`."""
        shape = self.structure
        m = shape.n_inputs
        inputs = (u[self.source[:m]] - self.offset[:m]) / self.scale[:m]
        z = shape.regressors(x, inputs)
        output_layer, hidden_layer = shape.split(self.theta)
        factors = np.clip(z, *self.limits[:2, shape.channels])
        products = [np.prod(factors[list(product)]) for product in shape.products]
        units = np.tanh(sparse_product(hidden_layer[:, :-1], z[: shape.seen]) + hidden_layer[:, -1])
        features = symbols([1.0, *z, *products, *units])
        channels = np.clip(sparse_product(output_layer, features), *self.limits[2:, m:])
        outputs = (self.offset[m:] + self.scale[m:] * channels)[: shape.n_outputs]
        return outputs, shape.shifted(x, [*inputs, *channels])


def no_limits(n_channels: int) -> Floats:
    return np.repeat([[-np.inf], [np.inf], [-np.inf], [np.inf]], n_channels, axis=1)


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
        return cls(tuple(members), tuple(w for part in parts for w in part.weights), len(parts) * n_outputs)

    @property
    def n_states(self) -> int:
        return int(self._packed[2][-1, 2])

    @property
    def copies_start(self) -> bool:
        return any(member.prior is None and member.structure.order > 0 for member in self.members)

    @property
    def memory(self) -> int:
        return max(max(member.structure.depth, member.structure.latent) for member in self.members)

    @cached_property
    def _packed(self) -> tuple[Ints, Floats, Ints]:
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
        (member,) = self.members
        m = self.members[0].structure.n_inputs
        filled = fill_gaps(Y[..., member.outputs], member.offset[m:])
        signals = (np.concatenate([U[..., member.source[:m]], filled], axis=2) - member.offset) / member.scale
        own, after = copied_start(self, member.structure, U, filled, signals)
        if not member.structure.order:
            return own, after
        shown = np.zeros(Y.shape)
        shown[..., member.outputs] = own
        return shown, after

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
            return self.members[0].structure.describe()
        return "; ".join(
            f"{weight:.0%} {member.structure.describe()}"
            for member, weight in zip(self.members, self.weights, strict=True)
        )


class _Histories:
    """The priors of several recursions, padded to one size so that all starts are estimated at once."""

    def __init__(self, members: Sequence[Recursion]) -> None:
        shapes = [member.structure for member in members]
        count = len(members)
        n = max(shape.order * shape.n_channels for shape in shapes)
        width = max(shape.n_inputs + shape.n_outputs for shape in shapes)
        # A column of the first row of [Y, U] is `source`, plus Y's width where `is_input`.
        self.source, self.is_input = np.zeros((2, count, width), dtype=np.int64)
        self.offset, self.gain = np.zeros((2, count, width))
        self.regression = np.zeros((count, 1 + width, n))
        self.precision = np.tile(np.eye(n), (count, 1, 1))
        cells = []
        for k, (member, shape) in enumerate(zip(members, shapes, strict=True)):
            assert member.prior is not None
            used, size = shape.n_inputs + shape.n_outputs, shape.order * shape.n_channels
            self.source[k, :used] = member.source[:used]
            self.is_input[k, : shape.n_inputs] = 1
            self.offset[k, :used] = member.offset[:used]
            self.gain[k, :used] = 1 / member.scale[:used]
            self.regression[k, : 1 + used, :size] = member.prior.regression
            self.precision[k, :size, :size] = member.prior.precision * member.prior.noise.mean()
            rows, channels = shape.state_cells
            in_history = width + (-1 - rows) * shape.n_channels + channels - shape.n_inputs
            cells.append(k * (width + n) + np.where(channels < shape.n_inputs, channels, in_history))
        self.cells = np.concatenate(cells)  # of each state, among every member's first row and history

    def first_states(self, packed: tuple[Ints, Floats, Ints], U: Floats, Y: Floats) -> Floats:
        """Inputs from before the warm-up are taken to equal its first."""
        first = np.hstack([fill_gaps(Y, np.full(Y.shape[2], np.nan))[:, 0], U[:, 0]])
        first = np.nan_to_num((first[:, self.source + self.is_input * Y.shape[2]] - self.offset) * self.gain)
        histories = self.regression[:, 0] + (first[:, :, None] @ self.regression[:, 1:])[:, :, 0]
        if histories.size:
            with np.errstate(all="ignore"):
                histories = estimate_start(
                    lambda trial, active: kernels.start_misfits(*packed, trial.copy(), active, U, Y),
                    histories, self.precision, histories,
                )  # fmt: skip
        return np.concatenate([first, histories], axis=2).reshape(len(U), -1)[:, self.cells]


def pack(members: Sequence[Recursion], weights: Sequence[float]) -> tuple[Ints, Floats, Ints]:
    """Flatten recursions, so that one compiled call runs them all.

    Row k of the index has where member k's integers, reals and states begin, and its numbers of
    features, history rows and channels. The last row has the ends.
    """
    integers = [np.concatenate([r.source, r.structure.depths, r.structure.layout]) for r in members]
    reals = [
        np.concatenate([r.offset, r.scale, [weight], r.limits.ravel(), r.theta])
        for r, weight in zip(members, weights, strict=True)
    ]
    lengths = [
        (len(i), len(x), r.structure.depths.sum()) for i, x, r in zip(integers, reals, members, strict=True)
    ]
    sizes = np.array([(r.structure.n_features, r.structure.depth, len(r.source)) for r in members])
    index = np.hstack([np.cumsum([(0, 0, 0), *lengths], axis=0), np.pad(sizes, ((0, 1), (0, 0)))])
    return np.concatenate(integers).astype(np.int64), np.concatenate(reals), index.astype(np.int64)
