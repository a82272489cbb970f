"""What the log still allows of each member's error: a linear filter of the inputs, with its posterior.

    measured output = a member's run + Δ(inputs) + the error process

A priori Δ is as large as the plant's own response at every frequency. The member's errors, whitened by
the error process, then correct it where the log speaks, and leave the doubt where it is silent.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag, solve_triangular
from scipy.special import softmax

from ..data.arrays import Complexes, Flags, Floats, Ints
from ..data.experiments import Experiments, fill_gaps
from ..numerics.kalman import StateSpace
from ..systems.ensemble import RUNAWAY, Ensemble, PosteriorEnsemble
from ..systems.linear import Linear
from ..uncertainty.error_process import ErrorProcess, Series, fit_error_process
from ..uncertainty.forecaster import Forecaster
from ..uncertainty.transient import Transient
from .basis import orthonormal_filters
from .members import Member, Members

CAUTION = 1.4  # times the errors' deviation: the error process is itself an estimate
REFUTED = 1.5  # times the usual misfit
UNCORRECTED = 0.25  # of the draws
SPACING = 3.0  # between the time constants of the filters
QUICK_FILTERS = 2  # with one, a log that pins Δ at low frequencies would pin it at high ones too
SLOWEST = 1.5  # response times
SCALES = np.array([0.03, 0.1, 0.3, 1.0])  # of Δ's prior, for a member that is drawn from a posterior
UNFORESEEN = 0.4  # the chance that a draw which fits the log is still quite wrong where the log is silent
ENVELOPE = 0.95  # the quantile of the members' responses that Δ may match
EARLIEST = 0.6  # of the dead time
MOST_MODES = 26
MOST_ROWS, STRETCHES = 40_000, 4
OVERLOOKED = 0.1  # of an output's deviation: what an input may do to it that no member has found


@dataclass(frozen=True)
class ErrorPosterior:
    """Of one output's weights. For each of the `SCALES` it is normal, with `means` (scales, members, weights)
    and the covariance root'root of its `roots`. `odds` (members, scales) are those scales' probabilities.

    `misfits` (2, members) are the sums of squares before and after the correction, over the usual one after.
    """

    means: Floats
    roots: Floats
    odds: Floats
    misfits: Floats

    def draw(self, members: Ints, rng: np.random.Generator) -> Floats:
        """Where a correction gains little, it rests on the few rows at which the inputs moved, and on errors
        being no larger there than elsewhere. So some draws leave such a member as it is."""
        corrected = (self.misfits[0, members] > REFUTED) | (rng.random(len(members)) > UNCORRECTED)
        scales = np.argmax(rng.random((len(members), 1)) < np.cumsum(self.odds[members], axis=1), axis=1)
        scatter = rng.standard_normal((len(members), 1, self.roots.shape[1])) @ self.roots[scales]
        return np.asarray(corrected[:, None] * self.means[scales, members] + scatter[:, 0])


@dataclass(frozen=True)
class ModelError:
    """Δ is a weighted sum of the outputs of `filters`, and a last weight alone. They see the deviations
    of the inputs, and then those of the outputs, through which an unstable pole can move.

    `probabilities` (members, outputs) leave out the members that the data refute.
    """

    filters: Linear
    posteriors: tuple[ErrorPosterior, ...]
    probabilities: Floats
    processes: tuple[ErrorProcess, ...]

    @classmethod
    def of(cls, members: Members, forecaster: Forecaster, whole: Experiments) -> "ModelError":
        data = forecaster.ensemble.with_earlier_inputs(whole).thinned(
            np.ones(len(whole), bool), MOST_ROWS, STRETCHES
        )
        moving, extent = whole.moving_inputs, forecaster.ensemble.extent
        banks = _banks(members, forecaster, whole)
        filters = Linear.of(*(block_diag(*(getattr(bank, name) for bank in banks)) for name in "ABCD"))
        signals = np.hstack([(data.U - members.u0)[:, moving], fill_gaps(data.Y, members.y0) - members.y0])
        design = np.vstack([_filtered(filters, signals[span]) for span in data.spans])
        ensemble = forecaster.ensemble
        at_rest = isinstance(ensemble, PosteriorEnsemble) and ensemble.at_rest and len(data) == len(whole)
        errors = _errors(members.members, data, 1 if at_rest else forecaster.warmup)
        drawn = np.array([member.drawn for member in members.members])
        chances = members.probabilities * ~(np.abs(errors) > RUNAWAY * extent).any(axis=0)
        if not chances.any(axis=0).all():
            raise ValueError("The model diverges on its own training data, so it shows no plausible plant.")
        posteriors = []
        processes = list(forecaster.processes)
        envelopes = _envelopes(
            members, forecaster, whole.U[:, moving].std(axis=0), np.nanstd(whole.Y, axis=0)
        )
        responses = [bank.frequency_response(members.omega)[..., 0] for bank in banks]
        for o, used in enumerate(chances.T > 0):
            own = np.where(used, errors[..., o], 0.0)
            if forecaster.stability.unstable:
                series = Series(own[:, [np.argmax(chances[:, o])]], np.zeros(len(data), np.int64), data.age)
                processes[o] = fit_error_process(series, Transient.none(), extent[o], 1.0)
            roots = [
                _prior_root(r, members.omega, envelopes[:, o, i]) for i, r in enumerate(responses) if r.size
            ]
            prior = block_diag(*roots, extent[o])
            noise = processes[o].model
            if at_rest:  # Then the start errs only by the first sample's noise, and cannot pass for a gain.
                noise = replace(noise, initial=noise.initial * _share_of_noise(noise), early=np.zeros(0))
            posteriors.append(_posterior(design, own, noise, data.age, prior, chances[:, o], drawn))
            chances[posteriors[o].misfits[1] > REFUTED, o] = 0
        return cls(filters, tuple(posteriors), chances / chances.sum(axis=0), tuple(processes))


def _share_of_noise(noise: StateSpace) -> float:
    """The factor on the first state's covariance that leaves the output with the white noise's variance."""
    return min(noise.R / float(noise.C @ noise.initial @ noise.C + 1e-300), 1.0)


def _banks(members: Members, forecaster: Forecaster, data: Experiments) -> list[Linear]:
    """For each input: time constants from none to beyond the plant's, and the plant's own modes twice.

    A mode that moves a little adds a term in which it is doubled. Then for each output: the mirror images
    of the unstable poles, if there are any.
    """
    # The level of a plant that does not settle wanders with the load, so the log cannot bound a slower Δ.
    # That would only reverse the sign of the integrator, which the log does show.
    time = (
        forecaster.time if forecaster.stability.settles else min(forecaster.time, 1 + data.lengths.max() / 12)
    )
    slowest = SLOWEST * time
    inputs = np.arange(data.moving_inputs.sum())
    lags = np.exp(-1 / np.geomspace(1, slowest, 1 + round(np.log(slowest) / np.log(SPACING))))
    rows = [members.members[k].linear.between(np.array([o]), inputs) for o, k in enumerate(members.typical)]
    modes = np.unique(np.concatenate([row.poles for row in rows]).round(9))
    modes = modes[modes.imag >= 0]
    resonant = (modes.imag > 0) & (1 - np.abs(modes) < np.minimum(np.angle(modes), 1) / 2)
    poles = np.r_[np.zeros(QUICK_FILTERS), lags, np.tile(_fading(modes[resonant], len(data)), 2)]
    mirrored = _fading(modes[(np.abs(modes) > 1) & forecaster.stability.unstable], len(data))
    first_lags = _first_lags(rows, members.omega, forecaster.ensemble.memory + 2, data)
    banks = [orthonormal_filters(poles, int(np.ceil(EARLIEST * lag))) for lag in first_lags]
    return banks + [orthonormal_filters(mirrored, 1)] * len(rows)


def _first_lags(rows: list[Linear], omega: Floats, length: int, data: Experiments) -> Ints:
    """For each input, the first lag at which it moves the output of one of the `rows`.

    A faint input's dead time is a guess, so it gets that of a stronger one. If the two always moved together,
    Δ can then pass the gain from one to the other.
    """
    felt = np.hstack([row.step_response(length) != 0 for row in rows]).any(axis=1)
    first_lags = np.where(felt.any(axis=0), felt.argmax(axis=0), 1)
    effects = np.array([np.abs(row.frequency_response(omega)).max(axis=(0, 1)) for row in rows])
    effects *= data.U[:, data.moving_inputs].std(axis=0)
    clear = (effects >= OVERLOOKED * effects.max(axis=1, keepdims=True, initial=0)).any(axis=0)
    return np.where(clear, first_lags, first_lags[clear].min(initial=length))


def _fading(poles: Complexes, rows: int) -> Complexes:
    """The slowest of the poles, mirrored or damped so that they fade within so many `rows`."""
    poles = np.where(np.abs(poles) > 1, 1 / poles.conj(), poles)
    poles = poles / np.maximum(np.abs(poles) / np.exp(-1 / rows), 1)
    return np.asarray(poles[np.argsort(-np.abs(poles))][:MOST_MODES])


def _filtered(filters: Linear, U: Floats) -> Floats:
    """With a last column of ones. Earlier inputs are taken to equal the first."""
    state = np.linalg.solve(np.eye(filters.n_states) - filters.A, filters.B @ U[0])
    return np.column_stack([filters.run(state[None], np.ascontiguousarray(U[None]))[0][0], np.ones(len(U))])


def _errors(members: tuple[Member, ...], data: Experiments, warmup: int) -> Floats:
    """(rows, members, outputs), of runs that their observers hold near the data; inf after a divergence."""
    ensemble = Ensemble.side_by_side(tuple(member.system for member in members), data)
    observers = np.vstack([member.observer for member in members])
    owners = np.repeat(np.arange(len(members)), [len(member.observer) for member in members])
    given = max(ensemble.memory, 1) if ensemble.copies_start else warmup
    errors = np.full((len(data), len(members), ensemble.n_outputs), np.nan)
    for span in data.spans:
        U, Y, own = data.U[None, span], data.Y[None, span], errors[span]
        outputs, states = ensemble.start(U[:, :given].copy(), Y[:, :given].copy())
        own[:given] = (Y[:, :given, None] - outputs)[0]
        stride = 1 if observers.any() else len(own)
        for first in range(given, len(own), stride):
            rows = slice(first, first + stride)
            outputs, states = ensemble.run(states, U[:, rows].copy())
            own[rows] = (Y[:, rows, None] - np.where(np.isnan(outputs), np.inf, outputs))[0]
            seen = np.where(np.isfinite(own[first]), own[first], 0.0)
            states += np.einsum("so,so->s", observers, seen[owners])
    return errors


def _envelopes(members: Members, forecaster: Forecaster, inputs: Floats, outputs: Floats) -> Floats:
    """The size (frequencies, outputs, signals) that a response may have, from the signals' deviations.

    An input may do what any other does. A notch, or a model that found nothing, is no proof of silence.
    """
    omega = members.omega
    chances = members.probabilities[:, None]
    each = np.log(np.linalg.norm(members.responses * inputs, axis=-1) + 1e-9 * outputs)
    logs = np.quantile(
        each, ENVELOPE, axis=0, weights=np.broadcast_to(chances, each.shape), method="inverted_cdf"
    )
    near = np.searchsorted(omega, np.outer(omega, [2**-0.5, 2**0.5]))
    sizes = np.exp([logs[first:stop].max(axis=0) for first, stop in near])
    lagged = outputs / np.abs(1 + 1j * forecaster.time * omega)[:, None]
    return np.concatenate(
        [np.maximum(sizes, OVERLOOKED * lagged)[..., None] / inputs, lagged[..., None] / outputs], axis=2
    )


def _prior_root(responses: Complexes, omega: Floats, envelope: Floats) -> Floats:
    """L, such that weights of covariance LL' give a sum of `responses` as large as `envelope`."""
    density = np.sum(np.abs(responses) ** 2, axis=1)
    scaled = responses * (np.sqrt(density * np.gradient(omega) / np.pi) / envelope)[:, None]
    upper = np.linalg.qr(np.vstack([scaled.real, scaled.imag]), mode="r")
    return np.asarray(solve_triangular(upper, np.eye(len(upper))))


