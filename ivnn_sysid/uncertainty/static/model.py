"""The fitted static model: both stages, cross-fitted and calibrated, over plain arrays."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from ...data.arrays import Flags, Floats, Ints
from ...data.experiments import middle_and_extent
from ...interval.arithmetic import Interval
from ...interval.rounding import SMALLEST_NORMAL
from ...network.complexity import choose_hidden, run_lengths_to_try, train_on_runs
from ...network.shallow import IntervalNetwork, Network, activate
from ...network.training import location_and_scale, reciprocal
from ...network.widening import widen
from ...numerics.parallel import workers
from ..calibration import Calibration
from ..paper import Budget
from ..support import Support
from .folds import held_out_distances, near_rows

Rows = slice | Flags

_FEW_ROWS = 5000  # Up to here, several starts cost little.
_SEARCH_EFFORT = 250  # Starts of stage B times weights.
_TIE = 1.2  # Correlated errors are worth few samples, which cannot tell misfits within this factor apart.
STEEPER = 1.5  # Times the network's slope: tanh flattens toward the edge of the data, where a plant need not.
_BLOCK = 8192  # Rows of the band at a time, to bound the temporary arrays.


@dataclass(frozen=True)
class Settings:
    """The choices that stages A and B need."""

    hidden: int | None  # None is chosen from the data.
    activation: str
    coverage: float
    symmetric: bool
    solver: str


@dataclass(frozen=True, eq=False)
class Samples:
    """Rows kept for a refit, with their held-out errors and their distances from the training data."""

    Q: Annotated[Floats, "rows, inputs"]
    Y: Annotated[Floats, "rows, outputs"]
    errors: Annotated[Floats, "rows, outputs"]
    distance: Annotated[Floats, "rows, outputs"]

    @property
    def counts(self) -> Ints:
        """The measurements of each output."""
        return np.asarray(np.count_nonzero(~np.isnan(self.Y), axis=0))

    def __getitem__(self, rows: Rows) -> Samples:
        return Samples(*(values[rows] for values in vars(self).values()))

    def joined(self, later: Samples) -> Samples:
        return Samples(*map(np.vstack, zip(vars(self).values(), vars(later).values(), strict=True)))


@dataclass(frozen=True, eq=False)
class StaticModel:
    """A point network and its interval extension, with a `Support` for each output.

    Without a `calibration`, the band is the interval network's own bounds, and `budget` serves other rates.
    With one, `budget` holds what the band at `coverage=1.0` still needs to enclose every known error.
    """

    network: Network
    interval_network: IntervalNetwork
    calibration: Calibration | None
    budget: Budget
    supports: tuple[Support, ...]
    samples: Samples
    settings: Settings

    def band(self, Q: Floats | Interval, coverage: float) -> tuple[Floats, Interval, Flags]:
        """Return the centre, the bounds, and which rows lie outside the data, for centred inputs.

        For interval inputs, the bounds contain those of every point in the box.
        """
        center = self.network(Q.mid if isinstance(Q, Interval) else Q)
        if not np.isfinite(center).all():
            raise ValueError(f"The network overflows at row {np.argwhere(~np.isfinite(center))[0, 0]} of X.")
        edges = np.empty((2, *center.shape))
        outside = np.empty(len(center), dtype=bool)
        for start in range(0, len(center), _BLOCK):
            rows = slice(start, start + _BLOCK)
            edges[:, rows], outside[rows] = self._edges(Q[rows], center[rows], coverage)
        return center, Interval.unchecked(edges[0], edges[1]).hull(center), outside

    def _edges(self, Q: Floats | Interval, center: Floats, coverage: float) -> tuple[Floats, Flags]:
        if isinstance(Q, Interval):
            lower = Q.lower
            upper = Q.upper
            centers = self.network.to_intervals()(Q)
        else:
            lower = Q
            upper = Q
            centers = Interval(center)
        if self.calibration is None:
            bounds = self.budget.applied(self.interval_network(Q), coverage, centers)
        else:
            bounds = self.calibrated(Q, centers, coverage)
            if coverage == 1:
                bounds = self.budget.applied(bounds, coverage, centers)
        lower, upper = np.ascontiguousarray(lower), np.ascontiguousarray(upper)
        distances, by_output = zip(*(support.judge(lower, upper) for support in self.supports), strict=True)
        extrapolation = np.hstack(by_output)
        if extrapolation.any():
            bounds = bounds + Interval.unchecked(-extrapolation, extrapolation)
        return np.array([bounds.lower, bounds.upper]), np.max(distances, axis=0) > 0

    def calibrated(self, Q: Floats | Interval, centers: Interval, coverage: float) -> Interval:
        """Each edge lies q · (floor + gain · the network's radius) from the centre, for its quantile q."""
        assert self.calibration is not None
        tail = np.maximum((1 - coverage) / 2, 1 / (self.samples.counts + 2))
        sides = self.calibration.quantiles(-special.ndtri(tail))
        if self.settings.symmetric:
            sides = np.broadcast_to(sides.max(axis=0), sides.shape)
        gain_below, gain_above = sides * self.calibration.gain
        floor_below, floor_above = sides * self.calibration.floor
        bounds = self.interval_network(Q)
        # centre + gain × (bound − centre), with each interval used once to keep boxes tight.
        below = (1 - Interval(gain_below)) * centers + gain_below * bounds - floor_below
        above = (1 - Interval(gain_above)) * centers + gain_above * bounds + floor_above
        return Interval.unchecked(below.lower, above.upper)


@dataclass(frozen=True, eq=False)
class _Stages:
    """The paper's two stages on any rows of the data. Stage A has `restarts`, and stage B has `starts`."""

    Q: Floats
    Y: Floats
    settings: Settings
    hidden: int
    restarts: int
    starts: int

    def stage_a(
        self, rows: Rows, rng: np.random.Generator, run_length: float
    ) -> tuple[Network, np.random.Generator]:
        """The generator comes back too: another process advances only its own copy."""
        Q, Y = self.Q[rows], self.Y[rows]
        return train_on_runs(Q, Y, self.hidden, self.settings.activation, rng, self.restarts, run_length), rng

    def stage_b(self, network: Network, rows: Rows, rng: np.random.Generator) -> IntervalNetwork:
        return widen(
            network,
            self.Q[rows],
            self.Y[rows],
            rng,
            coverage=self.settings.coverage,
            symmetric=self.settings.symmetric,
            solver=self.settings.solver,
            starts=self.starts,
        )


class _CrossFit(NamedTuple):
    """Stage A without each fold, with each `run_length` rows counted as one, and the held-out errors."""

    run_length: float
    networks: list[Network]
    errors: Floats


def fit_static(
    Q: Floats, Y: Floats, folds: NDArray[np.intp] | None, settings: Settings, rng: np.random.Generator
) -> StaticModel:
    """Fit to centred inputs `Q` and outputs `Y`, and calibrate on a refit without each fold."""
    restarts = 3 if len(Q) <= _FEW_ROWS else 1
    hidden = settings.hidden or choose_hidden(Q, Y, settings.activation, rng, restarts)
    # Each start of stage B costs more with more weights. A band that is calibrated afterwards gets just one.
    weights = hidden * (Q.shape[1] + Y.shape[1] + 1)
    starts = 1 if folds is not None else restarts * int(np.clip(_SEARCH_EFFORT // weights, 1, 8))
    stages = _Stages(Q, Y, settings, hidden, restarts, starts)
    tests = [] if folds is None else [folds == fold for fold in np.unique(folds)]
    # A generator for each fit, so that the point networks do not depend on the solver.
    own_rng, *fold_rngs = rng.spawn(1 + len(tests))

    distance = np.zeros_like(Y)
    judged = np.zeros(Y.shape, dtype=bool)
    for output, rows in enumerate(~np.isnan(Y.T)):
        if folds is not None:
            distance[rows, output] = held_out_distances(Q[rows], folds[rows])
        judged[rows, output] = near_rows(distance[rows, output], settings.coverage)
    best = _best_cross_fit(stages, tests, fold_rngs, judged)
    network, _ = stages.stage_a(slice(None), own_rng, best.run_length)
    interval_network = stages.stage_b(network, slice(None), own_rng)

    radii = np.empty((2, *Y.shape))
    with workers(None) as pool:
        tasks = zip(best.networks, [~test for test in tests], fold_rngs, strict=True)
        widened = pool.map(stages.stage_b, tasks)
    for test, fitted, intervals in zip(tests, best.networks, widened, strict=True):
        radii[:, test] = radii_of(fitted, intervals, Q[test])
    samples = Samples(Q, Y.copy(), best.errors, distance)
    supports = tuple(find_support(network, Q, y, output) for output, y in enumerate(Y.T))
    return calibrate(network, interval_network, supports, samples, radii if tests else None, settings)


def _best_cross_fit(
    stages: _Stages, tests: list[Flags], rngs: list[np.random.Generator], judged: Flags
) -> _CrossFit:
    """The longest run length, and so the strongest weight decay, whose held-out error is near the least."""
    plain = _cross_fit(stages, tests, rngs, 1.0)
    longest_first = [_cross_fit(stages, tests, rngs, length) for length in run_lengths_to_try(plain.errors)]
    fits = [*longest_first, plain]
    _, scale = location_and_scale(stages.Y)
    misfit = np.array([np.mean(np.abs(fit.errors), axis=0, where=judged) @ reciprocal(scale) for fit in fits])
    return fits[np.argmax(misfit <= _TIE * misfit.min())]


def _cross_fit(
    stages: _Stages, tests: list[Flags], rngs: list[np.random.Generator], run_length: float
) -> _CrossFit:
    """`rngs` has a generator for each fold, and they advance."""
    with workers(None) as pool:
        tasks = [(~test, rng, run_length) for test, rng in zip(tests, rngs, strict=True)]
        trained = pool.map(stages.stage_a, tasks)
    networks = [network for network, _ in trained]
    rngs[:] = [rng for _, rng in trained]
    errors = np.zeros_like(stages.Y)
    for test, network in zip(tests, networks, strict=True):
        errors[test] = stages.Y[test] - network(stages.Q[test])
    return _CrossFit(run_length, networks, errors)


def calibrate(
    network: Network,
    interval_network: IntervalNetwork,
    supports: tuple[Support, ...],
    samples: Samples,
    held_out_radii: Floats | None,
    settings: Settings,
) -> StaticModel:
    """Calibrate on the held-out errors. With no `held_out_radii`, the interval network is the band."""
    Q, Y = samples.Q, samples.Y
    budget = Budget.of(settings.coverage, interval_network(Q), Y)
    model = StaticModel(network, interval_network, None, budget, supports, samples, settings)
    if held_out_radii is None:
        return model
    errors = np.full(Y.shape, np.nan)
    for output, measured in enumerate(~np.isnan(Y.T)):
        rows = np.flatnonzero(measured)[near_rows(samples.distance[measured, output], settings.coverage)]
        errors[rows, output] = samples.errors[rows, output]
    least = np.full(Y.shape[1], SMALLEST_NORMAL)
    calibration = Calibration.of(errors, held_out_radii, spread=np.zeros(Y.shape), least=least)
    model = replace(model, calibration=calibration)

    # At coverage=1.0 the band must enclose both the training errors and the held-out ones.
    center = network(Q)
    widest = model.calibrated(Q, Interval(center), 1.0)
    worst_trained = Budget.of(0.0, widest, Y).excess[:, :1]
    worst_held_out = Budget.of(0.0, widest, center + samples.errors).excess[:, :1]
    worst = np.fmax(worst_trained, worst_held_out)
    return replace(model, budget=Budget(fitted=0.0, excess=worst * (1 + 1e-9)))


def find_support(network: Network, Q: Floats, y: Floats, output: int) -> Support:
    """The support of the rows in which one output was measured as `y`.

    Outside it, the output may change `STEEPER` times as fast as at the network's steepest slope. That slope
    is the 99% quantile over the rows, and at least 1 in standardised units.
    """
    measured = ~np.isnan(y)
    _, scale = location_and_scale(Q)
    Q, y = Q[measured], y[measured]
    _, slopes = activate(Q @ network.W1.T + network.b1, network.activation)
    (level,), (deviation,) = location_and_scale(y[:, None])
    unit = float(deviation or abs(level) or 1.0)  # An output that never moved has no scale of its own.
    gradients = (slopes * (network.W2[output] / unit)) @ (network.W1 * scale)
    steepest = unit * max(float(np.quantile(np.linalg.norm(gradients, axis=1), 0.99)), 1.0)
    _, extent = middle_and_extent(Q)
    return Support.of(Q, STEEPER * steepest * (extent * reciprocal(scale))[:, None])


def radii_of(network: Network, interval_network: IntervalNetwork, Q: Floats) -> Floats:
    """Return how far each bound lies from the centre, indexed by (side, row, output)."""
    center = network(Q)
    bounds = interval_network(Q)
    return np.array([center - bounds.lower, bounds.upper - center])
