"""The plausible plants: systems that run side by side, and the rows that each has not seen."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..data.arrays import Floats, Ints
from ..data.blocks import NO_BLOCK, typical_length, warmup_length
from ..data.experiments import Experiments, fill_gaps
from ..numerics.compiling import compiled
from .protocol import System
from .recursion import Mixture

RUNAWAY = 10  # output ranges from the data: a copy that goes there in training is left out
DIVERGED = 1e6  # output ranges from the data: a prediction that goes there is refused
OVERFLOW = 1e60
AS_MEAN_DISTANCE = 4 / 3  # for a normal scatter, the mean distance over its power mean of order 1/4


@dataclass(frozen=True)
class PosteriorDraws:
    """Draws from a posterior, which make up each output's `share` of the plausible plants in a design.

    `inputs_before` are the likely inputs before each training experiment, which may begin with a step.
    `at_rest` says whether the plant had likely settled under them. `drift` is the variance that slow
    disturbances may give each output in a later run.
    """

    systems: tuple[System, ...]
    share: Floats
    inputs_before: Floats
    at_rest: bool
    drift: Floats


@dataclass(frozen=True)
class Ensemble:
    """One member for each kind of model and each fold, kind by kind. Fold b has not seen block b.

    The centre is the `nominal` model if there is one. Otherwise it is the sum over kinds of `weights`
    (kinds, outputs) times the median over folds, since a single fit sometimes goes astray. So may a whole
    kind, and the share `trimmed` of the weight is left out at each end of that sum. A nominal model that came
    fitted has `optimism`: for each fold and output, the share of that copy's optimism that applies to it.
    `middle` and `extent` describe each output's trained range.

    With a `posterior`, the first kind's members are typical draws from it, and have seen every block.
    """

    members: tuple[System, ...]
    weights: Floats
    blocks: Ints
    middle: Floats
    extent: Floats
    nominal: System | None = None
    optimism: Floats | None = None
    notes: tuple[str, ...] = ()
    trimmed: float = 0.0
    posterior: PosteriorDraws | None = None

    @classmethod
    def alone(cls, system: System, data: Experiments) -> "Ensemble":
        return cls(
            (), np.empty((0, data.Y.shape[1])), np.zeros(len(data), np.int64), *data.output_range, system
        )

    @classmethod
    def side_by_side(cls, systems: tuple[System, ...], data: Experiments) -> "Ensemble":
        """To start and run `systems` in one call."""
        return cls(systems, np.ones((1, data.Y.shape[1])), np.zeros(len(data), np.int64), *data.output_range)

    @property
    def n_outputs(self) -> int:
        return len(self.middle)

    @property
    def folds(self) -> int:
        return len(self.members) // max(len(self.weights), 1)

    @property
    def kept(self) -> bool:
        return self.optimism is not None

    @cached_property
    def systems(self) -> tuple[System, ...]:
        """All that run: the nominal model, and then the members."""
        return self.members if self.nominal is None else (self.nominal, *self.members)

    @cached_property
    def probabilities(self) -> Floats:
        """Each member's share (members, outputs) of the plausible plants.

        They are more even than the weights: a kind that is too poor for the centre on these data may be the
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
        return data if self.posterior is None else data.begun_at(self.posterior.inputs_before)

    def in_sample(self) -> "Ensemble":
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
        """As `System.run`, with outputs shaped (runs, time, systems, outputs)."""
        results, first = [], 0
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
        return outputs[..., 0, :] if self.nominal is not None else self._members_center(outputs)

    def _members_center(self, outputs: Floats) -> Floats:
        rows = np.ascontiguousarray(outputs).reshape(-1, *outputs.shape[-2:])
        kinds = _medians(rows, len(self.weights), self.folds)
        return _trimmed_sums(kinds, self.weights, self.trimmed).reshape(*outputs.shape[:-2], self.n_outputs)

    def scatter_center(self, outputs: Floats, center: Floats) -> Floats:
        """What the members scatter round.

        A kept model's bias is no disagreement among its copies, unless most of them have run away.
        """
        if not (self.kept and self.members):
            return center
        copies = self._members_center(outputs)
        return np.where(np.abs(copies - center) < 2 * self.extent, copies, center)

    def spread(self, outputs: Floats, center: Floats, resolution: Floats) -> Floats:
        """The members' typical distance (time, outputs) from the `scatter_center`.

        For the members' distances d and probabilities π, and each output's `resolution` r,

            spread = 4/3 · max((Σ π (d² + r²)^(1/8))⁴ − r, 0)

        Distances well below r are alike, so a member that crosses the others makes no cusp.
        """
        if not self.members:
            return np.zeros(center.shape)
        scatter_center = np.ascontiguousarray(self.scatter_center(outputs, center))
        return _typical_distances(
            outputs, scatter_center, self.probabilities, self.middle, self.extent, resolution
        )

    def unseen(self, outputs: Floats) -> Floats:
        """Predictions (time, folds + 1, outputs): b owes nothing to block b, and the last is the centre.

        For a kept model that is its own output, plus what not having seen the block does to a copy.
        """
        center, folds = self.center(outputs), self.folds
        members = outputs[:, len(self.systems) - len(self.members) :]
        # A member that diverges is a large error, never a missing one.
        members = np.where(
            np.abs(members - self.middle) < DIVERGED * self.extent, members, self.middle + 2 * self.extent
        )
        by_kind = members.reshape(len(outputs), len(self.weights), folds, self.n_outputs)
        if self.posterior is not None:  # No draw has missed a block, and their scatter is in the spread.
            by_kind[:, 0] = np.median(by_kind[:, 0], axis=1, keepdims=True)
        kinds = by_kind.transpose(0, 2, 1, 3).reshape(len(outputs) * folds, *self.weights.shape).copy()
        by_fold = _trimmed_sums(kinds, self.weights, self.trimmed).reshape(
            len(outputs), folds, self.n_outputs
        )
        if self.optimism is not None and folds:
            by_fold = center[:, None] + self.optimism * departures(by_fold)
        return np.concatenate([by_fold, center[:, None]], axis=1)

    def held_out(self, outputs: Floats, rows: Ints) -> Floats:
        """For training `rows`, the prediction that has not seen each; NaN for a row in no block."""
        blocks = self.blocks[rows]
        chosen = self.unseen(outputs)[np.arange(len(rows)), np.minimum(blocks, self.folds)]
        return np.where(blocks[:, None] == NO_BLOCK, np.nan, chosen)

    def refuse_divergence(self, center: Floats, first_row: int, unstable: bool = False) -> None:
        """A plant that is known to be `unstable` may go as far as its band can be computed."""
        sound = np.abs(center - self.middle) < (OVERFLOW if unstable else DIVERGED) * self.extent
        if not sound.all():
            raise ValueError(
                f"The run diverged at step {first_row + int(np.argmin(sound.all(axis=-1)))}: the model is "
                "unstable for these inputs or from this start. Keep to the trained range, or use "
                "another model."
            )


