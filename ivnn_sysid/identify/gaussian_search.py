"""Choose the lags and the kernel of a Gaussian process NARX model by its held-out errors.

The marginal likelihood sees one step ahead only. It prefers short length scales, whose free run is useless.
"""

from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np
from scipy.linalg import cho_solve

from ..data.arrays import Flags, Floats, Ints
from ..data.blocks import equal_blocks
from ..data.experiments import Experiments, fill_gaps
from ..systems.gaussian import GaussianRecursion, GaussianSimulator
from ..systems.gaussian_posterior import (
    LEAST_NOISE,
    Kernel,
    basis_for,
    fit_posterior,
    precision_root,
    spread_evenly,
)
from ..systems.structure import Structure, lags_by_channel, window

KERNELS = ("auto", "linear", "matern", "rbf")
ORDERS = (1, 2, 4, 8, 16)
LENGTHS = (0.5, 1.0, 2.0, 4.0, 8.0)  # times the root of the number of columns
STRENGTHS = (0.01, 0.1, 1.0, 10.0, 100.0)  # the nonlinear part's variance over a standard distance, in noises
FOLDS = 5
ROUNDS = 2
SEARCH_POINTS = 120
SEARCH_ROWS = 4000
MAX_ROWS = 50_000
LEAST_ROWS = 8
MAX_COLUMNS = 400
DIRECT_MARGIN = 0.2  # of the log error: what the present input must gain, since it makes algebraic loops
STATE_LAGS = 2


@dataclass(frozen=True)
class Choice:
    """Lags and a kernel. `length` and `strength` are as in `LENGTHS` and `STRENGTHS`."""

    xlag: Any
    ylag: Any
    kind: str
    length: float = 2.0
    strength: float = 0.1


@dataclass(frozen=True)
class Settings:
    """What the user fixed. The last `n_states` inputs come from a white box, and enter from lag 0."""

    xlag: Any = None
    ylag: Any = None
    kernel: str = "auto"
    n_states: int = 0

    def memory_needed(self, n_inputs: int, n_outputs: int) -> int:
        """Also checks the settings."""
        if not isinstance(self.kernel, str) or self.kernel not in KERNELS:
            raise ValueError(f"kernel must be one of {KERNELS}, not {self.kernel!r}.")
        least = Choice(1 if self.xlag is None else self.xlag, 1 if self.ylag is None else self.ylag, "linear")
        shape = self.structure(least, np.ones(n_inputs + self.n_states, dtype=bool), n_outputs)
        if not shape.lagged:
            raise ValueError("xlag and ylag leave the model nothing to predict from.")
        if len(shape.lagged) > MAX_COLUMNS:
            raise ValueError(
                f"{len(shape.lagged):,} lagged values are past the limit of {MAX_COLUMNS}. Use fewer lags."
            )
        return shape.depth

    def structure(self, choice: Choice, moving: Flags, n_outputs: int) -> Structure:
        xlags = lags_by_channel(choice.xlag, len(moving) - self.n_states, "xlag", 0)
        xlags += [range(STATE_LAGS + 1)] * self.n_states
        xlags = [lags if moves else () for lags, moves in zip(xlags, moving, strict=True)]
        ylags = lags_by_channel(choice.ylag, n_outputs, "ylag", 1)
        return Structure(len(moving), n_outputs, window(xlags + ylags))


@dataclass
class Search:
    """Scores choices by cross-validation on `data`, whose signals count less `middle`, over `scale`."""

    settings: Settings
    data: Experiments
    middle: Floats
    scale: Floats
    scores: dict[Choice, float] = field(default_factory=dict)

    def table(self, choice: Choice) -> tuple[Structure, Ints, Floats, Floats, Flags]:
        """For some measured rows: their indices, their standardised lagged values and targets, and which
        of them each output can be trained on."""
        data = self.data
        shape = self.settings.structure(choice, data.moving_inputs, data.Y.shape[1])
        times = np.flatnonzero(data.measured & (data.age >= shape.depth))
        times = times[spread_evenly(len(times), MAX_ROWS)]
        signals = (np.hstack([data.U, data.Y]) - self.middle) / self.scale
        rows = signals[times[:, None] - shape.lags, shape.channels]
        targets = signals[times, shape.n_inputs :]
        usable = ~np.isnan(rows).any(axis=1, keepdims=True) & ~np.isnan(targets)
        return shape, times, rows, targets, usable

    def best(self, choices: list[Choice]) -> Choice:
        return min(choices, key=self.score)

    def score(self, choice: Choice) -> float:
        if choice not in self.scores:
            with np.errstate(over="ignore", invalid="ignore"):
                self.scores[choice] = self._held_out_error(choice)
        return self.scores[choice]

    def _held_out_error(self, choice: Choice) -> float:
        """The log of the free-run error, plus that of the one-step error; inf with too few rows."""
        data = self.data
        shape, times, rows, targets, usable = self.table(choice)
        if not 0 < len(shape.lagged) <= min(MAX_COLUMNS, usable.sum(axis=0).min() / 2):
            return np.inf
        blocks = equal_blocks(data.measured, FOLDS)
        means, one_step = [], []
        for column, used in enumerate(usable.T):
            X = rows[used]
            y = targets[used, column]
            block = blocks[times[used]]
            basis = basis_for(kernel_for(choice, X, y), X, SEARCH_POINTS)
            features = basis.features(X)
            noise = basis.kernel.noise
            gram = features.T @ features
            moment = y @ features
            one_step_errors = np.empty(len(y))
            fold_means = []
            for fold in range(FOLDS):
                held_out = block == fold
                held_features = features[held_out]
                fold_gram = gram - held_features.T @ held_features + 1e-14 * np.diag(gram.diagonal())
                root = precision_root(fold_gram, noise)
                coefficients = cho_solve((root, True), (moment - y[held_out] @ held_features) / noise)
                one_step_errors[held_out] = y[held_out] - held_features @ coefficients
                fold_means.append(basis.mean(coefficients))
            means.append(fold_means)
            one_step.append(np.mean(one_step_errors**2))
        errors = np.full(data.Y.shape, np.nan)
        for fold, fitted in enumerate(zip(*means, strict=True)):
            recursion = GaussianRecursion(shape, self.middle, self.scale, fitted)
            self._run_through(recursion, blocks == fold, errors)
        free_run = np.nanmean(errors**2, axis=0)
        return float(np.mean(np.log(free_run + LEAST_NOISE) + np.log(np.array(one_step) + LEAST_NOISE)))

    def _run_through(self, recursion: GaussianRecursion, held_out: Flags, errors: Floats) -> None:
        """Write the standardised free-run errors of the rows `held_out` into `errors`."""
        data = self.data
        m = recursion.shape.n_inputs
        past = recursion.shape.depth
        for span in data.spans:
            rows = np.flatnonzero(held_out[span])
            if len(rows):
                signals = np.hstack([data.U[span], fill_gaps(data.Y[span], self.middle[m:])])
                signals = signals[np.maximum(np.arange(rows[0] - past, rows[-1] + 1), 0)]
                signals[past:, m:] = np.nan
                predicted = (recursion.advance(signals[None])[0] - self.middle[m:]) / self.scale[m:]
                wanted = (data.Y[span][rows] - self.middle[m:]) / self.scale[m:]
                errors[span][rows] = wanted - np.nan_to_num(predicted, nan=1e6).clip(-1e6, 1e6)


