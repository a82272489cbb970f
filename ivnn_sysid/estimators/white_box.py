"""Fit the parameters of a python-control system."""

import math
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from ..data.arrays import Floats, check_count, check_sample_time
from ..data.channels import Channels, same_rate
from ..data.experiments import Experiments
from ..identify.physics.objective import Objective
from ..identify.physics.optimisers import OPTIMISERS
from ..identify.physics.search import (
    GlobalSearch,
    SearchResult,
    prepared,
    refined,
    run_search,
    sampled_states,
)
from ..identify.physics.unknowns import read_bounds, read_state_bounds
from ..identify.physics.white_box import WhiteBoxSimulator
from ..numerics.parallel import workers
from ..systems.compiled_equations import stepper_for
from ..systems.control_checks import check_signals, integration_time, stated_sample_time
from ..systems.control_copies import SystemCopy, is_system
from ..systems.control_stepping import MAX_SUBSTEPS, Stepper
from ..systems.equations import Equations, tuned
from ..systems.start_prior import with_known_states
from ..uncertainty.runs import start_free_run
from .base import PointModel, draw_seed

AT_BOUND = 1e-4  # of the way between the bounds


class WhiteBox(PointModel):
    """Fit the `params` of a python-control system, and its initial state, by free-run error.

    Parameters
    ----------
    system : control.NonlinearIOSystem
        Continuous or discrete, and not changed by the fit. Inputs are held between samples.
    bounds : dict
        For each parameter to fit, ``(low, high)`` or a `Curve`. The others keep their values.
    initial_state : dict, optional
        For any state by name, ``(low, high)`` or its known value at the start of each experiment. Give it
        for a hidden state that is much larger than the outputs.
    x0 : sequence or dict, optional
        A typical value of each state, or of some by name, round which the initial state is sought.
    vectorized : "auto" or bool
        "auto" records the equations' arithmetic, or else gives them whole populations along a last axis, if
        that agrees with single calls. ``True`` says that they take such batches, and ``False`` that they
        must be called for each point, as equations with a side effect must.
    dt : float, optional
        The sample time, for a continuous system whose data bring none.
    method : {"rk4", "euler"}
        How a continuous system is integrated.
    max_step : float, optional
        The longest step of integration. By default, RK4 takes as many as accuracy needs, and Euler one a
        sample.
    optimiser : {"de", "pso", "qpso", "krill"}
        The global search. ``"pso"`` and ``"krill"`` need the ``swarm`` extra.
    population, generations : int
        The size and the length of that search.
    polish : int
        From how many starts least squares then runs; 0 for none.
    n_runs : int
        Independent repeats of all this. The best is kept.
    n_jobs : int, optional
        How many repeats run at once.
    random_state : int, optional

    Attributes
    ----------
    params_ : dict
        The fitted parameters.
    system_ : control.NonlinearIOSystem
        A copy of `system` that has them.
    initial_states_ : ndarray
        One row for each training experiment.
    runs_, spread_ : pandas.DataFrame
        The training NMSE and the parameters of each repeat, and their spread.

    Examples
    --------
    >>> import control
    >>> lag = control.nlsys(lambda t, x, u, p: (u - x) / p["tau"], states=1, inputs=1, params={"tau": 1.0})
    >>> u, y = np.ones(40), 1 - np.exp(-np.arange(40) / 5)
    >>> model = WhiteBox(lag, {"tau": (1, 20)}, dt=1.0, random_state=0).fit(np.r_[0, u], np.r_[0, y])
    >>> round(model.params_["tau"], 3)
    5.0
    """

    def __init__(
        self, system: Any, bounds: Any, *, initial_state: Any = None, dt: float | None = None,
        method: str = "rk4", max_step: float | None = None, optimiser: str = "de", population: int = 40,
        generations: int = 60, polish: int = 3, n_runs: int = 1, n_jobs: int | None = None,
        random_state: Any = None, x0: Any = None, vectorized: bool | str = "auto",
    ) -> None:  # fmt: skip
        self.system = system
        self.bounds = bounds
        self.initial_state = initial_state
        self.dt = dt
        self.method = method
        self.max_step = max_step
        self.optimiser = optimiser
        self.population = population
        self.generations = generations
        self.polish = polish
        self.n_runs = n_runs
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.x0 = x0
        self.vectorized = vectorized

    @property
    def params_(self) -> dict[str, Any]:
        return deepcopy(self._fitted().params)

    @property
    def system_(self) -> Any:
        system = SystemCopy(self._fitted().stepper.copy.pickled).system
        if not is_system(system):  # the outline of a built-in system, from a file
            system = system.to_control()
        system.params = {**system.params, **self.params_}
        return system

    @property
    def initial_states_(self) -> Floats:
        return self._fitted().initial_states.copy()

    @property
    def runs_(self) -> Any:
        import pandas as pd

        return pd.DataFrame(self._fitted().runs).rename_axis("run")

    @property
    def spread_(self) -> Any:
        return self.runs_.agg(["min", "median", "max", "std"]).T

    def hidden_states(
        self, X: Any, *, y_init: Any = None, y: Any = None, warmup: int | None = None,
        steps: int | None = None, groups: Any = None,
    ) -> Floats:  # fmt: skip
        """The states (rows, states) in the free run that `predict` makes from the same arguments.

        In the warm-up they are estimated from its measurements; NaN if it has none.
        """
        query = self._query(X, y_init, y, warmup, None, steps, groups)
        white = self._fitted()
        states = np.full((len(query.U), white.n_states), np.nan)
        for span in query.spans:
            U, Y = query.U[span], query.Y[span][: query.warmup]
            if not np.isnan(Y).all():
                shown = white.with_states().start(U[None, : len(Y)], Y[None])[0]
                states[span][: len(Y)] = shown[0, :, Y.shape[1] :]
            if len(U) > len(Y):
                first = start_free_run(self.forecaster_, U, Y).systems
                outputs, path = white.stepper.simulate(first, U[None, len(Y) :])
                self.forecaster_.ensemble.refuse_divergence(outputs[0], span.start + len(Y))
                states[span][len(Y) :] = path[0, :-1]
        return states

    def sample_time(self) -> float | None:
        return stated_sample_time(self.system) if self.dt is None else check_sample_time(self.dt)

    def check_channels(self, channels: Channels) -> None:
        check_signals(self._checked_system(), channels)

    def memory_needed(self, n_inputs: int, n_outputs: int) -> int:
        return int(self._checked_system().nstates or 0)

    def identify(self, data: Experiments, seed: int) -> WhiteBoxSimulator:
        m, p = (data.U.shape[1], data.Y.shape[1])
        system = self._checked_system()
        search = self._search()
        self.check_channels(Channels(np.zeros(m), p, False, None, None, None))
        parameters = read_bounds(system, self.bounds)
        limits = read_state_bounds(system, self.initial_state, self.x0)
        refine = self.max_step is None and self.method == "rk4"
        objective = prepared(Objective.of(self._stepper(data.dt), parameters, limits, data), refine)
        root = np.random.SeedSequence(seed if self.random_state is None else draw_seed(self.random_state))
        with workers(self.n_jobs if self.n_runs > 1 else 1, "auto" if self.n_runs > 1 else False) as pool:
            runs = pool.map(run_search, [(objective, search, child) for child in root.spawn(self.n_runs)])
        best = int(np.argmin([run.cost for run in runs]))
        table = [_row(objective, run) for run in runs]
        if refine:
            objective, runs[best] = refined(objective, runs[best], self.polish > 0)
            table[best] = _row(objective, runs[best])
        point = runs[best].point
        states, sample = sampled_states(objective, point)
        stepper = tuned(replace(objective.stepper, params=objective.params(point)), states, sample, False)
        run = objective.run(point[None], states=True)[0]
        stuck = [
            str(parameter.name)
            for parameter in parameters
            if (
                (np.abs(point[parameter.columns] - 0.5) > 0.5 - AT_BOUND) & (parameter.high > parameter.low)
            ).any()
        ]
        return WhiteBoxSimulator(
            with_known_states(
                Equations(stepper, np.zeros(m), np.zeros(p)), data, run[:, p:], data.Y - run[:, :p]
            ),
            objective.initial_states(point[None])[0],
            limits,
            data,
            {name: np.array([row[name] for row in table]) for name in table[0]},
            tuple(stuck),
        )

    def _fitted(self) -> WhiteBoxSimulator:
        self._require_fitted()
        return cast(WhiteBoxSimulator, self.simulator_)

    def _checked_system(self) -> Any:
        if not is_system(self.system) or not hasattr(self.system, "updfcn"):
            raise TypeError(
                f"system must be made by control.nlsys, and not be a {type(self.system).__name__}."
            )
        return self.system

    def _search(self) -> GlobalSearch:
        if self.optimiser not in OPTIMISERS:
            raise ValueError(f"optimiser must be one of {list(OPTIMISERS)}, not {self.optimiser!r}.")
        check_count(self.n_runs, "n_runs", 1)
        return GlobalSearch(
            self.optimiser,
            check_count(self.population, "population", 5),
            check_count(self.generations, "generations", 1),
            check_count(self.polish, "polish", 0),
        )

    def _stepper(self, data_dt: float | None) -> Stepper:
        if self.method not in ("rk4", "euler"):
            raise ValueError(f"method must be 'rk4' or 'euler', not {self.method!r}.")
        if self.vectorized not in ("auto", True, False):
            raise ValueError(f"vectorized must be 'auto', True or False, not {self.vectorized!r}.")
        own = self.sample_time()
        vectorized = None if self.vectorized == "auto" else bool(self.vectorized)
        if self.dt is not None and own and data_dt and not same_rate(own, data_dt):
            raise ValueError(f"The white box has dt={own:g}, but the sample time of the data is {data_dt:g}.")
        if self.system.dt == 0 and self.system.nstates and not (data_dt or own):
            raise ValueError(
                "A continuous system needs the sample time of the data: use WhiteBox(..., dt=...), or fit "
                "to a Record that has dt. If the system is meant to be discrete, build it with its own dt."
            )
        stepper = stepper_for(
            self.system, integration_time(self.system, data_dt or own), self.method, vectorized
        )
        if self.max_step is None or stepper.dt is None:
            return stepper
        if not self.max_step >= stepper.dt / MAX_SUBSTEPS:
            raise ValueError(f"max_step must be at least dt / {MAX_SUBSTEPS}, not {self.max_step!r}.")
        # A log's mean step can be a hair over the nominal one.
        return replace(stepper, substeps=max(math.ceil(stepper.dt / self.max_step - 1e-2), 1))

    @cached_property
    def system(self) -> Any:
        # Reached only in a loaded built-in model, which puts off importing python-control until now.
        return vars(self)["_outline"].to_control()

    def __getstate__(self) -> dict[str, Any]:
        # Equations are often lambdas, which pickle refuses.
        return {**super().__getstate__(), "system": SystemCopy.of(self.system)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({**state, "system": state["system"].system})


def _row(objective: Objective, run: SearchResult) -> dict[str, float]:
    numbers = {name: value for name, value in objective.params(run.point).items() if np.ndim(value) == 0}
    return {"NMSE": objective.nmse(run.point), "NMSE before polish": run.search_nmse, **numbers}
