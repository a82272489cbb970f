"""A fitted predictor as a python-control system."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from ..data.arrays import Floats, Names
from ..data.channels import Channels
from ..numerics.program import Program
from ..numerics.symbols import UnrecordableError
from ..systems.ensemble import DIVERGED
from ..systems.protocol import Dynamics
from ..uncertainty.band_model import BandModel, Setting
from .recorded_band import advance_band, band_program
from .state_layout import MARKER, WARMUP, StateLayout


class _Inputs:
    """Fills in the inputs that never moved, which an exported system does not have."""

    def __init__(self, channels: Channels) -> None:
        self.resting, self.moving = channels.resting, channels.moving

    def __call__(self, u: Floats) -> Floats:
        row = self.resting.copy()
        row[self.moving] = u[: len(self.moving)]
        if not all(map(math.isfinite, row.tolist())):  # a clip in the model would turn it into a number
            raise ValueError(f"The exported system was given an input that is NaN or inf: {u}.")
        return row[None]


def _has_started(x: Floats) -> bool:
    """Whether the state is other than all zeros. Its marker alone usually tells, which is quicker."""
    return bool(x[MARKER] or np.any(x))


class BandSystem:
    """The update and output functions of the centre with its edges.

    They run the recorded step, and fall back on the predictor itself where that is missing or has diverged.
    """

    def __init__(self, model: BandModel, channels: Channels, coverage: float) -> None:
        self.model = model
        self.channels = channels
        self.coverage = coverage
        self.inputs = _Inputs(channels)
        self.layout = StateLayout(model.forecaster, model.data)
        self.n_states = self.layout.size
        self._programs = dict[Setting, Program | None]()
        self._last: tuple[bytes, Floats] = b"", np.zeros(0)
        # A step gives all centres, then all lower edges, then all upper ones. The system goes by output.
        self._order = self.n_states + np.arange(3 * channels.n_outputs).reshape(3, -1).T.ravel()

    def update(self, t: float, x: Floats, u: Floats, params: Any = None) -> Floats:
        if not _has_started(x):
            x = self.layout.pack(self.model.forecaster.begin_at_rest(self.inputs(u)[0]), given=0)
        return self._step(x, u)[: self.n_states].copy()

    def output(self, t: float, x: Floats, u: Floats, params: Any = None) -> Floats:
        return self._step(x, u)[self._order] if _has_started(x) else self._unstarted_output

    def _step(self, x: Floats, u: Floats) -> Floats:
        """The next state and the band. python-control asks for them in turn, so the last answer is kept."""
        given = np.concatenate([x, u[: len(self.inputs.moving)]], dtype=float)
        key, result = self._last
        if given.tobytes() != key:
            program = self._program(self._setting(x))
            if program is not None:
                result = program(given)
            if program is None or self._may_have_diverged(result):
                result = self._advance(x, u)  # The predictor raises an error that says what is wrong.
            self._last = given.tobytes(), result
        return result

    def _may_have_diverged(self, result: Floats) -> bool:
        """Whether the band in a step's `result` is huge or NaN."""
        return not math.hypot(*result[self.n_states :].tolist()) < self._largest

    def _advance(self, x: Floats, u: Floats) -> Floats:
        band, after = advance_band(self.model, self.layout, self._setting(x), x, self.inputs(u))
        return np.concatenate([after, band.ravel()])

    def _setting(self, x: Floats) -> Setting:
        """The length of the warm-up matters only to the steering."""
        steered = bool(self.model.updates) or self.coverage == 1
        warmup = max(round(x[WARMUP]), 0) if steered else 0
        return Setting(warmup, None, self.coverage)

    def _program(self, setting: Setting) -> Program | None:
        if setting not in self._programs:
            try:
                self._programs[setting] = band_program(self.model, self.channels, setting)
            except UnrecordableError:
                self._programs[setting] = None
        return self._programs[setting]

    @cached_property
    def _largest(self) -> float:
        ensemble = self.model.forecaster.ensemble
        return float(2 * np.abs(ensemble.middle).sum() + DIVERGED * ensemble.extent.min() / 2)

    @cached_property
    def _unstarted_output(self) -> Floats:
        """The median and the range of the data. To use the first input at once would be feedthrough."""
        Y, limits = self.model.data.Y, self.model.limits
        Y = Y if limits is None else np.clip(Y, *limits)
        return np.column_stack([np.nanmedian(Y, axis=0), np.nanmin(Y, axis=0), np.nanmax(Y, axis=0)]).ravel()


class CenterSystem:
    """The update and output functions of one simulator."""

    def __init__(self, simulator: Dynamics, channels: Channels) -> None:
        self.simulator = simulator
        self.inputs = _Inputs(channels)
        self.n_states = simulator.n_states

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
    outputs = tuple(name + suffix for name in channels.output_labels for suffix in suffixes)
    names = signal_names(inputs + outputs)
    return control.nlsys(
        functions.update if functions.n_states else None,
        functions.output,
        inputs=names[: len(inputs)],
        outputs=names[len(inputs) :],
        states=functions.n_states or None,
        dt=dt,
    )


def signal_names(labels: Names) -> list[str]:
    """Distinct names with no dot and no leading minus, which python-control would read as syntax."""
    names: list[str] = []
    for label in labels:
        name = "_" + label[1:] if label.startswith("-") else label
        name = name.replace(".", "_")
        while name in names or (name != label and name in labels):
            name += "_"
        names.append(name)
    return names
