"""The paper's own band (eq. 23): a point model plus an interval network that encloses its training errors."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from ..data.arrays import Floats
from ..data.experiments import Experiments
from ..interval import Interval
from ..network.error_network import enclose_errors
from ..network.shallow import IntervalNetwork, Network
from ..network.widening import outlier_budget
from .forecaster import Forecaster
from .runs import start_free_run, usable_warmup

MOST_WINDOW = 400  # columns
MOST_RESTARTED = 200_000  # rows, in all the runs from shorter warm-ups


@dataclass(frozen=True)
class Budget:
    """Step B1 again, for another coverage than that to which an interval network was `fitted`.

    `excess` (2, rows, outputs) is how far each training sample lies beyond each bound, largest first.
    """

    fitted: float
    excess: Annotated[Floats, "2, rows, outputs"]

    @classmethod
    def of(cls, fitted: float, bounds: Interval, Y: Floats) -> "Budget":
        inside_by = np.array([Y - bounds.lower, bounds.upper - Y])
        return cls(fitted, -np.sort(inside_by, axis=1))

    def applied(self, bounds: Interval, coverage: float, inside: Interval) -> Interval:
        """The `bounds`, each moved by a constant to leave out as many training samples as `coverage` allows.

        Bounds that narrow still contain `inside`.
        """
        if coverage == self.fitted:
            return bounds
        counts = np.count_nonzero(~np.isnan(self.excess[0]), axis=0)
        ranks = outlier_budget(counts, coverage)
        below, above = self.excess[:, ranks, np.arange(len(ranks))]
        if coverage > self.fitted:
            return bounds + Interval(-np.maximum(below, 0), np.maximum(above, 0))
        lower = bounds.lower - np.minimum(below, 0)
        upper = bounds.upper + np.minimum(above, 0)
        return Interval.unchecked(np.minimum(lower, inside.lower), np.maximum(upper, inside.upper))


@dataclass(frozen=True)
class PaperBand:
    network: IntervalNetwork
    budget: Budget

    def bounds(self, simulated: Floats, windows: Floats, coverage: float) -> Interval:
        bounds = self.network(windows)
        return self.budget.applied(bounds, coverage, Interval(bounds.mid)) + simulated


def window_lags(memory: int, signals: int) -> int:
    """M of eq. 24: the point model's own longest lag, as far as the window has room."""
    return max(min(memory, MOST_WINDOW // signals), 1)


def fit_paper_band(
    forecaster: Forecaster, data: Experiments, coverage: float, seed: int
) -> tuple[PaperBand, Network]:
    """Stages A and B on the free run's training errors. Also returns the point network of stage A."""
    windows, errors = _training_runs(forecaster, data, coverage)
    usable = forecaster.window.usable
    offset = windows.mean(axis=0)
    centred = (windows - offset)[:, usable]
    point, found = enclose_errors(centred, errors, coverage, np.random.default_rng(seed))
    # The networks take the whole window, with zero weights on the columns that they may not read.
    lower, upper, W1 = np.zeros((3, len(point.b1), len(usable)))
    lower[:, usable] = found.W1.lower
    upper[:, usable] = found.W1.upper
    W1[:, usable] = point.W1
    # Room for the rounding of a run that is started or cut into pieces differently.
    room = 1e-9 * forecaster.ensemble.extent
    network = replace(found, W1=Interval(lower, upper), b2=found.b2 + Interval(-room, room), offset=offset)
    band = PaperBand(network, Budget.of(coverage, network(windows), errors))
    return band, replace(point, W1=W1, b1=point.b1 - W1 @ offset)


def _training_runs(forecaster: Forecaster, data: Experiments, coverage: float) -> tuple[Floats, Floats]:
    """The windows and errors of the free runs through the data, after the usual warm-up.

    To enclose every sample, they are also taken after each shorter warm-up that fixes the state, in the rows
    where that run differs from the usual one.
    """
    usual = forecaster.warmup
    shorter = range(max(forecaster.ensemble.memory, 1), usual) if coverage == 1 else range(0)
    rows_each = MOST_RESTARTED // (len(shorter) * len(data.lengths) + 1)
    if rows_each <= usual:  # Only the shortest is tried.
        shorter = shorter[:1]
    rows_each = min(int(25 * forecaster.time), rows_each)
    tolerance = 1e-11 * forecaster.ensemble.extent.min()

    windows, errors = [], []
    for span in data.spans:
        U = data.U[span]
        Y = data.Y[span]
        first = usable_warmup(forecaster, Y, usual)
        reference = None  # the windows of the experiment's first run, which goes to its end
        for warmup in (first, *shorter):
            if warmup >= len(U) or warmup < usable_warmup(forecaster, Y, warmup):
                continue
            rows = slice(warmup, len(U) if reference is None else first + rows_each)
            state = start_free_run(forecaster, U, Y[:warmup])
            run = forecaster.simulate(state, U[rows], span.start + warmup)
            if reference is None:
                reference = np.vstack([np.full((warmup, run.windows.shape[1]), np.inf), run.windows])
                new = np.ones(len(run.center), dtype=bool)
            else:
                new = np.abs(run.windows - reference[rows]).max(axis=1) > tolerance
            windows.append(run.windows[new])
            errors.append((Y[rows] - run.center)[new])
    return np.vstack(windows), np.vstack(errors)
