"""Plausible linear plants, against simulated plants whose responses are known."""

import control
import numpy as np
import pytest
from scipy.optimize import curve_fit
from scipy.signal import lfilter
from sklearn.tree import DecisionTreeRegressor

from ivnn_sysid import IntervalPredictor, RegressorNARX, read_log
from ivnn_sysid.design.basis import orthonormal_filters
from ivnn_sysid.design.ranges import range_of

DELAYED = [0, 0, 0, 0.2], [1, -0.9]


def held(band, truth):
    return np.mean((band.lower <= truth) & (truth <= band.upper))


def quick(u, y, **settings):
    return IntervalPredictor(effort="quick", random_state=0, **settings).fit(u, y)


def measured(u, numerator, denominator):
    return lfilter(numerator, denominator, u) + 0.03 * np.random.default_rng(1).normal(size=len(u))


def test_the_bands_hold_a_known_plant_closely(held_levels):
    u = held_levels(np.random.default_rng(0), 800)
    plant = quick(u + 5, 20 + measured(u, *DELAYED), dt=0.5).linearize(5)
    step, bode, figures = plant.step(), plant.bode(), plant.to_frame().loc["y", "u"]
    truth = 0.2 * np.exp(-1.5j * bode.omega) / (1 - 0.9 * np.exp(-0.5j * bode.omega))
    assert held(step, lfilter(*DELAYED, np.ones(len(step.time)))) > 0.9
    assert held(bode.magnitude, np.abs(truth)) > 0.9
    assert held(bode.phase, np.degrees(np.unwrap(np.angle(truth)))) > 0.9
    assert np.max(step.upper - step.lower) < 0.1
    assert plant.y0 == pytest.approx(20, abs=0.02)
    assert figures.center.tolist() == pytest.approx([2, -0.5 / np.log(0.9), 1], rel=0.05)
    assert plant.nominal.nstates <= 6
    assert plant.nominal(np.exp(0.5j * bode.omega[:150])) == pytest.approx(truth[:150], rel=0.05)


def test_a_frequency_that_the_log_never_excited_has_a_wide_band():
    u = np.sin(np.outer(np.arange(1200), [0.01, 0.023, 0.04]) + np.arange(3)).sum(axis=1) / 2
    settled = slice(200, None)  # the start from rest is a step, which excites every frequency
    bode = quick(u[settled], measured(u, *DELAYED)[settled]).linearize(0).bode([0.023, 1.0])
    assert bode.magnitude.upper[0] < 1.05 * bode.magnitude.lower[0]
    assert bode.magnitude.lower[1] < 0.2 / abs(np.exp(1j) - 0.9) < bode.magnitude.upper[1]
    assert bode.magnitude.upper[1] > 4 * bode.magnitude.lower[1]
    assert bode.phase.lower[1] < np.degrees(-2 - np.angle(np.exp(1j) - 0.9)) < bode.phase.upper[1]
    assert bode.phase.upper[1] - bode.phase.lower[1] > 100


def test_inputs_that_always_moved_together_have_no_known_gain(held_levels):
    u = held_levels(np.random.default_rng(0), 600)
    plant = quick(np.c_[u, u], measured(u, *DELAYED)).linearize([0, 0])
    gains = plant.to_frame().xs("gain", level=-1)
    assert np.all((gains.lower < 0) & (gains.upper > 2))  # either input may do it all
    assert "does not show the sign" in plant.summary()
    assert [control.dcgain(each).sum() for each in plant.sample(20, 0)] == pytest.approx([2] * 20, abs=0.2)


def test_a_wrong_model_stays_nominal_and_the_log_corrects_the_band(held_levels):
    u, wrong = held_levels(np.random.default_rng(0), 800), control.tf([0.1], [1, -0.92], 1)
    plant = IntervalPredictor(wrong).fit(u, measured(u, *DELAYED)).linearize(0)
    gain, _, dead_time = plant.to_frame().itertuples()
    assert control.dcgain(plant.nominal) == pytest.approx(1.25)
    assert 1.5 < gain.lower < 2 < gain.upper < 2.7
    assert dead_time.center == pytest.approx(2, abs=0.5)


