"""Branch and bound: halve only the pieces of a box that can still hold an extreme of the output."""

import numpy as np
from numpy.typing import NDArray

from ..data.arrays import Floats
from ..interval.arithmetic import Interval
from ..network import IntervalNetwork
from . import activations, forms

_SHARE_OF_RANGE = 1e-3  # The default tolerance.
_ROUNDING = 1e-10  # Its floor, as a share of the terms that are summed; a flat output needs one.
_PIECES = 2**20  # Boxes are taken in batches that cannot grow past this.


def subdivide(
    network: IntervalNetwork, boxes: Interval, tolerance: Floats | None, budget: int
) -> tuple[Interval, Floats]:
    """Return the ranges, and how far each may be too wide where the budget ran out (elsewhere zero)."""
    edges = np.empty((2, len(boxes), len(network.b2)))
    shortfall = np.empty((len(boxes), len(network.b2)))
    batch = max(_PIECES // budget, 1)
    for start in range(0, len(boxes), batch):
        rows = slice(start, start + batch)
        edges[:, rows], shortfall[rows] = _search(network, boxes[rows], tolerance, budget)
    return Interval(-edges[0], edges[1]), shortfall


def _search(
    network: IntervalNetwork, boxes: Interval, tolerance: Floats | None, budget: int
) -> tuple[Floats, Floats]:
    """Edges are (side, box, output) with the lower side negated, so that both sides are maxima."""
    reached, bound = np.full((2, 2, len(boxes), len(network.b2)), -np.inf)
    hidden = activations.values(forms.hidden_sums(network, boxes), network.activation)
    floor = _ROUNDING * ((1 + hidden.magnitude) @ network.W2.magnitude.T + network.b2.magnitude)
    floor = np.maximum(floor, 1e-300)
    pieces = boxes
    owner = np.arange(len(boxes))
    splits_left = np.full(len(boxes), (budget - 1) // 2)
    while len(pieces):
        slopes = forms.in_blocks(forms.jacobian, network, pieces)
        outer = forms.in_blocks(forms.affine, network, pieces)
        edges = _edges(outer.intersect(forms.in_blocks(forms.centered, network, pieces)))
        _raise_to(reached, owner, _edges(_sampled(network, pieces, slopes.mid)))
        allowed = np.maximum(_SHARE_OF_RANGE * reached.sum(axis=0), floor)
        if tolerance is not None:
            allowed[:] = tolerance

        excess = (edges - reached[:, owner]).max(axis=0) / allowed[owner]
        split = (excess.max(axis=1) > 1) & (_rank_in_box(excess.max(axis=1), owner) < splits_left[owner])
        _raise_to(bound, owner[~split], edges[:, ~split])
        splits_left -= np.bincount(owner[split], minlength=len(boxes))
        # Halve the input that moves the worst output most, which does not depend on the inputs' units.
        effect = slopes.magnitude[np.arange(len(pieces)), excess.argmax(axis=1)] * pieces.width
        pieces = _halves(pieces[split], effect[split].argmax(axis=1))
        owner = np.tile(owner[split], 2)
    gap = (bound - reached).max(axis=0)
    return bound, np.where(gap > allowed, gap, 0.0)


def _edges(ranges: Interval) -> Floats:
    return np.array([-ranges.lower, ranges.upper])


def _raise_to(of_boxes: Floats, owner: NDArray[np.intp], of_pieces: Floats) -> None:
    for side in range(2):
        np.maximum.at(of_boxes[side], owner, of_pieces[side])


def _sampled(network: IntervalNetwork, pieces: Interval, slopes: Floats) -> Interval:
    """Return outputs that are reached: at the midpoint, and at the corners to which the slopes point."""
    found = network(pieces.mid)
    for rising in (slopes > 0).transpose(1, 0, 2):
        for corner in (rising, ~rising):
            found = found.hull(network(np.where(corner, pieces.upper, pieces.lower)))
    return found


def _rank_in_box(excess: Floats, owner: NDArray[np.intp]) -> NDArray[np.intp]:
    """Number each box's pieces from the worst, which is where the last of its budget should go."""
    order = np.lexsort((-excess, owner))
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order)) - np.searchsorted(owner[order], owner[order])
    return rank


def _halves(pieces: Interval, axis: NDArray[np.intp]) -> Interval:
    cut = np.arange(pieces.shape[1]) == axis[:, None]
    return Interval.unchecked(
        np.vstack([pieces.lower, np.where(cut, pieces.mid, pieces.lower)]),
        np.vstack([np.where(cut, pieces.mid, pieces.upper), pieces.upper]),
    )
