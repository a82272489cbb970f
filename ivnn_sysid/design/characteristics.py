"""The figures by which an engineer knows one channel of a plant: gain, time constant, dead time."""

import numpy as np

from ..data.arrays import Complexes, Floats

RESONANT = 1.3  # the peak of the frequency response over the steady gain
EARLY, LATE = 1 - np.exp(-1 / 3), 1 - np.exp(-1)  # a first-order lag is there after 1/3 and 1 time constant
FELT = 0.05  # of a response's peak

Samples = dict[str, Floats]


def of_settling(time: Floats, steps: Floats, omega: Floats, responses: Complexes, gains: Floats) -> Samples:
    """Each plant is a row. Time constant and dead time are those of a lag through two points of its step.

    So the dead time also holds the lesser lags and any inverse response, as tuning rules assume.
    """
    sizes = np.abs(responses)
    if np.median(sizes.max(axis=1) / np.abs(gains)) > RESONANT and _is_sharp(omega, sizes):
        first = _reaching(time, np.abs(steps) / np.abs(steps).max(axis=1, keepdims=True), FELT)
        return {
            "gain": gains,
            "resonance": omega[sizes.argmax(axis=1)],
            "peak gain": sizes.max(axis=1),
            "dead time": first,
        }
    early, late = (_reaching(time, steps / gains[:, None], level) for level in (EARLY, LATE))
    lag = 1.5 * (late - early)
    return {"gain": gains, "time constant": lag, "dead time": np.maximum(late - lag, 0)}


def of_integrating(time: Floats, steps: Floats) -> Samples:
    """From the line that the step response follows at its end."""
    half = len(time) // 2
    rates = (steps[:, -1] - steps[:, half]) / (time[-1] - time[half])
    return {"rate": rates, "dead time": np.clip(time[-1] - steps[:, -1] / rates, 0, time[-1])}


def _is_sharp(omega: Floats, sizes: Floats) -> bool:
    """Whether the plants agree on where the peak is. Doubt alone also makes peaks, but anywhere."""
    low, high = np.quantile(omega[sizes.argmax(axis=1)], [0.25, 0.75])
    return bool(high < 1.5 * low)


def _reaching(time: Floats, shares: Floats, level: float) -> Floats:
    """When each row first reaches `level`; the last time if it never does."""
    after, rows = np.argmax(shares >= level, axis=1), np.arange(len(shares))
    before = np.maximum(after - 1, 0)
    part = (level - shares[rows, before]) / np.where(
        after > 0, shares[rows, after] - shares[rows, before], np.inf
    )
    return np.where(
        shares[rows, after] >= level, time[before] + part * (time[after] - time[before]), time[-1]
    )
