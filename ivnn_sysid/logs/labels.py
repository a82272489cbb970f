"""Columns that say whose each row is: a tag's, a rig's or a run's."""

from typing import Any

import numpy as np

from ..data.arrays import Ints
from .columns import folded
from .numbers import as_text


def read_labels(cells: Any) -> Any:
    """As text, and missing where the cell is empty."""
    text = as_text(cells)
    if cells.dtype.kind == "f":
        text = text.str.removesuffix(".0")
    return text.mask(text == "")


def filled_down(labels: Any) -> Any:
    """Labels that are each written once stand for the rows below them too."""
    return labels.ffill() if labels.isna().any() and labels.dropna().is_unique else labels


def unify_spellings(codes: Ints, tags: list[str], stamps: Any, values: Any) -> tuple[Ints, list[str]]:
    """Tags that differ in case or spaces become the commonest of them, unless they are two signals."""
    counts, target = np.bincount(codes[codes >= 0]), np.arange(len(tags))
    alike: dict[str, list[int]] = {}
    for code in np.argsort(-counts, kind="stable"):
        known = alike.setdefault(folded(tags[code]), [])
        for other in known:
            rows = np.flatnonzero((codes == code) | (codes == other))
            if not _are_two_signals(codes[rows], stamps.iloc[rows], values.iloc[rows]):
                target[code] = other
                break
        else:
            known.append(code)
    kept, target = np.unique(target, return_inverse=True)
    return np.r_[target, -1][codes], [tags[code] for code in kept]


def _are_two_signals(codes: Ints, stamps: Any, values: Any) -> bool:
    """Such as t and T: they differ at one time, or the value jumps whenever the spelling does."""
    import pandas as pd

    values = pd.to_numeric(as_text(values).str.replace(",", "."), errors="coerce").astype(float)
    rows = pd.DataFrame({"code": codes, "stamp": stamps, "value": values}).dropna()
    conflicts = (rows.groupby("stamp")[["code", "value"]].nunique() > 1).all(axis=1).sum()
    if 2 * conflicts > rows["code"].value_counts().min():
        return True
    across = rows["value"].diff().abs()[rows["code"].diff() != 0].dropna()
    within = rows.groupby("code")["value"].diff().abs()
    return bool(len(across) >= 4 and across.median() > 3 * within.mean())
