"""What the data say of errors beyond them: at longer leads, at later times and at other levels."""

import numpy as np

from ..forecasting.forecaster import Forecaster
from ..signals.arrays import Flags, Floats, Ints
from ..signals.experiments import Experiments
from ..signals.statistics import correlation_time
from .envelope import GROWING, SPREAD_SHARE
from .held_out import HeldOut
from .levels import Levels, column_means

RANDOM_WALK, HIDDEN_WALK = 0.5, 0.27  # exponents of the lead time
PARTS = 8
WANDER = 1.5  # times the standard deviation of the parts' means
LONGEST_STEP_RESPONSE = 4096


def growth(held: HeldOut, levels: Levels, floor: Floats, settles: bool) -> Floats:
    """For each output: the exponent with which errors grow at the longest lead (or 0), their scale
    there, and the lead at which they stop growing (or inf)."""
    leads, last, forecaster = levels.leads, levels[-2], held.forecaster
    response_time = forecaster.window.response_time if settles else np.inf

    def error_at(index: int) -> Floats:
        if not held.fit.kept:
            return levels[index].rms
        # A kept model's bias would pass for growth as the filter lets go of it. Changes are free of it,
        # and level off half as fast as the errors of a forecast do.
        lead, error = leads[index] * (2 if 3 * leads[-1] < held.age.max() else 1), levels[-1].error
        return np.sqrt(column_means((error[lead:] - error[:-lead])[held.age[lead:] >= lead] ** 2))

    def exponent(span: float) -> Floats:
        earlier = int(np.argmin(np.abs(np.log(span * leads / leads[-1]))))
        ratio = np.log((error_at(len(leads) - 1) + floor) / (error_at(earlier) + floor))
        return ratio / np.log(max(leads[-1] / leads[earlier], 2))

    rate = exponent(4)
    if response_time <= leads[-1]:
        # Errors that merely level off with the model's own response are still rising a little here.
        rate -= np.log(
            np.expm1(-2 * leads[-1] / response_time) / np.expm1(-leads[-1] / 2 / response_time)
        ) / np.log(16)
        if leads[-1] >= 8 * response_time:
            # Errors that grew long after the plant had settled are a drift, which the fit partly absorbed.
            # It is measured above the noise of one step, which would hide it.
            noise, quarter = error_at(0) ** 2, int(np.argmin(np.abs(np.log(4 * leads / leads[-1]))))
            early, late = (error_at(index) ** 2 - noise for index in (quarter, len(leads) - 1))
            drifts = (late > 0.5 * noise) & (early < 0.7 * late)
            rate = np.where(drifts, np.maximum(rate, HIDDEN_WALK), rate)
    else:
        # The model still remembers its start, so errors that grew until lately have no reason to stop.
        rate = np.where(exponent(32) > 0.75 * GROWING, np.maximum(rate, RANDOM_WALK), rate)
    # Many short experiments can show that the plant and its errors forget, though no one of them does.
    forgotten = np.maximum(3 * response_time, _filter_memory(forecaster, len(held.data) // 10))
    end = np.where(forgotten < len(held.data) / 20, leads[-1] + forgotten / 4, np.inf)
    scale = last.size + SPREAD_SHARE * last.spread + (0 if settles else np.abs(last.bias))
    return np.column_stack([np.where(rate > GROWING, rate, 0), scale, end])


def by_start(rolling: Floats, leads: Ints, size: Floats, settles: bool) -> tuple[Floats, Floats]:
    """`growth` and the size for each regime, where a model that never forgets carries its start's error on.

    An error that grows in proportion to time is one of speed, as in a double integrator. A speed wanders
    as well, and in a new run lies further out than in the record, so what a short warm-up adds is stretched.
    """
    growths = np.repeat(rolling[None], len(size), axis=0)
    if settles:
        return growths, size
    earlier = int(np.argmin(np.abs(np.log(4 * leads / leads[-1]))))
    rate = np.log(size[:, -2] / size[:, earlier]) / np.log(max(leads[-1] / leads[earlier], 2))
    added = np.where(rate[:-2, None] > 1.5 * RANDOM_WALK, np.maximum(size[:-2] - size[-2], 0), 0)
    size = np.concatenate([size[:-2] + 1.5 * added, size[-2:]])
    growths[..., 0] = np.maximum(growths[..., 0], np.where(rate > GROWING, rate, 0))
    growths[..., 1] = np.maximum(growths[..., 1], size[:, -2])
    return growths, size


def _filter_memory(forecaster: Forecaster, steps: int) -> Floats:
    """The steps in which the residual filter's response to one error spends 99% of its energy."""
    residual_filter, p = forecaster.filter, forecaster.committee.n_outputs
    state, response = residual_filter.blank(1, 1), np.zeros((1, steps + 2, 1, p))
    state.covariance[:] = 0
    residual_filter.track(state, response[:, :1].copy(), np.ones((1, 1, p)))
    residual_filter.coast(state, response)
    energy = 1 + np.cumsum(response[0, :, 0] ** 2, axis=0)
    return np.argmax(energy >= 0.99 * energy[-1], axis=0).astype(float)


def drift(held: HeldOut) -> Floats:
    """The standard deviation of a later run's offset, from slow changes that no model could explain.

    Held-out blocks lie among the training data, and new data come after them. A random walk that
    has moved by some amount over the record is then about half of that further from its mean. And a level
    that wanders far more slowly than the plant responds has shown only a part of its range.
    """
    residuals = held.data.Y[held.rows] - held.forecaster.vote(held.stretch.outputs)[0][0]
    offsets, response_time = np.zeros(residuals.shape[1]), held.forecaster.window.response_time
    for output, column in enumerate(residuals.T):
        known = np.flatnonzero(~np.isnan(column))
        time, values = known / known[-1], column[known]
        values = np.clip(values, *np.quantile(values, [0.02, 0.98]))
        time, values = time - time.mean(), values - values.mean()
        slope = time @ values / (time @ time)
        rest = values - slope * time
        chance = rest.var() * correlation_time(rest) / (time @ time)
        parts = np.array_split(values, min(PARTS, len(values)))
        quick = np.mean([part.var() for part in parts]) * 3 * response_time / len(parts[0])
        wander = np.var([part.mean() for part in parts]) - quick
        offsets[output] = np.sqrt(max(0.25 * (slope**2 - 2 * chance), WANDER**2 * wander, 0.0))
    return offsets


def effects(forecaster: Forecaster, data: Experiments, grows: Flags) -> Floats:
    """The most that a step over each input's range moves each output, then each output's own range.

    The result is (2, inputs + outputs, outputs): within two samples, and in time.
    """
    m, window = data.U.shape[1], forecaster.window
    own = np.diag(np.where(grows, 0.0, window.output_extent))  # a wandering level is no surprise
    if not m:
        return np.array([0 * own, own])
    u, y = data.usual_inputs, np.nanmedian(data.Y, axis=0)
    ends = np.vstack([np.where(np.eye(m), end, u) for end in (data.U.min(axis=0), data.U.max(axis=0))])
    state = forecaster.begin(np.tile(u, (2 * m, 1, 1)), np.tile(y, (2 * m, 1, 1)))
    steps = int(min(3 * window.response_time, LONGEST_STEP_RESPONSE)) + forecaster.committee.memory
    center, _ = forecaster.vote(forecaster.simulate(state, np.repeat(ends[:, None], steps, axis=1)).outputs)
    with np.errstate(invalid="ignore"):
        moved = np.fmin(np.abs(center[m:] - center[:m]), window.output_extent)
    return np.array([np.vstack([moved[:, :2].max(axis=1), 0 * own]), np.vstack([moved.max(axis=1), own])])
