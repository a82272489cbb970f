"""The ensemble's run through its training data, and the forecaster that is fitted to its held-out errors."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..data.arrays import Floats, Ints
from ..data.blocks import LATER_BLOCK, NO_BLOCK
from ..data.experiments import Experiments
from ..network.shallow import Network
from ..numerics.kalman import Belief
from ..systems.ensemble import Ensemble, KeptModel, PosteriorEnsemble, warmup_for
from ..systems.response import Response
from ..systems.stability import growth_rate
from .bias import fit_bias, train_correction
from .error_process import MOST_ROWS, ErrorProcess, Series, fit_error_process
from .forecaster import Conditions, Forecast, Forecaster, FreeRun, Simulation, State
from .support import Support
from .transient import Transient
from .window import Window

LONGEST_WINDOW = 20  # for a correction network
WIDTH_WINDOW = 4  # the width alone gains nothing from a longer one
GAP_WIDENING = 1.2  # in a gap a model has data on both sides, so the band only widens: by 67% at most
UNKNOWN_SLOPE = 0.18  # the share of a signal's effect that a model may get wrong outside the data


@dataclass(frozen=True)
class Errors:
    """The errors (rows, outputs) of `conditions.middle`, with all that their band depends on."""

    error: Floats
    conditions: Conditions


@dataclass(frozen=True)
class HeldOut:
    """`rows` are those after each experiment's warm-up. Each of the `spans` has a start and a simulation.

    `corrections[b]` is the forecaster's correction network, as it is without block b.
    """

    forecaster: Forecaster
    data: Experiments
    corrections: tuple[Network, ...]
    rows: Ints
    starts: list[State]
    simulations: list[Simulation]

    @classmethod
    def of(
        cls, forecaster: Forecaster, data: Experiments, corrections: tuple[Network, ...] = ()
    ) -> "HeldOut":
        rows = np.flatnonzero(data.age >= forecaster.warmup)
        held = cls(forecaster, data, corrections, rows, starts=[], simulations=[]).restarted(forecaster)
        simulations = [
            forecaster.simulate(start.copy(), data.U[span], span.start)
            for start, span in zip(held.starts, held.spans, strict=True)
        ]
        return replace(held, simulations=simulations)

    def restarted(self, forecaster: Forecaster) -> "HeldOut":
        """With the starts of another `forecaster`, which may differ only in its error processes."""
        warmups = [slice(span.start - forecaster.warmup, span.start) for span in self.spans]
        data = forecaster.ensemble.with_earlier_inputs(self.data)
        starts = [forecaster.begin(data.U[rows], data.Y[rows], free=False) for rows in warmups]
        return replace(self, forecaster=forecaster, starts=starts)

    @cached_property
    def spans(self) -> list[slice]:
        """The runs: each experiment after its warm-up, or for an unstable ensemble, its pieces."""
        runs = []
        longest = self.forecaster.longest_run
        measured = np.flatnonzero(self.data.measured)
        for span in self.data.spans:
            first = span.start + self.forecaster.warmup
            while first < span.stop:
                last = np.searchsorted(measured, first + longest - 1)  # a run starts after a measurement
                stop = min(int(measured[last]) + 1, span.stop) if last < len(measured) else span.stop
                runs.append(slice(first, stop))
                first = stop
        return runs

    @property
    def blocks(self) -> Ints:
        return self.forecaster.ensemble.blocks[self.rows]

    def joined(self, name: str) -> Floats:
        """A field of the simulations, for all `rows`."""
        return np.concatenate([getattr(simulation, name) for simulation in self.simulations])

    @property
    def _n_folds(self) -> int:
        return max(self.forecaster.ensemble.folds, len(self.corrections))

    @cached_property
    def _row_folds(self) -> Ints:
        """For each row, the fold that has not seen it. The index past the last fold is the centre itself."""
        return np.clip(self.blocks, 0, self._n_folds)

    def _in_own_fold(self, by_fold: Floats) -> Floats:
        """From (rows, folds + 1, outputs) to (rows, outputs)."""
        return by_fold[np.arange(len(self.rows)), self._row_folds]

    @cached_property
    def _correction_changes(self) -> Floats:
        """(rows, folds + 1, outputs): each fold's correction, less the one that saw all blocks."""
        windows = self.joined("windows")
        changes = np.zeros((len(self.rows), self._n_folds + 1, self.forecaster.ensemble.n_outputs))
        for fold, network in enumerate(self.corrections):
            assert self.forecaster.correction is not None
            changes[:, fold] = network(windows) - self.forecaster.correction(windows)
        return changes

    def simulation_errors(self) -> Floats:
        """The held-out errors of the user's centre, in a run that no measurement corrects."""
        forecaster = self.forecaster
        errors = self.data.Y[self.rows] - forecaster.ensemble.held_out(self.joined("outputs"), self.rows)
        if forecaster.correction is None:
            return errors
        if not forecaster.corrects_center:
            return errors + forecaster.correction(self.joined("windows"))
        return errors - self._in_own_fold(self._correction_changes)

    @cached_property
    def hidden_by_feedback(self) -> Floats:
        """How much each output's errors may grow on other inputs: one standard deviation, over their size.

        Where the inputs answer the disturbances, an error in the model's gain cancels a part of them, and
        on other inputs it does not. A heuristic, for the errors e of the prediction ŷ:

            hidden = max(−corr(e, ŷ), 0) · min(sd of ŷ over the plausible plants / sd(e), 1)

        The correlation is next to nothing in open loop. The plausible plants are a posterior's typical
        draws, or else the folds, whose variance counts folds − 1 times as in the jackknife.
        """
        ensemble = self.forecaster.ensemble
        hidden = np.zeros(ensemble.n_outputs)
        # An unstable plant is never taken out of its loop.
        if ensemble.folds < 2 or self.forecaster.stability.unstable:
            return hidden
        outputs = self.joined("outputs")
        runs = ensemble.unseen(outputs)
        fold_runs, center = runs[:, :-1], runs[:, -1]
        for o in range(ensemble.n_outputs):
            errors = self.data.Y[self.rows, o] - center[:, o]
            if isinstance(ensemble, PosteriorEnsemble) and ensemble.weights[0, o]:
                plants = outputs[:, : ensemble.folds, o]
                inflation = 1
            else:
                plants = fold_runs[:, :, o]
                inflation = ensemble.folds - 1
            known = np.isfinite(errors) & np.isfinite(plants).all(axis=1)
            if known.sum() < 2:
                continue
            covariance = np.cov(errors[known], center[known, o])
            error_variance, center_variance = np.diag(covariance)
            if error_variance > 0 and center_variance > 0:
                opposed = max(-covariance[0, 1], 0) / (np.sqrt(error_variance) * np.sqrt(center_variance))
                moves = plants[known] - plants[known].mean(axis=0)
                plant_variance = inflation * moves.var(axis=1).mean()
                hidden[o] = opposed * min(np.sqrt(plant_variance / error_variance), 1)
        return hidden

    @cached_property
    def _fold_runs(self) -> Floats:
        """(rows, folds + 1, outputs): the free run that has not seen each block, and the centre."""
        ensemble = self.forecaster.ensemble
        # A fold that has a correction but no copy of the model takes the centre's run.
        columns = np.minimum(np.arange(self._n_folds + 1), ensemble.folds)
        return np.asarray(ensemble.unseen(self.joined("outputs"))[:, columns] + self._correction_changes)

    def series(self) -> list[Series]:
        """For each output, the errors of every fold's free run, to which its error process is fitted."""
        ages = np.concatenate([np.arange(span.stop - span.start) for span in self.spans])
        errors = self.data.Y[self.rows, None] - self._fold_runs
        errors[self.blocks < 0] = np.nan
        return [Series(errors[..., o].copy(), self._row_folds, ages) for o in range(errors.shape[2])]

    def at_lead(self, lead: int) -> Errors:
        """Each row's error, from the measurements up to `lead` rows before it, or else from its warm-up."""
        forecasts = self._forecasts(lead)
        middle = np.concatenate([forecast.middle for forecast in forecasts])
        predicted = middle + self._in_own_fold(self._unpredicted_departures(lead))
        predicted[self.blocks == NO_BLOCK] = np.nan
        errors = self.data.Y[self.rows] - predicted

        # A member that overfits a row's noise departs from the others by that very error, which no spread
        # could foretell on new data. So each row takes the spread of the row before it.
        spread = np.concatenate([forecast.spread for forecast in forecasts])
        has_row_before = np.diff(self.rows, prepend=-2) == 1
        conditions = Conditions(
            windows=self.joined("windows"),
            middle=predicted,
            spread=np.where(has_row_before[:, None], np.roll(spread, 1, axis=0), spread),
            variance=np.concatenate([forecast.variance for forecast in forecasts]),
            gap_factor=self.joined("gap_factor"),
            extrapolation=self.joined("extrapolation"),
        )
        return Errors(errors, conditions)

    def _forecasts(self, lead: int) -> list[Forecast]:
        """Of all `rows`, in order. The first lead − 1 of each run are predicted from its warm-up."""
        correct = self.forecaster.correct
        forecasts = []
        for start, simulation, span in zip(self.starts, self.simulations, self.spans, strict=True):
            Y = self.data.Y[span]
            if lead > 1:
                forecasts.append(correct(start.copy(), simulation[: lead - 1], None))
            if len(Y) >= lead:
                forecasts.append(correct(start.copy(), simulation, Y[: len(Y) - lead + 1], lead))
        return forecasts

    def _unpredicted_departures(self, lead: int) -> Floats:
        """Each fold's run less the centre's, and less what the Kalman filter predicts of them at this `lead`.

        The filter is linear, so they can be filtered apart from the rest of the errors.
        """
        departures = self._fold_runs - self._fold_runs[:, -1:]
        first = 0
        for start, span in zip(self.starts, self.spans, strict=True):
            run = departures[first : first + span.stop - span.start]
            first += len(run)
            rows = len(run) - lead + 1
            if rows <= 0:
                continue
            ages = start.age + np.arange(rows)
            for o, (process, belief) in enumerate(zip(self.forecaster.processes, start.beliefs, strict=True)):
                from_zero = Belief(np.zeros((len(belief.means), run.shape[1])), belief.covariance.copy())
                measured = ~np.isnan(self.data.Y[span, o][:rows])
                predicted, _ = process.model.filter(from_zero, run[:rows, :, o].copy(), measured, ages, lead)
                run[lead - 1 :, :, o] -= predicted
        return departures


