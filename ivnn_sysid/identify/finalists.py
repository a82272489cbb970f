"""Weigh the process models and the candidates that finished the race, and join them in an ensemble."""

from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from ..data.arrays import Flags, Floats, Ints
from ..data.experiments import Experiments
from ..numerics.statistics import correlation_time
from ..systems.ensemble import Ensemble, PosteriorEnsemble
from ..systems.recursion import Mixture, Recursion
from .candidates import ON_CHANGES
from .extrapolation import StepProbe
from .feedback import correlated_with_reference
from .process.family import ProcessModels
from .race import Candidate, Race, criterion
from .reasons import reasons_for
from .settling import SEEN_TO_SETTLE, settled_weights
from .stacking import stack

TRIMMED = 0.25  # the share of the weight that the centre's mean leaves out in each tail
FEW_SWINGS = 8  # independent values of an output


class Weights(NamedTuple):
    """For one output: the weights in the centre of its process models and of the `others`, heaviest first.

    `plant_share` is the process models' share of the plausible plants. It is larger, since only they show
    what the log leaves open. `reasons` tell the user how the weights came about.
    """

    processes: float
    others: dict[Candidate, float]
    plant_share: float
    reasons: tuple[str, ...]


@dataclass(frozen=True)
class Finalists:
    """All that may get weight: the `candidates` that finished the race, and each output's process models."""

    race: Race
    candidates: list[Candidate]
    processes: dict[int, ProcessModels]

    def weights(self) -> list[Weights]:
        """Of each output, as the race stands."""
        return [self._weights(output) for output in range(self.race.n_outputs)]

    def _weights(self, output: int) -> Weights:
        """In every array over the candidates here, the process models come first."""
        race = self.race
        finishers = race.finishers(self.candidates, output)
        rows = np.concatenate([np.flatnonzero(race.blocks == fold) for fold in race.folds])
        errors = np.column_stack([self._process_errors(output, rows), *finishers.values()])
        if race.loop.instruments is not None:
            with np.errstate(all="ignore"):
                biased = correlated_with_reference(errors.T, race.loop.instruments[rows])
            if not biased.all():
                errors[:, biased] = np.inf
        stationary = self._stationary(errors, rows, output)
        inflations = self._inflations(output, list(finishers))
        favour = self._shortness(output) if output in self.processes else 0.0
        stacked, plant_share = stack(stationary, favour, inflations)
        losses, _ = criterion(errors.T, race.blocks[rows], race.loop.matters)
        integrators = np.array([False, *(kind in ON_CHANGES for _, kind in finishers)])
        final = self._settled(output, list(finishers), integrators, stacked, losses, plant_share)
        process_weight, *others = final
        kept = [(candidate, weight) for candidate, weight in zip(finishers, others, strict=True) if weight]
        heaviest_first = dict(sorted(kept, key=lambda pair: -pair[1]))
        reasons = reasons_for(
            stationary,
            one_step=race.loop.matters,
            by_changes=stationary is not errors,
            favour=favour,
            inflations=inflations,
            stacked=stacked,
            final=final,
            integrators=integrators,
        )
        return Weights(process_weight, heaviest_first, plant_share if process_weight else 0.0, reasons)

    def _stationary(self, errors: Floats, rows: Ints, output: int) -> Floats:
        """If the plant does not settle, a free run's errors are a random walk, and only their steps count."""
        if self.race.loop.matters or output not in self.processes:
            return errors
        if self.processes[output].relative_length >= SEEN_TO_SETTLE:
            return errors
        experiments = np.searchsorted(self.race.fitters[output][0].data.edges, rows, "right")
        return steps_within_runs(errors, experiments, self.race.blocks[rows])

    def _settled(
        self,
        output: int,
        finishers: list[Candidate],
        integrators: Flags,
        weights: Floats,
        losses: Floats,
        plant_share: float,
    ) -> Floats:
        lengths = [self.processes[output].relative_length if output in self.processes else 0.0]
        linear = [False]
        for group, kind in finishers:
            trials = list(self.race.trials[group, kind].values())
            lengths.append(float(np.median([trial.relative_length for trial in trials])))
            linear.append(trials[0].fit.structure.is_linear)
        return settled_weights(
            weights,
            losses,
            np.array(lengths),
            np.array(linear),
            integrators,
            self.race.loop.matters,
            plant_share,
        )

    def _inflations(self, output: int, finishers: list[Candidate]) -> Floats | float:
        """The share by which each candidate's square error is raised for an implausible step response."""
        if output not in self.processes:
            return 0.0
        probe = StepProbe.of(self.race.fitters[-1][0].data, output)
        recursions = [[trial.recursion for trial in self.race.trials[c].values()] for c in finishers]
        return np.r_[0, probe.inflations(self.processes[output], recursions)]

    def _shortness(self, output: int) -> float:
        """How far the centre favours the process models, from 0 to 1. A heuristic:

            shortness = 1 / (1 + (n / FEW_SWINGS)⁴)

        n is the output's measurements over its correlation time. If the output hardly ever swung, held-out
        errors cannot tell a right gain from a wrong one.
        """
        Y = self.race.fitters[output][0].data.Y
        swings = np.count_nonzero(~np.isnan(Y)) / correlation_time(Y - np.nanmean(Y))
        return float(1 / (1 + (swings / FEW_SWINGS) ** 4))

    def _process_errors(self, output: int, rows: Ints) -> Floats:
        """Standardised as the race's are."""
        if output not in self.processes:
            return np.full(len(rows), np.inf)
        errors = self.processes[output].median_errors(self.race.loop.matters)
        return np.asarray(errors[rows] / self.race.fitters[output][0].whole.scale[-1])

    def ensemble(self, data: Experiments, by_output: list[Weights]) -> Ensemble:
        """Every member has all the outputs. There are three sorts, each with one member for each fold.

        1. Typical process models.
        2. Models of single outputs, where member k joins each output's k-th heaviest.
        3. The state spaces that the outputs share.
        """
        race = self.race
        p = race.n_outputs
        process_weights = [weights.processes for weights in by_output]
        others = [weights.others for weights in by_output]
        processes = {o: self.processes[o] for o in range(p) if process_weights[o]}
        members = []
        kind_weights = []

        if processes:
            kind_weights.append(process_weights)
            for fold in race.folds:
                members.append(_joined({o: own.draws[own.typical[fold]] for o, own in processes.items()}, p))

        own_candidates = [[(group, kind) for group, kind in kept if group < p] for kept in others]
        for of_one_rank in zip_longest(*own_candidates):
            kind_weights.append([kept.get(c, 0.0) for kept, c in zip(others, of_one_rank, strict=True)])
            trials = {o: race.trials[c] for o, c in enumerate(of_one_rank) if c is not None}
            for fold in race.folds:
                members.append(_joined({o: own[fold].recursion for o, own in trials.items()}, p))

        shared_candidates = [(group, kind) for kept in others for group, kind in kept if group == p]
        for candidate in dict.fromkeys(shared_candidates):
            kind_weights.append([kept.get(candidate, 0.0) for kept in others])
            for fold in race.folds:
                members.append(Mixture.of(race.trials[candidate][fold].recursion))

        common = tuple(members), np.array(kind_weights), race.blocks, *data.output_range
        reasons = tuple(weights.reasons for weights in by_output)
        if not processes:
            return Ensemble(*common, trimmed=TRIMMED, reasons=reasons)
        leader = processes[int(np.argmax(process_weights))]
        draws = [
            _joined({o: own.draws[k] for o, own in processes.items()}, p) for k in range(len(leader.draws))
        ]
        drift = np.zeros(p)
        for o, own in processes.items():
            drift[o] = own.drift * process_weights[o] * self._shortness(o)
        return PosteriorEnsemble(
            *common,
            trimmed=TRIMMED,
            reasons=reasons,
            draws=tuple(draws),
            share=np.array([weights.plant_share for weights in by_output]),
            inputs_before=leader.inputs_before,
            at_rest=leader.at_rest,
            drift=drift,
        )


def steps_within_runs(errors: Floats, experiments: Ints, blocks: Ints) -> Floats:
    """The changes of the `errors` (rows, candidates) between measured rows; all inf where a run diverged.

    Each experiment and each block has a run of its own, and the jump from one to the next is no step.
    """
    known = ~np.isnan(errors).any(axis=1)
    same_run = (np.diff(experiments[known]) == 0) & (np.diff(blocks[known]) == 0)
    with np.errstate(invalid="ignore"):
        steps = np.diff(errors[known], axis=0)[same_run]
    return np.where(np.isinf(errors).any(axis=0), np.inf, steps)


def _joined(recursions: dict[int, Recursion], n_outputs: int) -> Mixture:
    """From one recursion for each of some outputs."""
    parts = tuple(recursion.for_outputs(np.array([output])) for output, recursion in recursions.items())
    return Mixture(parts, (1.0,) * len(parts), n_outputs)
