"""Where the training data lie, and how much to widen the band away from them."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Annotated

import numpy as np

from ..data.arrays import Flags, Floats
from ..data.experiments import middle_and_extent
from ..numerics.branch_free import also_on_symbols, select
from ..numerics.compiling import compiled_strictly

MARGIN = 0.05  # of an axis's trained span: so far beyond the data still counts as inside
GAP_MARGIN = 0.1  # the same, at each side of a gap
LEAST_MARGIN = 1e-3  # of the ranges, for an axis on which the data have no extent
THIN = 0.5  # of the ranges: a mix of signals gets an axis if it stayed so far short of what they allow
MOST_PAIRED = 12  # signals


@dataclass(frozen=True, eq=False)
class Support:
    """The holes in the data: along each signal, and along mixes of signals that the data tied together.

    A hole lies beyond the data, or is a gap between them. Hole h is where `signals @ axes[h]` lies between
    `bounds[h]`, in units of the trained ranges. At a depth d into it, the error of extrapolation in column c
    is `effects[h, c] * d * (1 + d)`. That is a heuristic, for a slope that is wrong and a curvature.
    """

    axes: Annotated[Floats, "holes, signals"]
    bounds: Annotated[Floats, "holes, 2"]
    effects: Annotated[Floats, "holes, columns"]

    @classmethod
    def of(cls, signals: Floats, effects: Floats, gaps: bool = True) -> "Support":
        """`effects` (signals, columns) is the error that one range of each signal may bring.

        Without `gaps`, the only holes are those beyond each signal's own range.
        """
        middle, extent = middle_and_extent(signals)
        moving = np.nanmax(signals, axis=0) - np.nanmin(signals, axis=0) == extent
        levels = (signals - middle) / extent
        directions = list(np.eye(len(extent)))
        if gaps:
            directions += _thin_mixes(np.where(moving, levels, 0.0))
        holes = [(axis, hole) for axis in directions for hole in _holes(levels, axis, gaps)]
        axes = np.array([axis for axis, _ in holes]).reshape(len(holes), len(extent))
        bounds = np.array([hole for _, hole in holes]).reshape(-1, 2) + (axes @ (middle / extent))[:, None]
        largest_effects = np.max(np.abs(axes)[..., None] * effects, axis=1, initial=0.0)
        return cls(axes / extent, bounds, largest_effects)

    def with_gaps_apart(self, effect: float) -> "Support":
        """With one more column, for the gaps. They have this `effect` in it, and none in the others."""
        beyond = self._beyond[:, None]
        beyond_effects = np.where(beyond, self.effects, 0.0)
        gap_effects = np.where(beyond, 0.0, effect)
        return replace(self, effects=np.hstack([beyond_effects, gap_effects]))

    def with_bends(self) -> "Support":
        """Each gap gets the effects that hold beyond the data on its axis: the plant may be curved there."""
        same_axis = (self.axes[:, None] == self.axes).all(axis=2) & self._beyond
        return replace(self, effects=self.effects[same_axis.argmax(axis=1)])

    def without_gaps(self) -> "Support":
        return Support(self.axes[self._beyond], self.bounds[self._beyond], self.effects[self._beyond])

    def without_effects(self) -> "Support":
        return replace(self, effects=np.zeros(self.effects.shape))

    @property
    def _beyond(self) -> Flags:
        """Which holes lie beyond the data, and not between them."""
        return np.asarray(np.isinf(self.bounds).any(axis=1))

    def judge(self, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        """For each box of signals, its greatest depth in any hole, and the errors (rows, columns)."""
        return _judge(self.axes, self.bounds, self.effects, lower, upper)


def _thin_mixes(levels: Floats) -> list[Floats]:
    """Directions in which the `levels`, each from −½ to ½, fill little of their box.

    Principal directions catch signals that moved together. Sums and differences catch a corner never visited.
    """
    moving = np.flatnonzero(levels.any(axis=0))
    if len(moving) < 2:
        return []
    unit = np.eye(levels.shape[1])
    _, vectors = np.linalg.eigh(np.cov(levels[:, moving].T))
    principal = vectors.T @ unit[moving]
    principal /= np.abs(principal).max(axis=1, keepdims=True)
    thin = [axis for axis in principal if np.ptp(levels @ axis) < THIN]
    for i, j in combinations(moving[:MOST_PAIRED], 2):
        for axis in (unit[i] + unit[j], unit[i] - unit[j]):
            mix = levels @ axis
            if min(np.max(mix), -np.min(mix)) < 1 - THIN:
                thin.append(axis)
    return thin


def _holes(levels: Floats, axis: Floats, gaps: bool) -> list[tuple[float, float]]:
    """The bounds of the holes along one axis. Only a single signal, and no mix, has gaps."""
    used = np.flatnonzero(axis)
    seen = np.unique(levels[:, used] @ axis[used])
    seen = seen[~np.isnan(seen)]
    margin = max(MARGIN * (seen[-1] - seen[0]), LEAST_MARGIN)
    wide = np.flatnonzero(np.diff(seen) > 2 * GAP_MARGIN) if gaps and len(used) == 1 else ()
    inner = [(seen[at] + GAP_MARGIN, seen[at + 1] - GAP_MARGIN) for at in wide]
    return [(-np.inf, seen[0] - margin), *inner, (seen[-1] + margin, np.inf)]


@also_on_symbols
@compiled_strictly
def _judge(
    axes: Floats, bounds: Floats, effects: Floats, lower: Floats, upper: Floats
) -> tuple[Floats, Floats]:
    distance = np.zeros(len(lower))
    extrapolation = np.zeros((len(lower), effects.shape[1]))
    for t in range(len(lower)):
        for h in range(len(axes)):
            least = most = 0.0
            for c in range(axes.shape[1]):
                if axes[h, c]:
                    a, b = axes[h, c] * lower[t, c], axes[h, c] * upper[t, c]
                    least, most = least + min(a, b), most + max(a, b)
            depth = min(most - bounds[h, 0], bounds[h, 1] - least, (bounds[h, 1] - bounds[h, 0]) / 2)
            depth = select(depth > 0, depth, 0.0)
            distance[t] = max(distance[t], depth)
            for c in range(effects.shape[1]):
                if effects[h, c]:
                    extrapolation[t, c] = max(extrapolation[t, c], effects[h, c] * depth * (1 + depth))
    return distance, extrapolation
