"""The PID that rejects a load best, while the sensitivity peaks of the plausible plants stay under a limit.

After a unit step in the load, the integral of the error is 1 / ki (Åström and Hägglund, Advanced PID
Control). So a PI gets the most integral gain. A PID with the most integral gain can ring, so it gets the
least integral of the absolute error (IAE). A PD gets the most proportional gain.

The search is an exchange method. From the best of a grid of controllers, each round finds the plants and
frequencies with the highest peaks, and SLSQP takes a step under the limit at those alone. The steps are too
short for a Nyquist curve that keeps its distance from −1 to get round it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Literal, NamedTuple

import numpy as np
from scipy.optimize import minimize

from ...data.arrays import Complexes, Flags, Floats, Ints
from ..members import frequency_grid
from ..nyquist import count_unstable_poles
from ..plausible import Plants
from ..sensitivity import sensitivity, sensitivity_sizes
from .pid import PID
from .step_responses import StepTransform

Kind = Literal["PI", "PID", "PD"]

LOWEST_FREQUENCY = 1e-6  # in radians a sample
SERIES_MARGIN = 1.002  # on the least Ti with real zeros, so that rounding leaves them real
SHORTEST_FILTER = 0.5  # samples: under Tustin's rule a shorter one would ring
# The grid of first controllers: crossover frequencies ω, and the products ω Ti and ω Td.
CROSSOVERS = np.geomspace(1e-5, 2, 37)
INTEGRAL_TIMES, DERIVATIVE_TIMES = (0.1, 0.5, 1.5, 4, 12, 50), (0.05, 0.3, 1)
# Td / Tf on that grid. The series form's Td is up to 2.4 times the standard form's.
FIRST_FILTER_RATIO, FIRST_FILTER_RATIO_FOR_SERIES = 10, 4
LONGEST_STEP = 0.4  # in the logarithm of each gain
MOST_ROUNDS = 30
CONVERGED = 1e-3  # in the logarithms of the cost and of the peak
PENALTY = 100  # on the logarithm of a peak over the limit, so that an impossible limit gives the least peak
EXCHANGED = 150  # frequencies that each round adds to the constraints
REFINED_PEAKS = 10
NEAR_INSTABILITY = 3.0  # a peak from which a step might cross into instability, or out of it
SETTLING = 60  # radians at the crossover frequency, within which a loop's response is over


@dataclass(frozen=True)
class Goal:
    """Peaks of at most `ms` on the share `coverage` of each group of plants.

    `noise_gain` bounds each loop's, and `filter_ratio` bounds Td / Tf. With `series`, the controller must
    have a series form, and the Td is that form's.
    """

    kind: Kind
    ms: float
    coverage: float
    noise_gain: Floats
    filter_ratio: float
    series: bool


@dataclass(frozen=True)
class Population:
    """Square plants, in one of the `groups` for each operating point, each with its `typical` plant.

    `responses` (plants, frequencies, loops, loops) are those of all groups at `omega`. For the peaks, each
    output counts in units of its `scales`.
    """

    groups: tuple[Plants, ...]
    typical: tuple[Plants, ...]
    scales: Floats
    omega: Floats
    responses: Complexes

    @classmethod
    def of(cls, groups: list[Plants], typical: list[Plants], scales: Floats) -> "Population":
        systems = [plants.filters for plants in groups]
        systems += [member.linear for plants in groups for member in plants.members]
        omega = frequency_grid(systems)
        omega = np.r_[np.geomspace(LOWEST_FREQUENCY, omega[0], 60, endpoint=False), omega]
        responses = np.concatenate([plants.frequency_responses(omega) for plants in groups])
        return cls(tuple(groups), tuple(typical), scales, omega, responses)

    @cached_property
    def only_typical(self) -> "Population":
        responses = np.concatenate([plant.frequency_responses(self.omega) for plant in self.typical])
        return replace(self, groups=self.typical, responses=responses)

    def refined(self, pid: PID, coverage: float) -> "Population":
        """With more frequencies round this controller's highest peaks, whose tops the grid may miss."""
        sizes = self.sizes(pid)
        envelope = sizes[self.covered(sizes.max(axis=1), coverage)].max(axis=0)
        peaks = 1 + np.flatnonzero((envelope[1:-1] > envelope[:-2]) & (envelope[1:-1] >= envelope[2:]))
        peaks = peaks[np.argsort(-envelope[peaks])[:REFINED_PEAKS]]
        cells = np.unique(np.clip(peaks[:, None] + np.arange(-2, 2), 0, len(self.omega) - 2))
        added = np.linspace(self.omega[cells], self.omega[cells + 1], 6)[1:-1].ravel()
        omega = np.r_[self.omega, added]
        responses = np.concatenate([plants.frequency_responses(added) for plants in self.groups])
        rising = np.argsort(omega)
        return replace(self, omega=omega[rising], responses=np.hstack([self.responses, responses])[:, rising])

    def typical_at(self, point: int) -> "Population":
        own = self.typical[point : point + 1]
        return replace(self, groups=own, typical=own, responses=self.only_typical.responses[[point]])

    @cached_property
    def members(self) -> list[Ints]:
        """Each group's rows of the `responses`."""
        return np.split(np.arange(len(self.responses)), np.cumsum([len(g) for g in self.groups])[:-1])

    def loops(self, responses: Complexes, controller: Complexes) -> Complexes:
        """L = G C in scaled outputs, for the diagonal (..., loops) of C."""
        return responses * (controller[..., None, :] * self.scales / self.scales[:, None])

    def sizes(self, pid: PID) -> Floats:
        """`sensitivity_sizes` (plants, frequencies)."""
        return sensitivity_sizes(self.loops(self.responses, pid.frequency_response(self.omega)))

    def unstable(self, pid: PID, asked: Flags | None = None) -> Flags:
        """For each plant, by Nyquist's criterion. One that is not `asked` counts as stable."""
        unstable = np.zeros(len(self.responses), dtype=bool)
        for plants, rows in zip(self.groups, self.members, strict=True):
            own = np.arange(len(rows)) if asked is None else np.flatnonzero(asked[rows])
            if len(own):
                unstable[rows[own]] = (
                    count_unstable_poles(plants[own], pid.linear.compact, self.omega).unstable > 0
                )
        return unstable

    def covered(self, peaks: Floats, coverage: float) -> Ints:
        """The share `coverage` of each group with the lowest `peaks`."""
        counts = (int(np.ceil(coverage * len(rows) - 1e-9)) for rows in self.members)
        pairs = zip(self.members, counts, strict=True)
        return np.concatenate([rows[np.argsort(peaks[rows])[:count]] for rows, count in pairs])


