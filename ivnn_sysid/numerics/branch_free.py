"""Kernels that are written once, for the predictor and for its exports.

On numbers such a kernel runs compiled. On symbols it runs as Python, and so its arithmetic is recorded. It
may branch on sizes and settings, but not on a signal: there it uses `min`, `max` and the functions here.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from ..data.arrays import Floats
from .compiling import inlined
from .recordable import REPLACEMENTS, recordable
from .symbols import Symbols, apply

TINY = 1e-140


def also_on_symbols(kernel: Any) -> Callable[..., Any]:
    @wraps(getattr(kernel, "py_func", kernel))
    def call(*arguments: Any) -> Any:
        for argument in arguments:
            if _holds_symbols(argument):
                return recordable(kernel)(*(a.view(Symbols) if _holds_symbols(a) else a for a in arguments))
        return kernel(*arguments)

    return call


def _holds_symbols(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.hasobject


@inlined
def select(condition: bool, if_true: float, if_false: float) -> float:
    return if_true if condition else if_false


@inlined
def flushed(value: float) -> float:
    """Zero for what has faded, since subnormal numbers are very slow. An export leaves this out."""
    return value if abs(value) > TINY else 0.0


@inlined
def entry(table: Floats, index: int) -> float:
    """Zero past the table's end."""
    return table[index] if index < len(table) else 0.0


REPLACEMENTS[id(select)] = lambda *operands: apply("where", *operands)
REPLACEMENTS[id(flushed)] = lambda value: value
REPLACEMENTS[id(entry)] = lambda table, index: sum(x * (index == k) for k, x in enumerate(table.tolist()))
