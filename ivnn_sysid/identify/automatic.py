"""Choose the model: race the candidates over the folds, and weight the finishers by their held-out error."""

from dataclasses import replace
from itertools import zip_longest

import numpy as np
from scipy import special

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
from .problem import Problem
from .race import Entrant, Race
from .trials import BY_REFERENCE, Bench

MOST_INPUTS, MOST_OUTPUTS = 100, 50
ROWS_FOR_TIMING = 6_000
TRIMMED = 0.25  # of the kinds' weight, at each end
LINEAR_FAILS = 0.55  # the best linear model's mean error, where that of a constant is about 0.8


def choose_model(
    data: Experiments, loop: Loop, folds: int, effort: Effort, seed: int, pool: Workers, least: int
) -> Ensemble:
    """An ensemble with one member for each kept candidate and each fold.

    Its warm-up leaves at least `least` measurements to judge it by. The small linear candidates run every
    fold. The others run two folds as heats, and go on only while they stay near the best.
    """
    p, blocks = data.Y.shape[1], assign_blocks(data, folds)
    groups = [*map(data.output, range(p)), data]
    problems = [
        replace(Problem.of(group, loop.leaks, rest_before_step(group)), patience=effort.patience)
        for group in groups
    ]
    plans = pool.map(_plan, [(problem, loop, effort, least) for problem in problems[:p]], compiled=True)
    timings = [timing for timing, _ in plans]
    timings.append(Timing.earliest(timings))
    instrumented = None if loop.instrumented is None else problems[0].standardised_inputs(loop.instrumented.U)
    first, second = folds // 4, 3 * folds // 4
    # Their median, which the centre takes, is zero. So is that of the first heat.
    leanings = np.roll(special.ndtri((np.arange(folds) + 0.5) / folds), first - folds // 2)

    def bench(g: int, b: int) -> Bench:
        problem = replace(problems[g], leaning=leanings[b])
        return Bench(groups[g], problem, blocks == b, timings[g], effort, (seed, g, b), instrumented)

    race = Race(pool, blocks, effort, loop, [[bench(g, b) for b in range(folds)] for g in range(p + 1)])
    named = [(o, name) for o, (_, names) in enumerate(plans) for name in names]
    linear: list[Entrant] = [(o, name) for o, name in named if CANDIDATES[name].linear]
    linear += [(o, kind) for o in range(p) for kind in BY_REFERENCE if instrumented is not None]
    race.run_together(linear)
    entrants: list[Entrant] = [
        (o, name)
        for o, name in named
        if not CANDIDATES[name].linear and (name != "folded" or race.least_error(o, first) > LINEAR_FAILS)
    ]
    entrants += race.scout(entrants, first, state_spaces=bool(data.U.shape[1]) and not is_step_test(data))
    entrants = race.survivors(entrants, linear, [first])
    race.run(entrants, second)
    entrants = race.survivors(entrants, linear, [first, second])
    race.finish(entrants, first)
    for attempt in range(1, 1 + effort.retries):
        race.retry([*linear, *entrants], attempt)
    notes = ["The plant is taken to have been at rest before the step."] * problems[-1].at_rest
    notes += [loop.note] if loop.note and data.U.shape[1] else []
    return replace(_ensemble(race, [*linear, *entrants], data), notes=tuple(notes))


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


def _ensemble(race: Race, entrants: list[Entrant], data: Experiments) -> Ensemble:
    """A kind of member is one shared model, or else each output's own candidate of one rank."""
    p, folds = race.n_outputs, range(len(race.benches[0]))
    weights = [race.weights(entrants, output) for output in range(p)]
    own = [[entrant for entrant in kept if entrant[0] < p] for kept in weights]
    shared = dict.fromkeys(entrant for kept in weights for entrant in kept if entrant[0] == p)
    members, rows = [], []
    for rank in zip_longest(*own):
        rows.append([kept.get(entrant, 0.0) for kept, entrant in zip(weights, rank, strict=True)])
        for b in folds:
            parts = [race.trials[e][b].recursion.for_outputs(np.array([e[0]])) for e in rank if e]
            members.append(Mixture(tuple(parts), (1.0,) * len(parts), p))
    for entrant in shared:
        rows.append([kept.get(entrant, 0.0) for kept in weights])
        members += [Mixture.of(race.trials[entrant][b].recursion) for b in folds]
    return Ensemble(tuple(members), np.array(rows), race.blocks, *data.output_range, trimmed=TRIMMED)
