"""Opening a file as a table, by the ending of its name."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from ..data.record import counted
from .header import HEAD_ROWS, find_header
from .matlab import workspace_table
from .names import SUMMARY_KEY
from .numbers import as_text, decimal_mark
from .spellings import is_value
from .table import Table
from .text import read_text

_SUMMARY_ROWS = 20


def read_table(
    path: Path,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    head_only: bool = False,
) -> Table:
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {str(path)!r}.")
    match path.suffix.lower():
        case ".xlsx" | ".xlsm" | ".xls" | ".xlsb" | ".ods":
            return _without_summary(_read_workbook(path, sheet))
        case ".parquet" | ".pq":
            return _read_parquet(path)
        case ".mat":
            return _read_matlab(path)
    return _without_summary(read_text(path, decimal, encoding, head_only))


def _without_summary(table: Table) -> Table:
    """Rows such as Min and Max below the data are no samples."""
    if not table.columns or table.is_numeric(0):
        return table
    keys = list(as_text(table.columns[0].tail(_SUMMARY_ROWS)))
    end = max((at + 1 for at, key in enumerate(keys) if is_value(key)), default=0)
    if not end or not any(map(SUMMARY_KEY.fullmatch, keys[end:])):
        return table
    count = len(keys) - end
    done = (*table.done, f"{counted(count, 'row')} of statistics below the data dropped")
    return replace(table.take(slice(-count)), done=done)


@contextmanager
def _opening(kind: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each library has its own errors for a damaged file
        raise ValueError(f"This cannot be read as {kind} ({error}). Save it again, or as CSV.") from error


def _read_workbook(path: Path, sheet: str | int | None) -> Table:
    import pandas as pd

    with _opening("a workbook"):
        sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, engine="calamine")
    if sheet is not None:
        name = dict(enumerate(sheets)).get(sheet, sheet) if isinstance(sheet, int) else sheet
        if name not in sheets:
            raise ValueError(f"There is no sheet {sheet!r}. The sheets are {list(sheets)}.")
        sheets = {name: sheets[name]}
    # A sheet of notes beside the log holds hardly any numbers.
    logs = [
        name
        for name, cells in sheets.items()
        if cells.head(HEAD_ROWS).map(lambda cell: isinstance(cell, int | float) and cell == cell).sum().max()
        > 5
    ] or list(sheets)[:1]
    if len(logs) > 1:
        raise ValueError(f"The sheets {logs} all hold numbers. Give sheet=, or save one of them alone.")
    frame = sheets[logs[0]]
    frame.index += 1
    head = frame.head(HEAD_ROWS).to_numpy()
    rows = [["" if pd.isna(cell) else str(cell).strip() for cell in row] for row in head]
    header = find_header(rows)
    body = frame.iloc[header.start :]
    empty = body.isna().all(axis=1)
    return Table(
        header.names,
        header.units,
        [body[at][~empty].infer_objects() for at in range(len(header.names))],
        decimal_mark(cell for cell in head[header.start :].ravel() if isinstance(cell, str)),
        aliases=header.aliases,
        title=rows[: header.start],
        breaks=tuple(body.index[empty]),
    )


def _read_parquet(path: Path) -> Table:
    import pandas as pd

    if find_spec("pyarrow") is None:
        raise ImportError("A Parquet file needs pyarrow: pip install 'ivnn-sysid[parquet]'.")
    with _opening("Parquet"):
        frame = pd.read_parquet(path)
    if any(frame.index.names) or frame.index.dtype.kind in "Mmf":
        frame = frame.rename_axis([name or "time" for name in frame.index.names])
        frame = frame.reset_index(allow_duplicates=True)
    frame.index = pd.RangeIndex(1, len(frame) + 1)
    names = [str(name).strip() for name in frame.columns]
    return Table(names, [""] * len(names), [cells for _, cells in frame.items()])


def _read_matlab(path: Path) -> Table:
    from pymatreader import read_mat

    with _opening("a MATLAB file"):
        workspace = read_mat(path)
    return workspace_table(workspace)
