"""Simulated logs as people take them on a plant, where one wrong decision would mislead a design."""

import control
import numpy as np
import pytest
from scipy.signal import lfilter

from ivnn_sysid import IntervalPredictor, StateSpaceModel


def lags(u, *times, delay=0):
    """From rest, with unit gain, and one sample of delay besides `delay`."""
    u = np.r_[np.zeros(delay + 1), u][: len(u)]
    for pole in np.exp(-1 / np.array(times)):
        u = lfilter([1 - pole], [1, -pole], u)
    return u


def fit(u, y, **given):
    return IntervalPredictor(effort="quick", random_state=0).fit(u, y, **given)


def gain_range(plant):
    return plant.to_frame().iloc[0][["lower", "upper"]]


def test_a_log_that_begins_with_a_pulse_of_heat():
    rng = np.random.default_rng(0)

    def run(rest):
        u = np.r_[np.zeros(rest), np.ones(15), np.zeros(1150)]
        return u, np.round(4 * (53.7 + 500 * lags(u, 600, 24, delay=4) + rng.normal(0, 0.05, len(u)))) / 4

    model, (u, y) = fit(*run(0)), run(60)
    low, high = gain_range(model.linearize(0.0))
    assert 0 < low < 500 < high
    band = model.predict_interval(u, y_init=y[:20])
    assert band.coverage(y) > 0.85
    assert band.width[20:].mean() < 0.1 * np.ptp(y)
    assert np.abs(band.center - y).max() < 0.5


def test_three_bumps_under_a_drift_give_the_gain_and_the_dead_time():
    rng, u = np.random.default_rng(0), np.repeat([45, 50, 40, 45.0], [100, 300, 300, 300])
    drift = lfilter([0.05], [1, -np.exp(-1 / 300)], rng.normal(size=1000))
    plant = fit(u, 80 + 1.8 * lags(u - 45, 60, delay=18) + drift + rng.normal(0, 0.1, 1000)).linearize(45)
    low, high = gain_range(plant)
    assert 1.3 < low < 1.8 < high < 2.4
    assert np.abs(control.step_response(plant.nominal, np.arange(13)).outputs).max() < 0.01


def test_a_dead_time_may_be_a_large_share_of_the_log():
    u = np.r_[np.zeros(40), np.ones(860)]
    y = 2 * lags(u, 100, delay=300) + np.random.default_rng(0).normal(0, 0.03, 900)
    plant = fit(u, y).linearize(1.0)
    dead_time = plant.to_frame().loc[("y", "u", "dead time")]
    assert 270 < dead_time.lower < 300 < dead_time.upper < 330
    # Under a gain k, such a plant oscillates at k = 0.646.
    assert plant.margins(0.75).stable < 0.1 < 0.9 < plant.margins(0.45).stable


def test_one_pulse_shows_that_the_losses_grow_with_the_temperature():
    u, x, y = np.r_[0, np.ones(383), np.zeros(1574)], 0.0, []
    for power in lags(u, 27, 20, delay=25):
        y.append(22 + x)
        x += 0.3 * (2.3 * power - x / 290 - x * x / 6.5e4)
    model = fit(u, y + np.random.default_rng(0).normal(0, 0.2, len(u)))
    cold, hot = (gain_range(model.linearize(level)) for level in (0.05, 0.5))
    assert 0 < hot.lower < 253 < hot.upper < cold.lower < 528 < cold.upper  # 2.3 / (1/290 + 2x/65,000)


def test_a_pole_just_beyond_one_is_not_called_stable():
    rng = np.random.default_rng(0)
    u, y, r = np.zeros(800), rng.normal(0, 0.02, 800), rng.uniform(-1, 1, 20).repeat(40)
    push, x, integral = lfilter([0.022], [1, -0.9], rng.normal(size=800)), 0.0, 0.0
    for t in range(800):
        y[t] += x
        integral += 0.1 * (r[t] - y[t])
        u[t] = 2 * (r[t] - y[t]) + integral
        x = 1.01 * x + 0.1 * (u[t] + push[t])
    plant = fit(u, y).linearize(0, 0)
    assert plant.margins(0.05).stable < 0.5 < 0.95 < plant.margins(1.0).stable  # it needs a gain of 0.1


def test_no_design_rests_on_a_single_sine():
    rng, u = np.random.default_rng(0), np.sin(np.pi * np.arange(600) / 100)
    u, y = u + rng.normal(0, 0.01, 600), 2 * lags(u, 10, delay=2) + rng.normal(0, 0.01, 600)
    model = IntervalPredictor(StateSpaceModel(2, 0), random_state=0).fit(u, y)
    with pytest.raises(ValueError, match="single sine, with a period of 200 samples"):
        model.linearize(0)
    assert "single sine" in model.summary()
    given = control.tf(0.19, [1, -0.905, 0, 0], 1)
    assert IntervalPredictor(given).fit(u, y).linearize(0).nominal.dcgain() == pytest.approx(2, rel=0.05)


@pytest.mark.parametrize("first", [0, 300], ids=["from rest", "in motion"])
def test_the_automatic_choice_refuses_a_single_sine(first):
    u = np.sin(np.pi * np.arange(1500) / 150)
    y = 2 * lags(u, 30, delay=45) + np.random.default_rng(0).normal(0, 0.02, 1500)
    with pytest.raises(ValueError, match="single sine, with a period of 300 samples"):
        fit(u[first:], y[first:])


