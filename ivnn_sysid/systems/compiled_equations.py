"""The route by which a built-in plant's own compiled loop replaces stepping in Python."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..data.arrays import Floats
from ..numerics.recordable import recordable
from .control_batches import OUTPUT
from .control_copies import SystemCopy
from .control_stepping import Equation, Stepper


@dataclass(frozen=True)
class CompiledUpdate:
    """The update function of a continuous system, which also offers the whole simulation.

    Both take the parameters as a row, in the order of `names`: `rates(x, u, row)`, and
    `simulate(rows, X, U, step, substeps, rk4)`, which returns what `Stepper.simulate` does.
    """

    names: tuple[str, ...]
    rates: Callable[..., Floats]
    simulate: Callable[..., tuple[Floats, Floats]]

    def __call__(self, t: float, x: Floats, u: Floats, params: Mapping[str, Any]) -> Floats:
        return self.rates(x, u, np.hstack([params[name] for name in self.names], dtype=float))


@dataclass(frozen=True)
class CompiledStepper(Stepper):
    def output(self, X: Floats, U: Floats) -> Floats:
        return self._simulate(X, U[:, None], 0)[0][:, 0]

    def step(self, X: Floats, U: Floats) -> Floats:
        return self.simulate(X, U[:, None])[1][:, 1]

    def simulate(self, X: Floats, U: Floats) -> tuple[Floats, Floats]:
        return self._simulate(X, U, self.substeps)

    def with_batches(self, X: Floats, U: Floats) -> Stepper:
        return self

    @property
    def _trusts_recording(self) -> bool:
        """The export's own check compares it with the compiled loop."""
        return True

    def _recordable(self, which: int) -> Equation:
        if which == OUTPUT:
            return super()._recordable(which)
        update = self.copy.system.updfcn

        def equation(t: float, x: Any, u: Any, params: dict[str, Any]) -> Any:
            row = np.hstack([params[name] for name in update.names])
            return recordable(update.rates)(x, u, row)

        return equation

    def _simulate(self, X: Floats, U: Floats, substeps: int) -> tuple[Floats, Floats]:
        assert self.dt is not None
        X = np.ascontiguousarray(X)
        U = np.ascontiguousarray(U)
        step = self.dt / self.substeps
        return self.copy.system.updfcn.simulate(self._rows, X, U, step, substeps, self.method == "rk4")

    @cached_property
    def _rows(self) -> Floats:
        runs = max(map(len, self.run_params.values()), default=1)
        columns = []
        for name in self.copy.system.updfcn.names:
            if name in self.run_params:
                columns.append(self.run_params[name].reshape(runs, -1))
            else:
                shared = self._shared_params[name]
                columns.append(np.full((runs, np.size(shared)), shared, dtype=float))
        return np.ascontiguousarray(np.concatenate(columns, axis=1))


def stepper_for(system: Any, dt: float | None, method: Any, vectorized: bool | None = None) -> Stepper:
    kind = CompiledStepper if isinstance(system.updfcn, CompiledUpdate) else Stepper
    return kind(SystemCopy.of(system), dt, method=method, vectorized=vectorized)
