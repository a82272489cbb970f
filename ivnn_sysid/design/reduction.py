"""A linear model without the states that it does not need, and its image in continuous time."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import block_diag, schur, solve_discrete_lyapunov, solve_sylvester

from ..adapters.control_reduction import SLOWEST_DECAY
from ..data.arrays import Floats
from ..numerics.truncation import Balancing
from ..systems.linear import Linear
from .dead_time import in_series, split_dead_times, transposed

TOLERANCE = 1e-3  # of each output's response, at every frequency
EXACT = 1e-6  # the same, where only rounding may differ


def reduced(model: Linear, omega: Floats) -> Linear:
    """The dead times of the inputs and outputs exactly, round a reduction of what lies between them."""
    before, rest = split_dead_times(model)
    after, rest = map(transposed, split_dead_times(transposed(rest)))
    return in_series(in_series(before, _truncated(rest, omega)), after)


def _truncated(model: Linear, omega: Floats) -> Linear:
    """A balanced truncation within TOLERANCE at `omega`, whose order is found by bisection."""
    if not model.n_states:
        return model
    truncated, high = _truncations(model, omega, TOLERANCE)
    best, low = model, 0
    while high - low > 1:
        order = (low + high) // 2
        if (trial := truncated(order)) is not None:
            best, high = trial, order
        else:
            low = order
    return best


def without_repeated_modes(model: Linear) -> Linear:
    """The same response, with the fewest modes that do not decay.

    An integrator that is realised twice leaves one that no feedback can move. A hidden mode that decays does
    no harm, so those stay exactly as they are.
    """
    if model.radius < 1 - SLOWEST_DECAY:
        return model
    decaying, lasting = _split_modes(model)
    truncated, too_many = _truncations(lasting, np.geomspace(SLOWEST_DECAY, 3, 40), EXACT)
    fewer = next(filter(None, map(truncated, range(1, too_many))), None)
    if fewer is None:
        return model
    A = block_diag(decaying.A, fewer.A)
    B = np.vstack([decaying.B, fewer.B])
    C = np.hstack([decaying.C, fewer.C])
    return Linear.of(A, B, C, model.D)


def _split_modes(model: Linear) -> tuple[Linear, Linear]:
    """Two systems whose sum is `model`: its modes that decay, and the others."""
    T, Z, k = schur(model.A, sort=lambda real, imag: np.hypot(real, imag) < 1 - SLOWEST_DECAY)
    coupling = solve_sylvester(T[:k, :k], -T[k:, k:], -T[:k, k:]) if k else np.zeros((0, len(T)))
    B, C = Z.T @ model.B, model.C @ Z
    decaying = Linear.of(T[:k, :k], B[:k] - coupling @ B[k:], C[:, :k], model.D)
    return decaying, Linear.of(T[k:, k:], B[k:], C[:, :k] @ coupling + C[:, k:], 0 * model.D)


def _truncations(
    model: Linear, omega: Floats, tolerance: float
) -> tuple[Callable[[int], Linear | None], int]:
    """A function from an order to the balanced truncation, or None if that misses by over `tolerance`; and
    the first order that is not worth trying.

    The poles are shrunk for the Gramians, so that any may be unstable.
    """
    response = model.frequency_response(omega)
    inputs = 1 / (np.median(np.linalg.norm(response, axis=1), axis=0) + 1e-300)
    sizes = np.linalg.norm(response * inputs, axis=2, keepdims=True) + 1e-300
    inputs *= model.B.any(axis=0)
    A, B = model.A / max(1.0, 1.01 * model.radius), model.B * inputs
    C = model.C / np.median(sizes, axis=0) * model.C.any(axis=1, keepdims=True)
    balancing = Balancing(*(solve_discrete_lyapunov(a, b @ b.T, "bilinear") for a, b in ((A, B), (A.T, C.T))))

    def truncated(order: int) -> Linear | None:
        into, back = balancing.projections(order)
        trial = Linear.of(into @ model.A @ back, into @ model.B, model.C @ back, model.D)
        misses = np.abs(trial.frequency_response(omega) - response) * inputs
        return trial if np.all(misses <= tolerance * sizes) else None

    return truncated, min(balancing.rank + 1, model.n_states)


def continuous_image(model: Linear, dt: float) -> tuple[Floats, Floats, Floats, Floats]:
    """The matrices that Tustin's rule samples to `model`."""
    identity = np.eye(model.n_states)
    inverse = np.linalg.inv(model.A + identity)
    gain = 2 / np.sqrt(dt)
    return (
        2 / dt * inverse @ (model.A - identity),
        gain * inverse @ model.B,
        gain * model.C @ inverse,
        model.D - model.C @ inverse @ model.B,
    )
