"""Whether a controller set the inputs in answer to the outputs' disturbances, and whether that matters.

Such inputs are correlated with the disturbances, so an output-error fit is biased toward the controller's
inverse. That is slight where a set point made most of the inputs' moves. Where the disturbances did, or the
plant is unstable, the fit needs a noise model and must be judged one step ahead: the prediction-error method.
"""

import warnings
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
from scipy import special
from scipy.signal import lfilter

from ..data.arrays import Flags, Floats, Names, describe_column
from ..data.blocks import typical_length
from ..data.experiments import Experiments
from ..data.interpolated_rows import resolution
from .loop_evidence import (
    ControlLaw,
    LagTable,
    disturbances_shares,
    find_law,
    follows_pid_law,
    granger_test,
    ties_within_sample,
)
from .problem import Problem

MOST_ROWS = 4_000
# The disturbances' share of an input's variance from which a loop matters, if certain or only suspected.
SHARE_IF_CERTAIN, SHARE_IF_SUSPECTED = 0.25, 0.5
EXPLOSION = 1e3  # growth over an experiment that only a controller can have prevented
INSTRUMENT_LAGS = 7  # of different time constants
BIAS_LEVEL = 0.01  # the significance level at which errors count as correlated with the reference


@dataclass(frozen=True)
class Loop:
    """What is known of the feedback in a log. A loop `matters` if it would bias a fit with no noise model.

    `at_once` marks the moving inputs that answer the outputs within the sample, and so cannot act within it.
    A loop is `possible` where none was found, but every input opposes an output within the sample.
    It is `harmless` if the log shows one that does not matter.
    With a reference, `instruments` are filtered copies of it, and `instrumented` is the data with the inputs
    projected on those. The verdict is `stated` if it rests on the user's word or on a reference.
    """

    matters: bool = False
    at_once: Flags | bool = False
    possible: bool = False
    instruments: Floats | None = None
    instrumented: Experiments | None = None
    stated: bool = False
    harmless: bool = False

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
        if self.harmless:
            return "The log shows feedback, but the disturbances moved the inputs too little to bias the fit."
        return None


def find_loop(data: Experiments, feedback: Any, reference: Floats | None, names: Names | None) -> Loop:
    """Examine a log, and refuse one that cannot tell the plant from its controller.

    `feedback` is "auto", or the user's word. `reference` are the set points and test signals that move.
    docs/feedback.md lists the signs that are looked for.
    """
    if not isinstance(feedback, bool | np.bool_) and not (isinstance(feedback, str) and feedback == "auto"):
        raise ValueError(f"feedback must be 'auto', True or False, not {feedback!r}.")
    if not feedback and reference is not None:
        raise ValueError("A reference is for a log taken under feedback, but feedback=False was given.")
    problem = Problem.of(data)
    declared = feedback != "auto"
    stated = declared or reference is not None
    m = problem.data.U.shape[1]
    if not m:
        return Loop(matters=True, stated=stated)  # with no input, disturbances move everything
    if not feedback:
        return Loop(matters=False, stated=stated)
    if reference is not None and not reference.shape[1]:
        _refuse("the reference is constant")
    table, laws = _find_laws(data, problem, reference is not None, names)
    if not table.suffices:
        return Loop(matters=declared, at_once=stated, stated=stated)

    has_law = np.array([law is not None for law in laws])
    suspected = granger_test(table)
    ties = ties_within_sample(table)
    tied = ties.unanswered | (ties.rougher & (suspected | stated))
    at_once = np.where(has_law, [law is not None and law.at_once for law in laws], tied)
    unstable = table.open_loop_radius() > EXPLOSION ** (1 / data.lengths.max())
    if reference is None:
        certain = has_law | at_once | stated
        limits = np.select([certain, suspected], [SHARE_IF_CERTAIN, SHARE_IF_SUSPECTED], np.inf)
        found = bool(np.any(certain | suspected))
        disturbed = found and np.any(disturbances_shares(table, at_once) > limits)
        possible = bool(np.all(ties.opposed & ~at_once))
        matters = bool(stated or disturbed or unstable)
        return Loop(matters, at_once, possible, stated=stated, harmless=found and not matters)

    instruments = _instruments(reference, data)
    controlled = data.moving_inputs
    if m > 1 and (has_law | suspected).any():
        controlled[data.moving_inputs] = has_law | suspected
    instrumented = _with_instrumented_inputs(data, instruments, controlled)
    unexplained = (data.U - instrumented.U).var(axis=0)[controlled]
    disturbed = np.any(unexplained > SHARE_IF_CERTAIN * data.U.var(axis=0)[controlled])
    if declared or disturbed or unstable:
        return Loop(True, at_once, instruments=instruments, instrumented=instrumented, stated=True)
    return Loop(False, at_once, stated=True, harmless=bool(np.any(has_law | suspected)))


