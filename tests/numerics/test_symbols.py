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
    "name", sorted(set(UFUNCS) - {"where", "clip", "bitwise_and", "bitwise_or", "bitwise_xor", "invert"})
)
def test_each_function_is_numpys(name):
    ufunc = getattr(np, name)
    program = record(lambda x: ufunc(*x[: ufunc.nin]), 3)
    with np.errstate(all="ignore"):
        for x in [*POINTS, np.array([np.nan, 1, 0]), np.zeros(3)][: None if name != "sign" else -2]:
            assert program(x)[0] == pytest.approx(float(ufunc(*x[: ufunc.nin])), rel=1e-10, nan_ok=True)


def stored(x):
    steps = np.zeros(2)
    steps[0], steps[1] = x[0] > 0, x[1] > 0
    return steps[0] + steps[1]


def accumulated(x):
    either = x > 0
    either += x > -1
    either += x > 1
    return either * 1.0


BOOLEANS = {
    "sum of two": lambda x: (x[0] > 0) + (x[1] > 0),
    "of arrays": lambda x: (x > 0) + (x > 1) + (x < -1),
    "of products": lambda x: (x[0] > 0) * (x[1] > 0) + ~(x[2] > 0) + ((x[0] > 1) ^ (x[1] > 0)),
    "with a constant": lambda x: (x[0] > 0) + True,
    "chosen": lambda x: np.where(x[0] > 0, x[1] > 0, x[2] > 0) + np.isfinite(x[0]),
    "logical": lambda x: np.logical_or(x[0] > 0, x[1] > 0) + np.logical_not(x[2] > 0),
    "in an array": lambda x: np.array([x[0] > 0, x[1] > 0]) + (x[2] > 0),
    "beside a number": lambda x: np.array([x[0] > 0, 1.0]) + (x[2] > 0),
    "times one": lambda x: 1 * (x[0] > 0) + (x[1] > 0) * 1.0 + (x[2] > 0),
    "converted": lambda x: (x > 0).astype(float) + (x[0] > 0).astype(int) + float(x[1] > 0) + (x > 1),
    "as floats": lambda x: np.array(x > 0, dtype=float) + (x > -1),
    "counted": lambda x: [sum(x > 0), np.sum(x > 0), (x > 0).sum(), np.sum([x[0] > 0, x[1] > 0])],
    "Python's": lambda x: (float(x[0]) > 0) + (-2 * abs(float(x[1])) < -1) + (math.sin(x[2]) > 0),
    "Python's largest": lambda x: (max(float(x[0]), 0.0) > 0.1) + (min(float(x[1]), 1) > 0),
    "stored": stored,
    "accumulated": accumulated,
}


@pytest.mark.parametrize("name", BOOLEANS)
def test_booleans_add_as_they_do_on_numbers(name):
    """NumPy's add as a logical or, and Python's as 0 and 1."""
    program = record(recordable(BOOLEANS[name]), 3)
    for x in POINTS:
        assert program(x).tolist() == np.ravel(BOOLEANS[name](x)).astype(float).tolist()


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
