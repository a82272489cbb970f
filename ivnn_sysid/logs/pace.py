"""How a log was paced: at one rate, at several, or whenever a value changed."""

from dataclasses import dataclass

import numpy as np

from ..data.arrays import Flags, Floats, Ints
from .merge import differ

LONG_GAP = 10  # samples
LONG_GAP_IF_INPUT_MOVED = 5  # holding the input would invent the time of its change
_SUSTAINED = 8  # steps in a row that make a rate
_APART = 2 ** (1 / 3)  # the least ratio of two rates; irrational, so that whole-numbered steps never tie
_PAIRED = 6  # slow steps beside another that show logging on change
_LONGEST_REST = 100  # times the rest of the log; a longer silence is a gap whatever the values
# The slower of two rates is chosen if it has this share of the time, and keeps this share of the rows.
_SHARE = 0.1
# How far a rate is rounded, so that the logs of one rig agree.
MAX_DRIFT = 0.005  # of a clock, where the jitter hides it from step to step
MAX_OVERSLEEP = 0.009  # of a loop that sleeps for a round time


@dataclass(frozen=True)
class Pace:
    rate: float  # the sample time to use, unless another is asked for
    doubt: float  # relative
    rates: tuple[float, ...]  # every sustained one, fastest first
    uneven: bool  # no step is the usual one


def find_pace(steps: Floats) -> Pace:
    """`steps` are positive and finite."""
    typical = float(np.quantile(steps, 0.5, method="lower"))
    if steps.max() < 1.03 * steps.min():
        rate, doubt = estimate_rate(steps)
        return Pace(rate, doubt, (rate,), False)
    # From one step to the next, so that a change of rate is not counted as jitter.
    jitter = float(np.median(np.abs(np.diff(steps[:100_000])))) / typical
    apart = _APART + jitter
    shortest, longest = _wandering_range(steps, typical, apart)
    faster = _sustained(steps < shortest / apart)
    slower = _sustained(steps > longest * apart)
    main = steps[~(faster | slower)]
    uneven = len(steps) >= _SUSTAINED and not _is_steady(main, 0.25, 0.5)
    rate, doubt = estimate_rate(main)
    if uneven and typical <= 100 * steps.min():
        multiples = steps / steps.min()
        if (np.abs(multiples - multiples.round()) < 0.1).mean() > 0.95:  # scanned steadily, written on change
            rate, doubt = estimate_rate(steps[multiples < 1.5])
            return Pace(rate, doubt, (rate,), True)
    rates = [rate]
    if faster.any() and _is_steady(steps[faster], 0.25, 0.5):
        rates.insert(0, estimate_rate(steps[faster])[0])
    if slower.any() and _is_steady(steps[slower], max(0.1, 2 * jitter), 0.8):
        slow, slow_doubt = estimate_rate(steps[slower])
        rates.append(slow)
        duration = steps[steps < LONG_GAP * slow].sum()
        if slower.sum() * slow >= _SHARE * duration and duration / slow >= _SHARE * len(steps):
            rate, doubt = slow, slow_doubt
    return Pace(rate, doubt, tuple(rates), uneven)


def _is_steady(steps: Floats, within: float, share: float) -> bool:
    return bool((np.abs(steps / np.quantile(steps, 0.5, method="lower") - 1) <= within).mean() >= share)


