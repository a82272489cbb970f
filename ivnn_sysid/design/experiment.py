"""The test to run next: moves whose lengths show the plant where a controller's design is in doubt."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from ..band import Band
from ..data.arrays import Floats, Ints
from ..data.channels import Channels
from ..data.query import Query
from ..data.signals import Signals, by_name, read_point
from ..systems.linear import Linear
from ..uncertainty.band_model import BandModel
from ..uncertainty.support import MARGIN
from .closed_loop import close_loop
from .controller import read_controller
from .doubt import Doubt
from .operating_point import middle_point, outputs_to_start_from, place_in_data
from .plant import UncertainPlant, for_tuning
from .responses import PLAIN
from .scenario import Scenario
from .tuning.search import Population, best_design
from .tuning.tuner import Request, choose_pairs, population_of, strength

FEWEST_ROWS, MOST_ROWS = 20, 1_000_000
AT_REST = 0.03  # the share of the test before its first move
CANDIDATES = 12  # typical lengths of a move, from one sample up
FEWEST_MOVES = 12  # Only moves that repeat tell the response from a disturbance of unknown size.
VARIETY = 2.5  # Moves are up to this factor longer or shorter than is typical: one period shows no model.
WORTH_RUNNING = 1.1  # the least factor on the integral gain that repays a test
RUNS = 200  # of the loop, for the band of a test under a controller


@dataclass(frozen=True, eq=False, repr=False)
class NextTest:
    """A test to run from rest. Get one from `IntervalPredictor.next_test`, and ``print`` it.

    Attributes
    ----------
    X : ndarray of shape (samples,) or (samples, inputs)
        The inputs to apply, one row for each sample. With `in_loop`, what to add to the controller's outputs.
    band : Band
        The response that the model predicts.
    gain_now, gain_after : float
        The integral gain that `tune` gives a PI now, and should give after this test, over what the typical
        plant would bear if it were known. 0 means that no PI can be certified. The second is an estimate.
    in_loop : bool
        Whether a controller stays on during the test.
    notes : tuple of str
        What `next_test` warned of.
    """

    X: Floats
    band: Band
    gain_now: float
    gain_after: float
    in_loop: bool
    inputs: Signals
    outputs: Signals
    notes: tuple[str, ...]

    @property
    def worth_running(self) -> bool:
        """Whether the test should raise the integral gain by more than a tenth."""
        return self.gain_after > WORTH_RUNNING * self.gain_now

    def __repr__(self) -> str:
        step, unit = (self.band.dt, "s") if self.band.dt else (1.0, "samples")
        how = "with the controller on" if self.in_loop else "in open loop"
        lines = [f"From rest and {how}, for {len(self.X) * step:g} {unit}:"]
        for name, own_unit, u in zip(self.inputs.names, self.inputs.units, self._columns, strict=True):
            moves = np.flatnonzero(np.diff(u))
            if not len(moves):
                if not self.in_loop:
                    lines.append(f"  Hold {name} at {u[0]:.4g} {own_unit}".rstrip() + ".")
                continue
            holds = step * np.diff(moves)
            levels = f"{u.min():.4g} and {u.max():.4g} {own_unit}".rstrip()
            lines.append(
                f"  Move {self._moved(name)} {len(moves)} times between {levels}, and hold it for "
                f"{holds.min():g} to {holds.max():g} {unit}. X has every row."
            )
        if self.in_loop:
            lines.append("  Log what the plant gets: the controller's output plus the offset.")
        lowest, highest = (np.reshape(edge, (len(self.X), -1)) for edge in (self.band.lower, self.band.upper))
        for name, own_unit, low, high in zip(
            self.outputs.names, self.outputs.units, lowest.min(axis=0), highest.max(axis=0), strict=True
        ):
            lines.append(f"  {name} should stay between {low:.4g} and {high:.4g} {own_unit}".rstrip() + ".")
        ideal = "the integral gain that the typical plant would bear"
        after = f"With this test added to the log, it should get about {self.gain_after:.0%} of"
        if self.gain_now:
            lines.append(f"A PI gets {self.gain_now:.0%} of {ideal}. {after} that.")
        else:
            lines.append(f"A PI cannot be certified now. {after} {ideal}.")
        if WORTH_RUNNING * self.gain_now >= 1:
            lines.append("So this test is not worth running: the log already shows enough for a PI.")
        elif not self.worth_running:
            lines.append("So this test is not worth running. Try a larger amplitude or a longer duration.")
        return "\n".join([*lines, *self.notes])

    def plot(self) -> Any:
        """Draw the predicted response above the inputs that move. Returns the axes."""
        import matplotlib.pyplot as plt

        moved = np.flatnonzero(np.ptp(self._columns, axis=1))
        p, count = len(self.outputs), len(self.outputs) + len(moved)
        axes = plt.subplots(count, sharex=True, figsize=(9, 0.8 + 2 * count), layout="constrained")[1]
        self.band.plot(ax=axes[0] if p == 1 else axes[:p])
        time = np.arange(len(self.X)) * (self.band.dt or 1.0)
        for axis, column in zip(axes[p:], moved, strict=True):
            axis.step(time, self._columns[column], where="post", color="0.25", linewidth=0.9)
            axis.set_ylabel(self._moved(self.inputs.labels[column]), **PLAIN)
            axis.grid(alpha=0.25)
        for axis in axes:
            axis.set_xlabel("")
        axes[-1].set_xlabel("time (s)" if self.band.dt else "sample")
        return axes

    def _moved(self, name: str) -> str:
        return f"an offset on {name}" if self.in_loop else name

    @property
    def _columns(self) -> Floats:
        return self.X.reshape(len(self.X), -1).T


def design_test(
    model: BandModel, channels: Channels, coverage: float, amplitude: Any, duration: Any, at: Any, pairs: Any,
    controller: Any,
) -> NextTest:  # fmt: skip
    """Of tests with moves of different lengths, the one that best shows a PI loop's sensitivity."""
    if not channels.n_inputs:
        raise ValueError("A series with no input cannot be tested.")
    amplitudes, rows = _read_amplitudes(amplitude, channels), _read_duration(duration, model, channels.dt)
    y0 = outputs_to_start_from(model)
    u0 = middle_point(model, y0) if at is None else read_point(channels, at, None, "at")[0]
    plant = UncertainPlant.at(model, channels, u0, y0, coverage)
    in_loop = controller is not None
    if not in_loop and model.forecaster.stability.growth * rows > 1:
        raise ValueError(
            "The plant is unstable, so a test in open loop would run away. Give the controller that keeps it "
            "stable as controller=, for a test with the loop closed."
        )
    rig, point = for_tuning(plant, checked=False)
    outputs, inputs, _ = choose_pairs(rig, point.plants, pairs)
    population = population_of([point.between(outputs, inputs)], rig.output_ranges[outputs])
    goal = Request("PI", 1.6, None).goal(rig, outputs, inputs)
    ideal = best_design(population.only_typical, goal)
    if ideal is None:
        raise ValueError(
            "No PI controller makes even the typical plant stable, so no test can be aimed at one."
        )
    goal = replace(goal, ms=max(goal.ms, 1.1 * ideal.peak) if ideal.peak > goal.ms else goal.ms)

    columns = channels.moving[inputs]
    if not amplitudes[columns].any():
        raise ValueError(f"amplitude moves none of the controlled inputs, {list(rig.inputs[inputs].names)}.")
    running = _running(controller, plant, outputs, inputs) if in_loop else None
    doubt = Doubt.of(population, model, outputs, ideal.pid, running)
    rng = np.random.default_rng(0)
    tests = [
        np.column_stack([amplitudes[column] * _doublets(rows, hold, rng) for column in columns])
        for hold in np.geomspace(1, rows / FEWEST_MOVES, CANDIDATES)
    ]
    moves = min(tests, key=doubt.left_by)

    def share_of_ideal(plants: Population) -> float:
        design = best_design(plants, goal)
        if design is None or design.peak > goal.ms:
            return 0.0
        return min(strength(design, "PI") / strength(ideal, "PI"), 1.0)

    offsets = np.zeros((rows, channels.n_inputs))
    offsets[:, columns] = moves
    if in_loop:
        band, applied, notes = _loop_response(model, channels, controller, plant, offsets, coverage)
        X = offsets
    else:
        X = applied = u0 + offsets
        band, notes = _response(model, channels, X, plant.y0, coverage), ()
    all_outputs, all_inputs = Signals.all_of(channels)
    gains = share_of_ideal(population), share_of_ideal(doubt.plants_after(moves))
    notes += _beyond_the_log(applied, model.data.U, channels.moving, all_inputs)
    X = X[:, 0] if channels.n_inputs == 1 else X
    return NextTest(X, band, *gains, in_loop, all_inputs, all_outputs, notes)


