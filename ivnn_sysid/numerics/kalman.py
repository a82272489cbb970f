"""The Kalman filter, for a linear Gaussian state space with one output."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np

from ..data.arrays import Flags, Floats, Ints
from .branch_free import TINY, also_on_symbols, entry, flushed, select
from .compiling import compiled, inlined

FEWEST_AT_ONCE, MOST_AT_ONCE = 100, 10_000  # rows with no measurement that are predicted at once


@dataclass(slots=True)
class Belief:
    """The state at the last row, whose measurement may still be taken in; or the prior of the first row.

    Several series with the same gaps share one covariance.
    """

    means: Floats  # (states, series)
    covariance: Floats
    is_prior: bool = False

    def copy(self) -> "Belief":
        return Belief(self.means.copy(), self.covariance.copy(), self.is_prior)


@dataclass(frozen=True)
class StateSpace:
    """x[t + 1] = A x[t] + w[t] and y[t] = C x[t] + v[t], with x[0] of covariance `initial`.

    v has the variance `R`. w has the covariance `Q`, plus `early[t] * Q_early` while `early` lasts.
    """

    A: Annotated[Floats, "states, states"]
    C: Annotated[Floats, "states"]
    Q: Annotated[Floats, "states, states"]
    R: float
    initial: Annotated[Floats, "states, states"]
    Q_early: Annotated[Floats, "states, states"]
    early: Annotated[Floats, "rows"]

    @cached_property
    def _entries(self) -> tuple[Ints, Ints, Floats]:
        """A is mostly zeros."""
        rows, columns = np.nonzero(self.A)
        return rows.copy(), columns.copy(), self.A[rows, columns]

    @cached_property
    def _early_by_age(self) -> Floats:
        """The share of Q_early in the step up to each row. A run that begins with a step gets all of it."""
        return np.r_[1.0, self.early]

    @cached_property
    def _leads(self) -> dict[int, tuple[Floats, float, Floats]]:
        return {}

    def prior(self, series: int) -> Belief:
        return Belief(np.zeros((len(self.C), series)), self.initial.copy(), is_prior=True)

    def filter(
        self, belief: Belief, Y: Floats, measured: Flags, ages: Ints, lead: int = 1, restart: bool = False
    ) -> tuple[Floats, Floats]:
        """Take in the `measured` rows of `Y` (time, series), and advance `belief` in place.

        Row t of the results is the mean and the variance of row t + lead - 1, given the rows before t.
        `ages` is each row's t. With `restart`, the filter goes back to the prior wherever that is 0.
        """
        if FEWEST_AT_ONCE <= len(ages) <= MOST_AT_ONCE and lead == 1 and not restart and not measured.any():
            early = max(int(np.searchsorted(ages, len(self.early), "right")), 1)
            if early < len(ages):
                first = self.filter(belief, Y[:early], measured[:early], ages[:early])
                later = self._predict(belief, len(ages) - early)
                return np.concatenate([first[0], later[0]]), np.concatenate([first[1], later[1]])
        if lead not in self._leads:
            if len(self._leads) > 64:
                self._leads.clear()
            self._leads[lead] = _ahead(self.A, self.C, self.Q, self.Q_early, lead)
        is_prior = belief.is_prior
        belief.is_prior = is_prior and not len(ages)
        return _filter(
            *self._entries, self.C, self.Q, self.R, self.initial, self.Q_early, self._early_by_age,
            *self._leads[lead], belief.means, belief.covariance, is_prior, Y, measured, ages, restart,
        )  # fmt: skip

    def take_in(self, belief: Belief, y: Floats) -> None:
        """The measurement `y` (series,) of the last row, which `filter` was not given."""
        _take_in(self.C, self.R, belief.means, belief.covariance, y)

    def next_covariance(self, belief: Belief, age: int) -> Floats:
        """That of the state at the next row, which has this `age`."""
        later = belief.copy()
        self.filter(later, np.zeros((1, later.means.shape[1])), np.zeros(1, dtype=bool), np.array([age]))
        return later.covariance

    def spectrum(self, omega: Floats) -> Floats:
        """Φ(ω) = H Q H* + R, with H = C (exp(iω) I − A)⁻¹. Its mean over ω is the output's variance."""
        resolvents = np.exp(1j * omega)[:, None, None] * np.eye(len(self.C)) - self.A.T
        H = np.linalg.solve(resolvents, self.C)
        return np.asarray(np.einsum("fi,ij,fj->f", H, self.Q, H.conj()).real + self.R)

    def autocovariances(self, rows: int, lags: int) -> Floats:
        """Of the output at the first so many `lags`, after so many `rows` with no measurement."""
        later = self.strided(rows)
        cross_covariance = (later.A @ self.initial @ later.A.T + later.Q) @ self.C
        covariances = np.empty(lags)
        for lag in range(lags):
            covariances[lag] = self.C @ cross_covariance
            cross_covariance = self.A @ cross_covariance
        covariances[0] += self.R
        return covariances

    def strided(self, stride: int) -> "StateSpace":
        """The same, seen at every `stride`-th sample."""
        A, Q = self.A, self.Q
        for bit in bin(stride)[3:]:
            A, Q = _flushed(A @ A), A @ Q @ A.T + Q
            if bit == "1":
                A, Q = self.A @ A, self.A @ Q @ self.A.T + self.Q
        return replace(self, A=A, Q=Q)

    @cached_property
    def _predictors(self) -> dict[int, tuple[Floats, Floats, "StateSpace"]]:
        return {}

    def _predict(self, belief: Belief, rows: int) -> tuple[Floats, Floats]:
        """`filter` with no measurement, in closed form: row t is C A^(t + 1) times the state."""
        with np.errstate(all="ignore"):
            if rows not in self._predictors:
                gains = self.C[None]
                power = self.A
                while len(gains) <= rows:
                    gains = np.vstack([gains, _flushed(gains @ power)])[: rows + 1]
                    power = _flushed(power @ power)
                added = np.cumsum(np.einsum("ti,ti->t", gains @ self.Q, gains))[:-1]
                if len(self._predictors) > 8:
                    self._predictors.clear()
                self._predictors[rows] = gains[1:], added + self.R, self.strided(rows)
            gains, added, whole = self._predictors[rows]
            means = belief.means
            P = belief.covariance
            result = gains @ means, np.maximum(np.einsum("ti,ti->t", gains @ P, gains), 0) + added
            P = whole.A @ P @ whole.A.T + whole.Q
            means[:] = _flushed(whole.A @ means, TINY)
            belief.covariance[:] = (P + P.T) / 2
        return result

    def deviations(self, states: Floats, ages: Ints, rng: np.random.Generator) -> Floats:
        """Random outputs (runs, time) from `states` (runs, n), which advance in place."""
        outputs = np.sqrt(self.R) * rng.standard_normal((len(states), len(ages)))
        usual, early = square_root(self.Q), square_root(self.Q_early)
        for t, age in enumerate(ages):
            outputs[:, t] += states @ self.C
            states[:] = states @ self.A.T + rng.standard_normal(states.shape) @ usual
            if age < len(self.early):
                states += np.sqrt(self.early[age]) * rng.standard_normal(states.shape) @ early
        return outputs


