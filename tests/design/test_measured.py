"""The response that a log gives without a model, against the plant that was simulated."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy.signal import freqz, lfilter

from ivnn_sysid.data.experiments import Experiments
from ivnn_sysid.design.measured import measured_response

LAG = np.r_[np.zeros(6), 0.1], np.array([1, -0.95])
RESONANCE = np.array([0, 0.05]), np.poly(0.97 * np.exp([0.5j, -0.5j])).real
UNSTABLE = np.array([0, 0, 0.1]), np.array([1, -1.02])


def measured(U, Y, edges=None):
    U, Y = np.reshape(U, (len(U), -1)), np.reshape(Y, (len(Y), -1))
    return measured_response(Experiments(U, Y, np.array(edges or [0, len(U)])), np.arange(Y.shape[1]))


def check(found, plant, low, high, channel=(0, 0)):
    """The points reach from `low` to `high`, and lie on the plant's response."""
    response = found.response[:, channel[0], channel[1]]
    shown = ~np.isnan(response)
    omega = found.omega[shown]
    misses = np.abs(response[shown] / freqz(*plant, omega)[1] - 1)
    assert omega.min() <= low
    assert omega.max() >= high
    assert np.median(misses) < 0.08
    assert misses.max() < 0.35


def loop(plant, outside, rng):
    """u = (1 + 0.05 / (1 − 1/z)) (−y) + outside, with a slow load and sensor noise."""
    (b, a), c, d, n = plant, np.array([1.05, -1]), np.array([1, -1]), len(outside)
    poles = np.polynomial.polynomial.polyadd(np.convolve(a, d), np.convolve(b, c))
    load, noise = lfilter([0.02], [1, -0.98], rng.normal(size=n)), 0.01 * rng.normal(size=n)
    y = lfilter(np.convolve(b, d), poles, outside + load) + lfilter(np.convolve(a, d), poles, noise)
    return outside - lfilter(c, d, y), y


def test_several_inputs_outputs_and_experiments_with_gaps(held_levels):
    rng = np.random.default_rng(0)
    first = held_levels(rng, 4000, 3)
    U = np.c_[first, np.full(4000, 7.0), 1000 * (0.5 * first + held_levels(rng, 4000, 4))]
    other = RESONANCE[0] / 1000, RESONANCE[1]
    Y = np.c_[lfilter(*LAG, U[:, 0]) + lfilter(*other, U[:, 2]), lfilter(*LAG, U[:, 0])]
    Y += 0.01 * rng.normal(size=Y.shape)
    Y[700:800, 0] = Y[1::2, 1] = np.nan
    kept = np.r_[300:2000, 2500:4000]
    found = measured(U[kept], Y[kept], [0, 1700, 3200])
    check(found, LAG, 0.02, 0.4)
    check(found, other, 0.05, 1, (0, 1))
    check(found, LAG, 0.02, 0.2, (1, 0))
    assert np.isnan(found.response[:, 1, 1]).all()
    assert np.isnan(found.response[found.omega > 0.5, 1]).all()


@pytest.mark.parametrize(
    ("levels", "plant"),
    [([0, 1, 1, 1, 1], LAG), ([0, 1, 0, 0, 0], LAG), ([0, 1, 0, 0, 0], (LAG[0], [1, -1]))],
    ids=["step", "pulse", "pulse on an integrator"],
)
def test_one_move_gives_the_low_frequencies(levels, plant):
    u = np.repeat(levels, 40).astype(float)
    y = lfilter(*plant, u) + 0.01 * np.random.default_rng(0).normal(size=200)
    check(measured(50 + u, 20 + y), plant, 0.03, 0.2)


def test_a_move_that_the_dead_time_hides_is_not_taken_for_rest():
    u = np.repeat([1.0, 0], [40, 360])
    y = lfilter(np.r_[np.zeros(60), 0.1], LAG[1], u) + 0.01 * np.random.default_rng(0).normal(size=400)
    assert np.isnan(measured(u, y).response).all()


def test_inputs_that_are_stepped_in_turn_are_told_apart():
    U = (np.arange(400)[:, None] > [50, 220]).astype(float)
    quick = [0, -0.2], [1, -0.8]
    y = lfilter(*LAG, U[:, 0]) + lfilter(*quick, U[:, 1]) + 0.005 * np.random.default_rng(0).normal(size=400)
    check(measured(U, y), LAG, 0.03, 0.1)
    check(measured(U, y), quick, 0.03, 0.1, (0, 1))


def test_a_sine_gives_its_own_frequency_alone():
    u = np.sin(2 * np.pi * np.arange(1500) / 100)
    y = lfilter(*LAG, u) + 0.01 * np.random.default_rng(0).normal(size=1500)
    found = measured(u[500:], y[500:])
    check(found, LAG, 0.063, 0.062)
    assert found.omega[~np.isnan(found.error[:, 0, 0])] == pytest.approx(0.063, rel=0.2)


@pytest.mark.parametrize("plant", [LAG, UNSTABLE], ids=["stable", "unstable"])
def test_a_loop_with_a_test_signal_shows_the_plant(plant, held_levels):
    rng = np.random.default_rng(0)
    check(measured(*loop(plant, held_levels(rng, 4000, 7), rng)), plant, 0.1, 0.5)


@pytest.mark.parametrize("logger", ["exact", "rounded", "noisy input", "sparse output"])
@pytest.mark.parametrize("seed", range(3))
def test_a_loop_at_a_constant_set_point_shows_nothing(logger, seed):
    rng = np.random.default_rng(seed)
    u, y = loop(LAG, np.zeros(3000), rng)
    u, y = {
        "exact": (u, y),
        "rounded": (u.round(2), y.round(2)),
        "noisy input": (u + 0.01 * rng.normal(size=3000), y),
        "sparse output": (u, np.where(np.arange(3000) % 5, np.nan, y)),
    }[logger]
    assert np.isnan(measured(u, y).response).all()


def test_a_cyclic_load_does_not_show_the_controllers_inverse():
    """The set point's steps make most of the input's moves, but the load makes those at its own frequency."""
    rng = np.random.default_rng(0)
    r, load = np.repeat([0, 1, -1, 0.5, 0], 600), 0.5 * np.sin(0.1 * np.arange(3000))
    u, y = loop(LAG, lfilter([1.05, -1], [1, -1], r) + load, rng)
    found = measured(u - load, y)
    returns = np.abs(1 + found.response[:, 0, 0] * freqz([1.05, -1], [1, -1], found.omega)[1])
    assert not np.any(returns < 0.3)


@pytest.mark.parametrize("rows", [3, 12, 40, 2000])
def test_an_input_with_no_effect_shows_nothing(rows):
    rng = np.random.default_rng(0)
    assert np.isnan(measured(rng.normal(size=rows), rng.normal(size=rows).cumsum()).response).all()


def test_the_plot_has_the_points_in_the_users_units(coupled_predictor, coupled_plant):
    bode = coupled_predictor.linearize([0, 0])["T2", "b.1"].bode()
    gain, phase = ({line.get_label(): line for line in axis.lines}["measured"] for axis in bode.plot()[:, 0])
    truth = coupled_plant[1, 1](np.exp(2j * gain.get_xdata()))
    assert len(truth) > 20
    assert gain.get_ydata() == pytest.approx(np.abs(truth), rel=0.3)
    assert phase.get_ydata() == pytest.approx(np.unwrap(np.angle(truth, deg=True), period=360), abs=20)
    plt.close("all")
