"""Start from a linear model, and grow it into a polynomial, a network or a state-space network."""

from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np
from scipy.signal import lfilter

from ..data.arrays import Floats
from ..data.experiments import fill_gaps
from ..numerics.statistics import correlation_time
from ..systems.recursion import no_limits
from ..systems.structure import Lagged, Structure, window
from .problem import Fit, Problem
from .training import errors, simulate

LINEAR_PENALTY = 1e-3
STEEPNESS = 1.5  # of a new unit on a standardised output, so that it bends within the data
INPUT_PENALTY = 1.0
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
    return Fit.begin(problem, structure, theta, linear_penalty(problem, structure))


def linear_penalty(problem: Problem, structure: Structure) -> Floats:
    """An input's weight should be no larger than the steps that it explains. That keeps inputs which
    nearly always move together from getting large weights that cancel."""
    steps = np.diff(problem.data.Y, axis=0)[problem.data.age[1:] > 0]
    steps = steps[~np.isnan(steps)]
    size = np.clip(steps.std(), 1e-3, 1.0) if structure.order and len(steps) else 1.0
    penalty = np.full(structure.n_weights, LINEAR_PENALTY)
    structure.split(penalty)[0][:, 1 + np.flatnonzero(structure.channels < structure.n_inputs)] = (
        INPUT_PENALTY / size**2
    )
    return penalty


def denominator(fit: Fit) -> Floats:
    """The polynomial A(q) of a single-output fit's linear part."""
    shape = fit.structure
    fed_back = np.flatnonzero(shape.channels == shape.n_inputs)
    polynomial = np.r_[1.0, np.zeros(shape.order)]
    polynomial[shape.lags[fed_back]] = -fit.theta[1 + fed_back]
    return polynomial


def stabilised(fit: Fit) -> Fit:
    """Pull a single-output fit's poles inside the unit circle, so that its free run can be trained."""
    shape = fit.structure
    radius = np.abs(np.roots(denominator(fit))).max(initial=0)
    if radius <= 1:
        return fit
    fed_back = np.flatnonzero(shape.channels == shape.n_inputs)
    theta = fit.theta.copy()
    theta[1 + fed_back] *= (0.9999 / radius) ** shape.lags[fed_back]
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


def with_network(
    problem: Problem, fit: Fit, hidden: int, seen: tuple[Lagged, ...], decay: float, rng: np.random.Generator
) -> Fit:
    """Add hidden units on the lagged channels `seen` to a fit with none. They start with no effect."""
    old = fit.structure
    seen = tuple(entry for entry in old.lagged if entry in seen)
    lagged = seen + tuple(entry for entry in old.lagged if entry not in seen)
    products = tuple(tuple(lagged.index(old.lagged[r]) for r in product) for product in old.products)
    shape = replace(old, lagged=lagged, products=products, hidden=hidden, seen=len(seen))
    theta = np.zeros(shape.n_weights)
    penalty = np.full(shape.n_weights, LINEAR_PENALTY)
    output_layer, hidden_layer = shape.split(theta)
    columns = [0, *(1 + old.lagged.index(entry) for entry in lagged), *range(1 + len(lagged), old.n_features)]
    output_layer[:, :-hidden] = old.split(fit.theta)[0][:, columns]
    hidden_layer[:, :-1] = rng.normal(size=(hidden, len(seen))) / np.sqrt(len(seen))
    hidden_layer[:, -1] = rng.normal(size=hidden)
    output_penalty, hidden_penalty = shape.split(penalty)
    sizes = _step_sizes(problem, fit)[:, None]
    output_penalty[:, 1 + len(lagged) :] = decay / sizes**2
    output_penalty[:, 1 + np.flatnonzero(shape.channels < shape.n_inputs)] = INPUT_PENALTY / sizes**2
    hidden_penalty[:, :-1], hidden_penalty[:, -1] = 0.3 * decay, 0.1 * decay
    return replace(fit, structure=shape, theta=theta, penalty=penalty)


def with_more_units(fit: Fit, more: int, rng: np.random.Generator) -> Fit:
    """Add hidden units with no effect yet. Each begins near one that is there, and has its decay."""
    old = fit.structure
    shape = replace(fit.structure, hidden=fit.structure.hidden + more)
    outputs, units = old.split(fit.theta)
    output_decay, unit_decay = old.split(fit.penalty)
    like = np.argsort(-np.abs(outputs[:, -old.hidden :]).sum(axis=0))[np.arange(more) % old.hidden]
    added = units[like] * rng.uniform(0.7, 2, (more, 1)) + 0.1 * rng.normal(size=units[like].shape)
    added[:, -1] += rng.normal(size=more)
    theta = np.r_[np.pad(outputs, ((0, 0), (0, more))).ravel(), units.ravel(), added.ravel()]
    output_decay = np.hstack([output_decay, output_decay[:, like - old.hidden]])
    penalty = np.r_[output_decay.ravel(), unit_decay.ravel(), unit_decay[like].ravel()]
    return replace(fit, structure=shape, theta=theta, penalty=penalty)


