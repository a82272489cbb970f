"""One compact, smooth model that agrees with the predictor's centre: a weighted sum of a few members."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
from scipy.optimize import nnls

from ..data.arrays import Floats, Names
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
DOUBT_SHARE = 0.25  # of the members' own disagreement, which is added to each tolerance
REFUSED = 3.0  # tolerances
RARE = (
    0.98  # the quantile of the misses that is judged: where the median changes members, the centre has kinks
)


def distil(forecaster: Forecaster, data: Experiments, rmse: Floats, names: Names) -> Dynamics:
    """A model that the user gave stands for itself. `names` are the outputs'."""
    ensemble = forecaster.ensemble
    model: Any
    if isinstance(ensemble, RefittedModel):
        model = ensemble.nominal
    else:
        with np.errstate(all="ignore"):
            comparisons = examine(forecaster, data, rmse)
            weights = np.column_stack(
                [_weights(forecaster, comparisons, o, name, data) for o, name in enumerate(names)]
            )
        model = with_short_delays(_parts(forecaster, weights), data)
    if forecaster.correction is None or not forecaster.corrects_center:
        return model
    return CorrectedSystem(model, forecaster.window, forecaster.correction, ensemble.middle)


def _weights(
    forecaster: Forecaster, comparisons: list[Comparison], output: int, name: str, data: Experiments
) -> Floats:
    """Members join one by one. Two that do not settle would leave a mode that no input can steer."""
    ensemble = forecaster.ensemble
    blocks = dict[str, Floats]()
    for comparison in comparisons:
        tolerance = comparison.tolerance + DOUBT_SHARE * comparison.doubt(ensemble.probabilities)
        misses = ((comparison.members - comparison.center[:, None]) / tolerance[:, None])[..., output]
        misses = np.nan_to_num(
            misses[np.isfinite(comparison.center[:, output])], nan=1e6, posinf=1e6, neginf=-1e6
        )
        blocks |= {comparison.subject: misses} if len(misses) else {}
    stacked = np.vstack([misses / np.sqrt(len(misses)) for misses in blocks.values()])
    # The weights add up to 1, so the sum's miss is the sum of the members' misses.
    system = np.vstack(
        [np.linalg.qr(np.vstack([stacked.real, stacked.imag]), mode="r"), np.full(stacked.shape[1], 1e4)]
    )
    wanted = 1e4 * np.eye(len(system))[-1]
    candidates = np.flatnonzero(ensemble.probabilities[:, output])
    states = np.array([_states(cast(Mixture, member), output) for member in ensemble.members])
    weights = np.zeros(len(states))
    worst = dict.fromkeys(blocks, np.inf)
    for _ in range(MOST_MEMBERS if forecaster.stability.settles else 1):
        sets = [np.union1d(np.flatnonzero(weights), [k]) for k in candidates]
        chosen = min(sets, key=lambda kept: nnls(system[:, kept], wanted)[1] * states[kept].sum() ** 0.1)
        if max(worst.values()) < REFUSED and states[chosen].sum() > ENOUGH_STATES * max(data.U.shape[1], 1):
            break
        weights[:] = 0
        weights[chosen] = nnls(system[:, chosen], wanted)[0]
        weights /= weights.sum()
        worst = {subject: np.quantile(np.abs(misses @ weights), RARE) for subject, misses in blocks.items()}
        if max(worst.values()) <= 1.5:
            break
    if missed := [subject for subject, miss in worst.items() if not miss < REFUSED]:
        raise ValueError(
            f"No compact model agrees with the predictor's {missed[0]} of {name} over the trained range: its "
            "members differ too much. Use linearize(u0) at your operating point, or bounds=True."
        )
    return weights


def _states(member: Mixture, output: int) -> int:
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
