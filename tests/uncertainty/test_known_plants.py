"""Bands on plants whose true error distribution is known, and on the measured tanks."""

import numpy as np
import pytest
from scipy.signal import lfilter

from ivnn_sysid import IntervalPredictor, datasets, metrics


def predict(model, u, y, horizon):
    """Rolling prediction, or a free run for `None`."""
    return model.predict_interval(u, y=y, **({"horizon": horizon} if horizon else {"warmup": 50}))


def mean_width(band):
    return band.width[100:].mean()


@pytest.fixture(scope="module")
def process_noise():
    rng = np.random.default_rng(0)
    u = rng.normal(size=10_000)
    y = lfilter([0, 1], [1, -0.8], u) + lfilter([0.1], [1, -0.8], rng.normal(size=len(u)))
    return IntervalPredictor(random_state=0).fit(u[:5000], y[:5000]), u[5000:], y[5000:]


@pytest.mark.parametrize("horizon", [1, 2, 5, None])
def test_the_half_width_follows_the_closed_form(process_noise, horizon):
    exact = 0.196 * np.sqrt((1 - 0.64 ** (horizon or np.inf)) / 0.36)
    assert mean_width(predict(*process_noise, horizon)) / 2 == pytest.approx(exact, rel=0.15)


@pytest.mark.parametrize("rate", [0.5, 0.8, 0.95])
def test_each_side_takes_half_of_the_misses(process_noise, rate):
    model, u, y = process_noise
    band = model.predict_interval(u, y=y, horizon=1, coverage=rate)
    assert band.nominal_coverage == rate
    assert [np.mean(y < band.lower), np.mean(y > band.upper)] == pytest.approx([(1 - rate) / 2] * 2, rel=0.35)


def test_skewed_noise_gives_an_uneven_band(lag_plant):
    u, y = lag_plant(0, 6000, process=0, sensor=0)
    y += np.random.default_rng(1).exponential(0.1, len(y))
    band = predict(IntervalPredictor(random_state=0).fit(u[:2000], y[:2000]), u[2000:], y[2000:], None)
    assert np.mean(y[2000:] < band.lower) < 0.05
    assert np.mean(band.upper - band.center) > 2 * np.mean(band.center - band.lower)
    assert mean_width(band) == pytest.approx(0.1 * np.log(0.975 / 0.025), rel=0.15)
    assert 0.005 < np.mean(y[2000:] > band.upper) < 0.05


@pytest.fixture(scope="module")
def sensor_noise(held_levels):
    rng = np.random.default_rng(0)
    u = held_levels(rng, 7000)
    y = lfilter([0, 0.1, 0.1], [1, -1.5, 0.7], u) + 0.1 * rng.normal(size=len(u))
    return IntervalPredictor(random_state=0).fit(u[:2000], y[:2000]), u[2000:], y[2000:]


@pytest.mark.parametrize("horizon", [1, 2, 3, 4, 5, 7, 10, 20, 50, None])
def test_noisy_measurements_never_make_the_band_worse(sensor_noise, horizon):
    band = predict(*sensor_noise, horizon)
    assert band.coverage(sensor_noise[2]) >= 0.92
    assert mean_width(band) <= 1.15 * mean_width(predict(*sensor_noise, None))


@pytest.mark.parametrize("warmup", [0, 1, 2, 5, 50])
def test_the_first_steps_hold_after_any_warmup(sensor_noise, warmup):
    model, u, y = sensor_noise
    length = warmup + 8
    rows = (np.arange(0, 4900, 33)[:, None] + np.arange(length)).ravel()
    band = model.predict_interval(u[rows], y=y[rows], warmup=warmup, groups=np.arange(len(rows)) // length)
    assert band.coverage(y[rows]) >= 0.9


def test_the_band_of_an_integrator_holds_far_past_the_training_length(integrator_plant):
    coverages, widths = [], []
    for seed in range(20):
        model = IntervalPredictor(effort="quick", random_state=seed).fit(*integrator_plant(seed, 500))
        u, y = integrator_plant(100 + seed, 2500)
        runs = [model.predict_interval(u[:n], y_init=y[:20]).coverage(y[:n]) for n in (500, 2500)]
        coverages.append(runs)
        widths.append(model.predict_interval(u, y_init=y[:20]).width[[499, 2499]])
    assert np.all(np.mean(coverages, axis=0) >= 0.85)  # the mean of 20 walks scatters by 0.05
    # A random walk, and the drift that 500 samples cannot rule out. The gain is unknown too.
    lead = np.array([480, 2480])
    assert np.all(np.median(widths, axis=0) < 2 * 3.92 * 0.02 * np.sqrt(lead * (1 + lead / 500)))


def test_an_integrator_is_flagged_past_the_longest_trained_lead(integrator_predictor, integrator_plant):
    middle = np.median(integrator_plant(0, 600)[1])
    band = integrator_predictor.predict_interval(np.zeros(3000), y_init=[middle] * 20)
    assert band.width[2999] > 1.8 * band.width[750]  # a random walk's doubles
    assert not band.extrapolated[:100].any()
    assert band.extrapolated[700:].all()


def test_a_stable_plant_has_a_limiting_width(lag_predictor):
    band = lag_predictor.predict_interval(np.zeros(5000), y_init=[10.0] * 20)
    assert band.width[-1] == pytest.approx(band.width[500], rel=0.05)
    assert not band.extrapolated.any()


@pytest.mark.parametrize(
    ("input_gain", "input_shift", "gain", "shift"), [(1e6, 0, 1, 0), (1, 0, 1e6, 0), (1e-6, 5e-4, 1, 273.15)]
)
def test_units_only_rescale_the_band(lag_plant, lag_predictor, input_gain, input_shift, gain, shift):
    (u, y), (new_u, new_y) = lag_plant(0, 800), lag_plant(1, 300)
    model = IntervalPredictor(random_state=0).fit(input_gain * u + input_shift, gain * y + shift)
    for horizon in (1, None):
        usual = predict(lag_predictor, new_u, new_y, horizon)
        band = predict(model, input_gain * new_u + input_shift, gain * new_y + shift, horizon)
        assert np.abs((np.asarray(band) - shift) / gain - np.asarray(usual)).max() < 0.04 * mean_width(usual)
        np.testing.assert_array_equal(band.extrapolated, usual.extrapolated)


def test_the_band_widens_and_is_flagged_outside_the_trained_levels(lag_predictor):
    inside, outside = (lag_predictor.predict_interval(np.full(60, level)) for level in (0.5, 3.0))
    assert not inside.extrapolated.any()
    assert outside.extrapolated.all()
    assert outside.width[-1] > 2 * inside.width[-1]


@pytest.mark.usefixtures("measured_data")
def test_the_measured_tanks():
    train, test = datasets.load_cascaded_tanks()
    # One fit's figures depend much on where its networks end, so several are averaged.
    models = [IntervalPredictor(random_state=seed).fit(train) for seed in range(5)]
    bands = [model.predict_interval(test.X, y_init=test.y[:50]) for model in models]
    assert min(band.coverage(test.y) for band in bands) >= 0.90
    assert np.mean([band.score(test.y) for band in bands]) <= 2.5  # the best peer has 2.87
    assert np.mean([metrics.rmse(test.y[50:], band.center[50:]) for band in bands]) <= 0.5
