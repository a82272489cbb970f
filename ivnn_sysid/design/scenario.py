"""What a user asks of `closed_loop`, checked: set points, loads, limits, and the inputs that stay."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.arrays import Floats, Ints, Names, refuse_where
from ..data.channels import Channels
from ..data.limits import read_bounds
from ..data.signals import Signals, by_name
from .controller import positions_of
from .tuning.result import Tuning


@dataclass(frozen=True)
class Scenario:
    """The controller sets the inputs `driven`, within `limits` (2, driven). The others stay as they are
    `held`.

    `R` (time, outputs) are the set points, and `loads` (time, inputs) are added to all inputs.
    """

    R: Floats
    loads: Floats
    held: Floats
    driven: Ints
    limits: Floats

    @classmethod
    def of(
        cls,
        channels: Channels,
        usual: Floats,
        controller: Any,
        r: Any,
        hold: Any,
        load: Any,
        input_limits: Any,
    ) -> "Scenario":
        """An input that a `Tuning` does not set stays as `usual`, unless it is held elsewhere."""
        R = _read_set_points(channels, r)
        held, driven = _read_held(channels, hold, usual)
        outputs, inputs = Signals.all_of(channels)
        if isinstance(controller, Tuning):
            driven = driven[np.sort(positions_of(controller, outputs, inputs[driven])[1])]
        limits = _read_input_limits(input_limits, inputs[driven].names)
        return cls(R, _read_loads(channels, load, len(R), driven), held, driven, limits)


def _read_set_points(channels: Channels, r: Any) -> Floats:
    if not channels.n_inputs:
        raise ValueError("A series with no input cannot be controlled.")
    if not np.ndim(r) or not len(r):
        raise ValueError("r must have one row for each sample, such as np.full(500, 2.0).")
    R = channels.outputs(r, "r")
    refuse_where(np.isnan(R), "r has NaN", channels.output_names, "Every set point must be known.")
    return R


def _read_held(channels: Channels, hold: Any, usual: Floats) -> tuple[Floats, Ints]:
    """The `usual` inputs with those that are held, and the columns of the others."""
    held = {} if hold is None else by_name(hold, channels.input_labels, "hold")
    row = usual.astype(object)
    row[list(held)] = list(held.values())
    driven = np.setdiff1d(channels.moving, list(held)).astype(np.int64)
    if not len(driven):
        raise ValueError("hold leaves no input for the controller.")
    return channels.inputs(row[None], "hold")[0], driven


def _read_input_limits(given: Any, names: Names) -> Floats:
    if given is None or isinstance(given, Mapping):
        limits = read_bounds((None, None), len(names), "input_limits", "input")
        for column, pair in by_name(given or {}, names, "input_limits").items():
            limits[:, [column]] = read_bounds(pair, 1, "input_limits", "input")
        return limits
    return read_bounds(given, len(names), "input_limits", "input")


def _read_loads(channels: Channels, given: Any, rows: int, driven: Ints) -> Floats:
    loads = np.zeros((rows, channels.n_inputs))
    if given is None:
        return loads
    named = (
        by_name(given, channels.input_labels, "load")
        if hasattr(given, "columns") or isinstance(given, Mapping)
        else None
    )
    try:
        if named is not None:
            for column, values in named.items():
                loads[:, column] = values
        else:
            table = np.array(given, dtype=float).reshape(rows if np.ndim(given) else 1, -1)
            by_width = {len(own): own for own in (np.arange(channels.n_inputs), channels.moving, driven)}
            loads[:, by_width[table.shape[1]]] = table
        if np.ndim(given) and named is None and len(given) != rows:
            loads[:] = np.nan
    except (TypeError, ValueError, KeyError):
        loads[:] = np.nan
    if not np.isfinite(loads).all():
        raise ValueError(
            f"load must have a finite row for each of the {rows:,} rows of r, with a column for each input "
            "that the controller sets, or for each input. A mapping gives columns by name."
        )
    channels.refuse_moved(np.nan_to_num(channels.resting) + loads, "load")
    return loads
