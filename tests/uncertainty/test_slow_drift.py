import numpy as np
from scipy.signal import lfilter

from ivnn_sysid import IntervalPredictor

DRIFT_WIDTH = 3.92 * np.hypot(0.02, 0.005 / np.sqrt(1 - 0.997**2))


def free_runs(record, seeds):
    """The mean coverage, and the widths (runs, rows), of four fresh records after each fit."""
    coverages, widths = [], []
    for rng in map(np.random.default_rng, range(seeds)):
        model = IntervalPredictor(effort="quick", random_state=0).fit(*record(rng))
        for u, y in (record(rng) for _ in range(4)):
            band = model.predict_interval(u, y=y, warmup=20)
            coverages.append(band.coverage(y))
            widths.append(band.width)
    return np.mean(coverages), np.array(widths)


def test_a_drift_too_slow_for_the_record_to_show_is_mostly_covered(held_levels):
    def record(rng):
        u, (sensor, kicks) = held_levels(rng, 1800, 20), rng.normal(size=(2, 1800))
        y = lfilter([0, 0.15], [1, -0.85], u) + 0.02 * sensor + lfilter([0.005], [1, -0.997], kicks)
        return u[1000:], y[1000:]

    coverage, widths = free_runs(record, seeds=8)
    assert coverage > 0.85
    assert widths[:, 20:].mean() < 1.2 * DRIFT_WIDTH


def test_a_drift_nearly_as_slow_as_the_record_is_covered():
    def record(rng):
        u, drift = rng.uniform(-1, 1, 100).repeat(20), lfilter([0.005], [1, -0.997], rng.normal(size=2000))
        return u[-800:], (lfilter([0, 0.15], [1, -0.85], u) + drift + 0.02 * rng.normal(size=2000))[-800:]

    coverage, widths = free_runs(record, seeds=12)
    assert coverage > 0.91
    assert widths[:, -1].mean() < 1.5 * DRIFT_WIDTH  # its size and its mean are both unknown


def test_an_integrator_is_covered_far_from_its_trained_level():
    coverages, widths = [], []
    for rng in map(np.random.default_rng, range(12)):
        u, kicks = rng.normal(size=(2, 2, 800))
        y = lfilter([0, 0.1], [1, -1], u) + 0.02 * np.cumsum(kicks, axis=1) + [[0], [6]]
        model = IntervalPredictor(effort="quick", random_state=0).fit(u[0], y[0])
        band = model.predict_interval(u[1], y_init=y[1, :20])
        coverages.append(band.coverage(y[1]))
        widths.append(band.width[-1])
    assert np.mean(coverages) > 0.85  # about one log in ten is taken for a slow leak, and missed
    walk_and_drift = 3.92 * 0.02 * np.sqrt(2 * 780)
    assert np.median(widths) < 3 * walk_and_drift  # the leak is unknown too
