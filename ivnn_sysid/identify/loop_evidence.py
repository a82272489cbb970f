"""Signs of a controller in a log, from regressions of each signal on the past of all of them."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from scipy import special

from ..data.arrays import Flags, Floats
from ..data.experiments import Experiments

MOST_LAGS, MOST_REGRESSORS = 12, 200
LAW_LAGS = (1, 2, 4)
ROWS_A_REGRESSOR = 15
BY_CHANCE = 1e-6  # the probability below which the outputs count as foretelling an input
EXACT = 0.1  # a law leaves this share of what an input's own past leaves
OFF_THE_LAW = 10  # times a law's usual residual
FAINT = 1e-4  # of a signal's variance: detail below this is the sensor's, and no evidence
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
        width, column = self.now.shape[1], np.arange(self.past.shape[1]) - 1
        return self.past[:, (column < 0) | ((column < lags * width) & np.isin(column % width, signals))]

    def companion(self, weights: Floats) -> Floats:
        """Of the autoregression whose `weights` map `past` to `now`."""
        matrix = np.eye(len(weights) - 1, k=-weights.shape[1])
        matrix[: weights.shape[1]] = weights[1:].T
        return matrix

    def open_loop_radius(self) -> float:
        """The largest pole of the outputs' autoregression, with every input held."""
        m, size = self.n_inputs, self.past.shape[1]
        weights = _regress(np.hstack([self.past, self.now[:, :m]]), self.outputs)[0][:size]
        return float(np.abs(np.linalg.eigvals(self.companion(np.pad(weights, ((0, 0), (m, 0)))))).max())


def mirrors(table: Lagged) -> tuple[Flags, Flags, Flags]:
    """Which inputs share an output's surprises within the sample, as does a controller logged with noise.

    So does the input of a plant that acts at once. But that output also follows the input's largest jumps,
    which in a loop are the set point's. And a plant smooths its input, where a controller smooths its error.
    Returns the inputs whose jumps go unanswered, those with a rougher output, and those that also oppose it.
    """
    m, shocks = table.n_inputs, _regress(table.past, table.now)[1]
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
    rougher = tied & (fresh[m:] > 0.8 * fresh[:m, None])
    opposed = rougher & (correlation < 0) & (fresh[:m, None] < 0.9)  # no loop leaves its input white
    return (tied & unanswered).any(axis=1), rougher.any(axis=1), opposed.any(axis=1)


def foretold(table: Lagged) -> Flags:
    """Granger's test: whether past outputs help to predict each input."""
    U, own = table.now[:, : table.n_inputs], table.history(np.arange(table.n_inputs))
    alone, joint = (
        np.sum(_regress(design, U)[1] ** 2, axis=0) + FAINT * len(U) for design in (own, table.past)
    )
    added, freedom = table.past.shape[1] - own.shape[1], len(U) - table.past.shape[1]
    return np.asarray(
        special.fdtrc(added, freedom, np.maximum(alone / joint - 1, 0) * freedom / added) < BY_CHANCE
    )


@dataclass(frozen=True)
class Law:
    at_once: bool
    blind: bool


def find_law(table: Lagged, channel: int) -> Law | None:
    """A linear controller gives its input exactly from the outputs, on all rows but the set point's moves."""
    u = table.now[:, channel]
    if np.mean(u == table.past[:, 1 + channel]) > 0.5:
        return None
    # The rows after a set point's jump would have most say in a plain regression, so they start with none.
    jumps = np.abs(np.diff(np.column_stack([u, table.history(channel, max(LAW_LAGS))[:, 1:]]))).max(axis=1)
    calm = 1e-6 + (jumps <= np.median(jumps))
    own = np.median(np.abs(_regress_robustly(table.history(channel), u, calm)[1]))
    for at_once, lags in product((False, True), LAW_LAGS):
        past = table.history([channel, *range(table.n_inputs, table.now.shape[1])], lags)
        weights, residuals = _regress_robustly(np.hstack([past, table.outputs * at_once]), u, calm)
        usual = np.median(np.abs(residuals))
        if own > 1e-3 and usual < EXACT * own:
            break
    else:
        return None
    rounding = np.abs(weights).sum() * max(map(_resolution, table.now.T))
    moved = np.count_nonzero(np.abs(residuals) > OFF_THE_LAW * usual + rounding) > lags
    if moved or not at_once:
        return Law(bool(at_once), not moved)
    # A plant that acts at once has such a law too. But a sensor has noise, a controller nearly always opposes
    # the output, and no loop leaves its input white.
    white = np.abs(u @ table.past[:, 1 + channel]) < 3 * np.sqrt(len(u))
    opposes = weights[past.shape[1] :].sum() < 0
    return Law(True, True) if not white and (opposes or usual < rounding / 2) else None


def _resolution(values: Floats) -> float:
    return max(float(np.diff(np.unique(values)).min(initial=1.0)), 1e-9)


def disturbances_shares(table: Lagged, at_once: Flags) -> Floats:
    """Of each input's variance, or of its slow part's if that is more, by a joint autoregression."""
    m, width = table.n_inputs, table.now.shape[1]
    weights, shocks = _regress(table.past, table.now)
    # Within a sample the free inputs move first, then the outputs, and then the inputs that answer them.
    order = np.argsort(np.r_[2 * at_once, np.ones(width - m)], kind="stable")
    covariance = shocks[:, order].T @ shocks[:, order] / len(shocks)
    loop, states, pulses = table.companion(weights), np.zeros((len(weights) - 1, width)), []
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