def test_the_gain_follows_the_operating_point_and_one_outside_the_data_is_flagged(held_levels):
    u = 2 * held_levels(np.random.default_rng(0), 1000, 15)
    model = IntervalPredictor(random_state=0).fit(u, measured(np.tanh(u), [0, 0.3], [1, -0.7]))
    for u0 in (0.0, 1.0):
        gain = model.linearize(u0).to_frame().iloc[0]
        assert 0.7 * gain.center < gain.lower < 1 - np.tanh(u0) ** 2 < gain.upper < 1.3 * gain.center
    with pytest.warns(UserWarning, match="outside the training data"):
        assert model.linearize(3.0).extrapolated
    with pytest.warns(UserWarning, match="y0 is no steady state"):
        model.linearize(0.0, 0.9)


def test_a_resonance_is_named_in_radians_a_second(held_levels):
    u = held_levels(np.random.default_rng(0), 800, 5)
    denominator = np.poly(0.96 * np.exp([0.4j, -0.4j])).real
    figures = quick(u, measured(u, [0, 0.15], denominator), dt=0.1).linearize(0).to_frame().loc["y", "u"]
    assert figures.center["resonance"] == pytest.approx(4, rel=0.03)
    assert figures.unit["resonance"] == "rad/s"


def test_an_integrator_needs_y0_and_has_a_rate(integrator_predictor):
    with pytest.raises(ValueError, match="no steady state.*y0"):
        integrator_predictor.linearize(0)
    rate = integrator_predictor.linearize(0, 0).to_frame().loc["y", "u", "rate"]
    assert 0.05 < rate.lower < 0.1 < rate.upper < 0.2


@pytest.mark.parametrize(
    "given", [None, control.tf([0.1], [1, -1.07], 1)], ids=["identified", "given wrongly"]
)
def test_an_unstable_pole_has_a_range(unstable_log, given):
    plant = quick(*unstable_log, model=given).linearize(0, 0)
    doubling, least = plant.to_frame().iloc[1], plant.margins(2.0, n=60).least_gain
    assert 8 < doubling.lower < np.log(2) / np.log(1.08) < doubling.upper < 11
    assert 0.3 < least.lower < 0.4 < least.upper < 0.45
    assert plant.margins(0.5, n=20).stable == 0


def test_samples_are_the_plants_behind_the_bands_with_the_users_names(coupled_predictor, coupled_plant):
    plant = coupled_predictor.linearize({"b.1": 0, "$a_$": 0})
    samples, step = plant.sample(399, random_state=0), plant.step(60)
    assert (samples[0].input_labels, samples[0].output_labels, samples[0].dt) == (
        ["$a_$", "b_1"],
        ["T1", "T2"],
        2,
    )
    gains = np.array([each(np.exp(0.2j)) for each in samples])
    assert np.sort(np.abs(gains), axis=0)[9] == pytest.approx(plant.bode(0.1).magnitude.lower[0])
    assert held(step, control.step_response(coupled_plant, step.time).outputs.transpose(2, 0, 1)) > 0.85
    assert plant["T2", "b.1"].step(60).upper == pytest.approx(step.upper[:, 1, 1])
    assert plant.continuous.sample(2.0, "tustin")(0.5j) == pytest.approx(plant.nominal(0.5j))
    for band, rows in ((step, 2), (plant.bode(), 4)):
        axes = band.plot()
        axes[0, 0].figure.canvas.draw()
        assert axes.shape == (rows, 2)


@pytest.mark.filterwarnings("ignore:The log holds an input at levels on both sides")
def test_the_single_step_test_allows_a_dead_time(measured_data):
    log = read_log(measured_data / "logs/kantor_step_test.csv", inputs="Q1", outputs="T1", time="Time")
    plant, pi = (
        IntervalPredictor(random_state=0).fit(log).linearize(25),
        control.tf([6 + 6 / 147, -6], [1, -1], 1),
    )
    margin, gain = plant.margins(pi).gain, plant.to_frame().iloc[0]

    def step(t, rest, gain, slow, quick, dead):
        t = np.maximum(t - dead, 0)
        return rest + 50 * gain * (
            1 - (slow * np.exp(-t / slow) - quick * np.exp(-t / quick)) / (slow - quick)
        )

    t = np.arange(len(log.y)) - 1.0
    _, size, slow, quick, dead = curve_fit(step, t, log.y, [21, 0.7, 150, 15, 3], bounds=(0, np.inf))[0]
    lags = control.c2d(control.tf(size, np.polymul([slow, 1], [quick, 1])), 1)
    fitted = control.margin(pi * lags * control.tf(1, [1] + [0] * round(dead), 1))[0]
    assert 2 < margin.lower < fitted < margin.upper
    assert gain.center == pytest.approx(size, rel=0.02)
    # The log has one row before the step, and so does not show where the input stood until then.
    assert 0.55 < gain.lower < size < gain.upper < 1.5


