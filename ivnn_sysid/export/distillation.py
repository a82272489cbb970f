"""One compact, smooth model that agrees with the predictor's centre: a weighted sum of a few members."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
from scipy.optimize import nnls

from ..data.arrays import Floats, Ints, Names
from ..data.experiments import Experiments
from ..systems.ensemble import RefittedModel
from ..systems.protocol import Dynamics
from ..systems.recursion import Mixture, Recursion
from ..uncertainty.corrected_system import CorrectedSystem
from ..uncertainty.forecaster import Forecaster
from .delays import DELAY_STATES, with_short_delays
from .examination import Comparison, examine

MOST_MEMBERS = 6
ENOUGH_STATES = 40  # for each input; past that, a member is added only if the sum would be refused
SPREAD_SHARE = 0.25  # of the members' spread, which is added to each tolerance
CLOSE, REFUSED = 1.5, 3.0  # misses, in tolerances
JUDGED_QUANTILE = 0.98  # of the misses: the centre is a median, and has kinks that no sum can follow


def distil(forecaster: Forecaster, data: Experiments, rmse: Floats, names: Names) -> Dynamics:
    """The compact model, or the user's own if there is one. `names` are the outputs', for messages."""
    ensemble = forecaster.ensemble
    model: Any
    if isinstance(ensemble, RefittedModel):
        model = ensemble.nominal
    else:
        with np.errstate(all="ignore"):
            comparisons = examine(forecaster, data, rmse)
            weights = [_weights(forecaster, comparisons, o, name, data) for o, name in enumerate(names)]
        model = with_short_delays(_parts(forecaster, np.column_stack(weights)), data)
    if forecaster.correction is None or not forecaster.corrects_center:
        return model
    return CorrectedSystem(model, forecaster.window, forecaster.correction, ensemble.middle)


def _weights(
    forecaster: Forecaster, comparisons: list[Comparison], output: int, name: str, data: Experiments
) -> Floats:
    """The members' weights for one output, by forward selection with non-negative least squares.

    Each round adds the member that gives the least residual × states^0.1. That is a heuristic, which prefers
    small members. A plant that does not settle gets one: two would leave a mode that no input can steer.
    """
    ensemble = forecaster.ensemble
    misses = _misses(comparisons, ensemble.probabilities, output)
    matrix, target = _least_squares_problem(list(misses.values()))
    candidates = np.flatnonzero(ensemble.probabilities[:, output])
    states = np.array([_states(cast(Mixture, member), output) for member in ensemble.members])
    enough_states = ENOUGH_STATES * max(data.U.shape[1], 1)

    def cost(chosen: Ints) -> float:
        _, residual = nnls(matrix[:, chosen], target)
        return float(residual * states[chosen].sum() ** 0.1)

    weights = np.zeros(len(states))
    worst = dict.fromkeys(misses, np.inf)
    for _ in range(MOST_MEMBERS if forecaster.stability.settles else 1):
        chosen = min((np.union1d(np.flatnonzero(weights), [k]) for k in candidates), key=cost)
        if max(worst.values()) < REFUSED and states[chosen].sum() > enough_states:
            break
        weights[:] = 0
        weights[chosen] = nnls(matrix[:, chosen], target)[0]
        weights /= weights.sum()
        for subject, by_member in misses.items():
            worst[subject] = np.quantile(np.abs(by_member @ weights), JUDGED_QUANTILE)
        if max(worst.values()) <= CLOSE:
            break
    if missed := [subject for subject, miss in worst.items() if not miss < REFUSED]:
        raise ValueError(
            f"No compact model agrees with the predictor's {missed[0]} of {name} over the trained range: its "
            "members differ too much. Use linearize(u0) at your operating point, or bounds=True."
        )
    return weights


def _misses(comparisons: list[Comparison], probabilities: Floats, output: int) -> dict[str, Floats]:
    """For each subject, the members' differences (values, members) from the centre, in tolerances."""
    by_subject = {}
    for comparison in comparisons:
        tolerance = comparison.tolerance + SPREAD_SHARE * comparison.spread(probabilities)
        misses = (comparison.members - comparison.center[:, None]) / tolerance[:, None]
        defined = np.isfinite(comparison.center[:, output])
        if defined.any():
            own = misses[defined, :, output]
            by_subject[comparison.subject] = np.nan_to_num(own, nan=1e6, posinf=1e6, neginf=-1e6)
    return by_subject


def _least_squares_problem(misses: list[Floats]) -> tuple[Floats, Floats]:
    """The matrix and the target for weights w that minimise Σ over the subjects of mean |misses @ w|².

    A heavy last row makes the weights add up to 1. Then misses @ w is the miss of the weighted sum.
    """
    heavy = 1e4
    stacked = np.vstack([subject / np.sqrt(len(subject)) for subject in misses])
    triangle = np.linalg.qr(np.vstack([stacked.real, stacked.imag]), mode="r")
    matrix = np.vstack([triangle, np.full(stacked.shape[1], heavy)])
    return matrix, np.r_[np.zeros(len(triangle)), heavy]


def _states(member: Mixture, output: int) -> int:
    """About how many states a member needs for one output, once its long dead times are shortened."""
    depths = (part.structure.depths for part in member.members if output in part.outputs)
    return 1 + sum(int(np.minimum(own, DELAY_STATES + 2).sum()) for own in depths)


def _parts(forecaster: Forecaster, weights: Floats) -> list[Recursion]:
    """The members' recursions, whose outputs are scaled by the `weights` (members, outputs)."""
    parts = []
    means = np.array([process.mean for process in forecaster.processes])
    for member, own in zip(forecaster.ensemble.members, weights, strict=True):
        for part in cast(Mixture, member).members:
            if not own[part.outputs].any():
                continue
            offset, scale = part.offset.copy(), part.scale.copy()
            shown = part.structure.n_inputs + np.arange(len(part.outputs))
            offset[shown] = own[part.outputs] * (offset[shown] + means[part.outputs])
            scale[shown] *= own[part.outputs]
            parts.append(replace(part, offset=offset, scale=scale))
    return parts
