"""The one criterion by which candidates are judged, and the weights that follow from it."""

from collections.abc import Sequence

import numpy as np

from ..data.arrays import Flags, Floats, Ints
from ..numerics.statistics import correlation_time

LUCK = 0.3  # what a model with e times the weights gains by chance on one independent error
SHARPNESS = 2  # a candidate's weight falls with this power of its error, as for independent forecasts
ONE_STEP_SHARPNESS = 64  # most of a one-step error is noise, which all candidates share
MOST_KEPT = 5
LEAST_WEIGHT = 1e-3
PLAINLY_SETTLES, DRIFTS = 4, 2  # response times in an experiment
# An unstable model must lower the error by a tenth, and win by odds of 100 to 1. Both are logarithms.
CLEARLY_UNSTABLE, UNSTABLE_ODDS = 0.1, 4.6
FEWEST_INNOVATIONS = 12  # what the errors of a free run are taken to be worth against those odds
DRIFTING_ODDS = 0.05  # in a free run, a mode that drifts can fit any slow disturbance
NOT_RULED_OUT = 0.4  # in the logarithm of the error's changes


def criterion(errors: Floats, blocks: Ints, sizes: Sequence[float], one_step: bool) -> tuple[Floats, float]:
    """The logarithm of each candidate's held-out error, plus what its `sizes` weights may gain by luck.

    Row k of `errors` is candidate k's, and inf if it diverged. The result has a row for the errors and one
    for their changes, to be averaged. Also returns how many independent errors the best candidate has.

    Blocks are joined by their geometric mean: the centre takes the median over folds, so a candidate that
    goes astray in one of them is not as bad as its mean error.
    """
    sound, losses = ~np.isinf(errors).any(axis=1), np.full((2, len(errors)), np.inf)
    known = ~np.isnan(errors[sound]).any(axis=0)
    if not (sound.any() and known.any()):
        return np.where(sound, 0.0, losses), 1.0
    errors, blocks = errors[sound][:, known], blocks[known]
    slowness = correlation_time(errors[np.argmin(np.abs(errors).mean(axis=1))])
    views, independent = [(errors, blocks)], len(blocks) / slowness
    # A free run's slow errors are few and say little, so their changes over a shorter time count as well.
    step = int(np.clip(slowness // 4, 1, len(blocks) // 20 + 1))
    within = blocks[step:] == blocks[:-step]
    if within.any() and not one_step:
        views.append(((errors[:, step:] - errors[:, :-step])[:, within], blocks[step:][within]))
    losses[:, sound] = [_log_size(*view) for view in views]
    return losses + LUCK * np.log(sizes) / np.sqrt(independent), independent


def _log_size(errors: Floats, blocks: Ints) -> Floats:
    sums = np.add.reduceat(np.abs(errors), np.flatnonzero(np.diff(blocks, prepend=-1)), axis=1)
    sums += 0.05 * sums.mean(axis=1).min() + 1e-300  # a flat block is no feat
    return np.asarray(np.log(sums).mean(axis=1))


def weigh(
    losses: Floats, spans: Floats, radii: Floats, linear: Flags, integrator: Flags, innovations: float
) -> Floats:
    """Weights from the `criterion`, for candidates that see `spans` of their response times in an experiment.

    The centre is a weighted sum, so in the long run it is its least stable part, however light. So whether
    the plant explodes, integrates or settles is decided first, and the weights are shared within that answer.
    `innovations` counts the independent errors if they are those of one step, and is otherwise 0.
    """
    loss, unstable, one_step = losses.mean(axis=0), radii > 1, innovations > 0
    gain = loss[~unstable].min() - loss[unstable].min(initial=np.inf)
    clearly = gain > max(CLEARLY_UNSTABLE, 2 * UNSTABLE_ODDS / max(innovations, FEWEST_INNOVATIONS))
    loss[unstable != clearly] = np.inf
    weights = np.exp((ONE_STEP_SHARPNESS if one_step else SHARPNESS) * (loss.min() - loss))
    if weights[spans > PLAINLY_SETTLES].sum() > (0.5 if one_step else DRIFTING_ODDS) * weights.sum():
        weights[spans < DRIFTS] = 0
    elif not (one_step or weights[unstable].any()) and spans[linear][np.argmin(loss[linear])] < DRIFTS:
        # On a random walk, a slow leak always fits the level better than none. Only the changes can tell.
        rival = integrator & (losses[1] < losses[1].min() + NOT_RULED_OUT)
        weights[rival] = np.maximum(weights[rival], weights[~rival].sum())
    weights[np.argsort(-weights, kind="stable")[MOST_KEPT:]] = 0
    weights[weights < LEAST_WEIGHT * weights.sum()] = 0
    return np.asarray(weights / weights.sum())
