"""How far out a limit must lie, for a correlated normal score to cross it rarely.

A run leaves a band at its first row, or by a crossing. So the sum of those chances bounds the chance that it
ever does (Hunter's inequality), and each needs only the correlation between neighbouring rows.
"""

from dataclasses import replace

import numpy as np
from scipy import optimize, special

from ..data.arrays import Floats
from ..data.query import Query
from ..numerics.kalman import StateSpace
from .error_process import ErrorProcess
from .forecaster import Forecaster

FOLLOWED_ROWS = 2000  # later rows are taken to be like the last of these


def score_for(chance: float, starts: int, correlations: Floats, counts: Floats | float = 1.0) -> float:
    """The limit h, on both sides, that standard normal scores pass with this total `chance`:

        chance = 2 · starts · Φ(−h) + 4 Σ counts · T(h, √((1 − ρ) / (1 + ρ)))

    There are `counts` steps with each of the `correlations` ρ between their ends. T is Owen's function.
    """
    roughness = np.sqrt((1 - correlations) / (1 + correlations))

    def excess(score: float) -> float:
        at_start = 2 * starts * special.ndtr(-score)
        by_crossing = 4 * np.sum(counts * special.owens_t(score, roughness))
        return float(at_start + by_crossing - chance)

    return float(optimize.brentq(excess, 0, 38)) if excess(0) > 0 else 0.0  # Φ(−38) is nearly the least float


def whole_run_score(forecaster: Forecaster, query: Query, coverage: float) -> float:
    """The normal score within which the longest of a query's runs stays, on all outputs."""
    rows = max(span.stop - span.start for span in query.spans) - (query.horizon or query.warmup)
    followed = min(rows, FOLLOWED_ROWS)
    counts = np.r_[np.ones(followed - 1), rows - followed]
    correlations = np.zeros((len(forecaster.processes), followed))  # measurements renew a rolling error
    if query.horizon is None:
        given = min(query.warmup, forecaster.warmup)
        correlations[:] = [_correlations(process, given, followed) for process in forecaster.processes]
    return score_for(1 - coverage, starts=len(correlations), correlations=correlations, counts=counts)


def _correlations(process: ErrorProcess, given: int, rows: int) -> Floats:
    """Between the errors e of each row of a free run and the next, after so many `given` measurements.

    ρ[t] = (var e[t] + var e[t+1] − var(e[t+1] − e[t])) / (2 sd e[t] · sd e[t+1])
    """
    model = process.model
    ages = np.arange(given + rows + 1)
    measured = ages < given
    Y = np.zeros((len(ages), 1))  # the variances do not depend on the values
    belief = model.prior(1)
    model.filter(belief, Y[:given], measured[:given], ages[:given])

    def variances_in_run(seen_as: StateSpace) -> Floats:
        return seen_as.filter(belief.copy(), Y[given:], measured[given:], ages[given:])[1]

    # e[t+1] − e[t] = (C A − C) x[t] + C w[t] + v[t+1] − v[t]
    change_noise = 2 * model.R + float(model.C @ model.Q @ model.C)
    changes = variances_in_run(replace(model, C=model.C @ model.A - model.C, R=change_noise))[:-1]
    variances = variances_in_run(model)
    now, after = variances[:-1], variances[1:]
    return np.asarray(np.clip((now + after - changes) / (2 * np.sqrt(now) * np.sqrt(after)), 0, 1))
