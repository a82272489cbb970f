"""The network with one hidden layer, with point weights (eq. 3) and with interval weights (eq. 9)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike

from ..data.arrays import Floats
from ..interval.arithmetic import Interval, as_interval
from ..interval.rounding import midpoint_and_slack, require_round_to_nearest
from ..numerics.symbols import Symbols, sparse_product
from . import kernels

ACTIVATIONS = ("tanh", "relu")
_WEIGHTS = ("W1", "b1", "W2", "b2")
_BLOCK = 1024  # Rows at a time: the hidden values stay in cache, and memory stays bounded.


@dataclass(frozen=True, eq=False)
class Network:
    """The function ``W2 @ g(W1 @ q + b1) + b2``.

    Parameters
    ----------
    W1, b1 : array_like
        The hidden layer, shaped (hidden, inputs) and (hidden,).
    W2, b2 : array_like
        The output layer, shaped (outputs, hidden) and (outputs,).
    activation : {"tanh", "relu"}
        The function ``g``.

    Examples
    --------
    >>> absolute = Network([[1], [-1]], [0, 0], [[1, 1]], [0], "relu")
    >>> absolute([[-2.0], [3.0]])
    array([[2.],
           [3.]])
    """

    W1: Annotated[Floats, "hidden, inputs"]
    b1: Annotated[Floats, "hidden"]
    W2: Annotated[Floats, "outputs, hidden"]
    b2: Annotated[Floats, "outputs"]
    activation: str = "tanh"

    def __post_init__(self) -> None:
        for name in _WEIGHTS:
            weights = np.array(getattr(self, name), dtype=np.float64)
            _check_finite(name, weights)
            weights.setflags(write=False)
            object.__setattr__(self, name, weights)
        _check_layout(self)

    @cached_property
    def _layers(self) -> tuple[Floats, Floats]:
        return _with_bias(self.W1, self.b1), _with_bias(self.W2, self.b2)

    def __call__(self, Q: ArrayLike) -> Floats:
        """Evaluate rows of inputs (n, inputs), giving (n, outputs)."""
        if isinstance(Q, Symbols) and self.activation == "tanh":
            return self._on_symbols(Q)
        Q = np.asarray(Q, dtype=np.float64)
        first, second = self._layers
        _check_inputs(Q.shape, first.shape[1] - 1)
        relu = self.activation == "relu"
        out = np.empty((len(Q), len(second)))
        for start in range(0, len(Q), _BLOCK):
            block = np.ascontiguousarray(Q[start : start + _BLOCK])
            hidden = np.empty((len(first), len(block)))
            kernels.point_hidden(block, first, hidden)
            if not relu:
                np.tanh(hidden, hidden)
            kernels.point_output(hidden, relu, second, out[start : start + _BLOCK])
        return out

    def _on_symbols(self, Q: Floats) -> Floats:
        hidden = (np.tanh(sparse_product(self.W1, row) + self.b1) for row in Q)
        return np.stack([sparse_product(self.W2, row) + self.b2 for row in hidden])

    def to_intervals(self) -> IntervalNetwork:
        """Return the same network with each weight as a point interval."""
        W1, b1, W2, b2 = (Interval(getattr(self, name)) for name in _WEIGHTS)
        return IntervalNetwork(W1, b1, W2, b2, self.activation)


@dataclass(frozen=True, eq=False)
class IntervalNetwork:
    """All networks whose weights lie in given intervals.

    A call returns bounds that contain the exact output of each of those networks, at each point of the input.

    Parameters
    ----------
    W1, b1, W2, b2 : Interval
        Bounded intervals, shaped as in `Network`.
    activation : {"tanh", "relu"}
        The hidden layer's function.
    offset : ndarray, optional
        Taken from the inputs first. An interval in W1 widens away from zero, so its place matters.

    Examples
    --------
    >>> zero = Interval([0])
    >>> ramp = IntervalNetwork(Interval([[1]], [[2]]), zero, Interval([[1]]), zero, "relu")
    >>> bounds = ramp([[3.0]])
    >>> bounds.lower.round(9), bounds.upper.round(9)
    (array([[3.]]), array([[6.]]))
    """

    W1: Interval
    b1: Interval
    W2: Interval
    b2: Interval
    activation: str = "tanh"
    offset: Annotated[Floats, "inputs"] | None = None

    def __post_init__(self) -> None:
        for name in _WEIGHTS:
            weights = as_interval(getattr(self, name))
            _check_finite(name, weights.lower, weights.upper)
            object.__setattr__(self, name, weights)
        _check_layout(self)

    @cached_property
    def _layers(self) -> tuple[Floats, Floats, Floats]:
        """The first layer by endpoints, the same by midpoint and slack, and the second by endpoints."""
        first, second = (
            np.array([_with_bias(W.lower, b.lower), _with_bias(W.upper, b.upper)])
            for W, b in ((self.W1, self.b1), (self.W2, self.b2))
        )
        return first, np.array(midpoint_and_slack(first[0], first[1], first.shape[2])), second

    def __call__(self, Q: ArrayLike | Interval) -> Interval:
        """Enclose the outputs (n, outputs) for rows of point or interval inputs (n, inputs)."""
        require_round_to_nearest()
        if not isinstance(Q, Interval):
            Q = np.asarray(Q, dtype=np.float64)
        first, _, second = self._layers
        _check_inputs(Q.shape, first.shape[2] - 1)
        if self.offset is not None:
            Q = Q - self.offset
        if len(Q) <= _BLOCK:
            out = self._enclose_block(Q, 0)
        else:
            out = np.empty((2, len(Q), second.shape[1]))
            for start in range(0, len(Q), _BLOCK):
                out[:, start : start + _BLOCK] = self._enclose_block(Q[start : start + _BLOCK], start)
        return Interval.unchecked(out[0], out[1])

    def _enclose_block(self, Q: Floats | Interval, start: int) -> Floats:
        first, first_for_points, second = self._layers
        rows = len(Q)
        units = first.shape[1]
        if isinstance(Q, Interval):
            by_row = np.empty((2, rows, units))
            kernels.interval_layer(np.array([Q.lower.T, Q.upper.T], order="C"), -np.inf, False, first, by_row)
            hidden = np.ascontiguousarray(by_row.transpose(0, 2, 1))
        else:
            hidden = np.empty((2, units, rows))
            finite = kernels.interval_hidden(np.ascontiguousarray(Q), first_for_points, hidden)
            if not finite and not np.isfinite(Q).all():
                row, column = np.argwhere(~np.isfinite(Q))[0]
                raise ValueError(f"The input is NaN or infinite in row {start + row}, column {column}.")
        tanh = self.activation == "tanh"
        if tanh:
            np.tanh(hidden, hidden)
        out = np.empty((2, rows, second.shape[1]))
        kernels.interval_layer(hidden, -1.0 if tanh else 0.0, tanh, second, out)
        return out


def check_activation(activation: str) -> None:
    """Raise unless the name is one of `ACTIVATIONS`."""
    if activation not in ACTIVATIONS:
        raise ValueError(f"activation must be 'tanh' or 'relu', not {activation!r}.")


def activate(z: Floats, activation: str) -> tuple[Floats, Floats]:
    """Return the activation and its slope at the pre-activations `z`."""
    if activation == "relu":
        return np.maximum(z, 0.0), (z > 0).astype(np.float64)
    values = np.tanh(z)
    return values, 1.0 - values * values


def _with_bias(W: Floats, b: Floats) -> Floats:
    return np.ascontiguousarray(np.column_stack([W, b]))


def _check_finite(name: str, *arrays: Floats) -> None:
    if not all(np.isfinite(array).all() for array in arrays):
        raise ValueError(f"{name} must be finite.")


def _check_layout(network: Network | IntervalNetwork) -> None:
    check_activation(network.activation)
    W1, b1, W2, b2 = (getattr(network, name).shape for name in _WEIGHTS)
    if len(W1) != 2 or b1 != W1[:1] or len(b2) != 1 or b2 + b1 != W2 or b1 == (0,):
        raise ValueError(
            "W1, b1, W2 and b2 must be shaped (hidden, inputs), (hidden,), (outputs, hidden) and (outputs,), "
            f"with at least one hidden unit; got {W1}, {b1}, {W2} and {b2}."
        )


def _check_inputs(shape: tuple[int, ...], inputs: int) -> None:
    if len(shape) != 2 or shape[1] != inputs:
        raise ValueError(f"The network takes inputs shaped (n, {inputs}), not {shape}.")
