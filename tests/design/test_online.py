import copy
import pickle

import numpy as np
import pandas as pd
import pytest

from ivnn_sysid import IntervalPredictor, NeuralNARX, Record


@pytest.fixture(scope="module", params=["automatic", "kept"])
def model(request, lag_predictor, lag_network, lag_plant):
    if request.param == "automatic":
        return lag_predictor
    return IntervalPredictor(lag_network, cv=3, random_state=0).fit(*lag_plant(1, 500))


def assert_same(bands, whole, first):
    for name in ("center", "lower", "upper", "extrapolated"):
        streamed = np.concatenate([getattr(band, name) for band in bands])
        np.testing.assert_allclose(streamed, getattr(whole, name)[first:], rtol=0, atol=1e-9)


def chunks(first, stop):
    cuts = np.unique(np.r_[first, stop, np.random.default_rng(0).integers(first, stop, 25), first + 1])
    return map(slice, cuts[:-1], cuts[1:])


@pytest.mark.parametrize("given", [0, 1, 7, 50, 90])
def test_with_no_measurement_it_is_the_free_run(model, lag_plant, given):
    u, y = lag_plant(5, 300)
    u[200:230] += 2
    stream = model.stream(u[:given], y[:given]) if given else model.stream()
    bands = [stream.step(u[rows]) for rows in chunks(given, 300)]
    assert_same(bands, model.predict_interval(u, y_init=y[:given]), given)


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("given", [1, 7, 50, 90])
def test_with_measurements_it_is_one_step_ahead(model, lag_plant, given, gaps):
    u, y = lag_plant(5, 300)
    if gaps:
        y[[20, 21, 49, 95, *range(150, 190)]] = np.nan
    whole = model.predict_interval(u, y=y, horizon=1)
    stream = model.stream(u[:given], y[:given])
    assert_same([stream.step(u[rows], y[rows]) for rows in chunks(given, 300)], whole, given)
    stream = model.stream(u[:given], y[:given])
    singly = [stream.step(a, None if np.isnan(b) else b) for a, b in zip(u[given:], y[given:], strict=True)]
    assert_same(singly, whole, given)


@pytest.fixture(scope="module")
def updated(lag_predictor, lag_plant):
    u, y = lag_plant(4, 300)
    return copy.copy(lag_predictor).update(u, y + 0.3)


@pytest.mark.parametrize("adapt", [False, True])
@pytest.mark.parametrize("coverage", [0.95, 1.0])
@pytest.mark.parametrize("measured", [0, 10])
def test_after_an_update_no_measurement_is_the_same_as_nan(updated, lag_plant, measured, coverage, adapt):
    model, (u, y) = copy.copy(updated).set_params(coverage=coverage), lag_plant(5, 90)
    streams = [model.stream(u[:50], y[:50], adapt=adapt) for _ in range(2)]
    for t in range(50, 90):
        given = (y[t], y[t]) if t < 50 + measured else (None, np.nan)
        left_out, as_nan = (stream.step(u[t], value) for stream, value in zip(streams, given, strict=True))
        np.testing.assert_array_equal([left_out.lower, left_out.upper], [as_nan.lower, as_nan.upper])


def test_after_an_update_a_stream_is_still_the_free_run_or_one_step_ahead(updated, lag_plant):
    u, y = lag_plant(5, 120)
    free = updated.stream(u[:50], y[:50]).step(u[50:], np.full(70, np.nan))
    assert_same([free], updated.predict_interval(u, y_init=y[:50]), 50)
    y[70:100], stream = np.nan, updated.stream(u[:50], y[:50])
    bands = [stream.step(u[50:70], y[50:70]), stream.step(u[70:100]), stream.step(u[100:], y[100:])]
    assert_same(bands, updated.predict_interval(u, y=y, horizon=1), 50)


def test_with_full_coverage_a_gap_gets_the_margin_of_a_free_run(updated, lag_plant):
    u, y = lag_plant(5, 120)
    stream = copy.copy(updated).set_params(coverage=1.0).stream(u[:50], y[:50])
    stream.step(u[50:60], y[50:60])
    planned, stepped = stream.forecast(u[60:]), stream.step(u[60:])
    assert (stepped.lower[1:] <= planned.lower[1:]).all()
    assert (stepped.upper[1:] >= planned.upper[1:]).all()
    assert stepped.width.mean() < 1.2 * planned.width.mean()


def test_forecast_is_rolling_prediction_and_leaves_the_stream_alone(model, lag_plant):
    u, y = lag_plant(5, 120)
    ahead, stream = model.predict_interval(u, y=y, horizon=6), model.stream()
    for t in range(114):
        stream.step(u[t], y[t])
        before = stream.state
        band = stream.forecast(u[t + 1 : t + 7])
        assert (band.lower[-1], band.upper[-1]) == pytest.approx(
            (ahead.lower[t + 6], ahead.upper[t + 6]), abs=1e-9
        )
        np.testing.assert_array_equal(stream.state, before)


def test_it_says_when_a_measurement_leaves_the_band(lag_predictor, lag_plant):
    u, y = lag_plant(5, 600)
    stream, flags = lag_predictor.stream(Record(u[:50], y[:50])), []
    for t in range(50, 600):
        band = stream.step(u[t], y[t])
        flags.append(stream.outside)
        assert stream.outside == (not band.contains(y[t])[0])
    assert 0.01 < np.mean(flags) < 0.1
    stream.step(u[-1], y[-1] - 1)
    assert stream.outside
    stream.step(u[-1])
    assert not stream.outside


def test_a_refused_sample_changes_nothing_and_a_stream_pickles(lag_predictor, lag_plant):
    u, y = lag_plant(5, 80)
    stream = lag_predictor.stream(u[:60], y[:60])
    stream.step(u[60], y[60])
    twin = pickle.loads(pickle.dumps(stream))
    for bad, message in [((np.nan,), "u has NaN"), ((0.0, np.inf), "y has inf"), ((u[:3], y[:2]), "3 rows")]:
        with pytest.raises(ValueError, match=message):
            stream.step(*bad)
    for each in (stream, twin):
        each.step(u[61], y[61])
    np.testing.assert_array_equal(stream.state, twin.state)
    with pytest.raises(ValueError, match="same samples"):
        lag_predictor.stream(u[:5], y[:4])


def test_several_named_signals(lag_plant):
    (a, p), (b, q) = lag_plant(0, 400), lag_plant(1, 400)
    X, y = pd.DataFrame({"a": a, "b": b, "still": 3.0}), pd.DataFrame({"p": p, "q": p + q})
    model = IntervalPredictor(NeuralNARX(1, 1, 3), cv=2, random_state=0).fit(X, y)
    stream = model.stream(X[:5], y[:5])
    bands = [stream.step(X.iloc[t], y.to_numpy()[t]) for t in range(5, 70)]
    assert_same(bands, model.predict_interval(X[:70], y=y[:70], horizon=1), 5)
    with pytest.raises(ValueError, match="never moved"):
        stream.step(np.array([0.0, 0.0, 4.0]))
    with pytest.raises(ValueError, match="columns"):
        stream.step(X.iloc[0][["b", "a", "still"]])


def test_a_series_with_no_input(lag_plant):
    y = lag_plant(0, 400)[1]
    model = IntervalPredictor(random_state=0).fit(None, y)
    whole, stream = model.predict_interval(None, y_init=y[:30], steps=5), model.stream(y_init=y[:30])
    assert_same([stream.forecast(steps=5)], whole, 30)
    assert_same([stream.step() for _ in range(5)], whole, 30)
