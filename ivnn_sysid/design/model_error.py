"""The error Δ that each member may still have: a linear filter of the inputs, with its posterior.

    measured output = a member's run + Δ(inputs) + the error process

A priori Δ is as large as the plant's own response at every frequency. A Bayesian regression on the member's
errors then narrows it at the frequencies that the log excited, and leaves it open at the others.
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

NOISE_INFLATION = 1.4  # times the errors' deviation: the error process is itself an estimate
REFUTED = 1.5  # times the median misfit, past which a member is refuted
UNCORRECTED = 0.25  # the share of the draws that leave out Δ's mean, for a member that fits without it
SPACING = 3.0  # the ratio between the time constants of the filters
PURE_DELAYS = 2  # with one, a log that fixes Δ at low frequencies would fix it at high ones too
SLOWEST = 1.5  # the longest time constant of the filters, in response times
SCALES = np.array([0.03, 0.1, 0.3, 1.0])  # of Δ's prior, for a member that is drawn from a posterior
FULL_PRIOR = 0.4  # the chance that such a member fits the log, yet is quite wrong where that has no data
RESPONSE_QUANTILE = 0.95  # of the members' responses, which Δ may match
MOST_MODES = 26
MOST_ROWS, STRETCHES = 40_000, 4
OVERLOOKED = 0.1  # of an output's deviation: what an input may do to it that no member has found


@dataclass(frozen=True)
class ErrorPosterior:
    """The posterior of Δ's weights for one output: a mixture of one normal for each of the `SCALES`.

    The normals have the `means` (scales, members, weights), the covariances root' root of the `roots`, and
    the `scale_probabilities` (members, scales). The misfits are each member's sum of squares without and with
    Δ's mean, over the median one with it.
    """

    means: Floats
    roots: Floats
    scale_probabilities: Floats
    misfit_before: Floats
    misfit_after: Floats

    def draw(self, members: Ints, rng: np.random.Generator) -> Floats:
        """Weights for each of the `members`.

        A member that fits without Δ's mean goes without it in some draws. That is a heuristic: such a mean
        rests on the few rows at which the inputs moved, and on errors being no larger there than elsewhere.
        """
        n = len(members)
        corrected = (self.misfit_before[members] > REFUTED) | (rng.random(n) > UNCORRECTED)
        cumulative = np.cumsum(self.scale_probabilities[members], axis=1)
        scales = np.argmax(rng.random((n, 1)) < cumulative, axis=1)
        scatter = rng.standard_normal((n, 1, self.roots.shape[1])) @ self.roots[scales]
        means = np.where(corrected[:, None], self.means[scales, members], 0.0)
        return np.asarray(means + scatter[:, 0])


@dataclass(frozen=True)
class ModelError:
    """Δ is a weighted sum of the outputs of `filters`, plus a constant, which is the last weight.

    The filters see the deviations of the inputs, and then those of the outputs, through which an unstable
    pole can move. `probabilities` (members, outputs) are zero for the members that the data refute.
    """

    filters: Linear
    posteriors: tuple[ErrorPosterior, ...]
    probabilities: Floats
    processes: tuple[ErrorProcess, ...]

    @classmethod
    def of(cls, members: Members, forecaster: Forecaster, whole: Experiments) -> "ModelError":
        """From the training data `whole`, of which about `MOST_ROWS` are used."""
        ensemble = forecaster.ensemble
        data = ensemble.with_earlier_inputs(whole).thinned(np.ones(len(whole), bool), MOST_ROWS, STRETCHES)
        at_rest = isinstance(ensemble, PosteriorEnsemble) and ensemble.at_rest and len(data) == len(whole)
        banks = _banks(members, forecaster, whole)
        filters = _side_by_side(banks)
        design = _design(filters, members, data, whole.moving_inputs)

        errors = _errors(members.members, data, warmup=1 if at_rest else forecaster.warmup)
        diverged = (np.abs(errors) > RUNAWAY * ensemble.extent).any(axis=0)
        probabilities = np.where(diverged, 0.0, members.probabilities)
        if not probabilities.any(axis=0).all():
            raise ValueError("The model diverges on its own training data, so it shows no plausible plant.")

        drawn = np.array([member.drawn for member in members.members])
        posteriors, processes = [], []
        for o, prior in enumerate(_prior_roots(banks, members, forecaster, whole)):
            own = np.where(probabilities[:, o] > 0, errors[..., o], 0.0)
            process = forecaster.processes[o]
            if forecaster.stability.unstable:
                likeliest = np.argmax(probabilities[:, o])
                process = _observer_process(own[:, [likeliest]], data, ensemble.extent[o])
            noise = _started_at_rest(process.model) if at_rest else process.model
            posterior = _posterior(design, own, noise, data.age, prior, probabilities[:, o], drawn)
            probabilities[posterior.misfit_after > REFUTED, o] = 0
            posteriors.append(posterior)
            processes.append(process)
        return cls(filters, tuple(posteriors), probabilities / probabilities.sum(axis=0), tuple(processes))


def _observer_process(errors: Floats, data: Experiments, extent: float) -> ErrorProcess:
    """The process of an observer's `errors` (rows, 1). Unlike those of an unstable free run, they settle."""
    series = Series(errors, column=np.zeros(len(data), np.int64), ages=data.age)
    return fit_error_process(series, Transient.none(), extent, time=1.0)


