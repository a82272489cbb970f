"""The sample time that the steps of one steady rate stand for."""

import numpy as np

from ..data.arrays import Floats

# How far a rate is rounded, so that the logs of one rig agree.
MAX_DRIFT = 0.005  # of a clock, where the jitter hides it from step to step
MAX_OVERSLEEP = 0.009  # of a loop that sleeps for a round time


def estimate_rate(steps: Floats) -> tuple[float, float]:
    """The roundest sample time that the positive `steps` allow, and the relative doubt in it."""
    typical = np.quantile(steps, 0.5, method="lower")
    usable = np.abs(steps - typical) < 0.9 * typical  # no skipped samples
    halves = np.flatnonzero(steps[1:] + steps[:-1] < 1.1 * typical)  # and no extra row between two samples
    if 4 * len(halves) < len(steps):
        usable[halves] = usable[halves + 1] = False
    regular = steps[usable] if usable.any() else steps
    mean = float(regular.mean())
    jitter = float(regular.std()) / mean
    # The correlation of each step with the next is −½ for a timer, which makes up for a late stamp,
    # 0 for a loop that sleeps, and near 1 for a loop whose period wanders.
    errors = regular - mean
    correlation = errors[1:] @ errors[:-1] / (errors @ errors) if len(errors) > 30 and jitter > 3e-4 else -0.5
    if correlation > 0.5 and jitter > 4 * MAX_OVERSLEEP:  # the next log will have another mean
        periods = [_rounded(mean, digits) for digits in (1, 2, 3)]
        return next(period for period in periods if abs(period / mean - 1) <= jitter / 4), jitter / 2
    # Where samples are skipped amid much jitter, some have passed for late ones.
    if jitter > 0.05 and ((short := steps[steps < 4.5 * typical]) > 1.9 * typical).mean() > 0.03:
        for _ in range(4):
            mean = float(short.sum() / np.rint(short / mean).sum())
    # Jitter in the stamps cancels along the log, all but the ends of each unbroken stretch.
    error = max(3 * jitter * np.sqrt(1 + len(steps) - len(regular)) / len(regular), 1e-6)
    slack = MAX_OVERSLEEP if correlation > -0.25 else min(jitter, MAX_DRIFT)
    doubt = max(error, slack, min(jitter, 0.02))
    for period in _settings(mean):
        if abs(period / mean - 1) <= max(error, slack):
            return period, doubt
    for digits in range(1, 8):
        periods = [_rounded(mean, digits), *([60 * _rounded(mean / 60, digits)] if mean > 59 else [])]
        # A round frequency has to fit more closely, or 11 ms would become 90 Hz.
        frequency = _rounded(1 / mean, digits)
        if abs(frequency * mean - 1) <= min(max(error, jitter if digits == 1 else 0), 2e-3):
            if digits == 1:
                return 1 / frequency, doubt
            periods += [1 / frequency] if frequency.is_integer() else []
        period = min(periods, key=lambda period: round(abs(period / mean - 1), 12))
        if abs(period / mean - 1) <= error:
            return period, doubt
    return mean, doubt


def _settings(mean: float) -> list[float]:
    """The nearest sample times that a person would set: one digit, 15 or 25, in minutes or seconds."""
    settings = []
    for unit in (60, 1) if mean > 59 else (1,):
        two = _rounded(mean / unit, 2)
        settings.append(unit * _rounded(mean / unit, 1))
        if f"{two:e}"[:3] in ("1.5", "2.5"):
            settings.append(unit * two)
    return settings


def _rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")
