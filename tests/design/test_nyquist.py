"""The count of unstable poles by the argument principle, against the closed loop's eigenvalues."""

import numpy as np
import pytest
from scipy.linalg import block_diag

from ivnn_sysid.design.basis import orthonormal_filters
from ivnn_sysid.design.controller import loop_of
from ivnn_sysid.design.dead_time import in_series
from ivnn_sysid.design.margins import loop_grid, margins_of
from ivnn_sysid.design.members import Member
from ivnn_sysid.design.nyquist import MARGINAL, count_unstable_poles
from ivnn_sysid.design.observer import observer_gain
from ivnn_sysid.design.plausible import Plants
from ivnn_sysid.systems.linear import Linear

KINDS = ["settling", "integrating", "nearly integrating", "double integrator", "unstable", "resonant"]


def delays(lengths):
    shifts = [(np.eye(d, k=-1), np.eye(d, 1), np.eye(d)[-1:], np.zeros((1, 1))) for d in lengths]
    return Linear.of(*(block_diag(*parts) for parts in zip(*shifts, strict=True)))


def static(gain):
    p, m = np.shape(gain)
    return Linear.of(np.zeros((0, 0)), np.zeros((0, m)), np.zeros((p, 0)), gain)


def scaled(controller, factor):
    return Linear.of(controller.A, controller.B, factor * controller.C, factor * controller.D)


def pi(gain, rate):
    p = np.shape(gain)[1]
    return Linear.of(np.eye(p), rate * np.eye(p), gain, gain)


def random_system(rng, kind, p, m):
    angle, side = rng.uniform(0.02, 3), rng.choice([-1, 1])
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    dominant = {
        "settling": rng.uniform(0.8, 0.999),
        "integrating": 1.0,
        "nearly integrating": 1 + side * 10 ** rng.uniform(-12, -4),
        "double integrator": [[1, 0.01], [0, 1]],
        "unstable": rng.uniform(1.001, 1.03),
        "resonant": (1 + rng.choice([-1, -1, 0, 1]) * 10 ** rng.uniform(-7, -2)) * turn,
    }[kind]
    A = block_diag(dominant, np.diag(rng.uniform(-0.5, 0.95, 2)))
    B, C = 0.05 * rng.normal(size=(len(A), m)), rng.normal(size=(p, len(A)))
    return in_series(delays(rng.integers(1, 25, m)), Linear.of(A, B, C, np.zeros((p, m))))


def plants_of(rng, systems, n, error=0.02, observed=False):
    p, m = systems[0].D.shape
    observers = [observed * observer_gain(s, np.ones(m), np.ones(s.n_states), np.ones(p)) for s in systems]
    members = tuple(Member(None, None, *pair) for pair in zip(systems, observers, strict=True))
    banks = [orthonormal_filters(np.array([0, 0.6, 0.97]), 5)] * m
    banks += [orthonormal_filters(np.array([0.98] * observed), 1)] * p
    filters = Linear.of(*(block_diag(*(getattr(bank, name) for bank in banks)) for name in "ABCD"))
    weights = error * rng.normal(size=(n, p, len(filters.C) + 1))
    return Plants.of(members, filters, rng.integers(len(systems), size=(n, p)), weights)


def counted(plants, controller):
    return count_unstable_poles(plants, controller.compact, loop_grid(plants, controller)).unstable.tolist()


def radii(plants, controller):
    loops = [loop_of(plants.state_space(b), controller) for b in range(len(plants))]
    return [np.abs(np.linalg.eigvals(loop.A)) for loop in loops]


def by_eigenvalues(plants, controller):
    return [np.count_nonzero(own >= 1 - MARGINAL) for own in radii(plants, controller)]


