import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal


def log(stamps, name="time"):
    return f"{name};u;y\n" + "".join(f"{stamp};0;{k}\n" for k, stamp in enumerate(stamps))


def assert_whole(record, samples, dt):
    assert (record.dt, record.groups) == (dt, None)
    assert_array_equal(record.y, np.arange(samples))


@pytest.mark.parametrize("start", ["2024-02-01 23:50", "2023-12-31 23:50", "2024-03-18 11:50"])
@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d %H:%M:%S UTC",
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y/%m/%d %H:%M GMT+1",
        "%Y-%m-%d %H:%M:%S +0000 UTC",
        "%d.%m.%y %H:%M:%S MEZ",
        "%d/%m/%y %H:%M",
        "%m/%d/%y %I:%M:%S %p EST",
        "%m/%d/%Y %I:%M %p",
        "%y-%m-%d %H:%M:%S",
        "%y/%m/%d,%H:%M:%S",
        "%y.%m.%d %H:%M:%S",
        "%d-%b-%y %H:%M:%S",
        "%d %B %Y %H:%M",
        "%b %d, %Y %I:%M:%S %p",
        "%a %b %d %H:%M:%S %Y",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%d/%m/%Y %H:%M:%S:000",
        "%d.%m.%Y %H.%M.%S",
        "%Y-%m-%d_%H-%M-%S",
        "%Y%m%dT%H%M%SZ",
        "%Y%m%d %H:%M:%S",
        "%Y%m%d%H%M%S",
        "%Y%m%d%H%M",
        "%H%M%S",
        "%H%M%S.00",
        "%H:%M:%S",
        "%H:%M:%S UTC",
        "%I:%M:%S %p",
    ],
)
def test_spellings(read, form, start):
    assert_whole(read(log(pd.date_range(start, periods=30, freq="min").strftime(form))), 30, 60)


@pytest.mark.parametrize("form", ["%d.%m.%y;%H:%M:%S", "%Y%m%d;%H%M%S", "%Y-%m-%d;%H%M%S", "%Y%m%d;%H:%M"])
def test_a_day_beside_the_clock(read, form):
    stamps = pd.date_range("2024-03-18 09:55", periods=10, freq="min")
    record = read(log(stamps.append(stamps + pd.Timedelta(days=2)).strftime(form), "Date;Time"))
    assert (record.dt, record.time[10], record.groups[-1]) == (60, 2 * 86400, 1)


@pytest.mark.parametrize("form", ["%y-%m-%d", "%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%Y%m%d"])
def test_days_with_two_digit_years(read, form):
    assert_whole(read(log(pd.date_range("2024-03-10", periods=12).strftime(form))), 12, 86400)


@pytest.mark.parametrize("hours", [1, 3, 6, 12])
def test_a_slow_clock_passes_midnight(read, hours):
    assert_whole(read(log(f"{k * hours % 24}:00:00" for k in range(30))), 30, 3600 * hours)


@pytest.mark.parametrize(
    "stamps",
    [
        ["22:00:00", "23:00:00", "24:00:00", "01:00:00"],
        ["23:00:00", "24:00:00", "25:00:00", "26:00:00"],
        ["2024-03-18 23:00", "2024-03-18 24:00", "2024-03-19 01:00"],
        ["31.03.2023 23:00:00", "31.03.2023 24:00:00", "01.04.2023 01:00:00"],
        ["3/18/2024 11:00 PM", "3/19/2024", "3/19/2024 1:00 AM"],
        ["0 days 23:00:00", "1 days 00:00:00", "1 days 01:00:00"],
    ],
)
def test_midnight(read, stamps):
    assert_whole(read(log(stamps)), len(stamps), 3600)


def test_minutes_and_seconds_pass_the_hour(read):
    assert_whole(read(log(["59:59.0", "59:59.5", "00:00.0", "00:00.5"])), 4, 0.5)


def test_a_clock_as_a_number(read):
    assert_whole(read(log([95957, 95958, 95959, 100000, 100001])), 5, 1)
    assert_whole(read(log(range(95900, 95960))), 60, 1)
    for stamps, unit in [([80000, 80100, 80200], "hhmmss"), ([857, 858, 859, 900, 901], "hhmm")]:
        with pytest.raises(ValueError, match="time_unit='hhmmss' or 'hhmm'"):
            read(log(stamps))
        assert_whole(read(log(stamps), time_unit=unit), len(stamps), 60)


