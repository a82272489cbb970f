"""Levenberg-Marquardt for a recursion's weights and the initial history of each experiment."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from ..data.arrays import Flags, Floats, Ints
from ..data.experiments import Experiments
from ..numerics.least_squares import Linearised, levenberg_marquardt
from ..numerics.statistics import correlation_time
from ..systems import kernels
from ..systems.kernels import NOISE_ORDER
from ..systems.recursion import Recursion
from ..systems.start import StartPrior
from ..systems.structure import Structure
from .problem import Fit, Problem

ROBUST = 2.0  # standard deviations past which an error counts linearly, so that spikes do not steer the fit
MOST_WEIGHTS = 1000
HISTORY_PENALTY = 4.0  # prior precision of the initial history, round the one that training begins with
TOLERANCE = 4e-3  # two steps in a row that gain less than this share end the training
RAMP_ITERATIONS = 4  # over which a new network's weight decay doubles up to its full strength
NOISE_PENALTY = 1.0  # prior precision of a noise model's coefficients
SLOWEST_ZERO = 0.97  # of a noise model
ROOM_LEFT = 0.3  # of the slowest pole's distance from the unit circle, after one step
START_ROWS = 100  # from which an initial history is estimated
WARMUP_ROWS = 10  # in a typical warm-up
ROWS_A_WEIGHT = 6  # in the sketch of the Jacobian
MOST_UNSKETCHED = 50  # weights
LONGEST_GAP = 100  # an error after more missing rows is weighted as one after so many
NOISE_FLOOR = 1e-18  # variance in standardised units; keeps exact data from dividing by zero

Point = tuple[Floats, Floats]  # the weights and then the noise model's coefficients; the initial histories


class _Evaluation(NamedTuple):
    """What `kernels.evaluate` returns."""

    loss: float
    channels: Floats
    residuals: Floats
    gram: Floats
    history_rows: Floats


def _evaluate(
    data: Experiments, fit: Fit, targets: Floats, point: Point, loss: kernels.Loss, linearise: bool
) -> _Evaluation:
    theta, histories = point
    histories = np.ascontiguousarray(histories)
    layout = fit.structure.layout
    return _Evaluation(
        *kernels.evaluate(layout, theta, fit.limits, data.U, targets, data.edges, histories, loss, linearise)
    )


def _run(problem: Problem, fit: Fit) -> _Evaluation:
    """The fit as it stands, under a plain sum of squares."""
    noise = () if fit.noise is None else fit.noise.ravel()
    point = np.r_[fit.theta, noise], fit.histories
    no_observer = np.zeros((0, fit.structure.n_outputs))
    loss = fit.open_loop, np.inf, _gap_weights(fit, fit.noise), no_observer, 1
    return _evaluate(problem.data, fit, _targets(problem, fit.structure), point, loss, linearise=False)


def simulate(problem: Problem, fit: Fit) -> Floats:
    """The state channels of the run through every experiment."""
    return _run(problem, replace(fit, noise=None)).channels


def residuals(problem: Problem, fit: Fit) -> Floats:
    """The errors that training lowers; NaN where there is no measurement, and inf after a divergence."""
    found = _run(problem, fit).residuals
    return np.where(np.isnan(_targets(problem, fit.structure)) | (np.abs(found) < 1e100), found, np.inf)


def innovations(problem: Problem, fit: Fit) -> Floats:
    """The `residuals`, at the size of the errors across the usual gap between measurements.

    Training scales an error down to that of one step, by the fit's own noise model. Fits with different noise
    models cannot be compared on that scale.
    """
    gap_weights = _gap_weights(fit, fit.noise)
    found = residuals(problem, fit)
    for o, measured in enumerate(~np.isnan(problem.data.Y.T)):
        gap = int(np.median(np.diff(np.flatnonzero(measured)))) if measured.sum() > 1 else 1
        found[:, o] /= gap_weights[o, min(gap, gap_weights.shape[1] - 1)]
    return found


def _gap_weights(fit: Fit, noise: Floats | None) -> Floats:
    """The weight of an error that comes k rows after the last: 1 / √(h[0]² + … + h[k − 1]²), in column k.

    h is the noise model's impulse response, so that is one over the deviation of a k-step prediction error.
    In `open_loop` the model carries its errors on, and the running sum of h stands for h. Column 0 is for an
    experiment's first error, which has the noise model's whole variance.
    """
    p = fit.structure.n_outputs
    if noise is None and not fit.open_loop:
        return np.ones((p, 1))
    impulse = np.eye(1, LONGEST_GAP)[0]
    filters = np.zeros((p, 2 * NOISE_ORDER)) if noise is None else noise
    responses = np.array([lfilter([1, *f[NOISE_ORDER:]], [1, *-f[:NOISE_ORDER]], impulse) for f in filters])
    first_variance = np.sum(responses**2, axis=1)
    if fit.open_loop:
        responses = np.cumsum(responses, axis=1)
    later_variances = np.cumsum(responses**2, axis=1)
    return np.column_stack([first_variance, later_variances]) ** -0.5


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
    """Minimise, over the weights θ and the initial histories x, with e the fit's `residuals`,

        Σ L(e) + τ s² (Σ penalty θ² + HISTORY_PENALTY |x − x₀|²)

    L(e) = 2 e² / (1 + √(1 + (e / (robust s))²)) is the pseudo-Huber loss, in which errors beyond `robust`
    deviations count linearly. s² is its mean, and τ the errors' correlation time, both renewed on the way.
    So the weight decay vanishes on exact data, and is strong when few independent errors stand behind a fit.

    With a noise model this is the prediction-error method. With none, `rho` whitens the errors as an AR(1)
    series. An `observer` gain feeds each error back to the hidden states, which keeps a poor model near the
    data.
    """
    data = problem.data
    structure = fit.structure
    targets = _targets(problem, structure)
    n = structure.n_weights
    p = structure.n_outputs
    count = max(int(np.count_nonzero(~np.isnan(targets))), 1)
    if fit.noise is not None:
        noise, noise_penalty = fit.noise.ravel(), NOISE_PENALTY
    else:
        noise, noise_penalty = (np.tile([rho, 0, 0, 0], p) if rho else np.zeros(0)), np.inf
    penalty = np.r_[fit.penalty, np.full(len(noise), noise_penalty)]
    free = np.flatnonzero(np.isfinite(penalty))
    last_units_effect = structure.split(fit.theta)[0][:, -1]
    is_new_network = structure.hidden > 0 and not last_units_effect.any()
    thoroughness = max(problem.patience, 1)
    sketch = max(int(count / (thoroughness * ROWS_A_WEIGHT * n)), 1) if n > MOST_UNSKETCHED else 1
    observer_gain = np.zeros((0, p)) if observer is None else np.ascontiguousarray(observer)
    largest_radius = max(pole_radius(structure, fit.theta), 1.0)
    tolerance = TOLERANCE / thoroughness
    if fit.noise is not None:
        # An innovation's variance is mostly the noise's, so a gain that matters is a smaller share of it.
        tolerance = min(tolerance, 1 / count)

    # `linearise` renews these.
    tau = 1.0
    huber_scale = np.inf
    gap_weights = np.ones((p, 1))

    def linearise(point: Point, iteration: int) -> Linearised[Point] | None:
        nonlocal tau, huber_scale, gap_weights
        theta, histories = point
        if iteration == 0 or fit.noise is not None:
            gap_weights = _gap_weights(fit, theta[n:].reshape(p, -1) if len(noise) else None)
        loss = fit.open_loop, huber_scale, gap_weights, observer_gain, sketch
        here = _evaluate(data, fit, targets, point, loss, linearise=True)
        if not (np.isfinite(here.loss) and np.isfinite(here.gram).all()):
            return None
        if iteration % 5 == 0 and not fit.open_loop:
            tau = correlation_time(here.residuals)
        mean_loss = here.loss / count + NOISE_FLOOR
        huber_scale = robust * np.sqrt(mean_loss)

        # Early errors are large, and at full strength the decay would erase a new network.
        strength = min(1.0, 2.0 ** (iteration - RAMP_ITERATIONS)) if is_new_network else 1.0
        variance = tau * mean_loss
        decay = strength * penalty[free] * variance
        history_decay = HISTORY_PENALTY * variance
        equations = _NormalEquations(here, free, theta[free], decay, histories - fit.histories, history_decay)

        # A pole that reached the unit circle in one step would stay there.
        radius = pole_radius(structure, theta[:n]) if structure.latent else 1.0
        next_radius = 1 - ROOM_LEFT * (1 - radius) if radius < 1 else largest_radius

        def prior_cost(theta: Floats, histories: Floats) -> float:
            return float(decay @ theta[free] ** 2 + history_decay * np.sum((histories - fit.histories) ** 2))

        cost = here.loss + prior_cost(theta, histories)

        def step(damping: float) -> tuple[Point, float]:
            weight_step, history_step = equations.solve(damping)
            new_theta = theta.copy()
            new_theta[free] += weight_step
            if fit.noise is not None:
                _keep_invertible(new_theta[n:].reshape(p, -1))
            if structure.latent and structure.order == 1:  # a state space
                _pull_poles_in(structure, new_theta[:n], next_radius)
            trial = new_theta, histories + history_step
            new_cost = _evaluate(data, fit, targets, trial, loss, linearise=False).loss + prior_cost(*trial)
            needs_stability_check = new_cost < cost and not fit.open_loop
            if needs_stability_check and pole_radius(structure, new_theta[:n]) > largest_radius:
                return trial, np.inf
            return trial, new_cost

        return Linearised(cost, step, negligible=tolerance * cost if strength == 1 else 0.0)

    # Slow poles make a narrow valley, in which damped steps are so short that they pass for convergence.
    damping = 1e-8 if structure.is_linear else 1e-3
    start = np.r_[fit.theta, noise], fit.histories
    iterations = math.ceil(iterations * problem.patience)
    theta, histories = levenberg_marquardt(linearise, start, iterations, damping)
    trained_noise = None if fit.noise is None else theta[n:].reshape(p, -1)
    return replace(fit, theta=theta[:n], histories=histories, noise=trained_noise)


def with_new_histories(problem: Problem, fit: Fit) -> Fit:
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
    """Scale the noise models' poles into the unit circle, and their zeros within `SLOWEST_ZERO`, in place.

    On a short stretch, a filter that explodes can be steered to fit. On any other it only explodes.
    """
    denominators = noise[:, :NOISE_ORDER]  # z² − a₁ z − a₂
    numerators = noise[:, NOISE_ORDER:]  # z² + c₁ z + c₂
    for coefficients, sign, radius in ((denominators, -1, 1.0), (numerators, 1, SLOWEST_ZERO)):
        linear, constant = sign * coefficients.T
        largest_root = np.abs(np.abs(linear) + np.sqrt(linear**2 - 4 * constant + 0j)) / 2
        coefficients /= np.maximum(largest_root / radius, 1)[:, None] ** [1, 2]


def _pull_poles_in(structure: Structure, theta: Floats, radius: float) -> None:
    """Move a state space's poles from beyond `radius` onto it, in place. To refuse such steps would stall."""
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
    """The Gauss-Newton system of `train`, for the `free` weights `theta` and each experiment's history.

    The histories are eliminated by their Schur complements, so that many experiments cost little.
    `departures` are their distances from the prior's mean.
    """

    def __init__(
        self,
        here: _Evaluation,
        free: Ints,
        theta: Floats,
        decay: Floats,
        departures: Floats,
        history_decay: float,
    ) -> None:
        rows = here.history_rows  # (experiments, history, [weights, history, error])
        n = rows.shape[1]
        history_hessians = rows[:, :, -1 - n : -1]
        history_gradients = rows[:, :, -1] - history_decay * departures
        ridge = history_decay + 1e-12 * np.trace(history_hessians, axis1=1, axis2=2)[:, None, None]
        coupling = np.concatenate([rows[:, :, free], history_gradients[..., None]], axis=2)
        self.eliminated = np.linalg.solve(history_hessians + ridge * np.eye(n), coupling)
        removed = np.tensordot(coupling[:, :, :-1], self.eliminated, axes=([0, 1], [0, 1]))
        self.hessian = here.gram[np.ix_(free, free)] + np.diag(decay) - removed[:, :-1]
        self.gradient = here.gram[free, -1] - decay * theta - removed[:, -1]
        # Marquardt's scaling, with a floor for the weights that have no effect yet.
        diagonal = np.abs(np.diag(self.hessian))
        self.scaling = np.diag(diagonal + 1e-3 * diagonal.sum() / max(len(free), 1) + 1e-300)

    def solve(self, damping: float) -> tuple[Floats, Floats]:
        """The steps of the free weights and of the histories."""
        try:
            step = np.linalg.solve(self.hessian + damping * self.scaling, self.gradient)
        except np.linalg.LinAlgError:
            step = np.zeros(len(self.gradient))
        return step, self.eliminated[:, :, -1] / (1 + damping) - self.eliminated[:, :, :-1] @ step


