"""The figures by which an engineer knows one channel of a plant: gain, time constant, dead time."""

import math
from collections.abc import Collection
from typing import Literal

import numpy as np

from ..data.arrays import Complexes, Floats
from .plausible import Plants
from .ranges import Range, range_of

RESONANT = 1.3  # the peak of the frequency response over the steady gain
EARLY, LATE = 1 - np.exp(-1 / 3), 1 - np.exp(-1)  # a first-order lag is there after 1/3 and 1 time constant
FELT = 0.05  # of a resonant step response's peak, at which its dead time ends

MOST_POINTS = 1000  # of a step response

Samples = dict[str, Floats]
Behaviour = Literal["settling", "integrating", "unstable"]


def characteristics(
    plants: Plants, kind: Behaviour, length: int, omega: Floats, dt: float, coverage: float
) -> dict[str, Range]:
    """The range of each figure over the `plants`, which have a single channel.

    If even the sign of its effect is unknown, its timing means nothing, and only the gain or rate is given.
    """
    stride = math.ceil(length / MOST_POINTS)
    omega = np.r_[0, omega]
    time = np.arange(0, length, stride) * dt
    with np.errstate(all="ignore"):
        if kind == "unstable":
            radii = np.array([plants.compact(plant).radius for plant in range(len(plants))])
            gains = plants.frequency_responses(omega[1:2])[:, 0, 0, 0].real
            samples = {"gain": gains, "doubling time": np.log(2) * dt / np.log(np.maximum(radii, 1))}
        elif kind == "integrating":
            samples = _of_integrating(time, plants.step_responses(length, stride)[..., 0, 0])
        else:
            steps = plants.step_responses(length, stride)
            responses = plants.frequency_responses(omega)
            samples = _of_settling(time, steps[..., 0, 0], omega / dt, responses[..., 0, 0])
    ranges = {name: range_of(values, coverage) for name, values in samples.items()}
    name = "rate" if kind == "integrating" else "gain"
    has_sign = ranges[name].lower * ranges[name].upper > 0
    if has_sign or "resonance" in ranges or "doubling time" in ranges:
        return ranges
    return {name: ranges[name]}


def remark_on_sign(figures: Collection[str], lower: Floats, upper: Floats) -> str:
    """A sentence on a channel whose gain has no sure sign, from the edges of its step band; or else ""."""
    if len(figures) > 1:
        return ""
    signs = np.sign(lower)[np.sign(lower) * np.sign(upper) > 0]
    if not len(signs):
        return "The log does not show the sign of this effect."
    return (
        f"The output first {'rises' if signs[0] > 0 else 'falls'} after a step up, but the log allows a "
        f"{next(iter(figures))} of 0."
    )


def units_of(output_unit: str, input_unit: str, dt: float | None) -> dict[str, str]:
    time = "s" if dt else "sample"
    ratio = f"{output_unit or 'units'} per {input_unit or 'unit'}" if output_unit or input_unit else ""
    durations = dict.fromkeys(("time constant", "dead time", "doubling time"), "s" if dt else "samples")
    return durations | {
        "gain": ratio,
        "peak gain": ratio,
        "rate": f"{ratio} per {time}".strip(),
        "resonance": f"rad/{time}",
    }


def _of_settling(time: Floats, steps: Floats, omega: Floats, responses: Complexes) -> Samples:
    """Each plant is a row. Unless it resonates, a lag with dead time is fitted by the two-point method.

    With t₁ and t₂ the times at which the step response reaches 28.3% and 63.2% of the gain,

        time constant = 1.5 (t₂ − t₁),    dead time = t₂ − time constant

    So the dead time also holds the lesser lags and any inverse response, as tuning rules assume.
    """
    sizes = np.abs(responses)
    gains = responses[:, 0].real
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


def _of_integrating(time: Floats, steps: Floats) -> Samples:
    """The slope of the step response's second half, and the time at which that line crosses zero."""
    half = len(time) // 2
    rates = (steps[:, -1] - steps[:, half]) / (time[-1] - time[half])
    return {"rate": rates, "dead time": np.clip(time[-1] - steps[:, -1] / rates, 0, time[-1])}


def _is_sharp(omega: Floats, sizes: Floats) -> bool:
    """Whether the plants agree on where the peak is. Uncertainty alone makes peaks too, but anywhere."""
    low, high = np.quantile(omega[sizes.argmax(axis=1)], [0.25, 0.75])
    return bool(high < 1.5 * low)


def _reaching(time: Floats, shares: Floats, level: float) -> Floats:
    """When each row first reaches `level`, by linear interpolation; the last time if it never does."""
    rows = np.arange(len(shares))
    after = np.argmax(shares >= level, axis=1)
    before = np.maximum(after - 1, 0)
    rise = np.where(after > 0, shares[rows, after] - shares[rows, before], np.inf)
    part = (level - shares[rows, before]) / rise
    crossing = time[before] + part * (time[after] - time[before])
    return np.where(shares[rows, after] >= level, crossing, time[-1])
