"""Find each input's dead time, whether it acts at once, and a good linear model of each order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from ..data.arrays import Flags, Ints
from ..data.blocks import typical_length
from ..data.experiments import fill_gaps
from ..numerics.statistics import correlation_time
from ..systems.structure import Structure, window
from .enlargement import linear_fit, stabilised
from .problem import Fit, Problem
from .subspace import BRIDGED
from .training import residuals, train

LONGEST_DEAD_TIME = 200
SHORT_DELAY = 8  # samples: so much of an apparent dead time may be the lag of a high order
CLEAR_DELAY = 40  # one-step variances by which a delay must lower the sum of squares
PREFILTER_POLE = 0.9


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
        delays = np.min([timing.delays for timing in timings], axis=0)
        direct = np.any([timing.direct for timing in timings], axis=0)
        return cls(tuple(delays.tolist()), tuple(direct.tolist()))

    def with_delay(self, channel: int, delay: int) -> "Timing":
        delays, direct = list(self.delays), list(self.direct)
        delays[channel], direct[channel] = delay, False
        return Timing(tuple(delays), tuple(direct))

    @property
    def first_lags(self) -> Ints:
        """Each input's first lag in a state space, whose own states can stand for a short dead time."""
        delays = np.where(self.direct, 0, np.array(self.delays, dtype=np.int64))
        return np.where(delays > SHORT_DELAY, delays - 1, np.minimum(delays, 1))

    def structure(self, order: int, input_lags: int | None = None) -> Structure:
        """An ARX model with `order` past outputs, and as many lags of each input unless `input_lags` says."""
        count = order if input_lags is None else input_lags
        lags = []
        for delay, direct in zip(self.delays, self.direct, strict=True):
            delayed = list(range(delay, delay + count))
            lags.append([0, *delayed] if direct else delayed)
        return Structure(len(lags), 1, window([*lags, range(1, order + 1)]))


def mean_square(problem: Problem, fit: Fit) -> float:
    errors = residuals(problem, fit)
    return float(np.mean(errors[~np.isnan(errors)] ** 2))


def clearly_better(problem: Problem, fit: Fit, rival: Fit) -> bool:
    """Whether the logarithm of the mean square error is lower by Akaike's penalty 2 k / n, held to 0.1–0.4.

    k is the number of extra weights, and n that of the rival's independent errors.
    """
    errors = residuals(problem, rival)
    independent = np.count_nonzero(~np.isnan(errors)) / correlation_time(errors)
    extra_weights = max(fit.structure.n_weights - rival.structure.n_weights, 1)
    penalty = np.clip(2 * extra_weights / max(independent, 1), 0.1, 0.4)
    return mean_square(problem, fit) < mean_square(problem, rival) * np.exp(-penalty)


def output_error_fit(problem: Problem, structure: Structure) -> Fit:
    """The linear model with the least free-run error, from the better of two starts.

    One is the ARX estimate. Noise biases that badly when the plant is slow, so the other is the ARX estimate
    on low-passed signals, as in a step of Steiglitz and McBride's iteration.
    """
    plain = train(problem, stabilised(linear_fit(problem, structure)), 20)
    if not structure.order:
        return plain
    prefiltered = train(problem, stabilised(_prefiltered_fit(problem, structure)), 20)
    margin = 1 if problem.in_loop else 0.8
    return prefiltered if mean_square(problem, prefiltered) < margin * mean_square(problem, plain) else plain


