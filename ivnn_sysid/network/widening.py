"""Stage B: widen a point network's weights into intervals that enclose the samples."""

import numpy as np

from ..data.arrays import Floats, check_coverage
from .enclosure import Enclosure
from .offsets import offsets_of, with_offsets, zero_offsets
from .programs import least_width, random_start
from .shallow import IntervalNetwork, Network
from .swarm import swarm_width

SOLVERS = ("lp", "hull", "pso")


def widen(
    network: Network,
    Q: Floats,
    Y: Floats,
    rng: np.random.Generator,
    *,
    coverage: float = 1.0,
    symmetric: bool = False,
    solver: str = "lp",
    starts: int = 3,
    previous: IntervalNetwork | None = None,
) -> IntervalNetwork:
    """Return interval weights round the network's own whose bounds enclose the samples.

    The result is checked in interval arithmetic, and its total width is never above that of the hull.

    Parameters
    ----------
    network : Network
        The point network. Each of its weights stays inside its interval.
    Q : ndarray of shape (n, inputs)
        Finite inputs. An interval in W1 has no effect at zero and grows from there, so centre them.
    Y : ndarray of shape (n, outputs)
        The values to enclose. NaN is a missing measurement.
    rng : numpy.random.Generator
        Draws the starting points and subsamples.
    coverage : float
        A share of at most ``(1 - coverage) / 2`` of each output may stay outside on each side (Remark 3).
    symmetric : bool
        Make the offsets below and above each weight equal (eq. 19).
    solver : {"lp", "hull", "pso"}
        "hull" widens b2 alone (step B1). "lp" minimises the total width over all weights (step B3), counting
        each output in units of its mean absolute residual. "pso" does so with the paper's particle swarm.
    starts : int
        The number of searches for "lp". The first is from the hull, and the rest from random offsets.
    previous : IntervalNetwork, optional
        Earlier intervals round the same network. The first search starts from them (Remark 4).

    Examples
    --------
    >>> ramp = Network([[1.0]], [0.0], [[1.0]], [0.0], "relu")
    >>> Q, Y = np.array([[1.0], [1.0], [4.0], [4.0]]), np.array([[0.9], [1.1], [3.6], [4.4]])
    >>> widen(ramp, Q, Y, np.random.default_rng(0))(Q).width.round(6).ravel()
    array([0.2, 0.2, 0.8, 0.8])
    """
    check_solver(solver)
    check_coverage(coverage)
    Q = np.ascontiguousarray(Q, dtype=np.float64)
    Y = np.asarray(Y, dtype=np.float64)
    center = network(Q)
    if Y.shape != center.shape:
        raise ValueError(f"Y must be shaped {center.shape}, not {Y.shape}.")
    counts = np.sum(~np.isnan(Y), axis=0)
    if np.isinf(Y).any() or not counts.all():
        raise ValueError("Y must be finite or NaN, with at least one measurement of each output.")
    unit = np.nanmean(np.abs(Y - center), axis=0)
    problem = Enclosure(
        network,
        Q,
        np.array([Y, Y]),
        outlier_budget(counts, coverage),
        np.where(unit > 0, unit, 1.0),
        symmetric,
    )

    hull, _, hull_width = problem.tighten(zero_offsets(network))
    best, best_width = hull, hull_width
    if solver != "hull" and unit.any():
        first = hull if previous is None else problem.tighten(offsets_of(network, previous))[0]
        for attempt in range(starts if solver == "lp" else 1):
            if solver == "pso":
                found = swarm_width(problem, problem.verify(first), hull_width, rng)
            else:
                found = least_width(
                    problem, random_start(problem, hull_width, rng) if attempt else first, rng
                )
            offsets, _, width = problem.tighten(found)
            if width < best_width:
                best, best_width = offsets, width
    return with_offsets(network, problem.verify(best))


def outlier_budget(counts: np.ndarray, coverage: float) -> np.ndarray:
    """Return how many of `counts` samples may lie outside on each side."""
    # The allowance undoes the rounding in 1 - coverage, which would turn 5% of 100 into 4.
    return np.floor(counts * (1 - coverage) / 2 + 1e-9).astype(np.intp)


def check_solver(solver: str) -> None:
    """Raise unless the name is one of `SOLVERS`."""
    if solver not in SOLVERS:
        raise ValueError(f"solver must be one of {SOLVERS}, not {solver!r}.")
