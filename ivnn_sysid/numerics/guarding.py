"""A program rewritten for automatic differentiation, with the same values.

The chain rule multiplies slopes, and 0 · inf is NaN. So a branch that is not taken, or a root of zero, spoils
every derivative though the value is sound. The cure is a second `where` on the way in, as in
where(c, f(where(c, x, 0)), g): differentiation then drops f's slope in both directions.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .program import Program
from .symbols import Symbol, apply, is_defined

Branch = tuple[int, bool]  # the register of a condition, and its value


def replay_guarded(program: Program, inputs: Sequence[Any]) -> list[Any]:
    """As `program.replay` on symbols, but with slopes that are finite wherever the branch taken has one.

    A root has the slope 0 at zero, so that sqrt(maximum(x, 0)) has it for all x ≤ 0.
    """
    steps = program.steps()
    branches = _branches(program)
    plain = program.replay_registers(inputs, apply)  # for the conditions, which have no slope
    guarded = plain[: len(plain) - len(steps)]
    for name, registers in steps:
        own = branches[len(guarded)]
        operands = [_within(own - branches[at], plain, guarded[at]) for at in registers]
        if name == "where":
            operands[0] = plain[registers[0]]
        guarded.append(_operation(name, operands))
    return [guarded[at] for at in program.outputs]


def _branches(program: Program) -> dict[int, frozenset[Branch]]:
    """For each register, the branches outside which no output depends on it."""
    branches = dict.fromkeys(program.outputs.tolist(), frozenset[Branch]())
    first = program.n_inputs + len(program.constants)
    for result, (name, registers) in reversed(list(enumerate(program.steps(), first))):
        own = branches[result]
        uses = [own] * len(registers)
        if name == "where":
            uses[1:] = own | {(registers[0], True)}, own | {(registers[0], False)}
        for at, use in zip(registers, uses, strict=True):
            branches[at] = branches.get(at, use) & use
    return branches


def _within(branches: frozenset[Branch], conditions: list[Any], value: Any) -> Any:
    """`value` where all the `branches` are taken, and 0 elsewhere."""
    if isinstance(value, Symbol):
        for condition, taken in sorted(branches):
            value = apply("where", conditions[condition], *((value, 0.0) if taken else (0.0, value)))
    return value


def _operation(name: str, operands: list[Any]) -> Any:
    first, last = operands[0], operands[-1]
    if name == "sqrt":
        return _zero_where(apply("equal", first, 0), name, first)
    if name == "power" and (isinstance(last, Symbol) or last % 1):
        return _zero_where(apply("equal", first, 0) * apply("less", 0, last), name, first, last)
    if name in ("minimum", "maximum"):  # C's and CasADi's drop a NaN, whereas NumPy's keep it
        defined = is_defined(first) * is_defined(last)
        return apply("where", defined, apply(name, *operands), np.nan)
    return apply(name, *operands)


def _zero_where(at_zero: Any, name: str, base: Any, *exponent: Any) -> Any:
    away_from_zero = apply("where", at_zero, 1.0, base)
    return apply("where", at_zero, 0.0, apply(name, away_from_zero, *exponent))
