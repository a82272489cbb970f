"""The part of a log's inputs that no controller made from the outputs."""

from dataclasses import dataclass

import numpy as np

from ..data.arrays import Floats
from ..data.experiments import Experiments

ORDERS = (1, 2, 4, 8, 16)  # lags of the outputs in a controller's law
ROWS_PER_WEIGHT = 8
OUTLYING = 3.0  # standard deviations, beyond which a row is taken for a move of the set point
TRIMMINGS = 4
EXACT = 1e-7  # of an input's deviation; a smaller residual is rounding


@dataclass(frozen=True)
class Excitation:
    """Each input obeys A(q) u = B(q) y + e. `outside` is e, and `whole` is A(q) u, both (rows, inputs).

    e holds the set points and test signals, and is uncorrelated with the disturbances. So it is an
    instrument, as in the joint input–output method. Without feedback, both are the input's changes.
    """

    outside: Floats
    whole: Floats
    feedback: bool

    @classmethod
    def of(cls, data: Experiments) -> "Excitation":
        """Of gapless data in which every input moves. An output may act on an input within the sample."""
        m, p = data.U.shape[1], data.Y.shape[1]
        longest = int(np.clip(len(data) // (ROWS_PER_WEIGHT * (m + p)), 2, ORDERS[-1]))
        U, Y = (
            (signals - signals.mean(axis=0)) / (signals.std(axis=0) + 1e-300) for signals in (data.U, data.Y)
        )
        past = np.column_stack([np.ones(len(U)), data.history(U, np.arange(1, longest + 1))])
        outputs = data.history(Y, np.arange(longest))
        rows = data.age >= longest
        changes = np.nan_to_num(U - past[:, 1 : m + 1])
        outside = changes.copy()
        whole = changes.copy()
        feedback = False
        widths = [p * order for order in ORDERS if order <= longest]
        for j in range(m):
            if (law := _law(changes[rows, j], past[rows], outputs[rows], widths)) is not None:
                whole[:, j] = np.where(rows, changes[:, j] - past @ law[0], 0)
                outside[:, j] = np.where(rows, whole[:, j] - outputs[:, : len(law[1])] @ law[1], 0)
                feedback = True
        return cls(outside, whole, feedback)


def _law(changes: Floats, past: Floats, outputs: Floats, widths: list[int]) -> list[Floats] | None:
    """The weights on the inputs' `past` and on the `outputs`; None if those do not help (Granger's test).

    A linear controller shows best between the moves of its set point. A relay shows only at its own moves.
    """
    every = np.ones(len(changes), dtype=bool)
    if len(changes) <= 2 * (past.shape[1] + outputs.shape[1]):
        return None
    regressors = np.hstack([past, outputs])
    calm = every
    for _ in range(TRIMMINGS):
        residuals = changes - regressors @ _fit(regressors[calm], changes[calm])
        calm = np.abs(residuals) <= OUTLYING * np.sqrt(np.mean(residuals[calm] ** 2)) + EXACT
    for rows in (calm, every):
        weights = _best_fit(
            regressors[rows], changes[rows], [past.shape[1] + width for width in (0, *widths)]
        )
        if len(weights) > past.shape[1]:
            return np.split(weights, [past.shape[1]])
    return None


def _best_fit(regressors: Floats, target: Floats, counts: list[int]) -> Floats:
    """On the leading regressors, as many of `counts` as give the least BIC = n log(variance) + count · log n.

    A few moves can be foretold by chance. So n is the number of normal residuals that would be as telling,
    3 (Σe²)² / Σe⁴.
    """
    fits = [_fit(regressors[:, :count], target) for count in counts]
    squares = np.array([(target - regressors[:, : len(fit)] @ fit) ** 2 for fit in fits]) + EXACT**2
    n = min(3 * squares[0].sum() ** 2 / np.sum(squares[0] ** 2), len(target))
    return fits[np.argmin(n * np.log(squares.mean(axis=1)) + np.log(n) * np.array(counts))]


def _fit(regressors: Floats, target: Floats) -> Floats:
    return np.asarray(np.linalg.lstsq(regressors, target, rcond=1e-10)[0])
