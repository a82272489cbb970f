"""Errors whose size depends on where the plant is, and the paper's own band."""

import numpy as np
import pytest
from scipy.signal import lfilter

from ivnn_sysid import IntervalPredictor, NeuralNARX, datasets

MODES = [{"warmup": 20}, {"horizon": 1}]


def steps(rng, rows, low, high):
    return rng.uniform(low, high, rows // 20 + 1).repeat(20)[:rows]


@pytest.mark.parametrize("seed", range(3))
def test_a_plant_that_is_mostly_idle_is_covered_when_it_runs(seed):
    rng = np.random.default_rng(seed)

    def run(u):
        return u, 10 * lfilter([0, 0.2], [1, -0.8], u) + np.where(u > 0, 0.3, 0.02) * rng.normal(size=len(u))

    days = np.concatenate([np.r_[np.zeros(300), steps(rng, 100, 0.3, 1)] for _ in range(5)])
    model, (u, y) = IntervalPredictor(random_state=0).fit(*run(days)), run(steps(rng, 3000, 0.35, 0.95))
    for mode in MODES:
        band = model.predict_interval(u, y=y, **mode)
        assert band.coverage(y) >= 0.92
        assert band.width[20:].mean() < 1.3 * 3.92 * 0.3
    assert model.predict_interval(np.zeros(200), y_init=np.zeros(20)).width[-1] < 3 * 3.92 * 0.02


@pytest.mark.parametrize("seed", range(3))
def test_noise_that_grows_with_the_level_is_covered_at_each_level(seed):
    rng = np.random.default_rng(seed)
    u = steps(rng, 8000, 0, 1)
    level = lfilter([0, 0.2], [1, -0.8], u)
    noise = 0.005 + 0.05 * level
    y, thirds = level + noise * rng.normal(size=8000), np.array_split(20 + np.argsort(level[2020:]), 3)
    model = IntervalPredictor(random_state=0).fit(u[:2000], y[:2000])
    for mode in MODES:
        band = model.predict_interval(u[2000:], y=y[2000:], **mode)
        assert [0.90 <= band.contains(y[2000:])[rows].mean() <= 0.99 for rows in thirds] == [True] * 3
    widths = model.interval_network_(model.window(u[2000:], y_init=y[2000:2020])[20:]).width[:, 0]
    assert np.corrcoef(widths, noise[2020:])[0, 1] > 0.9
    assert widths.mean() == pytest.approx(np.sqrt(2 / np.pi) * noise.mean(), rel=0.15)


@pytest.fixture(scope="module", params=[(0, 0), (1, 0), (2, -1)], ids=str)
def bounded_noise(request):
    (seed, low), rng = request.param, np.random.default_rng(request.param[0])
    u = steps(rng, 1500, low, 1)
    y = lfilter([0, 0.3], [1, -0.7], u) + (0.01 + 0.2 * np.abs(u) ** 3) * rng.uniform(-1, 1, 1500)
    return u, y, IntervalPredictor(NeuralNARX(2, 2, 3), coverage=1.0, cv=None, random_state=seed).fit(u, y)


@pytest.mark.parametrize("warmup", [2, 10, 50])
def test_without_cross_fitting_the_band_is_equation_23(bounded_noise, warmup):
    u, y, model = bounded_noise
    band, point = model.predict_interval(u, y_init=y[:warmup]), model.model_.predict(u, y_init=y[:warmup])
    window = np.array([[*u[k - 2 : k + 1], *point[k - 2 : k]] for k in range(warmup, len(u))])
    np.testing.assert_allclose(model.window(u, y_init=y[:warmup])[warmup:], window, rtol=0, atol=1e-12)
    bounds = model.interval_network_(window)[:, 0] + point[warmup:]
    np.testing.assert_allclose(
        [band.lower[warmup:], band.upper[warmup:]], [bounds.lower, bounds.upper], atol=1e-12, rtol=0
    )
    np.testing.assert_allclose(band.center, point, rtol=0, atol=1e-12)
    assert band.coverage(y) == 1
    assert band.width[warmup:].mean() <= 0.55 * np.ptp((y - point)[warmup:])


def test_the_correction_moves_the_centre_of_equation_23_and_not_its_edges(lag_plant, lag_network):
    u, y = lag_plant(1, 600)
    plain, moved = (
        IntervalPredictor(lag_network, cv=None, correct_center=flag, random_state=0)
        .fit(u, y + 0.5)
        .predict_interval(u, y_init=y[:20] + 0.5)
        for flag in (False, True)
    )
    np.testing.assert_allclose([moved.lower, moved.upper], [plain.lower, plain.upper], rtol=1e-12)
    assert np.mean(moved.center - plain.center) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("cv", [5, None])
def test_bands_are_nested_on_every_row(cv):
    train, test = datasets.make_two_tanks(random_state=1)
    model = IntervalPredictor(cv=cv, random_state=0).fit(train)
    for mode in ({"warmup": 0}, {"warmup": 50}, {"horizon": 1}, {"horizon": 10}):
        bands = [model.predict_interval(test, coverage=rate, **mode) for rate in (0.8, 0.95, 0.99, 1.0)]
        assert np.all(np.diff([band.lower for band in bands], axis=0) <= 0)
        assert np.all(np.diff([band.upper for band in bands], axis=0) >= 0)
