"""A linear state space as plain arrays, and the one that approximates any system at a point."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from scipy.sparse import csr_array

from ..data.arrays import Complexes, Flags, Floats, Ints
from ..numerics.symbols import sparse_product
from .delay_system import DelaySystem, simulate, system_matrix
from .protocol import Dynamics, Step
from .state_graph import joined, links_of

NUDGE = 1e-5  # of a state's or an input's size


@dataclass(frozen=True)
class Linear:
    """x[t + 1] = A x[t] + B (u[t] − u0) and y[t] = y0 + C x[t] + D (u[t] − u0)."""

    A: Annotated[Floats, "states, states"]
    B: Annotated[Floats, "states, inputs"]
    C: Annotated[Floats, "outputs, states"]
    D: Annotated[Floats, "outputs, inputs"]
    u0: Annotated[Floats, "inputs"]
    y0: Annotated[Floats, "outputs"]
    name = "linear python-control system"

    @classmethod
    def of(cls, A: Floats, B: Floats, C: Floats, D: Floats) -> "Linear":
        """Of deviations from zero."""
        A, B, C, D = (np.ascontiguousarray(matrix, dtype=float) for matrix in (A, B, C, D))
        return cls(A, B, C, D, np.zeros(B.shape[1]), np.zeros(len(C)))

    @property
    def n_states(self) -> int:
        return len(self.A)

    @cached_property
    def compact(self) -> DelaySystem:
        """The same response, with each shift register as one delayed state."""
        return DelaySystem.of(self.A, self.B, self.C, self.D)

    @property
    def poles(self) -> Complexes:
        return np.pad(self.compact.poles, (0, self.n_states - len(self.compact.poles)))

    @property
    def radius(self) -> float:
        return self.compact.radius

    def frequency_response(self, omega: Floats) -> Complexes:
        """(..., outputs, inputs), for `omega` of any shape in radians a sample."""
        return self.compact.frequency_response(omega)

    def step_response(self, length: int) -> Floats:
        """(time, outputs, inputs)."""
        return self.compact.step_response(length)

    def between(self, outputs: Ints | Flags, inputs: Ints) -> "Linear":
        """Those channels alone, without the states that no path joins to both ends."""
        B, C = self.B[:, inputs], self.C[outputs]
        kept = joined(links_of(self.A), B, C)
        return Linear.of(self.A[np.ix_(kept, kept)], B[kept], C[:, kept], self.D[outputs][:, inputs])

    def run(self, states: Floats, U: Floats) -> tuple[Floats, Floats]:
        outputs, after = self._run_deviations(states, U - self.u0)
        return outputs + self.y0, after

    def step(self, x: Any, u: Any) -> Step:
        both = np.concatenate([x, u - self.u0])
        outputs = sparse_product(np.hstack([self.C, self.D]), both) + self.y0
        return outputs, sparse_product(np.hstack([self.A, self.B]), both)

    def sensitivity(self, states: Floats, U: Floats) -> tuple[Floats, Floats]:
        at_rest = np.zeros((self.n_states, *U.shape[1:]))
        slopes = self._run_deviations(np.eye(self.n_states), at_rest)[0]
        return self.run(states, U)[0], np.broadcast_to(slopes, (len(states), *slopes.shape))

    def _run_deviations(self, states: Floats, U: Floats) -> tuple[Floats, Floats]:
        after = np.array(states, order="C")
        return simulate(self._matrix, np.ones(self.n_states, dtype=np.int64), after, U), after

    @cached_property
    def _matrix(self) -> csr_array:
        return system_matrix(self.A, self.B, self.C, self.D)


def state_sizes(states: Floats) -> Floats:
    """From some usual `states` (runs, states)."""
    sizes = np.abs(np.nan_to_num(states, posinf=0, neginf=0)).max(axis=0)
    largest = sizes.max(initial=0.0)
    return np.where(sizes > 1e-6 * largest, sizes, largest or 1.0)


def linearised(system: Dynamics, state: Floats, u: Floats, sizes: Floats, input_sizes: Floats) -> Linear:
    """Of deviations from `state` and `u`, by central differences. The inputs whose size is 0 are left out."""
    n = len(state)
    nudges = NUDGE * np.r_[sizes, input_sizes]
    moves = np.diag(nudges)[nudges > 0]
    points = np.r_[state, u] + np.vstack([moves, -moves])
    states = np.ascontiguousarray(points[:, :n])
    U = np.ascontiguousarray(points[:, None, n:])
    outputs, after = system.run(states, U)
    ahead, behind = np.split(np.hstack([after, outputs[:, 0]]), 2)
    slopes = (ahead - behind).T / (2 * nudges[nudges > 0])
    return Linear.of(slopes[:n, :n], slopes[:n, n:], slopes[n:, :n], slopes[n:, n:])
