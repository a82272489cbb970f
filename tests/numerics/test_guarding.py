"""Guarded programs under CasADi's differentiation, against slopes in closed form."""

import casadi
import numpy as np
import pytest

from ivnn_sysid.export.casadi_function import CASADI_NAMES
from ivnn_sysid.numerics.guarding import replay_guarded
from ivnn_sysid.numerics.symbols import record


def nested(x):
    if x > 0:
        return np.log(x - 1) if x > 1 else np.sqrt(x)
    return x


# Each function, and its (value, slope, curvature) at −1, 0 and 4.
CASES = {
    "root": (lambda x: np.sqrt(np.maximum(x, 0)), [(0, 0, 0), (0, 0, 0), (2, 1 / 4, -1 / 32)]),
    "weir": (lambda x: np.clip(x, 0, None) ** 1.5, [(0, 0, 0), (0, 0, 0), (8, 3, 3 / 8)]),
    "signed root": (lambda x: np.sign(x) * abs(x) ** 0.5, [(-1, 0.5, 0.25), (0, 0, 0), (2, 1 / 4, -1 / 32)]),
    "where": (lambda x: np.where(x > 0, x * np.sqrt(x), -x), [(1, -1, 0), (0, -1, 0), (8, 3, 3 / 8)]),
    "division": (lambda x: 1 / x if x != 0 else 0.0, [(-1, -1, -2), (0, 0, 0), (1 / 4, -1 / 16, 1 / 32)]),
    "nested": (nested, [(-1, 1, 0), (0, 1, 0), (np.log(3), 1 / 3, -1 / 9)]),
}


def in_casadi(function):
    program, x = record(lambda x: function(x[0]), 1), casadi.SX.sym("x")
    guarded = record(lambda x: replay_guarded(program, x), 1)
    (y,) = guarded.replay([x], lambda name, *values: getattr(casadi, CASADI_NAMES.get(name, name))(*values))
    return x, y


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_slopes_are_those_of_the_branch_taken(name, reverse):
    function, wanted = CASES[name]
    x, y = in_casadi(function)
    slope = casadi.jtimes(y, x, casadi.SX(1), reverse)
    found = casadi.Function("f", [x], [casadi.vertcat(y, slope, casadi.jacobian(slope, x))])
    np.testing.assert_allclose([found(at).full().ravel() for at in (-1, 0, 4)], wanted, atol=1e-14)


def test_a_clip_does_not_hide_an_undefined_value():
    x, y = in_casadi(lambda x: np.clip(np.sqrt(x), 0.5, 1.5))
    found = casadi.Function("f", [x], [y])
    np.testing.assert_array_equal([float(found(at)) for at in (-1, 0, 1, 4)], [np.nan, 0.5, 1, 1.5])


def test_a_test_for_nan_survives_casadis_simplification():
    x, y = in_casadi(lambda x: np.isnan(np.sqrt(x)) + np.fmax(np.sqrt(x), 0.5))
    found = casadi.Function("f", [x], [y])
    assert [float(found(at)) for at in (-1, 4)] == [1.5, 2]
