import control
import numpy as np
import pytest
from scipy.signal import lfilter

from ivnn_sysid import IntervalPredictor, StateSpaceModel
from ivnn_sysid.data.experiments import Experiments
from ivnn_sysid.identify.subspace import Subspace

POLES = np.array([0.95 * np.exp(0.3j), 0.9 * np.exp(1.1j), 0.92 * np.exp(2j)])
DENOMINATOR = np.poly([*POLES, *POLES.conj()])


def resonant(rows, noise, seed=0):
    """Two outputs that share three lightly damped modes. Each has a variance of 1 before the noise."""
    rng = np.random.default_rng(seed)
    u = rng.normal(size=rows)
    y = np.column_stack([lfilter(zeros, DENOMINATOR, u) for zeros in ([0, 1, 0.5], [0, 0.3, -1, 0.4])])
    y /= y.std(axis=0)
    return u, y, y + noise * rng.normal(size=y.shape)


def test_the_subspace_estimate_has_the_plants_poles():
    u, _, y = resonant(3000, 0.01)
    subspace = Subspace.of(Experiments(u[:, None], y, np.array([0, len(u)]), None), np.array([1]), 40)
    found = np.linalg.eigvals(subspace.matrices(6)[0][2:, 2:])
    assert np.abs(found[:, None] - POLES).min(axis=0).max() < 0.01


def test_the_order_is_found_and_no_network_is_added_to_a_linear_plant():
    u, clean, y = resonant(1600, 0.05)
    model = StateSpaceModel(random_state=0).fit(u[:1200], y[:1200])
    assert (model.order_, model.hidden_) == (6, 0)
    assert np.std((model.predict(u[1200:], y_init=y[1200:1250]) - clean[1200:])[50:]) < 0.02


def test_a_network_follows_a_saturation_between_two_filters():
    rng = np.random.default_rng(1)
    u = rng.normal(size=1600)
    clean = lfilter([0.4], [1, -0.6], np.tanh(2 * lfilter([0, 0.5], [1, -1.2, 0.6], u)))
    y = clean + 0.01 * rng.normal(size=len(u))
    linear, network = (
        np.std(
            StateSpaceModel(3, hidden, random_state=0).fit(u[:1200], y[:1200]).predict(u)[1200:]
            - clean[1200:]
        )
        for hidden in (0, 8)
    )
    assert network < 0.3 * linear


def test_curves_on_both_sides_of_a_resonance_are_found_from_a_short_log():
    rng = np.random.default_rng(2)
    u = rng.uniform(-1, 1, 300).repeat(4)
    inner = lfilter([0, 0.1, 0.08], np.convolve([1, -1.7, 0.9], [1, -0.9, 0.8]), np.tanh(2 * u))
    clean = np.expm1(0.5 * inner)
    y = clean + 0.01 * rng.normal(size=len(u))
    model = StateSpaceModel(4, 8, random_state=0).fit(u[:600], y[:600])
    assert np.std(model.predict(u)[600:] - clean[600:]) < 0.02  # the output's deviation is about 0.5


def test_the_export_runs_as_the_model_does():
    u, _, y = resonant(600, 0.05)
    model = IntervalPredictor(StateSpaceModel(6, 0), cv=2, random_state=0).fit(u, y)
    system, start = model.to_control(dt=1), model.stream(u[:50], y[:50]).state
    outputs = control.input_output_response(system, np.arange(30), u[50:80], start).outputs
    np.testing.assert_allclose(outputs[::3].T, model.predict(u[:80], y_init=y[:50])[50:], atol=1e-8)


def test_the_automatic_band_on_shared_modes_is_about_as_narrow_as_the_noise():
    u, _, y = resonant(2500, 0.05, seed=2)
    model = IntervalPredictor(random_state=0).fit(u[:1000], y[:1000])
    band = model.predict_interval(u[1000:], y_init=y[1000:1050])
    assert band.coverage(y[1000:]) > 0.92
    assert band.width[50:].mean() < 1.3 * 3.92 * 0.05


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"order": "high"}, "whole number"), ({"order": 0}, "order"), ({"order": 20, "hidden": 8}, "too few")],
)
def test_impossible_settings_are_refused(settings, cause):
    u, _, y = resonant(120, 0.05)
    with pytest.raises(ValueError, match=cause):
        StateSpaceModel(**settings).fit(u, y)
