import numpy as np
import pytest

from ivnn_sysid.estimators.interval_regressor import IntervalNetworkRegressor
from ivnn_sysid.network import Network
from ivnn_sysid.network.enclosure import Enclosure
from ivnn_sysid.network.offsets import offsets_of, with_offsets
from ivnn_sysid.network.swarm import penalised_width
from ivnn_sysid.network.widening import widen

RAMP = Network([[1.0]], [0.0], [[1.0]], [0.0], "relu")


def test_the_number_of_units_follows_the_function():
    rng = np.random.default_rng(0)
    X, sizes = rng.uniform(-3, 3, (500, 1)), []
    for truth in (np.tanh(X[:, 0]), np.sin(X[:, 0] ** 2)):
        model = IntervalNetworkRegressor("auto", cv=None, solver="hull", random_state=0)
        assert np.std(model.fit(X, truth + rng.normal(0, 0.05, 500)).predict(X) - truth) < 0.04
        sizes.append(model.hidden_)
    assert sizes[0] <= 3
    assert 6 <= sizes[1] < 20
    with pytest.raises(ValueError, match="hidden must be a whole number or 'auto'"):
        IntervalNetworkRegressor("many").fit(X, truth)


@pytest.mark.parametrize(("budget", "penalty"), [(0, 3 + 1 + 4 + 0.25), (1, 1 + 1)])
def test_the_penalty_by_hand(budget, penalty):
    Y = np.array([[2.5], [3.5], [0.0], [1.0]])  # The bounds are 0.5 and 1.5.
    problem = Enclosure(RAMP, np.ones((4, 1)), np.array([Y, Y]), np.array([budget]), np.ones(1), False)
    offsets = np.array([[0, 0, 0, 0.5]] * 2)
    assert penalised_width(problem, offsets, 3.5) == pytest.approx(1 + 3.5 * 100 * penalty)


def test_offsets_are_recovered_for_a_hot_start():
    offsets = np.random.default_rng(0).random((2, 4))
    assert offsets_of(RAMP, with_offsets(RAMP, offsets)) == pytest.approx(offsets)


@pytest.mark.parametrize("symmetric", [False, True])
def test_the_swarm_finds_a_known_optimum(symmetric):
    Q, Y = np.array([[1.0], [1.0], [4.0], [4.0]]), np.array([[0.9], [1.1], [3.6], [4.4]])
    bounds = widen(RAMP, Q, Y, np.random.default_rng(0), solver="pso", symmetric=symmetric)(Q)
    assert bounds.contains(Y).all()
    assert bounds.width.ravel() == pytest.approx([0.2, 0.2, 0.8, 0.8], rel=0.03)


def test_an_odd_experiment_does_not_widen_the_band_everywhere():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(15), 40)
    X = rng.uniform(-1, 1, (600, 2)) + np.outer(groups == 0, [0, 4])
    y = X[:, 0] + 3 * (groups == 0) + rng.normal(0, 0.1, 600)
    band = IntervalNetworkRegressor(3, random_state=0).fit(X, y, groups).predict_interval(X[40:])
    assert band.width.mean() == pytest.approx(0.392, rel=0.25)
