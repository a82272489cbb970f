"""The filter against conditioning the joint normal distribution of a whole run."""

import numpy as np
import pytest

from ivnn_sysid.numerics.kalman import StateSpace, square_root

ROWS = 14


@pytest.fixture(params=range(3))
def model(request):
    rng = np.random.default_rng(request.param)
    A, *roots = rng.normal(size=(4, 3, 3))
    Q, initial, early = (root @ root.T for root in roots)
    return StateSpace(0.5 * np.triu(A, -1), rng.normal(size=3), Q, 0.3, initial, early, rng.random(5))


def joint_covariance(model):
    covariance, states = np.zeros((ROWS, ROWS)), model.initial
    for t in range(ROWS):
        for later in range(t, ROWS):
            carried = np.linalg.matrix_power(model.A, later - t) @ states
            covariance[t, later] = covariance[later, t] = model.C @ carried @ model.C
        states = (
            model.A @ states @ model.A.T + model.Q + np.r_[model.early, np.zeros(ROWS)][t] * model.Q_early
        )
    return covariance + model.R * np.eye(ROWS)


@pytest.mark.parametrize("lead", [1, 2, 7])
def test_the_filter_conditions_on_the_measured_rows(model, lead):
    rng, joint, rows = np.random.default_rng(9), joint_covariance(model), ROWS - lead + 1
    Y, measured = rng.normal(size=(rows, 2)), rng.random(rows) < 0.6
    means, variances = model.filter(model.prior(2), Y, measured, np.arange(rows), lead)
    for t in range(rows):
        seen, target = np.flatnonzero(measured[:t]), t + lead - 1
        weights = np.linalg.solve(joint[np.ix_(seen, seen)], joint[seen, target])
        assert means[t] == pytest.approx(weights @ Y[seen])
        assert variances[t] == pytest.approx(joint[target, target] - weights @ joint[seen, target])


def test_a_restart_forgets_and_a_lost_series_harms_no_other(model):
    Y, ages = np.random.default_rng(0).normal(size=(6, 2)), np.arange(6)
    alone = model.filter(model.prior(2), Y, np.ones(6, bool), ages)
    twice = np.vstack([Y + 5, Y])
    twice[7, 1] = np.inf
    means, variances = model.filter(model.prior(2), twice, np.ones(12, bool), np.tile(ages, 2), restart=True)
    np.testing.assert_allclose([means[6:, 0], variances[6:]], [alone[0][:, 0], alone[1]])
    assert np.isfinite(means).all()


def test_random_paths_have_the_joint_covariance(model):
    rng, joint = np.random.default_rng(0), joint_covariance(model)
    paths = model.deviations(rng.normal(size=(40_000, 3)) @ square_root(model.initial), np.arange(ROWS), rng)
    scale = np.sqrt(np.outer(np.diag(joint), np.diag(joint)))
    np.testing.assert_allclose(np.cov(paths.T) / scale, joint / scale, atol=0.03)
