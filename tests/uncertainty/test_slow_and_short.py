"""Plants that are slower than their record, and records in short or broken pieces."""

import control
import numpy as np
import pytest
from scipy.signal import lfilter

from ivnn_sysid import IntervalPredictor, NeuralNARX

INTEGRATOR = control.tf([0.1], [1, -1], 1)


def integrating(seed, rows):
    rng = np.random.default_rng(seed)
    u = rng.uniform(-1, 1, rows // 10).repeat(10)
    walk = np.cumsum(0.02 * rng.normal(size=rows))
    return u, lfilter([0, 0.1], [1, -1], u) + walk + 0.03 * rng.normal(size=rows)


def lagging(rows):
    rng = np.random.default_rng(0)
    u = rng.uniform(-1, 1, rows // 3).repeat(3)
    return u, lfilter([0, 0.2], [1, -0.8], u) + 0.03 * rng.normal(size=rows)


def test_the_band_of_a_disturbed_integrator_grows_as_a_random_walk():
    coverages, widths = [], []
    for seed in range(40):
        u, y = integrating(seed, 4500)
        model = IntervalPredictor(INTEGRATOR, random_state=0).fit(u[:500], y[:500])
        band = model.predict_interval(u[500:], y=y[500:], warmup=50, groups=np.arange(4000) // 500)
        coverages.append(band.coverage(y[500:]))
        widths.append(band.width[499::500].mean())
    assert np.mean(coverages) > 0.9
    assert 1 < np.mean(widths) / (3.92 * 0.02 * np.sqrt(450)) < 1.7


def test_many_short_experiments_give_a_band_near_the_noise():
    u, y = lagging(1800)
    groups = np.arange(600) // 6
    model = IntervalPredictor(control.tf([0.2], [1, -0.8], 1), random_state=0).fit(
        u[:600], y[:600], groups=groups
    )
    band = model.predict_interval(u[600:], y_init=y[600:650])
    assert band.coverage(y[600:]) > 0.92
    assert band.width[50:].mean() < 1.5 * 3.92 * 0.03


def test_the_papers_band_on_an_integrator_whose_first_outputs_are_missing():
    u, y = integrating(0, 400)
    y[:60] = np.nan
    model = IntervalPredictor(INTEGRATOR, cv=None, random_state=0).fit(u, y)
    band = model.predict_interval(u[60:], y_init=y[60:110])
    assert np.isfinite(band.width).all()
    assert band.width.mean() < 2


def test_update_refuses_outputs_beyond_the_limits():
    u, y = lagging(600)
    model = IntervalPredictor(NeuralNARX(1, 1, 2), cv=2, output_limits=(-1, 1), random_state=0).fit(u, y)
    with pytest.raises(ValueError, match="output_limits"):
        model.update(u[:90], y[:90] + 1.5)
