"""`tune` on known simulated plants beside a global search, and its time beside a fit's.

python benchmarks/tuning.py
"""

import warnings
from functools import partial

import control
import numpy as np
from scipy.optimize import differential_evolution
from scipy.signal import lfilter
from speed import long_record, report, seconds

from ivnn_sysid import IntervalPredictor, Record

MS, FILTER_RATIO = 1.6, 10
OMEGA = np.geomspace(1e-4, 3.14, 800)
s = control.tf("s")
# Each plant's rational part, its dead time, and the sample time.
BATCH = {
    "lag, short dead time": (1 / (10 * s + 1), 1, 0.2),
    "lag, equal dead time": (1 / (s + 1), 1, 0.1),
    "lag, long dead time": (1 / (s + 1), 5, 0.25),
    "two lags, dead time": (1 / ((10 * s + 1) * (3 * s + 1)), 2, 0.5),
    "three lags": (1 / (s + 1) ** 3, 0, 0.05),
    "four lags": (1 / (s + 1) ** 4, 0, 0.1),
    "integrator, dead time": (1 / s, 1, 0.1),
    "integrator, lag, dead time": (1 / (s * (s + 1)), 0.5, 0.1),
}


def known(plant):
    """The plausible plants from a log that leaves next to no doubt."""
    rng = np.random.default_rng(0)
    u = rng.choice([-1.0, 1], 2000).repeat(rng.integers(1, 40, 2000))[:2000]
    y = control.forced_response(plant, U=u).outputs + 1e-5 * rng.normal(size=len(u))
    return IntervalPredictor(plant).fit(Record(u, y, plant.dt)).linearize(0.0, 0.0)


def judged(plant, kp, ki, kd, filter_time):
    """The integral of the absolute error after a unit load step, and the larger peak of |S| and |T|."""
    b, a, dt, response = plant
    rise, run = np.array([2, -2]) / dt, np.ones(2)  # Tustin's s is rise / run
    lag = run + filter_time * rise
    d = np.convolve(rise, lag)
    c = kp * d + ki * np.convolve(run, lag) + kd * np.convolve(rise, rise)
    z = np.exp(1j * OMEGA)
    loop = response * np.polyval(c, z) / np.polyval(d, z)
    y = lfilter(np.convolve(b, d), np.convolve(a, d) + np.convolve(b, c), np.ones(3000))
    error = np.nan_to_num(np.abs(y).sum() * dt, nan=1e300)
    return error, np.max(np.maximum(1, np.abs(loop)) / np.abs(1 + loop))


def least_error(plant, near):
    """By differential evolution, within a factor of 7 of the gains `near`, and over the filter's time."""

    def cost(logs):
        kp, ki, kd, longer = np.exp(logs)
        with np.errstate(all="ignore"):
            error, peak = judged(plant, kp, ki, kd, longer * max(kd / kp / FILTER_RATIO, plant[2] / 2))
        return np.log(min(error, 1e300)) + 20 * max(np.log(peak / MS), 0)

    bounds = [*((np.log(gain) - 2, np.log(gain) + 2) for gain in near), (0, 2)]
    return np.exp(differential_evolution(cost, bounds, tol=0, atol=1e-3, rng=0, polish=False).fun)


def batch():
    print("| Plant | Absolute error over the least | Peak |\n|---|---|---|")
    for name, (rational, delay, dt) in BATCH.items():
        sampled = control.c2d(rational, dt) * control.tf(1, [1] + [0] * round(delay / dt), dt)
        b, a = (np.ravel(part) for part in control.tfdata(sampled))
        plant = np.pad(b, (len(a) - len(b), 0)), a, dt, sampled(np.exp(1j * OMEGA))
        found = known(control.ss(sampled)).tune("PID", ms=MS)
        error, peak = judged(plant, found.kp, found.ki, found.kd, found.filter_time)
        print(f"| {name} | {error / least_error(plant, (found.kp, found.ki, found.kd)):.3f} | {peak:.3f} |")


def times():
    fit = partial(IntervalPredictor(random_state=0, verbose=False).fit, Record(*long_record(1000)))
    model = fit()
    plant = model.linearize(0.0)
    jobs = {
        "`linearize` and `tune`, PI": lambda: model.linearize(0.0).tune(),
        "The same, PID": lambda: model.linearize(0.0).tune("PID"),
        "`model.tune`": model.tune,
        "`margins` on 200 plants": partial(plant.margins, plant.tune().controller, random_state=1),
    }
    print("\n| Work | Beside | Time ratio | Times |\n|---|---|---|---|")
    *own, of_fit = seconds(*jobs.values(), fit, repeats=2)
    for name, time in zip(jobs, own, strict=True):
        report(name, "a default fit on 1,000", (time, of_fit))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    batch()
    times()
