"""The currents at which a band allows the power to be greatest."""

import math
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ..band import Band
from ..data import Record
from ..data.arrays import Floats, Names, names_of
from ..estimators.interval_regressor import IntervalNetworkRegressor
from ..online import as_band
from ..predictor import IntervalPredictor
from .bounds import power_band
from .columns import find_input, require_one_output

CURRENTS_TRIED = 80


@dataclass(frozen=True, eq=False, repr=False)
class MaxPowerPoint:
    """The result of `max_power_point`.

    Attributes
    ----------
    lower, upper : float
        The range of currents that the band allows to be the maximum.
    safe_current : float
        `lower`, or less where `min_voltage` asks for that.
    safe_power : float
        The band's lower edge on power at the safe current.
    reached : bool
        Whether the band shows the power falling again. If not, `upper` is only the largest trained current.
    extrapolated : bool
        Whether the band at the safe current lies outside the training data.
    currents, power : ndarray, Band
        The currents tried, and the band on the steady power at each.
    """

    lower: float
    upper: float
    safe_current: float
    safe_power: float
    reached: bool
    extrapolated: bool
    currents: Floats
    power: Band

    @classmethod
    def of(cls, currents: Floats, voltage: Band, min_voltage: float | None = None) -> "MaxPowerPoint":
        """From the band on the steady voltage at rising `currents`."""
        power = power_band(voltage, currents)
        least, most = power.lower.ravel(), power.upper.ravel()
        possible = np.flatnonzero(most >= least.max())
        # The peak may lie between two of the currents tried.
        first = max(possible[0] - 1, 0)
        last = min(possible[-1] + 1, len(currents) - 1)
        safe = first if min_voltage is None else min(first, _last_above(currents, voltage, min_voltage))
        return cls(
            lower=float(currents[first]),
            upper=float(currents[last]),
            safe_current=float(currents[safe]),
            safe_power=float(least[safe]),
            reached=bool(possible[-1] < len(currents) - 1),
            extrapolated=bool(power.extrapolated[safe]),
            currents=currents,
            power=power,
        )

    def __repr__(self) -> str:
        text = f"Safe current {self.safe_current:.4g}, for a power of at least {self.safe_power:.4g}. "
        if self.safe_current < self.lower:
            text += "The least voltage sets that limit. "
        if self.reached:
            text += f"The maximum lies between {self.lower:.4g} and {self.upper:.4g}."
        else:
            text += (
                "The data never reach a clear maximum, so it may lie past the largest trained "
                f"current, {self.upper:.4g}."
            )
        return text + (" This operating point is outside the training data." if self.extrapolated else "")


def _last_above(currents: Floats, voltage: Band, min_voltage: float) -> int:
    """The end of the first stretch of currents at which the band stays above `min_voltage`.

    Lower currents may fail only because the band is wide there: a stack's voltage falls with its current.
    """
    above = voltage.lower.ravel() >= min_voltage
    if not above.any():
        raise ValueError(
            f"No current from {currents[0]:.4g} to {currents[-1]:.4g} is known to keep min_voltage="
            f"{min_voltage:g}: the band's lower edge is {voltage.lower.max():.4g} at best."
        )
    first = int(np.argmax(above))
    return first + int(np.logical_and.accumulate(above[first:]).sum()) - 1


def max_power_point(
    model: IntervalPredictor | IntervalNetworkRegressor,
    operating_point: Any,
    *,
    current: str | int = "current",
    hydrogen: str | int | None = None,
    min_voltage: float | None = None,
    coverage: float | None = None,
) -> MaxPowerPoint:
    """The range of currents that the band allows to give the most steady power. Its lower end is safe.

    A current is ruled out if its upper bound on power is below the lower bound at another. So if the band
    holds the true curve, and that has one peak, the peak is at or above the safe current. Only trained
    currents are tried. If the power is not seen to fall within them, it warns and stops at the largest.

    Parameters
    ----------
    model : IntervalPredictor or IntervalNetworkRegressor
        Fitted, with the voltage as its only output.
    operating_point : array-like, Series or dict
        One value for each input. That of the current is not used, and a dict may leave it out.
    current : str or int
        The name or the column of the current among the inputs.
    hydrogen : str or int, optional
        Likewise for the fuel flow; by default the input named "hydrogen", if any. The search then also stops
        at the most current per unit of flow in training, past which the stack may starve.
    min_voltage : float, optional
        The least voltage that the stack may run at. The safe current keeps the band's lower edge above it.
    coverage : float, optional
        Another rate than the model's. A higher one gives a lower, safer limit.

    Examples
    --------
    >>> from ivnn_sysid import IntervalNetworkRegressor
    >>> amperes = np.random.default_rng(0).uniform(0, 16, (200, 1))
    >>> volts = 20 - amperes[:, 0] + np.random.default_rng(1).normal(0, 0.05, 200)  # most power at 10 A
    >>> model = IntervalNetworkRegressor(hidden=2, random_state=0).fit(amperes, volts)
    >>> peak = max_power_point(model, [0], current=0)
    >>> 8 < peak.safe_current < 10 < peak.upper < 12
    True
    """
    sweep = Sweep.of(model, current, hydrogen, min_voltage)
    peak = sweep.peak(sweep.read_point(operating_point), coverage)
    if peak.extrapolated or not (peak.reached or peak.safe_current < peak.lower):
        warnings.warn(str(peak), stacklevel=2)
    return peak