def _posterior(
    design: Floats,
    errors: Floats,
    noise: StateSpace,
    ages: Ints,
    prior: Floats,
    chances: Floats,
    drawn: Flags,
) -> ErrorPosterior:
    """A regression of the members' errors on the filtered inputs, both whitened by the `noise`.

    A member that was fitted shows nothing of what the log leaves open, so its Δ has the whole `prior`. One
    that is `drawn` lacks only the errors of structure. Its Δ has each of the `SCALES`, as likely as its
    evidence.
    """
    series = np.hstack([design @ prior, errors])
    known = ~np.isnan(errors.sum(axis=1))
    predicted, variances = noise.filter(noise.prior(series.shape[1]), series, known, ages, restart=True)
    regressors, targets = np.hsplit(
        ((series - predicted) / (CAUTION * np.sqrt(variances))[:, None])[known], [len(prior)]
    )
    triangle = np.linalg.qr(regressors, mode="r")
    moments = targets.T @ regressors
    identity = np.eye(len(prior))
    means, roots, evidence, gains = [], [], [], []
    for scale in SCALES:
        sizes = np.r_[np.full(len(prior) - 1, scale), 1.0]  # the last weight is the offset
        upper = np.linalg.qr(np.vstack([triangle * sizes, identity]), mode="r")
        inverse = solve_triangular(upper, identity, trans="T") * sizes
        explained = moments @ inverse.T
        roots.append(inverse @ prior.T)
        means.append(explained @ roots[-1])
        gains.append(np.sum(explained**2, axis=1))
        evidence.append(gains[-1] / 2 - np.log(np.abs(np.diag(upper))).sum())
    whole = np.where(drawn, UNFORESEEN, 1.0)[:, None]
    odds = (1 - whole) * softmax(np.transpose(evidence), axis=1) + whole * (SCALES == 1)
    misfits = np.sum(targets**2, axis=0) - np.outer([0, 1], np.max(gains, axis=0))
    usual = np.quantile(misfits[1], 0.5, weights=chances, method="inverted_cdf")
    return ErrorPosterior(np.array(means), np.array(roots), odds, misfits / max(usual, 1))
