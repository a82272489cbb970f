"""Choose the model: cross-fit the candidates for each output, and weight them by held-out error."""

from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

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
from .state_space import Form, StateSpaces, search, shared_delays
from .training import Problem, finish
from .weighting import weigh

MAX_TRAINING_ROWS = 20_000  # a hundred weights gain little from more; every row still serves the calibration
ROWS_FOR_TIMING = 6_000
LONGEST_RESPONSE = 20_000
STILL_IN_THE_RACE = 1.3  # times the best error
WORTH_ALL_FOLDS = 1.05  # times the best error of any output, for a shared model
MOST_SHARED = 3
CLEARLY_NONLINEAR = 0.96  # times the best linear model's error


@dataclass(frozen=True)
class Trial:
    """One candidate on one fold: its held-out errors, its mean error on all rows, and how many of its
    own response times a typical experiment lasts."""

    recursion: Recursion
    errors: Floats
    overall: float
    spans: float

    @property
    def size(self) -> float:
        """Of the held-out errors."""
        return float(np.nansum(np.abs(self.errors))) + 1e-300


Shared = dict[Form, list[Trial]]  # of state spaces that have all the outputs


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


def _judge(recursion: Recursion, data: Experiments, held_out: Flags) -> list[Trial]:
    """One trial for each output."""
    model, length = Mixture.of(recursion), typical_length(data)
    errors = free_run_errors(model, data)
    time = response_time(
        Ensemble.alone(model, data), np.median(data.U, axis=0), min(length, LONGEST_RESPONSE)
    )
    overall = np.nanmean(np.abs(errors), axis=0)
    errors = np.where(np.isfinite(overall).all(), errors[held_out], np.inf)
    return [Trial(recursion, *pair, length / time) for pair in zip(errors.T, overall, strict=True)]


def _try(name: str, workshop: Workshop, data: Experiments, held_out: Flags) -> Trial:
    with np.errstate(all="ignore"):  # a candidate may diverge; it then gets no weight
        return _judge(finish(workshop.problem, CANDIDATES[name].build(workshop)), data, held_out)[0]


def _try_shared(forms: list[Form], spaces: StateSpaces, data: Experiments, held_out: Flags) -> Shared:
    with np.errstate(all="ignore"):
        usable = [form for form in forms if form.order <= spaces.subspace.highest_order]
        return {form: _judge(finish(spaces.problem, spaces.build(form)), data, held_out) for form in usable}


def _search_shared(spaces: StateSpaces, data: Experiments, held_out: Flags) -> Shared:
    trials: Shared = {}

    def error(form: Form) -> float:
        trials.update(_try_shared([form], spaces, data, held_out))
        return float(np.exp(np.mean(np.log([trial.size for trial in trials[form]]))))

    search(spaces.affords, error)
    return trials


def _promising(shared: Shared, own: list[dict[str, Trial]]) -> list[Form]:
    """The shared models that are about the best on one fold for some output, and beat every smaller one.

    States that the data do not need get poles anywhere, even on the unit circle.
    """
    sizes = {form: np.array([trial.size for trial in trials]) for form, trials in shared.items()}
    alone = np.array([min(trial.size for trial in fold.values()) for fold in own])
    best = np.min([alone, *sizes.values()], axis=0)

    def earns_its_place(form: Form) -> bool:
        smaller = [
            size
            for other, size in sizes.items()
            if other.order <= form.order and other.hidden <= form.hidden and other[:2] != form[:2]
        ]
        bar = np.min([WORTH_ALL_FOLDS * best, *(size / WORTH_ALL_FOLDS for size in smaller)], axis=0)
        return bool(np.any(sizes[form] < bar))

    return sorted(filter(earns_its_place, shared), key=lambda form: np.log(sizes[form]).sum())[:MOST_SHARED]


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


