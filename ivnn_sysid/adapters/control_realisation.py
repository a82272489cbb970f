"""The discrete state-space matrices of a linear python-control system."""

from typing import Any

import numpy as np
from scipy.linalg import block_diag, expm, matrix_balance

from ..data.arrays import Floats
from .control_reduction import reduced_fraction, without_hidden_growth

Matrices = tuple[Floats, Floats, Floats, Floats]
MAX_STATES = 200
STIFF = 1e3  # a norm of A·dt; expm's error in the slow modes is about this times the rounding unit
TAYLOR_TERMS = 18  # 1/18! is below the rounding unit


def own_matrices(system: Any, dt: float | None) -> Matrices:
    """A, B, C and D in the system's own time. `dt` is the time scale of a continuous one."""
    matrices = _realised(system, dt) if hasattr(system, "den") else (system.A, system.B, system.C, system.D)
    _require_real(*matrices)
    A, B, C, D = (np.array(matrix, dtype=float) for matrix in matrices)
    return A, B, C, D


def discrete_matrices(system: Any, dt: float | None) -> Matrices:
    """With `dt` the system is continuous, and its inputs are held for that long."""
    A, B, C, D = own_matrices(system, dt)
    n, m = B.shape
    if n > MAX_STATES:
        raise ValueError(f"The system has {n} states, past the limit of {MAX_STATES}. Reduce its order.")
    if n and dt is not None:
        # The coefficients of a polynomial in s span many decades, which would cost expm its accuracy.
        A, (scale, _) = matrix_balance(A, permute=False, separate=True)
        held = _exponential(dt * np.block([[A, B / scale[:, None]], [np.zeros((m, n + m))]]))
        if not np.isfinite(held).all():
            raise ValueError("The system is unstable: its state overflows within one sample.")
        A = held[:n, :n]
        B = held[:n, n:]
        C = C * scale
    if not hasattr(system, "den"):
        A, B, C = without_hidden_growth(A, B, C)
    return np.ascontiguousarray(A), np.ascontiguousarray(B), np.ascontiguousarray(C), np.ascontiguousarray(D)


def _require_real(*coefficients: Any) -> None:
    if not all(np.isrealobj(array) and np.isfinite(array).all() for array in coefficients):
        raise ValueError("The system's coefficients must be real and finite.")


def _exponential(M: Floats) -> Floats:
    """exp(M). Scaling and squaring would round the slow modes of a stiff M away, in I + M / 2^s.

    So there the difference E from I is squared instead: (I + E)² = I + 2E + E².
    """
    norm = np.linalg.norm(M, 1)
    identity = np.eye(len(M))
    if norm < STIFF:
        return np.asarray(expm(M))
    halvings = int(np.ceil(np.log2(norm)))
    small = np.ldexp(M, -halvings)
    E = np.zeros_like(M)
    for term in range(TAYLOR_TERMS, 0, -1):
        E = small @ (identity + E) / term
    with np.errstate(over="ignore", invalid="ignore"):
        for _ in range(halvings):
            E = 2 * E + E @ E
    return identity + E


def _realised(system: Any, dt: float | None) -> Matrices:
    """One block in observer form for each denominator of each output.

    python-control needs slycot for several channels, and SciPy drops coefficients below 1e-14.
    """
    p, m = system.noutputs, system.ninputs
    blocks = []
    D = np.zeros((p, m))
    for output in range(p):
        gains: dict[tuple[float, ...], Floats] = {}
        for column, (num, den) in enumerate(zip(system.num[output], system.den[output], strict=True)):
            _require_real(num, den)
            num, den = reduced_fraction(np.array(num, dtype=float), np.array(den, dtype=float), dt)
            if len(num) > len(den):
                raise ValueError(
                    f"The transfer function from input {column} to output {output} is improper, so it cannot "
                    "be simulated. Its numerator's degree must not exceed its denominator's."
                )
            num, den = np.r_[np.zeros(len(den) - len(num)), num] / den[0], den / den[0]
            D[output, column] = num[0]
            if len(den) > 1:
                gain = gains.setdefault(tuple(den[1:]), np.zeros((len(den) - 1, m)))
                gain[:, column] = num[1:] - num[0] * den[1:]
        for den, gain in gains.items():
            A = np.eye(len(den), k=1)
            C = np.zeros((p, len(den)))
            A[:, 0] = np.negative(den)
            C[output, 0] = 1.0
            blocks.append((A, gain, C))
    if not blocks:
        return np.zeros((0, 0)), np.zeros((0, m)), np.zeros((p, 0)), D
    As, Bs, Cs = zip(*blocks, strict=True)
    return block_diag(*As), np.vstack(Bs), np.hstack(Cs), D
