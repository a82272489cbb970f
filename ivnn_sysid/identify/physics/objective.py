"""The free-run error of whole populations of parameters and initial states."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import least_squares

from ...data.arrays import Flags, Floats, Ints
from ...data.experiments import Experiments, fill_gaps
from ...systems.control_stepping import Stepper
from ...systems.start_prior import output_sizes
from .unknowns import HIGH, LOW, TYPICAL, Parameter, StateBox

UNDEFINED_ERROR = 1e3  # in output sizes. It is finite, so that a run that fails later counts as better.
NUDGE = 1e-7  # of a coordinate, for finite differences
DENSE_COLUMNS = 200  # a Jacobian with more is kept sparse
SAMPLES_AT_ONCE = 2_000_000  # bounds the memory
STATE_TRIALS = 64


@dataclass(frozen=True)
class Objective:
    """A point holds the coordinates of the parameters, and then those of each experiment's initial state."""

    stepper: Stepper
    parameters: tuple[Parameter, ...]
    box: StateBox
    data: Experiments
    size: Floats  # of each output

    @classmethod
    def of(
        cls, stepper: Stepper, parameters: tuple[Parameter, ...], limits: Floats, data: Experiments
    ) -> "Objective":
        size = output_sizes(data)
        return cls(stepper, parameters, _state_box(stepper, limits, data, size), data, size)

    @property
    def n_shared(self) -> int:
        return self.parameters[-1].columns.stop if self.parameters else 0

    @property
    def guess(self) -> Floats:
        return np.concatenate([*(p.guess for p in self.parameters), np.full(self.box.low.size, 0.5)])

    def searched(self, curves: bool) -> Flags:
        """The coordinates that a global search moves."""
        flags = [(p.high > p.low) & (curves or p.curve is None) for p in self.parameters]
        return np.concatenate([*flags, self.box.width.ravel() > 0])

    def part(self, experiments: Ints, rows: int) -> "Objective":
        """On the first `rows` of some experiments."""
        spans = [self.data.spans[e] for e in experiments]
        data = self.data.select([slice(s.start, min(s.stop, s.start + rows)) for s in spans])
        box = replace(self.box, low=self.box.low[experiments], width=self.box.width[experiments])
        return replace(self, box=box, data=data)

    def params(self, point: Floats) -> dict[str, Any]:
        values = {p.name: p.values(point[None])[0] for p in self.parameters}
        return {name: value if value.ndim else float(value) for name, value in values.items()}

    def initial_states(self, points: Floats) -> Floats:
        shares = points[:, self.n_shared :].reshape(len(points), *self.box.low.shape)
        return self.box.low + self.box.width * shares

    def run(self, points: Floats, states: bool = False) -> Floats:
        """The outputs (points, rows, p), followed if asked by the states."""
        first = self.initial_states(points)
        count = len(points)
        values = {p.name: p.values(points) for p in self.parameters}
        width = len(self.size) + (first.shape[2] if states else 0)
        results = np.empty((count, len(self.data), width))
        for experiments, rows, unpadded in self._batches:
            each = {name: value.repeat(len(experiments), axis=0) for name, value in values.items()}
            X = first[:, experiments].reshape(count * len(experiments), first.shape[2])
            U = np.tile(self.data.U[rows], (count, 1, 1))
            outputs, path = replace(self.stepper, run_params=each).simulate(X, U)
            if states:
                outputs = np.concatenate([outputs, path[:, :-1]], axis=2)
            if len(experiments) == 1:
                results[:, rows[0, 0] : rows[0, -1] + 1] = outputs
            else:
                results[:, rows[unpadded]] = outputs.reshape(count, *rows.shape, -1)[:, unpadded]
        return results

    def errors(self, points: Floats) -> Floats:
        """In output sizes, shaped (points, rows, p), and zero where nothing was measured."""
        pieces = max(1, min(len(points), len(points) * len(self.data) // SAMPLES_AT_ONCE))
        if pieces > 1:
            return np.concatenate([self.errors(piece) for piece in np.array_split(points, pieces)])
        with np.errstate(all="ignore"):
            errors = (self.run(points) - self.data.Y) / self.size
        errors[~(np.abs(errors) < UNDEFINED_ERROR)] = UNDEFINED_ERROR
        errors *= self._measured
        return errors

    def nmse(self, point: Floats) -> float:
        """The mean square error, in percent of each output's variance."""
        return float(100 * np.sum(self.errors(point[None]) ** 2) / self._count)

    def costs(self, points: Floats) -> Floats:
        """The mean square of the `errors`, times 1 + the curves' roughness."""
        errors = self.errors(points)
        squares = np.einsum("ptc,ptc->p", errors, errors) / self._count
        return squares * (1 + np.sum(self._roughness(points) ** 2, axis=1))

    def with_best_states(self, point: Floats, rng: np.random.Generator) -> Floats:
        """For each experiment, the best of its initial state in `point` and some random ones."""
        points = np.tile(point, (STATE_TRIALS, 1))
        points[1:, self.n_shared :] = rng.random((STATE_TRIALS - 1, self.box.low.size))
        costs = np.add.reduceat(np.sum(self.errors(points) ** 2, axis=2), self.data.edges[:-1], axis=1)
        winners = costs.argmin(axis=0).repeat(self.box.low.shape[1])
        return np.r_[point[: self.n_shared], points[winners, self.n_shared + np.arange(len(winners))]]

    def polished(self, point: Floats, iterations: int) -> Floats:
        """The local minimum near `point`, by bounded least squares."""
        if not len(point):
            return point
        bounded = np.r_[np.ones(self.n_shared, dtype=bool), np.tile(self.box.bounded, len(self.box.low))]
        jacobian: Any = None

        def residuals(at: Floats) -> Floats:  # a batch costs little more than one run, so slopes come too
            nonlocal jacobian
            values, jacobian = self._linearised(at)
            return values

        bounds = np.where(bounded, 0, -np.inf), np.where(bounded, 1, np.inf)
        fit = least_squares(
            residuals,
            point,
            lambda _: jacobian,
            bounds,
            ftol=1e-5,
            xtol=1e-7,
            gtol=1e-14,
            max_nfev=iterations,
        )
        return np.asarray(fit.x)

    def _linearised(self, point: Floats) -> tuple[Floats, Any]:
        """Residuals whose squares sum to the cost, and their Jacobian.

        An initial state moves only its own experiment, so one run serves that state in all of them.
        """
        k = self.n_shared
        experiments, n = self.box.low.shape
        p = len(self.size)
        nudges = np.where(point > 0.5, -NUDGE, NUDGE)
        points = np.tile(point, (1 + k + n, 1))
        run_of_coordinate = 1 + np.r_[np.arange(k), k + np.tile(np.arange(n), experiments)]
        points[run_of_coordinate, np.arange(len(point))] += nudges
        errors = self.errors(points).reshape(len(points), -1)
        undefined = errors == UNDEFINED_ERROR
        changes = np.where(undefined[1:] | undefined[0], 0.0, errors[1:] - errors[0]).T
        rough = self._roughness(points[: 1 + k])
        norm = np.linalg.norm(errors[0])
        # For each error, the coordinates of its own experiment's initial state.
        own = n * np.arange(experiments).repeat(self.data.lengths * p)[:, None] + np.arange(n)
        by_state = sparse.csr_array(
            ((changes[:, k:] / nudges[k + own]).ravel(), own.ravel(), n * np.arange(len(own) + 1)),
            shape=(len(own), n * experiments),
        )
        by_shared = changes[:, :k] / nudges[:k]
        # The penalty grows with the error, and so moves with everything that moves the error.
        growth = np.r_[errors[0] @ by_shared, errors[0] @ by_state] / max(norm, 1e-300)
        penalty = np.outer(rough[0], growth)
        penalty[:, :k] += norm * (rough[1:] - rough[0]).T / nudges[:k]
        if len(point) <= DENSE_COLUMNS:
            slopes = np.vstack([np.hstack([by_shared, by_state.toarray()]), penalty])
        else:
            slopes = sparse.vstack([sparse.hstack([sparse.csr_array(by_shared), by_state]), penalty], "csr")
        root = np.sqrt(self._count)
        return np.r_[errors[0], norm * rough[0]] / root, slopes / root

    def _roughness(self, points: Floats) -> Floats:
        terms = [p.curve.roughness(points[:, p.columns]) for p in self.parameters if p.curve]
        return np.concatenate([points[:, :0], *terms], axis=1)

    @cached_property
    def _measured(self) -> Flags:
        return ~np.isnan(self.data.Y)

    @cached_property
    def _count(self) -> int:
        return max(int(self._measured.sum()), 1)

    @cached_property
    def _batches(self) -> list[tuple[Ints, Ints, Flags]]:
        """Experiments of like length run together: their numbers, padded rows, and which rows are real."""
        lengths = self.data.lengths
        octaves = np.log2(lengths.max() / lengths).astype(int)
        batches = []
        for octave in np.unique(octaves):
            experiments = np.flatnonzero(octaves == octave)
            ages = np.arange(lengths[experiments].max())
            last = lengths[experiments, None] - 1
            rows = self.data.edges[experiments, None] + np.minimum(ages, last)
            batches.append((experiments, rows, ages <= last))
        return batches


def _state_box(stepper: Stepper, limits: Floats, data: Experiments, size: Floats) -> StateBox:
    """Without bounds, a state that is an output is sought near its measurement, and others round their
    typical value, or round zero."""
    n = stepper.n_states
    middle = np.nanmean(data.Y, axis=0)
    first = np.array([fill_gaps(data.Y[span], middle)[0] for span in data.spans])
    center = np.zeros((len(first), n))
    half_width = np.full(n, 2 * np.nanmax(np.abs(data.Y)) or 1.0)
    for state in np.flatnonzero(~np.isnan(limits[TYPICAL])):
        center[:, state] = limits[TYPICAL, state]
        half_width[state] = abs(limits[TYPICAL, state]) / 2 or half_width[state]
    probes = np.random.default_rng(0).uniform(0.1, 1.0, (2, n))
    outputs = stepper.output(probes, data.U[[0, -1]])
    state_is_output = (probes[:, :, None] == outputs[:, None]).all(axis=0)
    for state, output in np.argwhere(state_is_output):
        center[:, state] = first[:, output]
        half_width[state] = size[output] / 4
    bounded = ~np.isnan(limits[LOW])
    low = np.where(bounded, limits[LOW], center - half_width)
    width = np.where(bounded, limits[HIGH] - limits[LOW], 2 * half_width)
    return StateBox(low, np.tile(width, (len(low), 1)), bounded)
