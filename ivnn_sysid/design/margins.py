"""A controller's margins on each plausible plant."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..data.arrays import Complexes, Floats, Ints
from ..systems.linear import Linear
from .controller import loop_of
from .crossings import Curves
from .plausible import Plants
from .ranges import Range, range_of

if TYPE_CHECKING:
    import pandas as pd

BALANCING_SWEEPS = 4
MARGINAL = 1e-10  # a pole so near the unit circle counts as unstable
LEAST_FACTOR = 1e-6  # a smaller one counts as 0: there, rounding in an integrator's pole decides
AT_THE_EDGE = 1e-4  # for a critical factor so near 1, the poles say on which side it lies
LOWEST_FREQUENCY = 1e-8  # in radians a sample; it stands for 0, where an integrator has no response
SHARPEST_POLES = 6
ZOOM = np.linspace(0, 1, 17)  # between the neighbours of a peak


@dataclass(frozen=True, eq=False, repr=False)
class Margins:
    """How far a loop is from instability. ``print`` it, or read each `Range`.

    The loop is broken at the plant's inputs. With several, the gain and phase margins are those of the
    weakest loop while the others stay closed, and the disk margin is for all of them at once. So are
    the gain margins of a loop that is unstable.

    Attributes
    ----------
    stable : float
        The probability that the loop is stable.
    gain : Range
        The factor by which the gain may rise. Where the loop is unstable it is the factor below 1 that makes
        it stable, or 0 if none does.
    least_gain : Range
        The factor to which it may fall. That is 0 unless the loop needs its gain, as an unstable plant does.
        It is above 1 where only more gain makes the loop stable, and infinite where no gain does.
    phase : Range
        In degrees; 0 where the loop is unstable.
    disk : Range
        The balanced disk margin, as from `control.disk_margins`; 0 where the loop is unstable.
    wrong_sign : float
        The probability that the loop is unstable for the controller's sign: it is stable with the opposite
        sign, or only the opposite sign has a gain at which it is.
    samples : pandas.DataFrame
        The same for each plausible plant.
    """

    stable: float
    gain: Range
    least_gain: Range
    phase: Range
    disk: Range
    wrong_sign: float
    samples: "pd.DataFrame"
    coverage: float

    def __repr__(self) -> str:
        lines = [
            f"Stable on {round(self.stable * len(self.samples))} of {len(self.samples)} plausible plants. "
            f"Medians, with {100 * self.coverage:g}% ranges:",
            f"gain margin    {self.gain}",
            f"least gain     {self.least_gain}" if self.least_gain.center > 1e-3 else "",
            f"phase margin   {self.phase} degrees",
            f"disk margin    {self.disk}",
            self._advice,
        ]
        return "\n  ".join(filter(None, lines))

    @property
    def _advice(self) -> str:
        if self.wrong_sign > 0.5:
            return "The controller seems to have the wrong sign. It must map r − y to the inputs."
        if np.isinf(self.least_gain.center):
            return "No gain makes this loop stable. Check the sign of each channel, and the integral action."
        return ""


@dataclass(frozen=True)
class _Loops:
    """One controller on many plants, with the loop's responses on a grid (plants, frequencies)."""

    plants: Plants
    controller: Linear
    omega: Floats
    plant_responses: Complexes
    controller_responses: Complexes

    @classmethod
    def of(cls, plants: Plants, controller: Linear, shared: Floats, own: Floats) -> "_Loops":
        """At the `shared` frequencies, and at each plant's `own`."""
        omega = np.hstack([np.tile(shared, (len(plants), 1)), own])
        rising = np.arange(len(plants))[:, None], np.argsort(omega, axis=1)
        pairs = zip(*(_responses(plants, controller, part) for part in (shared, own)), strict=True)
        return cls(plants, controller, omega[rising], *(np.hstack(pair)[rising] for pair in pairs))

    def curves(self, kept: Ints, function: Callable[[Complexes, Complexes], Complexes]) -> Curves:
        """A `function` of the responses of the plants `kept` and of the controller."""

        def evaluate(plants: Ints, omega: Floats) -> Complexes:
            return function(*_responses(self.plants[kept[plants]], self.controller, omega))

        values = function(self.plant_responses[kept], self.controller_responses[kept])
        return Curves(self.omega[kept], values, evaluate)


