"""Margins and weights, against python-control on each sampled plant."""

import warnings

import control
import numpy as np
import pytest

from ivnn_sysid import IntervalPredictor

PI = control.tf([0.6, -0.5], [1, -1], 1)
OMEGA = np.geomspace(1e-3, np.pi, 400)


@pytest.fixture(scope="module")
def plant(lag_predictor):
    return lag_predictor.linearize(0)


@pytest.fixture(scope="module")
def unstable_plant(unstable_log):
    return IntervalPredictor(control.tf(0.1, [1, -1.08], 1)).fit(*unstable_log).linearize(0, 0)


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
            control.ss(np.eye(2), np.eye(2), np.eye(2), 0, 4.0),
            "sample time is 4, which is slower than the model's 2",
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


def test_the_disk_margin_finds_its_peak_next_to_instability(wrapped):
    plant = wrapped(control.tf(0.2, [1, -0.9, 0, 0], 1)).linearize(0)
    (each,), edge = plant.sample(1, random_state=0), plant.margins(PI, n=1).gain.center
    loop = 0.999 * edge * control.ss(PI) * each
    poles = control.feedback(loop).poles()
    omega = np.abs(np.angle(poles[np.abs(poles).argmax()])) * np.linspace(0.99, 1.01, 2001)
    wanted = control.disk_margins(loop, omega)[0]
    assert wanted < 1.001e-3
    assert plant.margins(0.999 * edge * PI, n=1).disk.center == pytest.approx(wanted, rel=1e-3)


def test_a_sharp_resonance_sets_the_margins(wrapped):
    system = control.tf(0.01, np.poly(0.9995 * np.exp([0.7j, -0.7j])).real, 1)
    plant = wrapped(system).linearize(0, 0)
    loop, found = 0.05 * plant.sample(1, random_state=0)[0], plant.margins(0.05, n=1)
    assert is_stable(0.999 * found.gain.center * loop)
    assert not is_stable(1.001 * found.gain.center * loop)
    wanted = control.disk_margins(loop, np.linspace(0.69, 0.71, 2001))[0]
    assert found.disk.center == pytest.approx(wanted, rel=2e-3)


@pytest.mark.parametrize(
    ("factor", "stable", "least", "most"),
    [
        (2.0, True, 0.4, 10.4),
        (0.5, False, 1.6, 0.0),
        (30.0, False, 0.8 / 30, 20.8 / 30),
        (-2.0, False, np.inf, 0),
    ],
    ids=["within", "too little", "too much", "wrong sign"],
)
def test_a_conditionally_stable_loop(unstable_plant, factor, stable, least, most):
    """The pole is at 1.08 − 0.1 k, so the gain k must lie between 0.8 and 20.8."""
    margins = unstable_plant.margins(factor, n=21)
    assert margins.stable == stable
    assert margins.least_gain.center == pytest.approx(least, rel=0.05)
    assert margins.gain.center == pytest.approx(most, rel=0.2)
    assert margins.wrong_sign == (factor < 0)
    for each, row in zip(unstable_plant.sample(21, 0)[:3], margins.samples.itertuples(), strict=False):
        for edge, inwards in ((row.least_gain, 1.001), (row.gain, 0.999)):
            if 0 < edge < np.inf:
                assert is_stable(factor * edge * inwards * each)
                assert not is_stable(factor * edge / inwards * each)


def test_an_unstable_loop_round_an_integrator_gets_the_factor_that_cures_it(wrapped):
    plant = wrapped(control.tf(0.1, [1, -1, 0], 1)).linearize(0, 0)
    controller = control.tf([2.02, -2], [1, -1], 1)
    edge = plant.margins(controller, n=5).samples.gain
    assert edge.to_numpy() == pytest.approx(4.9, rel=0.05)
    too_much = plant.margins(7 * controller, n=5)
    assert too_much.samples.gain.to_numpy() == pytest.approx(edge / 7, rel=1e-5)
    hopeless = plant.margins(control.tf([1, 0], [1, -1], 1), n=5)
    assert (hopeless.gain.upper, hopeless.wrong_sign) == (0, 0)
    assert "No gain makes this loop stable" in str(hopeless)


@pytest.mark.parametrize("factor", [1, 20])
def test_a_wrong_sign_is_named(plant, factor):
    margins = plant.margins(-factor * PI, n=10)
    assert (margins.gain.upper, margins.wrong_sign) == (0, 1)
    assert "wrong sign" in str(margins)
    assert "sign" not in str(plant.margins(factor * PI, n=10))


def test_several_unstable_loops_get_one_factor_for_all(coupled_predictor):
    plant = coupled_predictor.linearize([0, 0])
    controller = control.ss(np.eye(2), np.eye(2), np.eye(2), 30 * np.eye(2), 2.0)
    for each, gain in zip(plant.sample(3, 0), plant.margins(controller, n=3).samples.gain, strict=True):
        assert is_stable(0.999 * gain * controller * each)
        assert not is_stable(1.001 * gain * controller * each)


def test_an_unstable_plants_frequency_response_is_that_of_its_samples(unstable_plant):
    sizes = np.array([abs(each(np.exp(0.05j))) for each in unstable_plant.sample(399, random_state=0)])
    assert unstable_plant.bode(0.05).magnitude.lower[0] == pytest.approx(np.sort(sizes)[9])


def test_the_weight_takes_outputs_in_any_units(wrapped, coupled_plant):
    units = np.array([1, 1e7])
    alike, apart = (
        wrapped(control.ss([], [], [], np.diag(each)) * coupled_plant, 0.02).linearize([0, 0])
        for each in (np.ones(2), units)
    )
    with pytest.warns(UserWarning, match="no design with integral action.*units differ"):
        weight = apart.weight()
    z = np.exp(0.02j)
    errors = [
        np.linalg.norm(each(z) @ np.linalg.inv(apart.nominal(z)) - np.eye(2), 2)
        for each in apart.sample(40, 1)
    ]
    assert np.quantile(errors, 0.9) < abs(weight(0.01j)) < 30 * max(errors)
    assert abs(apart.weight(scales=units)(0.01j)) == pytest.approx(abs(alike.weight()(0.01j)), rel=0.2)
    with pytest.raises(ValueError, match="scales must hold"):
        apart.weight(scales=[1, 0])


def test_a_weight_above_1_at_low_frequency_says_why(lag_plant, plant):
    u, y = lag_plant(0, 400)
    poor = (
        IntervalPredictor(control.tf(0.1, [1, -0.8], 1)).fit(u, y - 10).linearize(0)
    )  # a quarter of the gain
    with pytest.warns(UserWarning, match="no design with integral action.*a better model"):
        poor.weight()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert control.dcgain(plant.weight()) < 1
