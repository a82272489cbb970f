"""Fit copies of a model with each block held out, so that every row has an error that was not trained on."""

from dataclasses import replace

import numpy as np

from ..data.arrays import Flags, Floats, Ints
from ..data.blocks import NO_BLOCK, assign_blocks
from ..data.experiments import Experiments
from ..numerics.parallel import Workers
from ..systems.ensemble import Ensemble, RefittedModel, departures, free_run_errors
from ..systems.protocol import System, Trainable

CHECK_BLOCKS = 5  # of a fit with no copies; the band's scale is still cross-validated on them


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
    masks = [blocks == block for block in range(folds)]
    if fitted is None:
        masks.append(np.zeros(len(data), dtype=bool))
    fits = pool.map(_fit_and_run, [(model, data, mask, seed) for mask in masks])
    center = fits.pop()[0] if fitted is None else fitted
    copies, errors = zip(*fits, strict=True)
    failed = _diverged_folds(errors)
    sound = [block for block in range(folds) if block not in failed]

    fate = "are left out" if fitted is None else "have the model's own errors"
    notes = (f"{len(failed)} of {folds} copies diverged; their blocks {fate}.",) if failed else ()
    # The blocks are numbered anew. One whose number is past the last copy's is judged by the centre.
    labels = np.full(folds + 1, NO_BLOCK)
    judged = sound if fitted is None else sound + failed
    labels[judged] = np.arange(len(judged))
    middle, extent = data.output_range
    ensemble = RefittedModel(
        members=tuple(copies[block] for block in sound),
        weights=np.ones((1, data.Y.shape[1])),
        blocks=labels[blocks],
        middle=middle,
        extent=extent,
        notes=notes,
        nominal=center,
    )
    if fitted is None:
        return ensemble
    copy_errors = np.stack([errors[block] for block in sound], axis=1)
    return ensemble.kept(optimism_shares(free_run_errors(fitted, data), copy_errors, ensemble.blocks))


def _diverged_folds(errors: tuple[Floats, ...]) -> list[int]:
    """The folds whose free run diverged, by their `errors`. At least two, and half of all, must be left."""
    folds = len(errors)
    failed = [fold for fold in range(folds) if np.isinf(errors[fold]).any()]
    if folds - len(failed) < max(2, folds / 2):
        row = min(int(np.argmax(np.isinf(errors[fold]).any(axis=1))) for fold in failed)
        raise ValueError(
            f"The free run diverged for {len(failed)} of {folds} refitted copies of the model, first "
            f"at step {row} of the training data, so its errors on new data cannot be judged. Use fewer "
            "lags or terms, or leave the choice to IntervalPredictor()."
        )
    return failed


def optimism_shares(own: Floats, copies: Floats, blocks: Ints) -> Floats:
    """How much of each copy's optimism applies to a model that came fitted, as (copies, outputs).

    `own` (rows, outputs) and `copies` (rows, copies, outputs) are errors in free run. A copy's optimism is
    its departure from the other copies, on the block that it has not seen. The share is a heuristic:

        share = cap · clip(2 (H − O) / (H − T), 0, 1)

    - The cap scales a copy down to the median copy's departure. One that departs by more has failed in a way
      of its own, which says nothing of the model in hand.
    - H and T are the mean squares of the copies' errors with and without their optimism, and O is that of the
      model's own. If O is near H, the data are new to the model or it does not overfit, and the optimism
      would be counted twice.
    """
    rows = [blocks == fold for fold in range(copies.shape[1])]

    def mean_squares(errors: Floats) -> Floats:
        """Of copy b's `errors` on block b; masked for an output with no measurement there."""
        squares = np.ma.masked_invalid(errors**2)
        return np.ma.vstack([squares[block, b].mean(axis=0) for b, block in enumerate(rows)])

    optimism = departures(copies)
    size = mean_squares(optimism)
    cap = np.sqrt(np.minimum(np.ma.median(size, axis=0) / (size + 1e-300), 1)).filled(1.0)

    in_sample = copies - optimism
    held_out_square = mean_squares(in_sample + cap * optimism).mean(axis=0)
    in_sample_square = mean_squares(in_sample).mean(axis=0)
    own_square = mean_squares(np.broadcast_to(own[:, None], copies.shape)).mean(axis=0)
    overfit = np.maximum(held_out_square - in_sample_square, 1e-300)
    lacking = (held_out_square - own_square).clip(-overfit, overfit)
    return cap * np.ma.filled(np.clip(2 * lacking / overfit, 0, 1), 1.0)