def _responses(plants: Plants, controller: Linear, omega: Floats) -> tuple[Complexes, Complexes]:
    """G and K, each (plants, frequencies, outputs, inputs)."""
    G, K = plants.frequency_responses(omega), controller.frequency_response(omega.ravel())
    K = K.reshape(*omega.shape, *controller.D.shape)
    return G, np.broadcast_to(K, G.shape[:2] + controller.D.shape)


def margins_of(plants: Plants, controller: Linear, omega: Floats, coverage: float) -> Margins:
    """The poles decide stability. The margins come from the response on `omega`, refined for each plant."""
    import pandas as pd

    n, systems = len(plants), [plants.state_space(b) for b in range(len(plants))]
    poles = [loop_of(system, controller).poles for system in systems]
    counts = np.array([_count_unstable(own) for own in poles])
    stable, unstable = np.flatnonzero(counts == 0), np.flatnonzero(counts)
    shared = np.union1d(omega, np.geomspace(LOWEST_FREQUENCY, omega[0], 30, endpoint=False))
    loops = _Loops.of(plants, controller, shared, np.array([_peak_frequencies(own) for own in poles]))

    gain, least, phase, disk = np.zeros((4, n))
    wrong_sign = np.zeros(n, dtype=bool)
    if len(stable):
        single = loops.curves(stable, _single_loops)
        least[stable], gain[stable] = _gain_margins(single)
        phase[stable] = _phase_margins(single)
        disk[stable] = 1 / _peaks(loops.curves(stable, _disk_sizes))
    if len(unstable):
        owners, factors, changes = loops.curves(unstable, _characteristic_loci).critical_gains()
        opposite = Linear.of(controller.A, controller.B, -controller.C, -controller.D)
        for place, b in enumerate(unstable):
            own, leaving = factors[owners == place], changes[owners == place]
            least[b], gain[b] = _nearest_stable_gains(own, leaving, counts[b])
            count = _count_unstable(loop_of(systems[b], opposite).poles)
            other_sign_helps = np.isfinite(_nearest_stable_gains(-own, leaving, count)[0])
            wrong_sign[b] = count == 0 or (np.isinf(least[b]) and other_sign_helps)

    columns = {"gain": gain, "least_gain": least, "phase": phase, "disk": disk}
    return Margins(
        stable=len(stable) / n,
        **{name: range_of(values, coverage) for name, values in columns.items()},
        wrong_sign=float(wrong_sign.mean()),
        samples=pd.DataFrame({"stable": counts == 0, **columns, "wrong_sign": wrong_sign}),
        coverage=coverage,
    )


def _count_unstable(poles: Complexes) -> int:
    return int(np.count_nonzero(np.abs(poles) >= 1 - MARGINAL))


def _peak_frequencies(poles: Complexes) -> Floats:
    """The angles of the closed loop's least damped poles, where its peaks may be finer than any grid."""
    ringing = poles[(np.angle(poles) > LOWEST_FREQUENCY) & (np.angle(poles) < np.pi - LOWEST_FREQUENCY)]
    damping = np.abs(1 - np.abs(ringing)) / np.angle(ringing)
    angles = np.angle(ringing[np.argsort(damping)])
    return np.r_[angles, np.ones(SHARPEST_POLES)][:SHARPEST_POLES]


def _sensitivities(G: Complexes, K: Complexes) -> Complexes:
    """S = (I + K G)⁻¹, at the plant's inputs."""
    loops = K @ G
    if loops.shape[-1] == 1:
        return 1 / (1 + loops)
    return np.asarray(np.linalg.inv(np.eye(loops.shape[-1]) + loops))


def _single_loops(G: Complexes, K: Complexes) -> Complexes:
    """The loop at each input while the others stay closed: T_ii / S_ii, with T = S K G."""
    S = _sensitivities(G, K)
    return np.asarray(np.einsum("...ij,...ji->...i", S, K @ G) / np.einsum("...ii->...i", S))


