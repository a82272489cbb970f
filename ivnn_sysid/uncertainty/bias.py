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
ROUNDS = 3  # between the residuals' correlation and the weights
PRIOR = 4.0  # the weights' variance over the errors'
STRAIGHT = 1e-3  # a tanh unit whose sum is scaled by this is linear to a part in a million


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
        features = window.features * _inverse_deviation(
            windows @ window.features, size @ np.abs(window.features)
        )
        n_features = features.shape[1]
        W1 = rng.normal(size=(UNITS, n_features)) @ features.T / np.sqrt(n_features)
        centers = windows[rng.integers(len(windows), size=UNITS)]
        return cls(windows.mean(axis=0), gain, W1, -np.sum(W1 * centers, axis=1))

    def __call__(self, windows: Floats) -> Floats:
        units = np.tanh(windows @ self.W1.T + self.b1) * 2 / np.sqrt(UNITS)
        return np.concatenate([(windows - self.mean) * self.gain, units], axis=-1)

    def network(self, weights: Floats, constant: Floats) -> Network:
        """The function `constant` + basis @ `weights`, for `weights` (regressors, outputs)."""
        linear, curved = np.split(weights, [len(self.mean)])
        size = np.linalg.norm(linear, axis=0) + 1e-300
        slopes = STRAIGHT * (linear / size).T * self.gain
        W1 = np.vstack([slopes, self.W1])
        b1 = np.r_[-slopes @ self.mean, self.b1]
        W2 = np.hstack([np.diag(size / STRAIGHT), curved.T * 2 / np.sqrt(UNITS)])
        return Network(W1, b1, W2, constant)


def _inverse_deviation(columns: Floats, size: Floats) -> Floats:
    """Zero for a column that moves by rounding alone, given the `size` of its terms."""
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
    networks = []
    for rows in [*(sample[blocks[sample] != block] for block in range(n_blocks)), sample]:
        network = train_network(windows[rows] @ window.features, errors[rows], TRAINED_UNITS, "tanh", rng)
        networks.append(replace(network, W1=network.W1 @ window.features.T))
    return tuple(networks)


def fit_bias(
    window: Window, windows: Floats, errors: Floats, blocks: Ints, n_blocks: int, rng: np.random.Generator
) -> tuple[Network, ...]:
    """As `train_correction`, for the band alone. Nobody asked for it, so it is quick and cautious: a linear
    regression on fixed units. There are no networks if no output's held-out errors gain by them.
    """
    basis = TanhBasis.of(window, windows[:: 1 + len(windows) // MOST_ROWS], rng)
    weights = np.stack([_weights(basis, windows, column, blocks, n_blocks) for column in errors.T], axis=-1)
    if not weights.any():
        return ()
    # The errors' mean belongs to the error process, which knows how far it may be trusted.
    mean = basis(windows[:: 1 + len(windows) // MOST_ROWS]).mean(axis=0)
    return tuple(basis.network(fold, -mean @ fold) for fold in weights)


def _weights(basis: TanhBasis, windows: Floats, errors: Floats, blocks: Ints, n_blocks: int) -> Floats:
    """For one output, the weights (blocks + 1, regressors), by generalised least squares with a ridge.

        e[t] − ρ e[t−1] = (X[t] − ρ X[t−1]) w + noise,    w ~ N(0, PRIOR var(e) I)

    ρ is the residuals' correlation (Cochrane and Orcutt's iteration). Without it, the regression would learn
    a controller that answers the disturbances, in place of the model's error.
    """
    measured = np.flatnonzero(~np.isnan(errors))
    if len(measured) < 2 or not np.ptp(errors[measured]) > 0:
        return np.zeros((n_blocks + 1, len(basis.mean) + UNITS))
    rows = np.array([measured[1:], measured[:-1]])[:, :: 1 + len(measured) // MOST_ROWS]
    X = basis(windows[rows])
    e = errors[rows]
    X, e = X - X[0].mean(axis=0), (e - e[0].mean()) / errors[measured].std()
    residuals = e
    identity = np.eye(X.shape[-1])
    for _ in range(ROUNDS):
        now, before = residuals
        rho = now @ before / (before @ before + 1e-300)
        design = X[0] - rho * X[1]
        target = e[0] - rho * e[1]
        noise = now - rho * before
        ridge = noise.var() * correlation_time(noise - noise.mean()) / PRIOR + 1e-9
        gram, moment = design.T @ design + ridge * identity, design.T @ target
        residuals = e - X @ np.linalg.solve(gram, moment)
    labels = np.minimum(blocks[rows[0]], n_blocks)
    weights = []
    for block in range(n_blocks):
        out = design[labels == block]
        weights.append(np.linalg.solve(gram - out.T @ out, moment - out.T @ target[labels == block]))
    folds = np.array([*weights, np.linalg.solve(gram, moment)])
    held_out = np.sum(X[0] * folds[labels], axis=1)
    return folds * errors[measured].std() * _share_that_holds(held_out, e[0])


def _share_that_holds(held_out: Floats, errors: Floats) -> float:
    """The slope a of the `errors` on their `held_out` predictions, within [0, 1], times (1 − var(a) / a²)₊.

    That factor is the positive-part James–Stein shrinkage, so a gain that chance would explain counts for
    nothing.
    """
    power = held_out @ held_out + 1e-300
    slope = float(np.clip(held_out @ errors / power, 0, 1))
    left = errors - slope * held_out
    variance = left.var() * correlation_time(left - left.mean()) / power
    return slope * (1 - variance / slope**2) if slope**2 > variance else 0.0
