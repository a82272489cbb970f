"""Ranges of a network's outputs and derivatives over interval inputs (Rauh and Auer 2022, section 2.2)."""

import warnings

import numpy as np
from numpy.typing import ArrayLike

from ..data.arrays import Floats, check_count
from ..interval.arithmetic import Interval
from . import forms
from .query import AnyNetwork, make_query
from .subdivision import subdivide

_FORMS = {"naive": forms.naive, "centered": forms.centered, "affine": forms.affine}
_METHODS = (*_FORMS, "subdivide")
_DEFAULT_BUDGET, _LARGEST_BUDGET = 10_000, 1_000_000


def output_range(
    network: AnyNetwork,
    box: Interval | ArrayLike,
    method: str = "subdivide",
    *,
    tolerance: ArrayLike | None = None,
    budget: int | None = None,
) -> Interval:
    """Enclose every output that a network gives on a box of inputs. All methods round outward.

    Parameters
    ----------
    network : IntervalNetworkRegressor, Network or IntervalNetwork
        For a fitted regressor, this is the range of ``predict``, in the units of ``X`` and ``y``. It leaves
        out noise and model error: for bounds on measurements, use ``predict_interval(box)``.
    box : Interval of shape (inputs,) or (n, inputs)
        One box or many. A plain array holds points.
    method : {"subdivide", "affine", "centered", "naive"}
        ``"subdivide"`` halves the box until the tolerance is met. The others take one pass, and
        ``"affine"`` and ``"centered"`` are never wider than ``"naive"``.
    tolerance : float or array_like of shape (outputs,), optional
        For ``"subdivide"``: how far each end may lie outside the true range, in the output's units. The
        default is 0.1% of the range's width.
    budget : int, optional
        For ``"subdivide"``: the most pieces to evaluate for each box; 10,000 by default, and at most a
        million. If it runs out, the result still holds the range, and a warning says how loose it may be.

    Returns
    -------
    Interval of shape (outputs,) or (n, outputs)
        A regressor fitted to a 1-D ``y`` has no output axis.

    Examples
    --------
    >>> from ivnn_sysid.network import Network
    >>> absolute = Network([[1], [-1]], [0, 0], [[1, 1]], [0], "relu")
    >>> output_range(absolute, Interval([-2], [3]), "naive").upper.round(6)
    array([5.])
    >>> output_range(absolute, Interval([-2], [3])).upper.round(6)
    array([3.])
    """
    if method not in _METHODS:
        raise ValueError(f"method must be one of {', '.join(map(repr, _METHODS))}, not {method!r}.")
    query = make_query(network, box)
    if method in _FORMS:
        if tolerance is not None or budget is not None:
            raise ValueError(f"tolerance and budget are for method='subdivide', not {method!r}.")
        return query.shaped(forms.in_blocks(_FORMS[method], query.network, query.boxes))

    budget = _DEFAULT_BUDGET if budget is None else check_count(budget, "budget", 1)
    if budget > _LARGEST_BUDGET:
        raise ValueError(f"budget must be at most {_LARGEST_BUDGET}, not {budget}. Split the box yourself.")
    allowed = None if tolerance is None else _checked_tolerance(tolerance, len(query.network.b2))
    ranges, shortfall = subdivide(query.network, query.boxes, allowed, budget)
    if shortfall.any():
        warnings.warn(
            f"budget={budget} ran out on {shortfall.any(axis=1).sum()} of {len(shortfall)} boxes. The result "
            f"holds the range, but an end may be up to {shortfall.max():.3g} too far out. "
            "Raise budget or tolerance.",
            RuntimeWarning,
            stacklevel=2,
        )
    return query.shaped(ranges)


def derivative_range(network: AnyNetwork, box: Interval | ArrayLike) -> Interval:
    """Enclose the derivative of each output by each input over a box, rounding outward.

    An interval without zero proves that the output is monotonic in that input there. At a kink of ReLU, the
    slopes on both sides are enclosed.

    Parameters
    ----------
    network, box
        As in `output_range`.

    Returns
    -------
    Interval
        Shaped like the result of `output_range`, with a last axis for the inputs.

    Examples
    --------
    >>> from ivnn_sysid.network import Network
    >>> slope = derivative_range(Network([[1]], [0], [[2]], [0]), Interval([0], [1]))
    >>> slope.lower.round(2), slope.upper.round(2)
    (array([[0.84]]), array([[2.]]))
    """
    query = make_query(network, box)
    return query.shaped(forms.in_blocks(forms.jacobian, query.network, query.boxes))


def _checked_tolerance(tolerance: ArrayLike, outputs: int) -> Floats:
    given = np.asarray(tolerance)
    fits = given.dtype.kind in "iuf" and given.shape in ((), (outputs,))
    if not (fits and (np.isfinite(given) & (given > 0)).all()):
        raise ValueError(f"tolerance must be a positive number, or one for each output, not {tolerance!r}.")
    return given.astype(np.float64)