def _prefiltered_fit(problem: Problem, structure: Structure) -> Fit:
    data = problem.data
    signals = np.hstack([data.U, fill_gaps(data.Y, np.zeros(1))])
    # Each stretch of measurements is filtered alone: a long gap holds no dynamics to learn from.
    measurements_near = np.convolve(~np.isnan(data.Y[:, 0]), np.ones(2 * BRIDGED + 1))
    known = measurements_near[BRIDGED : BRIDGED + len(data)] > 0
    cuts = np.union1d(data.edges, np.flatnonzero(np.diff(known)) + 1)
    for first, stop in pairwise(cuts):
        level = signals[first].copy()
        for _ in range(min(structure.order, 2)):
            moves = signals[first:stop] - level
            signals[first:stop] = level + lfilter([1 - PREFILTER_POLE], [1, -PREFILTER_POLE], moves, axis=0)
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
    """The dead times, for the inputs' `direct` terms as given.

    A linear model is blind to an input whose sign does not matter. So where it explains under half of the
    variance, the inputs' squares are tried too, and win if they halve the error.
    """
    timing = _linear_timing(problem, direct, known)
    cost = _cost(problem, timing)[0]
    U = problem.data.U
    if not U.size or cost < 0.5:
        return timing
    squared = replace(problem, data=replace(problem.data, U=U**2 - np.mean(U**2, axis=0)))
    rival = _linear_timing(squared, direct, None)
    return rival if _cost(squared, rival)[0] < 0.5 * cost else timing


