"""Searches, pipelines, metadata routing and MAPIE's metrics round our estimators."""

import numpy as np
import pytest
import sklearn
from mapie.metrics import regression as mapie
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ivnn_sysid import IntervalNetworkRegressor, IntervalPredictor, metrics
from ivnn_sysid.estimators.regressor_narx import RegressorNARX
from ivnn_sysid.metrics import interval_scorer


def arx():
    return IntervalPredictor(RegressorNARX(LinearRegression(), [1], 1), cv=2, random_state=0)


def test_a_search_finds_that_feedback_is_needed(lag_plant):
    u, y = lag_plant(0, 450)
    u[400] = np.nan
    search = GridSearchCV(
        arx(), {"model__ylag": [0, 1]}, scoring=interval_scorer, cv=TimeSeriesSplit(2), error_score="raise"
    )
    assert search.fit(u, y).best_params_ == {"model__ylag": 1}
    assert search.best_estimator_.score(u, y) > 0.95
    assert interval_scorer(search, u, y) == interval_scorer(search.best_estimator_, u, y)


def test_a_search_tunes_the_static_network():
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (240, 1))
    y = np.cos(2 * X[:, 0]) + 0.05 * rng.normal(size=240)
    model = IntervalNetworkRegressor(cv=2, solver="hull", random_state=0)
    search = GridSearchCV(model, {"hidden": [1, 4]}, scoring=interval_scorer, cv=TimeSeriesSplit(2)).fit(X, y)
    assert search.best_params_ == {"hidden": 4}
    winkler = mapie.regression_mwi_score(y, np.asarray(search.best_estimator_.predict_interval(X)), 0.95)
    assert search.score(X, y) == pytest.approx(-winkler)


def test_the_scorer_needs_no_steady_state(integrator_plant, integrator_predictor):
    u, y = integrator_plant(1, 400)
    expected = integrator_predictor.predict_interval(u, y_init=y[:50]).score(y)
    assert interval_scorer(integrator_predictor, u, y) == pytest.approx(-expected)


@pytest.mark.parametrize("scoring", [interval_scorer, {"score": interval_scorer}, None])
def test_groups_are_routed_to_the_fit_and_the_score(lag_plant, scoring):
    u, y = np.hstack([lag_plant(seed, 100) for seed in range(4)])
    X, groups, split = u[:, None], np.repeat(np.arange(4), 100), [(np.arange(200), np.arange(200, 400))]
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(
            make_pipeline(StandardScaler(), arx()), {}, scoring=scoring, cv=split, refit=False,
            error_score="raise",
        ).fit(X, y, groups=groups)  # fmt: skip
    alone = arx().fit(X[:200], y[:200], groups[:200])
    expected = (interval_scorer if scoring else IntervalPredictor.score)(
        alone, X[200:], y[200:], groups[200:]
    )
    assert search.cv_results_["mean_test_score"][0] == pytest.approx(expected, rel=1e-6)


def test_groups_reach_every_fold_of_a_time_series_split(lag_plant):
    with sklearn.config_context(enable_metadata_routing=True):
        result = cross_validate(
            arx(), *lag_plant(0, 300), params={"groups": np.arange(300) // 60}, cv=TimeSeriesSplit(2),
            scoring=interval_scorer, return_estimator=True, error_score="raise",
        )  # fmt: skip
    assert "100 samples in 2 experiments" in result["estimator"][0].summary()
    assert "200 samples in 4 experiments" in result["estimator"][1].summary()


def test_the_way_from_a_pipeline_to_the_band(lag_plant):
    (u, y), (v, z) = lag_plant(0, 300), lag_plant(1, 200)
    pipeline = make_pipeline(StandardScaler(), arx()).fit(500 + 40 * u[:, None], y)
    band = pipeline[-1].predict_interval(pipeline[:-1].transform(500 + 40 * v[:, None]), y_init=z[:50])
    np.testing.assert_allclose(band, arx().fit(u, y).predict_interval(v, y_init=z[:50]), atol=1e-6)
    assert interval_scorer(pipeline, 500 + 40 * v[:, None], z) == pytest.approx(-band.score(z))


def test_mapie_reads_a_band(lag_plant, lag_predictor):
    u, y = lag_plant(1, 500)
    for band in (lag_predictor.predict_interval(u), lag_predictor.predict_interval(u, y_init=y[:50])):
        edges, measured = np.asarray(band)[~band.warmup], y[~band.warmup]
        assert mapie.regression_coverage_score(measured, edges)[0] == pytest.approx(band.coverage(y))
        assert mapie.regression_mwi_score(measured, edges, 0.95) == pytest.approx(band.score(y))


def test_a_model_with_no_band_is_refused():
    with pytest.raises(TypeError, match="Wrap it in IntervalPredictor"):
        metrics.interval_scorer(LinearRegression(), [[0.0]], [0.0])
