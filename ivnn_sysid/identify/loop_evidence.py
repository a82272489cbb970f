"""Signs of a controller in a log, from regressions of each signal on the past of all of them."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from scipy import special

from ..data.arrays import Flags, Floats, Ints
from ..data.experiments import Experiments, fill_gaps

MOST_LAGS, MOST_REGRESSORS = 12, 200
LAW_LAGS = (1, 2, 4)
ROWS_A_REGRESSOR = 15
BY_CHANCE = 1e-6  # the probability below which the outputs count as foretelling an input
EXACT = 0.1  # a law leaves this share of what an input's own past leaves
OFF_THE_LAW = 10  # times a law's usual residual
ROUNDING_MARGIN = 2  # times the variance that the logger's errors should leave of a law
DRIFT_MARGIN = 4  # the same for their running sum, which is one random walk and so varies more
PREDICTABLE = 1e-3  # of an input's deviation: where less is left to explain, as of a sine, any law fits
HELD = 0.75  # the share of rows on which an input stands still, above which it shows no law
FAINT = 1e-4  # of a signal's variance: detail below this is the sensor's, and no evidence
CLEAR = 3  # standard errors
JUMP = 4  # standard deviations
TIED = 0.5  # the correlation of two signals' innovations
LONGEST_RESPONSE = 300


@dataclass(frozen=True)
class Lagged:
    """Complete rows of [inputs, outputs]: `now`, and the `past` as [1, lag 1, lag 2, ...]."""

    now: Floats
    past: Floats
    n_inputs: int

    @classmethod
    def of(cls, data: Experiments) -> "Lagged":
        now = np.hstack([data.U, data.Y])
        width = now.shape[1]
        most = min(len(data) // ROWS_A_REGRESSOR, MOST_REGRESSORS) // width
        lags = int(np.clip(min(most, data.lengths.max() // 4), 2, MOST_LAGS))
        past = data.history(now, 1 + np.arange(lags))
        rows = ~np.isnan(np.hstack([now, past])).any(axis=1)
        return cls(now[rows], np.column_stack([np.ones(len(now)), past])[rows], data.U.shape[1])

    @property
    def suffices(self) -> bool:
        rows, regressors = self.past.shape
        return bool(3 * regressors <= rows and regressors <= 2 * MOST_REGRESSORS)

    @property
    def outputs(self) -> Floats:
        return self.now[:, self.n_inputs :]

    def history(self, signals: Any, lags: int = MOST_LAGS) -> Floats:
        """The constant, and the past of some columns of `now`."""
        width = self.now.shape[1]
        column = np.arange(self.past.shape[1]) - 1
        return self.past[:, (column < 0) | ((column < lags * width) & np.isin(column % width, signals))]

    def companion(self, weights: Floats) -> Floats:
        """Of the autoregression whose `weights` map `past` to `now`."""
        matrix = np.eye(len(weights) - 1, k=-weights.shape[1])
        matrix[: weights.shape[1]] = weights[1:].T
        return matrix

    def open_loop_radius(self) -> float:
        """The largest pole of the outputs' autoregression, with every input held."""
        m = self.n_inputs
        size = self.past.shape[1]
        weights = _regress(np.hstack([self.past, self.now[:, :m]]), self.outputs)[0][:size]
        return float(np.abs(np.linalg.eigvals(self.companion(np.pad(weights, ((0, 0), (m, 0)))))).max())


