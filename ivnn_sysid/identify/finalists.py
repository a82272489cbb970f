"""Weigh the process models and the candidates that finished the race, and join them in an ensemble."""

from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from ..data.arrays import Floats, Ints
from ..data.experiments import Experiments
from ..numerics.statistics import correlation_time
from ..systems.ensemble import Ensemble, PosteriorEnsemble
from ..systems.recursion import Mixture, Recursion
from .candidates import RECIPES
from .extrapolation import StepProbe
from .feedback import refuted
from .process.family import ProcessModels
from .race import Candidate, Race, criterion
from .settling import SEEN_TO_SETTLE, settled_weights
from .stacking import stack

TRIMMED = 0.25  # of the kinds' weight, at each end
FEW_SWINGS = 8


class Weights(NamedTuple):
    """For one output: the weights in the centre of its process models and of the `others`, heaviest first.

    `drawn` is the process models' share of the plausible plants. It is larger, since only they show what the
    log leaves open.
    """

    processes: float
    others: dict[Candidate, float]
    drawn: float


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
        race = self.race
        finishers = self.race.finishers(self.candidates, output)
        rows = np.concatenate([np.flatnonzero(race.blocks == b) for b in race.folds])
        errors = np.column_stack([self._process_errors(output, rows), *finishers.values()])
        if race.loop.instruments is not None:
            with np.errstate(all="ignore"):
                biased = refuted(errors.T, race.loop.instruments[rows])
            errors[:, biased & ~biased.all()] = np.inf
        weights, drawn = stack(
            self._stationary(errors, output), self._favour(output), self._doubts(output, list(finishers))
        )
        trials = [race.trials[candidate].values() for candidate in finishers]
        spans = [float(np.median([trial.spans for trial in folds])) for folds in trials]
        spans = [self.processes[output].spans if output in self.processes else 0.0, *spans]
        linear = [False, *(next(iter(folds)).fit.structure.is_linear for folds in trials)]
        integrator = [False, *(kind in RECIPES and RECIPES[kind].integrates for _, kind in finishers)]
        losses = criterion(errors.T, race.blocks[rows], np.ones(len(weights)), race.loop.matters)[0]
        settled = settled_weights(
            weights, losses, np.array(spans), np.array(linear), np.array(integrator), race.loop.matters
        )
        # Where the process models win, it is for their posterior to say whether the plant settles.
        own, *others = weights if drawn > 0.5 and not settled[0] else settled
        kept = [(candidate, weight) for candidate, weight in zip(finishers, others, strict=True) if weight]
        return Weights(own, dict(sorted(kept, key=lambda pair: -pair[1])), drawn * bool(own))

    def _stationary(self, errors: Floats, output: int) -> Floats:
        """If the plant does not settle, a free run's errors are a random walk, and only their steps count."""
        if self.race.loop.matters or output not in self.processes:
            return errors
        if self.processes[output].spans >= SEEN_TO_SETTLE:
            return errors
        with np.errstate(invalid="ignore"):
            steps = np.diff(errors[~np.isnan(errors).any(axis=1)], axis=0)
        return np.where(np.isinf(errors).any(axis=0), np.inf, steps)

    def _doubts(self, output: int, finishers: list[Candidate]) -> Floats | float:
        if output not in self.processes:
            return 0.0
        probe = StepProbe.of(self.race.fitters[-1][0].data, output)
        recursions = [[trial.recursion for trial in self.race.trials[e].values()] for e in finishers]
        return np.r_[0, probe.doubts(self.processes[output], recursions)]

    def _favour(self, output: int) -> float:
        """From 0 to 1, as held-out errors lose the power to tell a right gain from a wrong one.

        They have none if the output hardly ever swung. And one step ahead, where they are mostly noise, they
        hardly tell a plant that a loop holds up from one that settles.
        """
        if output not in self.processes:
            return 0.0
        held_by_loop = self.race.loop.matters and self.processes[output].spans <= 0
        return 1.0 if held_by_loop else self._brevity(output)

    def _brevity(self, output: int) -> float:
        """Near 1 if the output hardly ever swung, and near 0 if it often did."""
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
        """The kinds of member are the process models, each output's own of one rank, and shared models."""
        race, p = self.race, self.race.n_outputs
        folds = race.folds
        shares, weights, drawn = zip(*by_output, strict=True)
        members, rows = [], []
        used = {o: self.processes[o] for o in range(p) if shares[o]}
        if used:
            rows.append(list(shares))
            members += [_joined({o: own.draws[own.typical[b]] for o, own in used.items()}, p) for b in folds]
        for rank in zip_longest(*([candidate for candidate in kept if candidate[0] < p] for kept in weights)):
            rows.append([kept.get(candidate, 0.0) for kept, candidate in zip(weights, rank, strict=True)])
            members += [_joined({e[0]: race.trials[e][b].recursion for e in rank if e}, p) for b in folds]
        for candidate in dict.fromkeys(
            candidate for kept in weights for candidate in kept if candidate[0] == p
        ):
            rows.append([kept.get(candidate, 0.0) for kept in weights])
            members += [Mixture.of(race.trials[candidate][b].recursion) for b in folds]
        common = tuple(members), np.array(rows), race.blocks, *data.output_range
        if not used:
            return Ensemble(*common, trimmed=TRIMMED)
        leader = used[int(np.argmax(shares))]
        draws = (_joined({o: own.draws[k] for o, own in used.items()}, p) for k in range(len(leader.draws)))
        drift = [used[o].drift * shares[o] * self._brevity(o) if o in used else 0.0 for o in range(p)]
        return PosteriorEnsemble(
            *common,
            trimmed=TRIMMED,
            draws=tuple(draws),
            share=np.array(drawn),
            inputs_before=leader.inputs_before,
            at_rest=leader.at_rest,
            drift=np.array(drift),
        )


def _joined(recursions: dict[int, Recursion], n_outputs: int) -> Mixture:
    """From one recursion for each of some outputs."""
    parts = tuple(recursion.for_outputs(np.array([output])) for output, recursion in recursions.items())
    return Mixture(parts, (1.0,) * len(parts), n_outputs)
