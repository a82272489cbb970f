"""Linear systems as arithmetic leaves them, against python-control's run of the system that was meant."""

import copy
import pickle

import control
import numpy as np
import pytest
from scipy.signal import dlsim, lfilter
from sklearn.frozen import FrozenEstimator

from ivnn_sysid import IntervalPredictor
from ivnn_sysid.adapters.control_realisation import discrete_matrices

DT = 0.1
U = np.r_[np.zeros(10), np.random.default_rng(0).normal(size=59).repeat(10)]
s = control.tf("s")
LOOPS = {
    "unstable": 3 / (s - 1),
    "two unstable poles": 30 * (s + 1) / ((s - 1) * (s - 2)),
    "repeated": 8 * (s + 1) / (s - 1) ** 2,
    "growing oscillation": 5 * (s + 1) / (s**2 - 0.4 * s + 4),
    "integrator": 2 / (s * (s + 1)),
    "double integrator": 10 * (s + 0.5) / (s**2 * (s + 5)),
    "PI and a fast lag": (4 + 2 / s) / ((s - 0.7) * (0.01 * s + 1)),
}


def response(system):
    return control.forced_response(system if system.dt else control.c2d(system, DT), U=U).outputs


def realised(system):
    return dlsim((*discrete_matrices(system, None if system.dt else DT), 1), U)[1][:, 0]


def assert_center(system, expected):
    y = expected + 0.01 * np.random.default_rng(1).normal(size=len(U))
    np.testing.assert_allclose(realised(system), expected, atol=1e-7)
    # The search for the steady state that a run starts from has a tolerance of its own.
    np.testing.assert_allclose(IntervalPredictor(system, dt=DT).fit(U, y).predict(U), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        (control.tf([2], [1e-17, 1, 2]), control.tf([2], [1, 2])),
        (control.tf([2], [-1e-17, 1, 2]), control.tf([2], [1, 2])),
        (control.tf([2], [1e-16, -3e-16, 1, 2]), control.tf([2], [1, 2])),
        (control.tf([1e-17, 1, 1], [1, 2]), control.tf([1, 1], [1, 2])),
        (control.tf([1, 1], [1e-17, 1, 2]), control.tf([1, 1], [1, 2])),
        (control.tf([0.3], [1e-17, 1, -0.7], DT), control.tf([0.3], [1, -0.7], DT)),
        (control.ss(control.tf([2], [1e-17, 1, 2])), control.tf([2], [1, 2])),
    ],
)
def test_a_leading_coefficient_of_rounding_size(given, meant):
    assert_center(given, response(meant))


@pytest.mark.parametrize("lag", 10.0 ** np.arange(-3, -14, -2))
@pytest.mark.parametrize("form", [control.tf, control.ss])
def test_a_stiff_system_equals_its_partial_fractions(lag, form):
    def held(time):
        return lfilter([0, -np.expm1(-DT / time)], [1, -np.exp(-DT / time)], U)

    expected = (5 * held(5) - lag * held(lag)) / (5 - lag)
    np.testing.assert_allclose(realised(form(1 / ((5 * s + 1) * (lag * s + 1)))), expected, atol=1e-11)


def test_small_coefficients_that_matter_are_kept():
    fast = control.tf([1], [1e-18, 1e-9, 1])
    found = dlsim((*discrete_matrices(fast, 1e-9 * DT), 1), U)[1][:, 0]
    np.testing.assert_allclose(found, response(control.tf([1], [1, 1, 1])), atol=1e-10)


@pytest.mark.parametrize("name", LOOPS)
@pytest.mark.parametrize("discrete", [False, True])
def test_a_loop_closed_by_division_equals_feedback(name, discrete):
    L = control.c2d(LOOPS[name], DT / 2) if discrete else LOOPS[name]
    L = control.tf(L.num, L.den, DT) if discrete else L
    assert_center(L / (1 + L), response(control.feedback(L)))


@pytest.mark.parametrize("name", list(LOOPS)[:4])
def test_a_state_space_loop_closed_by_division(name):
    L = control.ss(LOOPS[name])
    assert_center(L / (1 + L), response(control.feedback(L)))


def test_a_true_integrator_outlasts_the_cancelled_one():
    L = LOOPS["integrator"]
    np.testing.assert_allclose(realised(L / (1 + L) / s), response(control.feedback(L) / s), atol=1e-9)


@pytest.mark.parametrize("form", [control.tf, control.ss])
@pytest.mark.parametrize(
    "system", [(s - 1.000001) / ((s - 1) * (s + 2)), 0.5 / (s - 1) / (1 + 0.5 / (s - 1))]
)
def test_a_pole_that_does_not_cancel_is_known_to_be_unstable(system, form):
    model = IntervalPredictor(form(system), dt=DT).fit(U, response(1 / (s + 2)))
    assert model.forecaster_.stability.growth > 0.49 * DT  # the poles are at 1 and 0.5


@pytest.mark.parametrize("container", [list, tuple, lambda parts: [FrozenEstimator(part) for part in parts]])
def test_a_list_of_systems_pickles(container):
    parts = [control.ss(-1, 1, 2, 0), control.tf([1], [2, 1])]
    clean = np.column_stack([response(part) for part in parts])
    model = pickle.loads(pickle.dumps(IntervalPredictor(container(parts), dt=DT)))
    model.fit(U, clean + 0.01 * np.random.default_rng(1).normal(size=clean.shape))
    for again in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model), model):
        np.testing.assert_allclose(again.predict(U), clean, atol=1e-9)
        assert again.model_[0].dcgain() == 2


def test_a_division_that_rounding_has_blurred_is_refused():
    L = control.c2d(LOOPS["double integrator"], 1e-3)
    with pytest.raises(ValueError, match="control.feedback"):
        discrete_matrices(L / (1 + L), None)
