"""The container: an uncompressed zip of a JSON manifest and the bytes of its arrays."""

import json
import math
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

FORMAT = "ivnn-sysid model"
VERSION = 3
MANIFEST, ARRAYS = "manifest.json", "arrays.bin"
DTYPES: dict[str, np.dtype] = {"f": np.dtype("<f8"), "i": np.dtype("<i8"), "b": np.dtype("u1")}
NATIVE = {"f": np.float64, "i": np.int64, "b": np.bool_}
LARGEST_MANIFEST = 8 * 2**20  # bytes; parsed, JSON can take 30 times its size
LONGEST_EMPTY_AXIS = 10**8


class RefusedError(ValueError):
    """A refusal that is worded for the user, to follow the file's name."""


def require(condition: Any, problem: str) -> None:
    """Refuse a file whose parts do not fit together."""
    if not condition:
        raise RefusedError(f"it is damaged ({problem}).")


def write_archive(path: Path, contents: dict[str, Any], arrays: list[np.ndarray]) -> None:
    """Write `contents` and `arrays`. The same model gives the same bytes."""
    # The order in memory is kept, because the rounding of a matrix product depends on it.
    table: list[dict[str, Any]] = [
        {"type": a.dtype.kind, "shape": a.shape, "order": "F" if np.isfortran(a) else "C"} for a in arrays
    ]
    manifest = json.dumps(
        {"format": FORMAT, "version": VERSION, "arrays": table, **contents}, allow_nan=False
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(zipfile.ZipInfo(MANIFEST), manifest)
        with archive.open(zipfile.ZipInfo(ARRAYS), "w", force_zip64=True) as member:
            for array, entry in zip(arrays, table, strict=True):
                member.write(array.astype(DTYPES[entry["type"]]).tobytes(entry["order"]))


def read_archive(path: str | os.PathLike[str]) -> tuple[dict[str, Any], list[np.ndarray]]:
    """Return the manifest and the arrays. No size is believed that the file's own size does not back."""
    with Path(path).open("rb") as file:
        if file.read(4) != b"PK\x03\x04":
            raise RefusedError("it is not a model file of ivnn_sysid. Those are written by `save`.")
        try:
            with zipfile.ZipFile(file) as archive:
                size = os.fstat(file.fileno()).st_size
                manifest = _manifest(archive, size)
                return manifest, _arrays(archive, manifest["arrays"], size)
        except (zipfile.BadZipFile, EOFError, OSError, NotImplementedError) as error:
            raise RefusedError(f"it is cut short or damaged ({error}).") from error


def _is_plain(member: zipfile.ZipInfo, most: int) -> bool:
    return member.compress_type == zipfile.ZIP_STORED and member.file_size == member.compress_size <= most


def _manifest(archive: zipfile.ZipFile, size: int) -> dict[str, Any]:
    manifest = None
    if MANIFEST in archive.namelist():
        plain = _is_plain(archive.getinfo(MANIFEST), min(size, LARGEST_MANIFEST))
        require(plain, "its manifest is compressed or too large")
        manifest = json.loads(archive.read(MANIFEST))
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise RefusedError("it is a zip file, but not a model file of ivnn_sysid.")
    version = manifest.get("version")
    require(type(version) is int and version >= 1, "it has no format number")
    if manifest["version"] > VERSION:
        raise RefusedError(
            f"it has format {version}, and this release reads up to format {VERSION}. Upgrade ivnn_sysid to "
            "a newer release."
        )
    return manifest


def _arrays(archive: zipfile.ZipFile, table: list[dict[str, Any]], size: int) -> list[np.ndarray]:
    member = archive.getinfo(ARRAYS)
    lengths = []
    require(_is_plain(member, size), "its arrays are compressed, or claim to be larger than the file")
    for entry in table:
        shape = entry["shape"]
        require(
            len(shape) <= 8 and all(type(n) is int and n >= 0 for n in shape), "an array has no valid shape"
        )
        require(
            all(shape) or math.prod(filter(None, shape)) <= LONGEST_EMPTY_AXIS, "an array claims a huge shape"
        )
        lengths.append(math.prod(shape) * DTYPES[entry["type"]].itemsize)
    require(
        sum(lengths) == member.file_size, f"its arrays claim {sum(lengths)} bytes and have {member.file_size}"
    )
    with archive.open(member) as stream:  # reading to the end checks the CRC
        return [
            np.frombuffer(stream.read(length), DTYPES[entry["type"]])
            .reshape(entry["shape"], order=entry["order"])
            .astype(NATIVE[entry["type"]])
            for entry, length in zip(table, lengths, strict=True)
        ]
