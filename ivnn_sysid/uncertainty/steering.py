"""The online stage: shift and resize the band, so that recent samples are covered at the asked rate."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np
from scipy import special

from ..data.arrays import Flags, Floats

BATCH = 50  # rows that are judged before the band learns from them
MEMORY = 100  # measurements
RIDGE = 0.05  # without it, a stretch at one level would give any slope b
FEEDBACK_STEP = 4e-4  # by which each covered sample lowers the logarithm of the width
LEAST_GAIN = 0.7  # on the calibrated width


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
    """What recent errors say of one kind of prediction, for each output. A heuristic.

        shift = (1 − exp(−lead / response_time)) · (a + 4 b (centre − middle) / extent)
        gain on the width = √power · exp(feedback)

    a and b follow a change of the plant's offset or gain. They come from least squares with exponential
    forgetting, whose normal equations are the `moments`. `power` is the mean square of the remaining errors,
    over what the calibrated band expects. `feedback` integrates the misses beyond the asked rate, which makes
    that rate right for any distribution. `longest_lead` is the longest that it has learnt from.

    With coverage=1.0 there is only the `margin`, which is added below and above (step B1).
    """

    middle: Annotated[Floats, "outputs"]  # of each output's trained range
    extent: Annotated[Floats, "outputs"]
    response_time: float
    coverage: float
    moments: Annotated[Floats, "outputs, 2, 3"]
    power: Annotated[Floats, "outputs"]
    feedback: Annotated[Floats, "outputs"]
    margin: Annotated[Floats, "2, outputs"]
    longest_lead: float = 0.0

    @classmethod
    def neutral(cls, middle: Floats, extent: Floats, response_time: float, coverage: float) -> "Steering":
        p = len(middle)
        return cls(
            middle=middle,
            extent=extent,
            response_time=response_time,
            coverage=coverage,
            moments=np.zeros((p, 2, 3)),
            power=np.ones(p),
            feedback=np.zeros(p),
            margin=np.zeros((2, p)),
        )

    @cached_property
    def _coefficients(self) -> Floats:
        """a and b for each output: (X'X + RIDGE (X'X)₀₀ I)⁻¹ X'e."""
        products, targets = self.moments[..., :2], self.moments[..., 2:]
        ridge = np.eye(2) * (RIDGE * products[:, :1, :1] + 1e-300)
        return np.asarray(np.linalg.solve(products + ridge, targets)[..., 0])

    def _regressors(self, edges: Edges) -> Floats:
        """What multiplies a and b. A change in the plant shows only as a run leaves its last measurement."""
        response = -np.expm1(-edges.lead / self.response_time)
        level = (edges.center - self.middle) / self.extent
        return np.stack([response, 4 * response * level], axis=-1)

    def _steered(self, edges: Edges) -> tuple[Floats, Floats]:
        """The middle and the half-width. Rows unlike those that it has learnt from are never narrowed."""
        shift = np.sum(self._regressors(edges) * self._coefficients, axis=-1)
        gain = np.maximum(np.sqrt(self.power) * np.exp(self.feedback), LEAST_GAIN)
        unchecked = (edges.lead > self.longest_lead) | edges.extrapolated[:, None]
        gain = np.where(unchecked, np.maximum(gain, 1), gain)
        return (edges.lower + edges.upper) / 2 + shift, (edges.upper - edges.lower) / 2 * gain

    def apply(self, edges: Edges) -> Edges:
        if self.coverage == 1:
            below, above = self.margin
            return replace(edges, lower=edges.lower - below, upper=edges.upper + above)
        if not self.longest_lead:  # It has learnt nothing yet.
            return edges
        middle, half = self._steered(edges)
        # The centre stays as it was fitted, so an edge does not move past it.
        lower = np.minimum(middle - half, np.maximum(edges.center, edges.lower))
        upper = np.maximum(middle + half, np.minimum(edges.center, edges.upper))
        return replace(edges, lower=lower, upper=upper)

    def after(self, edges: Edges, Y: Floats) -> "Steering":
        """Learn from measurements `Y` of the rows whose calibrated band is `edges`."""
        if self.coverage == 1:
            misses = np.fmax.reduce([edges.lower - Y, Y - edges.upper], axis=1, initial=0.0)
            rounding = 4 * np.spacing(np.fmax.reduce(np.abs(Y), axis=0, initial=0.0) + misses)
            needed = np.where(misses > 0, misses + rounding, 0.0)
            return replace(self, margin=np.maximum(self.margin, needed))
        steering = self
        for first in range(0, len(Y), BATCH):
            steering = steering._after_batch(edges[first : first + BATCH], Y[first : first + BATCH])
        return steering

    def _after_batch(self, edges: Edges, Y: Floats) -> "Steering":
        """A batch is judged by the steering from before it, as the user's band was."""
        known = ~np.isnan(Y)
        count = known.sum(axis=0)
        miss_rate = 1 - self.coverage
        # These leads count as checked already. The feedback must see its own effect, or it winds up.
        longest = max(self.longest_lead, float(edges.lead.max(where=known, initial=0)))
        middle, half = replace(self, longest_lead=longest)._steered(edges)

        # Errors are in the calibrated band's standard deviations, and are clipped against spikes.
        deviation = (edges.upper - edges.lower) / 2 / special.ndtri(1 - miss_rate / 2)
        limit = 4 * np.sqrt(np.maximum(self.power, 1))
        residuals = np.where(known, np.clip((Y - middle) / deviation, -limit, limit), 0)
        kept = np.exp(-count / MEMORY)
        power = kept * self.power + (1 - kept) * np.sum(residuals**2, axis=0) / np.maximum(count, 1)

        # Rows with no measurement are zero in the regression.
        shift = middle - (edges.lower + edges.upper) / 2
        targets = residuals + known * shift / deviation
        regressors = self._regressors(edges) * (known / deviation)[..., None]
        columns = np.concatenate([regressors, targets[..., None]], axis=-1)
        moments = kept[:, None, None] * self.moments + np.einsum("toi,toj->oij", regressors, columns)

        excess_misses = np.sum(np.abs(Y - middle) > half, axis=0) - miss_rate * count
        # After a sudden change a whole batch misses. The shift and the power answer that.
        step = np.minimum(excess_misses * FEEDBACK_STEP / miss_rate, 0.2)
        feedback = np.clip(self.feedback + step, -0.7, 0.7)  # a factor of 2 either way
        return replace(self, moments=moments, power=power, feedback=feedback, longest_lead=longest)
