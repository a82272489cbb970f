"""The candidates' weights: those of the mix with the least held-out error (Wolpert's stacking)."""

import numpy as np
from scipy.optimize import nnls

from ..data.arrays import Floats
from ..numerics.statistics import correlation_time

RIDGE = 30  # in independent errors
MOST_KEPT, LEAST_WEIGHT = 6, 0.03  # more candidates, or lighter ones, are not worth running
RUNNERS_UP, RUNNERS_UP_SHARE = 5, 0.25


def stack(errors: Floats, favour: float, inflations: Floats | float = 0.0) -> tuple[Floats, float]:
    """Weights for the centre, and the share that the first candidate keeps if it is favoured.

    `errors` (rows, candidates) are inf where a run diverged. The weights are at least 0 and sum to 1:

        w = argmin w'G w + RIDGE / n · Σ G[k, k] w[k]²

    G is the errors' Gram matrix, and n the best candidate's number of independent errors. So the more
    evidence there is, the sharper the weights. A quarter of the weight goes to the best few in proportion to
    1 / G[k, k], since a candidate that adds nothing on these data may be the one that is right on others.
    Each G[k, k] is first raised by the share `inflations[k]`, for errors that these data cannot show.

    For the favoured share, the ridge spares the first candidate, and also charges the others for their sum.
    They then get only what they clearly earn. The centre's ridge lies `favour` of the way to that one.
    """
    finite = np.flatnonzero(~np.isinf(errors).any(axis=0))
    weights = np.zeros(errors.shape[1])
    errors = errors[:, finite]
    errors = errors[~np.isnan(errors).any(axis=1)]
    has_errors = errors.any(axis=0)
    if not has_errors.all():  # an exact fit, or nothing to judge by
        weights[finite[np.argmin(has_errors)]] = 1
        return weights, weights[0]
    leader = np.argmin(np.abs(errors).mean(axis=0))
    ridge = RIDGE / len(errors) * correlation_time(errors[:, leader])
    gram = errors.T @ errors
    gram = gram + np.diag(np.diag(gram) * np.broadcast_to(inflations, weights.shape)[finite])
    norms = np.sqrt(np.diag(gram))
    correlation = gram / np.outer(norms, norms)
    sizes = norms / norms.min()

    is_other = np.where(finite > 0, 1.0, 0.0)
    even = np.eye(len(finite))
    favouring = np.diag(is_other) + np.outer(is_other, is_other)
    mix = _sparse_mix(correlation + ridge * (even + favour * (favouring - even)), sizes)
    favoured_mix = _sparse_mix(correlation + ridge * favouring, sizes)

    best = np.argsort(sizes, kind="stable")[:RUNNERS_UP]
    weights[finite[best]] = RUNNERS_UP_SHARE * sizes[best] ** -2 / np.sum(sizes[best] ** -2)
    weights[finite] += (1 - RUNNERS_UP_SHARE) * mix
    weights[weights < RUNNERS_UP_SHARE * LEAST_WEIGHT] = 0
    return weights / weights.sum(), float(favoured_mix @ (1 - is_other))


def _sparse_mix(correlation: Floats, sizes: Floats) -> Floats:
    """`_least_mix`, dropping the lightest candidate while there are too many, or it is too light."""
    kept = np.arange(len(sizes))
    weights = np.zeros(len(sizes))
    while True:
        own = _least_mix(correlation[np.ix_(kept, kept)], sizes[kept])
        kept = kept[own > 0]
        own = own[own > 0]
        if len(kept) <= MOST_KEPT and own.min() >= LEAST_WEIGHT:
            weights[kept] = own
            return weights
        kept = np.delete(kept, np.argmin(own))


def _least_mix(correlation: Floats, sizes: Floats) -> Floats:
    """The w ≥ 0 with Σw = 1 that has the least w'G w, where G[i, j] = correlation[i, j] sizes[i] sizes[j].

    Up to a factor, that is the w ≥ 0 with the least w'G w − 2Σw, which non-negative least squares finds.
    """
    root = np.linalg.cholesky(correlation + 1e-9 * np.eye(len(sizes)))
    weights = nnls(root.T, np.linalg.solve(root, 1 / sizes), maxiter=1000)[0] / sizes
    return np.asarray(weights / weights.sum())
