"""The lowest frequencies of an open-loop log, from a non-parametric impulse response.

A step or a pulse test has too few Fourier lines below the plant's corner for any local method. But the
response is causal, and the log may show that it began at rest.
"""

import math

import numpy as np

from ..data.arrays import Complexes, Flags, Floats
from ..data.experiments import Experiments

PIECES = 30  # of an impulse response
LENGTHS = 0.7 ** np.arange(1, 7)  # of the impulse response, over the longest experiment's
BLOCKS_PER_PIECE = 2
FINEST = 1.0  # radians across one piece, at the highest frequency that it resolves
SPARE_BLOCKS = 10  # beyond the unknowns; their residuals give the noise
OPENING = 0.02  # of an experiment's rows, for which it must be seen at rest
STILL = 0.05  # of a signal's range, within which it stands still
RETURNED = 0.25  # of an output's range, within which it ends where it began


def impulse_estimates(data: Experiments, omega: Floats) -> list[tuple[Complexes, Floats]]:
    """For one output, responses (frequencies, inputs) and their standard errors, from ever shorter fits.

    A long fit takes a slow disturbance for a response, and a short one cuts the response off. The residuals
    show neither, so each error also holds the difference from the next longer fit, or else the next shorter.
    """
    widths = np.unique(np.ceil(LENGTHS * data.lengths.max() / PIECES).astype(int))[::-1]
    fits = [fit for width in widths.tolist() if (fit := _fitted(data, omega, width)) is not None]
    neighbours = fits[1:2] + fits[:-1]
    return [
        (response, np.hypot(error, np.abs(response - other)))
        for (response, error), (other, _) in zip(fits, neighbours, strict=False)
    ]


def _fitted(data: Experiments, omega: Floats, width: int) -> tuple[Complexes, Floats] | None:
    """Least squares for y = h ∗ u + a line in each experiment, on the means of short blocks of rows.

    h is constant on pieces of `width` lags. The last piece has no end, as an integrator needs. Returns h's
    frequency response and its standard errors, or None if the data are too few.
    """
    m = data.U.shape[1]
    tables = _detrended_tables(data, width)
    spare = sum(len(table) - 2 for table in tables) - m * (PIECES + 1)  # each line has two unknowns
    if spare < SPARE_BLOCKS:
        return None
    table = np.vstack(tables)
    y, regressors = table[:, 0], table[:, 1:]
    left, singular, right = np.linalg.svd(regressors, full_matrices=False)
    if not singular[0]:
        return None
    explained = left.T @ y
    residuals = y - left @ explained
    # Slow noise, or an h that does not fit, correlates the residuals. As for a first-order autoregression,
    # that multiplies the variance by (1 + ρ) / (1 − ρ).
    rho = max(residuals[1:] @ residuals[:-1] / (residuals @ residuals + 1e-300), 0)
    noise = np.sqrt(residuals @ residuals / spare * (1 + rho) / (1 - rho))

    # Each piece is the difference of two delayed steps.
    z = np.exp(1j * omega)[:, None]
    steps = z ** -(width * np.arange(PIECES + 1)) / (1 - 1 / z)
    transforms = -np.diff(steps, append=0)
    inverse = (right.T / np.maximum(singular, 1e-12 * singular[0])).reshape(PIECES + 1, m, -1)
    weights = np.tensordot(transforms, inverse, 1)
    errors = noise * np.linalg.norm(weights, axis=2)
    return weights @ explained, np.where(omega[:, None] * width <= FINEST, errors, np.inf)


def _detrended_tables(data: Experiments, width: int) -> list[Floats]:
    """For each experiment, the block means of y and of the regressors, less their best straight lines.

    Unless it began at rest, its first rows depend on unknown earlier inputs, and are left out.
    """
    tables = []
    for span in data.spans:
        U, y = data.U[span], data.Y[span, 0]
        used = ~np.isnan(y)
        if not _began_at_rest(U, y):
            used[: PIECES * width] = False
        means = _block_means(U, y, used, width)
        if len(means) > 2:
            line, _ = np.linalg.qr(means[:, :2])
            signals = means[:, 2:]
            tables.append(signals - line @ (line.T @ signals))
    return tables


def _block_means(U: Floats, y: Floats, used: Flags, width: int) -> Floats:
    """The means over each block's `used` rows, times the root of their number.

    The columns are 1, the time, y, and then each input's sum over the lags of each piece.
    """
    rows = np.flatnonzero(used)
    sums = np.cumsum(U - U[0], axis=0)
    delayed_sums = sums[np.maximum(rows[:, None] - width * np.arange(PIECES + 1), 0)]
    pieces = -np.diff(delayed_sums, axis=1, append=0).reshape(len(rows), (PIECES + 1) * U.shape[1])
    columns = np.column_stack([np.ones(len(rows)), rows, y[rows], pieces])
    blocks = rows // math.ceil(width / BLOCKS_PER_PIECE)
    firsts = np.flatnonzero(np.diff(blocks, prepend=-1))
    counts = np.diff(firsts, append=len(rows))
    return np.asarray(np.add.reduceat(columns, firsts) / np.sqrt(counts)[:, None])


def _began_at_rest(U: Floats, y: Floats) -> bool:
    """Whether the inputs stand still for a while, and so does the output until they move.

    A dead time can hide a move from before the log. An output that ends where it began, though the inputs do
    not, is the sign of one.
    """
    moved = np.any(np.abs(U - U[0]) > STILL * np.ptp(U, axis=0), axis=1)
    first = int(moved.argmax()) if moved.any() else len(moved)
    before = y[:first][~np.isnan(y[:first])]
    measured = y[~np.isnan(y)]
    if first < OPENING * len(y) or len(before) < 2:
        return False
    hidden_move = moved[-1] and abs(measured[-1] - before.mean()) < RETURNED * np.ptp(measured)
    return bool(before.std() <= STILL * np.ptp(measured) and not hidden_move)
