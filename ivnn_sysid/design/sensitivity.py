"""The sensitivity of a loop, S = (I + L)⁻¹, for loop responses L shaped (..., loops, loops)."""

import numpy as np

from ..data.arrays import Complexes, Floats


def sensitivity(loop: Complexes) -> Complexes:
    n = loop.shape[-1]
    return 1 / (1 + loop) if n == 1 else np.asarray(np.linalg.inv(np.eye(n) + loop))


def largest_gain(matrices: Complexes) -> Floats:
    """The largest singular value. Those of one and two loops have closed forms, which are far quicker."""
    n = matrices.shape[-1]
    if n == 1:
        return np.abs(matrices[..., 0, 0])
    if n > 2:
        return np.asarray(np.linalg.norm(matrices, 2, axis=(-2, -1)))
    half_square = np.sum(matrices.real**2 + matrices.imag**2, axis=(-2, -1)) / 2
    determinant = matrices[..., 0, 0] * matrices[..., 1, 1] - matrices[..., 0, 1] * matrices[..., 1, 0]
    return np.asarray(
        np.sqrt(half_square + np.sqrt(np.maximum(half_square**2 - np.abs(determinant) ** 2, 0)))
    )


def sensitivity_sizes(loop: Complexes) -> Floats:
    """The larger of |S| and |T| = |I − S|. Ms limits the first, and the second keeps a loop from ringing."""
    S = sensitivity(loop)
    return np.maximum(largest_gain(S), largest_gain(np.eye(loop.shape[-1]) - S))
