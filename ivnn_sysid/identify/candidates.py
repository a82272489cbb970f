"""The kinds of model among which the automatic choice is made. Each has one output."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..data.blocks import measured_after, typical_length, warmup_length
from ..systems.structure import Structure, window
from .changes import changes_of, integrated
from .enlargement import (
    as_state_space,
    linear_fit,
    with_network,
    with_products,
    with_spare_state,
)
from .linear_search import Timing, clearly_better, one_step_fit, output_error_fit
from .problem import Fit, Problem
from .state_space import SAMPLES_A_WEIGHT
from .training import MOST_WEIGHTS, ROBUST, train
from .unfolding import sign_blind_fit

SPARE_POLE = 0.8
SIGN_BLIND = "sign-blind sensor"  # the candidate for a sensor that reads a size, as a rectifier does


class Builder:
    """Builds candidates on one fold's data. They grow from linear models, which they share."""

    def __init__(self, problem: Problem, timing: Timing, seed: tuple[int, ...]) -> None:
        self.problem = problem
        self.timing = timing
        self.seed = seed
        self._linear: dict[int, Fit] = {}

    @cached_property
    def on_changes(self) -> "Builder":
        return Builder(changes_of(self.problem), self.timing, self.seed)

    def linear(self, order: int) -> Fit:
        if order not in self._linear:
            self._linear[order] = output_error_fit(self.problem, self.timing.structure(order))
        return self._linear[order]

    def static(self) -> Fit:
        """From the present input only where that was found to matter; otherwise from the delayed one."""
        lags = [
            [0 if direct else delay]
            for delay, direct in zip(self.timing.delays, self.timing.direct, strict=True)
        ]
        structure = Structure(len(lags), 1, window(lags))
        return train(self.problem, linear_fit(self.problem, structure), 4, robust=ROBUST)

    def one_step(self, order: int) -> Fit:
        """An ARX model. In a loop it has a noise model, and is the only kind here that can be unstable."""
        structure = self.timing.structure(order)
        if self.problem.in_loop:
            return one_step_fit(self.problem, structure)
        return linear_fit(self.problem, structure)

    def with_noise_model(self, fit: Fit) -> Fit:
        return train(self.problem, fit.with_noise_model(), 15, robust=ROBUST)

    def polynomial(self, fit: Fit) -> Fit:
        """Add up to three rounds of four products, whose factors are each channel's first few lags."""
        first_lags = (*self.timing.delays, 1)
        count = 3 if fit.structure.n_inputs == 1 else 1
        factors = tuple((c, lag) for c, lag in fit.structure.lagged if lag < first_lags[c] + count)
        for _ in range(3):
            grown = with_products(self.problem, fit, factors, most=4)
            if grown is fit:
                break
            fit = train(self.problem, grown, 12, robust=ROBUST)
        return fit

    def network(self, fit: Fit, hidden: int) -> Fit:
        """Whitened errors have fewer local minima than the free run's, so training starts on them."""
        rng = np.random.default_rng([*self.seed, fit.structure.n_weights, hidden])
        grown = with_network(self.problem, fit, hidden, rng)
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
    """How to build a candidate, with its longest lag past the dead time and about how many weights it has."""

    build: Callable[[Builder], Fit]
    lags: int
    weights: tuple[int, int]  # so many, and so many more for each input
    linear: bool = False
    quick: bool = False  # It runs at every effort.


def _linear(build: Callable[[Builder], Fit], lags: int, weights: tuple[int, int]) -> Recipe:
    return Recipe(build, lags, weights, linear=True, quick=True)


RECIPES = {
    "static": _linear(lambda b: b.static(), lags=0, weights=(0, 0)),
    "first order": _linear(lambda b: b.linear(1), lags=1, weights=(2, 1)),
    "second order": _linear(lambda b: b.linear(2), lags=2, weights=(3, 2)),
    "second order, noise model": _linear(lambda b: b.with_noise_model(b.linear(2)), lags=2, weights=(7, 2)),
    "fourth order, one step": _linear(lambda b: b.one_step(4), lags=4, weights=(5, 4)),
    "short season": _linear(lambda b: b.one_step(14), lags=14, weights=(15, 0)),
    "long season": _linear(lambda b: b.one_step(54), lags=54, weights=(55, 0)),
    "polynomial": Recipe(lambda b: b.polynomial(b.linear(2)), lags=2, weights=(15, 2), quick=True),
    "static network": Recipe(lambda b: b.network(b.static(), hidden=4), lags=0, weights=(9, 5), quick=True),
    "network": Recipe(lambda b: b.network(b.polynomial(b.linear(2)), hidden=5), lags=2, weights=(35, 12)),
    "one state": Recipe(lambda b: b.network(b.one_state(), hidden=4), lags=1, weights=(20, 6)),
    "two states": Recipe(lambda b: b.network(b.two_states(), hidden=6), lags=2, weights=(45, 9)),
    SIGN_BLIND: Recipe(lambda b: sign_blind_fit(b.problem, b.seed), lags=3, weights=(65, 12), quick=True),
}


def _on_changes(recipe: Recipe) -> Recipe:
    return replace(recipe, build=lambda b: integrated(b.problem, recipe.build(b.on_changes)))


ON_CHANGES = {
    f"{name}, integrated": _on_changes(RECIPES[name])
    for name in ("first order", "second order", "polynomial", "two states")
}
RECIPES |= ON_CHANGES

NEED_NO_INPUT = ("short season", "long season")  # months in a year; hours in two days, or weeks in a year


def affordable(problem: Problem, timing: Timing, min_scored: int) -> list[str]:
    """The candidates with enough measurements for their weights, and `min_scored` after their warm-up.

    The static model is always among them.
    """
    data = problem.data
    m = data.U.shape[1]
    most_weights = min(np.count_nonzero(~np.isnan(data.Y)) / SAMPLES_A_WEIGHT, MOST_WEIGHTS)
    names = []
    for name, recipe in RECIPES.items():
        applies = name not in NEED_NO_INPUT if m else name != SIGN_BLIND and recipe.lags > 0
        fixed_weights, weights_an_input = recipe.weights
        small_enough = fixed_weights + weights_an_input * m <= most_weights
        memory = max(recipe.lags, 1) + max(timing.delays, default=1) - 1
        after_warmup = measured_after(data, warmup_length(data, memory))
        long_enough = after_warmup >= max(min_scored, 2 * memory) and 4 * memory <= typical_length(data)
        if name == "static" or (applies and small_enough and long_enough):
            names.append(name)
    return names
