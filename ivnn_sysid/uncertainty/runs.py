"""Drive the forecaster through whole experiments, or sample by sample, in bounded memory."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from ..data.arrays import Flags, Floats
from ..data.experiments import fill_gaps
from ..data.query import Query
from .forecaster import Forecast, Forecaster, NoSteadyStateError, State

PIECE = 4096  # rows at a time
EARLY_RESTART = 8  # rows: the filter corrects only linearly, so a start from one sample is soon replaced


def start_free_run(forecaster: Forecaster, U: Floats, Y: Floats) -> State:
    """The state after the warm-up `Y`, which may be empty. `U` has at least as many rows, and at least one.

    The start is estimated from the rows up to the last measurement, and then runs free to the end of `Y`.
    """
    measured_rows = [np.flatnonzero(~np.isnan(column)) for column in Y.T]
    ends = [int(rows[-1]) + 1 for rows in measured_rows if len(rows)]
    if len(ends) < Y.shape[1] and not forecaster.stability.settles:
        raise NoSteadyStateError
    end = max(ends, default=0)
    if ends:
        first = end - forecaster.warmup
        if min(ends) <= first:  # Look further back, for an output with no measurement in those rows.
            first = min(ends) - forecaster.warmup
        rows = slice(max(first, 0), end)
        state = forecaster.begin(U[rows], Y[rows], free=True)
    else:
        state = forecaster.begin_at_rest(U[0])
    for first in range(end, len(Y), PIECE):
        forecaster.advance(state, U[first : min(first + PIECE, len(Y))], row=first)
    return state


def usable_warmup(forecaster: Forecaster, Y: Floats, warmup: int) -> int:
    """`warmup`, or for a model with no steady state, enough rows to hold a measurement of each output."""
    if forecaster.stability.settles:
        return warmup
    measured = ~np.isnan(Y)
    firsts = [int(column.argmax()) if column.any() else len(Y) for column in measured.T]
    return max(warmup, 1 + max(firsts))


class Run:
    """One experiment, which takes in measurements as they come.

    The ensemble starts from the first of them, again after `EARLY_RESTART` rows, and again after a whole
    warm-up. From then on it runs free, and the Kalman filter corrects it. An unstable one keeps restarting.
    """

    def __init__(self, forecaster: Forecaster, row: int = 0) -> None:
        self.forecaster = forecaster
        self.state: State | None = None
        self.row = row
        self._recent = np.empty((0, len(forecaster.window.direct) + len(forecaster.processes)))  # [U, Y]
        # The numbers of recent rows at which a restart is still due.
        self._restarts = sorted({1, min(EARLY_RESTART, forecaster.warmup), forecaster.warmup})
        self._since = 0  # rows since the last start

    def advance(self, U: Floats, Y: Floats | None = None, lead: int = 1) -> Iterator[tuple[slice, Forecast]]:
        """As `Forecaster.advance`, in pieces, each with its rows of `U`.

        Rows that come before the run has a state get no forecast.
        """
        first = 0
        rows = len(U) - lead + 1
        while first < rows:
            stop = min(first + max(PIECE, lead), rows)
            may_restart = bool(self._restarts or self.forecaster.stability.unstable)
            restart_row = self._next_restart(Y, first, stop) if Y is not None and may_restart else None
            if restart_row is not None:
                stop = restart_row + 1
            given = None if Y is None else Y[first:stop]
            if self.state is not None:
                inputs = U[first : stop + lead - 1]
                forecast = self.forecaster.advance(self.state, inputs, given, lead, self.row)
                yield slice(first + lead - 1, stop + lead - 1), forecast
            if may_restart:
                self.remember(U[first:stop], given)
            if restart_row is None:
                self._since += stop - first
            else:
                self._restart()
            self.row += stop - first
            first = stop

    def _next_restart(self, Y: Floats, first: int, stop: int) -> int | None:
        """The measured row, from `first` up to `stop`, after which the ensemble starts anew."""
        if self.state is None or self.state.free:
            wait = 0  # the measurement that ends a free run always brings a restart
        elif self._restarts:
            wait = self._restarts[0] - len(self._recent)
        else:
            wait = int(self.forecaster.longest_run) - self._since
        due = first + max(wait - 1, 0)
        measured = np.flatnonzero(~np.isnan(Y[due:stop]).all(axis=1))
        return due + int(measured[0]) if len(measured) else None

    def _restart(self) -> None:
        U, Y = np.hsplit(self._recent, [len(self.forecaster.window.direct)])
        self.state = self.forecaster.begin(U, Y, free=False)
        self._restarts = [size for size in self._restarts if size > len(self._recent)]
        self._since = 0

    def take_in(self, U: Floats, Y: Floats) -> None:
        """Advance through rows whose forecasts nobody needs."""
        deque(self.advance(U, Y), maxlen=0)

    def remember(self, U: Floats, Y: Floats | None) -> None:
        """Keep the last rows, from the first measurement on, for a restart."""
        Y = np.full((len(U), len(self.forecaster.processes)), np.nan) if Y is None else Y
        rows = np.hstack([U, Y])
        if not len(self._recent):
            rows = rows[np.logical_or.accumulate(~np.isnan(Y).all(axis=1))]
        self._recent = np.vstack([self._recent, rows])[-self.forecaster.warmup :]


def free_run(forecaster: Forecaster, state: State, U: Floats, row: int) -> Iterator[tuple[slice, Forecast]]:
    """Forecasts of `U`, whose first row is `row`, with no measurement. `state` advances."""
    for first in range(0, len(U), PIECE):
        piece = U[first : first + PIECE]
        yield slice(row + first, row + first + len(piece)), forecaster.advance(state, piece, row=row + first)


def _rolling(
    forecaster: Forecaster, U: Floats, Y: Floats, horizon: int, row: int
) -> Iterator[tuple[slice, Forecast]]:
    """Forecasts of each row from the measurements up to `horizon` rows before it.

    Until the first measurement, the run is one from the steady state. If there is no steady state, those rows
    count as warm-up, unless that would leave nothing predicted.
    """
    run = Run(forecaster, row=row)
    measured = np.flatnonzero(~np.isnan(Y[:-horizon]).all(axis=1))
    if not len(measured) or measured[0] > 0:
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
        first_prediction = center[rows.stop : min(rows.stop + 1, span.stop)]  # closes a gap at the end
        given = np.vstack([query.Y[rows], first_prediction])
        center[rows] = fill_gaps(given, forecaster.ensemble.middle)[: rows.stop - rows.start]
