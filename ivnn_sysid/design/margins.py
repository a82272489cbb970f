"""A controller's margins on each plausible plant."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..data.arrays import Complexes, Floats, Ints
from ..systems.linear import Linear
from .crossings import Curves
from .members import frequency_grid
from .nyquist import PoleCount, count_unstable_poles
from .plausible import Plants
from .ranges import Range, range_of
from .sensitivity import largest_gain, sensitivity

if TYPE_CHECKING:
    import pandas as pd

BALANCING_SWEEPS = 4
LEAST_FACTOR = 1e-6  # a smaller one counts as 0: there, rounding in an integrator's pole decides
AT_THE_EDGE = 1e-4  # for a critical factor so near 1, the poles say on which side it lies
LOWEST_FREQUENCY = 1e-8  # in radians a sample; it stands for 0, where an integrator has no response
HIGHEST_PEAKS = 4  # on the grid, among which the true one is sought
ZOOM = np.linspace(0, 1, 17)  # between the neighbours of a peak


@dataclass(frozen=True, eq=False, repr=False)
class Margins:
    """How far a loop is from instability. ``print`` it, or read each `Range`.

    The loop is broken at the plant's inputs. With several, the gain, phase and delay margins are those of the
    weakest loop while the others stay closed, and the disk margin is for all of them at once. So are the
    gain margins of a loop that is unstable.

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
    sensitivity : Range
        The peak of |S| = |1 / (1 + L)|; infinite where the loop is unstable. With several loops it is the
        largest singular value of S at the controlled outputs, each in units of its logged range.
    delay : Range
        The dead time that may be added, in seconds, or in samples if the sample time is unknown.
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
    sensitivity: Range
    delay: Range
    wrong_sign: float
    samples: "pd.DataFrame"
    coverage: float
    time_unit: str

    def __repr__(self) -> str:
        lines = [
            f"Stable on {round(self.stable * len(self.samples))} of {len(self.samples)} plausible plants. "
            f"Medians, with {100 * self.coverage:g}% ranges:",
            f"gain margin    {self.gain}",
            f"least gain     {self.least_gain}" if self.least_gain.center > 1e-3 else "",
            f"phase margin   {self.phase} degrees",
            f"disk margin    {self.disk}",
            f"delay margin   {self.delay} {self.time_unit}",
            f"sensitivity    {self.sensitivity}",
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
    G = plants.frequency_responses(omega)
    K = controller.frequency_response(omega)
    return G, np.broadcast_to(K, G.shape[:2] + controller.D.shape)


def margins_of(
    groups: list[Plants], controller: Linear, coverage: float, scales: Floats, dt: float | None
) -> Margins:
    """On the plants of all the `groups`, whose outputs count in units of their `scales`."""
    import pandas as pd

    samples = pd.concat(
        [pd.DataFrame(_samples(plants, controller, scales)) for plants in groups], ignore_index=True
    )
    samples["delay"] *= dt or 1.0
    names = "gain", "least_gain", "phase", "disk", "sensitivity", "delay"
    return Margins(
        stable=float(samples["stable"].mean()),
        **{name: range_of(samples[name].to_numpy(), coverage) for name in names},
        wrong_sign=float(samples["wrong_sign"].mean()),
        samples=samples,
        coverage=coverage,
        time_unit="s" if dt else "samples",
    )


def _samples(plants: Plants, controller: Linear, scales: Floats) -> dict[str, Any]:
    """The count of unstable poles decides stability. The margins come from the response on its grid."""
    n = len(plants)
    omega = loop_grid(plants, controller)
    poles = count_unstable_poles(plants, controller.compact, omega)
    counts = poles.unstable
    stable, unstable = np.flatnonzero(counts == 0), np.flatnonzero(counts)
    shared = np.union1d(omega, np.geomspace(LOWEST_FREQUENCY, omega[0], 30, endpoint=False))
    loops = _Loops.of(plants, controller, shared, _own_frequencies(poles))

    gain, least, phase, disk, delay = np.zeros((5, n))
    peak = np.full(n, np.inf)
    wrong_sign = np.zeros(n, dtype=bool)
    if len(stable):
        single = loops.curves(stable, _single_loops)
        least[stable], gain[stable] = _gain_margins(single)
        phase[stable], delay[stable] = _phase_and_delay_margins(single)
        disk[stable] = 1 / _peaks(loops.curves(stable, _disk_sizes))
        used = np.vstack([controller.B, controller.D]).any(axis=0)
        read = np.flatnonzero(used | ~used.any())
        peak[stable] = _peaks(loops.curves(stable, partial(_output_sensitivities, read, scales[read])))
    if len(unstable):
        owners, factors, changes = loops.curves(unstable, _characteristic_loci).critical_gains()
        opposite = Linear.of(controller.A, controller.B, -controller.C, -controller.D)
        opposite_counts = count_unstable_poles(plants[unstable], opposite.compact, omega).unstable
        for place, (b, count) in enumerate(zip(unstable, opposite_counts, strict=True)):
            own, leaving = factors[owners == place], changes[owners == place]
            least[b], gain[b] = _nearest_stable_gains(own, leaving, counts[b])
            other_sign_helps = np.isfinite(_nearest_stable_gains(-own, leaving, count)[0])
            wrong_sign[b] = count == 0 or (np.isinf(least[b]) and other_sign_helps)

    return {
        "stable": counts == 0, "gain": gain, "least_gain": least, "phase": phase, "disk": disk,
        "sensitivity": peak, "delay": delay, "wrong_sign": wrong_sign,
    }  # fmt: skip


def loop_grid(plants: Plants, controller: Linear) -> Floats:
    """Frequencies that resolve det(I + K G), in which the dead times of all the loops add up."""
    systems = [plants.filters, *(member.linear for member in plants.members)]
    loops = plants.chosen.shape[1] if plants.observed else min(controller.D.shape)
    degree = controller.compact.degree + max(system.compact.degree for system in systems)
    return frequency_grid([controller, *systems], loops * degree)


def _own_frequencies(poles: PoleCount) -> Floats:
    """(plants, frequencies) near each closed loop's least damped poles, where its peaks may be finer than any
    grid. The plants that have fewer are filled up with arbitrary ones."""
    kept = np.flatnonzero(poles.omega > LOWEST_FREQUENCY)
    kept = kept[np.argsort(poles.owners[kept], kind="stable")]
    owners = poles.owners[kept]
    places = np.arange(len(kept)) - np.searchsorted(owners, owners)
    own = np.tile(np.linspace(1, 2, places.max(initial=0) + 1), (len(poles.unstable), 1))
    own[owners, places] = poles.omega[kept]
    return own


def _single_loops(G: Complexes, K: Complexes) -> Complexes:
    """The loop at each input while the others stay closed: T_ii / S_ii, with T = S K G."""
    S = sensitivity(K @ G)
    return np.asarray(np.einsum("...ij,...ji->...i", S, K @ G) / np.einsum("...ii->...i", S))


def _characteristic_loci(G: Complexes, K: Complexes) -> Complexes:
    """The loop's eigenvalues, which one factor on all inputs scales. Sorted so, each crosses the real axis
    continuously."""
    loops = K @ G if G.shape[-1] <= G.shape[-2] else G @ K  # the larger only adds zeros
    loci = loops[..., 0] if loops.shape[-1] == 1 else np.linalg.eigvals(loops).astype(complex)
    return np.take_along_axis(loci, np.argsort(loci.imag, axis=-1), axis=-1)


def _disk_sizes(G: Complexes, K: Complexes) -> Complexes:
    """μ(S − I/2), whose peak is 1 over the balanced disk margin."""
    S = sensitivity(K @ G)
    return _structured_size(S - np.eye(S.shape[-1]) / 2)[..., None].astype(complex)


def _output_sensitivities(read: Ints, scales: Floats, G: Complexes, K: Complexes) -> Complexes:
    """The size of (I + G K)⁻¹, among the outputs that the controller has `read`."""
    loops = G[..., read, :] @ K[..., read] * scales / scales[:, None]
    return largest_gain(sensitivity(loops))[..., None].astype(complex)


def _gain_margins(loops: Curves) -> tuple[Floats, Floats]:
    """For stable loops, the nearest critical factors below and above 1."""
    plants, factors, changes = loops.critical_gains(nearest=True)
    above = np.where(np.abs(factors - 1) < AT_THE_EDGE, changes > 0, factors > 1)
    below = ~above & (factors > LEAST_FACTOR)
    least = np.zeros(len(loops.omega))
    most = np.full(len(loops.omega), np.inf)
    np.maximum.at(least, plants[below], np.minimum(factors[below], 1))
    np.minimum.at(most, plants[above], np.maximum(factors[above], 1))
    return least, most


def _phase_and_delay_margins(loops: Curves) -> tuple[Floats, Floats]:
    """Over the points where |L| = 1: the least angle in degrees to −1, and the least lag to it over ω."""
    plants, omega, crossovers, _ = loops.roots(lambda values: np.log(np.abs(values) + 1e-300))
    phase, delay = np.full((2, len(loops.omega)), np.inf)
    np.minimum.at(phase, plants, np.abs(np.angle(-crossovers, deg=True)))
    np.minimum.at(delay, plants, np.angle(-crossovers) % (2 * np.pi) / omega)
    return phase, delay


def _peaks(sizes: Curves) -> Floats:
    """Each plant's largest value, from ever finer grids round its highest local maxima."""
    plants = np.arange(len(sizes.omega))
    heights = sizes.values.real[..., 0]
    padded = np.pad(heights, ((0, 0), (1, 1)))
    maxima = np.where((heights >= padded[:, :-2]) & (heights >= padded[:, 2:]), heights, 0)
    best = np.argpartition(maxima, -HIGHEST_PEAKS, axis=1)[:, -HIGHEST_PEAKS:].ravel()
    owners = np.repeat(plants, HIGHEST_PEAKS)
    peaks = heights.max(axis=1)
    omega, rows = sizes.omega, owners
    for _ in range(2):
        low, high = (omega[rows, np.clip(best + side, 0, omega.shape[1] - 1), None] for side in (-1, 1))
        omega = low + (high - low) * ZOOM
        rows = np.arange(len(owners))
        finer = sizes.evaluate(owners, omega).real[..., 0]
        np.maximum.at(peaks, owners, finer.max(axis=1))
        best = finer.argmax(axis=1)
    return np.asarray(peaks)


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
    matrices = matrices.copy()
    off_diagonal = 1 - np.eye(count)
    for k in list(range(count)) * BALANCING_SWEEPS:
        row, column = (
            np.linalg.norm(line * off_diagonal[k], axis=-1) + 1e-30
            for line in (matrices[..., k, :], matrices[..., k])
        )
        scale = np.sqrt(column / row)[..., None]
        matrices[..., k, :] *= scale
        matrices[..., k] /= scale
    return np.asarray(np.linalg.norm(matrices, 2, axis=(-2, -1)))
