"""The report's pictures, as data URIs. None goes through pyplot, so the user's own figures are untouched."""

import base64
import io

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator, PercentFormatter

from ..band import Band
from ..data.arrays import Floats
from ..data.channels import Channels
from ..data.experiments import Experiments
from ..data.signals import Signals
from ..design.plant import UncertainPlant
from ..design.tuning.result import Tuning
from ..design.tuning.trade_off import load_errors
from ..plotting import BAND_COLOR, MISS_COLOR, extreme_rows, legend_of_names
from .evidence import CoverageCurve, Evidence
from .statistics import Share, correlation

WIDTH, DPI = 10, 150
MOST_LAGS = 40
MOST_MARKED_EXPERIMENTS = 60
CLOSE_UP_ROWS = 600
MOST_PANELS, MOST_COLUMNS = 8, 4


def held_out_band(
    evidence: Evidence, data: Experiments, channels: Channels, output: int, coverage: float
) -> str:
    """The whole record; and where that is too dense to read, its middle as well."""
    center, lower, upper = np.full((3, len(data)), np.nan)
    center[evidence.rows] = evidence.center[:, output]
    lower[evidence.rows] = center[evidence.rows] + evidence.free_run.lower[:, output]
    upper[evidence.rows] = center[evidence.rows] + evidence.free_run.upper[:, output]
    warmup = np.ones(len(data), dtype=bool)
    dt = channels.dt or 1.0
    warmup[evidence.rows] = False
    views = [slice(None)]
    if len(data) > 5 * CLOSE_UP_ROWS:
        views.append(slice(len(data) // 2, len(data) // 2 + CLOSE_UP_ROWS))
    figure = Figure(figsize=(WIDTH, 3.4 * len(views)), layout="constrained")
    axes = figure.subplots(len(views), squeeze=False)[:, 0]
    names = [Signals.of(channels)[0].labels[output]]
    for axis, rows in zip(axes, views, strict=True):
        flags = np.zeros_like(warmup[rows]), warmup[rows]
        band = Band(center[rows], lower[rows], upper[rows], *flags, coverage, names, channels.dt)
        band.plot(data.Y[rows, output], ax=axis)
        axis.set_xlabel("time (s)" if channels.dt else "sample")
        if rows.start:
            axis.set_title(f"Close-up: {CLOSE_UP_ROWS} samples from sample {rows.start:,}")
    for row in evidence.rows[np.flatnonzero(np.diff(evidence.parts)) + 1]:
        axes[0].axvline(row * dt, color="0.4", linestyle=":", linewidth=1)
    if len(data.lengths) <= MOST_MARKED_EXPERIMENTS:
        for row in data.edges[1:-1]:
            axes[0].axvline(row * dt, color="0.2", linewidth=0.8)
    return _as_uri(figure)


def coverages(evidence: Evidence, levels: list[tuple[float, Share]], output: int, coverage: float) -> str:
    figure = Figure(figsize=(WIDTH, 3.3), layout="constrained")
    horizon, level, rate = figure.subplots(1, 3)
    level.sharey(horizon)
    _draw_curve(horizon, evidence.by_horizon, output)
    horizon.set(title="By horizon", xlabel="samples ahead", ylabel="coverage", xscale="log")
    ticks = (1, 3) if evidence.by_horizon.points[-1] < 300 else (1,)
    horizon.xaxis.set(major_locator=LogLocator(subs=ticks), minor_locator=NullLocator())
    horizon.xaxis.set_major_formatter("{x:g}")
    for middle, share in levels:
        level.plot([middle, middle], share.limits, color=BAND_COLOR, alpha=0.4)
        level.plot(middle, share.value, "o", color=BAND_COLOR)
    level.set(title="By output level", xlabel="predicted level")
    level.locator_params(axis="x", nbins=4)
    for axis in (horizon, level):
        axis.axhline(coverage, color=MISS_COLOR, linewidth=1, label="asked for")
    _draw_curve(rate, evidence.by_rate, output)
    rate.axline((0.5, 0.5), slope=1, color=MISS_COLOR, linewidth=1)
    rate.set(title="Calibration curve", xlabel="coverage asked for")
    rate.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    for axis in (horizon, level, rate):
        axis.yaxis.set_major_formatter(PercentFormatter(1))
        axis.grid(alpha=0.25)
    figure.legend(*horizon.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return _as_uri(figure)


def correlations(evidence: Evidence, data: Experiments, channels: Channels, output: int) -> str:
    error = evidence.one_step[:, output]
    rows = evidence.rows
    experiment = np.searchsorted(data.edges, rows, side="right")
    lags = min(MOST_LAGS, len(rows) // 4 + 1)
    chance = 1.96 / np.sqrt(np.isfinite(error).sum().clip(1))

    # In a step test the input may move only in the warm-up, and a flat line would look like a good result.
    moving = np.intersect1d(channels.moving, np.flatnonzero(np.ptp(data.U[rows], axis=0)))

    def draw(axis: Axes, other: Floats, first: int) -> None:
        axis.plot(np.arange(first, lags + 1), correlation(error, other, experiment, lags)[first:], ".-")

    figure = Figure(figsize=(WIDTH, 2.8), layout="constrained")
    axes = figure.subplots(1, 1 + bool(len(moving)), sharey=True, squeeze=False)[0]
    draw(axes[0], error, 1)
    axes[0].set(title="With earlier errors", ylabel="correlation")
    if len(moving):
        for column in moving:
            draw(axes[1], data.U[rows, column], 0)
        axes[1].set_title("With earlier inputs")
        legend_of_names(axes[1], [channels.input_labels[column] for column in moving])
    for axis in axes:
        axis.axhspan(-chance, chance, color="0.88", zorder=0)
        axis.set_xlabel("lag in samples")
        axis.grid(alpha=0.25)
    return _as_uri(figure)


def inputs(data: Experiments, channels: Channels) -> str:
    """Those that moved, over the whole log."""
    labels = Signals.of(channels)[1].labels[:MOST_PANELS]
    figure = Figure(figsize=(WIDTH, 0.6 + 1.3 * len(labels)), layout="constrained")
    axes = figure.subplots(len(labels), sharex=True, squeeze=False)[:, 0]
    for axis, label, values in zip(axes, labels, data.U.T[channels.moving], strict=False):
        rows = extreme_rows(values)
        axis.step(rows * (channels.dt or 1.0), values[rows], where="post", color="0.25", linewidth=0.9)
        axis.set_title(label, loc="left", fontsize="medium", parse_math=False, usetex=False)
        axis.margins(x=0.005, y=0.1)
        axis.grid(alpha=0.25)
    axes[-1].set_xlabel("time (s)" if channels.dt else "sample")
    return _as_uri(figure)


def responses(plant: UncertainPlant, output: int) -> str:
    """One output's step and frequency responses. A single input's stand side by side."""
    plant = plant[output, :MOST_COLUMNS]
    figure = Figure(figsize=(WIDTH, 4.2 if len(plant.inputs) == 1 else 7), layout="constrained")
    if len(plant.inputs) == 1:
        named = figure.subplot_mosaic("sm;sp")
        steps, bode = [named["s"]], [named["m"], named["p"]]
    else:
        steps, *bode = figure.subplots(3, len(plant.inputs))
    plant.step().plot(steps)
    plant.bode().plot(bode)
    return _as_uri(figure)


def loop_steps(tuning: Tuning) -> str:
    rows = 2 * len(tuning.pairs)
    figure = Figure(figsize=(WIDTH, 0.6 + 2.1 * rows), layout="constrained")
    tuning.plot(figure.subplots(rows, 2, sharex=True))
    return _as_uri(figure)


def trade_off(tuning: Tuning) -> str:
    figure = Figure(figsize=(WIDTH, 3), layout="constrained")
    axis = figure.subplots()
    axis.plot(*load_errors(tuning), "o-", color=BAND_COLOR, label=f"the best {tuning.kind} for each limit")
    axis.plot(tuning.ms, 1, "o", color=MISS_COLOR, markersize=9, label="these settings")
    axis.set(xlabel="limit on the sensitivity peak, Ms", ylabel="error after a load step, relative")
    axis.set_ylim(bottom=0)
    axis.grid(alpha=0.25)
    axis.legend(frameon=False)
    return _as_uri(figure)


def _draw_curve(axis: Axes, curve: CoverageCurve, output: int) -> None:
    axis.plot(curve.points, curve.own[:, output], ".--", color="0.55", label="band fitted to these errors")
    axis.plot(curve.points, curve.checked[:, output], "o-", c=BAND_COLOR, label="band from the other blocks")


def _as_uri(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=DPI, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()
