"""From one record's fields to an object. Each is checked before anything can use it."""

from collections.abc import Mapping
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import numpy as np

from ..data.arrays import Flags, Floats, Ints
from ..systems.control_copies import SystemCopy
from ..systems.protocol import System
from .archive import RefusedError, require
from .consistency import check
from .kinds import KINDS, class_of, fitted_fields, given_fields, kind_of
from .stand_ins import Omitted, Tanks, is_nonlinear

SCALARS: dict[type, tuple[type, ...]] = {int: (int,), float: (int, float), bool: (bool,), str: (str,)}
ARRAYS: dict[Any, str] = {Floats: "f", Ints: "i", Flags: "b"}


def build(name: str, fields: dict[str, Any]) -> Any:
    if name not in KINDS:
        raise RefusedError(f"it holds the unknown kind {name!r:.60}. A newer release may have written it.")
    given = given_fields(name)
    is_fitted = len(fields) > len(given)
    fitted = fitted_fields(name) if is_fitted else {}
    types = given | fitted
    require(fields.keys() == types.keys(), f"a record of {name} has the wrong fields")
    lengths: dict[str, int] = {}
    for field, value in fields.items():
        require(_has_type(value, types[field], lengths), f"{name}.{field} has the wrong type or shape")
    arguments = {
        field: SystemCopy.of(fields[field]) if hint is SystemCopy else fields[field]
        for field, hint in given.items()
    }
    built = class_of(name)(**arguments)
    for field in fitted:
        setattr(built, field, fields[field])
    if is_fitted:
        _derive(built, name)
    if is_fitted or not fitted_fields(name):
        check(name, built)
    if name == "white_box" and isinstance(built.system, Tanks):
        built._outline = vars(built).pop("system")
    if name in ("interval_predictor", "power_predictor"):
        systems = {key: value for key, value in vars(built).items() if isinstance(value, Tanks)}
        vars(built).update({key: tanks.to_control() for key, tanks in systems.items()})
    return built


def _derive(estimator: Any, name: str) -> None:
    """The attributes that scikit-learn expects."""
    if hasattr(estimator, "channels_"):
        estimator._remember(estimator.channels_)
    elif name == "interval_network_regressor":
        estimator.n_features_in_ = len(estimator.input_offset_)
        if estimator.feature_names_in_ is None:
            del estimator.feature_names_in_


def _has_type(value: Any, hint: Any, lengths: dict[str, int]) -> bool:
    """`Annotated[Floats, "rows, 2"]` gives a shape. An axis's name has one length throughout a record."""
    origin = get_origin(hint)
    arguments = get_args(hint)
    if hint is Any:
        return True
    if origin is Annotated:
        return _has_type(value, arguments[0], lengths) and _has_shape(
            value, arguments[1].split(", "), lengths
        )
    if origin in (Union, UnionType):
        return any(_has_type(value, option, lengths) for option in arguments)
    if origin is Literal:
        return isinstance(value, str) and value in arguments
    if origin is tuple:
        if not isinstance(value, tuple):
            return False
        hints = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        return len(hints) == len(value) and all(
            _has_type(*pair, lengths) for pair in zip(value, hints, strict=True)
        )
    if origin in (dict, Mapping):
        return isinstance(value, dict)
    if hint in ARRAYS:
        return isinstance(value, np.ndarray) and value.dtype.kind == ARRAYS[hint]
    if hint in SCALARS:
        return type(value) in SCALARS[hint]
    if hint is SystemCopy:
        return isinstance(value, Tanks) or is_nonlinear(value)
    if hint is System:
        return isinstance(value, Omitted) or bool(
            kind_of(value) and hasattr(value, "start") and hasattr(value, "describe")
        )
    return isinstance(value, hint)


def _has_shape(array: np.ndarray, axes: list[str], lengths: dict[str, int]) -> bool:
    if array.ndim != len(axes):
        return False
    pairs = zip(axes, array.shape, strict=True)
    return all(n == (int(axis) if axis.isdigit() else lengths.setdefault(axis, n)) for axis, n in pairs)
