import numpy as np
import pytest
from scipy.signal import lfilter

from ivnn_sysid import NeuralNARX, metrics
from ivnn_sysid.systems.structure import lags_by_channel

U = np.random.default_rng(0).uniform(-2, 2, 700)


def nonlinear_feedback(u):
    y = np.zeros(len(u))
    for k in range(1, len(u)):
        y[k] = 1.2 * np.tanh(0.7 * y[k - 1] + 0.5 * u[k - 1]) + 0.3
    return y


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (NeuralNARX([1], 1, 3), nonlinear_feedback(U)),
        (NeuralNARX([1], 2, 3, feedback="linear"), lfilter([0, 0.3], [1, -1.2, 0.5], np.tanh(2 * U))),
        (NeuralNARX(2, 0, 3), np.tanh(lfilter([0.5, 0.8, -0.4], [1], U))),
        (NeuralNARX(0, 0, 4), np.sin(U)),
    ],
    ids=["eq. 20", "eq. 21", "NFIR", "static"],
)
def test_each_form_learns_a_plant_of_its_kind(model, y):
    model.set_params(random_state=0).fit(U[:400], y[:400])
    assert metrics.nmse(y[400:], model.predict(U[400:], y_init=y[400:410])) < 0.05


@pytest.mark.parametrize(("ylag", "feedback"), [(2, "nonlinear"), (2, "linear"), (0, "nonlinear")])
def test_the_fitted_weights_obey_the_papers_equations(lag_plant, ylag, feedback):
    u, y = lag_plant(0, 200)
    model = NeuralNARX(1, ylag, 3, feedback=feedback, random_state=0).fit(u, y)
    (recursion,) = model.simulator_.members
    (output_layer,), hidden_layer = recursion.structure.split(recursion.theta)
    predicted = model.predict(u, y_init=y[:5])
    q, z = (u - u.mean()) / u.std(), (predicted - y.mean()) / y.std()
    for k in range(7, 200):
        inputs, outputs = [q[k], q[k - 1]], z[k - 1 : k - 1 - ylag : -1]
        seen = np.r_[inputs, outputs if feedback == "nonlinear" else [], 1]
        linear = output_layer[3:5] @ outputs if feedback == "linear" else 0
        assert z[k] == pytest.approx(
            output_layer[0] + output_layer[-3:] @ np.tanh(hidden_layer @ seen) + linear
        )


def test_closed_loop_training_is_not_biased_by_sensor_noise(lag_plant):
    model = NeuralNARX([1], 1, 2, random_state=0).fit(*lag_plant(0, 1000, process=0, sensor=0.5))
    u, y = lag_plant(1, 500, process=0, sensor=0)
    # One-step least squares finds a pole near 0.55, and is off by 0.2.
    assert metrics.rmse(y, model.predict(u, y_init=y[:20])) < 0.08


@pytest.mark.parametrize(("seed", "samples"), [(0, 200), (1, 400), (2, 400)])
def test_the_default_network_does_not_learn_the_noise(lag_plant, seed, samples):
    model = NeuralNARX(random_state=seed).fit(*lag_plant(seed, samples))
    assert model.score(*lag_plant(99, 1000)) > 0.97


def test_the_score_is_r2_of_the_free_run(lag_network, lag_plant):
    u, y = lag_plant(1, 400)
    y[200] = np.nan
    errors = (y - lag_network.predict(u, y_init=y[:50]))[50:]
    assert lag_network.score(u, y) == pytest.approx(1 - np.nanmean(errors**2) / np.nanvar(y[50:]))


def test_a_point_model_uses_measurements_in_rolling_prediction(lag_network, lag_plant):
    u, y = lag_plant(1, 1000)
    rolling, free = lag_network.predict(u, y=y, horizon=1), lag_network.predict(u, y=y, warmup=20)
    assert metrics.rmse(y, rolling) < 0.9 * metrics.rmse(y, free)


@pytest.mark.parametrize(
    ("given", "first", "expected"),
    [
        (2, 0, [[0, 1, 2]] * 2),
        (2, 1, [[1, 2]] * 2),
        (0, 1, [[], []]),
        ([5, 2, 2], 0, [[2, 5]] * 2),
        (np.array([3]), 1, [[3], [3]]),
        ([[1], [0, 4]], 0, [[1], [0, 4]]),
        ([[], range(2)], 0, [[], [0, 1]]),
    ],
)
def test_the_ways_to_give_lags(given, first, expected):
    assert [list(lags) for lags in lags_by_channel(given, 2, "lag", first)] == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"xlag": -1}, "xlag must be a whole number of at least 0"),
        ({"xlag": 1.5}, "xlag must be a whole number"),
        ({"ylag": [0, 1]}, "Each lag in ylag must be a whole number of at least 1"),
        ({"xlag": [[1], [2]]}, "one list of lags for each of the 1 columns"),
        ({"xlag": 10**9}, "past the limit of 2000"),
        ({"xlag": [], "ylag": 0}, "nothing to predict from"),
        ({"hidden": 0}, "hidden must be a whole number of at least 1"),
        ({"hidden": 500}, "past the limit of 3,000"),
        ({"feedback": "none"}, "feedback must be 'nonlinear' or 'linear'"),
    ],
)
def test_wrong_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        NeuralNARX(**settings).fit(U, np.sin(U))