class Design(NamedTuple):
    """A controller with the highest `peak` among the covered plants, and the frequency `omega` of that."""

    pid: PID
    peak: float
    omega: float


def best_design(population: Population, goal: Goal, start: PID | None = None) -> Design | None:
    """If no controller keeps the limit, the one that comes nearest. None if none makes the loops stable."""
    if start is not None:
        return _improved(population, goal, start)
    # Behind a long dead time, a short and a long derivative time may each be a local optimum.
    derivative_times = DERIVATIVE_TIMES if "D" in goal.kind else (0.0,)
    for bar in (goal.ms, np.inf):  # Under the first bar, few controllers need their stability counted.
        starts = [_first_controller(population, goal, Td, bar) for Td in derivative_times]
        if any(starts):
            break
    found = [_improved(population, goal, first) for first in starts if first is not None]

    def rank(design: Design) -> tuple[float, float]:
        return max(design.peak, goal.ms), _cost(population, goal.kind, design.pid)(design.pid)

    return min((design for design in found if design is not None), key=rank, default=None)


def _improved(population: Population, goal: Goal, start: PID) -> Design | None:
    """The rounds of the exchange method."""
    coordinates = _Coordinates(goal.kind, np.sign(start.kp))
    x = coordinates.of(start)
    unstable = population.unstable(start)
    in_doubt = np.zeros(len(unstable), dtype=bool)
    plants, frequencies = np.zeros((2, 0), dtype=np.int64)
    best, converged = None, False
    for _ in range(MOST_ROUNDS):
        pid = coordinates.pid(x)
        sizes = population.sizes(pid)
        near = sizes.max(axis=1) > NEAR_INSTABILITY
        unstable = np.where(near | in_doubt, population.unstable(pid, near | in_doubt), unstable)
        in_doubt = near
        covered = population.covered(np.where(unstable, np.inf, sizes.max(axis=1)), goal.coverage)
        if unstable[covered].any():
            break
        worst = covered[np.argmax(sizes[covered], axis=0)]
        envelope = sizes[covered].max(axis=0)
        design = Design(pid, float(envelope.max()), float(population.omega[np.argmax(envelope)]))
        # Within the limit, each round improves on the one before.
        if best is None or design.peak <= max(goal.ms, best.peak):
            best = design
        if converged and (design.peak <= goal.ms or design is best):
            break
        highest = np.argsort(-envelope)[:EXCHANGED]
        still_covered = np.isin(plants, covered)
        plants = np.r_[worst[highest], plants[still_covered]][: 4 * EXCHANGED]
        frequencies = np.r_[highest, frequencies[still_covered]][: 4 * EXCHANGED]
        cost = _cost(population, goal.kind, pid)
        step = _step(population, goal, coordinates, cost, x, plants, frequencies)
        gain = cost(pid) - cost(coordinates.pid(step.x))
        converged = abs(gain) < CONVERGED and abs(np.log(design.peak / goal.ms) - step.excess) < 2 * CONVERGED
        converged = converged or bool(np.abs(step.x - x).max() < CONVERGED)
        x = step.x
    return best


