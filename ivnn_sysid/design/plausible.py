"""Plausible plants at an operating point: for each output a member, and one draw of its error."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag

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

    @property
    def observed(self) -> bool:
        return any(member.observer.any() for member in self.members)

    def frequency_responses(self, omega: Floats) -> Complexes:
        """(plants, frequencies, outputs, inputs)."""
        return self._responses(lambda system: system.frequency_response(omega))

    def step_responses(self, length: int, stride: int = 1) -> Floats:
        """(plants, every `stride`-th sample, outputs, inputs)."""
        return self._responses(lambda system: system.step_response(length)[::stride])

    def _responses(self, respond: Callable[[Linear], Any]) -> Any:
        """With no observer, member and error simply add up, so each is computed once for all plants."""
        if self.observed:
            return np.array([respond(self.state_space(plant)) for plant in range(len(self))])
        filters = respond(self.filters.between(np.arange(len(self.filters.C)), self.inputs))
        total = np.tensordot(self.weights[:, self.outputs, :-1], filters, ([2], [1]))
        for k in np.unique(self.chosen[:, self.outputs]):
            plants, rows = np.nonzero(self.chosen[:, self.outputs] == k)
            total[plants, rows] += respond(
                self.members[k].linear.between(self.outputs, self.inputs)
            ).swapaxes(0, 1)[rows]
        return total.swapaxes(1, 2)

    def state_space(self, plant: int) -> Linear:
        filters, m = self.filters, self.members[0].linear.B.shape[1]
        used = [(self.members[k], (self.chosen[plant] == k)[:, None]) for k in np.unique(self.chosen[plant])]
        between = (0, 0), (0, sum(member.linear.n_states for member, _ in used))
        # Each of these maps (the filters' states, the members' states, the inputs).
        error = self.weights[plant, :, :-1] @ np.hstack([np.pad(filters.C, between), filters.D[:, :m]])
        shown = np.hstack(
            [
                *(own * member.linear.C for member, own in used),
                sum(own * member.linear.D for member, own in used),
            ]
        )
        output = error + np.pad(shown, ((0, 0), (filters.n_states, 0)))
        update = np.hstack([
            block_diag(filters.A, *(member.linear.A for member, _ in used)),
            np.vstack([filters.B[:, :m], *(member.linear.B for member, _ in used)]),
        ])  # fmt: skip
        update += np.vstack(
            [filters.B[:, m:] @ output, *(member.observer @ (own * error) for member, own in used)]
        )
        whole = Linear.of(update[:, :-m], update[:, -m:], output[:, :-m], output[:, -m:])
        return whole.between(self.outputs, self.inputs)
