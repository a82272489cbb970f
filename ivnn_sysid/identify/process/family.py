"""The process models of one output, as the automatic choice needs them."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.stats import rankdata

from ...data.arrays import Flags, Floats, Ints
from ...data.blocks import measured_after, typical_length, warmup_length
from ...data.experiments import Experiments
from ...numerics.statistics import correlation_time
from ...systems.ensemble import free_run_errors
from ...systems.protocol import run_held
from ...systems.recursion import Mixture, Recursion
from ..linear_search import DeadTimes
from ..problem import Problem
from ..settling import PLAINLY_SETTLES, SEEN_TO_SETTLE
from .likelihood import Likelihood
from .posterior import Draws, draw_posterior
from .prior import CONSTANT, inputs_before
from .recursions import as_recursion

MOST_INPUTS = 5  # the sampler's work grows with their cube, and its dimensions with their number
DRAWS = 60
SLOW_STRETCHES = 8  # A signal's slow part is its moving mean over one of so many parts of the log.
# A few parameters need few rows, unless the output is sampled far faster than it moves. The sample
# then lasts `SWINGS` of its correlation times.
USUAL_ROWS, MOST_ROWS, SWINGS = 2_000, 50_000, 30


def serves(data: Experiments, min_scored: int) -> bool:
    """Whether the family suits `data` with one output. `min_scored` measurements must follow any warm-up."""
    room = measured_after(data, warmup_length(data, typical_length(data) // 4)) >= min_scored
    few_inputs = 0 < data.moving_inputs.sum() <= MOST_INPUTS
    return bool(room and few_inputs and np.nanmax(data.Y) > np.nanmin(data.Y))


@dataclass(frozen=True)
class ProcessModels:
    """`draws` from the posterior, and the positions of some `typical` ones that span it.

    `errors` and `innovations` (rows, typical) are theirs, in free run and one step ahead. `inputs_before` are
    the most likely ones before each experiment, and the plant was likely `at_rest` under them.
    """

    draws: tuple[Recursion, ...]
    typical: Ints
    inputs_before: Floats
    at_rest: bool
    errors: Floats
    innovations: Floats
    relative_length: float  # of an experiment, in median dominant time constants; negative if unstable
    may_integrate: bool  # a tenth of the draws are slower than a quarter of an experiment
    drift: float  # the variance that slow disturbances may give the output in a later run
    dead_times: DeadTimes

    @classmethod
    def fit(
        cls, data: Experiments, direct: Flags, count: int, patience: float, seed: tuple[int, ...]
    ) -> "ProcessModels":
        """For `data` with one output, with `count` typical draws.

        `direct` marks the moving inputs that may act within the sample.
        """
        whole = Problem.within_unit_range(data)
        m = len(direct)
        at_once = np.flatnonzero(direct)
        length = typical_length(data)
        swing = correlation_time(whole.data.Y - np.nanmean(whole.data.Y))
        sample = whole.thinned(int(np.clip(SWINGS * swing, USUAL_ROWS / m, MOST_ROWS)))
        draws = draw_posterior(sample, at_once, patience, np.random.default_rng(seed))
        draws = draws[np.arange(max(DRAWS, count))]

        # The sample has other experiments than the whole log, and so other inputs before them.
        shapes = replace(draws.shapes, before=inputs_before(draws.points, whole))
        before = data.U[data.edges[:-1]]
        before[:, whole.source[:m]] = whole.offset[:m] + whole.scale[:m] * np.median(shapes.before, axis=-1)
        relative_length = float(-np.log(np.median(shapes.pole)) * length)
        with np.errstate(all="ignore"):
            drift = 0.0
            if relative_length >= SEEN_TO_SETTLE:
                draws = _with_best_constants(sample, at_once, draws)
                drift = _drift(draws, length) * whole.scale[-1] ** 2
            recursions = [as_recursion(whole, at_once, draws, k) for k in range(len(draws))]
            typical = _typical(recursions, data, count)
            errors = _errors([recursions[k] for k in typical], data.begun_at(before))
        innovations = Likelihood(whole.data, at_once).innovations(shapes[typical], draws.weights[typical])
        return cls(
            draws=tuple(recursions),
            typical=typical,
            inputs_before=before,
            at_rest=bool(np.median(shapes.first_size) == 0),
            errors=errors,
            innovations=innovations * whole.scale[-1],
            relative_length=relative_length,
            may_integrate=bool(-np.log(np.quantile(shapes.pole, 0.9)) * length < PLAINLY_SETTLES),
            drift=drift,
            dead_times=_dead_times(draws),
        )

    def median_errors(self, one_step: bool) -> Floats:
        """What stands for held-out errors. The draws have seen every row, but have few parameters."""
        return np.asarray(np.median(self.innovations if one_step else self.errors, axis=1))

    def disturbance_ratios(self, data: Experiments) -> Floats:
        """The deviation of a free run's errors over the output's: the typical draws' median. It may be inf.

        The second ratio is that of their slow parts, which a loop may hide under a fast test signal.
        """
        known = ~np.isnan(self.errors).any(axis=1)
        with np.errstate(all="ignore"):
            signals = np.hstack([self.errors[known], data.Y[known]])
            slow = uniform_filter1d(signals, max(len(signals) // SLOW_STRETCHES, 1), axis=0)
            ratios = [each[:, :-1].std(axis=0) / each[:, -1].std() for each in (signals, slow)]
        return np.asarray(np.median(np.nan_to_num(ratios, nan=np.inf, posinf=np.inf), axis=1))


def _drift(draws: Draws, rows: int) -> float:
    """The median variance that the slow load gives the output in a run of so many `rows`:

    σ² slow_load² (1 − r^(2 rows)) (1 + p r) / ((1 − p²) (1 − p r)),    for the load's pole r

    The fit absorbs much of a slow load, so on a short log this is more than its errors show. To it comes σ²,
    since such a log cannot rule out a load that stays below the noise.
    """
    p = np.minimum(draws.shapes.pole, 1 - 1 / rows)
    r = draws.shapes.load_pole
    load = (draws.noise * draws.shapes.slow_load) ** 2 * (1 - r ** (2 * rows))
    return float(np.median(load * (1 + p * r) / ((1 - p**2) * (1 - p * r)) + draws.noise**2))


def _dead_times(draws: Draws) -> DeadTimes:
    """A model of lower order takes the lesser lags for more dead time. A pole a delays by a / (1 − a).

    The likely dead time includes the quicker of the two lags, and the longest includes both.
    """
    first_lags = 1 + draws.shapes.delay
    lag_delays = draws.shapes.lags / (1 - draws.shapes.lags)
    likely = np.median(first_lags + lag_delays[1], axis=1)
    longest = 1 + np.quantile(first_lags + lag_delays.sum(axis=0), 0.9, axis=1)
    has_effect = draws.significant.mean(axis=0) > 0.5
    return DeadTimes(
        likely=np.where(has_effect, likely.astype(int), 0),
        longest=np.where(has_effect, longest.astype(int), 0),
    )


def _side_by_side(recursions: list[Recursion]) -> Mixture:
    return Mixture.side_by_side([Mixture.of(recursion) for recursion in recursions], 1)


def _errors(recursions: list[Recursion], data: Experiments) -> Floats:
    """(rows, recursions), in free run."""
    return free_run_errors(_side_by_side(recursions), replace(data, Y=np.tile(data.Y, len(recursions))))


def _with_best_constants(problem: Problem, direct: Ints, draws: Draws) -> Draws:
    """With the constants c that make each free run fit best, by one Gauss-Newton step.

    The log cannot tell c from a slow load, so the posterior scatters it widely. But the band's error process
    covers that already, unless the log is shorter than a time constant. Then c is a rate of drift.
    """
    data = problem.data.begun_at(np.median(draws.shapes.before, axis=-1))
    m = data.U.shape[1]
    unscaled = replace(problem, source=np.r_[np.arange(m), 0], offset=np.zeros(m + 1), scale=np.ones(m + 1))

    def errors_with(weights: Floats) -> Floats:
        changed = replace(draws, weights=weights)
        return _errors([as_recursion(unscaled, direct, changed, k) for k in range(len(draws))], data)

    nudged = draws.weights.copy()
    nudged[:, CONSTANT] += 1e-3 * np.maximum(np.abs(1 - draws.shapes.pole), 1 / len(data))
    errors = errors_with(draws.weights)
    effects = errors - errors_with(nudged)
    nudges = np.nansum(effects * errors, axis=0) / np.nansum(effects**2, axis=0)
    finite = np.isfinite(nudges) & ~np.isinf(errors).any(axis=0)
    nudges = np.where(finite, nudges, 0)
    return replace(draws, weights=draws.weights + nudges[:, None] * (nudged - draws.weights))


def _typical(recursions: list[Recursion], data: Experiments, count: int) -> Ints:
    """`count` draws whose median is a good centre, and whose spread is that of all.

    The draws are ranked by their step responses, and cut into equal groups along the ranks' first principal
    component. Each group gives the draw that is nearest to its mean.
    """
    responses = _step_responses(recursions, data)
    # Times at which the draws hardly differ, as within the dead time, count for little.
    upper, lower = np.quantile(responses, [0.75, 0.25], axis=1)
    centred_ranks = rankdata(responses, axis=1) - (len(recursions) + 1) / 2
    ranks = centred_ranks.T * np.sqrt(upper - lower)
    first_component = np.linalg.svd(ranks, full_matrices=False)[0][:, 0]
    typical = []
    for group in np.array_split(np.argsort(first_component), count):
        distances = np.sum((ranks[group] - ranks[group].mean(axis=0)) ** 2, axis=1)
        typical.append(group[np.argmin(distances)])
    return np.array(typical)


def _step_responses(recursions: list[Recursion], data: Experiments) -> Floats:
    """(each input's times in turn, recursions): the run at its highest level, less that at its lowest."""
    models = _side_by_side(recursions)
    length = int(min(data.lengths.max(), MOST_ROWS))
    low = data.U.min(axis=0)
    high = data.U.max(axis=0)
    usual = data.usual_inputs
    times = np.unique(np.geomspace(1, length, 30).astype(int)) - 1
    level = np.tile(np.nanmedian(data.Y), (1, 1, len(recursions)))
    states = np.tile(models.start(usual[None, None], level)[1], (2, 1))
    by_input = []
    for stepped in np.eye(len(usual), dtype=bool)[data.moving_inputs]:
        ends = np.where(stepped, [high, low], usual)
        up, down = run_held(models, states, ends, length)[0][:, times]
        by_input.append(np.nan_to_num(up - down))
    return np.vstack(by_input)
