"""Plausible plants at an operating point: for each output a member, and one draw of its error."""

from dataclasses import dataclass, replace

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

    def __getitem__(self, kept: Ints) -> "Plants":
        return replace(self, chosen=self.chosen[kept], weights=self.weights[kept])

    def frequency_responses(self, omega: Floats) -> Complexes:
        """(plants, frequencies, outputs, inputs), at `omega` (frequencies,) or (plants, frequencies).

        With the members' response G, and H from their observers, y = G u + (I + H) Δ(u, y).
        """
        p, m = self.members[0].linear.D.shape
        signals = np.r_[self.inputs, m + np.arange(p if self.observed else 0)]
        filters = _response(self.filters.between(np.arange(len(self.filters.C)), signals), omega)
        errors = self.weights[:, None, :, :-1] @ filters
        responses = np.zeros(errors.shape, dtype=complex)
        for k in np.unique(self.chosen):
            plants = np.flatnonzero((self.chosen == k).any(axis=1))
            own, member = self.chosen[plants] == k, self.members[k]
            A, B, C, D = member.linear.A, member.linear.B, member.linear.C, member.linear.D
            both = Linear.of(A, np.hstack([B, member.observer]), C, np.hstack([D, np.zeros((p, p))]))
            both = both.between(np.arange(p), signals)
            response = _response(both, omega if omega.ndim == 1 else omega[plants])
            # A member's observer takes in the errors of its own outputs alone.
            columns = np.hstack([np.ones((len(plants), m), dtype=bool), own])[:, signals]
            responses[plants] += response * (own[:, None, :, None] & columns[:, None, None, :])
        if not self.observed:
            return np.asarray(responses + errors)[:, :, self.outputs]
        direct, observed = np.split(responses, [len(self.inputs)], axis=-1)
        from_inputs, from_outputs = np.split(errors + observed @ errors, [len(self.inputs)], axis=-1)
        return np.asarray(np.linalg.solve(np.eye(p) - from_outputs, direct + from_inputs))[:, :, self.outputs]

    def step_responses(self, length: int, stride: int = 1) -> Floats:
        """(plants, every `stride`-th sample, outputs, inputs).

        With no observer, member and error simply add up, so each is computed once for all plants.
        """
        if self.observed:
            return np.array([self.state_space(b).step_response(length)[::stride] for b in range(len(self))])
        filters = self.filters.between(np.arange(len(self.filters.C)), self.inputs)
        weights = self.weights[:, self.outputs, :-1]
        total = np.tensordot(weights, filters.step_response(length)[::stride], ([2], [1]))
        for k in np.unique(self.chosen[:, self.outputs]):
            plants, rows = np.nonzero(self.chosen[:, self.outputs] == k)
            member = self.members[k].linear.between(self.outputs, self.inputs)
            total[plants, rows] += member.step_response(length)[::stride].swapaxes(0, 1)[rows]
        return np.asarray(total.swapaxes(1, 2))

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


def _response(system: Linear, omega: Floats) -> Complexes:
    """(..., outputs, inputs), for `omega` of any shape."""
    return system.frequency_response(omega.ravel()).reshape(*omega.shape, *system.D.shape)
