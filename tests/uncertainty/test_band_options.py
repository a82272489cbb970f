"""coverage=1.0, cv=None, correct_center, and a model that came fitted."""

import pickle

import numpy as np
import pytest
from scipy.signal import lfilter
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from ivnn_sysid import IntervalPredictor, NeuralNARX, metrics


@pytest.mark.parametrize("cv", [5, None])
@pytest.mark.parametrize("kind", ["automatic", "unfitted", "fitted"])
def test_full_coverage_encloses_every_training_sample(lag_plant, lag_network, kind, cv):
    u, y = np.hstack([lag_plant(1, 180), lag_plant(2, 120)])
    y[[90, 250]] += [1.5, -0.7]
    y[40:45] = np.nan
    groups = np.arange(300) >= 180
    point_model = {"automatic": None, "unfitted": clone(lag_network), "fitted": lag_network}[kind]
    model = IntervalPredictor(point_model, coverage=1.0, cv=cv, random_state=0).fit(u, y, groups)
    for mode in ({"warmup": 0}, {"warmup": 1}, {"warmup": 30}, {"horizon": 1}, {"horizon": 7}):
        assert model.predict_interval(u, y=y, groups=groups, **mode).coverage(y) == 1
    assert model.predict_interval(u[180:], y_init=y[180:183]).coverage(y[180:]) == 1


def test_higher_rates_give_nested_bands(lag_predictor, lag_plant):
    u, y = lag_plant(1, 200)
    rates = (0.5, 0.8, 0.95, 0.99, 1.0)
    bands = [lag_predictor.predict_interval(u, y_init=y[:20], coverage=rate) for rate in rates]
    assert np.all(np.diff([band.lower[20:] for band in bands], axis=0) < 0)
    assert np.all(np.diff([band.upper[20:] for band in bands], axis=0) > 0)


def test_another_rate_needs_no_refit(lag_plant, lag_network):
    u, y = lag_plant(1, 300)
    usual, low = (IntervalPredictor(lag_network, coverage=c, random_state=0).fit(u, y) for c in (0.95, 0.8))
    np.testing.assert_array_equal(usual.predict_interval(u, coverage=0.8), low.predict_interval(u))


def test_training_errors_alone_leave_out_the_budget_on_each_side(lag_plant):
    u, y = lag_plant(0, 1000)
    model = IntervalPredictor(NeuralNARX([1], 1, 2), coverage=0.96, cv=None, random_state=0).fit(u, y)
    band = model.predict_interval(u, y_init=y[:50])
    assert [np.mean(y < band.lower), np.mean(y > band.upper)] == pytest.approx([0.02, 0.02], abs=0.008)


@pytest.mark.parametrize("warmup", [0, 1, 10, 100])
def test_the_centre_of_a_fitted_model_is_its_own_simulation(lag_plant, lag_network, warmup):
    u, y = lag_plant(1, 300)
    before = pickle.dumps(lag_network.simulator_.members[0].theta)
    model = IntervalPredictor(lag_network, random_state=0).fit(u, y)
    assert model.model_ is lag_network
    assert pickle.dumps(lag_network.simulator_.members[0].theta) == before
    band = model.predict_interval(u, y_init=y[:warmup])
    np.testing.assert_allclose(band.center, lag_network.predict(u, y_init=y[:warmup]), atol=1e-7)


def test_a_frozen_model_is_still_kept_after_clone(lag_plant, lag_network):
    model = clone(IntervalPredictor(FrozenEstimator(lag_network), cv=None))
    assert model.fit(*lag_plant(1, 300)).model_ is lag_network


def test_an_unfitted_model_is_copied(lag_plant):
    network, (u, y) = NeuralNARX([1], 1, 2), lag_plant(0, 300)
    model = IntervalPredictor(network, random_state=0).fit(u, y)
    assert vars(network) == vars(NeuralNARX([1], 1, 2))
    assert model.model_.score(*lag_plant(1, 300)) > 0.98


def test_the_bias_of_a_fitted_model_goes_into_an_uneven_band(lag_plant, lag_network):
    (u, y), (new_u, new_y) = lag_plant(1, 800), lag_plant(2, 1500)
    model = IntervalPredictor(lag_network, random_state=0).fit(u, y + 0.5)
    band = model.predict_interval(new_u, y_init=new_y[:20] + 0.5)
    assert band.coverage(new_y + 0.5) >= 0.9
    assert np.mean((band.lower + band.upper) / 2 - band.center) == pytest.approx(0.5, abs=0.1)
    assert band.width.mean() < 0.5  # an even band would need over 1


def test_the_band_holds_on_the_data_that_a_model_has_learnt_by_heart(lag_plant):
    u, y = lag_plant(0, 200)
    network = NeuralNARX(6, 6, 5, random_state=0).fit(u, y)
    new_u, new_y = lag_plant(1, 2000)
    model = IntervalPredictor(network, random_state=0).fit(u, y)
    assert model.predict_interval(new_u, y_init=new_y[:25]).coverage(new_y) >= 0.9


def test_the_correction_removes_what_a_fitted_model_leaves_out(lag_plant, lag_network):
    u, y = lag_plant(1, 2500)
    y += lfilter([0, 0.2], [1, -0.8], u**2)
    errors, widths = [], []
    for corrected in (False, True):
        model = IntervalPredictor(lag_network, correct_center=corrected, random_state=0)
        band = model.fit(u[:1000], y[:1000]).predict_interval(u[1000:], y_init=y[1000:1020])
        np.testing.assert_array_equal(model.predict(u[1000:], y_init=y[1000:1020]), band.center)
        assert band.coverage(y[1000:]) >= 0.9
        assert ("correction network" in model.summary()) == corrected
        errors.append(metrics.rmse(y[1000:], band.center))
        widths.append(band.width.mean())
    assert errors[1] < 0.4 * errors[0]
    # The band follows the error that repeats, whether or not the centre does.
    assert max(widths) < 0.7 * 3.92 * errors[0]
