import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal


def log(time, u=0, y=None):
    rows = np.broadcast_arrays(time, u, time if y is None else y)
    return "time (s),u,y\n" + "".join(f"{t},{a},{b}\n" for t, a, b in zip(*rows, strict=True))


@pytest.mark.parametrize("samples", [40, 300, 5000])
@pytest.mark.parametrize("jitter", [0.002, 0.02])
@pytest.mark.parametrize("rate", [10.1, 0.99, 0.0203, 61, 5.05, 1.234, 1 / 128])
def test_a_steady_rate_invents_no_samples(read, rate, jitter, samples):
    record = read(log(rate * (np.arange(samples) + np.random.default_rng(0).normal(0, jitter, samples))))
    assert record.dt == pytest.approx(rate, rel=0.3 / samples)
    assert np.isfinite(record.y).sum() == len(record) == samples


@pytest.mark.parametrize("jitter", [0, 0.01])
@pytest.mark.parametrize(
    "stretches",
    [
        [(1, 60), (0.5, 200)],
        [(0.5, 100), (1, 100)],
        [(1, 90), (0.7, 90)],
        [(2, 50), (0.1, 99), (2, 50)],
        [(1, 99), (10, 30)],
    ],
)
def test_the_slower_of_two_rates_is_used(read, stretches, jitter):
    time = np.cumsum(np.repeat(*zip(*stretches, strict=True)))
    record = read(log(time + np.random.default_rng(0).uniform(-jitter, jitter, len(time))))
    slow = max(stretches)[0]
    assert (record.dt, record.groups) == (slow, None)
    assert np.isnan(record.y).sum() <= 1
    assert np.nanmax(np.abs(record.y - record.time)) < 0.75 * slow
    assert f"{min(stretches)[0]:g} s and {slow:g} s" in record.note


def test_the_faster_of_two_rates_can_be_asked_for(read):
    time = np.r_[0:60, 60:80:0.5]
    record = read(log(time), dt=0.5)
    assert_array_equal(record.y[np.isfinite(record.y)], time)


def test_an_outage_is_still_a_gap_at_either_rate(read):
    time = np.r_[0:500, 600:1500, 1500:6000:100, 20_000:22_000:100]
    assert read(log(time)).groups[-1] == 2


