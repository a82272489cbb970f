"""Shift registers as delays, against dense linear algebra."""

import control
import numpy as np
import pytest

from ivnn_sysid.systems.linear import Linear

OMEGA = np.linspace(0.01, np.pi, 25)


def sparse_system(rng):
    """Registers with any factors, in shuffled order, that random links tap, feed and close into loops."""
    n = 40
    A = np.diag(rng.uniform(0.7, 1.2, n - 1) * (rng.random(n - 1) < 0.9), k=-1)
    A[tuple(rng.integers(n, size=(2, 4)))] = 0.4 * rng.normal(size=4)
    A[15:18, 15:18] = 0.4 * rng.normal(size=(3, 3))
    B, C = (rng.normal(size=shape) * (rng.random(shape) < 0.04) for shape in ((n, 2), (3, n)))
    B[0, 0] = C[0, -1] = 1
    order = rng.permutation(n)
    return Linear.of(A[np.ix_(order, order)], B[order], C[:, order], rng.normal(size=(3, 2)))


@pytest.mark.parametrize("seed", range(12))
def test_responses_runs_and_poles_are_those_of_the_dense_system(seed):
    rng = np.random.default_rng(seed)
    system = sparse_system(rng)
    A, B, C, D = system.A, system.B, system.C, system.D
    wanted = C @ np.linalg.solve(np.exp(1j * OMEGA)[:, None, None] * np.eye(len(A)) - A, B) + D
    assert system.frequency_response(OMEGA) == pytest.approx(wanted)
    assert Linear.of(*system.compact.state_space()).frequency_response(OMEGA) == pytest.approx(wanted)
    for whole in (system, system.compact):
        part = whole.between(np.array([2, 0]), np.array([1]))
        assert part.frequency_response(OMEGA) == pytest.approx(wanted[:, [2, 0], 1:])
    assert np.poly(system.poles) == pytest.approx(np.poly(A), abs=1e-9)

    dense, state, U = control.ss(A, B, C, D, 1), rng.normal(size=len(A)), rng.normal(size=(61, 2))
    steps = control.step_response(dense, np.arange(60)).outputs.transpose(2, 0, 1)
    assert system.step_response(60) == pytest.approx(steps)
    run = control.forced_response(dense, U=U.T, X0=state)
    outputs, after = system.run(state[None], U[None, :60])
    assert outputs[0] == pytest.approx(run.outputs.T[:60])
    assert after[0] == pytest.approx(run.states[:, 60])


def test_a_long_register_is_one_state_whatever_its_factors():
    factors = 1 + 1e-11 * np.random.default_rng(0).normal(size=700)
    factors[300] = 2
    A = np.diag(factors, k=-1)
    A[-1, -1] = 0.9
    system = Linear.of(A, np.eye(701, 1), np.eye(701)[-1:], np.zeros((1, 1)))
    z = np.exp(1j * OMEGA)
    assert system.compact.lags.tolist() == [700, 1]
    assert system.compact.degree == 701
    assert system.frequency_response(OMEGA)[:, 0, 0] == pytest.approx(2 * z**-700 / (z - 0.9))
