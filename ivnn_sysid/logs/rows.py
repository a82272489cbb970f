"""The chosen signals of a table that has one column a signal."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.arrays import Floats, Ints
from ..data.record import counted
from .clock import read_stamps
from .columns import require_column
from .labels import Runs
from .numbers import read_numbers
from .options import Options
from .stamps import in_order, steps_within, unwound
from .table import Table
from .time_column import find_time, own_time
from .units import words_of

_COUNTER = re.compile(
    r"(sample|scan|record|rec|frame|seq|sequence|packet)(no|nr|number|index|count|counter)?"
)


@dataclass(frozen=True)
class Rows:
    """Run by run, oldest first."""

    names: list[str]
    units: list[str]
    values: Floats
    seconds: Floats | None
    runs: Ints
    labels: list[Any] | None  # of the runs, if a column names them
    done: list[str]


def read_rows(
    table: Table, wanted: Sequence[str | int], grouping: int | None, runs: Runs | None, options: Options
) -> Rows:
    chosen = [require_column(table.names, each, table.aliases) for each in wanted]
    check_choice(table.names, chosen)
    clock = choose_time(table, chosen if grouping is None else [*chosen, grouping], options)
    if clock is not None and options.time is None:
        clock = own_time(table, clock, chosen)
    lengths = {table.names[at]: len(table.columns[at]) for at in [*chosen, clock, grouping] if at is not None}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The signals differ in length: {lengths}. Choose ones that were logged together.")
    if not any(lengths.values()):
        raise ValueError("There are no rows of data.")
    values = np.array([read_numbers(table, column, options.decimal, options.missing) for column in chosen]).T
    names = [table.names[at] for at in chosen]
    units = [table.unit(at) for at in chosen]
    number = np.zeros(len(values), int) if runs is None else runs.number
    labels = None if runs is None else runs.labels
    empty = missing_note(values, options)
    if clock is None:
        index = table.columns[chosen[0]].index
        done = ["no time column, so rows are taken as evenly spaced"]
        if skipped := int(index[-1] - index[0] + 1 - len(index)):
            done.append(f"{counted(skipped, 'row')} with no data left out")
        order = np.argsort(number, kind="stable")
        stretch = _stretches(index.to_numpy(), table.breaks)
        if options.time is None and runs is None and (counter := _row_counter(table, chosen)) is not None:
            jumps = np.r_[0, np.cumsum(np.diff(table.columns[counter]) != 1)]
            stretch = stretch + jumps
            if jumps[-1]:
                done.append(f"{counted(int(jumps[-1]), 'jump')} in {table.names[counter]!r}")
        number, stretch = number[order], stretch[order]
        starts = np.r_[True, (np.diff(number) != 0) | (np.diff(stretch) != 0)]
        labels = None if labels is None else [labels[run] for run in number[starts]]
        return Rows(names, units, values[order], None, np.cumsum(starts) - 1, labels, done + empty)

    clock, stamps = read_stamps(table, clock, options)
    stamps = unwound(stamps)
    rows = in_order(table, clock, stamps, number)
    seconds, number = stamps.seconds[rows], number[rows]
    require_advance(table.names[clock], seconds, number)
    done = [f"time from {table.names[clock]!r} ({stamps.understood})"]
    if len(seconds) > 1 and runs is None and not isinstance(rows, slice) and rows[0] > rows[-1]:
        done.append("read from the last row up")
    if unstamped := len(values) - len(seconds):
        done.append(f"{counted(unstamped, 'row')} with no time dropped")
    return Rows(names, units, values[rows], seconds, number, labels, done + empty)


def choose_time(table: Table, taken: Sequence[int], options: Options) -> int | None:
    if options.time is None:
        return find_time(table, taken)
    return None if options.time is False else require_column(table.names, options.time, table.aliases)


def check_choice(names: list[str], chosen: list[int]) -> None:
    if not chosen:
        raise ValueError(f"Name the inputs, the outputs or both, from {names}.")
    for column in chosen:
        if chosen.count(column) > 1:
            raise ValueError(f"Column {names[column]!r} is asked for twice.")


def require_advance(name: str, seconds: Floats, runs: Ints) -> None:
    steps = steps_within(seconds, runs)
    if not ((steps > 0) & (steps < np.inf)).any():
        raise ValueError(
            f"Time never advances in column {name!r}. Name another time column, or if the rows are evenly "
            "spaced, give time=False and dt."
        )


def missing_note(values: Floats, options: Options) -> list[str]:
    empty = int(np.isnan(values).sum())
    noun = "empty or coded cell" if options.missing else "empty cell"
    return [f"{counted(empty, noun)} taken as missing"] if empty else []


def _row_counter(table: Table, chosen: list[int]) -> int | None:
    """A column that numbers the samples, and so shows where some were lost."""
    for at, cells in enumerate(table.columns):
        named = _COUNTER.fullmatch("".join(words_of(table.names[at])))
        alike = at not in chosen and len(cells) == len(table.columns[chosen[0]])
        if named and alike and cells.dtype.kind in "iuf" and cells.notna().all():
            steps = np.diff(cells.to_numpy(float))
            # A narrow counter starts again, and loses nothing.
            wraps = (cells.iloc[1:] == 0).any() and cells.max() in (255, 65535)
            if not wraps and (steps == 1).sum() > 0.8 * len(steps):
                return at
    return None


def _stretches(index: Ints, breaks: Sequence[int]) -> Ints:
    """With no time to say how long the logging stopped, every interruption ends an experiment."""
    stretch = np.searchsorted(breaks, index)
    double_spaced = np.count_nonzero(np.diff(stretch)) > max(0.9 * (len(index) - 1), 1)
    return np.zeros(len(index), int) if double_spaced else stretch
