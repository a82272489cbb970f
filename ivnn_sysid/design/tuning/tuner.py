"""From a user's request to a `Tuning`, or to the reason why there is none."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, cast, get_args

import numpy as np

from ...data.arrays import Floats, Ints
from ...data.signals import Signals
from ..measured import MeasuredResponse
from ..plausible import Plants
from ..refutation import measured_peak
from .pairing import doubts_about_pairs, proposed_pairs, read_pairs, reason_for, relative_gains
from .pid import PID
from .result import Tuning
from .search import LOWEST_FREQUENCY, Design, Goal, Kind, Population, best_design

ACTUATOR_NOISE = 0.05  # by default, the most that its deviation may be, over the input's logged range
FILTER_RATIO = 10.0  # by default, the most that Td / Tf may be: many controllers have no shorter filter
WORTH_A_TEST, WORTH_A_SCHEDULE = 1.3, 2.0  # factors on the gain
REFUTED = 1.5  # times the limit: a peak on the measured response that the plant's curve cannot explain
MOST_LOOPS = 6
NEEDS_MOVES = "It needs larger or longer moves of the inputs, which next_test proposes."
ON_WHAT = {"PI": "integral gain", "PID": "integral gain", "PD": "gain"}


@dataclass(frozen=True)
class Point:
    """The plausible `plants` and the `typical` one at the operating point of this `name`."""

    name: str
    plants: Plants
    typical: Plants

    def between(self, rows: Ints, columns: Ints) -> "Point":
        outputs, inputs = self.plants.outputs[rows], self.plants.inputs[columns]
        return Point(self.name, self.plants.between(outputs, inputs), self.typical.between(outputs, inputs))


@dataclass(frozen=True)
class Rig:
    """What the log says of the signals: their ranges, the deviation of each output's `noise`, and the
    response that it gives without a model."""

    outputs: Signals
    inputs: Signals
    dt: float | None
    coverage: float
    output_ranges: Floats
    input_ranges: Floats
    noise: Floats
    measured: MeasuredResponse


@dataclass(frozen=True)
class Request:
    kind: Kind
    ms: float
    noise_gain: Any
    series: bool = False

    @classmethod
    def of(cls, kind: Any, ms: Any, noise_gain: Any, series: Any = False) -> "Request":
        if not isinstance(kind, str) or kind.upper() not in get_args(Kind):
            raise ValueError(f"kind must be one of {', '.join(map(repr, get_args(Kind)))}, not {kind!r}.")
        if not isinstance(ms, Real) or not 1 < float(ms) < np.inf:
            raise ValueError(
                f"ms must be above 1, since no real loop has a lower sensitivity peak, and not {ms!r}. Usual "
                "limits are 1.2 for a calm loop to 2 for a quick one."
            )
        if not isinstance(series, bool | np.bool_):
            raise ValueError(f"series must be True or False, not {series!r}.")
        return cls(cast(Kind, kind.upper()), float(ms), noise_gain, bool(series))

    def goal(self, rig: Rig, rows: Ints, columns: Ints) -> Goal:
        series = self.series and "D" in self.kind  # a PI is the same in both forms
        if self.noise_gain is None:
            limits = ACTUATOR_NOISE * rig.input_ranges[columns] / rig.noise[rows]
            return Goal(self.kind, self.ms, rig.coverage, limits, FILTER_RATIO, series)
        try:
            limits = np.broadcast_to(np.array(self.noise_gain, dtype=float), len(rows))
        except (TypeError, ValueError):
            limits = np.zeros(1)
        if not np.all(limits > 0):
            raise ValueError(
                f"noise_gain must be a positive number, or one for each of the {len(rows)} loop(s), not "
                f"{self.noise_gain!r}."
            )
        return Goal(self.kind, self.ms, rig.coverage, limits, np.inf, series)


def choose_pairs(rig: Rig, plants: Plants, pairs: Any) -> tuple[Ints, Ints, list[str]]:
    """The outputs' positions, their inputs', and the reason for a pairing that the user did not give."""
    reasons = []
    if pairs is not None:
        rows, columns = read_pairs(pairs, rig.outputs, rig.inputs)
    else:
        gains = relative_gains(plants)
        rows, columns = proposed_pairs(gains, rig.outputs, rig.inputs)
        if len(rows) > 1:
            reasons.append(reason_for(gains, (rows, columns), rig.outputs, rig.inputs, rig.coverage))
    if len(rows) > MOST_LOOPS:
        raise ValueError(f"{len(rows)} loops are past the limit of {MOST_LOOPS}. Give fewer as pairs=.")
    return rows, columns, reasons


def tune(rig: Rig, points: list[Point], request: Request, pairs: Any) -> Tuning:
    """The first of the `points` decides the pairing."""
    rows, columns, remarks = choose_pairs(rig, points[0].plants, pairs)
    goal = request.goal(rig, rows, columns)
    points, notes = _with_one_sign([point.between(rows, columns) for point in points], rig.coverage)
    population = population_of(points, rig.output_ranges[rows])
    design = best_design(population, goal)
    if not _keeps(design, goal):
        goal, design = _with_more_noise(population, goal, design, request, rig)
    assert design is not None
    population = population.refined(design.pid, goal.coverage)
    design = best_design(population, goal, design.pid)
    if design is None or not _keeps(design, goal):
        raise ValueError(_why_none(population, goal, design, rig))
    _require_borne_out(design.pid, points, rig, rows, columns, goal.ms)

    if len(rows) > 1:
        notes += doubts_about_pairs(relative_gains(points[0].plants), rig.outputs[rows], rig.coverage)
    noisy = design.pid.noise_gain > 0.99 * request.goal(rig, rows, columns).noise_gain
    for k in np.flatnonzero(noisy):
        remarks.append(_remark_on_noise(rig, request, rows[k], columns[k], design.pid.noise_gain[k]))
    remarks += _what_would_do_better(points, population, goal, design)
    where = f"at {points[0].name}" if len(points) == 1 else f"over {len(points)} operating points"
    return Tuning(
        outputs=rig.outputs,
        inputs=rig.inputs,
        dt=rig.dt,
        notes=tuple(notes),
        remarks=tuple(remarks),
        where=where,
        positions=(rows, columns),
        pid=design.pid,
        goal=goal,
        population=population,
    )


def population_of(points: list[Point], scales: Floats) -> Population:
    return Population.of([point.plants for point in points], [point.typical for point in points], scales)


def strength(design: Design, kind: Kind) -> float:
    """The gain that rejects a load; with several loops, their geometric mean."""
    return float(np.exp(np.log(np.abs(design.pid.kp if kind == "PD" else design.pid.ki)).mean()))


def _require_borne_out(pid: PID, points: list[Point], rig: Rig, rows: Ints, columns: Ints, ms: float) -> None:
    """A check that needs no model. The log's response averages over the points, so one of them must agree."""
    omega, response, error = rig.measured
    measured = MeasuredResponse(omega, response[:, rows][..., columns], error[:, rows][..., columns])
    peaks = [measured_peak(point.typical, measured, pid.frequency_response(omega)) for point in points]
    frequency, peak = min(peaks, key=lambda found: found[1])
    if peak > REFUTED * ms:
        raise ValueError(
            f"The controller that suits the plausible plants has a sensitivity of {peak:.2g} on the response "
            f"that the log gives without a model, for moves with a period near {_period(frequency, rig.dt)}. "
            "So the model is wrong there. Look at bode().plot(), and log moves of about that period."
        )


