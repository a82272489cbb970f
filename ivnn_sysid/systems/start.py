"""The most probable first state of a run, from a prior and the outputs of a warm-up."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from ..data.arrays import Flags, Floats
from ..data.experiments import fill_gaps
from .protocol import Dynamics
from .structure import Structure

ITERATIONS = 8
CONVERGED = 1e-3  # of the cost
NUDGE = 1e-6  # of a state's standard deviation, for derivatives
BACKTRACK = 0.3  # what is left of a step that raised the cost
EXACT = 1e-10  # of the noise's variance: a misfit that no sensor would leave

Misfit = Callable[[Floats, Flags], Floats]


def estimate_start(misfit: Misfit, mean: Floats, precision: Floats, guess: Floats) -> Floats:
    """Minimise e'e + (x - mean)' precision (x - mean) by Gauss-Newton, for a batch of states (..., n).

    `misfit` maps states to [J e]'[J e], where e are the warm-up's errors and J the outputs' Jacobian, both
    in standard deviations of the noise. It may skip the states that its second argument does not flag.
    """
    ridge = 1 + 1e-14 * np.eye(mean.shape[-1])

    def linearised(states: Floats, active: Flags) -> tuple[Floats, Floats, Floats]:
        """The cost, the Gauss-Newton step, and the decrease of the cost that it predicts."""
        gram = misfit(states, active)
        departure = states - mean
        prior_gradient = (precision @ departure[..., None])[..., 0]
        finite = np.abs(gram).sum(axis=(-2, -1)) < 1e200
        gram = np.where(finite[..., None, None], gram, 0.0)
        hessian = gram[..., :-1, :-1] + precision
        descent = gram[..., :-1, -1] - prior_gradient
        step = np.linalg.solve(hessian * ridge, descent[..., None])[..., 0]
        cost = np.where(finite, gram[..., -1, -1] + (departure * prior_gradient).sum(axis=-1), np.inf)
        return cost, np.asarray(step, dtype=float), (step * descent).sum(axis=-1)

    best = guess
    cost, step, decrease = linearised(best, np.ones(mean.shape[:-1], dtype=bool))
    for _ in range(ITERATIONS):
        active = decrease > CONVERGED * cost
        if not active.any():
            break
        trial = best + step * active[..., None]
        trial_cost, trial_step, trial_decrease = linearised(trial, active)
        better = active & (trial_cost < cost)
        best = np.where(better[..., None], trial, best)
        step = np.where(better[..., None], trial_step, BACKTRACK * step)
        cost = np.where(better, trial_cost, cost)
        decrease = np.where(better, trial_decrease, BACKTRACK * decrease)
    return best


@dataclass(frozen=True)
class StartPrior:
    """What a first state is likely to be: its mean is [1, u[0], y[0]] @ `regression`.

    `noise` is each output's error variance. Each earlier row of a warm-up counts `forgetting` times as much
    as the next, since disturbances move the plant off any one run. The search also tries the states `seen`.
    """

    regression: Annotated[Floats, "regressors, states"]
    precision: Annotated[Floats, "states, states"]
    noise: Annotated[Floats, "outputs"]
    forgetting: float = 1.0
    seen: Annotated[Floats, "points, states"] | None = None

    @classmethod
    def of(cls, states: Floats, signals: Floats, noise: Floats, unseen: Floats | float = 0.0) -> "StartPrior":
        """By a regression of rows of `states` on the inputs and outputs that went with them, the `signals`.

        The covariance is twice that of its residuals, because a new run may begin in an unusual state,
        and y[0] is used twice. `unseen` is the variance to allow each state in directions that the rows lack.
        """
        count = max(len(states), 1)
        middle = signals.sum(axis=0) / count
        scales = np.sqrt(np.sum((signals - middle) ** 2, axis=0) / count)
        scales = np.where(scales > 1e-12 * np.abs(middle), scales, np.inf)
        design = np.column_stack([np.ones(len(states)), (signals - middle) / scales])
        ridge = np.diag(np.r_[1e-12, np.full(len(middle), 1e-6 * count)])
        weights = np.linalg.solve(design.T @ design + ridge, design.T @ states)
        slopes = weights[1:] / scales[:, None]
        regression = np.vstack([weights[0] - middle @ slopes, slopes])
        residuals = states - design @ weights
        covariance = 2 * residuals.T @ residuals / count
        covariance += np.eye(len(covariance)) * (unseen + 1e-4 * np.diag(covariance))
        return cls(regression, np.linalg.inv(covariance), noise)

    def first_states(self, system: Dynamics, U: Floats, Y: Floats, usual: Floats) -> Floats:
        """For warm-ups (runs, time, ...). An output with no measurement is taken to start at `usual`."""
        mean = np.column_stack([np.ones(len(U)), U[:, 0], fill_gaps(Y, usual)[:, 0]]) @ self.regression
        return self.around(mean, system, U, Y)

    def around(self, mean: Floats, system: Dynamics, U: Floats, Y: Floats) -> Floats:
        """The same, with the prior's mean given for each run."""
        runs, n = mean.shape
        known = ~np.isnan(Y)
        if not n:
            return mean
        fading = self.forgetting ** np.arange(U.shape[1] - 1, -1, -1.0)
        weights = known * np.sqrt(fading[:, None] / self.noise)
        nudges = NUDGE / np.diag(self.precision) ** 0.5

        def weighted(values: Floats) -> Floats:
            return np.where(known[:, None], values * weights[:, None], 0.0).reshape(*values.shape[:2], -1)

        def misfit(states: Floats, active: Flags | None = None) -> Floats:
            outputs, slopes = sensitivity(system, states, U, nudges)
            rows = weighted(np.concatenate([slopes, (Y - outputs)[:, None]], axis=1))
            return rows @ rows.mT

        with np.errstate(all="ignore"):
            guess = mean
            if self.seen is not None:  # Begin at the best of the mean and the states seen.
                tried = np.concatenate([mean[:, None], np.tile(self.seen, (runs, 1, 1))], axis=1)
                departures = tried - mean[:, None]
                errors = weighted(Y[:, None] - _runs_from(system, tried, U))
                costs = np.sum(errors**2, axis=2) + np.sum(departures @ self.precision * departures, axis=2)
                guess = tried[np.arange(runs), np.argmin(np.nan_to_num(costs, nan=np.inf), axis=1)]
            states = estimate_start(misfit, mean, self.precision, guess)
            # On noise-free data the prior would only bias the state. It takes exact derivatives to show that.
            if hasattr(system, "sensitivity"):
                without_prior = estimate_start(misfit, states, EXACT**2 * self.precision, states)
                overdetermined = known.sum(axis=(1, 2)) > n + 1
                exact = overdetermined & (misfit(without_prior)[:, -1, -1] < EXACT)
                states = np.where(exact[:, None], without_prior, states)
        return states


