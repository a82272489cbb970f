"""Turning one tag a row into one column a tag."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..data.arrays import Floats, Ints
from ..data.record import counted
from .clock import read_stamps
from .columns import find_column, folded, listed
from .labels import Runs
from .merge import aligned
from .numbers import as_text, read_numbers
from .options import Options
from .pace import LONG_GAP
from .quality import bad_quality
from .rows import Rows, check_choice, choose_time, missing_note, require_advance
from .stamps import Stamps, in_order, steps_within, unwound
from .table import Table
from .tag_layout import UNIT, WHOLE_VALUE, Layout, find_named, listed_names
from .units import split_unit


def read_tags(
    table: Table,
    layout: Layout,
    wanted: Sequence[str | int],
    n_inputs: int,
    runs: Runs | None,
    options: Options,
) -> Rows:
    import pandas as pd

    chosen, names = _choose(table, layout, wanted)
    clock = choose_time(table, [layout.tag, layout.value], options)
    if clock is None:
        raise ValueError("This file has one tag a row, and only their times pair them. Leave out time=False.")
    # Tags that were not asked for may hold words, and keep other hours.
    mine = np.flatnonzero(np.isin(layout.codes, chosen))
    signal = np.argmax(layout.codes[mine, None] == chosen, axis=1)
    number = np.zeros(len(mine), int)
    labels = None
    if runs is not None:
        codes, distinct = pd.factorize(pd.Series(runs.labels))
        number = codes[runs.number[mine]]
        labels = list(distinct)
    done = [f"one tag a row, from {table.names[layout.tag]!r} and {table.names[layout.value]!r}"]
    done += _label_notes(layout, chosen)
    table = table.take(mine)
    bad, doubts = bad_quality(table)
    cells = list(table.columns)
    for column in find_named(table, WHOLE_VALUE):  # a database keeps each type of value in its own column
        if cells[column].notna().any():
            cells[layout.value] = cells[layout.value].astype(object).fillna(cells[column])
    cells[layout.value] = cells[layout.value].mask(bad) if bad.any() else cells[layout.value]
    values = read_numbers(replace(table, columns=cells), layout.value, options.decimal, options.missing)
    units = [_unit(table.take(signal == at), layout, name) for at, name in enumerate(names)]
    clock, stamps = read_stamps(table, clock, options)
    seconds, rows, understood = _times(table, clock, stamps, signal, number, names)
    done += [f"time from {table.names[clock]!r} ({understood})", *doubts, *missing_note(values, options)]
    rows = rows[np.lexsort((seconds[rows], number[rows]))]
    seconds, wide, number = _pivot(
        seconds[rows], values[rows], signal[rows], number[rows], len(names), n_inputs
    )
    require_advance(table.names[clock], seconds, number)
    if n_inputs > 0:
        done.append("inputs held between their rows")
    return Rows(names, units, wide, seconds, number, labels, done)


def _choose(table: Table, layout: Layout, wanted: Sequence[str | int]) -> tuple[list[int], list[str]]:
    """Positions among the tags, and the names that the record is to have."""
    names = listed_names(table, layout)
    lead = len(names) - len(layout.tags)
    chosen = []
    asked = []
    for each in wanted:
        # Tags may be numbers, so digits are never a position here.
        at = find_column(names, each)
        if isinstance(each, str) and each.strip().isdecimal() and each.strip() not in names:
            at = None
        if at is None or (at < lead and (len(layout.tags) > 1 or at != layout.value)):
            raise ValueError(
                f"There is no tag {each!r}. This file has one tag a row, in column "
                f"{table.names[layout.tag]!r}, so name the inputs and outputs from {listed(layout.tags)}. If "
                "that column is only a remark on one signal, delete it."
            )
        chosen.append(max(at - lead, 0))
        asked.append(names[at])
    check_choice(layout.tags, chosen)
    return chosen, asked


def _label_notes(layout: Layout, chosen: list[int]) -> list[str]:
    notes = [
        f"{other!r} taken as {'another tag than ' * (other in layout.tags)}{tag!r}"
        for tag in (layout.tags[at] for at in chosen)
        for other in layout.spellings
        if other != tag and folded(other) == folded(tag)
    ]
    untagged = int((layout.codes < 0).sum())
    return [*notes, f"{counted(untagged, 'row')} with no tag dropped"] if untagged > 0 else notes


def _unit(table: Table, layout: Layout, name: str) -> str:
    for column in find_named(table, UNIT)[:1]:
        units = [unit for unit in as_text(table.columns[column]).unique() if unit]
        if len(units) > 1:
            raise ValueError(f"Tag {name!r} is in several units, {units}. Convert its rows to one.")
        if units:
            return str(units[0])
    return split_unit(name)[1] or table.unit(layout.value)


def _times(
    table: Table, clock: int, stamps: Stamps, signal: Ints, runs: Ints, names: list[str]
) -> tuple[Floats, Ints, str]:
    """Each row's time, the rows that have one, and how it was understood."""
    if stamps.period is not None and np.count_nonzero(np.diff(signal)) >= len(names):
        stamps = replace(unwound(stamps), period=None)  # tags that take turns pass midnight together
    seconds = stamps.seconds.copy()
    kept = []
    changes = set()
    for at, name in enumerate(names):
        rows = np.flatnonzero(signal == at)
        own = unwound(replace(stamps, seconds=stamps.seconds[rows]))
        seconds[rows] = own.seconds
        changes.add(own.understood)
        rows = rows[in_order(table.take(rows), clock, own, runs[rows])]
        if 3 * (steps_within(seconds[rows], runs[rows]) == 0).sum() > len(rows):
            raise ValueError(
                f"Many rows of tag {name!r} share their time with another. If a further column tells them "
                "apart, give it as groups=. Otherwise export the stamps with more digits, and each row once."
            )
        kept.append(rows)
    if len(changes) > 1:
        raise ValueError(
            "Daylight saving begins or ends in this log, and not every tag shows where. "
            "Export the times in UTC, or with their offset."
        )
    return seconds, np.concatenate(kept), changes.pop()


