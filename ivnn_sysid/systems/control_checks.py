"""Check a python-control system against the data."""

from typing import Any

from ..data.arrays import Names
from ..data.channels import Channels, same_rate
from ..data.record import counted
from .control_copies import is_system


def stated_sample_time(model: Any) -> float | None:
    """That of a discrete system; None for anything else."""
    return float(model.dt) if is_system(model) and model.dt and model.dt is not True else None


def check_signals(system: Any, channels: Channels) -> None:
    """Refuse a system whose inputs and outputs are not the columns of the data."""
    if None in (system.ninputs, system.noutputs, system.nstates) and hasattr(system, "updfcn"):
        raise ValueError(
            "The system does not say how many signals it has. Give inputs=, outputs= and states= to "
            "control.nlsys, each as a number or a list of names."
        )
    for kind, table, labels, count, names in (
        ("input", "X", system.input_labels, channels.n_inputs, channels.input_names),
        ("output", "y", system.output_labels, channels.n_outputs, channels.output_names),
    ):
        if len(labels) != count:
            raise ValueError(
                f"The system has {counted(len(labels), kind)} {labels}, but {table} has "
                f"{counted(count, 'column')}. Give one column for each {kind}, with time down the rows."
            )
        if misplaced(names or (), labels):
            raise ValueError(
                f"{table} has the columns {list(names or ())}, but the system's {kind}s are {labels}. "
                "Put the columns in the system's order."
            )


def misplaced(names: Names, labels: list[str]) -> bool:
    return any(name in labels and name != label for name, label in zip(names, labels, strict=False))


def integration_time(system: Any, dt: float | None) -> float | None:
    """The time over which a continuous system is integrated for each sample; None for a discrete one."""
    if system.dt is None and not is_static(system):
        raise ValueError(
            "The system has dt=None, which python-control takes as continuous in some functions and as "
            "discrete in others. Build it with dt=0 if it is continuous, or else with its sample time."
        )
    if system.dt is None or system.dt is True:
        return None
    if system.dt == 0:
        if dt is None and not is_static(system):
            raise ValueError(
                "A continuous system needs the sample time of the data: use IntervalPredictor(system, "
                "dt=...), or fit to a Record that has dt. If the system is meant to be discrete, build it "
                "with its own dt."
            )
        return dt
    if dt is not None and not same_rate(dt, system.dt):
        raise ValueError(
            f"The system's sample time is {system.dt:g}, but that of the data is {dt:g}. Give a continuous "
            f"system or one with dt={dt:g}, or resample the data."
        )
    return None


def is_static(system: Any) -> bool:
    if hasattr(system, "den"):
        return all(len(den) == 1 for row in system.den for den in row)
    return bool(system.nstates == 0)
