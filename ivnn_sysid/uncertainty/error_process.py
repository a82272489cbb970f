"""The error process: what a run's error does in time, as a small linear state space.

    error = mean + white noise + autoregression + slow first-order parts + the plant's own modes + doubt

The modes carry the error of the start, and disturbances that enter as the inputs do. The doubt is what a
record cannot show: its fit absorbs the mean of each disturbance, which a later run does not share.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..data.arrays import Floats, Ints
from ..data.experiments import in_stretches
from ..numerics.kalman import StateSpace
from ..numerics.least_squares import Linearised, levenberg_marquardt
from .transient import Transient

LOW_ORDER, HIGHEST_ORDER = 2, 12  # of the autoregression
CERTAIN = 1 - 1e-6  # the largest partial correlation
SPACING = 4.0  # between the time constants of the slow parts
ROUGHNESS = 2.0  # the prior's standard deviation between the log variances of neighbouring slow parts
VAGUE = 6.0  # the same, for each log variance on its own
MOST_PERSISTENCE = 4e3  # a random walk, as far as any run can tell
PARTIAL_PRECISION = 0.5  # of the prior on each unbounded partial correlation
MOST_HIDDEN = 4  # times the errors' variance: more than that, a fit does not absorb of a slow disturbance
MOST_ROWS = 1500
COARSE_STEPS, COARSE_PHASES = 32, 8  # of the coarse view: its steps in the record, and its repeats
ITERATIONS = 20
NUDGE = 1e-4
# The last three states: the slowest part, and the doubts of the output's mean and of the disturbances'.
SLOWEST, OUTPUT_MEAN, DISTURBANCE_MEAN = -3, -2, -1


@dataclass(frozen=True)
class ErrorProcess:
    """For one output: error = `mean` + the output of `model`."""

    mean: float
    model: StateSpace

    @classmethod
    def white(cls, variance: float = 1.0) -> "ErrorProcess":
        none = np.zeros((0, 0))
        return cls(0.0, StateSpace(none, np.zeros(0), none, variance, none, none, np.zeros(0)))


@dataclass(frozen=True)
class Series:
    """Held-out errors, NaN where missing. Row t is judged by column `column[t]`, whose past is its own.

    `ages` is 0 where an experiment begins. The rows are `stride` samples apart.
    """

    errors: Floats
    column: Ints
    ages: Ints
    stride: int = 1

    @property
    def own(self) -> Floats:
        return self.errors[np.arange(len(self.column)), self.column]

    def views(self, most: int, far_ahead: bool) -> list["Series"]:
        """The series whose likelihoods are multiplied (a composite likelihood), the one at full rate first.

        A long record counts as a few stretches, for the fast parts, and as every k-th row, for the slow ones.
        With `far_ahead`, a coarse view asks the process to predict far ahead as well.
        """
        known, stride = ~np.isnan(self.own), -(-len(self.ages) // most)
        views = [self]
        if stride > 2:
            rows = np.flatnonzero(in_stretches(np.ones(len(known), bool), len(known) // stride, 5))
            cuts = np.where(np.diff(rows, prepend=-2) > 1, 0, self.ages[rows])
            views = [Series(self.errors[rows], self.column[rows], cuts), self._every(stride, 1)]
        coarse = len(self.ages) // COARSE_STEPS
        return (
            [*views, self._every(coarse, COARSE_PHASES)]
            if far_ahead and 2 < coarse <= self.ages.max()
            else views
        )

    def _every(self, stride: int, phases: int) -> "Series":
        """Every `stride`-th row, in several `phases`, one of which has the most measurements."""
        best = np.bincount(self.ages[~np.isnan(self.own)] % stride).argmax()
        firsts = (best + np.arange(phases) * stride // phases) % stride
        rows = np.concatenate([np.flatnonzero(self.ages % stride == first) for first in firsts])
        return Series(self.errors[rows], self.column[rows], self.ages[rows] // stride, stride)

    def innovations(self, model: StateSpace) -> tuple[Floats, Floats]:
        """The one-step errors of the measured rows, and their variances."""
        if self.stride > 1:
            model = model.strided(self.stride)
        own = self.own
        prior = model.prior(self.errors.shape[1])
        known = ~np.isnan(own)
        predicted, variances = model.filter(prior, self.errors, known, self.ages, restart=True)
        return (own - predicted[np.arange(len(own)), self.column])[known], variances[known]


@dataclass(frozen=True)
class Parametrisation:
    """Maps parameters to a state space. They are the log variances of the white noise, the autoregression,
    the disturbances and the slow parts, and then the autoregression's partial correlations, unbounded."""

    transient: Transient
    time_constants: Floats
    rows: int
    floor: float
    settles: bool
    persistence: float = 1.0  # how many times longer than the record can show the slowest part lasts
    drift: float = 0.0  # the least variance of the slow parts in a later run

    def model(self, parameters: Floats, mean_variance: float | None = None) -> StateSpace:
        modes = self.transient
        count = 3 + len(self.time_constants)
        (white, fast, disturbances), slow = np.split(np.exp(parameters[:count]), [3])
        lattice, shock = _autoregression(CERTAIN * np.tanh(parameters[count:]))
        if mean_variance is None:
            slow[-1] += max(self.drift - slow.sum(), 0)
        shown, slow[-1] = slow.copy(), slow[-1] * self.persistence  # it wanders as fast, and further
        poles = np.exp(-1 / np.r_[self.time_constants[:-1], self.time_constants[-1] * self.persistence])
        lasting = np.exp(-1 / self.rows) if self.settles and mean_variance is None else 1.0
        if mean_variance is None:  # that of the record's mean
            mean_variance = (
                float(shown @ np.minimum(2 * self.time_constants / self.rows, 1)) + white / self.rows
            )
        entering = disturbances * modes.drive @ modes.drive.T
        doubts = np.diag([mean_variance, 1 / self.rows])  # of the output's mean, and of the disturbances'
        parts = [
            (modes.A, modes.C, entering, modes.initial),
            (lattice, np.eye(len(lattice))[0], fast * shock, fast * np.eye(len(lattice))),
            (np.diag(poles), np.ones(len(poles)), np.diag(slow * (1 - poles**2)), np.diag(slow)),
            (lasting * np.eye(2), np.eye(2)[0], (1 - lasting**2) * doubts, doubts),
        ]
        C = np.concatenate([part[1] for part in parts])
        A, Q, initial, early = np.zeros((4, len(C), len(C)))
        first = 0
        for transition, output, noise, start in parts:
            at = slice(first, first + len(output))
            first = at.stop
            A[at, at], Q[at, at], initial[at, at] = transition, noise, start
        if self.persistence > 1:  # a fit also absorbs the trend of a walk
            A[SLOWEST, DISTURBANCE_MEAN] = np.sqrt(Q[SLOWEST, SLOWEST])
        if n := len(modes.C):
            strongest = np.argmax(np.sum(modes.drive**2, axis=0))
            A[:n, DISTURBANCE_MEAN] = np.sqrt(disturbances) * modes.drive[:, strongest]
            early[:n, :n] = modes.scatter
        return StateSpace(A, C, Q, white + self.floor, initial, early, modes.unknown)


