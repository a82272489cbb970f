"""One free-run step of the centre and its edges as a `Program`, for python-control, CasADi and C.

It mirrors `Forecaster.advance` and `BandModel.edges`, and is checked against them before it is used.
"""

from typing import Any

import numpy as np

from ..data.arrays import Floats
from ..data.channels import Channels
from ..numerics.program import Program
from ..numerics.symbols import record, symbols
from ..systems.ensemble import AS_MEAN_DISTANCE, Ensemble
from ..uncertainty.band_model import BandModel
from ..uncertainty.envelope import NORMAL_95, Envelope, reach
from ..uncertainty.error_process import ErrorProcess
from ..uncertainty.runs import start_free_run
from ..uncertainty.steering import Edges, Steering
from ..uncertainty.support import Support
from .recorded_systems import UnrecordableError, layer, network_at, slid, steps_of
from .self_check import require_agreement
from .state_layout import StateLayout


def band_program(model: BandModel, channels: Channels, steering: Steering) -> Program:
    """From (the state, the inputs that moved) to (the next state, the centre, and the two edges).

    The state's first entry is 1 while the run is sound. After an input or a result that is not finite it is
    0 for good, and the outputs are NaN: a clip or a median further on could make them look right again.
    """
    if model.paper is not None:
        raise UnrecordableError("with cv=None its edges are in outward-rounded arithmetic")
    layout = StateLayout(model.forecaster, model.data)

    def step(x: Any, moving: Any) -> Any:
        after, edges = _advance(model, layout, x, with_resting(channels, moving), steering.coverage)
        sound = (abs(x[0] - 1) < 1e-3) & all_finite([*moving, *_stacked(edges).flat])
        after[0] = sound
        shown = _stacked(model.limited(steering.apply(edges)))
        return np.concatenate([after, np.where(sound, shown.ravel(), np.nan)])

    program = record(step, layout.size, len(channels.moving))
    _check(program, model, layout, channels, steering)
    return program


def with_resting(channels: Channels, moving: Any) -> Any:
    u = symbols(channels.resting)
    u[channels.moving] = moving
    return u


def all_finite(values: list[Any]) -> Any:
    return np.isfinite(sum(abs(value) for value in values))


def _stacked(edges: Edges) -> Any:
    """Shaped (rows, 3, outputs)."""
    return np.stack([edges.center, edges.lower, edges.upper], axis=1)


def _check(
    program: Program, model: BandModel, layout: StateLayout, channels: Channels, steering: Steering
) -> None:
    forecaster, data = model.forecaster, model.data

    def advance(x: Floats, U: Floats) -> tuple[Floats, Floats]:
        state = layout.unpack(x)[0]
        try:
            forecast = forecaster.advance(state, U)
        except ValueError:  # The run has diverged, so the predictor gives no band to compare with.
            return np.array(np.nan), x
        edges = model.limited(steering.apply(model.edges(forecast, steering.coverage)))
        return _stacked(edges), layout.pack(state, 0)

    first = start_free_run(forecaster, data.U, data.Y[: forecaster.warmup])
    require_agreement(program, advance, layout.pack(first, 0), data, channels.moving)


def _advance(model: BandModel, layout: StateLayout, x: Any, u: Any, coverage: float) -> tuple[Any, Edges]:
    forecaster, ensemble, p = model.forecaster, model.forecaster.ensemble, model.data.Y.shape[1]
    counts, systems, history, held, *beliefs = layout.parts(x)
    (given, age, free), lead = np.split(np.floor(counts[1:] + 0.5), [3])
    runs, systems = steps_of(ensemble.systems, systems[0], u)
    outputs = np.stack(runs)
    own = _center(ensemble, outputs)
    window, history = slid(forecaster.window, history, u, own)
    if forecaster.correction is not None:
        outputs = outputs + network_at(forecaster.correction, window)
        own = _center(ensemble, outputs) if forecaster.corrects_center else own
    depth, allowance = _judged(forecaster.support, window[forecaster.window.newest[: len(u)]])
    held = held + (allowance[p:-1] - held) / forecaster.time
    errors, variance, means, covariances = zip(
        *(_coasted(*each, age) for each in zip(forecaster.processes, beliefs[:p], beliefs[p:], strict=True)),
        strict=True,
    )
    expected = outputs + np.stack(errors, axis=1)
    middle = _center(ensemble, expected)
    center = np.where(free, own, middle) if forecaster.own_free_run else middle
    beyond, more = _judged(model.envelope.levels, middle)
    terms = _terms(
        model.envelope, window, _spread(model, expected, middle), symbols(variance),
        np.maximum(np.maximum(allowance[:p], held), more), 1 + allowance[-1],
    )  # fmt: skip
    below, above = reach(terms, model.envelope.at(coverage))
    outside = depth + _judged(forecaster.support, u)[0] + beyond > 0
    if not forecaster.settles:
        outside = outside | (np.max(lead) > model.data.lengths.max())
    after = [symbols([1.0, given, age + 1, free]), lead + 1, systems, history, held, *means, *covariances]
    lower, upper = middle - below, middle + above
    return np.concatenate(after), Edges(
        center[None], lower[None], upper[None], lead[None], symbols([outside])
    )


