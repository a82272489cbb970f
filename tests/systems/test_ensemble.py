"""The ensemble's arithmetic and the start estimate, against numpy and closed forms."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import norm

from ivnn_sysid.data.experiments import Experiments
from ivnn_sysid.systems.ensemble import Ensemble, KeptModel, RefittedModel
from ivnn_sysid.systems.linear import Linear
from ivnn_sysid.systems.response import Response
from ivnn_sysid.systems.start import StartPrior, estimate_start
from ivnn_sysid.systems.start_prior import with_start
from ivnn_sysid.uncertainty.transient import Transient

SHARP = np.zeros(1)
BLOCKS = np.array([-1, 0, 1, 2, 7])


def ensemble_of(weights, kind=Ensemble, **more):
    return kind(
        (None,) * (3 * len(weights)), np.array(weights), BLOCKS, np.zeros(1), np.full(1, 50.0), **more
    )


def test_the_centre_weighs_medians_and_each_row_is_judged_by_members_that_have_not_seen_it():
    ensemble, outputs = ensemble_of([[0.75], [0.25]]), np.random.default_rng(0).normal(size=(5, 6, 1))
    by_kind, weights = outputs.reshape(5, 2, 3), np.array([0.75, 0.25])
    center = np.median(by_kind, axis=2) @ weights
    distances, shares = np.abs(by_kind - center[:, None, None]), weights**0.5 / np.sum(weights**0.5)
    assert ensemble.center(outputs)[:, 0] == pytest.approx(center)
    assert ensemble.spread(outputs, center[:, None], SHARP)[:, 0] == pytest.approx(
        (np.mean(distances**0.25, axis=2) @ shares) ** 4
    )
    expected = [np.nan, *(by_kind[1 + b, :, b] @ weights for b in range(3)), center[4]]
    np.testing.assert_allclose(ensemble.held_out(outputs, np.arange(5))[:, 0], expected)


def test_the_spread_of_a_normal_scatter_is_its_power_mean():
    outputs = norm.ppf((np.arange(3000) + 0.5) / 3000)[None, :, None]
    spread = ensemble_of(np.ones((1000, 1))).spread(outputs, np.zeros((1, 1)), SHARP)
    assert spread == pytest.approx(norm.expect(lambda x: abs(x) ** 0.25) ** 4, rel=0.002)


def test_a_light_kind_that_runs_away_leaves_the_centre_and_counts_for_less():
    ensemble = ensemble_of([[0.4], [0.4], [0.2]], trimmed=0.25)
    outputs = np.repeat([0.01, 0.02, 90.0], 3)[None, :, None]
    center = ensemble.center(outputs)
    assert center[0, 0] == pytest.approx((0.15 * 0.01 + 0.35 * 0.02) / 0.5)
    assert ensemble.held_out(outputs, np.array([1])) == pytest.approx(center)
    assert 0.75 < ensemble.spread(outputs, center, SHARP)[0, 0] < 1.5  # their mean distance is 23


def test_a_diverged_member_leaves_the_centre_and_widens_the_spread():
    ensemble, outputs = ensemble_of([[1.0]]), np.array([[[1.0], [3.0], [np.nan]]])
    assert ensemble.center(outputs) == 2
    assert ensemble.spread(outputs, np.full((1, 1), 2.0), SHARP) == pytest.approx(((2 + 100**0.25) / 3) ** 4)
    assert ensemble.held_out(outputs, np.array([3])) == 100


def test_a_kept_model_gets_the_optimism_of_its_copies_and_not_their_bias():
    ensemble = ensemble_of([[1.0]], KeptModel, nominal="kept", optimism=np.array([0.5]))
    outputs = np.array([[[10.0], [1.0], [0.0], [0.0]]])
    assert ensemble.held_out(outputs, np.array([1])) == 10.5
    assert ensemble.spread(outputs, ensemble.center(outputs), SHARP) == pytest.approx(1 / 3**4)


@pytest.mark.parametrize("far", [1e200, np.nan])
def test_copies_that_all_run_away_from_a_kept_model_count_as_two_ranges_off(far):
    ensemble = ensemble_of([[1.0]], KeptModel, nominal="kept", optimism=np.array([0.5]))
    outputs = np.array([[[1.0], [far], [far], [-far]]])
    assert ensemble.spread(outputs, ensemble.center(outputs), SHARP) == pytest.approx(100)


def resonance():
    A = 0.95 * np.array([[np.cos(0.4), np.sin(0.4)], [-np.sin(0.4), np.cos(0.4)]])
    return Linear(A, np.array([[0.0], [0.2]]), np.eye(1, 2), np.zeros((1, 1)), np.zeros(1), np.zeros(1))


class Opaque:
    """The same dynamics, with no derivatives."""

    n_states, run = 2, resonance().run


@pytest.mark.parametrize("system", [resonance(), Opaque()], ids=["exact derivatives", "finite differences"])
@pytest.mark.parametrize("forgetting", [1.0, 0.7])
def test_the_start_of_a_linear_system_is_the_posterior_mean(system, forgetting):
    rng, plant = np.random.default_rng(0), resonance()
    U, Y = rng.normal(size=(2, 1, 9, 1))
    Y[0, 3] = np.nan
    prior = StartPrior(
        rng.normal(size=(3, 2)), np.array([[2.0, 0.5], [0.5, 1.0]]), np.array([0.3]), forgetting
    )
    known, mean = np.arange(9) != 3, np.array([1, U[0, 0, 0], Y[0, 0, 0]]) @ prior.regression
    seen = np.array([(plant.C @ np.linalg.matrix_power(plant.A, t))[0] for t in range(9)])[known]
    errors, weights = (
        (Y - plant.run(mean[None], U)[0])[0, known, 0],
        forgetting ** np.arange(8, -1, -1)[known] / 0.3,
    )
    exact = mean + np.linalg.solve(seen.T * weights @ seen + prior.precision, seen.T * weights @ errors)
    assert prior.first_states(system, U, Y, np.zeros(1))[0] == pytest.approx(exact, abs=1e-6)


def test_the_search_retreats_from_where_the_equations_are_undefined():
    def misfit(states, _):  # y = sqrt(x) is measured as 0.1, and a full step from x = 4 lands below zero
        with np.errstate(invalid="ignore"):
            rows = 100 * np.stack([0.5 / np.sqrt(states[:, 0]), 0.1 - np.sqrt(states[:, 0])], axis=1)
        return rows[:, :, None] * rows[:, None]

    start = np.array([[4.0]])
    assert 0 < estimate_start(misfit, start, np.eye(1), start)[0, 0] < 0.5


def test_the_transient_has_the_poles_and_the_scatter_of_the_plant():
    plant, rng = resonance(), np.random.default_rng(0)
    U = rng.normal(size=(3000, 1))
    Y = plant.run(np.zeros((1, 2)), U[None])[0][0] + 0.01 * rng.normal(size=(3000, 1))
    data = Experiments(U, Y, np.array([0, 3000]))
    response = Response.of(RefittedModel.alone(with_start(plant, data), data), data, 50)
    transient = Transient.of(response, 0, data, np.ptp(Y))
    assert np.poly(transient.A) == pytest.approx(np.poly(plant.A), abs=1e-6)
    assert transient.C @ transient.scatter @ transient.C == pytest.approx(Y.var(), rel=0.5)
    assert (response.stability.settles, response.direct.tolist(), response.dead_times.tolist()) == (
        True,
        [False],
        [[2]],
    )
    step = lfilter([0, 0, 0.2 * plant.A[0, 1]], np.poly(plant.A), np.full(30, np.ptp(U)))
    assert response.steps[0, :30, 0] == pytest.approx(step)
    assert not replace(response, steps=0 * response.steps).dead_times.any()
