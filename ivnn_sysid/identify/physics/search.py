"""One run of the fit: a global search, a polish from several starts, and a fine enough integration."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import qmc

from ...data.arrays import Floats, Ints
from ...data.experiments import Experiments
from ...systems.control_stepping import UNDEFINED, TimeVaryingError
from ...systems.equations import MULTIPLES, tuned
from ...systems.start_prior import Sample
from .objective import Objective
from .optimisers import OPTIMISERS

SEARCH_ROWS = 2000
SEARCH_EXPERIMENTS = 4
TRIAL_ITERATIONS = 25
ITERATIONS = 100
PROBES = 32
START_ROWS = 1000


@dataclass(frozen=True)
class GlobalSearch:
    """`starts` is how many points are polished: the search's best, and the best of its first population."""

    optimiser: str
    population: int
    generations: int
    starts: int


@dataclass(frozen=True)
class SearchResult:
    point: Floats
    cost: float
    search_nmse: float  # before the polish, on the rows that were searched


def prepared(objective: Objective, refine: bool) -> Objective:
    """Check the equations across the bounds, and run populations in one pass if they allow it.

    With `refine`, take enough substeps for most of the search space, roughly.
    """
    rng = np.random.default_rng(0)
    data = objective.data
    stepper = objective.stepper
    points = rng.random((PROBES, len(objective.guess)))
    X = objective.initial_states(points)[:, 0]
    U = data.U[rng.integers(len(data), size=PROBES)]
    errors = []
    for point, x, u in zip(points, X, U, strict=True):
        try:
            if replace(stepper, params=objective.params(point)).check_equations(x, u):
                break
        except TimeVaryingError:
            raise
        except UNDEFINED as error:
            errors.append(error)
    else:
        if errors:
            raise errors[0]
    each = {p.name: p.values(points) for p in objective.parameters}
    # Limits and switches may lie outside the box, so batches are also compared far from it.
    factors = rng.choice(MULTIPLES, (PROBES, 1))
    stepper = replace(stepper, run_params=each).with_batches(X * factors, U * factors)
    if refine and stepper.dt is not None and stepper.n_states:
        stepper = replace(stepper, substeps=_rough_substeps(replace(objective, stepper=stepper), X, U))
    return replace(objective, stepper=replace(stepper, run_params={}))


def _rough_substeps(objective: Objective, X: Floats, U: Floats) -> int:
    """The fewest for which twice as many move three quarters of the steps by under 1% of a state."""
    scales = np.abs(X).max(axis=0) + objective.box.width[0] + 1e-300
    before = objective.stepper.step(X, U)
    for substeps in (1, 2, 4, 8, 16, 32):
        after = replace(objective.stepper, substeps=2 * substeps).step(X, U)
        with np.errstate(all="ignore"):
            changes = (np.abs(after - before) / scales).max(axis=1)[np.isfinite(after).all(axis=1)]
        if not len(changes) or np.mean(changes < 0.01) >= 0.75:
            break
        before = after
    return substeps


def run_search(objective: Objective, search: GlobalSearch, seed: np.random.SeedSequence) -> SearchResult:
    rng = np.random.default_rng(seed)
    data = objective.data
    k = objective.n_shared
    measurements = np.add.reduceat(np.sum(~np.isnan(data.Y), axis=1), data.edges[:-1])
    chosen = np.argsort(-measurements, kind="stable")[:SEARCH_EXPERIMENTS]
    part = objective.part(chosen, _rows_each(data, chosen))
    free = part.searched(curves=not search.starts)
    guess = part.guess

    def whole(members: Floats) -> Floats:
        points = np.tile(guess, (len(members), 1))
        points[:, free] = members
        return points

    best = guess
    others = np.empty((0, len(guess)))
    if free.any():
        first = qmc.LatinHypercube(int(free.sum()), seed=rng).random(search.population)
        found = OPTIMISERS[search.optimiser](lambda m: part.costs(whole(m)), first, search.generations, rng)
        best = whole(found[None])[0]
        others = whole(first)
    search_nmse = part.nmse(best)
    if search.starts:
        starts = [best]
        if len(others):
            ranking = np.argsort(part.costs(others))
            starts += list(others[ranking[: search.starts - 1]])
        trials = np.array([part.polished(start, TRIAL_ITERATIONS) for start in starts])
        best = trials[part.costs(trials).argmin()]
    states = np.full(objective.box.low.shape, 0.5)
    states[chosen] = best[k:].reshape(part.box.low.shape)
    point = np.r_[best[:k], states.ravel()]
    if len(chosen) < len(states):
        point = objective.with_best_states(point, rng)
    if search.starts:
        point = objective.polished(point, ITERATIONS)
    return SearchResult(point, float(objective.costs(point[None])[0]), search_nmse)


def _rows_each(data: Experiments, chosen: Ints) -> int:
    """The rows of each experiment that keep the search within its total."""
    caps = np.arange(1, SEARCH_ROWS + 1)
    totals = np.minimum(data.lengths[chosen], caps[:, None]).sum(axis=1)
    return int(caps[totals <= SEARCH_ROWS][-1])


def sampled_states(objective: Objective, point: Floats) -> tuple[Floats, Sample]:
    """Stretches of the training data, with the states of the fitted run through them."""
    data = objective.data
    run = objective.run(point[None], states=True)[0]
    if not np.isfinite(run).all():
        raise ValueError(
            "No parameters were found for which the run stays finite: the best gives NaN or inf at row "
            f"{np.argmin(np.isfinite(run).all(axis=1))} of the training data. Check the bounds, "
            "initial_state and the unit of dt, and guard roots, as in np.sqrt(np.maximum(x, 0))."
        )
    states = Sample.of(replace(data, Y=run), START_ROWS).Y[..., data.Y.shape[1] :]
    return np.ascontiguousarray(states), Sample.of(data, START_ROWS)


def refined(objective: Objective, run: SearchResult, polish: bool) -> tuple[Objective, SearchResult]:
    """Add substeps until the fitted system's integration has converged, so that it biases no parameter."""
    while True:
        fitted = replace(objective.stepper, params=objective.params(run.point))
        substeps = tuned(fitted, *sampled_states(objective, run.point), converge=True).substeps
        if substeps <= objective.stepper.substeps:
            return objective, run
        objective = replace(objective, stepper=replace(objective.stepper, substeps=substeps))
        if polish:
            run = replace(run, point=objective.polished(run.point, ITERATIONS))
