"""The frequency response as the log gives it, with no model of the plant."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from ..data.arrays import Complexes, Floats, Ints
from ..data.experiments import Experiments, fill_gaps, spans_between
from .excitation import Excitation
from .impulse_response import impulse_estimates
from .local_polynomial import Spectrum, local_estimates

ACCURATE = 0.1  # the largest standard error of a point, over its magnitude
PER_DECADE = 25
MOST_ROWS, MOST_STRETCHES = 50_000, 20
SHORTEST = 16  # rows of a stretch
LONG_GAP = 4  # times the usual spacing of an output's measurements; it ends a stretch
MOST_LOSS = 0.03  # of the magnitude, by interpolation across the shorter gaps


class MeasuredResponse(NamedTuple):
    """The frequency response that the training log gives without a model.

    Attributes
    ----------
    omega : ndarray of shape (k,)
        In the unit of the band's frequencies.
    response : complex ndarray of shape (k,) or (k, outputs, inputs)
        NaN where the log gives none with a standard error under 10%.
    error : ndarray
        The standard errors, in the same shape and unit.
    """

    omega: Floats
    response: Complexes
    error: Floats


def measured_response(whole: Experiments, outputs: Ints) -> MeasuredResponse:
    """(frequencies, `outputs`, moving inputs), in radians a sample.

    At each frequency, the estimates are tried in the order of rising bias, and the first accurate one is
    taken: in open loop those of an impulse response, and then those of the local polynomial method.
    """
    scales = whole.U[:, whole.moving_inputs].std(axis=0)
    data = replace(whole, U=whole.U[:, whole.moving_inputs] / scales).select(_longest(whole.spans))
    omega = _frequencies(data)
    response = np.full((len(omega), len(outputs), len(scales)), np.nan, dtype=complex)
    error = np.full(response.shape, np.nan)
    # The rows that a very long log leaves out may hold all the moves of an input.
    moving = np.flatnonzero(data.moving_inputs)
    if not len(moving):
        return MeasuredResponse(omega, response, error)
    data = replace(data, U=data.U[:, moving])
    Y = np.vstack([fill_gaps(data.Y[span], whole.output_range[0]) for span in data.spans])
    excitation = Excitation.of(replace(data, Y=Y))

    for place, o in enumerate(outputs.tolist()):
        stretches, highest = _stretches(data.output(o))
        spectra = [Spectrum.of(Y[:, o], data.U, excitation, rows) for rows in stretches]
        impulse_fits = [] if excitation.feedback else impulse_estimates(data.output(o), omega)
        for k in np.flatnonzero(omega <= highest):
            from_impulse = [(values[k], errors[k]) for values, errors in impulse_fits]
            local = local_estimates(spectra, omega[k]) if spectra else ()
            estimates = chain(from_impulse, local)
            response[k, place, moving], error[k, place, moving] = _first_accurate(estimates, len(moving))
    return MeasuredResponse(omega, response / scales, error / scales)


def _first_accurate(estimates: Iterable[tuple[Complexes, Floats]], m: int) -> tuple[Complexes, Floats]:
    response = np.full(m, np.nan, dtype=complex)
    error = np.full(m, np.nan)
    for values, errors in estimates:
        new = np.isnan(error) & (errors < ACCURATE * np.abs(values))
        response[new], error[new] = values[new], errors[new]
        if not np.isnan(error).any():
            break
    return response, error


def _frequencies(data: Experiments) -> Floats:
    """A logarithmic grid from half a period in the longest experiment up to π.

    Each input's strongest Fourier line is added, since a sine test excites no other.
    """
    longest = max(data.spans, key=lambda span: span.stop - span.start)
    rows = max(longest.stop - longest.start, 2)
    strongest = 1 + np.abs(np.fft.rfft(data.U[longest], rows, axis=0)[1:]).argmax(axis=0)
    grid = np.geomspace(np.pi / rows, np.pi, 1 + int(PER_DECADE * np.log10(rows)))
    return np.union1d(grid, 2 * np.pi * strongest / rows)


def _longest(spans: list[slice]) -> list[slice]:
    """Up to MOST_STRETCHES of them, with MOST_ROWS in all."""
    kept, room = [], MOST_ROWS
    for span in sorted(spans, key=lambda span: span.start - span.stop)[:MOST_STRETCHES]:
        if rows := min(span.stop - span.start, room):
            kept.append(slice(span.start, span.start + rows))
            room -= rows
    return kept


def _stretches(data: Experiments) -> tuple[list[slice], float]:
    """The stretches of one output between its long gaps, and the highest frequency that they show.

    Straight lines across gaps of d rows lose ω² (d² − 1) / 12 of a sine's amplitude.
    """
    rows = np.flatnonzero(~np.isnan(data.Y[:, 0]))
    if len(rows) < 2:
        return [], 0.0
    gaps = np.diff(rows)
    new_experiment = data.age[rows[1:]] < gaps
    ends = (gaps > LONG_GAP * np.median(gaps)) | new_experiment
    runs = [rows[span] for span in spans_between(np.r_[0, np.flatnonzero(ends) + 1, len(rows)])]
    stretches = [slice(run[0], run[-1] + 1) for run in runs if len(run) >= SHORTEST]
    bridged = np.r_[1.0, gaps[~ends]]
    loss = np.average(bridged**2 - 1, weights=bridged) / 12
    highest = float(np.sqrt(MOST_LOSS / loss)) if loss else np.pi
    return _longest(stretches), highest
