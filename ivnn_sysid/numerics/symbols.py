"""Numbers that record the arithmetic done with them, so that NumPy code can be turned into a `Program`."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from .program import OPERATIONS, Program

MOST_OPERATIONS = 3_000_000
MOST_PATHS = 256
CODES = {name: code for code, name in enumerate(OPERATIONS)}


class Undecided(BaseException):
    """An `if` has met a symbol. It is no `Exception`, so that the code being recorded cannot catch it."""


class UnrecordableError(TypeError):
    """Its text completes "The model cannot be exported: "."""


class Recording:
    """`nodes` are (operation, *operands), where an operand is an earlier node or a constant."""

    def __init__(self) -> None:
        self.nodes: dict[tuple[Any, ...], Symbol] = {}
        self.assumed: dict[int, bool] = {}

    def node(self, *key: Any) -> "Symbol":
        if key not in self.nodes:
            if len(self.nodes) > MOST_OPERATIONS:
                raise TypeError(f"it takes over {MOST_OPERATIONS:,} operations a step")
            self.nodes[key] = Symbol(self, len(self.nodes))
        return self.nodes[key]

    def operand(self, value: Any) -> int:
        if isinstance(value, Symbol):
            return value.index
        return self.node("constant", float(value).hex()).index

    def program(self, n_inputs: int, outputs: Sequence[Any]) -> Program:
        """Without what no output needs."""
        wanted = [self.operand(value) for value in outputs]
        nodes = list(self.nodes)
        needed = set(wanted)
        for index in range(len(nodes) - 1, n_inputs - 1, -1):
            if index in needed and nodes[index][0] != "constant":
                needed.update(nodes[index][1:])
        later = sorted(index for index in needed if index >= n_inputs)
        constants, steps = (
            [k for k in later if (nodes[k][0] == "constant") == flag] for flag in (True, False)
        )
        place = {index: at for at, index in enumerate([*range(n_inputs), *constants, *steps])}
        code = [[CODES[nodes[k][0]], *(place[at] for at in nodes[k][1:]), 0, 0][:4] for k in steps]
        return Program(
            n_inputs,
            np.array([float.fromhex(nodes[k][1]) for k in constants]),
            np.array(code, dtype=np.uint32).reshape(-1, 4),
            np.array([place[index] for index in wanted], dtype=np.int64),
        )


def record(function: Callable[..., Any], *sizes: int) -> Program:
    """`function` of vectors of these `sizes`. Where it branches, both ways are recorded."""
    recording = Recording()
    paths = iter(range(MOST_PATHS))
    inputs = [recording.node("input", index) for index in range(sum(sizes))]

    def explore(assumed: dict[int, bool]) -> Any:
        if next(paths, None) is None:
            raise TypeError("it has too many branches")
        recording.assumed = assumed
        try:
            return symbols(function(*np.split(symbols(inputs), np.cumsum(sizes)[:-1]))).ravel()
        except Undecided as undecided:
            (condition,) = undecided.args
        return np.where(condition, *(explore(assumed | {condition.index: taken}) for taken in (True, False)))

    with np.errstate(all="ignore"):
        return recording.program(len(inputs), list(explore({})))


def apply(name: str, *operands: Any) -> Any:
    """One of the `OPERATIONS`, on symbols and numbers."""
    recording = next((value.recording for value in operands if isinstance(value, Symbol)), None)
    first, last = operands[0], operands[-1]
    if name == "where" and not isinstance(first, Symbol):
        return operands[1] if first else last
    if name in ("minimum", "maximum") and first is last:
        return first
    if recording is None:
        return float(getattr(np, name)(*map(float, operands)))
    for constant, other, is_last in ((first, last, False), (last, first, True)):
        if not isinstance(constant, Symbol):
            if name == "multiply" and constant == 0:  # this is what makes a sparse matrix cheap
                return 0.0
            if constant == NEUTRAL.get(name) and (
                is_last or name in ("add", "multiply", "minimum", "maximum")
            ):
                return as_kind(other, Symbol)
    if name == "power" and not isinstance(last, Symbol) and last == 2:
        return apply("multiply", first, first)
    return recording.node(name, *map(recording.operand, operands))


def is_defined(value: Any) -> Any:
    """1 unless it is NaN. The usual value == value would not do, since CasADi simplifies that to 1."""
    return apply("less_equal", value, np.inf)


NEUTRAL = {
    "add": 0,
    "subtract": 0,
    "multiply": 1,
    "divide": 1,
    "power": 1,
    "minimum": np.inf,
    "maximum": -np.inf,
}
UFUNCS: dict[str, Callable[..., Any]] = {
    **{name: lambda *operands, name=name: apply(name, *operands) for name in OPERATIONS},
    "negative": lambda a: 0 - a,
    "positive": lambda a: a,
    "square": lambda a: a * a,
    "fabs": abs,
    "fmin": lambda a, b: np.where(b < a, b, np.where(is_defined(a), a, b)),
    "fmax": lambda a, b: np.where(b > a, b, np.where(is_defined(a), a, b)),
    "clip": lambda a, low, high: apply("minimum", apply("maximum", a, low), high),
    "greater": lambda a, b: apply("less", b, a),
    "greater_equal": lambda a, b: apply("less_equal", b, a),
    "not_equal": lambda a, b: 1 - apply("equal", a, b),
    "bitwise_and": lambda a, b: a * b,
    "bitwise_or": lambda a, b: apply("maximum", a, b),
    "bitwise_xor": lambda a, b: 1 - apply("equal", a, b),
    "invert": lambda a: 1 - a,
    "logical_and": lambda a, b: (1 - apply("equal", a, 0)) * (1 - apply("equal", b, 0)),
    "logical_or": lambda a, b: 1 - apply("equal", a, 0) * apply("equal", b, 0),
    "logical_not": lambda a: apply("equal", a, 0),
    "isfinite": lambda a: apply("less", abs(a), np.inf),
    "isnan": lambda a: 1 - is_defined(a),
    "sign": lambda a: apply("less", 0, a) - apply("less", a, 0),
    "hypot": lambda a, b: apply("sqrt", a * a + b * b),
    "arctan": lambda a: apply("arctan2", a, 1),
    "arcsin": lambda a: apply("arctan2", a, apply("sqrt", 1 - a * a)),
    "arccos": lambda a: apply("arctan2", apply("sqrt", 1 - a * a), a),
    "sinh": lambda a: apply("tanh", a) * (apply("exp", a) + apply("exp", -a)) / 2,
    "cosh": lambda a: (apply("exp", a) + apply("exp", -a)) / 2,
    "expm1": lambda a: apply("tanh", a / 2) * (apply("exp", a) + 1),
    "log10": lambda a: apply("log", a) / np.log(10),
}
GIVE_FLAGS = {
    "less", "less_equal", "greater", "greater_equal", "equal", "not_equal", "isfinite", "isnan",
    "logical_and", "logical_or", "logical_not",
}  # fmt: skip
KEEP_FLAGS = {
    "multiply",
    "minimum",
    "maximum",
    "absolute",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "invert",
}


def _as_numpy_does(name: str, *operands: Any) -> Any:
    """One of the `UFUNCS`, with NumPy's rules for booleans: the sum of two is their logical or."""
    values = operands[1:] if name == "where" else operands
    flags = all(map(is_flag, values))
    if flags and name == "add":
        name = "bitwise_or"
    boolean = name in GIVE_FLAGS or (flags and (name in KEEP_FLAGS or name == "where"))
    return as_kind(UFUNCS[name](*(as_kind(value, Symbol) for value in operands)), Flag if boolean else Symbol)


