"""A fitted sysidentpy model as a simulator. The library's own `predict` is never called."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.arrays import Floats
from ..systems.one_step import OneStepSimulator
from ..systems.protocol import System
from ..systems.recursion import Mixture, Recursion, no_limits
from ..systems.structure import Structure
from .sysidentpy_settings import factors_of, is_a, lag_window

LARGEST_REGRESSOR = float(np.finfo(np.float32).max)  # trees and networks work in float32


def simulator_of(model: Any, n_inputs: int, origin: Floats) -> System:
    """`origin` is the zero of each input and then of the output. Later changes to `model` do not count."""
    name, basis = type(model).__name__, model.basis_function
    terms: Any = None
    if is_a(model, "NARXNN"):
        readout: Callable[[Floats], Floats] = _Network(copy.deepcopy(model.net).cpu().eval())
        terms = slice(1, None) if is_a(basis, "Polynomial") else None  # the network has its own bias
    elif is_a(model, "NARX"):
        readout = copy.deepcopy(model.base_estimator).predict
    else:
        theta = np.array(model.theta, dtype=float).ravel()
        if not np.isfinite(theta).all():
            raise ValueError(
                f"The parameters of this {name} are not finite: its data had a NaN, or its estimator "
                "diverged. Pass it unfitted, which allows for gaps, or use estimator=LeastSquares()."
            )
        if is_a(basis, "Polynomial"):
            return _polynomial(model.final_model, theta, n_inputs, origin)
        readout = _WeightedSum(theta)
        terms = model.pivv[: len(theta)].copy()
    lagged = lag_window(model, n_inputs)
    settings = copy.deepcopy((model.ylag, model.xlag, model.model_type))
    zeros = origin[[channel for channel, _ in lagged]]
    step = _Step(copy.deepcopy(basis), settings, terms, readout, zeros, float(origin[-1]))
    return OneStepSimulator(step, lagged, n_inputs, 1, f"{name} with a {type(basis).__name__} basis")


def _polynomial(codes: Any, theta: Floats, n_inputs: int, origin: Floats) -> Mixture:
    terms = [factors_of(code, n_inputs) for code in codes]
    lagged = sorted({factor for term in terms for factor in term})
    indexed = [tuple(map(lagged.index, term)) for term in terms]
    products = [term for term in indexed if len(term) > 1]
    features = [(), *((index,) for index in range(len(lagged))), *products]
    weights = np.bincount([features.index(term) for term in indexed], theta, len(features)).astype(float)
    structure = Structure(n_inputs, 1, tuple(lagged), tuple(products))
    channels = n_inputs + 1
    source = np.r_[np.arange(n_inputs), 0]
    return Mixture.of(Recursion(structure, weights, source, origin, np.ones(channels), no_limits(channels)))


@dataclass(frozen=True)
class _Step:
    """The next output from rows of lagged signals: the basis, a choice of its columns, and a readout."""

    basis: Any
    settings: tuple[Any, Any, str]
    terms: Any
    readout: Callable[[Floats], Floats]
    zeros: Floats
    output_zero: float

    def __call__(self, rows: Floats) -> Floats:
        outputs = np.full((len(rows), 1), np.nan)
        regressors = self.basis.transform(with_constant(rows - self.zeros), 0, *self.settings)
        if self.terms is not None:
            regressors = regressors[:, self.terms]
        sound = (np.abs(regressors) < LARGEST_REGRESSOR).all(axis=1)
        if sound.any():
            outputs[sound] = np.reshape(self.readout(regressors[sound]), (-1, 1))
        return outputs + self.output_zero


def with_constant(rows: Floats) -> Floats:
    return np.column_stack([np.ones(len(rows)), rows])


@dataclass(frozen=True)
class _WeightedSum:
    theta: Floats

    def __call__(self, regressors: Floats) -> Floats:
        return regressors @ self.theta


@dataclass(frozen=True)
class _Network:
    net: Any

    def __call__(self, regressors: Floats) -> Floats:
        import torch

        with torch.no_grad():
            return np.asarray(self.net(torch.from_numpy(regressors.astype(np.float32))).numpy(), dtype=float)
