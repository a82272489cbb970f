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
MOST_RESTARTED = 200_000  # rows


@dataclass(frozen=True)
class Budget:
    """Step B1 again, for another coverage than that to which an interval network was `fitted`.

    `excess` (2, rows, outputs) is how far each training sample lies beyond each bound, largest first.
    """

    fitted: float
    excess: Annotated[Floats, "2, rows, outputs"]

    @classmethod
    def of(cls, fitted: float, bounds: Interval, Y: Floats) -> "Budget":
        return cls(fitted, -np.sort([Y - bounds.lower, bounds.upper - Y], axis=1))

    def applied(self, bounds: Interval, coverage: float, inside: Interval) -> Interval:
        """Moved until `coverage` allows the training samples outside them, but never past `inside`."""
        if coverage == self.fitted:
            return bounds
        ranks = outlier_budget(np.count_nonzero(~np.isnan(self.excess[0]), axis=0), coverage)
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
    """M of eq. 24, which is the point model's own."""
    return max(min(memory, MOST_WINDOW // signals), 1)


def fit_paper_band(
    forecaster: Forecaster, data: Experiments, coverage: float, seed: int
) -> tuple[PaperBand, Network]:
    """Stages A and B on the free run's training errors. Also returns the point network of stage A."""
    windows, errors = _training_runs(forecaster, data, coverage)
    usable = forecaster.window.usable
    offset = windows.mean(axis=0)
    point, found = enclose_errors(
        (windows - offset)[:, usable], errors, coverage, np.random.default_rng(seed)
    )
    lower, upper, W1 = np.zeros((3, len(point.b1), len(usable)))
    lower[:, usable], upper[:, usable], W1[:, usable] = found.W1.lower, found.W1.upper, point.W1
    # Room for the rounding of a run that is started or cut otherwise than these.
    room = 1e-9 * forecaster.ensemble.extent
    network = replace(found, W1=Interval(lower, upper), b2=found.b2 + Interval(-room, room), offset=offset)
    band = PaperBand(network, Budget.of(coverage, network(windows), errors))
    return band, replace(point, W1=W1, b1=point.b1 - W1 @ offset)


def _training_runs(forecaster: Forecaster, data: Experiments, coverage: float) -> tuple[Floats, Floats]:
    """The windows and errors after the usual warm-up.

    To enclose every sample, they are also taken after each shorter warm-up that fixes the state, for as
    long as that run differs.
    """
    windows, errors, usual = [], [], forecaster.warmup
    shorter = range(max(forecaster.ensemble.memory, 1), usual) if coverage == 1 else ()
    longest = MOST_RESTARTED // (len(shorter) * len(data.lengths) + 1)
    for span in data.spans:
        U = data.U[span]
        Y = data.Y[span]
        reference = None
        first = usable_warmup(forecaster, Y, usual)
        for warmup in (first, *shorter[:: 1 if longest > usual else usual]):
            if warmup >= len(U) or warmup < usable_warmup(forecaster, Y, warmup):
                continue
            stop = len(U) if reference is None else first + min(int(25 * forecaster.time), longest)
            state = start_free_run(forecaster, U, Y[:warmup])
            run = forecaster.simulate(state, U[warmup:stop], span.start + warmup)
            new = np.ones(len(run.center), dtype=bool)
            if reference is None:
                reference = np.vstack([np.full((warmup, run.windows.shape[1]), np.inf), run.windows])
            else:
                new = (
                    np.abs(run.windows - reference[warmup:stop]).max(axis=1)
                    > 1e-11 * forecaster.ensemble.extent.min()
                )
            windows.append(run.windows[new])
            errors.append((Y[warmup:stop] - run.center)[new])
    return np.vstack(windows), np.vstack(errors)
