"""Stage A: fit a point network by Levenberg-Marquardt with Bayesian regularisation.

The cost is ``sum(precision * error**2) + decay * sum(weight**2)``. After each step, MacKay's evidence rule
sets the decay and each output's precision from the number of weights that the data determine.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from ..data.arrays import Floats
from ..interval.rounding import EPS
from ..numerics.least_squares import Linearised, levenberg_marquardt
from .shallow import Network, activate, check_activation

_BLOCK = 1024  # Rows of the Jacobian held at a time.
_WARM_UP = 5  # Steps before the first evidence update, which would take a poor start for pure noise.
_PATIENCE = 3  # Steps in a row that must gain less than the tolerance.
_LEAST_VARIANCE = 1e-12  # Of a standardised output; keeps the equations solvable on noise-free data.


def train_network(
    Q: Floats,
    Y: Floats,
    hidden: int,
    activation: str,
    rng: np.random.Generator,
    *,
    max_iter: int = 60,
    tolerance: float = 1e-3,
    restarts: int = 1,
    run_length: float = 1.0,
) -> Network:
    """Fit a network to samples, minimising eq. 11 plus a weight decay that the data choose.

    Parameters
    ----------
    Q : ndarray of shape (n, inputs)
        Finite inputs, in any units. A constant column gets zero weights.
    Y : ndarray of shape (n, outputs)
        Targets, in any units. NaN is a missing measurement.
    hidden : int
        The number of hidden units.
    activation : {"tanh", "relu"}
        The hidden layer's function.
    rng : numpy.random.Generator
        Draws the starting weights.
    max_iter : int
        The most steps from each start.
    tolerance : float
        Stop when steps keep lowering the cost by less than this fraction.
    restarts : int
        The number of starts. The one with the best evidence is kept.
    run_length : float
        How many consecutive errors are worth one independent error. More gives a stronger decay.

    Returns
    -------
    Network
        Takes and gives the caller's units.

    Examples
    --------
    >>> Q = np.linspace(-2, 2, 50)[:, None]
    >>> network = train_network(Q, Q**2, 4, "tanh", np.random.default_rng(0))
    >>> network([[1.5]]).round(2)
    array([[2.25]])
    """
    check_activation(activation)
    Q, Y = np.asarray(Q, dtype=np.float64), np.asarray(Y, dtype=np.float64)
    if Q.ndim != 2 or Y.ndim != 2 or len(Q) != len(Y):
        raise ValueError(f"Q and Y must be shaped (n, inputs) and (n, outputs), not {Q.shape} and {Y.shape}.")
    if min(hidden, restarts) < 1:
        raise ValueError(f"hidden and restarts must be at least 1, not {hidden} and {restarts}.")
    if not np.isfinite(Q).all() or np.isinf(Y).any():
        raise ValueError("Q must be finite, and Y finite or NaN.")
    missing = np.isnan(Y)
    if missing.all(axis=0).any():
        raise ValueError(f"Output {missing.all(axis=0).argmax()} has no measurement to train on.")
    used = ~missing.all(axis=1)
    Q = Q[used]
    Y = Y[used]
    measured = ~missing[used]

    q_mean, q_scale = location_and_scale(Q)
    y_mean, y_scale = location_and_scale(Y)
    q_gain, y_gain = reciprocal(q_scale), reciprocal(y_scale)
    problem = _Problem(
        np.vstack([((Q - q_mean) * q_gain).T, np.ones(len(Q))]),
        np.where(measured, (Y - y_mean) * y_gain, 0.0).T.copy(),
        measured.T.astype(np.float64),
        hidden,
        activation,
        run_length,
    )
    fits = [_descend(problem, problem.draw_weights(rng), max_iter, tolerance) for _ in range(restarts)]
    first, second = problem.layers(min(fits, key=lambda fit: fit[1])[0])
    W1 = first[:, :-1] * q_gain
    second = second * y_scale[:, None]
    return Network(W1, first[:, -1] - W1 @ q_mean, second[:, :-1], second[:, -1] + y_mean, activation)


def location_and_scale(values: Floats) -> tuple[Floats, Floats]:
    """Return each column's mean and standard deviation, skipping NaN.

    The deviation is exactly zero where the column is constant up to rounding.
    """
    lowest, highest = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
    span = highest - lowest
    moves = span > 16 * EPS * np.maximum(-lowest, highest)
    # Mapped to [0, 1] first, so that squares neither overflow nor vanish in extreme units.
    unit = (values - lowest) / np.where(moves, span, 1.0)
    return lowest + span * moves * np.nanmean(unit, axis=0), span * moves * np.nanstd(unit, axis=0)


def reciprocal(scale: Floats) -> Floats:
    """Return ``1 / scale``, and zero where the scale is zero."""
    return np.divide(1.0, scale, out=np.zeros_like(scale), where=scale > 0)


@dataclass(frozen=True)
class _Problem:
    """Standardised samples, stored (channels, rows). The last input is the constant one."""

    inputs: Floats
    targets: Floats
    measured: Floats
    hidden: int
    activation: str
    run_length: float = 1.0

    def layers(self, weights: Floats) -> tuple[Floats, Floats]:
        split = self.hidden * len(self.inputs)
        return weights[:split].reshape(self.hidden, -1), weights[split:].reshape(-1, self.hidden + 1)

    def draw_weights(self, rng: np.random.Generator) -> Floats:
        """Put each unit's bend by a sample. With few inputs, units share directions and must be steeper."""
        moving = np.count_nonzero(self.inputs[:-1], axis=1) > 0
        count = max(int(moving.sum()), 1)
        W1 = rng.normal(size=(self.hidden, len(moving))) * moving
        W1 *= 0.5 * self.hidden ** (1 / count) / np.sqrt(count)
        bends = self.inputs[:-1, rng.integers(self.inputs.shape[1], size=self.hidden)]
        # Not on the sample itself, where rounding would decide ReLU's slope.
        first = np.column_stack([W1, rng.normal(scale=0.05, size=self.hidden) - np.sum(W1 * bends.T, axis=1)])
        second = rng.normal(scale=0.1, size=len(self.targets) * (self.hidden + 1))
        return np.concatenate([first.ravel(), second])

    def errors(self, weights: Floats) -> Floats:
        first, second = self.layers(weights)
        values, _ = activate(first @ self.inputs, self.activation)
        return (self.targets - second[:, :-1] @ values - second[:, -1:]) * self.measured

    def normal_equations(self, weights: Floats, errors: Floats, precision: Floats) -> tuple[Floats, Floats]:
        """Return J'J and J'e, with each output's rows of the Jacobian J weighted by its precision."""
        first, second = self.layers(weights)
        split = first.size
        outputs = len(second)
        size = split + self.hidden + 1
        # The outputs' Jacobians differ only by column factors, so one Gram matrix serves those with no gaps.
        complete = self.measured.all(axis=1)
        shared = np.zeros((size, size))
        own = {output: np.zeros((size, size)) for output in np.flatnonzero(~complete).tolist()}
        moments = np.zeros((size, outputs))
        for start in range(0, self.inputs.shape[1], _BLOCK):
            rows = slice(start, start + _BLOCK)
            inputs = self.inputs[:, rows]
            values, slopes = activate(first @ inputs, self.activation)
            basis = np.empty((size, inputs.shape[1]))
            np.multiply(slopes[:, None], inputs, out=basis[:split].reshape(*first.shape, -1))
            basis[split:-1], basis[-1] = values, 1.0
            moments += basis @ errors[:, rows].T
            if complete.any():
                shared += basis @ basis.T
            for output, gram in own.items():
                masked = basis * self.measured[output, rows]
                gram += masked @ masked.T

        curvature = np.zeros((weights.size, weights.size))
        gradient = np.zeros(weights.size)
        for output in range(outputs):
            factor = np.ones(size)
            factor[:split] = np.repeat(second[output, :-1], first.shape[1])
            block = own.get(output, shared) * np.outer(precision[output] * factor, factor)
            pull = precision[output] * factor * moments[:, output]
            last = slice(split + output * (self.hidden + 1), split + (output + 1) * (self.hidden + 1))
            curvature[:split, :split] += block[:split, :split]
            curvature[:split, last] = block[:split, split:]
            curvature[last, :split] = block[split:, :split]
            curvature[last, last] = block[split:, split:]
            gradient[:split] += pull[:split]
            gradient[last] = pull[split:]
        return curvature, gradient


