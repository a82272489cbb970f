"""Drawing a band with matplotlib."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from numpy.typing import NDArray

from .data.arrays import Flags, Floats

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .band import Band


# Longer records are drawn as their extremes over this many bins, which is more than a screen has pixels.
MAX_BINS = 4000
BAND_COLOR, MISS_COLOR, EXTRAPOLATED_COLOR = "#0072B2", "#D55E00", "#F0C000"


def plot_band(
    band: Band, names: Sequence[str], y: Floats | None, ax: Axes | Sequence[Axes] | None
) -> list[Axes]:
    """Draw each output on its own axes. `Band.plot` is the public way in, and has checked ``y``."""
    axes = _axes_for(len(names), ax)
    dt = band.dt or 1.0
    time = np.arange(len(band)) * dt
    for output, (axis, name) in enumerate(zip(axes, names, strict=True)):
        center, lower, upper = (_column(part, output) for part in (band.center, band.lower, band.upper))
        _draw_prediction(axis, time, center, lower, upper, f"{100 * band.nominal_coverage:g}% band")
        if len(band) == 1:  # a single row has no length to fill
            axis.errorbar(
                time, center, abs(np.array([lower, upper]) - center), fmt="_", capsize=6, c=BAND_COLOR
            )
        if y is not None:
            measured = _column(y, output)
            _draw_measurements(axis, time, measured, ((measured < lower) | (measured > upper)) & ~band.warmup)
        _shade(axis, band.warmup, dt, color="0.88", label="warm-up")
        _shade(axis, band.extrapolated, dt, color=EXTRAPOLATED_COLOR, alpha=0.2, label="extrapolated")
        # A user's name is never mathtext, and never a legend label, where a leading underscore would hide it.
        axis.set_ylabel(name, parse_math=False, usetex=False)
        axis.margins(x=0)
        axis.grid(alpha=0.25)
    axes[-1].set_xlabel("sample" if band.dt is None else "time")
    _add_legend(axes)
    return axes


def legend_of_names(axis: Axes, names: Sequence[str]) -> None:
    """Label the lines with a user's names, as plain text: no mathtext, and no hiding of ``_name``."""
    legend = axis.legend(axis.lines, ["name"] * len(names), loc="upper left", bbox_to_anchor=(1, 1))
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, parse_math=False, usetex=False, fontsize="small")


def _axes_for(n_outputs: int, ax: Axes | Sequence[Axes] | None) -> list[Axes]:
    if ax is None:
        size = (9, 1.6 + 2.2 * n_outputs)
        _, ax = plt.subplots(n_outputs, sharex=True, figsize=size, layout="constrained")
    axes = list(np.ravel(np.asarray(ax, dtype=object)))
    if len(axes) != n_outputs:
        raise ValueError(f"ax must hold one axes for each output: {n_outputs}, but it holds {len(axes)}.")
    return axes


def _column(values: Floats, output: int) -> Floats:
    return values if values.ndim == 1 else values[:, output]


def _draw_prediction(
    axis: Axes, time: Floats, center: Floats, lower: Floats, upper: Floats, label: str
) -> None:
    if len(time) > MAX_BINS:
        # Each bin is filled from its lowest to its highest edge, so that thinning never narrows the band.
        starts = _bin_starts(len(time))
        rows = np.column_stack([starts, np.append(starts[1:], len(time)) - 1]).ravel()
        lower = np.fmin.reduceat(lower, starts).repeat(2)
        upper = np.fmax.reduceat(upper, starts).repeat(2)
    else:
        rows = np.arange(len(time))
    axis.fill_between(time[rows], lower, upper, color=BAND_COLOR, alpha=0.25, linewidth=0, label=label)
    rows = extreme_rows(center)
    axis.plot(time[rows], center[rows], color=BAND_COLOR, linewidth=1.1, zorder=2.1, label="prediction")


def _draw_measurements(axis: Axes, time: Floats, y: Floats, missed: Flags) -> None:
    rows = extreme_rows(y)
    # A line cannot show a measurement whose neighbours are both missing, so those get a dot.
    present = np.pad(~np.isnan(y[rows]), 1)
    alone = present[1:-1] & ~present[:-2] & ~present[2:]
    dots: dict[str, Any] = {"marker": ".", "markersize": 3, "markevery": alone} if alone.any() else {}
    axis.plot(time[rows], y[rows], color="0.25", linewidth=0.8, label="measured", **dots)
    if missed.any():
        rows = extreme_rows(np.where(missed, y, np.nan))
        rows = rows[missed[rows]]
        axis.plot(time[rows], y[rows], ".", color=MISS_COLOR, markersize=5, zorder=2.2, label="outside")


def _shade(axis: Axes, flags: Flags, dt: float, **style: Any) -> None:
    """Tint the background wherever a row is flagged, from half a sample before it to half a sample after."""
    if not flags.any():
        return
    starts = _bin_starts(len(flags))
    changes = np.flatnonzero(np.diff(np.logical_or.reduceat(flags, starts), prepend=False, append=False))
    edges = (np.append(starts, len(flags))[changes].reshape(-1, 2) - 0.5) * dt
    boxes = [[(left, 0), (left, 1), (right, 1), (right, 0)] for left, right in edges]
    shading = PolyCollection(boxes, transform=axis.get_xaxis_transform(), linewidth=0, zorder=0, **style)
    axis.add_collection(shading, autolim=False)


def _add_legend(axes: Sequence[Axes]) -> None:
    """One legend for all outputs, in room made above the data: searching for a free spot is slow."""
    entries: dict[str, Artist] = {}
    for axis in axes:
        handles, labels = axis.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
    top = axes[0]
    top.update_datalim([(0, top.dataLim.y1 + 0.2 * top.dataLim.height)], updatex=False)
    top.autoscale_view()
    top.legend(
        entries.values(), entries.keys(), loc="upper left", ncols=3, fontsize="small", edgecolor="none"
    )


def _bin_size(n_rows: int) -> int:
    return max(1, -(-n_rows // MAX_BINS))


def _bin_starts(n_rows: int) -> NDArray[np.intp]:
    return np.arange(0, n_rows, _bin_size(n_rows))


def extreme_rows(values: Floats) -> NDArray[np.intp]:
    """The rows of each bin's lowest and highest value, so that no spike is lost. Short records keep all."""
    starts = _bin_starts(len(values))
    size = _bin_size(len(values))
    bins = np.pad(values, (0, -len(values) % size), constant_values=np.nan).reshape(-1, size)
    lowest = np.where(np.isnan(bins), np.inf, bins).argmin(axis=1)
    highest = np.where(np.isnan(bins), -np.inf, bins).argmax(axis=1)
    return np.union1d(starts + lowest, starts + highest)
