"""Saving a plot with a mark, by which a later command knows that it may replace the file."""

import os
from pathlib import Path
from typing import Any

MARK = "ivnn-sysid plot"
SEARCHED = 2**16  # bytes at each end: a PDF has its metadata last

_MARKING: dict[str, dict[str, Any]] = {
    ".png": {"metadata": {"Software": MARK}},
    **{suffix: {"metadata": {"Creator": MARK}} for suffix in (".svg", ".pdf", ".ps", ".eps")},
    **{suffix: {"pil_kwargs": {"comment": MARK}} for suffix in (".jpg", ".jpeg")},
    **{suffix: {"pil_kwargs": {"software": MARK}} for suffix in (".tif", ".tiff")},
}


def save_marked(figure: Any, path: Path) -> None:
    """Save a matplotlib figure. A format with no place for the mark is saved without it."""
    options = _MARKING.get(path.suffix.lower(), {})
    figure.savefig(path, dpi=130, **{name: dict(value) for name, value in options.items()})


def is_marked(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(SEARCHED)
        file.seek(max(file.seek(0, os.SEEK_END) - SEARCHED, 0))
        return MARK.encode() in head + file.read()