def _pivot(
    seconds: Floats, values: Floats, signal: Ints, runs: Ints, width: int, n_inputs: int
) -> tuple[Floats, Floats, Ints]:
    # Tags that are polled in turn have stamps a moment apart. The busiest sets the pace.
    seconds = aligned(seconds, signal == np.argmax(np.bincount(signal)), runs)
    new = np.r_[True, steps_within(seconds, runs) > 0]
    row = np.cumsum(new) - 1
    seconds = seconds[new]
    runs = runs[new]
    wide = np.full((len(seconds), width), np.nan)
    started = np.ones(len(seconds), bool)
    for at in range(width):
        own = np.flatnonzero(signal == at)
        own = own[np.r_[np.diff(row[own]) > 0, True]]  # of values that share a row, the last
        wide[row[own], at] = values[own]
        if at < n_inputs:  # a historian writes an input when it changes
            latest = row[own][np.maximum(np.searchsorted(row[own], np.arange(len(seconds)), "right") - 1, 0)]
            started &= (latest <= np.arange(len(seconds))) & (runs[latest] == runs)
            fresh = seconds - seconds[latest] <= _longest_hold(seconds[row[own]], values[own])
            wide[:, at] = np.where(fresh, wide[latest, at], np.nan)
    if not started.any():
        raise ValueError("The inputs have no time or run in common. Choose tags that were logged together.")
    return seconds[started], wide[started], runs[started]


def _longest_hold(seconds: Floats, values: Floats) -> float:
    """A tag that is written at a steady rate, changed or not, has failed when it falls silent."""
    steps = np.diff(seconds)
    if len(steps) < 5 or not (np.diff(values) == 0).any():
        return np.inf
    usual = float(np.median(steps))
    return (LONG_GAP + 0.5) * usual if (np.abs(steps - usual) < 0.25 * usual).mean() > 0.8 else np.inf