def _started_at_rest(noise: StateSpace) -> StateSpace:
    """For a plant at rest, whose start errs only by the first sample's white noise.

    A vaguer start could pass for a wrong gain.
    """
    share = min(noise.R / float(noise.C @ noise.initial @ noise.C + 1e-300), 1.0)
    return replace(noise, initial=noise.initial * share, early=np.zeros(0))


def _banks(members: Members, forecaster: Forecaster, data: Experiments) -> list[Linear]:
    """A bank of orthonormal filters for each input, and then for each output.

    An input's has pure delays, lags up to beyond the plant's, and the plant's resonances twice: moving a pole
    a little adds a term with a double pole. An output's has the mirror images of any unstable poles.
    """
    time = forecaster.time
    if not forecaster.stability.settles:
        # Such a plant's level wanders with the load, so the log cannot bound a slower Δ. That would only
        # reverse the sign of the integrator, which the log does show.
        time = min(time, 1 + data.lengths.max() / 12)
    slowest = SLOWEST * time
    lags = np.exp(-1 / np.geomspace(1, slowest, 1 + round(np.log(slowest) / np.log(SPACING))))

    inputs = np.arange(data.moving_inputs.sum())
    typical = [
        members.members[k].linear.between(np.array([o]), inputs) for o, k in enumerate(members.typical)
    ]
    modes = np.unique(np.concatenate([system.poles for system in typical]).round(9))
    modes = modes[modes.imag >= 0]
    resonant = (modes.imag > 0) & (1 - np.abs(modes) < np.minimum(np.angle(modes), 1) / 2)
    poles = np.r_[np.zeros(PURE_DELAYS), lags, np.tile(_fading(modes[resonant], len(data)), 2)]
    first_lags = _first_lags(typical, members.omega, forecaster.ensemble.memory + 2, data)
    input_banks = [orthonormal_filters(poles, int(lag)) for lag in first_lags]

    unstable = modes[np.abs(modes) > 1] if forecaster.stability.unstable else modes[:0]
    output_bank = orthonormal_filters(_fading(unstable, len(data)), first_lag=1)
    return input_banks + [output_bank] * len(typical)


def _side_by_side(banks: list[Linear]) -> Linear:
    return Linear.of(
        block_diag(*(bank.A for bank in banks)),
        block_diag(*(bank.B for bank in banks)),
        block_diag(*(bank.C for bank in banks)),
        block_diag(*(bank.D for bank in banks)),
    )


def _first_lags(systems: list[Linear], omega: Floats, length: int, data: Experiments) -> Ints:
    """For each input, the first lag at which it moves the output of one of the `systems`.

    A faint input's dead time is a guess, so it gets that of a stronger one. If the two always moved together,
    Δ can then pass the gain from one to the other.
    """
    moved = np.hstack([system.step_response(length) != 0 for system in systems]).any(axis=1)
    first_lags = np.where(moved.any(axis=0), moved.argmax(axis=0), 1)
    effects = np.array([np.abs(system.frequency_response(omega)).max(axis=(0, 1)) for system in systems])
    effects *= data.U[:, data.moving_inputs].std(axis=0)
    strong = (effects >= OVERLOOKED * effects.max(axis=1, keepdims=True, initial=0)).any(axis=0)
    return np.where(strong, first_lags, first_lags[strong].min(initial=length))


