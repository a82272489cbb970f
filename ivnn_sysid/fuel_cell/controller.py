"""Predictive control of power at the least hydrogen flow, below the safe current."""

from collections import deque
from typing import Any

import numpy as np

from ..band import Band
from ..data.arrays import Floats, as_floats, check_count
from ..predictor import IntervalPredictor
from .columns import find_input
from .maximum import MaxPowerPoint, Sweep

FLOWS_TRIED = 13
REFINEMENTS = 2  # of the planned currents; each step starts from the last plan
MOVED = 0.1  # of an input's trained range, after which the safe currents are found again
MAX_HORIZON = 10_000


class PowerController:
    """Tracks a power demand with the least hydrogen, under a rate limit and below the safe current.

    At each sample it takes the least trained flow at which the band's lower edge meets the coming demand,
    both at rest and in a forecast from the latest measurements. It then plans the currents whose forecast
    power is the demand, and applies the first. A demand that is too high gets the safe current.

    Parameters
    ----------
    model : IntervalPredictor
        Fitted, with the voltage as its only output.
    u_init, y_init : array-like
        The recent inputs and voltages, as for `IntervalPredictor.stream`.
    rate_limit : float
        The most that the current may change in one sample. Only a current above the safe one falls faster.
    horizon : int
        The samples to look ahead. A raised flow is not relied on until it has lasted this long, so make it
        no shorter than the gas takes to arrive.
    current, hydrogen : str or int
        The names or columns of the two inputs that are set. The others are taken to stay as last measured.
    min_voltage : float, optional
        As in `max_power_point`.

    Attributes
    ----------
    safe_current : float
        The limit that the last `plan` kept to.

    Examples
    --------
    >>> from ivnn_sysid import datasets
    >>> train, _ = datasets.make_sofc(n_samples=600, random_state=0)
    >>> model = IntervalPredictor(random_state=0).fit(train)
    >>> controller = PowerController(model, train.X[-50:], train.y[-50:], rate_limit=0.2)
    >>> current, hydrogen = controller.plan(1000.0)
    >>> current <= controller.safe_current
    True
    """

    def __init__(
        self,
        model: IntervalPredictor,
        u_init: Any,
        y_init: Any,
        *,
        rate_limit: float,
        horizon: int = 30,
        current: str | int = "current",
        hydrogen: str | int = "hydrogen",
        min_voltage: float | None = None,
    ) -> None:
        if not isinstance(model, IntervalPredictor):
            raise TypeError(f"model must be an IntervalPredictor, not {type(model).__name__}.")
        if not rate_limit > 0:
            raise ValueError(f"rate_limit must be above zero, not {rate_limit!r}.")
        if check_count(horizon, "horizon", 1) > MAX_HORIZON:
            raise ValueError(f"horizon is past the limit of {MAX_HORIZON:,} samples.")
        self._sweep = sweep = Sweep.of(model, current, hydrogen, min_voltage)
        self._load = sweep.current
        self._fuel = find_input(hydrogen, "hydrogen", sweep.names, model.n_features_in_)
        U = model.channels_.inputs(u_init, "u_init")
        if not len(U):
            raise ValueError("u_init needs at least one row, to show where the stack is.")
        self._stream = model.stream(u_init, y_init)
        self._rate_limit, self._horizon = rate_limit, horizon
        flows = sweep.trained[:, self._fuel]
        self._flows = np.linspace(flows[flows > 0].min(), flows.max(), FLOWS_TRIED)
        self._inputs = U[-1].copy()
        self._currents = np.full(horizon, U[-1, self._load])
        self._last_current = float(U[-1, self._load])
        self._recent_levels = deque((self._level_of(u) for u in U[-horizon:]), maxlen=horizon)
        self._planned: tuple[float, int] | None = None
        self._peaks: dict[int, MaxPowerPoint] = {}
        self._peaks_at = self._inputs
        self.safe_current = self._peak(min(self._recent_levels)).safe_current

    def plan(self, demand: Any) -> tuple[float, float]:
        """The current and the hydrogen flow to apply at this sample.

        `demand` is the power wanted from this sample on: one number, or a preview whose last value is held.
        """
        wanted = as_floats(np.atleast_1d(demand)[: self._horizon], "demand")
        if wanted.ndim != 1 or not len(wanted) or not np.all((wanted >= 0) & (wanted < np.inf)):
            raise ValueError("demand must be a finite power of 0 or more, or a 1-D array of them.")
        wanted = np.pad(wanted, (0, self._horizon - len(wanted)), mode="edge")
        level = self._least_flow(wanted.max())
        self.safe_current = min(self._peak(recent).safe_current for recent in {level, *self._recent_levels})
        for _ in range(REFINEMENTS):
            # Below the maximum power point, this iteration contracts.
            volts = self._forecast(self._currents, level).center.ravel()
            self._currents = self._limited(wanted / np.maximum(volts, 1e-9), self.safe_current)
        self._planned = float(self._currents[0]), level
        return self._planned[0], float(self._flows[level])

    def observe(self, u: Any, y: Any) -> Band:
        """Take in this sample's measured inputs and voltage (NaN if missing), and return its voltage band."""
        inputs = self._sweep.read_point(u)
        measured_level = self._level_of(inputs)
        band = self._stream.step(inputs, y)
        # Set points rather than their noisy measurements, where there are any.
        self._last_current, level = self._planned or (inputs[self._load], measured_level)
        if measured_level < level - 1:  # the supply has fallen short of the plan
            level = measured_level
        self._recent_levels.append(level)
        self._inputs, self._planned = inputs, None
        self._currents = np.r_[self._currents[1:], self._currents[-1]]
        moved = np.abs(inputs - self._peaks_at) > MOVED * np.ptp(self._sweep.trained, axis=0)
        if np.delete(moved, [self._load, self._fuel]).any():
            self._peaks, self._peaks_at = {}, inputs
        return band

    def _least_flow(self, demand: float) -> int:
        reachable = [
            level
            for level in range(FLOWS_TRIED)
            if self._peak(level).safe_current >= self._last_current - self._rate_limit
        ]
        for level in reachable:
            peak = self._peak(level)
            if peak.safe_power >= demand:
                volts = self._forecast(np.full(self._horizon, peak.safe_current), level).lower.ravel()[-1]
                if volts * peak.safe_current >= demand:
                    return level
        return max(reachable or range(FLOWS_TRIED), key=lambda level: self._peak(level).safe_power)

    def _level_of(self, u: Floats) -> int:
        if u[self._fuel] < self._flows[0] - 0.1 * np.ptp(self._flows):
            raise ValueError(
                f"The hydrogen flow is {u[self._fuel]:g}, below any in the training data, so no current is "
                "known to be safe."
            )
        return max(int(np.searchsorted(self._flows, u[self._fuel], side="right")) - 1, 0)

    def _peak(self, level: int) -> MaxPowerPoint:
        if level not in self._peaks:
            u = self._peaks_at.copy()
            u[self._fuel] = self._flows[level]
            self._peaks[level] = self._sweep.peak(u)
        return self._peaks[level]

    def _forecast(self, currents: Floats, level: int) -> Band:
        U = np.tile(self._inputs, (self._horizon, 1))
        U[:, self._load] = currents
        U[:, self._fuel] = self._flows[level]
        return self._stream.forecast(U)

    def _limited(self, wanted: Floats, limit: float) -> Floats:
        currents, now = [], self._last_current
        for target in wanted:
            now = min(max(target, now - self._rate_limit), now + self._rate_limit, limit)
            currents.append(now)
        return np.array(currents)