def _flushed(values: Floats, least: float = 1e-30) -> Floats:
    return np.where(np.abs(values) > least, values, 0.0)


def square_root(covariance: Floats) -> Floats:
    """S with S'S = `covariance`, which may be singular and span many orders of magnitude."""
    scales = np.sqrt(np.maximum(np.diag(covariance), TINY))
    values, vectors = np.linalg.eigh(covariance / np.outer(scales, scales))
    return (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T * scales


@compiled
def _ahead(A: Floats, C: Floats, Q: Floats, Q_early: Floats, lead: int) -> tuple[Floats, float, Floats]:
    """C A^(lead - 1), the variance that Q adds on the way, and what Q_early would add at each step."""
    n = len(C)
    gain = C.copy()
    added = 0.0
    added_early = np.zeros(lead - 1)
    for step in range(lead - 2, -1, -1):
        following = np.zeros(n)
        for i in range(n):
            for j in range(n):
                added += gain[i] * Q[i, j] * gain[j]
                added_early[step] += gain[i] * Q_early[i, j] * gain[j]
                following[j] += gain[i] * A[i, j] if abs(gain[i]) > TINY else 0.0
        gain = following
    return gain, added, added_early


@inlined
def _multiply(rows: Ints, columns: Ints, values: Floats, matrix: Floats, product: Floats) -> None:
    width = matrix.shape[1]
    for i in range(len(product)):
        for j in range(width):
            product[i, j] = 0.0
    for k in range(len(values)):
        row = np.uint64(rows[k])
        column = np.uint64(columns[k])
        value = values[k]
        for j in range(width):
            product[row, j] += value * matrix[column, j]


@inlined
def _project(P: Floats, direction: Floats, cross_covariance: Floats) -> float:
    """The variance along `direction`. `cross_covariance` gets the states' covariance with it."""
    variance = 0.0
    for i in range(len(cross_covariance)):
        total = 0.0
        for j in range(len(cross_covariance)):
            total += P[i, j] * direction[j]
        cross_covariance[i] = total
        variance += total * direction[i]
    return max(variance, 0.0)


@inlined
def _measure(
    C: Floats, cross_covariance: Floats, variance: float, means: Floats, P: Floats, y: Floats
) -> None:
    """x += P C' (y − C x) / s and P −= P C' C P / s, for the `cross_covariance` P C' and the `variance` s."""
    n, series = means.shape
    for k in range(series):
        innovation = y[k]
        for i in range(n):
            innovation -= C[i] * means[i, k]
        surprise = select(abs(innovation) < 1e150, innovation, 0.0) / variance
        for i in range(n):
            means[i, k] += cross_covariance[i] * surprise
    precision = 1 / variance
    for i in range(n):
        weight = cross_covariance[i] * precision
        for j in range(n):
            P[i, j] -= weight * cross_covariance[j]


@also_on_symbols
@compiled
def _take_in(C: Floats, R: float, means: Floats, P: Floats, y: Floats) -> None:
    cross_covariance = np.empty(len(C))
    variance = _project(P, C, cross_covariance) + R
    _measure(C, cross_covariance, variance, means, P, y)


@also_on_symbols
@compiled
def _filter(
    rows: Ints, columns: Ints, values: Floats, C: Floats, Q: Floats, R: float, initial: Floats,
    Q_early: Floats, early_by_age: Floats, gain: Floats, added: float, added_early: Floats, means: Floats,
    P: Floats, is_prior: bool, Y: Floats, measured: Flags, ages: Ints, restart: bool,
) -> tuple[Floats, Floats]:  # fmt: skip
    n, series = means.shape
    length = len(ages)
    predicted = np.zeros((length, series))
    variances = np.empty(length)
    cross_covariance = np.empty(n)
    moved = np.empty((n, series))
    half = np.empty((n, n))
    turned = np.empty((n, n))
    for t in range(length):
        if restart and ages[t] == 0:
            for i in range(n):
                for k in range(series):
                    means[i, k] = 0.0
                for j in range(n):
                    P[i, j] = initial[i, j]
        elif t > 0 or not is_prior:  # x = A x and P = A P A' + Q
            _multiply(rows, columns, values, means, moved)
            _multiply(rows, columns, values, P, half)
            for i in range(n):
                for j in range(n):
                    turned[i, j] = half[j, i]
            _multiply(rows, columns, values, turned, half)
            share = entry(early_by_age, ages[t])
            for i in range(n):
                for k in range(series):
                    means[i, k] = flushed(moved[i, k])
                for j in range(i + 1):
                    P[i, j] = P[j, i] = flushed(half[i, j] + Q[i, j] + share * Q_early[i, j])
        for i in range(n):
            for k in range(series):
                predicted[t, k] += gain[i] * means[i, k]
        variance = _project(P, gain, cross_covariance) + R
        variances[t] = variance + added
        for step in range(min(len(early_by_age), len(added_early))):
            variances[t] += entry(early_by_age, ages[t] + 1 + step) * added_early[step]
        if measured[t]:
            if len(added_early):
                variance = _project(P, C, cross_covariance) + R
            _measure(C, cross_covariance, variance, means, P, Y[t])
    return predicted, variances
