"""The limits that a user states for the outputs, or for the inputs in a loop."""

from typing import Any

import numpy as np

from .arrays import Floats, describe_column
from .channels import Channels
from .experiments import Experiments


def read_limits(given: Any, channels: Channels, data: Experiments, coverage: float) -> Floats | None:
    """`output_limits` as (2, outputs), with inf where there is none."""
    if given is None:
        return None
    limits = read_bounds(given, channels.n_outputs, "output_limits", "output")
    require_within(limits, channels, data, coverage)
    return limits


def read_bounds(given: Any, count: int, name: str, role: str) -> Floats:
    """The argument `name`, a pair (low, high), as (2, count). A limit that is not given is infinite."""
    try:
        sides = [np.broadcast_to(np.array(side, object), count) for side in given]
        pairs = zip(sides, (-np.inf, np.inf), strict=True)
        limits = np.array(
            [[none if value is None else float(value) for value in side] for side, none in pairs]
        )
    except (TypeError, ValueError):
        limits = np.full((2, count), np.nan)
    if not np.all(limits[0] < limits[1]):
        raise ValueError(
            f"{name} must be (low, high) with low below high, and each None, one number or one for "
            f"each of the {count} {role}(s), not {given!r}."
        )
    return limits


def require_within(limits: Floats, channels: Channels, data: Experiments, coverage: float) -> None:
    """Refuse data that no band within the limits can cover."""
    outside = np.sum((limits[0] > data.Y) | (limits[1] < data.Y), axis=0) / np.maximum(
        np.sum(~np.isnan(data.Y), axis=0), 1
    )
    for column in np.flatnonzero(outside > 1 - coverage)[:1]:
        values = data.Y[:, column]
        raise ValueError(
            f"{outside[column]:.1%} of y in {describe_column(int(column), channels.output_names)} lies "
            f"outside output_limits, so no band within them can hold {100 * coverage:g}%. It runs from "
            f"{np.nanmin(values):g} to {np.nanmax(values):g}: widen the limits, or clip y to them."
        )
