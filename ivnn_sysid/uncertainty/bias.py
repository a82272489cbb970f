"""The part of a model's error that repeats: a network on the window of eq. 24 (stage A of eq. 23).

A linear model of a curved plant errs in the same way whenever the same inputs come back. Taken for a random
disturbance, that error would look like a drift, and widen the band on both sides.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..data.arrays import Floats, Ints
from ..network.shallow import Network
from ..network.training import train_network
from ..numerics.statistics import correlation_time
from .window import Window

TRAINED_UNITS, UNITS = 5, 32
MOST_ROWS = 5000
ITERATIONS = 3  # of Cochrane and Orcutt's method
PRIOR = 4.0  # the weights' prior variance over the errors' variance
LINEAR_SCALE = 1e-3  # a tanh unit whose sum is scaled by this is linear to a part in a million


@dataclass(frozen=True)
class TanhBasis:
    """The regressors: the standardised columns of the window, and then fixed tanh units.

    The units have random directions among the signals' levels and movements, and each is centred on a row of
    the data. Both groups have a total variance of about 1, so that one prior serves all weights.
    """

    mean: Floats
    gain: Floats
    W1: Floats
    b1: Floats

    @classmethod
    def of(cls, window: Window, windows: Floats, rng: np.random.Generator) -> "TanhBasis":
        size = np.abs(windows).max(axis=0)
        gain = window.usable * _inverse_deviation(windows, size) / np.sqrt(window.size)
        feature_gain = _inverse_deviation(windows @ window.features, size @ np.abs(window.features))
        features = window.features * feature_gain
        n_features = features.shape[1]
        W1 = rng.normal(size=(UNITS, n_features)) @ features.T / np.sqrt(n_features)
        centers = windows[rng.integers(len(windows), size=UNITS)]
        return cls(mean=windows.mean(axis=0), gain=gain, W1=W1, b1=-np.sum(W1 * centers, axis=1))

    def __call__(self, windows: Floats) -> Floats:
        units = np.tanh(windows @ self.W1.T + self.b1) * 2 / np.sqrt(UNITS)
        return np.concatenate([(windows - self.mean) * self.gain, units], axis=-1)

    def network(self, weights: Floats, constant: Floats) -> Network:
        """The function `constant` + basis @ `weights`, for `weights` (regressors, outputs).

        A network has no linear term, so each output gets one more unit, which stays in its linear range.
        """
        linear, curved = np.split(weights, [len(self.mean)])
        size = np.linalg.norm(linear, axis=0) + 1e-300
        slopes = LINEAR_SCALE * (linear / size).T * self.gain
        W1 = np.vstack([slopes, self.W1])
        b1 = np.r_[-slopes @ self.mean, self.b1]
        W2 = np.hstack([np.diag(size / LINEAR_SCALE), curved.T * 2 / np.sqrt(UNITS)])
        return Network(W1, b1, W2, constant)


def _inverse_deviation(columns: Floats, size: Floats) -> Floats:
    """1 / each column's standard deviation; 0 if it moves only by the rounding of terms of this `size`."""
    deviation = columns.std(axis=0)
    return np.where(deviation > 1e-9 * size, 1 / (deviation + 1e-300), 0.0)


