import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from ivnn_sysid.estimators.interval_regressor import IntervalNetworkRegressor
from ivnn_sysid.interval import Interval


def plant(rng, rows, gain=1.0, noise=0.03):
    X = rng.uniform(-2, 2, (rows, 1))
    return X, gain * (2 + np.sin(X[:, 0])) + rng.normal(0, noise, rows)


def fitted(rng, **options):
    return IntervalNetworkRegressor(3, random_state=0, **options).fit(*plant(rng, 400))


def interval_score(lower, upper, y):
    return np.mean(upper - lower + 40 * (np.maximum(lower - y, 0) + np.maximum(y - upper, 0)))


@pytest.mark.parametrize(("drift", "refit"), [(0.2, False), (-0.2, False), (0.2, True)])
def test_a_drifting_gain_is_followed(drift, refit):
    rng = np.random.default_rng(0)
    model, (X, y) = fitted(rng), plant(rng, 2000, 1 + np.linspace(0, drift, 2000))
    stale, edges = model.predict_interval(X[1000:]), []
    for rows in np.split(np.arange(2000), 40):
        band = model.predict_interval(X[rows])
        edges.append([band.lower, band.upper])
        model.update(X[rows], y[rows], refit=bool(refit and rows[0] % 250 == 0))
    lower, upper, y = *np.hstack(edges[20:]), y[1000:]
    # A refit counts the drift as error, and the steering may narrow a band only so far.
    assert 0.90 <= np.mean((lower <= y) & (y <= upper)) <= (1 if refit else 0.99)
    assert np.mean(upper - lower) < 0.5  # it holds the centre, which is 0.3 off on average
    assert interval_score(lower, upper, y) <= 0.5 * interval_score(stale.lower, stale.upper, y)
    assert_array_equal(model.predict(X[1000:]), stale.center)


def test_the_band_narrows_again_in_bounded_memory():
    rng = np.random.default_rng(0)
    model, (X, y) = fitted(rng), plant(rng, 3000)
    noisy = model.update(*plant(rng, 2000, noise=0.15)).predict_interval(X).width.mean()
    size = len(pickle.dumps(model))
    band = model.update(*plant(rng, 4000)).predict_interval(X)
    assert noisy == pytest.approx(3.92 * 0.15, rel=0.25)
    assert band.width.mean() == pytest.approx(3.92 * 0.03, rel=0.25)
    assert band.coverage(y) > 0.9
    assert len(pickle.dumps(model)) < 1.01 * size


@pytest.mark.parametrize("cv", [None, 5])
@pytest.mark.parametrize("refit", [False, True])
def test_full_coverage_encloses_old_and_new_samples(cv, refit):
    rng = np.random.default_rng(0)
    batches = [plant(rng, 200, gain) for gain in (1.0, 1.2, 0.9, 1.0)]
    model = IntervalNetworkRegressor(3, coverage=1.0, cv=cv, random_state=0).fit(*batches[0])
    for X, y in batches[1:]:
        model.update(X, y, refit=refit)
    for X, y in batches:
        assert model.predict_interval(X).contains(y).all()
        if refit:
            assert model.interval_network_(X - model.input_offset_)[:, 0].contains(y).all()
    if refit:  # A change of gain needs less width where the output is small, which B1 alone cannot give.
        low, high = model.predict_interval([[-1.5], [1.5]]).width
        assert low < 0.7 * high


@pytest.mark.parametrize("noise", [0.005, 0.2])
def test_an_updated_box_contains_the_bands_of_its_points(noise):
    rng = np.random.default_rng(0)
    model, corner = fitted(rng).update(*plant(rng, 600, 1.1, noise)), rng.uniform(-3, 3, (200, 1))
    outer = model.predict_interval(Interval(corner, corner + 0.1))
    for share in np.linspace(0, 0.1, 6):
        inner = model.predict_interval(corner + share)
        assert (outer.contains(inner.lower) & outer.contains(inner.upper)).all()


@pytest.mark.parametrize("refit", [False, True])
def test_missing_constant_and_wrong_outputs(refit):
    X, y = plant(np.random.default_rng(0), 100)
    Y = pd.DataFrame({"volts": y, "valve": 0.0})
    model = IntervalNetworkRegressor(3, random_state=0).fit(X, Y)
    before = model.predict_interval(X)
    for wrong, message in [(y, "1 column, but"), (Y[["valve", "volts"]], "has the outputs")]:
        with pytest.raises(ValueError, match=message):
            model.update(X, wrong, refit=refit)
    assert_array_equal(model.update(X, Y * np.nan, refit=refit).predict_interval(X), before)
    model.update(X[:1], [[np.nan, 0.0]], refit=refit).update(X, Y + 0.1, refit=refit)
    assert np.isfinite(model.predict_interval(X).width).all()
