import numpy as np
import pytest

from ivnn_sysid.systems.one_step import OneStepSimulator


@pytest.mark.parametrize("lag", [1, 3])
def test_runs_in_pieces_match_an_explicit_recursion(lag):
    def step(z):
        return np.stack([z[..., 0] + np.sin(z[..., 2]), z[..., 1] - 0.5 * z[..., 3]], axis=-1)

    simulator = OneStepSimulator(step, ((0, 0), (1, 2), (3, lag), (2, 4)), 2, 2, "")
    U, Y = np.random.default_rng(0).normal(size=(2, 3, 30, 2))
    first, states = simulator.run(simulator.start(U[:, :6], Y[:, :6])[1], U[:, 6:8])
    rest, _ = simulator.run(states, U[:, 8:])
    for t in range(6, 30):
        Y[:, t] = step(np.c_[U[:, t, 0], U[:, t - 2, 1], Y[:, t - lag, 1], Y[:, t - 4, 0]])
    np.testing.assert_allclose(np.hstack([first, rest]), Y[:, 6:])


def test_with_nothing_fed_back_one_call_serves_all_runs_and_times():
    calls = []
    simulator = OneStepSimulator(lambda rows: calls.append(len(rows)) or rows, ((0, 1),), 1, 1, "")
    simulator.run(np.zeros((4, 1)), np.ones((4, 50, 1)))
    assert calls == [200]


def test_a_diverged_run_gives_nan_and_spares_the_others():
    def square(rows):
        return np.asarray_chkfinite(rows) ** 2

    outputs, _ = OneStepSimulator(square, ((0, 1),), 0, 1, "").run(np.c_[[1.0, 2.0]], np.empty((2, 20, 0)))
    np.testing.assert_array_equal(outputs[:, -1, 0], [1, np.nan])
