import control
import numpy as np
import pytest
from scipy.signal import lfilter

from ivnn_sysid import IntervalPredictor


def run(rng, samples, kicks):
    u = rng.normal(size=samples + 100)
    y = lfilter([0, 0, 0.01], [1, -2, 1], u + kicks * rng.normal(size=len(u)))
    return u[100:], y[100:] + 0.05 * rng.normal(size=samples)


@pytest.mark.parametrize("kicks", [0.0, 0.1], ids=["sensor noise", "process noise"])
def test_an_error_in_the_starting_speed_keeps_the_band_growing(kicks):
    system, coverages = control.tf([0.01], [1, -2, 1], 1), {1: [], 2: [], 30: []}
    for seed in range(5):
        rng = np.random.default_rng(seed)
        model = IntervalPredictor(system).fit(*run(rng, 500, kicks))
        for _ in range(8):
            u, y = run(rng, 1000, kicks)
            for given, found in coverages.items():
                found.append(model.predict_interval(u, y_init=y[:given]).coverage(y))
        # Thirty samples give the speed to about 0.002 a sample. Kicks then make it wander.
        exact = 3.92 * np.hypot(0.002 * 970, 0.01 * kicks * np.sqrt(970**3 / 3 * (1 + 970 / 500)))
        assert model.predict_interval(u, y_init=y[:30]).width[-1] < 2 * exact
    assert {given: np.mean(found) > 0.85 for given, found in coverages.items()} == dict.fromkeys(
        coverages, True
    )
