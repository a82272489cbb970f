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
    """Each input obeys A(q) u = B(q) y + e. `external` is e, and `filtered` is A(q) u, both (rows, inputs).

    e holds the set points and test signals, and is uncorrelated with the disturbances. So it is an
    instrument, as in the joint input–output method. Without feedback, both are the input's changes.
    """

    external: Floats
    filtered: Floats
    feedback: bool

    @classmethod
    def of(cls, data: Experiments) -> "Excitation":
        """Of gapless data in which every input moves. An output may act on an input within the sample."""
        m, p = data.U.shape[1], data.Y.shape[1]
        longest = int(np.clip(len(data) // (ROWS_PER_WEIGHT * (m + p)), 2, ORDERS[-1]))
        U, Y = _standardised(data.U), _standardised(data.Y)
        past_inputs = data.history(U, np.arange(1, longest + 1))
        past = np.column_stack([np.ones(len(U)), past_inputs])
        outputs = data.history(Y, np.arange(longest))
        rows = data.age >= longest
        widths = [p * order for order in ORDERS if order <= longest]

        changes = np.nan_to_num(U - past_inputs[:, :m])
        external = changes.copy()
        filtered = changes.copy()
        feedback = False
        for j in range(m):
            law = _control_law(changes[rows, j], past[rows], outputs[rows], widths)
            if law is not None:
                on_past, on_outputs = law
                filtered[:, j] = np.where(rows, changes[:, j] - past @ on_past, 0)
                from_outputs = outputs[:, : len(on_outputs)] @ on_outputs
                external[:, j] = np.where(rows, filtered[:, j] - from_outputs, 0)
                feedback = True
        return cls(external, filtered, feedback)


def _standardised(signals: Floats) -> Floats:
    return np.asarray((signals - signals.mean(axis=0)) / (signals.std(axis=0) + 1e-300))


def _control_law(changes: Floats, past: Floats, outputs: Floats, widths: list[int]) -> list[Floats] | None:
    """The weights on the inputs' `past` and on the `outputs`; None if the outputs do not help (Granger).

    `widths` are the numbers of the outputs' columns to try. A linear controller shows best between the moves
    of its set point, so outlying rows are left out first. A relay shows only at its own moves, in all rows.
    """
    if len(changes) <= 2 * (past.shape[1] + outputs.shape[1]):
        return None
    regressors = np.hstack([past, outputs])
    every = np.ones(len(changes), dtype=bool)
    calm = every
    for _ in range(TRIMMINGS):
        residuals = changes - regressors @ _fit(regressors[calm], changes[calm])
        calm = np.abs(residuals) <= OUTLYING * np.sqrt(np.mean(residuals[calm] ** 2)) + EXACT
    counts = [past.shape[1] + width for width in (0, *widths)]
    for rows in (calm, every):
        weights = _best_fit(regressors[rows], changes[rows], counts)
        if len(weights) > past.shape[1]:
            return np.split(weights, [past.shape[1]])
    return None


def _best_fit(regressors: Floats, target: Floats, counts: list[int]) -> Floats:
    """Least squares on the first k regressors. k is that of `counts` with the least BIC = n log σ² + k log n.

    A few large moves can be foretold by chance. So n is at most 3 (Σe²)² / Σe⁴, the number of rows for normal
    residuals e, and fewer for heavy tails. That is a heuristic.
    """
    fits = [_fit(regressors[:, :count], target) for count in counts]
    squares = np.array([(target - regressors[:, : len(fit)] @ fit) ** 2 for fit in fits]) + EXACT**2
    n = min(3 * squares[0].sum() ** 2 / np.sum(squares[0] ** 2), len(target))
    return fits[np.argmin(n * np.log(squares.mean(axis=1)) + np.log(n) * np.array(counts))]


def _fit(regressors: Floats, target: Floats) -> Floats:
    return np.asarray(np.linalg.lstsq(regressors, target, rcond=1e-10)[0])
