from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from ivnn_sysid import Band, Interval, IntervalNetworkRegressor, IntervalPredictor, NeuralNARX, Record
from ivnn_sysid.fuel_cell import MaxPowerPoint, PowerPredictor, efficiency_band, max_power_point, power_band


def band_round(center, radius):
    center = np.asarray(center, dtype=float)
    no = np.zeros(len(center), dtype=bool)
    return Band(center, center - radius, center + radius, no, no, 0.95, ("voltage",))


def test_the_bounds_contain_the_exact_products_and_quotients():
    rng = np.random.default_rng(0)
    voltage, current = band_round(rng.uniform(10, 30, 200), 0.3), rng.uniform(-5, 20, 200)
    flow = rng.uniform(1e-6, 1e-5, 200)
    power = power_band(voltage, current)
    efficiency = efficiency_band(power, flow)
    for row in range(200):
        watts = sorted(
            Fraction(edge[row]) * Fraction(current[row]) for edge in (voltage.lower, voltage.upper)
        )
        shares = [value / (Fraction(flow[row]) * 120_000_000) for value in watts]
        for band, (least, most) in ((power, watts), (efficiency, shares)):
            assert Fraction(band.lower[row]) <= least < most <= Fraction(band.upper[row])
            assert band.width[row] == pytest.approx(float(most - least))


def test_a_tolerance_on_the_current_a_column_and_a_missing_warmup_row():
    power = power_band(band_round([[np.nan], [20]], 1), Interval(9, 11))
    np.testing.assert_allclose(np.asarray(power)[..., 0], [[np.nan, np.nan], [171, 231]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda band: power_band(band, [1, 2, 3]), "each of 2 rows"),
        (lambda band: power_band(band, [1, np.nan]), "current is NaN or infinite at row 1"),
        (lambda band: power_band(replace(band, center=np.ones((2, 2))), 1), "only output"),
        (lambda band: efficiency_band(band, 1e-5), "on voltage"),
        (lambda band: efficiency_band(power_band(band, 1), [1e-5, 0]), "not above zero at row 1"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(band_round([20, 21], 1))


def test_the_range_of_the_maximum_matches_the_closed_form():
    currents = np.linspace(0, 20, 2001)
    peak = MaxPowerPoint.of(currents, band_round(20 - currents, 0.5))
    lower, upper = sorted(np.roots([-1, 20.5, -(19.5**2) / 4]))
    assert lower - 0.011 < peak.safe_current <= lower
    assert upper <= peak.upper < upper + 0.011
    assert peak.reached


def test_a_peak_between_two_currents_is_not_missed():
    currents = np.array([0, 6, 12, 18.0])
    assert MaxPowerPoint.of(currents, band_round(20 - currents, 0)).safe_current <= 10


@pytest.fixture(scope="module")
def short_of_the_peak():
    """A static cell with its maximum at 10 A, run up to 6 A."""
    rng = np.random.default_rng(0)
    X = rng.uniform([0, 1], [6, 2], (200, 2))
    record = Record(X, 20 - X[:, 0] + rng.normal(0, 0.05, 200), input_names=["current", "air"])
    return IntervalNetworkRegressor(hidden=2, random_state=0).fit(record), record


def test_it_says_when_the_data_never_reach_the_maximum(short_of_the_peak):
    model, train = short_of_the_peak
    with pytest.warns(UserWarning, match="largest trained current"):
        peak = max_power_point(model, {"air": 1.5})
    assert not peak.reached
    assert 5.5 < peak.safe_current <= peak.upper == pytest.approx(train.X[:, 0].max())
    with pytest.warns(UserWarning, match="outside the training data"):
        max_power_point(model, {"air": 5})


@pytest.mark.parametrize(
    ("point", "options", "message"),
    [
        ([0, 1.5], {"current": "I"}, "no input 'I'"),
        ([0, 1.5], {"hydrogen": 0}, "different inputs"),
        ([0, 0], {"hydrogen": "air"}, "feeds none"),
        ([0, np.nan], {}, "one finite value"),
        ({"Air": 1.5}, {}, "but needs"),
    ],
)
def test_a_bad_operating_point_is_refused(short_of_the_peak, point, options, message):
    model, _ = short_of_the_peak
    with pytest.raises(ValueError, match=message):
        max_power_point(model, point, **options)


def test_the_correction_on_power_holds_round_a_biased_model(lag_plant, lag_network):
    (u, y), (new_u, new_y) = lag_plant(1, 800), lag_plant(2, 2000)
    model = PowerPredictor(lag_network, current=0, hidden=3, random_state=0).fit(u, y + 0.5)
    band = model.predict_interval(new_u, y_init=new_y[:50] + 0.5)
    assert band.coverage(new_u * (new_y + 0.5)) > 0.88
    assert band.width.mean() < 0.4
    with pytest.raises(ValueError, match="unknown start"):
        model.predict_interval(new_u)


def test_a_model_that_never_settles_has_no_steady_power(integrator_predictor):
    with pytest.raises(ValueError, match="does not settle"):
        max_power_point(integrator_predictor, [0], current=0)
    with pytest.raises(ValueError, match="not fitted"):
        max_power_point(IntervalPredictor(), [0])
    with pytest.raises(TypeError, match="not NeuralNARX"):
        max_power_point(NeuralNARX(), [0])


def test_a_least_voltage_lowers_the_safe_current():
    currents = np.linspace(0, 16, 161)
    voltage = band_round(20 - currents, 0.5)  # its lower edge is 13.95 at 5.55 A
    free, limited = (MaxPowerPoint.of(currents, voltage, least) for least in (None, 13.95))
    assert (limited.safe_current, limited.safe_power) == pytest.approx((5.5, 5.5 * 14))
    assert limited.lower == free.lower == free.safe_current
    assert "least voltage" in str(limited)
    assert MaxPowerPoint.of(currents, voltage, 1.0).safe_current == free.safe_current
    with pytest.raises(ValueError, match="min_voltage=25"):
        MaxPowerPoint.of(currents, voltage, 25.0)