def test_a_motors_dead_zone_is_not_taken_for_a_dead_time():
    def speed(u):
        return 8 * lags(u - np.clip(u, -0.6, 0.6), 15)

    rng, tests = np.random.default_rng(0), [np.arange(300) / 40, np.full(120, 7.0), np.arange(300) / -40]
    y = np.concatenate([speed(u) + rng.normal(0, 0.2, len(u)) for u in tests])
    groups = np.repeat(range(3), [300, 120, 300])
    model = IntervalPredictor(random_state=0).fit(np.concatenate(tests), y, groups=groups)
    u = np.r_[np.zeros(25), rng.uniform(-7, 7, 12).repeat(50)]
    assert np.std(model.predict(u, y_init=np.zeros(20)) - speed(u)) < 0.5  # a dead time of 24 is off by 20
    low, high = gain_range(model.linearize(4.0))
    assert 7 < low < 8 < high < 9


def test_a_position_under_friction_is_fitted_by_its_changes():
    def run(seed):
        rng = np.random.default_rng(seed)
        u, speed, position = rng.uniform(-1, 1, 60).repeat(25), 0.0, [0.0]
        for force in u[:-1]:
            speed += 0.1 * (force - 0.3 * speed - 0.5 * np.tanh(3 * speed) + 0.02 * rng.normal())
            position.append(position[-1] + speed)
        return u, np.array(position)

    u, y = run(1)
    predicted = IntervalPredictor(random_state=0).fit(*run(0)).predict(u, y_init=y[:20])
    assert np.std(np.diff(predicted - y)) < 0.04 * np.std(np.diff(y))  # 0.12 from the levels


@pytest.mark.filterwarnings("ignore:.*interpolated")
def test_a_relay_test_from_a_historian_gives_the_gain():
    rng, rows, (y, u) = np.random.default_rng(0), np.arange(1500), np.zeros((2, 1500))
    load, first, second = lfilter([0.002], [1, -0.997], rng.normal(size=1500)), 0.0, 0.0
    for t in rows:
        y[t] = second + rng.normal(0, 0.005)
        u[t] = -0.5 * np.sign(y[t]) if abs(y[t]) > 0.01 else u[t - 1] or 0.5
        first, second = first + (u[t - 12] + load[t] - first) / 60, second + (first - second) / 20
    model = fit(u, np.interp(rows, rows[::5], y[::5]))
    u = np.r_[np.zeros(50), np.full(400, 0.3)]
    band = model.predict_interval(u, y_init=np.zeros(20))
    assert band.center[-1] == pytest.approx(0.3, rel=0.5)
    assert -0.35 < band.lower[-1] < 0.3 < band.upper[-1] < 0.8


def test_a_short_log_allows_for_a_drift_that_its_fit_absorbs():
    def run(rng, u):
        load = lfilter([0.001], [1, -0.998], rng.normal(size=len(u)))
        return lags(u + load, 30, delay=5) + rng.normal(0, 0.004, len(u))

    bumps, found = np.repeat([0, 0.5, -0.5, 0], [30, 100, 100, 100]), []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        u = np.r_[np.zeros(2000), rng.uniform(-0.3, 0.3, 12).repeat(70)]
        u, y = u[1950:], run(rng, u)[1950:]
        band = fit(bumps, run(rng, bumps)).predict_interval(u, y_init=y[:20])
        found.append((band.coverage(y), band.width[20:].mean()))
    coverage, width = np.mean(found, axis=0)
    assert coverage > 0.85  # 0.7 by the errors alone
    assert width < 0.08  # the load alone needs 0.06


def test_a_quick_test_signal_shows_that_a_slow_servo_integrates():
    """The log begins in motion, and the servo goes next to nothing of the way that a step would take it."""
    servo = control.c2d(control.tf(1 / 150, [150, 1, 0]) * control.tf(0.16, [1, 0.03, 0.16]), 1)
    lead = control.tf([1, -0.96], [1, -0.6], 1) * 60
    rng = np.random.default_rng(0)
    added = 20 * (-1.0) ** np.arange(2000).repeat(rng.integers(2, 5, 2000))[:4000]
    u = control.forced_response(control.feedback(1, lead * servo), U=added).outputs
    y = control.forced_response(servo, U=u).outputs + 3e-4 * rng.normal(size=len(u))
    bode = fit(u[500:], y[500:]).linearize(0.0, 0.0).bode([0.003])
    truth = abs(servo(np.exp(0.003j)))
    assert np.r_[bode.magnitude.lower, bode.magnitude.upper] == pytest.approx(truth, rel=0.1)


def test_margins_are_refused_for_a_model_that_lacks_a_resonance_of_the_log():
    rng, lag = np.random.default_rng(0), control.tf([0.05], [1, -0.95], 1)
    u = rng.normal(size=3000)
    y = lfilter([0, 0.05], [1, -0.95], u) + 0.01 * rng.normal(size=3000)
    assert IntervalPredictor(lag).fit(u, y).linearize(0).margins(1.0).stable == 1
    ringing = lfilter([0, -0.1], [1, -2 * 0.97 * np.cos(1.2), 0.97**2], u)
    with pytest.raises(ValueError, match=r"At 1\.[12]\d* rad/s, the log shows .* a resonance"):
        IntervalPredictor(lag).fit(u, y + ringing).linearize(0).margins(1.0)
