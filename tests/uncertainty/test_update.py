import copy
import pickle

import control
import numpy as np
import pytest
from scipy.signal import lfilter

from ivnn_sysid import IntervalPredictor, Record, metrics
from ivnn_sysid.uncertainty.band_model import Setting

CHUNK = 50


@pytest.fixture(scope="module")
def changing_plant(held_levels):
    """`lag_plant`, with a gain and a sensor noise that follow the given arrays."""

    def simulate(seed, gain, sensor=0.03):
        rng = np.random.default_rng(seed)
        u = held_levels(rng, len(gain))
        y = 10 + lfilter([0, 0.4], [1, -0.8], gain * u) + lfilter([0.03], [1, -0.8], rng.normal(size=len(u)))
        return u, y + sensor * rng.normal(size=len(u))

    return simulate


def follow(model, u, y, update, warmup=10, **options):
    """Predict each chunk in free run from the samples before it, and then show it to the model."""
    model, edges = copy.copy(model), np.full((2, len(u)), np.nan)
    for first in range(CHUNK, len(u), CHUNK):
        rows = slice(first, first + CHUNK)
        band = model.predict_interval(u[first - warmup : rows.stop], y_init=y[first - warmup : first])
        edges[:, rows] = band.lower[warmup:], band.upper[warmup:]
        if update:
            model.update(u[rows], y[rows], **options)
    return edges


@pytest.mark.parametrize("seed", range(3))
def test_a_drifting_gain_is_followed(lag_predictor, changing_plant, seed):
    u, y = changing_plant(seed, np.linspace(1, 1.2, 2000))
    fixed, adapted = (follow(lag_predictor, u, y, update)[:, 1000:] for update in (False, True))
    assert 0.90 <= metrics.coverage(y[1000:], *adapted) <= 0.99
    assert metrics.interval_score(y[1000:], *adapted, 0.95) <= 0.5 * metrics.interval_score(
        y[1000:], *fixed, 0.95
    )


