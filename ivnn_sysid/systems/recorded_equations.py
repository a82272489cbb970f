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
    update_code: Ints, update_registers: Floats, update_results: Ints,
    output_code: Ints, output_registers: Floats, output_results: Ints,
    X: Floats, U: Floats, rows: Floats, substeps: int,
) -> tuple[Floats, Floats]:  # fmt: skip
    """A program reads its arguments from its first registers. Its results say which ones hold its values."""
    runs, length, m = U.shape
    n = X.shape[1]
    outputs = np.empty((runs, length, len(output_results)))
    states = np.empty((runs, length + 1, n))
    for run in range(runs):
        for j in range(rows.shape[1]):
            update_registers[n + m + j] = output_registers[n + m + j] = rows[run % len(rows), j]
        for i in range(n):
            states[run, 0, i] = X[run, i]
        for t in range(length):
            for i in range(n):
                output_registers[i] = states[run, t + 1, i] = states[run, t, i]
            for j in range(m):
                update_registers[n + j] = output_registers[n + j] = U[run, t, j]
            execute(output_code, output_registers)
            for o in range(len(output_results)):
                outputs[run, t, o] = output_registers[output_results[o]]
            for _ in range(substeps):
                for i in range(n):
                    update_registers[i] = states[run, t + 1, i]
                execute(update_code, update_registers)
                for i in range(n):
                    states[run, t + 1, i] = update_registers[update_results[i]]
    return outputs, states
