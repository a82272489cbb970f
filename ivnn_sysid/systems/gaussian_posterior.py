"""A Gaussian process for one output, as plain arrays. Rows and targets are standardised."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, DotProduct, Matern, WhiteKernel

from ..data.arrays import Floats, Ints

EXACT_ROWS = 1200
INDUCING_POINTS = 400
ROWS_AT_ONCE = 2000
JITTER = 1e-9
LINEAR_VARIANCE = 4.0  # the prior of each standardised coefficient
LEAST_NOISE = 1e-8  # keeps the Cholesky factor sound on exact data


@dataclass(frozen=True)
class Kernel:
    """A linear kernel, plus `variance` times a "matern" (5/2) or "rbf" one, plus white noise."""

    kind: str
    length_scale: float
    variance: float
    noise: float

    def correlation(self, rows: Floats, centers: Floats) -> Floats:
        """exp(−d² / 2), or (1 + r + r² / 3) exp(−r) with r = √5 d, for the distance d in length scales."""
        squares = cdist(rows, centers, "sqeuclidean") / self.length_scale**2
        if self.kind == "rbf":
            return np.exp(-0.5 * squares)
        r = np.sqrt(5 * squares)
        return (1 + r + r * r / 3) * np.exp(-r)

    def decay(self, rows: Floats, centers: Floats) -> Floats:
        """The gradient of `correlation` in a row is this times (center - row)."""
        if self.kind == "rbf":
            return self.correlation(rows, centers) / self.length_scale**2
        r = np.sqrt(5) * cdist(rows, centers) / self.length_scale
        return 5 / 3 * (1 + r) * np.exp(-r) / self.length_scale**2

    def for_sklearn(self) -> Any:
        kernel = ConstantKernel(LINEAR_VARIANCE) * DotProduct(1.0) + WhiteKernel(self.noise)
        if self.kind == "linear":
            return kernel
        shape = RBF(self.length_scale) if self.kind == "rbf" else Matern(self.length_scale, nu=2.5)
        return kernel + ConstantKernel(self.variance) * shape


@dataclass(frozen=True)
class Basis:
    """Features whose inner product is the kernel: exactly so at the `centers`, and for the linear part."""

    kernel: Kernel
    centers: Floats

    @cached_property
    def _root(self) -> Floats:
        gram = self.kernel.correlation(self.centers, self.centers)
        return np.asarray(cholesky(gram + JITTER * np.eye(len(gram)), lower=True))

    def features(self, rows: Floats) -> Floats:
        curved = solve_triangular(self._root, self.kernel.correlation(self.centers, rows), lower=True).T
        linear = np.column_stack([np.ones(len(rows)), rows])
        return np.hstack([np.sqrt(LINEAR_VARIANCE) * linear, np.sqrt(self.kernel.variance) * curved])

    def mean(self, coefficients: Floats) -> "Mean":
        """The function features(row) @ coefficients."""
        linear, curved = np.split(coefficients, [1 + self.centers.shape[1]])
        weights = np.sqrt(self.kernel.variance) * solve_triangular(self._root, curved, lower=True, trans="T")
        return Mean(self.kernel, np.sqrt(LINEAR_VARIANCE) * linear, self.centers, weights)


@dataclass(frozen=True)
class Mean:
    """linear[0] + linear[1:] @ row + weights @ correlation(row, centers)."""

    kernel: Kernel
    linear: Annotated[Floats, "weights"]
    centers: Annotated[Floats, "points, regressors"]
    weights: Annotated[Floats, "points"]

    def gradient(self, rows: Floats) -> Floats:
        pull = self.kernel.decay(rows, self.centers) * self.weights
        return self.linear[1:] + pull @ self.centers - pull.sum(axis=1, keepdims=True) * rows


@dataclass(frozen=True)
class Posterior:
    """Every variance of the kernel is multiplied by `level`, its value of greatest marginal likelihood.

    `root` is the Cholesky factor of the precision of the basis' coefficients. An exact process with centres
    has none, since it is large and follows from them.
    """

    mean: Mean
    level: float
    root: Annotated[Floats, "features, features"] | None
    exact: bool

    def uncertainty(self) -> "Uncertainty":
        basis = Basis(self.mean.kernel, self.mean.centers)
        if self.root is not None:
            return Uncertainty(basis, self.root, self.level)
        features = basis.features(basis.centers)
        return Uncertainty(basis, precision_root(features.T @ features, basis.kernel.noise), self.level)


@dataclass(frozen=True)
class Uncertainty:
    basis: Basis
    root: Floats
    level: float

    def at(self, rows: Floats) -> tuple[Floats, Floats]:
        """The error at `rows`: its loadings on unit normals that all rows share, and the rest's variance."""
        kernel = self.basis.kernel
        features = self.basis.features(rows)
        unexplained = kernel.variance - np.sum(features[:, 1 + rows.shape[1] :] ** 2, axis=1)
        shared = solve_triangular(self.root, features.T, lower=True).T
        return np.sqrt(self.level) * shared, self.level * (kernel.noise + np.maximum(unexplained, 0))


def precision_root(gram: Floats, noise: float) -> Floats:
    """The Cholesky factor of I + Φ'Φ / noise: the posterior precision of the weights of features Φ."""
    return np.asarray(cholesky(np.eye(len(gram)) + gram / noise, lower=True))


def spread_evenly(length: int, most: int) -> Ints:
    """At most `most` indices, from all over the range and in no step with a periodic signal."""
    if length <= most:
        return np.arange(length)
    offsets = (np.arange(most) * 0.6180339887) % 1  # the golden ratio's multiples
    return np.unique(((np.arange(most) + offsets) * length / most).astype(int))


def basis_for(kernel: Kernel, rows: Floats, points: int) -> Basis:
    return Basis(kernel, rows[:0] if kernel.kind == "linear" else rows[spread_evenly(len(rows), points)])


def fit_posterior(kernel: Kernel, rows: Floats, targets: Floats) -> Posterior:
    return _exact(kernel, rows, targets) if len(rows) <= EXACT_ROWS else _projected(kernel, rows, targets)


def _exact(kernel: Kernel, rows: Floats, targets: Floats) -> Posterior:
    alpha = GaussianProcessRegressor(kernel.for_sklearn(), alpha=0, optimizer=None).fit(rows, targets).alpha_
    linear = LINEAR_VARIANCE * np.r_[alpha.sum(), alpha @ rows]
    basis = basis_for(kernel, rows, len(rows))
    mean = Mean(kernel, linear, basis.centers, kernel.variance * alpha[: len(basis.centers)])
    root = None
    if kernel.kind == "linear":
        features = basis.features(rows)
        root = precision_root(features.T @ features, kernel.noise)
    return Posterior(mean, float(targets @ alpha / len(rows)), root, exact=True)


def _projected(kernel: Kernel, rows: Floats, targets: Floats) -> Posterior:
    """The projected process (DTC): every row is used, through its covariance with some inducing points."""
    basis = basis_for(kernel, rows, INDUCING_POINTS)
    size = 1 + rows.shape[1] + len(basis.centers)
    gram, moment = np.zeros((size, size)), np.zeros(size)
    for piece in np.array_split(np.arange(len(rows)), 1 + len(rows) // ROWS_AT_ONCE):
        features = basis.features(rows[piece])
        gram += features.T @ features
        moment += targets[piece] @ features
    root = precision_root(gram, kernel.noise)
    coefficients = cho_solve((root, True), moment / kernel.noise)
    level = max(targets @ targets - moment @ coefficients, 0) / (kernel.noise * len(rows))
    return Posterior(basis.mean(coefficients), float(level), root, exact=False)
