"""Choose the model: race the candidates over the folds, and weight the finishers by their held-out error."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest

import numpy as np
from scipy import special

from ..data.arrays import Floats, Ints
from ..data.blocks import assign_blocks
from ..data.experiments import Experiments
from ..data.step_tests import is_step_test, rest_before_step
from ..numerics.parallel import Workers
from ..systems.ensemble import Ensemble
from ..systems.recursion import Mixture
from .candidates import CANDIDATES, affordable
from .effort import Effort
from .feedback import Loop
from .linear_search import Timing, find_timing
from .reference import refuted
from .training import Problem
from .trials import BY_REFERENCE, Bench, Kind, Trial
from .weighting import criterion, weigh

MOST_INPUTS, MOST_OUTPUTS = 100, 50
ROWS_FOR_TIMING = 6_000
MARGIN = 0.2  # in the logarithm of the error, by which a candidate may trail in the race

DOUBT = 2.0  # and so much more over the root of the independent errors behind the comparison
ASTRAY = 1.4  # times the error of the second best fold
LINEAR_FAILS = 0.55  # the best linear model's mean error, where that of a constant is about 0.8

Entrant = tuple[int, Kind]  # a group of outputs, and a kind of model for them


def choose_model(
    data: Experiments, loop: Loop, folds: int, effort: Effort, seed: int, pool: Workers, least: int
) -> Ensemble:
    """An ensemble with one member for each kept candidate and each fold.

    Its warm-up leaves at least `least` measurements to judge it by. The small linear candidates run every
    fold. The others run two folds as heats, and go on only while they stay near the best.
    """
    p, blocks, rest = data.Y.shape[1], assign_blocks(data, folds), rest_before_step(data)
    groups = [data.output(o) for o in range(p)] + [data]
    problems = [
        replace(Problem.of(group, loop.leaks, rest_before_step(group)), patience=effort.patience)
        for group in groups
    ]
    plans = pool.map(_plan, [(problem, loop, effort, least) for problem in problems[:p]], compiled=True)
    timings = [timing for timing, _ in plans]
    timings.append(Timing.earliest(timings))
    instrumented = None if loop.instrumented is None else problems[0].standardised_inputs(loop.instrumented.U)
    # Evenly spread round zero, so that their median, which the centre takes, has no leaning. Nor has the first heat.
    leanings = np.roll(special.ndtri((np.arange(folds) + 0.5) / folds), folds // 4 - folds // 2)
    race = _Race(pool, blocks, effort, loop, [
        [Bench(group, replace(problem, leaning=leanings[b]), blocks == b, timing, effort, (seed, g, b), instrumented) for b in range(folds)]
        for g, (group, problem, timing) in enumerate(zip(groups, problems, timings, strict=True))
    ])  # fmt: skip
    entrants = [(o, name) for o, (_, names) in enumerate(plans) for name in names]
    linear = [(o, name) for o, name in entrants if CANDIDATES[name].linear]
    if instrumented is not None:
        linear += [(o, kind) for o in range(p) for kind in BY_REFERENCE]
    first, second = folds // 4, 3 * folds // 4
    race.run(linear, range(folds), together=True)
    entrants = [
        (o, name)
        for o, name in entrants
        if (o, name) not in linear and (name != "folded" or race.least_error(o, first) > LINEAR_FAILS)
    ]
    entrants += race.scout(entrants, first, state_spaces=bool(data.U.shape[1]) and not is_step_test(data))
    entrants = race.survivors(entrants, linear, [first])
    race.run(entrants, [second])
    entrants = race.survivors(entrants, linear, [first, second])
    race.finish(entrants, first)
    for attempt in range(1, 1 + effort.retries):
        race.retry([*linear, *entrants], attempt)
    notes: tuple[str, ...] = ("The plant is taken to have been at rest before the step.",) * (
        rest is not None
    )
    notes += (loop.note,) if loop.note and data.U.shape[1] else ()
    return replace(race.ensemble([*linear, *entrants], data), notes=notes)


def require_few_channels(data: Experiments) -> None:
    for count, most, name in (
        (data.U.shape[1], MOST_INPUTS, "inputs"),
        (data.Y.shape[1], MOST_OUTPUTS, "outputs"),
    ):
        if count > most:
            raise ValueError(
                f"{count:,} {name} are past the limit of {most} for the automatic choice. Check that time "
                "runs down the rows. Otherwise leave some out, or give a model."
            )


def _plan(problem: Problem, loop: Loop, effort: Effort, least: int) -> tuple[Timing, list[str]]:
    """One output's dead times, and the candidates that its data can afford."""
    step_test = is_step_test(problem.data)
    with np.errstate(all="ignore"):
        sample = problem if step_test else problem.thinned(min(ROWS_FOR_TIMING, effort.scouting))
        timing = find_timing(sample, loop.at_once)
    names = [
        name for name in affordable(problem, timing, least) if effort.every_kind or CANDIDATES[name].quick
    ]
    if loop.leaks or np.any(loop.at_once):  # it finds its own timing, and would take the controller's
        names = [name for name in names if name != "folded"]
    if step_test:  # one transient between two levels shows no nonlinearity and no fine structure
        names = [name for name in names if CANDIDATES[name].linear and CANDIDATES[name].lags <= 2]
    return (timing if len(names) > 1 else Timing.at_once(len(timing.delays))), names


