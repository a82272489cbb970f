"""What a fit remembers of its data, and the checks of later data against it."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from .arrays import (
    Floats,
    Ints,
    Names,
    as_columns,
    as_floats,
    check_count,
    check_sample_time,
    describe_column,
    names_of,
    refuse_where,
)
from .experiments import Experiments, split_into_experiments
from .far_values import refuse_far, refuse_far_in_training, seen_ranges
from .interpolated_rows import without_interpolated_rows
from .record import Record, allows_far, check_groups, counted, replaced
from .units import require_units, same_name

MAX_STEPS = 10**8


@dataclass(frozen=True)
class Channels:
    """The inputs and outputs of a fit. `resting` is the value of each input that never moved, else NaN."""

    resting: Annotated[Floats, "inputs"]
    n_outputs: int
    flat: bool  # y was 1-D
    input_names: Names | None
    output_names: Names | None
    dt: float | None
    time_name: str | None = None  # of the log's time column, for the command line
    owner: str = "the model"  # for messages
    groups_name: str | None = None  # of the log's column of runs, for the command line
    input_units: Names | None = None
    output_units: Names | None = None
    seen_inputs: Annotated[Floats, "3, inputs"] | None = None  # from `seen_ranges`
    seen_outputs: Annotated[Floats, "3, outputs"] | None = None
    source: str | None = None

    @property
    def n_inputs(self) -> int:
        return len(self.resting)

    @property
    def moving(self) -> Ints:
        return np.flatnonzero(np.isnan(self.resting))

    @property
    def input_labels(self) -> Names:
        return self.input_names or _numbered("u", self.n_inputs)

    @property
    def output_labels(self) -> Names:
        return self.output_names or _numbered("y", self.n_outputs)

    def shaped(self, Y: Floats) -> Floats:
        return Y[:, 0] if self.flat else Y

    def record(self, data: Experiments) -> Record:
        """Checked training data as a record again, for a model that was fitted earlier to check."""
        return Record(
            data.U,
            data.Y,
            self.dt,
            self.input_names,
            self.output_names,
            input_units=self.input_units,
            output_units=self.output_units,
            allow_far=True,
        )

    def check_rate(self, dt: float | None) -> None:
        if dt is not None and self.dt is not None and not same_rate(dt, self.dt):
            raise ValueError(
                f"The sample time is {dt:g}, but the model was fitted at {self.dt:g}. Resample the data, or "
                "fit again at this rate."
            )

    def inputs(self, X: Any, name: str = "X", steps: int | None = None, gaps: bool = False) -> Floats:
        """Check inputs for a prediction, or with `gaps` for more training."""
        if isinstance(X, Record):
            self.check_rate(X.dt)
            U, names = X.X, X.input_names
        elif X is not None:
            U = as_columns(X, name)
            names = names_of(X)
        elif self.n_inputs:
            raise ValueError(f"{name} is None, but the model has {counted(self.n_inputs, 'input')}.")
        elif steps is None:
            raise ValueError("A series with no input needs steps=n, the length of the forecast.")
        else:
            U = np.empty((steps, 0))
            names = None
        self._check_columns(name, U, names, self.n_inputs, self.input_names)
        if isinstance(X, Record):
            require_units(name, X.input_units, self.input_units, self.input_names)
        refuse_where(np.isinf(U), f"{name} has inf", self.input_names, "Inputs must be finite.")
        if not gaps:
            advice = "A prediction needs every input: fill the gap, or predict each side of it alone."
            refuse_where(np.isnan(U), f"{name} has NaN", self.input_names, advice)
        if not allows_far(X):
            refuse_far(U, self.seen_inputs, name, self.input_names)
        self.refuse_moved(U, name)
        return U

    def refuse_moved(self, U: Floats, name: str) -> None:
        # More than a sensor's last digit, or the nudge of a numerical derivative.
        moved = np.abs(U - self.resting) > np.where(self.resting == 0, 1e-5, 1e-3 * np.abs(self.resting))
        if moved.any():
            row, column = np.argwhere(moved)[0]
            raise ValueError(
                f"Input {describe_column(column, self.input_names)} never moved from "
                f"{self.resting[column]:g} in training, but is {U[row, column]:g} at row {row} of {name}. "
                "Its effect is unknown: fit on data in which it moves."
            )

    def outputs(self, y: Any, name: str = "y", allow_far: bool = False) -> Floats:
        if isinstance(y, Record):
            self.check_rate(y.dt)
            Y = as_columns(y.y, name)
            names = y.output_names
        else:
            Y = as_floats(y if np.ndim(y) else [y], name)
            names = names_of(y)
            if Y.ndim == 1:  # with several outputs, this can only be one sample, or none
                Y = Y.reshape(-1, self.n_outputs if len(Y) in (0, self.n_outputs) else 1)
        self._check_columns(name, Y, names, self.n_outputs, self.output_names)
        refuse_where(np.isinf(Y), f"{name} has inf", self.output_names, "Use NaN for a missing value.")
        if isinstance(y, Record):
            require_units(name, y.output_units, self.output_units, self.output_names)
        if not (allow_far or allows_far(y)):
            refuse_far(Y, self.seen_outputs, name, self.output_names)
        return Y

    def _check_columns(
        self, name: str, values: Floats, names: Names | None, count: int, fitted: Names | None
    ) -> None:
        if names and fitted and (len(names) != len(fitted) or not all(map(same_name, names, fitted))):
            raise ValueError(
                f"{name} has the columns {list(names)}, but the model was fitted on {list(fitted)}. "
                "Give those, in that order."
            )
        if values.shape[1] != count:
            raise ValueError(
                f"{name} has {values.shape[1]} features, but {self.owner} is expecting {count} features as "
                "input. Reshape your data to one column a signal, with time down the rows."
            )


def same_rate(first: float, second: float) -> bool:
    """Logs of one rig differ a little in their mean step; 0.1% changes no model noticeably."""
    return math.isclose(first, second, rel_tol=1e-3)


def _numbered(letter: str, count: int) -> Names:
    return (letter,) if count == 1 else tuple(f"{letter}{index}" for index in range(count))


def groups_of(X: Any, groups: Any, rows: int) -> NDArray[Any] | None:
    if groups is not None:
        return check_groups(groups, rows)
    return X.groups if isinstance(X, Record) else None


def as_record(X: Any, y: Any) -> Record:
    if isinstance(X, Record):
        names = names_of(y) or X.output_names
        units = X.output_units if names == X.output_names else None
        record = X if y is None else replaced(X, y=y, output_names=names, output_units=units)
    elif y is None:
        raise ValueError("fit requires y to be passed, but the target y is None. Give y, or a Record as X.")
    else:
        record = Record(X, y)
    if not record.n_outputs:
        raise ValueError("There are no outputs to fit: y has no columns.")
    return record


def read_training(X: Any, y: Any, groups: Any, dt: float | None = None) -> tuple[Channels, Experiments]:
    """Check the arguments of `fit`."""
    record = as_record(X, y)
    if dt is not None and record.dt is not None and not same_rate(check_sample_time(dt), record.dt):
        raise ValueError(f"dt is {dt:g}, but the record's sample time is {record.dt:g}.")
    if len(record) < 2:
        raise ValueError(
            f"Found {counted(len(record), 'sample')}, too few to fit. Time must run down the rows."
        )
    U = record.X
    Y = record.y.reshape(len(record), -1)
    for name, values, names in (("X", U, record.input_names), ("y", Y, record.output_names)):
        refuse_where(
            np.abs(values) > 1e100, f"{name} has inf or a huge value", names, "Use NaN for a missing value."
        )
        for column in np.flatnonzero(np.isnan(values).all(axis=0)):
            raise ValueError(f"{name} has only NaN in {describe_column(column, names)}.")
    if not record.allow_far:
        refuse_far_in_training(U, Y, record.input_names, record.output_names)
    data = split_into_experiments(U, Y, groups_of(record, groups, len(record)))
    if U.shape[1] and not data.moving_inputs.any():
        raise ValueError(
            "No input ever moves, so the data cannot show what the inputs do. For a step test, include "
            "samples from before the step. For a series with no input, pass X=None."
        )
    data = without_interpolated_rows(data, record.output_names)
    resting = np.where(data.moving_inputs, np.nan, data.U[0])
    rate = record.dt if dt is None else check_sample_time(dt)
    channels = Channels(
        resting,
        Y.shape[1],
        record.y.ndim == 1,
        record.input_names,
        record.output_names,
        rate,
        input_units=record.input_units,
        output_units=record.output_units,
        seen_inputs=seen_ranges(U),
        seen_outputs=seen_ranges(Y),
        source=record.source,
    )
    return channels, replace(data, dt=rate)


def read_reference(X: Any, y: Any, groups: Any, given: Any) -> Floats | None:
    """The moving reference signals on the rows that `read_training` keeps; None if there is none."""
    if given is None and isinstance(X, Record):
        given = X.reference
    if given is None:
        return None
    record = replaced(as_record(X, y), reference=given)
    assert record.reference is not None
    m = record.X.shape[1]
    used = ~np.isnan(record.X).any(axis=1, keepdims=True)
    if not m:
        raise ValueError("A reference is for a log taken under feedback, and there is no input.")
    advice = "It must be known wherever the inputs are."
    refuse_where(used & ~(np.abs(record.reference) < 1e100), "reference has NaN or inf", None, advice)
    inputs = np.hstack([record.X, record.reference])
    Y = record.y.reshape(len(record), -1)
    data = split_into_experiments(inputs, Y, groups_of(record, groups, len(record)))
    return data.U[:, m:][:, data.moving_inputs[m:]]


def read_update(channels: Channels, X: Any, y: Any, groups: Any) -> Experiments:
    """Check the arguments of `update` against the fit."""
    if y is None and not isinstance(X, Record):
        raise ValueError("update needs the measured outputs: give y, or a Record as X.")
    Y = channels.outputs(X if y is None else y, allow_far=allows_far(X))
    U = channels.inputs(X, steps=len(Y), gaps=True)
    if len(U) != len(Y):
        raise ValueError(f"y has {len(Y)} rows and X has {len(U)}. They must be the same samples.")
    data = split_into_experiments(U, Y, groups_of(X, groups, len(U)))
    if data.lengths.max() < 2:
        raise ValueError(
            "Each update is an experiment of its own, which needs at least 2 consecutive samples. "
            "For one sample at a time, use stream(adapt=True)."
        )
    return without_interpolated_rows(data, channels.output_names)


def check_steps(steps: Any) -> int:
    if check_count(steps, "steps", 1) > MAX_STEPS:
        raise ValueError(f"steps is past the limit of {MAX_STEPS:,}.")
    return int(steps)
