"""Count a loop's unstable poles by the argument principle, at a cost that hardly grows with its dead time."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..data.arrays import Complexes, Flags, Floats, Ints
from ..systems.delay_system import DelaySystem
from .plausible import Plants

MARGINAL = 1e-10  # a pole so near the unit circle counts as unstable
LARGEST_STEP = 1.0  # of log χ across a cell: under log 4, by which a double zero in one shows in the next
PARTS = 7  # of a cell that is split; odd, so that none ends at z = 1, where integrators cost most digits
MOST_SPLITS = 14  # after which a cell is as narrow as rounding allows
CELLS_PER_POINT = 4  # more open cells than so many for each point of the grid are noise, and not zeros
WELL_DAMPED = 0.3  # a pole's distance from the unit circle over its angle


@dataclass(frozen=True)
class PoleCount:
    """For each plant, its loop's `unstable` poles. The grid was refined at the frequencies `omega` for the
    plants `owners`, which is wherever a closed-loop pole lies near the unit circle."""

    unstable: Ints
    owners: Ints
    omega: Floats


def count_unstable_poles(plants: Plants, controller: DelaySystem, omega: Floats) -> PoleCount:
    """Nyquist's criterion, under u = −controller · y. `omega` rises to π, as from `frequency_grid`.

    The closed loop's poles are the zeros of χ(z) = det(I + K G) · Π (1 − p/z), over the poles p of plant and
    controller. Each zero outside a circle turns χ by −π along the circle's upper half, and the others by 0.
    As χ has no poles there, integrators need no detour, and a mode that cancels in K G is still counted.
    The factors of well damped poles turn by 0 and hide no zero from the grid, so they are left out.
    """

    def log_factors(system: DelaySystem, at: Complexes) -> Complexes:
        poles = system.response_poles
        # The first cell is 2 ω₀ wide, so a pole within some ω₀ of 1 is as sharp to the grid as a resonance.
        near = poles[1 - np.abs(poles) < WELL_DAMPED * np.abs(np.angle(poles)) + 10 * omega[0]]
        z = np.exp(1j * at)[..., None]
        return np.asarray(_log((z - near) / z).sum(axis=-1))

    def log_characteristic(owners: Ints, frequencies: Floats) -> Complexes:
        some = plants[owners]
        at = np.asarray(frequencies + 1j * MARGINAL, dtype=complex)  # on the circle of radius 1 − MARGINAL
        logs = _log(_return_difference(some, controller, at)) + log_factors(controller, at)
        for users, part in some.parts():
            logs[users] += log_factors(part, at if at.ndim == 1 else at[users])
        return logs

    with np.errstate(all="ignore"):
        return _count_zeros(log_characteristic, len(plants), omega)


def _return_difference(plants: Plants, controller: DelaySystem, omega: Complexes) -> Complexes:
    """det(I − F + G K), for plants y = G u + F y. With F, their own loop through Δ is counted too.

    It is taken as det [[I − F, −G], [K, I]]: next to an integrator, the product G K would round the I away.
    """
    G, F = plants.open_responses(omega)
    K = controller.frequency_response(omega)
    p, m = G.shape[-2:]
    if p == m == 1:
        return np.asarray(1 - F + G * K)[..., 0, 0]
    bordered = np.tile(np.eye(p + m, dtype=complex), (*G.shape[:2], 1, 1))
    bordered[..., :p, :p] -= F
    bordered[..., :p, p:] = -G
    bordered[..., p:, plants.outputs] = K
    return np.asarray(np.linalg.det(bordered))


def _count_zeros(log_of: Callable[[Ints, Floats], Complexes], n: int, omega: Floats) -> PoleCount:
    """Add up the phase of each of `n` functions over cells, which are split until log χ is smooth in each.

    A function that never gets smooth has a zero on the circle, to within rounding, and counts as unstable.
    """
    # The first cell lies across ω = 0, and only half of its turn belongs to the upper half circle.
    grid = np.r_[-omega[0], omega]
    owners = np.arange(n)
    points = np.broadcast_to(grid, (n, len(grid)))
    shares = np.r_[0.5, np.ones(len(omega) - 1)][None]
    logs = log_of(owners, grid)
    turns, undecided = np.zeros(n), np.zeros(n, dtype=bool)
    added = [(owners[:0], omega[:0])]
    for splits in range(MOST_SPLITS + 1):
        steps = np.diff(logs, axis=1)
        steps.imag -= 2 * np.pi * np.round(steps.imag / (2 * np.pi))
        rough = _rough(steps, np.diff(points, axis=1))
        turns += np.bincount(owners, np.where(rough, 0, shares * steps.imag).sum(axis=1), n)
        most = CELLS_PER_POINT * len(grid) if splits < MOST_SPLITS else 0
        undecided |= np.bincount(owners, rough.sum(axis=1), n) > most
        rows, cells = np.nonzero(rough & ~undecided[owners, None])
        if not len(rows):
            break
        owners = owners[rows]
        shares = np.broadcast_to(shares, rough.shape)[rows, cells, None]
        points = np.linspace(points[rows, cells], points[rows, cells + 1], PARTS + 1, axis=1)
        logs = np.column_stack([logs[rows, cells], log_of(owners, points[:, 1:-1]), logs[rows, cells + 1]])
        added.append((np.repeat(owners, PARTS - 1), points[:, 1:-1].ravel()))
    counts = np.round(-turns / np.pi).astype(np.int64)
    counts = np.where(undecided, np.maximum(counts, 1), counts)
    return PoleCount(counts, *map(np.concatenate, zip(*added, strict=True)))


def _rough(steps: Complexes, widths: Floats) -> Flags:
    """The cells across which log χ may change by over LARGEST_STEP, at their own slope or a neighbour's.

    Two zeros in one cell can turn χ by a whole 2π, which its ends do not show. The slope next to it does.
    """
    slopes = np.pad(np.abs(steps) / widths, ((0, 0), (1, 1)))
    steepest = np.maximum(np.maximum(slopes[:, :-2], slopes[:, 2:]), slopes[:, 1:-1])
    return np.asarray(~(steepest * widths <= LARGEST_STEP))  # NaN is rough


def _log(values: Complexes) -> Complexes:
    """Several times quicker than `np.log`, which takes great care where |values| is near 1."""
    return np.asarray(np.log(np.abs(values)) + 1j * np.angle(values))
