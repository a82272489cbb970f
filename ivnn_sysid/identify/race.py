"""Race the candidates over the cross-validation folds, so that the work goes to those that may win.

As in successive halving, a costly candidate is screened on one fold and then on a second, and only those that
stay near the best are fitted on the rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ..data.arrays import Floats, Ints
from ..numerics.parallel import Workers
from ..numerics.statistics import correlation_time
from .effort import Effort
from .feedback import Loop
from .trials import FoldFitter, Kind, Trial

MARGIN = 0.2  # in the logarithm of the error, by which a candidate may trail in the race
CHANCE_MARGIN = 2.0  # and so much more over the root of the independent errors behind the comparison
POOR_FOLD = 1.4  # times the error of the second best fold: such a fit has ended in a poor local minimum
INFINITE_LOSS = 1e3  # stands for the logarithm of an infinite error

Candidate = tuple[int, Kind]  # a group of outputs, and a kind of model for them


class _Task(NamedTuple):
    """Fit some `kinds` on one fold, perhaps on from an `earlier` trial. With none, search state spaces."""

    group: int
    fold: int
    kinds: list[Kind] | None
    earlier: Trial | None = None


def _carry_out(fitter: FoldFitter, task: _Task) -> tuple[FoldFitter, dict[Kind, Trial]]:
    """The fitter comes back from its worker, since it keeps the fits that later ones grow from."""
    if task.kinds is None:
        return fitter, fitter.search()
    trials = {kind: fitter.attempt(kind, task.earlier) for kind in task.kinds}
    return fitter, {kind: trial for kind, trial in trials.items() if trial is not None}


@dataclass
class Race:
    """`fitters[group][fold]`: group o is output o alone, and the last is all outputs together.

    `blocks` gives the fold that holds each row out, and `trials[candidate][fold]` are the results so far.
    """

    pool: Workers
    blocks: Ints
    effort: Effort
    loop: Loop
    fitters: list[list[FoldFitter]]
    trials: dict[Candidate, dict[int, Trial]] = field(default_factory=dict)

    @property
    def n_outputs(self) -> int:
        return len(self.fitters) - 1

    @property
    def folds(self) -> range:
        return range(len(self.fitters[0]))

    def run_on_every_fold(self, candidates: list[Candidate]) -> None:
        """The candidates of one group and fold make one task, since they share their fits."""
        kinds: dict[int, list[Kind]] = {}
        for group, kind in candidates:
            kinds.setdefault(group, []).append(kind)
        self._run([_Task(group, fold, own) for fold in self.folds for group, own in kinds.items()])

    def screen(self, candidates: list[Candidate], fold: int, state_spaces: bool) -> list[Candidate]:
        """Run the first fold, and return the state spaces that were tried on it."""
        tasks = [_Task(self.n_outputs, fold, None)] if state_spaces else []
        self._run(tasks + [_Task(group, fold, [kind]) for group, kind in _largest_first(candidates)])
        return [(group, kind) for group, kind in self.trials if group == self.n_outputs]

    def run(self, candidates: list[Candidate], fold: int) -> None:
        """A further fold, after `screen`."""
        self._run([self._next_task(candidate, fold) for candidate in _largest_first(candidates)])

    def least_error(self, output: int, fold: int) -> float:
        """In training, among the output's own candidates."""
        own = [trials[fold] for (group, _), trials in self.trials.items() if group == output]
        return min(trial.training_error[0] for trial in own)

    def survivors(
        self, candidates: list[Candidate], linear: list[Candidate], folds: list[int]
    ) -> list[Candidate]:
        """Those that are near the best for some output, as far as the effort allows.

        The `linear` candidates have run every fold already, and only set the bar.
        """
        kept: set[Candidate] = set()
        for output in range(self.n_outputs):
            near = self._near_the_best([*linear, *candidates], output, folds)
            ranked = [candidate for candidate in near if candidate not in linear]
            kept.update(ranked[: self.effort.finalists])
            work_left = self.effort.work
            for candidate in ranked[self.effort.finalists :]:
                work = self._first_trial(candidate).work
                if work <= work_left:
                    kept.add(candidate)
                    work_left -= work
        return [candidate for candidate in candidates if candidate in kept]

    def finish(self, candidates: list[Candidate], first: int) -> None:
        """Refine each output's leader on the `first` fold, and then run every fold on its final rows."""
        screened = self.fitters
        self.fitters = [[fitter.for_finals() for fitter in folds] for folds in screened]
        leaders = self._refine_leaders(candidates, first)
        tasks = []
        for candidate in _largest_first(candidates):
            group = candidate[0]
            for fold in self.folds:
                has_more_rows = self.fitters[group][fold] is not screened[group][fold]
                if fold not in self.trials[candidate] or (has_more_rows and candidate not in leaders):
                    tasks.append(self._next_task(candidate, fold))
        self._run(tasks)

    def retry(self, kept: list[Candidate], attempt: int) -> bool:
        """Start again each fold of a kept network that has done much worse on its own rows than the rest.

        Returns whether any fold was replaced.
        """
        poor = [(candidate, fold) for candidate in kept for fold in self._poor_folds(candidate)]
        tasks = []
        for (group, kind), fold in poor:
            fitter = self.fitters[group][fold]
            tasks.append((replace(fitter, seed=(*fitter.seed, attempt)), kind))
        results = self.pool.map(FoldFitter.attempt, tasks, compiled=True)
        replaced = False
        for (candidate, fold), trial in zip(poor, results, strict=True):
            if trial is not None and trial.rerun_error < self.trials[candidate][fold].rerun_error:
                self.trials[candidate][fold] = trial
                replaced = True
        return replaced

    def finishers(self, candidates: list[Candidate], output: int) -> dict[Candidate, Floats]:
        """The held-out errors of each candidate that has run every fold for this output, block by block."""
        rivals = self._rivals(candidates, output, self.folds)
        return dict(zip(rivals, self._errors(rivals, output, self.folds), strict=True))

    def _run(self, tasks: list[_Task]) -> None:
        calls = [(self.fitters[task.group][task.fold], task) for task in tasks]
        results = self.pool.map(_carry_out, calls, compiled=True)
        for task, (fitter, trials) in zip(tasks, results, strict=True):
            self.fitters[task.group][task.fold] = fitter
            for kind, trial in trials.items():
                self.trials.setdefault((task.group, kind), {})[task.fold] = trial

    def _first_trial(self, candidate: Candidate) -> Trial:
        return next(iter(self.trials[candidate].values()))

    def _next_task(self, candidate: Candidate, fold: int) -> _Task:
        """A network goes on from another fold only if it is well determined.

        Otherwise it would remember the rows that this fold holds out.
        """
        group, kind = candidate
        first = self._first_trial(candidate)
        if first.well_determined:
            return _Task(group, fold, [kind], first)
        if first.fit.structure.hidden:
            return _Task(group, fold, [kind], self.trials[candidate].get(fold))
        return _Task(group, fold, [kind])

    def _near_the_best(self, candidates: list[Candidate], output: int, folds: list[int]) -> list[Candidate]:
        """Those within MARGIN + CHANCE_MARGIN / √n of the best loss, on n independent errors; best first.

        They may be so on any one of the `folds`, or in training. A fold's block may lie where no other does,
        and then only the training error says what a model can do.
        """
        rivals = self._rivals(candidates, output, folds)
        measures = []
        training_errors = []
        independent = 0.0
        for fold in folds:
            losses, count = self._losses(rivals, output, [fold])
            measures.append(losses.mean(axis=0))
            in_training = [self.trials[c][fold].training_error[self._column(c, output)] for c in rivals]
            training_errors.append(in_training)
            independent += count
        measures.append(np.log(np.mean(training_errors, axis=0) + 1e-300))
        table = np.nan_to_num(measures, nan=INFINITE_LOSS, posinf=INFINITE_LOSS)
        behind = table - table.min(axis=1, keepdims=True)
        near = behind.min(axis=0) < MARGIN + CHANCE_MARGIN / np.sqrt(independent)
        return [rivals[k] for k in np.argsort(behind.mean(axis=0), kind="stable") if near[k]]

    def _refine_leaders(self, candidates: list[Candidate], fold: int) -> list[Candidate]:
        """Train on, and return, each output's best candidate where that is a well-determined network."""
        leaders = []
        for output in range(self.n_outputs):
            rivals = self._rivals(list(self.trials), output, [fold])
            losses, _ = self._losses(rivals, output, [fold])
            leader = rivals[int(np.argmin(losses.mean(axis=0)))]
            if leader in candidates and leader not in leaders and self._first_trial(leader).well_determined:
                leaders.append(leader)
        tasks = [(self.fitters[group][fold], self._first_trial((group, kind))) for group, kind in leaders]
        refined = self.pool.map(FoldFitter.refine, tasks, compiled=True)
        for leader, trial in zip(leaders, refined, strict=True):
            self.trials[leader] = {fold: trial}
        return leaders

    def _poor_folds(self, candidate: Candidate) -> list[int]:
        if not self._first_trial(candidate).fit.structure.hidden:
            return []
        errors = {fold: trial.rerun_error for fold, trial in self.trials[candidate].items()}
        second_best = sorted(errors.values())[1]
        return [fold for fold, error in errors.items() if not error <= POOR_FOLD * second_best]

    def _rivals(self, candidates: list[Candidate], output: int, folds: Sequence[int]) -> list[Candidate]:
        """Those that have the output, and have run these folds."""
        serving = (candidate for candidate in candidates if candidate[0] in (output, self.n_outputs))
        return [candidate for candidate in serving if self.trials[candidate].keys() >= set(folds)]

    def _column(self, candidate: Candidate, output: int) -> int:
        return output if candidate[0] == self.n_outputs else 0

    def _errors(self, candidates: list[Candidate], output: int, folds: Sequence[int]) -> Floats:
        """Held out, shaped (candidates, rows of those folds)."""
        errors = []
        for candidate in candidates:
            trials = self.trials[candidate]
            column = self._column(candidate, output)
            errors.append(np.concatenate([trials[fold].errors[:, column] for fold in folds]))
        return np.array(errors)

    def _losses(self, candidates: list[Candidate], output: int, folds: Sequence[int]) -> tuple[Floats, float]:
        """As `criterion`."""
        blocks = np.concatenate([self.blocks[self.blocks == fold] for fold in folds])
        return criterion(self._errors(candidates, output, folds), blocks, self.loop.matters)


