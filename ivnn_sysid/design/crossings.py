"""Where frequency responses cross the negative real axis or the unit circle, for many loops at once."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..data.arrays import Complexes, Flags, Floats, Ints

MOST_REFINEMENTS = 20
ACCURATE = 1e-5  # the relative change of L at which a root has been found
REAL = 10  # at an end of the grid, a response is real if that part is so many times the imaginary one
SWELL = 1.5  # the factor by which |L| in a cell may pass its ends, if those are under a right angle apart


@dataclass(frozen=True)
class Curves:
    """Curves L(ω) in the complex plane: `values` (plants, frequencies, curves) at rising `omega`.

    `omega` is (plants, frequencies), from next to 0 up to π. `evaluate(plants, omega)` gives the same
    curves for some plants, by number, at other frequencies.
    """

    omega: Floats
    values: Complexes
    evaluate: Callable[[Ints, Floats], Complexes]

    def roots(
        self,
        function: Callable[[Complexes], Floats],
        wanted: Callable[[Ints, Complexes], Flags] | None = None,
    ) -> tuple[Ints, Floats, Complexes, Ints]:
        """Each zero of function(L(ω)): its plant, ω and L there, and 1 where the function rises or else −1.

        The grid brackets them, and false position refines them, with the Illinois rule: the level at an
        end that stays is halved, so that both ends close in. `wanted` picks among the brackets, from their
        plants and L at their ends (2, brackets).
        """
        heights = function(self.values)
        plants, cells, curves = np.nonzero(np.diff(heights > 0, axis=1))
        if wanted is not None:
            kept = wanted(plants, self.values[plants, [cells, cells + 1], curves])
            plants, cells, curves = plants[kept], cells[kept], curves[kept]
        corners = np.array([cells, cells + 1])
        ends, levels = self.omega[plants, corners], heights[plants, corners, curves]
        values = self.values[plants, cells, curves]
        directions = np.where(levels[1] > 0, 1, -1)
        open_ = np.arange(len(plants))
        last = np.full(len(plants), -1)
        for _ in range(MOST_REFINEMENTS):
            if not len(open_):
                break
            low, high = ends[:, open_]
            at_low, at_high = levels[:, open_]
            omega = low + (high - low) * at_low / (at_low - at_high)
            found = self.evaluate(plants[open_], omega[:, None])[np.arange(len(open_)), 0, curves[open_]]
            level = function(found)
            side = ((level > 0) == (at_high > 0)).astype(int)
            levels[1 - side, open_] /= np.where(side == last[open_], 2, 1)
            ends[side, open_], levels[side, open_] = omega, level
            moved = (last[open_] < 0) | (np.abs(found - values[open_]) > ACCURATE * np.abs(found))
            values[open_], last[open_] = found, side
            open_ = open_[moved]
        return plants, ends[last, np.arange(len(plants))], values, directions

    def critical_gains(self, nearest: bool = False) -> tuple[Ints, Floats, Ints]:
        """Each real factor k with 1 + k·L(ω) = 0: its plant, k, and how many poles leave the unit circle as
        |k| rises through it. That is negative if they enter.

        By Nyquist's criterion they leave where Im k·L rises with ω: as a pair, or one alone at 0 or π.
        A dead time gives hundreds. `nearest` skips those that cannot be the next above or below 1.
        """
        inner = Curves(self.omega[:, :-1], self.values[:, :-1], self.evaluate)  # at π, Im L is only rounding
        plants, _, values, directions = inner.roots(np.imag, _may_be_nearest if nearest else None)
        found = [(plants, values, 2 * directions)]
        for end, slopes in ((0, self.values[:, 0].imag), (-1, -self.values[:, -2].imag)):
            at_end = self.values[:, end]
            real = np.abs(at_end.real) > REAL * np.abs(at_end.imag)
            found.append((np.nonzero(real)[0], at_end[real], np.where(slopes[real] > 0, 1, -1)))
        plants, values, changes = map(np.concatenate, zip(*found, strict=True))
        kept = values.real != 0
        gains = -1 / values.real[kept]
        return plants[kept], gains, np.where(gains > 0, changes[kept], -changes[kept])


def _may_be_nearest(plants: Ints, ends: Complexes) -> Flags:
    """Which crossings of the real axis may be their plant's nearest to −1, on either side of it."""
    smooth = (ends[0] * ends[1].conj()).real > 0
    negative = smooth & (ends.real < 0).all(axis=0)
    positive = smooth & (ends.real > 0).all(axis=0)
    least = np.abs(ends).min(axis=0) / SWELL
    most = np.abs(ends).max(axis=0) * SWELL
    # Some crossing surely lies between −1 and each of these.
    inner = np.zeros(plants.max(initial=0) + 1)
    outer = np.full(plants.max(initial=0) + 1, np.inf)
    np.maximum.at(inner, plants, np.where(negative & (most < 1), least, 0))
    np.minimum.at(outer, plants, np.where(negative & (least > 1), most, np.inf))
    return np.asarray(~smooth | (~positive & (most >= inner[plants]) & (least <= outer[plants])))
