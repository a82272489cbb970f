"""The one place where functions are compiled."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba import njit

from .fingerprint import fingerprint

MARK = "__build_"
RECURSIONS = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}}


def compiled(function: Callable[..., Any]) -> Any:
    """For recursions. Sums may be reordered, but NaN and inf keep their meaning: gaps and divergence."""
    return _compile(function, **RECURSIONS)


def inlined(function: Callable[..., Any]) -> Any:
    """As `compiled`, for a part of an inner loop that only compiled code calls."""
    return _compile(function, forceinline=True, no_cpython_wrapper=True, **RECURSIONS)


def compiled_strictly(function: Callable[..., Any]) -> Any:
    """For code whose rounding errors are bounded: every operation is done as it is written."""
    return _compile(function)


def _compile(function: Callable[..., Any], **options: Any) -> Any:
    # numba checks only the function's own file, though it bakes in constants and functions from others.
    # It names its cache files after the function, so a fingerprint in the name covers those too.
    options |= {"nogil": True, "no_cfunc_wrapper": True}
    name = function.__qualname__.partition(MARK)[0] + MARK
    function.__qualname__ = name + fingerprint(function, options)
    try:
        dispatcher: Any = njit(cache=True, **options)(function)
    except RuntimeError:  # A read-only installation: numba has found no folder for its cache.
        return njit(**options)(function)
    if dispatcher is not function:  # NUMBA_DISABLE_JIT leaves it as it is
        _remove_old_builds(Path(dispatcher.stats.cache_path), function, name)
    return dispatcher


def _remove_old_builds(folder: Path, function: Callable[..., Any], name: str) -> None:
    module = Path(function.__code__.co_filename).stem
    with suppress(OSError):  # another process was quicker, or owns the files
        for path in folder.glob(f"{module}.{name}*.nb[ic]"):
            if function.__qualname__ not in path.name:
                path.unlink()
