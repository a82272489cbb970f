"""Step a batch of plausible plants under one controller."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..data.arrays import Floats, Ints
from ..systems.linear import Linear, linearised, state_sizes
from ..systems.protocol import Dynamics
from .plausible import Plants

MOST_ITERATIONS = 60


@dataclass(frozen=True)
class LoopSimulator:
    """The controller sets the inputs `driven`, and the others stay at `u0`. The plants' filters see `moving`.

    `controller_at` gives the controller at a time and set point. `feedthrough` is the plants' usual gain
    within the sample, or None if they have none. `error_sizes` are the outputs' trained ranges. An output
    beyond `runaway` (2, outputs) ends its run, and one beyond `limits` is clipped. The controller's outputs
    are clipped to `input_limits` (2, driven).
    """

    controller_at: Callable[[float, Floats], Dynamics]
    controller_state: Floats
    first_set_point: Floats
    u0: Floats
    y0: Floats
    moving: Ints
    driven: Ints
    feedthrough: Floats | None
    error_sizes: Floats
    tolerance: Floats
    runaway: Floats
    limits: Floats | None
    input_limits: Floats

    def linear_controller(self, time: float) -> Linear:
        """At its first state, with no error."""
        state = self.controller_state
        no_error = np.zeros(len(self.y0))
        return linearised(
            self.controller_at(time, self.first_set_point),
            state,
            no_error,
            state_sizes(state[None]),
            self.error_sizes,
        )

    def _relaxation(self, time: float) -> Floats | None:
        """Newton's step for the algebraic loop: the inverse of I + the gain round it."""
        if self.feedthrough is None:
            return None
        gain = self.linear_controller(time).D @ self.feedthrough
        return np.asarray(np.linalg.inv(np.eye(len(gain)) + gain))

    def run(
        self, plants: Plants, times: Floats, R: Floats, loads: Floats, disturbances: Floats
    ) -> tuple[Floats, Floats]:
        """The outputs and the controller's (runs, time, channels), which are NaN once a run has diverged.

        `loads` (time, inputs) are added to the plants' inputs, and `disturbances` to their outputs.
        """
        batch, n = _Batch(plants), len(plants)
        outputs = np.empty(disturbances.shape)
        inputs = np.empty((n, len(R), len(self.driven)))
        state = np.tile(self.controller_state, (n, 1))
        u = np.tile(self.u0 - loads[0], (n, 1))
        lost = np.zeros(n, dtype=bool)
        for t, (time, r, load) in enumerate(zip(times, R, loads, strict=True)):
            controller = self.controller_at(time, r)
            relaxation = self._relaxation(time)
            for _ in range(1 if relaxation is None else MOST_ITERATIONS):
                added = batch.errors((u + load - self.u0)[:, self.moving]) + disturbances[:, t]
                y = batch.outputs(u + load) + added
                y = y if self.limits is None else np.clip(y, *self.limits)
                lost |= ~((self.runaway[0] < y) & (y < self.runaway[1])).all(axis=1)
                wanted, following = controller.run(state, np.where(lost[:, None], 0.0, r - y)[:, None])
                lost |= ~np.isfinite(wanted).all(axis=(1, 2))
                given = np.clip(wanted[:, 0], *self.input_limits)
                change = np.where(lost[:, None], self.u0[self.driven], given) - u[:, self.driven]
                if relaxation is None or np.all(np.abs(change) <= self.tolerance):
                    break
                u[:, self.driven] += change @ relaxation.T
            else:
                raise ValueError(
                    "The model and the controller both act within the sample, and their algebraic loop has "
                    "no solution that can be found. Delay the controller by one sample."
                )
            u[:, self.driven] += change
            batch.advance(u + load, added, np.hstack([(u + load - self.u0)[:, self.moving], y - self.y0]))
            state = following
            outputs[:, t], inputs[:, t] = y, u[:, self.driven]
            outputs[lost, t] = inputs[lost, t] = np.nan
        return outputs, inputs


class _Batch:
    """The nonlinear members with their errors. The runs that share a member are stepped together."""

    def __init__(self, plants: Plants) -> None:
        self.filters, self.weights, self.observed = plants.filters, plants.weights, plants.observed
        self.filtered = np.zeros((len(plants), plants.filters.n_states))
        # One slot for each member of each run, in the order of the members. `places` is each output's slot.
        slots, places = np.unique(
            plants.chosen * len(plants) + np.arange(len(plants))[:, None], return_inverse=True
        )
        self.places = places.reshape(plants.chosen.shape)
        owners, self.runs = np.divmod(slots, len(plants))
        self.gives = plants.chosen[self.runs] == owners[:, None]
        self.groups = [
            (plants.members[k], slice(*np.searchsorted(owners, [k, k + 1]))) for k in np.unique(owners)
        ]
        self.states = [np.tile(member.state, (len(self.runs[own]), 1)) for member, own in self.groups]

    def _step(self, u: Floats) -> list[tuple[Floats, Floats]]:
        U = u[self.runs, None]
        return [
            member.system.run(x, U[own]) for (member, own), x in zip(self.groups, self.states, strict=True)
        ]

    def outputs(self, u: Floats) -> Floats:
        slots = np.concatenate([outputs for outputs, _ in self._step(u)])[:, 0]
        return np.take_along_axis(slots, self.places, axis=0)

    def errors(self, moves: Floats) -> Floats:
        features = self.filtered @ self.filters.C.T + moves @ self.filters.D[:, : moves.shape[1]].T
        return np.asarray(np.einsum("bof,bf->bo", self.weights[..., :-1], features) + self.weights[..., -1])

    def advance(self, u: Floats, added: Floats, deviations: Floats) -> None:
        self.states = [states for _, states in self._step(u)]
        for (member, own), states in zip(self.groups, self.states, strict=True) if self.observed else ():
            states += self.gives[own] * added[self.runs[own]] @ member.observer.T
        self.filtered = self.filters.run(self.filtered, deviations[:, None])[1]
