"""The criterion by which candidates go on in the race."""

from collections.abc import Sequence

import numpy as np

from ..data.arrays import Floats, Ints
from ..numerics.statistics import correlation_time

LUCK = 0.3  # what a model with e times the weights gains by chance on one independent error


def criterion(
    errors: Floats, blocks: Ints, sizes: Sequence[float] | Floats, one_step: bool
) -> tuple[Floats, float]:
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