@dataclass(frozen=True)
class Sweep:
    """A model's steady power over the trained currents."""

    model: IntervalPredictor | IntervalNetworkRegressor
    trained: Floats
    names: Names | None
    current: int
    hydrogen: int | None
    min_voltage: float | None

    @classmethod
    def of(cls, model: Any, current: str | int, hydrogen: str | int | None, min_voltage: Any) -> "Sweep":
        if min_voltage is not None and not math.isfinite(min_voltage):
            raise ValueError(f"min_voltage must be a finite number, not {min_voltage!r}.")
        if not isinstance(model, IntervalPredictor | IntervalNetworkRegressor):
            raise TypeError(
                f"model must be an IntervalPredictor or IntervalNetworkRegressor, not {type(model).__name__}."
            )
        check_is_fitted(model)
        names = tuple(model.feature_names_in_) if hasattr(model, "feature_names_in_") else None
        if isinstance(model, IntervalPredictor):
            require_one_output(model.channels_.n_outputs)
            trained = model.band_model_.data.U
        else:
            require_one_output(model.model_.samples.Y.shape[1])
            trained = model.model_.samples.Q + model.input_offset_
        count = trained.shape[1]
        if hydrogen is None and "hydrogen" in (names or ()):
            hydrogen = "hydrogen"
        load = find_input(current, "current", names, count)
        fuel = None if hydrogen is None else find_input(hydrogen, "hydrogen", names, count)
        if load == fuel:
            raise ValueError("current and hydrogen must be different inputs.")
        return cls(model, trained, names, load, fuel, min_voltage)

    def read_point(self, point: Any) -> Floats:
        count = self.trained.shape[1]
        if hasattr(point, "keys") and np.ndim(point) < 2:
            if self.names is None:
                raise ValueError("The model's inputs have no names: give the operating point as an array.")
            given = {self.names[self.current]: 0.0, **point}
            if set(given) != set(self.names):
                raise ValueError(f"The operating point has {list(given)}, but needs {list(self.names)}.")
            point = [given[name] for name in self.names]
        elif self.names and names_of(point) not in (None, self.names):
            raise ValueError(f"The operating point needs the columns {list(self.names)}, in that order.")
        u = np.array(point, dtype=float).ravel()
        if len(u) != count or not np.isfinite(np.delete(u, self.current)).all():
            raise ValueError(f"The operating point must be one finite value for each of the {count} inputs.")
        return u

    def peak(self, u: Floats, coverage: float | None = None) -> MaxPowerPoint:
        U = np.tile(u, (CURRENTS_TRIED, 1))
        U[:, self.current] = currents = np.linspace(*self._trained_currents(u), CURRENTS_TRIED)
        return MaxPowerPoint.of(currents, self._steady_voltage(U, coverage), self.min_voltage)

    def _trained_currents(self, u: Floats) -> tuple[float, float]:
        currents = self.trained[:, self.current]
        least = max(currents.min(), 0.0)
        most = currents.max()
        if most <= least:
            raise ValueError("The current must be positive and move in training, to show a maximum.")
        if self.hydrogen is not None:
            flows = self.trained[:, self.hydrogen]
            # A row with next to no flow, as in a purge, would allow any current.
            fed = flows > 0.05 * np.abs(flows).max()
            most = min(most, u[self.hydrogen] * np.max(currents[fed] / flows[fed], initial=0.0))
            if most <= least:
                raise ValueError(
                    f"A hydrogen flow of {u[self.hydrogen]:g} feeds none of the trained currents. "
                    f"The trained flows are {flows.min():g} to {flows.max():g}."
                )
        return least, most

    def _steady_voltage(self, U: Floats, coverage: float | None) -> Band:
        if isinstance(self.model, IntervalNetworkRegressor):
            return self.model.predict_interval(Record(U, None, input_names=self.names), coverage=coverage)
        if not self.model.forecaster_.stability.settles:
            raise ValueError(
                "The model does not settle within the training experiments, so it has no steady power. "
                "Fit on longer experiments, or use an IntervalNetworkRegressor."
            )
        rate = self.model._rate(coverage)
        edges = self.model.band_model_.at_rest(U, rate)
        return as_band(edges, np.zeros(len(U), dtype=bool), rate, replace(self.model.channels_, dt=None))
