"""``ivnn-sysid predict``: from a saved model and a log to a band."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..band import Band
from ..data import Record
from ..data.arrays import Names
from ..data.channels import Channels, same_rate
from ..data.experiments import group_edges
from ..data.files import save_marked, written_whole
from ..data.record import counted, replaced
from ..data.units import require_units, same_unit, split_unit
from ..logs import find_column
from ..predictor import IntervalPredictor
from ..storage import load
from .reading import Reading, locating_far_values, place_in
from .table import write_table

JITTER = 0.04  # a log this much slower than the model may still be at its rate


def run_predict(
    saved: Path, log: Path, reading: Reading, horizon: int | None, warmup: int | None, table: Path,
    plot: Path | None, say: Callable[[str], None],
) -> None:  # fmt: skip
    model = load_predictor(saved)
    record = read_for(log, model.channels_, reading)
    say(record.note)
    if model.channels_.dt is None:
        say("The model has no sample time, so the log's cannot be checked. Each row is taken as one sample.")
    if not np.isnan(record.y).all():
        warmup = _usual_warmup(model, record) if horizon is None and warmup is None else warmup
    elif horizon or warmup or not model.forecaster_.stability.settles:
        need = "--horizon" if horizon else "--warmup" if warmup else "A model with no steady state"
        names = ", ".join(model.channels_.output_labels)
        raise ValueError(f"{need} needs measured outputs, and {log} has no values of {names}.")
    else:
        warmup = 0
    if horizon:
        say(f"Predicting {counted(horizon, 'sample')} ahead.")
    else:
        start = f"after {counted(warmup, 'sample')} of warm-up" if warmup else "from the steady state"
        say(f"Predicting a free run {start}.")

    with locating_far_values([log], [record]):
        band = model.predict_interval(record, warmup=warmup, horizon=horizon)
    with ExitStack() as files:
        write_table(band, record, files.enter_context(written_whole(table)))
        if plot is not None:
            _draw(band, record, files.enter_context(written_whole(plot)))
    for line in _findings(band, record, model.channels_.output_labels):
        say(line)
    say(f"Saved the band as {table}" + (f" and the plot as {plot}" if plot else ""))


def load_predictor(saved: Path) -> IntervalPredictor:
    model = load(saved)
    if not isinstance(model, IntervalPredictor):
        raise ValueError(
            f"{saved} holds a {type(model).__name__}, and this command needs an IntervalPredictor."
        )
    return model


def read_for(log: Path, channels: Channels, reading: Reading) -> Record:
    """The model's columns, under its names. An output that the log lacks is all missing."""
    columns = reading.columns(log)
    labels = channels.output_labels
    clock = channels.time_name
    if reading.time is None and not reading.no_time and clock is not None and _has(columns, clock):
        reading = replace(reading, time=clock)
    runs = channels.groups_name
    if reading.groups is None and runs is not None and _has(columns, runs):
        reading = replace(reading, groups=runs)
    inputs, outputs = (
        [_column_for(name, columns, log, channels) for name in names]
        for names in (channels.input_labels, labels)
    )
    for name, found in zip(channels.input_labels, inputs, strict=True):
        if found is None:
            raise ValueError(f"{log} has no column {name!r}, an input of the model. It has {columns}.")
    present = [output for output, found in enumerate(outputs) if found is not None]
    read = reading.read(log, list(filter(None, inputs)), list(filter(None, outputs)))
    _require_rate(log, read.dt, channels)
    Y = np.full((len(read), len(labels)), np.nan)
    units = [""] * len(labels)
    Y[:, present] = read.y.reshape(len(read), len(present))
    for output, unit in zip(present, read.output_units or (), strict=False):
        units[output] = unit
    require_units(str(log), read.input_units, channels.input_units, channels.input_labels)
    require_units(str(log), tuple(units), channels.output_units, labels)
    for row, column in np.argwhere(np.isnan(read.X))[:1]:
        raise ValueError(
            f"{log}: input {channels.input_labels[column]!r} is empty at {place_in(read, row)}. "
            "A prediction needs every input: fill the cell, or split the log there."
        )
    absent = "".join(f" It has no column {name!r}." for at, name in enumerate(labels) if at not in present)
    return replaced(
        read,
        y=Y,
        input_names=channels.input_names,
        output_names=channels.output_names,
        output_units=units,
        note=read.note + absent,
    )


def _column_for(name: str, columns: list[str], log: Path, channels: Channels) -> str | None:
    """What to ask the log for. A unit in the brackets of `name` may be spelled otherwise, but not differ."""
    stem, unit = split_unit(name)
    if unit and name not in columns:
        taken = (*channels.input_labels, *channels.output_labels)
        alike = [
            column
            for column in columns
            if column not in taken
            and split_unit(column)[1]
            and find_column([split_unit(column)[0]], stem) == 0
        ]
        same = [column for column in alike if same_unit(split_unit(column)[1], unit)]
        if len(same) == 1:
            return same[0]
        if alike and not same and (name in channels.input_labels or len(alike) == 1):
            raise ValueError(
                f"{log} has the column {alike[0]!r}, but the model was fitted on {name!r}. "
                f"Convert the values to {unit!r}, or rename the column if it is another signal."
            )
    return name if _has(columns, name) else None


def _has(columns: list[str], name: str) -> bool:
    # A name made of digits must not fall back to a position, which could be any signal.
    return name in columns if name.isdecimal() else find_column(columns, name) is not None


def _require_rate(log: Path, dt: float | None, channels: Channels) -> None:
    if channels.dt is None:
        return
    if dt is None:
        raise ValueError(
            f"{log} has no time column, so its rate cannot be checked. Name one with --time, or give "
            f"--dt {channels.dt:g} if its rows are that many seconds apart."
        )
    if not same_rate(dt, channels.dt):
        resample = f"Give --dt {channels.dt:g} to resample it." if dt < (1 + JITTER) * channels.dt else None
        raise ValueError(
            f"{log} has the sample time {dt:g} s, but the model was fitted at {channels.dt:g} s. "
            + (resample or f"Fit again with --dt {dt:g}.")
        )


def _usual_warmup(model: IntervalPredictor, record: Record) -> int:
    """As long as in training, but leaving most of a typical experiment to be predicted."""
    lengths = np.diff(group_edges(record.groups, len(record)))
    return min(model.forecaster_.warmup, max(int(np.median(np.repeat(lengths, lengths))) // 4, 1))


def _findings(band: Band, record: Record, names: Names) -> list[str]:
    scored = ~np.isnan(record.y) & ~band.warmup[:, None]
    inside = band.contains(record.y).reshape(scored.shape) & scored
    lines = [
        f"Coverage of {name}: {held / count:.1%} of {counted(count, 'sample')} (asked for "
        f"{100 * band.nominal_coverage:g}%)"
        for name, held, count in zip(names, inside.sum(axis=0), scored.sum(axis=0), strict=True)
        if count
    ]
    if band.extrapolated.any():
        lines.append(f"Extrapolated, with a wider band: {counted(int(band.extrapolated.sum()), 'sample')}.")
    return lines


def _draw(band: Band, record: Record, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1.6 + 2.2 * record.n_outputs), layout="constrained")
    band.plot(None if np.isnan(record.y).all() else record.y, figure.subplots(record.n_outputs, sharex=True))
    save_marked(figure, path)
