"""Find each input's dead time, whether it acts at once, and a good linear model of each order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from ..data.arrays import Flags, Floats, Ints
from ..data.blocks import typical_length
from ..data.experiments import Experiments, fill_gaps
from ..numerics.statistics import correlation_time
from ..systems.structure import Structure, window
from .enlargement import linear_fit, stabilised
from .problem import Fit, Problem
from .training import residuals, train

LONGEST_DEAD_TIME = 200
SHORT_DELAY = 8  # samples: so much of an apparent dead time may be the lag of a high order
CLEAR_DELAY = 40  # one-step variances by which a delay must lower the sum of squares


@dataclass(frozen=True)
class Timing:
    """For each input: its first lag of 1 or more, and whether lag 0 is used as well."""

    delays: tuple[int, ...]
    direct: tuple[bool, ...]

    @classmethod
    def at_once(cls, n_inputs: int) -> "Timing":
        return cls((1,) * n_inputs, (True,) * n_inputs)

    @classmethod
    def earliest(cls, timings: Sequence["Timing"]) -> "Timing":
        """When each input first acts on any of several outputs."""
        delays, direct = zip(*((timing.delays, timing.direct) for timing in timings), strict=True)
        return cls(tuple(np.min(delays, axis=0).tolist()), tuple(np.any(direct, axis=0).tolist()))

    def with_delay(self, channel: int, delay: int) -> "Timing":
        delays, direct = list(self.delays), list(self.direct)
        delays[channel], direct[channel] = delay, False
        return Timing(tuple(delays), tuple(direct))

    @property
    def first_lags(self) -> Ints:
        """For a model whose order is high enough to stand for the short dead times."""
        delays = np.where(self.direct, 0, np.array(self.delays, dtype=np.int64))
        return np.where(delays > SHORT_DELAY, delays - 1, np.minimum(delays, 1))

    def structure(self, order: int, input_lags: int | None = None) -> Structure:
        count = order if input_lags is None else input_lags
        lags = [
            [0] * direct + list(range(delay, delay + count))
            for delay, direct in zip(self.delays, self.direct, strict=True)
        ]
        return Structure(len(lags), 1, window([*lags, range(1, order + 1)]))


def mean_square(problem: Problem, fit: Fit) -> float:
    left = residuals(problem, fit)
    return float(np.mean(left[~np.isnan(left)] ** 2))


def clearly_better(problem: Problem, fit: Fit, rival: Fit) -> bool:
    """By a tenth, and by more than its extra weights would gain by chance."""
    left = residuals(problem, rival)
    independent = np.count_nonzero(~np.isnan(left)) / correlation_time(left)
    chance = 2 * max(fit.structure.n_weights - rival.structure.n_weights, 1) / max(independent, 1)
    return mean_square(problem, fit) < mean_square(problem, rival) * np.exp(-np.clip(chance, 0.1, 0.4))


def output_error_fit(problem: Problem, structure: Structure) -> Fit:
    """The linear model with the least free-run error, from the better of two kinds of start.

    One-step least squares is badly biased by noise when the plant is slow, so it is also
    repeated on low-passed signals (Steiglitz and McBride's iteration).
    """
    best = train(problem, stabilised(linear_fit(problem, structure)), 20)
    if structure.order:
        rival = train(problem, stabilised(_prefiltered_fit(problem, structure, 0.9)), 20)
        if mean_square(problem, rival) < (1 if problem.in_loop else 0.8) * mean_square(problem, best):
            return rival
    return best


def low_passed(data: Experiments, moves: Floats, pole: float) -> Floats:
    """`moves` behind a first-order lag, which each experiment starts at zero."""
    return np.vstack([lfilter([1 - pole], [1, -pole], moves[span], axis=0) for span in data.spans])


def _prefiltered_fit(problem: Problem, structure: Structure, pole: float) -> Fit:
    data = problem.data
    signals = np.hstack([data.U, fill_gaps(data.Y, np.zeros(1))])
    # Each stretch of measurements is filtered alone: a long gap holds no dynamics to learn from.
    known = np.convolve(~np.isnan(data.Y[:, 0]), np.ones(11))[5 : 5 + len(data)] > 0
    cuts = np.union1d(data.edges, np.flatnonzero(np.diff(known)) + 1)
    for first, stop in pairwise(cuts):
        level = signals[first].copy()
        for _ in range(min(structure.order, 2)):
            signals[first:stop] = level + lfilter([1 - pole], [1, -pole], signals[first:stop] - level, axis=0)
    smooth = replace(data, U=signals[:, :-1], Y=np.where(known[:, None], signals[:, -1:], np.nan), edges=cuts)
    fit = linear_fit(replace(problem, data=smooth), structure)
    return Fit.begin(problem, structure, fit.theta, fit.penalty)


class DeadTimes(NamedTuple):
    """What a posterior says of each input's first lag: the `likely` one, and the `longest` that it allows.

    Both are 0 for an input in which it found no effect.
    """

    likely: Ints
    longest: Ints


def find_timing(problem: Problem, direct: Flags, known: DeadTimes | None = None) -> Timing:
    """A linear model is blind to an input whose sign does not matter. Where it fails, squares are tried."""
    timing = _linear_timing(problem, direct, known)
    cost = _cost(problem, timing)[0]
    U = problem.data.U
    if not U.size or cost < 0.5:
        return timing
    squared = replace(problem, data=replace(problem.data, U=U**2 - np.mean(U**2, axis=0)))
    rival = _linear_timing(squared, direct, None)
    return rival if _cost(squared, rival)[0] < 0.5 * cost else timing


def _linear_timing(problem: Problem, direct: Flags, known: DeadTimes | None) -> Timing:
    """Choose dead times by the free-run error of a second-order model.

    On a pulse or a sine, that error is as low for dead times that are absurd, so the `known` ones bound them.
    """
    m = problem.data.U.shape[1]
    timing = Timing((1,) * m, tuple(direct.tolist()))
    if not m:
        return timing
    cost, samples = _cost(problem, timing)
    for channel, guesses in enumerate(_guess_delays(problem, timing)):
        tried = {1}
        best = 1
        longest = longest_delay(problem)
        if known is not None and known.longest[channel]:
            longest = min(known.longest[channel], typical_length(problem.data) // 4 - 1)
            guesses.insert(0, int(known.likely[channel]))
        while guesses:
            delay = guesses.pop(0)
            if delay in tried or not 1 <= delay <= longest:
                continue
            tried.add(delay)
            trial = timing.with_delay(channel, delay)
            trial_cost, trial_samples = _cost(problem, trial)
            if trial_cost < cost * np.exp(-max(0.02, (6 if best == 1 else 1) / samples)):
                timing, cost, samples, best = trial, trial_cost, trial_samples, delay
                stride = max(1, delay // 10)
                guesses += [delay - stride, delay + stride]
    return timing


def longest_delay(problem: Problem) -> int:
    """That a regression on lagged inputs looks for."""
    return int(min(LONGEST_DEAD_TIME, typical_length(problem.data) // 8))


def one_step_fit(problem: Problem, structure: Structure) -> Fit:
    """The linear model that predicts best from the last measurements. It may be unstable."""
    return train(problem, replace(linear_fit(problem, structure), open_loop=True).with_noise_model(), 25)


def _usual_fit(problem: Problem, timing: Timing) -> Fit:
    return (one_step_fit if problem.in_loop else output_error_fit)(problem, timing.structure(2))


def _cost(problem: Problem, timing: Timing) -> tuple[float, float]:
    """The mean square error of a second-order model, and how many independent samples it rests on."""
    left = residuals(problem, _usual_fit(problem, timing))
    known = left[~np.isnan(left)]
    if not np.isfinite(known).all():
        return np.inf, 1.0
    return float(np.mean(known**2)), len(known) / correlation_time(left)


def _guess_delays(problem: Problem, timing: Timing) -> list[list[int]]:
    """For each input, the delays at which a one-step model, or a pair of lags, explains the output best."""
    data = problem.data
    longest = longest_delay(problem)
    shape = timing.structure(6, 2)
    y, m = data.Y[:, 0], data.U.shape[1]
    regressors = data.lagged(np.hstack([data.U, fill_gaps(data.Y, np.zeros(1))]), shape.channels, shape.lags)
    rows = np.flatnonzero((data.age > max(longest, 6)) & ~np.isnan(y))
    if longest < 2 or len(rows) < 4 * shape.n_features:
        return [[] for _ in range(m)]
    guesses = []
    for channel in range(m):
        others = np.column_stack([np.ones(len(rows)), regressors[rows][:, shape.channels != channel]])
        basis = np.linalg.qr(others)[0]
        delayed = data.U[rows[:, None] - np.arange(1, longest + 2), channel]
        both = np.column_stack([delayed, y[rows]])
        both -= basis @ (basis.T @ both)
        gram = both.T @ both
        pairs = np.arange(longest)[:, None] + [0, 1]
        blocks = gram[pairs[:, :, None], pairs[:, None, :]] + 1e-9 * np.eye(2)
        cross = gram[pairs, -1]
        gains = np.sum(cross * np.linalg.solve(blocks, cross[..., None])[..., 0], axis=1)
        best = 1 + int(np.argmax(gains))
        # Among several slow inputs, some delay nearly always lowers the free-run error by chance.
        if m > 1 and (gains.max() - gains[0]) * len(rows) < CLEAR_DELAY * (gram[-1, -1] - gains.max()):
            best = 1
        guesses.append([best, best // 2, best + 1] if best > 1 else [2] if m == 1 else [])
    return guesses


def acts_at_once(problem: Problem, late: Flags | bool = False) -> Flags:
    """Keep lag 0 only where it clearly helps the free run: it makes algebraic loops.

    In a closed-loop log u[t] holds the noise of y[t], through the controller. That link has the
    opposite sign to the plant's gain, as any negative feedback must, which tells it apart. The inputs marked
    `late` are known to be such.
    """
    m = problem.data.U.shape[1]
    if not m:
        return np.zeros(0, dtype=bool)
    delayed = Timing((1,) * m, (False,) * m)
    direct = Timing.at_once(m)
    late_fit, fit = _usual_fit(problem, delayed), _usual_fit(problem, direct)
    without = mean_square(problem, late_fit)
    one_step = linear_fit(problem, direct.structure(4))
    jumps = one_step.theta[1:][one_step.structure.lags == 0]
    regressors = np.column_stack([np.ones(len(problem.data)), problem.regressors(one_step.structure)])
    misses = problem.data.Y[:, 0] - regressors @ one_step.theta
    rows = ~np.isnan(misses)
    if rows.sum() < 2 * regressors.shape[1]:
        return np.full(m, mean_square(problem, fit) < 0.5 * without) & np.logical_not(late)
    inverse = np.linalg.pinv(regressors[rows].T @ regressors[rows], hermitian=True)
    # The share by which the one-step error would grow without each lag 0.
    growth = (
        jumps**2 / np.diag(inverse)[1:][one_step.structure.lags == 0] / (misses[rows] @ misses[rows] + 1e-12)
    )
    plant = late_fit if problem.in_loop else fit
    gains = np.array([plant.theta[1:][plant.structure.channels == channel].sum() for channel in range(m)])
    helps = np.log(without / (mean_square(problem, fit) + 1e-300) + 1e-300)
    clear = growth > max(0.05, 25 / rows.sum())
    fed_back = (jumps * gains < 0) & (problem.in_loop or helps < np.log(2))
    return np.asarray(clear & ~fed_back & (helps > 0) & np.logical_not(late))