def _largest_first(candidates: list[Candidate]) -> list[Candidate]:
    """They are listed by size. If the longest task starts first, no worker waits long at the end."""
    return candidates[::-1]


def criterion(errors: Floats, blocks: Ints, one_step: bool) -> tuple[Floats, float]:
    """Each candidate's loss, and the best one's number n of independent errors. A heuristic:

        loss = mean over the blocks of log Σ |error|

    Row k of `errors` is candidate k's, and inf if it diverged. The losses have a row for the errors and one
    for their changes, to be averaged. For `one_step` errors the rows are equal.

    Blocks are joined by their geometric mean: the centre takes the median over folds, so a candidate that
    fails in one of them is not as bad as its mean error.
    """
    finite = ~np.isinf(errors).any(axis=1)
    losses = np.full((2, len(errors)), np.inf)
    known = ~np.isnan(errors[finite]).any(axis=0)
    if not (finite.any() and known.any()):
        return np.where(finite, 0.0, losses), 1.0
    errors = errors[finite][:, known]
    blocks = blocks[known]
    best = np.argmin(np.abs(errors).mean(axis=1))
    tau = correlation_time(errors[best])
    independent = len(blocks) / tau
    losses[:, finite] = _log_size(errors, blocks)
    # A free run's slow errors are few and say little, so their changes over a shorter time count as well.
    step = int(np.clip(tau // 4, 1, len(blocks) // 20 + 1))
    same_block = blocks[step:] == blocks[:-step]
    if same_block.any() and not one_step:
        changes = errors[:, step:] - errors[:, :-step]
        losses[1, finite] = _log_size(changes[:, same_block], blocks[step:][same_block])
    return losses, independent


def _log_size(errors: Floats, blocks: Ints) -> Floats:
    block_starts = np.flatnonzero(np.diff(blocks, prepend=-1))
    sums = np.add.reduceat(np.abs(errors), block_starts, axis=1)
    return np.asarray(np.log(sums + 1e-300).mean(axis=1))
