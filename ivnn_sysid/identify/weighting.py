"""Weights for candidate models, from their held-out errors."""

import numpy as np

from ..data.arrays import Floats, Ints
from ..numerics.statistics import correlation_time
from ..systems.structure import Structure

MOST_KEPT = 6
LEAST_WEIGHT = 0.03
STACKING_ROUNDS = 12
SHARPNESS = 8  # a candidate's own weight falls with this power of its error
HANDICAP = 0.15
NOT_RULED_OUT = 0.4  # in the logarithm of the error
BLOCK_POWER = 0.1


def weigh(
    errors: Floats, blocks: Ints, structures: list[Structure], spans: Floats, integrator: int | None
) -> Floats:
    """One weight for each row of `errors`, whose candidate sees `spans` of its response times in a run.
    Row `integrator` is the exact integrator.

    Half go by each candidate's own error, and half by stacking, which favours errors that cancel.
    """
    sound = np.flatnonzero(~np.isinf(errors).any(axis=1))
    known = ~np.isnan(errors[sound]).any(axis=0)
    errors, blocks = errors[sound][:, known], blocks[known]
    slowness = correlation_time(errors[np.argmin(np.abs(errors).mean(axis=1))])
    # Slow errors are few and say little, so their changes over a shorter time count as well.
    step = int(np.clip(slowness // 4, 1, len(blocks) // 20 + 1))
    changes = (errors[:, step:] - errors[:, :-step])[:, blocks[step:] == blocks[:-step]]
    views = [errors] + [changes] * bool(changes.size)
    parts = [blocks, blocks[step:][blocks[step:] == blocks[:-step]]][: len(views)]
    starts = [np.flatnonzero(np.diff(part, prepend=-1)) for part in parts]
    losses = _loss(views, starts)
    spans = spans[sound]
    handicap = _handicap([structures[index] for index in sound], losses, spans)
    alone = np.exp(-SHARPNESS * (losses + handicap - np.min(losses + handicap)))
    picks = np.zeros(len(errors))
    for turn in range(1, STACKING_ROUNDS + 1):
        picks[np.argmin(_loss([picks @ view + view for view in views], starts) + handicap / turn)] += 1
    mixed = alone / alone.sum() + picks / STACKING_ROUNDS
    # If most say that the plant forgets quickly, one that integrates only takes away its steady state.
    if mixed[spans > 8].sum() > mixed.sum() / 2:
        mixed[spans < 2] = 0
    # A record cannot tell a very slow leak from none, but away from the trained level they part widely.
    short_run = _loss(views[-1:], starts[-1:])
    rival = (sound == integrator) & (short_run < short_run.min() + NOT_RULED_OUT)
    if mixed[spans < 4].sum() > mixed.sum() / 2:
        mixed[rival] = np.maximum(mixed[rival], mixed.sum() / 2)
    mixed[np.argsort(-mixed, kind="stable")[MOST_KEPT:]] = 0
    mixed[mixed < LEAST_WEIGHT * mixed.sum()] = 0
    weights = np.zeros(len(structures))
    weights[sound] = mixed / mixed.sum()
    return weights


def _loss(views: list[Floats], starts: list[Ints]) -> Floats:
    """The logarithm of the error, with the blocks joined by nearly a geometric mean. The centre takes the
    median over folds, so a candidate that goes astray in one of them is not as bad as its mean error."""
    by_block = [
        np.add.reduceat(np.abs(view), first, axis=1) for view, first in zip(views, starts, strict=True)
    ]
    floored = [sums + 0.05 * sums.mean(axis=1).min() + 1e-300 for sums in by_block]  # a flat block is no feat
    return np.mean([np.log(np.mean(sums**BLOCK_POWER, axis=1)) for sums in floored], axis=0) / BLOCK_POWER


def _handicap(structures: list[Structure], losses: Floats, spans: Floats) -> Floats:
    """In runs only a few time constants long, a flexible model often wins by luck."""
    best_linear = np.argmin(np.where([structure.is_linear for structure in structures], losses, np.inf))
    shortness = 1 / max(float(spans[best_linear]) / 6, 1)
    return HANDICAP * shortness**2 * np.log([structure.n_weights for structure in structures])
