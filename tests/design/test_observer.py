"""The observer's Riccati equation, against SciPy and against the equation itself."""

import numpy as np
import pytest
from scipy.linalg import companion, solve_discrete_are

from ivnn_sysid.design.observer import steady_covariance


def test_it_is_scipys_solution_for_an_unstable_plant():
    rng = np.random.default_rng(0)
    A, B, C = rng.normal(size=(4, 4)), rng.normal(size=(4, 1)), rng.normal(size=(2, 4))
    wanted = solve_discrete_are(A.T, C.T, B @ B.T, np.eye(2))
    assert steady_covariance(A, C, B @ B.T, np.eye(2)) == pytest.approx(wanted, rel=1e-8)


@pytest.mark.parametrize(
    "poles", [[1, 0.994, 0, 0], [0.9996, 0.9996, 0, 0], [1.0009, 1.0009, 0.29, 0.2, 0], [1, 1, 0.5]]
)
def test_poles_that_crowd_round_an_integrators_are_stabilised(poles):
    A, first = companion(np.poly(poles)), np.eye(len(poles))[:1]
    Q, R = 1e-12 * first.T @ first, np.eye(1)
    P = steady_covariance(A, first, Q, R)
    gain = A @ P @ first.T / (first @ P @ first.T + R)
    assert (A - gain @ first) @ P @ A.T + Q == pytest.approx(P, abs=1e-8 * P.max())
    assert np.abs(np.linalg.eigvals(A - gain @ first)).max() < 1
