"""A tuning as people type it into a controller."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...data.arrays import Floats
from ...data.signals import Signals
from ...data.units import split_unit
from .pid import PID

FORMS = ("standard", "parallel", "series")
SECONDS_IN = {"ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0}
MEANINGS = {
    "Kc": "gain",
    "PB": "proportional band, 100 / Kc",
    "Ti": "integral time, for each repeat",
    "Td": "derivative time",
    "Kp": "proportional gain",
    "Ki": "integral gain",
    "Kd": "derivative gain",
    "Tf": "time constant of the derivative's filter",
    "N": "the same filter, as Td / Tf",
}


@dataclass(frozen=True)
class LoopSettings:
    """`values` maps each symbol of the `equation` to its number and its unit."""

    output: str
    input: str
    action: str
    equation: str
    values: dict[str, tuple[float, str]]

    @property
    def explanation(self) -> str:
        output, input_ = (split_unit(name)[0] or name for name in (self.output, self.input))
        if self.action == "reverse":
            return f"Reverse action: {input_} falls as {output} rises, so e = set point − {output}."
        return f"Direct action: {input_} rises as {output} rises, so e = {output} − set point."

    def rows(self) -> list[tuple[str, str, str]]:
        """Each symbol, its number with the unit, and what it means."""
        return [
            (symbol, f"{value:.4g} {unit}".rstrip(), MEANINGS[symbol])
            for symbol, (value, unit) in self.values.items()
        ]


@dataclass(frozen=True, repr=False)
class Settings:
    """What to type into a controller, from `Tuning.settings`. ``print`` it.

    ``settings["Ti"]`` is the number printed beside that symbol, or with several loops an array of them. Gains
    are positive, and `action` has their sign.

    Attributes
    ----------
    form : str
    loops : tuple
        For each loop: its `output`, `input`, `action`, `equation`, and `values` with their units.
    """

    form: str
    loops: tuple[LoopSettings, ...]

    @property
    def action(self) -> Any:
        """Either "reverse" or "direct"; with several loops, a tuple of them."""
        actions = tuple(loop.action for loop in self.loops)
        return actions if len(actions) > 1 else actions[0]

    def __getitem__(self, symbol: str) -> Any:
        if symbol not in self.loops[0].values:
            raise KeyError(f"These settings have {list(self.loops[0].values)}, and no {symbol!r}.")
        values = np.array([loop.values[symbol][0] for loop in self.loops])
        return values if len(values) > 1 else float(values[0])

    def __repr__(self) -> str:
        lines = []
        for loop in self.loops:
            width = max(len(value) for _, value, _ in loop.rows())
            lines += [
                f"{loop.output} by {loop.input}, in {self.form} form: {loop.equation}",
                f"  {loop.explanation}",
            ]
            lines += [f"  {symbol:2} = {value:{width}}   {meaning}" for symbol, value, meaning in loop.rows()]
        return "\n".join(lines)


def settings_of(
    pid: PID, outputs: Signals, inputs: Signals, dt: float | None, form: str, pv_span: Any, output_span: Any,
    time_unit: str,
) -> Settings:  # fmt: skip
    """`pid` counts time in samples, and has one loop for each of the `outputs` and `inputs` in turn."""
    if form not in FORMS:
        raise ValueError(f"form must be one of {', '.join(map(repr, FORMS))}, not {form!r}.")
    if time_unit not in list(SECONDS_IN):
        raise ValueError(f"time_unit must be one of {', '.join(map(repr, SECONDS_IN))}, not {time_unit!r}.")
    if dt is None and time_unit != "s":
        raise ValueError(
            f"The model does not know its sample time, so it has no times in {time_unit}. Fit with dt=."
        )
    if (pv_span is None) != (output_span is None):
        raise ValueError(
            "A gain in percent of span needs both spans: the transmitter's as pv_span=, and the "
            "actuator's as output_span=, which is 100 for a signal in percent."
        )
    time = time_unit if dt else "sample"
    pid = pid.in_units_of(SECONDS_IN[time_unit] / (dt or 1.0))
    in_percent = pv_span is not None
    factors = np.ones(len(outputs))
    if in_percent:
        factors = _read_spans(pv_span, outputs, "pv_span") / _read_spans(output_span, inputs, "output_span")
    loops = []
    for k, (output, input_) in enumerate(zip(outputs.names, inputs.names, strict=True)):
        kp, ki, kd = (float(abs(gains[k]) * factors[k]) for gains in (pid.kp, pid.ki, pid.kd))
        ratio = f"{inputs.units[k] or f'units of {input_}'} per {outputs.units[k] or f'unit of {output}'}"
        unit = "%/%" if in_percent else ratio
        if form == "parallel":
            equation, values = _parallel(kp, ki, kd, float(pid.filter_time[k]), unit, time)
        else:
            equation, values = _with_times(form, kp, ki, kd, float(pid.filter_time[k]), unit, time)
            if in_percent:
                values = {"Kc": values["Kc"], "PB": (100 / values["Kc"][0], "%")} | values
        loops.append(LoopSettings(output, input_, "reverse" if pid.kp[k] > 0 else "direct", equation, values))
    return Settings(form, tuple(loops))


Values = dict[str, tuple[float, str]]


def _parallel(
    kp: float, ki: float, kd: float, filter_time: float, unit: str, time: str
) -> tuple[str, Values]:
    terms, values = ["Kp"], {"Kp": (kp, unit)}
    if ki:
        terms.append("Ki / s")
        values["Ki"] = ki, f"{unit}, per {time}"
    if kd:
        terms.append("Kd s / (1 + Tf s)")
        values |= {"Kd": (kd, f"{unit}, times {time}"), "Tf": (filter_time, time)}
    return f"u = ({' + '.join(terms)}) e", values


def _with_times(
    form: str, kp: float, ki: float, kd: float, filter_time: float, unit: str, time: str
) -> tuple[str, Values]:
    """The standard or the series form. They differ only where there is a derivative."""
    integral_time, derivative_time = kp / ki if ki else np.inf, kd / kp
    if form == "series" and kd:
        kp, integral_time, derivative_time = _series(kp, ki, kd, filter_time)
        equation = f"u = Kc {'(1 + 1 / (Ti s)) ' if ki else ''}(1 + Td s) / (1 + Tf s) e"
    else:
        equation = f"u = Kc (1{' + 1 / (Ti s)' if ki else ''}{' + Td s / (1 + Tf s)' if kd else ''}) e"
    values = {"Kc": (kp, unit)}
    if ki:
        values["Ti"] = integral_time, time
    if kd:
        values |= {
            "Td": (derivative_time, time),
            "Tf": (filter_time, time),
            "N": (derivative_time / filter_time, ""),
        }
    return equation, values


def _series(kp: float, ki: float, kd: float, filter_time: float) -> tuple[float, float, float]:
    """Kc, Ti and Td, from the factors of C(s) s (1 + Tf s) = a s² + b s + ki = Kc (s + 1 / Ti) (1 + Td s)."""
    a, b = kd + kp * filter_time, kp + ki * filter_time
    if b**2 < 4 * a * ki:
        # In the standard form's times, the zeros are real from Ti = (√Td + √(Td + Tf))² on.
        least_ratio = (1 + np.sqrt(1 + filter_time * kp / kd)) ** 2
        raise ValueError(
            f"This PID has no series form: its zeros are complex, since Ti is {kp**2 / (ki * kd):.3g} "
            f"times Td, and with its filter {least_ratio:.3g} are needed. Tune with series=True, or use the "
            "standard or the parallel form."
        )
    gain = (b + np.sqrt(b**2 - 4 * a * ki)) / 2
    return gain, gain / ki if ki else np.inf, a / gain


def _read_spans(given: Any, signals: Signals, name: str) -> Floats:
    spans = [given.get(signal) for signal in signals.names] if isinstance(given, Mapping) else given
    try:
        widths = np.broadcast_to(np.array(spans, dtype=float), len(signals))
    except (TypeError, ValueError):
        widths = np.zeros(1)
    if not np.all((widths > 0) & np.isfinite(widths)):
        raise ValueError(
            f"{name} must be a positive width, the top of the range less its bottom, for each of "
            f"{list(signals.names)}, not {given!r}."
        )
    return widths
