"""No silent nonsense: each error names its cause and its place."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from ivnn_sysid import IntervalPredictor, NeuralNARX, Record

X = np.column_stack([np.random.default_rng(0).uniform(-1, 1, 200), np.full(200, 7.0)])
Y = lfilter([0, 0.4], [1, -0.8], X[:, 0]) + np.random.default_rng(1).normal(0, 0.03, 200)
RECORD = Record(X, Y, 4.0, ["pump", "valve"], ["level"])


def changed(values, place, value):
    values = values.copy()
    values[place] = value
    return values


def quick(**settings):
    return IntervalPredictor(
        **{"model": NeuralNARX([1], 1, 1, feedback="linear"), "random_state": 0, **settings}
    )


@pytest.fixture(scope="module")
def fitted():
    return quick().fit(RECORD)


@pytest.mark.parametrize("method", ["predict", "predict_interval"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": changed(X, (17, 1), np.nan)}, "X has NaN at row 17, column 1 ('valve')"),
        ({"X": changed(X, (3, 0), np.inf)}, "X has inf at row 3, column 0 ('pump')"),
        ({"y_init": [0, np.inf]}, "y_init has inf at row 1, column 0 ('level')"),
        ({"y": Y}, "y needs warmup=n, for a free run from its first n rows, or horizon=k"),
        ({"y_init": Y}, "y_init has 200 rows and X has 200, so nothing is left to predict"),
        (
            {"X": changed(X, (30, 1), 8)},
            "column 1 ('valve') never moved from 7 in training, but is 8 at row 30",
        ),
        ({"X": X[:, 0]}, "X has 1 features, but IntervalPredictor is expecting 2"),
        ({"y_init": np.zeros((5, 2))}, "y_init has 2 features, but IntervalPredictor is expecting 1"),
        ({"X": pd.DataFrame(X, columns=["valve", "pump"])}, "['valve', 'pump'], but the model was fitted on"),
        ({"y_init": pd.Series(Y[:5], name="flow")}, "['flow'], but the model was fitted on ['level']"),
        ({"X": Record(X, Y, dt=2.0)}, "The sample time is 2, but the model was fitted at 4"),
        ({"X": None}, "X is None, but the model has 2 inputs"),
        ({"X": X[:0]}, "X has no rows"),
        ({"steps": 5}, "steps is for a forecast with X=None"),
        ({"horizon": 1}, "horizon needs the measured outputs y"),
        ({"y": Y, "horizon": 0}, "horizon must be a whole number of at least 1, not 0"),
        ({"y": Y, "horizon": 200}, "horizon is 200, but no experiment has over 200 rows"),
        ({"y": Y[:50], "warmup": 5}, "y has 50 rows and X has 200"),
        ({"y": Y, "warmup": 5, "horizon": 1}, "not both"),
        ({"y_init": Y[:5], "horizon": 1}, "does not go with y, warmup or horizon"),
        ({"y_init": Y[:5], "groups": np.arange(200) // 100}, "y_init starts one experiment"),
    ],
)
def test_a_wrong_prediction(fitted, method, arguments, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        getattr(fitted, method)(**{"X": X, **arguments})


def test_the_last_digit_of_a_resting_input_may_flicker(fitted):
    np.testing.assert_array_equal(
        fitted.predict_interval(changed(X, (30, 1), 7.001)), fitted.predict_interval(X)
    )


def test_a_run_that_diverges_names_the_step(lag_predictor):
    record = Record(changed(np.zeros(200), 130, 1e12), np.full(200, 10), allow_far=True)
    for method in (lag_predictor.predict, lag_predictor.predict_interval):
        with pytest.raises(ValueError, match="The run diverged at step 131:"):
            method(record, warmup=5, groups=np.arange(200) // 100)


def test_an_integrator_needs_a_start(integrator_predictor):
    with pytest.raises(ValueError, match="no steady state for the first input.*y_init"):
        integrator_predictor.predict_interval(np.zeros(50))


def test_a_series_needs_a_length():
    with pytest.raises(ValueError, match="needs steps=n"):
        NeuralNARX(0, 1, 1).fit(None, Y).predict(None, y_init=Y[:5])


@pytest.mark.parametrize(
    "model", [NeuralNARX([1], 12, 1), IntervalPredictor(NeuralNARX([1], 12, 1), coverage=0.5)]
)
@pytest.mark.parametrize("rows", [10, 30])
def test_the_samples_asked_for_by_the_lags_are_enough(model, rows):
    with pytest.raises(ValueError, match="Too few samples for lags up to 12") as error:
        model.fit(X[:rows], Y[:rows])
    needed = int(re.search(r"at least (\d+)", str(error.value))[1])
    model.fit(X[:needed], Y[:needed])


def test_too_few_samples_for_the_coverage(fitted):
    # The largest of n errors is passed with probability 1 / (n + 1), which must not exceed 2.5%.
    with pytest.raises(ValueError, match="Too few samples for coverage=0.95: it needs at least 39"):
        IntervalPredictor().fit(X[:30], Y[:30])
    with pytest.raises(ValueError, match="Too few samples for coverage=0.999: it needs at least 1,?999"):
        fitted.predict_interval(X, coverage=0.999)


def test_an_unfitted_predictor():
    model = IntervalPredictor()
    for call in (
        lambda: model.predict(X),
        lambda: model.predict_interval(X),
        lambda: model.score(X, Y),
        model.summary,
    ):
        with pytest.raises(NotFittedError, match="IntervalPredictor is not fitted yet. Call fit"):
            call()


@pytest.mark.parametrize(
    ("settings", "data", "message"),
    [
        ({"coverage": 95}, (X, Y), "coverage must be a share above 0 and at most 1"),
        ({"cv": 1}, (X, Y), "cv must be a whole number of at least 2"),
        ({"cv": 51}, (X, Y), "cv is past the limit of 50"),
        ({"verbose": "yes"}, (X, Y), "verbose must be 'auto', True or False"),
        ({"dt": 2.0}, (RECORD,), "dt is 2, but the record's sample time is 4"),
        ({"model": "narx"}, (X, Y), "model must be"),
        ({"operating_point": (0, 0)}, (X, Y), "operating_point is for a model of deviations"),
        ({"operating_point": (0, 0), "model": None}, (X, Y), "operating_point is for a model of deviations"),
        ({}, (X,), "Give y, or a Record"),
        ({}, (X[:, 1], Y), "No input ever moves"),
        ({}, (X, Y * np.nan), "y has only NaN in column 0"),
        ({}, (X, changed(Y, 9, np.inf)), "y has inf or a huge value at row 9, column 0"),
        ({}, (X[:20, 0], Y[:20]), "Too few samples"),
        ({}, (X[None, :, 0], Y[None]), "Time must run down the rows"),
    ],
)
def test_a_failed_fit_says_why_and_leaves_the_estimator_as_it_was(fitted, settings, data, message):
    fresh, used = clone(fitted), clone(fitted)
    vars(used).update(vars(fitted))
    for model in (fresh, used):
        before = dict(vars(model.set_params(**settings)))
        with pytest.raises((ValueError, TypeError), match=re.escape(message)):
            model.fit(*data)
        assert vars(model).keys() == before.keys()
        assert all(vars(model)[name] is value for name, value in before.items())


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (Record(X, Y, dt=2.0), "The sample time is 2, but the model was fitted at 4"),
        (Record(X[:, 0], Y), "expecting 2 features"),
        (Record(X, Y, output_names=["flow"]), "fitted on ['level']"),
    ],
)
def test_a_fitted_model_must_suit_the_data(fitted, record, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        IntervalPredictor(fitted.model_).fit(record)
