"""Linear state spaces of any order from one long autoregression: predictor-based subspace identification.

The predictor of the output from the past of inputs and outputs is a linear regression (a high-order ARX
model). What it carries from that past into the future is the state, so its singular vectors give the states
of every order at once. The method is known as PBSID, and is consistent in closed loop.
"""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import maximum_filter1d

from ..data.arrays import Floats, Ints
from ..data.blocks import typical_length
from ..data.experiments import Experiments, evenly_spaced, fill_gaps

USUAL_PAST, LONGEST_PAST = 40, 200
MOST_REGRESSORS = 400
ROWS_A_REGRESSOR, FEWEST_ROWS_A_REGRESSOR = 10, 3
ROWS_FOR_BIC = 2000
BRIDGED = 5  # rows on each side of a measurement, in which a missing output is interpolated


@dataclass(frozen=True)
class Subspace:
    """`states` (rows, orders) have unit variance, and the first n columns are the best n.

    `signals` are each row's inputs and outputs, and `steps` the rows that the next row follows in time.
    `singular_values` say how much of the future each state carries.
    """

    states: Floats
    signals: Floats
    steps: Ints
    n_inputs: int
    singular_values: Floats

    @classmethod
    def of(cls, data: Experiments, delays: Ints, past: int) -> "Subspace":
        """From standardised data and an autoregression on `past` lags. Input c acts from `delays[c]` on."""
        m = data.U.shape[1]
        p = data.Y.shape[1]
        signals = _signals(data, delays)
        width = m + p
        history = data.history(signals, 1 + np.arange(past))
        rows = np.flatnonzero(~np.isnan(history).any(axis=1) & ~np.isnan(signals).any(axis=1))
        if len(rows) <= 2 * width:
            return cls(np.zeros((0, 0)), signals[:0], rows[:0], m, np.zeros(0))
        history = history[rows] - history[rows].mean(axis=0)
        signals = signals[rows]
        present_inputs = signals[:, :m] - signals[:, :m].mean(axis=0)
        weights = _ridge(np.hstack([history, present_inputs]), signals[:, m:])
        # Block j is what the past still adds to the prediction j rows later.
        carried = np.zeros((past, p, past * width))
        for j in range(past):
            carried[j, :, : (past - j) * width] = weights[j * width : past * width].T
        future = history @ carried.reshape(past * p, -1).T
        variances, directions = np.linalg.eigh(future.T @ future / len(rows))
        kept = np.flatnonzero(variances > 1e-14 * variances[-1])[::-1]
        singular_values = np.sqrt(variances[kept])
        states = future @ (directions[:, kept] / singular_values)
        return cls(states, signals, np.flatnonzero(np.diff(rows) == 1), m, singular_values)

    @property
    def highest_order(self) -> int:
        return int(self.states.shape[1])

    def matrices(self, order: int) -> tuple[Floats, Floats]:
        """The matrix that maps [1, u, x] to [y; next x], with no unstable pole; and the Kalman gain K.

        They come from two regressions: y = c + D u + C x + e, and then next x = b + B u + A x + K e.
        """
        states = self.states[:, :order]
        inputs, outputs = np.hsplit(self.signals, [self.n_inputs])
        design = np.column_stack([np.ones(len(states)), inputs, states])
        observation = np.linalg.lstsq(design, outputs, rcond=1e-8)[0]
        # Without the innovations among the regressors, a controller's response to them would bias B.
        innovations = outputs - design @ observation
        regressors = np.hstack([design, innovations])[self.steps]
        solution = np.linalg.lstsq(regressors, states[self.steps + 1], rcond=1e-10)[0].T
        transition, gain = np.hsplit(solution, [design.shape[1]])
        poles, modes = np.linalg.eig(transition[:, -order:])
        if np.abs(poles).max() > 1:  # A mirrored pole keeps the shape of the frequency response's magnitude.
            mirrored = poles / np.maximum(np.abs(poles), 1) ** 2
            transition[:, -order:] = (modes * mirrored @ np.linalg.pinv(modes)).real
        return np.vstack([observation.T, transition]), gain


def _signals(data: Experiments, delays: Ints) -> Floats:
    """The delayed inputs beside the outputs, whose short gaps are filled."""
    near = maximum_filter1d(~np.isnan(data.Y), 2 * BRIDGED + 1, axis=0)
    outputs = np.where(near, fill_gaps(data.Y, np.zeros(data.Y.shape[1])), np.nan)
    return np.hstack([data.lagged(data.U, np.arange(len(delays)), delays), outputs])


