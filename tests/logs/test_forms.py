import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.io import savemat

from ivnn_sysid.logs import find_column, read_columns, read_log

LOG = pd.DataFrame(
    {
        "time": 0.5 * np.arange(8),
        "u": [0, 0, 1200.5, 1200.5, 3, 3, -1, -1],
        "y": [1.25, 1.5, np.nan, 2.125, -4, 0.5, 7, 8],
    }
)
DATED = LOG.assign(time=pd.Timestamp("2024-03-13 23:59:58") + pd.to_timedelta(LOG.time, unit="s"))
CLEAN = LOG.to_csv(index=False, lineterminator="\n")
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def dated(form, **options):
    return DATED.to_csv(index=False, date_format=form, **options)


TEXTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "aligned": LOG.to_string(index=False),
    "aligned, commas": LOG.to_string(index=False).replace(".", ","),
    "aligned, dates": dated("%Y-%m-%d %H:%M:%S.%f", na_rep="NaN").replace(",", " "),
    "numpy header": "# " + LOG.to_csv(index=False, sep=" ", na_rep="nan"),
    "decimal commas": GERMAN,
    "quoted decimal commas": LOG.to_csv(index=False, decimal=","),
    "thousands": GERMAN.replace("1200", "1.200"),
    "quoted thousands": CLEAN.replace("1200.5", '"1,200.5"'),
    "title": 'Rig 2, 5" pipe\nGain,2\nOperator,none,day shift\n\n' + CLEAN,
    "units": GERMAN.replace("y\n", "y\ns;%;°C\n"),
    "title and units": "Test;;\n;;\n" + GERMAN.replace("y\n", "y\n[s];;[°C]\n"),
    "blank lines": CLEAN.replace("\n", "\n\n") + ",,\n",
    "doubled returns": CLEAN.replace("\n", "\r\r\n"),
    "returns alone": CLEAN.replace("\n", "\r"),
    "index": LOG.reset_index().to_csv(),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "spaces": CLEAN.replace(",", " , "),
    "comment": CLEAN.replace("\n2.0,", "\n# opened\n2.0,"),
    "header again": CLEAN.replace("\n2.0,", "\ntime,u,y\n2.0,"),
    "milliseconds": LOG.assign(time=1000 * LOG.time).to_csv(index=False).replace("time", "tempo_ms"),
    "iso": dated("%Y-%m-%dT%H:%M:%S.%f+01:00"),
    "day first": dated("%d.%m.%Y %H:%M:%S,%f", sep=";", decimal=","),
    "month first": dated("%m/%d/%y %I:%M:%S.%f %p"),
    "clock over midnight": dated("%H:%M:%S.%f"),
    "date and clock": dated("%Y-%m-%d,%H:%M:%S.%f").replace('"', "").replace("time", "Date,Time"),
}
WRITERS = {
    "seconds.xlsx": lambda path: LOG.to_excel(path, startrow=2, startcol=1),
    "dates.xlsx": lambda path: DATED.to_excel(path, index=False),
    "seconds.parquet": LOG.to_parquet,
    "indexed.parquet": DATED.set_index("time").to_parquet,
    "vectors.mat": lambda path: savemat(path, {**LOG.to_dict("list"), "gain": 2}),
}


def assert_is_the_log(record):
    assert (record.dt, record.input_names, record.output_names, record.groups) == (0.5, ("u",), ("y",), None)
    assert_array_equal(np.c_[record.time, record.X, record.y], LOG)


@pytest.mark.parametrize("form", TEXTS)
def test_every_text_form_gives_the_same_record(read, form):
    assert_is_the_log(read(TEXTS[form], " U", "Y"))


