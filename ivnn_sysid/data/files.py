"""Writing a file, so that a failure never leaves half of one, and a later command knows it for ours."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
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


@contextmanager
def written_whole(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary file that replaces `path` once it has been written.

    On any exception, Ctrl-C included, the temporary file is removed and `path`
    stays as it was. A file that is replaced keeps its permissions, and a symbolic
    link is written through.

    Parameters
    ----------
    path : str or path
        The file to write. Its folder must exist.

    Yields
    ------
    pathlib.Path
        An empty file beside `path`, with the same suffix.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     with written_whole(Path(folder, "note.txt")) as draft:
    ...         _ = draft.write_text("whole")
    ...     Path(folder, "note.txt").read_text()
    'whole'
    """
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {os.fspath(path)}: it is a folder or a device, not a file.")
    draft = target.with_name(f".{secrets.token_hex(8)}{Path(path).suffix}")
    try:
        # Not tempfile, whose files only their owner can read.
        draft.touch(exist_ok=False)
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        if error.errno is None or str(error.filename) not in ("None", str(draft)):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        if draft.exists():
            draft.unlink()


def save_marked(figure: Any, path: Path) -> None:
    """Save a matplotlib figure. A format with no place for the mark is saved without it."""
    options = _MARKING.get(path.suffix.lower(), {})
    figure.savefig(path, dpi=130, **{name: dict(value) for name, value in options.items()})


def is_marked(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(SEARCHED)
        file.seek(max(file.seek(0, os.SEEK_END) - SEARCHED, 0))
        return MARK.encode() in head + file.read()