def _as_python_does(name: str, *operands: Any) -> Any:
    """An operator. Between Python's own numbers it gives another, and their booleans add as 0 and 1."""
    if are_python_numbers(operands):
        return as_kind(UFUNCS[name](*(as_kind(value, Symbol) for value in operands)), PythonNumber)
    return _as_numpy_does(name, *operands)


def _interp(x: Any, places: Any, values: Any) -> Any:
    shares = (np.clip((x - a) / (b - a), 0, 1) for a, b in pairwise(places))
    return values[0] + sum(share * rise for share, rise in zip(shares, np.diff(values), strict=True))


class _Recorded:
    """Takes NumPy's functions to `apply`."""

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
        if ufunc.__name__ in UFUNCS:
            # A reduction, such as `sum`, counts booleans.
            name = ufunc.__name__
            each = partial(_as_numpy_does, name) if method == "__call__" else UFUNCS[name]
            ufunc = np.frompyfunc(each, ufunc.nin, 1, identity=None)
        elif ufunc is not np.matmul:
            raise TypeError(f"it uses numpy.{ufunc.__name__}")
        result = _wrapped(getattr(ufunc, method)(*map(_bare, inputs), **options))
        if out is None:
            return result
        np.asarray(out[0])[...] = _bare(result)  # past `__setitem__`, so that booleans stay booleans
        return out[0]

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function is np.where:
            return _wrapped(np.frompyfunc(partial(_as_numpy_does, "where"), 3, 1)(*map(_bare, arguments)))
        if function is np.interp:
            return _interp(*arguments, **options)
        if function is np.clip and len(arguments) == 3:
            value, low, high = arguments
            return np.minimum(
                np.maximum(value, -np.inf if low is None else low), np.inf if high is None else high
            )
        # NumPy's own implementation, which comes back here for its arithmetic.
        return _wrapped(
            np.empty(0).__array_function__(function, (np.ndarray,), _as_arrays(arguments), options)
        )


