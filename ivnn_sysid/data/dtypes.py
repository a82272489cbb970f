"""The dtypes of a DataFrame as text, so that floats can be handed on as the table that they came from."""

import json
from functools import lru_cache
from typing import Any

import numpy as np

from .arrays import Floats, Names

TEXT = "text"


def dtypes_of(table: Any) -> Names | None:
    """One description for each column; None if there is nothing to restore."""
    if not hasattr(table, "isna"):
        return None
    frame = table.to_frame() if table.ndim == 1 else table
    found = tuple(_described(column) for _, column in frame.items())
    return None if set(found) <= {"float64"} else found


def _described(column: Any) -> str:
    dtype = column.dtype
    if dtype.name == "category":
        categories = dtype.categories
        return json.dumps([categories.tolist(), str(categories.dtype), bool(dtype.ordered)], default=float)
    if dtype.kind in "OUS" and any(isinstance(value, str | bytes) for value in column):
        return TEXT
    return f"{dtype.subtype}" if hasattr(dtype, "subtype") else str(dtype)  # a sparse column comes back dense


def as_table(rows: Floats, names: Names | None, dtypes: Names | None = None) -> Any:
    """`rows` as a DataFrame if they have `names`, with the `dtypes` that `dtypes_of` described.

    A column that its dtype cannot hold, such as 2.5 among integers, stays float and is never rounded.
    """
    if not names:
        return rows
    import pandas as pd

    if not dtypes:
        return pd.DataFrame(rows, columns=list(names))
    return pd.DataFrame(dict(zip(names, map(_restored, rows.T, dtypes), strict=True)))


def _restored(values: Floats, description: str) -> Any:
    import pandas as pd

    dtype = _dtype(description)
    if isinstance(dtype, pd.CategoricalDtype):
        codes = pd.Index(np.asarray(dtype.categories, dtype=float)).get_indexer(values)
        return pd.Categorical.from_codes(codes, dtype=dtype) if codes.min(initial=0) >= 0 else values
    with np.errstate(invalid="ignore", over="ignore"):
        cast = values.astype(getattr(dtype, "numpy_dtype", dtype))
    return pd.Series(cast, dtype=dtype) if np.array_equal(cast, values) else values


@lru_cache(256)
def _dtype(description: str) -> Any:
    import pandas as pd

    if not description.startswith("["):
        return pd.api.types.pandas_dtype(description)
    categories, dtype, ordered = json.loads(description)
    return pd.CategoricalDtype(pd.Index(categories, dtype=dtype), ordered)