def fit_forecaster(
    ensemble: Ensemble, data: Experiments, free_run: FreeRun, warmup: int | None = None,
    lags: int | None = None, correction_seed: int | None = None, correction: Network | None = None,
    most_rows: int = MOST_ROWS,
) -> HeldOut:  # fmt: skip
    """Probe the ensemble, and fit its error processes. With a seed, a correction network is trained first."""
    warmup = warmup or warmup_for(ensemble, data)
    growth = growth_rate(ensemble, data)
    if growth:  # Samples more than three e-folds back have no bearing on an unstable plant's state.
        warmup = min(warmup, max(int(3 / growth), 2 * ensemble.memory + 2))
    response = Response.of(ensemble, data, warmup, growth)
    lags = lags or int(np.clip(response.time, 2, WIDTH_WINDOW if correction_seed is None else LONGEST_WINDOW))
    forecaster = Forecaster(
        ensemble=ensemble,
        processes=(ErrorProcess.white(),) * ensemble.n_outputs,  # until the errors are known
        window=Window(lags, response.direct, ensemble.n_outputs),
        support=_input_support(data, response, ensemble.extent),
        warmup=warmup,
        time=response.time,
        stability=response.stability,
        free_run=free_run,
        correction=correction,
    )
    held = HeldOut.of(forecaster, data)
    if correction_seed is not None:
        held = _corrected(held, np.random.default_rng(correction_seed))
    processes = _error_processes(held, response, most_rows)
    return held.restarted(replace(held.forecaster, processes=processes))


