"""The lowest frequencies of an open-loop log, from a free impulse response.

A step or a pulse test has too few Fourier lines below the plant's corner for any local method. But the
response is causal, and the log may show that it began at rest.
"""

import numpy as np

from ..data.arrays import Complexes, Flags, Floats
from ..data.experiments import Experiments

PIECES = 30  # of an impulse response
LENGTHS = 0.7 ** np.arange(1, 7)  # of the impulse response, over the longest experiment's
BLOCKS_PER_PIECE = 2
FINEST = 1.0  # radians across one piece, at the highest frequency that it resolves
SPARE_BLOCKS = 10  # beyond the unknowns; their residuals give the noise
OPENING = 0.02  # of an experiment's rows, for which it must be seen at rest
STILL, RETURNED = 0.05, 0.25  # of a signal's range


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

    h is constant on pieces of `width` lags. The last piece has no end, as an integrator needs.
    """
    m = data.U.shape[1]
    blocks = []
    for span in data.spans:
        U, y = data.U[span], data.Y[span, 0]
        used = ~np.isnan(y) & (_began_at_rest(U, y) | (np.arange(len(y)) >= PIECES * width))
        if len(own := _block_means(U, y, used, width)) > 2:
            line = np.linalg.qr(own[:, :2])[0]
            blocks.append(own[:, 2:] - line @ (line.T @ own[:, 2:]))
    spare = sum(len(own) - 2 for own in blocks) - m * (PIECES + 1)
    if spare < SPARE_BLOCKS:
        return None
    table = np.vstack(blocks)
    left, sizes, right = np.linalg.svd(table[:, 1:], full_matrices=False)
    if not sizes[0]:
        return None
    explained = left.T @ table[:, 0]
    residuals = table[:, 0] - left @ explained
    # Neighbouring residuals are alike where the noise is slow, or where h does not fit.
    alike = max(residuals[1:] @ residuals[:-1] / (residuals @ residuals + 1e-300), 0)
    noise = np.sqrt(residuals @ residuals / spare * (1 + alike) / (1 - alike))

    z = np.exp(1j * omega)[:, None]
    tails = z ** -(width * np.arange(PIECES + 1)) / (1 - 1 / z)
    transforms = -np.diff(tails, append=0)
    inverse = (right.T / np.maximum(sizes, 1e-12 * sizes[0])).reshape(PIECES + 1, m, -1)
    weights = np.tensordot(transforms, inverse, 1)
    errors = noise * np.linalg.norm(weights, axis=2)
    return weights @ explained, np.where(omega[:, None] * width <= FINEST, errors, np.inf)


def _block_means(U: Floats, y: Floats, used: Flags, width: int) -> Floats:
    """Of 1, time, y and the inputs' sum over each piece, weighted by the root of the block's `used` rows."""
    rows = np.flatnonzero(used)
    firsts = np.flatnonzero(np.diff(rows // -(-width // BLOCKS_PER_PIECE), prepend=-1))
    sums = np.cumsum(U - U[0], axis=0)
    tails = sums[np.maximum(rows[:, None] - width * np.arange(PIECES + 1), 0)]
    pieces = -np.diff(tails, axis=1, append=0).reshape(len(rows), (PIECES + 1) * U.shape[1])
    columns = np.column_stack([np.ones(len(rows)), rows, y[rows], pieces])
    return np.asarray(np.add.reduceat(columns, firsts) / np.sqrt(np.diff(firsts, append=len(rows)))[:, None])


def _began_at_rest(U: Floats, y: Floats) -> bool:
    """Whether the inputs stand still for a while, and so does the output until they move.

    A dead time can hide a move from before the log. An output that ends where it began, though the inputs do
    not, is the sign of one.
    """
    moved = np.any(np.abs(U - U[0]) > STILL * np.ptp(U, axis=0), axis=1)
    first = int(np.argmax(np.r_[moved, True]))
    before, measured = y[:first][~np.isnan(y[:first])], y[~np.isnan(y)]
    if first < OPENING * len(y) or len(before) < 2:
        return False
    hidden_move = moved[-1] and abs(measured[-1] - before.mean()) < RETURNED * np.ptp(measured)
    return bool(before.std() <= STILL * np.ptp(measured) and not hidden_move)
