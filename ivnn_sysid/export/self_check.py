"""An export's recorded step is compared with the model itself, over the training inputs and far beyond."""

from collections.abc import Callable, Iterator

import numpy as np

from ..data.arrays import Floats, Ints
from ..data.experiments import Experiments, evenly_spaced
from ..numerics.program import Program
from ..numerics.symbols import UnrecordableError

WIDTHS = (1.0, 2.0, 10.0)  # of the inputs' trained ranges
MOST_ROWS = 400  # at each width
STRETCH = 10  # rows from one state: over more, an unstable model would magnify rounding
AGREEMENT = 1e-7  # of an output's range

# From a state and rows of inputs to the outputs (rows, ..., outputs) and the state after them.
Advance = Callable[[Floats, Floats], tuple[Floats, Floats]]


def require_agreement(
    program: Program, advance: Advance, first: Floats, data: Experiments, moving: Ints
) -> None:
    """`program` maps (the state, the inputs that are `moving`) to (the next state, the outputs).

    The model runs from `first` until its outputs are not finite. For each stretch of rows, the program starts
    again from the model's state.
    """
    tolerance = AGREEMENT * data.output_range[1]
    for inputs in _probing_inputs(data):
        state = first
        for U in np.split(inputs, range(STRETCH, len(inputs), STRETCH)):
            wanted, after = advance(state, U)
            if not np.isfinite(wanted).all():
                break
            found = _run(program, state, U[:, moving]).reshape(wanted.shape)
            if not np.allclose(found, wanted, rtol=1e-9, atol=tolerance):
                raise UnrecordableError("its recorded arithmetic does not give what the model does")
            state = after


def _probing_inputs(data: Experiments) -> Iterator[Floats]:
    """Rows from all through the log, spread about the middle of their range by each of the `WIDTHS`."""
    U = evenly_spaced(data.U, min(len(data), MOST_ROWS))
    middle = (data.U.min(axis=0) + data.U.max(axis=0)) / 2
    for width in WIDTHS:
        yield middle + width * (U - middle)


def _run(program: Program, state: Floats, U: Floats) -> Floats:
    outputs = []
    for u in U:
        result = program(state, u)
        state = result[: len(state)]
        outputs.append(result[len(state) :])
    return np.array(outputs)
