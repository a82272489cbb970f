import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from ivnn_sysid.logs import read_columns

U, Y = np.arange(30) // 10 * 25.0, 1.5 + np.arange(30)
WIDE = pd.DataFrame(
    {"time": pd.date_range("2024-03-18 23:50", periods=30, freq="min"), "u": U, "y": Y, "z": -Y}
)
LONG = WIDE.melt("time", var_name="tag")
SHIFT = pd.to_timedelta(LONG.tag.map({"u": 0.9, "y": 0.1, "z": 0.5}), unit="s")
ARRANGEMENTS = {
    "by tag": LONG,
    "by time": LONG.sort_values("time", kind="stable"),
    "newest first": LONG.sort_values("time", kind="stable")[::-1],
    "polled in turn": LONG.assign(time=LONG.time + SHIFT).sort_values("time"),
    "input on change": LONG[(LONG.tag != "u") | (LONG.value.diff() != 0)].sort_values("time", kind="stable"),
    "a tag of words": LONG.assign(value=LONG.value.astype(object).mask(LONG.tag == "z", "Running")),
}


def assert_is_the_log(record):
    assert (record.dt, record.groups, record.input_names, record.output_names) == (60, None, ("u",), ("y",))
    assert_array_equal(np.c_[record.X, record.y], np.c_[U, Y])


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
@pytest.mark.parametrize(
    ("columns", "header", "options"),
    [
        (["tag", "time", "value"], ["TagName", "DateTime", "Value"], {}),
        (["time", "value", "tag"], ["_time", "_value", "_field"], {"index": True}),
        (["time", "tag", "value"], ["ZEIT", "BEZEICHNUNG", "ISTWERT"], {"sep": ";", "decimal": ","}),
        (["tag", "time", "value"], False, {"sep": "\t"}),
    ],
)
def test_arrangements(read, tmp_path, arrangement, columns, header, options):
    frame = ARRANGEMENTS[arrangement][columns].reset_index(drop=True)
    assert_is_the_log(read(frame.to_csv(header=header, **{"index": False} | options), "U", "y"))
    assert sorted(read_columns(tmp_path / "log.csv")[1:]) == ["u", "y", "z"]


@pytest.mark.parametrize("arrangement", ["by tag", "by time", "input on change"])
def test_a_clock_with_no_date(read, arrangement):
    assert_is_the_log(read(ARRANGEMENTS[arrangement].to_csv(index=False, date_format="%H:%M:%S")))


@pytest.mark.parametrize("arrangement", ["by tag", "by time"])
def test_daylight_saving(read, arrangement):
    stamps = pd.date_range("2024-10-27 02:50+02:00", periods=30, freq="min").tz_convert("Europe/Berlin")
    frame = ARRANGEMENTS[arrangement]
    frame = frame.assign(time=stamps.tz_localize(None)[frame.index % 30])
    assert_is_the_log(read(frame.to_csv(index=False)))


def test_units_and_quality(read):
    frame = LONG.assign(Unit=LONG.tag.map({"u": "%", "y": "cm"}), Quality="Good")
    frame.loc[35, ["value", "Quality"]] = 0, "Bad: sensor failure"
    record = read(frame.to_csv(index=False))
    assert (record.input_units, record.output_units) == (("%",), ("cm",))
    assert list(np.flatnonzero(np.isnan(record.y))) == [5]
    frame.loc[40, "Unit"] = "m"
    with pytest.raises(ValueError, match="several units"):
        read(frame.to_csv(index=False))


def test_numbered_tags_are_no_positions(read):
    text = (
        LONG.assign(tag=LONG.tag.map({"u": 3, "y": 1, "z": 0})).to_csv(index=False).replace("tag", "TagIndex")
    )
    assert_array_equal(read(text, "3", "1").y, Y)
    with pytest.raises(ValueError, match="no tag '2'"):
        read(text, "2", "1")


def test_an_input_is_not_invented(read):
    late = read(LONG.drop(index=range(3)).to_csv(index=False))
    assert_array_equal(late.y, Y[3:])
    silent = read(LONG.drop(index=range(12, 30)).to_csv(index=False))
    assert np.isnan(silent.X[-1, 0])


def test_runs_of_tags(read):
    text = pd.concat([LONG.assign(batch="A"), LONG.assign(batch="B")]).to_csv(index=False)
    record = read(text, groups="batch")
    assert_array_equal(record.groups, np.repeat(["A", "B"], 30))
    assert_array_equal(record.y, np.tile(Y, 2))


