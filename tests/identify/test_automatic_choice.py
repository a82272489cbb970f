"""What the default predictor finds, judged by its predictions."""

import numpy as np
import pytest
from scipy.signal import lfilter

from ivnn_sysid import IntervalPredictor, metrics

NOISE = 0.02


@pytest.mark.parametrize(
    "plant",
    [
        lambda u: 3 * u,
        lambda u: lfilter([0] * 15 + [0.3], [1, -0.7], u),
        lambda u: lfilter([0, 0.3], [1, -0.7], u + u**2),
    ],
    ids=["static", "dead time", "nonlinear"],
)
def test_the_error_comes_near_the_noise(held_levels, plant):
    rng = np.random.default_rng(0)
    u = held_levels(rng, 1300, 5)
    y = plant(u) + NOISE * rng.normal(size=1300)
    model = IntervalPredictor(random_state=0).fit(u[:800], y[:800])
    assert metrics.rmse(y[850:], model.predict(u[800:], y_init=y[800:850])[50:]) < 1.3 * NOISE


def test_the_present_input_is_left_out_where_it_does_not_help(lag_predictor):
    u = np.zeros(20)
    assert lag_predictor.predict(np.r_[u, 1])[-1] == lag_predictor.predict(np.r_[u, 0])[-1]


@pytest.mark.parametrize("seed", range(2))
def test_a_plant_that_passes_only_changes(seed):
    rng = np.random.default_rng(seed)
    u = np.cumprod(np.where(rng.random(1100) < 0.08, -1.0, 1.0))
    y = lfilter([1, -1], [1, -0.01], u) + NOISE * rng.normal(size=1100)
    model = IntervalPredictor(effort="quick", random_state=0).fit(u[:600], y[:600])
    assert metrics.rmse(y[620:], model.predict(u[600:], y_init=y[600:620])[20:]) < 1.5 * NOISE


@pytest.mark.parametrize("seed", range(2))
def test_a_resonance_behind_a_rectifier(held_levels, seed):
    rng = np.random.default_rng(seed)
    u = np.sign(held_levels(rng, 1800, 6)) * (1 + held_levels(rng, 1800, 150) / 2)
    y = np.abs(lfilter([0, 0, 0.05, 0.05], np.convolve([1, -1.6, 0.9], [1, -0.7]), u))
    y += NOISE * rng.normal(size=1800)
    model = IntervalPredictor(random_state=0).fit(u[:1200], y[:1200])
    assert metrics.rmse(y[1220:], model.predict(u[1200:], y_init=y[1200:1220])[20:]) < 3 * NOISE


def test_a_growing_season_is_forecast_and_flagged():
    t, coverages = np.arange(156), []
    for seed in range(5):
        y = 80 * np.exp(0.009 * t + np.random.default_rng(seed).normal(0, 0.025, 156))
        y *= 1 + 0.2 * np.sin(np.pi * t / 6) + 0.07 * np.cos(np.pi * t / 3)
        band = (
            IntervalPredictor(random_state=0)
            .fit(None, y[:120])
            .predict_interval(None, y_init=y[:120], steps=36)
        )
        coverages.append(band.coverage(y))
        assert metrics.rmse(y[120:], band.center[120:]) < 18  # the last year's mean is off by 65
        assert band.extrapolated[y > 1.2 * y[:120].max()].all()
    assert np.mean(coverages) > 0.8


def test_a_model_that_explains_nothing_says_so(held_levels, lag_predictor):
    rng = np.random.default_rng(0)
    with pytest.warns(UserWarning, match="no better than its mean"):
        model = IntervalPredictor(effort="quick").fit(held_levels(rng, 400), rng.normal(size=400))
    assert "no better than" in model.summary()
    assert "no better than" not in lag_predictor.summary()


@pytest.mark.parametrize("effort", ["quick", "normal", "thorough"])
def test_each_effort_repeats_itself_on_any_number_of_jobs(lag_plant, effort):
    u, y = lag_plant(0, 150)
    models = [IntervalPredictor(effort=effort, random_state=3, n_jobs=jobs).fit(u, y) for jobs in (1, 2)]
    np.testing.assert_array_equal(*(np.asarray(model.predict_interval(u)) for model in models))


@pytest.mark.parametrize(
    ("settings", "inputs", "outputs", "message"),
    [({"effort": "high"}, 1, 1, "'thorough'"), ({}, 101, 1, "limit of 100"), ({}, 1, 51, "limit of 50")],
)
def test_an_unknown_effort_and_too_many_channels_are_refused(settings, inputs, outputs, message):
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match=message):
        IntervalPredictor(**settings).fit(rng.normal(size=(500, inputs)), rng.normal(size=(500, outputs)))