@dataclass(frozen=True)
class _Coordinates:
    """The logarithms of the gains' sizes and of the filter's time, as far as the `kind` has them."""

    kind: Kind
    signs: Floats

    @property
    def _used(self) -> Flags:
        return np.array([True, "I" in self.kind, "D" in self.kind, "D" in self.kind])

    def of(self, pid: PID) -> Floats:
        return np.log(np.abs([pid.kp, pid.ki, pid.kd, pid.filter_time])[self._used]).ravel()

    def pid(self, x: Floats) -> PID:
        sizes = np.zeros((4, len(self.signs)))
        sizes[self._used] = np.exp(x).reshape(-1, len(self.signs))
        kp, ki, kd = self.signs * sizes[:3] + 0.0  # with no negative zeros
        return PID(kp, ki, kd, sizes[3])


class _Step(NamedTuple):
    x: Floats
    excess: float  # the logarithm of the peak over the limit that it expects to leave


def _step(
    population: Population, goal: Goal, coordinates: _Coordinates, cost: Callable[[PID], float], x: Floats,
    plants: Ints, frequencies: Ints,
) -> _Step:  # fmt: skip
    """min cost + PENALTY · excess, where log(size / ms) ≤ excess for the `plants` and `frequencies`."""
    responses, omega = population.responses[plants, frequencies], population.omega[frequencies]

    def over_limit(pid: PID) -> Floats:
        sizes = sensitivity_sizes(population.loops(responses, pid.frequency_response(omega)))
        return np.log(sizes / goal.ms) + CONVERGED

    def room(unknowns: Floats) -> Floats:
        pid = coordinates.pid(unknowns[:-1])
        return np.r_[unknowns[-1] / PENALTY - over_limit(pid), _room_in_controller(pid, goal)]

    found = minimize(
        lambda unknowns: cost(coordinates.pid(unknowns[:-1])) + unknowns[-1],
        np.r_[x, PENALTY * max(over_limit(coordinates.pid(x)).max(), 0)],
        method="SLSQP",
        bounds=[*zip(x - LONGEST_STEP, x + LONGEST_STEP, strict=True), (0, None)],
        constraints={"type": "ineq", "fun": room},
        options={"ftol": 1e-5, "maxiter": 30, "eps": 1e-6},
    )
    reached = found.x[:-1]
    if goal.series:  # SLSQP may stop short of meeting its constraints
        reached = coordinates.of(_with_real_zeros(coordinates.pid(reached)))
    return _Step(reached, float(found.x[-1]) / PENALTY - CONVERGED)


