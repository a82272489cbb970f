"""Drawing a `Sensitivity` with matplotlib."""

from __future__ import annotations

from typing import TYPE_CHECKING

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from ..data.arrays import Names
from ..interval.arithmetic import Interval
from ..plotting import BAND_COLOR

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .weights import Sensitivity


def plot_sensitivity(
    result: Sensitivity, along: int | str | None, output: int | str, ax: Sequence[Axes] | None
) -> list[Axes]:
    """Draw each box as a rectangle, so that nothing is claimed between the boxes."""
    boxes = result.boxes
    rows = len(result.boxes)
    nominal = result.nominal.reshape(rows, -1)
    output = _column(output, "output", result.output_names, nominal.shape[1])
    changing = np.flatnonzero(np.ptp(boxes.mid, axis=0))
    if along is None and len(changing) != 1:
        x = Interval(np.arange(rows)) + Interval(-0.5, 0.5)
        x_label = "row"
    else:
        column = _column(changing[0] if along is None else along, "along", result.input_names, boxes.shape[1])
        x = boxes[:, column]
        x_label = result.input_names[column] if result.input_names else f"input {column}"
    y_label = result.output_names[output] if result.output_names else f"output {output}"

    if ax is None:
        _, ax = plt.subplots(2, 2, sharex=True, sharey=True, figsize=(9, 6), layout="constrained")
    axes = list(np.ravel(np.asarray(ax, dtype=object)))
    if len(axes) != len(result.ranges):
        raise ValueError(f"ax must hold four axes, one for each group of weights, not {len(axes)}.")
    for axis, (name, ranges) in zip(axes, result.ranges.items(), strict=True):
        _draw_boxes(axis, x, ranges.reshape(rows, -1)[:, output], BAND_COLOR, "widened")
        _draw_boxes(axis, x, nominal[:, output], "black", "nominal")
        axis.set_title(f"{name} ± {100 * result.relative:g}%")
        axis.set_xlabel(x_label, parse_math=False, usetex=False)
        axis.set_ylabel(y_label, parse_math=False, usetex=False)
        axis.grid(alpha=0.25)
    axes[-1].legend(loc="upper right")
    return axes


def _draw_boxes(axis: Axes, x: Interval, y: Interval, color: str, label: str) -> None:
    corners = np.array([[x.lower, y.lower], [x.upper, y.lower], [x.upper, y.upper], [x.lower, y.upper]])
    # The outline keeps a box of no width visible, and the marker one of no height either.
    axis.add_collection(PolyCollection(list(corners.transpose(2, 0, 1)), color=color, lw=0.8, label=label))
    points = x.width == 0
    axis.plot(x.mid[points], y.mid[points], ".", color=color, markersize=2)
    axis.autoscale_view()


def _column(choice: int | str, argument: str, names: Names | None, count: int) -> int:
    if names and isinstance(choice, str) and choice in names:
        return names.index(choice)
    if isinstance(choice, int | np.integer) and 0 <= choice < count:
        return int(choice)
    named = f" or one of {names}" if names else ""
    raise ValueError(f"{argument} must be a number from 0 to {count - 1}{named}, not {choice!r}.")
