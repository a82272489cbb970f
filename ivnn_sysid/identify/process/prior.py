"""The family of process models, and its prior. Signals are standardised, and time counts in samples.

    x[t+1] = p x[t] + q y[t]² + c + Σ over inputs of (b₀ w[t] + b₁ Δw[t] + b₂ v[t]) + load[t]
    y[t]   = x[t] + d·u[t] + white noise of variance σ²

Each input's w is u, or u + κu², or u less a dead zone, behind a dead time, two lags and perhaps a resonance.
With a resonance v is Δ²w, which gives it a pair of zeros. Otherwise v is a slow lag of w, less w: a part of
the gain may come late, as heat does that first soaks into a housing.

The dominant pole p may lie below 1, at it or beyond it. The load is white noise plus a first-order part. The
weights q, c, b and d enter linearly and have normal priors, so `likelihood` integrates them out. The rest are
a `Shapes`.
"""

from dataclasses import dataclass, fields

import numpy as np

from ...data.arrays import Flags, Floats, Ints
from ..problem import Problem

SHARED, PER_INPUT = 7, 11  # coordinates of the unit cube
# The linear weights are b₀, b₁ and b₂ of each input in turn, then each d, then c and q.
WEIGHTS_AN_INPUT = 3
CONSTANT = -2  # the place of c

# The prior probability of each optional part.
UNSTABLE, INTEGRATING = 0.05, 0.1
RESONANT, WITH_ZEROS, CURVED, DEAD_ZONE, NOISY = 0.1, 0.15, 0.15, 0.002, 0.5
SLOW_PATH = 0.25
AT_REST = 0.95  # People let a plant settle before a test. A log that began otherwise soon shows it.
AT_THE_OUTPUT = 0.4  # A disturbance that is slower than the plant acts behind it.
# Before an experiment, an input stood at its first value. Or else it was off, or at its last value, as round
# a pulse, or anywhere.
OFF, AS_AT_THE_END, ANYWHERE = 0.1, 0.1, 0.1

# A resonance, a zero, a dead zone or an unknown start raises the likelihood only once it is placed well. So
# each gets this share of its coordinate, which is more than its prior, and `log_prior` corrects for that.
SEARCHED = 0.4
LATE_SHARE = 0.2  # the deviation of the share of the gain that a slow path carries
MOST_CANCELLED = 3  # times the output's range: behind an integrator, a load's effect has no bound
HIDDEN_LOAD = 0.1  # the least effect of a load on the output, in σ: the noise would hide less
MOST_GAIN = 1e5  # a quick test signal takes a servo next to nothing of the way that it would go in the log
MOST_HELD = 1e4  # in σ: the Kalman filter loses twice as many digits as this has
FIRST_RANGE = 10  # halves of the output's range, within which a plant that was not at rest may start


@dataclass(frozen=True)
class Shapes:
    """All that does not enter linearly, for a batch of models: (models,), or (inputs, models).

    Sizes are standard deviations, in units of σ.
    """

    pole: Floats  # p
    white_load: Floats  # the size of the load's white part
    slow_load: Floats  # that of its first-order part
    load_pole: Floats  # r, the pole of that part
    disturbance: Floats  # what both loads do to the output, in halves of its range
    start_load: Floats  # more load at first, for inputs from before the log that may still act
    first_size: Floats  # of the first state; 0 if the plant was at rest, under the inputs `before`
    held_size: Floats  # of the load that the inputs' lags hold at first; 0 at rest
    curve_size: Floats  # of q's prior, over that of the largest b₀
    delay: Floats  # the dead time past the first sample, which need not be whole
    lags: Floats  # (2, inputs, models): their poles
    resonance: Floats  # (2, inputs, models): a₁ and a₂ of 1 + a₁/z + a₂/z², or zeros
    slow_pole: Floats  # of the slow path, or 0
    gain_size: Floats  # of b₀'s prior
    steady_gain: Floats  # that a b₀ of that size gives
    lead: Floats  # the size of b₁'s prior over b₀'s
    bend: Floats  # κ
    dead_zone: Floats  # (2, inputs, models): its edges, or zeros
    noisy: Floats  # 1 if the input's white floor is the logger's noise, which the plant never felt
    before: Floats  # (experiments, inputs, models): the input before each experiment

    def curved(self, u: Floats) -> Floats:
        """What each model's static curve makes of the inputs `u` (..., inputs, 1)."""
        return np.asarray(u + self.bend * u**2 - np.clip(u, *self.dead_zone))

    def __len__(self) -> int:
        return len(self.pole)

    def __getitem__(self, models: Ints) -> "Shapes":
        return Shapes(*(getattr(self, field.name)[..., models] for field in fields(self)))


def dimensions(n_inputs: int) -> int:
    return SHARED + PER_INPUT * n_inputs


