"""Simulated logs that show only a controller are refused, and plants that act at once are not."""

import numpy as np
import pytest
from scipy.signal import lfilter

from ivnn_sysid import IntervalPredictor
from ivnn_sysid.data.experiments import Experiments
from ivnn_sysid.identify.feedback import find_loop

ROWS = np.arange(2000)


def loop_in(u, y):
    return find_loop(Experiments(u[:, None], y[:, None], np.array([0, len(u)])), "auto", None, None)


def routine(seed, set_point=0 * ROWS, gain=0.4):
    """PI control of a gain of 1.8, with a time constant of 60 and a dead time of 18."""
    rng = np.random.default_rng(seed)
    y = lfilter([0.05], [1, -0.9967], rng.normal(size=2000)) + rng.normal(0, 0.1, 2000)
    u, state, integral = np.zeros(2000), 0.0, 0.0
    for t in ROWS:
        y[t] += state
        integral += gain / 60 * (set_point[t] - y[t])
        u[t] = integral + gain * (set_point[t] - y[t])
        state += (1.8 * u[t - 18] - state) / 60
    return 45 + u, 80 + y


def battery(seed):
    rng = np.random.default_rng(seed)
    current = lfilter([0.4], [1, -0.9], rng.normal(size=1000))
    return current, 3.7 + lfilter([-0.5, 0.42], [1, -0.95], current) + rng.normal(0, 0.002, 1000)


LOGGERS = {
    "one decimal": lambda u, y: (u.round(1), y.round(1)),
    "two decimals": lambda u, y: (u.round(2), y.round(2)),
    "coarse output": lambda u, y: (u.round(3), 0.2 * (y / 0.2).round()),
    "float32": lambda u, y: (u.astype(np.float32).astype(float), y.astype(np.float32).astype(float)),
    "direct action": lambda u, y: (100 - u.round(1), y.round(1)),
    "noisy input": lambda u, y: (u + np.random.default_rng(99).normal(0, 0.02, 2000), y),
    "slow scans": lambda u, y: (u.round(2), np.where(ROWS % 5, np.nan, y.round(2))),
}


@pytest.mark.parametrize("logger", LOGGERS.values(), ids=LOGGERS)
def test_a_loop_at_a_constant_set_point_is_refused(logger):
    for seed in range(10):
        with pytest.raises(ValueError, match="follows from the outputs, to within the logger's precision"):
            loop_in(*logger(*routine(seed)))


@pytest.mark.parametrize("logger", LOGGERS.values(), ids=LOGGERS)
@pytest.mark.parametrize("set_point", [1.0 * (ROWS > 900), np.sin(ROWS / 150)], ids=["one step", "sine"])
def test_a_set_point_that_moves_is_not(logger, set_point):
    for seed in range(3):
        loop_in(*logger(*routine(seed, set_point)))


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("decimals", [3, 12])
def test_a_plant_that_acts_at_once_is_no_controller(sign, decimals):
    for seed in range(10):
        current, voltage = np.round(battery(seed), decimals)
        loop = loop_in(current, sign * voltage)
        assert (loop.matters, loop.possible, np.any(loop.at_once)) == (False, False, False)


def test_and_is_fitted_to_its_noise():
    model = IntervalPredictor(effort="quick", random_state=0).fit(*battery(0))
    current, voltage = battery(1)
    errors = model.predict(current, y_init=voltage[:50]) - voltage
    assert np.sqrt(np.mean(errors[50:] ** 2)) < 0.005


def test_a_quick_binary_signal_after_a_rest_obeys_no_law():
    for seed in range(40):
        rng = np.random.default_rng(seed)
        u = np.r_[np.zeros(10), rng.choice([-1.0, 1], 240)]
        assert not loop_in(u, lfilter([0, 0.2], [1, -0.9], u) + rng.normal(0, 0.02, 250)).matters


def test_a_rounded_sine_obeys_no_law():
    u, rng = np.sin(np.arange(3000) / 100), np.random.default_rng(0)
    y = lfilter([0, 0.02], [1, -0.98], u) + rng.normal(0, 0.02, 3000)
    for step in np.geomspace(0.002, 0.05, 12):
        assert not np.any(loop_in(step * np.round(u / step), y.round(2)).at_once)


@pytest.mark.parametrize("sign", [1, -1])
def test_an_input_that_the_output_foretells_may_still_act_at_once(sign):
    """Unlogged sunshine reaches a wall's heat flux first, and the air's temperature a sample later."""
    rng = np.random.default_rng(0)
    sun, wind = rng.normal(size=(2, 2000))
    air = lfilter([0, 1], [1, -0.9], 0.5 * sun) + lfilter([1], [1, -0.9], wind)
    flux = lfilter([1], [1, -0.1], air) + sun
    assert not np.any(loop_in(air, sign * flux).at_once)


def test_an_exact_controller_of_higher_order_is_refused_too():
    """PID with a filter, round 0.2 / (z - 0.9)."""
    disturbance = lfilter([0.05], [1, -0.98], np.random.default_rng(0).normal(size=2000))
    c, d = np.convolve([1.1, -1], [1, -0.8]), np.convolve([1, -1], [1, -0.5])
    closed = np.convolve([1, -0.9], d) + np.convolve([0, 0.2], c)
    y = lfilter(np.convolve([1, -0.9], d), closed, disturbance)
    for decimals in (3, 6, 15):
        with pytest.raises(ValueError, match="under feedback"):
            loop_in(lfilter(-c, d, y).round(decimals), y.round(decimals))
