"""Plausible plants at an operating point: for each output a member, and one draw of its error."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from ..data.arrays import Complexes, Floats, Ints
from ..systems.delay_system import DelaySystem
from ..systems.linear import Linear
from .members import Member, Members
from .model_error import ModelError


@dataclass(frozen=True)
class Plants:
    """Output o of plant b is that of member `chosen[b, o]`, plus `weights[b, o]` on the `filters` and on 1.

    Only the `outputs` and `inputs` are shown. `systems` are the members' linearisations. Where the plants are
    `observed`, these have a further input for each output, which is its observer's.
    """

    members: tuple[Member, ...]
    systems: tuple[DelaySystem, ...]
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
        return cls.of(members.members, error.filters, chosen, weights)

    @classmethod
    def typical(cls, members: Members, filters: Linear) -> "Plants":
        """One plant: the typical members, with no error."""
        weights = np.zeros((1, len(members.y0), len(filters.C) + 1))
        return cls.of(members.members, filters, members.typical[None], weights)

    @classmethod
    def of(cls, members: tuple[Member, ...], filters: Linear, chosen: Ints, weights: Floats) -> "Plants":
        p, m = members[0].linear.D.shape
        observed = any(member.observer.any() for member in members)
        systems = tuple(_with_observer(member) if observed else member.linear.compact for member in members)
        return cls(members, systems, filters, chosen, weights, np.arange(p), np.arange(m))

    def __len__(self) -> int:
        return len(self.chosen)

    def between(self, outputs: Ints, inputs: Ints) -> "Plants":
        return replace(self, outputs=outputs, inputs=inputs)

    @property
    def observed(self) -> bool:
        return self.systems[0].B.shape[1] > self._n_inputs

    def __getitem__(self, kept: Ints) -> "Plants":
        return replace(self, chosen=self.chosen[kept], weights=self.weights[kept])

    def frequency_responses(self, omega: Floats | Complexes) -> Complexes:
        """(plants, frequencies, outputs, inputs), at `omega` (frequencies,) or (plants, frequencies)."""
        G, F = self.open_responses(omega)
        if self.observed:
            G = np.asarray(np.linalg.solve(np.eye(F.shape[-1]) - F, G), dtype=complex)
        return G[:, :, self.outputs]

    def open_responses(self, omega: Floats | Complexes) -> tuple[Complexes, Complexes]:
        """G and F of y = G u + F y, each (plants, frequencies, all outputs, ...). F is 0 unless `observed`.

        With the members' response M, and H from their observers, y = M u + (I + H) Δ(u, y).
        """
        filters = self._seen_filters.frequency_response(omega)
        if omega.ndim == 1:
            errors = np.tensordot(self.weights[..., :-1], filters, ([2], [1])).swapaxes(1, 2)
        else:
            errors = np.einsum("bok,bfks->bfos", self.weights[..., :-1], filters)
        responses = np.zeros(errors.shape, dtype=complex)
        for users, rows, columns, part in self._member_parts():
            cells = np.ix_(users, np.arange(omega.shape[-1]), rows, columns)
            responses[cells] = part.frequency_response(omega if omega.ndim == 1 else omega[users])
        if not self.observed:
            return responses + errors, np.zeros((1, 1, 1, 1), dtype=complex)
        direct, observed = np.split(responses, [len(self.inputs)], axis=-1)
        from_inputs, from_outputs = np.split(errors + observed @ errors, [len(self.inputs)], axis=-1)
        return direct + from_inputs, from_outputs

    def parts(self) -> Iterator[tuple[Ints, DelaySystem]]:
        """The systems that hold the plants' states between them, each after the plants that have it."""
        yield np.arange(len(self)), self._seen_filters
        for users, _, _, part in self._member_parts():
            yield users, part

    def step_responses(self, length: int, stride: int = 1) -> Floats:
        """(plants, every `stride`-th sample, outputs, inputs).

        With no observer, member and error simply add up, so each is computed once for all plants.
        """
        if self.observed:
            return np.array([self.compact(b).step_response(length)[::stride] for b in range(len(self))])
        weights = self.weights[:, self.outputs, :-1]
        total = np.tensordot(weights, self._seen_filters.step_response(length)[::stride], ([2], [1]))
        for k in np.unique(self.chosen[:, self.outputs]):
            plants, rows = np.nonzero(self.chosen[:, self.outputs] == k)
            member = self.systems[k].between(self.outputs, self.inputs)
            total[plants, rows] += member.step_response(length)[::stride].swapaxes(0, 1)[rows]
        return np.asarray(total.swapaxes(1, 2))

    def state_space(self, plant: int) -> Linear:
        return Linear.of(*self.compact(plant).state_space())

    def compact(self, plant: int) -> DelaySystem:
        filters, m = self.filters.compact, self._n_inputs
        used = [(self.systems[k], (self.chosen[plant] == k)[:, None]) for k in np.unique(self.chosen[plant])]
        parts = [filters, *(member for member, _ in used)]
        between = (0, 0), (0, sum(len(member.A) for member, _ in used))
        # Each of these maps (the filters' states, the members' states, the inputs).
        error = self.weights[plant, :, :-1] @ np.hstack([np.pad(filters.C, between), filters.D[:, :m]])
        direct = sum(own * member.D[:, :m] for member, own in used)
        shown = np.hstack([*(own * member.C for member, own in used), direct])
        output = error + np.pad(shown, ((0, 0), (len(filters.A), 0)))
        update = np.hstack(
            [block_diag(*(part.A for part in parts)), np.vstack([part.B[:, :m] for part in parts])]
        )
        if self.observed:
            update += np.vstack(
                [filters.B[:, m:] @ output, *(member.B[:, m:] @ (own * error) for member, own in used)]
            )
        lags = np.concatenate([part.lags for part in parts])
        whole = DelaySystem(update[:, :-m], update[:, -m:], output[:, :-m], output[:, -m:], lags)
        return whole.between(self.outputs, self.inputs)

    @property
    def _n_inputs(self) -> int:
        return self.members[0].linear.B.shape[1]

    @property
    def _signals(self) -> Ints:
        """What the filters see: the shown inputs, and then any observed outputs."""
        return np.r_[self.inputs, self._n_inputs : self.systems[0].B.shape[1]].astype(np.int64)

    @property
    def _seen_filters(self) -> DelaySystem:
        return self.filters.compact.between(np.arange(len(self.filters.C)), self._signals)

    def _member_parts(self) -> Iterator[tuple[Ints, Ints, Ints, DelaySystem]]:
        """For each way in which a member is used: by which plants, for which outputs, from which of the
        `_signals`, and that part of it. An output that is not shown matters only if the filters see it."""
        signals = self._signals
        p = self.chosen.shape[1]
        matters = np.isin(np.arange(p), self.outputs) | self.filters.B[:, self._n_inputs :].any()
        bits = 1 << np.arange(p)
        for k in np.unique(self.chosen[:, matters]):
            uses = (self.chosen == k) @ bits
            for use in np.unique(uses[uses & (matters @ bits) > 0]):
                own = use & bits > 0
                # A member's observer takes in the errors of its own outputs alone.
                columns = np.flatnonzero(np.r_[np.ones(self._n_inputs, dtype=bool), own][signals])
                rows = np.flatnonzero(own & matters)
                yield (
                    np.flatnonzero(uses == use),
                    rows,
                    columns,
                    self.systems[k].between(rows, signals[columns]),
                )


def _with_observer(member: Member) -> DelaySystem:
    A, B, C, D = member.linear.A, member.linear.B, member.linear.C, member.linear.D
    return DelaySystem.of(A, np.hstack([B, member.observer]), C, np.pad(D, ((0, 0), (0, len(C)))))
