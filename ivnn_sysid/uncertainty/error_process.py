"""The error process: what a run's error does in time, as a small linear state space.

    error = mean + white noise + the plant's own modes + autoregression + slow first-order lags + offset

The modes carry the error of the start, and disturbances that enter as the inputs do. A fit absorbs the mean
of the error and of those disturbances, which a later run does not share. Two offsets stand for those means.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..data.arrays import Floats, Ints
from ..data.experiments import in_stretches
from ..numerics.kalman import StateSpace
from ..numerics.least_squares import Linearised, levenberg_marquardt
from ..numerics.truncation import with_fewest_states
from .transient import Transient

LOW_ORDER, HIGHEST_ORDER = 2, 12  # of the autoregression
LARGEST_PARTIAL = 1 - 1e-6  # partial correlation
SPACING = 4.0  # the ratio between the time constants of the slow lags
LOG_DEVIATION = 6.0  # the prior's standard deviation of each log variance
LOG_STEP_DEVIATION = 2.0  # the same, of the difference between the log variances of neighbouring lags
PARTIAL_PRECISION = 0.5  # of the prior on each unbounded partial correlation
MOST_PERSISTENCE = 4e3  # a random walk, as far as any run can tell
MOST_DRIFT = 4  # times the errors' variance: the most that a fit can have absorbed of a slow disturbance
MOST_ROWS = 1500
COARSE_STEPS, COARSE_PHASES = 32, 8  # of the coarse view: its steps in the record, and its repeats
ITERATIONS = 20
DIFFERENCE_STEP = 1e-4  # in a parameter, for the derivatives
# The first parameters: the log variances of the white noise, the autoregression, the disturbances, the lags.
WHITE, AUTOREGRESSION, DISTURBANCES, FIRST_LAG = range(4)
# The last two states: the slowest lag, which also holds the output's offset, and the disturbances' offset.
SLOWEST, DISTURBANCE_MEAN = -2, -1


@dataclass(frozen=True)
class ErrorProcess:
    """For one output: error = `mean` + the output of `model`."""

    mean: float
    model: StateSpace

    @classmethod
    def white(cls, variance: float = 1.0) -> "ErrorProcess":
        none = np.zeros((0, 0))
        empty = np.zeros(0)
        model = StateSpace(A=none, C=empty, Q=none, R=variance, initial=none, Q_early=none, early=empty)
        return cls(0.0, model)


@dataclass(frozen=True)
class Series:
    """One output's `errors` (rows, folds), NaN where missing.

    Row t counts in the fold `column[t]`, which has not seen it, and is predicted from that fold's own past.
    `ages` is 0 where an experiment begins. The rows are `stride` samples apart.
    """

    errors: Floats
    column: Ints
    ages: Ints
    stride: int = 1

    @property
    def held_out(self) -> Floats:
        """Each row's error in its own fold."""
        return self.errors[np.arange(len(self.column)), self.column]

    def views(self, most: int, far_ahead: bool) -> list["Series"]:
        """The series whose likelihoods are multiplied (a composite likelihood), the one at full rate first.

        A long record is cut to about `most` rows twice: to five stretches, for the fast parts, and to every
        k-th row, for the slow ones. With `far_ahead`, a coarse view also judges predictions far ahead.
        """
        length = len(self.ages)
        stride = math.ceil(length / most)
        views = [self]
        if stride > 2:
            views = [self._stretches(length // stride), self._decimated(stride, phases=1)]
        coarse = length // COARSE_STEPS
        if far_ahead and 2 < coarse <= self.ages.max():
            views.append(self._decimated(coarse, COARSE_PHASES))
        return views

    def _stretches(self, total: int) -> "Series":
        """Five evenly spaced stretches with `total` rows in all. Each begins an experiment."""
        rows = np.flatnonzero(in_stretches(np.ones(len(self.ages), bool), total, stretches=5))
        begins = np.diff(rows, prepend=-2) > 1
        return Series(self.errors[rows], self.column[rows], np.where(begins, 0, self.ages[rows]))

    def _decimated(self, stride: int, phases: int) -> "Series":
        """Every `stride`-th row, in several `phases`, one of which has the most measurements."""
        best = np.bincount(self.ages[~np.isnan(self.held_out)] % stride).argmax()
        firsts = (best + np.arange(phases) * stride // phases) % stride
        rows = np.concatenate([np.flatnonzero(self.ages % stride == first) for first in firsts])
        return Series(self.errors[rows], self.column[rows], self.ages[rows] // stride, stride)

    def innovations(self, model: StateSpace) -> tuple[Floats, Floats]:
        """The Kalman filter's innovations on the measured rows, and their variances."""
        if self.stride > 1:
            model = model.strided(self.stride)
        held_out = self.held_out
        known = ~np.isnan(held_out)
        prior = model.prior(self.errors.shape[1])
        predicted, variances = model.filter(prior, self.errors, known, self.ages, restart=True)
        innovations = held_out - predicted[np.arange(len(held_out)), self.column]
        return innovations[known], variances[known]


class _Part(NamedTuple):
    """One diagonal block of the state space."""

    A: Floats
    C: Floats
    Q: Floats
    initial: Floats


@dataclass(frozen=True)
class Parametrisation:
    """Maps parameters to a state space, for a record of so many `rows`.

    They are the log variances of the white noise, the autoregression, the disturbances and the slow lags,
    and then the atanh of the autoregression's partial correlations. `floor` is added to the noise's variance.
    """

    transient: Transient
    time_constants: Floats
    rows: int
    floor: float
    settles: bool
    persistence: float  # the factor on the slowest time constant, for a plant that is slower than the record
    drift: float  # the least variance of the slow lags in a later run

    @property
    def n_variances(self) -> int:
        return FIRST_LAG + len(self.time_constants)

    def for_record(self, parameters: Floats, mean_variance: float) -> StateSpace:
        """The process to fit. The record's own mean is an unknown constant, with this `mean_variance`."""
        slow = np.exp(parameters[FIRST_LAG : self.n_variances])
        constant = _Part(np.eye(1), np.ones(1), Q=np.zeros((1, 1)), initial=np.full((1, 1), mean_variance))
        return self._model(parameters, _in_parallel(constant, self._slow_lags(slow)), offset_pole=1.0)

    def for_later_run(self, parameters: Floats) -> StateSpace:
        """The slowest lag also stands for the mean that the fit has absorbed."""
        lags = self._slow_lags(self._with_drift(parameters))
        mean_variance = self.variance_of_mean(parameters)
        lags.initial[-1, -1] += mean_variance
        lags.Q[-1, -1] += mean_variance * (1 - lags.A[-1, -1] ** 2)
        return self._model(parameters, lags, offset_pole=np.exp(-1 / self.rows) if self.settles else 1.0)

    def variance_of_mean(self, parameters: Floats) -> float:
        """Over n rows: σ² / n for the white noise, and σ² min(2τ / n, 1) for a lag of time constant τ."""
        shares = np.minimum(2 * self.time_constants / self.rows, 1)
        return float(self._with_drift(parameters) @ shares + np.exp(parameters[WHITE]) / self.rows)

    def _with_drift(self, parameters: Floats) -> Floats:
        """The slow lags' variances in a later run."""
        slow = np.exp(parameters[FIRST_LAG : self.n_variances])
        slow[-1] += max(self.drift - slow.sum(), 0)
        return slow

    def _model(self, parameters: Floats, lags: _Part, offset_pole: float) -> StateSpace:
        white, fast, disturbances = np.exp(parameters[[WHITE, AUTOREGRESSION, DISTURBANCES]])
        modes = self.transient
        lattice, shock = _autoregression(LARGEST_PARTIAL * np.tanh(parameters[self.n_variances :]))
        identity = np.eye(len(lattice))
        of_mean = np.full((1, 1), 1 / self.rows)  # of disturbances with a variance of 1
        A, C, Q, initial = _in_parallel(
            _Part(modes.A, modes.C, Q=disturbances * modes.drive @ modes.drive.T, initial=modes.initial),
            _Part(lattice, identity[0], Q=fast * shock, initial=fast * identity),
            lags,
            _Part(offset_pole * np.eye(1), np.zeros(1), Q=(1 - offset_pole**2) * of_mean, initial=of_mean),
        )

        if self.persistence > 1:  # A fit also absorbs the trend of a random walk, so the offset drives it.
            A[SLOWEST, DISTURBANCE_MEAN] = np.sqrt(Q[SLOWEST, SLOWEST])
        Q_early = np.zeros(A.shape)
        if n := len(modes.C):
            strongest = np.argmax(np.sum(modes.drive**2, axis=0))
            A[:n, DISTURBANCE_MEAN] = np.sqrt(disturbances) * modes.drive[:, strongest]
            Q_early[:n, :n] = modes.scatter
        return StateSpace(A, C, Q, white + self.floor, initial, Q_early, modes.unknown)

    def _slow_lags(self, slow: Floats) -> _Part:
        """The last one's time constant and variance both grow by `persistence`, which keeps its step size."""
        factors = np.r_[np.ones(len(slow) - 1), self.persistence]
        variances = slow * factors
        poles = np.exp(-1 / (self.time_constants * factors))
        Q = np.diag(variances * (1 - poles**2))
        return _Part(np.diag(poles), np.ones(len(poles)), Q, initial=np.diag(variances))


def _in_parallel(*parts: _Part) -> _Part:
    """Independent parts, whose outputs add up."""
    C = np.concatenate([part.C for part in parts])
    A, Q, initial = np.zeros((3, len(C), len(C)))
    first = 0
    for part in parts:
        at = slice(first, first + len(part.C))
        A[at, at] = part.A
        Q[at, at] = part.Q
        initial[at, at] = part.initial
        first = at.stop
    return _Part(A, C, Q, initial)


def _autoregression(partial: Floats) -> tuple[Floats, Floats]:
    """The transition matrix and the shock's covariance of an autoregression with a variance of 1.

    It is a normalised lattice: each `partial` correlation rotates a pair of prediction errors, so the states
    are uncorrelated with unit variance, and the first is the output. A companion matrix would lose all its
    digits where the poles crowd together, as they do for smooth errors.
    """
    order = len(partial)
    sources = np.eye(order + 1)  # the states before the step, and then the shock
    forward = sources[order]
    after = np.zeros((order + 1, order + 1))
    for stage in reversed(range(order)):
        sine = partial[stage]
        cosine = np.sqrt(1 - partial[stage] ** 2)
        after[stage + 1] = cosine * sources[stage] - sine * forward
        forward = cosine * forward + sine * sources[stage]
    after[0] = forward
    shock = after[:order, order]
    return after[:order, :order], shock[:, None] * shock


def _burg(series: Series) -> tuple[Floats, float]:
    """The partial correlations of a pure autoregression, by Burg's method, and its score.

    The order has the least score = log(innovation variance) + order · log(n) / n, which is the BIC over n.
    """
    no_past = (series.ages == 0) | (np.diff(series.column, prepend=-1) != 0)
    forward = backward = series.held_out
    count = np.count_nonzero(~np.isnan(forward))
    variance = np.nanmean(forward**2)
    partials, scores = [], []
    for order in range(1, HIGHEST_ORDER + 1):
        earlier = np.where(no_past, np.nan, np.roll(backward, 1))
        both = ~np.isnan(forward + earlier)
        power = np.sum(forward[both] ** 2 + earlier[both] ** 2)
        if both.sum() < max(10 * order, count / 4) or not power > 0:
            break
        k = np.clip(2 * forward[both] @ earlier[both] / power, -(LARGEST_PARTIAL**2), LARGEST_PARTIAL**2)
        forward, backward = forward - k * earlier, earlier - k * forward
        variance = variance * (1 - k * k)
        partials.append(k)
        scores.append(np.log(variance) + order * np.log(count) / count)
    if not scores:
        return np.zeros(0), np.inf
    return np.array(partials[: 1 + np.argmin(scores)]), float(min(scores))


def fit_error_process(
    series: Series, transient: Transient, extent: float, time: float, most_rows: int = MOST_ROWS,
    biased: bool = False, drift: float = 0.0,
) -> ErrorProcess:  # fmt: skip
    """The most probable process, by the prediction-error method with a weak prior.

    `extent` is the output's range. `time` is the plant's response time, and infinite if it does not settle.
    `drift` is the variance of slow disturbances, where that is known from elsewhere. A `biased` model's
    errors are also predicted far ahead, since a fit one step ahead would take their slow swings for a drift.
    """
    errors = series.held_out[~np.isnan(series.held_out)]
    mean = float(errors.mean())
    # Below this, rounding in the covariance of the start would swamp the noise.
    floor = (1e-9 * extent) ** 2 + 1e-13 * float(transient.C @ transient.initial @ transient.C)
    variance = float(errors.var()) + floor
    settles = bool(np.isfinite(time))
    time_constants, persistence = _slow_time_constants(series.ages.max() + 1, time)
    parametrisation = Parametrisation(
        transient=transient,
        time_constants=time_constants,
        rows=len(series.ages),
        floor=floor,
        settles=settles,
        persistence=persistence,
        drift=min(drift, MOST_DRIFT * variance),
    )
    centred = replace(series, errors=series.errors - mean)
    views = centred.views(most_rows, far_ahead=biased and settles)
    parameters = _best_parameters(parametrisation, views, variance)
    model = parametrisation.for_later_run(parameters)
    if not settles:  # A random walk has no mean to come back to.
        return ErrorProcess(0.0, model)
    # The mean is shrunk, and is zero within two of its standard errors.
    mean_variance = parametrisation.variance_of_mean(parameters)
    shrunk_mean = mean * max(1 - 4 * mean_variance / (mean**2 + 1e-300), 0.0)
    return ErrorProcess(shrunk_mean, with_fewest_states(model, round(len(series.ages) * persistence)))


def _slow_time_constants(longest: int, time: float) -> tuple[Floats, float]:
    """Those of the slow lags, up to the `longest` experiment; and how many times slower the plant is."""
    slowest = max(longest, 2 * SPACING)
    count = max(round(np.log(slowest) / np.log(SPACING)), 2)
    time_constants = np.geomspace(SPACING, slowest, count)
    persistence = float(np.clip(time / slowest, 1, MOST_PERSISTENCE))
    if persistence > 1:  # Lags in between would fit the record as well, and stop growing too soon.
        time_constants = time_constants[[0, -1]]
    return time_constants, persistence


class _Fit(NamedTuple):
    parameters: Floats
    cost: float
    log_innovation_variance: float  # one step ahead


def _best_parameters(parametrisation: Parametrisation, views: list[Series], variance: float) -> Floats:
    """Search from equal variances, and also from Burg's autoregression if that predicts 2% better."""
    n_variances = parametrisation.n_variances
    start = np.zeros(n_variances + LOW_ORDER)
    start[:n_variances] = np.log(variance / 8)
    start[n_variances] = 0.5  # the first partial correlation
    first = _most_probable(parametrisation, views, variance, start)

    partials, burg_score = _burg(views[0])
    if not burg_score < first.log_innovation_variance - 0.02:
        return first.parameters
    # The autoregression starts with all of the variance, and the other parts below its innovations.
    log_variances = np.minimum(first.parameters[:n_variances], burg_score)
    log_variances[WHITE] = burg_score - 3
    log_variances[AUTOREGRESSION] = np.log(variance)
    start = np.r_[log_variances, np.arctanh(partials / LARGEST_PARTIAL)]
    second = _most_probable(parametrisation, views, variance, start)
    return second.parameters if second.cost < first.cost else first.parameters


def _prior(n_parameters: int, n_variances: int, variance: float) -> tuple[Floats, Floats]:
    """The mean and the precision of a weak normal prior, in which neighbouring lags have like variances."""
    is_variance = np.arange(n_parameters) < n_variances
    mean = np.where(is_variance, np.log(variance / 8), 0.0)
    steps = np.diff(np.eye(n_parameters)[FIRST_LAG:n_variances], axis=0) / LOG_STEP_DEVIATION
    precision = np.diag(np.where(is_variance, LOG_DEVIATION**-2, PARTIAL_PRECISION)) + steps.T @ steps
    return mean, precision


def _most_probable(
    parametrisation: Parametrisation, views: list[Series], variance: float, start: Floats
) -> _Fit:
    """The parameters θ of least cost, by Fisher scoring with Levenberg–Marquardt damping:

        cost = ½ Σ (log s[t] + e[t]² / s[t]) + ½ (θ − θ₀)' Λ (θ − θ₀)

    e are the Kalman filter's innovations and s their variances. θ₀ and Λ are the prior's mean and precision.
    """
    identity = np.eye(len(start))
    prior_mean, precision = _prior(len(start), parametrisation.n_variances, variance)

    def innovations(parameters: Floats) -> Floats:
        """e and s, as two rows."""
        # The mean is taken as unknown, so that having removed it does not hide the slowest lags.
        model = parametrisation.for_record(parameters, mean_variance=10 * variance)
        model = replace(model, early=np.zeros(0))
        return np.hstack([view.innovations(model) for view in views])

    def cost_of(parameters: Floats, errors: Floats, variances: Floats) -> float:
        away = parameters - prior_mean
        with np.errstate(over="ignore"):  # a trial step may go anywhere
            return float(np.sum(np.log(variances) + errors**2 / variances) + away @ precision @ away) / 2

    def linearise(parameters: Floats, iteration: int) -> Linearised[Floats]:
        here = innovations(parameters)
        errors, variances = here
        moved = np.array([innovations(parameters + move) for move in DIFFERENCE_STEP * identity])
        derivatives = (moved - here) / DIFFERENCE_STEP
        by_error, by_variance = derivatives.transpose(1, 0, 2) / variances  # ∂e/∂θ and ∂s/∂θ, over s
        gradient = by_error @ errors + by_variance @ (1 - errors**2 / variances) / 2
        gradient += precision @ (parameters - prior_mean)
        information = by_error * variances @ by_error.T + by_variance @ by_variance.T / 2 + precision

        def step(damping: float) -> tuple[Floats, float]:
            change = np.linalg.solve(information + damping * identity, gradient)
            trial = parameters - change / max(np.abs(change).max() / 4, 1)  # none moves by more than 4
            return trial, cost_of(trial, *innovations(trial))

        return Linearised(cost_of(parameters, errors, variances), step, negligible=0.5)

    parameters = levenberg_marquardt(linearise, start, ITERATIONS, damping=1.0)
    errors, variances = innovations(parameters)
    full_rate = slice(np.count_nonzero(~np.isnan(views[0].held_out)))
    # The median leaves out the large variances at each start.
    usual = np.median(variances[full_rate]) * np.mean(errors[full_rate] ** 2 / variances[full_rate])
    return _Fit(parameters, cost_of(parameters, errors, variances), float(np.log(usual + 1e-300)))
