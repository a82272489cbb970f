import copy

import numpy as np
import pytest
from scipy.signal import lfilter

from ivnn_sysid import IntervalPredictor, NeuralNARX, datasets


def assert_quantiles_are_the_band(model, X, **start):
    runs, band = model.sample(X, n=2000, random_state=0, **start), model.predict_interval(X, **start)
    assert runs.shape == (2000, *band.center.shape)
    np.testing.assert_array_equal(runs[7][band.warmup], band.center[band.warmup])
    rows = band.warmup.sum() + np.array([0, 9, 199])
    misses = np.quantile(runs[:, rows], [0.025, 0.975], axis=0) - [band.lower[rows], band.upper[rows]]
    assert np.all(np.abs(misses) < 0.1 * band.width[rows])


@pytest.mark.parametrize("given", [0, 1, 30])
def test_the_quantiles_of_the_runs_are_the_band(lag_predictor, lag_plant, given):
    u, y = lag_plant(1, 240)
    assert_quantiles_are_the_band(lag_predictor, u, y_init=y[:given])


def test_they_are_also_for_other_plants_and_after_an_update(
    integrator_predictor, integrator_plant, lag_predictor, lag_plant
):
    u, y = integrator_plant(1, 240)
    assert_quantiles_are_the_band(integrator_predictor, u, y_init=y[:20])
    train, test = datasets.make_two_tanks(random_state=0)
    assert_quantiles_are_the_band(IntervalPredictor(random_state=0).fit(train), test[:260], warmup=50)
    u, y = lag_plant(1, 400)
    assert_quantiles_are_the_band(copy.copy(lag_predictor).update(u, y + 0.3), u, y_init=y[:20] + 0.3)
    assert_quantiles_are_the_band(
        IntervalPredictor(NeuralNARX([1], 1, 1), cv=None).fit(u, y), u, y_init=y[:20]
    )


def test_the_runs_are_correlated_in_time_and_across_outputs_as_the_errors_are(held_levels):
    rng = np.random.default_rng(0)
    u, kicks = held_levels(rng, 3000), rng.multivariate_normal([0, 0], [[1, -0.8], [-0.8, 1]], 3000)
    Y = lfilter([0, 0.5], [1, -0.5], u)[:, None] * [1, 2] + lfilter([0.02], [1, -0.9], kicks, axis=0)
    model = IntervalPredictor(random_state=0).fit(u, Y)
    runs = model.sample(u[:150], y_init=Y[:20], n=3000, random_state=0)
    correlation = np.corrcoef([runs[:, 140, 0], runs[:, 145, 0], runs[:, 140, 1]])[0]
    assert correlation[1:] == pytest.approx([0.9**5, -0.8], abs=0.15)


def test_the_seed_fixes_the_runs_and_each_experiment_has_its_own_start(lag_predictor, lag_plant):
    u, y = lag_plant(1, 60)
    arguments = {"y": y, "warmup": 5, "groups": np.arange(60) // 30, "n": 4}
    first, again, other = (lag_predictor.sample(u, random_state=seed, **arguments) for seed in (0, 0, 1))
    np.testing.assert_array_equal(first, again)
    np.testing.assert_array_equal((first == other).all(axis=0), np.arange(60) % 30 < 5)
    for n, message in [(0, "n must be"), (10**8, "past the limit")]:
        with pytest.raises(ValueError, match=message):
            lag_predictor.sample(u, n=n)


def test_every_result_keeps_to_the_output_limits(lag_plant):
    (u, y), (new_u, new_y) = lag_plant(0, 600), lag_plant(1, 200)
    y, new_y = np.minimum(y, 10.8), np.minimum(new_y, 10.8)
    free, model = (IntervalPredictor(output_limits=c, random_state=0).fit(u, y) for c in (None, (None, 10.8)))
    wide, band = (each.predict_interval(new_u, y_init=new_y[:20]) for each in (free, model))
    assert wide.upper.max() > 10.8
    np.testing.assert_array_equal(band, np.minimum(wide, 10.8))
    np.testing.assert_array_equal(model.predict(new_u, y_init=new_y[:20]), band.center)
    assert model.sample(new_u, y_init=new_y[:20]).max() == 10.8
    stream = model.stream(np.ones(20), np.full(20, 10.8))
    assert model.to_control().output(0, stream.state, [1.0])[2] == stream.step(1.0).upper[0] == 10.8


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        (5, "must be"),
        ((12, 8), "must be"),
        ((0, [20, 30]), "must be"),
        ((np.nan, 20), "must be"),
        ((0, 10), "lies outside"),
    ],
)
def test_limits_that_cannot_hold_are_refused(lag_plant, limits, message):
    with pytest.raises(ValueError, match=message):
        IntervalPredictor(output_limits=limits).fit(*lag_plant(0, 100))
