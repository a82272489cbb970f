"""Start from a linear model, and grow it into a polynomial, a network or a state-space network."""

from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np
from scipy.signal import lfilter

from ..data.arrays import Floats, Ints
from ..data.experiments import fill_gaps
from ..numerics.statistics import correlation_time
from ..systems.kernels import CHANNEL_HIGH, CHANNEL_LOW, FACTOR_HIGH, FACTOR_LOW
from ..systems.recursion import no_limits
from ..systems.structure import Lagged, Structure, window
from .problem import Fit, Problem
from .training import errors, simulate

LINEAR_PENALTY = 1e-3  # the prior precision of a linear weight
INPUT_PENALTY = 1.0  # that of an input's weight, in units of the channel's step size
UNIT_PENALTY, BIAS_PENALTY = 0.3, 0.1  # those of a hidden unit's weights, and of its bias
STEEPNESS = 1.5  # of a new unit on a standardised output, so that it bends within the data
MAX_PRODUCTS_TRIED = 300
MAX_ROWS_FOR_SELECTION = 10_000
FACTOR_MARGIN = 0.25  # of the trained range; past it a product stops growing, so the run cannot explode


def linear_fit(problem: Problem, structure: Structure) -> Fit:
    """One-step least squares (ARX). Gaps in the lagged outputs are interpolated."""
    data = problem.data
    filled = fill_gaps(data.Y, np.zeros(data.Y.shape[1]))
    regressors = data.lagged(np.hstack([data.U, filled]), structure.channels, structure.lags)
    design = np.column_stack([np.ones(len(data)), regressors])
    theta = np.zeros(structure.n_weights)
    for weights, target in zip(structure.split(theta)[0], data.Y.T, strict=True):
        rows = ~np.isnan(design).any(axis=1) & ~np.isnan(target)
        known = design[rows]
        gram = known.T @ known + 1e-11 * (len(known) + 1) * np.eye(design.shape[1])
        weights[: design.shape[1]] = np.linalg.solve(gram, known.T @ target[rows])
    return Fit.begin(problem, structure, theta, _linear_penalty(problem, structure))


def _linear_penalty(problem: Problem, structure: Structure) -> Floats:
    """The prior precisions. That of an input's weight is 1 / var(y[t] − y[t − 1]).

    A heuristic. It keeps inputs that nearly always move together from getting large weights that cancel.
    """
    steps = np.diff(problem.data.Y, axis=0)[problem.data.age[1:] > 0]
    steps = steps[~np.isnan(steps)]
    step_size = np.clip(steps.std(), 1e-3, 1.0) if structure.order and len(steps) else 1.0
    penalty = np.full(structure.n_weights, LINEAR_PENALTY)
    output_penalty, _ = structure.split(penalty)
    output_penalty[:, _input_columns(structure)] = INPUT_PENALTY / step_size**2
    return penalty


def _input_columns(structure: Structure) -> Ints:
    """Of the output layer, whose first column is the constant's."""
    return 1 + np.flatnonzero(structure.channels < structure.n_inputs)


def _denominator(fit: Fit) -> Floats:
    """The polynomial A(q) of a single-output fit's linear part."""
    structure = fit.structure
    fed_back = np.flatnonzero(structure.channels == structure.n_inputs)
    polynomial = np.r_[1.0, np.zeros(structure.order)]
    polynomial[structure.lags[fed_back]] = -fit.theta[1 + fed_back]
    return polynomial


def stabilised(fit: Fit) -> Fit:
    """Pull a single-output fit's poles inside the unit circle, so that its free run can be trained.

    Multiplying the weight of lag k by cᵏ multiplies every pole by c.
    """
    structure = fit.structure
    radius = np.abs(np.roots(_denominator(fit))).max(initial=0)
    if radius <= 1:
        return fit
    fed_back = np.flatnonzero(structure.channels == structure.n_inputs)
    theta = fit.theta.copy()
    theta[1 + fed_back] *= (0.9999 / radius) ** structure.lags[fed_back]
    return replace(fit, theta=theta)


