"""Plausible measured runs: one member of the ensemble, plus one path of the error process."""

from collections.abc import Iterator

import numpy as np

from ..data.arrays import Floats
from ..data.query import Query
from ..numerics.kalman import square_root
from .band_model import BandModel, Setting
from .forecaster import Forecast, State
from .runs import repeat_warmup, start_free_run
from .steering import Steering
from .width import NORMAL_95, distances

MAX_VALUES = 10**9
VALUES_AT_ONCE = 2**18
FARTHEST_MEMBER = 4.0  # spreads from the centre; one that has diverged is no plausible plant
# The most of a row's standard deviation that the members may make. A few members alone have no tails.
LARGEST_SHARE = 0.7


def sample_runs(model: BandModel, query: Query, n: int, coverage: float, rng: np.random.Generator) -> Floats:
    """`n` free runs (n, time, outputs), whose quantiles are the band at each row.

    The member's departure m and the path e are standardised, and mixed into a score of variance 1:

        z = r m + √(1 − r²) e

    r is the members' share of the row's standard deviation. The calibration turns z into a distance, as it
    does for an edge. This is a heuristic, which gives the runs the held-out errors' scale and tails.
    """
    p = model.data.Y.shape[1]
    require_few_values(n, len(query.U), p)
    runs = np.zeros((n, len(query.U), p))
    warmup = np.ones(len(query.U), dtype=bool)
    steering = model.steering(Setting(query.warmup, None, coverage))
    levels = rng.random(n)
    for span in query.spans:
        if span.stop - span.start <= query.warmup:
            continue
        state = start_free_run(model.forecaster, query.U[span], query.Y[span][: query.warmup])
        free = slice(span.start + query.warmup, span.stop)
        pieces = sampled_pieces(model, state, query.U[free], steering, levels, coverage, rng, row=free.start)
        for rows, _, piece in pieces:
            runs[:, free][:, rows] = piece
        mark_diverged(runs[:, free])
        warmup[free] = False
    given = runs.mean(axis=0)
    repeat_warmup(model.forecaster, query, given, warmup)
    runs[:, warmup] = given[warmup]
    return runs if model.limits is None else np.clip(runs, model.limits[0], model.limits[1], out=runs)


def require_few_values(n: int, rows: int, channels: int) -> None:
    if n * rows * channels > MAX_VALUES:
        raise ValueError(f"{n:,} runs of {rows:,} rows are past the limit of {MAX_VALUES:,} values.")


def mark_diverged(runs: Floats) -> Floats:
    """Runs (n, time, channels) with +inf and −inf in turn, from the row before their first NaN or inf.

    So both the maximum and the minimum of such a run pass every limit. With NaN, neither would pass any.
    """
    lost = np.logical_or.accumulate(~np.isfinite(runs).all(axis=2), axis=1)
    lost[:, :-1] |= lost[:, 1:]
    in_turn = np.resize([np.inf, -np.inf], runs.shape[1])[:, None]
    np.copyto(runs, in_turn, where=lost[..., None])
    return runs


def sampled_pieces(
    model: BandModel, state: State, U: Floats, steering: Steering, levels: Floats, coverage: float,
    rng: np.random.Generator, with_members: bool = True, row: int = 0,
) -> Iterator[tuple[slice, Forecast, Floats]]:  # fmt: skip
    """Runs from `state`, which advances, in pieces, each with its rows of `U` and its forecast.

    Each run has one of the `levels`, from 0 to 1, which picks its member. A caller that runs the members
    itself leaves their share of the scatter out, by `with_members`. `row` is for messages.
    """
    forecaster, width_model = model.forecaster, model.width_model
    n = len(levels)
    p = model.data.Y.shape[1]
    mixing = square_root(width_model.correlation)
    rows_at_once = max(VALUES_AT_ONCE // (n * p), 16)
    error_states = [
        rng.standard_normal((n, len(belief.covariance)))
        @ square_root(process.model.next_covariance(belief, state.age))
        for process, belief in zip(forecaster.processes, state.beliefs, strict=True)
    ]
    for first in range(0, len(U), rows_at_once):
        rows = slice(first, min(first + rows_at_once, len(U)))
        ages = state.age + np.arange(rows.stop - first)
        forecast = forecaster.advance(state, U[rows], row=row + first)
        paths = [
            process.model.deviations(states, ages, rng)
            for process, states in zip(forecaster.processes, error_states, strict=True)
        ]
        path_scores = np.stack(paths, axis=-1) / np.sqrt(forecast.variance) @ mixing

        terms, _ = width_model.terms(forecaster.conditions(forecast))
        terms = terms[:, None]  # an axis for the runs
        half_width = distances(terms, width_model.factors(np.full((1, 1, p), NORMAL_95))).mean(axis=0)[0]
        member_scores, share = _member_scores(model, forecast, levels, half_width / NORMAL_95)
        scores = np.sqrt(1 - share**2) * path_scores
        if with_members:
            scores = share * member_scores + scores
        below, above = distances(terms, width_model.factors(np.abs(scores)))
        offsets = np.where(scores > 0, above, -below)

        # Updates, and the paper's band, move the edges. The runs keep their places between them.
        to_lower, to_upper = distances(terms, width_model.at(coverage)[:, None, None])[:, 0]
        edges = steering.apply(model.calibrated(forecast, coverage))
        runs = edges.lower + (offsets + to_lower) * (edges.upper - edges.lower) / (to_lower + to_upper)
        yield rows, forecast, runs


def _member_scores(
    model: BandModel, forecast: Forecast, levels: Floats, deviation: Floats
) -> tuple[Floats, Floats]:
    """m (n, time, outputs) and r (time, outputs) of `sample_runs`, given each row's standard `deviation`."""
    ensemble = model.forecaster.ensemble
    if not ensemble.members:
        return np.zeros(1), np.zeros(1)
    probabilities = ensemble.probabilities
    run = forecast.simulation
    members = run.outputs[:, -len(ensemble.members) :]
    center = ensemble.scatter_center(run.outputs, run.corrected)[:, None]
    farthest = FARTHEST_MEMBER * forecast.spread[:, None]
    departures = np.clip(np.nan_to_num(members - center), -farthest, farthest)
    departures -= np.sum(probabilities * departures, axis=1, keepdims=True)
    size = np.sqrt(np.sum(probabilities * departures**2, axis=1))
    # Each run takes the member at which the cumulative probability passes its level.
    passed = levels[:, None, None] * probabilities.sum(axis=0) < np.cumsum(probabilities, axis=0)
    drawn = np.argmax(passed, axis=1)
    chosen = departures[:, drawn, np.arange(ensemble.n_outputs)].transpose(1, 0, 2)
    return chosen / np.maximum(size, 1e-300), np.minimum(size / deviation, LARGEST_SHARE)
