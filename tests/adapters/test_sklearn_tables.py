"""What a user's scikit-learn model sees of a DataFrame and its groups, against that model's own fit."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LassoCV, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, LeaveOneGroupOut, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from ivnn_sysid import IntervalPredictor, Record, RegressorNARX, load

GROUPS = np.repeat(np.arange(5), 60)


def table(seed, rows=300):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {"flow": rng.normal(size=rows), "gear": rng.integers(4, size=rows), "on": rng.random(rows) < 0.5}
    )
    return X, (X.flow + np.array([0, 3, -1, 2])[X.gear] + X.on + 0.1 * rng.normal(size=rows)).to_numpy()


def by_dtype():
    columns = make_column_transformer(
        (OneHotEncoder(), make_column_selector(dtype_include=["int64", "bool"])),
        (StandardScaler(), make_column_selector(dtype_include="float64")),
    )
    return make_pipeline(columns, Ridge(1e-3))


def assert_wraps(predictor, model):
    X, y = table(1, 2000)
    band = predictor.predict_interval(X)
    np.testing.assert_allclose(band.center, model.predict(X), atol=1e-10)
    assert 0.9 < band.coverage(y) < 0.99
    assert np.mean(band.upper - band.lower) < 1.4 * 3.92 * np.std(y - model.predict(X))


@pytest.mark.parametrize("fitted", [False, True])
@pytest.mark.parametrize("as_record", [False, True])
def test_a_selector_picks_the_columns_that_it_picks_alone(fitted, as_record, tmp_path):
    X, y = table(0)
    alone = by_dtype().fit(X, y)
    model, data = alone if fitted else by_dtype(), [Record(X, y)[:300]] if as_record else [X, y]
    predictor = IntervalPredictor(model, random_state=0).fit(*data)
    assert_wraps(predictor, alone)
    predictor.save(tmp_path / "model.ivnn")
    assert_wraps(load(tmp_path / "model.ivnn", model=model), alone)


def test_copies_of_a_fitted_selector_keep_its_columns_on_floats():
    X, y = table(0)
    model = by_dtype().fit(X, y)
    assert_wraps(IntervalPredictor(model, random_state=0).fit(X.astype(float), y), model)


def test_a_fraction_in_an_integer_column_is_not_rounded():
    X, y = table(0)
    model, between = Ridge().fit(X, y), X.assign(gear=X.gear + 0.5, on=0.25)
    np.testing.assert_allclose(IntervalPredictor(model).fit(X, y).predict(between), model.predict(between))


class Strict(RegressorMixin, BaseEstimator):
    def __init__(self, dtypes):
        self.dtypes = dtypes

    def fit(self, X, y):
        self.ridge_ = Ridge().fit(self.checked(X), y)
        return self

    def predict(self, X):
        return self.ridge_.predict(self.checked(X))

    def checked(self, X):
        assert repr(X.dtypes.tolist()) == self.dtypes
        return X.astype(float)


@pytest.mark.parametrize(
    "dtypes",
    [
        {"flow": "float32", "gear": "uint8"},
        {"flow": "Float64", "gear": "Int32", "on": "boolean"},
        {"gear": pd.CategoricalDtype([3, 2, 1, 0, 9], ordered=True), "on": "category"},
        {"gear": object, "on": "bool[pyarrow]"},
    ],
)
def test_every_call_has_the_dtypes_that_were_given(dtypes):
    X, y = table(0)
    X = X.assign(on=np.arange(len(X)) % 2 == 0).astype(dtypes)  # whose median is neither value
    model = Strict(repr(X.dtypes.tolist()))
    band = IntervalPredictor(model).fit(X, y).predict_interval(X)
    np.testing.assert_allclose(band.center, model.fit(X, y).predict(X))


def test_numbers_as_text_are_refused():
    X, y = table(0)
    with pytest.raises(ValueError, match="'gear' of X holds text"):
        IntervalPredictor(by_dtype()).fit(X.astype({"gear": str}), y)


def search(cv):
    return GridSearchCV(by_dtype(), {"ridge__alpha": [1e3, 1e-3]}, cv=cv)


@pytest.mark.parametrize(
    "make",
    [
        lambda X, y: search(GroupKFold(5)).fit(X, y, groups=GROUPS),
        lambda X, y: search(LeaveOneGroupOut()).fit(X, y, groups=GROUPS),
        lambda X, y: search(GroupKFold(5).split(X, y, GROUPS)).fit(X, y),
        lambda X, y: search(PredefinedSplit(GROUPS)).fit(X, y),
        lambda X, y: make_pipeline(search(GroupKFold(3))).fit(X, y, gridsearchcv__groups=GROUPS),
        lambda X, y: make_pipeline(FrozenEstimator(search(GroupKFold(3)).fit(X, y, groups=GROUPS))),
        lambda X, y: make_pipeline(by_dtype()[0], LassoCV(cv=list(PredefinedSplit(GROUPS).split()))).fit(
            X, y
        ),
    ],
)
def test_a_fitted_model_whose_splits_belong_to_its_own_rows(make):
    X, y = table(0)
    model = make(X, y)
    before = repr(model)
    assert_wraps(IntervalPredictor(model, random_state=0).fit(X, y), model)
    assert repr(model) == before


def test_an_unfitted_search_splits_by_experiment():
    (X, y), model = table(0), search(GroupKFold(5))
    predictor = IntervalPredictor(model, random_state=0).fit(X, y, groups=GROUPS)
    alone = clone(model).fit(X, y, groups=GROUPS)
    assert_wraps(predictor, alone)
    np.testing.assert_allclose(*(m.cv_results_["mean_test_score"] for m in (predictor.model_, alone)))


def test_a_narx_search_splits_by_experiment(lag_plant):
    inner = GridSearchCV(Ridge(), {"alpha": [1e3, 1e-3]}, cv=GroupKFold(5))
    model = RegressorNARX(inner, [1], 1).fit(*lag_plant(0, 300), groups=GROUPS)
    np.testing.assert_allclose(model.estimator_.best_estimator_.coef_, [0.4, 0.8], atol=0.03)


@pytest.mark.parametrize(
    ("cv", "message"), [(GroupKFold(3), "needs groups"), (PredefinedSplit(GROUPS), "lists row numbers")]
)
def test_an_unfitted_search_that_cannot_split_is_refused(cv, message):
    with pytest.raises(ValueError, match=message):
        IntervalPredictor(search(cv)).fit(*table(0))
