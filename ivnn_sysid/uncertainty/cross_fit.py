"""Fit copies of a model with each block held out, so that every row has an error that was not trained on."""

from dataclasses import replace

import numpy as np

from ..data.arrays import Flags, Floats, Ints
from ..data.blocks import NO_BLOCK, assign_blocks
from ..data.experiments import Experiments
from ..numerics.parallel import Workers
from ..systems.ensemble import Ensemble, RefittedModel, departures, free_run_errors
from ..systems.protocol import System, Trainable

CHECK_BLOCKS = 5  # of a fit with no copies; they serve to judge the band's scale


def _fit_and_run(model: Trainable, data: Experiments, held_out: Flags, seed: int) -> tuple[System, Floats]:
    system = model.identify(data.masked(held_out), seed)
    return system, free_run_errors(system, data)


def without_copies(center: System, data: Experiments, kept: bool) -> Ensemble:
    """Judge the model by its own errors."""
    ensemble = replace(RefittedModel.alone(center, data), blocks=assign_blocks(data, CHECK_BLOCKS))
    return ensemble.kept(np.zeros((0, data.Y.shape[1]))) if kept else ensemble


def cross_fit(
    model: Trainable, fitted: System | None, data: Experiments, folds: int, seed: int, pool: Workers
) -> Ensemble:
    """Cross-fit `model`. The centre is `fitted` if given, and otherwise a fit to all the data."""
    blocks = assign_blocks(data, folds)
    p = data.Y.shape[1]
    masks = [blocks == block for block in range(folds)]
    if fitted is None:
        masks.append(np.zeros(len(data), dtype=bool))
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
    failed = [block for block in range(folds) if block not in sound]
    fate = "are left out" if fitted is None else "have the model's own errors"
    notes = [f"{len(failed)} of {folds} copies diverged; their blocks {fate}."] if failed else []
    # A block whose number is past the last copy's is judged by the centre.
    labels = np.full(folds + 1, NO_BLOCK)
    judged = sound if fitted is None else sound + failed
    labels[judged] = np.arange(len(judged))
    members = tuple(fits[block][0] for block in sound)
    ensemble = RefittedModel(
        members, np.ones((1, p)), labels[blocks], *data.output_range, tuple(notes), nominal=center
    )
    if fitted is None:
        return ensemble
    copies = np.stack([fits[block][1] for block in sound], axis=1)
    return ensemble.kept(optimism_shares(free_run_errors(fitted, data), copies, ensemble.blocks))


def optimism_shares(own: Floats, copies: Floats, blocks: Ints) -> Floats:
    """How much of each copy's optimism applies to a model that came fitted, as (copies, outputs).

    `own` (rows, outputs) and `copies` (rows, copies, outputs) are errors in free run. A copy's optimism is
    its departure from the other copies, on the block that it has not seen. Two things lessen it:

    - A copy that departs by more than the median copy does has failed in a way of its own, which says nothing
      of the model in hand. It is scaled down to that median.
    - If the model's own errors are nearly as large as the copies' held-out ones, the data are new to it, or
      it has learnt nothing by heart, and the optimism would be counted twice.
    """
    rows = [blocks == fold for fold in range(copies.shape[1])]

    def mean_squares(errors: Floats) -> Floats:
        """Of copy b's `errors` on block b; masked for an output with no measurement there."""
        squares = np.ma.masked_invalid(errors**2)
        return np.ma.vstack([squares[block, b].mean(axis=0) for b, block in enumerate(rows)])

    optimism = departures(copies)
    size = mean_squares(optimism)
    capped = np.sqrt(np.minimum(np.ma.median(size, axis=0) / (size + 1e-300), 1)).filled(1.0)
    trained = copies - optimism
    held_out = mean_squares(trained + capped * optimism).mean(axis=0)
    gap = np.maximum(held_out - mean_squares(trained).mean(axis=0), 1e-300)
    unexplained = held_out - mean_squares(np.broadcast_to(own[:, None], copies.shape)).mean(axis=0)
    return capped * np.ma.filled(np.clip(2 * unexplained.clip(-gap, gap) / gap, 0, 1), 1.0)
