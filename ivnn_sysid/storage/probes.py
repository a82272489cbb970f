"""Short recorded runs, by which `load` knows that the user's code still behaves as it did."""

from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np

from ..data.arrays import Floats
from ..data.experiments import Experiments
from .archive import RefusedError, require

RUNS = 48
STEPS = 12  # few, so that a sensitive model does not magnify another machine's rounding
TOLERANCE = 1e-7  # of a signal's range


@dataclass(frozen=True)
class Probe:
    """What a simulator gave from `states` and inputs `U`: its `outputs`, and the states `after`."""

    states: Annotated[Floats, "runs, states"]
    U: Annotated[Floats, "runs, rows, inputs"]
    outputs: Annotated[Floats, "runs, rows, outputs"]
    after: Annotated[Floats, "runs, states"]

    @classmethod
    def of(cls, simulator: Any, data: Experiments, stretch: float) -> Self:
        """Record runs from all over `data`. Every other run has its inputs stretched by `stretch`."""
        warmup = simulator.memory + 2
        rows = (
            np.linspace(0, len(data), RUNS, endpoint=False, dtype=int)[:, None] + np.arange(warmup + STEPS)
        ) % len(data)
        U = data.U[rows]
        Y = np.where(np.isnan(data.Y), np.nanmean(data.Y, axis=0), data.Y)[rows]
        states = simulator.start(U[:, :warmup].copy(), Y[:, :warmup].copy())[1]
        U = U[:, warmup:].copy()
        U[::2] += (stretch - 1) * (U[::2] - data.U.mean(axis=0))
        return cls(states, U, *simulator.run(states, U))

    def check(self, simulator: Any, n_inputs: int, which: str, advice: str) -> None:
        """Refuse `simulator` unless it repeats these runs."""
        require(
            self.U.shape[::2] == (len(self.states), n_inputs) and self.outputs.size,
            "a probe has the wrong shape",
        )
        same = simulator.n_states == self.states.shape[1]
        if not (same and all(map(_agree, simulator.run(self.states, self.U), (self.outputs, self.after)))):
            raise RefusedError(
                f"{which} does not behave as it did when it was saved, so the band would not hold for it. "
                + advice
            )


def _agree(found: Floats, saved: Floats) -> bool:
    if found.shape != saved.shape or not np.array_equal(np.isfinite(found), np.isfinite(saved)):
        return False
    found, saved = (np.where(np.isfinite(a), a, np.nan) for a in (found, saved))
    # A median, since one run that diverges must not loosen the check of the others.
    rows = np.nan_to_num(saved).reshape(np.prod(saved.shape[:-1]), saved.shape[-1])
    spread = np.median(np.abs(rows - np.median(rows, axis=0)), axis=0)
    return bool(np.isclose(found, saved, rtol=1e-9, atol=TOLERANCE * spread, equal_nan=True).all())
