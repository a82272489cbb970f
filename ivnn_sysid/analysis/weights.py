"""How much each group of weights moves the output (Rauh and Auer 2022, section 2.3 and figure 3)."""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from ..data.arrays import Floats, Names
from ..interval.arithmetic import Interval
from .query import AnyNetwork, make_query
from .ranges import output_range

if TYPE_CHECKING:
    from collections.abc import Sequence

    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity:
    """The result of `sensitivity`.

    Attributes
    ----------
    ranges : dict of Interval
        The output's range with ``"W1"``, ``"b1"``, ``"W2"`` or ``"b2"`` widened.
    nominal : Interval
        The range with nothing widened.
    boxes : Interval of shape (n, inputs)
        The inputs.
    relative : float
        The share by which the weights were widened.
    input_names, output_names : tuple of str or None
        A fitted regressor's names.
    """

    ranges: dict[str, Interval]
    nominal: Interval
    boxes: Interval
    relative: float
    input_names: Names | None
    output_names: Names | None

    @property
    def added_width(self) -> dict[str, Floats]:
        """The width that each group adds to the nominal range, for each output, averaged over the boxes."""
        added = {name: ranges.width - self.nominal.width for name, ranges in self.ranges.items()}
        many = self.nominal.ndim == 2 or len(self.boxes) > 1
        return {name: width.mean(axis=0) if many else width for name, width in added.items()}

    def plot(
        self, *, along: int | str | None = None, output: int | str = 0, ax: Sequence[Axes] | None = None
    ) -> list[Axes]:
        """Draw one output's four ranges, on the four axes `ax` or in a new figure, and return the axes.

        `along` is the input on the horizontal axis, by number or name. By default it is the only input that
        changes between the boxes, and the row number if several do.
        """
        from .plotting import plot_sensitivity

        return plot_sensitivity(self, along, output, ax)

    def __repr__(self) -> str:
        lines = [f"Mean width added by ±{100 * self.relative:g}% on"]
        for name, widths in self.added_width.items():
            lines.append(f"  {name}  " + "  ".join(f"{width:.4g}" for width in widths.flat))
        return "\n".join(lines)


def sensitivity(
    network: AnyNetwork, box: Interval | ArrayLike, *, relative: float = 0.05, method: str = "affine"
) -> Sensitivity:
    """Enclose the output with each of W1, b1, W2 and b2 in turn multiplied by ``1 ± relative``.

    Parameters
    ----------
    network : IntervalNetworkRegressor, Network or IntervalNetwork
        For a regressor, the point weights ``network_`` are widened. They act on centred inputs.
    box : Interval or array_like of shape (inputs,) or (n, inputs)
        Boxes or points, in a regressor's own units.
    relative : float
        The weights' uncertainty. The paper's is 5%.
    method : str
        As in `output_range`. The paper's is ``"naive"``.

    Examples
    --------
    >>> from ivnn_sysid.network import Network
    >>> sensitivity(Network([[2]], [1], [[3]], [4], "relu"), [[1.0]])
    Mean width added by ±5% on
      W1  0.6
      b1  0.3
      W2  0.9
      b2  0.4
    """
    if not isinstance(relative, Real) or not 0 < float(relative) < 1:
        raise ValueError(f"relative must be a share between 0 and 1, such as 0.05, not {relative!r}.")
    query = make_query(network, box)
    if not len(query.boxes):
        raise ValueError("box has no rows.")
    factor = 1 + Interval(-relative, relative)
    ranges = {}
    for name in ("W1", "b1", "W2", "b2"):
        widened = replace(query.network, **{name: getattr(query.network, name) * factor})
        ranges[name] = query.shaped(output_range(widened, query.boxes, method))
    nominal = query.shaped(output_range(query.network, query.boxes, method))
    return Sensitivity(ranges, nominal, query.given, float(relative), query.input_names, query.output_names)
