"""scikit-learn regressors as static models."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, MultiTaskLasso, Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

from ivnn_sysid import IntervalNetworkRegressor, IntervalPredictor, NeuralNARX
from ivnn_sysid.adapters.estimators import accepts


def surface(seed, samples):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (samples, 3))
    return X, np.sin(2 * X[:, 0]) + 0.5 * X[:, 1] * X[:, 2] + 0.3 * rng.normal(size=samples)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("wrapped_on", [0, 1], ids=["own data", "new data"])
@pytest.mark.parametrize(
    "model",
    [
        RandomForestRegressor(20, random_state=0),
        MLPRegressor(hidden_layer_sizes=(60,), solver="lbfgs", alpha=1e-6, max_iter=400, random_state=0),
    ],
    ids=["forest", "MLP"],
)
def test_an_overfitted_model_keeps_its_centre_and_gets_a_band_for_new_data(model, wrapped_on):
    (X, y), (fresh_X, fresh_y) = surface(0, 300), surface(2, 3000)
    before = pickle.dumps(model.fit(X, y))
    assert np.std(y - model.predict(X)) < 0.6 * np.std(fresh_y - model.predict(fresh_X))
    band = IntervalPredictor(model, random_state=0).fit(*surface(wrapped_on, 300)).predict_interval(fresh_X)
    np.testing.assert_allclose(band.center, model.predict(fresh_X), rtol=0, atol=1e-12)
    assert 0.90 <= band.coverage(fresh_y) <= 0.995
    assert pickle.dumps(model) == before


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("fitted", [True, False])
def test_a_pipeline_that_picks_columns_by_name(fitted):
    X, y = surface(0, 150)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    model = make_pipeline(make_column_transformer((StandardScaler(), ["c", "a"])), Ridge())
    predictor = IntervalPredictor(model.fit(frame, y) if fitted else model).fit(frame, y)
    expected = model.fit(frame, y).predict(frame)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(predictor)).predict(frame), expected)
    np.testing.assert_allclose(predictor.model_.predict(frame), expected)
    np.testing.assert_allclose(IntervalPredictor(model).fit(X, y).predict(X), expected)
    with pytest.raises(ValueError, match=r"fitted on \['a', 'b', 'c'\]"):
        IntervalPredictor(model).fit(frame[["b", "a", "c"]], y)


@pytest.mark.parametrize("model", [SVR(), Ridge(), make_pipeline(StandardScaler(copy=False), SVR())])
def test_each_output_is_fitted_on_its_own_measurements(model):
    X, y = surface(0, 200)
    Y = np.c_[y, X[:, 1] - y]
    Y[::2, 0], Y[1::2, 1] = np.nan, np.nan
    center = IntervalPredictor(model).fit(X, Y).predict(X)
    for output, rows in enumerate([slice(1, None, 2), slice(0, None, 2)]):
        expected = model.fit(X[rows].copy(), Y[rows, output]).predict(X.copy())
        np.testing.assert_allclose(center[:, output], expected, atol=1e-9)


def test_a_regressor_that_needs_several_outputs():
    X, y = surface(0, 150)
    Y, model = np.c_[y, X[:, 0] + y], make_pipeline(StandardScaler(), MultiTaskLasso(0.01))
    np.testing.assert_allclose(IntervalPredictor(model).fit(X, Y).predict(X), model.fit(X, Y).predict(X))


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(StandardScaler(), RandomForestRegressor(3)),
        GridSearchCV(Ridge(), {"alpha": [1, 10, 30, 100]}, cv=KFold(2, shuffle=True)),
    ],
)
def test_random_state_reaches_an_estimator_that_has_none(model):
    (X, y), before = surface(0, 100), repr(model)
    first, again, other = (
        np.asarray(IntervalPredictor(model, cv=3, random_state=seed).fit(X, y).predict_interval(X))
        for seed in (0, 0, 1)
    )
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)
    assert repr(model) == before


def test_a_later_fit_of_the_users_model_does_not_move_the_band():
    X, y = surface(0, 100)
    model = Ridge().fit(X, y)
    predictor, expected = IntervalPredictor(model).fit(X, y), model.predict(X)
    model.fit(X, -y)
    np.testing.assert_allclose(predictor.predict(X), expected)


def test_a_frozen_last_step_does_not_hide_its_overfit():
    X, y = surface(0, 300)
    model = make_pipeline("passthrough", FrozenEstimator(DecisionTreeRegressor(random_state=0).fit(X, y)))
    fresh_X, fresh_y = surface(1, 2000)
    band = IntervalPredictor(model).fit(X, y).predict_interval(fresh_X)
    assert band.coverage(fresh_y) > 0.9
    assert band.width.mean() < 1.5 * 3.92 * np.std(fresh_y - band.center)


def test_our_static_network_is_a_regressor_too():
    X, y = surface(0, 100)
    model = IntervalNetworkRegressor(2, cv=None, solver="hull", random_state=0).fit(X, y)
    np.testing.assert_allclose(IntervalPredictor(model, cv=2).fit(X, y).predict(X), model.predict(X))


@pytest.mark.parametrize("model", [LogisticRegression(), StandardScaler(), Ridge, "ridge", NeuralNARX()])
def test_other_objects_are_not_accepted(model):
    assert not accepts(model)


def test_what_does_not_suit_the_data_is_refused():
    X, y = surface(0, 100)
    summing = make_pipeline(FunctionTransformer(np.cumsum, kw_args={"axis": 0}), Ridge())
    for predictor, inputs, message in [
        (IntervalPredictor(LinearRegression().fit(X[:, :2], y)), X, "fitted on 2 inputs, but X has 3"),
        (IntervalPredictor(LinearRegression().fit(X, X)), X, "predicts 3 outputs, but y has 1"),
        (IntervalPredictor(Ridge(), operating_point=(0, 0)), X, "operating_point"),
        (IntervalPredictor(Ridge()), None, "no inputs"),
        (IntervalPredictor(summing), X, "order of the rows"),
        (IntervalPredictor(make_pipeline(StandardScaler(), NeuralNARX(1, 0, 1))), X, "order of the rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            predictor.fit(inputs, y)
