"""Choose the model: cross-fit the candidates for each output, and weight them by held-out error."""

from dataclasses import dataclass, replace

import numpy as np

from ..data.arrays import Flags, Floats, Ints
from ..data.blocks import NO_BLOCK, assign_blocks, typical_length
from ..data.experiments import Experiments
from ..data.step_tests import is_step_test, with_rest_before
from ..numerics.parallel import Workers
from ..systems.ensemble import Ensemble, free_run_errors
from ..systems.recursion import Mixture, Recursion
from ..systems.steady_state import response_time
from .candidates import CANDIDATES, Workshop, affordable
from .linear_search import Timing, find_timing
from .training import Problem, finish
from .weighting import weigh

MAX_TRAINING_ROWS = 20_000  # a hundred weights gain little from more; every row still serves the calibration
ROWS_FOR_TIMING = 6_000
LONGEST_RESPONSE = 20_000
STILL_IN_THE_RACE = 1.3  # times the best error
CLEARLY_NONLINEAR = 0.96  # times the best linear model's error


@dataclass(frozen=True)
class Trial:
    """One candidate on one fold: its held-out errors, its mean error on all rows, and how many of its
    own response times a typical experiment lasts."""

    recursion: Recursion
    errors: Floats
    overall: float
    spans: float


def _plan(data: Experiments, least: int) -> tuple[Timing, list[str]]:
    """The dead times, and the candidates that the data can afford."""
    step_test = is_step_test(data)
    with np.errstate(all="ignore"):
        problem = Problem.of(with_rest_before(data))
        timing = find_timing(problem if step_test else problem.thinned(ROWS_FOR_TIMING, stretches=3))
    names = affordable(Problem.of(data), timing, least)
    if step_test:  # one transient between two levels shows no nonlinearity and no fine structure
        names = [name for name in names if CANDIDATES[name].linear and CANDIDATES[name].lags <= 2]
    return (timing if len(names) > 1 else Timing.at_once(len(timing.delays))), names


def _try(name: str, workshop: Workshop, data: Experiments, held_out: Flags) -> Trial:
    with np.errstate(all="ignore"):  # a candidate may diverge; it then gets no weight
        recursion = finish(workshop.problem, CANDIDATES[name].build(workshop))
        model = Mixture.of(recursion)
        errors = free_run_errors(model, data)[:, 0]
        alone, length = Ensemble.alone(model, data), typical_length(data)
        spans = length / response_time(alone, np.median(data.U, axis=0), min(length, LONGEST_RESPONSE))
    overall = float(np.mean(np.abs(errors[~np.isnan(errors)])))
    return Trial(
        recursion,
        errors[held_out] if np.isfinite(overall) else np.full(held_out.sum(), np.inf),
        overall,
        spans,
    )


def _try_linear(
    data: Experiments, held_out: Flags, plan: tuple[Timing, list[str]], seed: tuple[int, ...]
) -> tuple[Workshop, dict[str, Trial]]:
    """The workshop comes back with the linear fits from which the other candidates grow."""
    if is_step_test(data):  # cut into pieces, its one transient would fall apart
        problem = Problem.of(with_rest_before(data.masked(held_out)))
    else:
        problem = Problem.of(data).without(held_out).thinned(MAX_TRAINING_ROWS)
    workshop = Workshop(problem, plan[0], seed)
    return workshop, {
        name: _try(name, workshop, data, held_out) for name in plan[1] if CANDIDATES[name].linear
    }


def _still_in_the_race(heats: list[dict[str, Trial]]) -> list[str]:
    """The nonlinear candidates that come near the best on either heat, or on all rows."""
    names = list(heats[0])
    linear = np.array([CANDIDATES[name].linear for name in names])
    overall = np.min([[heat[name].overall for name in names] for heat in heats], axis=0)
    held_out = [np.array([np.nansum(np.abs(heat[name].errors)) for name in names]) for heat in heats]
    near = np.any([errors < STILL_IN_THE_RACE * errors.min() for errors in (overall, *held_out)], axis=0)
    wanted = near & ~linear & (overall < CLEARLY_NONLINEAR * overall[linear].min())
    return [name for name, keep in zip(names, wanted, strict=True) if keep]


def choose_model(data: Experiments, folds: int, seed: int, pool: Workers, least: int) -> Ensemble:
    """An ensemble with one member for each kept candidate and each fold.

    Its warm-up leaves at least `least` measurements to judge it by. The costly nonlinear candidates
    first run two folds as heats, and only those that do well run the rest.
    """
    blocks, p = assign_blocks(data, folds), data.Y.shape[1]
    outputs = [data.output(column) for column in range(p)]
    plans = pool.map(_plan, [(output, least) for output in outputs], compiled=True)
    cells = [(o, b) for o in range(p) for b in range(folds)]
    begun = pool.map(
        _try_linear, [(outputs[o], blocks == b, plans[o], (seed, o, b)) for o, b in cells], compiled=True
    )
    workshops, trials = (dict(zip(cells, results, strict=True)) for results in zip(*begun, strict=True))

    def run(entrants: list[list[str]], on_folds: set[int]) -> None:
        tasks = [(name, o, b) for o, b in cells if b in on_folds for name in entrants[o][::-1]]
        results = pool.map(
            _try, [(name, workshops[o, b], outputs[o], blocks == b) for name, o, b in tasks], compiled=True
        )
        for (name, o, b), trial in zip(tasks, results, strict=True):
            trials[o, b][name] = trial

    heats = {folds // 4, 3 * folds // 4}
    run([[name for name in names if not CANDIDATES[name].linear] for _, names in plans], heats)
    run(
        [_still_in_the_race([trials[o, b] for b in sorted(heats)]) for o in range(p)],
        set(range(folds)) - heats,
    )
    kept = [_keep([trials[o, b] for b in range(folds)], o, blocks) for o in range(p)]
    notes = (
        ()
        if len(with_rest_before(data)) == len(data)
        else ("The plant is taken to have been at rest before the step.",)
    )
    return replace(_as_ensemble(kept, blocks, folds, data), notes=notes)


def _keep(by_fold: list[dict[str, Trial]], output: int, blocks: Ints) -> list[tuple[float, list[Recursion]]]:
    """The weight and the fold copies of each candidate that is kept, heaviest first."""
    names = [name for name in CANDIDATES if all(name in fold for fold in by_fold)]
    errors = np.hstack([[fold[name].errors for name in names] for fold in by_fold])
    copies = [[fold[name].recursion.for_outputs(np.array([output])) for fold in by_fold] for name in names]
    spans = np.median([[fold[name].spans for name in names] for fold in by_fold], axis=0)
    weights = weigh(
        errors,
        np.sort(blocks[blocks != NO_BLOCK]),
        [fits[0].structure for fits in copies],
        spans,
        names.index("integrator") if "integrator" in names else None,
    )
    return [(weights[c], copies[c]) for c in np.argsort(-weights, kind="stable") if weights[c] > 0]


def _as_ensemble(
    kept: list[list[tuple[float, list[Recursion]]]], blocks: Ints, folds: int, data: Experiments
) -> Ensemble:
    groups, p = max(map(len, kept)), len(kept)
    weights = np.array([[ranked[g][0] if g < len(ranked) else 0.0 for ranked in kept] for g in range(groups)])
    members = []
    for group in range(groups):
        for fold in range(folds):
            parts = tuple(ranked[group][1][fold] for ranked in kept if group < len(ranked))
            members.append(Mixture(parts, (1.0,) * len(parts), p))
    return Ensemble(tuple(members), weights, blocks, *data.output_range)
