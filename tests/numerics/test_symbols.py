"""Recorded programs against the functions themselves."""

import math
from math import sqrt

import numpy as np
import pytest

from ivnn_sysid import Curve
from ivnn_sysid.numerics.activation import tanh_in_place
from ivnn_sysid.numerics.recordable import recordable
from ivnn_sysid.numerics.symbols import UFUNCS, record

POINTS = np.random.default_rng(0).normal(size=(60, 3))
VALVE = Curve((-1, 1), (0, 2), knots=5)


def outflow(level):
    return 0.3 * sqrt(max(level, 0.0))


def with_math(x):
    rates = np.zeros(2)
    rates[0] = float(x[0]) - outflow(x[1])
    rates[1] += math.exp(-abs(x[2])) * math.atan2(x[0], x[1]) + min(x)
    return rates


def with_branches(x):
    if x[0] > 0 and not x[1] >= x[2]:
        return [math.sqrt(x[0]), 1]
    return [x[1] if x[2] < 0 else -x[1], 2.0 ** x[0]]


def with_arrays(x):
    levels = np.array([x[0], 2 * x[1]], dtype=float)
    levels *= np.clip(x[2], -0.5, None)
    return np.array([[1, 2], [0, 3]]) @ np.where((levels > 0) & (x[2] < 1), levels**1.5, np.sum(x)) + x.max()


def with_tables(x):
    return [np.interp(x[0], [-1, 0, 2], [3, 1, 2]), VALVE(x[1], x[2] * np.array([1, 4, 2, 0, 3]))]


@pytest.mark.parametrize("function", [with_math, with_branches, with_arrays, with_tables])
def test_a_program_gives_what_the_function_does(function):
    program = record(recordable(function), 3)
    with np.errstate(invalid="ignore"):
        for x in POINTS:
            assert program(x) == pytest.approx(function(x), rel=1e-12)


@pytest.mark.parametrize(
    "name", sorted(set(UFUNCS) - {"where", "clip", "bitwise_and", "bitwise_or", "invert"})
)
def test_each_function_is_numpys(name):
    ufunc = getattr(np, name)
    program = record(lambda x: ufunc(*x[: ufunc.nin]), 3)
    with np.errstate(all="ignore"):
        for x in [*POINTS, np.array([np.nan, 1, 0]), np.zeros(3)][: None if name != "sign" else -2]:
            assert program(x)[0] == pytest.approx(float(ufunc(*x[: ufunc.nin])), rel=1e-10, nan_ok=True)


def endless(x):
    while x[0] > 1:
        x = x / 2
    return x


@pytest.mark.parametrize("function", [endless, lambda x: [1, 2, 3][int(x[0])], lambda x: np.cbrt(x)])
def test_what_cannot_be_recorded_is_refused(function):
    with pytest.raises(TypeError):
        record(recordable(function), 3)


def test_tanh_is_right_to_rounding():
    x = np.r_[np.linspace(-25, 25, 10_001), np.geomspace(1e-200, 1, 50), np.inf, -np.inf, np.nan]
    found = x.copy()
    tanh_in_place(found)
    np.testing.assert_allclose(found, np.tanh(x), rtol=2e-15)
