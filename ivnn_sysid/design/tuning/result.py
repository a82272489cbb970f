"""A tuned controller, as users get it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...data.arrays import Floats, Ints
from ...data.signals import Signals
from ...export.control_system import signal_names
from ..margins import Margins, margins_of
from ..ranges import Range, range_of
from ..responses import PLAIN
from ..sensitivity import sensitivity
from .pid import PID, widened
from .search import Goal, Population, settling_time
from .settings import Settings, settings_of
from .step_responses import StepTransform

SETTLED = 0.02  # of a response's largest value
AT_REST = 0.03  # the time drawn before a step, over the time after it


@dataclass(frozen=True, eq=False, repr=False)
class Tuning:
    """One PI, PID or PD controller for each loop, from `tune`. ``print`` it.

    It is ``kp + ki / s + kd s / (1 + filter_time s)``, from ``r − y`` to ``u``. Time is in seconds, or in
    samples if the sample time is unknown. With several loops, each number is an array, in the order of
    `pairs`.

    Attributes
    ----------
    kp, ki, kd, filter_time : float or ndarray
        The gains have their signs. A part that the kind lacks is 0.
    kind : {"PI", "PID", "PD"}
    ms : float
        The limit on the sensitivity peaks.
    pairs : dict
        Each controlled output's input.
    notes : tuple of str
        What `tune` warned of.
    remarks : tuple of str
        Why this pairing, what holds the controller back, and what would do better.
    """

    outputs: Signals
    inputs: Signals
    dt: float | None
    notes: tuple[str, ...]
    remarks: tuple[str, ...]
    where: str
    positions: tuple[Ints, Ints]
    pid: PID
    goal: Goal
    population: Population

    @property
    def kind(self) -> str:
        return self.goal.kind

    @property
    def ms(self) -> float:
        return self.goal.ms

    @property
    def pairs(self) -> dict[str, str]:
        return dict(zip(self._outputs.names, self._inputs.names, strict=True))

    @property
    def kp(self) -> Any:
        return _scalar_if_alone(self.pid.kp)

    @property
    def ki(self) -> Any:
        return _scalar_if_alone(self._in_seconds.ki)

    @property
    def kd(self) -> Any:
        return _scalar_if_alone(self._in_seconds.kd)

    @property
    def filter_time(self) -> Any:
        return _scalar_if_alone(self._in_seconds.filter_time)

    @property
    def controller(self) -> Any:
        """A discrete `control.StateSpace` from all of the plant's ``r − y`` to all of its ``u``."""
        import control

        rows, columns = self.positions
        whole = widened(self.pid.linear, rows, len(self.outputs), columns, len(self.inputs))
        names = signal_names(self.inputs.names + tuple(f"{name}_error" for name in self.outputs.names))
        outputs, inputs = names[: len(self.inputs)], names[len(self.inputs) :]
        return control.ss(whole.A, whole.B, whole.C, whole.D, self.dt or 1.0, inputs=inputs, outputs=outputs)

    @cached_property
    def margins(self) -> Margins:
        """On the plausible plants of all the operating points."""
        population = self.population
        return margins_of(
            list(population.groups), self.pid.linear, self.goal.coverage, population.scales, self.dt
        )

    def settings(
        self, form: str = "standard", *, pv_span: Any = None, output_span: Any = None, time_unit: str = "s"
    ) -> Settings:
        """What to type into a controller, with its equation, its action and each number's unit.

        Parameters
        ----------
        form : {"standard", "parallel", "series"}
            The standard form is also called ideal or ISA, the parallel one independent, and the series one
            interacting. A PID whose zeros are complex has no series form, and is refused. Tuning with
            ``series=True`` prevents that.
        pv_span, output_span : number, sequence or mapping, optional
            The widths of the transmitter's and of the actuator's range, in the log's units. With both, the
            gain is in percent of span, and comes as a proportional band too.
        time_unit : {"s", "min", "ms", "h"}
        """
        return settings_of(
            self.pid, self._outputs, self._inputs, self.dt, form, pv_span, output_span, time_unit
        )

    def plot(self, ax: Any = None) -> Any:
        """Draw the bands of a set-point step and of a load step, on (2 × loops, 2) axes. Returns the axes.

        Each loop is stepped in turn, with the others closed. The plants are linear, with no noise.
        """
        from ...plotting import BAND_COLOR

        shape = 2 * len(self._outputs), 2
        if ax is None:
            import matplotlib.pyplot as plt

            size = 10, 0.8 + 2.1 * shape[0]
            _, ax = plt.subplots(*shape, sharex=True, figsize=size, layout="constrained")
        axes = np.asarray(ax, dtype=object)
        if axes.size != shape[0] * shape[1]:
            raise ValueError(f"ax must hold {shape[0]} by 2 axes, but it holds {axes.size}.")
        axes = axes.reshape(shape)
        time, band = self._step_bands()
        # The rest before the step, without which the input's first jump would not show.
        time = np.r_[-AT_REST * time[-1], 0, time]
        for (row, step), axis in np.ndenumerate(axes):
            loop, signal = divmod(row, 2)
            lower, center, upper = (np.r_[0, 0, edge[:, signal, step, loop]] for edge in band)
            label = f"{100 * self.goal.coverage:g}% band"
            axis.fill_between(time, lower, upper, color=BAND_COLOR, alpha=0.25, linewidth=0, label=label)
            axis.plot(time, center, color=BAND_COLOR, linewidth=1.1, label="median")
            axis.margins(x=0)
            axis.grid(alpha=0.25)
            if step == 0:
                axis.set_ylabel(f"change of {(self._outputs, self._inputs)[signal].labels[loop]}", **PLAIN)
            if signal == 0:
                titles = (
                    f"the set point of {self._outputs.names[loop]}",
                    f"the load on {self._inputs.names[loop]}",
                )
                axis.set_title(f"Unit step in {titles[step]}", fontsize="medium", **PLAIN)
        for axis in axes[-1]:
            axis.set_xlabel("time (s)" if self.dt else "sample")
        axes[0, 0].legend(fontsize="small", edgecolor="none")
        return axes

    def sampled_every(self, dt: float | None) -> PID:
        """For a model with this sample time."""
        if (dt is None) != (self.dt is None):
            raise ValueError(
                "Of the tuning and the model, only one knows its sample time. Fit both with dt=."
            )
        return self._in_seconds.in_units_of(dt or 1.0)

    def __repr__(self) -> str:
        return "\n".join(
            [self.heading, repr(self.settings()), repr(self.margins), *self.remarks, *self.notes]
        )

    @property
    def heading(self) -> str:
        return (
            f"{self.kind} control {self.where}, with sensitivity peaks of at most {self.ms:g} on "
            f"{100 * self.goal.coverage:g}% of the plausible plants."
        )

    @property
    def _outputs(self) -> Signals:
        return self.outputs[self.positions[0]]

    @property
    def _inputs(self) -> Signals:
        return self.inputs[self.positions[1]]

    @property
    def _in_seconds(self) -> PID:
        return self.pid.in_units_of(1 / (self.dt or 1.0))

    def _step_bands(self) -> tuple[Floats, Range]:
        """The times, and a band shaped (time, output or input, set point or load, loops)."""
        transform = StepTransform.lasting(settling_time(self.population, self.pid))
        center = np.nanmedian(self._steps(transform), axis=0)
        moving = np.abs(center - center[-1]) > SETTLED * np.abs(center).max(axis=0)
        settled = transform.times[moving.any(axis=(1, 2, 3))].max(initial=0) + transform.stride
        transform = StepTransform.lasting(1.5 * settled)
        shown = transform.times <= max(1.5 * settled, 10)
        return transform.times[shown] * (self.dt or 1.0), range_of(
            self._steps(transform)[:, shown], self.goal.coverage
        )

    def _steps(self, transform: StepTransform) -> Floats:
        """With the derivative on the measurement, u = F r − C y, where F is the PI part of C."""
        pid = self.pid
        G = np.concatenate([plants.frequency_responses(transform.omega) for plants in self.population.groups])
        identity = np.eye(len(pid.kp))
        C, F = (
            part.frequency_response(transform.omega)[..., None] * identity
            for part in (pid, PID(pid.kp, pid.ki, 0 * pid.kd, pid.filter_time))
        )
        S = sensitivity(C @ G)
        transfers = [[G @ S @ F, G @ S], [S @ F, S - identity]]
        steps = np.array([[np.einsum("ptii->pti", transform.responses(H)) for H in row] for row in transfers])
        steps[:, :, self.population.unstable(pid)] = np.nan
        return steps.transpose(2, 3, 0, 1, 4)


def _scalar_if_alone(values: Floats) -> Any:
    return values.copy() if len(values) > 1 else float(values[0])
