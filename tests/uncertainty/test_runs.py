"""Alignment, starts and causality, through the estimators."""

import numpy as np
import pytest

from ivnn_sysid import IntervalPredictor
from ivnn_sysid.uncertainty import runs


@pytest.fixture
def data(lag_plant):
    return lag_plant(1, 160)


@pytest.mark.parametrize("warmup", [1, 2, 30, 159])
def test_the_first_rows_repeat_the_given_outputs(lag_predictor, data, warmup):
    u, y = data
    band = lag_predictor.predict_interval(u, y_init=y[:warmup])
    np.testing.assert_array_equal(band.warmup, np.arange(160) < warmup)
    for values in (band.center, band.lower, band.upper):
        np.testing.assert_array_equal(values[:warmup], y[:warmup])
    assert np.all(band.width[warmup:] > 0)
    assert np.abs(band.center - y).max() < 0.25
    np.testing.assert_array_equal(lag_predictor.predict(u, y_init=y[:warmup]), band.center)
    np.testing.assert_array_equal(lag_predictor.predict_interval(u, y=y, warmup=warmup), band)


def test_a_step_shows_one_row_after_the_input(lag_predictor):
    rows = np.arange(40)
    exact = 10 + 2 * 0.8 * (1 - 0.8 ** np.maximum(rows - 10, 0))
    assert lag_predictor.predict(0.8 * (rows >= 10)) == pytest.approx(exact, abs=0.06)


@pytest.mark.parametrize("estimator", ["lag_predictor", "lag_network"])
@pytest.mark.parametrize("y_init", [None, [], [np.nan] * 3])
def test_with_no_outputs_a_run_starts_at_the_steady_state(request, estimator, y_init):
    center = request.getfixturevalue(estimator).predict(np.full(30, 0.5), y_init=y_init)
    assert center == pytest.approx([11] * 30, abs=0.06)
    assert np.ptp(center) < 1e-6


def test_the_band_allows_for_an_unknown_start(lag_predictor, data):
    band = lag_predictor.predict_interval(data[0])
    assert not band.warmup.any()
    assert band.width[0] > 3 * band.width[100:].mean()


@pytest.mark.parametrize("estimator", ["lag_predictor", "integrator_predictor"])
@pytest.mark.parametrize("gap", [3, 80])
def test_a_warmup_that_ends_in_a_gap_starts_at_its_last_measurement(request, estimator, data, gap):
    model, (u, y) = request.getfixturevalue(estimator), data
    band = model.predict_interval(u, y_init=np.r_[y[:10], [np.nan] * gap])
    expected = model.predict_interval(u, y_init=y[:10])
    assert band.warmup.sum() == 10 + gap
    np.testing.assert_allclose(np.asarray(band)[10 + gap :], np.asarray(expected)[10 + gap :], atol=1e-9)


def test_an_output_that_is_measured_only_early_in_the_warmup_starts_from_there(integrator_plant):
    u, level = integrator_plant(0, 600)
    Y = np.column_stack([level, u + 0.03 * np.random.default_rng(1).normal(size=600)])
    model = IntervalPredictor(random_state=0).fit(u[:400], Y[:400])
    y_init = Y[400:520].copy()
    y_init[10:, 0] = np.nan
    late, early = (model.predict_interval(u[400:], y_init=given) for given in (y_init, y_init[:10]))
    assert late.center[120:, 0] == pytest.approx(early.center[120:, 0], abs=0.05)
    assert late.width[120:, 0] == pytest.approx(early.width[120:, 0], rel=0.1)


@pytest.mark.parametrize("horizon", [1, 4, 70])
@pytest.mark.parametrize("row", [0, 3, 49, 50, 75])
def test_a_measurement_acts_from_exactly_one_horizon_later(lag_predictor, data, horizon, row):
    u, y = data
    changed = y + (np.arange(160) >= row)
    before, after = (
        np.asarray(lag_predictor.predict_interval(u, y=v, horizon=horizon)) for v in (y, changed)
    )
    np.testing.assert_array_equal(before[horizon : row + horizon], after[horizon : row + horizon])
    assert horizon == 70 or np.all(before[row + horizon] != after[row + horizon])


