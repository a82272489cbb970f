"""Putting stamped rows on a uniform grid."""

from dataclasses import dataclass

import numpy as np

from ..data.arrays import Floats, Ints
from ..data.record import counted
from .merge import differ, last_known, merged
from .pace import LONG_GAP, Pace, find_gaps, find_pace, in_samples, thinned
from .stamps import steps_within

MAX_CELLS = 10**8


@dataclass(frozen=True)
class Grid:
    values: Floats  # the inputs, then the outputs
    time: Floats
    groups: Ints
    runs: Ints
    dt: float
    done: list[str]


def put_on_grid(
    stamps: Floats, values: Floats, runs: Ints, n_inputs: int, dt: float | None, stated: float | None
) -> Grid:
    """Within a run `stamps` never decrease, and are not all equal. `stated` is the file's own rate."""
    rows = len(stamps)
    stamps, values, runs = merged(_refined(stamps, runs, stated), values, runs)
    joined = rows - len(stamps)
    done = [f"{counted(joined, 'row')} merged with another of the same time"] if joined else []
    steps = steps_within(stamps, runs)
    pace = find_pace(steps[(steps > 0) & (steps < np.inf)])
    rate = _grid_rate(pace, dt, stated)
    if len(pace.rates) > 1:
        done.append(f"logged at {' and '.join(f'{each:g} s' for each in pace.rates)} a row")
    elif pace.uneven:
        done.append("logged at uneven times")
    if stated and abs(stated / pace.rate - 1) > 0.05:
        done.append(f"the file states {stated:g} s, which its stamps do not bear out")
    repeats = np.flatnonzero(steps == 0)
    if 3 * differ(values[repeats + 1], values[repeats]).sum() > rows - 1:
        if dt is None or dt < pace.rate * (1 - 2 * pace.doubt):
            raise ValueError(
                f"Many rows share their time with another, first at {stamps[repeats[0]]:g} s. If they are "
                "different signals or rigs, give groups= the column that tells them apart. If the stamps are "
                f"only coarser than the samples, give dt={pace.rate:g} to average them, or, if no row is "
                "lost, time=False with the true dt."
            )
        groups = np.r_[0, np.cumsum(steps > LONG_GAP * dt)]
        grid = _average(Grid(values, stamps, groups, runs, rate, []), dt)
    else:
        if pace.rates[0] < 0.9 * rate:
            kept = thinned(stamps, steps, rate, pace.rates[0])
            done.append(f"{counted(int((~kept).sum()), 'row')} of the faster stretches left out")
            stamps, values, runs = stamps[kept], values[kept], runs[kept]
        grid = _place(stamps, values, runs, n_inputs, pace, rate, dt or rate)
        if dt is not None and dt != rate:
            grid = _average(grid, dt)
    grid.done[:0] = done
    return grid


def _grid_rate(pace: Pace, dt: float | None, stated: float | None) -> float:
    """The rate at which the rows are placed, before any averaging to `dt`."""
    tolerance = max(2 * pace.doubt, 1e-3)
    if dt is None:
        return stated if stated and abs(stated / pace.rate - 1) <= pace.doubt else pace.rate
    if any(abs(dt / rate - 1) <= tolerance for rate in pace.rates):
        return dt
    if dt < pace.rates[0] and not pace.uneven:
        raise ValueError(
            f"dt={dt:g} is finer than the log's sample time of {pace.rates[0]:g} s, and would invent "
            f"samples. Leave dt out, or give {pace.rates[0]:g} or more."
        )
    return min(dt, pace.rates[0])


def _refined(stamps: Floats, runs: Ints, stated: float | None) -> Floats:
    """Stamps that are coarser than the stated rate are spread out at it, if the count of rows agrees."""
    if not stated or (steps := steps_within(stamps, runs)).all():
        return stamps
    tick = np.median(steps[(steps > 0) & (steps < np.inf)])
    starts = np.r_[True, steps > 1.5 * tick]
    first = np.flatnonzero(starts)[np.cumsum(starts) - 1]
    spread = stamps[first] + stated * (np.arange(len(stamps)) - first)
    fits = stated < 0.9 * tick and np.abs(spread - stamps).max() <= tick + stated
    return spread if fits and (steps_within(spread, runs) > 0).all() else stamps


