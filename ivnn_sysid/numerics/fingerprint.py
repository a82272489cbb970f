"""A digest of everything that a function's compiled code is made from."""

import builtins
import dis
import hashlib
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

PACKAGE = Path(__file__).parents[1]
LITERALS = (type(None), type(...), bool, int, float, complex, str, bytes, range, slice, np.generic, np.dtype)
UNDEFINED = object()


def fingerprint(function: Any, options: dict[str, Any]) -> str:
    """Changes with `options`, and with each constant and function that `function` reaches, in any file.

    A value that cannot be followed, such as a class or a helper that is defined further down its file,
    stands for the source of the whole package. That costs compilations, but never runs old code.
    """
    parts = (np.__version__, *_parts((function, options), (), set()))
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]


def _parts(value: Any, attributes: tuple[str, ...], seen: set[Any]) -> Iterator[str]:
    """`attributes` are the names that the calling code might look up on a module."""
    yield type(value).__name__
    if isinstance(value, LITERALS):
        yield repr(value.item() if isinstance(value, np.generic) else value)
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}"
    elif isinstance(value, set | frozenset):
        yield from sorted(map(repr, value))
    elif isinstance(value, tuple | list | dict):
        yield f"{len(value)}{getattr(value, '_fields', '')}"
        for item in value.items() if isinstance(value, dict) else value:
            yield from _parts(item, attributes, seen)
    elif isinstance(value, CodeType):
        yield f"{value.co_code.hex()}{value.co_names}"
        yield from _parts(value.co_consts, (), seen)
    elif hasattr(value, "py_func"):  # compiled already
        yield from _parts((value.py_func, value.targetoptions), (), seen)
    elif library := _library_of(value):
        yield f"{library} {getattr(sys.modules.get(library), '__version__', '')} {value.__name__}"
    elif not isinstance(value, FunctionType | ModuleType):
        yield _package_digest()
    elif (value, attributes) not in seen:
        seen.add((value, attributes))
        if isinstance(value, ModuleType):
            yield from _parts({name: vars(value)[name] for name in attributes if name in vars(value)},
                              attributes, seen)  # fmt: skip
        else:
            yield from _function_parts(value, seen)


def _function_parts(function: FunctionType, seen: set[Any]) -> Iterator[str]:
    code, scope = function.__code__, vars(builtins) | function.__globals__
    global_names, attributes = _names_in(code)
    used = [scope.get(name, UNDEFINED) for name in global_names]
    enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
    yield _file_digest(Path(code.co_filename))  # for the options of its decorator
    yield from _parts((code, function.__defaults__, used, enclosed), attributes, seen)


def _library_of(value: Any) -> str | None:
    """The other package that a module, function or class belongs to."""
    if isinstance(value, np.ufunc):
        return "numpy"
    home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    root = (home or PACKAGE.name).partition(".")[0]
    released = root in sys.stdlib_module_names or hasattr(sys.modules.get(root), "__version__")
    return root if released and root != PACKAGE.name and hasattr(value, "__name__") else None


@cache
def _names_in(code: CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The global names that `code` and the functions inside it read, and all the names that they use."""
    read = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    used = set(code.co_names)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            read.update(_names_in(inner)[0])
            used.update(_names_in(inner)[1])
    return tuple(sorted(read)), tuple(sorted(used))


@cache
def _file_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""


@cache
def _package_digest() -> str:
    return "".join(_file_digest(path) for path in sorted(PACKAGE.rglob("*.py")))
