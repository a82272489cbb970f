"""Held-out errors, each with a band that was calibrated without its block: a check that can fail."""

from dataclasses import dataclass

import numpy as np

from ..data.arrays import Flags, Floats, Ints
from ..data.blocks import NO_BLOCK
from ..numerics.parallel import Workers
from ..uncertainty.band_model import BandModel
from ..uncertainty.held_out import Errors, HeldOut
from ..uncertainty.width import WidthModel

MOST_PARTS = 6  # each costs one calibration, so with a larger cv neighbouring blocks are joined
MOST_LEADS = 7
RATES = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


@dataclass(frozen=True)
class BandCheck:
    """Errors (rows, outputs) with the edges that they should lie between; NaN where there is none."""

    error: Floats
    lower: Floats
    upper: Floats

    @property
    def judged(self) -> Flags:
        return ~np.isnan(self.error + self.lower)

    @property
    def inside(self) -> Flags:
        return (self.lower <= self.error) & (self.error <= self.upper)

    def mean(self, values: Floats | Flags) -> Floats:
        """Over each output's judged rows; NaN if it has none."""
        with np.errstate(invalid="ignore"):
            return np.where(self.judged, values, 0).sum(axis=0) / self.judged.sum(axis=0)

    @property
    def coverage(self) -> Floats:
        return self.mean(self.inside)

    def __getitem__(self, rows: Flags | Ints) -> "BandCheck":
        return BandCheck(self.error[rows], self.lower[rows], self.upper[rows])


@dataclass(frozen=True)
class CoverageCurve:
    """Coverage (points, outputs): `checked` by the other blocks' band, and by the model's `own`."""

    points: Floats
    checked: Floats
    own: Floats


@dataclass(frozen=True)
class Evidence:
    """`center`, `parts`, `free_run` and `one_step` have one row for each of the data's `rows`."""

    rows: Ints
    parts: Ints
    center: Floats
    free_run: BandCheck
    own_coverage: Floats
    one_step: Floats
    by_horizon: CoverageCurve
    by_rate: CoverageCurve


def gather_evidence(model: BandModel, coverage: float, pool: Workers) -> Evidence:
    held = HeldOut.of(model.forecaster, model.data, model.corrections)
    parts = _parts(held.blocks)
    labels = np.unique(parts[parts != NO_BLOCK])
    width_models = pool.map(WidthModel.of, [(held, parts == label) for label in labels], compiled=True)
    others = [(parts == label, width_model) for label, width_model in zip(labels, width_models, strict=True)]
    own = [(parts != NO_BLOCK, model.width_model)]

    def compare(errors: Errors, rate: float) -> tuple[Floats, Floats]:
        return _try(model, errors, others, rate).coverage, _try(model, errors, own, rate).coverage

    def curve(points: Floats, pairs: list[tuple[Floats, Floats]]) -> CoverageCurve:
        return CoverageCurve(points, *np.swapaxes(pairs, 0, 1))

    free = held.at_lead(len(model.data))
    trial = _try(model, free, others, coverage)
    leads = np.unique(np.rint(np.geomspace(1, model.width_model.lead, MOST_LEADS)))
    rates = np.union1d(RATES, [coverage])
    return Evidence(
        rows=held.rows,
        parts=parts,
        # The errors also leave out what a correction network learnt of the row. The prediction does not.
        center=np.where(np.isnan(free.error), free.conditions.middle, held.data.Y[held.rows] - trial.error),
        free_run=trial,
        own_coverage=_try(model, free, own, coverage).coverage,
        one_step=held.at_lead(1).error,
        by_horizon=curve(leads, [compare(held.at_lead(int(lead)), coverage) for lead in leads]),
        by_rate=curve(rates, [compare(free, float(rate)) for rate in rates]),
    )


def on_updates(model: BandModel, coverage: float) -> BandCheck | None:
    """Free runs of the updates that no calibration has seen, in the band as it was before they steered it."""
    runs = [
        model.judge_update(update, model.free_run(coverage)) for update in model.updates[model.absorbed :]
    ]
    pieces = [
        np.array([Y, edges.lower, edges.upper]) - edges.center
        for edges, Y in ((model.limited(e), Y) for e, Y in runs)
    ]
    return BandCheck(*np.concatenate(pieces, axis=1)) if pieces else None


def _parts(blocks: Ints) -> Ints:
    labels = np.unique(blocks[blocks != NO_BLOCK])
    joined = np.searchsorted(labels, blocks) * min(len(labels), MOST_PARTS) // len(labels)
    return np.where(blocks == NO_BLOCK, NO_BLOCK, joined)


def _try(model: BandModel, errors: Errors, judges: list[tuple[Flags, WidthModel]], rate: float) -> BandCheck:
    """Each width model gives the edges of its own rows."""
    lower, upper = np.full((2, *errors.error.shape), np.nan)
    for rows, width_model in judges:
        if rows.any():
            below, upper[rows] = width_model.distances_for(errors.conditions[rows], rate)
            lower[rows] = -below
    return _within_limits(model, errors.conditions.middle, BandCheck(errors.error, lower, upper))


def _within_limits(model: BandModel, center: Floats, trial: BandCheck) -> BandCheck:
    if model.limits is None:
        return trial
    # A measurement on a limit is clipped too, so that rounding cannot put it outside.
    y = center + trial.error
    lower = center + trial.lower
    upper = center + trial.upper
    near = np.abs(y - np.clip(y, *model.limits)) < 1e-12 * model.forecaster.ensemble.extent
    clipped = np.clip([y, lower, upper, center], *model.limits)
    return BandCheck(
        np.where(near, clipped[0], y) - clipped[3], clipped[1] - clipped[3], clipped[2] - clipped[3]
    )
