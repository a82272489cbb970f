"""What a white box fits, as coordinates that run from 0 to 1 between the bounds."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from ...data.arrays import Flags, Floats
from .curve import Curve

WIDE = 100.0  # positive bounds this many times apart are searched on a logarithmic scale
LOW, HIGH, TYPICAL = range(3)  # the rows of `read_state_bounds`


@dataclass(frozen=True)
class Parameter:
    """A number, an array or a curve, which takes up `columns` of a point. `guess` is in coordinates."""

    name: str
    low: Floats
    high: Floats
    shape: tuple[int, ...]
    columns: slice
    guess: Floats
    curve: Curve | None = None

    def values(self, points: Floats) -> Floats:
        shares = points[:, self.columns]
        if self.curve is None and self.low.min() > 0 and (self.high >= WIDE * self.low).all():
            values = self.low * (self.high / self.low) ** shares
        else:
            values = self.low + (self.high - self.low) * shares
        return values.reshape(len(points), *self.shape)


@dataclass(frozen=True)
class StateBox:
    """Where the initial states (experiments, n) are sought. Only those that are `bounded` must stay there."""

    low: Floats
    width: Floats
    bounded: Flags


def declared_params(system: Any) -> dict[str, Any]:
    """A system's parameters, with those of its parts."""
    parts = [declared_params(part) for part in getattr(system, "syslist", ())]
    return {name: value for params in (*parts, system.params) for name, value in params.items()}


def read_bounds(system: Any, bounds: Any) -> tuple[Parameter, ...]:
    if not isinstance(bounds, Mapping) or not bounds:
        raise ValueError(f"bounds must be a dict such as {{'mass': (0.1, 5)}}, not {bounds!r}.")
    declared = declared_params(system)
    parameters = []
    first = 0
    for name, bound in bounds.items():
        if name not in declared:
            advice = (
                "Bounds on a state go in initial_state."
                if name in system.state_labels
                else "Check the spelling, or declare it in control.nlsys(..., params={...})."
            )
            raise ValueError(
                f"bounds names {name!r}, which is not a parameter of the system. Its parameters are "
                f"{list(declared)}. {advice}"
            )
        curve = bound if isinstance(bound, Curve) else None
        shape = np.shape(declared[name])
        if curve is not None and shape != (curve.knots,):
            raise ValueError(
                f"{name!r} is a curve with {curve.knots} knots, so the system's params[{name!r}] must be "
                f"{curve.knots} values, its first guess. It has shape {shape}."
            )
        low, high = _read_pair(bound if curve is None else curve.bounds, shape, f"bounds[{name!r}]")
        guess = np.clip((declared[name] - low) / (high - low), 0, 1) if curve else np.full(len(low), 0.5)
        parameters.append(Parameter(name, low, high, shape, slice(first, first + len(low)), guess, curve))
        first += len(low)
    return tuple(parameters)


def read_state_bounds(system: Any, initial_state: Any, x0: Any) -> Floats:
    """The low and the high bounds and the typical values (3, n), with NaN where none is given."""
    labels = system.state_labels
    limits = np.full((3, system.nstates), np.nan)
    if initial_state is not None and not isinstance(initial_state, Mapping):
        raise ValueError(f"initial_state must be a dict with keys from {labels}, not {initial_state!r}.")
    for name, bound in (initial_state or {}).items():
        if name not in labels:
            raise ValueError(f"initial_state names {name!r}, but the system's states are {labels}.")
        pair = (bound, bound) if np.isscalar(bound) else bound
        limits[[LOW, HIGH], labels.index(name)] = np.ravel(_read_pair(pair, (), f"initial_state[{name!r}]"))
    if x0 is not None:
        named = x0 if isinstance(x0, Mapping) else dict(enumerate(np.ravel(x0)))
        columns = [labels.index(name) if name in labels else name for name in named]
        whole = isinstance(x0, Mapping) or len(named) == len(labels)
        finite = all(isinstance(value, Real) and np.isfinite(float(value)) for value in named.values())
        if not (whole and finite and set(columns) <= set(range(len(labels)))):
            raise ValueError(
                f"x0 must give a number for each of the states {labels}, or for some by name, not {x0!r}."
            )
        limits[TYPICAL, columns] = list(named.values())
    return limits


def _read_pair(pair: Any, shape: tuple[int, ...], name: str) -> tuple[Floats, Floats]:
    wanted = f"{name} must be (low, high), both finite and with low first, not {pair!r}."
    try:
        low, high = (np.broadcast_to(np.asarray(end, dtype=float), shape).flatten() for end in pair)
    except (TypeError, ValueError):
        raise ValueError(wanted) from None
    if not np.isfinite([low, high]).all() or (low > high).any():
        raise ValueError(wanted)
    return low, high