def random_loop(seed):
    rng = np.random.default_rng(seed)
    kind, (p, m) = KINDS[seed % 6], [(1, 1), (2, 2), (1, 2), (2, 1), (3, 3)][seed // 6 % 5]
    systems = [random_system(rng, kind, p, m) for _ in range(2)]
    plants = plants_of(rng, systems, 4, observed=kind == "unstable")
    if p > 1 and rng.random() < 0.3:
        plants, p = plants.between(np.array([1]), np.array([0])), 1
        m = 1
    gain = 10 ** rng.uniform(-2, 1) * rng.normal(size=(m, p))
    return plants, pi(gain, 10 ** rng.uniform(-4, -1)) if rng.random() < 0.6 else static(gain)


@pytest.mark.parametrize("seed", range(30))
def test_the_count_is_that_of_the_eigenvalues(seed):
    plants, controller = random_loop(seed)
    for sign in (1, -1):
        assert counted(plants, scaled(controller, sign)) == by_eigenvalues(plants, scaled(controller, sign))


@pytest.mark.parametrize("loops", [1, 2, 3])
@pytest.mark.parametrize("excess", [1e-2, 1e-4, 1e-7])
def test_equal_loops_at_the_edge(loops, excess):
    """k z⁻ᵈ / (z − 1) is stable up to k = 2 sin(π / (4d + 2)). Equal loops repeat each pole."""
    eye = np.eye(loops)
    system = in_series(delays([200] * loops), Linear.of(eye, eye, eye, 0 * eye))
    plants, edge = plants_of(np.random.default_rng(0), [system], 1, error=0), 2 * np.sin(np.pi / 802)
    assert counted(plants, static(edge * (1 + excess) * eye)) == [2 * loops]
    assert counted(plants, static(edge * (1 - max(excess, 1e-6)) * eye)) == [0]


def test_a_mode_that_cancels_in_the_loop_is_still_counted():
    for pole in (1.0, 1.01):
        system = in_series(delays([30]), Linear.of([[pole]], np.full((1, 1), 0.01), [[1]], [[0]]))
        plants = plants_of(np.random.default_rng(0), [system], 1, error=0)
        cancelling = Linear.of([[0.5]], np.ones((1, 1)), [[0.5 - pole]], [[1]])  # (z − pole) / (z − 0.5)
        assert counted(plants, cancelling) == [1]


def test_a_double_integrator_that_all_channels_share():
    rng = np.random.default_rng(0)
    A = block_diag([[1, 1], [0, 1]], 0.5, 0.6)
    B, C = np.array([[0, 0], [0.3, 0.1], [0.1, 0], [0, 0.1]]), np.array([[1, 0, 1, 0], [0.7, 0, 0, 1]])
    plants = plants_of(rng, [Linear.of(A, B, C, np.zeros((2, 2)))], 1, error=0)
    lead = Linear.of(np.zeros((2, 2)), np.eye(2), -0.3 * np.eye(2), 0.32 * np.eye(2))
    assert counted(plants, lead) == by_eigenvalues(plants, lead) == [0]


def test_margins_behind_a_long_dead_time_are_the_closed_forms():
    system = in_series(delays([700]), Linear.of([[1]], np.ones((1, 1)), [[1]], [[0]]))
    plants, gain = plants_of(np.random.default_rng(0), [system], 2, error=0), 1e-3
    edge, crossover = 2 * np.sin(np.pi / 2802), 2 * np.arcsin(gain / 2)
    margins = margins_of([plants], static([[gain]]), 0.95, np.ones(1), None)
    assert margins.gain.center == pytest.approx(edge / gain, rel=1e-5)
    assert margins.phase.center == pytest.approx(90 - np.degrees(700.5 * crossover), rel=1e-5)
    z = np.exp(1j * np.linspace(1e-4, 0.01, 20_000))
    assert 1 / margins.disk.center == pytest.approx(np.abs(1 / (1 + gain * z**-700 / (z - 1)) - 0.5).max())
    too_much = margins_of([plants], static([[20 * edge]]), 0.95, np.ones(1), None)
    assert (too_much.stable, too_much.gain.center) == (0, pytest.approx(0.05, rel=1e-5))
    assert margins_of([plants], static([[-gain]]), 0.95, np.ones(1), None).wrong_sign == 1
