"""Gaps, several experiments and signals, little data and no noise."""

import numpy as np
import pytest
from scipy.signal import lfilter

from ivnn_sysid import IntervalPredictor, NeuralNARX

# Of the 95% band of `lag_plant` in free run: its process noise has a variance of 0.03² / (1 − 0.8²).
TRUE_WIDTH = 2 * 1.96 * np.hypot(0.05, 0.03)


@pytest.fixture(params=["automatic", "network"])
def model(request):
    return IntervalPredictor(None if request.param == "automatic" else NeuralNARX([1], 1, 2), random_state=0)


@pytest.fixture
def assert_sound(lag_plant):
    def check(model, least=0.9, widest=1.5):
        u, y = lag_plant(99, 2000)
        for mode in ({"warmup": 20}, {"horizon": 1}):
            band = model.predict_interval(u, y=y, **mode)
            assert band.coverage(y) >= least
            assert band.width[20:].mean() < widest * TRUE_WIDTH

    return check


@pytest.mark.parametrize(
    "missing",
    [
        slice(200, 350),
        slice(0, 100),
        slice(600, None),
        slice(1, None, 2),
        np.arange(800) % 5 > 0,
        np.random.default_rng(0).random(800) < 0.3,
    ],
    ids=["stretch", "start", "end", "every other", "four in five", "scattered"],
)
def test_missing_outputs(model, lag_plant, assert_sound, missing):
    u, y = lag_plant(0, 800)
    y[missing] = np.nan
    assert_sound(model.fit(u, y))


def test_scattered_missing_inputs(model, lag_plant, assert_sound):
    u, y = lag_plant(0, 800)
    u[np.random.default_rng(0).random(800) < 0.03] = np.nan
    assert_sound(model.fit(u, y))


def test_a_missing_input_is_a_change_of_experiment(lag_plant):
    u, y = lag_plant(0, 401)
    kept = np.arange(401) != 200
    model = IntervalPredictor(NeuralNARX([1], 1, 1), random_state=0)
    from_gap = model.fit(np.where(kept, u, np.nan), y).predict_interval(u)
    from_groups = model.fit(u[kept], y[kept], groups=np.repeat(["a", "b"], 200)).predict_interval(u)
    np.testing.assert_array_equal(from_gap, from_groups)


def test_many_short_experiments(model, lag_plant, assert_sound):
    u, y = np.hstack([lag_plant(seed, 15) for seed in range(60)])
    # Labels come back, and each run of them is still an experiment of its own.
    model.fit(u, y, groups=np.arange(900) // 15 % 2)
    assert "60 experiments" in model.summary()
    assert_sound(model)


def test_experiments_of_a_few_rows_beside_a_long_one(model, lag_plant, assert_sound):
    lengths = [1, 2, 500, 3, 1]
    u, y = np.hstack([lag_plant(seed, length) for seed, length in enumerate(lengths)])
    assert_sound(model.fit(u, y, groups=np.repeat(np.arange(5), lengths)))


def test_very_short_data(model, lag_plant, assert_sound):
    assert_sound(model.fit(*lag_plant(0, 60)), least=0.85, widest=8)


def test_a_dozen_samples_give_a_band_at_a_low_rate():
    u = np.random.default_rng(0).normal(size=12)
    y = lfilter([0, 1], [1, -0.5], u)
    band = IntervalPredictor(coverage=0.5, random_state=0).fit(u, y).predict_interval(u, y_init=y[:2])
    assert np.isfinite(band).all()


def test_no_noise_gives_a_thin_band_that_holds(lag_plant):
    model = IntervalPredictor(random_state=0).fit(*lag_plant(0, 400, process=0, sensor=0))
    u, y = lag_plant(1, 400, process=0, sensor=0)
    for mode in ({"warmup": 20}, {"horizon": 1}):
        band = model.predict_interval(u, y=y, **mode)
        assert band.coverage(y) >= 0.9
        assert np.median(band.width) < 1e-3


@pytest.mark.parametrize("level", [0.0, 293.15])
def test_a_constant_output(model, lag_plant, level):
    u, y = lag_plant(0, 200)[0], np.full(200, level)
    model.fit(u, y)
    for mode in ({}, {"y_init": y[:5]}, {"y": y, "horizon": 2}):
        band = model.predict_interval(u[::-1], **mode)
        assert band.coverage(y) == 1
        assert band.width.max() < 1e-4


def test_an_input_that_never_moves_changes_nothing(lag_plant):
    u, y = lag_plant(0, 300)
    X = np.column_stack([np.full(300, 7.0), u])
    model = IntervalPredictor(NeuralNARX(1, 1, 2), random_state=0)
    alone = model.fit(u, y).predict_interval(u, y_init=y[:10])
    np.testing.assert_allclose(model.fit(X, y).predict_interval(X, y_init=y[:10]), alone, atol=1e-6)


def test_several_inputs_and_outputs_on_their_own_scales(held_levels):
    rng = np.random.default_rng(0)
    U = np.column_stack([held_levels(rng, 3000, hold) for hold in (7, 11)])
    first = lfilter([0, 0.3], [1, -0.7], U[:, 0] - U[:, 1])
    second = 1000 * lfilter([0, 0, 0.5], [1, -0.5], U[:, 1])
    noise = np.array([0.05, 20])
    Y = np.column_stack([first, second]) + noise * rng.normal(size=(3000, 2))
    Y[::3, 1] = np.nan
    for point_model in (None, NeuralNARX([1, 2], 1, 3)):
        model = IntervalPredictor(point_model, random_state=0).fit(U[:800], Y[:800])
        for mode in ({"warmup": 20}, {"horizon": 3}):
            band = model.predict_interval(U[800:], y=Y[800:], **mode)
            assert band.center.shape == band.lower.shape == (2200, 2)
            assert band.extrapolated.shape == band.warmup.shape == (2200,)
            assert np.all(band.coverage(Y[800:], per_output=True) >= 0.9)
            assert band.width[20:].mean(axis=0) == pytest.approx(2 * 1.96 * noise, rel=0.3)


def test_a_series_with_no_input():
    y = 5 + lfilter([0.1], [1, -0.8], np.random.default_rng(0).normal(size=3000))
    model = IntervalPredictor(random_state=0).fit(None, y)
    band = model.predict_interval(None, y_init=[5.2, 5.3, 5.3], steps=40)
    lead = np.arange(1, 41)
    assert band.warmup.tolist() == [True] * 3 + [False] * 40
    assert band.center[3:] == pytest.approx(5 + 0.3 * 0.8**lead, abs=0.06)
    assert band.width[3:] / 2 == pytest.approx(0.196 * np.sqrt((1 - 0.64**lead) / 0.36), rel=0.25)
    assert model.predict(None, steps=4) == pytest.approx([5] * 4, abs=0.06)
    assert model.predict_interval(None, y=y, horizon=1).coverage(y) == pytest.approx(0.95, abs=0.02)


def test_a_record_past_the_limit_is_refused(model):
    u = np.resize([0.0, 1.0], 4_000_001)
    with pytest.raises(ValueError, match="past the limit of 4,000,000"):
        model.fit(u, u)
