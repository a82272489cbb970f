"""Linear state spaces of any order from one long autoregression (predictor-based subspace identification).

The predictor of the output from the past of inputs and outputs is a linear regression. What it carries from
that past into the future is the state, so its singular vectors give the states of every order at once.
"""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import maximum_filter1d

from ..data.arrays import Floats, Ints
from ..data.blocks import typical_length
from ..data.experiments import Experiments, fill_gaps

LONGEST_PAST = 40
MOST_REGRESSORS = 400
ROWS_A_REGRESSOR = 10
BRIDGED = 5  # rows on each side of a measurement, in which a missing output is interpolated


@dataclass(frozen=True)
class Subspace:
    """`states` (rows, orders) have unit variance, and the first n columns are the best n.

    `signals` are each row's inputs and outputs, and `steps` the rows that the next row follows in time.
    """

    states: Floats
    signals: Floats
    steps: Ints
    n_inputs: int

    @classmethod
    def of(cls, data: Experiments, delays: Ints) -> "Subspace":
        """From standardised data. Input c acts from the lag `delays[c]` on."""
        (m, p), width = (data.U.shape[1], data.Y.shape[1]), data.U.shape[1] + data.Y.shape[1]
        most = min(len(data) // ROWS_A_REGRESSOR, MOST_REGRESSORS) // width
        past = int(np.clip(min(most, typical_length(data) // 8), 2, LONGEST_PAST))
        near = maximum_filter1d(~np.isnan(data.Y), 2 * BRIDGED + 1, axis=0)
        outputs = np.where(near, fill_gaps(data.Y, np.zeros(p)), np.nan)
        signals = np.hstack([data.lagged(data.U, np.arange(m), delays), outputs])
        history = data.history(signals, 1 + np.arange(past))
        rows = np.flatnonzero(~np.isnan(history).any(axis=1) & ~np.isnan(signals).any(axis=1))
        if len(rows) <= 2 * width:
            return cls(np.zeros((0, 0)), signals[:0], rows[:0], m)
        history, signals = history[rows] - history[rows].mean(axis=0), signals[rows]
        weights = _ridge(np.hstack([history, signals[:, :m] - signals[:, :m].mean(axis=0)]), signals[:, m:])
        # Block j is what the past still adds to the prediction j rows later.
        carried = np.zeros((past, p, past * width))
        for j in range(past):
            carried[j, :, : (past - j) * width] = weights[j * width : past * width].T
        future = history @ carried.reshape(past * p, -1).T
        variances, directions = np.linalg.eigh(future.T @ future / len(rows))
        kept = np.flatnonzero(variances > 1e-14 * variances[-1])[::-1]
        states = future @ (directions[:, kept] / np.sqrt(variances[kept]))
        return cls(states, signals, np.flatnonzero(np.diff(rows) == 1), m)

    @property
    def highest_order(self) -> int:
        return int(self.states.shape[1])

    def matrices(self, order: int) -> tuple[Floats, Floats]:
        """[y; next x] as a function of [1, u, x], with no unstable pole; and the Kalman gain."""
        states, (inputs, outputs) = self.states[:, :order], np.hsplit(self.signals, [self.n_inputs])
        design = np.column_stack([np.ones(len(states)), inputs, states])
        observation = np.linalg.lstsq(design, outputs, rcond=1e-8)[0]
        # Without the innovations among the regressors, a controller's response to them would bias B.
        known = np.hstack([design, outputs - design @ observation])[self.steps]
        solution = np.linalg.lstsq(known, states[self.steps + 1], rcond=1e-10)[0].T
        transition, gain = np.hsplit(solution, [design.shape[1]])
        poles, modes = np.linalg.eig(transition[:, -order:])
        if np.abs(poles).max() > 1:  # A mirrored pole keeps the magnitude of the frequency response.
            mirrored = poles / np.maximum(np.abs(poles), 1) ** 2
            transition[:, -order:] = (modes * mirrored @ np.linalg.pinv(modes)).real
        return np.vstack([observation.T, transition]), gain


def _ridge(design: Floats, targets: Floats) -> Floats:
    """Ridge regression of centred columns, with the penalty that generalised cross-validation prefers."""
    targets = targets - targets.mean(axis=0)
    powers, directions = np.linalg.eigh(design.T @ design)
    powers, along = np.maximum(powers, 0), directions.T @ (design.T @ targets)

    def weights(penalty: float) -> Floats:
        return np.asarray(directions @ (along / (powers + penalty)[:, None]))

    def criterion(penalty: float) -> float:
        # The factor makes up for the criterion's known lean toward too small a penalty.
        freedom = max(len(design) - 1.4 * np.sum(powers / (powers + penalty)), 1)
        return float(np.sum((targets - design @ weights(penalty)) ** 2) / freedom**2)

    return weights(min(10.0 ** np.arange(-8, 4), key=criterion))
