"""The ensemble's run through its training data, and the forecaster that is fitted to its held-out errors."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..data.arrays import Floats, Ints
from ..data.blocks import warmup_length
from ..data.experiments import Experiments
from ..data.step_tests import is_step_test
from ..network.shallow import Network
from ..network.training import train_network
from ..systems.ensemble import Ensemble
from ..systems.instability import growth_rate
from ..systems.response import Response
from .error_process import MOST_ROWS, ErrorProcess, Series, fit_error_process
from .forecaster import Forecaster, Simulation, State
from .support import Support
from .transient import Transient
from .window import Window

LONGEST_WINDOW = 20
GAP_STRETCH = 1.2  # in a gap a model is pinned on both sides, so the band only stretches: by 67% at most
UNKNOWN_SLOPE = 0.18  # the share of a signal's effect that a model may get wrong outside the data
CORRECTION_UNITS = 5
CORRECTION_ROWS = 5000


@dataclass(frozen=True)
class Errors:
    """Errors (rows, outputs) of the `predicted` outputs, with what their band depends on."""

    error: Floats
    predicted: Floats
    spread: Floats
    variance: Floats


@dataclass(frozen=True)
class HeldOut:
    """`rows` are those after each experiment's warm-up. Each of the `spans` has a start and a simulation.

    `targets` are the outputs, adjusted where a correction network has seen them.
    """

    forecaster: Forecaster
    data: Experiments
    targets: Floats
    rows: Ints
    starts: list[State]
    simulations: list[Simulation]

    @classmethod
    def of(cls, forecaster: Forecaster, data: Experiments, targets: Floats) -> "HeldOut":
        rows = np.flatnonzero(data.age >= forecaster.warmup)
        held = cls(forecaster, data, targets, rows, [], []).restarted(forecaster)
        simulations = [
            forecaster.simulate(start.copy(), data.U[span], span.start)
            for start, span in zip(held.starts, held.spans, strict=True)
        ]
        return replace(held, simulations=simulations)

    def restarted(self, forecaster: Forecaster) -> "HeldOut":
        """For a forecaster with the same systems, and other error processes."""
        warmups = [slice(span.start - forecaster.warmup, span.start) for span in self.spans]
        starts = [forecaster.begin(self.data.U[rows], self.data.Y[rows], False) for rows in warmups]
        return replace(self, forecaster=forecaster, starts=starts)

    @cached_property
    def spans(self) -> list[slice]:
        """The runs: each experiment after its warm-up, or for an unstable ensemble, its pieces."""
        edges, longest = [], self.forecaster.longest_run
        measured = np.flatnonzero(~np.isnan(self.data.Y).all(axis=1))
        for span in self.data.spans:
            first = span.start + self.forecaster.warmup
            while first < span.stop:
                last = np.searchsorted(measured, first + longest - 1)  # a run starts after a measurement
                stop = min(int(measured[last]) + 1, span.stop) if last < len(measured) else span.stop
                edges.append(slice(first, first := stop))
        return edges

    @property
    def blocks(self) -> Ints:
        return self.forecaster.ensemble.blocks[self.rows]

    def joined(self, name: str) -> Floats:
        """A field of the simulations, for all `rows`."""
        return np.concatenate([getattr(simulation, name) for simulation in self.simulations])

    def simulation_errors(self) -> Floats:
        """Of the plain run through each experiment, which no measurement corrects."""
        return self.targets[self.rows] - self.forecaster.ensemble.held_out(self.joined("outputs"), self.rows)

    @cached_property
    def hidden_by_feedback(self) -> Floats:
        """One standard deviation of what each output's errors may gain on other inputs, over their size.

        Where the inputs answer the disturbances, an error in the model's gain cancels a part of them, and
        on other inputs it does not. That part is the folds' jackknife error, times the share of the
        prediction that opposes the errors. In open loop that share is next to nothing.
        """
        ensemble = self.forecaster.ensemble
        runs, hidden = ensemble.unseen(self.joined("outputs")), np.zeros(ensemble.n_outputs)
        for o in range(ensemble.n_outputs if ensemble.folds > 1 else 0):
            errors = self.targets[self.rows, o] - runs[:, -1, o]
            known = np.isfinite(errors)
            if known.sum() < 2:
                continue
            variances = np.cov(errors[known], runs[known, -1, o])
            if (np.diag(variances) > 0).all():
                opposed = max(-variances[0, 1], 0) / np.sqrt(np.diag(variances)).prod()
                folds = runs[known, :-1, o]
                jackknife = (ensemble.folds - 1) * (folds - folds.mean(axis=0)).var(axis=1).mean()
                hidden[o] = opposed * min(np.sqrt(jackknife / variances[0, 0]), 1)
        return hidden

    def series(self) -> list[Series]:
        """The same for each output, with the history of each fold."""
        ensemble, ages = (
            self.forecaster.ensemble,
            np.concatenate([np.arange(s.stop - s.start) for s in self.spans]),
        )
        errors = self.targets[self.rows, None] - ensemble.unseen(self.joined("outputs"))
        errors[self.blocks < 0] = np.nan
        column = np.clip(self.blocks, 0, ensemble.folds)
        return [Series(errors[..., o].copy(), column, ages) for o in range(ensemble.n_outputs)]

    def conditions(self, errors: Errors) -> tuple[Floats, ...]:
        """What `Envelope.terms` takes, for these errors' rows."""
        windows, stretch, allowance = map(self.joined, ("windows", "stretch", "allowance"))
        return windows, errors.predicted, errors.spread, errors.variance, stretch, allowance

    def at_lead(self, lead: int) -> Errors:
        """Each row from the measurements up to `lead` rows before it, or else from its warm-up."""
        forecaster, ensemble, parts = self.forecaster, self.forecaster.ensemble, []
        for start, simulation, span in zip(self.starts, self.simulations, self.spans, strict=True):
            Y, forecasts = self.targets[span], []
            if lead > 1:
                forecasts.append(forecaster.correct(start.copy(), simulation[: lead - 1], None))
            if len(Y) >= lead:
                forecasts.append(forecaster.correct(start.copy(), simulation, Y[: len(Y) - lead + 1], lead))
            parts += [(f.outputs, f.middle, f.variance) for f in forecasts]
        outputs, middle, variance = map(np.concatenate, zip(*parts, strict=True))
        predicted, spread = ensemble.held_out(outputs, self.rows), forecaster.spread(outputs, middle)
        # A member that learns noise by heart strays from the others by the very error, which no spread could
        # foretell on new data. The row before tells of the members, and not of this row's noise.
        spread = np.where((np.diff(self.rows, prepend=-2) == 1)[:, None], np.roll(spread, 1, axis=0), spread)
        return Errors(self.targets[self.rows] - predicted, predicted, spread, variance)