def as_blocks(fit: Fit, curved: list[int]) -> Fit:
    """Restrict a new state-space network to a Hammerstein–Wiener model: a curve, linear dynamics, a curve.

    Half of the units see only the `curved` inputs, if there are any. The others feed only the outputs, and
    begin as functions of the linear ones. No unit is then in a loop, so training has few local minima and
    cannot make a run unstable.
    """
    shape = fit.structure
    theta = fit.theta.copy()
    penalty = fit.penalty.copy()
    layer, units = shape.split(theta)
    layer_penalty, unit_penalty = shape.split(penalty)
    on_inputs = shape.hidden // 2 if curved else 0
    on_outputs = np.arange(on_inputs, shape.hidden)

    unseen = np.flatnonzero(~np.isin(shape.channels, curved))
    units[:on_inputs, unseen], unit_penalty[:on_inputs, unseen] = 0, np.inf
    units[:on_inputs, :-1] *= np.sqrt(shape.seen / max(shape.seen - len(unseen), 1))

    units[on_outputs, :-1] = STEEPNESS * layer[on_outputs % shape.n_outputs, 1 : 1 + shape.seen]
    layer_penalty[shape.n_outputs :, shape.n_features - len(on_outputs) :] = np.inf
    return replace(fit, theta=theta, penalty=penalty)


def with_products(problem: Problem, fit: Fit, factors: tuple[Lagged, ...], most: int) -> Fit:
    """Add up to `most` products of `factors` to a single-output fit, chosen by their effect on the free run.

    A small term changes the free run by itself filtered through 1 / A(q). Choosing on that, and on
    simulated outputs, avoids the terms that one-step selection spends on modelling the noise.
    """
    old, data = fit.structure, problem.data
    signals = np.hstack([data.U, simulate(problem, fit)])
    residual = errors(problem, fit)[:, 0]
    if not (np.abs(signals) < 1e6).all():
        return fit
    lagged = np.nan_to_num(data.lagged(signals, old.channels, old.lags))
    indices = [old.lagged.index(entry) for entry in factors if entry in old.lagged]
    pool: list[tuple[int, ...]] = list(combinations_with_replacement(indices, 2))
    cubic = list(combinations_with_replacement(indices, 3))
    pool += cubic if len(pool) + len(cubic) <= MAX_PRODUCTS_TRIED else [(i, i, i) for i in indices]
    pool = [product for product in pool[-MAX_PRODUCTS_TRIED:] if product not in old.products]
    rows = np.flatnonzero(~np.isnan(residual))[:MAX_ROWS_FOR_SELECTION]
    terms = [(), *((i,) for i in range(len(old.lagged))), *old.products, *pool]
    columns = np.ascontiguousarray(lagged[: rows[-1] + 1].T)
    effects = np.array([np.prod(columns[list(term)], axis=0) for term in terms])
    poles = denominator(stabilised(fit))
    for span in data.spans:
        if span.start <= rows[-1]:
            effects[:, span] = lfilter([1.0], poles, effects[:, span])
    worth = correlation_time(residual[:, None])
    chosen = _select_forward(effects[:, rows], residual[rows], old.n_features, most, len(rows) / worth)
    if not chosen:
        return fit
    shape = replace(old, products=old.products + tuple(terms[index] for index in chosen))
    measured = np.hstack([data.U, data.Y])
    low, high = np.nanmin(measured, axis=0), np.nanmax(measured, axis=0)
    limits = fit.limits.copy()
    limits[0] = low - FACTOR_MARGIN * (high - low)
    limits[1] = high + FACTOR_MARGIN * (high - low)
    limits[2, -1] = low[-1] - (high - low)[-1]
    limits[3, -1] = high[-1] + (high - low)[-1]
    penalty = np.pad(fit.penalty, (0, len(chosen)), constant_values=1 / _step_sizes(problem, fit)[0] ** 2)
    return replace(
        fit, structure=shape, theta=np.pad(fit.theta, (0, len(chosen))), penalty=penalty, limits=limits
    )