@pytest.mark.parametrize("minutes", [1, 15, 60])
@pytest.mark.parametrize(
    "form", ["%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M", "%Y-%m-%d %H:%M %Z", "%Y-%m-%d %H:%M%z"]
)
@pytest.mark.parametrize(
    ("zone", "start"),
    [
        ("Europe/Berlin", "2024-03-30 20:00"),
        ("Europe/Berlin", "2024-10-26 20:00"),
        ("Europe/London", "2023-10-28 20:00"),
        ("America/Chicago", "2024-03-09 20:00"),
        ("America/Chicago", "2024-11-02 20:00"),
    ],
)
def test_daylight_saving(read, zone, start, form, minutes):
    stamps = pd.date_range(start, periods=720 // minutes, freq=f"{minutes}min", tz=zone)
    assert_whole(read(log(stamps.strftime(form))), len(stamps), 60 * minutes)


def test_an_hour_lost_on_another_night_is_a_gap(read):
    stamps = pd.date_range("2024-03-24 01:00", periods=180, freq="min")
    assert read(log(stamps[stamps.hour != 2])).groups[-1] == 1


@pytest.mark.parametrize(
    ("stamps", "cause"),
    [
        (["2024-06-05 02:58", "2024-06-05 02:59", "2024-06-05 02:00", "2024-06-05 02:01"], "Daylight saving"),
        (["12:59:58", "12:59:59", "01:00:00", "01:00:01"], "12-hour clock"),
        ([0, 1, 2, 0, 1, 2], "groups="),
        (["2024-06-05 02:58 CET", "2024-06-05 02:59 PST"], "another time zone"),
        (["2024-06-05 02:58", "2024-06-05 02:61"], "Row 3.*not a time"),
        (["2024-02-28 02:58", "2024-02-30 02:59"], "Row 3.*not a time"),
    ],
)
def test_refusals_name_the_cause_and_never_advise_sorting(read, stamps, cause):
    with pytest.raises(ValueError, match=cause) as refusal:
        read(log(stamps))
    assert "sort" not in str(refusal.value).lower()


def test_the_newest_row_may_come_first(read):
    record = read(log(pd.date_range("2024-03-18", periods=9, freq="min")[::-1]))
    assert (record.dt, list(record.y)) == (60, list(range(9))[::-1])


@pytest.mark.parametrize("step", [100, 250, 1000, 5000, 20_000, 60_000, 1e6, 1 / 1440, 1 / 86400])
def test_an_unlikely_step_asks_for_its_unit(read, step):
    with pytest.raises(ValueError, match="time_unit="):
        read(log(step * np.arange(40)))
    assert read(log(step * np.arange(40)), time_unit="s").dt == pytest.approx(step)


@pytest.mark.parametrize("step", [1e-6, 1e-3, 20, 120, 150, 900, 3600, 86400])
def test_a_likely_step_is_seconds(read, step):
    assert read(log(step * np.arange(40))).dt == step


def both(name, counts, seconds):
    dates = (pd.Timestamp("2024-03-18 08:00") + pd.to_timedelta(seconds, unit="s")).strftime(
        "%d.%m.%Y %H:%M:%S"
    )
    return log([f"{count};{date}" for count, date in zip(counts, dates, strict=True)], f"{name};Logged")


@pytest.mark.parametrize(
    ("name", "step", "dt"),
    [
        ("time", 50, 0.05),
        ("time", 1500, 1.5),
        ("time", 2, 120),
        ("time", 1, 5),
        ("time (s)", 2000, 2),
        ("Time_ms", 1e6 / 1440, 60),
        ("timestamp", 1e7, 1),
        ("Time [s]", 0.25, 0.25),
    ],
)
def test_a_count_is_checked_against_the_dates(read, name, step, dt):
    assert_whole(read(both(name, step * np.arange(200), dt * np.arange(200))), 200, dt)


def test_two_clocks_that_disagree_are_refused(read):
    text = both("time (s)", 7 * np.arange(50), 2 * np.arange(50))
    for options in [{}, {"time": "time"}, {"time_unit": "s"}]:
        with pytest.raises(ValueError, match="by 7 s a row.*'Logged' by 2 s"):
            read(text, **options)
    assert [read(text, time="Logged").dt, read(text, time="time", time_unit="s").dt] == [2, 7]


@pytest.mark.parametrize("counts", [np.arange(60), np.arange(60) % 40])
def test_a_pause_that_only_the_dates_show(read, counts):
    record = read(both("time (s)", counts, np.r_[0:40, 500:520]))
    assert_array_equal(record.groups, [0] * 40 + [1] * 20)


@pytest.mark.parametrize("name", ["ms", "Millitm", "Time_ms"])
def test_milliseconds_in_the_next_column(read, name):
    stamps = [f"2024-03-18 08:00:{k // 5:02};{k % 5 * 200}" for k in range(40)]
    assert_whole(read(log(stamps, f"Date;{name}")), 40, 0.2)


def test_dates_that_cannot_be_read_still_contradict_a_count(read):
    days = [f"0{day}/02/2024 08:00" for day in range(1, 8)]
    with pytest.raises(ValueError, match="dayfirst"):
        read(log([f"{day};{1e6 * k}" for k, day in enumerate(days)], "Logged;Time_ms"))
    assert read(log([f"{day};{24 * k}" for k, day in enumerate(days)], "Logged;Time_h")).dt == 86400


def test_spaces_that_do_not_break(read):
    assert_whole(read(log(f"3/18/2024,\u00a08:00:0{k}\u202fAM" for k in range(5))), 5, 1)
