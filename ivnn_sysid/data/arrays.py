"""Turn what users pass into float64 arrays of shape (time, channels)."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Floats = NDArray[np.float64]
Complexes = NDArray[np.complex128]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Names = tuple[str, ...]


def as_floats(values: Any, name: str) -> Floats:
    """Copy `values` to a float64 array of one or two dimensions, with NaN for what is missing."""
    if sparse.issparse(values):
        raise TypeError(f"{name} is sparse, and dense data is required: pass {name}.toarray().")
    if hasattr(values, "isna"):
        values = _pandas_values(values, name)
    elif np.ma.isMaskedArray(values):
        values = values.astype(float).filled(np.nan)
    given = np.asarray(values)
    if given.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must be real.")
    if given.dtype.kind in "mM":
        raise ValueError(f"{name} holds dates or durations. Time is not a signal: leave it out.")
    try:
        array = np.array(given, dtype=np.float64, order="C")
    except ValueError as error:
        raise ValueError(f"{name} must hold numbers only: {error}.") from None
    if array.ndim not in (1, 2):
        raise ValueError(
            f"{name} must have time down the rows and one column a signal, but its shape is {array.shape}."
        )
    return array


def _pandas_values(table: Any, name: str) -> Any:
    frame = table.to_frame() if table.ndim == 1 else table
    for column, dtype in frame.dtypes.items():
        if dtype.kind in "mM":
            raise ValueError(f"Column {column!r} of {name} holds times. Time is not a signal: leave it out.")
    if all(isinstance(dtype, np.dtype) and dtype.kind != "O" for dtype in frame.dtypes):
        return table.to_numpy()
    return table.astype(object).where(table.notna(), np.nan).to_numpy()


def as_columns(values: Any, name: str) -> Floats:
    """Like `as_floats`, but a 1-D array becomes one column."""
    array = as_floats(values, name)
    return array[:, None] if array.ndim == 1 else array


def names_of(values: Any) -> Names | None:
    """The column names of a DataFrame or the name of a Series, if they are text."""
    labels = list(values.columns) if hasattr(values, "columns") else [getattr(values, "name", None)]
    return tuple(map(str, labels)) if labels and all(isinstance(label, str) for label in labels) else None


def describe_column(column: int, names: Names | None) -> str:
    return f"column {column}" + (f" ({names[column]!r})" if names else "")


def refuse_where(bad: Flags, what: str, names: Names | None, advice: str) -> None:
    """Raise for the first flagged cell of a (time, channels) mask, and say where it is."""
    if bad.any():
        row, column = np.unravel_index(np.argmax(bad), bad.shape)
        raise ValueError(f"{what} at row {row}, {describe_column(int(column), names)}. {advice}")


def check_count(value: Any, name: str, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def check_sample_time(dt: Any) -> float:
    if isinstance(dt, bool) or not isinstance(dt, Real) or not 0 < float(dt) < np.inf:
        raise ValueError(f"dt must be the sample time, a positive number, not {dt!r}.")
    return float(dt)


def check_coverage(coverage: Any) -> float:
    if isinstance(coverage, bool) or not isinstance(coverage, Real) or not 0 < float(coverage) <= 1:
        raise ValueError(f"coverage must be a share above 0 and at most 1, such as 0.95, not {coverage!r}.")
    return float(coverage)