def _noise_in_warm_up(run_errors: Floats, rows: Flags, ages: Ints) -> Floats:
    """Each output's variance within a warm-up: min(mean e², WARMUP_ROWS² mean Δe²), on some `rows`.

    A heuristic. Errors that drift far in a free run still move little in a warm-up.
    """
    mean_square = np.sum(np.nan_to_num(run_errors[rows]) ** 2, axis=0) / max(rows.sum(), 1)
    changes = np.ma.masked_invalid(np.diff(run_errors, axis=0)[rows[1:] & (ages[1:] > 0)])
    return np.minimum(mean_square, WARMUP_ROWS**2 * (changes**2).mean(axis=0).filled(np.inf))


def finish(problem: Problem, fit: Fit) -> Recursion:
    """Freeze a fit, with a prior for the start of new runs that is learnt from its own free run."""
    data, structure = problem.data, fit.structure
    channels = simulate(problem, fit)
    history = data.history(channels, 1 + np.arange(structure.order))
    present = np.hstack([data.U, data.Y])
    rows = (np.abs(np.hstack([history, present, channels])) < 1e6).all(axis=1)
    noise = _noise_in_warm_up(errors(problem, fit), np.asarray(rows), data.age)
    prior = StartPrior.of(history[rows], present[rows], noise + NOISE_FLOOR, unseen=1e-6)
    return problem.recursion(structure, fit.theta, fit.limits, prior)
