"""The centre and the spread of an ensemble's outputs, of which some may have run away.

Outputs are shaped (time, systems, outputs), and the members are the last of the systems.
"""

import numpy as np

from ..data.arrays import Floats
from ..numerics.branch_free import also_on_symbols, select
from ..numerics.compiling import compiled


@also_on_symbols
@compiled
def medians(outputs: Floats, kinds: int, folds: int) -> Floats:
    """(time, kinds, outputs), over the folds that have not diverged.

    All rows are bubble-sorted at once. No branch or index depends on a value, so this also runs on symbols.
    """
    length, systems, p = outputs.shape
    first = systems - kinds * folds
    result = np.empty((length, kinds, p))
    ranked = np.empty((folds, length))
    counts = np.empty(length)
    for o in range(p):
        for kind in range(kinds):
            for t in range(length):
                count = 0.0
                for k in range(folds):
                    value = outputs[t, first + kind * folds + k, o]
                    ranked[k, t] = select(np.isfinite(value), value, np.inf)
                    count += np.isfinite(value)
                counts[t] = count
            for last in range(folds - 1, 0, -1):
                for k in range(last):
                    for t in range(length):
                        a, b = ranked[k, t], ranked[k + 1, t]
                        ranked[k, t] = min(a, b)
                        ranked[k + 1, t] = max(a, b)
            for t in range(length):
                median = np.nan
                for n in range(1, folds + 1):
                    median_of_n = 0.5 * (ranked[(n - 1) // 2, t] + ranked[n // 2, t])
                    median = select(counts[t] == n, median_of_n, median)
                result[t, kind, o] = median
    return result


@also_on_symbols
@compiled
def trimmed_means(values: Floats, weights: Floats, trimmed: float) -> Floats:
    """The weighted mean over the kinds, without the share `trimmed` of the weight at each end."""
    length, kinds, p = values.shape
    means = np.zeros((length, p))
    for t in range(length):
        for o in range(p):
            for k in range(kinds):
                share, value = weights[k, o], values[t, k, o]
                if not share:
                    continue
                if trimmed:
                    below = 0.0
                    for other in range(k):  # of equal values, the earlier counts as the lower
                        below += weights[other, o] * (values[t, other, o] <= value)
                    for other in range(k + 1, kinds):
                        below += weights[other, o] * (values[t, other, o] < value)
                    share = (min(below + share, 1 - trimmed) - max(below, trimmed)) / (1 - 2 * trimmed)
                means[t, o] += select(share > 0, share * value, 0.0)
    return means


@also_on_symbols
@compiled
def typical_distances(
    outputs: Floats, center: Floats, probabilities: Floats, middle: Floats, extent: Floats, resolution: Floats
) -> Floats:
    """For the members' distances d from the `center`, their `probabilities` π, and the `resolution` r:

        spread = max((Σ π (d² + r²)^(1/8))⁴ − r, 0)

    A heuristic. This power mean heeds many members that disagree more than a few that run away, and one that
    crosses the others makes no cusp. One that diverges counts as two ranges (`extent`) away, or twice as far
    as the centre is from the data's `middle`.
    """
    length, systems, p = outputs.shape
    first = systems - len(probabilities)
    spread = np.empty((length, p))
    for t in range(length):
        for o in range(p):
            farthest = 2 * max(extent[o], abs(center[t, o] - middle[o]))
            total = 0.0
            for k in range(len(probabilities)):
                difference = outputs[t, first + k, o] - center[t, o]
                square = select(abs(difference) < farthest, difference, farthest) ** 2 + resolution[o] ** 2
                total += probabilities[k, o] * np.sqrt(np.sqrt(np.sqrt(square)))
            spread[t, o] = max((total**2) ** 2 - resolution[o], 0.0)
    return spread
