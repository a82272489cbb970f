"""The ensemble's members at one operating point, each with its linearisation."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..data.arrays import Complexes, Floats, Ints
from ..data.experiments import Experiments
from ..data.single_frequency import require_several_frequencies
from ..systems.ensemble import Ensemble, KeptModel, PosteriorEnsemble, RefittedModel
from ..systems.linear import Linear, linearised, state_sizes
from ..systems.protocol import System
from ..systems.stability import come_to_rest
from ..uncertainty.corrected_system import predicting_ensemble
from ..uncertainty.forecaster import Forecaster
from .observer import observer_gain

PLACES = 16  # in the data, at which the states' sizes are taken
UNSEEN_GROWTH = 3.0  # e-folds over the longest experiment, up to which a member passes for an integrator
FREQUENCIES = 240
MOST_CHANNELS = 20
LONGEST_MEMORY = 4000  # samples
MOST_ENTRIES = 5e7  # in the draws' matrices A together
FEWEST_DRAWS = 12
MAJORITY = 0.6  # the probability of a corrected model that came fitted, against its copies


@dataclass(frozen=True)
class Member:
    """A system at `state`, with its linearisation.

    What is added to its outputs also moves its states, by the gain `observer`. That is zero unless the system
    is unstable, where no error can be added to the output alone.
    """

    system: System
    state: Floats
    linear: Linear
    observer: Floats
    drawn: bool = False  # from a posterior, whose scatter already shows what the log leaves open


@dataclass(frozen=True)
class Members:
    """The members at the inputs `u0`, where the output is `y0`.

    `probabilities` is (members, outputs). `given` is the linearisation of a model that the user gave.
    """

    members: tuple[Member, ...]
    probabilities: Floats
    u0: Floats
    y0: Floats
    given: Linear | None

    @classmethod
    def at(cls, forecaster: Forecaster, data: Experiments, u0: Floats, y0: Floats | None) -> "Members":
        """With no `y0`, at the steady state. Members that are no plausible plant there are left out."""
        probabilities = _probabilities(forecaster)
        ensemble = predicting_ensemble(forecaster)
        forecaster = replace(forecaster, ensemble=ensemble, correction=None)
        _require_designable(ensemble, data)
        states, y0 = _states_at(forecaster, u0, y0)
        systems = _linearised_systems(forecaster, ensemble.systems, data, states, u0)

        largest_pole = _largest_plausible_pole(forecaster, data)
        kept = {
            k: member
            for k, member in enumerate(systems[-len(probabilities) :])
            if member is not None and probabilities[k].any() and member.linear.radius < largest_pole
        }
        members = list(kept.values())
        probabilities = probabilities[list(kept)]
        if isinstance(ensemble, PosteriorEnsemble):
            drawn = _drawn_members(forecaster, ensemble.draws, data, u0, y0)
            members += drawn
            each = ensemble.share / max(len(drawn), 1)
            probabilities = np.vstack([probabilities, np.tile(each, (len(drawn), 1))])
        if probabilities.sum(axis=0).min() < 0.5:
            raise ValueError(
                "The model is unstable or undefined at this operating point, though not in the data. "
                "Choose a point that the log visited."
            )
        nominal = systems[0] if isinstance(ensemble, RefittedModel) else None
        given = None if nominal is None else nominal.linear
        return cls(tuple(members), probabilities / probabilities.sum(axis=0), u0, y0, given)

    @cached_property
    def omega(self) -> Floats:
        return frequency_grid([member.linear for member in self.members])

    @cached_property
    def responses(self) -> Complexes:
        """(members, frequencies, outputs, inputs), at `omega`."""
        return np.array([member.linear.frequency_response(self.omega) for member in self.members])

    @cached_property
    def typical(self) -> Ints:
        """For each output, the medoid: the member whose frequency response is nearest to all the others.

        The distance is the mean over some 50 frequencies, relative to the members' mean magnitude at each.
        """
        responses = self.responses[:, :: 1 + len(self.omega) // 50]
        sizes = np.sum(self.probabilities[:, None] * np.linalg.norm(responses, axis=-1), axis=0) + 1e-300
        distances = []
        for own in responses:
            to_each = np.mean(np.linalg.norm(responses - own, axis=-1) / sizes, axis=1)
            distances.append(np.sum(self.probabilities * to_each, axis=0))
        return np.asarray(np.argmin(np.where(self.probabilities > 0, distances, np.inf), axis=0))


def _require_designable(ensemble: Ensemble, data: Experiments) -> None:
    if max(data.moving_inputs.sum(), ensemble.n_outputs) > MOST_CHANNELS:
        raise ValueError(f"A design is limited to {MOST_CHANNELS} inputs and as many outputs. Fit fewer.")
    if ensemble.memory > LONGEST_MEMORY:
        raise ValueError(
            f"A dead time of {ensemble.memory:,} samples is past the limit of {LONGEST_MEMORY:,}. "
            "For a design, fit at a longer sample time."
        )
    if not isinstance(ensemble, KeptModel):
        require_several_frequencies(data)


def _largest_plausible_pole(forecaster: Forecaster, data: Experiments) -> float:
    """The spectral radius past which a member is left out. An unstable one may grow three times too fast."""
    if forecaster.stability.settles and not isinstance(forecaster.ensemble, RefittedModel):
        # A mode slower than the whole log takes a member's steady state anywhere, on no evidence.
        rate = -1 / max(len(data), 3 * forecaster.time)
    else:
        rate = UNSEEN_GROWTH / data.lengths.max()
    return float(np.exp(3 * forecaster.stability.growth + rate))


def _probabilities(forecaster: Forecaster) -> Floats:
    """Those (systems, outputs) of the ensemble's last systems: the members, and perhaps the user's model.

    The copies of a model that came fitted may have learnt what its correction adds, and then have it twice.
    So there the corrected model itself has a majority, against which `ModelError` refutes such copies.
    """
    ensemble = forecaster.ensemble
    certain = np.ones((1, ensemble.n_outputs))
    if not ensemble.members:
        return certain
    if isinstance(ensemble, KeptModel) and forecaster.correction is not None:
        return np.vstack([MAJORITY * certain, (1 - MAJORITY) * ensemble.probabilities])
    if not isinstance(ensemble, PosteriorEnsemble):
        return ensemble.probabilities
    others = ensemble.probabilities.copy()
    others[: ensemble.folds] = 0  # All the draws take the place of these typical ones.
    return np.asarray((1 - ensemble.share) * others / (others.sum(axis=0) + 1e-300))


def _drawn_members(
    forecaster: Forecaster, draws: tuple[System, ...], data: Experiments, u0: Floats, y0: Floats
) -> list[Member]:
    """All the posterior's draws, whether they settle or not: the log has left each of them open."""
    # A linearisation is dense, so its size grows with the square of the dead time.
    entries = max(draw.n_states for draw in draws) ** 2
    draws = draws[: max(int(MOST_ENTRIES // entries), FEWEST_DRAWS)]
    _, (states,) = Ensemble.side_by_side(draws, data).start(u0[None, None], y0[None, None])
    members = _linearised_systems(forecaster, draws, data, states, u0, drawn=True)
    return [member for member in members if member is not None]


def _states_at(forecaster: Forecaster, u0: Floats, y0: Floats | None) -> tuple[Floats, Floats]:
    """The ensemble's states at rest, or after a constant `y0`; and its output there."""
    ensemble = forecaster.ensemble
    if y0 is not None:
        rows = 1 if forecaster.stability.unstable else ensemble.memory + 1
        _, states = ensemble.start(np.tile(u0, (1, rows, 1)), np.tile(y0, (1, rows, 1)))
        return states[0], y0
    if forecaster.stability.settles:
        states, found = come_to_rest(ensemble, u0[None], forecaster.time)
        if found[0]:
            outputs, _ = ensemble.run(states, u0[None, None].copy())
            center = ensemble.center(outputs)[0, 0]
            if forecaster.free_run == "middle":
                center = center + np.array([process.mean for process in forecaster.processes])
            return states[0], center
    raise ValueError(
        "The model has no steady state at these inputs: it integrates, is unstable, oscillates or has "
        "several. Give the outputs of the operating point as y0."
    )


def _linearised_systems(
    forecaster: Forecaster, systems: tuple[System, ...], data: Experiments, states: Floats, u0: Floats,
    drawn: bool = False,
) -> list[Member | None]:  # fmt: skip
    """Each of the `systems`, at its part of `states`; None where it is undefined."""
    ensemble = Ensemble.side_by_side(systems, data)
    members = list[Member | None]()
    rows = data.warmups(1, PLACES)
    _, visited = ensemble.start(data.U[rows], data.Y[rows])
    ranges = np.where(data.moving_inputs, np.ptp(data.U, axis=0), 0.0)
    first = 0
    for system in ensemble.systems:
        own = slice(first, first + system.n_states)
        first = own.stop
        own_sizes = state_sizes(visited[:, own])
        linear = linearised(system, states[own], u0, own_sizes, ranges)
        if not all(np.isfinite(matrix).all() for matrix in (linear.A, linear.B, linear.C, linear.D)):
            members.append(None)
            continue
        observer = np.zeros(linear.C.T.shape)
        explodes = drawn and linear.radius > np.exp(UNSEEN_GROWTH / data.lengths.max())
        if (forecaster.stability.unstable or explodes) and linear.n_states:
            observer = observer_gain(linear, ranges[ranges > 0], own_sizes, ensemble.extent)
        members.append(Member(system, states[own], linear, observer, drawn))
    return members


def frequency_grid(systems: list[Linear], degree: int = 0) -> Floats:
    """Radians a sample, up to π: from well below the slowest pole, and fine enough for peaks and delays.

    It also resolves a delay of `degree` samples, as a product of the systems may have.
    """
    poles = np.concatenate([system.poles for system in systems])
    slowest = np.abs(1 - poles).clip(1e-4).min(initial=1.0)
    logarithmic = np.geomspace(slowest / 30, np.pi, FREQUENCIES)[:-1]

    # A delay's phase is linear in the frequency, so it needs even steps where the logarithmic ones are long.
    degree = max(degree, *(system.compact.degree for system in systems))
    even = np.linspace(0, np.pi, 60 + 4 * degree)[1:]
    even = even[even > 20 * even[0]]
    return np.unique(np.r_[logarithmic, even, _round_resonances(poles)])


def _round_resonances(poles: Complexes) -> Floats:
    """Frequencies below π that resolve the peaks of the poles with under about 5% of damping."""
    sharp = poles[(poles.imag > 0) & (np.abs(1 - np.abs(poles)) < 0.05 * np.angle(poles))]
    angles = np.angle(sharp)[:, None]
    distances = np.abs(1 - np.abs(sharp))[:, None]  # from the unit circle
    # Within 6% of each peak. The logarithms are rounded, so that neighbouring peaks share their points.
    logs = np.unique(np.round(np.log(angles * np.linspace(0.94, 1.06, 25)) * 300)) / 300
    # A pole at the distance d turns the phase through nearly π within some d of its angle. Under 0.5% of
    # damping, that is finer than those points, and it gets its own in even steps of the phase.
    turns = np.tan(np.linspace(-1.4, 1.4, 9))
    very_sharp = (distances < 0.005 * angles)[:, 0]
    fine = (angles + (distances + 1e-7) * (turns + 0.01))[very_sharp].ravel()
    return np.asarray(np.r_[np.exp(logs[logs < np.log(np.pi)]), fine[fine < np.pi]])
