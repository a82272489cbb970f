"""From a file to a Record."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np

from ..data.arrays import check_sample_time
from ..data.record import Record, counted
from .columns import require_column
from .formats import read_table
from .grid import Grid, put_on_grid
from .labels import label_experiments, read_runs
from .options import Options, missing_codes
from .quality import quality_notes
from .rows import Rows, read_rows
from .stated_rate import stated_sample_time
from .tag_layout import find_layout, listed_names, refuse_mixed_rows
from .tags import read_tags

Columns = Sequence[str | int] | str | int | None
logger = logging.getLogger("ivnn_sysid")


def read_log(
    path: str | PathLike[str],
    inputs: Columns = (),
    outputs: Columns = (),
    time: str | int | None = None,
    dt: float | None = None,
    *,
    reference: Columns = (),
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
        Columns by name, ignoring case and spaces, or by position from 0. In a file with one tag a row,
        the tags. Either may be empty.
    time : str, int or False, optional
        The time column. By default it is found by its name or its dates. ``False`` takes the rows as
        evenly spaced.
    dt : float, optional
        The sample time in seconds. One coarser than the log's averages, and a finer one is an error.
        With no time column and no rate in the file's head, it states the time between rows.
    reference : sequence of str or int, optional
        For a log taken under feedback, the columns of the set points or test signals.
    groups : str or int, optional
        The column that names each row's run. Every run is an experiment, and its time may start anew.
    missing : sequence of float or str, optional
        Codes that stand for no value in the inputs and outputs, such as ``[-9999, "Bad"]``.
    time_unit : {"ns", "us", "ms", "s", "min", "h", "d", "hhmmss", "hhmm"}, optional
        By default the unit in the time column's name or below it, else seconds if that is plausible.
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
        Its ``note`` says what was done, and its ``time`` is each row's time in seconds. It has the
        units that the file gives.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "rig.csv")
    ...     _ = path.write_text("time (ms);Valve;Level\n0;0;1,5\n500;1;1,5\n1000;1;1,75\n")
    ...     read_log(path, inputs=["valve"], outputs=["level"])
    Record(3 samples, 1 input (Valve), 1 output (Level), dt=0.5)
    """
    path = Path(path).expanduser()
    dt = None if dt is None else check_sample_time(dt)
    options = Options(time, time_unit, decimal, dayfirst, missing_codes(missing))
    m = len(_listed(inputs))
    outs = _listed(outputs)
    ins = _listed(inputs) + _listed(reference)  # a set point is held between its moves, as an input is
    with _naming(path):
        table = read_table(path, decimal, encoding, sheet)
        table = table.named_for([*ins, *outs, *_listed(time), *_listed(groups)])
        grouping = None if groups is None else require_column(table.names, groups, table.aliases)
        runs = None if grouping is None else read_runs(table, grouping)
        clock = None if time is None or time is False else require_column(table.names, time, table.aliases)
        layout = find_layout(table, ins + outs, grouping, clock)
        if layout is not None and layout.is_meant(table, ins + outs, timed=time is not False):
            rows = read_tags(table, layout, ins + outs, len(ins), runs, options)
        else:
            refuse_mixed_rows(table, ins + outs, grouping, clock)
            rows = read_rows(table, ins + outs, grouping, runs, options)
            rows.done.extend(quality_notes(table))
        stated = stated_sample_time(table.settings.get(rows.names[0], [])) or stated_sample_time(table.title)
        grid = _sampled(rows, len(ins), dt, stated, as_written=time is False)
    labels = grid.groups if grid.groups[-1] else None
    done = [*rows.done, *grid.done]
    if rows.labels is not None:
        labels = label_experiments(rows.labels, grid.runs, grid.groups)
        done.append(f"{counted(int(grid.groups[-1]) + 1, 'experiment')}, by {table.names[grouping or 0]!r}")
    elif labels is not None:
        done.append(f"split at long gaps into {labels[-1] + 1:,} experiments")
    rate = f" at {grid.dt:g} s" if grid.dt else ""
    note = f"{path.name}: {counted(len(grid.values), 'sample')}{rate}; {'; '.join([*done, *table.done])}."
    logger.info("%s", note)
    X, references, y = np.hsplit(grid.values, [m, len(ins)])
    return Record(
        X,
        None if not outs else y[:, 0] if len(outs) == 1 else y,
        grid.dt or None,
        rows.names[:m],
        rows.names[len(ins) :],
        labels,
        time=grid.time if grid.dt else None,
        note=note,
        input_units=rows.units[:m],
        output_units=rows.units[len(ins) :],
        reference=references if len(ins) > m else None,
        source=path.name,
    )


def read_columns(
    path: str | PathLike[str], *, sheet: str | int | None = None, encoding: str | None = None
) -> list[str]:
    r"""The names of a log's columns, as `read_log` sees them.

    For a file with one tag a row, they are the time column and the tags.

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
        table = read_table(path, None, encoding, sheet, head_only=True)
        layout = find_layout(table, [], None, None) if table.columns else None
    return table.names if layout is None else listed_names(table, layout)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from error.__cause__


def _listed(wanted: Columns) -> list[str | int]:
    return [] if wanted is None else [wanted] if isinstance(wanted, str | int) else list(wanted)


def _sampled(rows: Rows, n_inputs: int, dt: float | None, stated: float | None, as_written: bool) -> Grid:
    """A grid whose `dt` is 0 has no known sample time."""
    if rows.seconds is not None:
        return put_on_grid(rows.seconds, rows.values, rows.runs, n_inputs, dt, stated)
    count = np.arange(len(rows.values))
    if stated and not (as_written and dt) and len(count) > rows.runs[-1] + 1:
        grid = put_on_grid(stated * count, rows.values, rows.runs, n_inputs, dt, stated)
        return replace(grid, done=[f"the file states {stated:g} s a row", *grid.done])
    experiments = np.r_[0, np.cumsum(np.diff(rows.runs) != 0)]
    return Grid(rows.values, (dt or 0.0) * count, experiments, rows.runs, dt or 0.0, [])
