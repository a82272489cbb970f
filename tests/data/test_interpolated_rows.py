"""Simulated logs of 2 / (10 s + 1) with a dead time, whose scans are known."""

import numpy as np
import pytest
from scipy.signal import lfilter, sawtooth
from sklearn.linear_model import Ridge

from ivnn_sysid import IntervalPredictor, RegressorNARX
from ivnn_sysid.data.channels import read_training, read_update
from ivnn_sysid.data.interpolated_rows import interpolated_rows, resolution

ROWS, POLE = np.arange(1000), np.exp(-0.1)
LOGGERS = {
    "exact": lambda y: y,
    "float32": lambda y: (300 + y).astype(np.float32).astype(float),
    "six digits": lambda y: np.array([float(f"{value:.6g}") for value in 8 * y]),
    "three decimals": lambda y: y.round(3),
}


def levels(seed, hold=47):
    return np.random.default_rng(seed).uniform(-1, 1, 1000).repeat(hold)[:1000]


def plant(u, noise=0.02):
    return lfilter([0, 0, 0, 2 - 2 * POLE], [1, -POLE], u) + np.random.default_rng(9).normal(0, noise, len(u))


def historian(y, scans):
    return np.interp(ROWS, scans, np.interp(scans, ROWS, y))


def kept(y, U):
    return np.flatnonzero(~interpolated_rows(y, U.reshape(len(y), -1)))


@pytest.mark.parametrize(
    ("logger", "step"), [("three decimals", 1e-3), ("six digits", 1e-4), ("float32", 7e-5)]
)
def test_the_resolution_is_the_loggers(logger, step):
    assert resolution(LOGGERS[logger](plant(levels(0)))) == pytest.approx(step, rel=0.1)


@pytest.mark.parametrize("logger", [*LOGGERS.values(), lambda y: y.round(2)], ids=[*LOGGERS, "two decimals"])
@pytest.mark.parametrize(("every", "hold"), [(2, 47), (10, 47), (10, 20), (30, 47)])
def test_even_scans_are_found_exactly(logger, every, hold):
    u = levels(0, hold)
    np.testing.assert_array_equal(kept(logger(historian(plant(u), ROWS[::every])), u), ROWS[::every])


@pytest.mark.parametrize("logger", LOGGERS.values(), ids=LOGGERS)
@pytest.mark.parametrize("jitter", [0.0, 0.5], ids=["on the rows", "between the rows"])
def test_uneven_scans_are_found_to_a_row(logger, jitter):
    rng, u = np.random.default_rng(0), levels(0)
    scans = np.r_[0, np.cumsum(rng.integers(3, 15, 100)) + rng.uniform(-jitter, jitter, 100), 999]
    distances = np.abs(kept(logger(historian(plant(u), scans)), u)[:, None] - scans)
    assert np.mean(distances.min(axis=1) < 1) > 0.9  # rounding blurs the slightest corners
    assert np.mean(distances.min(axis=0) < 1) > 0.9


@pytest.mark.parametrize("first", [0, 3], ids=["the same scans", "other scans"])
def test_the_input_may_be_interpolated_too(first):
    u = levels(0)
    found = kept(historian(plant(u), ROWS[::10]), historian(u, ROWS[first::10]))
    np.testing.assert_array_equal(found, ROWS[::10])


def measured_logs():
    u, other, rng = levels(0, 9), levels(1, 13), np.random.default_rng(0)
    ramps, triangle = np.cumsum(u), sawtooth(ROWS / 9, 0.5)
    table = rng.normal(size=30)
    return {
        "noisy": (u, plant(u)),
        "noise-free and rounded": (levels(0, 100), plant(levels(0, 100), 0).round(3)),
        "counts": (levels(0, 200), np.round(4 * plant(levels(0, 200), 0.05)) / 4),
        "counts with few decimals": (u, (np.round(plant(u, 0.01) / 0.0488) * 0.0488).round(2)),
        "a ramp by counts": (ROWS, np.floor(0.37 * ROWS)),
        "held between scans": (u, plant(u)[ROWS // 5 * 5]),
        "integrator": (u, ramps),
        "rounded integrator with a dead time": (u, lfilter([0] * 17 + [0.1], [1, -1], u).round(3)),
        "integrator behind a curve": (u, np.cumsum(u**3)),
        "integrator of two inputs": (np.c_[u, other], ramps + lfilter([0, 0, 0, 1], [1, -1], other)),
        "tank that overflows": (u, np.clip(ramps, -5, 5)),
        "gain on ramps": (ramps, lfilter([0, 0, 2], [1], ramps)),
        "gains on two ramps": (np.c_[ramps, np.cumsum(other)], ramps - 2 * np.cumsum(other)),
        "table on a ramp": (ROWS, np.interp(ROWS, np.linspace(0, 999, 30), table)),
        "table on a triangle": (triangle, np.interp(triangle, np.linspace(-1, 1, 4), table[:4])),
        "triangle with no input": (np.empty((1000, 0)), triangle),
    }


@pytest.mark.parametrize(("u", "y"), measured_logs().values(), ids=measured_logs())
def test_measurements_are_kept(u, y):
    assert not interpolated_rows(y, np.column_stack([u]).astype(float)).any()


def test_each_output_and_experiment_is_judged_alone_and_gaps_stay():
    u = levels(0)
    y, drawn = plant(u), historian(plant(u), ROWS[::10])
    drawn[203:247] = np.nan
    arguments = np.r_[u, u], np.c_[np.r_[y, y], np.r_[y, drawn]], np.repeat([0, 1], 1000)
    wanted = np.c_[np.r_[y, y], np.r_[y, np.where(ROWS % 10, np.nan, drawn)]]
    with pytest.warns(UserWarning, match="column 1 of y, 860 of 2,000 rows lie on straight lines"):
        channels, data = read_training(*arguments)
    np.testing.assert_array_equal(data.Y, wanted)
    with pytest.warns(UserWarning, match="straight lines"):
        np.testing.assert_array_equal(read_update(channels, *arguments).Y, wanted)


def test_a_fit_is_that_of_the_scans_alone():
    u = levels(0)
    y, model = plant(u), IntervalPredictor(RegressorNARX(Ridge(1e-3), 30, 0), cv=2, random_state=0)
    wanted = model.fit(u, np.where(ROWS % 4, np.nan, y)).predict_interval(u).upper
    with pytest.warns(UserWarning, match="straight lines") as said:
        model.fit(u, historian(y, ROWS[::4]))
    assert [warning.filename for warning in said] == [__file__]
    np.testing.assert_allclose(model.predict_interval(u).upper, wanted)
