"""The plausible linear plants at an operating point, as users get them."""

import warnings
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from ..data.arrays import Complexes, Floats, Ints, as_floats, check_count
from ..data.channels import Channels
from ..data.signals import Signals
from ..estimators.base import draw_seed
from ..export.control_system import signal_names
from ..numerics.parallel import workers
from ..systems.linear import Linear
from ..uncertainty.band_model import BandModel
from .characteristics import MOST_POINTS, Behaviour, characteristics, remark_on_sign, units_of
from .controller import read_controller
from .margins import Margins, margins_of
from .measured import MeasuredResponse, measured_response
from .members import UNSEEN_GROWTH, Members
from .model_error import ModelError
from .operating_point import doubts_about
from .plausible import Plants
from .ranges import Range, range_of
from .reduction import continuous_image, reduced
from .refutation import missed_gain
from .responses import BodeBand, StepBand
from .tuning.pairing import RelativeGains, relative_gains
from .tuning.result import Tuning
from .tuning.tuner import Point, Request, Rig, tune
from .weight import covering_weight, has_left_inverse, relative_errors

if TYPE_CHECKING:
    import pandas as pd

DRAWS = 399  # behind a band; its 95% edges are then the tenth from each end
MARGIN_DRAWS = 200
MOST_PLANTS = 10_000
LONGEST_STEP = 100_000
MOST_ORDER = 10
SETTLED = 0.01
ON_THE_CIRCLE = 1e-8  # finite differences move a pole by less


