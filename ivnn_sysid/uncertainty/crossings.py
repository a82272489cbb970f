"""How far out a limit must lie, for a correlated normal score to cross it rarely.

A run leaves a band at its first row, or by a crossing. So the sum of those chances bounds the chance that it
ever does (Hunter's inequality), and each needs only the correlation between neighbouring rows.
"""

from dataclasses import replace

import numpy as np
from scipy import optimize, special

from ..data.arrays import Floats
from ..data.query import Query
from .error_process import ErrorProcess
from .forecaster import Forecaster

FOLLOWED_ROWS = 2000  # later rows are taken to be like the last of these


def score_for(chance: float, starts: int, correlations: Floats, counts: Floats | float = 1.0) -> float:
    """The limit, on both sides, at which so many `starts` and steps leave it with this total `chance`.

    There are `counts` steps for each of the `correlations`.
    """
    roughness = np.sqrt((1 - correlations) / (1 + correlations))

    def excess(score: float) -> float:
        return float(
            2 * starts * special.ndtr(-score)
            + 4 * np.sum(counts * special.owens_t(score, roughness))
            - chance
        )

    return float(optimize.brentq(excess, 0, 38)) if excess(0) > 0 else 0.0


def whole_run_score(forecaster: Forecaster, query: Query, coverage: float) -> float:
    """The normal score within which the longest of a query's runs stays, on all outputs."""
    rows = max(span.stop - span.start for span in query.spans) - (query.horizon or query.warmup)
    followed = min(rows, FOLLOWED_ROWS)
    counts = np.r_[np.ones(followed - 1), rows - followed]
    correlations = np.zeros((len(forecaster.processes), followed))  # measurements renew a rolling error
    if query.horizon is None:
        given = min(query.warmup, forecaster.warmup)
        correlations[:] = [_correlations(process, given, followed) for process in forecaster.processes]
    return score_for(1 - coverage, len(correlations), correlations, counts)


def _correlations(process: ErrorProcess, given: int, rows: int) -> Floats:
    """Between each row of a free run and the next, after so many `given` measurements."""
    model = process.model
    ages = np.arange(given + rows + 1)
    Y = np.zeros((len(ages), 1))
    belief = model.prior(1)
    model.filter(belief, Y[:given], ages[:given] >= 0, ages[:given])
    later = Y[given:], ages[given:] < 0, ages[given:]
    steps = replace(model, C=model.C @ model.A - model.C, R=2 * model.R + float(model.C @ model.Q @ model.C))
    changes = steps.filter(replace(belief, covariance=belief.covariance.copy()), *later)[1][:-1]
    variances = model.filter(belief, *later)[1]
    now, then = variances[:-1], variances[1:]
    return np.asarray(np.clip((now + then - changes) / (2 * np.sqrt(now) * np.sqrt(then)), 0, 1))
