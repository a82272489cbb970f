"""The kinds of model among which the automatic choice is made. Each has one output."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..data.blocks import measured_after, typical_length, warmup_length
from ..systems.structure import Structure, window
from .changes import changes_of, integrated
from .enlargement import (
    LINEAR_PENALTY,
    as_state_space,
    linear_fit,
    with_network,
    with_products,
    with_spare_state,
)
from .linear_search import (
    Timing,
    clearly_better,
    one_step_fit,
    output_error_fit,
)
from .problem import Fit, Problem
from .training import MOST_WEIGHTS, ROBUST, train
from .unfolding import folded

SPARE_POLE = 0.8


class Builder:
    """Builds candidates on one fold's data. They grow from linear models, which they share."""

    def __init__(self, problem: Problem, timing: Timing, seed: tuple[int, ...]) -> None:
        self.problem, self.timing, self.seed = problem, timing, seed
        self._linear: dict[tuple[int, int | None], Fit] = {}

    @cached_property
    def on_changes(self) -> "Builder":
        return Builder(changes_of(self.problem), self.timing, self.seed)

    def linear(self, order: int, input_lags: int | None = None) -> Fit:
        if (order, input_lags) not in self._linear:
            self._linear[order, input_lags] = output_error_fit(
                self.problem, self.timing.structure(order, input_lags)
            )
        return self._linear[order, input_lags]

    def static(self) -> Fit:
        """From the present input only where that was found to matter; otherwise from the one before."""
        lags = [
            [0 if direct else delay]
            for delay, direct in zip(self.timing.delays, self.timing.direct, strict=True)
        ]
        return train(
            self.problem, linear_fit(self.problem, Structure(len(lags), 1, window(lags))), 4, robust=ROBUST
        )

    def one_step(self, order: int) -> Fit:
        """In a loop this kind alone can be unstable."""
        shape = self.timing.structure(order)
        return one_step_fit(self.problem, shape) if self.problem.in_loop else linear_fit(self.problem, shape)

    def integrator(self) -> Fit:
        """The output's steps follow the inputs, and its level is never forgotten."""
        data = self.problem.data
        shape = self.timing.structure(1, 2)
        regressors = np.column_stack([np.ones(len(data)), self.problem.regressors(shape)])
        steps = data.Y[:, 0] - regressors[:, -1]
        rows = ~np.isnan(regressors).any(axis=1) & ~np.isnan(steps)
        theta = np.r_[np.linalg.lstsq(regressors[rows, :-1], steps[rows], rcond=1e-6)[0], 1.0]
        fit = Fit.begin(self.problem, shape, theta, np.r_[np.full(len(theta) - 1, LINEAR_PENALTY), np.inf])
        return train(self.problem, fit, 15) if self.problem.in_loop else fit

    def with_noise_model(self, fit: Fit) -> Fit:
        return train(self.problem, fit.with_noise_model(), 15, robust=ROBUST)

    def polynomial(self, fit: Fit) -> Fit:
        m = fit.structure.n_inputs
        firsts = (*self.timing.delays, 1)
        factors = tuple(e for e in fit.structure.lagged if e[1] < firsts[e[0]] + (3 if m == 1 else 1))
        for _ in range(3):
            grown = with_products(self.problem, fit, factors, 4)
            if grown is fit:
                break
            fit = train(self.problem, grown, 12, robust=ROBUST)
        return fit

    def network(self, fit: Fit, hidden: int) -> Fit:
        """Whitened errors have fewer local minima than the free run's, so training starts on them."""
        rng = np.random.default_rng([*self.seed, fit.structure.n_weights, hidden])
        grown = with_network(self.problem, fit, hidden, fit.structure.lagged, 1.0, rng)
        if fit.structure.order:
            grown = train(self.problem, grown, 18, rho=0.9, robust=ROBUST)
        return train(self.problem, grown, 18, robust=ROBUST)

    def one_state(self) -> Fit:
        return as_state_space(self.problem, self.linear(1))

    def two_states(self) -> Fit:
        """A second order that the data do not support has a spurious mode, so a spare state replaces it."""
        if clearly_better(self.problem, self.linear(2), self.linear(1)):
            return as_state_space(self.problem, self.linear(2))
        return with_spare_state(self.problem, self.one_state(), SPARE_POLE, np.random.default_rng(self.seed))


@dataclass(frozen=True)
class Recipe:
    """`weights` is about (so many, and so many more for each input). `quick` ones run at every effort."""

    build: Callable[[Builder], Fit]
    lags: int
    weights: tuple[int, int]
    linear: bool = False
    quick: bool = False
    integrates: bool = False


def _linear(
    build: Callable[[Builder], Fit], lags: int, weights: tuple[int, int], quick: bool = True
) -> Recipe:
    return Recipe(build, lags, weights, True, quick)


RECIPES = {
    "static": _linear(lambda w: w.static(), 0, (0, 0)),
    "first order": _linear(lambda w: w.linear(1), 1, (2, 1)),
    "second order": _linear(lambda w: w.linear(2), 2, (3, 2)),
    "second order, noise model": _linear(lambda w: w.with_noise_model(w.linear(2)), 2, (7, 2)),
    "integrator": Recipe(lambda w: w.integrator(), 2, (2, 2), linear=True, quick=True, integrates=True),
    "fourth order, one step": _linear(lambda w: w.one_step(4), 4, (5, 4)),
    "short season": _linear(lambda w: w.one_step(14), 14, (15, 0)),
    "long season": _linear(lambda w: w.one_step(54), 54, (55, 0)),
    "polynomial": Recipe(lambda w: w.polynomial(w.linear(2)), 2, (15, 2), quick=True),
    "long polynomial": Recipe(lambda w: w.polynomial(w.linear(4, 6)), 6, (17, 6)),
    "static network": Recipe(lambda w: w.network(w.static(), 4), 0, (9, 5), quick=True),
    "network": Recipe(lambda w: w.network(w.polynomial(w.linear(2)), 5), 2, (35, 12)),
    "one state": Recipe(lambda w: w.network(w.one_state(), 4), 1, (20, 6)),
    "two states": Recipe(lambda w: w.network(w.two_states(), 6), 2, (45, 9)),
    "folded": Recipe(lambda w: folded(w.problem, w.seed), 3, (65, 12), quick=True),
}


def _on_changes(recipe: Recipe) -> Recipe:
    return replace(recipe, build=lambda w: integrated(w.problem, recipe.build(w.on_changes)), integrates=True)


ON_CHANGES = {
    f"{name}, integrated": _on_changes(RECIPES[name])
    for name in ("first order", "second order", "polynomial", "two states")
}
RECIPES |= ON_CHANGES

NEED_INPUTS = ("folded",)
NEED_NO_INPUT = ("short season", "long season")  # months in a year; hours in two days, or weeks in a year


def affordable(problem: Problem, timing: Timing, least: int) -> list[str]:
    """The candidates with three measurements for each weight, whose warm-up leaves `least` measurements."""
    data, names = problem.data, []
    samples = np.count_nonzero(~np.isnan(data.Y))
    m = data.U.shape[1]
    for name, recipe in RECIPES.items():
        memory = max(recipe.lags, 1) + max(timing.delays, default=1) - 1
        room = measured_after(data, warmup_length(data, memory)) >= max(least, 2 * memory)
        fits = np.dot(recipe.weights, (1, m)) <= min(
            samples / 3, MOST_WEIGHTS
        ) and 4 * memory <= typical_length(data)
        if name == "static" or (
            room and fits and (name not in NEED_NO_INPUT if m else name not in NEED_INPUTS and recipe.lags)
        ):
            names.append(name)
    return names
