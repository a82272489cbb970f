import pickle

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesRegressor, GradientBoostingRegressor, RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

from ivnn_sysid import IntervalPredictor
from ivnn_sysid.estimators.regressor_narx import RegressorNARX
from ivnn_sysid.systems.trees import trees_of


@pytest.mark.parametrize(
    "estimator",
    [
        SVR(),
        DecisionTreeRegressor(),
        GradientBoostingRegressor(n_estimators=10, loss="huber"),
        make_pipeline(StandardScaler(), RandomForestRegressor(4)),
    ],
)
def test_the_free_run_is_the_regressor_fed_its_own_predictions(lag_plant, estimator):
    model = RegressorNARX(estimator, [0, 2], 2, random_state=0).fit(*lag_plant(0, 150))
    u, y = lag_plant(1, 40)
    center = IntervalPredictor(model, cv=None).fit(*lag_plant(0, 150)).predict(u, y_init=y[:2])
    for t in range(2, 40):
        y[t] = model.estimator_.predict([[u[t], u[t - 2], y[t - 1], y[t - 2]]])[0]
    np.testing.assert_allclose(center, y, rtol=0, atol=1e-9)


def test_compiled_trees_take_the_same_side_at_a_threshold():
    X, Y = np.random.default_rng(0).normal(size=(2, 80, 2))
    forest = ExtraTreesRegressor(3, random_state=0).fit(X, Y)
    rows = np.vstack([np.repeat(forest.estimators_[0].tree_.threshold[:, None], 2, axis=1), [np.nan, 0]])
    np.testing.assert_allclose(trees_of(forest)(rows), forest.predict(rows), rtol=0, atol=1e-12)


def test_no_training_row_crosses_a_gap_or_a_join(lag_plant):
    (u, y), (v, z) = lag_plant(0, 60, 0, 0), lag_plant(1, 60, 0, 0)
    y[30] = np.nan
    model = RegressorNARX(LinearRegression(), [1], 1).fit(np.r_[u, v], np.r_[y, z], np.repeat([0, 1], 60))
    np.testing.assert_allclose([*model.estimator_.coef_, model.estimator_.intercept_], [0.4, 0.8, 2])


def test_a_forest_gets_a_band_that_holds_in_free_run(lag_plant):
    model = RegressorNARX(RandomForestRegressor(10), [1, 2], 2)
    predictor = pickle.loads(pickle.dumps(IntervalPredictor(model, random_state=0).fit(*lag_plant(0, 600))))
    u, y = lag_plant(1, 2000)
    assert 0.9 <= predictor.predict_interval(u, y_init=y[:20]).coverage(y) <= 0.995
    assert "RandomForestRegressor, input lags 1 to 2, output lags 1 to 2" in predictor.summary()


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (RegressorNARX(LogisticRegression(), 1, 1), TypeError, "must be a scikit-learn regressor"),
        (RegressorNARX(Ridge, 1, 1), TypeError, "must be a scikit-learn regressor"),
        (RegressorNARX(Ridge(), [], 0), ValueError, "nothing to predict from"),
        (RegressorNARX(Ridge(), 1, 1), ValueError, "Only 0 rows"),
        (RegressorNARX(FrozenEstimator(Ridge().fit([[0], [1]], [0, 1])), 0, 0), ValueError, "be refitted"),
    ],
)
def test_errors(lag_plant, model, error, message):
    u, y = lag_plant(0, 100)
    y[1::2] = np.nan
    with pytest.raises(error, match=message):
        model.fit(u, y)
