"""Whether a controller set the inputs in answer to the outputs' disturbances, and whether that matters.

Such inputs hold the disturbances, so the model whose free run fits best leans toward the controller's
inverse. That is slight where a set point made most of the inputs' moves. Where the disturbances did, or the
plant is unstable, only a model that comes with a noise model and is judged one step ahead is right.
"""

import warnings
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
from scipy import special

from ..data.arrays import Flags, Floats, Names, describe_column
from ..data.blocks import typical_length
from ..data.experiments import Experiments
from ..data.interpolated_rows import resolution
from .linear_search import low_passed
from .loop_evidence import (
    Lagged,
    disturbances_shares,
    find_law,
    follows_pid_law,
    foretold,
    ties_within_sample,
)
from .problem import Problem

MOST_ROWS = 4_000
# The disturbances' share of an input from which a loop matters, if it is certain and if it is suspected.
SOME, MOST = 0.25, 0.5
PLAINLY = 0.1  # of an input's surprises: if the outputs foretell so much, the loop is as good as certain
EXPLOSION = 1e3  # growth over an experiment that only a controller can have prevented
LAGS = 7  # of different time constants
REFUTED = 0.01  # the probability below which errors count as following the reference


@dataclass(frozen=True)
class Loop:
    """A loop `matters` if it would bias a fit that has no noise model.

    `at_once` marks the moving inputs that answer the outputs within the sample, and so cannot act within it.

    A loop is `possible` where none was found, but every input opposes an output within the sample.
    With a reference, `instruments` are its lags, and `instrumented` the data with its share of the inputs.
    The verdict is `stated` if it rests on the user's word or on a reference.
    """

    matters: bool = False
    at_once: Flags | bool = False
    possible: bool = False
    instruments: Floats | None = None
    instrumented: Experiments | None = None
    stated: bool = False

    @property
    def note(self) -> str | None:
        """What the user should know of it."""
        if self.matters:
            return (
                "The log was taken under feedback, so the plant was fitted with a model of its disturbances."
            )
        if self.possible:
            return (
                "The input opposes an output within the sample, and this was taken for the plant's doing. If "
                "a controller set it, the model is that controller's inverse: give feedback=True. If not, "
                "give feedback=False."
            )
        return None


def find_loop(data: Experiments, feedback: Any, reference: Floats | None, names: Names | None) -> Loop:
    """Examine a log, and refuse one that cannot tell the plant from its controller.

    `feedback` is "auto", or the user's word. `reference` are the set points and test signals that move.
    """
    if not isinstance(feedback, bool | np.bool_) and not (isinstance(feedback, str) and feedback == "auto"):
        raise ValueError(f"feedback must be 'auto', True or False, not {feedback!r}.")
    if not feedback and reference is not None:
        raise ValueError("A reference is for a log taken under feedback, but feedback=False was given.")
    problem = Problem.of(data)
    stated = feedback != "auto" or reference is not None
    m = problem.data.U.shape[1]
    if not (feedback and m):
        return Loop(matters=not m, stated=stated)  # with no input, disturbances move everything
    if reference is not None and not reference.shape[1]:
        _refuse("the reference is constant")
    sample = problem.thinned(MOST_ROWS).data
    table = Lagged.of(sample)
    every_row = table.suffices
    if not every_row:  # the outputs may be scanned more slowly than the inputs
        table = Lagged.of(_measured_rows(sample))
    logged = np.hstack([data.U[:, data.moving_inputs], data.Y])
    resolutions = np.array([resolution(values) for values in logged.T]) / problem.scale
    laws = [find_law(table, channel, resolutions) if table.suffices else None for channel in range(m)]
    for channel, law in enumerate(laws):
        # A law between scans is not the controller's own, which also read the rows between them.
        blind = every_row and law is not None and law.blind
        # A logged test signal may be white, and would pass for the input's noise.
        if blind or (reference is None and follows_pid_law(sample, channel, resolutions)):
            column = describe_column(int(problem.source[channel]), names)
            _refuse(
                f"the input in {column} follows from the outputs, to within the logger's precision",
                " If no controller set that input, give feedback=False.",
            )
    if not table.suffices:
        return Loop(feedback != "auto", at_once=stated, stated=stated)
    certain = np.array([law is not None for law in laws])
    predicted = foretold(table)
    suspected = predicted > 0
    at_once = np.array([law is not None and law.at_once for law in laws])
    unanswered, rougher, opposed = ties_within_sample(table)
    at_once |= ~certain & (unanswered | (rougher & (suspected | stated)))
    explodes = table.open_loop_radius() > EXPLOSION ** (1 / data.lengths.max())
    if reference is None:
        bars = np.where(
            certain | at_once | stated | (predicted > PLAINLY), SOME, np.where(suspected, MOST, np.inf)
        )
        driven = bars.min() < 1 and np.any(disturbances_shares(table, at_once) > bars)
        possible = bool(np.all(opposed & ~at_once))
        return Loop(bool(stated or driven or explodes), at_once, possible, stated=stated)
    instruments = instruments_of(reference, data)
    answering = data.moving_inputs
    if m > 1 and (certain | suspected).any():
        answering[answering] = certain | suspected
    instrumented = with_instrumented_inputs(data, instruments, answering)
    driven = np.any((data.U - instrumented.U).var(axis=0)[answering] > SOME * data.U.var(axis=0)[answering])
    if feedback != "auto" or driven or explodes:
        return Loop(True, at_once, False, instruments, instrumented, stated=True)
    return Loop(False, at_once, stated=True)


def warn_of_feedback(data: Experiments, feedback: Any, reference: Floats | None, names: Names | None) -> None:
    """For a model of the user's choice, which is fitted with no noise model."""
    if data.U.shape[1] and find_loop(data, feedback, reference, names).matters:
        warnings.warn(
            "The log was taken under feedback, and a model that is fitted with no model of the disturbances "
            "leans toward the controller's inverse. Its band holds only in that loop. Leave the choice to "
            "IntervalPredictor(), or use a StateSpaceModel.",
            stacklevel=3,
        )


def _measured_rows(data: Experiments) -> Experiments:
    """The rows with an output, as if they were consecutive samples."""
    measured = data.measured
    return Experiments(data.U[measured], data.Y[measured], np.r_[0, np.cumsum(measured)][data.edges])


def _refuse(cause: str, otherwise: str = "") -> NoReturn:
    raise ValueError(
        f"This log was taken under feedback, and only the disturbances moved the loop: {cause}. So it shows "
        "the controller, and cannot show the plant. Record one in which the set point moves, or a test "
        f"signal is added to the input, by more than the disturbances do; or one in open loop.{otherwise}"
    )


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
    errors = innovations[:, rows]
    basis, singular, _ = np.linalg.svd(instruments[rows], full_matrices=False)
    basis = basis[:, singular > 1e-6 * singular[0]]
    explained = np.sum((errors @ basis) ** 2, axis=1) / np.mean(errors**2, axis=1)
    return np.asarray(~(special.chdtrc(basis.shape[1], explained) > REFUTED))