def _wandering_range(steps: Floats, typical: float, apart: float) -> tuple[float, float]:
    """The least and greatest period that are linked to `typical` by ratios below `apart`.

    A loop's period wanders through the values between its extremes, and a rate that was set anew skips them.
    """
    size = min(_SUSTAINED, len(steps))
    blocks = steps[: len(steps) // size * size].reshape(-1, size)[:: 1 + len(steps) // 100_000]
    local = np.quantile(blocks, 0.5, axis=1, method="lower")  # free of jitter and of skipped samples
    periods = np.unique([typical, *np.quantile(local, np.linspace(0.05, 0.95, 19), method="nearest")])
    clusters = np.split(periods, np.flatnonzero(periods[1:] > apart * periods[:-1]) + 1)
    return next((cluster[0], cluster[-1]) for cluster in clusters if typical in cluster)


def _sustained(off: Flags) -> Flags:
    """Those of the steps that are `off` which come many in a row."""
    edges = np.flatnonzero(np.diff(off, prepend=False, append=False)).reshape(-1, 2)
    found = np.zeros(len(off), bool)
    for start, end in edges[edges[:, 1] - edges[:, 0] >= min(_SUSTAINED, max(len(off) // 5, 4))]:
        found[start:end] = True
    return found


def find_gaps(steps: Floats, before: Floats, after: Floats, n_inputs: int, pace: Pace, dt: float) -> Ints:
    """The steps at which logging had stopped, as opposed to slowed.

    `before` and `after` are the rows at the two ends of each step.
    """
    wide = np.flatnonzero(steps > 2 * pace.rate)
    moved = np.zeros(len(steps), bool)
    moved[wide] = differ(before[wide, :n_inputs], after[wide, :n_inputs])
    limit = np.where(moved, LONG_GAP_IF_INPUT_MOVED + 0.5, LONG_GAP + 0.5)
    gaps = steps > np.maximum(limit * pace.rate, 1.05 * dt)
    finite = np.where(np.isfinite(steps), steps, 0)
    if not (gaps & (finite > 0)).any():
        return np.flatnonzero(gaps)
    some = slice(None, None, 1 + len(steps) // 10_000)
    quiet = np.zeros(len(steps), bool)
    changes = np.abs(after[some] - before[some])
    change = np.abs(after[wide] - before[wide])[:, n_inputs:]
    quiet[wide] = ~(change > 2 * np.quantile(np.nan_to_num(changes[:, n_inputs:]), 0.9, axis=0)).any(axis=1)
    rested = _within_deadband(change, changes[~gaps[some]], finite[some][~gaps[some]] / pace.rate, n_inputs)
    # An output comes to rest by degrees, so rows at the full rate up to the silence speak for an outage.
    rested &= (np.r_[0, finite][wide] > 1.5 * pace.rate) | ~change.any(axis=1)
    gaps[wide[rested & (steps[wide] <= _LONGEST_REST * finite[~gaps].sum())]] = False
    # A logger that has slowed takes several long steps together. One that stopped takes one.
    slow = finite > 1.5 * pace.rate
    long = finite > (LONG_GAP_IF_INPUT_MOVED + 0.5) * pace.rate
    paired = slow & (np.r_[False, slow[:-1]] | np.r_[slow[1:], False])
    if pace.rates[-1] > pace.rate:
        gaps &= ~paired | (steps > limit * pace.rates[-1])
    elif pace.uneven or (paired.sum() >= _PAIRED and (long & paired).sum() >= max(3, long.sum() / 2)):
        # The second longest pair, since two outages may meet by chance.
        pairs = np.partition(np.minimum(finite[1:], finite[:-1]), -2)[-2]
        usual = min(np.quantile(finite[slow], 0.9, method="lower"), pairs)
        # Where rows are written on change, a long silence that ends on the same values is to be expected.
        gaps &= steps > usual * LONG_GAP * np.where(quiet, 5, 1)
    return np.flatnonzero(gaps)


def _within_deadband(across: Floats, changes: Floats, samples: Floats, n_inputs: int) -> Flags:
    """Which silences a logger that writes on change would have kept, given the outputs' change `across` them.

    The log's other steps are `samples` long, and have these absolute `changes` in every signal.
    """
    unprompted = ~(changes[:, :n_inputs] > 0).any(axis=1) & ~np.isnan(changes[:, n_inputs:]).any(axis=1)
    changes, samples = changes[unprompted, n_inputs:], samples[unprompted]
    if len(changes) < _SUSTAINED or not changes.any(axis=1).all():  # a row that says nothing new
        return np.zeros(len(across), bool)
    # A late row is written as an output leaves its deadband, so by the same change however late it is.
    late = changes[samples > 1.5]
    band = np.quantile(late, 0.8, axis=0) if len(late) >= 3 else np.zeros(across.shape[1])
    alike = (np.abs(late - band) < band / 3).any(axis=1).sum() > 0.8 * len(late)
    return np.asarray((across <= 2 * band * alike).all(axis=1))


def in_samples(seconds: Floats, rate: float) -> Floats:
    """As binary fractions, or rounding errors would decide where a stamp goes that lies halfway."""
    return np.rint(seconds / rate * 2**12) / 2**12


def thinned(stamps: Floats, steps: Floats, rate: float, fastest: float) -> Flags:
    """Of stretches that were logged faster, the rows nearest to `rate`. Means would have less noise."""
    anchored = np.r_[True, in_samples(steps, rate) >= 0.9]
    position = in_samples(stamps - stamps[anchored][np.cumsum(anchored) - 1], rate)
    slot = np.rint(position)
    miss = np.abs(position - slot)
    new = anchored | np.r_[True, slot[1:] != slot[:-1]]
    least = np.minimum.reduceat(miss, np.flatnonzero(new))[np.cumsum(new) - 1]
    return np.asarray((miss == least) & (miss <= 0.75 * fastest / rate))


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