def ties_within_sample(table: Lagged) -> tuple[Flags, Flags, Flags]:
    """Which inputs share an output's surprises within the sample, as does a controller logged with noise.

    So does the input of a plant that acts at once. But that output also follows the input's largest jumps,
    which in a loop are the set point's. And a plant smooths its input, where a controller smooths its error.
    Last, feedback is negative, so a tie that clearly has the sign of the plant's gain is the plant's.
    Returns the inputs whose jumps go unanswered, those with a rougher output, and those that also oppose it.
    """
    m = table.n_inputs
    shocks = _regress(table.past, table.now)[1]
    fresh = shocks.std(axis=0) / (table.now.std(axis=0) + 1e-300)
    restless = (np.mean(table.now[:, :m] != table.past[:, 1 : 1 + m], axis=0) > 0.5) & (fresh[:m] > 0.1)
    scores = shocks / (1.48 * np.median(np.abs(shocks), axis=0) + 1e-300)
    usual = np.clip(scores, -2, 2)
    correlation = usual[:, :m].T @ usual[:, m:] / len(usual)
    tied = restless[:, None] & (np.abs(correlation) > TIED)
    jumps = np.abs(scores[:, :m]) > JUMP
    unanswered = (jumps.sum(axis=0)[:, None] > 1) & (
        jumps.T @ np.abs(scores[:, m:]) < 1.5 * jumps.sum(axis=0)[:, None]
    )
    plants_own = np.sign(correlation) * _gain_scores(table) > CLEAR
    rougher = tied & ~plants_own & (fresh[m:] > 0.8 * fresh[:m, None])
    opposed = rougher & (correlation < 0) & (fresh[:m, None] < 0.9)  # no loop leaves its input white
    return (tied & unanswered).any(axis=1), rougher.any(axis=1), opposed.any(axis=1)


def _gain_scores(table: Lagged) -> Floats:
    """The t statistic of the sum of each input's past weights in each output's autoregression.

    That sum has the sign of a stable plant's gain. The result is (inputs, outputs).
    """
    rows, size = table.past.shape
    weights, residuals = _regress(table.past, table.outputs)
    signal = np.r_[-1, np.arange(size - 1) % table.now.shape[1]]
    sums = (signal == np.arange(table.n_inputs)[:, None]).astype(float)
    gram = table.past.T @ table.past + FAINT * rows * np.eye(size)
    variances = np.outer(np.diag(sums @ np.linalg.solve(gram, sums.T)), residuals.var(axis=0))
    return np.asarray(sums @ weights / np.sqrt(variances + 1e-300))


def foretold(table: Lagged) -> Floats:
    """The share of each input's surprises that past outputs predict, or 0 if it fails Granger's test."""
    U = table.now[:, : table.n_inputs]
    own = table.history(np.arange(table.n_inputs))
    alone, joint = (
        np.sum(_regress(design, U)[1] ** 2, axis=0) + FAINT * len(U) for design in (own, table.past)
    )
    added = table.past.shape[1] - own.shape[1]
    freedom = len(U) - table.past.shape[1]
    chance = special.fdtrc(added, freedom, np.maximum(alone / joint - 1, 0) * freedom / added)
    return np.where(chance < BY_CHANCE, 1 - joint / alone, 0.0)


@dataclass(frozen=True)
class Law:
    """A controller's. It reads the outputs `at_once`, within the sample. If it holds on every row, nothing
    but the disturbances moved the loop, and the log is `blind` to the plant."""

    at_once: bool
    blind: bool


@dataclass(frozen=True)
class _Regression:
    """Of an input on the last `lags` values of itself and the outputs, and on the outputs now if `at_once`.

    `signals` says which column of the table each weight but the constant reads.
    """

    at_once: bool
    lags: int
    design: Floats
    signals: Ints
    weights: Floats
    residuals: Floats

    @property
    def usual(self) -> float:
        return float(np.median(np.abs(self.residuals)))


def find_law(table: Lagged, channel: int, resolutions: Floats) -> Law | None:
    """u[t] = c + Σ aₖ u[t − k] + Σ bₖ y[t − k], on all rows but the set point's moves.

    `resolutions` are the logger's, for the columns of `table.now`.
    """
    u = table.now[:, channel]
    fit = _simplest_exact_regression(table, channel, resolutions[channel])
    if fit is None:
        return None
    # Each term is rounded to its signal's resolution times its weight, which adds a variance of step² / 12.
    signals = np.r_[channel, fit.signals]
    steps = np.r_[-1, fit.weights[1:]] * resolutions[signals]
    rounding = np.sum(steps**2) / 12
    variance = (fit.usual / special.ndtri(0.75)) ** 2
    jumps = np.count_nonzero(np.abs(fit.residuals) > OFF_THE_LAW * fit.usual + np.abs(steps).sum())
    # Summed over time, the errors of one signal's terms cancel as far as its weights do.
    lasting = np.sum(np.bincount(signals, steps) ** 2) / np.sum(steps**2)
    summed = max(variance, rounding) * (fit.lags + lasting * len(u) / 15)
    moved = jumps > fit.lags or _variance_when_summed(fit.design, u) > OFF_THE_LAW * summed
    if moved or not fit.at_once:
        return Law(fit.at_once, not moved)
    # A plant that acts at once has such a law too, its own inverse. But that holds only to within its
    # sensor's noise, where a controller's holds to within the rounding.
    return Law(True, True) if variance < ROUNDING_MARGIN * rounding and not _is_white(u) else None


