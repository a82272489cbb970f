"""A linear state space as plain arrays, with a compiled recursion."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import schur

from ..data.arrays import Complexes, Flags, Floats, Ints
from ..numerics.compiling import compiled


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
    def poles(self) -> Complexes:
        return np.linalg.eigvals(self.A).astype(complex)

    @property
    def radius(self) -> float:
        return float(np.abs(self.poles).max(initial=0.0))

    def frequency_response(self, omega: Floats) -> Complexes:
        """(frequencies, outputs, inputs), at `omega` in radians a sample."""
        if not self.n_states:
            return np.tile(self.D.astype(complex), (len(omega), 1, 1))
        T, turn = schur(self.A, output="complex")
        z, B = np.exp(1j * omega)[:, None], turn.conj().T @ self.B
        states = np.zeros((self.n_states, len(omega), B.shape[1]), dtype=complex)
        for row in reversed(range(self.n_states)):
            states[row] = (B[row] + np.tensordot(T[row, row + 1 :], states[row + 1 :], 1)) / (z - T[row, row])
        return np.asarray(np.tensordot(self.C @ turn, states, 1).transpose(1, 0, 2) + self.D)

    def step_response(self, length: int) -> Floats:
        """(time, outputs, inputs)."""
        m = self.B.shape[1]
        steps = np.repeat(np.eye(m)[:, None], length, axis=1)
        return _run(self.A, self.B, self.C, self.D, np.zeros((m, self.n_states)), steps)[0].transpose(1, 2, 0)

    def between(self, outputs: Ints | Flags, inputs: Ints) -> "Linear":
        """Those channels alone, without the states that no path joins to both ends."""
        B, C, links = self.B[:, inputs], self.C[outputs], self.A != 0
        kept = _reached(links, np.abs(B).sum(axis=1) > 0) & _reached(links.T, np.abs(C).sum(axis=0) > 0)
        return Linear.of(self.A[np.ix_(kept, kept)], B[kept], C[:, kept], self.D[outputs][:, inputs])

    def run(self, states: Floats, U: Floats) -> tuple[Floats, Floats]:
        outputs, after = _run(self.A, self.B, self.C, self.D, np.array(states, order="C"), U - self.u0)
        return outputs + self.y0, after

    def sensitivity(self, states: Floats, U: Floats) -> tuple[Floats, Floats]:
        at_rest = np.zeros((self.n_states, *U.shape[1:]))
        slopes = _run(self.A, self.B, self.C, self.D, np.eye(self.n_states), at_rest)[0]
        return self.run(states, U)[0], np.broadcast_to(slopes, (len(states), *slopes.shape))


def _reached(links: Flags, reached: Flags) -> Flags:
    while (further := reached | links[:, reached].any(axis=1)).sum() > reached.sum():
        reached = further
    return reached


@compiled
def _run(A: Floats, B: Floats, C: Floats, D: Floats, states: Floats, U: Floats) -> tuple[Floats, Floats]:
    (runs, length, m), n, p = U.shape, len(A), len(C)
    outputs, after, x = np.empty((runs, length, p)), states.copy(), np.empty(n)
    for b in range(runs):
        for t in range(length):
            for i in range(n):
                x[i] = 0.0 if abs(after[b, i]) < 1e-200 else after[b, i]  # subnormal numbers are very slow
            for o in range(p):
                total = 0.0
                for j in range(n):
                    total += C[o, j] * x[j]
                for j in range(m):
                    total += D[o, j] * U[b, t, j]
                outputs[b, t, o] = total
            for i in range(n):
                total = 0.0
                for j in range(n):
                    total += A[i, j] * x[j]
                for j in range(m):
                    total += B[i, j] * U[b, t, j]
                after[b, i] = total
    return outputs, after
