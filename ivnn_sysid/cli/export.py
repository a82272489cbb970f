"""``ivnn-sysid export``: from a saved model to C."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from ..data.arrays import Floats
from ..data.experiments import group_edges
from ..data.files import written_whole
from ..data.signals import Signals
from ..export.c_source import c_files, identifier
from ..export.casadi_function import as_casadi
from ..predictor import IntervalPredictor
from .predict import load_predictor, read_for
from .reading import Reading


def run_export(saved: Path, source: Path, log: Path | None, say: Callable[[str], None]) -> None:
    model = load_predictor(saved)
    name = identifier(source.stem)
    header = source.with_suffix(".h")
    channels = model.channels_
    U = model.band_model_.data.U[:, model.channels_.moving]
    # CasADi refuses some bare names, such as "null", and starts each symbol that it generates with this one.
    function = as_casadi(model.band_model_, channels, model.coverage, None, f"ivnn_{name}_band")
    ranges = np.array([U.min(axis=0), U.max(axis=0)])
    texts = c_files(
        function, name, *_start(model, log), *Signals.of(channels), ranges, channels.dt, model.coverage
    )
    with written_whole(source) as first, written_whole(header) as second:
        for draft, text in zip((first, second), texts, strict=True):
            draft.write_text(text, encoding="utf-8")
    say(f"Saved the model as {source}. {header} says how to start and step it.")


def _start(model: IntervalPredictor, log: Path | None) -> tuple[Floats, str]:
    """The first state, and where it stands."""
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
    return model.stream(data.usual_inputs[None]).state, (
        f"sets the state to rest at the inputs {{{inputs}}}.\n"
        f" * To rest at others, then step it {steps} times with those."
    )
