"""Logs that have a plausible wrong reading."""

import pytest


def test_a_date_far_from_the_clock_is_used(read):
    rows = [f"2024-03-0{1 + k // 4},A,10:00:0{k},{k},1\n" for k in range(8)]
    record = read("Date,Rig,Time,u,y\n" + "".join(rows))
    assert record.time[4] - record.time[3] == 86401


def test_a_version_is_no_date(read):
    assert read("fw,u,Time,y\n" + "".join(f"1.2.3,0,10:00:0{k},1\n" for k in range(8))).dt == 1


@pytest.mark.parametrize(
    ("name", "dt"), [("minutes elapsed", 60), ("time_ms_utc", 1e-3), ("elapsed_ms_rel", 1e-3)]
)
def test_a_unit_before_a_qualifier(read, name, dt):
    assert read(f"{name},u,y\n0,0,1\n1,0,2\n2,0,3\n").dt == pytest.approx(dt)


def test_a_tag_with_a_hash_is_data(read):
    assert list(read("tag,u,y\nA,0,1\n#2,0,2\n# note\nB,0,3\nC,0,4\n").y) == [1, 2, 3, 4]


def test_a_row_commented_out_is_dropped_and_counted(read):
    record = read("u,y\n0,1\n0,2\n0,3\n#2,9\n0,4\n")
    assert list(record.y) == [1, 2, 3, 4]
    assert "1 row commented out" in record.note


@pytest.mark.parametrize("fault", ["2,1,ERR", "2,ERR,ERR", "ERR,ERR,ERR"])
def test_a_fault_is_not_the_header(read, fault):
    with pytest.raises(ValueError, match=r"Row 3 .*ERR"):
        read(f"0,1,5\n1,1,6\n{fault}\n" + "".join(f"{k},1,7\n" for k in range(3, 12)), 1, 2)


def test_a_stated_decimal_comma_holds_between_commas(read):
    assert list(read("t,u,y\n0,0,987\n1,0,1.012\n2,0,1.100\n", decimal=",").y) == [987, 1012, 1100]


def test_the_note_counts_the_final_experiments(read):
    rows = [f"{t},0,{k}\n" for t in (0, 1, 2, 3, 7, 8, 9, 40, 41, 42) for k in range(4)]
    record = read("t,u,y\n" + "".join(rows), dt=1)
    assert len(set(record.groups)) == 3
    assert "3 experiments" in record.note


def table(head, row, count=40):
    return head + "\n" + "".join(row(k) + "\n" for k in range(count))


@pytest.mark.parametrize("mark", ["", "# "])
@pytest.mark.parametrize(
    ("first", "second"), [("time,u,y", "time,y,u"), ("u,y,z", "y,u,z"), ("t,u,y", "t,w,y")]
)
def test_a_header_that_changes_is_refused(read, mark, first, second):
    text = table(mark + first, lambda k: f"{k},1,2") + table(mark + second, lambda k: f"{40 + k},2,1")
    with pytest.raises(ValueError, match="Row 42 names the columns anew"):
        read(text, missing=["u", "y", "w"])


def test_settings_beside_the_first_rows_cost_none_of_them(read):
    settings = ["Record Length,40,Points", "Sample Interval,0.001,s", "Source,CH1,", *[",,"] * 37]
    record = read("".join(f"{each},{k / 1000},{k}\n" for k, each in enumerate(settings)), [], 4, time=3)
    assert (record.dt, list(record.y)) == (0.001, list(range(40)))


def test_samples_that_only_a_counter_shows_to_be_lost(read):
    text = table("Sample rate,10 Hz\nSample,u,y", lambda k: f"{k + 100 * (k >= 25)},1,{k}")
    assert list(read(text).groups) == [0] * 25 + [1] * 15
    assert read(text, time=False).groups is None
    assert read(table("Seq,u,y", lambda k: f"{k % 256},1,{k}", 600)).groups is None


def test_the_time_of_the_test_comes_before_that_of_the_step(read):
    record = read(table("Step Time (s),Test Time (s),u,y", lambda k: f"{k % 20},{k},1,{k}"))
    assert list(record.time) == list(range(40))


def test_a_line_with_a_further_label_is_kept(read):
    record = read(table("Booting", lambda k: f"u:1 y:{k}" + " battery:3" * (k % 5 == 0)))
    assert (record.groups, list(record.y)) == (None, list(range(40)))


@pytest.mark.parametrize("title", ["Bench,Supply,Two", "Bench,Supply,Two\n", "Operator,Bob,nights"])
def test_names_that_look_like_units_below_a_title(read, title):
    record = read(table(f"{title}\ns,V,A", lambda k: f"{k / 2},1,{k}"), "V", "A")
    assert (record.input_names, record.output_names, record.dt) == (("V",), ("A",), 0.5)
    assert list(record.y) == list(range(40))


def test_a_time_in_several_units_is_refused(read):
    with pytest.raises(ValueError, match="Row 22"):
        read(table("time,u,y", lambda k: f"{k} {'s' if k < 20 else 'ms'},1,{k}"))


def test_statistics_below_the_data_are_no_samples(read):
    record = read(table("No,u,y", lambda k: f"{k},1,{k}") + ",,\nStatistics,,\nMinimum,1,0\nAverage,1,19\n")
    assert (record.groups, list(record.y)) == (None, list(range(40)))


def test_a_date_spread_over_columns(read):
    text = table("Year,Month,Day,Time,u,y", lambda k: f"2024,3,{1 + 3 * (k // 24)},{k % 24}:00:00,1,{k}")
    assert list(read(text).time[23:25]) == [23 * 3600, 72 * 3600]
    with pytest.raises(ValueError, match="from 0 to 24"):
        read(table("Year,Month,Day,Hour,u,y", lambda k: f"2024,3,1,{100 * k},1,{k}", 20))


@pytest.mark.parametrize("delimiter", [" ", ",", "\t", ";"])
@pytest.mark.parametrize("head", [[], ["time y"]])
@pytest.mark.parametrize("events", [(0, 1), (2, 9), (20, 35)])
def test_events_among_the_samples_are_refused(read, delimiter, head, events):
    lines = [f"heater {k}.5 1" if k in events else f"{k}.5 20" for k in range(40)]
    with pytest.raises(ValueError, match="two kinds of line.*'heater"):
        read("\n".join(head + lines).replace(" ", delimiter), [], 1)


def test_settings_above_the_names_are_no_events(read):
    assert len(read(table("Limit,0,1,2\nLimit,3,4,5\nu,y", lambda k: f"1,{k}"))) == 40