@pytest.mark.parametrize("seed", range(5))
def test_rows_written_at_random_times_are_one_experiment(read, seed):
    time = np.cumsum(np.random.default_rng(seed).choice([1, 1, 1, 2, 3, 7, 20, 45, 90], 200))
    record = read(log(time, np.arange(200) // 7))
    assert (record.dt, record.groups) == (1, None)
    assert_array_equal(record.y[np.isfinite(record.y)], time)
    assert read(log(np.r_[time, time + 1e5])).groups[-1] == 1


def test_rows_written_on_a_deadband_are_one_experiment(read):
    u, y, rows = np.repeat([1, 0, 2, 1, 3], 400), 0.0, [(0, 1, 0.0)]
    for t in range(1, len(u)):
        y += 0.05 * (u[t - 1] - y)
        if abs(y - rows[-1][2]) > 0.02 or u[t] != u[t - 1]:
            rows.append((t, u[t], y))
    record = read(log(*np.transpose(rows)))
    assert (record.dt, record.groups) == (1, None)
    assert_array_equal(record.X[:, 0], u[: len(record)])


def test_no_step_within_dt_starts_an_experiment(read):
    text = log(np.r_[0:100, 399:500, 799:900], np.repeat([0, 1, 2], [100, 101, 101]))
    assert read(text).groups[-1] == 2
    assert read(text, dt=300).groups is None


def test_short_bursts_stay_apart(read):
    assert read(log((1000 * np.arange(20)[:, None] + np.arange(8)).ravel())).groups[-1] == 19


@pytest.mark.parametrize("late", [0, 0.3, -0.4])
@pytest.mark.parametrize("lab_first", [True, False])
def test_a_laboratory_row_joins_its_sample(read, late, lab_first):
    flows, labs = [(t, t // 8, "") for t in range(40)], [(t + late, "", t) for t in range(5, 40, 5)]
    rows = sorted(labs + flows if lab_first else flows + labs, key=lambda row: row[0])
    record = read("time,u,y\n" + "".join(f"{t},{u},{y}\n" for t, u, y in rows))
    assert_array_equal(np.c_[record.time, record.X], np.c_[0:40, np.arange(40) // 8])
    assert_array_equal(record.y[5::5], range(5, 40, 5))


def test_a_measurement_survives_a_step_at_its_stamp(read):
    record = read("time,u,y\n0,0,\n1,0,\n2,0,\n3,0,7\n3,5,\n4,5,\n5,5,\n")
    assert (record.X[3, 0], record.y[3]) == (5, 7)


def test_rows_between_samples_do_not_shorten_the_rate(read):
    assert read(log(np.sort(np.r_[0:200, 10.4:200:20]))).dt == 1


def test_an_empty_row_after_every_row_is_layout(read):
    assert read("u,y\n" + "0,1\n,\n" * 9).groups is None


@pytest.mark.parametrize("labels", [["a", "b", "c"], [7, 3, 5]])
@pytest.mark.parametrize("order", ["in blocks", "in turns"])
def test_runs(read, labels, order):
    rows = [(run, t) for run in labels for t in range(6)]
    rows = rows if order == "in blocks" else sorted(rows, key=lambda row: row[1])
    record = read("run,time,u,y\n" + "".join(f"{run},{t},0,{t}\n" for run, t in rows), groups="Run")
    assert_array_equal(record.groups, np.repeat(labels, 6))
    assert_array_equal(np.c_[record.time, record.y], np.tile(np.c_[0:6, 0:6], (3, 1)))


def test_runs_that_need_care(read):
    assert list(read("run,u,y\nA,0,1\n,0,2\n,0,3\nB,0,4\n,0,5\n", groups="run").groups) == list("AAABB")
    gapped = "run,t,u,y\n" + "".join(f"{1 + (t > 102)},{t},0,1\n" for t in (0, 1, 2, 100, 101, 102, 103, 104))
    assert list(read(gapped, groups="run").groups) == ["1"] * 3 + ["1 (2)"] * 3 + ["2"] * 2
    with pytest.raises(ValueError, match="Row 4 has no run"):
        read("run,u,y\nA,0,1\nA,0,2\n,0,3\nB,0,4\n", groups="run")
    with pytest.raises(ValueError, match="does not name runs"):
        read(gapped, groups="t")


@pytest.mark.parametrize("missing", [[-9999, "bad"], ("-9999", "BAD"), np.array(["-9999.0", "Bad"])])
def test_codes_for_a_missing_value(read, missing):
    text = "time;u;y\n0;0;1,5\n1;0;-9999,0\n2;-9999;2,5\n3;0;Bad\n4;0;3\n5;0;4\n"
    record = read(text, missing=missing)
    assert_allclose(np.c_[record.X, record.y][:4], [[0, 1.5], [0, np.nan], [np.nan, 2.5], [0, np.nan]])
    assert "3 empty or coded cells" in record.note


def test_a_code_is_removed_before_averaging_and_is_no_time(read):
    assert list(read(log(np.arange(4), 1, [2, 0, 3, 5]), missing=0, dt=2).y) == [2, 4]


def test_outages_that_meet_are_not_slow_logging(read):
    assert read(log(np.r_[0:20, 900, 2000:2020, 3000, 4500:4520])).groups[-1] == 4


def test_skipped_samples_do_not_lengthen_a_jittery_rate(read):
    rng = np.random.default_rng(0)
    time = 2 * (np.arange(3000) + rng.uniform(-0.15, 0.15, 3000))
    assert read(log(time[rng.random(3000) > 0.2])).dt == 2


@pytest.mark.parametrize("tagged", [False, True])
@pytest.mark.parametrize("rest", [100, 600])
@pytest.mark.parametrize(("pole", "deadband"), [(0.7, 0.01), (0.9, 0.02), (0.95, 0.002)])
def test_a_single_silence_at_rest_is_no_gap(read, pole, deadband, rest, tagged):
    u, y, rows = np.repeat([1, 0], [rest + 40, 40]), 0.0, [(0, 1, 0.0)]
    for t in range(1, len(u)):
        y += (1 - pole) * (u[t - 1] - y)
        if abs(y - rows[-1][2]) > deadband or u[t] != u[t - 1]:
            rows.append((t, u[t], y))
    by_tag = f"time,tag,value\n0,u,1\n{rest + 40},u,0\n" + "".join(f"{t},y,{y}\n" for t, _, y in rows)
    record = read(by_tag if tagged else log(*np.transpose(rows)))
    assert (record.dt, record.groups) == (1, None)
    assert_array_equal(record.X[:, 0], u[: len(record)])


def test_a_silence_that_ends_on_the_same_output_is_no_gap(read):
    time, u = np.r_[0:30, 200:230], np.repeat([1, 0], 30)
    assert read(log(time, u, np.r_[0:30, 29:-1:-1])).groups is None
    assert read(log(time, u, np.r_[0:30, 0:30])).groups[-1] == 1


@pytest.mark.parametrize("digits", [0, 1, 6])
@pytest.mark.parametrize("lost", [0, 0.1, 0.3])
def test_an_outage_amid_noise_is_a_gap(read, lost, digits):
    rng, time = np.random.default_rng(0), np.r_[0:300, 900:1200]
    time = time[rng.random(600) >= lost]
    assert read(log(time, 0, rng.normal(20, 0.5, len(time)).round(digits))).groups[-1] == 1


def test_a_few_lost_rows_do_not_excuse_an_outage(read):
    time = np.delete(np.r_[0:50, 300:350], [10, 20, 30, 70])
    assert read(log(time, 0, np.arange(len(time)))).groups[-1] == 1


@pytest.mark.parametrize("wander", [0.05, 0.2, 0.35])
@pytest.mark.parametrize("period", [7, 23, 130])
def test_a_period_that_wanders_is_one_rate(read, period, wander):
    steps = period * (1 + wander * np.sin(np.linspace(0, 4 * np.pi, 1000)))
    time = np.cumsum(steps).round() / 1000
    record = read(log(time))
    assert (record.dt, record.groups) == (pytest.approx(period / 1000, rel=1e-3), None)
    # On a grid at the mean period, the share of rows that find no sample of their own is wander / π.
    assert np.isnan(record.y).mean() < wander / np.pi + 0.02
    assert np.nanmax(np.abs(record.y - record.time)) < 0.8 * record.dt


@pytest.mark.parametrize("slow", [20, 30, 40])
def test_the_grid_does_not_depend_on_rounding_errors(read, slow):
    time = 4015 + np.cumsum(np.repeat([20, slow], 200) + np.random.default_rng(0).integers(-3, 4, 400))
    in_milliseconds = read(log(time, 0, range(400)), time_unit="ms")
    in_minutes = read(log(time / 60_000, 0, range(400)), time_unit="min")
    assert_array_equal(in_milliseconds.y, in_minutes.y)