def _place(
    stamps: Floats, values: Floats, runs: Ints, n_inputs: int, pace: Pace, rate: float, final: float
) -> Grid:
    """Rows are moved, never interpolated: that would smooth the noise, and so narrow the band."""
    uniform = stamps[0] + rate * np.arange(len(stamps))
    error = np.abs(stamps - uniform).max() / rate
    if error < 0.25 and runs[0] == runs[-1]:
        done = ["jitter put on a uniform grid"] if error > 1e-3 else []
        return Grid(values, uniform, np.zeros(len(stamps), int), runs, rate, done)

    # From here on a row is a distinct stamp, with the values that it had `before` and has `after`.
    rows = len(stamps)
    before = values
    after = values
    steps = steps_within(stamps, runs)
    stepped = np.empty(0, int)
    if not steps.all():
        last = np.flatnonzero(np.r_[steps > 0, True])
        first, stamps, runs = np.r_[0, last[:-1] + 1], stamps[last], runs[last]
        steps = steps_within(stamps, runs)
        before = values[first]
        after = last_known(values, first, last)
        stepped = np.flatnonzero(differ(before[:, :n_inputs], after[:, :n_inputs]))
    gaps = find_gaps(steps, after[:-1], before[1:], n_inputs, pace, final)
    starts, ends = np.r_[0, gaps + 1], np.r_[gaps, len(steps)]
    if ((stamps[ends] - stamps[starts]) / rate + 1).sum() * values.shape[1] > MAX_CELLS:
        raise ValueError(
            f"At {rate:g} s a sample, the grid would pass the limit of {MAX_CELLS:,} values. "
            "Check the time column for a wrong stamp, or read a shorter log."
        )
    slots = np.empty(len(stamps), int)
    jitter = False
    lead = np.isin(starts, stepped)  # a step at the start adds a sample before it
    offsets = np.empty(len(starts), int)
    total = 0
    for index, (start, end) in enumerate(zip(starts, ends + 1, strict=True)):
        position = in_samples(stamps[start:end] - stamps[start], rate)
        own = np.rint(position).astype(int) if pace.uneven else _slots(position)
        jitter = jitter or np.abs(own - position).max() > 1e-3
        offsets[index] = total + lead[index]
        slots[start:end] = own + offsets[index]
        total = slots[end - 1] + 1

    kept = np.flatnonzero(np.r_[slots[1:] > slots[:-1], True])  # of rows that share a sample, the last
    if len(kept) < len(slots):
        after = last_known(after, np.r_[0, kept[:-1] + 1], kept)
    source = np.full(total, -1)
    source[slots[kept]] = np.arange(len(kept))
    early = stepped[source[slots[stepped] - 1] < 0]
    early = early[slots[early] > 0]
    source[slots[early] - 1] = len(kept) + np.arange(len(early))
    filled = source >= 0
    held = source[np.maximum.accumulate(np.where(filled, np.arange(total), 0))]
    table = (np.r_[after, before[early]] if len(early) else after).T.take(held, axis=1).T
    table[np.flatnonzero(~filled), n_inputs:] = np.nan

    lengths = np.diff(offsets - lead, append=total)
    groups = np.repeat(np.arange(len(starts)), lengths)
    counts = [
        (len(stepped), "repeated stamp", "read as a step"),
        (rows - len(stepped) - len(kept), "surplus row", "dropped"),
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
    if np.abs(drift).max() >= 0.6:  # not ½, at which a change of rate may leave the stamps
        smooth = median_filter(drift, min(25, len(drift) // 2 * 2 - 1), mode="mirror")
        slips = np.rint(smooth)
        clear = np.abs(smooth - slips) < 0.4  # hysteresis: near a half, the last clear slip stands
        slots = counted_steps + slips[np.maximum.accumulate(np.where(clear, np.arange(len(slips)), 0))]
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
    time = origin[starts] + dt * bins[starts]
    return Grid(means, time, np.r_[0, np.cumsum(breaks)], grid.runs[starts], dt, done)