def _fading(poles: Complexes, rows: int) -> Complexes:
    """The slowest of the poles, mirrored or damped so that they fade within so many `rows`."""
    poles = np.where(np.abs(poles) > 1, 1 / poles.conj(), poles)
    poles = poles / np.maximum(np.abs(poles) / np.exp(-1 / rows), 1)
    return np.asarray(poles[np.argsort(-np.abs(poles))][:MOST_MODES])


def _design(filters: Linear, members: Members, data: Experiments, moving: Flags) -> Floats:
    """The regressors of Δ: the filtered deviations from the operating point, and a last column of ones."""
    deviations = np.hstack([(data.U - members.u0)[:, moving], fill_gaps(data.Y, members.y0) - members.y0])
    filtered = np.vstack([_filtered(filters, deviations[span]) for span in data.spans])
    return np.column_stack([filtered, np.ones(len(data))])


def _filtered(filters: Linear, U: Floats) -> Floats:
    """From the steady state of the first row."""
    state = np.linalg.solve(np.eye(filters.n_states) - filters.A, filters.B @ U[0])
    outputs, _ = filters.run(state[None], np.ascontiguousarray(U[None]))
    return outputs[0]


def _errors(members: tuple[Member, ...], data: Experiments, warmup: int) -> Floats:
    """The errors (rows, members, outputs) of the members' runs through the data; inf after a divergence.

    A member that has an observer is corrected by it after each row.
    """
    ensemble = Ensemble.side_by_side(tuple(member.system for member in members), data)
    observers = np.vstack([member.observer for member in members])
    member_of_state = np.repeat(np.arange(len(members)), [len(member.observer) for member in members])
    given = max(ensemble.memory, 1) if ensemble.copies_start else warmup
    errors = np.full((len(data), len(members), ensemble.n_outputs), np.nan)
    for span in data.spans:
        U, Y = data.U[None, span], data.Y[None, span]
        own = errors[span]
        outputs, states = ensemble.start(U[:, :given].copy(), Y[:, :given].copy())
        own[:given] = (Y[:, :given, None] - outputs)[0]
        rows_at_once = 1 if observers.any() else len(own)
        for first in range(given, len(own), rows_at_once):
            rows = slice(first, first + rows_at_once)
            outputs, states = ensemble.run(states, U[:, rows].copy())
            own[rows] = (Y[:, rows, None] - np.where(np.isnan(outputs), np.inf, outputs))[0]
            innovations = np.where(np.isfinite(own[first]), own[first], 0.0)
            states += np.einsum("so,so->s", observers, innovations[member_of_state])
    return errors


def _prior_roots(
    banks: list[Linear], members: Members, forecaster: Forecaster, data: Experiments
) -> list[Floats]:
    """For each output, L such that LL' is the prior covariance of Δ's weights.

    The constant has the output's range as its standard deviation.
    """
    magnitudes = _prior_magnitudes(members, forecaster, data)
    responses = [bank.frequency_response(members.omega)[..., 0] for bank in banks]
    roots = []
    for o, extent in enumerate(forecaster.ensemble.extent):
        by_signal = [
            _prior_root(response, members.omega, magnitudes[:, o, signal])
            for signal, response in enumerate(responses)
            if response.size
        ]
        roots.append(block_diag(*by_signal, extent))
    return roots


def _prior_magnitudes(members: Members, forecaster: Forecaster, data: Experiments) -> Floats:
    """The magnitude (frequencies, outputs, signals) that Δ has a priori. A heuristic.

    In units of its standard deviation, each input may do what all the inputs do in the members' larger
    responses. A model that found no effect is no proof that there is none, so that is at least `OVERLOOKED`
    times a lag as large as the output. Each measured output may act through all of that lag.
    """
    omega = members.omega
    input_deviations = data.U[:, data.moving_inputs].std(axis=0)
    output_deviations = np.nanstd(data.Y, axis=0)
    effects = np.linalg.norm(members.responses * input_deviations, axis=-1) + 1e-9 * output_deviations
    weights = np.broadcast_to(members.probabilities[:, None], effects.shape)
    sizes = np.quantile(effects, RESPONSE_QUANTILE, axis=0, weights=weights, method="inverted_cdf")
    lag = output_deviations / np.abs(1 + 1j * forecaster.time * omega)[:, None]
    from_inputs = np.maximum(sizes, OVERLOOKED * lag)[..., None] / input_deviations
    from_outputs = lag[..., None] / output_deviations
    return np.concatenate([from_inputs, from_outputs], axis=2)


