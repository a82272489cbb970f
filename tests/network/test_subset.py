import numpy as np
import pytest

from ivnn_sysid.network.complexity import independent_columns


def test_copies_sums_and_constants_go_in_any_units():
    a, b, c, noise = np.random.default_rng(0).normal(size=(4, 200))
    matrix = np.column_stack([a, 1e9 * b, np.full(200, 3.3), a + 273 + 1e-3 * noise, 1e-9 * c, a - b])
    kept = independent_columns(matrix)
    assert len(kept) == 3
    assert 4 in kept
    basis = np.column_stack([matrix[:, kept] / matrix[:, kept].std(axis=0), np.ones(200)])
    assert np.abs(basis @ np.linalg.lstsq(basis, np.c_[a, b, c])[0] - np.c_[a, b, c]).max() < 0.01
    assert len(independent_columns(matrix, tolerance=1e-5)) == 4


def test_constant_and_bad_matrices():
    assert independent_columns(np.ones((5, 2))).size == 0
    with pytest.raises(ValueError, match="must be finite"):
        independent_columns([[1.0, np.nan]])
