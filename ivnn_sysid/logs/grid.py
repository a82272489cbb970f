"""Putting stamped rows on a uniform grid."""

from dataclasses import dataclass

import numpy as np

from ..signals.arrays import Flags, Floats, Ints
from ..signals.record import counted
from .rate import estimate_rate

LONG_GAP = 10  # samples
LONG_GAP_IF_INPUT_MOVED = 5  # holding the input would invent the time of its change
MAX_CELLS = 10**8


@dataclass(frozen=True)
class Grid:
    values: Floats  # the inputs, then the outputs
    time: Floats
    groups: Ints
    runs: Ints
    dt: float
    done: list[str]


def put_on_grid(stamps: Floats, values: Floats, runs: Ints, n_inputs: int, dt: float | None) -> Grid:
    """Within a run `stamps` never decrease, and are not all equal."""
    steps = steps_within(stamps, runs)
    rate, doubt = estimate_rate(steps[(steps > 0) & (steps < np.inf)])
    if dt is not None and abs(dt / rate - 1) <= max(2 * doubt, 1e-3):
        rate = dt
    elif dt is not None and dt < rate:
        raise ValueError(
            f"dt={dt:g} is finer than the log's sample time of {rate:g} s, and would invent samples. "
            f"Leave dt out, or give {rate:g} or more."
        )
    repeats = np.flatnonzero(steps == 0)
    if 3 * _differ(values[repeats + 1], values[repeats]).sum() > len(steps):
        if dt is None:
            raise ValueError(
                f"Many rows share their time with another, first at {stamps[repeats[0]]:g} s: the "
                f"stamps are coarser than the samples. Give dt={rate:g} to average them, or time=False "
                "with the true dt."
            )
        groups = np.r_[0, np.cumsum(steps > LONG_GAP * dt)]
        grid = _average(Grid(values, stamps, groups, runs, rate, []), dt)
    else:
        grid = _place(stamps, values, runs, n_inputs, rate, dt or rate)
        if dt is not None and dt != rate:
            grid = _average(grid, dt)
    grid.done.extend(_experiments(grid.groups))
    return grid


def steps_within(stamps: Floats, runs: Ints) -> Floats:
    """The time from each row to the next, which is infinite from one run to another."""
    steps = np.diff(stamps)
    steps[runs[1:] != runs[:-1]] = np.inf
    return steps


def _differ(first: Floats, second: Floats) -> Flags:
    return np.asarray((np.abs(first - second) > 0).any(axis=1))


def _experiments(groups: Ints) -> list[str]:
    return [f"split at long gaps into {groups[-1] + 1:,} experiments"] if groups[-1] else []


