"""The compiled recursion against plain numpy, and its Jacobian against finite differences."""

import numpy as np
import pytest

from ivnn_sysid.systems import kernels
from ivnn_sysid.systems.recursion import Mixture, Recursion, no_limits
from ivnn_sysid.systems.start import StartPrior
from ivnn_sysid.systems.structure import Structure, window

STRUCTURES = {
    "linear": Structure(1, 1, window([[0, 3], [1, 2]])),
    "eq. 20": Structure(2, 2, window([[0, 1], [2], [1, 2], [1]]), hidden=3, seen=6),
    "eq. 21": Structure(1, 1, window([[1, 2], [1, 3]]), hidden=2, seen=2),
    "NFIR": Structure(1, 1, window([[0, 1, 4]]), hidden=2, seen=3),
    "polynomial": Structure(1, 1, window([[1], [1, 2]]), products=((0, 1), (1, 1, 2), (0, 0))),
    "state space": Structure(1, 1, window([[1], [], [1], [1]]), hidden=2, seen=3, latent=2),
    "no input": Structure(0, 1, window([[1, 2]]), hidden=2, seen=2),
}
TRUSTS = (0.5, 1.0, 0.8, 0.7)  # of the first error, and of one that comes 1, 2 or more rows after the last


@pytest.fixture(params=STRUCTURES)
def model(request):
    shape = STRUCTURES[request.param]
    channels = shape.n_inputs + shape.n_channels
    limits = no_limits(channels)
    if shape.products:
        limits[:] = np.array([[-0.7], [0.8], [-0.4], [0.3]])
    source = np.r_[np.arange(shape.n_inputs), np.arange(shape.n_channels)]
    theta = np.random.default_rng(0).uniform(-0.35, 0.35, shape.n_weights)
    return Recursion(shape, theta, source, np.zeros(channels), np.ones(channels), limits)


def random_run(shape, rows):
    """Inputs, targets, and the history of the state channels, newest first."""
    rng = np.random.default_rng(1)
    sizes = (rows, shape.n_inputs), (rows, shape.n_outputs), shape.order * shape.n_channels
    return [rng.normal(size=size) for size in sizes]


def explicit(model, theta, U, history, fed_back=None):
    shape, m, limits = model.structure, model.structure.n_inputs, model.limits
    A, W = shape.split(theta)
    past, outputs = list(history.reshape(shape.order, shape.n_channels)), []
    for t in range(len(U)):
        z = np.array([U[max(t - lag, 0), c] if c < m else past[lag - 1][c - m] for c, lag in shape.lagged])
        clipped = np.clip(z, *limits[:2, shape.channels])
        products = [np.prod(clipped[list(factors)]) for factors in shape.products]
        state = np.clip(A @ np.r_[1, z, products, np.tanh(W @ np.r_[z[: shape.seen], 1])], *limits[2:, m:])
        outputs.append(state[: shape.n_outputs].copy())
        if fed_back is not None:
            state[: shape.n_outputs] = np.where(np.isnan(fed_back[t]), outputs[-1], fed_back[t])
        past.insert(0, state)
    return np.array(outputs)


def evaluate(model, U, Y, history, open_loop=False, robust=np.inf, noise=(), sketch=1):
    p, edges = model.structure.n_outputs, np.array([0, len(U)])
    loss = open_loop, robust, np.tile(TRUSTS, (p, 1)), np.zeros((0, p)), sketch
    theta = np.r_[model.theta, noise]
    return kernels.evaluate(
        model.structure.layout, theta, model.limits, U, Y, edges, history[None], loss, True
    )


def innovations(errors, weights):
    """Of an ARMA filter that takes a missing error to be what it expected."""
    past, fresh, found, gap = [0.0, 0.0], [0.0, 0.0], [], 0
    for error in errors:
        expected = weights @ np.r_[past[:2], fresh[:2]]
        trust = 0.0 if np.isnan(error) else TRUSTS[min(gap, len(TRUSTS) - 1)]
        past.insert(0, error if trust else expected)
        fresh.insert(0, trust**2 * (past[0] - expected))
        found += [trust * (error - expected)] if trust else []
        gap = 1 if trust else gap + (gap > 0)
    return found


