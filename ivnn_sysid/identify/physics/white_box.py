"""A fitted white box as a simulator, with or without its hidden states among the outputs."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, cast

import numpy as np

from ...data.arrays import Floats
from ...data.experiments import Experiments
from ...data.record import counted
from ...systems.control_stepping import Stepper
from ...systems.protocol import Step
from ...systems.start_prior import Started
from .objective import Objective
from .search import ITERATIONS


@dataclass(frozen=True)
class WhiteBoxSimulator:
    """`initial_states` (experiments, n) go with the data `trained_on`; `state_limits` are from
    `read_state_bounds`.

    `runs` has a column for each score and each scalar parameter, and a row for each run of the search.
    """

    plant: Started
    initial_states: Annotated[Floats, "experiments, states"]
    state_limits: Floats
    trained_on: Experiments
    runs: dict[str, Floats]
    at_bounds: tuple[str, ...]
    shows_states: bool = False

    @property
    def stepper(self) -> Stepper:
        return cast(Stepper, self.plant.dynamics.stepper)

    @property
    def params(self) -> dict[str, Any]:
        return dict(self.stepper.params)

    @property
    def n_states(self) -> int:
        return self.plant.n_states

    @property
    def memory(self) -> int:
        return self.plant.memory

    @property
    def copies_start(self) -> bool:
        return False

    def describe(self) -> str:
        stuck = f" (at a bound: {', '.join(self.at_bounds)})" if self.at_bounds else ""
        fitted = counted(len(self.params), "fitted parameter")
        return f"white box with {counted(self.n_states, 'state')} and {fitted}{stuck}"

    def with_states(self) -> "WhiteBoxSimulator":
        """The same model, whose outputs are followed by its states. `start` still takes the outputs alone."""
        return replace(self, shows_states=True)

    def run(self, states: Floats, U: Floats) -> tuple[Floats, Floats]:
        outputs, path = self.stepper.simulate(states, U)
        return self._shown(outputs, path[:, :-1]), path[:, -1].copy()

    def step(self, x: Any, u: Any) -> Step:
        return self.plant.step(x, u)

    def start(self, U: Floats, Y: Floats) -> tuple[Floats, Floats]:
        return self.run(self.plant.first_states(U, Y), U)

    def training_run(self, data: Experiments) -> Floats:
        """The outputs and the states (rows, p + n) of a free run through each experiment.

        It starts from the fitted initial state. For other data than the fit's, that is fitted anew.
        """
        first = self.initial_states if self._was_trained_on(data) else self._fit_initial_states(data)
        shown = self.with_states()
        return np.vstack(
            [shown.run(x[None], data.U[None, s])[0][0] for x, s in zip(first, data.spans, strict=True)]
        )

    def _shown(self, outputs: Floats, states: Floats) -> Floats:
        return np.concatenate([outputs, states], axis=2) if self.shows_states else outputs

    def _was_trained_on(self, data: Experiments) -> bool:
        own = self.trained_on
        if not (np.array_equal(own.edges, data.edges) and np.array_equal(own.U, data.U)):
            return False
        return bool(((own.Y == data.Y) | np.isnan(own.Y) | np.isnan(data.Y)).all())

    def _fit_initial_states(self, data: Experiments) -> Floats:
        objective = Objective.of(self.stepper, (), self.state_limits, data)
        point = objective.with_best_states(objective.guess, np.random.default_rng(0))
        return objective.initial_states(objective.polished(point, ITERATIONS)[None])[0]
