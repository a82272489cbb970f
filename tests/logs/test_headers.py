import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from ivnn_sysid.logs import read_log

Y = 1.5 + np.arange(12)
TIMED = "".join(f"{k / 2},{k // 4},{y}\n" for k, y in enumerate(Y))
UNTIMED = "".join(f"{k // 4},{y}\n" for k, y in enumerate(Y))
FORMS = {
    "commas": lambda text: text,
    "tabs": lambda text: text.replace(",", "\t"),
    "semicolons": lambda text: text.replace(",", ";").replace(".", ","),
}


@pytest.fixture(params=FORMS)
def saved(request):
    return FORMS[request.param]


@pytest.mark.parametrize(
    ("head", "names", "units"),
    [
        ("time,u,y\ns,%,K\n,Avg,Max", "u y", "% K"),
        ("time,u,y\n,SMP,AVG\nsec,V,m3/h", "u y", "V m3/h"),
        ("time,u,y\ndouble,int16,float32\n[s],[%],[K]", "u y", "% K"),
        (
            "Rig,Shed,Bob\nTime,FI1,TI2\nTime stamp,Feed flow,Wall temperature\ns,l/min,°C",
            "FI1 TI2",
            "l/min °C",
        ),
        ("Time,FI1,TI2\n,Feed flow,Wall temperature", "FI1 TI2", " "),
        ("Zeit,Zulauf,Stand\nSekunden,Liter,Zoll", "Zulauf Stand", "Liter Zoll"),
        ("time,u,y\ns,V,V\nMin,0,1.5\nMax,2,12.5\nMean,1,7", "u y", "V V"),
        ("time,u,y\ns,,", "u y", " "),
        ("Unit,V,K\ntime,u,y", "u y", "V K"),
        ("Operator,Bob,nights\nt,V,A", "V A", " "),
        ("Scope 5\nX-Axis,1,2\nSECOND,Volt,Ampere", "1 2", "Volt Ampere"),
        ("Time,101,102\ns,VDC,C\n,Avg,Avg", "101 102", "VDC C"),
        ("Logger 3\ntime,2,1", "2 1", " "),
        ("Source,CH1,CH2\nSecond,Volt,Volt", "CH1 CH2", "Volt Volt"),
        ("time,T,T\n,Min,Max", "T_Min T_Max", " "),
        (",Pump,Tank\ntime,T,T", "Pump_T Tank_T", " "),
        ("Test Time (s),flow (l/min),level [cm]", "flow_(l/min) level_[cm]", "l/min cm"),
        ("time / s,flow / l/min,u[0]", "flow_/_l/min u[0]", "l/min "),
    ],
)
def test_the_row_of_names_and_the_units(read, saved, head, names, units):
    names = [name.replace("_", " ") for name in names.split()]
    record = read(saved(head + "\n" + TIMED), *names)
    assert [*record.input_names, *record.output_names] == names
    assert [*(record.input_units or [""]), *(record.output_units or [""])] == units.split(" ")
    assert record.dt == 0.5
    assert_array_equal(record.y, Y)


def test_a_description_also_finds_its_column(read):
    record = read("Time,FI1,TI2\n,Feed flow,Wall temperature\n" + TIMED, "feed flow", "wall temperature")
    assert record.output_names == ("TI2",)


def test_a_channel_that_was_not_saved_is_no_position(read):
    with pytest.raises(ValueError, match="no column '1'"):
        read("x-axis,2,3\nsecond,Volt,Volt\n" + TIMED, "1", "3")


def test_a_whole_header_may_be_repeated(read):
    head, rows = "time,u,y\ns,%,K\n,Avg,Avg\n", TIMED.splitlines(keepends=True)
    assert_array_equal(read(head + "".join(rows[:6]) + head + "".join(rows[6:])).y, Y)


def test_a_workbook_with_several_rows_of_header(tmp_path):
    head = [["Sample rate", "4 Hz"], [], [2, 3], ["V", "K"], ["Avg", "Avg"]]
    rows = [*head, *([0, y] for y in Y), [], [], [1, 7], [1, 8]]
    pd.DataFrame([row or [None, None] for row in rows]).to_excel(
        tmp_path / "a.xlsx", header=False, index=False
    )
    record = read_log(tmp_path / "a.xlsx", "2", "3")
    assert (record.dt, record.output_units, list(record.groups)) == (0.25, ("K",), [0] * 12 + [1] * 2)


