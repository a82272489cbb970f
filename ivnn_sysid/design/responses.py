"""Step and frequency responses with their bands."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..data.arrays import Floats
from ..data.signals import Signals
from .measured import MeasuredResponse
from .ranges import Range

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PLAIN = {"parse_math": False, "usetex": False}  # users' names are never mathtext


@dataclass(frozen=True, eq=False, repr=False)
class _Grid:
    """One panel for each output and input."""

    outputs: Signals
    inputs: Signals
    coverage: float
    time_unit: str

    def __repr__(self) -> str:
        inputs, outputs = ", ".join(self.inputs.names), ", ".join(self.outputs.names)
        return f"{type(self).__name__}({100 * self.coverage:g}%, {inputs} → {outputs})"

    def _axes(self, ax: Any, rows: int) -> Any:
        shape = rows * len(self.outputs), len(self.inputs)
        if ax is None:
            import matplotlib.pyplot as plt

            size = (3 + 3.5 * shape[1], 1.2 + 2.2 * shape[0])
            ax = plt.subplots(*shape, sharex=True, figsize=size, layout="constrained")[1]
        axes = np.asarray(ax, dtype=object)
        if axes.size != shape[0] * shape[1]:
            raise ValueError(f"ax must hold {shape[0]} by {shape[1]} axes, but it holds {axes.size}.")
        return axes.reshape(shape)

    def _draw(self, axes: Any, x: Floats, band: Range, nominal: Floats) -> Iterator[tuple[Axes, int]]:
        from ..plotting import BAND_COLOR

        lower, center, upper, own = (np.reshape(values, (len(x), *axes.shape)) for values in (*band, nominal))
        for (o, i), axis in np.ndenumerate(axes):
            label = f"{100 * self.coverage:g}% band"
            axis.fill_between(
                x, lower[:, o, i], upper[:, o, i], color=BAND_COLOR, alpha=0.25, linewidth=0, label=label
            )
            axis.plot(x, center[:, o, i], color=BAND_COLOR, linewidth=1.1, label="median")
            axis.plot(x, own[:, o, i], "--", color="0.2", linewidth=0.9, label="nominal")
            axis.margins(x=0)
            axis.grid(alpha=0.25)
            yield axis, o

    def _finish(self, axes: Any, title: str, xlabel: str) -> Any:
        for top, bottom, label in zip(axes[0], axes[-1], self.inputs.labels, strict=True):
            top.set_title(f"{title} {label}", fontsize="medium", **PLAIN)
            bottom.set_xlabel(xlabel)
        entries = {
            label: handle
            for axis in axes.flat
            for handle, label in zip(*axis.get_legend_handles_labels(), strict=True)
        }
        axes[0, 0].legend(entries.values(), entries.keys(), fontsize="small", edgecolor="none")
        return axes[0, 0] if axes.size == 1 else axes


@dataclass(frozen=True, eq=False, repr=False)
class StepBand(_Grid):
    """The change of each output after a unit step in each input at time 0.

    Attributes
    ----------
    time : ndarray of shape (n,)
        In seconds, or in samples if the sample time is unknown.
    lower, center, upper : ndarray of shape (n,) or (n, outputs, inputs)
        The band over the plausible plants, and their median. It holds no disturbance.
    nominal : ndarray
        The response of `UncertainPlant.nominal`.
    """

    time: Floats
    lower: Floats
    center: Floats
    upper: Floats
    nominal: Floats

    def plot(self, ax: Any = None) -> Any:
        """Draw on a grid of (outputs, inputs) axes, or in a new figure. Returns the axes."""
        axes = self._axes(ax, 1)
        for axis, o in self._draw(axes, self.time, Range(self.lower, self.center, self.upper), self.nominal):
            if axis is axes[o, 0]:
                axis.set_ylabel(f"change of {self.outputs.labels[o]}", **PLAIN)
        return self._finish(axes, "Unit step in", "time (s)" if self.time_unit == "s" else "sample")


@dataclass(frozen=True, eq=False, repr=False)
class BodeBand(_Grid):
    """The frequency response from each input to each output.

    Attributes
    ----------
    omega : ndarray of shape (n,)
        In rad/s, or in radians a sample if the sample time is unknown.
    magnitude, phase : Range
        Of arrays shaped (n,) or (n, outputs, inputs). The magnitude is a ratio, and the phase is in degrees,
        unwrapped from the lowest frequency. Where its band spans 360°, the log says nothing of it.
    nominal_magnitude, nominal_phase : ndarray
        Those of `UncertainPlant.nominal`.
    measured : MeasuredResponse
        What the training log gives without a model, at frequencies of its own: `omega`, the complex
        `response` and its standard `error`. Both are NaN where the log gives none.
    """

    omega: Floats
    magnitude: Range
    phase: Range
    nominal_magnitude: Floats
    nominal_phase: Floats
    measured: MeasuredResponse

    def plot(self, ax: Any = None) -> Any:
        """Draw on a grid of (2 × outputs, inputs) axes, or in a new figure. Returns the axes."""
        axes = self._axes(ax, 2)
        self._draw_measured(axes)
        for axis, o in self._draw(axes[::2], self.omega, self.magnitude, self.nominal_magnitude):
            axis.set(xscale="log", yscale="log")
            # A gain that falls without end is cut off, but never above a measured point.
            bottom, top = axis.get_ylim()
            floor = np.nanmin(np.abs(self.measured.response) / 2, initial=1e-6 * top)
            axis.set_ylim(bottom=max(bottom, floor))
            if axis is axes[2 * o, 0]:
                axis.set_ylabel(f"gain to {self.outputs.labels[o]}", **PLAIN)
        for axis, o in self._draw(axes[1::2], self.omega, self.phase, self.nominal_phase):
            # A dead time's phase falls without end, and would flatten the part that a design needs.
            axis.set(xscale="log", ylim=np.clip(axis.get_ylim(), -600, 300))
            axis.axhline(-180, color="0.5", linewidth=0.7)
            if axis is axes[2 * o + 1, 0]:
                axis.set_ylabel("phase (degrees)")
        return self._finish(axes, "From", f"frequency (rad/{self.time_unit})")

    def _draw_measured(self, axes: Any) -> None:
        """Each phase is shown within half a turn of the median's."""
        omega = self.measured.omega
        shape = (-1, *axes[::2].shape)
        rising = np.argsort(self.omega)
        responses = self.measured.response.reshape(shape)
        centers = self.phase.center[rising].reshape(shape)
        style = {"linestyle": "none", "marker": "o", "markersize": 2.5, "color": "0.1", "zorder": 3}
        for o, i in np.ndindex(shape[1:]):
            shown = ~np.isnan(responses[:, o, i]) & (self.omega.min() <= omega) & (omega <= self.omega.max())
            if not shown.any():
                continue
            points = responses[shown, o, i]
            center = np.interp(omega[shown], self.omega[rising], centers[:, o, i])
            phases = center + np.angle(points * np.exp(-1j * np.radians(center)), deg=True)
            axes[2 * o, i].plot(omega[shown], np.abs(points), label="measured", **style)
            axes[2 * o + 1, i].plot(omega[shown], phases, label="measured", **style)
