"""A fitted predictor as a python-control system."""

import math
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from ..data.arrays import Floats, Names
from ..data.channels import Channels
from ..data.experiments import Experiments
from ..numerics.kalman import Belief
from ..systems.protocol import Dynamics
from ..uncertainty.band_model import BandModel
from ..uncertainty.forecaster import Forecaster, State


class StateLayout:
    """A run's `State` as one vector. Its first entry is 1, so that all zeros can mean no start at all.

    Counts are rounded as they are read, so that they add no pole to a linearisation.
    """

    def __init__(self, forecaster: Forecaster, data: Experiments) -> None:
        ensemble, p = forecaster.ensemble, forecaster.ensemble.n_outputs
        self.orders = [len(process.model.C) for process in forecaster.processes]
        self.triangles = [np.triu_indices(n) for n in self.orders]
        self.shapes: list[tuple[int, ...]] = [
            (4 + p,),
            (1, sum(system.n_states for system in ensemble.systems)),
            (forecaster.window.lags, data.U.shape[1] + p),
            (p,),
            *((n, len(ensemble.systems)) for n in self.orders),
            *((n * (n + 1) // 2,) for n in self.orders),
        ]
        self.edges = np.cumsum([0, *map(math.prod, self.shapes)]).tolist()
        self.size = self.edges[-1]

    def pack(self, state: State, given: int) -> Floats:
        """`given` is the length of the warm-up."""
        covariances = [b.covariance[upper] for b, upper in zip(state.beliefs, self.triangles, strict=True)]
        parts = state.lead, state.systems, state.history, state.allowance, *(b.means for b in state.beliefs)
        return np.concatenate([[1.0, given, state.age, state.free], *map(np.ravel, parts), *covariances])

    def unpack(self, x: Floats) -> tuple[State, int]:
        if abs(x[0] - 1) > 1e-3:
            raise ValueError("This is no state of the exported system. Take it from model.stream(...).state.")
        x, p = np.array(x, dtype=float), len(self.orders)
        counts, systems, history, allowance, *rest = (
            x[first:stop].reshape(shape)
            for (first, stop), shape in zip(pairwise(self.edges), self.shapes, strict=True)
        )
        beliefs = [Belief(means, np.empty((len(means), len(means)))) for means in rest[:p]]
        for belief, upper, values in zip(beliefs, self.triangles, rest[p:], strict=True):
            belief.covariance[upper] = belief.covariance.T[upper] = values
        given, age, free = (max(round(count), 0) for count in counts[1:4])
        return State(systems, history, allowance, beliefs, age, np.rint(counts[4:]), bool(free)), given


class _Inputs:
    """Fills in the inputs that never moved, which an exported system does not have."""

    def __init__(self, channels: Channels) -> None:
        self.resting, self.moving = channels.resting, channels.moving

    def __call__(self, u: Floats) -> Floats:
        row = self.resting.copy()
        row[self.moving] = u[: len(self.moving)]
        return row[None]


class BandSystem:
    """The update and output functions of the centre with its edges."""

    def __init__(self, model: BandModel, channels: Channels, coverage: float) -> None:
        self.model, self.coverage, self.inputs = model, coverage, _Inputs(channels)
        self.layout = StateLayout(model.forecaster, model.data)
        self.n_states = self.layout.size

    def update(self, t: float, x: Floats, u: Floats, params: Any = None) -> Floats:
        forecaster, U = self.model.forecaster, self.inputs(u)
        state, given = self.layout.unpack(x) if np.any(x) else (forecaster.begin_at_rest(U[0]), 0)
        forecaster.advance(state, U, row=state.age)
        return self.layout.pack(state, given)

    def output(self, t: float, x: Floats, u: Floats, params: Any = None) -> Floats:
        if not np.any(x):
            return self._unstarted_output
        model, (state, given) = self.model, self.layout.unpack(x)
        edges = model.edges(model.forecaster.advance(state, self.inputs(u), row=state.age), self.coverage)
        edges = model.limited(model.steering(given, None, self.coverage).apply(edges))
        return np.concatenate([edges.center, edges.lower, edges.upper]).T.ravel()

    @cached_property
    def _unstarted_output(self) -> Floats:
        """Before the first input acts, the output may be anywhere. Using that input would be feedthrough."""
        Y, limits = self.model.data.Y, self.model.limits
        Y = Y if limits is None else np.clip(Y, *limits)
        return np.column_stack([np.nanmedian(Y, axis=0), np.nanmin(Y, axis=0), np.nanmax(Y, axis=0)]).ravel()


class CenterSystem:
    """The update and output functions of one simulator."""

    def __init__(self, simulator: Dynamics, channels: Channels) -> None:
        self.simulator, self.inputs, self.n_states = simulator, _Inputs(channels), simulator.n_states

    def _step(self, t: float, x: Floats, u: Floats) -> tuple[Floats, Floats]:
        outputs, states = self.simulator.run(np.array(x, dtype=float).reshape(1, -1), self.inputs(u)[None])
        if not np.isfinite(outputs).all():  # python-control would go on, or report an algebraic loop
            raise ValueError(f"The run diverged at t = {t:g}: the model or the loop is unstable.")
        return outputs[0, 0], states[0]

    def update(self, t: float, x: Floats, u: Floats, params: Any = None) -> Floats:
        return self._step(t, x, u)[1]

    def output(self, t: float, x: Floats, u: Floats, params: Any = None) -> Floats:
        return self._step(t, x, u)[0]


def as_control(functions: BandSystem | CenterSystem, channels: Channels, dt: float) -> Any:
    import control

    suffixes = ("", "_lower", "_upper") if isinstance(functions, BandSystem) else ("",)
    inputs = tuple(channels.input_labels[index] for index in channels.moving)
    names = signal_names(
        inputs + tuple(name + suffix for name in channels.output_labels for suffix in suffixes)
    )
    update = functions.update if functions.n_states else None
    return control.nlsys(
        update, functions.output, inputs=names[: len(inputs)], outputs=names[len(inputs) :],
        states=functions.n_states or None, dt=dt,
    )  # fmt: skip


def signal_names(labels: Names) -> list[str]:
    """To python-control a dot joins a system to its signal, and a leading minus is a gain."""
    names: list[str] = []
    for label in labels:
        name = "_" + label[1:] if label.startswith("-") else label
        name = name.replace(".", "_")
        while name in names or (name != label and name in labels):
            name += "_"
        names.append(name)
    return names
