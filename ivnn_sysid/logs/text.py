"""Delimited text: CSV, TSV and columns separated by spaces."""

import codecs
import csv
import io
import re
from collections import Counter
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ..data.record import counted
from .header import HEAD_ROWS, Header, find_header
from .labelled import is_stamped, read_labelled, split_stamp, stamps_as_column
from .numbers import AMBIGUOUS, decimal_mark, is_missing
from .spellings import DURATION, filled_width, is_value
from .table import Table

_DELIMITERS = ["\t", ";", ",", "|", " "]
_COMMENT = re.compile(r"\s*#(?![A-Z/0]+[!?]|N/A)")  # not a spreadsheet's #DIV/0!


def read_text(path: Path, decimal: str | None, encoding: str | None, head_only: bool) -> Table:
    data = _as_utf8(path, encoding)
    lines = _head(data)
    if (labelled := read_labelled(data, lines)) is not None:
        return labelled
    stamped = is_stamped(lines)
    bare = [split_stamp(line)[1] for line in lines] if stamped else lines
    delimiter = max(_DELIMITERS, key=lambda delimiter: _plausibility(bare, delimiter))
    if stamped:
        data = stamps_as_column(data, delimiter)
        lines = _head(data)
    rows = [_split(line, delimiter) for line in lines]
    _refuse_events(lines, rows)
    header = find_header(rows)
    if delimiter == " ":
        header = _align_names(header, lines, rows)
    body = [row for row in rows[header.start :] if row and not _COMMENT.match(row[0])]
    # Words in the rows may be tags, which only the whole file lists.
    if head_only and all(is_value(cell) or is_missing(cell) for row in body for cell in row):
        return Table(header.names, header.units, [])

    cells = {cell for row in body for cell in row}
    mark = decimal or decimal_mark(cells)
    unsure = not mark and delimiter != "," and any(re.fullmatch(AMBIGUOUS, cell) for cell in cells)
    width = max([len(header.names), *map(len, body)])
    # Some loggers leave out empty cells at the end of a row.
    short = sum(len(row) < len(header.names) for row in body[:-1])
    short_is_usual = delimiter != " " and 4 * short > len(body)
    # pandas cannot take the comma for both, and would read 1.012 as a fraction.
    frame = _parse(data, header, delimiter, width, mark, as_text=unsure or mark == delimiter == decimal)
    frame, done, breaks = _drop_non_data(frame, data, header, delimiter, short_is_usual)
    if unsure:
        mark = decimal_mark(cell.strip() for at in frame for cell in frame[at].dropna().unique())
    columns = [frame[at] for at in range(len(header.names))]
    title = [[line] for line in lines[: header.start]] if delimiter == " " else rows[: header.start]
    return Table(header.names, header.units, columns, mark, delimiter, done, header.aliases, title, breaks)


def _head(data: bytes) -> list[str]:
    return [line.decode().rstrip("\n") for line in islice(io.BytesIO(data), HEAD_ROWS)]


def _as_utf8(path: Path, encoding: str | None) -> bytes:
    from bs4 import UnicodeDammit

    if not path.stat().st_size:
        raise ValueError("The file is empty.")
    known = [codecs.lookup(encoding).name] if encoding else []
    read = UnicodeDammit(path.read_bytes(), known, user_encodings=["utf-8", "windows-1252"])
    data = (read.unicode_markup or "").encode().rstrip(b"\0\x1a")
    # Lines end in \n, \r\n, \r\r\n (Python's csv module on Windows) or \r alone.
    data = data.replace(b"\r", b"" if b"\n" in data else b"\n")
    if b"\0" in data:
        data = re.sub(rb"(?m)^\0+", b"", data)  # a serial port sends them as it opens
        if (at := data.find(b"\0")) >= 0:
            row = data.count(b"\n", 0, at) + 1
            raise ValueError(
                f"Row {row} holds NUL bytes. If a logger lost power there, delete the row. If this is "
                "UTF-16, give encoding='utf-16-le'. If it is not a text file, end its name in .xlsx, "
                ".parquet or .mat."
            )
    return data


