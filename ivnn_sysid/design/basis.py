"""Orthonormal filters with given poles (Takenaka and Malmquist), in which a model's error is expanded."""

import numpy as np

from ..data.arrays import Complexes, Floats
from ..systems.linear import Linear


def orthonormal_filters(poles: Complexes, first_lag: int) -> Linear:
    """One input, and one output for each pole. A complex pole stands for its pair, and gets two.

    They are the states of a chain of lossless all-pass sections, behind a delay.
    """
    delay = max(first_lag - 1, 0)
    sections = [_section(pole) for pole in np.r_[np.zeros(delay), poles]]
    n = sum(len(section) - 1 for section in sections)
    update = np.zeros((n, n + 1))
    passed = np.eye(n + 1)[-1]
    first = 0
    for section in sections:
        own = slice(first, first := first + len(section) - 1)
        mapped = section @ np.vstack([np.eye(n + 1)[own], passed])
        update[own], passed = mapped[:-1], mapped[-1]
    shown = np.eye(n, n + 1)[delay:] if first_lag else update
    return Linear.of(update[:, :n], update[:, n:], shown[:, :n], shown[:, n:])


def _section(pole: complex) -> Floats:
    """The orthogonal matrix from (states, input) to (next states, output)."""
    if not pole.imag:
        gain = np.sqrt(1 - pole.real**2)
        return np.array([[pole.real, gain], [gain, -pole.real]])
    k2 = abs(pole) ** 2
    k1 = -2 * pole.real / (1 + k2)
    c1, c2 = np.sqrt(1 - k1**2), np.sqrt(1 - k2**2)
    return np.array([[-k1, -c1 * k2, c1 * c2], [c1, -k1 * k2, k1 * c2], [0, c2, k2]])
