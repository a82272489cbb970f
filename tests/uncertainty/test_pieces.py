"""The error process, the scale, the tails, the support and the window, each against its own mathematics."""

import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter

from ivnn_sysid.uncertainty.calibration import Calibration
from ivnn_sysid.uncertainty.error_process import Series, fit_error_process
from ivnn_sysid.uncertainty.scale import fit_scale
from ivnn_sysid.uncertainty.support import Support
from ivnn_sysid.uncertainty.transient import Transient
from ivnn_sysid.uncertainty.window import Window

NONE = np.zeros((0, 0))


def deviations(errors, leads):
    """Of the process fitted to `errors`, at each lead after a hundred measurements."""
    series = Series(errors[:, None], np.zeros(len(errors), int), np.arange(len(errors)))
    model = fit_error_process(
        series, Transient(NONE, np.zeros(0), NONE, NONE, NONE, np.zeros(0)), 1.0, 1.0
    ).model
    ages = np.arange(101)
    return np.sqrt(
        [model.filter(model.prior(1), np.zeros((101, 1)), ages < 100, ages, h)[1][-1] for h in leads]
    )


@pytest.mark.parametrize("rows", [2500, 20_000])
@pytest.mark.parametrize(
    "poles", [[0.0], [0.9], [-0.6], [0.9j, -0.9j], [0.8 + 0.5j, 0.8 - 0.5j, 0.1 + 0.9j, 0.1 - 0.9j]], ids=str
)
def test_the_forecast_variance_is_that_of_the_impulse_response(poles, rows):
    denominator, leads = np.poly(poles).real, np.array([1, 3, 10, 100])
    errors = lfilter([1], denominator, np.random.default_rng(0).normal(size=rows))
    exact = np.sqrt(np.cumsum(lfilter([1], denominator, np.eye(100)[0]) ** 2))[leads - 1]
    assert deviations(errors, leads) == pytest.approx(exact, rel=0.12)


@pytest.mark.parametrize("every", [1, 5])
def test_a_slow_disturbance_is_found_under_noise_and_across_gaps(every):
    noise, kicks = np.random.default_rng(0).normal(size=(2, 20_000))
    errors = np.where(np.arange(20_000) % every, np.nan, noise + lfilter([0.2], [1, -0.99], kicks))
    steady = max(np.roots([1, 1 - 0.99**2 - 0.04, -0.04]))  # Riccati's equation
    exact = np.sqrt(1 + np.array([steady, 0.04 / (1 - 0.99**2)]))
    assert deviations(errors, [1, 2000]) == pytest.approx(exact, rel=0.12)


def test_the_networks_width_follows_the_size_of_the_errors():
    rng = np.random.default_rng(0)
    windows = 300 + rng.uniform(-1, 1, (6000, 2))
    size = 0.2 + np.exp(-3 * (windows[:, :1] - 300) ** 2)
    errors = np.hstack([size, np.ones_like(size)]) * rng.normal(size=(6000, 2))
    network, held_out = fit_scale(windows, np.eye(2), errors, np.arange(6000) // 1200, np.zeros(6000, int))
    for widths in (network(windows).width, held_out):
        assert np.mean(np.abs(np.log(widths[:, 0] * size.mean() / size[:, 0]))) < 0.2
        assert np.abs(widths[:, 1] - 1).mean() < 0.05


@pytest.mark.parametrize(
    "law", [stats.norm(), stats.t(3), stats.expon(-1)], ids=["normal", "heavy", "skewed"]
)
@pytest.mark.parametrize("informative", [True, False])
def test_the_edges_are_the_quantiles_of_the_errors(law, informative):
    rng = np.random.default_rng(0)
    reach = rng.uniform(0.5, 2, (40_000, 1))
    size = reach if informative else np.ones_like(reach)
    fitted = Calibration.of(
        size * law.rvs(reach.shape, rng), np.array([reach, reach]), 0 * reach, np.zeros(1)
    )
    for coverage in (0.8, 0.95, 0.99):
        sides = fitted.quantiles(fitted.score(coverage))[:, 0] * [-1, 1]
        for where in (0.7, 1.8):
            exact = np.array(law.interval(coverage)) * (where if informative else 1)
            assert sides * (fitted.floor + fitted.gain * where) == pytest.approx(exact, rel=0.08)
    assert np.all(np.diff(fitted.sides, axis=1) > 0)


def test_few_independent_errors_widen_the_tails():
    errors, same = np.random.default_rng(0).normal(size=(3000, 1)), np.ones((2, 3000, 1))
    many, few = (
        Calibration.of(values / values.std(), same, 0 * errors, np.zeros(1))
        for values in (errors, np.repeat(errors[:10], 300, axis=0))
    )
    assert many.independent > 2000 > 30 > few.independent
    edges = [
        fitted.quantiles(fitted.score(0.95)).mean() * (fitted.floor + fitted.gain) for fitted in (many, few)
    ]
    assert edges[0] == pytest.approx(1.96, rel=0.05)
    assert edges[1] > 2.1


def test_the_support_measures_depth_in_trained_ranges():
    support = Support.of(np.r_[np.linspace(10, 12, 50), np.linspace(18, 20, 50)][:, None], np.array([[3.0]]))
    points = np.array([[11.0], [20.4], [22.5], [15.0], [-0.5]])
    depth, allowance = support.judge(points, points)
    assert depth == pytest.approx([0, 0, 0.2, 0.2, 1.0])
    assert allowance[:, 0] == pytest.approx(3 * depth * (1 + depth))
    assert support.judge(points[:1], points[1:2])[0] == pytest.approx([0.2])  # a box across the gap
    assert support.with_gaps_apart(1).judge(points, points)[1][2:4].ravel() == pytest.approx(
        [0.72, 0, 0, 0.24]
    )


def test_the_window_is_that_of_equation_24():
    window, signals = Window(2, np.array([True, False]), 1), np.arange(15.0).reshape(5, 3)
    history = signals[:2].copy()
    windows = window.slide(history, signals[2:, :2].copy(), signals[2:, 2:].copy())
    assert windows.tolist() == [
        [*signals[k - 2 : k + 1, :2].ravel(), *signals[k - 2 : k, 2]] for k in (2, 3, 4)
    ]
    np.testing.assert_array_equal(history, signals[3:])
    assert (windows[0] @ window.features).tolist() == [6, 4, 5, 3, 1.5, 1.5]  # the second input is a row late
