"""Race the candidates over the folds, so that the work goes to those that may win."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..data.arrays import Floats, Ints
from ..numerics.parallel import Workers
from .effort import Effort
from .feedback import Loop
from .trials import Bench, Kind, Trial
from .weighting import criterion

MARGIN = 0.2  # in the logarithm of the error, by which a candidate may trail in the race
DOUBT = 2.0  # and so much more over the root of the independent errors behind the comparison
ASTRAY = 1.4  # times the error of the second best fold

Entrant = tuple[int, Kind]  # a group of outputs, and a kind of model for them


def _attempts(
    bench: Bench, kinds: Sequence[Kind] | None, earlier: Trial | None
) -> tuple[Bench, dict[Kind, Trial]]:
    """With no `kinds`, search the state spaces. The bench comes back with the fits that others grow from."""
    if kinds is None:
        return bench, bench.search()
    trials = {kind: bench.attempt(kind, earlier) for kind in kinds}
    return bench, {kind: trial for kind, trial in trials.items() if trial is not None}


@dataclass
class Race:
    """`benches[group][fold]`: group o is output o alone, and the last is all outputs together."""

    pool: Workers
    blocks: Ints
    effort: Effort
    loop: Loop
    benches: list[list[Bench]]
    trials: dict[Entrant, dict[int, Trial]] = field(default_factory=dict)

    @property
    def n_outputs(self) -> int:
        return len(self.benches) - 1

    def _map(self, tasks: list[tuple[int, int, list[Kind] | None, Trial | None]]) -> None:
        results = self.pool.map(
            _attempts, [(self.benches[g][b], *rest) for g, b, *rest in tasks], compiled=True
        )
        for (g, b, _, _), (self.benches[g][b], trials) in zip(tasks, results, strict=True):
            for kind, trial in trials.items():
                self.trials.setdefault((g, kind), {})[b] = trial

    def run_together(self, entrants: list[Entrant]) -> None:
        """On every fold. The candidates on one bench share their fits."""
        groups = {g: [kind for group, kind in entrants if group == g] for g, _ in entrants}
        self._map([(g, b, kinds, None) for b in range(len(self.benches[0])) for g, kinds in groups.items()])

    def run(self, entrants: list[Entrant], fold: int) -> None:
        """The largest come last in the list, and start first."""
        self._map([(g, fold, [kind], self._earlier((g, kind), fold)) for g, kind in entrants[::-1]])

    def _heat(self, entrant: Entrant) -> Trial:
        return next(iter(self.trials[entrant].values()))

    def _earlier(self, entrant: Entrant, fold: int) -> Trial | None:
        """What a network may go on from: its own fold, or if the data pin it down, the first heat.

        Otherwise it begins anew, since it would remember the rows that this fold holds out.
        """
        heat = self._heat(entrant)
        return heat if heat.pinned else self.trials[entrant].get(fold) if heat.fit.structure.hidden else None

    def scout(self, entrants: list[Entrant], fold: int, state_spaces: bool) -> list[Entrant]:
        """Run the first heat, and return the state spaces that were tried in it."""
        search = [(self.n_outputs, fold, None, None)] * state_spaces
        self._map([*search, *((g, fold, [kind], None) for g, kind in entrants[::-1])])
        return [entrant for entrant in self.trials if entrant[0] == self.n_outputs]

    def least_error(self, output: int, fold: int) -> float:
        return min(trials[fold].trained[0] for (g, _), trials in self.trials.items() if g == output)

    def _field(self, entrants: list[Entrant], output: int, folds: Sequence[int]) -> list[Entrant]:
        """Those that have the output, and have run these folds."""
        mine = (entrant for entrant in entrants if entrant[0] in (output, self.n_outputs))
        return [entrant for entrant in mine if self.trials[entrant].keys() >= set(folds)]

    def _column(self, entrant: Entrant, output: int) -> int:
        return output if entrant[0] == self.n_outputs else 0

    def _errors(self, entrants: list[Entrant], output: int, folds: Sequence[int]) -> Floats:
        return np.array([
            np.concatenate([self.trials[entrant][b].errors[:, self._column(entrant, output)] for b in folds])
            for entrant in entrants
        ])  # fmt: skip

    def _losses(self, entrants: list[Entrant], output: int, folds: Sequence[int]) -> tuple[Floats, float]:
        errors = self._errors(entrants, output, folds)
        blocks = np.concatenate([self.blocks[self.blocks == b] for b in folds])
        shapes = [self._heat(entrant).fit.structure for entrant in entrants]
        return criterion(errors, blocks, [s.n_weights / s.n_outputs for s in shapes], self.loop.leaks)

    def survivors(self, entrants: list[Entrant], linear: list[Entrant], heats: list[int]) -> list[Entrant]:
        """Those that come near the best for some output, on a heat or in training, as far as the work allows.

        A heat's block may lie where no other does. Then only the training error says what a model can do.
        """
        kept: set[Entrant] = set()
        for output in range(self.n_outputs):
            rivals = self._field([*linear, *entrants], output, heats)
            losses, independent = zip(*(self._losses(rivals, output, [b]) for b in heats), strict=True)
            trained = [[self.trials[e][b].trained[self._column(e, output)] for e in rivals] for b in heats]
            views = np.nan_to_num(
                [*np.mean(losses, axis=1), np.log(np.mean(trained, axis=0) + 1e-300)], nan=1e3, posinf=1e3
            )
            behind = views - views.min(axis=1, keepdims=True)
            near = behind.min(axis=0) < MARGIN + DOUBT / np.sqrt(sum(independent))
            ranked = [rivals[k] for k in np.argsort(behind.mean(axis=0), kind="stable") if near[k]]
            ranked = [entrant for entrant in ranked if entrant not in linear]
            left = self.effort.work
            for rank, entrant in enumerate(ranked):
                if self._heat(entrant).work <= left or rank < self.effort.finalists:
                    kept.add(entrant)
                    left -= self._heat(entrant).work * (rank >= self.effort.finalists)
        return [entrant for entrant in entrants if entrant in kept]

    def finish(self, entrants: list[Entrant], first: int) -> None:
        """Run the other folds on all their rows, after each output's leader has had the work it repays."""
        scouts = self.benches
        self.benches = [[bench.for_finals() for bench in folds] for folds in scouts]
        leaders = []
        for output in range(self.n_outputs):
            rivals = self._field(list(self.trials), output, [first])
            leader = rivals[int(np.argmin(self._losses(rivals, output, [first])[0].mean(axis=0)))]
            if leader in entrants and leader not in leaders and self._heat(leader).pinned:
                leaders.append(leader)
        tasks = [(self.benches[g][first], self._heat((g, kind))) for g, kind in leaders]
        for leader, trial in zip(leaders, self.pool.map(Bench.refine, tasks, compiled=True), strict=True):
            self.trials[leader] = {first: trial}
        self._map([
            (g, b, [kind], self._earlier((g, kind), b))
            for g, kind in entrants[::-1]
            for b, bench in enumerate(self.benches[g])
            if b not in self.trials[g, kind] or (bench is not scouts[g][b] and (g, kind) not in leaders)
        ])  # fmt: skip

    def retry(self, kept: list[Entrant], attempt: int) -> bool:
        """Start again each fold of a kept network that has done much worse on its own rows than the rest.

        Returns whether any fold was replaced.
        """
        tasks, replaced = [], False
        for g, kind in (e for e in kept if self._heat(e).fit.structure.hidden):
            sizes = {b: trial.rerun for b, trial in self.trials[g, kind].items()}
            tasks += [
                (g, b, kind) for b, size in sizes.items() if not size <= ASTRAY * sorted(sizes.values())[1]
            ]
        benches = [replace(bench := self.benches[g][b], seed=(*bench.seed, attempt)) for g, b, _ in tasks]
        results = self.pool.map(
            Bench.attempt,
            [(bench, task[2]) for bench, task in zip(benches, tasks, strict=True)],
            compiled=True,
        )
        for (g, b, kind), trial in zip(tasks, results, strict=True):
            if trial is not None and trial.rerun < self.trials[g, kind][b].rerun:
                self.trials[g, kind][b] = trial
                replaced = True
        return replaced

    def finishers(self, entrants: list[Entrant], output: int) -> dict[Entrant, Floats]:
        """The held-out errors of each candidate that has run every fold for this output, block by block."""
        folds = range(len(self.benches[0]))
        rivals = self._field(entrants, output, folds)
        return dict(zip(rivals, self._errors(rivals, output, folds), strict=True))