@dataclass(frozen=True, eq=False, repr=False)
class UncertainPlant:
    """The linear plants that the log allows at one operating point, from `IntervalPredictor.linearize`.

    They map deviations of the inputs to deviations of the outputs, at the model's sample time. Inputs that
    never moved are left out. ``plant[outputs, inputs]``, by names or numbers, keeps only those channels.

    Attributes
    ----------
    u0, y0 : ndarray
        The operating point.
    dt : float or None
        The sample time. With none, time counts in samples.
    coverage : float
        The share of the plausible plants within each band and range.
    extrapolated : bool
        Whether the point lies outside the training data.
    notes : tuple of str
        What `linearize` warned of.
    """

    u0: Floats
    y0: Floats
    dt: float | None
    coverage: float
    extrapolated: bool
    notes: tuple[str, ...]
    outputs: Signals
    inputs: Signals
    _model: BandModel
    _members: Members
    _error: ModelError
    _channels: tuple[Ints, Ints]

    @classmethod
    def at(
        cls, model: BandModel, channels: Channels, u0: Floats, y0: Floats | None, coverage: float
    ) -> "UncertainPlant":
        model = model.round_center
        members = Members.at(model.forecaster, model.data, u0, y0)
        outside, notes = doubts_about(members, model, y0 is not None)
        outputs, inputs = Signals.of(channels)
        return cls(
            u0[channels.moving], members.y0, channels.dt, coverage, outside, tuple(notes), outputs, inputs,
            model, members, ModelError.of(members, model.forecaster, model.data),
            (np.arange(len(outputs)), np.arange(len(inputs))),
        )  # fmt: skip

    def __getitem__(self, key: tuple[Any, Any]) -> "UncertainPlant":
        if not isinstance(key, tuple) or len(key) != 2:
            raise TypeError("Index a plant as plant[outputs, inputs], by names or numbers.")
        rows = _positions(key[0], self.outputs)
        columns = _positions(key[1], self.inputs)
        return replace(
            self, u0=self.u0[columns], y0=self.y0[rows], outputs=self.outputs[rows],
            inputs=self.inputs[columns], _channels=(self._channels[0][rows], self._channels[1][columns]),
        )  # fmt: skip

    def __repr__(self) -> str:
        return f"UncertainPlant({self.inputs.valued(self.u0)} → {self.outputs.valued(self.y0)})"

    @property
    def nominal(self) -> Any:
        """A small discrete `control.StateSpace`: the model that you gave, or else the most typical member."""
        return self._as_control(self._nominal)

    @property
    def continuous(self) -> Any:
        """`nominal` in continuous time, for `control.mixsyn`.

        Tustin's rule samples it to `nominal` exactly, and keeps a design's stability and H∞ norm.
        """
        import control

        return control.ss(*continuous_image(self._nominal, self._step), **self._names)

    def sample(self, n: int = 200, random_state: Any = None) -> list[Any]:
        """`n` plausible plants, each a discrete `control.StateSpace`."""
        plants = self._draw(n, random_state)
        return [self._as_control(plants.state_space(b)) for b in range(n)]

    def step(self, duration: float | None = None) -> StepBand:
        """The band of the step responses, for `duration` seconds or until it reaches the gain's range."""
        if duration is None:
            return deepcopy(self._settled_step_band)
        if not isinstance(duration, Real) or not 1 <= float(duration) / self._step <= LONGEST_STEP:
            raise ValueError(f"duration must be from 1 to {LONGEST_STEP:,} sample times, not {duration!r}.")
        return self._step_band(1 + round(float(duration) / self._step))

    def _step_band(self, length: int) -> StepBand:
        stride = -(-length // MOST_POINTS)
        band = self._band(lambda plants: plants.step_responses(length, stride))
        nominal = self._squeezed(self._nominal.step_response(length)[::stride])
        return StepBand(*self._labels, np.arange(0, length, stride) * self._step, *band, nominal)

    def bode(self, omega: Any = None) -> BodeBand:
        """The bands of magnitude and phase, at `omega` in rad/s or up to the Nyquist frequency.

        They come with the response that the training log gives without a model.
        """
        asked = (
            self._members.omega if omega is None else as_floats(np.atleast_1d(omega), "omega") * self._step
        )
        if asked.ndim != 1 or not np.all((asked > 0) & (asked <= np.pi * (1 + 1e-9))):
            raise ValueError(
                f"omega must lie above 0, and up to the Nyquist frequency of {np.pi / self._step:g}."
            )
        grid = np.union1d(self._members.omega, asked)  # the phase is unwrapped along a fine one
        at = np.searchsorted(grid, asked)
        nominal = self._nominal.frequency_response(grid)

        def phases(responses: Complexes) -> Floats:
            """Each starts within half a turn of the typical one, whose start is from −225° to 135°."""
            first = (
                np.angle(np.sum(np.exp(1j * np.angle(responses[:, 0])), axis=0) * np.exp(0.25j * np.pi))
                - np.pi / 4
            )
            return np.degrees(first + np.unwrap(np.angle(responses * np.exp(-1j * first)), axis=1))[:, at]

        def both(plants: Plants) -> Floats:
            responses = plants.frequency_responses(grid)
            return np.hstack([np.abs(responses[:, at]), phases(responses)])

        magnitude, phase = (Range(*edges) for edges in np.split(np.array(self._band(both)), 2, axis=1))
        own = self._squeezed(np.abs(nominal[at])), self._squeezed(phases(nominal[None])[0])
        lines, *found = self._measured
        measured = MeasuredResponse(lines / self._step, *map(self._squeezed, found))
        return BodeBand(*self._labels, asked / self._step, magnitude, phase, *own, measured)

    def margins(self, controller: Any, *, n: int = 200, random_state: Any = 0) -> Margins:
        """The `Margins` of a linear controller from ``r − y`` to ``u``, on `n` plausible plants.

        It is a python-control system, a `Tuning`, a number or a matrix. A continuous one is sampled by
        Tustin's rule, and one that is sampled faster than the model is averaged over the model's sample.
        """
        linear = read_controller(controller, self.outputs, self.inputs, self.dt)
        self._require_borne_out()
        ranges = self._model.forecaster.ensemble.extent[self._channels[0]]
        return margins_of([self._draw(n, random_state)], linear, self.coverage, ranges, self.dt)

    def tune(
        self,
        kind: str = "PI",
        *,
        ms: float = 1.6,
        noise_gain: Any = None,
        pairs: Any = None,
        series: bool = False,
    ) -> Tuning:
        """The controller that rejects a load best, within a limit on the plausible plants' sensitivity.

        Parameters
        ----------
        kind : {"PI", "PID", "PD"}
        ms : float
            The limit on the peaks of the sensitivity and of the complementary sensitivity. It holds on the
            share `coverage` of the plausible plants. 1.2 is calm, and 2 is quick.
        noise_gain : float or sequence, optional
            The most gain at high frequency, ``|kp + kd / filter_time|``, for each loop. By default the logged
            noise may move an input by 5% of its logged range, and the filter takes a tenth of the derivative
            time at least. ``np.inf`` lifts both limits.
        pairs : mapping, optional
            Each controlled output's input, by name. By default they are paired by their relative gains.
        series : bool
            Search only among controllers that have a series (interacting) form: those with real zeros.

        Raises
        ------
        ValueError
            If no such controller can be certified. It says what the log lacks, or what the plant allows.

        Examples
        --------
        >>> from ivnn_sysid import IntervalPredictor, datasets
        >>> train, _ = datasets.make_two_tanks(random_state=0)
        >>> tuning = IntervalPredictor(effort="quick", random_state=0).fit(train).linearize(3.0).tune("PI")
        >>> tuning.settings().action, bool(tuning.margins.sensitivity.center < 1.6)
        ('reverse', True)
        """
        request = Request.of(kind, ms, noise_gain, series)
        rig, point = for_tuning(self)
        with workers(None):
            tuning = tune(rig, [point], request, pairs)
        for note in tuning.notes:
            warnings.warn(note, stacklevel=2)
        return tuning

    def rga(self) -> RelativeGains:
        """The steady relative gain array, with `lower`, `center` and `upper` shaped (outputs, inputs).

        Pair each output with the input whose entry is positive and nearest to 1.
        """
        lower, center, upper = range_of(relative_gains(self._plants), self.coverage)
        return RelativeGains(lower, center, upper, self.outputs, self.inputs, self.coverage)

    def weight(self, order: int = 2, *, scales: Any = None) -> Any:
        """A stable, continuous transfer function W above the relative error: `w3` of `control.mixsyn`.

        The share `coverage` of the plausible plants are (I + Δ W) times `nominal`, with ‖Δ‖ ≤ 1. So a
        controller with ‖W T‖ < 1 on `continuous` stabilises all of those. It warns if W is above 1 at low
        frequency, where integral action makes T = I.

        These norms mix the outputs' units. With `scales`, one for each output, the same holds for the plants
        whose outputs are divided by them.
        """
        import control

        if check_count(order, "order", 0) > MOST_ORDER:
            raise ValueError(f"order is past the limit of {MOST_ORDER}.")
        self._require_borne_out()
        omega = self._members.omega
        ranges = self._model.forecaster.ensemble.extent[self._channels[0]]
        scales = np.ones(len(ranges)) if scales is None else as_floats(np.atleast_1d(scales), "scales")
        if scales.shape != ranges.shape or not np.all((scales > 0) & np.isfinite(scales)):
            raise ValueError(f"scales must hold a positive number for each of {list(self.outputs.names)}.")
        nominal = self._nominal.frequency_response(omega)
        responses = self._plants.frequency_responses(omega)
        if not has_left_inverse(nominal[0], ranges):
            raise ValueError(
                f"The outputs cannot tell the inputs {list(self.inputs.names)} apart, so no relative error "
                "describes these plants. Keep the inputs that the controller sets, as plant[:, inputs]."
            )
        sizes = relative_errors(responses / scales[:, None], nominal / scales[:, None], self.coverage)
        numerator, denominator = covering_weight(omega, sizes, order)
        if (steady := numerator[-1] / denominator[-1]) >= 1:
            in_ranges = responses[:, :1] / ranges[:, None], nominal[:1] / ranges[:, None]
            if sizes[0] < 1:
                cause = "The plants' own errors are below 1 there, so try a higher order."
            elif relative_errors(*in_ranges, self.coverage)[0] < 1:
                cause = f"The outputs' units differ. Design on scaled ones, with scales={ranges.tolist()}."
            else:
                cause = "The log allows gains far from nominal's. Log longer steps, or give a better model."
            warnings.warn(
                f"The weight is {steady:.3g} at low frequency. Above 1, no design with integral action can "
                f"meet it. {cause}",
                stacklevel=2,
            )
        powers = self._step ** np.arange(order, -1, -1.0)
        return control.tf(numerator * powers, denominator * powers)

    def to_frame(self) -> "pd.DataFrame":
        """The figures of `summary`: lower, center, upper and unit, by output, input and quantity."""
        import pandas as pd

        rows = [
            (self.outputs.names[o], self.inputs.names[i], name, *figure, unit)
            for (o, i), figures in self._figures.items()
            for name, (figure, unit) in figures.items()
        ]
        index = ["output", "input", "quantity"]
        return pd.DataFrame(rows, columns=[*index, *Range._fields, "unit"]).set_index(index)

    def summary(self) -> str:
        """For each input and output: gain, time constant or resonance, and dead time, each with its range."""
        lines = [
            f"The plant at {self.inputs.valued(self.u0)}, where {self.outputs.valued(self.y0)}. "
            f"Medians, with {100 * self.coverage:g}% ranges:"
        ]
        step = self.step()
        shape = (-1, len(self.outputs), len(self.inputs))
        lower, upper = step.lower.reshape(shape), step.upper.reshape(shape)
        for (o, i), figures in self._figures.items():
            lines.append(f"  {self.inputs.names[i]} → {self.outputs.names[o]}")
            lines += [f"    {name:14}{figure} {unit}".rstrip() for name, (figure, unit) in figures.items()]
            if remark := remark_on_sign(figures, lower[:, o, i], upper[:, o, i]):
                lines.append(f"    {remark}")
        return "\n".join([*lines, *self.notes])

    @cached_property
    def _measured(self) -> MeasuredResponse:
        """In radians a sample."""
        rows, columns = self._channels
        omega, response, error = measured_response(self._model.data, rows)
        return MeasuredResponse(omega, response[..., columns], error[..., columns])

    @cached_property
    def _missed_gain(self) -> tuple[float, float] | None:
        return missed_gain(self._plants, self._measured)

    def _require_borne_out(self) -> None:
        if self._missed_gain is not None:
            omega, factor = self._missed_gain
            raise ValueError(
                f"At {omega / self._step:.3g} rad/{self._labels[-1]}, the log shows {factor:.2g} times the "
                "gain of any plausible plant, as from a resonance that the model lacks. A margin from these "
                "plants would be too large. Look at bode().plot(), and use a model of higher order."
            )

    @cached_property
    def _figures(self) -> dict[tuple[int, int], dict[str, tuple[Range, str]]]:
        """By output and input, each quantity's range and unit."""
        figures = {}
        for o, i in np.ndindex(len(self.outputs), len(self.inputs)):
            channel = self[o, i]
            units = units_of(self.outputs.units[o], self.inputs.units[i], self.dt)
            plants = self._plants.between(*channel._channels)
            found = characteristics(
                plants, self._behaviour, channel._length, self._members.omega, self._step, self.coverage
            )
            figures[o, i] = {name: (figure, units[name]) for name, figure in found.items()}
        return figures

    @cached_property
    def _behaviour(self) -> Behaviour:
        """A pole that hardly grows over the whole log is an integrator's."""
        forecaster = self._model.forecaster
        if forecaster.stability.growth * self._model.data.lengths.max() > UNSEEN_GROWTH:
            return "unstable"
        # An integrator too weak to show in a run still leaves no steady gain.
        typical = Plants.typical(self._members, self._error.filters).state_space(0)
        return (
            "settling"
            if forecaster.stability.settles and typical.radius < 1 - ON_THE_CIRCLE
            else "integrating"
        )

    @property
    def _step(self) -> float:
        return self.dt or 1.0

    @property
    def _labels(self) -> tuple[Signals, Signals, float, str]:
        return self.outputs, self.inputs, self.coverage, "s" if self.dt else "sample"

    @property
    def _names(self) -> dict[str, list[str]]:
        names = signal_names(self.inputs.names + self.outputs.names)
        return {"inputs": names[: len(self.inputs)], "outputs": names[len(self.inputs) :]}

    def _as_control(self, model: Linear) -> Any:
        import control

        return control.ss(model.A, model.B, model.C, model.D, self._step, **self._names)

    def _draw(self, n: int, random_state: Any) -> Plants:
        if check_count(n, "n", 1) > MOST_PLANTS:
            raise ValueError(f"n is past the limit of {MOST_PLANTS:,} plants.")
        rng = np.random.default_rng(draw_seed(random_state))
        return Plants.draw(self._members, self._error, n, rng).between(*self._channels)

    @cached_property
    def _plants(self) -> Plants:
        return self._draw(DRAWS, 0)

    @cached_property
    def _nominal(self) -> Linear:
        model = self._members.given or Plants.typical(self._members, self._error.filters).state_space(0)
        return reduced(model.between(*self._channels), self._members.omega)

    @cached_property
    def _length(self) -> int:
        """The samples in which the typical members settle, or else show how they do not."""
        forecaster = self._model.forecaster
        least = forecaster.ensemble.memory + 12
        if self._behaviour != "settling":
            return least + int(
                3 * forecaster.time if self._behaviour == "unstable" else min(forecaster.time / 10, 1000)
            )
        length = min(int(20 * forecaster.time) + 2 * least, LONGEST_STEP)
        steps = (
            Plants.typical(self._members, self._error.filters)
            .between(*self._channels)
            .step_responses(length)[0]
        )
        moving = np.any(np.abs(steps - steps[-1]) > SETTLED * np.abs(steps).max(axis=0), axis=(1, 2))
        return max(int(1.3 * np.flatnonzero(moving).max(initial=0)), least)

    @cached_property
    def _settled_step_band(self) -> StepBand:
        """Until it reaches the gain's range, with the same sign at each edge.

        The doubt about the plant is often slower than the plant, so this may be well past `_length`.
        """
        length = self._length
        if self._behaviour != "settling":
            return self._step_band(length)
        gain = self._band(lambda plants: plants.frequency_responses(np.zeros(1)).real)
        final = np.array([gain.lower, gain.upper])
        while True:
            band = self._step_band(length)
            edges = np.array([band.lower, band.upper])
            near = np.abs(edges[:, -1:] - final) <= SETTLED * np.abs(edges).max(axis=(0, 1))
            if length >= LONGEST_STEP or np.all(near & (np.sign(edges[:, -1:]) == np.sign(final))):
                return band
            length = min(int(1.5 * length), LONGEST_STEP)

    def _band(self, measure: Any) -> Range:
        """Of what `measure` gives for some plants, one input at a time to save memory."""
        rows, columns = self._channels
        bands = [
            range_of(measure(self._plants.between(rows, column)), self.coverage)
            for column in columns[:, None]
        ]
        return Range(*map(self._squeezed, np.concatenate(bands, axis=-1)))

    def _squeezed(self, values: Any) -> Any:
        return values[:, 0, 0] if values.shape[1:] == (1, 1) else values


def for_tuning(plant: UncertainPlant, checked: bool = True) -> tuple[Rig, Point]:
    """With the plants that `margins` draws by default. If `checked`, the log must bear them out."""
    if checked:
        plant._require_borne_out()
    forecaster, data = plant._model.forecaster, plant._model.data
    rows, columns = plant._channels
    input_ranges = np.ptp(data.U[:, data.moving_inputs], axis=0)[columns]
    noise = np.sqrt(forecaster.variances(forecaster.warmup, 1))[rows]
    output_ranges = forecaster.ensemble.extent[rows]
    rig = Rig(
        plant.outputs,
        plant.inputs,
        plant.dt,
        plant.coverage,
        output_ranges,
        input_ranges,
        noise,
        plant._measured,
    )
    typical = Plants.typical(plant._members, plant._error.filters).between(rows, columns)
    return rig, Point(plant.inputs.valued(plant.u0), plant._draw(MARGIN_DRAWS, 0), typical)


def _positions(key: Any, signals: Signals) -> Ints:
    positions = np.arange(len(signals))
    if isinstance(key, slice):
        kept = list(positions[key])
    else:
        wanted = [key] if isinstance(key, str) or not np.iterable(key) else list(key)
        for name in wanted:
            if name not in (*signals.names, *positions, *(positions - len(signals))):
                raise KeyError(f"The plant has no channel {name!r} among {list(signals.names)}.")
        kept = [signals.names.index(name) if isinstance(name, str) else positions[name] for name in wanted]
    if not kept or len(set(kept)) < len(kept):
        raise KeyError(f"Keep one or more of {list(signals.names)}, each once.")
    return np.array(kept)
