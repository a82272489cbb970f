"""The ensemble's run through its training data, and the forecaster that is fitted to its held-out errors."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..data.arrays import Floats, Ints
from ..data.blocks import LATER_BLOCK
from ..data.experiments import Experiments
from ..network.shallow import Network
from ..numerics.kalman import Belief
from ..systems.ensemble import Ensemble, KeptModel, PosteriorEnsemble, warmup_for
from ..systems.response import Response
from ..systems.stability import growth_rate
from .bias import fit_bias, train_correction
from .error_process import MOST_ROWS, ErrorProcess, Series, fit_error_process
from .forecaster import Conditions, Forecaster, FreeRun, Simulation, State
from .support import Support
from .transient import Transient
from .window import Window

LONGEST_WINDOW = 20
GAP_WIDENING = 1.2  # in a gap a model has data on both sides, so the band only widens: by 67% at most
UNKNOWN_SLOPE = 0.18  # the share of a signal's effect that a model may get wrong outside the data


@dataclass(frozen=True)
class Errors:
    """Errors (rows, outputs), with what their band depends on. They are those of the `conditions`' middle."""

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
        held = cls(forecaster, data, corrections, rows, [], []).restarted(forecaster)
        simulations = [
            forecaster.simulate(start.copy(), data.U[span], span.start)
            for start, span in zip(held.starts, held.spans, strict=True)
        ]
        return replace(held, simulations=simulations)

    def restarted(self, forecaster: Forecaster) -> "HeldOut":
        """For a forecaster with the same systems, and other error processes."""
        warmups = [slice(span.start - forecaster.warmup, span.start) for span in self.spans]
        data = forecaster.ensemble.with_earlier_inputs(self.data)
        starts = [forecaster.begin(data.U[rows], data.Y[rows], False) for rows in warmups]
        return replace(self, forecaster=forecaster, starts=starts)

    @cached_property
    def spans(self) -> list[slice]:
        """The runs: each experiment after its warm-up, or for an unstable ensemble, its pieces."""
        edges, longest = [], self.forecaster.longest_run
        measured = np.flatnonzero(self.data.measured)
        for span in self.data.spans:
            first = span.start + self.forecaster.warmup
            while first < span.stop:
                last = np.searchsorted(measured, first + longest - 1)  # a run starts after a measurement
                stop = min(int(measured[last]) + 1, span.stop) if last < len(measured) else span.stop
                edges.append(slice(first, stop))
                first = stop
        return edges

    @property
    def blocks(self) -> Ints:
        return self.forecaster.ensemble.blocks[self.rows]

    def joined(self, name: str) -> Floats:
        """A field of the simulations, for all `rows`."""
        return np.concatenate([getattr(simulation, name) for simulation in self.simulations])

    @cached_property
    def histories(self) -> Ints:
        """For each row, the fold whose run judges it. The last one is the centre's own."""
        return np.clip(self.blocks, 0, max(self.forecaster.ensemble.folds, len(self.corrections)))

    @cached_property
    def shifts(self) -> Floats:
        """(rows, histories, outputs): how each fold's correction differs from the one that saw all."""
        ensemble = self.forecaster.ensemble
        windows = self.joined("windows")
        shifts = np.zeros(
            (len(self.rows), max(ensemble.folds, len(self.corrections)) + 1, ensemble.n_outputs)
        )
        for fold, network in enumerate(self.corrections):
            assert self.forecaster.correction is not None
            shifts[:, fold] = network(windows) - self.forecaster.correction(windows)
        return shifts

    def simulation_errors(self) -> Floats:
        """Of the user's centre, in the plain run through each experiment, which no measurement corrects."""
        forecaster = self.forecaster
        errors = self.data.Y[self.rows] - forecaster.ensemble.held_out(self.joined("outputs"), self.rows)
        if forecaster.correction is None:
            return errors
        if not forecaster.corrects_center:
            return errors + forecaster.correction(self.joined("windows"))
        return errors - self.shifts[np.arange(len(self.rows)), self.histories]

    @cached_property
    def hidden_by_feedback(self) -> Floats:
        """One standard deviation of what each output's errors may gain on other inputs, over their size.

        Where the inputs answer the disturbances, an error in the model's gain cancels a part of them, and
        on other inputs it does not. A heuristic, for the errors e of the prediction ŷ:

            hidden = max(−corr(e, ŷ), 0) · min(sd of ŷ over the plausible plants / sd(e), 1)

        The correlation is next to nothing in open loop. The plausible plants are a posterior's typical
        draws, or else the folds, whose variance counts folds − 1 times as in the jackknife.
        """
        ensemble = self.forecaster.ensemble
        hidden = np.zeros(ensemble.n_outputs)
        if ensemble.folds < 2 or self.forecaster.stability.unstable:  # which is never taken out of its loop
            return hidden
        outputs = self.joined("outputs")
        runs = ensemble.unseen(outputs)
        for o in range(ensemble.n_outputs):
            errors = self.data.Y[self.rows, o] - runs[:, -1, o]
            if isinstance(ensemble, PosteriorEnsemble) and ensemble.weights[0, o]:
                plants = outputs[:, : ensemble.folds, o]
                times = 1
            else:
                plants = runs[:, :-1, o]
                times = ensemble.folds - 1
            known = np.isfinite(errors) & np.isfinite(plants).all(axis=1)
            if known.sum() < 2:
                continue
            variances = np.cov(errors[known], runs[known, -1, o])
            if (np.diag(variances) > 0).all():
                opposed = max(-variances[0, 1], 0) / np.sqrt(np.diag(variances)).prod()
                doubt = times * (plants[known] - plants[known].mean(axis=0)).var(axis=1).mean()
                hidden[o] = opposed * min(np.sqrt(doubt / variances[0, 0]), 1)
        return hidden

    def series(self) -> list[Series]:
        """The same for each output, with the history of each fold."""
        ensemble = self.forecaster.ensemble
        ages = np.concatenate([np.arange(span.stop - span.start) for span in self.spans])
        runs = ensemble.unseen(self.joined("outputs"))
        if self.corrections:
            runs = runs[:, np.minimum(np.arange(self.shifts.shape[1]), ensemble.folds)] + self.shifts
        errors = self.data.Y[self.rows, None] - runs
        errors[self.blocks < 0] = np.nan
        return [Series(errors[..., o].copy(), self.histories, ages) for o in range(ensemble.n_outputs)]

    def at_lead(self, lead: int) -> Errors:
        """Each row from the measurements up to `lead` rows before it, or else from its warm-up."""
        forecaster, ensemble, parts = self.forecaster, self.forecaster.ensemble, []
        for start, simulation, span in zip(self.starts, self.simulations, self.spans, strict=True):
            Y = self.data.Y[span]
            forecasts = []
            if lead > 1:
                forecasts.append(forecaster.correct(start.copy(), simulation[: lead - 1], None))
            if len(Y) >= lead:
                forecasts.append(forecaster.correct(start.copy(), simulation, Y[: len(Y) - lead + 1], lead))
            parts += [(f.outputs, f.middle, f.variance) for f in forecasts]
        outputs, middle, variance = map(np.concatenate, zip(*parts, strict=True))
        predicted = ensemble.held_out(outputs, self.rows)
        spread = forecaster.spread(outputs, middle)
        # A member that learns noise by heart strays from the others by the very error, which no spread could
        # foretell on new data. So each row takes the spread of the row before, which has none of its noise.
        spread = np.where((np.diff(self.rows, prepend=-2) == 1)[:, None], np.roll(spread, 1, axis=0), spread)
        errors = self.data.Y[self.rows] - predicted
        if self.corrections:
            errors -= self._unforeseen_shifts(lead)[np.arange(len(self.rows)), self.histories]
        windows, gap_factor, extrapolation = map(self.joined, ("windows", "gap_factor", "extrapolation"))
        return Errors(errors, Conditions(windows, predicted, spread, variance, gap_factor, extrapolation))

    def _unforeseen_shifts(self, lead: int) -> Floats:
        """The `shifts`, less what the filter predicts of them. It is linear, so they can pass it apart."""
        shifts = self.shifts.copy()
        first = 0
        for start, span in zip(self.starts, self.spans, strict=True):
            own = shifts[first : first + span.stop - span.start]
            first += len(own)
            rows = max(len(own) - lead + 1, 0)
            for o, (process, belief) in enumerate(zip(self.forecaster.processes, start.beliefs, strict=True)):
                fresh = Belief(np.zeros((len(belief.means), own.shape[1])), belief.covariance.copy())
                measured = ~np.isnan(self.data.Y[span, o][:rows])
                ages = start.age + np.arange(rows)
                if rows:
                    own[lead - 1 :, :, o] -= process.model.filter(
                        fresh, own[:rows, :, o].copy(), measured, ages, lead
                    )[0]
        return shifts


