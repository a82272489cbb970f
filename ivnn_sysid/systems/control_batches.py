"""The equations of a python-control system for many points at once, which lie along the last axis."""

from typing import Any

import numpy as np

from ..data.arrays import Floats

UPDATE, OUTPUT = 0, 1


def evaluate_batch(system: Any, which: int, t: float, X: Floats, U: Floats, params: dict[str, Any]) -> Floats:
    """The update or the output. It is right only if the user's functions broadcast, which must be checked."""
    if hasattr(system, "A"):
        return system.C @ X + system.D @ U if which == OUTPUT else system.A @ X + system.B @ U
    params = {**system.params, **params}
    if hasattr(system, "syslist"):
        return _interconnected(system, which, t, X, U, params)
    results = np.empty((system.noutputs if which == OUTPUT else system.nstates, X.shape[1]))
    function = system.outfcn if which == OUTPUT else system.updfcn
    if len(results):
        values = X if function is None else function(t, X.copy(), U.copy(), params)
        if isinstance(values, list | tuple):  # some entries may be plain numbers
            for row, value in zip(results, values, strict=True):
                row[:] = value
        else:
            results[:] = values
    return results


def _interconnected(
    system: Any, which: int, t: float, X: Floats, U: Floats, params: dict[str, Any]
) -> Floats:
    """An interconnection's own methods take one point only, so its signals are routed here."""
    parts = system.syslist
    states, inputs = (_slices([getattr(part, size) for part in parts]) for size in ("nstates", "ninputs"))

    def of_parts(which: int, fed: Floats) -> Floats:
        pieces = zip(parts, states, inputs, strict=True)
        return np.concatenate([evaluate_batch(part, which, t, X[x], fed[u], params) for part, x, u in pieces])

    fed = external = system.input_map @ U
    for _ in range(len(parts) + 1):  # each pass carries the signals through one more feedthrough
        outputs = of_parts(OUTPUT, fed)
        before = fed
        fed = system.connect_map @ outputs + external
        if (before == fed).all():
            break
    else:
        fed = np.where((before == fed).all(axis=0), fed, np.nan)  # an algebraic loop, or NaN
    return system.output_map @ np.vstack([outputs, fed]) if which == OUTPUT else of_parts(UPDATE, fed)


def _slices(sizes: list[int]) -> list[slice]:
    return [slice(sum(sizes[:index]), sum(sizes[: index + 1])) for index in range(len(sizes))]
