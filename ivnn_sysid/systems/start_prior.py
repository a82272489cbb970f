"""Learn from the training data where the runs of any system start."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

from ..data.arrays import Floats, Ints
from ..data.blocks import typical_length, warmup_length
from ..data.experiments import Experiments, evenly_spaced, fill_gaps
from ..data.record import counted
from .protocol import Dynamics, Step, step_of
from .start import NUDGE, StartPrior, sensitivity

WINDOWS = 24  # of the data, in which the state is estimated
SAMPLE_ROWS = 2000
SNAPSHOTS = 8  # of the state, in each window
LONGEST_STRETCH = 500
RUNAWAY = 100.0  # output sizes
NOISE_FLOOR = 1e-6  # of an output's size
FORGETTING = (1.0, 0.9, 0.6)  # the forgetting factors that are tried


def output_sizes(data: Experiments) -> Floats:
    """Each output's standard deviation, or 1 if it never moves."""
    size = np.nanstd(data.Y, axis=0)
    return np.where(size > 0, size, 1.0)


@dataclass(frozen=True)
class Sample:
    """Stretches (runs, time, channels) of the training data, and the size of each output."""

    U: Floats
    Y: Floats
    size: Floats

    @classmethod
    def of(cls, data: Experiments, rows: int) -> "Sample":
        """With at most so many `rows`, from all over the data."""
        length = min(typical_length(data), LONGEST_STRETCH, rows)
        firsts = np.concatenate([np.arange(s.start, s.stop - length + 1, length) for s in data.spans])
        firsts = evenly_spaced(firsts, min(len(firsts), rows // length))
        taken = firsts[:, None] + np.arange(length)
        return cls(data.U[taken], data.Y[taken], output_sizes(data))

    def without_runaways(self, states: Floats, outputs: Floats) -> Floats:
        """The states of a free run, held from where it diverges."""
        bounded = (np.abs(outputs - outputs[:, :1]) < RUNAWAY * self.size).all(axis=2)
        bounded_so_far = np.logical_and.accumulate(bounded & np.isfinite(states).all(axis=2), axis=1)
        last_bounded = np.maximum(bounded_so_far.cumsum(axis=1) - 1, 0)
        return np.take_along_axis(states, last_bounded[..., None], axis=1)


@dataclass(frozen=True)
class Started:
    """`Dynamics` with a prior for its start, which makes it a `System`. `usual` are typical outputs."""

    dynamics: Any
    prior: StartPrior
    usual: Annotated[Floats, "outputs"]
    copies_start = False

    @property
    def n_states(self) -> int:
        return int(self.dynamics.n_states)

    @property
    def memory(self) -> int:
        return self.n_states

    def run(self, states: Floats, U: Floats) -> tuple[Floats, Floats]:
        return self.dynamics.run(states, U)

    def step(self, x: Any, u: Any) -> Step:
        return step_of(self.dynamics, x, u)

    def first_states(self, U: Floats, Y: Floats) -> Floats:
        return self.prior.first_states(self.dynamics, U, Y, self.usual)

    def start(self, U: Floats, Y: Floats) -> tuple[Floats, Floats]:
        return self.run(self.first_states(U, Y), U)

    def describe(self) -> str:
        name = getattr(self.dynamics, "name", type(self.dynamics).__name__)
        return f"{name} with {counted(self.n_states, 'state')}"


def with_start(dynamics: Dynamics, data: Experiments, first: Floats | None = None) -> Started:
    """Learn how to start `dynamics`, in three steps.

    Free runs from `first`, by default zeros, show roughly where the states lie. Under a broad prior round
    those, the state is estimated in windows of the data. The prior is then fitted to those estimates.
    """
    n = dynamics.n_states
    usual = np.nanmean(data.Y, axis=0)
    sample = Sample.of(data, SAMPLE_ROWS)
    guess = np.tile(np.zeros(n) if first is None else first, (len(sample.U), 1))
    with np.errstate(all="ignore"):
        free_states, free_outputs, _ = _snapshots(dynamics, guess, sample.U, 4 * SNAPSHOTS)
    if (given := free_outputs.shape[-1]) != len(usual):
        raise ValueError(f"The model gives {counted(given, 'output')}, and y has {len(usual)}.")
    if not n:
        regression = np.zeros((1 + data.U.shape[1] + len(usual), 0))
        return Started(dynamics, StartPrior(regression, np.eye(0), sample.size), usual)
    rows = _windows(data, n)
    U = data.U[rows]
    Y = data.Y[rows]
    half = rows.shape[1] // 2
    with np.errstate(all="ignore"):
        rough = sample.without_runaways(free_states, free_outputs).reshape(-1, n)
        scales = _state_scales(dynamics, rough, U[:1], sample.size)
        broad = StartPrior(
            regression=np.zeros((0, n)),
            precision=np.diag((10 * scales) ** -2),
            noise=(0.1 * sample.size) ** 2,
            seen=evenly_spaced(rough, SNAPSHOTS),
        )
        starts = broad.around(np.tile(rough.mean(axis=0), (len(U), 1)), dynamics, U, Y)
        # A state that the outputs hardly show is poorly estimated, but the window's first half forgets it.
        early, halfway = dynamics.run(starts, np.ascontiguousarray(U[:, :half]))
        states, _, times = _snapshots(dynamics, halfway, U[:, half:], SNAPSHOTS)
    outputs = fill_gaps(Y, usual)[:, half + times].reshape(-1, len(usual))
    prior = _prior_of(states.reshape(-1, n), outputs, Y[:, :half] - early, data)
    return _with_forgetting(Started(dynamics, prior, usual), data)


def with_known_states(dynamics: Dynamics, data: Experiments, states: Floats, errors: Floats) -> Started:
    """The same, for a model whose fit has found the `states` and the `errors` of each row."""
    usual = np.nanmean(data.Y, axis=0)
    rows = data.measured
    prior = _prior_of(states[rows], fill_gaps(data.Y, usual)[rows], errors, data)
    return _with_forgetting(Started(dynamics, prior, usual), data)


def _windows(data: Experiments, n_states: int) -> Ints:
    """Rows (windows, time) from all over the data, each two warm-ups long and begun at a measurement."""
    length = max(min(2 * max(warmup_length(data, n_states), 10), typical_length(data)), 2)
    rows_left = np.repeat(data.lengths, data.lengths) - data.age
    firsts = np.flatnonzero((rows_left >= length) & (data.measured | (data.age == 0)))
    return np.unique(evenly_spaced(firsts, WINDOWS))[:, None] + np.arange(length)


def _snapshots(dynamics: Dynamics, states: Floats, U: Floats, count: int) -> tuple[Floats, Floats, Ints]:
    """The states and the outputs of free runs at about `count` rows, and those rows."""
    times = np.unique(np.arange(count) * U.shape[1] // count)
    path = []
    outputs = []
    for inputs in np.split(U, times[1:], axis=1):
        path.append(states)
        run, states = dynamics.run(states, np.ascontiguousarray(inputs))
        outputs.append(run[:, 0])
    return np.stack(path, axis=1), np.stack(outputs, axis=1), times


def _state_scales(dynamics: Dynamics, states: Floats, U: Floats, size: Floats) -> Floats:
    """How far each state moves, or if that hardly shows, how far it must move to shift an output."""
    moves = states.std(axis=0)
    fallback = np.where(moves > 0, moves, 1.0)
    middle = states[None, len(states) // 2]
    slopes = sensitivity(dynamics, middle, U, NUDGE * fallback)[1]
    effects = np.abs(slopes[0] / size).max(axis=(1, 2))  # in output sizes, for a unit of each state
    scales = np.where(moves * effects > 1e-3, np.minimum(moves, 100 / effects), 1 / effects)
    return np.where((scales > 0) & (scales < 1e100), scales, fallback)


def _prior_of(states: Floats, outputs: Floats, errors: Floats, data: Experiments) -> StartPrior:
    """The prior given the first output alone, with the mean square of the `errors` as its noise.

    The first input has not acted on the state yet, and an experiment often begins by changing it.
    """
    finite = np.isfinite(states).all(axis=1)
    size = output_sizes(data)
    signals = np.pad(outputs, ((0, 0), (data.U.shape[1], 0)))  # zeros stand for the inputs
    if not finite.any():
        raise ValueError(
            "The model's run diverges within a few samples, wherever in the training data it starts. "
            "Check its equations and the unit of dt."
        )
    states = states[finite]
    errors = np.abs(errors.reshape(-1, len(size)))
    bounded = errors < RUNAWAY * size
    noise = np.sum(np.where(bounded, errors, 0) ** 2, axis=0) / np.maximum(bounded.sum(axis=0), 1)
    variances = np.maximum(states.var(axis=0), (NOISE_FLOOR * np.abs(states).max(axis=0)) ** 2)
    # More room in directions that the data lack would let a start chase the errors of a wrong model.
    unseen = NOISE_FLOOR * np.where(variances > 1e-200, variances, 1.0)
    prior = StartPrior.of(states, signals[finite], noise + (NOISE_FLOOR * size) ** 2, unseen)
    return replace(prior, seen=evenly_spaced(states, SNAPSHOTS))


def _with_forgetting(system: Started, data: Experiments) -> Started:
    """With the forgetting factor whose starts, on a window's first half, best predict its second half."""
    rows = _windows(data, system.n_states)
    U, U_later = np.array_split(data.U[rows], 2, axis=1)
    Y, Y_later = np.array_split(data.Y[rows], 2, axis=1)

    def error(candidate: Started) -> float:
        with np.errstate(all="ignore"):
            _, states = candidate.start(U.copy(), Y)
            outputs, _ = candidate.run(states, U_later.copy())
            errors = np.fmin(np.abs(Y_later - outputs) / np.sqrt(system.prior.noise), RUNAWAY)
        return float(errors[~np.isnan(Y_later)].sum())

    candidates = [replace(system, prior=replace(system.prior, forgetting=factor)) for factor in FORGETTING]
    return min(candidates, key=error)