def _period(omega: float, dt: float | None) -> str:
    return f"{2 * np.pi / omega * (dt or 1.0):.3g} {'s' if dt else 'samples'}"


def _remark_on_noise(rig: Rig, request: Request, row: int, column: int, noise_gain: float) -> str:
    deviation = f"{noise_gain * rig.noise[row]:.2g} {rig.inputs.units[column]}".rstrip()
    noise = f"The noise of {rig.outputs.names[row]}"
    effect = f"moves {rig.inputs.names[column]} by a standard deviation of {deviation}"
    if request.noise_gain is None:
        return f"{noise} limits the gain. At noise_gain={noise_gain:.3g}, it {effect}."
    return f"Your noise_gain={noise_gain:.3g} limits the gain. {noise} then {effect}."


def _keeps(design: Design | None, goal: Goal) -> bool:
    return design is not None and design.peak <= goal.ms


def _with_one_sign(points: list[Point], coverage: float) -> tuple[list[Point], list[str]]:
    """In a dead zone or in saturation the gain is next to nothing, and its sign is open. Such a point has no
    say in the sign: its plants that disagree with the other points are left out."""
    if len(points) == 1:
        return points, []
    signs = [_signs(point.plants) for point in points]
    sure = [np.sign(own.mean()) * (np.abs(own.mean()) >= 2 * coverage - 1) for own in signs]
    if 1 in sure and -1 in sure:
        raise ValueError(
            f"The plant's gain has one sign at {points[sure.index(1)].name}, and the other at "
            f"{points[sure.index(-1)].name}, so no one controller serves both. Tune for one side, with at=."
        )
    sign = np.sign(sum(sure))
    if not sign:
        raise ValueError(f"The log does not even show the sign of the plant's response. {NEEDS_MOVES}")
    kept, notes = [], []
    for point, own, known in zip(points, signs, sure, strict=True):
        agreeing = np.flatnonzero(own == sign)
        if known:
            kept.append(point)
            continue
        notes.append(
            f"At {point.name} the log does not show that the input acts, so the loop may drift there."
        )
        if len(agreeing):  # The typical plant may have no gain at all, and then no integral action is stable.
            kept.append(Point(point.name, point.plants[agreeing], point.plants[agreeing[:1]]))
    return kept, notes


