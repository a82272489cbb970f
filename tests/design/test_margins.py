"""Margins and weights, against python-control on each sampled plant."""

import control
import numpy as np
import pytest

PI = control.tf([0.6, -0.5], [1, -1], 1)
OMEGA = np.geomspace(1e-3, np.pi, 400)


@pytest.fixture(scope="module")
def plant(lag_predictor):
    return lag_predictor.linearize(0)


def is_stable(loop):
    return np.abs(control.feedback(loop, np.eye(loop.ninputs)).poles()).max() < 1


def test_each_margin_is_where_that_plants_loop_becomes_unstable(plant):
    found = plant.margins(PI, n=8).samples
    for each, row in zip(plant.sample(8, random_state=0), found.itertuples(), strict=True):
        loop = control.ss(PI) * each
        assert is_stable(0.995 * row.gain * loop)
        assert not is_stable(1.005 * row.gain * loop)
        assert row.disk == pytest.approx(control.disk_margins(loop, OMEGA)[0], rel=2e-3)
        crossover = loop(np.exp(1j * OMEGA[np.argmin(np.abs(np.abs(loop(np.exp(1j * OMEGA))) - 1))]))
        assert row.phase == pytest.approx(180 + np.angle(crossover, deg=True), abs=0.5)


def test_the_true_margin_is_in_range_and_stability_is_a_probability(plant):
    margins = plant.margins(1.0, n=80)  # 0.4 / (z − 0.8) is unstable from a gain of 4.5
    assert 3.8 < margins.gain.lower < 4.5 < margins.gain.upper < 5.6
    assert "Stable on 80 of 80" in str(margins)
    assert plant.margins(margins.gain.center, n=80).stable == pytest.approx(0.5, abs=0.03)
    assert plant.margins(-PI, n=10).stable == 0


def test_several_loops(coupled_predictor):
    plant = coupled_predictor.linearize([0, 0])
    controller = control.ss(np.eye(2), 0.1 * np.eye(2), [[1, -0.5], [0, 2]], [[3, -1], [0.5, 2]], 2.0)
    found = plant.margins(controller, n=3).samples
    for each, row in zip(plant.sample(3, random_state=0), found.itertuples(), strict=True):
        loop = controller * each
        assert row.disk == pytest.approx(control.disk_margins(loop, OMEGA / 2)[0], rel=0.01)
        for share, stable in ((0.99, True), (1.01, False)):
            raised = (np.diag(np.roll([share * row.gain, 1], k)) for k in range(2))
            assert all(is_stable(gain * loop) for gain in raised) == stable


def test_a_continuous_controller_is_sampled_by_tustins_rule(coupled_predictor):
    plant, pi = coupled_predictor.linearize([0, 0])[0, 0], control.tf([1, 0.1], [1, 0])
    assert plant.margins(pi, n=5).phase == pytest.approx(plant.margins(pi.sample(2, "tustin"), n=5).phase)


@pytest.mark.parametrize("order", [0, 1, 2, 3])
def test_the_weight_covers_the_relative_errors_closely(plant, order):
    weight, z = plant.weight(order), np.exp(1j * OMEGA)
    errors = np.array([np.abs(each(z) / plant.nominal(z) - 1) for each in plant.sample(100, random_state=1)])
    sizes = np.abs(weight(1j * OMEGA))
    assert len(weight.poles()) == order
    assert np.all(np.r_[weight.poles(), weight.zeros()].real < 0)
    assert np.mean(np.all(errors <= sizes, axis=1)) >= 0.9
    assert np.median(sizes / errors.max(axis=0)) < (2 if order > 1 else 10)


def test_a_mixed_sensitivity_design_is_stable_on_the_plausible_plants(coupled_predictor):
    plant = coupled_predictor.linearize([0, 0])
    performance, effort = control.tf([0.5, 0.05], [1, 0.001]), control.tf(0.1, 1)
    controller, _, (gamma, _) = control.mixsyn(plant.continuous, performance, effort, plant.weight())
    assert gamma < 1
    assert plant.margins(controller, n=20).stable == 1


@pytest.mark.parametrize(
    ("controller", "message"),
    [
        (
            control.ss(np.eye(2), np.eye(2), np.eye(2), 0, 1.0),
            "sample time is 1, but the model was fitted at 2",
        ),
        (control.ss(np.eye(2), np.eye(2), np.eye(2), 0, None), "dt=None"),
        (PI, "1 input and 1 output, but it must map"),
        (control.ss([], [], [], np.eye(2), outputs=["b_1", "$a_$"]), "the plant's order is"),
        (control.nlsys(None, lambda t, x, e, params: e, inputs=2, outputs=2), "linear controller"),
        ("PI", "must be a python-control system"),
    ],
)
def test_a_controller_that_does_not_fit_is_refused(coupled_predictor, controller, message):
    with pytest.raises((TypeError, ValueError), match=message):
        coupled_predictor.linearize([0, 0]).margins(controller)


def test_seconds_are_not_taken_for_samples(plant):
    with pytest.raises(ValueError, match="does not know its sample time"):
        plant.margins(control.tf([1, 0.1], [1, 0]))
