"""A linear system in which a whole shift register is one state, so that dead time costs nothing."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import matrix_balance, rsf2csf, schur
from scipy.sparse import csr_array

from ..data.arrays import Complexes, Flags, Floats, Ints
from ..numerics.compiling import compiled
from .state_graph import blocks, joined, links_of, on_cycles


@dataclass(frozen=True)
class DelaySystem:
    """x_i[t + lags_i] = (A x[t] + B u[t])_i and y[t] = C x[t] + D u[t].

    Its response is C (diag(z^lags) − A)⁻¹ B + D. With every lag 1 it is an ordinary state space.
    """

    A: Floats
    B: Floats
    C: Floats
    D: Floats
    lags: Ints

    @classmethod
    def of(cls, A: Floats, B: Floats, C: Floats, D: Floats) -> "DelaySystem":
        """Of a state space. Each shift register becomes its last state, with the product of its factors.

        Only the pattern of zeros is read, so the factors may be anything. A register within a feedback loop
        stays as it is, since it has poles of its own.
        """
        links = links_of(A)
        targets, sources = links.nonzero()
        copies = (links.sum(axis=1) == 1) & ~B.any(axis=1) & ~on_cycles(links)
        read_once = (links.sum(axis=0) == 1) & ~C.any(axis=0) & ~on_cycles(links)
        shifts = copies[targets] & read_once[sources]
        previous = dict(zip(targets[shifts].tolist(), sources[shifts].tolist(), strict=True))
        lasts = np.setdiff1d(np.arange(len(A)), sources[shifts])

        firsts = lasts.copy()
        factors = np.ones((len(lasts), 1))
        lags = np.ones(len(lasts), dtype=np.int64)
        for k in np.flatnonzero(np.isin(lasts, targets[shifts])):
            register = [int(lasts[k])]
            while register[-1] in previous:
                register.append(previous[register[-1]])
            firsts[k] = register[-1]
            factors[k] = A[register[:-1], register[1:]].prod()
            lags[k] = len(register)
        return cls(factors * A[np.ix_(firsts, lasts)], factors * B[firsts], C[:, lasts], D, lags)

    def state_space(self) -> tuple[Floats, Floats, Floats, Floats]:
        """A, B, C and D with each register written out."""
        n = self.lags.sum()
        lasts = np.cumsum(self.lags) - 1
        firsts = lasts - self.lags + 1
        A = np.eye(n, k=-1)
        B = np.zeros((n, self.B.shape[1]))
        C = np.zeros((len(self.C), n))
        A[firsts] = 0
        A[np.ix_(firsts, lasts)] = self.A
        B[firsts] = self.B
        C[:, lasts] = self.C
        return A, B, C, self.D

    def between(self, outputs: Ints | Flags, inputs: Ints) -> "DelaySystem":
        """Those channels alone, without the states that no path joins to both ends."""
        key = tuple(np.arange(len(self.C))[outputs].tolist()), tuple(inputs.tolist())
        if key not in self._parts:
            B, C, D = self.B[:, inputs], self.C[outputs], self.D[outputs][:, inputs]
            kept = joined(self._links, B, C)
            A = self.A[np.ix_(kept, kept)]
            self._parts[key] = DelaySystem(A, B[kept], C[:, kept], D, self.lags[kept])
        return self._parts[key]

    @cached_property
    def poles(self) -> Complexes:
        """Without those at 0 that the registers add."""
        system = self._without_delayed_feedback
        found = [np.linalg.eigvals(system.A[np.ix_(block, block)]) for block in system._blocks]
        return np.concatenate([np.zeros(0, dtype=complex), *found])

    @property
    def radius(self) -> float:
        return float(np.abs(self.poles).max(initial=0.0))

    @cached_property
    def degree(self) -> int:
        """A bound on the degree in z of any one channel: the states, and the longest dead time on a path."""
        system = self._without_delayed_feedback
        delays = system.lags - 1
        for block in system._blocks:
            delays[block] += delays[system.A[block].any(axis=0)].max(initial=0)
        return len(delays) + int(delays.max(initial=0))

    def frequency_response(self, omega: Floats | Complexes) -> Complexes:
        """(..., outputs, inputs) at z = exp(iω), for `omega` of any shape in radians a sample."""
        matrix, poles, lags = self._triangular
        responses = np.empty((omega.size, *self.D.shape), dtype=complex)
        _substitute(*_rows(matrix), poles, lags, omega.astype(complex).ravel(), responses)
        return responses.reshape(*omega.shape, *self.D.shape)

    @property
    def response_poles(self) -> Complexes:
        """`poles`, rounded exactly as in `frequency_response`, so that a factor z − p cancels one there."""
        return self._triangular[1]

    def step_response(self, length: int) -> Floats:
        """(time, outputs, inputs)."""
        m = self.B.shape[1]
        steps = np.repeat(np.eye(m)[:, None], length, axis=1)
        at_rest = np.zeros((m, self.lags.sum()))
        return simulate(self._matrix, self.lags, at_rest, steps).transpose(1, 2, 0)

    @cached_property
    def _parts(self) -> dict[tuple[tuple[int, ...], tuple[int, ...]], "DelaySystem"]:
        """What `between` has returned, each with its own factorisation."""
        return {}

    @cached_property
    def _links(self) -> csr_array:
        return links_of(self.A)

    @cached_property
    def _blocks(self) -> list[Ints]:
        return blocks(self._links)

    @cached_property
    def _matrix(self) -> csr_array:
        return system_matrix(self.A, self.B, self.C, self.D)

    @property
    def _without_delayed_feedback(self) -> "DelaySystem":
        """The same system, with the registers on cycles written out."""
        if np.any(self.lags[on_cycles(self._links)] > 1):
            return DelaySystem.of(*self.state_space())
        return self

    @cached_property
    def _triangular(self) -> tuple[csr_array, Complexes, Ints]:
        """In coordinates where each state is fed only by itself and by earlier ones: the system matrix
        without A's diagonal, that diagonal, and the lags. Each block of A gets its own Schur form."""
        system = self._without_delayed_feedback
        A, B, C = (matrix.astype(complex) for matrix in (system.A, system.B, system.C))
        order = []
        for block in system._blocks:
            if len(block) > 1:
                own = np.ix_(block, block)
                balanced, (scales, _) = matrix_balance(system.A[own], permute=False, separate=True)
                upper, unitary = rsf2csf(*schur(balanced))
                into, back = unitary.conj().T / scales, scales[:, None] * unitary
                A[block], B[block] = into @ A[block], into @ B[block]
                A[:, block], C[:, block] = A[:, block] @ back, C[:, block] @ back
                A[own] = upper
            order += block[::-1].tolist()
        A = A[np.ix_(order, order)]
        matrix = system_matrix(np.tril(A, -1), B[order], C[:, order], self.D)
        return matrix, A.diagonal().copy(), system.lags[order]


