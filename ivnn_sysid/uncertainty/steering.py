"""The online stage: move and stretch the band, so that recent samples are covered at the asked rate."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np
from scipy import special

from ..data.arrays import Flags, Floats

BATCH = 50  # rows that are judged before the band learns from them
SHIFT_MEMORY, WIDTH_MEMORY = 100, 200  # measurements
SHIFT_PRIOR = 20  # measurements' worth of belief that there is no shift
PULL = 4e-4  # by which each covered sample lowers the logarithm of the width
LEAST_GAIN = 0.7


@dataclass(slots=True)
class Edges:
    """Rows of a band, shaped (time, outputs), with each row's lead time."""

    center: Floats
    lower: Floats
    upper: Floats
    lead: Floats
    extrapolated: Flags

    def __getitem__(self, rows: slice | Flags) -> "Edges":
        return Edges(
            self.center[rows], self.lower[rows], self.upper[rows], self.lead[rows], self.extrapolated[rows]
        )

    @property
    def stacked(self) -> Floats:
        """The centre and both edges, shaped (time, 3, outputs)."""
        return np.stack([self.center, self.lower, self.upper], axis=1)

    @classmethod
    def joined(cls, pieces: list["Edges"]) -> "Edges":
        if len(pieces) == 1:
            return pieces[0]
        return cls(*(np.concatenate([getattr(piece, name) for piece in pieces]) for name in cls.__slots__))


@dataclass(frozen=True)
class Steering:
    """What recent errors say of one kind of prediction, for each output. Old errors fade.

    The band is shifted by a line in the predicted level, which follows a change of offset or gain. It is
    stretched by the size of what is left, and by feedback on the misses, which makes the rate right for
    any distribution. Each batch is judged by the band from before it, as the user's was.
    """

    middle: Annotated[Floats, "outputs"]  # of each output's trained range
    extent: Annotated[Floats, "outputs"]
    response_time: float
    coverage: float
    moments: Annotated[Floats, "outputs, 2, 3"]  # (outputs, 2, 3): the normal equations of the shift
    power: Annotated[Floats, "outputs"]  # of the errors, relative to what the calibrated band expects
    feedback: Annotated[Floats, "outputs"]  # a logarithm
    margin: Annotated[
        Floats, "2, outputs"
    ]  # (2, outputs): for coverage=1.0, what the lower and upper edge need on top (step B1)
    longest_lead: float = 0.0

    @classmethod
    def neutral(cls, middle: Floats, extent: Floats, response_time: float, coverage: float) -> "Steering":
        p = len(middle)
        return cls(
            middle,
            extent,
            response_time,
            coverage,
            np.zeros((p, 2, 3)),
            np.ones(p),
            np.zeros(p),
            np.zeros((2, p)),
        )

    @cached_property
    def _line(self) -> Floats:
        products, targets = self.moments[..., :2], self.moments[..., 2:]
        ridge = np.eye(2) * (products[:, :1, :1] * SHIFT_PRIOR / SHIFT_MEMORY / 4 + 1e-300)
        line = np.linalg.solve(products + ridge, targets)[..., 0]
        # A shift that is small beside the errors is mostly their own wandering.
        explained = np.sum(line * targets[..., 0], axis=1) / SHIFT_MEMORY
        return line * (explained / (explained + SHIFT_PRIOR / SHIFT_MEMORY))[:, None]

    def _terms(self, edges: Edges) -> Floats:
        """A change in the plant shows only as a run moves away from its last measurement."""
        felt = -np.expm1(-edges.lead / self.response_time)
        level = (edges.center - self.middle) / self.extent
        return np.stack([felt, 4 * felt * level], axis=-1)

    def _steered(self, edges: Edges) -> tuple[Floats, Floats]:
        """The middle and the half-width."""
        gain = np.maximum(np.sqrt(self.power) * np.exp(self.feedback), LEAST_GAIN)
        unchecked = (edges.lead > self.longest_lead) | edges.extrapolated[:, None]
        middle = (edges.lower + edges.upper) / 2 + np.sum(self._terms(edges) * self._line, axis=-1)
        return middle, (edges.upper - edges.lower) / 2 * np.where(unchecked, np.maximum(gain, 1), gain)

    def apply(self, edges: Edges) -> Edges:
        if self.coverage == 1:
            return replace(edges, lower=edges.lower - self.margin[0], upper=edges.upper + self.margin[1])
        if not self.longest_lead:
            return edges
        middle, half = self._steered(edges)
        # The centre stays as it was fitted, so the band does not let go of it.
        lower = np.minimum(middle - half, np.maximum(edges.center, edges.lower))
        return replace(
            edges, lower=lower, upper=np.maximum(middle + half, np.minimum(edges.center, edges.upper))
        )

    def after(self, edges: Edges, Y: Floats) -> "Steering":
        """Learn from measurements `Y` of the rows whose calibrated band is `edges`."""
        if self.coverage == 1:
            misses = np.fmax.reduce([edges.lower - Y, Y - edges.upper], axis=1, initial=0.0)
            rounding = 4 * np.spacing(np.fmax.reduce(np.abs(Y), axis=0, initial=0.0) + misses)
            return replace(self, margin=np.maximum(self.margin, misses + rounding * (misses > 0)))
        steering = self
        for first in range(0, len(Y), BATCH):
            steering = steering._after_batch(edges[first : first + BATCH], Y[first : first + BATCH])
        return steering

    def _after_batch(self, edges: Edges, Y: Floats) -> "Steering":
        known = ~np.isnan(Y)
        rate = 1 - self.coverage
        # The feedback must see its own effect, or it winds up over a long run.
        longest = max(self.longest_lead, float(edges.lead.max(where=known, initial=0)))
        count = known.sum(axis=0)
        middle, half = replace(self, longest_lead=longest)._steered(edges)
        deviation = (edges.upper - edges.lower) / 2 / special.ndtri(1 - rate / 2)
        # One spike must not move the band, so an error counts up to four times the present scale.
        limit = 4 * np.sqrt(np.maximum(self.power, 1))
        left = np.where(known, np.clip((Y - middle) / deviation, -limit, limit), 0)
        whole = left + known * (middle - (edges.lower + edges.upper) / 2) / deviation
        terms = self._terms(edges) * (known / deviation)[..., None]
        moments = np.einsum("toi,toj->oij", terms, np.concatenate([terms, whole[..., None]], axis=-1))
        kept = np.exp(-count / WIDTH_MEMORY)
        surplus = np.sum(np.abs(Y - middle) > half, axis=0) - rate * count
        return replace(
            self,
            moments=self.moments * np.exp(-count / SHIFT_MEMORY)[:, None, None] + moments,
            power=kept * self.power + (1 - kept) * np.sum(left**2, axis=0) / np.maximum(count, 1),
            feedback=np.clip(self.feedback + np.clip(surplus * PULL / rate, -1, 0.2), -0.7, 0.7),
            longest_lead=longest,
        )
