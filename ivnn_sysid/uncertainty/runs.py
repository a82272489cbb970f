"""Drive the forecaster through whole experiments, or sample by sample, in bounded memory."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from ..data.arrays import Flags, Floats
from ..data.experiments import fill_gaps
from ..data.query import Query
from .forecaster import Forecast, Forecaster, NoSteadyStateError, State

PIECE = 4096
EARLY_RESTART = 8  # rows: the filter corrects a start only linearly, so one sample must not serve long


def start_free_run(forecaster: Forecaster, U: Floats, Y: Floats) -> State:
    """The state after the warm-up `Y`, which may be empty. `U` has at least as many rows, and one."""
    # The run starts at the last measurement, and looks back far enough to find one of each output.
    ends = [int(rows[-1]) + 1 for column in Y.T if len(rows := np.flatnonzero(~np.isnan(column)))]
    known = max(ends, default=0)
    if len(ends) < Y.shape[1] and not forecaster.stability.settles:
        raise NoSteadyStateError
    if ends:
        first = max((known if known - min(ends) < forecaster.warmup else min(ends)) - forecaster.warmup, 0)
        state = forecaster.begin(U[first:known], Y[first:known], free=True)
    else:
        state = forecaster.begin_at_rest(U[0])
    for first in range(known, len(Y), PIECE):
        forecaster.advance(state, U[first : min(first + PIECE, len(Y))], row=first)
    return state


def usable_warmup(forecaster: Forecaster, Y: Floats, warmup: int) -> int:
    """For judging an experiment: with no steady state, a run waits for a measurement of each output."""
    if forecaster.stability.settles:
        return warmup
    return max(warmup, 1 + int(np.argmax(np.r_[~np.isnan(Y), np.ones((1, Y.shape[1]), bool)], axis=0).max()))


class Run:
    """One experiment, which takes in measurements as they come.

    The ensemble starts from the first of them, and again when there are a few and when there is a whole
    warm-up. After that it runs free, and the error process corrects it. An unstable one keeps starting anew.
    """

    def __init__(self, forecaster: Forecaster, state: State | None = None, row: int = 0) -> None:
        self.forecaster, self.state, self.row = forecaster, state, row
        self._recent = np.empty((0, len(forecaster.window.direct) + len(forecaster.processes)))
        self._restarts = sorted({1, min(EARLY_RESTART, forecaster.warmup), forecaster.warmup})
        self._since = 0  # rows since the last start

    def advance(self, U: Floats, Y: Floats | None = None, lead: int = 1) -> Iterator[tuple[slice, Forecast]]:
        """As `Forecaster.advance`, in pieces, each with its rows of `U`. With no state there is none."""
        first = 0
        rows = len(U) - lead + 1
        while first < rows:
            stop = min(first + max(PIECE, lead), rows)
            restart = False
            restarting = bool(self._restarts or self.forecaster.stability.unstable)
            if Y is not None and restarting:
                # The measurement that ends a free run always brings a restart.
                free = self.state is None or self.state.free
                wait = (
                    self._restarts[0] - len(self._recent)
                    if self._restarts
                    else int(self.forecaster.longest_run) - self._since
                )
                due = first if free else first + max(wait - 1, 0)
                measured = np.flatnonzero(~np.isnan(Y[due:stop]).all(axis=1))
                stop, restart = (due + int(measured[0]) + 1, True) if len(measured) else (stop, False)
            given = None if Y is None else Y[first:stop]
            if self.state is not None:
                inputs = U[first : stop + lead - 1]
                forecast = self.forecaster.advance(self.state, inputs, given, lead, self.row)
                yield slice(first + lead - 1, stop + lead - 1), forecast
            if restarting:
                self.remember(U[first:stop], given)
            if restart:
                inputs, outputs = np.hsplit(self._recent, [U.shape[1]])
                self.state = self.forecaster.begin(inputs, outputs, free=False)
                self._restarts = [size for size in self._restarts if size > len(self._recent)]
            self._since = 0 if restart else self._since + stop - first
            self.row = self.row + stop - first
            first = stop

    def take_in(self, U: Floats, Y: Floats) -> None:
        """Advance through rows whose forecasts nobody needs."""
        deque(self.advance(U, Y), maxlen=0)

    def remember(self, U: Floats, Y: Floats | None) -> None:
        """Keep the last rows, from the first measurement on, for a restart."""
        Y = np.full((len(U), len(self.forecaster.processes)), np.nan) if Y is None else Y
        seen = np.logical_or.accumulate(~np.isnan(Y).all(axis=1)) | bool(len(self._recent))
        self._recent = np.vstack([self._recent, np.hstack([U, Y])[seen]])[-self.forecaster.warmup :]


def free_run(forecaster: Forecaster, state: State, U: Floats, row: int) -> Iterator[tuple[slice, Forecast]]:
    """Forecasts of `U`, whose first row is `row`, with no measurement. `state` advances."""
    for first in range(0, len(U), PIECE):
        piece = U[first : first + PIECE]
        yield slice(row + first, row + first + len(piece)), forecaster.advance(state, piece, row=row + first)


def _rolling(
    forecaster: Forecaster, U: Floats, Y: Floats, horizon: int, row: int
) -> Iterator[tuple[slice, Forecast]]:
    """Rows that no measurement reaches are a run from the steady state. With none they count as warm-up,
    unless that would leave nothing predicted."""
    run = Run(forecaster, row=row)
    measured = np.flatnonzero(~np.isnan(Y[:-horizon]).all(axis=1))
    if 0 not in measured[:1]:
        try:
            run.state = forecaster.begin_at_rest(U[0])
        except NoSteadyStateError:
            if not len(measured):
                raise
    run.take_in(U[:1], Y[:1])
    for rows, forecast in run.advance(U[1:], Y[1 : len(Y) - horizon + 1], horizon):
        yield slice(row + 1 + rows.start, row + 1 + rows.stop), forecast


def forecasts(forecaster: Forecaster, query: Query) -> Iterator[tuple[slice, Forecast]]:
    """Every forecast that a query asks for, each with its rows. The rows left over are warm-up."""
    for span in query.spans:
        U, Y = query.U[span], query.Y[span]
        if len(U) <= (query.horizon or query.warmup):
            continue
        if query.horizon is None:
            state = start_free_run(forecaster, U, Y[: query.warmup])
            yield from free_run(forecaster, state, U[query.warmup :], span.start + query.warmup)
        else:
            yield from _rolling(forecaster, U, Y, query.horizon, span.start)


def repeat_warmup(forecaster: Forecaster, query: Query, center: Floats, warmup: Flags) -> None:
    """Write the given outputs into the warm-up rows, with any gaps interpolated."""
    for span in query.spans:
        rows = slice(span.start, span.start + int(warmup[span].sum()))
        given = np.vstack([query.Y[rows], center[rows.stop : min(rows.stop + 1, span.stop)]])
        center[rows] = fill_gaps(given, forecaster.ensemble.middle)[: rows.stop - rows.start]