def _descend(problem: _Problem, weights: Floats, max_iter: int, tolerance: float) -> tuple[Floats, float]:
    """Return the weights reached from one start, and a criterion that is lower for a better fit."""
    counts = problem.measured.sum(axis=1)
    independent = counts / problem.run_length
    precision = np.full(len(counts), 10.0 / problem.run_length)
    decay = 0.1
    determined = 0.0
    curvature = np.zeros((0, 0))

    def cost_of(weights: Floats, errors: Floats) -> float:
        return float(precision @ np.sum(errors**2, axis=1) + decay * weights @ weights)

    def linearise(point: tuple[Floats, Floats], iteration: int) -> Linearised[tuple[Floats, Floats]]:
        nonlocal precision, decay, determined, curvature
        weights, errors = point
        previous_decay = decay
        if iteration > _WARM_UP:
            factor = _cholesky(curvature, decay)
            if factor is not None:
                inverse = lapack.dtrtri(factor, lower=True)[0]
                determined = max(weights.size - decay * np.sum(inverse**2), 1.0)
                decay = min(determined / max(float(weights @ weights), _LEAST_VARIANCE), 2 * decay)
            freedom = np.maximum(independent * (1 - determined / independent.sum()), 1.0)
            precision = 1 / np.maximum(np.sum(errors**2, axis=1) / freedom, _LEAST_VARIANCE)
        curvature, gradient = problem.normal_equations(weights, errors, precision)

        def step(damping: float) -> tuple[tuple[Floats, Floats], float]:
            factor = _cholesky(curvature, decay + damping)
            if factor is None:
                return point, np.inf
            trial = weights + lapack.dpotrs(factor, gradient - decay * weights, lower=True)[0]
            trial_errors = problem.errors(trial)
            return (trial, trial_errors), cost_of(trial, trial_errors)

        cost = cost_of(weights, errors)
        settled = iteration > _WARM_UP and decay < 1.2 * previous_decay
        return Linearised(cost, step, tolerance * cost if settled else 0.0)

    start = weights, problem.errors(weights)
    weights, errors = levenberg_marquardt(linearise, start, max_iter, 0.1 * independent.sum(), _PATIENCE)

    # Schwarz's approximation of the evidence, counting only the weights that the data determine.
    variances = np.maximum(np.sum(errors**2, axis=1) / counts, _LEAST_VARIANCE)
    return weights, float(independent @ np.log(variances) + determined * np.log(independent.sum()))


def _cholesky(curvature: Floats, ridge: float) -> Floats | None:
    shifted = curvature.copy()
    shifted.flat[:: len(shifted) + 1] += ridge
    factor, failed = lapack.dpotrf(shifted.T, lower=True, overwrite_a=True)
    return None if failed else factor