def test_a_tree_is_not_given_a_gain_of_zero(lag_plant):
    u, y = lag_plant(0, 300)
    model = IntervalPredictor(RegressorNARX(DecisionTreeRegressor(), xlag=3, ylag=0), cv=2).fit(u, y)
    with pytest.raises(ValueError, match="flat at this operating point"):
        model.linearize(0.1)
    assert "The plant is not described" in model.summary()


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda model: model.linearize([0]), "needs one for each"),
        (lambda model: model.linearize({"b.1": 0}), "no value for"),
        (lambda model: model.linearize({"c": 0}), "names 'c'"),
        (lambda model: model.linearize([0, np.nan]), "NaN"),
        (lambda model: model.linearize([0, 8, 0]), "never moved"),
        (lambda model: model.linearize([0, 0], [0, np.nan]), "y0 has NaN"),
        (lambda model: model.linearize([0, 0])["T3", 0], "no channel 'T3'"),
        (lambda model: model.linearize([0, 0]).bode([2.0]), "Nyquist"),
        (lambda model: model.linearize([0, 0]).step(-1), "duration"),
        (lambda model: model.linearize([0, 0])[0, :].weight(), "cannot tell the inputs"),
    ],
)
def test_what_is_asked_wrongly_is_refused(coupled_predictor, ask, message):
    with pytest.raises((ValueError, KeyError), match=message):
        ask(coupled_predictor)


@pytest.mark.parametrize("first_lag", [0, 1, 4])
def test_the_filters_are_orthonormal_and_start_at_their_lag(first_lag):
    filters = orthonormal_filters(np.array([0, 0.5, 0.6 + 0.7j, 0.6 + 0.7j, 0.9]), first_lag)
    pulses = np.diff(filters.step_response(600)[..., 0], axis=0, prepend=0)
    assert pulses.T @ pulses == pytest.approx(np.eye(7), abs=1e-9)
    assert np.flatnonzero(pulses.any(axis=1))[0] == first_lag


def test_runs_that_diverged_lie_beyond_both_edges():
    values = np.tile(np.arange(1.0, 200)[:, None], 3)
    values[100:102, 1], values[100:110, 2] = np.nan, np.nan
    lower, _, upper = range_of(values, 0.95)
    assert (lower.tolist(), upper.tolist()) == ([5, 3, -np.inf], [195, 197, np.inf])


def test_the_step_band_ends_in_the_gains_range():
    """Under a large drift, the band is slower than the response time that the fit finds."""
    rng = np.random.default_rng(0)
    u = rng.choice([-1.0, 0, 1], 500)
    y = lfilter([0, 0.02], [1, -0.98], u) + np.cumsum(0.1 * rng.normal(size=500))
    plant = IntervalPredictor(control.tf(0.02, [1, -0.98], 1)).fit(u, y).linearize(0)
    step, gain = plant.step(), plant.to_frame().iloc[0]
    assert (step.lower[-1], step.upper[-1]) == pytest.approx((gain.lower, gain.upper), abs=0.011 * gain.upper)


def test_a_step_band_with_a_sign_is_not_said_to_have_none(wrapped):
    """A gain of 0.5, beside an integrator that is too weak for the log to show."""
    plant = wrapped(control.tf([0.5, -0.499999], [1, -1, 0], 1), 0.1).linearize(0, 0)
    assert np.all(plant.step().lower[1:] > 0)
    assert "does not show the sign" not in plant.summary()
    assert "first rises after a step up, but the log allows a rate of 0" in plant.summary()