def system_matrix(
    A: Floats | Complexes, B: Floats | Complexes, C: Floats | Complexes, D: Floats
) -> csr_array:
    """[[A, B], [C, D]]."""
    return csr_array(np.block([[A, B], [C, D]]))


def simulate(matrix: csr_array, lags: Ints, registers: Floats, U: Floats) -> Floats:
    """The outputs (runs, time, outputs) of the system with that `system_matrix`.

    It advances `registers` (runs, sum of lags) in place: for each state, a ring of its next values.
    """
    outputs = np.empty((*U.shape[:2], matrix.shape[0] - len(lags)))
    _simulate(*_rows(matrix), lags, registers, np.ascontiguousarray(U), outputs)
    return outputs


def _rows(matrix: csr_array) -> tuple[Ints, Ints, Floats]:
    return matrix.indptr, matrix.indices, matrix.data


@compiled
def _simulate(
    starts: Ints, columns: Ints, values: Floats, lags: Ints, registers: Floats, U: Floats, outputs: Floats
) -> None:
    runs, length, m = U.shape
    n = len(lags)
    ends = np.cumsum(lags)
    signals = np.empty(n + m)
    for b in range(runs):
        places = ends - lags
        for t in range(length):
            for i in range(n):
                state = registers[b, places[i]]
                signals[i] = 0.0 if abs(state) < 1e-200 else state  # subnormal numbers are very slow
            for j in range(m):
                signals[n + j] = U[b, t, j]
            for i in range(len(starts) - 1):
                total = 0.0
                for k in range(starts[i], starts[i + 1]):
                    total += values[k] * signals[columns[k]]
                if i < n:
                    registers[b, places[i]] = total
                    places[i] += 1 if places[i] + 1 < ends[i] else 1 - lags[i]
                else:
                    outputs[b, t, i - n] = total


@compiled
def _substitute(
    starts: Ints, columns: Ints, values: Complexes, poles: Complexes, lags: Ints, omega: Complexes,
    responses: Complexes,
) -> None:  # fmt: skip
    """Forward substitution: x_i = (what feeds it) / (z^lag − pole), at each frequency for each input."""
    n = len(poles)
    m = responses.shape[2]
    gains = np.empty(n, dtype=np.complex128)
    signals = np.zeros(n + m, dtype=np.complex128)
    for f in range(len(omega)):
        z = np.exp(1j * omega[f])
        for i in range(n):
            gap = (z if lags[i] == 1 else np.exp(1j * lags[i] * omega[f])) - poles[i]
            gains[i] = gap.conjugate() * (1 / (gap.real**2 + gap.imag**2))  # complex division raises at 0
        for j in range(m):
            signals[n + j] = 1
            for i in range(len(starts) - 1):
                total = 0j
                for k in range(starts[i], starts[i + 1]):
                    total += values[k] * signals[columns[k]]
                if i < n:
                    signals[i] = total * gains[i]
                else:
                    responses[f, i - n, j] = total
            signals[n + j] = 0
