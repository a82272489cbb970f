"""What a sysidentpy object is, which lags it reads, and the settings that the library gets wrong."""

from typing import Any

import numpy as np

from ..systems.structure import Lagged

CODE_BASE = 1000  # a regressor's code is CODE_BASE * signal + lag; signal 1 is the output, and 0 pads


def is_a(value: Any, name: str) -> bool:
    """`isinstance` for a class of sysidentpy. It imports nothing: importing NARXNN loads torch."""
    return any(
        kind.__name__ == name and kind.__module__.startswith("sysidentpy.") for kind in type(value).__mro__
    )


def is_fitted(model: Any) -> bool:
    if is_a(model, "NARXNN"):
        return model.train_loss is not None
    return getattr(model, "final_model", None) is not None


def inputs_read(model: Any, n_inputs: int) -> int:
    return 0 if model.model_type == "NAR" else n_inputs


def lag_window(model: Any, n_inputs: int) -> tuple[Lagged, ...]:
    """The library's lagged columns in its order, with the output as channel `n_inputs`."""
    lags = [] if model.model_type == "NFIR" else [(n_inputs, model.ylag)]
    if inputs_read(model, n_inputs):
        lags += enumerate([model.xlag] if n_inputs == 1 else model.xlag)
    return tuple(
        (channel, int(lag))
        for channel, given in lags
        for lag in (given if np.iterable(given) else range(1, given + 1))
    )


def longest_lag(lagged: tuple[Lagged, ...]) -> int:
    return max(lag for _, lag in lagged)


def factors_of(code: Any, n_inputs: int) -> list[Lagged]:
    """The lagged signals whose product is one row of `final_model`."""
    signals = [divmod(int(entry), CODE_BASE) for entry in code if entry]
    for signal, lag in signals:
        if not (1 <= signal <= n_inputs + 1 and lag):
            raise ValueError(
                f"The regressor code {CODE_BASE * signal + lag} names neither the output nor one of the "
                f"{n_inputs} input(s) at a lag of 1 or more."
            )
    return [(n_inputs if signal == 1 else signal - 2, lag) for signal, lag in signals]


def check_settings(model: Any, n_inputs: int) -> None:
    name = type(model).__name__
    if model.model_type != "NAR":
        _check_inputs(model, n_inputs)
    if is_a(model, "SimulateNARMAX"):
        if not is_a(model, "MetaMSS") and not is_fitted(model):
            raise ValueError(f"This {name} has no terms yet. Call its simulate(model_code=...) first.")
        if is_fitted(model):
            return  # its lags are rewritten from its terms
    lagged = lag_window(model, n_inputs)
    if not all(0 < lag < CODE_BASE for _, lag in lagged):
        raise ValueError(f"sysidentpy takes lags from 1 to {CODE_BASE - 1}; check this {name}'s lags.")
    if not is_a(model, "MetaMSS") and longest_lag(lagged) > model.max_lag:
        raise ValueError(
            f"This {name} has lags up to {longest_lag(lagged)}, but its max_lag is {model.max_lag}, so "
            "sysidentpy misreads its own terms. Give every input equally many lags in xlag, and fit again."
        )


def _check_inputs(model: Any, n_inputs: int) -> None:
    name, xlag = type(model).__name__, model.xlag
    if is_fitted(model) and model.n_inputs != n_inputs:
        raise ValueError(f"This {name} was fitted to {model.n_inputs} input(s), but X has {n_inputs}.")
    if not n_inputs:
        raise ValueError(f"This {name} needs an input. For a series with none, use model_type='NAR'.")
    entries = list(xlag) if np.iterable(xlag) else [xlag]
    if n_inputs == 1:
        if any(np.iterable(entry) for entry in entries):
            raise ValueError(f"X has 1 input, so xlag must be a number or a flat list, not {xlag}.")
    # In a flat list, sysidentpy fits lag n alone but labels the terms as lags 1 to n.
    elif len(entries) != n_inputs or not all(np.iterable(entry) or entry == 1 for entry in entries):
        raise ValueError(
            f"X has {n_inputs} inputs, so xlag must hold one list of lags for each, such as "
            f"{[[1, 2]] * n_inputs}, not {xlag}. sysidentpy mislabels the terms of a flat list."
        )