def _characteristic_loci(G: Complexes, K: Complexes) -> Complexes:
    """The loop's eigenvalues, which one factor on all inputs scales. Sorted so, each crosses the real axis
    continuously."""
    loops = K @ G if G.shape[-1] <= G.shape[-2] else G @ K  # the larger only adds zeros
    loci = loops[..., 0] if loops.shape[-1] == 1 else np.linalg.eigvals(loops).astype(complex)
    return np.take_along_axis(loci, np.argsort(loci.imag, axis=-1), axis=-1)


def _disk_sizes(G: Complexes, K: Complexes) -> Complexes:
    """μ(S − I/2), whose peak is 1 over the balanced disk margin."""
    S = _sensitivities(G, K)
    return _structured_size(S - np.eye(S.shape[-1]) / 2)[..., None].astype(complex)


def _gain_margins(loops: Curves) -> tuple[Floats, Floats]:
    """For stable loops, the nearest critical factors below and above 1."""
    plants, factors, changes = loops.critical_gains()
    above = np.where(np.abs(factors - 1) < AT_THE_EDGE, changes > 0, factors > 1)
    below = ~above & (factors > LEAST_FACTOR)
    least, most = np.zeros(len(loops.omega)), np.full(len(loops.omega), np.inf)
    np.maximum.at(least, plants[below], np.minimum(factors[below], 1))
    np.minimum.at(most, plants[above], np.maximum(factors[above], 1))
    return least, most


def _phase_margins(loops: Curves) -> Floats:
    """The least angle in degrees between −1 and a point where |L| = 1."""
    plants, crossovers, _ = loops.roots(lambda values: np.log(np.abs(values) + 1e-300))
    margins = np.full(len(loops.omega), np.inf)
    np.minimum.at(margins, plants, np.abs(np.angle(-crossovers, deg=True)))
    return margins


def _peaks(sizes: Curves) -> Floats:
    """Each plant's largest value, from a finer grid round the largest on its own."""
    plants, last = np.arange(len(sizes.omega)), sizes.omega.shape[1] - 1
    best = sizes.values.real[..., 0].argmax(axis=1)
    low, high = (sizes.omega[plants, np.clip(best + side, 0, last), None] for side in (-1, 1))
    finer = sizes.evaluate(plants, low + (high - low) * ZOOM)
    return np.asarray(np.hstack([sizes.values, finer]).real.max(axis=(1, 2)))


def _nearest_stable_gains(factors: Floats, changes: Ints, count: int) -> tuple[float, float]:
    """`least_gain` and `gain` for `count` unstable poles, which `changes` at the critical `factors`.

    They are the ends of the highest stable range below 1; or else the start of the lowest above 1, and 0.
    """
    order = np.argsort(factors)
    order = order[factors[order] > LEAST_FACTOR]
    factors, changes = factors[order], changes[order]
    below = np.count_nonzero(np.where(np.abs(factors - 1) < AT_THE_EDGE, changes > 0, factors < 1))
    # Range k lies between edges k and k + 1, and range `below` holds the factor 1.
    edges, added = np.r_[0, factors, np.inf], np.r_[0, np.cumsum(changes)]
    stable = np.flatnonzero(count + added - added[below] == 0)
    if np.any(stable < below):
        highest = stable[stable < below][-1]
        return edges[highest], min(edges[highest + 1], 1)
    return (max(edges[stable[0]], 1) if len(stable) else np.inf), 0.0


def _structured_size(matrices: Complexes) -> Floats:
    """An upper bound on μ for a complex gain in each loop: the norm after Osborne's balancing.

    `control.disk_margins` needs slycot for that, and takes one frequency at a time.
    """
    count = matrices.shape[-1]
    if count == 1:
        return np.abs(matrices[..., 0, 0])
    matrices, off_diagonal = matrices.copy(), 1 - np.eye(count)
    for k in list(range(count)) * BALANCING_SWEEPS:
        row, column = (
            np.linalg.norm(line * off_diagonal[k], axis=-1) + 1e-30
            for line in (matrices[..., k, :], matrices[..., k])
        )
        scale = np.sqrt(column / row)[..., None]
        matrices[..., k, :] *= scale
        matrices[..., k] /= scale
    return np.asarray(np.linalg.norm(matrices, 2, axis=(-2, -1)))
