"""Choose the model: draw process models, race the other candidates over the folds, and stack them all."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..data.arrays import Flags
from ..data.blocks import contiguous_blocks
from ..data.experiments import Experiments
from ..data.single_frequency import require_several_frequencies
from ..numerics.parallel import Workers
from ..systems.ensemble import Ensemble
from .candidates import ON_CHANGES, RECIPES, SIGN_BLIND, affordable
from .changes import has_changes
from .effort import Effort
from .feedback import Loop
from .finalists import Finalists
from .linear_search import Timing, acts_at_once, find_timing
from .problem import Problem
from .process import family
from .process.family import ProcessModels
from .race import Candidate, Race
from .settling import SEEN_TO_SETTLE
from .trials import BY_REFERENCE, FoldFitter

MOST_INPUTS, MOST_OUTPUTS = 100, 50
ROWS_FOR_TIMING = 6_000
HARMLESS = 0.4  # the disturbance ratio r at which feedback biases a fitted gain by r², or a sixth
UNCHECKED_GROWTH = 100  # of a mode over an experiment: more than this is no drift, and needs a loop
LINEAR_FAILS = 0.55  # the best linear model's mean absolute error, where that of a constant is about 0.8


class _Plan(NamedTuple):
    """One output's dead times, and the names of the `RECIPES` that its data can afford."""

    timing: Timing
    recipes: list[str]


def choose_model(
    data: Experiments, loop: Loop, folds: int, effort: Effort, seed: int, pool: Workers, min_scored: int
) -> Ensemble:
    """An ensemble with one member for each kept candidate and each fold.

    At least `min_scored` measurements must follow its warm-up, since its errors are taken on those.
    """
    if data.moving_inputs.sum() == 1:
        require_several_frequencies(data)
    outputs = [data.output(o) for o in range(data.Y.shape[1])]
    loop, direct, processes = _fit_processes(outputs, loop, folds, effort, seed, pool, min_scored)
    tasks = [
        (_problem(own, loop, effort), direct[o], processes.get(o), loop, effort, min_scored)
        for o, own in enumerate(outputs)
    ]
    plans = pool.map(_plan, tasks, compiled=True)

    race, candidates = _race(data, plans, loop, folds, effort, seed, pool)
    finalists = Finalists(race, candidates, processes)
    weights = finalists.weights()
    for attempt in range(1, 1 + effort.retries):
        kept = {candidate for own in weights for candidate in own.others}
        if race.retry([candidate for candidate in candidates if candidate in kept], attempt):
            weights = finalists.weights()
    notes = (loop.note,) if loop.note and data.U.shape[1] else ()
    return replace(finalists.ensemble(data, weights), notes=notes)


def _fit_processes(
    outputs: list[Experiments],
    loop: Loop,
    folds: int,
    effort: Effort,
    seed: int,
    pool: Workers,
    min_scored: int,
) -> tuple[Loop, list[Flags], dict[int, ProcessModels]]:
    """The loop as the process models show it, each output's inputs that act at once, and those models."""

    def find_direct(loop: Loop) -> list[Flags]:
        tasks = [(_problem(own, loop, effort), loop, effort) for own in outputs]
        return pool.map(_direct_inputs, tasks, compiled=True)

    def fit(which: list[int]) -> dict[int, ProcessModels]:
        tasks = [(outputs[o], direct[o], folds, effort.patience, (seed, o)) for o in which]
        return dict(zip(which, pool.map(ProcessModels.fit, tasks, compiled=True), strict=True))

    direct = find_direct(loop)
    processes = fit([o for o, own in enumerate(outputs) if family.serves(own, min_scored)])
    if processes and not loop.stated and _feedback_matters(processes, outputs, loop) != loop.matters:
        loop = replace(loop, matters=not loop.matters, harmless=loop.matters)
        earlier = direct
        direct = find_direct(loop)
        changed = [o for o in processes if np.any(direct[o] != earlier[o])]
        processes |= fit(changed)
    return loop, direct, processes


