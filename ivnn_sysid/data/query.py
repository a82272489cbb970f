"""The checked arguments of a prediction."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import Floats, check_count
from .channels import Channels, check_steps, groups_of
from .experiments import group_edges, spans_between
from .record import Record, allows_far


@dataclass(frozen=True)
class Query:
    """Experiments to predict: in free run from the first `warmup` rows of `Y`, or rolling, by `horizon`."""

    U: Floats
    Y: Floats
    spans: list[slice]
    warmup: int = 0
    horizon: int | None = None


def read_query(
    channels: Channels, X: Any, y_init: Any, y: Any, warmup: Any, horizon: Any, steps: Any, groups: Any
) -> Query:
    if y is None and isinstance(X, Record) and X.n_outputs and (warmup, horizon) != (None, None):
        y = X
    _check_combination(y_init, y, warmup, horizon)
    if steps is not None and (y is not None or channels.n_inputs or X is not None):
        raise ValueError("steps is for a forecast with X=None and no y; otherwise the data give the length.")
    given = y if y_init is None else y_init
    Y = (
        np.empty((0, channels.n_outputs))
        if given is None
        else channels.outputs(given, "y_init" if y is None else "y", allows_far(X))
    )
    rows = len(Y) if y is not None else None if steps is None else len(Y) + check_steps(steps)
    U = channels.inputs(X, steps=rows)
    if not len(U):
        raise ValueError("X has no rows.")
    spans = spans_between(group_edges(groups_of(X, groups, len(U)), len(U)))
    if y is None:
        if len(Y) and len(spans) > 1:
            raise ValueError("y_init starts one experiment, but groups has several. Pass y and warmup=n.")
        if len(Y) >= len(U):
            raise ValueError(
                f"y_init has {len(Y)} rows and X has {len(U)}, so nothing is left to predict. y_init is only "
                "the first outputs, such as y[:20]. To use every measurement, pass y and horizon=k."
            )
        return Query(U, Y, spans, warmup=len(Y))
    if len(Y) != len(U):
        raise ValueError(f"y has {len(Y)} rows and X has {len(U)}. They must be the same samples.")
    name, value, least = ("warmup", warmup, 0) if horizon is None else ("horizon", horizon, 1)
    longest = max(span.stop - span.start for span in spans)
    if check_count(value, name, least) >= longest:
        raise ValueError(
            f"{name} is {value}, but no experiment has over {longest} rows: nothing is left to predict."
        )
    return Query(U, Y, spans, **{name: int(value)})


def _check_combination(y_init: Any, y: Any, warmup: Any, horizon: Any) -> None:
    if y_init is not None and (y is not None or warmup is not None or horizon is not None):
        raise ValueError("y_init gives a free run, and does not go with y, warmup or horizon.")
    if warmup is not None and horizon is not None:
        raise ValueError("Give warmup=n for a free run or horizon=k for rolling prediction, not both.")
    if y is not None and warmup is None and horizon is None:
        raise ValueError(
            "y needs warmup=n, for a free run from its first n rows, or horizon=k, to predict each row "
            "from the measurements up to k rows before it."
        )
    if y is None and (warmup is not None or horizon is not None):
        raise ValueError(f"{'warmup' if horizon is None else 'horizon'} needs the measured outputs y.")
