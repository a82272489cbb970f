"""What a logged set point or test signal adds: it moves the loop, and owes nothing to the disturbances.

A fit with a noise model is the most precise, but it is biased if that model is too simple, or if the inputs
are logged with noise. The reference shows such a bias, and a fit to its share of the inputs has none.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from ..data.arrays import Flags, Floats
from ..data.blocks import typical_length
from ..data.experiments import Experiments
from .linear_search import low_passed

LAGS = 7  # of different time constants
REFUTED = 0.01  # the probability below which errors count as following the reference


def instruments_of(reference: Floats, data: Experiments) -> Floats:
    """A constant, and the reference behind lags from none to a twentieth of an experiment."""
    signals = (reference - reference.mean(axis=0)) / reference.std(axis=0)
    poles = 1 - 1 / np.geomspace(1, max(typical_length(data) / 20, 4), LAGS)
    first = signals[np.arange(len(data)) - data.age]
    lagged = [first + low_passed(data, signals - first, pole) for pole in poles]
    return np.column_stack([np.ones(len(data)), *lagged])


def with_instrumented_inputs(data: Experiments, instruments: Floats, answering: Flags) -> Experiments:
    """The inputs that are `answering` the outputs, without what the disturbances did to them."""
    known = np.hstack([instruments, data.U[:, ~answering]])
    return replace(data, U=known @ np.linalg.lstsq(known, data.U, rcond=1e-8)[0])


def refuted(innovations: Floats, instruments: Floats) -> Flags:
    """For each row of `innovations`, whether the reference explains more of it than chance would."""
    rows = ~np.isnan(innovations).any(axis=0)
    errors, (basis, singular, _) = innovations[:, rows], np.linalg.svd(instruments[rows], full_matrices=False)
    basis = basis[:, singular > 1e-6 * singular[0]]
    explained = np.sum((errors @ basis) ** 2, axis=1) / np.mean(errors**2, axis=1)
    return np.asarray(~(special.chdtrc(basis.shape[1], explained) > REFUTED))
