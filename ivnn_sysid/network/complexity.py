"""How much the point network may bend: its independent inputs, its hidden units, and its weight decay."""

from bisect import bisect_left

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import linalg

from ..data.arrays import Floats
from ..numerics.statistics import correlation_time
from .shallow import Network, activate
from .training import location_and_scale, reciprocal, train_network

MOST_HIDDEN = 24
_TOLERANCES = np.geomspace(0.9, 1e-4, 30)
_SLACK = 1.1  # A subset of units may raise an output's squared error by this factor,
_NEGLIGIBLE = 1e-5  # or by this share of the output's variance.
_SHORTEST_RUN = 2.0
_ROWS_PER_RUN = 8  # More rows than this within one run of errors add time and no knowledge.


def choose_hidden(Q: Floats, Y: Floats, activation: str, rng: np.random.Generator, restarts: int) -> int:
    """Train too many units, and count those in the smallest subset by SVD that fits about as well."""
    network = train_network(Q, Y, MOST_HIDDEN, activation, rng, restarts=restarts)
    units = activate(Q @ network.W1.T + network.b1, activation)[0]
    allowed = _SLACK * np.nanmean((Y - network(Q)) ** 2, axis=0) + _NEGLIGIBLE * np.nanvar(Y, axis=0)

    def squared_error(kept: NDArray[np.intp], y: Floats) -> float:
        basis = np.column_stack([units[:, kept], np.ones(len(y))])[~np.isnan(y)]
        y = y[~np.isnan(y)]
        return float(np.mean((y - basis @ np.linalg.lstsq(basis, y, rcond=None)[0]) ** 2))

    for tolerance in _TOLERANCES:
        kept = independent_columns(units, tolerance)
        if all(squared_error(kept, y) <= most for y, most in zip(Y.T, allowed, strict=True)):
            break

    def suffices(hidden: int) -> bool:
        smaller = train_network(Q, Y, hidden, activation, rng, restarts=restarts)
        return bool(np.all(np.nanmean((Y - smaller(Q)) ** 2, axis=0) <= allowed))

    # The decay spreads one bend over many units, so fewer may do once they are trained again.
    return 1 + bisect_left(range(1, len(kept)), True, key=suffices)


def run_lengths_to_try(errors: Floats) -> list[float]:
    """Return run lengths below the correlation time of held-out errors, which misfit has lengthened."""
    longest = correlation_time(errors * reciprocal(location_and_scale(errors)[1]))
    return [length for length in (longest / 2.0 ** np.arange(1, 5)).tolist() if length >= _SHORTEST_RUN]


def train_on_runs(
    Q: Floats,
    Y: Floats,
    hidden: int,
    activation: str,
    rng: np.random.Generator,
    restarts: int,
    run_length: float,
) -> Network:
    """Train as if each `run_length` consecutive samples were worth one."""
    stride = max(int(run_length / _ROWS_PER_RUN), 1)
    measured = ~np.isnan(Y)
    rows = (measured & ((np.cumsum(measured, axis=0) - 1) % stride == 0)).any(axis=1)
    return train_network(
        Q[rows], Y[rows], hidden, activation, rng, restarts=restarts, run_length=run_length / stride
    )


def independent_columns(matrix: ArrayLike, tolerance: float = 0.01) -> NDArray[np.intp]:
    """Return the indices, ascending, of columns that span the others up to an offset.

    Columns are standardised, so units do not matter and a constant column is never kept. The singular values
    say how many to keep, and a pivoted QR decomposition of the leading right singular vectors says which.

    Parameters
    ----------
    matrix : array_like of shape (n, columns)
        Finite values.
    tolerance : float
        A combination of columns with unit length counts as constant if it varies by no more than this many
        standard deviations.

    Examples
    --------
    >>> a, b = np.random.default_rng(0).normal(size=(2, 50))
    >>> independent_columns(np.column_stack([a, np.ones(50), b, a + b]), tolerance=1e-6).size
    2
    """
    values = np.asarray(matrix, dtype=np.float64)
    if values.ndim != 2 or not values.size or not np.isfinite(values).all():
        raise ValueError(f"matrix must be finite, not empty and 2-D; its shape is {values.shape}.")
    if not 0 < tolerance < 1:
        raise ValueError(f"tolerance must be between 0 and 1, not {tolerance!r}.")
    mean, scale = location_and_scale(values)
    _, singular, directions = np.linalg.svd((values - mean) * reciprocal(scale), full_matrices=False)
    rank = int(np.sum(singular > tolerance * np.sqrt(len(values))))
    pivots = linalg.qr(directions[:rank], mode="r", pivoting=True)[1]
    return np.sort(pivots[:rank]).astype(np.intp)
