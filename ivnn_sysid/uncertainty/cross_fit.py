"""Fit copies of a model with each block held out, so that every row has an error that was not trained on."""

from dataclasses import replace

import numpy as np

from ..data.arrays import Flags, Floats, Ints
from ..data.blocks import NO_BLOCK, assign_blocks
from ..data.experiments import Experiments
from ..numerics.parallel import Workers
from ..systems.ensemble import Ensemble, free_run_errors
from ..systems.protocol import System, Trainable

CHECK_BLOCKS = 5  # of a fit with no copies; they serve to judge the band's scale


def _fit_and_run(model: Trainable, data: Experiments, held_out: Flags, seed: int) -> tuple[System, Floats]:
    system = model.identify(data.masked(held_out), seed)
    return system, free_run_errors(system, data)


def without_copies(center: System, data: Experiments, kept: bool) -> Ensemble:
    """Judge the model by its own errors."""
    optimism = np.zeros(data.Y.shape[1]) if kept else None
    return replace(Ensemble.alone(center, data), blocks=assign_blocks(data, CHECK_BLOCKS), optimism=optimism)


def cross_fit(
    model: Trainable, fitted: System | None, data: Experiments, folds: int, seed: int, pool: Workers
) -> Ensemble:
    """Cross-fit `model`. The centre is `fitted` if given, and otherwise a fit to all the data."""
    blocks, p = assign_blocks(data, folds), data.Y.shape[1]
    masks = [blocks == block for block in range(folds)] + [np.zeros(len(data), dtype=bool)] * (fitted is None)
    fits = pool.map(_fit_and_run, [(model, data, mask, seed) for mask in masks])
    center = fits.pop()[0] if fitted is None else fitted
    sound = [block for block, (_, errors) in enumerate(fits) if not np.isinf(errors).any()]
    if len(sound) < max(2, folds / 2):
        row = min(
            int(np.argmax(np.isinf(errors).any(axis=1))) for _, errors in fits if np.isinf(errors).any()
        )
        raise ValueError(
            f"The free run diverged for {folds - len(sound)} of {folds} refitted copies of the model, first "
            f"at step {row} of the training data, so its errors on new data cannot be judged. Use fewer "
            "lags or terms, or leave the choice to IntervalPredictor()."
        )
    notes = [f"{folds - len(sound)} of {folds} copies diverged; their blocks are left out."] * (
        len(sound) < folds
    )
    blocks = np.array([*(sound.index(b) if b in sound else NO_BLOCK for b in range(folds)), NO_BLOCK])[blocks]
    members, optimism = tuple(fits[block][0] for block in sound), None
    if fitted is not None:
        optimism = _optimism_share(
            free_run_errors(fitted, data), np.array([fits[b][1] for b in sound]), blocks
        )
    return Ensemble(members, np.ones((1, p)), blocks, *data.output_range, center, optimism, tuple(notes))


def _optimism_share(own: Floats, copies: Floats, blocks: Ints) -> Floats:
    """How much of the copies' optimism applies to a model that came fitted, for each output.

    All of it, unless the model's own errors are nearly as large as the copies' held-out ones. Then the
    data are new to it, or it has learnt nothing by heart, and the optimism would be counted twice.
    """
    rows = np.flatnonzero(blocks != NO_BLOCK)
    squares = copies[:, rows] ** 2
    held_out = np.nanmean(squares[blocks[rows], np.arange(len(rows))], axis=0)
    trained = (np.nanmean(squares.sum(axis=0), axis=0) - held_out) / (len(copies) - 1)
    gap = np.maximum(held_out - trained, 1e-300)
    return np.clip(2 * (held_out - np.nanmean(own[rows] ** 2, axis=0)).clip(-gap, gap) / gap, 0, 1)
