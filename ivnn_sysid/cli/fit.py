"""``ivnn-sysid fit``: from logs to a saved model."""

import csv
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..data import Record
from ..data.channels import Channels, read_training, same_rate
from ..data.experiments import group_edges
from ..data.record import replaced
from ..data.units import same_name, same_unit
from ..logs import find_column
from ..logs.columns import require_column
from ..predictor import IntervalPredictor
from .reading import Reading, locating_far_values


def run_fit(
    logs: Sequence[Path], inputs: str, outputs: str, reference: str, reading: Reading,
    settings: dict[str, Any], destination: Path | None, say: Callable[[str], None],
    check: Callable[[Channels], object] | None = None,
) -> IntervalPredictor:  # fmt: skip
    """`check` may refuse the logs' channels before the long work."""
    if not listed(outputs):
        raise ValueError("--outputs names no column.")
    records = []
    for log in logs:
        records.append(reading.read(log, listed(inputs), listed(outputs), listed(reference)))
        say(records[-1].note)
        _require_alike(records[-1], log, records[0], logs[0])
    record = _joined(records, _common_units(records, logs))
    # The fit reads the data again, and gives their warnings.
    with locating_far_values(logs, records), warnings.catch_warnings(action="ignore", category=UserWarning):
        channels, _ = read_training(record, None, None)
    for name, value in zip(channels.input_labels, channels.resting, strict=True):
        if not np.isnan(value):
            say(f"Input {name} never moves from {value:g}, so its effect cannot be learnt.")
    if check is not None:
        check(channels)

    say("Fitting.")
    model = IntervalPredictor(**settings, random_state=0).fit(record)
    time, groups = (_full_name(column, logs[0], reading) for column in (reading.time, reading.groups))
    model.channels_ = replace(model.channels_, time_name=time, groups_name=groups)
    say(model.summary())
    if destination is not None:
        model.save(destination)
        say(f"Saved the model as {destination}")
    return model


def save_report(
    model: IntervalPredictor, path: Path | None, say: Callable[[str], None], **sections: Any
) -> None:
    if path is not None:
        from ..report import write_report

        write_report(model, path, **sections)
        say(f"Saved the report as {path}")


def _full_name(column: str | None, log: Path, reading: Reading) -> str | None:
    if column is None:
        return None
    columns = reading.columns(log)
    return columns[require_column(columns, column)]


def listed(names: str) -> list[str]:
    """As in a CSV row, a name that holds a comma goes in double quotes."""
    return [name for name in next(csv.reader([names], skipinitialspace=True)) if name.strip()]


def _require_alike(record: Record, log: Path, first: Record, first_log: Path) -> None:
    if record is first:
        return
    for name, other in zip(_names(record), _names(first), strict=True):
        # A position may pick another signal, and a name the same signal in another unit.
        if (
            not same_name(name, other)
            and find_column([name], other) is None
            and find_column([other], name) is None
        ):
            raise ValueError(f"{log} has the column {name!r} where {first_log} has {other!r}.")
    if record.dt and first.dt:
        if not same_rate(record.dt, first.dt):
            raise ValueError(
                f"{log} has the sample time {record.dt:g} s, but {first_log} has {first.dt:g} s. "
                f"Give --dt {max(record.dt, first.dt):g} to bring them to one rate."
            )
    elif record.dt or first.dt:
        timed, untimed = (log, first_log) if record.dt else (first_log, log)
        raise ValueError(f"{timed} has a time column and {untimed} has none. State its rate with --dt.")


def _common_units(records: Sequence[Record], logs: Sequence[Path]) -> list[str]:
    """The unit of each input and output, from whichever logs state it."""
    stated: dict[int, tuple[str, Path]] = {}
    for record, log in zip(records, logs, strict=True):
        units = [*(record.input_units or [""] * record.X.shape[1]), *(record.output_units or ())]
        for at, (name, unit) in enumerate(zip(_names(record), units, strict=False)):
            if unit:
                other, other_log = stated.setdefault(at, (unit, log))
                if not same_unit(unit, other):
                    raise ValueError(
                        f"{log} has {name!r} in {unit!r}, but {other_log} has it in {other!r}. "
                        "Convert the logs to one unit."
                    )
    return [stated[at][0] if at in stated else "" for at in range(len(_names(records[0])))]


def _names(record: Record) -> list[str]:
    return [*(record.input_names or ()), *(record.output_names or ())]


def _joined(records: Sequence[Record], units: Sequence[str]) -> Record:
    """Each log, and each experiment in it, stays an experiment of its own."""
    lengths = np.concatenate([np.diff(group_edges(record.groups, len(record))) for record in records])
    names = ["X", "y"] if records[0].reference is None else ["X", "y", "reference"]
    columns = {name: np.concatenate([getattr(record, name) for record in records]) for name in names}
    groups = np.repeat(np.arange(len(lengths)), lengths)
    m = records[0].X.shape[1]
    source = ", ".join(str(record.source) for record in records)
    return replaced(
        records[0],
        **columns,
        groups=groups,
        time=None,
        input_units=units[:m],
        output_units=units[m:],
        source=source,
    )
