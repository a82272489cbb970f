"""Plausible plants at an operating point: for each output a member, and one draw of its error."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag
from scipy.signal import fftconvolve

from ..data.arrays import Complexes, Floats, Ints
from ..systems.linear import Linear
from .members import Member, Members
from .model_error import ModelError


@dataclass(frozen=True)
class Plants:
    """Output o of plant b is that of member `chosen[b, o]`, plus `weights[b, o]` on the `filters` and on 1.

    Only the `outputs` and `inputs` are shown.
    """

    members: tuple[Member, ...]
    filters: Linear
    chosen: Ints
    weights: Floats
    outputs: Ints
    inputs: Ints

    @classmethod
    def draw(cls, members: Members, error: ModelError, n: int, rng: np.random.Generator) -> "Plants":
        places = (rng.permutation(n) + rng.random(n)) / n
        chosen = np.argmax(places[:, None, None] < np.cumsum(error.probabilities, axis=0), axis=1)
        weights = np.stack(
            [each.draw(own, rng) for each, own in zip(error.posteriors, chosen.T, strict=True)], axis=1
        )
        p, m = members.members[0].linear.D.shape
        return cls(members.members, error.filters, chosen, weights, np.arange(p), np.arange(m))

    @classmethod
    def typical(cls, members: Members, filters: Linear) -> "Plants":
        """One plant: the typical members, with no error."""
        p, m = members.members[0].linear.D.shape
        weights = np.zeros((1, p, len(filters.C) + 1))
        return cls(members.members, filters, members.typical[None], weights, np.arange(p), np.arange(m))

    def __len__(self) -> int:
        return len(self.chosen)

    def between(self, outputs: Ints, inputs: Ints) -> "Plants":
        return replace(self, outputs=outputs, inputs=inputs)

    def groups(self) -> list[tuple[Member, Ints, Floats]]:
        """Each member in use, the plants that use it, and 1 for each output (plants, outputs) that it gives."""
        uses = [(member, self.chosen == k) for k, member in enumerate(self.members)]
        return [
            (member, np.flatnonzero(own.any(axis=1)), 1.0 * own[own.any(axis=1)])
            for member, own in uses
            if own.any()
        ]

    def frequency_responses(self, omega: Floats) -> Complexes:
        """(plants, frequencies, outputs, inputs)."""
        m, filters = self.filters.B.shape[1], self.filters.frequency_response(omega)[..., self.inputs]
        errors = np.tensordot(self.weights[..., :-1], filters, ([2], [1])).transpose(0, 2, 1, 3)
        total = np.zeros_like(errors)
        for member, plants, own in self.groups():
            response, own = member.with_error_inputs.frequency_response(omega), own[:, None, :, None]
            added = response[..., m:] @ (own * errors[plants]) if member.observer.any() else errors[plants]
            total[plants] += own * (response[..., self.inputs] + added)
        return total[:, :, self.outputs]

    def step_responses(self, length: int, stride: int = 1) -> Floats:
        """(plants, every `stride`-th sample, outputs, inputs)."""
        m, unstable = self.filters.B.shape[1], any(member.observer.any() for member in self.members)
        early, late = (1, stride) if unstable else (stride, 1)
        filters = self.filters.step_response(length)[::early, :, self.inputs]
        errors = np.tensordot(self.weights[..., :-1], filters, ([2], [1])).transpose(0, 2, 1, 3)
        total = np.zeros_like(errors)
        for member, plants, own in self.groups():
            response, own = member.with_error_inputs.step_response(length)[::early], own[:, None, :, None]
            added = own * errors[plants]
            if member.observer.any():
                pulses = np.diff(response[..., m:], axis=0, prepend=0)
                added = fftconvolve(pulses[None, ..., None], added[:, :, None], axes=1)[:, :length].sum(
                    axis=3
                )
            total[plants] += own * (response[..., self.inputs] + added)
        return total[:, ::late, self.outputs]

    def state_space(self, plant: int) -> Linear:
        filters, (p, m) = self.filters, self.members[0].linear.D.shape
        error = self.weights[plant, :, :-1] @ np.hstack([filters.C, filters.D])  # from (its states, inputs)
        driven, C, passed, blocks = [np.hstack([filters.A, filters.B])], [], error.copy(), []
        for k in np.unique(self.chosen[plant]):
            member, own = self.members[k], (self.chosen[plant] == k)[:, None]
            blocks.append(member.linear.A)
            driven.append(
                member.observer @ (own * error) + np.pad(member.linear.B, ((0, 0), (filters.n_states, 0)))
            )
            C.append(own * member.linear.C)
            passed[:, -m:] += own * member.linear.D
        A, drive = block_diag(filters.A, *blocks), np.vstack(driven)
        A[:, : filters.n_states] = drive[:, :-m]
        whole = Linear.of(A, drive[:, -m:], np.hstack([passed[:, :-m], *C]), passed[:, -m:])
        return whole.between(self.outputs, self.inputs)