def shapes_at(points: Floats, problem: Problem, noise: float) -> Shapes:
    """From `points` (models, dimensions) of the unit cube, on which the prior is uniform but for `log_prior`.

    Times and sizes are uniform in their logarithms, from below a sample to beyond the longest
    experiment. So nothing but the log's own length limits a time constant or the dead time. `noise` is a
    first guess of σ.
    """
    rows = max(int(problem.data.lengths.max()), 8)
    # These are the coordinates, each from 0 to 1. That of an optional part says first whether it is there,
    # and within that range how large it is. Each input's last one is for `inputs_before`.
    rate, white, slow, load_time, start, curve, rest = points[:, :SHARED].T
    per_input = points[:, SHARED:].T.reshape(PER_INPUT, -1, len(points))
    delay, second, third, frequency, damping, gain, lead, late, bend, noisy, _ = per_input

    # The dominant pole is exp(−decay). As `rate` rises, it is unstable, then 1, and then stable.
    stable = (rate - UNSTABLE - INTEGRATING) / (1 - UNSTABLE - INTEGRATING)
    growth_time = _log_uniform(rate / UNSTABLE, 3, rows)
    time_constant = _log_uniform(stable, 3 * rows, 0.2)
    decay = np.select([rate < UNSTABLE, stable >= 0], [-1 / growth_time, 1 / time_constant], default=0)
    shown_decay = np.clip(np.abs(decay), 3 / rows, 1)  # as far as the log can show it
    second_time = _log_uniform(second, 0.1, 1 / np.maximum(np.abs(decay), 2 / rows))
    third_time = _log_uniform(third, 0.05, second_time)

    omega = _log_uniform(frequency / SEARCHED, 10 / rows, 2.5)
    zeta = _log_uniform(damping, 0.01, 0.7)
    radius = np.where(frequency < SEARCHED, np.exp(-zeta * omega), 0.0)
    has_slow_path = (late < SLOW_PATH) & (radius == 0) & (decay > 2 / rows)
    dominant = 1 / np.maximum(decay, 2 / rows)
    slow_time = _log_uniform(late / SLOW_PATH, 2 * dominant, np.minimum(20 * dominant, rows))

    # A plant is logged because its input moves it. Only one of several inputs may do next to nothing.
    steady_gain = _log_uniform(gain, 0.5 if len(gain) == 1 else 0.003, MOST_GAIN)

    gain_size = steady_gain * shown_decay / noise

    # The low end of `bend` gives a parabola, and its high end a dead zone round the input's zero.
    off = _off(problem)[:, None]
    half_width = _log_uniform((1 - bend) / SEARCHED, 0.01, 0.5)
    has_dead_zone = (bend > 1 - SEARCHED) & ~np.isnan(off)
    parabola_share = CURVED * np.where(np.isnan(off), 1, 1 - SEARCHED)
    has_output_curve = (curve < CURVED) & (stable >= 0)

    at_rest = (rest > SEARCHED) & (decay > 0)
    white_load, slow_load, load_pole, effect = _loads(white, slow, load_time, shown_decay, rows)
    return Shapes(
        pole=np.exp(-decay),
        white_load=white_load,
        slow_load=slow_load,
        load_pole=load_pole,
        disturbance=noise * effect,
        start_load=np.where(at_rest, 0.0, _log_uniform(start, 1e-4, 1e3)),
        first_size=np.where(at_rest, 0.0, FIRST_RANGE / noise),
        held_size=np.where(at_rest, 0.0, np.minimum(gain_size.max(axis=0), MOST_HELD)),
        curve_size=np.where(has_output_curve, _log_uniform(curve / CURVED, 0.03, 0.3), 0.0),
        delay=_log_uniform(delay, 1, rows / 2) - 1,
        lags=np.exp(-1 / np.array([second_time, third_time])),
        resonance=np.array([-2 * radius * np.cos(omega * np.sqrt(1 - zeta**2)), radius**2]),
        slow_pole=np.where(has_slow_path, np.exp(-1 / slow_time), 0.0),
        gain_size=gain_size,
        steady_gain=steady_gain,
        lead=np.where(lead < SEARCHED, _log_uniform(lead / SEARCHED, 1, rows / 3), 0.0),
        bend=np.where(bend < parabola_share, 0.3 * (bend / parabola_share - 0.5), 0.0),
        dead_zone=np.where(has_dead_zone, [off - half_width, off + half_width], 0.0),
        noisy=np.where(noisy < NOISY, 1.0, 0.0),
        before=inputs_before(points, problem),
    )


def _loads(
    white: Floats, slow: Floats, load_time: Floats, decay: Floats, rows: int
) -> tuple[Floats, Floats, Floats, Floats]:
    """From three coordinates: the white load's size w, the slow one's, its pole r, and both loads' effect.

    With the plant's rate of `decay` a, and a slow load with steps of size s and the time constant τ,
    the output's variance is about

        effect² = w² / (2a) + s² min(τ, rows) / (2a (a + 1/τ))

    Each size runs from one whose effect the noise would hide. A first-order disturbance at the output is
    the same as a pair of loads with s² = w² (r − p) (1 − p r) / p, for the plant's pole p.
    """
    time = _log_uniform(load_time, 2, 10 * rows)
    p = np.exp(-decay)
    r = np.exp(-1 / time)
    white_effect = 1 / np.sqrt(2 * decay)
    step_effect = white_effect * np.sqrt(np.minimum(time, rows) / (decay + 1 / time))

    size = _log_uniform(white, HIDDEN_LOAD / white_effect, 30)
    any_step = _log_uniform((slow - AT_THE_OUTPUT) / (1 - AT_THE_OUTPUT), HIDDEN_LOAD / step_effect, 10)
    step_at_output = size * np.sqrt(np.maximum(r - p, 0) * (1 - p * r) / p)
    step = np.where((slow < AT_THE_OUTPUT) & (r > p), step_at_output, any_step)
    return size, step / np.sqrt(1 - r**2), r, np.hypot(size * white_effect, step * step_effect)


