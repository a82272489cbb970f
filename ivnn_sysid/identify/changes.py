"""Fit any family to an output's changes, and put an exact integrator behind it.

A fit to the level of a plant that integrates spends its weights on the drift that disturbances leave, and
finds a leak where there is none.
"""

from dataclasses import replace

import numpy as np

from ..data.arrays import Floats
from ..systems.recursion import no_limits
from .problem import Fit, Problem


def has_changes(problem: Problem) -> bool:
    """Whether there is an input to explain them, and most measurements directly follow another."""
    measured = ~np.isnan(problem.data.Y[:, 0])
    return bool(problem.data.U.size and 2 * np.sum(measured[1:] & measured[:-1]) > measured.sum())


def changes_of(problem: Problem) -> Problem:
    """With (y[t] − y[t − 1]) / s as the one output, for the root mean square s of those changes."""
    return replace(problem, data=replace(problem.data, Y=_changes(problem) / _step_size(problem)))


def integrated(problem: Problem, fit: Fit) -> Fit:
    """From a `fit` to the `changes_of` the problem. Its output v becomes a hidden state:

    y[t] = y[t − 1] + s v[t]
    """
    old = fit.structure
    m = fit.structure.n_inputs
    size = _step_size(problem)
    lagged = (*((channel + (channel >= m), lag) for channel, lag in old.lagged), (m, 1))
    shape = replace(old, lagged=lagged, latent=old.latent + 1)
    level = len(lagged)

    layer, units = old.split(fit.theta)
    decay, unit_decay = old.split(fit.penalty)
    layer = np.insert(np.vstack([size * layer[0], layer]), level, np.eye(shape.n_channels)[0], axis=1)
    decay = np.insert(np.vstack([decay[0] / size**2, decay]), level, np.inf, axis=1)

    histories = np.zeros((len(fit.histories), shape.order, shape.n_channels))
    histories[..., 0] = problem.first_outputs()
    histories[:, : old.order, 1:] = fit.histories.reshape(len(histories), old.order, old.n_channels)
    return Fit(
        shape,
        np.r_[layer.ravel(), units.ravel()],
        np.r_[decay.ravel(), unit_decay.ravel()],
        histories.reshape(len(histories), -1),
        np.insert(fit.limits, m, no_limits(1)[:, 0], axis=1),
    )


def _changes(problem: Problem) -> Floats:
    """NaN on an experiment's first row."""
    data = problem.data
    return data.Y - data.history(data.Y, np.array([1]))


def _step_size(problem: Problem) -> float:
    steps = _changes(problem)
    steps = steps[~np.isnan(steps)]
    return float(np.sqrt(np.sum(steps**2) / max(len(steps), 1))) or 1.0
