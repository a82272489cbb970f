"""A linear model without the states that it does not need, and its image in continuous time."""

import numpy as np
from scipy.linalg import solve_discrete_lyapunov

from ..data.arrays import Floats
from ..numerics.kalman import square_root
from ..systems.linear import Linear

TOLERANCE = 1e-3  # of each output's response, at every frequency


def reduced(model: Linear, omega: Floats) -> Linear:
    """By balanced truncation. The poles are shrunk for the Gramians, so that any may be unstable."""
    if not model.n_states:
        return model
    response = model.frequency_response(omega)
    inputs = 1 / (np.median(np.linalg.norm(response, axis=1), axis=0) + 1e-300)
    sizes = np.linalg.norm(response * inputs, axis=2, keepdims=True) + 1e-300
    inputs *= model.B.any(axis=0)
    A, B = model.A / max(1.0, 1.01 * model.radius), model.B * inputs
    C = model.C / np.median(sizes, axis=0) * model.C.any(axis=1, keepdims=True)
    reachable, seen = (
        square_root(solve_discrete_lyapunov(a, b @ b.T, "bilinear")) for a, b in ((A, B), (A.T, C.T))
    )
    left, singular, right = np.linalg.svd(seen @ reachable.T)
    best, low, high = model, 0, min(int(np.sum(singular > 1e-12 * singular[0])) + 1, model.n_states)
    while high - low > 1:
        order = (low + high) // 2
        roots = np.sqrt(singular[:order])
        into, back = left[:, :order].T @ seen / roots[:, None], reachable.T @ right[:order].T / roots
        trial = Linear.of(into @ model.A @ back, into @ model.B, model.C @ back, model.D)
        if np.all(np.abs(trial.frequency_response(omega) - response) * inputs <= TOLERANCE * sizes):
            best, high = trial, order
        else:
            low = order
    return best


def continuous_image(model: Linear, dt: float) -> tuple[Floats, Floats, Floats, Floats]:
    """The matrices that Tustin's rule samples to `model`."""
    identity = np.eye(model.n_states)
    inverse, gain = np.linalg.inv(model.A + identity), 2 / np.sqrt(dt)
    return (
        2 / dt * inverse @ (model.A - identity),
        gain * inverse @ model.B,
        gain * model.C @ inverse,
        model.D - model.C @ inverse @ model.B,
    )
