"""The hyperbolic tangent of many values."""

import numpy as np

from ..data.arrays import Floats
from .compiling import compiled
from .symbols import Symbols


@compiled
def tanh_in_place(units: Floats) -> None:
    """To rounding error, by Lambert's fraction and four doublings. The C library's does not vectorise."""
    for h in range(len(units)):
        r = (-20.0 if units[h] < -20.0 else 20.0 if units[h] > 20.0 else units[h]) / 16
        s = r * r
        above = r * (
            1 + s * (1 / 7 + s * (4 / 855 + s * (1 / 20349 + s * (1 / 6409935 + s * (1 / 13749310575)))))
        )
        below = 1 + s * (10 / 21 + s * (4 / 133 + s * (8 / 14535 + s * (1 / 305235 + s * (2 / 416645775)))))
        for _ in range(4):
            above, below = 2 * above * below, below * below + above * above
        units[h] = above / below


def tanh(values: Floats) -> Floats:
    """Of a C-ordered array, which it may overwrite; or of symbols."""
    if values.dtype.hasobject:
        return np.tanh(values.view(Symbols))
    tanh_in_place(values.reshape(-1))
    return values
