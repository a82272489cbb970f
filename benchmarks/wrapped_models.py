"""Bands round python-control and sysidentpy models, as rows of Markdown tables.

Usage: python benchmarks/wrapped_models.py [SEEDS]. SEEDS is the number of runs with a changed gain.
"""

import sys

import control
import numpy as np
from sysidentpy.basis_function import Polynomial
from sysidentpy.model_structure_selection import FROLS
from sysidentpy.parameter_estimation import LeastSquares

from ivnn_sysid import IntervalPredictor, datasets, metrics

WARMUP, GAIN, NOISE, FIT, TEST = 50, 1.15, 0.05, 1000, 4000


def beside_kalman(seed, horizons):
    """For each horizon: our RMSE, the Kalman filter's, and our coverage."""
    rng, n = np.random.default_rng(seed), FIT + TEST
    system = control.c2d(control.ss([[0, 1], [-1, -0.6]], [[0], [1]], [[1, 0]], 0), 0.2)
    A, B, C, push = system.A, system.B, system.C, np.array([[0], [NOISE]])
    u = rng.normal(size=n // 20).repeat(20)
    disturbed = control.ss(A, np.hstack([B, push]), C, 0, system.dt)
    y = control.forced_response(disturbed, U=[u, rng.normal(size=n)]).outputs[0] + rng.normal(0, NOISE, n)
    gain = control.dlqe(A, push, C, 1.0, NOISE**2)[0]
    kalman = control.ss(A - gain @ C, np.hstack([B, gain]), C, 0, system.dt)
    model = IntervalPredictor(system, random_state=0).fit(u[:FIT], y[:FIT])
    for horizon in horizons:
        states = control.forced_response(kalman, U=[u, y]).states
        for _ in range(horizon - 1):
            states = np.roll(A @ states + B * u, 1, axis=1)
        band = model.predict_interval(u[FIT:], y=y[FIT:], horizon=horizon)
        runs = band.center, (C @ states)[0, FIT:]
        yield *(metrics.rmse(y[FIT + WARMUP :], run[WARMUP:]) for run in runs), band.coverage(y[FIT:])


def frols(degree, lags):
    return FROLS(xlag=lags, ylag=lags, basis_function=Polynomial(degree), estimator=LeastSquares())


def bilinear(rng, gain):
    u, y = rng.uniform(0.1, 0.9, FIT // 4).repeat(4), np.full(FIT, 0.4)
    for k in range(1, FIT):
        y[k] = 0.6 * y[k - 1] + gain * u[k - 1] * (0.25 + 0.1 * y[k - 1]) + 0.005 * rng.normal()
    return u[:, None], y


def gain_change_records(seed):
    """For each plant: one record from before the change, and five from after it."""
    rng, gains = np.random.default_rng(seed), [1.0] + 5 * [GAIN]
    tanks = [record for k in range(3) for record in datasets.make_two_tanks(random_state=3 * seed + k)]
    return {
        "bilinear": [bilinear(rng, gain) for gain in gains],
        "two tanks": [(record.X / gain, record.y) for record, gain in zip(tanks, gains, strict=True)],
    }


def after_gain_change(model, records):
    (X, y), log, *later = records
    predictor = IntervalPredictor(model.fit(X=X, y=y[:, None]), random_state=0).fit(*log)
    return np.mean([predictor.predict_interval(X, y_init=y[:WARMUP]).coverage(y) for X, y in later])


def main(seeds):
    horizons = (1, 10)
    means = np.mean([list(beside_kalman(seed, horizons)) for seed in range(5)], axis=0)
    for horizon, (ours, best, coverage) in zip(horizons, means, strict=True):
        print(f"| Horizon {horizon} | {ours:.4f} | {best:.4f} | {coverage:.1%} |", flush=True)

    runs = [gain_change_records(seed) for seed in range(seeds)]
    for plant, degree, lags in (("bilinear", 2, 2), ("two tanks", 2, 3), ("two tanks", 1, 3)):
        held = [after_gain_change(frols(degree, lags), records[plant]) for records in runs]
        print(
            f"| {plant}, degree {degree} | {np.median(held):.1%} | {min(held):.1%} to {max(held):.1%} |",
            flush=True,
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10)
