"""A linear state space as plain arrays, with a compiled recursion."""

from dataclasses import dataclass

import numpy as np

from ..data.arrays import Floats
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

    @property
    def n_states(self) -> int:
        return len(self.A)

    def run(self, states: Floats, U: Floats) -> tuple[Floats, Floats]:
        outputs, after = _run(self.A, self.B, self.C, self.D, np.array(states, order="C"), U - self.u0)
        return outputs + self.y0, after

    def sensitivity(self, states: Floats, U: Floats) -> tuple[Floats, Floats]:
        at_rest = np.zeros((self.n_states, *U.shape[1:]))
        slopes = _run(self.A, self.B, self.C, self.D, np.eye(self.n_states), at_rest)[0]
        return self.run(states, U)[0], np.broadcast_to(slopes, (len(states), *slopes.shape))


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
