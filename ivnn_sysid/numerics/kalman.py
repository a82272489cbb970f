"""The Kalman filter, for a linear Gaussian state space with one output."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..data.arrays import Flags, Floats, Ints
from .compiling import compiled, inlined

RESTART = -1
LEAST_COAST, MOST_COAST = 100, 10_000  # rows with no measurement that are predicted at once
TINY = 1e-140  # fading values are cut off here, since subnormal numbers are very slow


@dataclass(slots=True)
class Belief:
    """The state before the next sample. Several series with the same gaps share one covariance."""

    means: Floats  # (states, series)
    covariance: Floats


@dataclass(frozen=True)
class StateSpace:
    """x[t + 1] = A x[t] + w[t] and y[t] = C x[t] + v[t], with x[0] of covariance `initial`.

    v has the variance `R`. w has the covariance `Q`, plus `early[t] * Q_early` while `early` lasts.
    """

    A: Floats
    C: Floats
    Q: Floats
    R: float
    initial: Floats
    Q_early: Floats
    early: Floats

    @cached_property
    def _entries(self) -> tuple[Ints, Ints, Floats]:
        """A is mostly zeros."""
        rows, columns = np.nonzero(self.A)
        return rows.copy(), columns.copy(), self.A[rows, columns]

    @cached_property
    def _leads(self) -> dict[int, tuple[Floats, float, Floats]]:
        return {}

    def prior(self, series: int) -> Belief:
        return Belief(np.zeros((len(self.C), series)), self.initial.copy())

    def filter(
        self, belief: Belief, Y: Floats, measured: Flags, ages: Ints, lead: int = 1
    ) -> tuple[Floats, Floats]:
        """Take in the `measured` rows of `Y` (time, series), and advance `belief` in place.

        Row t of the results is the mean and the variance of row t + lead - 1, given the rows before t.
        `ages` is each row's t, or RESTART for a first row, at which the filter goes back to the prior.
        """
        if LEAST_COAST <= len(ages) <= MOST_COAST and lead == 1 and ages.min() >= 0 and not measured.any():
            early = int(np.searchsorted(ages, len(self.early)))
            if early < len(ages):
                first = self.filter(belief, Y[:early], measured[:early], ages[:early])
                later = self._coast(belief, len(ages) - early)
                return np.concatenate([first[0], later[0]]), np.concatenate([first[1], later[1]])
        if lead not in self._leads:
            if len(self._leads) > 64:
                self._leads.clear()
            self._leads[lead] = _ahead(self.A, self.C, self.Q, self.Q_early, lead)
        return _filter(
            *self._entries, self.C, self.Q, self.R, self.initial, self.Q_early, self.early,
            *self._leads[lead], belief.means, belief.covariance, Y, measured, ages,
        )  # fmt: skip

    def strided(self, stride: int) -> "StateSpace":
        """The same, seen at every `stride`-th sample."""
        A, Q = self.A, self.Q
        for bit in bin(stride)[3:]:
            A, Q = _flushed(A @ A), A @ Q @ A.T + Q
            if bit == "1":
                A, Q = self.A @ A, self.A @ Q @ self.A.T + self.Q
        return replace(self, A=A, Q=Q)

    @cached_property
    def _coasts(self) -> dict[int, tuple[Floats, Floats, "StateSpace"]]:
        return {}

    def _coast(self, belief: Belief, rows: int) -> tuple[Floats, Floats]:
        """`filter` with no measurement, in closed form: row t is C A^t times the state."""
        with np.errstate(all="ignore"):
            if rows not in self._coasts:
                gains, power = self.C[None], self.A
                while len(gains) < rows:
                    gains, power = np.vstack([gains, _flushed(gains @ power)])[:rows], _flushed(power @ power)
                added = np.r_[0, np.cumsum(np.einsum("ti,ti->t", gains @ self.Q, gains))[:-1]]
                if len(self._coasts) > 8:
                    self._coasts.clear()
                self._coasts[rows] = gains, added + self.R, self.strided(rows)
            (gains, added, whole), means, P = self._coasts[rows], belief.means, belief.covariance
            result = gains @ means, np.maximum(np.einsum("ti,ti->t", gains @ P, gains), 0) + added
            P = whole.A @ P @ whole.A.T + whole.Q
            means[:], belief.covariance[:] = _flushed(whole.A @ means, TINY), (P + P.T) / 2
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
    gain, added, added_early = C.copy(), 0.0, np.zeros(lead - 1)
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
    for entry in range(len(values)):
        row, column, value = np.uint64(rows[entry]), np.uint64(columns[entry]), values[entry]
        for j in range(width):
            product[row, j] += value * matrix[column, j]


@inlined
def _project(P: Floats, direction: Floats, pull: Floats) -> float:
    """The variance along `direction`. `pull` gets the states' covariance with it."""
    variance = 0.0
    for i in range(len(pull)):
        total = 0.0
        for j in range(len(pull)):
            total += P[i, j] * direction[j]
        pull[i] = total
        variance += total * direction[i]
    return max(variance, 0.0)


@compiled
def _filter(
    rows: Ints, columns: Ints, values: Floats, C: Floats, Q: Floats, R: float, initial: Floats,
    Q_early: Floats, early: Floats, gain: Floats, added: float, added_early: Floats, means: Floats,
    P: Floats, Y: Floats, measured: Flags, ages: Ints,
) -> tuple[Floats, Floats]:  # fmt: skip
    (n, series), length = means.shape, len(ages)
    predicted, variances = np.zeros((length, series)), np.empty(length)
    pull, innovations = np.empty(n), np.empty(series)
    moved, half, turned = np.empty((n, series)), np.empty((n, n)), np.empty((n, n))
    for t in range(length):
        age = max(ages[t], 0)
        if ages[t] == RESTART:
            for i in range(n):
                for k in range(series):
                    means[i, k] = 0.0
                for j in range(n):
                    P[i, j] = initial[i, j]
        for i in range(n):
            for k in range(series):
                predicted[t, k] += gain[i] * means[i, k]
        variance = _project(P, gain, pull) + R
        variances[t] = variance + added
        for step in range(min(len(early) - age, len(added_early))):
            variances[t] += early[age + step] * added_early[step]
        if measured[t]:
            if len(added_early):
                variance = _project(P, C, pull) + R
            for k in range(series):
                innovations[k] = Y[t, k]
            for i in range(n):
                for k in range(series):
                    innovations[k] -= C[i] * means[i, k]
            for k in range(series):
                innovations[k] = innovations[k] if abs(innovations[k]) < 1e150 else 0.0
            for i in range(n):
                weight = pull[i] / variance
                for k in range(series):
                    means[i, k] += weight * innovations[k]
                for j in range(n):
                    P[i, j] -= weight * pull[j]
        _multiply(rows, columns, values, means, moved)
        _multiply(rows, columns, values, P, half)
        for i in range(n):
            for j in range(n):
                turned[i, j] = half[j, i]
        _multiply(rows, columns, values, turned, half)
        share = early[age] if age < len(early) else 0.0
        for i in range(n):
            for k in range(series):
                means[i, k] = moved[i, k] if abs(moved[i, k]) > TINY else 0.0
            for j in range(i + 1):
                value = half[i, j] + Q[i, j] + share * Q_early[i, j]
                P[i, j] = P[j, i] = value if abs(value) > TINY else 0.0
    return predicted, variances
