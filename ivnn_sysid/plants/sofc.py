"""A simulated stack of solid oxide fuel cells. docs/fuel-cells.md gives the source of each value."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..data.arrays import Floats, as_floats, check_sample_time

if TYPE_CHECKING:
    from control import NonlinearIOSystem

Params = Mapping[str, float]
Values = Sequence[float]

FARADAY = 96485.0  # C/mol
GAS_CONSTANT = 8.314  # J/(mol·K)
KELVIN = 273.15
HYDROGEN_MASS, NITROGEN_MASS, AIR_MASS = 2.016e-3, 28.01e-3, 28.96e-3  # kg/mol
OXYGEN_IN_AIR = 0.21
THERMONEUTRAL = 1.29  # V; what a cell gives below this becomes heat
REFERENCE_TEMPERATURE = 800 + KELVIN
TRACE = 1e-9  # keeps the logarithms of a starved stack finite
MAX_STEP = 0.5  # s; the fastest lag is 2.9 s

INPUTS = ("current", "hydrogen", "nitrogen", "air", "T_inlet", "T_outlet", "T_anode", "T_cathode")
STATES = ("supply", "x_hydrogen", "x_water", "x_oxygen", "T_cell")
LAGS = ("supply_lag", "hydrogen_lag", "water_lag", "oxygen_lag", "thermal_lag")
PARAMS: Params = {
    "cells": 30.0,
    "area": 50.0,  # cm²
    "resistance": 0.9,  # Ω·cm² at 800 °C
    "resistance_energy": 80e3,  # J/mol
    "exchange_current": 0.2,  # A/cm² at 800 °C, of each electrode
    "exchange_energy": 120e3,  # J/mol
    "limiting_current": 5.0,  # A/cm² in pure hydrogen
    "humidity": 0.03,  # moles of water that come with a mole of hydrogen
    "self_heating": 0.02,  # K/W, of the cells over the sensors
    "gas_share": 0.05,  # of each inlet gas in the cells' temperature
    "supply_lag": 5.0,  # s, as are the other lags
    "hydrogen_lag": 26.1,
    "water_lag": 78.3,
    "oxygen_lag": 2.91,
    "thermal_lag": 60.0,
}


def sofc_stack(dt: float | None = None) -> "NonlinearIOSystem":
    """A simulated stack of 30 solid oxide cells, with the eight inputs of Rauh and Auer. It is not their rig.

    The output ``voltage`` is the Nernst voltage less activation, ohmic and concentration losses. It answers
    the current at once, and the gases and the temperature with lags. A starved stack gives 0 V.

    The inputs are ``current`` in A; the mass flows ``hydrogen``, ``nitrogen`` and ``air`` in kg/s; and in °C
    the stack's temperatures ``T_inlet`` and ``T_outlet`` and the gases' ``T_anode`` and ``T_cathode``. The
    states are the hydrogen flow that has arrived, three mole fractions and the cells' temperature. Start a
    simulation from `sofc_steady_state`, since a state of zeros is a cold and empty stack.

    Parameters
    ----------
    dt : float, optional
        A sample time in seconds, for a discrete system that holds its inputs. Continuous by default.

    Returns
    -------
    control.NonlinearIOSystem
        Raise ``resistance`` in its ``params`` to age it.

    Examples
    --------
    >>> inputs = [10, 9e-6, 4e-5, 6e-4, 790, 810, 750, 750]
    >>> state, _ = sofc_steady_state(inputs)
    >>> print(f"{sofc_stack().output(0, state, inputs)[0]:.0f} V")
    21 V
    """
    import control

    return control.nlsys(
        _rates if dt is None else partial(_next_state, check_sample_time(dt)),
        _output,
        inputs=list(INPUTS),
        outputs=["voltage"],
        states=list(STATES),
        params=dict(PARAMS),
        dt=dt or 0,
        name="sofc_stack",
    )


def sofc_steady_state(inputs: Any, params: Params | None = None) -> tuple[Floats, float]:
    """The state and the voltage at which `sofc_stack` rests under its eight `inputs`.

    `params` replaces some of the stack's parameters.

    Examples
    --------
    >>> state, voltage = sofc_steady_state([0, 9e-6, 4e-5, 6e-4, 790, 810, 750, 750])
    >>> print(f"{voltage / 30:.1f} V a cell")
    1.1 V a cell
    """
    values = as_floats(inputs, "inputs")
    if values.shape != (len(INPUTS),) or not np.isfinite(values).all():
        raise ValueError(f"inputs must be one finite number for each of {list(INPUTS)}.")
    if unknown := sorted(set(params or ()) - set(PARAMS)):
        raise ValueError(f"The stack has no parameter {unknown[0]!r}. It has {list(PARAMS)}.")
    u = values.tolist()
    params = {**PARAMS, **(params or {})}
    x = [u[1], 0.0, 0.0, 0.0, u[4]]
    for _ in range(30):  # only the self-heating feeds back, and weakly
        x = _targets(x, u, params)
    return np.array(x), stack_voltage(x, u[0], params)


def stack_voltage(x: Values, current: float, params: Params) -> float:
    hydrogen, water, oxygen = (max(fraction, TRACE) for fraction in x[1:4])
    kelvin = x[4] + KELVIN
    thermal = GAS_CONSTANT * kelvin / (2 * FARADAY)
    colder = (1 / kelvin - 1 / REFERENCE_TEMPERATURE) / GAS_CONSTANT
    density = current / params["area"]

    nernst = 1.253 - 2.4516e-4 * kelvin + thermal * math.log(hydrogen * math.sqrt(oxygen) / water)
    exchange = params["exchange_current"] * math.exp(-params["exchange_energy"] * colder)
    activation = 4 * thermal * math.asinh(density / (2 * exchange))  # both electrodes
    ohmic = density * params["resistance"] * math.exp(params["resistance_energy"] * colder)
    concentration = -thermal * math.log(max(1 - density / (params["limiting_current"] * hydrogen), TRACE))
    return params["cells"] * max(nernst - activation - ohmic - concentration, 0.0)


def _targets(x: Values, u: Values, params: Params) -> list[float]:
    """The value that each state lags behind. The gas in each channel is well stirred."""
    current, hydrogen, nitrogen, air, inlet, outlet, anode, cathode = u
    burnt = params["cells"] * current / (2 * FARADAY)  # mol/s, as are the other flows
    fuel, air = max(x[0], 0.0) / HYDROGEN_MASS, air / AIR_MASS
    anode_flow = max(fuel * (1 + params["humidity"]) + nitrogen / NITROGEN_MASS, TRACE)
    heat = current * (params["cells"] * THERMONEUTRAL - stack_voltage(x, current, params))
    solid = (inlet + outlet) / 2
    return [
        hydrogen,
        max(fuel - burnt, 0.0) / anode_flow,
        (fuel * params["humidity"] + min(burnt, fuel)) / anode_flow,
        max(OXYGEN_IN_AIR * air - burnt / 2, 0.0) / max(air - burnt / 2, TRACE),
        solid + params["gas_share"] * (anode + cathode - 2 * solid) + params["self_heating"] * heat,
    ]


def advance(x: Values, u: Values, params: Params, dt: float) -> Values:
    """Each lag is solved exactly over a short step, in which its target is held."""
    steps = math.ceil(dt / MAX_STEP)
    shares = [-math.expm1(-dt / steps / params[lag]) for lag in LAGS]
    for _ in range(steps):
        targets = _targets(x, u, params)
        x = [now + share * (target - now) for now, target, share in zip(x, targets, shares, strict=True)]
    return x


def _rates(t: float, x: Any, u: Any, params: Params) -> Floats:
    return (np.array(_targets(x, u, params)) - x) / [params[lag] for lag in LAGS]


def _next_state(dt: float, t: float, x: Any, u: Any, params: Params) -> Floats:
    return np.array(advance(x, u, params, dt))


def _output(t: float, x: Any, u: Any, params: Params) -> Floats:
    return np.array([stack_voltage(x, u[0], params)])