def _prior_root(responses: Complexes, omega: Floats, magnitude: Floats) -> Floats:
    """L, such that weights of covariance LL' give a sum of the `responses` φ of about this `magnitude` m:

        (LL')⁻¹ = (1/π) ∫ Re(φ* φ) ‖φ‖² / m² dω

    ‖φ‖² is the density of the filters at each frequency, which would otherwise add to the sum's variance.
    """
    density = np.sum(np.abs(responses) ** 2, axis=1)
    scaled = responses * (np.sqrt(density * np.gradient(omega) / np.pi) / magnitude)[:, None]
    upper = np.linalg.qr(np.vstack([scaled.real, scaled.imag]), mode="r")
    return np.asarray(solve_triangular(upper, np.eye(len(upper))))


def _whitened(design: Floats, errors: Floats, noise: StateSpace, ages: Ints) -> tuple[Floats, Floats]:
    """The standardised innovations of each column under the `noise`'s Kalman filter, in the measured rows."""
    series = np.hstack([design, errors])
    known = ~np.isnan(errors.sum(axis=1))
    predicted, variances = noise.filter(noise.prior(series.shape[1]), series, known, ages, restart=True)
    innovations = ((series - predicted) / (NOISE_INFLATION * np.sqrt(variances))[:, None])[known]
    return innovations[:, : design.shape[1]], innovations[:, design.shape[1] :]


def _posterior(
    design: Floats,
    errors: Floats,
    noise: StateSpace,
    ages: Ints,
    prior: Floats,
    probabilities: Floats,
    drawn: Flags,
) -> ErrorPosterior:
    """Bayesian linear regression of each member's `errors` on the `design`, both whitened by the `noise`.

    The weights are L S θ with θ ~ N(0, I), for the `prior`'s root L and a diagonal scale S. With X the
    whitened design times L, and e the whitened errors,

        R'R = I + S X'X S,    g = R'⁻¹ S X'e,    θ ~ N(R⁻¹ g, (R'R)⁻¹),    log evidence = ‖g‖² / 2 − log |R|

    A fitted member shows nothing of what the log leaves open, so its scale is 1. One that is `drawn` from a
    posterior lacks only the errors of structure. It has each of the `SCALES` in proportion to the evidence,
    except in the share `FULL_PRIOR`.
    """
    regressors, targets = _whitened(design @ prior, errors, noise, ages)
    triangle = np.linalg.qr(regressors, mode="r")
    moments = targets.T @ regressors
    identity = np.eye(len(prior))
    means, roots, explained, log_evidence = [], [], [], []
    for scale in SCALES:
        S = np.r_[np.full(len(prior) - 1, scale), 1.0]  # the constant keeps its whole prior
        R = np.linalg.qr(np.vstack([triangle * S, identity]), mode="r")
        inverse = solve_triangular(R, identity, trans="T") * S
        g = moments @ inverse.T
        root = inverse @ prior.T
        squares = np.sum(g**2, axis=1)
        roots.append(root)
        means.append(g @ root)
        explained.append(squares)
        log_evidence.append(squares / 2 - np.log(np.abs(np.diag(R))).sum())
    full = np.where(drawn, FULL_PRIOR, 1.0)[:, None]
    by_evidence = softmax(np.transpose(log_evidence), axis=1)
    before = np.sum(targets**2, axis=0)
    after = before - np.max(explained, axis=0)
    median = max(np.quantile(after, 0.5, weights=probabilities, method="inverted_cdf"), 1)
    return ErrorPosterior(
        means=np.array(means),
        roots=np.array(roots),
        scale_probabilities=(1 - full) * by_evidence + np.where(SCALES == 1, full, 0.0),
        misfit_before=before / median,
        misfit_after=after / median,
    )
