"""``ivnn-sysid export``: from a saved model to C, or to an FMU."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from ..data.arrays import Floats
from ..data.experiments import group_edges
from ..data.files import written_whole
from ..data.signals import Signals
from ..design.alarm import in_samples
from ..export.c_source import CModel, identifier
from ..export.casadi_function import as_casadi, step_and_measure
from ..export.fmu import Unit, require_fmpy, write_fmu
from ..export.state_layout import StateLayout
from ..predictor import IntervalPredictor
from ..uncertainty.runs import start_free_run
from .predict import load_predictor, read_for
from .reading import Reading

SETTLING_TIMES = 100  # response times, in which even a slow tail comes to rest


def run_export(
    saved: Path, out: Path, log: Path | None, false_alarm_every: float, say: Callable[[str], None]
) -> None:
    if out.suffix == ".fmu":
        require_fmpy()
    model = load_predictor(saved)
    every = in_samples(false_alarm_every, model.channels_.dt)
    first, start = _start(model, log, rested=0 if out.suffix == ".fmu" else 1)
    name = identifier(out.stem)
    band_model, channels = model.band_model_, model.channels_
    # CasADi refuses some bare names, such as "null", and starts each symbol that it generates with this one.
    function = f"ivnn_{name}_band"
    if out.suffix == ".fmu" or model.forecaster_.stability.unstable:
        step, measure = as_casadi(band_model, channels, model.coverage, None, function), None
    else:
        step, measure = step_and_measure(band_model, channels, model.coverage, every, function)
    U = band_model.data.U[:, channels.moving]
    ranges = np.array([U.min(axis=0), U.max(axis=0)])
    outputs, inputs = Signals.of(channels)
    in_c = CModel(
        name, step, measure, every, first, start, outputs, inputs, ranges, channels.dt, model.coverage
    )
    if out.suffix == ".fmu":
        platform = write_fmu(_unit(in_c, model, log), out)
        binary = f"a binary for {platform}" if platform else "no binary, since no C compiler was found"
        say(f"Saved the model as {out}, with its sources and {binary}.")
        return
    header = out.with_suffix(".h")
    with written_whole(out) as source_draft, written_whole(header) as header_draft:
        source_draft.write_text(in_c.source, encoding="utf-8")
        header_draft.write_text(in_c.header, encoding="utf-8")
    say(f"Saved the model as {out}. {header} says how to start and step it.")


def _unit(in_c: CModel, model: IntervalPredictor, log: Path | None) -> Unit:
    forecaster, data, channels = model.forecaster_, model.band_model_.data, model.channels_
    if log is None:
        first_inputs = data.usual_inputs
        settling_steps = int(SETTLING_TIMES * forecaster.time) + forecaster.ensemble.memory
    else:
        first_inputs = channels.inputs(read_for(log, channels, Reading()), "--start")[-1]
        settling_steps = 0
    plant = StateLayout(forecaster, data).plant
    return Unit(
        in_c, first_inputs[channels.moving], forecaster.window.direct[channels.moving], plant, settling_steps
    )


def _start(model: IntervalPredictor, log: Path | None, rested: int) -> tuple[Floats, str]:
    """The first state, and where it stands. With no `log`, so many rows at rest lie behind it."""
    forecaster, data = model.forecaster_, model.band_model_.data
    if log is not None:
        record = read_for(log, model.channels_, Reading())
        stream = model.stream(record[int(group_edges(record.groups, len(record))[-2]) :])
        return stream.state, "sets the state to the end of the log that was given as --start."
    if not forecaster.stability.settles:
        raise ValueError(
            "The model has no steady state to start from. Give a log that ends there, as --start."
        )
    steps = int(8 * forecaster.time) + forecaster.ensemble.memory
    inputs = ", ".join(f"{value:g}" for value in data.usual_inputs[model.channels_.moving])
    state = start_free_run(forecaster, data.usual_inputs[None], np.full((rested, data.Y.shape[1]), np.nan))
    at_rest = StateLayout(forecaster, data).pack_assumed(state, rested, forecaster.time)
    return at_rest, (
        f"sets the state to rest at the inputs {{{inputs}}}.\n"
        f" * To rest at others, then step it {steps} times with those."
    )
