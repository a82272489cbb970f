"""A linear state space as plain arrays, with a compiled recursion."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from ..data.arrays import Complexes, Flags, Floats, Ints
from .delay_system import DelaySystem, simulate, system_matrix
from .state_graph import joined, links_of


@dataclass(frozen=True)
class Linear:
    """x[t + 1] = A x[t] + B (u[t] − u0) and y[t] = y0 + C x[t] + D (u[t] − u0)."""

    A: Floats
    B: Floats
    C: Floats
    D: Floats
    u0: Floats
    y0: Floats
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