def _select_forward(effects: Floats, target: Floats, given: int, most: int, samples: float) -> list[int]:
    """Orthogonal forward selection among the rows after the first `given`, stopped by the BIC."""
    both = np.vstack([effects, target])
    gram = both @ both.T
    size = np.diag(gram).copy()
    chosen = []
    for turn in range(given + most):
        index = turn
        usable = np.diag(gram) > 1e-10 * size
        if turn >= given:
            gains = np.where(usable, gram[-1] ** 2 / np.where(usable, np.diag(gram), 1), 0)[:-1]
            index = int(np.argmax(gains))
            if not gains[index] * samples > gram[-1, -1] * np.log(samples + 2) / 2 > 0:
                break
            chosen.append(index)
        if usable[index]:
            gram = gram - np.outer(gram[index], gram[index]) / gram[index, index]
    return chosen


def as_state_space(problem: Problem, fit: Fit) -> Fit:
    """Rewrite a single-output linear fit with hidden states of unit variance, the first being the output.

    Input lags may reach as far past each input's dead time as the order; later ones are dropped.
    """
    old, m, n = fit.structure, fit.structure.n_inputs, fit.structure.order
    weights = dict(zip(old.lagged, fit.theta[1:], strict=True))
    delays = [min((lag for c, lag in old.lagged if c == channel and lag), default=1) for channel in range(m)]
    direct = tuple(entry for entry in old.lagged if entry[1] == 0)
    lagged = window([[delay] for delay in delays] + [[]] + [[1]] * n) + direct
    shape = Structure(m, 1, lagged, latent=n)
    # Observer canonical form of the model less its direct terms, with the constant as one more input.
    transition = np.column_stack([-denominator(fit)[1:], np.eye(n, n - 1)])
    gains = np.array([[weights.get((c, delays[c] + i), 0.0) for c in range(m)] for i in range(n)]).reshape(
        n, m
    )
    for channel, _ in direct:
        gains[:, channel] += weights[channel, 0] * transition[:, 0]
    update = np.column_stack([fit.theta[0] * np.eye(n, 1), gains, transition, np.zeros((n, len(direct)))])
    output = update[0] + np.r_[np.zeros(1 + m + n), [weights[entry] for entry in direct]]
    raw = Fit.begin(problem, shape, np.r_[output, update.ravel()], np.full(shape.n_weights, LINEAR_PENALTY))
    first = problem.first_outputs()
    at_rest = np.r_[1.0, np.cumsum(transition[::-1, 0])[::-1][1:]]
    raw = replace(raw, histories=np.hstack([first, first * at_rest]), noise=fit.noise)
    states = simulate(problem, raw)[:, 1:]
    if not (np.abs(states) < 1e6).all():
        return raw
    mean = states.mean(axis=0)
    covariance = np.atleast_2d(np.cov(states.T))
    root = np.linalg.cholesky(covariance + (1e-8 * np.trace(covariance) + 1e-12) * np.eye(n))
    layer = shape.split(raw.theta.copy())[0]
    feedback = slice(1 + m, 1 + m + n)
    layer[:, 0] += layer[:, feedback] @ mean - np.r_[0.0, mean]
    layer[:, feedback] = layer[:, feedback] @ root
    layer[1:] = np.linalg.solve(root, layer[1:])
    histories = np.hstack([first, np.linalg.solve(root, (raw.histories[:, 1:] - mean).T).T])
    return replace(raw, theta=layer.ravel(), histories=histories)


def with_spare_state(problem: Problem, fit: Fit, pole: float, rng: np.random.Generator) -> Fit:
    """Add a state to a linear state-space fit: a lag on a random mix of the inputs, with no effect yet."""
    old, m = fit.structure, fit.structure.n_inputs
    shape = replace(old, lagged=(*old.lagged, (m + old.n_channels, 1)), latent=old.latent + 1)
    layer = np.pad(old.split(fit.theta)[0], (0, 1))
    layer[-1, 1 : 1 + max(m, 1)] = rng.normal(size=max(m, 1))
    layer[-1, -1] = pole
    penalty = np.full(shape.n_weights, LINEAR_PENALTY)
    limits = no_limits(m + shape.n_channels)
    grown = Fit(shape, layer.ravel(), penalty, np.pad(fit.histories, ((0, 0), (0, 1))), limits, fit.noise)
    shape.split(grown.theta)[0][-1, :-1] /= max(simulate(problem, grown)[:, -1].std(), 1e-3)
    return grown