def _step_sizes(problem: Problem, fit: Fit) -> Floats:
    """How far each channel moves in a step, which sets the size that a nonlinear term should have."""
    if not fit.structure.order:
        return np.ones(fit.structure.n_channels)
    steps = np.diff(simulate(problem, fit), axis=0)[problem.data.age[1:] > 0]
    sizes = np.clip(np.nan_to_num(steps.std(axis=0), nan=1.0), 1e-3, 1.0)
    if fit.structure.latent:
        sizes[: fit.structure.n_outputs] = 1.0  # the output is a static function of the states
    return sizes


def with_network(problem: Problem, fit: Fit, hidden: int, rng: np.random.Generator) -> Fit:
    """Add `hidden` units on all the lagged values to a fit with none. They start with no effect."""
    old = fit.structure
    n_lagged = len(old.lagged)
    structure = replace(old, hidden=hidden, seen=n_lagged)
    theta = np.zeros(structure.n_weights)
    output_layer, hidden_layer = structure.split(theta)
    output_layer[:, :-hidden] = old.split(fit.theta)[0]
    hidden_layer[:, :-1] = rng.normal(size=(hidden, n_lagged)) / np.sqrt(n_lagged)
    hidden_layer[:, -1] = rng.normal(size=hidden)

    penalty = np.full(structure.n_weights, LINEAR_PENALTY)
    output_penalty, hidden_penalty = structure.split(penalty)
    sizes = _step_sizes(problem, fit)[:, None]
    output_penalty[:, 1 + n_lagged :] = 1 / sizes**2
    output_penalty[:, _input_columns(structure)] = INPUT_PENALTY / sizes**2
    hidden_penalty[:, :-1] = UNIT_PENALTY
    hidden_penalty[:, -1] = BIAS_PENALTY
    return replace(fit, structure=structure, theta=theta, penalty=penalty)


def with_more_units(fit: Fit, more: int, rng: np.random.Generator) -> Fit:
    """Add hidden units with no effect yet. Each begins near one of the strongest, and has its penalty."""
    old = fit.structure
    structure = replace(old, hidden=old.hidden + more)
    output_layer, hidden_layer = old.split(fit.theta)
    output_penalty, hidden_penalty = old.split(fit.penalty)
    strengths = np.abs(output_layer[:, -old.hidden :]).sum(axis=0)
    copied = np.argsort(-strengths)[np.arange(more) % old.hidden]
    added = hidden_layer[copied] * rng.uniform(0.7, 2, (more, 1))
    added += 0.1 * rng.normal(size=added.shape)
    added[:, -1] += rng.normal(size=more)
    output_layer = np.pad(output_layer, ((0, 0), (0, more)))
    output_penalty = np.hstack([output_penalty, output_penalty[:, copied - old.hidden]])
    theta = np.r_[output_layer.ravel(), hidden_layer.ravel(), added.ravel()]
    penalty = np.r_[output_penalty.ravel(), hidden_penalty.ravel(), hidden_penalty[copied].ravel()]
    return replace(fit, structure=structure, theta=theta, penalty=penalty)


def as_blocks(fit: Fit, curved: list[int]) -> Fit:
    """Restrict a new state-space network to a Hammerstein–Wiener model: a curve, linear dynamics, a curve.

    Half of the units see only the `curved` inputs, if there are any. The others feed only the outputs, and
    begin as functions of the linear ones. No unit is then in a loop, so training has few local minima and
    cannot make a run unstable.
    """
    structure = fit.structure
    theta = fit.theta.copy()
    penalty = fit.penalty.copy()
    output_layer, hidden_layer = structure.split(theta)
    output_penalty, hidden_penalty = structure.split(penalty)
    on_inputs = structure.hidden // 2 if curved else 0
    on_outputs = np.arange(on_inputs, structure.hidden)

    unseen = np.flatnonzero(~np.isin(structure.channels, curved))
    hidden_layer[:on_inputs, unseen] = 0
    hidden_penalty[:on_inputs, unseen] = np.inf
    # The weights that are left grow, so that each unit's sum keeps its variance.
    hidden_layer[:on_inputs, :-1] *= np.sqrt(structure.seen / max(structure.seen - len(unseen), 1))

    linear_outputs = output_layer[on_outputs % structure.n_outputs, 1 : 1 + structure.seen]
    hidden_layer[on_outputs, :-1] = STEEPNESS * linear_outputs
    output_penalty[structure.n_outputs :, structure.n_features - len(on_outputs) :] = np.inf
    return replace(fit, theta=theta, penalty=penalty)


