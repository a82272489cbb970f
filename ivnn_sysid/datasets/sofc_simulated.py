"""An identification experiment on the simulated fuel-cell stack."""

import numpy as np
from scipy.signal import lfilter
from sklearn.utils import check_random_state

from ..data import Record
from ..data.arrays import Floats, check_count
from ..plants import sofc

RATE = 10  # Hz, of the rig
STEPS_SHARE = 0.7  # of an experiment; controlled operation follows
SHORTEST, LONGEST = 100, 100_000  # s
LEAST_HYDROGEN, MOST_HYDROGEN = 6e-6, 12e-6  # kg/s
MOST_UTILISATION = 0.85  # the load is never allowed to starve the stack
HYDROGEN_PER_AMPERE = sofc.PARAMS["cells"] * sofc.HYDROGEN_MASS / (2 * sofc.FARADAY)
POWER_GAIN = 0.01  # A/s for each watt of error
# The ranges of nitrogen, air and the four temperatures.
SURROUNDINGS = ((3e-5, 5e-5), (5e-4, 7e-4), (785, 795), (805, 815), (740, 760), (740, 760))
INPUT_NOISE = (0.05, 5e-8, 3e-7, 4e-6, 0.5, 0.5, 0.5, 0.5)
VOLTAGE_NOISE = 0.3
RESISTANCE_WANDER = 0.02


def make_sofc(
    *,
    n_samples: int = 3600,
    max_current: float = 22.0,
    ageing: float = 0.0,
    random_state: int | np.random.RandomState | None = None,
) -> tuple[Record, Record]:
    """Two independent experiments on the simulated `plants.sofc_stack`, laid out like Rauh and Auer's.

    For the first 70% of each, the current and the hydrogen flow (6 to 12 mg/s) move in steps. Then a
    controller follows a power demand. The other six inputs wander near their set points, and the resistance
    wanders by up to 2%, unmeasured. Every signal is sampled at 10 Hz with bounded, uniform noise (±0.3 V on
    the voltage), and averaged to 1 Hz.

    Parameters
    ----------
    n_samples : int
        The seconds in each record, from 100 to 100,000.
    max_current : float
        The load's limit in A. The default passes the maximum power point, and 10 A stays well short of it.
    ageing : float
        The share by which the resistance grows, evenly, in the course of the test record.
    random_state : int, RandomState or None
        The same integer gives the same records.

    Returns
    -------
    train, test : Record
        With the inputs and units of `plants.sofc_stack`, and the output ``voltage``.

    Examples
    --------
    >>> train, test = make_sofc(n_samples=300, random_state=0)
    >>> train.X.shape, train.input_names[:2], train.dt
    ((300, 8), ('current', 'hydrogen'), 1.0)
    """
    if check_count(n_samples, "n_samples", SHORTEST) > LONGEST:
        raise ValueError(f"n_samples is past the limit of {LONGEST:,}.")
    if not 0 < max_current < np.inf:
        raise ValueError(f"max_current must be a positive number of amperes, not {max_current!r}.")
    if not 0 <= ageing < np.inf:
        raise ValueError(f"ageing must be a share of 0 or more, such as 0.2, not {ageing!r}.")
    rng = check_random_state(random_state)
    return _experiment(rng, n_samples, max_current, 0.0), _experiment(rng, n_samples, max_current, ageing)


def _experiment(rng: np.random.RandomState, seconds: int, max_current: float, ageing: float) -> Record:
    ticks = seconds * RATE
    hydrogen = _steps(rng, seconds, LEAST_HYDROGEN, MOST_HYDROGEN, hold=(30, 120))
    load = _steps(rng, seconds, 0, 1, hold=(15, 75))
    demand = _lagged(_steps(rng, seconds, 60, 200, hold=(40, 120)), 10)
    others = [_lagged(_steps(rng, seconds, low, high, hold=(30, 120)), 30) for low, high in SURROUNDINGS]
    wander = _lagged(_steps(rng, seconds, -RESISTANCE_WANDER, RESISTANCE_WANDER, hold=(10, 60)), 30)
    resistance = sofc.PARAMS["resistance"] * (1 + wander) * np.linspace(1, 1 + ageing, ticks)
    voltage_noise = rng.uniform(-VOLTAGE_NOISE, VOLTAGE_NOISE, ticks)

    controlled = np.arange(ticks) >= int(STEPS_SHARE * seconds) * RATE
    hydrogen[controlled] = np.interp(demand, [60, 200], [LEAST_HYDROGEN, 0.9 * MOST_HYDROGEN])[controlled]
    ceiling = np.minimum(max_current, MOST_UTILISATION * hydrogen / HYDROGEN_PER_AMPERE)
    U = np.column_stack([load * ceiling, hydrogen, *others])
    y = np.empty(ticks)

    params = dict(sofc.PARAMS)
    state = sofc.sofc_steady_state(U[0])[0].tolist()
    for tick in range(ticks):
        if controlled[tick]:
            last = U[tick - 1, 0]
            wanted = last + POWER_GAIN / RATE * (demand[tick] - last * y[tick - 1])
            # Past the maximum power point more current gives less power, and the integrator would run away.
            U[tick, 0] = min(max(wanted, 0.0), 0.7 * ceiling[tick])
        u = U[tick].tolist()
        params["resistance"] = float(resistance[tick])
        y[tick] = sofc.stack_voltage(state, u[0], params) + voltage_noise[tick]
        state = sofc.advance(state, u, params, 1 / RATE)

    U += rng.uniform(-1, 1, U.shape) * np.array(INPUT_NOISE)
    X = U.reshape(seconds, RATE, -1).mean(axis=1)
    y = y.reshape(seconds, RATE).mean(axis=1)
    return Record(X, y, dt=1.0, input_names=sofc.INPUTS, output_names=("voltage",))


def _steps(
    rng: np.random.RandomState, seconds: int, low: float, high: float, hold: tuple[int, int]
) -> Floats:
    """Levels at the rig's rate. Each eight in a row span the range, so that a short record does too."""
    rounds = seconds // (8 * hold[0]) + 1
    levels = np.concatenate([rng.permutation(8) + rng.uniform(size=8) for _ in range(rounds)]) / 8
    holds = rng.randint(hold[0], hold[1] + 1, size=len(levels))
    return np.repeat(low + (high - low) * levels, holds * RATE)[: seconds * RATE]


def _lagged(signal: Floats, lag: float) -> Floats:
    memory = np.exp(-1 / (RATE * lag))
    return signal[0] + lfilter([1 - memory], [1, -memory], signal - signal[0])
