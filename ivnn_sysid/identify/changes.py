"""Fit any family to an output's changes, and put an exact integrator behind it.

A fit to the level of a plant that integrates spends its weights on the drift that disturbances leave, and
finds a stable pole where there is none.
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
    m = old.n_inputs
    size = _step_size(problem)
    # y takes channel m, so the fit's own state channels move up by one. y[t − 1] is the last lagged value.
    moved_up = [(channel + 1 if channel >= m else channel, lag) for channel, lag in old.lagged]
    structure = replace(old, lagged=(*moved_up, (m, 1)), latent=old.latent + 1)
    y_column = len(structure.lagged)

    output_layer, hidden_layer = old.split(fit.theta)
    output_layer = np.vstack([size * output_layer[0], output_layer])
    output_layer = np.insert(output_layer, y_column, np.eye(structure.n_channels)[0], axis=1)
    output_penalty, hidden_penalty = old.split(fit.penalty)
    output_penalty = np.vstack([output_penalty[0] / size**2, output_penalty])
    output_penalty = np.insert(output_penalty, y_column, np.inf, axis=1)  # the integrator stays exact

    histories = np.zeros((len(fit.histories), structure.order, structure.n_channels))
    histories[..., 0] = problem.first_outputs()
    histories[:, : old.order, 1:] = fit.histories.reshape(len(histories), old.order, old.n_channels)
    return Fit(
        structure,
        theta=np.r_[output_layer.ravel(), hidden_layer.ravel()],
        penalty=np.r_[output_penalty.ravel(), hidden_penalty.ravel()],
        histories=histories.reshape(len(histories), -1),
        limits=np.insert(fit.limits, m, no_limits(1)[:, 0], axis=1),
    )


def _changes(problem: Problem) -> Floats:
    """NaN on an experiment's first row."""
    data = problem.data
    return data.Y - data.history(data.Y, np.array([1]))


def _step_size(problem: Problem) -> float:
    steps = _changes(problem)
    steps = steps[~np.isnan(steps)]
    return float(np.sqrt(np.sum(steps**2) / max(len(steps), 1))) or 1.0