@pytest.mark.parametrize("open_loop", [False, True])
@pytest.mark.parametrize("noise", [(), (0.7, 0.1, -0.4, 0.2)])
def test_the_loss_and_its_jacobian(model, open_loop, noise):
    U, Y, history = random_run(model.structure, kernels.ROWS_A_PRODUCT + 12)
    Y[[0, 17, 18, 60], 0], noise = np.nan, np.tile(noise, Y.shape[1])

    def errors(point):
        theta, filters, start = np.split(point, np.cumsum([len(model.theta), len(noise)]))
        raw = Y - explicit(model, theta, U, start, Y if open_loop else None)
        filters = filters.reshape(-1, 4) if len(noise) else np.zeros((Y.shape[1], 4))
        return np.concatenate([innovations(*pair) for pair in zip(raw.T, filters, strict=True)])

    point = np.r_[model.theta, noise, history]
    slopes = [(errors(point - step) - errors(point + step)) / 2e-6 for step in 1e-6 * np.eye(len(point))]
    both = np.column_stack([*slopes, errors(point)])
    total, _, residuals, gram, _ = evaluate(model, U, Y, history, open_loop, noise=noise)
    assert total == pytest.approx(np.sum(errors(point) ** 2))
    np.testing.assert_allclose(residuals.T[~np.isnan(Y.T)], errors(point), atol=1e-10)
    np.testing.assert_allclose(gram, both.T @ both, atol=1e-5)


def test_a_sketch_keeps_the_gradient_and_comes_near_the_curvature(model):
    U, Y, history = random_run(model.structure, 8000)
    exact, sketched = (evaluate(model, U, Y, history, sketch=rows)[3] for rows in (1, 4))
    np.testing.assert_allclose(sketched[-1], exact[-1], atol=1e-8)
    assert 1e-3 < np.linalg.norm((sketched - exact)[:-1, :-1]) / np.linalg.norm(exact[:-1, :-1]) < 0.15


def test_the_robust_loss_is_pseudo_huber(model):
    U, Y, history = random_run(model.structure, 30)
    errors = Y - explicit(model, model.theta, U, history)
    errors[0] *= TRUSTS[0]
    total = evaluate(model, U, Y, history, robust=0.5)[0]
    assert total == pytest.approx(np.sum(2 * 0.5**2 * (np.sqrt(1 + (errors / 0.5) ** 2) - 1)))


def test_a_run_goes_on_from_the_state_that_a_warmup_gives(model):
    shape = model.structure
    U, _, history = random_run(shape, 1100)  # longer than the kernel's buffer
    Y = explicit(model, model.theta, U, history)
    vague = StartPrior(
        np.zeros((1 + shape.n_inputs + shape.n_outputs, len(history))),
        1e-14 * np.eye(len(history)),
        np.ones(1),
    )
    for prior in [vague] if shape.latent else [vague, None]:
        mixture = Mixture.of(Recursion(**{**vars(model), "prior": prior}))
        states = mixture.start(U[None, :12], Y[None, :12])[1]
        before = states.copy()
        first, later = mixture.run(states, U[None, 12:15])
        rest = mixture.run(later, U[None, 15:])[0]
        np.testing.assert_allclose(np.vstack([first[0], rest[0]]), Y[12:], atol=1e-6)
        np.testing.assert_array_equal(states, before)


def test_the_start_of_a_linear_model_is_the_least_squares_one():
    rows, shape = np.arange(1, 21), Structure(0, 1, window([[1]]))
    y = 2 * 0.9**rows + np.random.default_rng(0).normal(size=20)
    guess, precision = 0.5, 3.0
    prior = StartPrior(np.array([[guess], [0.0]]), np.array([[precision]]), np.ones(1))
    model = Recursion(
        shape, np.array([0, 0.9]), np.zeros(1, int), np.zeros(1), np.ones(1), no_limits(1), prior
    )
    first = Mixture.of(model).start(np.empty((1, 20, 0)), y[None, :, None])[0][0, 0, 0] / 0.9
    assert first == pytest.approx((0.9**rows @ y + precision * guess) / (np.sum(0.81**rows) + precision))
