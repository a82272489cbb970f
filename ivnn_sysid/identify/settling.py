"""Keep a centre from drifting where the plant settles, and from settling where it may integrate.

The centre is a weighted sum, so in the long run it is its least stable part. Held-out errors cannot judge
that, since it shows only far from the trained level or long after the log's length.
"""

import numpy as np

from ..data.arrays import Flags, Floats

PLAINLY_SETTLES, DRIFTS = 4, 2  # response times in an experiment
SEEN_TO_SETTLE = 1  # dominant time constants of the process models in an experiment
DRIFTING_ODDS = 0.05  # in a free run, a mode that drifts can fit any slow disturbance
NOT_RULED_OUT = 0.4  # in the logarithm of the errors' changes


def settled_weights(
    weights: Floats, losses: Floats, spans: Floats, linear: Flags, integrator: Flags, one_step: bool
) -> Floats:
    """For candidates that see `spans` of their response times in an experiment. The first is the process
    models', with 0 if there are none.

    `losses` are their `criterion`: a row for the errors, and one for their changes.
    """
    weights = weights.copy()
    best = np.argmin(np.where(linear, losses.mean(axis=0), np.inf))
    if weights[spans > PLAINLY_SETTLES].sum() > (0.5 if one_step else DRIFTING_ODDS):
        weights[spans < DRIFTS] = 0
    elif not one_step and spans[best] < DRIFTS and spans[0] < SEEN_TO_SETTLE:
        # On a random walk, a slow leak always fits the level better than none. Only the changes can tell.
        rival = integrator & (losses[1] < losses[1].min() + NOT_RULED_OUT)
        weights[rival] += max(weights[~rival].sum() - weights[rival].sum(), 0) / max(rival.sum(), 1)
    return np.asarray(weights / weights.sum())