def usual_past(data: Experiments) -> int:
    """A number of lags that the data determine well, and that serves low orders."""
    most = min(len(data) // ROWS_A_REGRESSOR, MOST_REGRESSORS) // (data.U.shape[1] + data.Y.shape[1])
    return int(np.clip(min(most, typical_length(data) // 8), 2, USUAL_PAST))


def best_past(data: Experiments, delays: Ints) -> int:
    """The `usual_past`, or a longer one if the Bayesian information criterion prefers it.

    BIC = N log(residual sum of squares) + k log N for k regressors on N rows, averaged over the outputs.
    Every length is judged, since with many modes the error hardly falls over the first lags.
    """
    signals = _signals(data, delays)
    usual = usual_past(data)
    m = len(delays)
    width = signals.shape[1]
    complete = ~np.isnan(signals).any(axis=1)
    index = np.arange(len(data))
    last_gap = np.maximum.accumulate(np.where(complete, -1, index))
    # How many complete rows of its own experiment each row has before it; -1 in a gap.
    lags_known = np.minimum(data.age, index - last_gap - 1)

    longer = np.arange(usual + 1, min(LONGEST_PAST, MOST_REGRESSORS // width) + 1)
    usable = np.count_nonzero(lags_known >= longer[:, None], axis=1)
    enough_rows = usable >= FEWEST_ROWS_A_REGRESSOR * width * longer
    keeps_half = 2 * usable >= complete.sum()
    longer = longer[enough_rows & keeps_half]
    if not len(longer):
        return usual
    rows = _rows_for_bic(np.flatnonzero(lags_known >= longer[-1]))
    history = signals[rows[:, None] - np.arange(1, longer[-1] + 1)].reshape(len(rows), -1)
    unexplained = _nested_residuals(np.hstack([signals[rows, :m], history]), signals[rows, m:])
    lengths = np.r_[usual, longer]
    regressors = m + width * lengths
    bic = len(rows) * np.log(unexplained[:, regressors]).mean(axis=0) + regressors * np.log(len(rows))
    best = int(lengths[np.argmin(bic)])
    # BIC drops a long tail of small weights that the weakest mode needs, so half as many lags are added.
    return usual if best == usual else min(3 * best // 2, int(longer[-1]))


def checked_delays(data: Experiments, delays: Ints, clearly: float) -> Ints:
    """The `delays`, each shortened if the autoregression shows that its input acts earlier.

    They come from a model of low order, which takes the phase of one resonance among many for a dead time.
    The BIC chooses how many earlier lags to add. They are taken if they bring an output's error under
    `clearly` times what it was.
    """
    delays = delays.copy()
    m = len(delays)
    for channel in np.flatnonzero(delays > 1):
        signals = _signals(data, delays)
        earlier = np.arange(delays[channel] - 1, 0, -1)
        known = np.hstack([signals[:, :m], data.history(signals, 1 + np.arange(usual_past(data)))])
        design = np.hstack([known, data.lagged(data.U, np.full(len(earlier), channel), earlier)])
        rows = _rows_for_bic(np.flatnonzero(~np.isnan(np.hstack([design, data.Y])).any(axis=1)))
        if len(rows) < FEWEST_ROWS_A_REGRESSOR * design.shape[1]:
            continue
        unexplained = _nested_residuals(design[rows], data.Y[rows])[:, known.shape[1] :]
        bic = len(rows) * np.log(unexplained).mean(axis=0) + np.arange(delays[channel]) * np.log(len(rows))
        added = np.argmin(bic)
        if np.any(unexplained[:, added] < clearly**2 * unexplained[:, 0]):
            delays[channel] -= added
    return delays


def _rows_for_bic(rows: Ints) -> Ints:
    return evenly_spaced(rows, min(len(rows), ROWS_FOR_BIC))


def _nested_residuals(design: Floats, targets: Floats) -> Floats:
    """Entry (o, k) is target o's residual sum of squares on a constant and `design[:, :k]`."""
    table = np.column_stack([np.ones(len(design)), design, targets])
    gram = table.T @ table
    # In a target's row of the Cholesky factor, entry k is what column k explains beyond those before it.
    factor = np.linalg.cholesky(gram + 1e-10 * np.diag(gram).mean() * np.eye(len(gram)))
    explained = factor[-targets.shape[1] :] ** 2
    from_column_on = np.cumsum(explained[:, ::-1], axis=1)[:, ::-1]
    return from_column_on[:, 1 : 2 + design.shape[1]]


def _ridge(design: Floats, targets: Floats) -> Floats:
    """Ridge regression of centred columns, with the penalty λ that generalised cross-validation prefers.

    It minimises S / (n − 1.4 Σ d / (d + λ))², for the residual sum of squares S and the eigenvalues d of X'X.
    The factor 1.4 makes up for the plain criterion's known bias toward too small a penalty.
    """
    targets = targets - targets.mean(axis=0)
    eigenvalues, directions = np.linalg.eigh(design.T @ design)
    eigenvalues = np.maximum(eigenvalues, 0)
    projections = directions.T @ (design.T @ targets)

    def weights(penalty: float) -> Floats:
        return np.asarray(directions @ (projections / (eigenvalues + penalty)[:, None]))

    def criterion(penalty: float) -> float:
        freedom = max(len(design) - 1.4 * np.sum(eigenvalues / (eigenvalues + penalty)), 1)
        return float(np.sum((targets - design @ weights(penalty)) ** 2) / freedom**2)

    return weights(min(10.0 ** np.arange(-8, 4), key=criterion))
