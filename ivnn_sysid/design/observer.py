"""The gain by which measurements keep an unstable model near the plant."""

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array
from scipy.sparse.linalg import spsolve

from ..data.arrays import Flags, Floats
from ..systems.linear import Linear
from ..systems.state_graph import input_history, links_of

GENTLE = 1e-4  # an observer that trusts the inputs so much does little more than mirror the unstable poles
STRAY = 1e-8  # of each state's size: noise that also reaches the modes that no input does
MOST_DOUBLINGS = 24
CONVERGED = 1e-12


def observer_gain(linear: Linear, input_sizes: Floats, state_sizes: Floats, output_sizes: Floats) -> Floats:
    """The steady Kalman gain A P C' (C P C' + R)⁻¹, for noise on the inputs and outputs of their sizes.

    States that only hold past inputs, as in a dead time, are never corrected. They count as further inputs.
    """
    history = input_history(links_of(linear.A))
    gain = np.zeros(linear.C.T.shape)
    own = np.flatnonzero(~history)
    A, C, rows = linear.A[np.ix_(own, own)], linear.C[:, own], linear.A[own]
    B = np.hstack([linear.B[own] * input_sizes, rows * _history_sizes(linear, history, input_sizes)])
    Q = GENTLE * B @ B.T + np.diag((STRAY * state_sizes[own]) ** 2)
    R = np.diag(output_sizes**2)
    P = steady_covariance(A, C, Q, R)
    gain[own] = np.linalg.solve(C @ P @ C.T + R, C @ P @ A.T).T
    return gain


def _history_sizes(linear: Linear, history: Flags, input_sizes: Floats) -> Floats:
    """How large the inputs make each state of the `history`, s = |A| s + |B| u; and 0 for the others."""
    passed = diags_array(history.astype(float)) @ abs(csr_array(linear.A))
    return np.asarray(
        spsolve(eye_array(len(history), format="csr") - passed, history * (np.abs(linear.B) @ input_sizes))
    )


def steady_covariance(A: Floats, C: Floats, Q: Floats, R: Floats) -> Floats:
    """The P of P = A P A' − A P C' (C P C' + R)⁻¹ C P A' + Q, by the doubling algorithm.

    After k rounds it is the Kalman filter's covariance at sample 2^k. SciPy's solver has to sort eigenvalues
    into those inside and outside the unit circle, which fails when they crowd round an integrator's.
    """
    transition = A
    information = C.T @ np.linalg.solve(R, C)
    P = Q
    for _ in range(MOST_DOUBLINGS):
        update = np.linalg.inv(np.eye(len(A)) + P @ information)
        growth = transition @ update @ P @ transition.T
        information = information + transition.T @ information @ update @ transition
        transition, P = transition @ update @ transition, P + growth
        if not np.any(np.diag(growth) > CONVERGED * np.diag(P)):
            break
    return P
