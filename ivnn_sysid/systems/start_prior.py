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

WINDOWS = 24
STOPS = 8  # at which the states of each window are noted
LONGEST_STRETCH = 500
RUNAWAY = 100.0  # output sizes
NOISE_FLOOR = 1e-6  # of an output's size
UNSEEN = 1e-2  # the share of each state's variance that is allowed for in directions that the data lack
FORGETTING = (1.0, 0.9, 0.6)


@dataclass(frozen=True)
class Sample:
    """Stretches (runs, time, channels) of the training data, and the size of each output."""

    U: Floats
    Y: Floats
    size: Floats

    @classmethod
    def of(cls, data: Experiments, rows: int) -> "Sample":
        length = min(typical_length(data), LONGEST_STRETCH, rows)
        firsts = np.concatenate([np.arange(s.start, s.stop - length + 1, length) for s in data.spans])
        firsts = evenly_spaced(firsts, min(len(firsts), rows // length))
        taken = firsts[:, None] + np.arange(length)
        size = np.nanstd(data.Y, axis=0)
        return cls(data.U[taken], data.Y[taken], np.where(size > 0, size, 1.0))

    def without_runaways(self, states: Floats, outputs: Floats) -> Floats:
        """The states of a free run, held from where it diverges."""
        sound = (np.abs(outputs - outputs[:, :1]) < RUNAWAY * self.size).all(axis=2)
        sound = np.logical_and.accumulate(sound & np.isfinite(states).all(axis=2), axis=1)
        return np.take_along_axis(states, np.maximum(sound.cumsum(axis=1) - 1, 0)[..., None], axis=1)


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
    """Learn how to start `dynamics`. The search begins with free runs from `first`, by default zeros."""
    n = dynamics.n_states
    usual = np.nanmean(data.Y, axis=0)
    sample = Sample.of(data, 2000)
    if not n:
        return Started(
            dynamics,
            StartPrior(np.zeros((1 + data.U.shape[1] + len(usual), 0)), np.eye(0), sample.size),
            usual,
        )
    rows = _windows(data, n)
    U = data.U[rows]
    Y = data.Y[rows]
    half = rows.shape[1] // 2
    with np.errstate(all="ignore"):
        guess = np.tile(np.zeros(n) if first is None else first, (len(sample.U), 1))
        rough = sample.without_runaways(*_stops(dynamics, guess, sample.U, 4 * STOPS)[:2]).reshape(-1, n)
        scales = _state_scales(dynamics, rough, U[:1], sample.size)
        tried = evenly_spaced(rough, STOPS)
        broad = StartPrior(
            np.zeros((0, n)), np.diag((10 * scales) ** -2), (0.1 * sample.size) ** 2, 1.0, tried
        )
        starts = broad.around(np.tile(rough.mean(axis=0), (len(U), 1)), dynamics, U, Y)
        # A state that the outputs hardly show is poorly estimated, but the window's first half forgets it.
        early, halfway = dynamics.run(starts, np.ascontiguousarray(U[:, :half]))
        states, _, times = _stops(dynamics, halfway, U[:, half:], STOPS)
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
    fits = np.repeat(data.lengths, data.lengths) - data.age >= length
    firsts = np.flatnonzero(fits & (data.measured | (data.age == 0)))
    return np.unique(evenly_spaced(firsts, WINDOWS))[:, None] + np.arange(length)


def _stops(dynamics: Dynamics, states: Floats, U: Floats, count: int) -> tuple[Floats, Floats, Ints]:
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
    middle = states[None, len(states) // 2]
    slopes = sensitivity(dynamics, middle, U, NUDGE * np.where(moves > 0, moves, 1.0))[1]
    effects = np.abs(slopes[0] / size).max(axis=(1, 2))
    scales = np.where(moves * effects > 1e-3, np.minimum(moves, 100 / effects), 1 / effects)
    return np.where((scales > 0) & (scales < 1e100), scales, np.where(moves > 0, moves, 1.0))


def _prior_of(states: Floats, outputs: Floats, errors: Floats, data: Experiments) -> StartPrior:
    """Given the first output alone. The first input has not acted on the state yet, and an experiment often
    begins by changing it."""
    sound = np.isfinite(states).all(axis=1)
    size = Sample.of(data, 1).size
    signals = np.pad(outputs, ((0, 0), (data.U.shape[1], 0)))
    if not sound.any():
        raise ValueError(
            "The model's run diverges within a few samples, wherever in the training data it starts. "
            "Check its equations and the unit of dt."
        )
    states = states[sound]
    errors = np.abs(errors.reshape(-1, len(size)))
    known = errors < RUNAWAY * size
    noise = np.sum(np.where(known, errors, 0) ** 2, axis=0) / np.maximum(known.sum(axis=0), 1)
    spread = np.maximum(states.var(axis=0), (NOISE_FLOOR * np.abs(states).max(axis=0)) ** 2)
    unseen = UNSEEN * np.where(spread > 1e-200, spread, 1.0)
    prior = StartPrior.of(states, signals[sound], noise + (NOISE_FLOOR * size) ** 2, unseen)
    return replace(prior, seen=evenly_spaced(states, STOPS))


def _with_forgetting(system: Started, data: Experiments) -> Started:
    """With the rate of forgetting whose starts forecast best."""
    rows = _windows(data, system.n_states)
    (U, U_later), (Y, Y_later) = (np.array_split(values[rows], 2, axis=1) for values in (data.U, data.Y))

    def error(candidate: Started) -> float:
        with np.errstate(all="ignore"):
            outputs = candidate.run(candidate.start(U.copy(), Y)[1], U_later.copy())[0]
            misses = np.fmin(np.abs(Y_later - outputs) / np.sqrt(system.prior.noise), RUNAWAY)
        return float(misses[~np.isnan(Y_later)].sum())

    return min((replace(system, prior=replace(system.prior, forgetting=f)) for f in FORGETTING), key=error)