def _runs_from(system: Dynamics, states: Floats, U: Floats) -> Floats:
    """The outputs (runs, starts, time, outputs) from several `states` for each run's inputs."""
    runs, starts, n = states.shape
    outputs = system.run(states.reshape(-1, n), np.repeat(U, starts, axis=0))[0]
    return outputs.reshape(runs, starts, *outputs.shape[1:])


def sensitivity(system: Dynamics, states: Floats, U: Floats, nudges: Floats) -> tuple[Floats, Floats]:
    """The outputs, and their derivatives (runs, n, time, outputs) by the first state.

    A system may give them by a method of this name. Otherwise they are finite differences.
    """
    if hasattr(system, "sensitivity"):
        return system.sensitivity(states, U)
    nudges = np.maximum(nudges, 1e-10 * np.abs(states).max(axis=0))
    outputs = _runs_from(system, states[:, None] + np.vstack([0 * nudges, np.diag(nudges)]), U)
    slopes = (outputs[:, 1:] - outputs[:, :1]) / nudges[:, None, None]
    return outputs[:, 0], np.where(np.isfinite(slopes), slopes, 0.0)


def copied_start(
    system: Dynamics, shape: Structure, U: Floats, Y: Floats, signals: Floats
) -> tuple[Floats, Floats]:
    """`System.start` for a model whose state is its own past: the last of the warm-up's `signals`.

    `Y` has its gaps filled. Signals from before the warm-up are taken to equal its first.
    """
    signals = np.pad(signals, ((0, 0), (shape.depth, 0), (0, 0)), "edge")
    if not shape.order:  # No output is fed back, so the model can run through the warm-up.
        return system.run(shape.states_after(signals[:, : shape.depth + 1]), U)
    outputs = Y.copy()
    outputs[:, : -shape.order] = np.nan
    return outputs, shape.states_after(signals)


class NARX:
    """The base of a `System` whose state is its own past: each channel's in turn, newest first."""

    shape: Structure

    @property
    def n_states(self) -> int:
        return int(self.shape.depths.sum())

    @property
    def memory(self) -> int:
        return self.shape.depth

    @property
    def copies_start(self) -> bool:
        return self.shape.order > 0

    def start(self, U: Floats, Y: Floats) -> tuple[Floats, Floats]:
        filled = fill_gaps(Y, self.usual_outputs())
        return copied_start(self, self.shape, U, filled, np.concatenate([U, filled], axis=2))

    def usual_outputs(self) -> Floats:
        """For an output that a warm-up never measured."""
        return np.zeros(self.shape.n_outputs)

    def run(self, states: Floats, U: Floats) -> tuple[Floats, Floats]:
        raise NotImplementedError
