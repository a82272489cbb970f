import numpy as np
import pytest
from scipy.signal import cont2discrete, lfilter

from ivnn_sysid import IntervalPredictor, StateSpaceModel
from ivnn_sysid.data.experiments import Experiments
from ivnn_sysid.identify.problem import Problem
from ivnn_sysid.identify.state_space import HIGH_ORDERS, LOW_ORDERS, Form, StateSpaces, search
from ivnn_sysid.identify.training import residuals

NOISE = 0.05


def structure(modes, inputs=1, seed=0):
    """The response of a simulated structure with 1% damping, which has order 2 * modes."""
    rng, frequencies = np.random.default_rng(seed), np.geomspace(0.3, 2.6, modes)
    filters = [cont2discrete(([w * w], [1, 0.02 * w, w * w]), 1.0)[:2] for w in frequencies]
    signs = rng.choice([-1, 1], (modes, inputs))
    return lambda U: sum(lfilter(b[0], a, U @ sign) for (b, a), sign in zip(filters, signs, strict=True)) / 25


def record(plant, rows, inputs=1, seed=1):
    rng = np.random.default_rng(seed)
    U = rng.normal(size=(rows, inputs))
    return U, plant(U) + NOISE * rng.normal(size=rows)


def test_the_automatic_band_on_sixteen_modes_is_about_as_narrow_as_the_noise():
    plant = structure(16)
    model = IntervalPredictor(random_state=0).fit(*record(plant, 3000))
    U, y = record(plant, 3000, seed=2)
    band = model.predict_interval(U, y_init=y[:50])
    assert np.sqrt(np.mean((band.center - y)[50:] ** 2)) < 1.2 * NOISE
    assert band.coverage(y) > 0.93
    assert band.width[50:].mean() < 1.3 * 3.92 * NOISE


@pytest.mark.parametrize(("modes", "inputs"), [(6, 1), (22, 1), (10, 2)])
def test_a_state_space_model_finds_all_the_modes(modes, inputs):
    plant = structure(modes, inputs)
    model = StateSpaceModel(hidden=0).fit(*record(plant, 2000, inputs))
    U, _ = record(plant, 2000, inputs, seed=2)
    assert 2 * modes <= model.order_ <= 2.5 * modes
    assert np.std((model.predict(U) - plant(U))[1000:]) < 0.5 * NOISE


def test_a_slow_disturbance_does_not_hide_the_modes():
    plant = structure(10)
    U, y = record(plant, 3000)
    drift = 0.003 * np.random.default_rng(3).normal(size=len(y)).cumsum()
    model = StateSpaceModel(hidden=0).fit(U, y + drift)
    assert np.std((model.predict(U) - plant(U))[1000:]) < 2 * NOISE


def test_the_modal_fit_is_exact_on_experiments_that_start_in_motion_and_have_gaps():
    U = np.random.default_rng(0).normal(size=(2000, 2))
    lag = lfilter([0, 0.1], [1, -0.9], U[:, 0])
    Y = np.column_stack([structure(6, 2, seed)(U) + lag + seed for seed in (0, 1)])[500:]
    Y[200:230, 0] = np.nan
    problem = Problem.of(Experiments(U[500:], Y, np.array([0, 700, 1500]), None))
    # Each mode is driven in two independent ways, so it takes up to four states.
    spaces = StateSpaces(problem, np.array([1, 1]), (0,))
    fit = spaces.build(Form(26))
    assert np.nanmax(np.abs(residuals(problem, fit))) < 1e-4


def test_a_chain_of_delays_is_fitted_though_it_has_no_modal_form():
    rng = np.random.default_rng(0)
    u = rng.normal(size=1500)
    y = lfilter([0, *0.9 ** np.arange(13) * rng.choice([-1, 1], 13)], [1], u)
    model = StateSpaceModel(hidden=0).fit(u[:1000], y[:1000])
    assert np.abs(model.predict(u) - y)[1000:].max() < 1e-3


@pytest.mark.parametrize("true", [1, 12, 20])
def test_a_dead_time_is_shortened_to_the_first_lag_that_acts(true):
    U, y = record(structure(10), 2000)
    data = Experiments(U[true - 1 :], y[: len(y) - true + 1, None], np.array([0, len(y) - true + 1]), None)
    assert StateSpaces(Problem.of(data), np.array([20]), (0,)).delays == [true]


def orders_trained(true_order):
    """By a search in which every order under the true one is equally bad."""

    def error(order):
        return 1.0 if order < true_order else 0.1

    errors = search(lambda _: True, lambda form: error(form.order), error, LOW_ORDERS, HIGH_ORDERS, (0,))
    return [form.order for form in errors]


def test_the_search_goes_past_a_plateau_only_where_the_long_autoregression_does_better():
    assert orders_trained(1) == [1, 2, 3, 4]
    assert orders_trained(8) == [1, 2, 3, 4, 6, 8]
    assert orders_trained(36) == [1, 2, 3, 4, 6, 8, 36, 26]