def _find_laws(
    data: Experiments, problem: Problem, has_reference: bool, names: Names | None
) -> tuple[LagTable, list[ControlLaw | None]]:
    """The table of lags, and each moving input's control law. Refuses a loop at a constant set point."""
    m = problem.data.U.shape[1]
    sample = problem.thinned(MOST_ROWS).data
    table = LagTable.of(sample)
    has_every_row = table.suffices
    if not has_every_row:  # the outputs may be scanned more slowly than the inputs
        table = LagTable.of(_measured_rows(sample))
    logged = np.hstack([data.U[:, data.moving_inputs], data.Y])
    resolutions = np.array([resolution(values) for values in logged.T]) / problem.scale
    laws = [find_law(table, channel, resolutions) if table.suffices else None for channel in range(m)]
    for channel, law in enumerate(laws):
        # A law between scans is not the controller's own, which also read the rows between them.
        constant_set_point = has_every_row and law is not None and law.constant_set_point
        # A logged test signal may be white, and would pass for the input's noise.
        if constant_set_point or (not has_reference and follows_pid_law(sample, channel, resolutions)):
            column = describe_column(int(problem.source[channel]), names)
            _refuse(
                f"the input in {column} follows from the outputs, to within the logger's precision",
                " If no controller set that input, give feedback=False.",
            )
    return table, laws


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


def _instruments(reference: Floats, data: Experiments) -> Floats:
    """Instrumental variables: a constant, and the reference behind first-order lags.

    Their time constants run from none to a twentieth of an experiment, and each begins at rest.
    """
    signals = (reference - reference.mean(axis=0)) / reference.std(axis=0)
    poles = 1 - 1 / np.geomspace(1, max(typical_length(data) / 20, 4), INSTRUMENT_LAGS)
    first = signals[np.arange(len(data)) - data.age]
    lagged = [first + _low_passed(data, signals - first, pole) for pole in poles]
    return np.column_stack([np.ones(len(data)), *lagged])


def _low_passed(data: Experiments, moves: Floats, pole: float) -> Floats:
    """`moves` behind a first-order lag, which each experiment starts at zero."""
    return np.vstack([lfilter([1 - pole], [1, -pole], moves[span], axis=0) for span in data.spans])


def _with_instrumented_inputs(data: Experiments, instruments: Floats, controlled: Flags) -> Experiments:
    """The first stage of the two-stage method: regress the inputs on the instruments and on the free inputs.

    What the disturbances did to the `controlled` inputs is left out of the result.
    """
    exogenous = np.hstack([instruments, data.U[:, ~controlled]])
    return replace(data, U=exogenous @ np.linalg.lstsq(exogenous, data.U, rcond=1e-8)[0])


def correlated_with_reference(innovations: Floats, instruments: Floats) -> Flags:
    """For each row e of `innovations`, whether the reference explains more of it than chance would.

    With Q an orthonormal basis of the instruments, |Q'e|² / mean(e²) is χ² for a white e that is independent
    of them. It has as many degrees of freedom as Q has columns.
    """
    rows = ~np.isnan(innovations).any(axis=0)
    errors = innovations[:, rows]
    basis, singular, _ = np.linalg.svd(instruments[rows], full_matrices=False)
    basis = basis[:, singular > 1e-6 * singular[0]]
    chi_squared = np.sum((errors @ basis) ** 2, axis=1) / np.mean(errors**2, axis=1)
    p_value = special.chdtrc(basis.shape[1], chi_squared)
    return np.asarray(np.isnan(p_value) | (p_value <= BIAS_LEVEL))