def log_prior(shapes: Shapes) -> Floats:
    """The logarithm of the prior's density on the cube, up to a constant. It corrects for `SEARCHED`."""

    def correction(present: Flags, chance: float) -> Floats:
        return np.log(np.where(present, chance / SEARCHED, (1 - chance) / (1 - SEARCHED)))

    by_input = correction(shapes.resonance[1] > 0, RESONANT) + correction(shapes.lead > 0, WITH_ZEROS)
    by_input += correction(shapes.dead_zone[0] < shapes.dead_zone[1], DEAD_ZONE)
    # People choose tests in which the output goes a fair part of its way, so a gain K > 1 has odds of 1 / K.
    # But an input that a controller moves also cancels the disturbance, of up to two deviations.
    cancelled = np.minimum(2 * shapes.disturbance, MOST_CANCELLED)
    by_input -= np.log(np.maximum(shapes.steady_gain / (1 + cancelled), 1))
    # Few logged inputs are idle, so K < 1 has odds of √K. Else one of two like inputs would get all the gain.
    by_input += np.log(np.minimum(shapes.steady_gain, 1)) / 2
    # A plant that does not settle has no rest. That must not make it the likelier one for a log in motion.
    start = np.where(shapes.pole < 1, correction(shapes.first_size > 0, 1 - AT_REST), np.log(1 - AT_REST))
    return np.asarray(by_input.sum(axis=0) + start)


def inputs_before(points: Floats, problem: Problem) -> Floats:
    """(experiments, inputs, models), from the `points`' last coordinates. Inputs run from −1 to 1.

    The first of these chooses for all inputs. Otherwise a jump that nobody logged could tell apart two inputs
    that always moved together.
    """
    data = problem.data
    m = data.U.shape[1]
    choice = points[:, -m]
    places = np.vstack([choice / ANYWHERE, points[:, points.shape[1] - m + 1 :].T])
    first = data.U[data.edges[:-1], :, None]
    last = data.U[data.edges[1:] - 1, :, None]
    off = _off(problem)[:, None]
    off = np.where(np.isnan(off), first, off)
    anywhere = first + 4.8 * (places - 0.5)  # within 1.2 ranges of the first value
    anywhere = np.where(off <= -1, np.maximum(anywhere, off), anywhere)  # as a heater's, it is never negative
    return np.select(
        [choice < ANYWHERE, choice > 1 - OFF, choice > 1 - OFF - AS_AT_THE_END],
        [anywhere, off, last],
        first,
    )


def _off(problem: Problem) -> Floats:
    """Each input's value when it is switched off; NaN for one that works far from zero, and never is."""
    zero = -(problem.offset / problem.scale)[: problem.data.U.shape[1]]
    return np.where(np.abs(zero) < 2, zero, np.nan)


def rough_noise(Y: Floats) -> float:
    """A first guess of σ, from second differences. For white noise they have six times its variance."""
    measured = Y[~np.isnan(Y)]
    return float(np.sqrt(np.sum(np.diff(measured, 2) ** 2) / (6 * len(measured)))) + 1e-6


def _log_uniform(share: Floats, first: float | Floats, last: float | Floats) -> Floats:
    return np.asarray(first * (last / first) ** np.clip(share, 0, 1))


def weight_sizes(shapes: Shapes, n_direct: int) -> Floats:
    """The prior's deviations (models, weights) over σ: b₀, b₁, b₂ of each input in turn, each d, c and q."""
    gain = shapes.gain_size
    largest = shapes.gain_size.max(axis=0)
    # Zeros that pair with a resonance lie near its frequency, whose square is about 1 + a₁ + a₂.
    has_paired_zeros = (shapes.resonance[1] > 0) & (shapes.lead > 0)
    for_zeros = np.where(has_paired_zeros, 1 / (1 + shapes.resonance.sum(axis=0)), 0.0)
    for_slow_path = np.where(shapes.slow_pole > 0, LATE_SHARE, 0.0)
    by_input = np.stack([gain, gain * shapes.lead, gain * (for_zeros + for_slow_path)], axis=1)
    by_input = by_input.reshape(-1, len(shapes))
    # A direct term may be as large as the steady gain.
    direct = np.tile(largest / np.maximum(1 - shapes.pole, 0.01), (n_direct, 1))
    return np.vstack([by_input, direct, 3 * largest, shapes.curve_size * largest]).T
