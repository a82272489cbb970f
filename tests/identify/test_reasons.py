"""The summary's words on why a model got its weight."""

import re

import numpy as np
import pytest
from scipy.signal import lfilter

from ivnn_sysid import IntervalPredictor
from ivnn_sysid.identify.reasons import reasons_for


def test_each_rule_that_had_a_say_is_named():
    errors = np.array([[3.0, 1.0, 9.0, np.inf], [np.nan] * 4, [4.0, -np.sqrt(3), 9.0, 0.0]])
    stacked = np.array([0.3, 0.3, 0.4, 0.0])
    given = {"one_step": False, "by_changes": True, "favour": 0.8, "inflations": np.array([0, 0, 2.0, 5.0])}
    given["integrators"] = np.array([False, False, True, False])
    assert reasons_for(errors, **given, stacked=stacked, final=np.array([0.5, 0.5, 0, 0])) == (
        "3 candidates weighed by the changes of their errors in free run",
        "RMS error over the least (weight): 2.5 (50%), 1 (50%)",
        "the process models' RMS error is 2.5 times the best other's",
        "the output made few independent swings, so they are favoured by 0.80 of 1",
        "1 charged for a step response far from theirs",
        "the plant settles, so 40% of the weight was taken from models that drift",
    )
    last = reasons_for(errors, **given, stacked=stacked, final=np.array([0.2, 0.2, 0.6, 0]))[-1]
    assert "exact integrators rose from 40% to 60%" in last


def test_one_step_favours_the_process_models_and_a_rich_log_does_not():
    rng = np.random.default_rng(0)

    def summary(u):
        y = lfilter([0, 0.1], [1, -0.9], u) + rng.normal(0, 0.02, len(u))
        return IntervalPredictor(effort="quick", random_state=0).fit(u, y).summary()

    step, rich = summary(np.repeat([0.0, 1], [30, 90])), summary(rng.normal(size=1000))
    assert "they are favoured" in step
    assert "they are favoured" not in rich
    assert "by their errors in free run" in rich
    assert "feedback" not in rich
    assert "integrator" not in rich


def test_an_exact_integrator_is_named():
    u, kicks = np.random.default_rng(1).normal(size=(2, 800))
    y = lfilter([0, 0.1], [1, -1], u) + 0.02 * np.cumsum(kicks)
    summary = IntervalPredictor(effort="quick", random_state=0).fit(u, y).summary()
    assert "% exact integrator: linear model" in summary


def test_feedback_that_does_no_harm_is_named():
    rng = np.random.default_rng(0)
    u, y = np.zeros((2, 800))
    level = integral = 0.0
    for t, set_point in enumerate(rng.uniform(-1, 1, 16).repeat(50)):
        y[t] = level + rng.normal(0, 0.01)
        integral += 0.1 * (set_point - y[t])
        u[t] = set_point - y[t] + integral
        level = 0.9 * level + 0.1 * u[t]
    summary = IntervalPredictor(effort="quick", random_state=0).fit(u, y).summary()
    assert "shows feedback, but" in summary


def test_the_plant_is_described_within_the_data():
    """The median of two levels is one of them, at which this slow lag would rest far beyond the log."""
    rng = np.random.default_rng(0)
    u = np.repeat((-1.0) ** np.arange(200), np.resize([5, 4, 3, 4, 4, 3], 200))
    y = lfilter([0, 0.02], [1, -0.98], u) + rng.normal(0, 0.002, len(u))
    summary = IntervalPredictor(effort="quick", random_state=0).fit(u, y).summary()
    level = float(re.search(r"where y = (\S+)\. ", summary)[1])
    assert level == pytest.approx(u.mean(), abs=0.01)
    assert "outside the training data" not in summary
