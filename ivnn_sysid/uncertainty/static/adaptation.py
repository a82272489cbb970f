"""The static model's online stage (Remark 4): steer its band, or widen its weights again."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from ...data.arrays import Flags, Floats
from ...data.blocks import equal_blocks
from ...data.experiments import middle_and_extent
from ...interval.arithmetic import Interval
from ...interval.rounding import EPS
from ...network.shallow import IntervalNetwork
from ...network.widening import widen
from ..steering import Edges, Steering
from .model import Samples, StaticModel, calibrate, radii_of

MEMORY = 2000  # Measurements of each output that a refit sees, below full coverage.
_REPLAYED = 500  # The latest rows, which steer the band again after a refit.
_BLOCKS = 10  # Of consecutive measurements, held out alternately in a refit.


@dataclass(frozen=True, eq=False)
class Adaptation:
    """What `update` has learnt, and how many rows it has been given."""

    steering: Steering
    rows: int = 0

    @classmethod
    def neutral(cls, model: StaticModel) -> Adaptation:
        middle, extent = middle_and_extent(model.samples.Y)
        return cls(Steering.neutral(middle, extent, response_time=1.0, coverage=model.settings.coverage))


def updated(
    model: StaticModel, state: Adaptation, Q: Floats, Y: Floats, refit: bool, rng: np.random.Generator
) -> tuple[StaticModel, Adaptation]:
    """Learn from centred inputs `Q` and their measurements. The point network stays as it is."""
    steering = _learn(model, state.steering, Q, Y)
    rows = state.rows + len(Q)
    distance = np.column_stack([support.judge(Q, Q)[0] for support in model.supports])
    samples = model.samples.joined(Samples(Q, Y, Y - model.network(Q), distance))
    if model.settings.coverage < 1:
        measured = ~np.isnan(samples.Y)
        rank_from_end = np.cumsum(measured[::-1], axis=0)[::-1]
        samples = samples[(measured & (rank_from_end <= MEMORY)).any(axis=1)]
    model = replace(model, samples=samples)
    if refit:
        model = _refitted(model, rng)
        return model, replayed(model, Adaptation(steering, rows))
    return model, Adaptation(steering, rows)


def replayed(model: StaticModel, state: Adaptation) -> Adaptation:
    """The steering for a new calibration, learnt afresh from the latest updates."""
    old = state.steering
    steering = Steering.neutral(old.middle, old.extent, response_time=1.0, coverage=old.coverage)
    rows = state.rows if old.coverage == 1 else min(state.rows, _REPLAYED)
    if rows:
        recent = model.samples[-rows:]
        steering = _learn(model, steering, recent.Q, recent.Y)
    return replace(state, steering=steering)


def steered_band(
    model: StaticModel, state: Adaptation, Q: Floats | Interval, coverage: float
) -> tuple[Floats, Interval, Flags]:
    """Return `StaticModel.band`, shifted and resized by the updates."""
    center, bounds, outside = model.band(Q, coverage)
    if not state.rows:
        return center, bounds, outside
    corners = [(center, bounds.lower, bounds.upper, outside)]
    if isinstance(Q, Interval):
        # The steered edges are extreme at a corner of the ranges that the centre and the edges take.
        centers = model.network.to_intervals()(Q)
        low = centers.lower
        high = centers.upper
        inside = np.zeros_like(outside)
        corners += product((low, high), (bounds.lower, high), (low, bounds.upper), (inside, outside))
    lower, upper = (bounds.lower, bounds.upper) if coverage == 1 else (center, center)
    with np.errstate(invalid="ignore"):  # An unbounded edge gives NaN, and stays unbounded below.
        for corner in corners:
            edges = state.steering.apply(_edges(*corner))
            lower = np.minimum(lower, edges.lower)
            upper = np.maximum(upper, edges.upper)
        rounding = 16 * EPS * (np.abs(lower) + np.abs(upper)) if isinstance(Q, Interval) else 0.0
        lower, upper = lower - rounding, upper + rounding
    lower = np.where(np.isnan(lower), -np.inf, lower)
    upper = np.where(np.isnan(upper), np.inf, upper)
    return center, Interval.unchecked(lower, upper), outside


def _edges(center: Floats, lower: Floats, upper: Floats, outside: Flags) -> Edges:
    """A static model has no measurement to start from, so every row's lead time is infinite."""
    return Edges(center, lower, upper, np.full(center.shape, np.inf), outside)


def _learn(model: StaticModel, steering: Steering, Q: Floats, Y: Floats) -> Steering:
    center, bounds, outside = model.band(Q, steering.coverage)
    # Errors are counted in widths, and an output that never moved has none.
    least = 0.0 if steering.coverage == 1 else 1e-12 * steering.extent
    edges = _edges(center, bounds.lower - least, bounds.upper + least, outside)
    bounded = np.asarray(np.isfinite(bounds.width).all(axis=1))
    return steering.after(edges[bounded], Y[bounded])


def _widened(model: StaticModel, Y: Floats, rng: np.random.Generator) -> IntervalNetwork:
    """Step B3 from the present intervals, on the remembered samples."""
    settings = model.settings
    return widen(
        model.network,
        model.samples.Q,
        Y,
        rng,
        starts=1,
        previous=model.interval_network,
        coverage=settings.coverage,
        symmetric=settings.symmetric,
        solver=settings.solver,
    )


def _refitted(model: StaticModel, rng: np.random.Generator) -> StaticModel:
    widened = _widened(model, model.samples.Y, rng)
    return recalibrated(model, widened, model.calibration is not None, rng)


def recalibrated(
    model: StaticModel, interval_network: IntervalNetwork, held_out: bool, rng: np.random.Generator
) -> StaticModel:
    """With `interval_network`. Held-out radii come from step B3 on each half of the samples."""
    network, samples = model.network, model.samples
    radii = None
    if held_out:
        blocks = [equal_blocks(known, min(_BLOCKS, known.sum())) for known in ~np.isnan(samples.Y.T)]
        odd = np.transpose(blocks) % 2 == 1
        without_odd = _widened(model, np.where(odd, np.nan, samples.Y), rng)
        without_even = _widened(model, np.where(odd, samples.Y, np.nan), rng)
        odd_radii = radii_of(network, without_odd, samples.Q)
        even_radii = radii_of(network, without_even, samples.Q)
        radii = np.where(odd, odd_radii, even_radii)
    return calibrate(network, interval_network, model.supports, samples, radii, model.settings)
