"""Step a batch of plausible plants under one controller."""

from dataclasses import dataclass

import numpy as np

from ..data.arrays import Floats, Ints
from ..systems.protocol import Dynamics
from .plausible import Plants

MOST_ITERATIONS = 60


@dataclass(frozen=True)
class Loop:
    """The controller sets the inputs `driven`, and the others stay at `u0`. The plants' filters see `moving`.

    Where plant and controller both act within the sample, `relaxation` is the inverse of I + their gain.
    An output beyond `runaway` (2, outputs) ends its run, and one beyond `limits` is clipped.
    """

    controller: Dynamics
    controller_state: Floats
    u0: Floats
    moving: Ints
    driven: Ints
    relaxation: Floats | None
    tolerance: Floats
    runaway: Floats
    limits: Floats | None

    def run(self, plants: Plants, R: Floats, disturbances: Floats) -> tuple[Floats, Floats]:
        """The outputs and the driven inputs (runs, time, channels), which are NaN once a run has diverged."""
        batch, n = _Batch(plants, self.u0, self.moving), len(plants)
        outputs, inputs = np.empty(disturbances.shape), np.empty((n, len(R), len(self.driven)))
        state, u, lost = (
            np.tile(self.controller_state, (n, 1)),
            np.tile(self.u0, (n, 1)),
            np.zeros(n, dtype=bool),
        )
        for t, r in enumerate(R):
            for _ in range(1 if self.relaxation is None else MOST_ITERATIONS):
                y = batch.outputs(u) + disturbances[:, t]
                y = y if self.limits is None else np.clip(y, *self.limits)
                lost |= ~((self.runaway[0] < y) & (y < self.runaway[1])).all(axis=1)
                wanted, following = self.controller.run(state, np.where(lost[:, None], 0.0, r - y)[:, None])
                lost |= ~np.isfinite(wanted).all(axis=(1, 2))
                change = np.where(lost[:, None], self.u0[self.driven], wanted[:, 0]) - u[:, self.driven]
                if self.relaxation is None or np.all(np.abs(change) <= self.tolerance):
                    break
                u[:, self.driven] += change @ self.relaxation.T
            else:
                raise ValueError(
                    "The model and the controller both act within the sample, and their algebraic loop has no "
                    "solution that can be found. Delay the controller by one sample."
                )
            u[:, self.driven] += change
            batch.advance(u, disturbances[:, t])
            state, outputs[:, t], inputs[:, t] = following, y, u[:, self.driven]
            outputs[lost, t] = inputs[lost, t] = np.nan
        return outputs, inputs


class _Batch:
    """The nonlinear members with their errors. The runs that share a member are stepped together."""

    def __init__(self, plants: Plants, u0: Floats, moving: Ints) -> None:
        self.plants, self.u0, self.moving, self.groups = plants, u0, moving, plants.groups()
        self.states = [np.tile(member.state, (len(runs), 1)) for member, runs, _ in self.groups]
        self.filtered = np.zeros((len(plants), plants.filters.n_states))
        self.runs = np.concatenate([runs for _, runs, _ in self.groups])
        self.spans = [
            slice(stop - len(states), stop)
            for stop, states in zip(np.cumsum([len(s) for s in self.states]), self.states, strict=True)
        ]
        # For each run and output, where it is among the results of all groups.
        given = np.concatenate([own for _, _, own in self.groups])
        self.places = np.empty(plants.chosen.shape, dtype=np.int64)
        rows, columns = np.nonzero(given)
        self.places[self.runs[rows], columns] = np.flatnonzero(given)
        self.observed = any(member.observer.any() for member, _, _ in self.groups)

    def _step(self, u: Floats) -> list[tuple[Floats, Floats]]:
        U = u[self.runs, None]
        return [
            member.system.run(states, U[span])
            for (member, _, _), states, span in zip(self.groups, self.states, self.spans, strict=True)
        ]

    def _errors(self, u: Floats) -> Floats:
        filters, weights = self.plants.filters, self.plants.weights
        features = self.filtered @ filters.C.T + (u - self.u0)[:, self.moving] @ filters.D.T
        return np.asarray(np.einsum("bof,bf->bo", weights[..., :-1], features) + weights[..., -1])

    def outputs(self, u: Floats) -> Floats:
        return np.asarray(
            np.concatenate([outputs for outputs, _ in self._step(u)]).take(self.places) + self._errors(u)
        )

    def advance(self, u: Floats, disturbances: Floats) -> None:
        self.states = [states for _, states in self._step(u)]
        if self.observed:
            added = self._errors(u) + disturbances
            for (member, runs, own), states in zip(self.groups, self.states, strict=True):
                states += own * added[runs] @ member.observer.T
        filters = self.plants.filters
        self.filtered = self.filtered @ filters.A.T + (u - self.u0)[:, self.moving] @ filters.B.T
