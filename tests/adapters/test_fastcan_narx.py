"""fastcan's NARX against its own simulation."""

import pickle

import numpy as np
import pytest
from fastcan.narx import NARX, make_narx
from sklearn.base import clone

from ivnn_sysid import IntervalPredictor

TWO_OUTPUTS = NARX(
    feat_ids=[[-1, 0], [-1, 1], [0, 0], [-1, 1], [0, 2], [-1, 0]],
    delay_ids=[[-1, 1], [-1, 1], [0, 2], [-1, 2], [1, 1], [-1, 1]],
    output_ids=[0, 0, 0, 1, 1, 1],
)


@pytest.mark.parametrize("coef_init", [None, "one_step_ahead"])
def test_a_fitted_model_is_kept_and_its_band_holds(lag_plant, coef_init):
    (u, y), (fresh_u, fresh_y) = lag_plant(0, 600), lag_plant(1, 2000)
    model = make_narx(u[:, None], y, 4, max_delay=2, poly_degree=2, verbose=0)
    before = pickle.dumps(model.fit(u[:, None], y, coef_init=coef_init))
    predictor, y_init = IntervalPredictor(model).fit(u, y), fresh_y[: model.max_delay_]
    band = pickle.loads(pickle.dumps(predictor)).predict_interval(fresh_u, y_init=y_init)
    np.testing.assert_allclose(band.center, model.predict(fresh_u[:, None], y_init), rtol=0, atol=1e-9)
    assert 0.9 <= band.coverage(fresh_y) <= 0.99
    assert pickle.dumps(model) == before


def test_several_outputs(lag_plant):
    u, y = lag_plant(0, 300)
    X, Y = u[:, None], np.c_[y, lag_plant(0, 300, sensor=0.2)[1] - 10]
    model = clone(TWO_OUTPUTS).fit(X, Y)
    center = IntervalPredictor(model).fit(X, Y).predict(X, y_init=Y[:2])
    np.testing.assert_allclose(center, model.predict(X, Y[:2]), rtol=0, atol=1e-9)
    with pytest.raises(ValueError, match="predicts 2 outputs, but y has 1"):
        IntervalPredictor(model).fit(X, y)


def test_a_series_with_no_input(lag_plant):
    y = lag_plant(0, 300)[1]
    model = NARX().fit(None, y)
    forecast = IntervalPredictor(model).fit(None, y).predict(None, y_init=y[:1], steps=20)
    np.testing.assert_allclose(forecast[-20:], model.predict(21, y[:1])[1:], rtol=0, atol=1e-9)


def test_an_unfitted_model_is_fitted_within_each_experiment(lag_plant):
    (u, y), groups = lag_plant(0, 300), np.repeat([0, 1, 2], 100)
    y[150] = np.nan
    model = NARX(feat_ids=[[0], [1]], delay_ids=[[1], [1]])
    fitted = IntervalPredictor(model).fit(u, y, groups).model_
    rows = np.setdiff1d(np.arange(300), [0, 100, 200, 150, 151])
    expected = np.linalg.lstsq(np.c_[u[rows - 1], y[rows - 1], np.ones(len(rows))], y[rows])[0]
    np.testing.assert_allclose(np.r_[fitted.coef_, fitted.intercept_], expected)
    assert not hasattr(model, "coef_")


@pytest.mark.parametrize("fitted", [True, False])
@pytest.mark.parametrize(("factor", "delay"), [(-1, -1), (0, 1)], ids=["alone", "in a product"])
def test_an_output_at_delay_zero_is_refused(lag_plant, fitted, factor, delay):
    u, y = lag_plant(0, 300)
    X, Y = u[:, None], np.c_[y, 2 * y]
    model = NARX(
        feat_ids=[[-1, 0], [-1, 1], [factor, 1]],
        delay_ids=[[-1, 1], [-1, 1], [delay, 0]],
        output_ids=[0, 0, 1],
    )
    with pytest.raises(ValueError, match="Term 2 of the NARX reads output 0 at delay 0"):
        IntervalPredictor(model.fit(X, Y) if fitted else model).fit(X, Y)