@pytest.mark.parametrize(
    ("line", "dt"),
    [
        ("Sample Interval,2.5e-3", 0.0025),
        ("Sampling interval,200ms", 0.2),
        ("# sample rate: 50 Hz", 0.02),
        ("SAMPLE RATE (kHz),2", 0.0005),
        ("Sample rate,100", 0.01),
        ("Sampling rate = 1.25 kS/s", 0.0008),
        ("Scan interval,5,min", 300),
        ("Logging interval,00:00:10", 10),
        ("Interval [ms],20", 0.02),
        ("Abtastrate: 10 Hz", 0.1),
        ("% dt = 0.1", 0.1),
        ("Rig 2 (sample time 0.5 s)", 0.5),
        ("Start,Increment\n-0.2,0.001", 0.001),
        ("Scan rate: 50 mV/s", None),
        ("Flow rate,5", None),
        ("Calibration interval,30 days", None),
        ("Interval,100", None),
        ("Sample time,08:00:00", None),
        ("Sample rate: 10 Hz\nSample interval: 1 s", None),
    ],
)
def test_a_rate_in_the_head(read, saved, line, dt):
    record = read(saved(f"Logger\n{line}\n\nu,y\n{UNTIMED}"))
    assert record.dt == pytest.approx(dt)
    assert_array_equal(record.y, Y)


def test_a_stated_rate_is_treated_as_a_time_column_would_be(read):
    text = "Sample rate: 10 Hz\nu,y\n" + UNTIMED
    assert_array_equal(read(text, dt=0.2).y, Y[::2] + 0.5)
    assert len(read(text, dt=0.2, time=False)) == 12
    with pytest.raises(ValueError, match="finer"):
        read(text, dt=0.05)


def test_a_stated_rate_settles_the_time_column(read):
    def log(stamps):
        return "Sample rate: 4 Hz\ntime,u,y\n" + "".join(f"{t},0,{k}\n" for k, t in enumerate(stamps))

    assert read(log(250 * np.arange(12))).dt == 0.25
    coarse = read(log(np.arange(2, 40) // 4))
    assert (coarse.dt, list(coarse.y)) == (0.25, list(range(38)))
    with pytest.raises(ValueError, match="states a sample time of 0.25 s"):
        read(log(range(12)))


@pytest.mark.parametrize(
    "line",
    [
        "u: {u}, y: {y}",
        "u={u} y={y}",
        "u = {u} V; y = {y} rpm",
        "u:{u}\ty:{y}",
        "10:00:{k:02}.000 -> u:{u},y:{y}",
    ],
)
def test_labelled_lines(read, line):
    record = read("Booting\n" + "".join(line.format(k=k, u=k // 4, y=y) + "\n" for k, y in enumerate(Y)))
    assert_array_equal(np.c_[record.X, record.y], np.c_[np.arange(12) // 4, Y])
    assert record.dt == (1 if "->" in line else None)


def test_nul_bytes_within_a_row_are_refused(read):
    with pytest.raises(ValueError, match="Row 14 holds NUL"):
        read("u,y\n" + UNTIMED + "1,2\0\0\0003\n")


@pytest.mark.parametrize("title", ["Time,morning", "Name,Bob", "Rig,Shed"])
@pytest.mark.parametrize("names", [("u", "y"), ("gain", "count")])
def test_a_title_as_wide_as_the_data_is_not_the_names(read, title, names):
    record = read(f"{title}\n{','.join(names)}\n" + "".join(f"1,{y}\n" for y in Y), *names)
    assert (*record.input_names, *record.output_names) == names


def test_a_rate_above_columns_with_no_names(read):
    assert read("# Sample rate: 20 Hz\n" + UNTIMED, 0, 1).dt == 0.05


def test_signals_with_time_columns_of_their_own(read):
    text = "Time,u,Time,y\n" + "".join(f"{k},1,{2 * k},{k}\n" for k in range(9))
    assert [read(text, "u", []).dt, read(text, [], "y").dt] == [1, 2]
    with pytest.raises(ValueError, match="time columns of their own"):
        read(text)


@pytest.mark.parametrize("head", ["t,t1,t2,t3,t4\n", "Time,Time2,a,b,c\n", ""])
def test_columns_that_are_named_alike_are_not_further_clocks(read, head):
    assert read(head + "".join(f"08:00:0{k},{3 * k},{5 * k},0,1\n" for k in range(9)), 3, 4).dt == 1


@pytest.mark.parametrize(
    ("head", "step", "dt"),
    [
        ("Tag names,u,y", 5, 5),
        ("Time base,5\n\n,u,y", 5, 5),
        ("Time base,0.5\n\n,u,y", 0.5, 0.5),
        ("Time base,1\n\nName,u,y", 1, 1),
        ("Name,u,y", 1, None),
        ("Signal,u,y", 5, None),
        (",u,y", 5, None),  # every fifth row of a DataFrame
        ("Time base,2\n\n,u,y", 5, None),
        ("Time base,5 ms\n\n,u,y", 5, None),
        ("Time base,5\n\nposition,u,y", 5, None),
    ],
)
def test_a_first_column_with_no_name(read, saved, head, step, dt):
    record = read(saved(head + "\n" + "".join(f"{step * k},0,{y}\n" for k, y in enumerate(Y))))
    assert record.dt == dt
    assert_array_equal(record.y, Y)
