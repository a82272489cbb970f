"""An alarm for a slow change, and what it says has changed, on a simulated plant."""

import numpy as np
import pytest
from scipy.signal import lfilter

from ivnn_sysid import IntervalPredictor


def plant(rows, seed):
    """The inputs, the response, and a coloured disturbance."""
    rng = np.random.default_rng(seed)
    u = rng.uniform(-1, 1, rows).repeat(40)[:rows]
    return u, lfilter([0, 0.1], [1, -0.9], u), lfilter([0.002], [1, -0.9], rng.normal(size=rows))


@pytest.fixture(scope="module")
def model():
    u, response, disturbance = plant(1200, 0)
    return IntervalPredictor(effort="quick", random_state=0).fit(u, response + disturbance)


def test_a_drifting_gain_raises_the_alarm_before_the_band_fails(model):
    u, response, disturbance = plant(2000, 1)
    y = response * np.r_[np.ones(500), np.linspace(1, 0.9, 1500)] + disturbance
    band = model.predict_interval(u, y_init=y[:50])
    covered = np.convolve((band.lower <= y) & (y <= band.upper), np.ones(200) / 200, "valid")
    fails = 200 + np.flatnonzero(covered < 0.5)[0]
    assert 500 < np.flatnonzero(model.alarm(20_000).scan(u, y))[0] < fails


def test_the_unchanged_plant_raises_no_more_than_asked(model):
    u, response, disturbance = plant(100_000, 2)
    assert model.alarm(5000).scan(u, response + disturbance).sum() <= 20


@pytest.mark.parametrize("change", ["offset", "gain", "noise"])
def test_it_says_what_has_changed(model, change):
    u, response, disturbance = plant(750, 3)
    noise = np.random.default_rng(4).normal(0, 0.01, len(u))
    added = {"offset": 0.1, "gain": 0.2 * response, "noise": noise}[change]
    y = response + disturbance + added * (np.arange(len(u)) >= 600)
    alarm = model.alarm(20_000)
    assert not alarm.step(u[:600], y[:600])
    assert alarm.changes == {}
    assert alarm.step(u[600:], y[600:])
    assert alarm.changes == {"y": change}