def fit_forecaster(
    ensemble: Ensemble, data: Experiments, own_free_run: bool, warmup: int | None = None,
    lags: int | None = None, correction_seed: int | None = None, correction: Network | None = None,
    most_rows: int = MOST_ROWS,
) -> HeldOut:  # fmt: skip
    """Probe the ensemble, and fit its error processes. With a seed, a correction network is trained first."""
    warmup, p = warmup or warmup_length(data, ensemble.memory), ensemble.n_outputs
    if growth := growth_rate(ensemble, data):  # what lies further back has no bearing on the state
        warmup = min(warmup, max(int(3 / growth), 2 * ensemble.memory + 2))
    response = Response.of(ensemble, data, warmup, growth)
    window = Window(lags or int(np.clip(response.time, 2, LONGEST_WINDOW)), response.direct, p)
    moves = np.minimum(np.abs(response.steps), ensemble.extent)
    effects = UNKNOWN_SLOPE * np.hstack([moves[:, :2].max(axis=1), moves.max(axis=1)])
    support = Support.of(data.U, effects).with_gaps_apart(GAP_STRETCH, pinned=not is_step_test(data))
    forecaster = Forecaster(
        ensemble,
        (ErrorProcess.white(),) * p,
        window,
        support,
        warmup,
        response.time,
        response.settles,
        own_free_run,
        correction,
        growth,
    )
    held = HeldOut.of(forecaster, data, data.Y)
    if correction_seed is not None:
        held = _corrected(held, np.random.default_rng(correction_seed))
    time = response.time if response.settles else np.inf
    processes = tuple(
        fit_error_process(series, Transient.of(response, output, extent), extent, time, most_rows)
        for output, (series, extent) in enumerate(zip(held.series(), ensemble.extent, strict=True))
    )
    return held.restarted(replace(held.forecaster, processes=processes))


def _corrected(held: HeldOut, rng: np.random.Generator) -> HeldOut:
    """Stage A on the errors (eq. 23). Each block's targets make its errors those of a network that was
    trained without it."""
    directions, blocks = held.forecaster.window.features, held.blocks
    features, errors = held.joined("windows") @ directions, held.simulation_errors()
    sample = np.flatnonzero(~np.isnan(errors).all(axis=1))
    sample = sample[:: 1 + len(sample) // CORRECTION_ROWS]
    network = train_network(features[sample], errors[sample], CORRECTION_UNITS, "tanh", rng)
    targets = held.data.Y.copy()
    for block in np.unique(blocks[sample]):
        rest, out = sample[blocks[sample] != block], blocks == block
        without = train_network(features[rest], errors[rest], CORRECTION_UNITS, "tanh", rng)
        targets[held.rows[out]] += network(features[out]) - without(features[out])
    correction = replace(network, W1=network.W1 @ directions.T)
    return HeldOut.of(replace(held.forecaster, correction=correction), held.data, targets)
