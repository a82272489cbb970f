"""A check of the plausible plants against the response that the log gives without a model."""

import numpy as np

from ..data.arrays import Complexes, Floats
from .measured import MeasuredResponse
from .plausible import Plants
from .sensitivity import sensitivity

EXCESS = 2.0  # times the plants' largest gain; a measured point's standard error is under a tenth
LEAST_POINTS = 2


def missed_gain(plants: Plants, measured: MeasuredResponse) -> tuple[float, float] | None:
    """The frequency at which the log shows most gain beyond what any of the `plants` has, and that factor.

    None if it nowhere shows `EXCESS` times as much. A missed resonance does, and makes a margin too large.
    The log's response averages over all levels, so on a curved plant it may exceed the local one everywhere.
    That common factor is taken out first.
    """
    if not len(measured.omega):
        return None
    responses = np.abs(plants.frequency_responses(measured.omega))
    sizes = np.abs(measured.response)
    worst = None
    for output, column in np.ndindex(sizes.shape[1:]):
        shown = ~np.isnan(sizes[:, output, column])
        excess = _excess(sizes[shown, output, column], responses[:, shown, output, column])
        if np.count_nonzero(excess > EXCESS) >= LEAST_POINTS and (worst is None or excess.max() > worst[1]):
            worst = float(measured.omega[shown][np.argmax(excess)]), float(excess.max())
    return worst


def _excess(measured: Floats, plants: Floats) -> Floats:
    if not len(measured):
        return measured
    common = max(np.quantile(measured / (np.median(plants, axis=0) + 1e-300), 0.25), 1.0)
    return np.asarray(measured / (common * np.quantile(plants, 0.975, axis=0) + 1e-300))


def measured_peak(typical: Plants, measured: MeasuredResponse, controller: Complexes) -> tuple[float, float]:
    """The frequency and the size of a sensitivity peak that the `measured` response itself shows.

    `controller` (frequencies, loops) is the diagonal of C at its frequencies. The size is that of
    1 / |1 + L| in the worst loop, which `LEAST_POINTS` reach even two standard errors further from −1. As
    above, a factor between the measured gain and the `typical` plant's at all frequencies is taken out.
    """
    shown = ~np.isnan(measured.response).any(axis=(1, 2))
    if shown.sum() < LEAST_POINTS:
        return 0.0, 0.0
    omega, response, controller = measured.omega[shown], measured.response[shown], controller[shown]
    common = np.median(np.abs(response / (typical.frequency_responses(omega)[0] + 1e-300)), axis=0)
    S = np.einsum("fii->fi", sensitivity(response / common * controller[:, None]))
    errors = np.einsum("fii->fi", measured.error[shown] / common) * np.abs(controller)
    sizes = np.max(1 / (1 / np.abs(S) + 2 * errors), axis=1)
    point = np.argsort(sizes)[-LEAST_POINTS]
    return float(omega[point]), float(sizes[point])