def _simplest_exact_regression(table: Lagged, channel: int, resolution: float) -> _Regression | None:
    """Lags that a law does not need would serve to cancel the set point's moves."""
    u = table.now[:, channel]
    outputs = np.arange(table.n_inputs, table.now.shape[1])
    if np.mean(u == table.past[:, 1 + channel]) > 0.5:
        return None
    # The rows after a set point's jump would have most say in a plain regression, so they start with none.
    jumps = np.abs(np.diff(np.column_stack([u, table.history(channel, max(LAW_LAGS))[:, 1:]]))).max(axis=1)
    calm = 1e-6 + (jumps <= np.median(jumps))
    own = np.median(np.abs(_regress_robustly(table.history(channel), u, calm)[1]))
    if own < max(PREDICTABLE, resolution / 2):  # nothing but rounding is left for a law to explain
        return None
    fits = []
    for at_once, lags in product((False, True), LAW_LAGS):
        past = table.history([channel, *outputs], lags)
        design = np.hstack([past, table.outputs * at_once])
        signals = np.r_[np.resize([channel, *outputs], past.shape[1] - 1), outputs]
        fits.append(_Regression(at_once, lags, design, signals, *_regress_robustly(design, u, calm)))
        if fits[-1].usual < EXACT * own:
            return next(fit for fit in fits if fit.usual <= 2 * fits[-1].usual)
    return None


def _variance_when_summed(design: Floats, target: Floats) -> float:
    """Of the residuals when both sides are running sums. A set point's slow or single move shows in these."""
    sums = np.column_stack([np.ones(len(target)), np.cumsum(design, axis=0)])
    return float(np.var(_least_squares(sums, np.cumsum(target))[1]))


def follows_pid_law(data: Experiments, channel: int, resolutions: Floats) -> bool:
    """Whether u[t] = c + kᵢ Σₛ (y[s] − r) + b₀ y[t] + b₁ y[t − 1] + b₂ y[t − 2], with one set point r.

    The errors may be white, as the input's rounding or noise is, plus the sum of what the log lacks of y.
    No past input stands on the right, so these do not bias the fit, and a set point that moves by less than
    they do still adds up in the sum. The inverse of a plant with a steady gain has no such sum. That of a
    plant with none has, but it also sums the sensor's noise, and so drifts off the law.
    """
    u, outputs = data.U[:, channel], data.Y.shape[1]
    rows = ~np.isnan(data.Y).any(axis=1) & (data.age >= max(LAW_LAGS))
    n_weights = 4 * outputs + 1 + len(data.lengths)
    if rows.sum() < 5 * n_weights or np.mean(np.diff(u) == 0) > HELD or _is_white(u):
        return False
    Y = np.vstack([fill_gaps(data.Y[span], np.zeros(outputs)) for span in data.spans])
    experiment = np.repeat(np.arange(len(data.lengths)), data.lengths)[rows]
    recent = _centred(data.history(Y, np.arange(3))[rows], experiment)
    sums = _centred(np.column_stack([np.cumsum(Y, axis=0), np.arange(len(u))])[rows], experiment)
    target = _centred(u[rows, None], experiment)[:, 0]
    weights, residuals = _least_squares(np.hstack([recent, sums]), target)
    variance = residuals @ residuals / (len(residuals) - n_weights)

    own_past = np.nan_to_num(data.history(u[:, None], 1 + np.arange(MOST_LAGS)))
    from_own_past = np.var(_least_squares(np.column_stack([np.ones(len(u)), own_past])[rows], u[rows])[1])
    without_sums = np.var(_least_squares(recent, target)[1])
    white = np.mean(np.diff(residuals) ** 2) / 2
    if min(from_own_past, without_sums) < PREDICTABLE**2:
        return False
    # The law must explain the input's quick moves, which its own past cannot, and its slow ones by the sum.
    # A coarse logger's white errors may hide how much of the slow ones that is.
    slow_errors = max(variance - white, CLEAR * white / np.sqrt(len(residuals)))
    if white > from_own_past / 2 or without_sums - variance < min(variance, DRIFT_MARGIN * slow_errors):
        return False
    integral_gains = weights[3 * outputs : -1]
    summed = integral_gains**2 @ _variance_of_sums(data, resolutions[-outputs:])
    return bool(variance < ROUNDING_MARGIN * white + DRIFT_MARGIN * summed)