def _room_in_controller(pid: PID, goal: Goal) -> Floats:
    """Entries that are at least 0 if the noise gain, the filter and the zeros are as the `goal` allows."""
    room = [1 - pid.noise_gain / goal.noise_gain]
    if "D" in goal.kind:
        derivative_time = _series_derivative_time(pid) if goal.series else pid.kd / pid.kp
        room += [
            1 - derivative_time / pid.filter_time / goal.filter_ratio,
            1 - SHORTEST_FILTER / pid.filter_time,
        ]
    if goal.series:
        room.append(1 - pid.ki / _most_integral_gain(pid))
    return np.concatenate(room)


def _most_integral_gain(pid: PID) -> Floats:
    """The ki, with its sign, up to which the zeros are real: Ti = kp / ki ≥ (√Td + √(Td + Tf))²."""
    derivative_time = pid.kd / pid.kp
    least_integral_time = (np.sqrt(derivative_time) + np.sqrt(derivative_time + pid.filter_time)) ** 2
    return pid.kp / (SERIES_MARGIN * least_integral_time)


def _with_real_zeros(pid: PID) -> PID:
    """With its integral gain lowered, if need be, until the series form exists."""
    most = _most_integral_gain(pid)
    return replace(pid, ki=np.where(pid.ki / most > 1, most, pid.ki))


def _series_derivative_time(pid: PID) -> Floats:
    """The shorter time constant of the zeros, which are those of (Td + Tf) s² + (1 + Tf / Ti) s + 1 / Ti."""
    pid = _with_real_zeros(pid)
    reset_rate = pid.ki / pid.kp
    a, b = pid.kd / pid.kp + pid.filter_time, 1 + pid.filter_time * reset_rate
    return 2 * a / (b + np.sqrt(b**2 - 4 * a * reset_rate))


def _cost(population: Population, kind: Kind, near: PID) -> Callable[[PID], float]:
    """The mean over the loops of the logarithm of the error after a load step, for controllers `near` one."""
    if kind != "PID":
        return lambda pid: _cost_by_gain(kind, pid)
    transform, responses = _typical_steps(population, near)
    return lambda pid: float(np.log(_absolute_errors(transform, responses, pid).mean(axis=0)).mean())


def _cost_by_gain(kind: Kind, pid: PID) -> float:
    return -float(np.log(np.abs(pid.kp if kind == "PD" else pid.ki)).mean())


def absolute_errors(population: Population, pid: PID) -> Floats:
    """(operating points, loops): the IAE on the typical plants, after a unit load step in each loop."""
    return _absolute_errors(*_typical_steps(population, pid), pid)


def _typical_steps(population: Population, pid: PID) -> tuple[StepTransform, Complexes]:
    """A transform that is long enough for this controller, and the typical plants at its frequencies."""
    transform = StepTransform.lasting(settling_time(population, pid))
    responses = np.concatenate([plant.frequency_responses(transform.omega) for plant in population.typical])
    return transform, responses


def _absolute_errors(transform: StepTransform, responses: Complexes, pid: PID) -> Floats:
    """The error integrates to 1 / ki in all. What is left of that at the end is taken to keep its sign."""
    S = sensitivity(responses * pid.frequency_response(transform.omega)[:, None])
    errors = np.einsum("ptii->pti", transform.responses(S @ responses)) * transform.stride
    return np.asarray(np.abs(errors).sum(axis=1) + np.abs(1 / pid.ki - errors.sum(axis=1)))