def _autoregression(partial: Floats) -> tuple[Floats, Floats]:
    """The transition matrix and the shock's covariance of an autoregression with a variance of 1.

    It is a normalised lattice: each `partial` correlation turns a pair of prediction errors, so the states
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
    """The partial correlations of the best pure autoregression by the BIC, and its log one-step variance."""
    joins = (series.ages == 0) | (np.diff(series.column, prepend=-1) != 0)
    forward = backward = series.own
    count = np.count_nonzero(~np.isnan(forward))
    partial = []
    left = np.nanmean(forward**2)
    scores = []
    for order in range(1, HIGHEST_ORDER + 1):
        earlier = np.where(joins, np.nan, np.roll(backward, 1))
        both = ~np.isnan(forward + earlier)
        power = np.sum(forward[both] ** 2 + earlier[both] ** 2)
        if both.sum() < max(10 * order, count / 4) or not power > 0:
            break
        partial.append(k := np.clip(2 * forward[both] @ earlier[both] / power, -(CERTAIN**2), CERTAIN**2))
        forward, backward, left = forward - k * earlier, earlier - k * forward, left * (1 - k * k)
        scores.append(np.log(left) + order * np.log(count) / count)
    return (
        (np.array(partial[: 1 + np.argmin(scores)]), float(min(scores))) if scores else (np.zeros(0), np.inf)
    )


def fit_error_process(
    series: Series, transient: Transient, extent: float, time: float, most_rows: int = MOST_ROWS,
    biased: bool = False, drift: float = 0.0,
) -> ErrorProcess:  # fmt: skip
    """The most probable process. If a pure autoregression predicts better, a second search starts there.

    `time` is the plant's response time, and infinite if it does not settle. The errors of a `biased` model
    are no random process. A fit one step ahead would take their slow swings for a drift.
    `drift` is the variance of slow disturbances, where that is known from elsewhere.
    """
    own = series.own[~np.isnan(series.own)]
    mean = float(own.mean())
    rows = len(series.ages)
    # Below this, rounding in the covariance of the start would swamp the noise.
    floor = (1e-9 * extent) ** 2 + 1e-13 * float(transient.C @ transient.initial @ transient.C)
    variance = float(own.var()) + floor
    slowest = max(series.ages.max() + 1, 2 * SPACING)  # no experiment shows that an offset lasts longer
    time_constants = np.geomspace(SPACING, slowest, max(round(np.log(slowest) / np.log(SPACING)), 2))
    persistence = float(np.clip(time / slowest, 1, MOST_PERSISTENCE))
    if persistence > 1:  # parts in between would fit the record as well, and stop growing too soon
        time_constants = time_constants[[0, -1]]
    parametrisation = Parametrisation(
        transient,
        time_constants,
        rows,
        floor,
        bool(np.isfinite(time)),
        persistence,
        min(drift, MOST_HIDDEN * variance),
    )
    views = replace(series, errors=series.errors - mean).views(most_rows, biased and parametrisation.settles)
    even = np.full(3 + len(time_constants), np.log(variance / 8))
    parameters, cost, left = _most_probable(
        parametrisation, views, variance, np.r_[even, np.eye(LOW_ORDER)[0] / 2]
    )
    partial, pure = _burg(views[0])
    if pure < left - 0.02:
        start = np.r_[
            pure - 3,
            np.log(variance),
            np.minimum(parameters[2 : len(even)], pure),
            np.arctanh(partial / CERTAIN),
        ]
        rival, rival_cost, _ = _most_probable(parametrisation, views, variance, start)
        parameters = rival if rival_cost < cost else parameters
    model = parametrisation.model(parameters)
    if not parametrisation.settles:  # A random walk has no mean to come back to.
        return ErrorProcess(0.0, model)
    # The mean counts as far as it stands out from its own doubt.
    doubt = model.initial[OUTPUT_MEAN, OUTPUT_MEAN]
    return ErrorProcess(mean * max(1 - 4 * doubt / (mean**2 + 1e-300), 0.0), model)


def _most_probable(
    parametrisation: Parametrisation, views: list[Series], variance: float, start: Floats
) -> tuple[Floats, float, float]:
    """By Fisher scoring on the filter's likelihood. Also returns the cost and the log one-step variance."""
    count = 3 + len(parametrisation.time_constants)
    unit = np.eye(len(start))
    center = np.where(np.arange(len(start)) < count, np.log(variance / 8), 0.0)
    steps = np.diff(unit[3:count], axis=0) / ROUGHNESS
    precision = (
        np.diag(np.where(np.arange(len(start)) < count, VAGUE**-2, PARTIAL_PRECISION)) + steps.T @ steps
    )

    def innovations(parameters: Floats) -> Floats:
        return _innovations(parametrisation, views, variance, parameters)

    def cost_of(parameters: Floats, errors: Floats, variances: Floats) -> float:
        away = parameters - center
        with np.errstate(over="ignore"):  # a trial step may go anywhere
            return float(np.sum(np.log(variances) + errors**2 / variances) + away @ precision @ away) / 2

    def linearise(parameters: Floats, iteration: int) -> Linearised[Floats]:
        errors, variances = here = innovations(parameters)
        nudged = np.array([innovations(parameters + nudge) for nudge in NUDGE * unit])
        by_error, by_variance = ((nudged - here) / NUDGE).transpose(1, 0, 2) / variances
        gradient = by_error @ errors + by_variance @ (1 - errors**2 / variances) / 2
        gradient += precision @ (parameters - center)
        information = by_error * variances @ by_error.T + by_variance @ by_variance.T / 2 + precision

        def step(damping: float) -> tuple[Floats, float]:
            change = np.linalg.solve(information + damping * unit, gradient)
            trial = parameters - change / max(np.abs(change).max() / 4, 1)
            return trial, cost_of(trial, *innovations(trial))

        return Linearised(cost_of(parameters, errors, variances), step, 0.5)

    parameters = levenberg_marquardt(linearise, start, ITERATIONS, 1.0)
    errors, variances = innovations(parameters)
    fast = slice(np.count_nonzero(~np.isnan(views[0].own)))
    left = np.log(np.median(variances[fast]) * np.mean(errors[fast] ** 2 / variances[fast]) + 1e-300)
    return parameters, cost_of(parameters, errors, variances), float(left)


def _innovations(
    parametrisation: Parametrisation, views: list[Series], variance: float, parameters: Floats
) -> Floats:
    # The mean is unknown here, so that taking it out does not hide the slowest parts.
    model = replace(parametrisation.model(parameters, 10 * variance), early=np.zeros(0))
    return np.hstack([view.innovations(model) for view in views])