def kernel_for(choice: Choice, rows: Floats, targets: Floats) -> Kernel:
    """The noise is what a linear model leaves, which sets the size of the nonlinear part too."""
    design = np.column_stack([np.ones(len(rows)), rows])
    gram = design.T @ design + LEAST_NOISE * np.eye(design.shape[1])
    residuals = targets - design @ np.linalg.solve(gram, targets @ design)
    noise = max(float(residuals @ residuals) / max(len(rows) - len(gram), 1), LEAST_NOISE)
    # Over a standard distance, the curvature that a long length scale leaves falls as its fourth power.
    variance = 0.0 if choice.kind == "linear" else noise * choice.strength * choice.length**4
    return Kernel(choice.kind, choice.length * float(np.sqrt(rows.shape[1])), variance, noise)


def _shortened(data: Experiments, memory: int) -> Experiments:
    """With `SEARCH_ROWS` measurements besides the first `memory` of each stretch."""
    return data.thinned(data.measured, SEARCH_ROWS + FOLDS * memory, FOLDS)


def _choose(search: Search) -> Choice:
    """A common order for the lags; then the kernel, the input lags and the output lags in turn."""
    settings = search.settings
    kind = "matern" if settings.kernel == "auto" else settings.kernel

    def with_lags(choice: Choice, inputs: Any, outputs: Any) -> Choice:
        """Lags that the user gave stay as they are."""
        xlag = inputs if settings.xlag is None else _frozen(settings.xlag)
        ylag = outputs if settings.ylag is None else _frozen(settings.ylag)
        return replace(choice, xlag=xlag, ylag=ylag)

    def up_to(longest: int) -> tuple[int, ...]:
        return tuple(range(1, longest + 1))

    best = search.best([with_lags(Choice(0, 0, kind), up_to(order), order) for order in ORDERS])
    for _ in range(ROUNDS):
        kernels = [replace(best, kind="linear")] if settings.kernel in ("auto", "linear") else []
        if kind != "linear":
            for length, strength in product(LENGTHS, STRENGTHS):
                kernels.append(replace(best, kind=kind, length=length, strength=strength))
        best = search.best(kernels)
        best = search.best([with_lags(best, up_to(order), best.ylag) for order in (*ORDERS, 2 * ORDERS[-1])])
        best = search.best([with_lags(best, best.xlag, order) for order in (0, *ORDERS)])
    if settings.xlag is not None:
        return best
    direct = search.best([replace(best, xlag=(0, *best.xlag)), with_lags(best, (0,), 0)])
    return direct if search.score(direct) < search.score(best) - DIRECT_MARGIN else best


def _frozen(lags: Any) -> Any:
    return tuple(map(_frozen, lags)) if np.iterable(lags) else int(lags)


def identify_gaussian(settings: Settings, data: Experiments) -> GaussianSimulator:
    memory = settings.memory_needed(data.U.shape[1] - settings.n_states, data.Y.shape[1])
    signals = np.hstack([data.U, data.Y])
    middle = np.nanmean(signals, axis=0)
    scale = np.nanstd(signals, axis=0)
    scale = np.where(scale > 1e-12 * np.abs(middle), scale, 1.0)
    search = Search(settings, _shortened(data, memory), middle, scale)
    choice = _choose(search)
    shape, _, rows, targets, usable = replace(search, data=data).table(choice)
    needed = max(2 * len(shape.lagged), LEAST_ROWS)
    if not shape.lagged or usable.sum(axis=0).min() < needed:
        raise ValueError(
            f"Too few samples for a Gaussian process on {len(shape.lagged)} lagged values: it needs {needed} "
            f"measured rows that have all of them, and the data have {usable.sum(axis=0).min()}. Use fewer "
            "lags, or ylag=0 if y has many gaps."
        )
    tables = [(rows[used], column[used]) for column, used in zip(targets.T, usable.T, strict=True)]
    posteriors = tuple(fit_posterior(kernel_for(choice, *table), *table) for table in tables)
    return GaussianSimulator(shape, middle, scale, posteriors)