def fit_forecaster(
    ensemble: Ensemble, data: Experiments, free_run: FreeRun, warmup: int | None = None,
    lags: int | None = None, correction_seed: int | None = None, correction: Network | None = None,
    most_rows: int = MOST_ROWS,
) -> HeldOut:  # fmt: skip
    """Probe the ensemble, and fit its error processes. With a seed, a correction network is trained first."""
    warmup = warmup or warmup_for(ensemble, data)
    p = ensemble.n_outputs
    if growth := growth_rate(ensemble, data):  # what lies further back has no bearing on the state
        warmup = min(warmup, max(int(3 / growth), 2 * ensemble.memory + 2))
    response = Response.of(ensemble, data, warmup, growth)
    window = Window(lags or int(np.clip(response.time, 2, LONGEST_WINDOW)), response.direct, p)
    moves = np.minimum(np.abs(response.steps), ensemble.extent)
    effects = UNKNOWN_SLOPE * np.hstack([moves[:, :2].max(axis=1), moves.max(axis=1)])
    support = Support.of(data.U, effects).with_gaps_apart(GAP_WIDENING)
    forecaster = Forecaster(
        ensemble,
        (ErrorProcess.white(),) * p,
        window,
        support,
        warmup,
        response.time,
        response.stability,
        free_run,
        correction,
    )
    held = HeldOut.of(forecaster, data)
    if correction_seed is not None:
        held = _corrected(held, np.random.default_rng(correction_seed))
    time = response.time if response.stability.settles else np.inf
    drift = ensemble.drift if isinstance(ensemble, PosteriorEnsemble) else np.zeros(p)
    biased = isinstance(ensemble, KeptModel)
    processes = tuple(
        fit_error_process(
            series, Transient.of(response, o, data, extent), extent, time, most_rows, biased, drift[o]
        )
        for o, (series, extent) in enumerate(zip(held.series(), ensemble.extent, strict=True))
    )
    return held.restarted(replace(held.forecaster, processes=processes))


def _corrected(held: HeldOut, rng: np.random.Generator) -> HeldOut:
    """With a network for the part of the centre's error that repeats, if there is one."""
    forecaster, blocks = held.forecaster, held.blocks
    errors = np.where(blocks[:, None] < 0, np.nan, held.data.Y[held.rows] - held.joined("center"))
    n_blocks = int(blocks[blocks < LATER_BLOCK].max()) + 1
    fit = fit_bias if forecaster.free_run == "model" else train_correction
    networks = fit(forecaster.window, held.joined("windows"), errors, blocks, n_blocks, rng)
    if not networks:
        return held
    return HeldOut.of(replace(forecaster, correction=networks[-1]), held.data, networks[:-1])
