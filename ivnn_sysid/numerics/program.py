"""Straight-line arithmetic as a table of operations, which compiled code runs and other libraries replay."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.arrays import Floats, Ints
from .compiling import compiled, inlined

# By NumPy's names. A comparison gives 0 or 1.
OPERATIONS = (
    "add", "subtract", "multiply", "divide", "where", "minimum", "maximum", "less", "less_equal", "equal",
    "sqrt", "tanh", "exp", "log", "power", "absolute", "sin", "cos", "tan", "arctan2", "floor",
)  # fmt: skip
# Their codes, in the same order.
(
    ADD, SUBTRACT, MULTIPLY, DIVIDE, WHERE, MINIMUM, MAXIMUM, LESS, LESS_EQUAL, EQUAL,
    SQRT, TANH, EXP, LOG, POWER, ABSOLUTE, SIN, COS, TAN, ARCTAN2, FLOOR,
) = range(len(OPERATIONS))  # fmt: skip


@dataclass(frozen=True)
class Program:
    """The registers are the `n_inputs`, the `constants`, and then one result for each row of `code`.

    A row is an operation and its three operands. `outputs` are registers.
    """

    n_inputs: int
    constants: Floats
    code: Any
    outputs: Ints

    def __call__(self, *inputs: Floats) -> Floats:
        registers = np.concatenate([*inputs, self.constants, np.empty(len(self.code))])
        _run(self.code, registers)
        return registers[self.outputs]

    def registers(self) -> Floats:
        return np.concatenate([np.zeros(self.n_inputs), self.constants, np.zeros(len(self.code))])

    def steps(self) -> list[tuple[str, list[int]]]:
        """Each row of `code` as the name of its operation, and the registers that it reads."""
        counts = [3 if name == "where" else getattr(np, name).nin for name in OPERATIONS]
        return [(OPERATIONS[code], operands[: counts[code]]) for code, *operands in self.code.tolist()]

    def replay(self, inputs: Sequence[Any], apply: Callable[..., Any]) -> list[Any]:
        """The outputs, where `apply(name, *operands)` does each operation on values of any kind."""
        registers = self.replay_registers(inputs, apply)
        return [registers[at] for at in self.outputs]

    def replay_registers(self, inputs: Sequence[Any], apply: Callable[..., Any]) -> list[Any]:
        registers = [*inputs, *self.constants.tolist()]
        for name, operands in self.steps():
            registers.append(apply(name, *(registers[at] for at in operands)))
        return registers


@inlined
def _function(operation: int, a: float, b: float) -> float:
    if operation == SQRT:
        return np.sqrt(a)
    if operation == TANH:
        return math.tanh(a)
    if operation == EXP:
        return math.exp(a)
    if operation == LOG:
        return np.log(a)
    if operation == POWER:
        return a**b
    if operation == ABSOLUTE:
        return abs(a)
    if operation == SIN:
        return math.sin(a)
    if operation == COS:
        return math.cos(a)
    if operation == TAN:
        return math.tan(a)
    if operation == ARCTAN2:
        return math.atan2(a, b)
    return np.floor(a)


@inlined
def execute(code: Any, registers: Floats) -> None:
    first = np.uint64(len(registers) - len(code))
    for row in range(np.uint64(len(code))):
        operation = code[row, 0]
        a = registers[code[row, 1]]
        b = registers[code[row, 2]]
        # These three share a branch: they make most of a program, in an order that no processor predicts.
        if operation <= MULTIPLY:
            term = b if operation == ADD else -b
            result = a * b if operation == MULTIPLY else a + term
        elif operation == DIVIDE:
            result = a / b
        elif operation == WHERE:
            result = b if a else registers[code[row, 3]]
        elif operation <= MAXIMUM:
            extreme = min(a, b) if operation == MINIMUM else max(a, b)
            result = np.nan if np.isnan(a) or np.isnan(b) else extreme
        elif operation == LESS:
            result = 1.0 * (a < b)
        elif operation == LESS_EQUAL:
            result = 1.0 * (a <= b)
        elif operation == EQUAL:
            result = 1.0 * (a == b)
        else:
            result = _function(operation, a, b)
        registers[first + row] = result


@compiled
def _run(code: Any, registers: Floats) -> None:
    execute(code, registers)