def _split(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        line = line.replace("\t", " ").strip()
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error as error:
        raise ValueError(f"The line that starts {line[:30]!r} is not a row of a table: {error}.") from None
    return [cell.strip() for cell in cells]


def _plausibility(lines: list[str], delimiter: str) -> tuple[float, bool, bool]:
    """How much of the text becomes values, whether the names fit them, and whether anything was split."""
    lines = [line for line in lines if line.strip('\t;,| "')]
    rows, body = (
        [row for line in part if any(row := _split(line, delimiter))]
        for part in (lines[:50], lines[len(lines) // 2 :][-20:])
    )
    if not body:
        return 0, False, False
    width = max(map(filled_width, body))
    cells = [cell for row in body for cell in row if not is_missing(cell)]
    # The right delimiter leaves no other one between digits, where a column of words is no fault.
    broken = sum(
        not _is_whole(cell) and bool(re.search(r"\d\s*[\t;,| ]|[\t;,|]\s*-?\d", cell)) for cell in cells
    )
    whole = sum(map(_is_whole, cells))
    labels = [row for row in rows if not any(map(is_value, row))]
    numbered = [row for row in rows if not is_value(row[0]) and all(map(str.isdecimal, row[1:]))]
    named = not labels or any(len(row) >= width for row in labels + numbered)
    return whole / max(whole + broken, 1), named, width > 1


def _is_whole(cell: str) -> bool:
    """1,200.5 is one number, and 1,0.5 is two."""
    mixed = re.fullmatch(r"[-+]?[\d.]*,[\d.,]*", cell) and "." in cell
    return decimal_mark([cell]) is not None if mixed else is_value(cell) or bool(DURATION.fullmatch(cell))


def _refuse_events(lines: list[str], rows: list[list[str]]) -> None:
    """Some programs print events, such as ``pwm: 10.3 1``, among the samples. Those are a second table."""
    samples = [at for at, row in enumerate(rows) if row and is_value(row[0])]
    width = max((len(rows[at]) for at in samples), default=0)
    events = [at for at, row in enumerate(rows) if len(row) > width and all(map(is_value, row[1:]))]
    labels = Counter(rows[at][0] for at in events if rows[at][0][:1].isalpha())
    for at in events:
        if labels[rows[at][0]] > 1 and at + 1 in samples and len(rows[at + 1]) == width > 1:
            raise ValueError(
                f"There are two kinds of line: events such as row {at + 1} ({lines[at][:40]!r}), and samples "
                f"such as row {at + 2} ({lines[at + 1][:40]!r}). Delete the events, or make them a column."
            )


def _align_names(header: Header, lines: list[str], rows: list[list[str]]) -> Header:
    """With spaces as the delimiter, a space in a name or a date would shift the names off their columns."""
    body = [row for row in rows[header.start :] if row and not _COMMENT.match(row[0])]
    if not header.rows or not body:
        return header
    width = int(np.median([len(row) for row in body]) + 0.5)
    line = next((line for line, row in zip(lines, rows, strict=True) if row == header.rows[0]), "")
    names = [name for name in header.names if name not in ("#", "%")]
    joined = re.findall(r"\S+(?: [(\[][^)\]]*[)\]])?", line)
    for option in (names, joined, re.split(r"\s{2,}|\t", line.strip())):
        if len(option) == width:
            return replace(header, aliases=[], names=option, units=(header.units + [""] * width)[:width])
    clocks = [at for at, cell in enumerate(body[0]) if at and ":" in cell]
    if len(names) == width - 1 and clocks:
        at = clocks[0] - 1
        units = [*header.units[:at], "", *header.units[at:]]
        return replace(header, aliases=[], names=[*names[:at], "date", *names[at:]], units=units)
    raise ValueError(
        f"The header {line[:60]!r} has {len(names)} words for {width} columns. Put names that contain spaces "
        "in quotes, or save the file as CSV."
    )


def _parse(data: bytes, header: Header, delimiter: str, width: int, mark: str | None, as_text: bool) -> Any:
    import warnings

    import pandas as pd

    stream = io.BytesIO(data)
    for _ in range(header.start):  # not skiprows, which a lone quote in a title would derail
        stream.readline()
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame = pd.read_csv(
                stream,
                sep=r"\s+" if delimiter == " " else delimiter,
                header=None,
                names=range(width),
                decimal="," if mark == "," and delimiter != "," else ".",
                dtype=str if as_text else None,
                skipinitialspace=True,
                skip_blank_lines=False,  # so that rows keep their numbers
            )
    except pd.errors.ParserError as error:
        cause = re.sub(r"(?:line|row) (\d+)", lambda at: f"row {int(at[1]) + header.start}", str(error))
        raise ValueError(f"{cause.split('error: ')[-1].strip()}. Correct or delete that row.") from None
    frame.index = pd.RangeIndex(header.start + 1, header.start + 1 + len(frame))
    return frame


def _drop_non_data(
    frame: Any, data: bytes, header: Header, delimiter: str, short_is_usual: bool
) -> tuple[Any, tuple[str, ...], tuple[int, ...]]:
    """Drop blank rows, comments and repeats of the header, and refuse a row whose cells may have shifted."""
    count = len(header.names)
    open_ended = frame[count - 1].isna().to_numpy()
    odd = frame.iloc[:, count:].notna().any(axis=1).to_numpy(copy=True)
    keys = {row[0] for row in header.rows if row[0]}
    if frame[0].dtype.kind not in "fiub":
        odd |= frame[0].astype("string").str.startswith(("#", *keys), na=False).to_numpy(bool)
        odd |= frame[0].isin(header.names).to_numpy(bool)
    for written in header.rows:  # a row of units or statistics may start with empty cells
        at = next(at for at, cell in enumerate(written) if cell)
        if 0 < at < count and frame[at].dtype.kind not in "fiub":
            odd |= (frame[at] == written[at]).to_numpy(bool)
    if not (odd | open_ended).any():
        return frame, (), ()
    lines = data.rstrip(b"\n").split(b"\n")
    if delimiter != " ":  # an empty last cell is common, and needs no closer look if its row is whole
        rows = np.flatnonzero(open_ended & frame[0].notna().to_numpy())
        mark = delimiter.encode()
        least = 0 if short_is_usual else count - 1
        whole = [line.count(mark) >= least for line in lines[header.start :]]
        open_ended = open_ended.copy()
        open_ended[rows] = ~np.array(whole)[rows]
    dropped, breaks, done, commented = [], [], [], 0
    # In a column of words, #2 is a tag. In one of numbers or dates, it is a row that was commented out.
    leading = frame[0].dropna().astype("string").str.strip()
    leading = leading[~leading.str.startswith("#") & ~leading.isin(keys)].head(HEAD_ROWS)
    tagged = 2 * sum(map(is_value, leading)) < max(len(leading), 1)
    end = len(lines)  # the last line with a value
    while end > header.start and not any(map(is_value, _split(lines[end - 1].decode(), delimiter))):
        end -= 1
    for row in frame.index[odd | open_ended]:
        line = lines[row - 1].decode() if row <= len(lines) else ""
        cells = _split(line, delimiter) if line else []
        if not any(cells) and count == 1 and cells:  # "", a missing value in a single column
            continue
        short = len(cells) < count and not short_is_usual
        if cells not in header.rows:
            _refuse_other_names(row, cells, header.names)
        if _COMMENT.match(line):
            like_data = len(cells) >= count >= filled_width(cells) and any(map(is_value, cells[1:]))
            if not (like_data and tagged and re.match(r"#\S", cells[0])):
                dropped.append(row)
                commented += like_data
        elif not any(cells) or cells in header.rows or cells[:count] == header.names:
            dropped.append(row)
            if len(cells) > 1:  # a blank line is only layout
                breaks.append(row)
        elif short and row > end:
            dropped.append(row)
            done.append(f"the closing line {line[:30]!r} dropped")
        elif short and row == len(lines):
            dropped.append(row)
            done.append("an unfinished last row dropped")
        elif short or filled_width(cells) > count:
            raise ValueError(
                f"Row {row} ({line[:60]!r}) has {filled_width(cells)} cells for {count} columns. Give every "
                "column a name, write NaN for a missing value, and put numbers that hold commas in quotes."
            )
    if commented:
        done.append(f"{counted(commented, 'row')} commented out with # dropped")
    return frame.drop(index=dropped), tuple(done), tuple(breaks)


def _refuse_other_names(row: int, cells: list[str], names: list[str]) -> None:
    """A logger that was set up anew writes its header again, and the columns may have moved."""
    again = [cell for cell in [cells[0].lstrip("#% "), *cells[1:]] if cell] if cells else []
    names = [name for name in [names[0].lstrip("#% "), *names[1:]] if name]
    words = [cell for cell in again if not is_value(cell)]
    like_names = len(words) == len(again) > 1 and 2 * len(set(words) & set(names)) > len(again)
    if like_names and len(again) >= len(names) and again != names[: len(again)]:
        raise ValueError(
            f"Row {row} names the columns anew, as {', '.join(again)[:60]!r}. Save the rows from there on in "
            "a file of their own."
        )