class Symbols(_Recorded, np.ndarray):
    """An array of symbols and numbers."""

    def __setitem__(self, key: Any, values: Any) -> None:
        """The array stands for one of floats, so a boolean becomes a number."""
        super().__setitem__(key, values if type(values) in (Symbol, float) else _bare(as_numbers(values))[()])

    def astype(self, dtype: Any, *options: Any, **named: Any) -> Any:
        return _converted(self, dtype)


class Symbol(_Recorded, np.lib.mixins.NDArrayOperatorsMixin):
    """Stands for a NumPy float. Its arithmetic goes straight to `apply`, the quickest way there."""

    __slots__ = ("index", "recording")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, recording: Recording, index: int) -> None:
        self.recording, self.index = recording, index

    def __bool__(self) -> bool:
        if self.index not in self.recording.assumed:
            raise Undecided(self)
        return self.recording.assumed[self.index]

    def __getattr__(self, name: str) -> Any:
        """On a plain array of objects, NumPy calls a method by the function's name."""
        if name not in UFUNCS:
            raise AttributeError(name)
        return partial(_as_numpy_does, name, self)

    def astype(self, dtype: Any) -> Any:
        return _converted(self, dtype)


class Flag(Symbol):
    """Stands for a NumPy boolean."""

    __slots__ = ()


class PythonNumber(Symbol):
    """Stands for a float or a boolean of Python's own, such as `float` and `math` return."""

    __slots__ = ()

    def __neg__(self) -> Any:
        return _as_python_does("negative", self)

    def __abs__(self) -> Any:
        return _as_python_does("absolute", self)


def is_flag(value: Any) -> bool:
    return isinstance(value, Flag | bool | np.bool_)


def are_python_numbers(values: Sequence[Any]) -> bool:
    return all(type(value) in (PythonNumber, float, int, bool) for value in values)


def as_kind(value: Any, kind: type[Symbol]) -> Any:
    """The same value of the recording, as a `Symbol`, a `Flag` or a `PythonNumber`."""
    if isinstance(value, Symbol):
        return value if type(value) is kind else kind(value.recording, value.index)
    return bool(value) if kind is Flag else float(value)


def as_numbers(values: Any) -> Any:
    """As an array of floats holds them."""
    return _wrapped(np.frompyfunc(lambda value: as_kind(value, Symbol), 1, 1)(_bare(values)))


def _converted(values: Any, dtype: Any) -> Any:
    if np.dtype(dtype) == bool:
        return values != 0
    if np.dtype(dtype) != float and not all(map(is_flag, _bare(values).flat)):
        raise TypeError(f"it converts a number to {np.dtype(dtype)}")
    return as_numbers(values)


def _operator(name: str, reflected: bool) -> Callable[[Symbol, Any], Any]:
    def operate(symbol: Symbol, other: Any) -> Any:
        pair = (other, symbol) if reflected else (symbol, other)
        if not isinstance(other, Symbol | float | int):
            return getattr(np, name)(*pair)
        return apply(name, *pair) if type(symbol) is Symbol else _as_python_does(name, *pair)

    return operate


for _method, _name in (
    ("add", "add"),
    ("sub", "subtract"),
    ("mul", "multiply"),
    ("truediv", "divide"),
    ("pow", "power"),
):
    for _prefix in ("", "r", "i"):
        setattr(Symbol, f"__{_prefix}{_method}__", _operator(_name, _prefix == "r"))
for _method, _name in (
    ("lt", "less"),
    ("le", "less_equal"),
    ("gt", "greater"),
    ("ge", "greater_equal"),
    ("eq", "equal"),
    ("ne", "not_equal"),
):
    setattr(PythonNumber, f"__{_method}__", _operator(_name, False))


def symbols(values: Any) -> Any:
    return np.array(values, dtype=object).view(Symbols)


def is_symbolic(*values: Any) -> bool:
    return any(np.asarray(value).dtype == object for value in values)


def sparse_product(weights: Any, values: Any) -> Any:
    """weights @ values for a vector of symbols, with no time spent on zeros."""
    rows = np.atleast_2d(weights).tolist()
    return symbols([sum(w * value for w, value in zip(row, values.flat, strict=True) if w) for row in rows])


def _bare(value: Any) -> Any:
    return np.asarray(value, dtype=object)


def _as_arrays(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_as_arrays, value))
    return symbols(value) if isinstance(value, Symbol) else value


def _wrapped(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_wrapped, value))
    if isinstance(value, np.ndarray) and value.dtype == object:
        return value.view(Symbols) if value.ndim else value.item()
    return value