def with_products(problem: Problem, fit: Fit, factors: tuple[Lagged, ...], most: int) -> Fit:
    """Add up to `most` products of `factors` to a single-output fit, chosen by their effect on the free run.

    A small term changes the free run by itself filtered through 1 / A(q). Choosing on that, and on
    simulated outputs, avoids the terms that one-step selection spends on modelling the noise.
    """
    old = fit.structure
    data = problem.data
    signals = np.hstack([data.U, simulate(problem, fit)])
    residual = errors(problem, fit)[:, 0]
    if not (np.abs(signals) < 1e6).all():
        return fit
    lagged = np.nan_to_num(data.lagged(signals, old.channels, old.lags))
    rows = np.flatnonzero(~np.isnan(residual))[:MAX_ROWS_FOR_SELECTION]
    present_terms = [(), *((i,) for i in range(len(old.lagged))), *old.products]
    terms = present_terms + _new_products(old, factors)
    columns = np.ascontiguousarray(lagged[: rows[-1] + 1].T)
    effects = np.array([np.prod(columns[list(term)], axis=0) for term in terms])
    denominator = _denominator(stabilised(fit))
    for span in data.spans:
        if span.start <= rows[-1]:
            effects[:, span] = lfilter([1.0], denominator, effects[:, span])
    independent = len(rows) / correlation_time(residual[:, None])
    chosen = _select_forward(effects[:, rows], residual[rows], old.n_features, most, independent)
    if not chosen:
        return fit

    structure = replace(old, products=old.products + tuple(terms[index] for index in chosen))
    theta = np.pad(fit.theta, (0, len(chosen)))
    penalty = np.pad(fit.penalty, (0, len(chosen)), constant_values=1 / _step_sizes(problem, fit)[0] ** 2)
    measured = np.hstack([data.U, data.Y])
    low = np.nanmin(measured, axis=0)
    high = np.nanmax(measured, axis=0)
    extent = high - low
    limits = fit.limits.copy()
    limits[FACTOR_LOW] = low - FACTOR_MARGIN * extent
    limits[FACTOR_HIGH] = high + FACTOR_MARGIN * extent
    limits[CHANNEL_LOW, -1] = low[-1] - extent[-1]
    limits[CHANNEL_HIGH, -1] = high[-1] + extent[-1]
    return replace(fit, structure=structure, theta=theta, penalty=penalty, limits=limits)


def _new_products(structure: Structure, factors: tuple[Lagged, ...]) -> list[tuple[int, ...]]:
    """Those of two or three `factors` that the structure lacks. Mixed cubic ones only if they are few."""
    indices = [structure.lagged.index(entry) for entry in factors if entry in structure.lagged]
    quadratic: list[tuple[int, ...]] = list(combinations_with_replacement(indices, 2))
    cubic: list[tuple[int, ...]] = list(combinations_with_replacement(indices, 3))
    if len(quadratic) + len(cubic) > MAX_PRODUCTS_TRIED:
        cubic = [(i, i, i) for i in indices]
    tried = (quadratic + cubic)[-MAX_PRODUCTS_TRIED:]
    return [product for product in tried if product not in structure.products]


def _select_forward(effects: Floats, target: Floats, given: int, most: int, independent: float) -> list[int]:
    """Orthogonal forward selection among the rows of `effects` after the first `given`.

    Each turn takes the row that lowers the residual sum of squares S most, and projects it out of the rest.
    It must lower S by a share of log(n + 2) / 2n, for n `independent` errors: half of the BIC's penalty.
    """
    both = np.vstack([effects, target])
    gram = both @ both.T
    first_diagonal = np.diag(gram).copy()
    chosen = []
    for turn in range(given + most):
        index = turn
        usable = np.diag(gram) > 1e-10 * first_diagonal
        if turn >= given:
            reductions = np.where(usable, gram[-1] ** 2 / np.where(usable, np.diag(gram), 1), 0)[:-1]
            index = int(np.argmax(reductions))
            needed = gram[-1, -1] * np.log(independent + 2) / 2
            if not reductions[index] * independent > needed > 0:
                break
            chosen.append(index)
        if usable[index]:
            gram = gram - np.outer(gram[index], gram[index]) / gram[index, index]
    return chosen


