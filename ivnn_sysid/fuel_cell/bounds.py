"""From a band on voltage to bands on power and efficiency, rounded outward."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..band import Band
from ..data.arrays import as_floats
from ..interval import Interval
from .columns import require_one_output

LOWER_HEATING_VALUE = 120e6  # J/kg, of hydrogen


def power_band(voltage: Band, current: Any) -> Band:
    """The band on electric power: the band on voltage times the current.

    It holds the measured power wherever `voltage` holds the measured voltage.

    Parameters
    ----------
    voltage : Band
        From either estimator or a stream, with one output.
    current : float, array-like or Interval
        One value, or one for each row. An `Interval` allows for the sensor's tolerance.

    Examples
    --------
    >>> volts, no = np.array([20.0]), np.array([False])
    >>> power = power_band(Band(volts, volts - 1, volts + 1, no, no, 0.95), 10)
    >>> power.lower, power.upper
    (array([190.]), array([210.]))
    """
    amperes = _for_each_row(current, "current", voltage)
    return with_bounds(voltage, voltage.center * amperes.mid, _edges(voltage) * amperes, "power")


def efficiency_band(power: Band, hydrogen: Any, *, heating_value: float = LOWER_HEATING_VALUE) -> Band:
    """The band on efficiency: power over the hydrogen's mass flow times its lower heating value.

    Parameters
    ----------
    power : Band
        In watts, from `power_band` or a `PowerPredictor`.
    hydrogen : float, array-like or Interval
        The mass flow in kg/s, above zero: one value, or one for each row.
    heating_value : float
        In J/kg. For a flow in other units, give the joules in that unit of fuel.

    Examples
    --------
    >>> watts, no = np.array([600.0]), np.array([False])
    >>> efficiency = efficiency_band(Band(watts, watts - 60, watts + 60, no, no, 0.95), 1e-5)
    >>> efficiency.lower, efficiency.upper
    (array([0.45]), array([0.55]))
    """
    flow = _for_each_row(hydrogen, "hydrogen", power)
    if tuple(power.output_names or ()) == ("voltage",):
        raise ValueError("This band is on voltage. Pass power_band(band, current) instead.")
    if not 0 < heating_value < np.inf:
        raise ValueError(f"heating_value must be a positive number, not {heating_value!r}.")
    if (flow.lower <= 0).any():
        row = np.argmax(flow.lower <= 0)
        raise ValueError(f"hydrogen is not above zero at row {row}, so there is no efficiency there.")
    fuel = flow * heating_value
    return with_bounds(power, power.center / fuel.mid, _edges(power) / fuel, "efficiency")


def with_bounds(band: Band, center: Any, bounds: Interval, name: str) -> Band:
    """A band for the same rows. A warm-up row with no measurement stays NaN."""
    lower, upper = (np.where(np.isnan(band.center), np.nan, edge) for edge in (bounds.lower, bounds.upper))
    return replace(band, center=center, lower=lower, upper=upper, output_names=(name,))


def _edges(band: Band) -> Interval:
    unknown = np.isnan(band.center)
    return Interval(np.where(unknown, 0.0, band.lower), np.where(unknown, 0.0, band.upper))


def _for_each_row(values: Any, name: str, band: Band) -> Interval:
    if not isinstance(band, Band):
        raise TypeError(f"The first argument must be a Band, not {type(band).__name__}.")
    require_one_output(1 if band.center.ndim == 1 else band.center.shape[1])
    ends = (values.lower, values.upper) if isinstance(values, Interval) else (values, values)
    lower, upper = (as_floats(end if np.ndim(end) else [end] * len(band), name) for end in ends)
    if lower.shape not in ((len(band),), (len(band), 1)):
        raise ValueError(
            f"{name} has shape {lower.shape}. Give one value, or one for each of {len(band)} rows."
        )
    finite = np.isfinite(lower) & np.isfinite(upper)
    if not finite.all():
        raise ValueError(f"{name} is NaN or infinite at row {np.argmin(finite)}.")
    return Interval(lower, upper).reshape(band.center.shape)
