"""What has changed in a plant: an offset, its gain, or the noise. By generalised likelihood ratios."""

from typing import Literal

import numpy as np

from ..data.arrays import Floats
from ..numerics.kalman import StateSpace

Change = Literal["noise", "offset", "gain", "unknown"]
CHANGES: tuple[Change, ...] = ("noise", "offset", "gain")  # with 0, 1 and 2 regressors

RECENT_ROWS = 512
FEWEST_ROWS = 16  # since the change: fewer cannot tell an offset from a wild sample
EVIDENCE = 12.0  # in deviance, that each regressor must earn
MORE_NOISE = 1.5  # times the variance


def diagnose(process: StateSpace, errors: Floats, center: Floats) -> Change:
    """From the recent `errors` of a free run, NaN where missing, and its `center`.

    From some onset on, the errors are the `process`, plus nothing, a constant, or a straight line in the
    centre. Each is whitened by the Kalman filter and fitted by least squares. With n rows since the onset,
    and their mean square r that is left, the least of these deviances wins:

        Σ (innovations before the onset)² + n (log max(r, 1) + min(r, 1)) + EVIDENCE · regressors
    """
    known = ~np.isnan(errors)
    if known.sum() < FEWEST_ROWS:
        return "unknown"
    first = np.argmax(known)
    errors, center, known = errors[first:], center[first:], known[first:]
    ages = np.arange(len(errors))
    # A jump is where the errors change most. A drift has no one onset, and any near its start serves.
    jump = 1 + np.argmax(np.abs(np.diff(errors[known])))
    onsets = np.unique(np.r_[np.linspace(0, known.sum() - 1, 17).astype(int), jump])
    since = ages[:, None] >= ages[known][onsets]
    series = np.column_stack([errors, since, since * (center - center.mean())[:, None]])
    predicted, variances = process.filter(process.prior(series.shape[1]), series, known, ages)
    whitened = ((series - predicted) / np.sqrt(variances)[:, None])[known]
    innovations, offsets, gains = np.split(whitened, [1, 1 + len(onsets)], axis=1)

    fits = []
    for onset, offset, gain in zip(onsets, offsets.T, gains.T, strict=True):
        before, after = np.split(innovations[:, 0], [onset])
        for count, change in enumerate(CHANGES):
            regressors = np.column_stack([offset, gain])[onset:, :count]
            left = np.mean((after - regressors @ np.linalg.lstsq(regressors, after)[0]) ** 2)
            deviance = before @ before + len(after) * (np.log(max(left, 1)) + min(left, 1)) + EVIDENCE * count
            shown = len(after) >= FEWEST_ROWS and (count > 0 or left > MORE_NOISE)
            fits.append((deviance, change if shown else "unknown"))
    return min(fits)[1]
