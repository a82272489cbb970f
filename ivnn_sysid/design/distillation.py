"""One compact model that behaves like an ensemble's centre, for linear design."""

from collections.abc import Iterator
from .center import Center, Examination, agrees
from ..data.experiments import fill_gaps
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from scipy.signal import lfilter
from scipy.special import comb

from ..data.arrays import Floats, Ints
from ..data.experiments import Experiments
from ..identify.candidates import CANDIDATES, Workshop, affordable
from ..identify.linear_search import Timing, find_timing, mean_square
from ..identify.problem import Fit, Problem
from ..identify.training import finish, pole_radius
from ..systems.protocol import Dynamics
from ..systems.recursion import Mixture, Recursion
from ..uncertainty.forecaster import Forecaster

# Simplest first. Each has few states, and is smooth.
STUDENTS = (
    "static", "first order", "second order", "integrator", "fourth order", "static network", "one state",
    "polynomial", "two states", "three states, in blocks", "three states",
)  # fmt: skip
CLOSE_ENOUGH = 0.3  # of the ensemble's held-out error
CLOSE_AT_MOST = 0.02  # of the output's standard deviation
MAX_ROWS = 3000
STEPS = 16
DELAY_STATES = 30
SECTION_ORDER = 5


def distil(forecaster: Forecaster, data: Experiments, errors: Floats) -> Dynamics:
    """For each output, the simplest model that follows the centre closely, or else the closest.

    Each must agree with the centre in steady state and in frequency response. Where none does, the result is
    the centre itself, with all its states.
    """
    center, ensemble = Center(forecaster, data.U.shape[1]), forecaster.ensemble
    if not data.U.shape[1]:
        return center
    tolerance = np.minimum(
        CLOSE_ENOUGH * np.sqrt(np.nanmean(errors**2, axis=0)), CLOSE_AT_MOST * np.nanstd(data.Y, axis=0)
    )
    examination, students = Examination.of(forecaster, data), []
    with np.errstate(all="ignore"):
        lessons, (levels, responses) = _lessons(center, data), examination.take(center, ensemble.middle)

        def passes(student: Recursion, o: int) -> bool:
            own = examination.take(Mixture.of(student), ensemble.middle[[o]])
            extent = ensemble.extent[o] if forecaster.settles else np.inf
            return agrees((own[0][:, 0], own[1][..., 0]), (levels[:, o], responses[..., o]), examination.omega, extent)

        for o in range(len(tolerance)):
            candidates = _students(Problem.of(lessons.output(o)), forecaster, tolerance[o])
            passed = (student.for_outputs(np.array([o])) for student in candidates if passes(student, o))
            if (student := _unstable_member(forecaster, o) or next(passed, None)) is None:
                return center
            students.append(student)
    return _with_short_delays(students, data)


