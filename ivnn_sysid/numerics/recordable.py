"""A copy of a user's function that takes symbols, where the original insists on floats.

Its `math`, `max`, `min` and `float` are replaced, and the arrays that it makes can hold symbols.
"""

import builtins
import math
from collections.abc import Callable
from functools import partial, reduce
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from .symbols import (
    UFUNCS,
    PythonNumber,
    are_python_numbers,
    as_kind,
    as_numbers,
    is_flag,
    is_symbolic,
    symbols,
)

NUMPY_NAMES = {"asin": "arcsin", "acos": "arccos", "atan": "arctan", "atan2": "arctan2", "pow": "power"}


def _either(original: Callable[..., Any], symbolic: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values, **options: (symbolic if is_symbolic(*values) else original)(*values, **options)


def _extreme(pairwise: Any) -> Callable[..., Any]:
    """`max` and `min` return one of their arguments, so among Python's numbers they give another."""

    def extreme(*arguments: Any) -> Any:
        values = list(arguments if len(arguments) > 1 else arguments[0])
        result = reduce(pairwise, values)
        return as_kind(result, PythonNumber) if are_python_numbers(values) else result

    return extreme


def _as_in_math(ufunc: Any) -> Callable[..., Any]:
    return lambda *values: _Float(ufunc(*values))


def _array(values: Any, dtype: Any = None, **_: Any) -> Any:
    """Booleans stay booleans only among themselves."""
    array = symbols(values)
    if dtype is not None and np.dtype(dtype) != object:
        return array.astype(dtype)
    return array if all(map(is_flag, array.flat)) else as_numbers(array)


def _on_array(reduction: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy would reduce a list by its items' own operators, and so would not count booleans."""
    return lambda values, *rest, **options: reduction(symbols(values), *rest, **options)


def _making(original: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values, **options: (
        symbols(made) if (made := original(*values, **options)).dtype == float else made
    )


def _module(original: ModuleType) -> ModuleType:
    copy = ModuleType(original.__name__)
    vars(copy).update({name: REPLACEMENTS.get(id(value), value) for name, value in vars(original).items()})
    return copy


REPLACEMENTS: dict[int, Any] = {
    id(function): _either(function, _as_in_math(getattr(np, NUMPY_NAMES.get(name, name))))
    for name, function in vars(math).items()
    if NUMPY_NAMES.get(name, name) in UFUNCS
}
REPLACEMENTS |= {id(f): _making(f) for f in (np.zeros, np.ones, np.zeros_like, np.ones_like)}
REPLACEMENTS |= {
    id(np.empty): _making(np.zeros),
    id(np.empty_like): lambda like: symbols(np.zeros(np.shape(like))),
}
REPLACEMENTS |= {id(f): _either(f, _array) for f in (np.array, np.asarray)}
REPLACEMENTS |= {id(f): _either(f, _on_array(f)) for f in (np.sum, np.mean, np.cumsum)}
REPLACEMENTS |= {id(math): _module(math), id(np): _module(np)}


class _Float(float):
    """Serves as `float` in a call, and as a dtype."""

    dtype = np.dtype(float)

    def __new__(cls, value: Any = 0.0) -> Any:
        return as_kind(np.asarray(value).item(), PythonNumber) if is_symbolic(value) else float(value)


BUILTINS = vars(builtins) | {
    "max": _either(max, _extreme(np.maximum)),
    "min": _either(min, _extreme(np.minimum)),
    "float": _Float,
}


def recordable(function: Any, seen: dict[int, Any] | None = None) -> Any:
    """The functions of its own module that it calls are copied too."""
    seen = {} if seen is None else seen
    function = getattr(function, "py_func", function)
    if isinstance(function, partial):
        return partial(recordable(function.func, seen), *function.args, **function.keywords)
    if not isinstance(function, FunctionType):
        return function
    if id(function) not in seen:
        names = {"__builtins__": BUILTINS}
        cells = tuple(CellType() for _ in function.__closure__ or ())
        copy = seen[id(function)] = FunctionType(function.__code__, names, None, function.__defaults__, cells)
        copy.__kwdefaults__ = function.__kwdefaults__

        def replaced(value: Any) -> Any:
            own = (
                isinstance(getattr(value, "py_func", value), FunctionType)
                and value.__module__ == function.__module__
            )
            return recordable(value, seen) if own else REPLACEMENTS.get(id(value), value)

        names |= {
            name: replaced(value) for name, value in function.__globals__.items() if name != "__builtins__"
        }
        for cell, original in zip(cells, function.__closure__ or (), strict=True):
            cell.cell_contents = replaced(original.cell_contents)
    return seen[id(function)]
