"""The limits that a user states for the outputs."""

from typing import Any

import numpy as np

from .arrays import Floats, describe_column
from .channels import Channels
from .experiments import Experiments


def read_limits(given: Any, channels: Channels, data: Experiments, coverage: float) -> Floats | None:
    """`output_limits` as (2, outputs), with inf where there is none."""
    if given is None:
        return None
    p = channels.n_outputs
    try:
        limits = np.array(
            [
                [
                    none if value is None else float(value)
                    for value in np.broadcast_to(np.array(side, object), p)
                ]
                for side, none in zip(given, (-np.inf, np.inf), strict=True)
            ]
        )
    except (TypeError, ValueError):
        limits = np.full((2, p), np.nan)
    if not np.all(limits[0] < limits[1]):
        raise ValueError(
            "output_limits must be (low, high) with low below high, and each None, one number or one for "
            f"each of the {p} output(s), not {given!r}."
        )
    require_within(limits, channels, data, coverage)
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