@pytest.mark.parametrize("options", [{}, {"dt": 60}, {"time": False, "dt": 20}])
@pytest.mark.parametrize(("name", "labels"), [("room", ["hall", "attic"]), ("sensor_id", [1, 2])])
def test_rigs_that_take_turns_are_not_averaged(read, options, name, labels):
    text = (
        pd.concat([WIDE.assign(**{name: label}) for label in labels]).sort_values("time").to_csv(index=False)
    )
    with pytest.raises(ValueError, match=f"take turns.*groups='{name}'"):
        read(text, **options)
    assert_array_equal(read(text, groups=name).y, np.tile(Y, 2))


@pytest.mark.parametrize(
    "words", [["heat"] * 15 + ["cool"] * 15, ["heat"] * 5 + ["cool"] * 20 + ["heat"] * 5, ["rig"] * 30]
)
def test_a_column_of_words_beside_signals_is_no_tag(read, words):
    assert_is_the_log(read(WIDE.assign(name=words).to_csv(index=False)))
    assert_array_equal(read(WIDE[["time", "y"]].assign(name=words).to_csv(index=False), []).y, Y)


@pytest.mark.parametrize(("head", "options"), [("ts,id,val", {}), ("when,sensor,v", {"time": "when"})])
def test_numbered_tags_on_a_numeric_clock(read, head, options):
    text = head + "\n" + "".join(f"{1710000000 + k // 2 * 10},{101 + k % 2},{k}.5\n" for k in range(24))
    assert_array_equal(read(text, "101", "102", **options).y, np.arange(1.5, 24, 2))
    with pytest.raises(ValueError, match="one tag a row"):
        read(text, [], head.split(",")[-1], dt=10, **options)


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
@pytest.mark.parametrize("rows", [slice(7, 8), slice(None, None, 2), slice(45, None), slice(1)])
@pytest.mark.parametrize("spell", [str.upper, " {} ".format, "{}\u00a0".format, "\ufeff{}".format])
def test_a_tag_in_another_spelling_is_the_same_tag(read, arrangement, rows, spell):
    frame = ARRANGEMENTS[arrangement].copy()
    frame.iloc[rows, 1] = frame.tag.iloc[rows].map(spell)
    record = read(frame.to_csv(index=False))
    assert (record.dt, record.groups) == (60, None)
    assert_array_equal(np.c_[record.X, record.y], np.c_[U, Y])


@pytest.mark.parametrize("arrangement", ["by tag", "by time", "polled in turn"])
def test_two_signals_may_differ_only_in_case(read, arrangement):
    record = read(ARRANGEMENTS[arrangement].replace({"tag": {"z": "Y"}}).to_csv(index=False))
    assert_is_the_log(record)
    assert "'Y' taken as another tag than 'y'" in record.note


def test_rows_with_no_tag(read):
    assert_is_the_log(read(LONG.assign(tag=LONG.tag.mask(LONG.tag.duplicated())).to_csv(index=False)))
    lost = read(LONG.assign(tag=LONG.tag.mask(LONG.index == 35)).to_csv(index=False))
    assert "1 row with no tag dropped" in lost.note


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("Good", True, False),
        ("dataintegrity", 192, 0),
        ("Quality", "Good", "Comm Failure"),
        ("StatusCode", 0, 0x80050000),
        ("Status", "No error", "Error"),
    ],
)
def test_spellings_of_a_bad_quality(read, name, good, bad):
    record = read(LONG.assign(**{name: np.where(LONG.index == 35, bad, good)}).to_csv(index=False))
    assert list(np.flatnonzero(np.isnan(record.y))) == [5]
    record = read(WIDE.assign(**{name: np.where(WIDE.index == 5, bad, good)}).to_csv(index=False))
    assert f"1 row kept though marked as bad in {name!r}" in record.note


def test_tags_with_several_values_are_not_joined(read):
    text = WIDE.assign(TagName=np.repeat(["inlet", "outlet"], 15)).to_csv(index=False)
    with pytest.raises(ValueError, match="names several tags"):
        read(text)
    assert list(read(text, groups="TagName").groups[[0, -1]]) == ["inlet", "outlet"]


def test_whole_values_in_a_column_of_their_own(read):
    whole = LONG.tag == "u"
    frame = LONG.assign(intvalue=LONG.value.where(whole), floatvalue=LONG.value.mask(whole))
    assert_is_the_log(read(frame.drop(columns="value").to_csv(index=False)))
