"""The race, on a simulated plant whose data pin a network down."""

from dataclasses import replace

import numpy as np
from scipy.signal import lfilter

from ivnn_sysid import IntervalPredictor, metrics
from ivnn_sysid.identify.trials import Bench


def test_all_folds_go_on_from_the_one_with_the_best_minimum(monkeypatch):
    rng = np.random.default_rng(0)
    u = rng.uniform(-2, 2, 4000)
    clean = np.tanh(lfilter([0, 0.6], [1, -0.5], np.tanh(1.5 * u)) + 0.5)
    y, refine, heats = clean + 0.002 * rng.normal(size=4000), Bench.refine, []

    def stuck_at_first(bench, heat):
        heats.append(heat)
        if len(heats) > 1:
            return refine(bench, heat)
        theta = heat.fit.theta * np.random.default_rng(0).uniform(0.98, 1.02, len(heat.fit.theta))
        return replace(bench._judge(replace(heat.fit, theta=theta)), pinned=True)

    def error():
        heats.clear()
        model = IntervalPredictor(effort="quick", random_state=0).fit(u, y)
        return metrics.rmse(clean[20:], model.predict(u)[20:])

    monkeypatch.setattr(Bench, "refine", stuck_at_first)
    escaped = error()
    assert len(heats) == 2
    monkeypatch.setattr(Bench, "escape", lambda bench, folds: None)
    assert escaped < 0.95 * error()
