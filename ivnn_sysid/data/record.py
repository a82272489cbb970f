"""Measured data together with its sample time and names."""

from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import Floats, Names, as_columns, as_floats, check_sample_time, names_of
from .dtypes import dtypes_of

_ARGUMENTS = (
    "X",
    "y",
    "dt",
    "input_names",
    "output_names",
    "groups",
    "time",
    "note",
    "input_units",
    "output_units",
    "allow_far",
    "reference",
    "source",
)


class Record:
    """Inputs and outputs with their sample time.

    A record is accepted wherever `X` is, and then its sample time, names and units are checked.

    Parameters
    ----------
    X : array-like of shape (samples,) or (samples, inputs), or None
        Inputs. They are kept as a 2-D array, which has no columns for ``None``.
    y : array-like of shape (samples,) or (samples, outputs), or None
        Outputs, with NaN for a missing measurement. ``None`` is for planned inputs.
    dt : float, optional
        The sample time.
    input_names, output_names : sequence of str, optional
        By default, the column names of a DataFrame or the name of a Series.
    groups : array-like of shape (samples,), optional
        One label a row. Each run of equal labels is a separate experiment.
    time : array-like of shape (samples,), optional
        Each row's time in seconds. It labels the rows; models use `dt`.
    note : str, optional
        What was done to the data when it was read.
    input_units, output_units : sequence of str, optional
        One unit a column, with ``""`` for one that is unknown. A model remembers them, and refuses
        a record in other units. They are kept as tuples, or as ``None`` if no unit is known.
    allow_far : bool
        Take every value as real. By default a model refuses a logger's code, such as -9999, and a lone value
        that is absurdly far from all others.
    reference : array-like of shape (samples,) or (samples, signals), optional
        For a log taken under feedback, the set points or test signals. They are kept as a 2-D array.
    source : str, optional
        Where the data came from, for a model's summary and report. `read_log` gives the file's name.

    Examples
    --------
    >>> record = Record([0, 1, 1, 1], [0.0, 0.0, 0.5, 0.75], dt=2.0, output_names=["level"])
    >>> record[1:]
    Record(3 samples, 1 input, 1 output (level), dt=2)
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        dt: float | None = None,
        input_names: Sequence[str] | None = None,
        output_names: Sequence[str] | None = None,
        groups: Any = None,
        *,
        time: Any = None,
        note: str = "",
        input_units: Sequence[str] | None = None,
        output_units: Sequence[str] | None = None,
        allow_far: bool = False,
        reference: Any = None,
        source: str | None = None,
    ) -> None:
        if X is None and y is None:
            raise ValueError("A record needs X, y or both.")
        outputs = None if y is None else as_floats(y, "y")
        self.X: Floats = as_columns(np.empty((len(np.asarray(y)), 0)) if X is None else X, "X")
        self.y: Floats = np.empty((len(self.X), 0)) if outputs is None else outputs
        if len(self.X) != len(self.y):
            raise ValueError(
                f"X has {len(self.X)} rows and y has {len(self.y)}: inconsistent numbers of samples. "
                "Time must run down the rows of both."
            )
        self.dt = None if dt is None else check_sample_time(dt)
        self.input_names = _checked_names(input_names, X, self.X.shape[1], "input_names")
        self.output_names = _checked_names(output_names, y, self.n_outputs, "output_names")
        self.input_dtypes = dtypes_of(X)  # a user's Pipeline may select its columns by them
        self.input_units = _checked_units(input_units, self.X.shape[1], "input_units")
        self.output_units = _checked_units(output_units, self.n_outputs, "output_units")
        self.groups = None if groups is None else check_groups(groups, len(self.X))
        self.time: Floats | None = None if time is None else as_floats(time, "time")
        if self.time is not None and self.time.shape != (len(self.X),):
            raise ValueError(f"time must give one value for each of the {len(self.X)} rows.")
        self.reference = None if reference is None else as_columns(reference, "reference")
        if self.reference is not None and len(self.reference) != len(self.X):
            raise ValueError(
                f"reference has {len(self.reference)} rows and X has {len(self.X)}. They must be the same "
                "samples."
            )
        self.note = note
        self.allow_far = bool(allow_far)
        self.source = None if source is None else str(source)

    @property
    def n_outputs(self) -> int:
        return 1 if self.y.ndim == 1 else self.y.shape[1]

    def __len__(self) -> int:
        return len(self.X)

    def __getitem__(self, rows: slice) -> "Record":
        if not isinstance(rows, slice) or rows.step not in (None, 1):
            raise TypeError("A record can only be cut to consecutive rows, as in record[100:500].")
        columns = {name: getattr(self, name) for name in ("X", "y", "groups", "time", "reference")}
        return replaced(
            self, **{name: values[rows] for name, values in columns.items() if values is not None}
        )

    def __repr__(self) -> str:
        parts = [
            counted(len(self), "sample"),
            counted(self.X.shape[1], "input") + _listed(self.input_names),
            counted(self.n_outputs, "output") + _listed(self.output_names),
        ]
        return f"Record({', '.join(parts + ([f'dt={self.dt:g}'] if self.dt else []))})"


def replaced(record: Record, **changes: Any) -> Record:
    """A checked copy with some arguments changed, so that nothing else about the record is dropped."""
    kept = {name: getattr(record, name) for name in _ARGUMENTS}
    copy = Record(**(kept | changes))
    if copy.input_names == record.input_names and not hasattr(changes.get("X"), "isna"):
        copy.input_dtypes = record.input_dtypes
    return copy


def allows_far(data: Any) -> bool:
    return isinstance(data, Record) and data.allow_far


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def check_groups(groups: Any, rows: int) -> NDArray[Any]:
    labels = np.array(groups)
    if labels.shape != (rows,):
        raise ValueError(f"groups must give one label for each of the {rows} rows, not shape {labels.shape}.")
    from pandas import isna  # slow to import, and only needed here

    if isna(labels).any():
        raise ValueError(f"groups has no label at row {np.argmax(isna(labels))}.")
    return labels


def _listed(names: Names | None) -> str:
    return f" ({', '.join(names)})" if names else ""


def _checked_names(given: Sequence[str] | None, values: Any, count: int, what: str) -> Names | None:
    if isinstance(given, str):
        given = [given]
    names = names_of(values) if given is None else tuple(map(str, given))
    if names is not None and len(names) != count:
        raise ValueError(f"{what} has {counted(len(names), 'name')} for {counted(count, 'column')}.")
    if names and len(set(names)) < count:
        raise ValueError(f"{what} must differ from each other, but they are {list(names)}.")
    return names or None


def _checked_units(given: Sequence[str] | None, count: int, what: str) -> Names | None:
    if given is None:
        return None
    if isinstance(given, Mapping | Set):  # their keys would pass for units
        raise TypeError(f"{what} must list the units in the order of the columns, not {given!r}.")
    units = (given,) if isinstance(given, str) else tuple(given)
    if not all(isinstance(unit, str) for unit in units):
        raise TypeError(f'{what} must be text, with "" for an unknown unit, not {list(units)}.')
    if len(units) != count:
        raise ValueError(f"{what} has {counted(len(units), 'unit')} for {counted(count, 'column')}.")
    units = tuple(unit.strip() for unit in units)
    return units if any(units) else None
