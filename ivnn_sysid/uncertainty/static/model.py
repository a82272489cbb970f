"""The fitted static model: both stages, cross-fitted and calibrated, over plain arrays."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Annotated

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
STEEPER = 1.5  # A tanh network flattens toward the edge of its data, where a plant need not.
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
            bounds = self.budget.applied(bounds, coverage, centers) if coverage == 1 else bounds
        lower, upper = np.ascontiguousarray(lower), np.ascontiguousarray(upper)
        distances, by_output = zip(*(support.judge(lower, upper) for support in self.supports), strict=True)
        if (extrapolation := np.hstack(by_output)).any():
            bounds = bounds + Interval.unchecked(-extrapolation, extrapolation)
        return np.array([bounds.lower, bounds.upper]), np.max(distances, axis=0) > 0

    def calibrated(self, Q: Floats | Interval, centers: Interval, coverage: float) -> Interval:
        """The bounds, stretched about `centers` as the held-out errors ask."""
        assert self.calibration is not None
        tail = np.maximum((1 - coverage) / 2, 1 / (self.samples.counts + 2))
        sides = self.calibration.quantiles(-special.ndtri(tail))
        bounds = self.interval_network(Q)
        sides = np.broadcast_to(sides.max(axis=0), sides.shape) if self.settings.symmetric else sides
        gains, floors = sides * self.calibration.gain, sides * self.calibration.floor
        # centre + gain × (bound − centre), with each interval used once to keep boxes tight.
        below, above = ((1 - Interval(gain)) * centers + gain * bounds for gain in gains)
        return Interval.unchecked((below - floors[0]).lower, (above + floors[1]).upper)


def fit_static(
    Q: Floats, Y: Floats, folds: NDArray[np.intp] | None, settings: Settings, rng: np.random.Generator
) -> StaticModel:
    """Fit to centred inputs `Q` and outputs `Y`, and calibrate on a refit without each fold."""
    restarts = 3 if len(Q) <= _FEW_ROWS else 1
    hidden = settings.hidden or choose_hidden(Q, Y, settings.activation, rng, restarts)
    # Each start of stage B costs more with more weights. A band that is stretched afterwards gets just one.
    weights = hidden * (Q.shape[1] + Y.shape[1] + 1)
    starts = 1 if folds is not None else restarts * int(np.clip(_SEARCH_EFFORT // weights, 1, 8))
    tests = [] if folds is None else [folds == fold for fold in np.unique(folds)]
    # A stream for each fit, so that the point networks do not depend on the solver.
    stream, *streams = rng.spawn(1 + len(tests))

    def stage_a(rows: Rows, stream: np.random.Generator, run_length: float) -> Network:
        return train_on_runs(Q[rows], Y[rows], hidden, settings.activation, stream, restarts, run_length)

    def stage_b(network: Network, rows: Rows, stream: np.random.Generator) -> IntervalNetwork:
        return widen(
            network,
            Q[rows],
            Y[rows],
            stream,
            coverage=settings.coverage,
            symmetric=settings.symmetric,
            solver=settings.solver,
            starts=starts,
        )

    def train_fold(fold: int, run_length: float) -> tuple[Network, np.random.Generator]:
        # The stream comes back too: another process advances only its own copy.
        return stage_a(~tests[fold], streams[fold], run_length), streams[fold]

    def cross_fit(run_length: float) -> tuple[float, list[Network], Floats]:
        networks = []
        errors = np.zeros_like(Y)
        with workers(None) as pool:
            trained = pool.map(train_fold, [(fold, run_length) for fold in range(len(tests))])
        for fold, (fitted, advanced) in enumerate(trained):
            networks.append(fitted)
            streams[fold] = advanced
            errors[tests[fold]] = Y[tests[fold]] - fitted(Q[tests[fold]])
        return run_length, networks, errors

    distance = np.zeros_like(Y)
    judged = np.zeros(Y.shape, dtype=bool)
    for output, rows in enumerate(~np.isnan(Y.T)):
        if folds is not None:
            distance[rows, output] = held_out_distances(Q[rows], folds[rows])
        judged[rows, output] = near_rows(distance[rows, output], settings.coverage)
    plain = cross_fit(1.0)
    gain = reciprocal(location_and_scale(Y)[1])
    fits = [*map(cross_fit, run_lengths_to_try(plain[2])), plain]  # The strongest decay comes first.
    misfit = np.array([np.mean(np.abs(errors), axis=0, where=judged) @ gain for _, _, errors in fits])
    run_length, networks, errors = fits[np.argmax(misfit <= _TIE * misfit.min())]
    network = stage_a(slice(None), stream, run_length)
    interval_network = stage_b(network, slice(None), stream)

    radii = np.empty((2, *Y.shape))
    with workers(None) as pool:
        widened = pool.map(stage_b, zip(networks, [~test for test in tests], streams, strict=True))
    for test, fitted, intervals in zip(tests, networks, widened, strict=True):
        radii[:, test] = radii_of(fitted, intervals, Q[test])
    samples = Samples(Q, Y.copy(), errors, distance)
    supports = tuple(find_support(network, Q, y, output) for output, y in enumerate(Y.T))
    return calibrate(network, interval_network, supports, samples, radii if tests else None, settings)


def calibrate(
    network: Network,
    interval_network: IntervalNetwork,
    supports: tuple[Support, ...],
    samples: Samples,
    held_out_reaches: Floats | None,
    settings: Settings,
) -> StaticModel:
    """On the held-out errors, given their radii; otherwise the interval network is the band."""
    Q, Y = samples.Q, samples.Y
    budget = Budget.of(settings.coverage, interval_network(Q), Y)
    model = StaticModel(network, interval_network, None, budget, supports, samples, settings)
    if held_out_reaches is None:
        return model
    errors = np.full(Y.shape, np.nan)
    for output, measured in enumerate(~np.isnan(Y.T)):
        rows = np.flatnonzero(measured)[near_rows(samples.distance[measured, output], settings.coverage)]
        errors[rows, output] = samples.errors[rows, output]
    least = np.full(Y.shape[1], SMALLEST_NORMAL)
    model = replace(model, calibration=Calibration.of(errors, held_out_reaches, np.zeros(Y.shape), least))
    center = network(Q)
    widest = model.calibrated(Q, Interval(center), 1.0)
    worst = np.fmax(*(Budget.of(0.0, widest, known).excess[:, :1] for known in (Y, center + samples.errors)))
    return replace(model, budget=Budget(0.0, worst * (1 + 1e-9)))


def find_support(network: Network, Q: Floats, y: Floats, output: int) -> Support:
    """Where one output was measured as `y`. Outside, it may change by the network's steepest slope."""
    measured = ~np.isnan(y)
    scale = location_and_scale(Q)[1]
    Q, y = Q[measured], y[measured]
    slopes = activate(Q @ network.W1.T + network.b1, network.activation)[1]
    level, spread = (float(value[0]) for value in location_and_scale(y[:, None]))
    unit = spread or abs(level) or 1.0  # An output that never moved has no scale of its own.
    gradients = (slopes * (network.W2[output] / unit)) @ (network.W1 * scale)
    steepest = unit * max(float(np.quantile(np.linalg.norm(gradients, axis=1), 0.99)), 1.0)
    return Support.of(Q, STEEPER * steepest * (middle_and_extent(Q)[1] * reciprocal(scale))[:, None])


def radii_of(network: Network, interval_network: IntervalNetwork, Q: Floats) -> Floats:
    """Return how far each bound lies from the centre, indexed by (side, row, output)."""
    center = network(Q)
    bounds = interval_network(Q)
    return np.array([center - bounds.lower, bounds.upper - center])
