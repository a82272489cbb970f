"""Systems that run side by side: their centre, their spread, and the rows that each has not seen.

Ensemble               the automatic choice: several kinds of model, each fitted once for each fold
├─ PosteriorEnsemble   the same, where the first kind is drawn from a posterior
└─ RefittedModel       a model that the user named, with a copy for each fold
   └─ KeptModel        the same, for a model that came fitted
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np

from ..data.arrays import Floats, Ints
from ..data.blocks import NO_BLOCK, typical_length, warmup_length
from ..data.experiments import Experiments, fill_gaps
from ..numerics.symbols import symbols
from .protocol import System, steps_of
from .recursion import Mixture
from .robust import medians, trimmed_means, typical_distances

RUNAWAY = 10  # output ranges from the data: a copy that goes there in training is left out
DIVERGED = 1e6  # output ranges from the data: a prediction that goes there is refused
OVERFLOW = 1e60  # the same for an unstable plant


@dataclass(frozen=True)
class Ensemble:
    """One member for each kind of model and each fold, kind by kind. Fold b has not seen the rows of block b.

    The centre is the weighted mean over the kinds of the median over the folds, since a single fit sometimes
    fails. So may a whole kind, and the share `trimmed` of the weight is left out at each end.
    `middle` and `extent` describe each output's trained range, and `reasons` why it got its weights.
    """

    members: tuple[System, ...]
    weights: Annotated[Floats, "kinds, outputs"]
    blocks: Annotated[Ints, "rows"]
    middle: Annotated[Floats, "outputs"]
    extent: Annotated[Floats, "outputs"]
    notes: tuple[str, ...] = ()
    trimmed: float = 0.0
    reasons: tuple[tuple[str, ...], ...] = ()

    @staticmethod
    def side_by_side(systems: tuple[System, ...], data: Experiments) -> "Ensemble":
        """To start and run `systems` in one call."""
        weights = np.ones((1, data.Y.shape[1]))
        return Ensemble(systems, weights, np.zeros(len(data), np.int64), *data.output_range)

    @property
    def n_outputs(self) -> int:
        return len(self.middle)

    @property
    def folds(self) -> int:
        return len(self.members) // max(len(self.weights), 1)

    @property
    def systems(self) -> tuple[System, ...]:
        """All that run. The members are the last of them."""
        return self.members

    def reasons_for(self, output: int) -> tuple[str, ...]:
        """Only the automatic choice has any."""
        return self.reasons[output] if output < len(self.reasons) else ()

    def mapped(self, function: Callable[[System], System]) -> Self:
        """With `function` of each system in its place."""
        return replace(self, members=tuple(map(function, self.members)))

    @cached_property
    def probabilities(self) -> Floats:
        """Each member's share (members, outputs) of the plausible plants: in proportion to √weight.

        That is more even than the weights: a kind that is too poor for the centre on these data may be the
        one that is right on others.
        """
        shares = np.repeat(np.sqrt(self.weights), self.folds, axis=0)
        return np.asarray(shares / shares.sum(axis=0))

    @cached_property
    def memory(self) -> int:
        return max(system.memory for system in self.systems)

    @cached_property
    def copies_start(self) -> bool:
        return any(system.copies_start for system in self.systems)

    @cached_property
    def _parts(self) -> list[tuple[System, int]]:
        """Systems, each with the number of `systems` that it runs."""
        mixtures = [system for system in self.systems if isinstance(system, Mixture)]
        if len(mixtures) == len(self.systems):
            return [(Mixture.side_by_side(mixtures, self.n_outputs), len(mixtures))]
        return [(system, 1) for system in self.systems]

    def with_earlier_inputs(self, data: Experiments) -> Experiments:
        """The training `data`, with each experiment's first inputs those that likely came before it."""
        return data

    def in_sample(self) -> Self:
        """The same, with the centre standing for itself on every row, as on rows that came later."""
        return replace(self, blocks=np.where(self.blocks == NO_BLOCK, NO_BLOCK, self.blocks + self.folds))

    def start(self, U: Floats, Y: Floats) -> tuple[Floats, Floats]:
        """As `System.start`, with outputs shaped (runs, time, systems, outputs)."""
        return self._joined([part.start(U, np.tile(Y, count)) for part, count in self._parts])

    def start_early(self, U: Floats, Y: Floats) -> tuple[Floats, Floats]:
        """As `start`, but copied outputs are taken from the first rows, so that the rest show errors."""
        first = max(self.memory, 1)
        if not self.copies_start or U.shape[1] <= first:
            return self.start(U, Y)
        early, states = self.start(U[:, :first].copy(), fill_gaps(Y, self.middle)[:, :first])
        later, states = self.run(states, U[:, first:].copy())
        return np.concatenate([early, later], axis=1), states

    def run(self, states: Floats, U: Floats) -> tuple[Floats, Floats]:
        """As `System.run`, with outputs shaped (runs, time, systems, outputs). Symbols give one step."""
        if U.dtype.hasobject:
            outputs, after = steps_of(self.systems, symbols(states[0]), symbols(U[0, 0]))
            return np.stack(outputs)[None, None], after[None]
        results = []
        first = 0
        for part, _ in self._parts:
            results.append(part.run(states[:, first : first + part.n_states], U))
            first += part.n_states
        return self._joined(results)

    def _joined(self, results: list[tuple[Floats, Floats]]) -> tuple[Floats, Floats]:
        if len(results) == 1:
            outputs, states = results[0]
        else:
            outputs, states = (np.concatenate(arrays, axis=-1) for arrays in zip(*results, strict=True))
        shape = (*outputs.shape[:2], len(self.systems), self.n_outputs)
        return np.ascontiguousarray(outputs).reshape(shape), states

    def center(self, outputs: Floats) -> Floats:
        """From outputs shaped (..., systems, outputs)."""
        return self._members_center(outputs)

    def _members_center(self, outputs: Floats) -> Floats:
        rows = np.ascontiguousarray(outputs).reshape(-1, *outputs.shape[-2:])
        kinds = medians(rows, len(self.weights), self.folds)
        return trimmed_means(kinds, self.weights, self.trimmed).reshape(*outputs.shape[:-2], self.n_outputs)

    def scatter_center(self, outputs: Floats, center: Floats) -> Floats:
        """What the members scatter round."""
        return center

    def spread(self, outputs: Floats, center: Floats, resolution: Floats) -> Floats:
        """The members' `typical_distances` (time, outputs) from the `scatter_center`."""
        if not self.members:
            return np.zeros(center.shape)
        around = np.ascontiguousarray(self.scatter_center(outputs, center))
        return typical_distances(outputs, around, self.probabilities, self.middle, self.extent, resolution)

    def unseen(self, outputs: Floats) -> Floats:
        """Predictions (time, folds + 1, outputs): one that has not seen each block, and the centre."""
        center = self.center(outputs)
        members = outputs[:, len(self.systems) - len(self.members) :]
        # A member that diverges is a large error, never a missing one.
        bounded = np.abs(members - self.middle) < DIVERGED * self.extent
        members = np.where(bounded, members, self.middle + 2 * self.extent)
        by_kind = members.reshape(len(outputs), len(self.weights), self.folds, self.n_outputs)
        return np.concatenate([self._fold_centers(by_kind, center), center[:, None]], axis=1)

    def _fold_centers(self, by_kind: Floats, center: Floats) -> Floats:
        """From (time, kinds, folds, outputs) to (time, folds, outputs)."""
        rows = by_kind.transpose(0, 2, 1, 3).reshape(len(by_kind) * self.folds, *self.weights.shape)
        means = trimmed_means(rows.copy(), self.weights, self.trimmed)
        return means.reshape(len(by_kind), self.folds, self.n_outputs)

    def held_out(self, outputs: Floats, rows: Ints) -> Floats:
        """For training `rows`, the prediction that has not seen each; NaN for a row in no block."""
        blocks = self.blocks[rows]
        chosen = self.unseen(outputs)[np.arange(len(rows)), np.minimum(blocks, self.folds)]
        return np.where(blocks[:, None] == NO_BLOCK, np.nan, chosen)

    def refuse_divergence(self, center: Floats, first_row: int, unstable: bool = False) -> None:
        """A plant that is known to be `unstable` may go as far as its band can be computed."""
        if center.dtype.hasobject:  # An export cannot raise an error, and gives NaN.
            return
        bounded = np.abs(center - self.middle) < (OVERFLOW if unstable else DIVERGED) * self.extent
        if not bounded.all():
            raise ValueError(
                f"The run diverged at step {first_row + int(np.argmin(bounded.all(axis=-1)))}: the model is "
                "unstable for these inputs or from this start. Keep to the trained range, or use "
                "another model."
            )


