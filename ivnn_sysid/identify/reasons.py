"""Why an output got its weights, in words for `summary()`. Nothing here changes a result."""

import numpy as np

from ..data.arrays import Flags, Floats
from ..data.record import counted

NOTABLE = 0.1  # the least share of the weight, or of an error, that is worth a line


def reasons_for(
    errors: Floats, *, one_step: bool, by_changes: bool, favour: float, inflations: Floats | float,
    stacked: Floats, final: Floats, integrators: Flags,
) -> tuple[str, ...]:  # fmt: skip
    """From the `errors` (rows, candidates) that were stacked, and the weights before and after settling.

    The first candidate is the process models, with infinite errors if there are none. `integrators` marks the
    exact integrators.
    """
    known = ~np.isnan(errors).any(axis=1)
    with np.errstate(over="ignore"):
        sizes = np.sqrt(np.sum(errors[known] ** 2, axis=0))
    judged = np.isfinite(sizes)
    how = "one step ahead" if one_step else "in free run"
    what = "the changes of their errors" if by_changes else "their errors"
    reasons = [f"{counted(int(judged.sum()), 'candidate')} weighed by {what} {how}"]

    weighted = [k for k in np.argsort(-final, kind="stable") if final[k] and judged[k]]
    if len(weighted) > 1 and (least := sizes[judged].min()) > 0:
        pairs = ", ".join(f"{sizes[k] / least:.3g} ({final[k]:.0%})" for k in weighted)
        reasons.append(f"RMS error over the least (weight): {pairs}")
    best_other = sizes[1:].min(initial=np.inf)
    if judged[0] and 0 < best_other < np.inf:
        reasons.append(f"the process models' RMS error is {sizes[0] / best_other:.3g} times the best other's")
    if judged[0] and favour > NOTABLE:
        reasons.append(f"the output made few independent swings, so they are favoured by {favour:.2f} of 1")
    if charged := np.count_nonzero(judged & (inflations > NOTABLE)):
        reasons.append(f"{charged} charged for a step response far from theirs")
    if (dropped := stacked[final == 0].sum()) > NOTABLE:
        reasons.append(f"the plant settles, so {dropped:.0%} of the weight was taken from models that drift")
    elif (after := final[integrators].sum()) - (before := stacked[integrators].sum()) > NOTABLE:
        reasons.append(f"the plant may integrate, so exact integrators rose from {before:.0%} to {after:.0%}")
    return tuple(reasons)