def _feedback_matters(processes: dict[int, ProcessModels], outputs: list[Experiments], loop: Loop) -> bool:
    """Revise the verdict on feedback with the process models. A heuristic.

    A loop that was found does no harm if the disturbances are small. A loop was missed if the plant is
    unstable, or if the output's slow part is steadier than its disturbances, since only a controller does
    that. A poor fit is told apart from this by missing the quick moves as much as the slow ones.
    """
    ratios, slow_ratios = np.transpose([own.disturbance_ratios(outputs[o]) for o, own in processes.items()])
    if loop.matters:
        return bool(max(ratios.max(), slow_ratios.max()) > HARMLESS)
    lengths = np.array([own.relative_length for own in processes.values()])
    unstable = -lengths > np.log(UNCHECKED_GROWTH)  # an unstable model has a negative relative length
    held_steady = (lengths > SEEN_TO_SETTLE) & (slow_ratios > 1) & (ratios < HARMLESS * slow_ratios)
    return bool(unstable.all() or held_steady.all())


def _direct_inputs(problem: Problem, loop: Loop, effort: Effort) -> Flags:
    with np.errstate(all="ignore"):
        return acts_at_once(_for_timing(problem, effort), loop.at_once)


def _for_timing(problem: Problem, effort: Effort) -> Problem:
    return problem.thinned(min(ROWS_FOR_TIMING, effort.screening))


def _problem(data: Experiments, loop: Loop, effort: Effort) -> Problem:
    return replace(Problem.of(data, loop.matters), patience=effort.patience)


def _race(
    data: Experiments, plans: list[_Plan], loop: Loop, folds: int, effort: Effort, seed: int, pool: Workers
) -> tuple[Race, list[Candidate]]:
    """The race, and the candidates that finish it. The small linear ones run every fold.

    The others are screened on one fold and then another, and go on only while they stay near the best.
    """
    p = data.Y.shape[1]
    blocks = contiguous_blocks(data, folds)
    groups = [*map(data.output, range(p)), data]  # of outputs: each one alone, and then all together
    problems = [_problem(group, loop, effort) for group in groups]
    timings = [plan.timing for plan in plans]
    timings.append(Timing.earliest(timings))
    instrumented = None if loop.instrumented is None else problems[0].standardised_inputs(loop.instrumented.U)

    def fitter(group: int, fold: int) -> FoldFitter:
        return FoldFitter(
            data=groups[group],
            whole=problems[group],
            held_out=blocks == fold,
            timing=timings[group],
            effort=effort,
            seed=(seed, group, fold),
            instrumented=instrumented,
        )

    fitters = [[fitter(group, fold) for fold in range(folds)] for group in range(p + 1)]
    race = Race(pool, blocks, effort, loop, fitters)
    named = [(o, name) for o, plan in enumerate(plans) for name in plan.recipes]
    linear: list[Candidate] = [(o, name) for o, name in named if RECIPES[name].linear]
    if instrumented is not None:
        linear += [(o, kind) for o in range(p) for kind in BY_REFERENCE]
    race.run_on_every_fold(linear)

    first_fold = folds // 4
    second_fold = 3 * folds // 4
    candidates: list[Candidate] = []
    for o, name in named:
        if RECIPES[name].linear:
            continue
        if name != SIGN_BLIND or race.least_error(o, first_fold) > LINEAR_FAILS:
            candidates.append((o, name))
    candidates += race.screen(candidates, first_fold, state_spaces=bool(data.U.shape[1]))
    candidates = race.survivors(candidates, linear, [first_fold])
    race.run(candidates, second_fold)
    candidates = race.survivors(candidates, linear, [first_fold, second_fold])
    race.finish(candidates, first_fold)
    return race, [*linear, *candidates]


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


def _plan(
    problem: Problem,
    direct: Flags,
    processes: ProcessModels | None,
    loop: Loop,
    effort: Effort,
    min_scored: int,
) -> _Plan:
    known = None if processes is None else processes.dead_times
    with np.errstate(all="ignore"):
        timing = find_timing(_for_timing(problem, effort), direct, known)
    names = [
        name for name in affordable(problem, timing, min_scored) if effort.every_kind or RECIPES[name].quick
    ]
    if loop.matters or np.any(loop.at_once):
        # This candidate finds its own timing, and would take the controller's.
        names = [name for name in names if name != SIGN_BLIND]
    if loop.matters or not has_changes(problem):  # in a loop, only a fit with a noise model is unbiased
        integrated = []
    elif processes is None:  # with no sign that the plant integrates, only the cheap ones are tried
        integrated = [name for name in ON_CHANGES if RECIPES[name].linear]
    else:
        integrated = list(ON_CHANGES) if processes.may_integrate else []
    names = [name for name in names if name in integrated or name not in ON_CHANGES]
    if len(names) <= 1:  # The static model is alone, and gets the present inputs.
        timing = Timing.at_once(len(timing.delays))
    return _Plan(timing, names)
