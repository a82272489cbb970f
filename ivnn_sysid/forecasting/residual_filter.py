"""Use measurements by predicting the free run's residual, which works for any model.

The next residual is a linear function of the last few and of three running means. As a state-space
model, that has a Kalman filter, which deals exactly with gaps and with a short history.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, product

import numpy as np

from ..signals.arrays import Flags, Floats
from ..signals.compiling import compiled

LAGS = 8
MEAN_LENGTHS = np.array([8.0, 32.0, 128.0])
SIZE = LAGS + len(MEAN_LENGTHS)
GAIN = np.r_[1.0, np.zeros(LAGS - 1), 1 / MEAN_LENGTHS]
SHIFT = np.diag(np.r_[np.zeros(LAGS), 1 - 1 / MEAN_LENGTHS]) + np.diag(np.arange(1, SIZE) < LAGS, -1)
MAX_ROWS = 20_000


@dataclass(slots=True)
class FilterState:
    """Per run: the state for each member and output, and what is known of each output's history."""

    values: Floats  # (runs, members, outputs, SIZE)
    covariance: Floats  # (runs, outputs, SIZE, SIZE), in units of the one-step variance
    recency: Floats  # (runs, outputs, 2): rows since the last measurement; the error's inflation by gaps

    def copy(self) -> "FilterState":
        return FilterState(self.values.copy(), self.covariance.copy(), self.recency.copy())


@dataclass(frozen=True)
class ResidualFilter:
    coefficients: Floats  # (outputs, SIZE)

    @classmethod
    def idle(cls, n_outputs: int) -> "ResidualFilter":
        return cls(np.zeros((n_outputs, SIZE)))

    @cached_property
    def _transitions(self) -> Floats:
        return SHIFT + GAIN[:, None] * self.coefficients[:, None, :]

    @cached_property
    def _stationary(self) -> Floats:
        """The covariance with no measurement, summed by doubling, which stays positive definite."""
        power, total = self._transitions, np.broadcast_to(np.outer(GAIN, GAIN), self._transitions.shape)
        for _ in range(14):
            total, power = total + power @ total @ power.mT, power @ power
        return total

    def blank(self, runs: int, members: int) -> FilterState:
        p = len(self.coefficients)
        covariance = np.repeat(self._stationary[None], runs, axis=0)
        return FilterState(np.zeros((runs, members, p, SIZE)), covariance, np.tile([0.0, 1.0], (runs, p, 1)))

    def coast(self, state: FilterState, outputs: Floats) -> None:
        """Add the predicted residuals to `outputs` with no measurement. Only `state.values` advances."""
        _coast(self.coefficients, state.values, outputs)

    def track(
        self, state: FilterState, outputs: Floats, Y: Floats, lead: int = 1, resets: Flags | None = None
    ) -> tuple[Floats, Floats]:
        """Take in `Y`, advancing `state` in place; the history is forgotten at each row in `resets`.

        Row t of the results is the residual predicted for row t + lead - 1 from the rows before t, and
        the recency at that point.
        """
        gains = self.coefficients
        if lead > 1:
            gains = (gains[:, None] @ np.linalg.matrix_power(self._transitions, lead - 1))[:, 0]
        flags = np.zeros(Y.shape[1], dtype=bool) if resets is None else resets
        return _track(
            self.coefficients,
            gains,
            self._stationary,
            state.values,
            state.covariance,
            state.recency,
            outputs,
            Y,
            flags,
        )


@compiled
def _push(values: Floats, residual: float) -> None:
    for i in range(LAGS - 1, 0, -1):
        values[i] = values[i - 1]
    values[0] = residual
    for i in range(LAGS, SIZE):
        values[i] += GAIN[i] * (residual - values[i])


@compiled
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(SIZE):
        total += a[i] * b[i]
    return total