def _attempts(
    bench: Bench, kinds: Sequence[Kind] | None, heat: Trial | None
) -> tuple[Bench, dict[Kind, Trial]]:
    """With no `kinds`, search the state spaces. The bench comes back with the fits that others grow from."""
    if kinds is None:
        return bench, bench.search()
    trials = {kind: bench.attempt(kind, heat) for kind in kinds}
    return bench, {kind: trial for kind, trial in trials.items() if trial is not None}


@dataclass
class _Race:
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

    def run(self, entrants: list[Entrant], folds: Iterable[int], together: bool = False) -> None:
        """Candidates that run `together` on a bench share their fits."""
        if together:
            groups = {g: [kind for group, kind in entrants if group == g] for g, _ in entrants}
            self._map([(g, b, kinds, None) for b in folds for g, kinds in groups.items()])
        else:
            self._map(
                [(g, b, [kind], self._earlier((g, kind), b)) for b in folds for g, kind in entrants[::-1]]
            )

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

    def retry(self, entrants: list[Entrant], attempt: int) -> None:
        """Give another start to each kept network that has done much worse on its own rows than other folds."""
        kept = {entrant for output in range(self.n_outputs) for entrant in self._weights(entrants, output)}
        tasks = []
        for g, kind in (e for e in entrants if e in kept and self._heat(e).fit.structure.hidden):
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

    def _weights(self, entrants: list[Entrant], output: int) -> dict[Entrant, float]:
        """Of each candidate that is kept for one output, heaviest first."""
        folds = range(len(self.benches[0]))
        rivals = self._field(entrants, output, folds)
        losses, seen = self._losses(rivals, output, folds)[0], set()
        if self.loop.instruments is not None:
            rows = np.concatenate([np.flatnonzero(self.blocks == b) for b in folds])
            with np.errstate(all="ignore"):
                biased = refuted(self._errors(rivals, output, folds), self.loop.instruments[rows])
            losses[:, biased & ~biased.all()] = np.inf
        for k in np.argsort(
            losses.mean(axis=0), kind="stable"
        ):  # Two ways to one form would crowd out another form.
            form = tuple(self.trials[rivals[k]][b].fit.structure for b in folds), rivals[k][1] == "integrator"
            losses[:, k] = np.inf if form in seen and form[0][0].is_linear else losses[:, k]
            seen.add(form)
        spans = np.array([np.median([trial.spans for trial in self.trials[e].values()]) for e in rivals])
        radii = np.array([max(trial.radius for trial in self.trials[e].values()) for e in rivals])
        linear = np.array([self._heat(e).fit.structure.is_linear for e in rivals])
        integrator = np.array([kind == "integrator" for _, kind in rivals])
        weights = weigh(losses, spans, radii, linear, integrator, self.loop.leaks)
        return {rivals[k]: weights[k] for k in np.argsort(-weights, kind="stable") if weights[k] > 0}

    def ensemble(self, entrants: list[Entrant], data: Experiments) -> Ensemble:
        """A kind of member is one shared model, or else each output's own candidate of one rank."""
        p, folds = self.n_outputs, range(len(self.benches[0]))
        weights = [self._weights(entrants, output) for output in range(p)]
        own = [[entrant for entrant in kept if entrant[0] < p] for kept in weights]
        shared = dict.fromkeys(entrant for kept in weights for entrant in kept if entrant[0] == p)
        members, rows = [], []
        for rank in zip_longest(*own):
            rows.append([kept.get(entrant, 0.0) for kept, entrant in zip(weights, rank, strict=True)])
            for b in folds:
                parts = [self.trials[e][b].recursion.for_outputs(np.array([e[0]])) for e in rank if e]
                members.append(Mixture(tuple(parts), (1.0,) * len(parts), p))
        for entrant in shared:
            rows.append([kept.get(entrant, 0.0) for kept in weights])
            members += [Mixture.of(self.trials[entrant][b].recursion) for b in folds]
        return Ensemble(tuple(members), np.array(rows), self.blocks, *data.output_range)