@pytest.mark.parametrize("name", WRITERS)
def test_every_binary_form_gives_the_same_record(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert_is_the_log(read_log(tmp_path / name, ["u"], ["y"]))
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:100])
    with pytest.raises(ValueError, match=f"{name}: This cannot be read"):
        read_log(tmp_path / name, ["u"], ["y"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings(read, encoding):
    assert read(CLEAN.replace("y", "Höhe °C"), 1, 2, saved_as=encoding).output_names == ("Höhe °C",)


def test_another_code_page_can_be_named(read):
    assert read(CLEAN.replace("y", "Ток"), 1, "ток", saved_as="cp1251", encoding="cp1251").y[0] == 1.25


def test_odd_names_survive(tmp_path):
    names = ["T", "T.1", "<b>T</b>", "=1+1", "$x_$", "NA"]
    frame = pd.DataFrame(np.arange(60).reshape(10, 6), columns=names)
    for path, write in [(tmp_path / "a.csv", frame.to_csv), (tmp_path / "a.parquet", frame.to_parquet)]:
        write(path, index=False)
        assert read_columns(path) == names
        record = read_log(path, names[1:], [])
        assert (record.input_names, record.n_outputs, record.time) == (tuple(names[1:]), 0, None)
        assert_array_equal(record.X, frame[names[1:]])


def test_matching():
    names = ["t", "T", "Flow (l/s)", "flow (%)", "0"]
    assert [find_column(names, each) for each in ["T", "FLOW(%)", "0", "1", -1, 5]] == [1, 3, 4, 1, 4, None]
    with pytest.raises(ValueError, match=r"positions \[2, 3\]"):
        find_column(names, "flow")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\n" + CLEAN.replace("-4.0", "ERR"), "Row 8 has 'ERR' in column 'y'"),
        (CLEAN.replace("1.25", "ERR"), "Row 2 has 'ERR'"),
        (CLEAN.replace("0.0,0.0,1.25", "0.0,ERR,ERR"), "Row 2 has 'ERR'"),
        (CLEAN.replace("-4.0", "inf"), "Row 6 has 'inf'"),
        (CLEAN.replace("2.125", "2,125"), "Row 5 .* 4 cells for 3 columns"),
        (CLEAN.replace(",", " "), "Row 4 .* 2 cells for 3 columns"),
        (GERMAN.replace("-4,0", "-4.5"), "Row 6 has '-4.5'.*decimal mark"),
        (CLEAN.replace("\n2.0,", "\n0.7,"), "Row 6 has '0.7'.*backwards"),
        ("time;u;y\n0;1;987\n1;2;1.234\n", "Row 3 has '1.234'.*1.234 or 1234.*decimal="),
        ('time,u,y\n0,1,987\n1,2,"1,234"\n', "Row 3 has '1,234'.*1.234 or 1234"),
        ("time,u,y\n01/02/2024,1,2\n02/02/2024,1,2\n", "Row 3 .*'02/02/2024'.*dayfirst"),
        ("time,u,y\n10:14,1,2\n10:15,1,2\n", "Row 2 .*hours or minutes"),
        ("time (ticks),u,y\n0,1,2\n1,1,2\n", "time_unit="),
        ("time,u,y\n1700000000000,1,2\n1700000000100,1,2\n", "may count days or milliseconds"),
        ("time,u,y\n45323.0,1,2\n45323.25,1,2\n", "Row 2 .*may count days"),
        (CLEAN.replace("2.0,3.0,", "2.0,"), "Row 6 .* 2 cells for 3 columns"),
        ("time,u,z\n0,1,2\n", "no column 'y'.*'time', 'u', 'z'"),
        ("time,u,y\n", "No rows of numbers"),
        ("", "empty"),
    ],
)
def test_errors_name_the_place(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_options_settle_what_is_ambiguous(read):
    numbers, dates = "time;u;y\n0;1;987\n1;2;1.234\n", "time,u,y\n01/02/2024,1,2\n02/02/2024,1,2\n"
    assert [read(numbers, decimal=mark).y[1] for mark in ".,"] == [1.234, 1234]
    assert [read(dates, dayfirst=first).dt / 86400 for first in (True, False)] == [1, 31]
    assert read("time,u,y\n10:14,1,2\n10:15,1,2\n", time_unit="h").dt == 60


def test_a_last_row_cut_short_is_dropped(read):
    record = read(CLEAN + "4.0,12")
    assert_is_the_log(record)
    assert "unfinished last row" in record.note


def test_decimals_that_start_after_the_first_rows(read):
    text = "time;u;y\n" + "".join(f"{k};0;1\n" for k in range(900)) + "900;0;1,5\n"
    assert read(text).y[-1] == 1.5


@pytest.mark.parametrize(
    ("name", "columns", "dt", "first", "samples"),
    [
        ("logs/kantor_step_test.csv", ("Q1", "T1"), 1, (0, 20.9), 801),
        ("logs/tclab_step_test.csv", ("Q1", "T1"), 1, (50, 22.84), 901),
        ("logs/tclab_sine_test_5min_period.csv", ("Q1", "T1"), 1, (50, 22.2), 901),
        ("logs/drone_jitter.csv", ("u_pct", "angulo_deg"), 0.01, (-7.78, 0.38), 6039),
        ("logs/valve1_0.csv", ("Current", "volume flow raterms"), 1, (1.3302, 32), 1200),
        ("logs/air_step_1_5_90.mat", ("Heizung", "Temperatur"), 0.01, (1, 26.33259), 18061),
        ("tclab/apmonitor_mimo_1s.txt", ("Heater 1", "Temperature 1"), 1, (0, 20.83), 599),
    ],
)
def test_measured_logs(measured_data, name, columns, dt, first, samples):
    record = read_log(measured_data / name, *columns)
    assert record.dt == dt
    assert (record.X[0, 0], record.y[0]) == pytest.approx(first)
    assert len(record) == pytest.approx(samples, rel=0.003)


def test_parquet_names_its_extra(tmp_path, monkeypatch):
    (tmp_path / "a.parquet").write_bytes(b"PAR1")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ImportError, match=r"ivnn-sysid\[parquet\]"):
        read_columns(tmp_path / "a.parquet")
