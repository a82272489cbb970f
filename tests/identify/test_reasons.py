"""The summary's words on why a model got its weight."""

import numpy as np
from scipy.signal import lfilter

from ivnn_sysid import IntervalPredictor
from ivnn_sysid.identify.reasons import reasons_for


def test_each_rule_that_had_a_say_is_named():
    errors = np.array([[3.0, 1.0, 9.0, np.inf], [np.nan] * 4, [4.0, -np.sqrt(3), 9.0, 0.0]])
    stacked = np.array([0.3, 0.3, 0.4, 0.0])
    given = {"one_step": False, "by_changes": True, "favour": 0.8, "inflations": np.array([0, 0, 2.0, 5.0])}
    assert reasons_for(errors, **given, stacked=stacked, final=np.array([0.5, 0.5, 0, 0])) == (
        "3 finalists weighed by the changes of their errors in free run",
        "the process models' RMS error is 2.5 times the best other's",
        "the log leaves the gain open, so they are favoured (80%)",
        "1 charged for a step response far from theirs",
        "the plant settles, so 40% of the weight was taken from models that drift",
    )
    last = reasons_for(errors, **given, stacked=stacked, final=np.array([0.2, 0.5, 0.3, 0]))[-1]
    assert "20% of the weight went to exact integrators" in last


def test_one_step_favours_the_process_models_and_a_rich_log_does_not():
    rng = np.random.default_rng(0)

    def summary(u):
        y = lfilter([0, 0.1], [1, -0.9], u) + rng.normal(0, 0.02, len(u))
        return IntervalPredictor(effort="quick", random_state=0).fit(u, y).summary()

    step, rich = summary(np.repeat([0.0, 1], [30, 90])), summary(rng.normal(size=1000))
    assert "they are favoured" in step
    assert "they are favoured" not in rich
    assert "by their errors in free run" in rich