def _linear_timing(problem: Problem, direct: Flags, known: DeadTimes | None) -> Timing:
    """Choose dead times by the error of a second-order model: one input at a time, by a local search.

    On a pulse or a sine, that error is as low for dead times that are absurd, so the `known` ones bound them.
    """
    m = problem.data.U.shape[1]
    timing = Timing((1,) * m, tuple(direct.tolist()))
    if not m:
        return timing
    cost, independent = _cost(problem, timing)
    for channel, guesses in enumerate(_guess_delays(problem, timing)):
        tried = {1}
        best = 1
        longest = _longest_delay(problem)
        if known is not None and known.longest[channel]:
            longest = min(known.longest[channel], typical_length(problem.data) // 4 - 1)
            guesses.insert(0, int(known.likely[channel]))
        while guesses:
            delay = guesses.pop(0)
            if delay in tried or not 1 <= delay <= longest:
                continue
            tried.add(delay)
            trial = timing.with_delay(channel, delay)
            trial_cost, trial_independent = _cost(problem, trial)
            # To have a dead time at all needs more evidence than to adjust one.
            margin = max(0.02, (6 if best == 1 else 1) / independent)
            if trial_cost < cost * np.exp(-margin):
                timing, best = trial, delay
                cost, independent = trial_cost, trial_independent
                stride = max(1, delay // 10)
                guesses += [delay - stride, delay + stride]
    return timing


def _longest_delay(problem: Problem) -> int:
    """The longest dead time that a regression on lagged inputs looks for."""
    return int(min(LONGEST_DEAD_TIME, typical_length(problem.data) // 8))


def one_step_fit(problem: Problem, structure: Structure) -> Fit:
    """The linear model with the least one-step prediction error, under a noise model. It may be unstable."""
    return train(problem, replace(linear_fit(problem, structure), open_loop=True).with_noise_model(), 25)


def _second_order_fit(problem: Problem, timing: Timing) -> Fit:
    structure = timing.structure(2)
    return one_step_fit(problem, structure) if problem.in_loop else output_error_fit(problem, structure)


def _cost(problem: Problem, timing: Timing) -> tuple[float, float]:
    """The mean square error of a second-order model, and how many independent samples it rests on."""
    errors = residuals(problem, _second_order_fit(problem, timing))
    known = errors[~np.isnan(errors)]
    if not np.isfinite(known).all():
        return np.inf, 1.0
    return float(np.mean(known**2)), len(known) / correlation_time(errors)


def _guess_delays(problem: Problem, timing: Timing) -> list[list[int]]:
    """For each input, some delays to try: round the d at which its lags d and d + 1 add most to an ARX model.

    With the other regressors projected out of those two columns X and of y, they add y'X (X'X)⁻¹ X'y.
    """
    data = problem.data
    longest = _longest_delay(problem)
    arx = timing.structure(6, input_lags=2)
    y = data.Y[:, 0]
    m = data.U.shape[1]
    regressors = data.lagged(np.hstack([data.U, fill_gaps(data.Y, np.zeros(1))]), arx.channels, arx.lags)
    rows = np.flatnonzero((data.age > max(longest, arx.order)) & ~np.isnan(y))
    if longest < 2 or len(rows) < 4 * arx.n_features:
        return [[] for _ in range(m)]
    guesses = []
    for channel in range(m):
        others = np.column_stack([np.ones(len(rows)), regressors[rows][:, arx.channels != channel]])
        basis = np.linalg.qr(others)[0]
        delayed = data.U[rows[:, None] - np.arange(1, longest + 2), channel]
        columns = np.column_stack([delayed, y[rows]])
        columns -= basis @ (basis.T @ columns)
        gram = columns.T @ columns
        pairs = np.arange(longest)[:, None] + [0, 1]
        pair_grams = gram[pairs[:, :, None], pairs[:, None, :]] + 1e-9 * np.eye(2)
        with_y = gram[pairs, -1]
        explained = np.sum(with_y * np.linalg.solve(pair_grams, with_y[..., None])[..., 0], axis=1)
        best = 1 + int(np.argmax(explained))
        # Among several slow inputs, some delay nearly always lowers the free-run error by chance.
        unexplained = gram[-1, -1] - explained.max()
        if m > 1 and (explained.max() - explained[0]) * len(rows) < CLEAR_DELAY * unexplained:
            best = 1
        if best > 1:
            guesses.append([best, best // 2, best + 1])
        else:
            guesses.append([2] if m == 1 else [])
    return guesses


def acts_at_once(problem: Problem, late: Flags | bool = False) -> Flags:
    """Which inputs get a direct term, at lag 0. It makes algebraic loops, so it must clearly help.

    It must lower the error of a second-order model, and without it the sum of squares of a fourth-order ARX
    model must grow by 5%, and by 25 variances: a t statistic of 5.

    In a closed-loop log u[t] holds the noise of y[t], through the controller. That link has the
    opposite sign to the plant's gain, as any negative feedback must, which tells it apart. The inputs marked
    `late` are known to be such.
    """
    m = problem.data.U.shape[1]
    if not m:
        return np.zeros(0, dtype=bool)
    allowed = np.logical_not(late)
    delayed_fit = _second_order_fit(problem, Timing((1,) * m, (False,) * m))
    direct_fit = _second_order_fit(problem, Timing.at_once(m))
    delayed_error = mean_square(problem, delayed_fit)
    direct_error = mean_square(problem, direct_fit)

    arx = linear_fit(problem, Timing.at_once(m).structure(4))
    regressors = np.column_stack([np.ones(len(problem.data)), problem.regressors(arx.structure)])
    errors = problem.data.Y[:, 0] - regressors @ arx.theta
    rows = ~np.isnan(errors)
    if rows.sum() < 2 * regressors.shape[1]:
        return np.full(m, direct_error < 0.5 * delayed_error) & allowed
    is_direct = arx.structure.lags == 0
    direct_terms = arx.theta[1:][is_direct]
    inverse_gram = np.linalg.pinv(regressors[rows].T @ regressors[rows], hermitian=True)
    # Without a weight b, the sum of squares grows by b² over its entry on the diagonal of (X'X)⁻¹.
    growth = direct_terms**2 / np.diag(inverse_gram)[1:][is_direct]
    relative_growth = growth / (errors[rows] @ errors[rows] + 1e-12)
    significant = relative_growth > max(0.05, 25 / rows.sum())

    plant = delayed_fit if problem.in_loop else direct_fit
    gains = np.array([plant.theta[1:][plant.structure.channels == channel].sum() for channel in range(m)])
    log_improvement = np.log(delayed_error / (direct_error + 1e-300) + 1e-300)
    fed_back = (direct_terms * gains < 0) & (problem.in_loop or log_improvement < np.log(2))
    return np.asarray(significant & ~fed_back & (log_improvement > 0) & allowed)
