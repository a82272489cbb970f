"""Levenberg-Marquardt for a recursion's weights and the initial history of each experiment."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.signal import lfilter

from ..data.arrays import Flags, Floats, Ints
from ..numerics.least_squares import Linearised, levenberg_marquardt
from ..numerics.statistics import correlation_time
from ..systems import kernels
from ..systems.recursion import Recursion
from ..systems.start import StartPrior
from ..systems.structure import Structure
from .problem import Fit, Problem

ROBUST = 2.0  # standard deviations past which an error counts linearly, so that spikes do not steer the fit
MOST_WEIGHTS = 1000
HISTORY_PENALTY = 4.0  # prior precision of the initial history, round the first measurement
TOLERANCE = 4e-3  # two steps in a row that gain less than this share end the training
WARM_ITERATIONS = 4
NOISE_PENALTY = 1.0
SLOWEST_ZERO = 0.97
ROOM_LEFT = 0.3  # of the slowest pole's distance from the unit circle, after one step
START_ROWS = 100
WARM_ROWS = 10
ROWS_A_WEIGHT = 6  # in the sketch of the Jacobian, for a model that is not small
SMALL = 50  # weights
LONGEST_GAP = 100  # after so many missing rows, an error is as little known as the first
NOISE_FLOOR = 1e-18  # variance in standardised units; keeps exact data from dividing by zero


def _evaluate(problem: Problem, fit: Fit) -> tuple[Floats, Floats]:
    data = problem.data
    shape = fit.structure
    noise = () if fit.noise is None else fit.noise.ravel()
    loss = fit.open_loop, np.inf, _trusts(fit, fit.noise), np.zeros((0, shape.n_outputs)), 1
    return kernels.evaluate(
        shape.layout, np.r_[fit.theta, noise], fit.limits, data.U, _targets(problem, shape), data.edges,
        np.ascontiguousarray(fit.histories), loss, False,
    )[1:3]  # fmt: skip


def simulate(problem: Problem, fit: Fit) -> Floats:
    """The state channels of the run through every experiment."""
    return _evaluate(problem, replace(fit, noise=None))[0]


def residuals(problem: Problem, fit: Fit) -> Floats:
    """The errors that training lowers; NaN where there is no measurement, and inf after a divergence."""
    found = _evaluate(problem, fit)[1]
    return np.where(np.isnan(_targets(problem, fit.structure)) | (np.abs(found) < 1e100), found, np.inf)


def innovations(problem: Problem, fit: Fit) -> Floats:
    """The `residuals`, at the size of the errors across the usual gap between measurements.

    Training scales an error down to that of one step, by the fit's own opinion of how errors grow in a gap.
    That is no measure by which to compare fits.
    """
    trusts = _trusts(fit, fit.noise)
    left = residuals(problem, fit)
    for o, measured in enumerate(~np.isnan(problem.data.Y.T)):
        gap = int(np.median(np.diff(np.flatnonzero(measured)))) if measured.sum() > 1 else 1
        left[:, o] /= trusts[o, min(gap, trusts.shape[1] - 1)]
    return left


def _trusts(fit: Fit, noise: Floats | None) -> Floats:
    """As in `kernels.Loss`: the longer a gap, the more innovations an error holds."""
    p = fit.structure.n_outputs
    if noise is None and not fit.open_loop:
        return np.ones((p, 1))
    pulse = np.eye(1, LONGEST_GAP)[0]
    filters = np.zeros((p, 4)) if noise is None else noise
    responses = np.array([lfilter([1, *f[2:]], [1, *-f[:2]], pulse) for f in filters])
    spans = np.cumsum((np.cumsum(responses, axis=1) if fit.open_loop else responses) ** 2, axis=1)
    return np.column_stack([np.sum(responses**2, axis=1), spans]) ** -0.5


def errors(problem: Problem, fit: Fit) -> Floats:
    """The `residuals` with no noise model."""
    return residuals(problem, replace(fit, noise=None))


def _targets(problem: Problem, structure: Structure) -> Floats:
    """The outputs, without those that depend on inputs from before the experiment."""
    data = problem.data
    skipped = np.minimum(structure.depth - structure.order, np.repeat(data.lengths, data.lengths) // 2)
    return data.masked(data.age < skipped).Y


def train(
    problem: Problem,
    fit: Fit,
    iterations: int,
    *,
    rho: float = 0.0,
    robust: float = np.inf,
    observer: Floats | None = None,
) -> Fit:
    """Lower the fit's `residuals`, plus weight decay.

    The decay is the prior times the errors' variance and their correlation time, so it vanishes on
    exact data and is strong when few independent errors stand behind the fit. With no noise model, `rho`
    whitens the errors as an AR(1) series. Errors beyond `robust` standard deviations count linearly. An
    `observer` gain feeds each error back to the hidden states, which keeps a poor model near the data.
    """
    data = problem.data
    shape = fit.structure
    targets = _targets(problem, fit.structure)
    n, p = shape.n_weights, shape.n_outputs
    noise = np.tile([rho, 0, 0, 0], p if rho else 0) if fit.noise is None else fit.noise.ravel()
    penalty = np.r_[fit.penalty, np.full(len(noise), np.inf if fit.noise is None else NOISE_PENALTY)]
    free = np.flatnonzero(np.isfinite(penalty))
    anchor = fit.histories
    count = max(int(np.count_nonzero(~np.isnan(targets))), 1)
    young = bool(shape.hidden) and not shape.split(fit.theta)[0][:, -1].any()
    care = max(problem.patience, 1)
    sketch = max(int(count / (care * ROWS_A_WEIGHT * n)), 1) if n > SMALL else 1
    gain = np.zeros((0, p)) if observer is None else np.ascontiguousarray(observer)
    radius = max(pole_radius(shape, fit.theta), 1.0)
    worth = 1.0
    scale = np.inf
    trusts = np.ones((p, 1))

    def linearise(point: tuple[Floats, Floats], iteration: int) -> Linearised[tuple[Floats, Floats]] | None:
        nonlocal worth, scale, trusts
        theta, histories = point
        if not iteration or fit.noise is not None:
            trusts = _trusts(fit, theta[n:].reshape(p, -1) if len(noise) else None)
        loss = fit.open_loop, scale, trusts, gain, sketch

        def evaluate(theta: Floats, histories: Floats, linearise: bool) -> Any:
            return kernels.evaluate(
                shape.layout,
                theta,
                fit.limits,
                data.U,
                targets,
                data.edges,
                np.ascontiguousarray(histories),
                loss,
                linearise,
            )

        total, _, left, gram, own = evaluate(theta, histories, True)
        if not (np.isfinite(total) and np.isfinite(gram).all()):
            return None
        if iteration % 5 == 0 and not fit.open_loop:
            worth = correlation_time(left)
        # Early errors are large, and at full strength the decay would erase a young network.
        strength = min(1.0, 2.0 ** (iteration - WARM_ITERATIONS)) if young else 1.0
        variance = worth * (total / count + NOISE_FLOOR)
        scale = robust * np.sqrt(total / count + NOISE_FLOOR)
        decay = strength * penalty[free] * variance
        pull = HISTORY_PENALTY * variance
        system = _NormalEquations(gram, own, free, decay, theta[free], histories - anchor, pull)

        # A pole that reached the unit circle in one step would stay there.
        now = pole_radius(shape, theta[:n]) if shape.latent else 1.0
        wall = 1 - ROOM_LEFT * (1 - now) if now < 1 else radius

        def prior_cost(theta: Floats, histories: Floats) -> float:
            return float(decay @ theta[free] ** 2 + pull * np.sum((histories - anchor) ** 2))

        def step(damping: float) -> tuple[tuple[Floats, Floats], float]:
            change, shift = system.solve(damping)
            trial = theta.copy(), histories + shift
            trial[0][free] += change
            if fit.noise is not None:
                _keep_invertible(trial[0][n:].reshape(p, -1))
            if shape.latent and shape.order == 1:  # a state space
                _pull_poles_in(shape, trial[0][:n], wall)
            reached = evaluate(*trial, False)[0] + prior_cost(*trial)
            sound = fit.open_loop or not reached < cost or pole_radius(shape, trial[0][:n]) <= radius
            return trial, reached if sound else np.inf

        cost = total + prior_cost(theta, histories)
        # An innovation's variance is mostly the noise's, so a gain that matters is a smaller share of it.
        tolerance = min(TOLERANCE / care, np.inf if fit.noise is None else 1 / count)
        return Linearised(cost, step, tolerance * cost if strength == 1 else 0.0)

    # Slow poles make a narrow valley, in which damped steps are so short that they pass for convergence.
    damping = 1e-8 if shape.is_linear else 1e-3
    start = np.r_[fit.theta, noise], fit.histories
    theta, histories = levenberg_marquardt(
        linearise, start, math.ceil(iterations * problem.patience), damping
    )
    learnt = None if fit.noise is None else theta[n:].reshape(p, -1)
    return replace(fit, theta=theta[:n], histories=histories, noise=learnt)


def moved(problem: Problem, fit: Fit) -> Fit:
    """The same model on other experiments, each with the history that its first rows show."""
    data = problem.data
    fresh = Fit.begin(problem, fit.structure, fit.theta, np.full(len(fit.theta), np.inf))
    firsts = data.select([slice(span.start, min(span.stop, span.start + START_ROWS)) for span in data.spans])
    fixed = replace(fresh, limits=fit.limits, noise=None, open_loop=fit.open_loop)
    return replace(fit, histories=train(replace(problem, data=firsts), fixed, 6).histories)


def pole_radius(structure: Structure, theta: Floats) -> float:
    """The largest pole of the linear part, which alone decides whether a run can explode."""
    p, order = structure.n_channels, structure.order
    fed_back = np.flatnonzero(structure.channels >= structure.n_inputs)
    if not order or structure.products:
        return 0.0
    companion = np.eye(p * order, k=-p)
    columns = (structure.lags[fed_back] - 1) * p + structure.channels[fed_back] - structure.n_inputs
    companion[:p, columns] = structure.split(theta)[0][:, 1 + fed_back]
    return float(np.abs(np.linalg.eigvals(companion)).max()) if np.isfinite(companion).all() else np.inf


def _keep_invertible(noise: Floats) -> None:
    """On a short stretch, a filter that explodes can be steered to fit. On any other it only explodes."""
    for polynomials, sign, radius in ((noise[:, :2], -1, 1.0), (noise[:, 2:], 1, SLOWEST_ZERO)):
        linear, constant = sign * polynomials.T
        largest = np.abs(np.abs(linear) + np.sqrt(linear**2 - 4 * constant + 0j)) / 2
        polynomials /= np.maximum(largest / radius, 1)[:, None] ** [1, 2]


def _pull_poles_in(structure: Structure, theta: Floats, radius: float) -> None:
    """Put a state space's poles on the `radius` that they pass. Refusing such steps would stall a fit."""
    states = np.flatnonzero(structure.channels >= structure.n_inputs + structure.n_outputs)
    layer = structure.split(theta)[0]
    among_states = np.ix_(structure.channels[states] - structure.n_inputs, 1 + states)
    A = layer[among_states]
    if np.isfinite(A).all():
        poles, modes = np.linalg.eig(A)
        if np.abs(poles).max() > radius:
            poles = poles / np.maximum(np.abs(poles) / (radius - 1e-9), 1)
            layer[among_states] = (modes * poles @ np.linalg.pinv(modes)).real


