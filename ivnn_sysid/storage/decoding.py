"""From a file's records to objects."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator

from .archive import require
from .systems import OwnSystem

MOST_PARTS = 10**6  # counting a shared record at every use, so that a small file cannot unfold without end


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
                built, self.took_system = built.taken_from(model), True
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