def departures(copies: Floats) -> Floats:
    """For runs (time, copies, outputs), how far each lies from the median of the others."""
    others = [np.median(np.delete(copies, k, axis=1), axis=1) for k in range(copies.shape[1])]
    return copies - np.stack(others, axis=1)


def warmup_for(model: System | Ensemble, data: Experiments) -> int:
    """A start that is estimated need not wait for a dead time that takes much of the log."""
    patient = model.memory if model.copies_start else min(model.memory, typical_length(data) // 4)
    return warmup_length(data, patient)


def free_run_errors(system: System, data: Experiments) -> Floats:
    """Errors of a run through each experiment, from its first outputs: NaN there, and inf after a runaway."""
    ensemble, warmup = Ensemble.alone(system, data), warmup_for(system, data)
    errors = np.full(data.Y.shape, np.nan)
    for span in data.spans:
        U, Y = data.U[None, span], data.Y[None, span]
        if U.shape[1] > warmup:
            outputs = system.run(ensemble.start_early(U[:, :warmup], Y[:, :warmup])[1], U[:, warmup:])[0]
            sound = np.abs(outputs - ensemble.middle) < RUNAWAY * ensemble.extent
            errors[span][warmup:] = (Y[:, warmup:] - np.where(sound, outputs, np.inf))[0]
    return errors


@compiled
def _medians(outputs: Floats, kinds: int, folds: int) -> Floats:
    """Over the folds of each kind that have not diverged. Whole rows are sorted at once, with no branch."""
    length, systems, p = outputs.shape
    medians, first = np.empty((length, kinds, p)), systems - kinds * folds
    ranked, counts = np.empty((folds, length)), np.empty(length, np.int64)
    for o in range(p):
        for kind in range(kinds):
            for t in range(length):
                counts[t] = 0
                for k in range(folds):
                    value = outputs[t, first + kind * folds + k, o]
                    ranked[k, t] = value if np.isfinite(value) else np.inf
                    counts[t] += np.isfinite(value)
            for last in range(folds - 1, 0, -1):
                for k in range(last):
                    for t in range(length):
                        a, b = ranked[k, t], ranked[k + 1, t]
                        ranked[k, t], ranked[k + 1, t] = (a if a < b else b), (b if a < b else a)
            for t in range(length):
                count = counts[t]
                medians[t, kind, o] = (
                    0.5 * (ranked[(count - 1) // 2, t] + ranked[count // 2, t]) if count else np.nan
                )
    return medians


@compiled
def _trimmed_sums(values: Floats, weights: Floats, trimmed: float) -> Floats:
    length, kinds, p = values.shape
    sums = np.zeros((length, p))
    for t in range(length):
        for o in range(p):
            for k in range(kinds):
                share, below = weights[k, o], 0.0
                if trimmed:
                    for other in range(kinds):
                        lower = values[t, other, o] < values[t, k, o]
                        tied = values[t, other, o] == values[t, k, o] and other < k
                        below += weights[other, o] if lower or tied else 0.0
                    share = (min(below + share, 1 - trimmed) - max(below, trimmed)) / (1 - 2 * trimmed)
                if share > 0:
                    sums[t, o] += share * values[t, k, o]
    return sums


@compiled
def _typical_distances(
    outputs: Floats,
    scatter_center: Floats,
    probabilities: Floats,
    middle: Floats,
    extent: Floats,
    resolution: Floats,
) -> Floats:
    """A power mean of low order, which heeds many members that disagree more than a few that run away.

    One that diverges counts as two ranges away, or twice as far as the others are from the data.
    """
    length, systems, p = outputs.shape
    spread, first = np.empty((length, p)), systems - len(probabilities)
    for t in range(length):
        for o in range(p):
            farthest, total = 2 * max(extent[o], abs(scatter_center[t, o] - middle[o])), 0.0
            for k in range(len(probabilities)):
                distance = abs(outputs[t, first + k, o] - scatter_center[t, o])
                square = (distance if distance < farthest else farthest) ** 2 + resolution[o] ** 2
                total += probabilities[k, o] * np.sqrt(np.sqrt(np.sqrt(square)))
            spread[t, o] = AS_MEAN_DISTANCE * max(total**4 - resolution[o], 0.0)
    return spread
