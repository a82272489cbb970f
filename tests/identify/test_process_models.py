"""The posterior over process models, against closed forms."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter

from ivnn_sysid.data.experiments import Experiments
from ivnn_sysid.identify.problem import Problem
from ivnn_sysid.identify.process.input_noise import without_noise
from ivnn_sysid.identify.process.likelihood import Likelihood
from ivnn_sysid.identify.process.posterior import Draws
from ivnn_sysid.identify.process.prior import Shapes, dimensions, shapes_at, weight_sizes
from ivnn_sysid.identify.process.recursions import as_recursion
from ivnn_sysid.identify.stacking import stack
from ivnn_sysid.numerics.monte_carlo import posterior_draws
from ivnn_sysid.systems.recursion import Mixture

ROWS, POLE, DELAY, LAGS, RESONANCE, BEND = 60, 0.9, 2.25, (0.6, 0.3), (-1.2, 0.7), 0.2
WHITE, SLOW, COLOUR, HELD = 0.3, 0.2, 0.8, 4
DIRECT = np.array([0])


def one(*values):
    return np.array(values, dtype=float)[:, None]


SHAPES = Shapes(
    *one(POLE, WHITE, SLOW, COLOUR, 0, 0, 100, HELD, 0.1), one(DELAY), one(*LAGS)[:, None],
    one(*RESONANCE)[:, None], one(0), one(5), one(1), one(2), one(BEND), one(0, 0)[:, None], one(0),
    np.zeros((1, 1, 1)),
)  # fmt: skip


SLOW_PATH = replace(SHAPES, resonance=one(0, 0)[:, None], slow_pole=one(0.95))
BOTH = pytest.mark.parametrize("shapes", [SHAPES, SLOW_PATH], ids=["resonance", "slow path"])


def regressors(shapes, u, y):
    """The effect on the output of each linear weight, from rest, by SciPy's filters."""
    w = lfilter([0, 0, 0.75, 0.25], [1], u + BEND * u**2)
    for pole in LAGS:
        w = lfilter([1 - pole], [1, -pole], w)
    if shapes is SLOW_PATH:
        v = lfilter([0.05], [1, -0.95], w) - w
    else:
        w = lfilter([1 + sum(RESONANCE)], [1, *RESONANCE], w)
        v = lfilter([1, -2, 1], [1], w)
    pushes = [w, lfilter([1, -1], [1], w), v, np.ones(len(u)), y**2]
    effects = [lfilter([0, 1], [1, -POLE], push) for push in pushes]
    return np.column_stack([*effects[:3], u, *effects[3:]])


@pytest.fixture
def data():
    u, y = np.random.default_rng(0).uniform(-1, 1, (2, ROWS))
    return Experiments(u[:, None], y[:, None], np.array([0, ROWS]))


@BOTH
def test_the_filter_gives_the_normal_likelihood(data, shapes):
    u, y, t = data.U[:, 0], data.Y[:, 0], np.arange(ROWS)
    through = np.tril(POLE ** np.abs(t[:, None] - t - 1.0), -1)
    load = WHITE**2 * np.eye(ROWS) + SLOW**2 * COLOUR ** np.abs(t[:, None] - t)
    load += HELD**2 * np.outer(LAGS[0] ** t, LAGS[0] ** t)
    noise = np.eye(ROWS) + through @ load @ through.T + 100**2 * np.outer(POLE**t, POLE**t)
    X = regressors(shapes, u, y) * weight_sizes(shapes, 1)
    hessian = X.T @ np.linalg.solve(noise, X) + np.eye(6)
    left = y @ np.linalg.solve(noise + X @ X.T, y)
    likelihood = Likelihood(data, DIRECT)
    tempered = likelihood.tempering * (np.linalg.slogdet(noise)[1] + (ROWS - 1) * np.log(left))

    found = likelihood.regression(shapes)
    assert found.evidence[0] == pytest.approx(-(np.linalg.slogdet(hessian)[1] + tempered) / 2, rel=1e-5)
    mean = weight_sizes(shapes, 1) * np.linalg.solve(hessian, X.T @ np.linalg.solve(noise, y))
    np.testing.assert_allclose(found.mean, mean, rtol=1e-3, atol=1e-5)


def test_a_plant_at_rest_is_one_that_has_long_had_its_first_input(data):
    """The same as after many rows that were not measured."""
    U, Y = np.vstack([np.full((400, 1), 0.5), data.U]), np.vstack([np.full((400, 1), np.nan), data.Y])
    shapes = replace(SHAPES, curve_size=np.zeros(1), before=np.full((1, 1, 1), 0.5))
    long = Likelihood(Experiments(U, Y, np.array([0, len(U)])), DIRECT).regression(shapes)
    at_rest = Likelihood(data, DIRECT).regression(
        replace(shapes, first_size=np.zeros(1), held_size=np.zeros(1))
    )
    assert at_rest.evidence == pytest.approx(long.evidence, rel=1e-6)
    np.testing.assert_allclose(at_rest.mean, long.mean, atol=1e-6)