def settling_time(population: Population, pid: PID) -> float:
    """In samples, from the lowest frequency at which a typical loop lets half of a disturbance pass."""
    typical = population.only_typical
    S = sensitivity(typical.loops(typical.responses, pid.frequency_response(typical.omega)))
    sizes = np.abs(np.einsum("pfii->pfi", S))
    half_way = sizes > (np.minimum(sizes[:, :1], 1) + 1) / 2
    return float(
        SETTLING / population.omega[np.median(np.argmax(half_way, axis=1), axis=0).astype(int).min()]
    )


def _first_controller(population: Population, goal: Goal, Td: float, bar: float) -> PID | None:
    """The best of the grid that keeps the limit, or else the stable one with the least peak under `bar`."""
    typical = population.only_typical
    nearest, least_peak = None, bar
    verdicts: dict[tuple[float, ...], bool] = {}
    for pid in sorted(_grid(typical, goal, Td), key=lambda pid: _cost_by_gain(goal.kind, pid)):
        loops = typical.loops(typical.responses, pid.frequency_response(typical.omega))
        if sensitivity_sizes(loops).max() > min(least_peak, 10 * goal.ms):
            continue
        # Loops whose Nyquist curves turn alike round −1 are alike in stability, so one count serves them all.
        key = (*np.sign(pid.kp), *_quarter_turns(loops))
        if key not in verdicts:
            verdicts[key] = bool(typical.unstable(pid).any())
        if verdicts[key]:
            continue
        peaks = population.sizes(pid).max(axis=1)
        if peaks[population.covered(peaks, goal.coverage)].max() >= least_peak:
            continue
        peaks[population.unstable(pid)] = np.inf
        peak = peaks[population.covered(peaks, goal.coverage)].max()
        if peak <= goal.ms:
            return pid
        if peak < least_peak:
            nearest, least_peak = pid, peak
    return nearest


def _quarter_turns(loops: Complexes) -> Floats:
    """Of det(I + L) round 0, for each plant."""
    returned = (
        1 + loops[..., 0, 0] if loops.shape[-1] == 1 else np.linalg.det(np.eye(loops.shape[-1]) + loops)
    )
    return np.round(np.angle(returned[:, 1:] / returned[:, :-1]).sum(axis=1) / (np.pi / 2))


def _grid(typical: Population, goal: Goal, Td: float) -> Iterator[PID]:
    """Controllers with |L| = 1 at each of the `CROSSOVERS`, for the largest gain of each loop's own plant.

    `Td` and `Ti` are times the crossover frequency. The loops have the signs that their gains have while the
    other loops are closed, or all the opposite.
    """
    gains = np.abs(np.einsum("pfii->pfi", typical.responses)).max(axis=0) + 1e-300
    inverse = np.linalg.pinv(typical.responses[len(typical.responses) // 2, 0]).diagonal()
    signs = np.where((inverse * inverse[0].conj()).real < 0, -1.0, 1.0)
    ones = np.ones(len(signs))
    integral_times = INTEGRAL_TIMES if "I" in goal.kind else (np.inf,)
    filter_ratio = min(
        goal.filter_ratio, FIRST_FILTER_RATIO_FOR_SERIES if goal.series else FIRST_FILTER_RATIO
    )
    for omega, Ti in product(CROSSOVERS, integral_times):
        filter_time = max(Td / omega / filter_ratio, SHORTEST_FILTER) if Td else 0.0
        shape = PID(ones, ones * omega / Ti, ones * Td / omega, ones * filter_time)
        if goal.series:
            shape = _with_real_zeros(shape)
        gain = gains[np.searchsorted(typical.omega, omega)] * np.abs(
            shape.frequency_response(np.array([omega]))[0]
        )
        size = np.minimum(1 / gain, goal.noise_gain / shape.noise_gain)
        # With no integral action, a plant that is mostly dead time bears no crossover at all.
        sizes = [size, size / 5] if goal.kind == "PD" else [size]
        for factor in (sign * signs * each for each in sizes for sign in (1, -1)):
            yield PID(factor * shape.kp, factor * shape.ki, factor * shape.kd, shape.filter_time)
