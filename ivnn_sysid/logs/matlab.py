"""The signals in a MATLAB workspace."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from .table import Table

# A struct with these fields is one signal. Each list is in order of preference.
_DATA_FIELDS = ("data", "values", "value")
_NAME_FIELDS = ("name", "label", "signalname", "title", "blockname")
_UNIT_FIELDS = ("unit", "units")


@dataclass(frozen=True)
class _Signal:
    path: str
    values: Any
    name: str
    unit: str
    settings: list[list[str]]  # the scalars of the structs that hold it


def workspace_table(workspace: dict[str, Any]) -> Table:
    import pandas as pd

    variables = {name: value for name, value in workspace.items() if not name.startswith("__")}
    # Version 7.3 has no header and keeps no order: pymatreader gives that of a set.
    signals = list(_signals(variables, "", sort="__header__" not in workspace))
    if not signals:
        raise ValueError(
            "There are no numeric vectors or matrices. Export a table or timetable with writetable "
            "or writetimetable."
        )
    uses = Counter(signal.name or signal.path for signal in signals)
    names = [signal.name if signal.name and uses[signal.name] == 1 else signal.path for signal in signals]
    return Table(
        names,
        [signal.unit for signal in signals],
        [pd.Series(signal.values, pd.RangeIndex(1, len(signal.values) + 1)) for signal in signals],
        aliases=[[signal.path for signal in signals]],
        title=_scalars(variables),
        settings={name: signal.settings for name, signal in zip(names, signals, strict=True)},
    )


def _scalars(struct: dict[str, Any]) -> list[list[str]]:
    """As the lines of a file's head. An iddata's `Ts` is in its `TimeUnit`."""
    units = {"Ts": _text(struct, ("timeunit",), 0, 1)}
    scalars = {field: value for field, value in struct.items() if isinstance(value, Real)}
    return [[f"{field} = {value} {units.get(field, '')}"] for field, value in scalars.items()]


def _signals(value: Any, path: str, sort: bool, name: str = "", unit: str = "") -> Iterator[_Signal]:
    if isinstance(value, dict):
        scalars = _scalars(value) if path else []
        for signal in _fields(value, path, sort):
            yield replace(signal, settings=signal.settings + scalars)
    elif isinstance(value, list) and not all(isinstance(each, Real) for each in value):
        for index, each in enumerate(value, 1):
            yield from _signals(each, f"{path}_{index}", sort)
    elif isinstance(value, list | np.ndarray):  # a list of numbers is a struct array with one sample each
        array = np.asarray(value)
        if array.dtype.kind in "fiub" and array.size > 1:
            if array.ndim == 1:
                yield _Signal(path, array, name, unit, [])
            elif array.ndim == 2:
                for index, column in enumerate(array.T if len(array) >= array.shape[1] else array, 1):
                    yield _Signal(f"{path}_{index}", column, name and f"{name}_{index}", unit, [])


def _fields(struct: dict[str, Any], path: str, sort: bool) -> Iterator[_Signal]:
    """pymatreader gives a struct array as one struct whose fields are lists."""
    for field in sorted(struct) if sort else struct:
        value = struct[field]
        within = f"{path}.{field}" if path else field
        if not path or field.lower() not in _DATA_FIELDS:
            yield from _signals(value, within, sort)
        elif isinstance(value, list) and not all(isinstance(each, Real) for each in value):
            for index, each in enumerate(value):
                name, unit = (
                    _text(struct, fields, index, len(value)) for fields in (_NAME_FIELDS, _UNIT_FIELDS)
                )
                yield from _signals(each, f"{within}_{index + 1}", sort, name, unit)
        else:
            yield from _signals(
                value, within, sort, _text(struct, _NAME_FIELDS, 0, 1), _text(struct, _UNIT_FIELDS, 0, 1)
            )


def _text(struct: dict[str, Any], fields: tuple[str, ...], index: int, count: int) -> str:
    folded = {field.lower(): value for field, value in struct.items()}
    for field in fields:
        texts = folded.get(field)
        texts = texts if isinstance(texts, list) else [texts]
        if len(texts) == count and isinstance(texts[index], str) and texts[index].strip():
            return str(texts[index]).strip()
    return ""
