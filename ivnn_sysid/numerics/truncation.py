"""Balanced truncation (Moore, 1981): a state space without the states that matter least."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..data.arrays import Floats
from .kalman import StateSpace, square_root

TOLERANCE = 0.05  # of a variance, so 2.5% of a standard deviation, which the calibration then takes up
COMPARED_ROWS = 1000
SHORT_WARMUP = 10


class Balancing:
    """The coordinates in which the controllability and observability Gramians are equal and diagonal.

    With the Gramians R'R and S'S, and S R' = U Σ V', a state x becomes Σ^(−½) U' S x.
    """

    def __init__(self, controllability: Floats, observability: Floats) -> None:
        self._reached, self._seen = square_root(controllability), square_root(observability)
        self._left, self._hankel_values, self._right = np.linalg.svd(self._seen @ self._reached.T)

    @property
    def rank(self) -> int:
        return int(np.sum(self._hankel_values > 1e-12 * self._hankel_values[0]))

    def projections(self, order: int) -> tuple[Floats, Floats]:
        """The matrices from a state to its first so many coordinates, and back."""
        roots = np.sqrt(self._hankel_values[:order])
        into = self._left[:, :order].T @ self._seen / roots[:, None]
        back = self._reached.T @ self._right[:order].T / roots
        return into, back


def with_fewest_states(model: StateSpace, rows: int) -> StateSpace:
    """The smallest truncation of a stable `model` whose spectrum and filter's variances are within TOLERANCE.

    `rows` is its longest time constant, or more. A Kalman filter carries n (n + 3) / 2 numbers for n states.
    """
    forever = 30 * rows
    controllability = model.initial + model.Q_early * model.early.sum() + model.strided(forever).Q
    balancing = Balancing(controllability, _observability(model, forever))
    wanted = list(_variances(model, rows))
    for order in range(1, min(balancing.rank + 1, len(model.C))):
        into, back = balancing.projections(order)
        trial = StateSpace(
            A=into @ model.A @ back,
            C=model.C @ back,
            Q=into @ model.Q @ into.T,
            R=model.R,
            initial=into @ model.initial @ into.T,
            Q_early=into @ model.Q_early @ into.T,
            early=model.early,
        )
        stable = np.abs(np.linalg.eigvals(trial.A)).max() < 1
        pairs = zip(_variances(trial, rows), wanted, strict=True)
        if stable and all(np.allclose(found, right, rtol=TOLERANCE, atol=0) for found, right in pairs):
            return trial
    return model


def _observability(model: StateSpace, rows: int) -> Floats:
    """Σ (C Aᵗ)' C Aᵗ over so many rows."""
    dual = replace(model, A=model.A.T, Q=model.C[:, None] * model.C)
    return dual.strided(rows).Q


def _variances(model: StateSpace, rows: int) -> Iterator[Floats]:
    """By frequency; and by row with no measurement, after a short warm-up, and one step ahead."""
    yield model.spectrum(np.geomspace(0.3 / rows, np.pi, 200))
    ages = np.arange(min(rows, COMPARED_ROWS))
    for measured in (0, SHORT_WARMUP, rows):
        yield model.filter(model.prior(1), np.zeros((len(ages), 1)), ages < measured, ages)[1]
