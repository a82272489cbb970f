"""The gain by which measurements keep an unstable model near the plant."""

import numpy as np

from ..data.arrays import Floats
from ..systems.linear import Linear

GENTLE = 1e-4  # an observer that trusts the inputs so much does little more than mirror the unstable poles
STRAY = 1e-8  # of each state's size: noise that also reaches the modes that no input does
MOST_DOUBLINGS = 24
CONVERGED = 1e-12


def observer_gain(linear: Linear, input_sizes: Floats, state_sizes: Floats, output_sizes: Floats) -> Floats:
    """The steady Kalman gain A P C' (C P C' + R)⁻¹, for noise on the inputs and outputs of their sizes."""
    A, B, C = linear.A, linear.B * input_sizes, linear.C
    Q = GENTLE * B @ B.T + np.diag((STRAY * state_sizes) ** 2)
    R = np.diag(output_sizes**2)
    P = steady_covariance(A, C, Q, R)
    return np.asarray(np.linalg.solve(C @ P @ C.T + R, C @ P @ A.T).T)


def steady_covariance(A: Floats, C: Floats, Q: Floats, R: Floats) -> Floats:
    """The P of P = A P A' − A P C' (C P C' + R)⁻¹ C P A' + Q, by the doubling algorithm.

    After k rounds it is the Kalman filter's covariance at sample 2^k. SciPy's solver has to sort eigenvalues
    into those inside and outside the unit circle, which fails when they crowd round an integrator's.
    """
    transition, information, P = A, C.T @ np.linalg.solve(R, C), Q
    for _ in range(MOST_DOUBLINGS):
        update = np.linalg.inv(np.eye(len(A)) + P @ information)
        growth = transition @ update @ P @ transition.T
        information = information + transition.T @ information @ update @ transition
        transition, P = transition @ update @ transition, P + growth
        if not np.any(np.diag(growth) > CONVERGED * np.diag(P)):
            break
    return P