def _running(controller: Any, plant: UncertainPlant, outputs: Ints, inputs: Ints) -> Linear:
    """The part of the user's `controller` from these `outputs` to these `inputs`."""
    if plant.margins(controller).stable < 0.5:
        raise ValueError(
            "The loop with this controller is unstable on most of the plausible plants. It must map r − y to "
            "u: check its sign and its units."
        )
    return read_controller(controller, plant.outputs, plant.inputs, plant.dt).between(inputs, outputs)


def _beyond_the_log(X: Floats, logged: Floats, columns: Ints, inputs: Signals) -> tuple[str, ...]:
    """A warning for each of these `columns` in which the test leaves the `logged` range."""
    notes = []
    for column in columns:
        low, high = logged[:, column].min(), logged[:, column].max()
        least, most = X[:, column].min(), X[:, column].max()
        if max(low - least, most - high) > MARGIN * (high - low):
            notes.append(
                f"The test takes {inputs.names[column]} from {least:.4g} to {most:.4g}, beyond its logged "
                f"range of {low:.4g} to {high:.4g}. The predicted response is extrapolated there. Check that "
                "the plant allows it, or change amplitude or at."
            )
    return tuple(notes)


def _doublets(rows: int, hold: float, rng: np.random.Generator) -> Floats:
    """A rest, and then moves of ±1. Each is followed by its opposite, so that an integrator comes back."""
    pieces = [np.zeros(max(round(AT_REST * rows), 1))]
    left = rows - len(pieces[0])
    while left >= 2:
        length = min(max(round(hold * VARIETY ** rng.uniform(-1, 1)), 1), left // 2)
        pieces.append(np.repeat([1.0, -1.0], length) * rng.choice([-1, 1]))
        left -= 2 * length
    return np.concatenate([*pieces, np.zeros(left)])


def _response(model: BandModel, channels: Channels, X: Floats, y0: Floats, coverage: float) -> Band:
    """From a plant that has been seen at rest for a whole warm-up."""
    rest = model.forecaster.warmup
    U = np.vstack([np.tile(X[0], (rest, 1)), X])
    Y = np.full((len(U), len(y0)), np.nan)
    Y[:rest] = y0
    edges = model.answer(Query(U, Y, [slice(0, len(U))], rest, None), coverage)[0][rest:]
    center, lower, upper = map(channels.shaped, (edges.center, edges.lower, edges.upper))
    warmup = np.zeros(len(X), dtype=bool)
    # As for an operating point, an input between logged levels is not outside the data.
    outside, _ = place_in_data(model, X, edges.center)
    return Band(center, lower, upper, outside, warmup, coverage, channels.output_names, channels.dt)


def _loop_response(
    model: BandModel, channels: Channels, controller: Any, plant: UncertainPlant, offsets: Floats,
    coverage: float,
) -> tuple[Band, Floats, tuple[str, ...]]:  # fmt: skip
    """At the set point `plant.y0`: the outputs' band, the median inputs that the plant gets, and warnings."""
    set_points = np.tile(plant.y0, (len(offsets), 1))
    scenario = Scenario.of(channels, plant.u0, controller, set_points, None, offsets, None)
    loop = close_loop(model, channels, controller, scenario, RUNS, coverage, np.random.default_rng(0))
    applied = np.tile(plant.u0, (len(offsets), 1))
    applied[:, scenario.driven] = loop.inputs.center.reshape(len(offsets), -1)
    return loop.outputs, applied + offsets, loop.notes


def _read_amplitudes(given: Any, channels: Channels) -> Floats:
    amplitudes = np.zeros(channels.n_inputs)
    named = by_name(given, channels.input_labels, "amplitude") if isinstance(given, Mapping) else None
    try:
        if named is not None:
            amplitudes[list(named)] = list(named.values())
        else:
            amplitudes[slice(None) if np.size(given) == channels.n_inputs else channels.moving] = given
    except (TypeError, ValueError):
        amplitudes[:] = np.nan
    if not (np.all(np.isfinite(amplitudes) & (amplitudes >= 0)) and amplitudes.any()):
        raise ValueError(
            f"amplitude must say how far the inputs {list(channels.input_labels)} may move: one positive "
            f"number, one for each, or some by name. It is {given!r}."
        )
    return amplitudes


def _read_duration(given: Any, model: BandModel, dt: float | None) -> int:
    if given is None:
        return int(np.clip(model.data.lengths.max(), FEWEST_ROWS, MOST_ROWS))
    if not isinstance(given, Real) or not FEWEST_ROWS <= float(given) / (dt or 1.0) <= MOST_ROWS:
        raise ValueError(f"duration must be from {FEWEST_ROWS} to {MOST_ROWS:,} sample times, not {given!r}.")
    return round(float(given) / (dt or 1.0))
