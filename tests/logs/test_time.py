import logging

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal


def log(time, u=0, y=None):
    rows = np.broadcast_arrays(time, u, np.arange(len(time)) if y is None else y)
    return "time,u,y\n" + "".join(f"{t},{a},{b}\n" for t, a, b in zip(*rows, strict=True))


@pytest.mark.parametrize("jitter", [0.01, 0.1, 0.2])
@pytest.mark.parametrize("rate", [0.01, 0.25, 3, 1 / 60])
def test_jitter_keeps_every_reading_at_the_round_rate(read, rate, jitter):
    time = rate * (np.arange(400) + np.random.default_rng(0).uniform(-jitter, jitter, 400))
    record = read(log(time))
    assert record.dt == rate
    assert_array_equal(record.y, np.arange(400))


@pytest.mark.parametrize("rate", [1.024, 1 / 128, 0.0101, 90])
def test_an_exact_rate_is_not_rounded(read, rate):
    assert read(log(rate * np.arange(50))).dt == pytest.approx(rate, rel=1e-6)


@pytest.mark.parametrize("slow", [0.996, 1.004])
def test_a_drifting_clock_stays_within_a_sample(read, slow):
    time = slow * np.arange(2000) + np.random.default_rng(0).normal(0, 0.05, 2000)
    record = read(log(time, y=time))
    assert record.dt == 1
    assert np.nanmax(np.abs(record.y - record.time)) < 0.8
    assert np.isfinite(record.y).sum() > 1980


@pytest.mark.parametrize("slow", [1.001, 1.003, 1.008])
def test_logs_of_one_sleeping_loop_share_a_rate(read, slow):
    steps = 0.2 * slow * np.random.default_rng(0).normal(1, 0.001, 300)
    assert read(log(np.cumsum(steps))).dt == 0.2


def test_a_repeated_stamp_is_a_step(read):
    record = read(log([0, 0, 1, 2, 3, 3, 4, 5], [0, 5, 5, 5, 5, 9, 9, 9]))
    assert_array_equal(record.time, np.arange(-1, 6))
    assert_array_equal(record.X[:, 0], [0, 5, 5, 5, 9, 9, 9])
    assert_array_equal(record.y, [0, 1, 2, 3, 5, 6, 7])


def test_short_and_long_gaps(read, caplog):
    with caplog.at_level(logging.INFO, "ivnn_sysid"):
        record = read(log([0, 1, 2, 5, 6, 1e9, 1e9 + 1], [1, 1, 2, 3, 3, 4, 4]))
    assert_array_equal(record.X[:, 0], [1, 1, 2, 2, 2, 3, 3, 4, 4])
    assert_array_equal(record.y, [0, 1, 2, np.nan, np.nan, 3, 4, 5, 6])
    assert_array_equal(record.groups, [0] * 7 + [1] * 2)
    assert_array_equal(record[6:].time, [6, 1e9, 1e9 + 1])
    assert caplog.messages == [record.note]
    assert "2 skipped samples" in record.note


def test_units_that_could_mislead(read):
    text = log(np.arange(5))
    assert read(text.replace("time", "time of day"), time=0).dt == 1
    assert read(text.replace("y\n", "y\nms,counts,ticks\n")).dt == 0.001
    with pytest.raises(ValueError, match="time_unit="):
        read(text.replace("time", "time (10 ms)"))


def test_without_a_time_column_an_empty_row_is_reported(read):
    record = read("u,y\nON,2\n,\nOFF,3\nON,5\n")
    assert_array_equal(record.X[:, 0], [1, 0, 1])
    assert "1 row with no data" in record.note


def test_dt(read):
    text = log(0.1 * np.arange(9), 0.1)
    record = read(text, dt=0.3)
    assert_allclose(np.c_[record.time, record.y], [[0, 1], [0.3, 4], [0.6, 7]])
    assert (record.X == 0.1).all()
    assert read(text, dt=0.10005).dt == 0.10005
    assert read(text, time=False, dt=7).time[-1] == 56
    for dt, message in [(1e-9, "finer"), (100, "longer than the whole log")]:
        with pytest.raises(ValueError, match=message):
            read(text, dt=dt)


def test_stamps_coarser_than_the_samples(read):
    text = log(np.arange(12) // 4)
    with pytest.raises(ValueError, match="share their time"):
        read(text)
    assert_array_equal(read(text, dt=1).y, [1.5, 5.5, 9.5])


def test_a_huge_grid_is_refused(read, monkeypatch):
    monkeypatch.setattr("ivnn_sysid.logs.grid.MAX_CELLS", 20)
    with pytest.raises(ValueError, match="limit"):
        read(log([0, 1, 2, 3, 12]))


@pytest.mark.parametrize(
    ("name", "dt"),
    [
        ("t", 1),
        ("Time [min]", 60),
        ("timeMs", 1e-3),
        ("T (s)", 1),
        ("d.t", 1),
        ("T", None),
        ("dead time", None),
    ],
)
def test_the_time_column_and_its_unit(read, name, dt):
    assert read(log(np.arange(5)).replace("time", name)).dt == dt


def test_a_clock_that_lingers_half_a_sample_late_loses_no_row(read):
    late = np.r_[np.linspace(0, 0.5, 100), np.full(800, 0.5), np.linspace(0.5, 1, 100)]
    time = np.arange(1000) + late + np.random.default_rng(0).normal(0, 0.03, 1000)
    record = read(log(time))
    assert (record.dt, len(record), np.isfinite(record.y).sum()) == (1, 1001, 1000)
