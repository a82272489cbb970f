"""From a file to a Record."""

import codecs
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import numpy as np

from ..signals.arrays import Floats, Ints, check_sample_time
from ..signals.record import Record, counted
from .clock import SECONDS_IN, find_time, read_seconds
from .columns import require_column
from .formats import read_table
from .grid import Grid, put_on_grid, steps_within
from .numbers import read_numbers
from .runs import label_experiments, read_runs
from .table import Table

Columns = Sequence[str | int] | str | int | None
logger = logging.getLogger("ivnn_sysid")


def read_log(
    path: str | PathLike[str],
    inputs: Columns = (),
    outputs: Columns = (),
    time: str | int | None = None,
    dt: float | None = None,
    *,
    groups: str | int | None = None,
    missing: Sequence[float | str] | float | str | None = (),
    time_unit: str | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    sheet: str | int | None = None,
    encoding: str | None = None,
) -> Record:
    r"""Read a log from delimited text, a workbook, Parquet or a MATLAB file.

    Parameters
    ----------
    path : path-like
        The file.
    inputs, outputs : sequence of str or int
        Columns by name, ignoring case and spaces, or by position from 0. Either may be empty.
    time : str, int or False, optional
        The time column. By default it is found by its name or its dates. ``False`` takes the rows as
        evenly spaced.
    dt : float, optional
        The sample time in seconds. One coarser than the log's averages, and a finer one is an error.
        With no time column it states the time between rows.
    time_unit : {"ns", "us", "ms", "s", "min", "h", "d"}, optional
        By default the unit in the time column's name or below it, else seconds.
    decimal : {".", ","}, optional
        Settles numbers like 1,234.
    dayfirst : bool, optional
        Settles dates like 01/02/2024.
    sheet : str or int, optional
        Settles a workbook with several sheets of numbers.
    encoding : str, optional
        For text that is neither Unicode nor Windows-1252.

    Returns
    -------
    Record
        Its ``note`` says what was done, and its ``time`` is each row's time in seconds.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "rig.csv")
    ...     _ = path.write_text("time (ms);Valve;Level\n0;0;1,5\n500;1;1,5\n1000;1;1,75\n")
    ...     read_log(path, inputs=["valve"], outputs=["level"])
    Record(3 samples, 1 input (Valve), 1 output (Level), dt=0.5)
    """
    path, dt = Path(path).expanduser(), None if dt is None else check_sample_time(dt)
    _check_options(time_unit, decimal, encoding)
    with _naming(path):
        table = read_table(path, decimal, encoding, sheet)
        ins, outs = _positions(table, inputs), _positions(table, outputs)
        chosen = ins + outs
        if time is None:
            clock = find_time(table, chosen)
        else:
            clock = None if time is False else require_column(table.names, time)
        _check_choice(table, chosen, clock)
        values = np.array([read_numbers(table, column, decimal) for column in chosen]).T
        values[np.isin(values, np.array(() if missing is None else missing, float))] = np.nan
        runs = None if groups is None else read_runs(table, require_column(table.names, groups))
        number = np.zeros(len(values), int) if runs is None else runs.number
        empty = int(np.isnan(values).sum())
        if clock is None:
            stamps = None if dt is None else dt * np.arange(len(values))
            labels = None if runs is None else np.array(runs.labels)[number]
            done = ["no time column, so rows are taken as evenly spaced"]
            rows = table.columns[chosen[0]].index
            if skipped := int(rows[-1] - rows[0] + 1 - len(rows)):
                done.append(f"{counted(skipped, 'row')} with no data left out")
        else:
            seconds, understood = read_seconds(table, clock, time_unit, decimal, dayfirst)
            grid = _grid(table, clock, seconds, values, number, len(ins), dt)
            values, stamps, dt = grid.values, grid.time, grid.dt
            labels = grid.groups if grid.groups[-1] else None
            if runs is not None:
                labels = label_experiments(runs, grid.runs, grid.groups)
            done = [f"time from {table.names[clock]!r} ({understood})", *grid.done]
    done += table.done
    if empty:
        done.append(f"{counted(empty, 'empty cell')} taken as missing")
    note = f"{path.name}: {counted(len(values), 'sample')}{f' at {dt:g} s' if dt else ''}; {'; '.join(done)}."
    logger.info("%s", note)
    names = [table.names[column] for column in chosen]
    X, y = values[:, : len(ins)], values[:, -1] if len(outs) == 1 else values[:, len(ins) :]
    return Record(
        X, y if outs else None, dt, names[: len(ins)], names[len(ins) :], labels, time=stamps, note=note
    )


def read_columns(
    path: str | PathLike[str], *, sheet: str | int | None = None, encoding: str | None = None
) -> list[str]:
    r"""The names of a log's columns, as `read_log` sees them.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "rig.csv")
    ...     _ = path.write_text("Rig 2\ntime, T.1\n0, 20.5\n1, 20.7\n")
    ...     read_columns(path)
    ['time', 'T.1']
    """
    path = Path(path).expanduser()
    with _naming(path):
        return read_table(path, None, encoding, sheet, head_only=True).names


def read_units(path: Path, *, sheet: str | int | None = None, encoding: str | None = None) -> dict[str, str]:
    """Each column's entry in the row of units, or "" where it has none."""
    with _naming(path):
        table = read_table(path.expanduser(), None, encoding, sheet, head_only=True)
    return dict(zip(table.names, table.units, strict=False))


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from error.__cause__


def _check_options(time_unit: str | None, decimal: str | None, encoding: str | None) -> None:
    if time_unit is not None and time_unit not in SECONDS_IN:
        raise ValueError(f"time_unit must be 'ns', 'us', 'ms', 's', 'min', 'h' or 'd', not {time_unit!r}.")
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")
    if encoding is not None:
        codecs.lookup(encoding)


def _positions(table: Table, wanted: Columns) -> list[int]:
    listed = [] if wanted is None else [wanted] if isinstance(wanted, str | int) else wanted
    return [require_column(table.names, each) for each in listed]


def _check_choice(table: Table, chosen: list[int], clock: int | None) -> None:
    if not chosen:
        raise ValueError(f"Name the inputs, the outputs or both, from {table.names}.")
    for column in chosen:
        if chosen.count(column) > 1:
            raise ValueError(f"Column {table.names[column]!r} is asked for twice.")
    lengths = {table.names[at]: len(table.columns[at]) for at in [*chosen, clock] if at is not None}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The signals differ in length: {lengths}. Choose ones that were logged together.")
    if not any(lengths.values()):
        raise ValueError("There are no rows of data.")


def _grid(
    table: Table, clock: int, seconds: Floats, values: Floats, runs: Ints, n_inputs: int, dt: float | None
) -> Grid:
    known = np.flatnonzero(~np.isnan(seconds))
    unstamped = len(seconds) - len(known)
    if unstamped:
        seconds, values, runs = seconds[known], values[known], runs[known]
    steps = steps_within(seconds, runs)
    for at in np.flatnonzero(steps < 0)[:1]:
        raise ValueError(
            f"{table.place(clock, known[at + 1])}, after {table.text(clock, known[at])!r}: time runs "
            "backwards. Sort the rows or correct the stamp; if a new run starts there, give it its own file."
        )
    if not steps.any():
        raise ValueError(
            f"Time never advances in column {table.names[clock]!r}. "
            "Name another time column, or give time=False and dt."
        )
    grid = put_on_grid(seconds, values, runs, n_inputs, dt)
    if unstamped:
        grid.done.append(f"{counted(unstamped, 'row')} with no time dropped")
    return grid
