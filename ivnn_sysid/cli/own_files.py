"""Telling the files that the commands write from all others, by their contents."""

import csv
import json
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

HEAD = 2**20  # bytes; room for the header of a band on thousands of outputs


@dataclass(frozen=True)
class FileKind:
    description: str
    matches: Callable[[Path], bool]


def _head(path: Path) -> str:
    with path.open("rb") as file:
        return file.read(HEAD).decode("utf-8-sig", errors="replace")


def _is_model(path: Path) -> bool:
    from ..storage.archive import FORMAT, MANIFEST

    # The start of the manifest tells, so a model of any format number counts.
    try:
        with zipfile.ZipFile(path) as archive, archive.open(MANIFEST) as manifest:
            return manifest.read(100).startswith(json.dumps({"format": FORMAT})[:-1].encode())
    except (zipfile.BadZipFile, KeyError, EOFError, RuntimeError):
        return False


def _is_band(path: Path) -> bool:
    """Exactly the columns of `write_table`: one more may hold someone's measurements."""
    try:
        names = next(csv.reader(_head(path).splitlines(keepends=True)), [])
    except csv.Error:
        return False
    leading = (len(names) - 2) % 3
    edges = names[leading:-2]
    return (
        names[-2:] == ["extrapolated", "warmup"]
        and all(name.rstrip("_") in ("time", "experiment") for name in names[:leading])
        and bool(edges)
        and edges == [name + end for name in edges[::3] for end in ("", "_lower", "_upper")]
    )


def _is_report(path: Path) -> bool:
    head = _head(path)[:1000]
    return (
        head.startswith("<!DOCTYPE html>")
        and "<title>Validation report: " in head
        and "img-src data:" in head
    )


def _is_plot(path: Path) -> bool:
    from ..data.files import is_marked

    return is_marked(path)


def _is_c(path: Path) -> bool:
    from ..export.c_source import MARK

    return _head(path).startswith(MARK)


def _is_fmu(path: Path) -> bool:
    from ..export.fmu import MARK

    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return archive.comment == MARK.encode()


FMU_FILE = FileKind("an FMU that export wrote", _is_fmu)
C_FILE = FileKind("C that export wrote", _is_c)
MODEL = FileKind("a model file", _is_model)
BAND = FileKind("a band that predict wrote", _is_band)
REPORT = FileKind("a validation report", _is_report)
PLOT = FileKind("a plot that ivnn-sysid drew", _is_plot)