def _place(stamps: Floats, values: Floats, runs: Ints, n_inputs: int, rate: float, final: float) -> Grid:
    """Rows are moved, never interpolated: that would smooth the noise, and so narrow the band."""
    position = (stamps - stamps[0]) / rate
    error = np.abs(position - np.arange(len(stamps))).max()
    if error < 0.25 and runs[0] == runs[-1]:
        done = ["jitter put on a uniform grid"] if error > 1e-3 else []
        return Grid(
            values, stamps[0] + rate * np.arange(len(stamps)), np.zeros(len(stamps), int), runs, rate, done
        )

    # From here on a row is a distinct stamp, with its `first` and `last` row of values.
    last = np.flatnonzero(np.r_[steps_within(stamps, runs) > 0, True])
    first, stamps, inputs = np.r_[0, last[:-1] + 1], stamps[last], values[:, :n_inputs]
    stepped = np.flatnonzero(first != last)
    stepped = stepped[_differ(inputs[first[stepped]], inputs[last[stepped]])]
    runs = runs[last]
    steps = steps_within(stamps, runs)
    gaps = np.flatnonzero(steps > max(rate * (LONG_GAP_IF_INPUT_MOVED + 0.5), final))
    gaps = gaps[
        (steps[gaps] > rate * (LONG_GAP + 0.5)) | _differ(inputs[last[gaps]], inputs[first[gaps + 1]])
    ]
    starts, ends = np.r_[0, gaps + 1], np.r_[gaps, len(steps)]
    if ((stamps[ends] - stamps[starts]) / rate + 1).sum() * values.shape[1] > MAX_CELLS:
        raise ValueError(
            f"At {rate:g} s a sample, the grid would pass the limit of {MAX_CELLS:,} values. "
            "Check the time column for a wrong stamp, or read a shorter log."
        )
    slots, jitter = np.empty(len(stamps), int), False
    lead = np.isin(starts, stepped)  # a step at the start adds a sample before it
    offsets, total = np.empty(len(starts), int), 0
    for index, (start, end) in enumerate(zip(starts, ends + 1, strict=True)):
        position = (stamps[start:end] - stamps[start]) / rate
        own = _slots(position)
        jitter = jitter or np.abs(own - position).max() > 1e-3
        offsets[index] = total + lead[index]
        slots[start:end] = own + offsets[index]
        total = slots[end - 1] + 1

    source = np.full(total, -1)
    early = stepped[slots[stepped] > 0]
    source[slots[early] - 1] = first[early]
    kept = np.r_[slots[1:] > slots[:-1], True]  # of rows that share a sample, the last
    source[slots[kept]] = last[kept]
    filled = source >= 0
    table = values.T.take(np.maximum.accumulate(source), axis=1).T
    table[np.flatnonzero(~filled), n_inputs:] = np.nan

    lengths = np.diff(offsets - lead, append=total)
    groups = np.repeat(np.arange(len(starts)), lengths)
    counts = [
        (len(stepped), "repeated stamp", "read as a step"),
        (len(values) - len(stepped) - kept.sum(), "surplus row", "dropped"),
        ((~filled).sum(), "skipped sample", "given held inputs and missing outputs"),
    ]
    done = ["jitter put on a uniform grid"] if jitter else []
    done += [f"{counted(int(count), noun)} {verb}" for count, noun, verb in counts if count]
    time = np.repeat(stamps[starts], lengths) + rate * (np.arange(total) - np.repeat(offsets, lengths))
    return Grid(table, time, groups, runs[starts][groups], rate, done)


def _slots(position: Floats) -> Ints:
    """Count the steps, and slip by one where the clock has drifted: plain rounding would flicker there."""
    from scipy.ndimage import median_filter

    counted_steps = np.r_[0, np.cumsum(np.rint(np.diff(position)))]
    drift = position - counted_steps
    if np.abs(drift).max() >= 0.5:
        smooth = median_filter(drift, min(25, len(drift) // 2 * 2 - 1), mode="mirror")
        slots = counted_steps + np.rint(smooth)
        counted_steps = np.where(np.abs(slots - position) < 0.75, slots, np.rint(position))
    slots = np.maximum.accumulate(counted_steps).astype(int)
    return slots - slots[0]


def _average(grid: Grid, dt: float) -> Grid:
    origin = grid.time[np.flatnonzero(np.diff(grid.groups, prepend=-1))][grid.groups]
    bins = np.floor((grid.time - origin + 1e-3 * grid.dt) / dt)
    starts = np.flatnonzero((np.diff(bins, prepend=-1) != 0) | (np.diff(grid.groups, prepend=-1) != 0))
    if len(starts) < 2:
        raise ValueError(f"dt={dt:g} is longer than the whole log. It is in seconds.")
    known = ~np.isnan(grid.values)
    with np.errstate(invalid="ignore"):
        means = np.add.reduceat(np.where(known, grid.values, 0), starts) / np.add.reduceat(known * 1, starts)
    # A constant must stay exactly constant, or an input at rest would seem to move.
    means = np.clip(means, np.fmin.reduceat(grid.values, starts), np.fmax.reduceat(grid.values, starts))
    # Only stamps coarser than the samples can leave a bin empty.
    breaks = (np.diff(bins[starts]) != 1) | (np.diff(grid.groups[starts]) != 0)
    done = [*grid.done, f"averaged from {grid.dt:g} s"]
    return Grid(
        means, origin[starts] + dt * bins[starts], np.r_[0, np.cumsum(breaks)], grid.runs[starts], dt, done
    )
