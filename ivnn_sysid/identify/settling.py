"""Keep a centre from drifting where the plant settles, and from settling where it may integrate.

The centre is a weighted sum, so in the long run it is its least stable part. Held-out errors cannot judge
that, since it shows only far from the trained level or long after the log's length.
"""

import numpy as np

from ..data.arrays import Flags, Floats

# A model's relative length is that of a typical experiment over the model's response time.
PLAINLY_SETTLES = 4  # the relative length above which a candidate settles
DRIFTS = 2  # that below which it drifts
SEEN_TO_SETTLE = 1  # that above which the process models settle
# The weight that the settling candidates need to rule out those that drift. It is small in a free run, where
# a mode that drifts can fit any slow disturbance.
ENOUGH_IN_FREE_RUN, ENOUGH_IN_ONE_STEP = 0.05, 0.5
NOT_RULED_OUT = 0.4  # how far a candidate may trail the best, in the logarithm of the errors' changes


def settled_weights(
    stacked: Floats,
    losses: Floats,
    relative_lengths: Floats,
    linear: Flags,
    integrator: Flags,
    one_step: bool,
    plant_share: float,
) -> Floats:
    """The candidates' `stacked` weights after one of two rules. Both are heuristics.

    If enough weight is on candidates that settle, those that drift get none. Otherwise, if neither the best
    linear candidate nor the process models settle, the exact integrators get at least half. A candidate that
    is far behind the best has no say in either: stacking may give it weight just because its errors differ.

    The first candidate is the process models, with a relative length of 0 if there are none. `losses` are
    from `race.criterion`: a row for the errors, and one for their changes.

    Neither rule may leave out process models whose `plant_share` is over half. It is then for their posterior
    to say whether the plant settles, or a servo would be tuned as a lag.
    """
    weights = stacked.copy()
    # On a random walk, a slow pole always fits the level better than an integrator. The changes can tell.
    change_losses = losses[1]
    in_the_running = change_losses < change_losses.min() + NOT_RULED_OUT
    settling_weight = weights[in_the_running & (relative_lengths > PLAINLY_SETTLES)].sum()
    best_linear = np.argmin(np.where(linear, losses.mean(axis=0), np.inf))
    may_integrate = relative_lengths[best_linear] < DRIFTS and relative_lengths[0] < SEEN_TO_SETTLE
    if settling_weight > (ENOUGH_IN_ONE_STEP if one_step else ENOUGH_IN_FREE_RUN):
        weights[relative_lengths < DRIFTS] = 0
    elif may_integrate and not one_step:
        plausible = integrator & in_the_running
        shortfall = max(weights[~plausible].sum() - weights[plausible].sum(), 0)
        weights[plausible] += shortfall / max(plausible.sum(), 1)
    if plant_share > 0.5 and weights[0] == 0:
        return stacked
    return np.asarray(weights / weights.sum())
