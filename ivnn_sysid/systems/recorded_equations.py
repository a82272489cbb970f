"""A user's equations as recorded programs, which run nearly as fast as compiled ones."""

from dataclasses import dataclass

import numpy as np

from ..data.arrays import Floats, Ints
from ..numerics.compiling import compiled
from ..numerics.program import Program, execute


@dataclass(frozen=True)
class RecordedEquations:
    """Both read the states, the inputs, the length of a substep, and then the parameters that are fitted."""

    substep: Program
    output: Program

    def simulate(self, X: Floats, U: Floats, rows: Floats, substeps: int) -> tuple[Floats, Floats]:
        """As `Stepper.simulate`. `rows` hold what follows the inputs: one for all runs, or one for each."""
        programs = [part for p in (self.substep, self.output) for part in (p.code, p.registers(), p.outputs)]
        return _simulate(*programs, *(np.ascontiguousarray(a, dtype=float) for a in (X, U, rows)), substeps)


@compiled
def _simulate(
    update: Ints, updating: Floats, updated: Ints, output: Ints, showing: Floats, shown: Ints, X: Floats,
    U: Floats, rows: Floats, substeps: int,
) -> tuple[Floats, Floats]:  # fmt: skip
    runs, length, m = U.shape
    n = X.shape[1]
    outputs = np.empty((runs, length, len(shown)))
    states = np.empty((runs, length + 1, n))
    for run in range(runs):
        for j in range(rows.shape[1]):
            updating[n + m + j] = showing[n + m + j] = rows[run % len(rows), j]
        for i in range(n):
            states[run, 0, i] = X[run, i]
        for t in range(length):
            for i in range(n):
                showing[i] = states[run, t + 1, i] = states[run, t, i]
            for j in range(m):
                updating[n + j] = showing[n + j] = U[run, t, j]
            execute(output, showing)
            for o in range(len(shown)):
                outputs[run, t, o] = showing[shown[o]]
            for _ in range(substeps):
                for i in range(n):
                    updating[i] = states[run, t + 1, i]
                execute(update, updating)
                for i in range(n):
                    states[run, t + 1, i] = updating[updated[i]]
    return outputs, states
