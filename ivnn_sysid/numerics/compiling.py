"""The one place where functions are compiled."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numba import njit
from numba.core import event
from numba.core.registry import CPUDispatcher

from .interrupts import interruptible

MARK = "__build_"
RECURSIONS = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}}


class CompiledFunction(CPUDispatcher):
    """A compiled function in which Ctrl-C raises `KeyboardInterrupt`."""

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        try:
            return super().__call__(*arguments, **named)
        except SystemError as error:
            # numba runs Python code to return each array, which is where a waiting signal is handled. For a
            # tuple of arrays it overlooks the handler's error, and Python reports that as the cause of these.
            cause: BaseException = error
            while isinstance(cause, SystemError) and cause.__cause__ is not None:
                cause = cause.__cause__
            raise cause from None

    def compile(self, sig: Any) -> Any:
        # LLVM calls back into Python, where an error is dropped and leaves the compiler's work half done.
        # So Ctrl-C waits for the end of one of numba's passes.
        with interruptible(wait=True) as stop, event.install_listener("numba:run_pass", _BeforePass(stop)):
            return super().compile(sig)


class _BeforePass(event.Listener):
    def __init__(self, action: Callable[[], None]) -> None:
        self.action = action

    def on_start(self, event: Any) -> None:
        self.action()

    def on_end(self, event: Any) -> None:
        pass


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
    # It names its cache files after the function, so a digest in the name covers those too.
    options |= {"nogil": True, "no_cfunc_wrapper": True}
    name = function.__qualname__.partition(MARK)[0] + MARK
    function.__qualname__ = name + _package_digest()
    try:
        dispatcher: Any = njit(cache=True, **options)(function)
    except RuntimeError:  # A read-only installation: numba has found no folder for its cache.
        dispatcher = njit(**options)(function)
    if dispatcher is function:  # NUMBA_DISABLE_JIT leaves it as it is
        return function
    if dispatcher.stats.cache_path is not None:
        _remove_old_builds(Path(dispatcher.stats.cache_path), function, name)
    dispatcher.__class__ = CompiledFunction  # njit has no option for the class
    return dispatcher


@cache
def _package_digest() -> str:
    """Changes with any source file, and with NumPy. That costs compilations, but never runs old code."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    content = b"".join(path.read_bytes() for path in sources) + np.__version__.encode()
    return hashlib.sha256(content).hexdigest()[:16]


def _remove_old_builds(folder: Path, function: Callable[..., Any], name: str) -> None:
    module = Path(function.__code__.co_filename).stem
    with suppress(OSError):  # another process was quicker, or owns the files
        for path in folder.glob(f"{module}.{name}*.nb[ic]"):
            if function.__qualname__ not in path.name:
                path.unlink()