def train_correction(
    window: Window, windows: Floats, errors: Floats, blocks: Ints, n_blocks: int, rng: np.random.Generator
) -> tuple[Network, ...]:
    """Stage A on the `errors` (rows, outputs): a network without each block in turn, and one that saw all.

    It is for the centre, whose slopes must be right, so all of its weights are trained.
    """
    sample = np.flatnonzero(~np.isnan(errors).all(axis=1))
    sample = sample[:: 1 + len(sample) // MOST_ROWS]
    without_each_block = [sample[blocks[sample] != block] for block in range(n_blocks)]
    networks = []
    for rows in [*without_each_block, sample]:
        network = train_network(windows[rows] @ window.features, errors[rows], TRAINED_UNITS, "tanh", rng)
        networks.append(replace(network, W1=network.W1 @ window.features.T))
    return tuple(networks)


def fit_bias(
    window: Window, windows: Floats, errors: Floats, blocks: Ints, n_blocks: int, rng: np.random.Generator
) -> tuple[Network, ...]:
    """As `train_correction`, for a correction that moves only the band: a ridge regression on fixed units.

    That is quicker and more cautious. It returns no networks if it lowers no output's held-out errors.
    """
    sample = windows[:: 1 + len(windows) // MOST_ROWS]
    basis = TanhBasis.of(window, sample, rng)
    weights = np.stack([_weights(basis, windows, column, blocks, n_blocks) for column in errors.T], axis=-1)
    if not weights.any():
        return ()
    # Each network has a mean of zero: the errors' mean is left to the error process, which shrinks it.
    mean = basis(sample).mean(axis=0)
    return tuple(basis.network(fold, -mean @ fold) for fold in weights)


def _weights(basis: TanhBasis, windows: Floats, errors: Floats, blocks: Ints, n_blocks: int) -> Floats:
    """For one output, the weights (blocks + 1, regressors): without each block in turn, and then with all."""
    measured = np.flatnonzero(~np.isnan(errors))
    if len(measured) < 2 or not np.ptp(errors[measured]) > 0:
        return np.zeros((n_blocks + 1, len(basis.mean) + UNITS))
    # The first axis holds a measured row, and the measured row before it.
    pairs = np.array([measured[1:], measured[:-1]])[:, :: 1 + len(measured) // MOST_ROWS]
    deviation = errors[measured].std()
    X = basis(windows[pairs])
    X = X - X[0].mean(axis=0)
    e = errors[pairs]
    e = (e - e[0].mean()) / deviation
    design, target, gram, moment = _whitened_regression(X, e)

    labels = np.minimum(blocks[pairs[0]], n_blocks)
    weights = []
    for block in range(n_blocks):
        out = design[labels == block]
        weights.append(np.linalg.solve(gram - out.T @ out, moment - out.T @ target[labels == block]))
    folds = np.array([*weights, np.linalg.solve(gram, moment)])
    held_out = np.sum(X[0] * folds[labels], axis=1)
    return folds * deviation * _shrinkage(held_out, e[0])


def _whitened_regression(X: Floats, e: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Generalised least squares with a ridge, for `X` and `e` whose first axis is (t, t − 1).

        e[t] − ρ e[t−1] = (X[t] − ρ X[t−1]) w + noise,    w ~ N(0, PRIOR var(e) I)

    ρ is the residuals' correlation (Cochrane and Orcutt's iteration). Without it, the regression would learn
    a controller that answers the disturbances, in place of the model's error.

    Returns the whitened regressors and errors, and the two sides of the normal equations: gram w = moment.
    """
    residuals = e
    identity = np.eye(X.shape[-1])
    for _ in range(ITERATIONS):
        now, before = residuals
        rho = now @ before / (before @ before + 1e-300)
        design = X[0] - rho * X[1]
        target = e[0] - rho * e[1]
        noise = now - rho * before
        ridge = noise.var() * correlation_time(noise - noise.mean()) / PRIOR + 1e-9
        gram = design.T @ design + ridge * identity
        moment = design.T @ target
        residuals = e - X @ np.linalg.solve(gram, moment)
    return design, target, gram, moment


def _shrinkage(held_out: Floats, errors: Floats) -> float:
    """The slope a of the `errors` on their `held_out` predictions, within [0, 1], times (1 − var(a) / a²)₊.

    That factor is the positive-part James–Stein shrinkage, so a gain that chance would explain counts for
    nothing.
    """
    power = held_out @ held_out + 1e-300
    slope = float(np.clip(held_out @ errors / power, 0, 1))
    residuals = errors - slope * held_out
    variance = residuals.var() * correlation_time(residuals - residuals.mean()) / power
    return slope * (1 - variance / slope**2) if slope**2 > variance else 0.0
