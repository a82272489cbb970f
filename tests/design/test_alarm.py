import pickle
from datetime import timedelta

import numpy as np
import pytest


def test_false_alarms_are_about_as_rare_as_asked(lag_predictor, lag_plant):
    u, y = lag_plant(1, 100_000)
    assert 5 < lag_predictor.alarm(2000).scan(u, y).sum() < 75
    assert lag_predictor.alarm(10**7).scan(u, y).sum() == 0


@pytest.mark.parametrize(
    ("change", "delay"),
    [
        (lambda y: y + 0.5, 0),
        (lambda y: 10 + 0.8 * (y - 10), 100),
        (lambda y: y + 0.002 * np.arange(len(y)), 200),
    ],
    ids=["jump", "lost gain", "drift"],
)
def test_a_lasting_change_is_one_alarm(lag_predictor, lag_plant, change, delay):
    u, y = lag_plant(2, 1500)
    y[300:] = change(y[300:])
    (row,) = np.flatnonzero(lag_predictor.alarm(50_000).scan(u, y))
    assert 300 <= row <= 300 + delay


def test_steps_give_what_a_scan_does_in_bounded_memory(lag_predictor, lag_plant):
    u, y = lag_plant(3, 700)
    y[[100, 103, 400]] += 1
    y[200:230] = np.nan
    alarm, flags, sizes = lag_predictor.alarm(50_000), [], []
    for t in range(700):
        flags.append(alarm.step(u[t], y[t]))
        if t in (120, 420):
            assert (alarm.active, alarm.outputs) == (True, ("y",))
            sizes.append(len(pickle.dumps(alarm)))
    assert np.flatnonzero(flags).tolist() == np.flatnonzero(alarm.scan(u, y)).tolist() == [100, 400]
    assert not alarm.active
    assert sizes[1] < sizes[0] + 100


def test_a_new_experiment_is_no_change(lag_predictor, lag_plant):
    u, y = lag_plant(4, 2000)
    rows = (np.arange(0, 2000, 100)[:, None] + np.arange(50)).ravel()
    alarm = lag_predictor.alarm(10**6)
    assert alarm.scan(u[rows], y[rows]).any()
    assert not alarm.scan(u[rows], y[rows], groups=rows // 100).any()


def test_the_time_between_false_alarms(coupled_predictor, lag_predictor):
    for every in (timedelta(hours=8), np.timedelta64(8, "h")):
        assert coupled_predictor.alarm(every).false_alarm_every == 14_400
    for every, message in (
        (timedelta(hours=8), "needs the sample time"),
        (0.01, "from 10"),
        ("8h", "not '8h'"),
    ):
        with pytest.raises(ValueError, match=message):
            lag_predictor.alarm(every)
