"""Signs of a controller in a log, from regressions of each signal on the past of all of them.

A signal's innovation is what that vector autoregression leaves of it. All signals are standardised.
"""

from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ..data.arrays import Flags, Floats, Ints
from ..data.experiments import Experiments, fill_gaps

MOST_LAGS, MOST_REGRESSORS = 12, 200
LAW_LAGS = (1, 2, 4)  # the orders of control law that are tried
ROWS_A_REGRESSOR = 15
GRANGER_LEVEL = 1e-6  # the significance level of Granger's test
EXACT = 0.1  # a control law's residual is under this share of that of the input's own autoregression
OFF_THE_LAW = 10  # times what a law usually leaves: more than this is a move of the set point
ROUNDING_MARGIN = 2  # times the variance that the logger's errors should leave of a law
DRIFT_MARGIN = 4  # the same for their running sum, which is one random walk and so varies more
PREDICTABLE = 1e-3  # of an input's deviation: where less is left to explain, as of a sine, any law fits
HELD = 0.75  # the share of rows on which an input stands still, above which it shows no law
FAINT = 1e-4  # of a signal's variance: detail below this is the sensor's, and no evidence
CLEAR = 3  # standard errors
JUMP = 4  # standard deviations of an innovation
TIED = 0.5  # the correlation of two signals' innovations
LONGEST_RESPONSE = 300
# Less its best straight line, a random walk of n steps of variance v has the mean square n v / 15.
WALK_DIVISOR = 15


