"""Two water tanks, one draining into the other."""

import math
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ..data.arrays import Floats, check_sample_time
from ..systems.control_stepping import runge_kutta_step

if TYPE_CHECKING:
    from control import NonlinearIOSystem

Params = Mapping[str, float]

GRAVITY = 981.0  # cm/s²
MAX_STEP = 2.0  # s; the time constants are 25 to 75 s at levels of 2 to 20 cm


def two_tanks(dt: float | None = None) -> "NonlinearIOSystem":
    """A simulated plant: a pump fills the upper tank, which drains into the lower one.

    Each tank drains by Torricelli's law, so the gain and the time constants grow with the level. The input
    ``pump`` is in volts, and a negative voltage moves no water. The states ``upper`` and ``lower`` are levels
    in cm, and the output ``level`` is the lower one. Time is in seconds. There is no noise and no overflow.

    Parameters
    ----------
    dt : float, optional
        A sample time, for a discrete system that holds its input between samples. Continuous by default.

    Returns
    -------
    control.NonlinearIOSystem
        Its ``params`` are ``tank_area`` and ``outlet_area`` in cm², and ``pump_gain`` in cm³/s per volt.

    Examples
    --------
    >>> import control
    >>> response = control.input_output_response(two_tanks(dt=4.0), np.arange(0, 2000, 4.0), 3.0)
    >>> print(f"{response.outputs[-1]:.2f} cm")
    8.78 cm
    """
    import control

    return control.nlsys(
        _rates if dt is None else partial(_next_levels, check_sample_time(dt)),
        _lower_level,
        inputs=["pump"],
        outputs=["level"],
        states=["upper", "lower"],
        params={"tank_area": 30.0, "outlet_area": 0.08, "pump_gain": 3.5},
        dt=dt or 0,
        name="two_tanks",
    )


def _rates(t: float, x: Floats, u: Floats, params: Params) -> Floats:
    outflow = params["outlet_area"] * np.sqrt(2 * GRAVITY * np.maximum(x, 0))
    inflow = np.array([params["pump_gain"] * np.maximum(u[0], 0), outflow[0]])
    return (inflow - outflow) / params["tank_area"]


def _next_levels(dt: float, t: float, x: Floats, u: Floats, params: Params) -> Floats:
    """Runge–Kutta with fixed steps, which keeps the map smooth for linearisers and optimisers."""
    steps = math.ceil(dt / MAX_STEP)
    for _ in range(steps):
        x = np.maximum(runge_kutta_step(lambda levels: _rates(t, levels, u, params), x, dt / steps), 0)
    return x


def _lower_level(t: float, x: Floats, u: Floats, params: Params) -> Floats:
    return x[1:]