def _center(ensemble: Ensemble, outputs: Any) -> Any:
    return outputs[0] if ensemble.nominal is not None else _members_center(ensemble, outputs)


def _members_center(ensemble: Ensemble, outputs: Any) -> Any:
    members, cut = (
        outputs[-len(ensemble.members) :].reshape(len(ensemble.weights), ensemble.folds, -1),
        ensemble.trimmed,
    )
    center = []
    for output, weights in enumerate(ensemble.weights.T):
        kinds = [
            (weight, _median(members[k, :, output])) for k, weight in enumerate(weights.tolist()) if weight
        ]
        total = 0.0
        for k, (weight, value) in enumerate(kinds):
            below = sum(
                w * (v <= value if j < k else v < value) for j, (w, v) in enumerate(kinds) if cut and j != k
            )
            share = (np.minimum(below + weight, 1 - cut) - np.maximum(below, cut)) / (1 - 2 * cut)
            total = total + np.where(share > 0, share * value, 0.0)
        center.append(total)
    return symbols(center)


def _median(values: Any) -> Any:
    """Of those that have not diverged."""
    ranked, count = list(np.where(np.isfinite(values), values, np.inf)), np.sum(np.isfinite(values))
    for last in reversed(range(len(ranked))):
        for k in range(last):
            ranked[k : k + 2] = np.minimum(*ranked[k : k + 2]), np.maximum(*ranked[k : k + 2])
    median: Any = np.nan
    for n in range(1, len(ranked) + 1):
        median = np.where(count == n, 0.5 * (ranked[(n - 1) // 2] + ranked[n // 2]), median)
    return median


def _spread(model: BandModel, outputs: Any, middle: Any) -> Any:
    ensemble, resolution = model.forecaster.ensemble, model.forecaster.resolution
    if not ensemble.members:
        return np.zeros(len(middle))
    scatter_center = middle
    if ensemble.kept:
        copies = _members_center(ensemble, outputs)
        scatter_center = np.where(abs(copies - middle) < 2 * ensemble.extent, copies, middle)
    farthest = 2 * np.maximum(ensemble.extent, abs(scatter_center - ensemble.middle))
    away = outputs[-len(ensemble.members) :] - scatter_center
    squares = np.where(abs(away) < farthest, away, farthest) ** 2 + resolution**2
    roots = np.sum(ensemble.probabilities * np.sqrt(np.sqrt(np.sqrt(squares))), axis=0)
    return AS_MEAN_DISTANCE * ((roots**2) ** 2 - resolution)


def _judged(support: Support, signals: Any) -> tuple[Any, Any]:
    """As `Support.judge`."""
    places, (low, high) = layer(support.axes, signals), support.bounds.T
    depths = np.maximum(np.minimum(np.minimum(places - low, high - places), (high - low) / 2), 0)
    allowances = support.effects * (depths * (1 + depths))[:, None]
    return np.max(depths, initial=0.0), np.max(allowances, axis=0, initial=0.0)


def _coasted(process: ErrorProcess, means: Any, upper: Any, age: Any) -> tuple[Any, Any, Any, Any]:
    """Each system's expected error and their variance; and the next means and covariance."""
    model, triangle = process.model, np.triu_indices(len(means))
    P = symbols(np.zeros(model.A.shape))
    P[triangle] = P.T[triangle] = upper

    def times(matrix: Any, columns: Any) -> Any:
        return (
            symbols([layer(matrix, column) for column in columns.T]).reshape(columns.shape[1], len(matrix)).T
        )

    early = sum(share * (age == t) for t, share in enumerate(model.early.tolist()))
    after = times(model.A, times(model.A, P).T) + model.Q + early * model.Q_early
    (variance,) = layer(model.C, times(model.C[None], P))
    errors = times(model.C[None], means)[0] + process.mean
    return errors, np.maximum(variance, 0) + model.R, times(model.A, means).ravel(), after[triangle]


def _terms(envelope: Envelope, window: Any, spread: Any, variance: Any, allowance: Any, stretch: Any) -> Any:
    """As `Envelope.terms`."""
    network, fitted, (short, long, far) = envelope.network, envelope.calibration, envelope.variances
    sums = layer(network.W1.lower, window) - network.W1.lower @ envelope.offset
    bumps = np.tanh(sums + network.b1.upper) - np.tanh(sums + network.b1.lower)
    widths = layer(network.W2.lower, bumps) + (network.b2.upper - network.b2.lower)
    scales = stretch * ((fitted.floor + fitted.gain * widths).reshape(2, -1) + spread)
    late = np.clip((variance - short) / (long - short + 1e-6 * short), 0, 1)
    grown = envelope.growth * np.maximum(np.minimum(variance, far) - long, 0) + np.maximum(variance - far, 0)
    extra = stretch**2 * grown + (allowance / NORMAL_95) ** 2 * np.minimum(variance / long, 1)
    return np.stack([(1 - late) * scales[0] ** 2, late * scales[1] ** 2, extra])