def as_state_space(problem: Problem, fit: Fit) -> Fit:
    """Rewrite a single-output linear fit with hidden states, which are uncorrelated and of unit variance.

    Input lags may reach as far past each input's dead time as the order; later ones are dropped.
    """
    return _with_white_states(problem, _in_observer_form(problem, fit))


def _in_observer_form(problem: Problem, fit: Fit) -> Fit:
    """The observer canonical form, whose first state is the output less its direct terms."""
    old = fit.structure
    m = old.n_inputs
    n = old.order
    weights = dict(zip(old.lagged, fit.theta[1:], strict=True))
    delays = [min((lag for c, lag in old.lagged if c == channel and lag), default=1) for channel in range(m)]
    direct = tuple((channel, lag) for channel, lag in old.lagged if lag == 0)
    # Each input at its dead time, no past output, each state at lag 1, and then the direct terms.
    lagged = window([[delay] for delay in delays] + [[]] + [[1]] * n) + direct
    structure = Structure(m, 1, lagged, latent=n)

    A = np.column_stack([-_denominator(fit)[1:], np.eye(n, n - 1)])
    B = np.array([[weights.get((c, delays[c] + i), 0.0) for c in range(m)] for i in range(n)]).reshape(n, m)
    for channel, _ in direct:
        B[:, channel] += weights[channel, 0] * A[:, 0]
    state_rows = np.column_stack([fit.theta[0] * np.eye(n, 1), B, A, np.zeros((n, len(direct)))])
    output_row = state_rows[0] + np.r_[np.zeros(1 + m + n), [weights[entry] for entry in direct]]
    theta = np.r_[output_row, state_rows.ravel()]

    first = problem.first_outputs()
    states_at_unit_output = np.r_[1.0, np.cumsum(A[::-1, 0])[::-1][1:]]
    histories = np.hstack([first, first * states_at_unit_output])
    begun = Fit.begin(problem, structure, theta, np.full(structure.n_weights, LINEAR_PENALTY))
    return replace(begun, histories=histories, noise=fit.noise)


def _with_white_states(problem: Problem, fit: Fit) -> Fit:
    """In the states L⁻¹ (x − mean), where L L' is their covariance in the free run, unless that diverges."""
    m = fit.structure.n_inputs
    n = fit.structure.latent
    states = simulate(problem, fit)[:, 1:]
    if not (np.abs(states) < 1e6).all():
        return fit
    mean = states.mean(axis=0)
    covariance = np.atleast_2d(np.cov(states.T))
    root = np.linalg.cholesky(covariance + (1e-8 * np.trace(covariance) + 1e-12) * np.eye(n))
    layer = fit.structure.split(fit.theta.copy())[0]
    state_columns = slice(1 + m, 1 + m + n)
    layer[:, 0] += layer[:, state_columns] @ mean - np.r_[0.0, mean]
    layer[:, state_columns] = layer[:, state_columns] @ root
    layer[1:] = np.linalg.solve(root, layer[1:])
    first_states = np.linalg.solve(root, (fit.histories[:, 1:] - mean).T).T
    return replace(fit, theta=layer.ravel(), histories=np.hstack([fit.histories[:, :1], first_states]))


def with_spare_state(problem: Problem, fit: Fit, pole: float, rng: np.random.Generator) -> Fit:
    """Add a state to a linear state-space fit: a lag on a random mix of the inputs, with no effect yet."""
    old = fit.structure
    m = old.n_inputs
    structure = replace(old, lagged=(*old.lagged, (m + old.n_channels, 1)), latent=old.latent + 1)
    layer = np.pad(old.split(fit.theta)[0], (0, 1))
    layer[-1, 1 : 1 + max(m, 1)] = rng.normal(size=max(m, 1))
    layer[-1, -1] = pole
    penalty = np.full(structure.n_weights, LINEAR_PENALTY)
    limits = no_limits(m + structure.n_channels)
    histories = np.pad(fit.histories, ((0, 0), (0, 1)))
    grown = Fit(structure, layer.ravel(), penalty, histories, limits, fit.noise)
    deviation = max(simulate(problem, grown)[:, -1].std(), 1e-3)
    structure.split(grown.theta)[0][-1, :-1] /= deviation  # so that the new state has unit variance
    return grown