def _signs(plants: Plants) -> Floats:
    """Of det G(z) times the plant's characteristic polynomial, just above z = 1.

    That is the steady gain's sign for a stable plant, and the one that integral action needs for any.
    """
    gains = np.linalg.det(plants.frequency_responses(np.array([-1j * LOWEST_FREQUENCY]))[:, 0]).real
    for users, part in plants.parts():
        poles = part.poles
        gains[users] *= (-1) ** np.count_nonzero((poles.imag == 0) & (poles.real > 1 + LOWEST_FREQUENCY))
    return np.sign(gains)


def _with_more_noise(
    population: Population, goal: Goal, nearest: Design | None, request: Request, rig: Rig
) -> tuple[Goal, Design]:
    """An unstable plant needs a least gain, whatever the noise. So the default limit on the noise gives way,
    as far as it must. If that does not help, the request is refused."""
    unlimited = replace(goal, noise_gain=np.full(len(goal.noise_gain), np.inf))
    limited_by_noise = nearest is None or np.any(nearest.pid.noise_gain > 0.99 * goal.noise_gain)
    design = best_design(population, unlimited) if limited_by_noise else nearest
    if design is None or not _keeps(design, goal):
        raise ValueError(_why_none(population, unlimited, design, rig))
    if request.noise_gain is not None:
        raise ValueError(
            f"No {goal.kind} controller keeps the sensitivity peaks under {goal.ms:g} with so low a "
            f"noise_gain. One does at {design.pid.noise_gain.max():.3g}."
        )
    while np.any(2 * goal.noise_gain < design.pid.noise_gain):
        goal = replace(goal, noise_gain=2 * goal.noise_gain)
        quieter = best_design(population, goal)
        if quieter is not None and _keeps(quieter, goal):
            return goal, quieter
    return unlimited, design


def _why_none(population: Population, goal: Goal, nearest: Design | None, rig: Rig) -> str:
    kind, share = goal.kind, f"{100 * goal.coverage:g}% of the plausible plants"
    typical = best_design(population.only_typical, goal)
    others = (
        "another pairing" if len(goal.noise_gain) > 1 else "a PID" if kind == "PI" else "another structure"
    )
    if typical is None:
        return (
            f"No {kind} controller was found that makes even the typical plant stable. It may need {others}."
        )
    if not _keeps(typical, goal):
        least = f"{typical.peak:.3g} there" + (
            "" if nearest is None else f", and {nearest.peak:.3g} on {share}"
        )
        return (
            f"No {kind} controller keeps the sensitivity peaks under {goal.ms:g} even on the typical plant. "
            f"The least peak is {least}. Allow a higher ms, or try {others}."
        )
    if nearest is None:
        return f"No {kind} controller is stable on {share}: the log leaves too much open. {NEEDS_MOVES}"
    period = _period(nearest.omega, rig.dt)
    return (
        f"No {kind} controller keeps the sensitivity peaks under {goal.ms:g} on {share}, and the least is "
        f"{nearest.peak:.3g}. The log says too little of the response to moves with a period near {period}. "
        "Allow a higher ms, or log what next_test proposes."
    )


def _what_would_do_better(
    points: list[Point], population: Population, goal: Goal, design: Design
) -> list[str]:
    """By the same search on the typical plants: on all at once, and on each alone."""

    def best_strength(typical: Population) -> float:
        found = best_design(typical, goal, design.pid)
        return strength(design if found is None else found, goal.kind)

    remarks, what = [], ON_WHAT[goal.kind]
    if_known = best_strength(population.only_typical)
    if (factor := if_known / strength(design, goal.kind)) > WORTH_A_TEST:
        remarks.append(
            f"What the log leaves open costs speed: the typical plant would bear {factor:.2g} times the "
            f"{what}. next_test proposes a test that would show more."
        )
    if len(points) > 1:
        factors = [best_strength(population.typical_at(k)) / if_known for k in range(len(points))]
        if np.median(factors) > WORTH_A_SCHEDULE:
            remarks.append(
                "A gain schedule would do much better. The loop is most delicate at "
                f"{points[np.argmin(factors)].name}, and half of the points would bear "
                f"{np.median(factors):.2g} times the {what} or more. Tune each with at=."
            )
    return remarks
