"""Take the dead times out of a linear system, and put them back."""

import numpy as np
from scipy.linalg import block_diag
from scipy.sparse import csr_array

from ..data.arrays import Floats, Ints
from ..systems.linear import Linear
from ..systems.state_graph import input_history, links_of

LONGEST_GAP = 20  # between the lags at which an input acts; after a longer one, a further dead time begins


def split_dead_times(model: Linear) -> tuple[Linear, Linear]:
    """Pure delays of the inputs, and the system that gives `model` when it follows them.

    An input that acts after several dead times, as on different outputs, is delayed by each.
    """
    core, taps = _without_input_history(model)
    m = model.B.shape[1]
    groups = []  # an input, its dead time, and the lags at which it then acts
    for j in range(m):
        lags = np.flatnonzero(taps[..., j].any(axis=1))
        for group in np.split(lags, np.flatnonzero(np.diff(lags) > LONGEST_GAP) + 1):
            # The last sample of a delay comes free with a system that has no feedthrough.
            groups.append((j, max(group[0] - 1, 0) if len(group) else 0, group))
    inputs, dead_times = np.array([group[:2] for group in groups]).T
    delays = _delays(m, inputs, dead_times)
    if not delays.n_states:
        return delays, model

    owners = np.concatenate([np.full(len(lags), k) for k, (_, _, lags) in enumerate(groups)])
    lags = np.concatenate([lags for _, _, lags in groups])
    B, D = np.vsplit(taps[lags, :, inputs[owners]].T, [core.n_states])
    remaining = _delays(len(groups), owners, lags - dead_times[owners])
    return delays, in_series(remaining, Linear.of(core.A, B, core.C, D))


def in_series(first: Linear, second: Linear) -> Linear:
    A = block_diag(first.A, second.A)
    A[first.n_states :, : first.n_states] = second.B @ first.C
    B = np.vstack([first.B, second.B @ first.D])
    C = np.hstack([second.D @ first.C, second.C])
    return Linear.of(A, B, C, second.D @ first.D)


def transposed(model: Linear) -> Linear:
    """The dual system, whose inputs' dead times are those of the model's outputs."""
    return Linear.of(model.A.T, model.C.T, model.B.T, model.D.T)


def _without_input_history(model: Linear) -> tuple[Linear, Floats]:
    """The model without the states that only hold past inputs, and the [B; D] (lags, rows, inputs) by which
    the inputs of so many samples ago act on it."""
    history = input_history(links_of(model.A))
    own = ~history
    rows = model.A[~history]
    core = Linear.of(rows[:, own], model.B[own], model.C[:, own], model.D)
    shift = csr_array(model.A)[history][:, history]
    exits = np.vstack([rows, model.C])[:, history]
    taps = [np.vstack([core.B, core.D])]
    held = model.B[history]
    while held.any():
        taps.append(exits @ held)
        held = shift @ held
    return core, np.array(taps)


def _delays(m: int, inputs: Ints, lags: Ints) -> Linear:
    """Output k is input `inputs[k]` of `m`, `lags[k]` samples ago. Each input has one shift register."""
    lengths = np.zeros(m, dtype=np.int64)
    np.maximum.at(lengths, inputs, lags)
    A = block_diag(*(np.eye(length, k=-1) for length in lengths.tolist()))
    B = block_diag(*(np.eye(length, 1) for length in lengths.tolist()))
    C, D = np.zeros((len(lags), len(A))), np.zeros((len(lags), m))
    delayed = lags > 0
    firsts = np.cumsum(lengths) - lengths
    C[delayed, (firsts[inputs] + lags - 1)[delayed]] = 1
    D[~delayed, inputs[~delayed]] = 1
    return Linear.of(A, B, C, D)
