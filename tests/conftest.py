import os
from pathlib import Path

import control
import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy.signal import lfilter

import ivnn_sysid
from ivnn_sysid import IntervalPredictor, Record

matplotlib.use("Agg")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """A fit with no `random_state` draws its seed from numpy's global generator, in a fixture too."""
    np.random.seed(0)  # noqa: NPY002


@pytest.fixture(scope="session")
def measured_data():
    """The folder of measured records. Without it the test skips, or fails where the data is required."""
    folder = os.environ.get("IVNN_SYSID_DATA")
    if folder and Path(folder).expanduser().is_dir():
        return Path(folder).expanduser()
    reason = "IVNN_SYSID_DATA names no folder of measured records (see datasets/README.md)"
    if os.environ.get("IVNN_SYSID_REQUIRE_DATA") == "1":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def _held_levels(rng, samples, hold=10):
    return np.repeat(rng.uniform(-1, 1, samples // hold + 1), hold)[:samples]


@pytest.fixture(scope="session")
def held_levels():
    """An input that holds random levels between −1 and 1."""
    return _held_levels


@pytest.fixture(scope="session")
def lag_plant():
    """Simulates y[k] = 0.8·y[k−1] + 0.4·u[k−1] + 2 + e, which rests at 10 + 2·u, through a noisy sensor."""

    def simulate(seed, samples, process=0.03, sensor=0.03):
        rng = np.random.default_rng(seed)
        u = _held_levels(rng, samples + 50)
        y = 10 + lfilter([0, 0.4], [1, -0.8], u) + lfilter([process], [1, -0.8], rng.normal(size=len(u)))
        return u[50:], y[50:] + sensor * rng.normal(size=samples)

    return simulate


@pytest.fixture(scope="session")
def lag_predictor(lag_plant):
    """The default fit to `lag_plant`. Tests must not change it."""
    return IntervalPredictor(random_state=0).fit(*lag_plant(0, 800))


@pytest.fixture(scope="session")
def lag_network(lag_plant):
    """A small network on the same data. Tests must not change it."""
    return ivnn_sysid.NeuralNARX([1, 2], 2, 2, random_state=0).fit(*lag_plant(0, 800))


@pytest.fixture(scope="session")
def integrator_plant():
    """Simulates an integrator with process noise, y[k] = y[k−1] + 0.1·u[k−1] + e."""

    def simulate(seed, samples):
        rng = np.random.default_rng(seed)
        u = _held_levels(rng, samples)
        return u, lfilter([0, 0.1], [1, -1], u) + np.cumsum(0.02 * rng.normal(size=samples))

    return simulate


@pytest.fixture(scope="session")
def integrator_predictor(integrator_plant):
    return IntervalPredictor(random_state=0).fit(*integrator_plant(0, 600))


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