@compiled
def _coast(coefficients: Floats, values: Floats, outputs: Floats) -> None:
    runs, length, members, p = outputs.shape
    for b in range(runs):
        for k in range(members):
            for o in range(p):
                state, weights = values[b, k, o], coefficients[o]
                for t in range(length):
                    if t % 64 == 0 and not _dot(state, state) > 1e-200:
                        break  # faded out; subnormal numbers would be very slow
                    residual = _dot(weights, state)
                    outputs[b, t, k, o] += residual
                    _push(state, residual)


@compiled
def _advance_covariance(weights: Floats, P: Floats, pull: Floats, measured: bool) -> float:
    """One Kalman step on `P`. Returns the residual's variance; `pull` gets its covariance with the state."""
    for i in range(SIZE):
        pull[i] = _dot(P[i], weights)
    variance = 1.0 + max(_dot(pull, weights), 0.0)
    _push(pull, variance)
    for _ in range(2):  # multiply by the transition from each side
        for i in range(SIZE):
            _push(P[i], _dot(P[i], weights))
        for i in range(SIZE):
            for j in range(i):
                P[i, j], P[j, i] = P[j, i], P[i, j]
    for i in range(SIZE):
        for j in range(i + 1):
            value = 0.5 * (P[i, j] + P[j, i]) + GAIN[i] * GAIN[j]
            P[i, j] = P[j, i] = value - pull[i] * pull[j] / variance if measured else value
    return variance


@compiled
def _track(coefficients: Floats, gains: Floats, stationary: Floats, values: Floats, covariance: Floats,
           recency: Floats, outputs: Floats, Y: Floats, resets: Flags) -> tuple[Floats, Floats]:  # fmt: skip
    runs, length, members, p = outputs.shape
    predicted, recencies, pull = np.empty(outputs.shape), np.empty((runs, length, p, 2)), np.zeros(SIZE)
    for b in range(runs):
        for o in range(p):
            weights, P = coefficients[o], covariance[b, o]
            for t in range(length):
                if resets[t]:
                    values[b, :, o, :] = 0.0
                    for i in range(SIZE):
                        for j in range(SIZE):
                            P[i, j] = stationary[o, i, j]
                recencies[b, t, o, 0], recencies[b, t, o, 1] = recency[b, o, 0], recency[b, o, 1]
                measured, variance = not np.isnan(Y[b, t, o]), 1.0
                # With a complete history the covariance is zero and stays so.
                uncertain = not measured or resets[t] or recency[b, o, 0] > 0 or P[SIZE - 1, SIZE - 1] > 0
                if uncertain:
                    variance = _advance_covariance(weights, P, pull, measured)
                for k in range(members):
                    state = values[b, k, o]
                    predicted[b, t, k, o] = _dot(gains[o], state)
                    residual = Y[b, t, o] - outputs[b, t, k, o]
                    if uncertain:
                        expected = _dot(weights, state)
                        _push(state, expected)
                        for i in range(SIZE if measured else 0):
                            state[i] += pull[i] / variance * (residual - expected)
                    else:
                        _push(state, residual)
                recency[b, o, 0] = 0 if measured else recency[b, o, 0] + 1
                if measured and uncertain:
                    excess = 0.0
                    for i in range(SIZE):
                        excess += weights[i] * _dot(P[i], weights)
                    recency[b, o, 1] = np.sqrt(1.0 + max(excess, 0.0))
                    if excess < 1e-9 and P[LAGS - 1, LAGS - 1] < 1e-6:
                        P[:, :] = 0.0
                        recency[b, o, 1] = 1.0
    return predicted, recencies


def fit_residual_filter(residuals: Floats, breaks: Flags) -> ResidualFilter:
    """Fit to (time, outputs) residuals with NaN gaps, which begin afresh at each row in `breaks`."""
    return ResidualFilter(
        np.array([_fit_one(column[:MAX_ROWS], breaks[:MAX_ROWS]) for column in residuals.T])
    )


