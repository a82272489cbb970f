"""Checks of the files that a command will write, made before its long work."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from .own_files import FileKind


def check_destinations(
    destinations: Sequence[tuple[Path | None, FileKind]], sources: Sequence[Path], force: bool
) -> None:
    """Refuse a path that cannot be written, that is one of the `sources`, or that is named twice.

    Without `force`, also refuse one that holds another kind of file than is to be written there.
    """
    paths = [path for path, _ in destinations if path is not None]
    for index, path in enumerate(paths):
        if any(same_file(path, source) for source in sources):
            raise ValueError(f"Cannot save {path}: this command reads that file. Choose another name.")
        if any(same_file(path, other) for other in paths[:index]):
            raise ValueError(f"Cannot save {path}: it is named for two outputs.")
        if not path.parent.is_dir():
            raise FileNotFoundError(f"Cannot save {path}: there is no folder {path.parent}.")
        if path.exists() and not path.is_file():
            raise OSError(f"Cannot save {path}: it is a folder or a device, not a file.")
        if path.exists() and not os.access(path, os.W_OK):
            raise PermissionError(f"Cannot save {path}: the file is read-only.")
        try:
            tempfile.TemporaryFile(dir=path.resolve().parent).close()
        except OSError as error:
            raise OSError(f"Cannot save {path}: {error.strerror}.") from error
    for target, kind in destinations:
        # An empty file, as from mktemp, holds nothing to lose.
        if target and not force and target.exists() and target.stat().st_size and not kind.matches(target):
            raise FileExistsError(
                f"Cannot save {target}: that file exists, and is not {kind.description}. "
                "Choose another name, or give --force to replace it."
            )


def check_image_format(path: Path) -> None:
    from matplotlib.backend_bases import FigureCanvasBase

    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(
            f"Cannot save {path}: end its name with an image format, such as .png, .svg or .pdf."
        )


def same_file(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    return os.path.realpath(first) == os.path.realpath(second)
