import control
import numpy as np
import pytest

from ivnn_sysid import IntervalPredictor, Record


@pytest.fixture(scope="session")
def coupled_plant():
    return control.ss(
        np.diag([0.9, 0.8, 0.95]), [[0.1, 0], [0, 0.2], [0.02, 0.03]], [[1, 0, 0.5], [0, 1, 1]], 0, 2.0
    )


@pytest.fixture(scope="session")
def coupled_predictor(coupled_plant, held_levels):
    """A quick fit to `coupled_plant`, with an input between the two that never moves."""
    rng = np.random.default_rng(0)
    U = np.c_[held_levels(rng, 900, 15), held_levels(rng, 900, 22)]
    Y = control.forced_response(coupled_plant, U=U.T).outputs.T + 0.02 * rng.normal(size=(900, 2))
    record = Record(np.insert(U, 1, 7, axis=1), Y, 2.0, ["$a_$", "still", "b.1"], ["T1", "T2"])
    return IntervalPredictor(effort="quick", random_state=0).fit(record)


@pytest.fixture(scope="session")
def unstable_log(held_levels):
    """0.1 / (z − 1.08) under a gain of 3."""
    rng = np.random.default_rng(0)
    r, u, y, state = held_levels(rng, 800, 40), np.zeros(800), 0.01 * rng.normal(size=800), 0.0
    for t in range(800):
        y[t] += state
        u[t] = 3 * (r[t] - y[t])
        state = 1.08 * state + 0.1 * u[t] + 0.005 * rng.normal()
    return u, y


@pytest.fixture(scope="session")
def wrapped(held_levels):
    """Fits a predictor round a discrete linear system, to a simulated log of it with little noise."""

    def fit(system, noise=1e-3, inputs=None):
        rng = np.random.default_rng(0)
        U = (
            np.array([held_levels(rng, 500, 10 + k) for k in range(system.ninputs)])
            if inputs is None
            else inputs
        )
        Y = control.forced_response(system, U=U).outputs.T
        return IntervalPredictor(system).fit(U.T, Y + noise * Y.std(axis=0) * rng.normal(size=Y.shape))

    return fit