def _fit_one(residual: Floats, breaks: Flags) -> Floats:
    """Least squares on one step, for several sets of terms; the set is chosen over many lead times."""
    known = ~np.isnan(residual)
    size = np.sqrt(np.mean(residual[known] ** 2)) if known.any() else 0.0
    best = np.zeros(SIZE)
    if not size > 0:
        return best
    residual = residual / size
    history, age = _history(residual, breaks)
    leads = [lead for lead in 4 ** np.arange(5) if lead == 1 or 2 * lead < age.max()]
    least = _score(best, residual, breaks, age, leads)
    for weights, rows in chain(_regressions(residual, history, age), _across_gaps(residual, age)):
        while np.abs(np.linalg.eigvals(SHIFT + np.outer(GAIN, weights))).max() > 1:
            weights *= np.r_[0.999 ** np.arange(1, LAGS + 1), np.full(len(MEAN_LENGTHS), 0.995)]
        score = (
            _score(weights, residual, breaks, age, leads) + np.count_nonzero(weights) * np.log(rows) / rows
        )
        if score < least:
            best, least = weights, score
    return best


def _regressions(residual: Floats, history: Floats, age: Floats) -> Iterator[tuple[Floats, int]]:
    """Weights for each set of terms, with the number of rows behind them."""
    for lags, means in product((0, 1, 2, 4, 8), (0, 1, 3)):
        terms = np.r_[0:lags, LAGS : LAGS + means].astype(int)
        rows = ~np.isnan(residual) & (age >= max(lags, 1)) & ~np.isnan(history[:, terms]).any(axis=1)
        if 0 < 10 * len(terms) <= rows.sum():
            design, weights = history[rows][:, terms], np.zeros(SIZE)
            gram = design.T @ design + 1e-8 * len(design) * np.eye(len(terms))
            weights[terms] = np.linalg.solve(gram, design.T @ residual[rows])
            yield weights, len(design)


def _across_gaps(residual: Floats, age: Floats) -> Iterator[tuple[Floats, int]]:
    """A first-order model from the usual gap, for a slow sensor that never gives two rows in a row."""
    measured = np.flatnonzero(~np.isnan(residual))
    gaps, later = np.diff(measured), measured[1:]
    gap = int(np.bincount(gaps, minlength=1).argmax())
    later = later[(gaps == gap) & (age[later] >= gap)]
    if gap > 1 and len(later) >= 10:
        earlier = residual[later - gap]
        carried = np.clip(earlier @ residual[later] / (earlier @ earlier + 1e-300), 0, 1)
        yield np.r_[carried ** (1 / gap), np.zeros(SIZE - 1)], len(later)


def _score(weights: Floats, residual: Floats, breaks: Flags, age: Floats, leads: list[int]) -> float:
    candidate, logs = ResidualFilter(weights[None]), []
    for lead in leads:
        zeros, targets = np.zeros((1, len(residual), 1, 1)), residual[None, :, None]
        predicted = candidate.track(candidate.blank(1, 1), zeros, targets, lead, breaks)[0].ravel()
        misses = (residual[lead - 1 :] - predicted[: len(residual) - lead + 1])[
            age[lead - 1 :] >= lead + min(LAGS, age.max() // 4)
        ]
        misses = misses[~np.isnan(misses)]
        logs.append(np.log(misses @ misses / max(len(misses), 1) + 1e-20))
    return float(np.mean(logs))


@compiled
def _history(residual: Floats, breaks: Flags) -> tuple[Floats, Floats]:
    """The filter's terms before each row, with the means held through gaps; and the rows since a break."""
    history, age = np.full((len(residual), SIZE), np.nan), np.zeros(len(residual))
    for t in range(1, len(residual)):
        if not breaks[t]:
            age[t], last = age[t - 1] + 1, residual[t - 1]
            for i in range(SIZE):
                before = history[t - 1, i]
                if i < LAGS:
                    history[t, i] = history[t - 1, i - 1] if i else last
                elif np.isnan(last) or np.isnan(before):
                    history[t, i] = before if np.isnan(last) else last
                else:
                    history[t, i] = before + GAIN[i] * (last - before)
    return history, age