def _still_in_the_race(heats: list[dict[str, Trial]], shared: list[Trial]) -> list[str]:
    """The nonlinear candidates that come near the best on either heat, or on all rows.

    `shared` are the shared models' trials on the first heat.
    """
    names = list(heats[0])
    linear = np.array([CANDIDATES[name].linear for name in names])
    overall = np.min([[heat[name].overall for name in names] for heat in heats], axis=0)
    held_out = [np.array([np.nansum(np.abs(heat[name].errors)) for name in names]) for heat in heats]
    near = np.any([errors < STILL_IN_THE_RACE * errors.min() for errors in (overall, *held_out)], axis=0)
    wanted = near & ~linear & (overall < CLEARLY_NONLINEAR * overall[linear].min())
    for rival in shared:
        wanted &= (overall < STILL_IN_THE_RACE * rival.overall) | (
            held_out[0] < STILL_IN_THE_RACE * rival.size
        )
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
    shared, first = [Shared() for _ in range(folds)], min(heats)
    if data.U.shape[1] and not is_step_test(data):
        problem, delays = Problem.of(data), shared_delays([timing for timing, _ in plans])
        spaces = [
            (
                StateSpaces(problem.without(blocks == b).thinned(MAX_TRAINING_ROWS), delays, (seed, b)),
                data,
                blocks == b,
            )
            for b in range(folds)
        ]
        (found,) = pool.map(_search_shared, [spaces.pop(first)], compiled=True)
        forms = _promising(found, [trials[o, first] for o in range(p)])
        shared = (
            pool.map(_try_shared, [(forms, *fold) for fold in spaces], compiled=True) if forms else shared[1:]
        )
        shared.insert(first, {form: found[form] for form in forms})
    rivals = [[each[o] for each in shared[first].values()] for o in range(p)]
    racing = [_still_in_the_race([trials[o, b] for b in sorted(heats)], rivals[o]) for o in range(p)]
    run(racing, set(range(folds)) - heats)
    by_fold = [
        [trials[o, b] | {form: each[o] for form, each in shared[b].items()} for b in range(folds)]
        for o in range(p)
    ]
    weights = [_weights(by_fold[o], blocks) for o in range(p)]
    notes = (
        ()
        if len(with_rest_before(data)) == len(data)
        else ("The plant is taken to have been at rest before the step.",)
    )
    return replace(_as_ensemble(by_fold, weights, blocks, data), notes=notes)


def _weights(by_fold: list[dict[Any, Trial]], blocks: Ints) -> dict[str | Form, float]:
    """Of each candidate that is kept for one output, heaviest first."""
    names = [name for name in (*CANDIDATES, *by_fold[0]) if all(name in fold for fold in by_fold)]
    names = list(dict.fromkeys(names))
    weights = weigh(
        np.hstack([[fold[name].errors for name in names] for fold in by_fold]),
        np.sort(blocks[blocks != NO_BLOCK]),
        [by_fold[0][name].recursion.structure for name in names],
        np.median([[fold[name].spans for name in names] for fold in by_fold], axis=0),
        names.index("integrator") if "integrator" in names else None,
    )
    return {names[c]: weights[c] for c in np.argsort(-weights, kind="stable") if weights[c] > 0}


def _as_ensemble(
    by_fold: list[list[dict[Any, Trial]]],
    weights: list[dict[str | Form, float]],
    blocks: Ints,
    data: Experiments,
) -> Ensemble:
    """A kind of member is one shared model, or else each output's own candidate of one rank."""
    p = len(weights)
    own = [[name for name in kept if isinstance(name, str)] for kept in weights]
    forms = dict.fromkeys(name for kept in weights for name in kept if isinstance(name, Form))
    members, rows = [], []
    for names in zip_longest(*own):
        rows.append([kept.get(name, 0.0) for kept, name in zip(weights, names, strict=True)])
        for folds in zip(*by_fold, strict=True):
            parts = [
                folds[o][name].recursion.for_outputs(np.array([o])) for o, name in enumerate(names) if name
            ]
            members.append(Mixture(tuple(parts), (1.0,) * len(parts), p))
    for form in forms:
        rows.append([kept.get(form, 0.0) for kept in weights])
        members += [Mixture.of(fold[form].recursion) for fold in by_fold[0]]
    return Ensemble(tuple(members), np.array(rows), blocks, *data.output_range)