@dataclass(frozen=True, kw_only=True)
class PosteriorEnsemble(Ensemble):
    """The first kind's members are typical of the `draws` from a posterior, and have seen every block.

    In a design, all the draws make up each output's `share` of the plausible plants. `inputs_before` are the
    likely inputs before each training experiment, which may begin with a step, and `at_rest` says whether
    the plant had likely settled under them. `drift` is the variance that slow disturbances may give each
    output in a later run.
    """

    draws: tuple[System, ...]
    share: Annotated[Floats, "outputs"]
    inputs_before: Annotated[Floats, "experiments, inputs"]
    at_rest: bool
    drift: Annotated[Floats, "outputs"]

    def mapped(self, function: Callable[[System], System]) -> Self:
        return replace(super().mapped(function), draws=tuple(map(function, self.draws)))

    def with_earlier_inputs(self, data: Experiments) -> Experiments:
        return data.begun_at(self.inputs_before)

    def _fold_centers(self, by_kind: Floats, center: Floats) -> Floats:
        """No draw has missed a block, and their scatter is in the spread. So each fold gets their median."""
        by_kind[:, 0] = np.median(by_kind[:, 0], axis=1, keepdims=True)
        return super()._fold_centers(by_kind, center)


@dataclass(frozen=True, kw_only=True)
class RefittedModel(Ensemble):
    """The `nominal` model is the centre. The members, if there are any, are its copies."""

    nominal: System

    @staticmethod
    def alone(system: System, data: Experiments) -> "RefittedModel":
        weights = np.empty((0, data.Y.shape[1]))
        return RefittedModel((), weights, np.zeros(len(data), np.int64), *data.output_range, nominal=system)

    @property
    def systems(self) -> tuple[System, ...]:
        return self.nominal, *self.members

    def mapped(self, function: Callable[[System], System]) -> Self:
        return replace(super().mapped(function), nominal=function(self.nominal))

    def center(self, outputs: Floats) -> Floats:
        return outputs[..., 0, :]

    def kept(self, optimism: Floats) -> "KeptModel":
        common = self.members, self.weights, self.blocks, self.middle, self.extent, self.notes
        return KeptModel(*common, nominal=self.nominal, optimism=optimism)


