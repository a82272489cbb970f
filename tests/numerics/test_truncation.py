"""Truncation of sums of first-order lags, whose spectra and variances have closed forms."""

import numpy as np
import pytest

from ivnn_sysid.numerics.kalman import StateSpace
from ivnn_sysid.numerics.truncation import with_fewest_states


def lags(poles, variances, start=None):
    poles, variances = np.array(poles), np.array(variances, dtype=float)
    Q, initial = np.diag(variances * (1 - poles**2)), np.diag(variances if start is None else start)
    return StateSpace(np.diag(poles), np.ones(len(poles)), Q, 1e-4, initial, 0 * Q, np.zeros(0))


def free_variances(model, rows):
    return model.filter(model.prior(1), np.zeros((rows, 1)), np.zeros(rows, bool), np.arange(rows))[1]


def test_lags_with_one_pole_become_one():
    small = with_fewest_states(lags([0.5, 0.99, 0.5, 0.99], [1, 2, 3, 4]), 1000)
    assert np.sort(np.linalg.eigvals(small.A)) == pytest.approx([0.5, 0.99])
    assert free_variances(small, 50) == pytest.approx(10.0001)


def test_a_faint_quick_lag_stays_if_it_sets_the_error_one_step_ahead():
    assert len(with_fewest_states(lags([0.0, 0.9999], [0.001, 1]), 10_000).C) == 2


def test_a_mode_stays_if_only_the_start_excites_it():
    small = with_fewest_states(lags([0.5, 0.98], [1, 0], start=[1.0, 9.0]), 500)
    assert free_variances(small, 200) == pytest.approx(1.0001 + 9 * 0.98 ** (2 * np.arange(200)), rel=0.05)


@pytest.mark.parametrize("seed", range(5))
def test_many_lags_keep_their_spectrum_with_half_of_the_states(seed):
    rng, omega = np.random.default_rng(seed), np.geomspace(1e-3, 3, 77)
    poles, variances = np.exp(-1 / np.geomspace(1, 1000, 14)), rng.lognormal(0, 2, 14)
    small = with_fewest_states(lags(poles, variances), 1000)
    exact = 1e-4 + np.abs(np.exp(1j * omega)[:, None] - poles) ** -2 @ (variances * (1 - poles**2))
    assert len(small.C) <= 7
    assert small.spectrum(omega) == pytest.approx(exact, rel=0.051)
    assert free_variances(small, 5000) == pytest.approx(variances.sum(), rel=0.05)
