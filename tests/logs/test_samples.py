"""Invented logs in the layouts of real instruments."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ivnn_sysid.logs import read_columns, read_log

SAMPLES = Path(__file__).parent / "samples"
STEP = np.array([1, 1, 1, 1, 1, 1.6, 2.02, 2.314, 2.52, 2.664, 2.765, 2.835])


@pytest.mark.parametrize(
    ("name", "signals", "dt", "height", "units"),
    [
        ("scope_numbered_channels.csv", ("2", "3"), 0.002, 2, (("Volt",), ("Volt",))),
        ("toa5.dat", ("Heater_Avg", "Water_Avg"), 60, 2, (("W",), ("Deg C",))),
        ("labview_no_x.lvm", ("Drive", "Speed"), 0.05, 2, (("Volts",), ("Volts",))),
        ("labview_x_value_gap.lvm", ("Drive", "Speed"), 0.05, 2, (("Volts",), ("Volts",))),
        ("wincc_three_tags.csv", ("Valve", "Level"), 60, 50, (None, None)),
        ("dspace.mat", ("Drive", "Speed"), 0.01, 2, (None, None)),
    ],
)
def test_a_step_response(name, signals, dt, height, units):
    record = read_log(SAMPLES / name, *signals)
    assert (record.dt, *record.input_names, *record.output_names) == (dt, *signals)
    assert (record.input_units, record.output_units) == units
    assert_array_equal(np.c_[record.X, record.y], np.c_[height * (np.arange(12) > 3), STEP])
    assert_array_equal(record.groups, [0] * 8 + [1] * 4 if "gap" in name else None)
    assert set(signals) <= set(read_columns(SAMPLES / name))


@pytest.mark.parametrize("output", ["VarValue", "Level"])
def test_dates_outrank_a_misnamed_count(output):
    record = read_log(SAMPLES / "wincc_one_tag.csv", [], output)
    assert (record.dt, record.output_names) == (60, (output,))
    assert_array_equal(record.y, STEP)


@pytest.mark.parametrize("options", [{}, {"dt": 60}, {"time": False, "dt": 60}])
def test_tags_are_never_mixed(options):
    with pytest.raises(ValueError, match="one tag a row.*'Valve', 'Level', 'Oven'"):
        read_log(SAMPLES / "wincc_three_tags.csv", [], "VarValue", **options)
    assert read_columns(SAMPLES / "wincc_three_tags.csv") == ["TimeString", "Valve", "Level", "Oven"]


def test_microseconds_need_their_unit():
    with pytest.raises(ValueError, match="time_unit="):
        read_log(SAMPLES / "microseconds.csv", "motor", "rate")
    assert read_log(SAMPLES / "microseconds.csv", "motor", "rate", time_unit="us").dt == 0.02


@pytest.mark.parametrize(
    ("name", "samples", "dt"),
    [
        ("steady_10p1s.csv", 300, 10.1),
        ("rate_doubles.csv", 80, 1),
        ("hourly_clock.csv", 30, 3600),
        ("utc_suffix.csv", 12, 1),
        ("version_7_3.mat", 50, 0.5),
    ],
)
def test_one_whole_experiment(name, samples, dt):
    record = read_log(SAMPLES / name, 1, 2)
    assert (len(record), record.dt, record.groups) == (samples, dt, None)
    assert np.isfinite(record.y).all()


@pytest.mark.parametrize("dt", [None, 300])
def test_a_cycler_that_slows_down_is_one_experiment(dt):
    record = read_log(SAMPLES / "cycler_two_rates.mpt", "I/mA", "Ewe/V", dt=dt)
    assert (record.groups, record.time[-1]) == (None, 3900)
    assert (record.input_units, record.output_units) == (("mA",), ("V",))


def test_bare_separators_are_a_gap():
    record = read_log(SAMPLES / "empty_rows.csv", "heater", "temp")
    assert_array_equal(np.c_[record.y, record.groups], [[20, 0]] * 4 + [[35, 1]] * 4)


def test_a_value_on_its_own_row_is_kept():
    record = read_log(SAMPLES / "lab_value_on_its_own_row.csv", "flow", "temp")
    assert_allclose(record.y[::20], [26.22, 26.66, 26.69])
    assert (len(record), np.isfinite(record.y).sum(), np.isfinite(record.X).all()) == (58, 3, True)


def test_the_variables_of_version_7_3_are_sorted():
    assert read_columns(SAMPLES / "version_7_3.mat") == ["t", "u", "y"]


def test_labelled_lines():
    record = read_log(SAMPLES / "serial_labels.log", "Duty", "Speed")
    assert (len(record), record.y[5], record.X[5, 0], record.input_units) == (12, 160, 20, ("%",))


def test_the_measured_stack_by_run(measured_data):
    record = read_log(measured_data / "sofc/stack_iv_sweeps.csv", "I153", "U153", groups="run")
    assert (record.dt, list(dict.fromkeys(record.groups))) == (3, list(range(1, 31)))
    assert np.isfinite(record.y).mean() > 0.99


@pytest.mark.parametrize(("unit", "dt"), [(None, 20), ("ms", 0.02), ("us", 2e-5), ("min", 1200)])
def test_a_wandering_loop_has_one_grid_in_any_unit(unit, dt):
    stamps = np.loadtxt(SAMPLES / "wandering_loop.csv", delimiter=",", skiprows=1, usecols=0)
    record = read_log(SAMPLES / "wandering_loop.csv", "pwm", "count", time_unit=unit)
    kept = np.isfinite(record.y)
    assert (record.dt, record.groups) == (dt, None)
    assert kept.sum() > 0.95 * len(stamps)
    assert np.abs(stamps[record.y[kept].astype(int)] / 20 - record.time[kept] / dt).max() < 0.8
    assert_array_equal(record.y, read_log(SAMPLES / "wandering_loop.csv", "pwm", "count").y)


def test_the_fields_of_an_iddata():
    record = read_log(SAMPLES / "iddata.mat", "data.InputData", "data.OutputData")
    assert (record.dt, len(record)) == (0.02, 60)


def test_a_trend_whose_time_has_no_name():
    record = read_log(SAMPLES / "trend.txt", "TC1:OP", "TC1:PV")
    k = np.arange(30)
    assert (record.dt, record.input_units, record.output_units) == (72, ("%",), ("C",))
    assert_allclose(np.c_[record.time, record.X, record.y], np.c_[72 * k, 50 + k % 7, 35 + k / 100])


def test_events_above_the_samples_are_refused():
    with pytest.raises(ValueError, match="two kinds of line.*'pwm: 16.310 0.000'.*'10.010 22.000'"):
        read_log(SAMPLES / "heater_events.txt", [], 1)
