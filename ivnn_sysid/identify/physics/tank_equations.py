"""The cascaded tanks' equations, compiled. Levels are in sensor volts, and time in seconds."""

from typing import Any

import numpy as np

from ...data.arrays import Floats
from ...numerics.compiling import compiled
from ...systems.compiled_equations import CompiledUpdate
from .curve import Curve, interpolate

BRIM = 10.0
SENSOR_FROM = 2.0
SENSOR = Curve(span=(SENSOR_FROM, BRIM), bounds=(-2.0, 2.0), knots=17)

# `spill_time` is how fast a level closes on the brim. One Euler step of that length is exactly a clip.
NAMES = ("k1", "k3", "k4", "k5", "k6", "overflow_share", "lag", "spill_time", "sensor")
K1, K3, K4, K5, K6, SHARE, LAG, SPILL_TIME, KNOTS = range(len(NAMES))


def tanks_update() -> CompiledUpdate:
    return CompiledUpdate(NAMES, _rates_at, _simulate_batch)


def measured_level(t: float, x: Floats, u: Floats, params: dict[str, Any]) -> Floats:
    return np.minimum(x[1:2] + SENSOR(x[1], params["sensor"]), BRIM)


def _rates_at(x: Floats, u: Floats, row: Floats) -> Floats:
    lags = len(x) > 2
    inflow = float(x[2]) if lags else 0.0
    rates = _rates(float(x[0]), float(x[1]), inflow, float(u[0]), tuple(row[:KNOTS]), lags)
    return np.array(rates[: len(x)])


def _simulate_batch(*arguments: Any) -> tuple[Floats, Floats]:
    """A plain function is pickled by name, whereas a compiled one would be compiled again for each copy."""
    return _simulate(*arguments)


@compiled
def _rates(
    upper: float, lower: float, inflow: float, pump: float, k: Any, lags: bool
) -> tuple[float, float, float]:
    """Of the two levels, and of the lower tank's `inflow`, which is a state only if it `lags`."""
    speed = 1 / k[SPILL_TIME]
    between = k[K1] * np.sqrt(max(upper, 0.0)) - k[K5] * upper
    filling = k[K4] * pump - between
    rise = min(max(filling, -upper * speed), (BRIM - upper) * speed)
    spill = k[SHARE] * max(filling - rise, 0.0)
    net = (inflow if lags else between) + spill - k[K3] * np.sqrt(max(lower, 0.0)) + k[K6] * lower
    return (
        rise,
        min(max(net, -lower * speed), (BRIM - lower) * speed),
        (between - inflow) / k[LAG] if lags else 0.0,
    )


@compiled
def _simulate(
    rows: Floats, X: Floats, U: Floats, h: float, substeps: int, rk4: bool
) -> tuple[Floats, Floats]:
    runs, n = X.shape
    length = U.shape[1]
    outputs = np.empty((runs, length, 1))
    states = np.empty((runs, length + 1, n))
    lags = n > 2
    for run in range(runs):
        row = rows[run % len(rows)]
        k = (row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7])
        knots = row[KNOTS:]
        a = X[run, 0]
        b = X[run, 1]
        c = X[run, 2] if lags else 0.0
        for t in range(length + 1):
            states[run, t, 0], states[run, t, 1] = a, b
            if lags:
                states[run, t, 2] = c
            if t == length:
                break
            outputs[run, t, 0] = min(b + interpolate(knots, (b - SENSOR_FROM) / (BRIM - SENSOR_FROM)), BRIM)
            pump = U[run, t, 0]
            for _ in range(substeps):
                da, db, dc = _rates(a, b, c, pump, k, lags)
                if rk4:  # `runge_kutta_step` on scalars: arrays would make the search several times slower
                    ea, eb, ec = da, db, dc
                    for ahead, weight in ((h / 2, 2.0), (h / 2, 2.0), (h, 1.0)):
                        ea, eb, ec = _rates(a + ahead * ea, b + ahead * eb, c + ahead * ec, pump, k, lags)
                        da, db, dc = da + weight * ea, db + weight * eb, dc + weight * ec
                    da, db, dc = da / 6, db / 6, dc / 6
                a, b, c = a + h * da, b + h * db, c + h * dc
    return outputs, states