@pytest.mark.parametrize("horizon", [1, 6])
@pytest.mark.parametrize("stop", [8, 50, 51, 56, 57, 100])
def test_later_rows_change_no_rolling_prediction(lag_predictor, data, horizon, stop):
    u, y = data
    y[[0, 1, 20, 48, 49, 70, 71]] = np.nan
    whole = lag_predictor.predict_interval(u, y=y, horizon=horizon)
    part = lag_predictor.predict_interval(u[:stop], y=y[:stop], horizon=horizon)
    np.testing.assert_array_equal(whole.warmup, np.arange(160) < horizon)
    np.testing.assert_allclose(np.asarray(part)[horizon:], np.asarray(whole)[horizon:stop], atol=1e-9)


@pytest.mark.parametrize("first", [40, 160])
def test_rolling_prediction_runs_free_until_the_first_measurement(lag_predictor, data, first):
    u, y = data
    y[:first] = np.nan
    band = lag_predictor.predict_interval(u, y=y, horizon=2)
    free = lag_predictor.predict_interval(u)
    np.testing.assert_allclose(np.asarray(band)[2 : first + 2], np.asarray(free)[2 : first + 2], atol=1e-9)


def test_an_integrator_waits_for_its_first_measurement(integrator_predictor, integrator_plant):
    u, y = integrator_plant(1, 100)
    y[:40] = np.nan
    band = integrator_predictor.predict_interval(u, y=y, horizon=2)
    np.testing.assert_array_equal(band.warmup, np.arange(100) < 42)
    with pytest.raises(ValueError, match="no steady state"):
        integrator_predictor.predict_interval(u[:40], y=y[:40], horizon=2)


def test_the_band_widens_through_a_gap_in_the_measurements(integrator_predictor, integrator_plant):
    u, y = integrator_plant(0, 300)
    y[100:200] = np.nan
    width = integrator_predictor.predict_interval(u, y=y, horizon=1).width
    assert 3 * width[100] < width[199] < 2 * 3.92 * 0.02 * np.sqrt(100)
    assert width[230] < 0.4 * width[199]


@pytest.mark.parametrize("kept", [slice(0, None, 2), slice(0, None, 7)])
def test_rolling_prediction_holds_with_sparse_measurements(lag_predictor, lag_plant, kept):
    u, y = lag_plant(1, 2000)
    sparse = np.full(2000, np.nan)
    sparse[kept] = y[kept]
    band = lag_predictor.predict_interval(u, y=sparse, horizon=1)
    assert band.coverage(y) >= 0.9
    assert band.width[50:].mean() < 1.2 * 3.92 * np.hypot(0.05, 0.03)  # the free run's


@pytest.mark.parametrize("mode", [{"warmup": 5}, {"horizon": 3}])
def test_each_experiment_is_predicted_alone(lag_predictor, data, mode):
    u, y = data
    band = lag_predictor.predict_interval(u, y=y, groups=np.repeat(["a", "b", "a"], [70, 2, 88]), **mode)
    for rows in (slice(0, 70), slice(72, 160)):
        alone = lag_predictor.predict_interval(u[rows], y=y[rows], **mode)
        np.testing.assert_array_equal(np.asarray(band)[rows], alone)
    assert band.warmup[70:72].all()
    np.testing.assert_array_equal(band.center[70:72], y[70:72])


@pytest.mark.parametrize("estimator", ["lag_predictor", "integrator_predictor"])
@pytest.mark.parametrize("mode", [{"warmup": 30}, {"horizon": 1}, {"horizon": 5}, {"horizon": 20}])
def test_results_do_not_depend_on_the_piece_size(request, monkeypatch, estimator, data, mode):
    model, (u, y) = request.getfixturevalue(estimator), data
    y[15:30] = y[80:95] = np.nan
    whole = model.predict_interval(u, y=y, **mode)
    monkeypatch.setattr(runs, "PIECE", 7)
    pieces = model.predict_interval(u, y=y, **mode)
    np.testing.assert_allclose(pieces, whole, atol=1e-9)
    np.testing.assert_array_equal(pieces.extrapolated, whole.extrapolated)