def test_the_band_widens_and_narrows_again(lag_predictor, changing_plant):
    noisy = (np.arange(3000) // 500 == 1) | (np.arange(3000) // 500 == 2)
    u, y = changing_plant(0, np.ones(3000), np.where(noisy, 0.25, 0.03))
    lower, upper = follow(lag_predictor, u, y, update=True)
    before, during, after = (np.mean((upper - lower)[rows]) for rows in np.s_[100:500, 1000:1500, 2600:])
    assert metrics.coverage(y[1000:1500], lower[1000:1500], upper[1000:1500]) > 0.9
    assert during > 3 * before
    assert after < 1.3 * before


def test_full_coverage_encloses_old_and_new_samples(lag_predictor, lag_plant, changing_plant):
    model, experiments = copy.copy(lag_predictor).set_params(coverage=1.0), [lag_plant(0, 800)]
    for seed, gain, rows, refit in [(1, 1.6, 300, False), (2, 0.5, 2500, True), (3, 1.0, 2100, False)]:
        experiments.append(changing_plant(seed, np.full(rows, gain)))
        model.update(*experiments[-1], refit=refit)
    for u, y in experiments:
        for mode in ({"warmup": 3}, {"warmup": 70}, {"horizon": 1}):
            assert model.predict_interval(u, y=y, **mode).coverage(y) == 1


def test_refit_adds_the_data_once_and_keeps_the_centre(lag_predictor, lag_plant, changing_plant):
    u, y = changing_plant(1, np.ones(1500), 0.2)
    model = copy.copy(lag_predictor).update(u, y, refit=True)
    assert "2,300 samples" in model.summary()
    np.testing.assert_array_equal(model.predict(u, y_init=y[:5]), lag_predictor.predict(u, y_init=y[:5]))
    u, y = changing_plant(2, np.ones(1500), 0.2)
    assert 0.92 < model.predict_interval(u, y=y, warmup=20).coverage(y) < 0.98
    assert "2,400 samples" in model.update(u[:100], y[:100], refit=True).summary()


def test_a_stream_and_an_export_take_the_update_along(lag_predictor, changing_plant):
    u, y = changing_plant(1, np.full(400, 1.3))
    model = pickle.loads(pickle.dumps(copy.copy(lag_predictor).update(Record(u[:300], y[:300]))))
    band, stream = model.predict_interval(u[300:], y_init=y[300:320]), model.stream(u[300:320], y[300:320])
    later = changing_plant(2, np.full(1000, 1.3))
    before, after = (
        m.predict_interval(later[0], y_init=later[1][:20]).coverage(later[1]) for m in (lag_predictor, model)
    )
    assert after > 0.85 > 0.6 > before
    exported = control.input_output_response(model.to_control(), np.arange(80), u[320:], stream.state)
    for upper in (exported.outputs[2], stream.forecast(u[320:]).upper, stream.step(u[320:]).upper):
        np.testing.assert_allclose(upper, band.upper[20:], rtol=0, atol=1e-9)


def test_an_adapting_stream_holds_one_step_and_many_steps_ahead(lag_predictor, changing_plant):
    u, y = changing_plant(0, np.linspace(1, 1.3, 3020), np.linspace(0.03, 0.08, 3020))
    held, sizes = {}, []
    for adapt in (False, True):
        stream, hits = lag_predictor.stream(u[:20], y[:20], adapt=adapt), []
        for t in range(20, 3000):
            ahead = stream.forecast(u[t : t + 15]).contains(y[t : t + 15])[-1]
            stream.step(u[t], y[t])
            hits.append((not stream.outside, ahead))
            if adapt and t % 1000 == 500:
                sizes.append(len(pickle.dumps(stream)))
        held[adapt] = np.mean(hits[1500:], axis=0)
    assert np.all(held[False] < 0.8)
    assert np.all((held[True] > 0.9) & (held[True] < 0.99))
    assert sizes[-1] < 1.02 * sizes[0]


def test_a_refused_update_changes_nothing(lag_predictor, lag_plant):
    (u, y), model = lag_plant(1, 100), copy.copy(lag_predictor)
    for arguments, message in [
        ((u[:1], y[:1]), "stream"),
        ((u, y[:-1]), "same samples"),
        ((u,), "outputs"),
        ((np.c_[u, u], y), "features"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.update(*arguments)
    assert model.band_model_ is lag_predictor.band_model_
    with pytest.raises(ValueError, match="not fitted"):
        IntervalPredictor().update(u, y)


def test_a_sensor_outage_is_steered_as_a_free_run(lag_predictor, lag_plant):
    (u, y), (new_u, new_y) = lag_plant(1, 600), lag_plant(2, 400)
    model = copy.copy(lag_predictor).update(u, y + 0.5)
    gappy = np.where(np.arange(400) < 100, new_y + 0.5, np.nan)
    assert model.predict_interval(new_u, y=gappy, horizon=1).contains(new_y + 0.5)[100:].mean() > 0.9
    assert model.stream().step(new_u, gappy).contains(new_y + 0.5)[100:].mean() > 0.9
    assert "Updates steer" in model.summary()


def test_full_coverage_encloses_a_short_update_at_a_long_horizon(lag_predictor, lag_plant):
    u, y = lag_plant(1, 60)
    y[[20, 55]] += [-3, 3]
    model = copy.copy(lag_predictor).set_params(coverage=1.0).update(u, y)
    for horizon in (30, 35, 59):
        assert model.predict_interval(u, y=y, horizon=horizon).coverage(y) == 1


def test_rows_with_no_measurement_check_no_lead_time(lag_predictor, lag_plant):
    u, y = lag_plant(1, 300)
    y[100:] = np.nan
    assert (
        copy.copy(lag_predictor).update(u, y).band_model_.steering(Setting(20, None, 0.95)).longest_lead == 80
    )


def test_a_refit_takes_every_experiment_of_its_call(lag_predictor, lag_plant):
    model = copy.copy(lag_predictor).update(*lag_plant(1, 2400), np.arange(2400) // 200, refit=True)
    assert "3,200 samples" in model.summary()