def _input_support(data: Experiments, response: Response, extent: Floats) -> Support:
    """Outside the data, the model may be wrong by `UNKNOWN_SLOPE` times each input's step response."""
    moves = np.minimum(np.abs(response.steps), extent)
    immediate = moves[:, :2].max(axis=1)
    long_run = moves.max(axis=1)
    effects = UNKNOWN_SLOPE * np.hstack([immediate, long_run])
    return Support.of(data.U, effects).with_gaps_apart(GAP_WIDENING)


def _error_processes(held: HeldOut, response: Response, most_rows: int) -> tuple[ErrorProcess, ...]:
    ensemble = held.forecaster.ensemble
    time = response.time if response.stability.settles else np.inf
    drift = ensemble.drift if isinstance(ensemble, PosteriorEnsemble) else np.zeros(ensemble.n_outputs)
    biased = isinstance(ensemble, KeptModel)
    processes = []
    for o, (series, extent) in enumerate(zip(held.series(), ensemble.extent, strict=True)):
        transient = Transient.of(response, o, held.data, extent)
        processes.append(fit_error_process(series, transient, extent, time, most_rows, biased, drift[o]))
    return tuple(processes)


def _corrected(held: HeldOut, rng: np.random.Generator) -> HeldOut:
    """With a network for the part of the centre's error that repeats, if there is one."""
    forecaster, blocks = held.forecaster, held.blocks
    errors = np.where(blocks[:, None] < 0, np.nan, held.data.Y[held.rows] - held.joined("center"))
    n_blocks = int(blocks[blocks < LATER_BLOCK].max()) + 1
    fit = fit_bias if forecaster.free_run == "model" else train_correction
    networks = fit(forecaster.window, held.joined("windows"), errors, blocks, n_blocks, rng)
    if not networks:
        return held
    *without_each_block, with_all = networks
    return HeldOut.of(replace(forecaster, correction=with_all), held.data, tuple(without_each_block))
