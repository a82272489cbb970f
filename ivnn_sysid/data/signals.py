"""Users' samples and operating points, as checked rows; and the signals' names."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import Floats, Ints, Names
from .channels import Channels
from .far_values import quiet_limits
from .record import Record, allows_far, counted
from .units import split_unit


@dataclass(frozen=True)
class Signals:
    """Some inputs or outputs. A unit that is unknown is empty."""

    names: Names
    units: Names

    @classmethod
    def all_of(cls, channels: Channels) -> tuple["Signals", "Signals"]:
        """The outputs and the inputs."""
        outputs, inputs = (
            cls(names, units or ("",) * len(names))
            for names, units in (
                (channels.output_labels, channels.output_units),
                (channels.input_labels, channels.input_units),
            )
        )
        return outputs, inputs

    @classmethod
    def of(cls, channels: Channels) -> tuple["Signals", "Signals"]:
        """The outputs, and the inputs that moved."""
        outputs, inputs = cls.all_of(channels)
        return outputs, inputs[channels.moving]

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, kept: Ints) -> "Signals":
        return Signals(tuple(self.names[k] for k in kept), tuple(self.units[k] for k in kept))

    @property
    def labels(self) -> Names:
        """Each name with its unit, unless it holds that already."""
        pairs = zip(self.names, self.units, strict=True)
        return tuple(f"{name} ({unit})" if unit and not split_unit(name)[1] else name for name, unit in pairs)

    def valued(self, values: Floats) -> str:
        rows = zip(self.names, values, self.units, strict=True)
        return ", ".join(f"{name} = {value:.4g} {unit}".rstrip() for name, value, unit in rows)


def by_name(given: Any, names: Names, what: str) -> dict[int, float]:
    """A mapping from some of the `names` to numbers, by column."""
    if not hasattr(given, "items"):
        raise TypeError(f"{what} must map names to values, such as {{{names[-1]!r}: 0.0}}.")
    for name in given.keys():  # noqa: SIM118, a Series iterates over values
        if name not in names:
            raise ValueError(f"{what} names {name!r}, but the model has {list(names)}.")
    return {names.index(name): value for name, value in given.items()}


def read_point(channels: Channels, u0: Any, y0: Any, name: str = "u0") -> tuple[Floats, Floats | None]:
    """One value for each input and output. An input that never moved may be left out.

    Errors call `u0` by this `name`.
    """
    if not channels.n_inputs:
        raise ValueError("A series with no input has no plant to linearise.")
    u = channels.inputs(_row(u0, channels.input_labels, channels.resting, name), name)[0]
    if y0 is None:
        return u, None
    y = channels.outputs(_row(y0, channels.output_labels, np.full(channels.n_outputs, np.nan), "y0"), "y0")[0]
    if np.isnan(y).any():
        raise ValueError("y0 has NaN. Give every output of the operating point.")
    return u, y


def _row(given: Any, names: Names, defaults: Floats, what: str) -> Any:
    row = defaults.astype(object)
    needed = np.flatnonzero(np.isnan(defaults))
    if isinstance(given, Mapping) or any(isinstance(label, str) for label in getattr(given, "keys", tuple)()):
        values = by_name(given, names, what)
        for column in needed:
            if column not in values:
                raise ValueError(f"{what} has no value for {names[column]!r}.")
        row[list(values)] = list(values.values())
    elif np.size(given) in (len(names), len(needed)):
        row[needed if np.size(given) < len(names) else slice(None)] = np.ravel(given)
    else:
        raise ValueError(
            f"{what} has {counted(np.size(given), 'value')}, but needs one for each of {list(names)}."
        )
    return row[None]


class SampleReader:
    """For a live loop, where the usual sample must be read quickly."""

    def __init__(self, channels: Channels) -> None:
        self._channels = channels
        self._input_limits = quiet_limits(channels.seen_inputs, channels.n_inputs).T.tolist()
        self._output_limits = quiet_limits(channels.seen_outputs, channels.n_outputs).T.tolist()

    def rows(self, u: Any, y: Any) -> tuple[Floats, Floats]:
        channels = self._channels
        U = _plain_sample(u, self._input_limits)
        Y = _plain_sample(y, self._output_limits)
        if Y is None and y is not None:
            Y = channels.outputs(y, allow_far=allows_far(u))
        if U is None:
            U = channels.inputs(as_rows(u, channels.n_inputs), "u", 1 if Y is None else len(Y))
        elif len(channels.moving) < channels.n_inputs:
            channels.refuse_moved(U, "u")
        if Y is None:
            Y = np.full((len(U), channels.n_outputs), np.nan)
        if len(Y) != len(U) or not len(U):
            raise ValueError(
                f"u has {len(U)} rows and y has {len(Y)}. Give one or more, and as many of each."
            )
        return U, Y


def _plain_sample(values: Any, limits: list[list[float]]) -> Floats | None:
    """One ordinary row, for what a loop nearly always passes; None for all that needs the full checks."""
    count = len(limits)
    if isinstance(values, float):
        return np.array([[values]]) if count == 1 and limits[0][0] < values < limits[0][1] else None
    if type(values) is np.ndarray and values.shape == (count,) and values.dtype == np.float64:
        ordinary = all(low < value < high for value, (low, high) in zip(values.tolist(), limits, strict=True))
        return values.reshape(1, count).copy() if ordinary else None
    return None


def as_rows(u: Any, count: int) -> Any:
    """With several inputs, a 1-D array or a Series is one sample."""
    if u is None or isinstance(u, Record) or np.ndim(u) == 2 or (np.ndim(u) == 1 and count == 1):
        return u
    return u.to_frame().T if hasattr(u, "to_frame") else np.reshape(u, (1, -1))
