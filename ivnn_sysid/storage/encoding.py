"""From objects to a list of JSON records and a list of arrays, and back."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator

from ..systems.control_copies import SystemCopy
from .archive import NATIVE, require
from .kinds import fitted_fields, given_fields, kind_of
from .stand_ins import OwnSystem, is_nonlinear, outline

MOST_PARTS = 10**6  # counting a shared record at every use, so that a small file cannot unfold without end


class HoldsCodeError(TypeError):
    """An object is of no kind that a file may hold."""


class Encoder:
    """Collects records, each after those that it refers to. What is shared is written once.

    `stand_ins` maps the `id` of an object to what is written in its place.
    """

    def __init__(self, stand_ins: dict[int, Any] | None = None) -> None:
        self.objects: list[dict[str, Any]] = []
        self.arrays: list[np.ndarray] = []
        self.own_system: Any = None
        self._stand_ins = stand_ins or {}
        self._seen: dict[int, tuple[Any, Any]] = {}  # holding the object keeps its id from being reused

    def encode(self, value: Any) -> Any:
        """The JSON for `value`."""
        value = self._stand_ins.get(id(value), value)
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, np.random.Generator | np.random.RandomState):
            return None
        if isinstance(value, tuple):
            return [self.encode(item) for item in value]
        if isinstance(value, list | range):
            return {"list": [self.encode(item) for item in value]}
        if isinstance(value, Mapping):
            return {"dict": [self.encode(item) for item in value.items()]}
        if id(value) not in self._seen:
            self._seen[id(value)] = value, self._reference(value)
        return self._seen[id(value)][1]

    def _reference(self, value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype.kind in NATIVE:
            self.arrays.append(value)
            return {"array": len(self.arrays) - 1}
        if isinstance(value, np.ndarray) and all(isinstance(item, str) for item in value):
            return {"names": value.tolist()}
        if isinstance(value, SystemCopy):
            return self.encode(value.system)
        if isinstance(value, FrozenEstimator):
            return {"frozen": self.encode(value.estimator)}
        if is_nonlinear(value):
            if isinstance(written := outline(value), OwnSystem):
                self.own_system = value
            return self.encode(written)
        if (name := kind_of(value)) is None:
            raise HoldsCodeError(type(value).__name__)
        names = given_fields(name) | (fitted_fields(name) if _is_fitted(value) else {})
        fields = {field: self.encode(getattr(value, field, None)) for field in names}
        self.objects.append({"kind": name, "fields": fields})
        return {"object": len(self.objects) - 1}


def _is_fitted(estimator: Any) -> bool:
    return any(
        name.endswith("_") and not name.startswith("__") for name in getattr(estimator, "__dict__", ())
    )


class Decoder:
    """Builds a file's objects in order. `model` supplies the user's own equations."""

    def __init__(
        self,
        records: list[dict[str, Any]],
        arrays: list[np.ndarray],
        model: Any,
        build: Callable[[str, dict[str, Any]], Any],
    ) -> None:
        self.took_system = False
        self._arrays = arrays
        self._objects: list[Any] = []
        self._sizes: list[int] = []
        for record in records:
            self._size = 1
            built = build(
                record["kind"], {name: self.decode(value) for name, value in record["fields"].items()}
            )
            if isinstance(built, OwnSystem):
                built = built.taken_from(model)
                self.took_system = True
            self._objects.append(built)
            self._sizes.append(self._size)

    def decode(self, value: Any) -> Any:
        """The object for the JSON `value`."""
        if isinstance(value, list):
            return tuple(map(self.decode, value))
        if not isinstance(value, dict):
            return value
        ((tag, content),) = value.items()
        match tag:
            case "float":
                return float(content)
            case "list":
                return list(self.decode(content))
            case "dict":
                return dict(self.decode(content))
            case "names":
                return np.array([str(name) for name in content], dtype=object)
            case "frozen":
                return FrozenEstimator(self.decode(content))
            case "array":
                return self._arrays[content]
        require(tag == "object", f"a value has the unknown tag {tag!r:.40}")
        self._size += self._sizes[content]
        require(self._size <= MOST_PARTS, "it claims too many parts")
        return self._objects[content]