@BOTH
def test_a_draw_runs_as_its_equations_say(data, shapes):
    weights = np.array([0.02, -0.05, 0.1, 0.3, 0.01, -0.04])
    problem = Problem(data, np.array([0, 0]), np.zeros(2), np.ones(2))
    model = Mixture.of(
        as_recursion(problem, DIRECT, Draws(np.zeros((1, 0)), shapes, weights[None], one(1)[0], one(1)), 0)
    )
    u = np.r_[0, data.U[1:, 0]]
    y = model.run(np.zeros((1, model.n_states)), u[None, :, None].copy())[0][0, :, 0]
    first = weights[4] * POLE ** np.arange(ROWS)  # the constant acts on the first row too
    np.testing.assert_allclose(y, regressors(shapes, u, y) @ weights + first, atol=1e-12)


def test_a_dead_zone_runs_and_is_filtered_as_an_input_without_its_middle(data):
    plain, weights = replace(SHAPES, bend=one(0)), np.array([[0.02, -0.05, 0.1, 0.01, -0.04]])
    zoned, none = replace(plain, dead_zone=one(-0.2, 0.3)[:, None]), np.zeros(0, dtype=int)
    cut = replace(data, U=data.U - np.clip(data.U, -0.2, 0.3))

    def results(shapes, data):
        problem = Problem(data, np.array([0, 0]), np.zeros(2), np.ones(2))
        model = Mixture.of(as_recursion(problem, none, Draws(one(), shapes, weights, one(1)[0], one(1)), 0))
        run = model.run(np.zeros((1, model.n_states)), data.U[None])[0]
        return np.r_[run.ravel(), Likelihood(data, none).regression(shapes).evidence]

    np.testing.assert_allclose(results(zoned, data), results(plain, cut), atol=1e-9)


def test_the_prior_holds_first_order_disturbances_at_the_output(data):
    """Behind the plant's pole p, such a pair of loads has the spectrum of the load's pole r alone."""
    points = np.random.default_rng(0).random((400, dimensions(1)))
    shapes, z = shapes_at(points, Problem.within_unit_range(data), 0.1), np.exp(1j * one(0.01, 0.3, 3))
    p, r = shapes.pole, shapes.load_pole
    loads = shapes.white_load**2 + shapes.slow_load**2 * (1 - r**2) / np.abs(z - r) ** 2
    whitened = loads * np.abs(z - r) ** 2 / np.abs(z - p) ** 2
    is_first_order = np.ptp(np.log(whitened), axis=0) < 1e-9
    assert 0.3 < is_first_order[(r > p) & (p > 0.4) & (p < 0.95)].mean() < 0.5


def test_the_sampler_finds_the_width_of_a_ridge_and_leaves_an_idle_coordinate_uniform():
    def log_likelihood(points):
        return stats.norm.logpdf(points[:, 0] - points[:, 1], 0, 0.003) + 2 * np.log(points[:, 0])

    x, y, idle = posterior_draws(log_likelihood, 3, 2000, 30, np.random.default_rng(0)).T
    assert np.std(x - y) == pytest.approx(0.003, rel=0.06)
    assert stats.kstest(x, stats.beta(3, 1).cdf).statistic < 0.04
    assert stats.kstest(idle, stats.uniform.cdf).statistic < 0.04


def test_the_sampler_weighs_two_narrow_modes():
    def log_likelihood(points):
        near, far = (stats.norm.logpdf(points, center, 0.01).sum(axis=1) for center in (0.2, 0.7))
        return np.logaddexp(near + np.log(3), far)

    points = posterior_draws(log_likelihood, 2, 1000, 10, np.random.default_rng(0))
    near = points[points[:, 0] < 0.5]
    assert len(near) / 1000 == pytest.approx(0.75, abs=0.08)
    np.testing.assert_allclose(near.mean(axis=0), 0.2, atol=0.002)
    np.testing.assert_allclose(near.std(axis=0), 0.01, rtol=0.12)


def test_only_a_loggers_noise_is_taken_off_an_input():
    rng, sine = np.random.default_rng(0), np.sin(np.arange(1000) / 30)
    noise, y = 0.01 * rng.normal(size=(2, 1000, 1))
    logged = Experiments(sine[:, None] + noise, y, np.array([0, 1000]))
    assert np.std(without_noise(logged)[:, 0] - sine) < 0.005
    assert abs(without_noise(logged)[0, 0]) < 0.02  # cosines alone would flatten the start, by 0.04
    for real in (sine[:, None] - y, np.sign(sine)[:, None]):  # a controller's answer, and a relay's jumps
        np.testing.assert_array_equal(without_noise(replace(logged, U=real)), real)


def test_stacking_gives_the_weights_of_least_variance_and_sharpens_with_evidence():
    errors = np.random.default_rng(0).normal(size=(20_000, 4)) * [1, 1, 2, np.inf]
    np.testing.assert_allclose(stack(errors, 0)[0], np.array([4, 4, 1, 0]) / 9, atol=0.02)
    worse = np.column_stack([errors[:, 0] + 0.5 * errors[:, 1], errors[:, 0]])
    (few, favoured_on_few), (many, favoured_on_many) = stack(worse[:40], 0), stack(worse, 0)
    assert 0.5 < few[1] < 0.7 < many[1]
    assert favoured_on_few > 0.7 > 0.05 > favoured_on_many