@dataclass(frozen=True, kw_only=True)
class KeptModel(RefittedModel):
    """The `nominal` model came fitted, and may be unlike its copies. So it is judged by its own errors.

    Fold b's prediction is the model's, plus `optimism[b]` times the departure of copy b from the others.
    """

    optimism: Annotated[Floats, "folds, outputs"]

    def scatter_center(self, outputs: Floats, center: Floats) -> Floats:
        """The model's bias is no disagreement among its copies, unless most of them have run away."""
        if not self.members:
            return center
        copies = self._members_center(outputs)
        return np.where(np.abs(copies - center) < 2 * self.extent, copies, center)

    def _fold_centers(self, by_kind: Floats, center: Floats) -> Floats:
        copies = super()._fold_centers(by_kind, center)
        if not self.members:
            return copies
        return center[:, None] + self.optimism * departures(copies)


def departures(copies: Floats) -> Floats:
    """For runs (time, copies, outputs), how far each lies from the median of the others."""
    others = [np.median(np.delete(copies, k, axis=1), axis=1) for k in range(copies.shape[1])]
    return copies - np.stack(others, axis=1)


def warmup_for(model: System | Ensemble, data: Experiments) -> int:
    """A start that is estimated need not wait for a dead time that takes much of the log."""
    memory = model.memory if model.copies_start else min(model.memory, typical_length(data) // 4)
    return warmup_length(data, memory)


def free_run_errors(system: System, data: Experiments) -> Floats:
    """Errors of a run through each experiment, from its first outputs: NaN there, and inf after a runaway."""
    ensemble = RefittedModel.alone(system, data)
    warmup = warmup_for(system, data)
    errors = np.full(data.Y.shape, np.nan)
    for span in data.spans:
        U, Y = data.U[None, span], data.Y[None, span]
        if U.shape[1] > warmup:
            _, states = ensemble.start_early(U[:, :warmup], Y[:, :warmup])
            outputs, _ = system.run(states, U[:, warmup:])
            bounded = np.abs(outputs - ensemble.middle) < RUNAWAY * ensemble.extent
            # A runaway keeps its side, or the median of several runs would jump there.
            runaway = np.copysign(np.inf, outputs - ensemble.middle)
            errors[span][warmup:] = (Y[:, warmup:] - np.where(bounded, outputs, runaway))[0]
    return errors
