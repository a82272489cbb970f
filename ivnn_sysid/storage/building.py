"""From one record's fields to an object. Each is checked before anything can use it."""

import re
from typing import Any

import numpy as np

from ..systems.control_copies import SystemCopy
from .archive import RefusedError, require
from .consistency import CHECKS
from .kinds import KINDS, SYSTEMS, kind_of
from .systems import Tanks, is_nonlinear

SCALARS: dict[str, tuple[type, ...]] = {"int": (int,), "float": (int, float), "bool": (bool,), "str": (str,)}


def build(name: str, fields: dict[str, Any]) -> Any:
    if name not in KINDS:
        raise RefusedError(f"it holds the unknown kind {name!r:.60}. A newer release may have written it.")
    kind, lengths = KINDS[name], dict[str, int]()
    fitted = len(fields) > len(kind.arguments)
    require(
        fields.keys() == set(kind.types if fitted else kind.arguments),
        f"a record of {name} has the wrong fields",
    )
    for field, value in fields.items():
        require(_has_type(value, kind.types[field], lengths), f"{name}.{field} has the wrong type or shape")
    if "equations" in fields:
        system = fields["equations"]
        require(isinstance(system, Tanks) or is_nonlinear(system), "a stepper has no system")
        fields = fields | {"equations": SystemCopy.of(system)}
    built = kind.type(**{kind.attributes[field]: fields[field] for field in kind.arguments})
    for field in fields.keys() - kind.arguments:
        setattr(built, kind.attributes[field], fields[field])
    if fitted:
        _derive(built, name)
    if name in CHECKS and (fitted or not kind.fitted):
        CHECKS[name](built)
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


def _has_type(value: Any, wanted: str, lengths: dict[str, int]) -> bool:
    if wanted.endswith("?"):
        return value is None or _has_type(value, wanted[:-1], lengths)
    if wanted.endswith("*"):
        return isinstance(value, tuple) and all(_has_type(item, wanted[:-1], lengths) for item in value)
    if wanted in SCALARS:
        return isinstance(value, SCALARS[wanted]) and (wanted == "bool") == isinstance(value, bool)
    if array := re.fullmatch(r"([fib])\[(.*)\]", wanted):
        axes = array[2].split(",")
        if not (isinstance(value, np.ndarray) and (value.dtype.kind, value.ndim) == (array[1], len(axes))):
            return False
        pairs = zip(axes, value.shape, strict=True)
        return all(n == (int(axis) if axis.isdigit() else lengths.setdefault(axis, n)) for axis, n in pairs)
    return wanted == "any" or kind_of(value) in (SYSTEMS if wanted == "system" else (wanted,))