class _NormalEquations:
    """The Gauss-Newton system. Each experiment's history is eliminated, so that many cost little."""

    def __init__(
        self, gram: Floats, own: Floats, free: Ints, decay: Floats, theta: Floats, drift: Floats, pull: float
    ) -> None:
        n = own.shape[1]
        blocks = own[:, :, -1 - n : -1]
        ridge = pull + 1e-12 * np.trace(blocks, axis1=1, axis2=2)[:, None, None]
        coupling = np.concatenate([own[:, :, free], (own[:, :, -1] - pull * drift)[..., None]], axis=2)
        self.eliminated = np.linalg.solve(blocks + ridge * np.eye(n), coupling)
        removed = np.tensordot(coupling[:, :, :-1], self.eliminated, axes=([0, 1], [0, 1]))
        self.hessian = gram[np.ix_(free, free)] + np.diag(decay) - removed[:, :-1]
        self.gradient = gram[free, -1] - decay * theta - removed[:, -1]
        diagonal = np.abs(np.diag(self.hessian))
        self.units = np.diag(diagonal + 1e-3 * diagonal.sum() / max(len(free), 1) + 1e-300)

    def solve(self, damping: float) -> tuple[Floats, Floats]:
        try:
            step = np.linalg.solve(self.hessian + damping * self.units, self.gradient)
        except np.linalg.LinAlgError:
            step = np.zeros(len(self.gradient))
        return step, self.eliminated[:, :, -1] / (1 + damping) - self.eliminated[:, :, :-1] @ step