def _unstable_member(forecaster: Forecaster, output: int) -> Recursion | None:
    """An unstable run teaches nothing. Then the heaviest kind stands in, by its fold with the median pole."""
    ensemble = forecaster.ensemble
    if not forecaster.growth or ensemble.nominal is not None:
        return None
    first = int(np.argmax(ensemble.weights[:, output])) * ensemble.folds
    parts = [
        (pole_radius(part.structure, part.theta), part)
        for member in ensemble.members[first : first + ensemble.folds]
        for part in cast(Mixture, member).members
        if output in part.outputs
    ]
    radius, part = sorted(parts, key=lambda pair: pair[0])[len(parts) // 2]
    return part if radius > 1 else None


def _lessons(teacher: Center, data: Experiments) -> Experiments:
    """The centre's runs on the training inputs, and on steps between them, which show its steady states."""
    forecaster, rows = teacher.forecaster, np.arange(min(len(data), MAX_ROWS))
    if len(data) > MAX_ROWS:  # ten stretches from all over the record
        rows = (
            np.linspace(0, len(data) - MAX_ROWS // 10, 10).astype(int)[:, None] + rows[: MAX_ROWS // 10]
        ).ravel()
    rng, levels = np.random.default_rng(0), np.unique(data.U[rows], axis=0)
    holds = np.ceil(forecaster.time * rng.uniform(0.3, 6, MAX_ROWS)).astype(int)
    holds = holds[: max(STEPS, np.searchsorted(np.cumsum(holds), len(rows)))].clip(max=MAX_ROWS)
    steps = np.repeat(
        levels[rng.permutation(max(len(holds), len(levels)))[: len(holds)] % len(levels)], holds, axis=0
    )
    U = np.vstack([data.U[np.zeros(forecaster.ensemble.memory, dtype=int)], data.U[rows], steps])
    ensemble, first = forecaster.ensemble, (data.U[None, :1], fill_gaps(data.Y, forecaster.ensemble.middle)[None, :1])
    (outputs,), _ = ensemble.run(ensemble.start(*first)[1], U[None])
    (center,), _ = teacher.run(teacher.start(*first)[1], U[None])
    spread = ensemble.spread(outputs, ensemble.center(outputs))
    # Where the members disagree or leave the data, the centre has nothing to teach.
    usual = np.quantile(spread[: len(rows)], 0.95, axis=0)
    known = (spread <= 2 * usual) & (np.abs(center - ensemble.middle) < 0.6 * ensemble.extent)
    known[: len(rows)] = np.isfinite(center[: len(rows)])
    return Experiments(U, np.where(known, center, np.nan), np.array([0, len(U)]))


def _students(problem: Problem, forecaster: Forecaster, tolerance: float) -> Iterator[Recursion]:
    """Those within the `tolerance`, simplest first; and then the others, closest first."""
    found, direct = find_timing(problem), forecaster.window.direct[problem.source[:-1]]
    timing = Timing(
        found.delays, tuple(bool(d and delay == 1) for d, delay in zip(direct, found.delays, strict=True))
    )
    workshop = Workshop(problem, timing, (0,))
    fits: list[tuple[float, Fit]] = []
    for rank, name in enumerate(name for name in STUDENTS if name in affordable(problem, timing, 0)):
        fit = CANDIDATES[name].build(workshop)
        error = np.sqrt(mean_square(problem, fit)) * problem.scale[-1]
        if error <= tolerance:
            yield finish(problem, fit)
        elif np.isfinite(error):
            fits.append((error * 1.03**rank, fit))  # a larger model must be clearly closer
    yield from (finish(problem, fit) for _, fit in sorted(fits, key=lambda entry: entry[0]))


@dataclass(frozen=True)
class Delayed:
    """A mixture behind chains of all-pass filters, which stand in for long dead times with few states.

    Chain i delays input `sources[i]`, and comes after the inputs themselves in what the mixture sees.
    """

    mixture: Mixture
    sources: Ints
    delays: Floats
    offset: Floats

    @property
    def n_states(self) -> int:
        return self.mixture.n_states + DELAY_STATES * len(self.sources)

    def run(self, states: Floats, U: Floats) -> tuple[Floats, Floats]:
        own, chains = np.split(states.copy(), [self.mixture.n_states], axis=1)
        delayed = U[..., self.sources] - self.offset
        for chain, delay in enumerate(self.delays):
            poles = _thiran(delay * SECTION_ORDER / DELAY_STATES)
            for first in range(chain * DELAY_STATES, (chain + 1) * DELAY_STATES, SECTION_ORDER):
                at = slice(first, first + SECTION_ORDER)
                delayed[..., chain], chains[:, at] = lfilter(
                    poles[::-1], poles, delayed[..., chain], zi=chains[:, at]
                )
        outputs, own = self.mixture.run(own, np.concatenate([U, delayed + self.offset], axis=2))
        return outputs, np.hstack([own, chains])


def _thiran(delay: float) -> Floats:
    """The denominator of the all-pass filter whose delay is flattest at low frequencies."""
    n = np.arange(SECTION_ORDER + 1)
    excess = delay - SECTION_ORDER + n
    return (-1.0) ** n * comb(SECTION_ORDER, n) * np.prod(excess / (excess + n[:, None]), axis=1)


def _with_short_delays(students: list[Recursion], data: Experiments) -> Dynamics:
    sources, delays = [], []
    for index, student in enumerate(students):
        shape, source = student.structure, student.source.copy()
        cuts = np.zeros(len(source), dtype=int)
        for channel in range(shape.n_inputs):
            if (delay := shape.lags[shape.channels == channel].min() - 1) > DELAY_STATES:
                sources.append(source[channel])
                delays.append(delay)
                source[channel], cuts[channel] = data.U.shape[1] + len(sources) - 1, delay
        lagged = tuple((channel, int(lag - cuts[channel])) for channel, lag in shape.lagged)
        students[index] = replace(student, structure=replace(shape, lagged=lagged), source=source)
    mixture = Mixture(tuple(students), (1.0,) * len(students), len(students))
    return (
        Delayed(mixture, np.array(sources), np.array(delays), data.U.mean(axis=0)[sources])
        if sources
        else mixture
    )