@dataclass(frozen=True)
class LagTable:
    """The rows with no gap. `now` is [inputs, outputs], and `past` is [1, those at lag 1, at lag 2, ...]."""

    now: Floats
    past: Floats
    n_inputs: int

    @classmethod
    def of(cls, data: Experiments) -> "LagTable":
        now = np.hstack([data.U, data.Y])
        width = now.shape[1]
        most = min(len(data) // ROWS_A_REGRESSOR, MOST_REGRESSORS) // width
        lags = int(np.clip(min(most, data.lengths.max() // 4), 2, MOST_LAGS))
        past = data.history(now, 1 + np.arange(lags))
        rows = ~np.isnan(np.hstack([now, past])).any(axis=1)
        return cls(now[rows], np.column_stack([np.ones(len(now)), past])[rows], data.U.shape[1])

    @property
    def suffices(self) -> bool:
        """Whether the rows are enough, and the regressors few enough, for the tests."""
        rows, regressors = self.past.shape
        return bool(3 * regressors <= rows and regressors <= 2 * MOST_REGRESSORS)

    @property
    def inputs(self) -> Floats:
        return self.now[:, : self.n_inputs]

    @property
    def outputs(self) -> Floats:
        return self.now[:, self.n_inputs :]

    def history(self, signals: Any, lags: int = MOST_LAGS) -> Floats:
        """The constant, and the first `lags` past values of some columns of `now`."""
        width = self.now.shape[1]
        column = np.arange(self.past.shape[1]) - 1
        is_constant = column < 0
        is_wanted = (column < lags * width) & np.isin(column % width, signals)
        return self.past[:, is_constant | is_wanted]

    def open_loop_radius(self) -> float:
        """The size of the largest pole of an ARX model of the outputs."""
        design = np.hstack([self.past, self.inputs])
        on_past = _regress(design, self.outputs)[0][: self.past.shape[1]]
        with_inputs_held = np.pad(on_past, ((0, 0), (self.n_inputs, 0)))
        return float(np.abs(np.linalg.eigvals(_companion(with_inputs_held))).max())


def _companion(weights: Floats) -> Floats:
    """The companion matrix of the autoregression whose `weights` map a table's `past` to its `now`."""
    matrix = np.eye(len(weights) - 1, k=-weights.shape[1])
    matrix[: weights.shape[1]] = weights[1:].T
    return matrix


class Ties(NamedTuple):
    """For each input, signs that its correlation with an output within the sample is a controller's doing."""

    unanswered: Flags  # The output does not follow its largest jumps, which in a loop are the set point's.
    rougher: Flags  # The output is about as rough as the input or rougher, though a plant smooths its input.
    opposed: Flags  # That, and the correlation is negative, as that of feedback is.


def ties_within_sample(table: LagTable) -> Ties:
    """Tell a controller that answers within the sample from a plant that acts within it. A heuristic.

    Either makes an input's innovation correlate with an output's. A signal's roughness is the deviation of
    its innovation over its own. Scores are innovations in robust deviations, 1.48 · median |innovation|.
    """
    m = table.n_inputs
    innovations = _regress(table.past, table.now)[1]
    roughness = innovations.std(axis=0) / (table.now.std(axis=0) + 1e-300)
    input_roughness = roughness[:m, None]
    output_roughness = roughness[m:]
    share_of_changes = np.mean(table.inputs != table.past[:, 1 : 1 + m], axis=0)
    always_moving = (share_of_changes[:, None] > 0.5) & (input_roughness > 0.1)

    scores = innovations / (1.48 * np.median(np.abs(innovations), axis=0) + 1e-300)
    clipped = np.clip(scores, -2, 2)
    correlation = clipped[:, :m].T @ clipped[:, m:] / len(clipped)
    tied = always_moving & (np.abs(correlation) > TIED)

    jumps = np.abs(scores[:, :m]) > JUMP
    n_jumps = jumps.sum(axis=0)[:, None]
    summed_answers = jumps.T @ np.abs(scores[:, m:])
    unanswered = tied & (n_jumps > 1) & (summed_answers < 1.5 * n_jumps)

    # Feedback is negative, so a correlation that clearly has the sign of the plant's gain is the plant's.
    has_gains_sign = np.sign(correlation) * _gain_scores(table) > CLEAR
    rougher = tied & ~has_gains_sign & (output_roughness > 0.8 * input_roughness)
    opposed = rougher & (correlation < 0) & (input_roughness < 0.9)  # no loop leaves its input white
    return Ties(unanswered.any(axis=1), rougher.any(axis=1), opposed.any(axis=1))


def _gain_scores(table: LagTable) -> Floats:
    """The t statistic of the sum of each input's past weights in each output's autoregression.

    That sum has the sign of a stable plant's gain. The result is (inputs, outputs).
    """
    rows, size = table.past.shape
    weights, residuals = _regress(table.past, table.outputs)
    signal_of_weight = np.r_[-1, np.arange(size - 1) % table.now.shape[1]]
    sums = (signal_of_weight == np.arange(table.n_inputs)[:, None]).astype(float)
    gram = table.past.T @ table.past + FAINT * rows * np.eye(size)
    variances = np.outer(np.diag(sums @ np.linalg.solve(gram, sums.T)), residuals.var(axis=0))
    return np.asarray(sums @ weights / np.sqrt(variances + 1e-300))


def granger_test(table: LagTable) -> Flags:
    """For each input, whether past outputs help to predict it (Granger's F test).

    S₀ is its residual sum of squares on the inputs' past, and S₁ that with the outputs' past as well. For
    k added regressors and d degrees of freedom, F = (S₀ / S₁ − 1) d / k.
    """
    U = table.inputs
    past_inputs = table.history(np.arange(table.n_inputs))

    def sum_of_squares(design: Floats) -> Floats:
        return np.asarray(np.sum(_regress(design, U)[1] ** 2, axis=0) + FAINT * len(U))

    restricted = sum_of_squares(past_inputs)
    full = sum_of_squares(table.past)
    added = table.past.shape[1] - past_inputs.shape[1]
    freedom = len(U) - table.past.shape[1]
    f_statistic = np.maximum(restricted / full - 1, 0) * freedom / added
    p_value = special.fdtrc(added, freedom, f_statistic)
    return np.asarray(p_value < GRANGER_LEVEL)


@dataclass(frozen=True)
class ControlLaw:
    """A linear controller that was found in the log."""

    at_once: bool  # It reads the outputs within the sample.
    constant_set_point: bool  # Only the disturbances moved the loop, so the log shows nothing of the plant.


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
    def median_residual(self) -> float:
        return float(np.median(np.abs(self.residuals)))


def find_law(table: LagTable, channel: int, resolutions: Floats) -> ControlLaw | None:
    """Look for u[t] = c + Σ aₖ u[t − k] + Σ bₖ y[t − k], on all rows but the set point's moves. A heuristic.

    The set point moved if the residuals have more outliers than the law has lags, or if their running sum
    drifts far more than their size explains. `resolutions` are the logger's, for the columns of `table.now`.
    """
    u = table.now[:, channel]
    fit = _simplest_exact_regression(table, channel, resolutions[channel])
    if fit is None:
        return None
    # Each term is rounded to its signal's resolution times its weight, which adds a variance of step² / 12.
    signals = np.r_[channel, fit.signals]
    steps = np.r_[-1, fit.weights[1:]] * resolutions[signals]
    rounding_variance = np.sum(steps**2) / 12
    variance = (fit.median_residual / special.ndtri(0.75)) ** 2  # that of a normal error with this median

    largest_residual = OFF_THE_LAW * fit.median_residual + np.abs(steps).sum()
    outliers = np.count_nonzero(np.abs(fit.residuals) > largest_residual)
    # Summed over time, the errors of one signal's terms cancel as far as its weights do.
    uncancelled = np.sum(np.bincount(signals, steps) ** 2) / np.sum(steps**2)
    expected_drift = max(variance, rounding_variance) * (fit.lags + uncancelled * len(u) / WALK_DIVISOR)
    if outliers > fit.lags or _variance_when_summed(fit.design, u) > OFF_THE_LAW * expected_drift:
        return ControlLaw(fit.at_once, constant_set_point=False)
    if not fit.at_once:
        return ControlLaw(at_once=False, constant_set_point=True)
    # A plant that acts at once has such a law too, its own inverse. But that holds only to within its
    # sensor's noise, where a controller's holds to within the rounding.
    if variance < ROUNDING_MARGIN * rounding_variance and not _is_white(u):
        return ControlLaw(at_once=True, constant_set_point=True)
    return None


def _simplest_exact_regression(table: LagTable, channel: int, resolution: float) -> _Regression | None:
    """The simplest that leaves at most twice the residual of the first `EXACT` one.

    Lags that a law does not need would serve to cancel the set point's moves.
    """
    u = table.now[:, channel]
    outputs = np.arange(table.n_inputs, table.now.shape[1])
    if np.mean(u == table.past[:, 1 + channel]) > 0.5:  # mostly held
        return None
    # The rows after a set point's jump would have most say in a plain regression, so they start with none.
    recent_inputs = np.column_stack([u, table.history(channel, max(LAW_LAGS))[:, 1:]])
    largest_jump = np.abs(np.diff(recent_inputs)).max(axis=1)
    row_weights = np.where(largest_jump <= np.median(largest_jump), 1.0, 0.0) + 1e-6
    own_residual = np.median(np.abs(_regress_robustly(table.history(channel), u, row_weights)[1]))
    rounding = max(PREDICTABLE, resolution / 2)
    if own_residual < rounding:  # nothing is left for a law to explain
        return None
    fits = []
    for at_once, lags in product((False, True), LAW_LAGS):
        past = table.history([channel, *outputs], lags)
        design = np.hstack([past, table.outputs if at_once else np.zeros_like(table.outputs)])
        signals = np.r_[np.resize([channel, *outputs], past.shape[1] - 1), outputs]
        weights, residuals = _regress_robustly(design, u, row_weights)
        latest = _Regression(at_once, lags, design, signals, weights, residuals)
        fits.append(latest)
        if latest.median_residual < EXACT * own_residual:
            # An input with few levels may repeat its own past on most rows, and owe nothing to the outputs.
            from_outputs = design[:, 1:] @ np.where(signals == channel, 0, weights[1:])
            if from_outputs.std() < rounding:
                return None
            return next(fit for fit in fits if fit.median_residual <= 2 * latest.median_residual)
    return None


def _variance_when_summed(design: Floats, target: Floats) -> float:
    """Of the residuals when both sides are running sums. A set point's slow or single move shows in these."""
    sums = np.column_stack([np.ones(len(target)), np.cumsum(design, axis=0)])
    return float(np.var(_least_squares(sums, np.cumsum(target))[1]))


def follows_pid_law(data: Experiments, channel: int, resolutions: Floats) -> bool:
    """Whether u[t] = c + kᵢ Σₛ (y[s] − r) + b₀ y[t] + b₁ y[t − 1] + b₂ y[t − 2], with one set point r.

    A heuristic. The residuals may be white, as the input's rounding or noise is, plus the running sum of the
    errors in the logged y. No past input stands on the right, so these do not bias the fit, and even a small
    move of the set point adds up in the sum. The inverse of a plant with a steady gain has no such sum.
    That of a plant with none has, but it also sums the sensor's noise, and so drifts off the law.
    """
    u = data.U[:, channel]
    p = data.Y.shape[1]
    rows = ~np.isnan(data.Y).any(axis=1) & (data.age >= max(LAW_LAGS))
    n_weights = 4 * p + 1 + len(data.lengths)  # each output's b and kᵢ, a ramp for r, each experiment's c
    if rows.sum() < 5 * n_weights or np.mean(np.diff(u) == 0) > HELD or _is_white(u):
        return False
    Y = np.vstack([fill_gaps(data.Y[span], np.zeros(p)) for span in data.spans])
    experiment = np.repeat(np.arange(len(data.lengths)), data.lengths)[rows]
    recent = _centred(data.history(Y, np.arange(3))[rows], experiment)
    sums = _centred(np.column_stack([np.cumsum(Y, axis=0), np.arange(len(u))])[rows], experiment)
    target = _centred(u[rows, None], experiment)[:, 0]
    weights, residuals = _least_squares(np.hstack([recent, sums]), target)
    variance = residuals @ residuals / (len(residuals) - n_weights)
    white_variance = np.mean(np.diff(residuals) ** 2) / 2

    # The residual variances of two rivals: the input's own autoregression, and the law with no integral.
    own_past = np.nan_to_num(data.history(u[:, None], 1 + np.arange(MOST_LAGS)))
    own_design = np.column_stack([np.ones(len(u)), own_past])[rows]
    from_own_past = np.var(_least_squares(own_design, u[rows])[1])
    without_integral = np.var(_least_squares(recent, target)[1])
    if min(from_own_past, without_integral) < PREDICTABLE**2:
        return False
    if white_variance > from_own_past / 2:  # The law does not explain the input's quick moves.
        return False
    # The integral must explain the slow ones. A coarse logger's white errors may hide what it leaves of them.
    slow_variance = max(variance - white_variance, CLEAR * white_variance / np.sqrt(len(residuals)))
    if without_integral - variance < min(variance, DRIFT_MARGIN * slow_variance):
        return False
    integral_gains = weights[3 * p : -1]
    expected_drift = integral_gains**2 @ _variance_of_sums(data, resolutions[-p:])
    return bool(variance < ROUNDING_MARGIN * white_variance + DRIFT_MARGIN * expected_drift)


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
    return np.asarray(data.lengths.max() * variances / WALK_DIVISOR)


def disturbances_shares(table: LagTable, at_once: Flags) -> Floats:
    """The share of each input's variance that the outputs' innovations cause.

    This is the variance decomposition of the vector autoregression. With hⱼ the input's impulse response to
    orthogonalised innovation j, the share is Σ over the outputs of |hⱼ|², over Σ over all signals. The same
    is done with step responses, which stress the slow part, and the larger share is returned.
    """
    m = table.n_inputs
    width = table.now.shape[1]
    weights, innovations = _regress(table.past, table.now)
    # Within a sample the free inputs move first, then the outputs, and then the inputs that answer them.
    turns = np.r_[np.where(at_once, 2, 0), np.ones(width - m)]
    order = np.argsort(turns, kind="stable")
    covariance = innovations[:, order].T @ innovations[:, order] / len(innovations)
    transition = _companion(weights)
    states = np.zeros((len(weights) - 1, width))
    states[np.ix_(order, order)] = np.linalg.cholesky(covariance + 1e-12 * np.eye(width))
    impulse_responses = []
    for _ in range(min(LONGEST_RESPONSE, len(innovations) // 4)):
        impulse_responses.append(states[:m])
        states = np.clip(transition @ states, -1e50, 1e50)
    responses = np.stack([np.array(impulse_responses), np.cumsum(impulse_responses, axis=0)])
    energies = np.sum(responses**2, axis=1)  # (impulse or step, inputs, innovations)
    shares = energies[..., m:].sum(axis=2) / energies.sum(axis=2)
    return np.asarray(np.max(shares, axis=0))


def _centred(columns: Floats, labels: Ints) -> Floats:
    """Less their mean over each run of equal labels, which ascend."""
    _, firsts, lengths = np.unique(labels, return_index=True, return_counts=True)
    means = np.add.reduceat(columns, firsts) / lengths[:, None]
    return np.asarray(columns - np.repeat(means, lengths, axis=0))


def _is_white(u: Floats) -> bool:
    """Whether the first autocorrelation is within `CLEAR` standard errors of 0. No loop leaves it so."""
    return bool(np.abs(u[1:] @ u[:-1]) < CLEAR * np.sqrt(len(u)))


def _least_squares(design: Floats, target: Floats) -> tuple[Floats, Floats]:
    """The weights and the residuals."""
    weights = np.asarray(np.linalg.lstsq(design, target, rcond=None)[0], dtype=float)
    return weights, target - design @ weights


def _regress(
    design: Floats, targets: Floats, row_weights: Floats | float = 1.0, ridge: float = FAINT
) -> tuple[Floats, Floats]:
    """The same with a penalty of `ridge` · Σ `row_weights`. The first column must be the constant."""
    weighted = design.T * row_weights
    gram = weighted @ design
    weights = np.linalg.solve(gram + ridge * gram[0, 0] * np.eye(len(gram)), weighted @ targets)
    return weights, targets - design @ weights


def _regress_robustly(design: Floats, target: Floats, row_weights: Floats) -> tuple[Floats, Floats]:
    """Iteratively reweighted least squares from `row_weights`, with Cauchy's 1 / (1 + (e / median |e|)²)."""
    weights, residuals = _regress(design, target, row_weights, ridge=1e-11)
    for _ in range(12):
        scale = np.median(np.abs(residuals)) + 1e-12
        weights, residuals = _regress(design, target, 1 / (1 + (residuals / scale) ** 2), ridge=1e-11)
    return weights, residuals