def _variance_of_sums(data: Experiments, resolutions: Floats) -> Floats:
    """The mean square by which each output's running sum is off, once a straight line is taken out.

    For n independent errors of variance v that is n v / 15. Rounding to a step q gives v = q² / 12.
    Where only every g-th row is measured, the others add (g − 1) times the variance of the noise.
    """
    variances = resolutions**2 / 12
    for column, y in enumerate(data.Y.T):
        measured = y[~np.isnan(y)]
        noise = np.mean(np.diff(measured, 2) ** 2) / 6
        variances[column] += (len(y) / len(measured) - 1) * noise
    return np.asarray(data.lengths.max() * variances / 15)


def _centred(columns: Floats, labels: Ints) -> Floats:
    """Less their mean over each run of equal labels, which ascend."""
    _, firsts, lengths = np.unique(labels, return_index=True, return_counts=True)
    means = np.add.reduceat(columns, firsts) / lengths[:, None]
    return np.asarray(columns - np.repeat(means, lengths, axis=0))


def _is_white(u: Floats) -> bool:
    """Of a standardised input, by its first autocorrelation. No loop leaves its input white."""
    return bool(np.abs(u[1:] @ u[:-1]) < 3 * np.sqrt(len(u)))


def _least_squares(design: Floats, target: Floats) -> tuple[Floats, Floats]:
    weights = np.asarray(np.linalg.lstsq(design, target, rcond=None)[0], dtype=float)
    return weights, target - design @ weights


def disturbances_shares(table: Lagged, at_once: Flags) -> Floats:
    """Of each input's variance, or of its slow part's if that is more, by a joint autoregression."""
    m = table.n_inputs
    width = table.now.shape[1]
    weights, shocks = _regress(table.past, table.now)
    # Within a sample the free inputs move first, then the outputs, and then the inputs that answer them.
    order = np.argsort(np.r_[2 * at_once, np.ones(width - m)], kind="stable")
    covariance = shocks[:, order].T @ shocks[:, order] / len(shocks)
    loop = table.companion(weights)
    states = np.zeros((len(weights) - 1, width))
    pulses = []
    states[np.ix_(order, order)] = np.linalg.cholesky(covariance + 1e-12 * np.eye(width))
    for _ in range(min(LONGEST_RESPONSE, len(shocks) // 4)):
        pulses.append(states[:m])
        states = np.clip(loop @ states, -1e50, 1e50)
    powers = np.sum(np.stack([np.array(pulses), np.cumsum(pulses, axis=0)]) ** 2, axis=1)
    return np.asarray(np.max(powers[..., m:].sum(axis=2) / powers.sum(axis=2), axis=0))


def _regress(
    design: Floats, targets: Floats, weights: Floats | float = 1.0, ridge: float = FAINT
) -> tuple[Floats, Floats]:
    weighted = design.T * weights
    gram = weighted @ design
    solution = np.linalg.solve(gram + ridge * gram[0, 0] * np.eye(len(gram)), weighted @ targets)
    return solution, targets - design @ solution


def _regress_robustly(design: Floats, target: Floats, first_weights: Floats) -> tuple[Floats, Floats]:
    """With Cauchy's weights, under which a few large residuals count for nothing."""
    solution, residuals = _regress(design, target, first_weights, 1e-11)
    for _ in range(12):
        scale = np.median(np.abs(residuals)) + 1e-12
        solution, residuals = _regress(design, target, 1 / (1 + (residuals / scale) ** 2), 1e-11)
    return solution, residuals
