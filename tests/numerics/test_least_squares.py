import numpy as np
import pytest

from ivnn_sysid.numerics.least_squares import Linearised, levenberg_marquardt


def rosenbrock(point, _):
    def errors(p):
        return np.array([10 * (p[1] - p[0] ** 2), 1 - p[0]])

    J, e = np.array([[-20 * point[0], 10], [-1, 0]]), errors(point)

    def step(damping):
        trial = point - np.linalg.solve(J.T @ J + damping * np.eye(2), J.T @ e)
        return trial, errors(trial) @ errors(trial)

    return Linearised(e @ e, step, 1e-20)


def test_it_follows_a_curved_valley_to_the_minimum():
    assert levenberg_marquardt(rosenbrock, np.array([-1.2, 1]), 100, 1e-3) == pytest.approx([1, 1])


def test_it_never_returns_a_worse_point():
    assert levenberg_marquardt(lambda p, _: Linearised(1.0, lambda _: (p + 1, np.nan), 0.0), 0, 5, 1.0) == 0
    assert levenberg_marquardt(lambda *_: None, 0, 5, 1.0) == 0
