"""Copies of python-control systems that share nothing with the original, and that pickle."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cloudpickle
from sklearn.frozen import FrozenEstimator


@dataclass(frozen=True)
class SystemCopy:
    """A system as it stood when it was copied.

    A `StateSpace` holds lambdas that refer to itself. So `pickle` refuses it, and inside a `deepcopy` of
    an interconnection it goes on reading the original's matrices. cloudpickle copies the lambdas too.
    """

    pickled: bytes

    @classmethod
    def of(cls, system: Any) -> "SystemCopy":
        return cls(cloudpickle.dumps(system))

    @cached_property
    def system(self) -> Any:
        return cloudpickle.loads(self.pickled)

    @cached_property
    def recordings(self) -> dict[Any, Any]:
        """For the steppers that share this copy."""
        return {}

    def __getstate__(self) -> dict[str, bytes]:
        return {"pickled": self.pickled}


def is_system(value: Any) -> bool:
    control = sys.modules.get("control")  # if it was never imported, it cannot have made the value
    return control is not None and isinstance(value, control.InputOutputSystem)


def with_systems_packed(value: Any) -> Any:
    """`value` with a `SystemCopy` for each system in it, so that it pickles."""
    return _mapped(value, lambda part: SystemCopy.of(part) if is_system(part) else part)


def with_systems_unpacked(value: Any) -> Any:
    return _mapped(value, lambda part: part.system if isinstance(part, SystemCopy) else part)


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """Goes through every container that a model may come in."""
    if type(value) is dict:
        return {key: _mapped(part, change) for key, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_mapped(part, change) for part in value)
    if type(value) is FrozenEstimator:
        return FrozenEstimator(_mapped(value.estimator, change))
    return change(value)