def _noise_in_warm_up(misses: Floats, rows: Flags, ages: Ints) -> Floats:
    """The mean square of the `misses` on some `rows`. Those that drift far still move little in a warm-up."""
    whole = np.sum(np.nan_to_num(misses[rows]) ** 2, axis=0) / max(rows.sum(), 1)
    changes = np.ma.masked_invalid(np.diff(misses, axis=0)[rows[1:] & (ages[1:] > 0)])
    return np.minimum(whole, WARM_ROWS**2 * (changes**2).mean(axis=0).filled(np.inf))


def finish(problem: Problem, fit: Fit) -> Recursion:
    """Freeze a fit, with a prior for the start of new runs that is learnt from its own free run."""
    data, shape = problem.data, fit.structure
    channels = simulate(problem, fit)
    history = data.history(channels, 1 + np.arange(shape.order))
    present = np.hstack([data.U, data.Y])
    rows = (np.abs(np.hstack([history, present, channels])) < 1e6).all(axis=1)
    noise = _noise_in_warm_up(errors(problem, fit), np.asarray(rows), data.age)
    prior = StartPrior.of(history[rows], present[rows], noise + NOISE_FLOOR, unseen=1e-6)
    padding = (0, shape.latent)
    offset = np.pad(problem.offset, padding)
    scale = np.pad(problem.scale, padding, constant_values=1)
    return Recursion(shape, fit.theta, np.pad(problem.source, padding), offset, scale, fit.limits, prior)
