"""Checks that the parts of a loaded model fit together.

The compiled kernels check no bounds, so every size and index that they rely on is checked here. The types
of the fields have been checked already. `m` counts inputs, `p` outputs and `n` states.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..calibration.quantiles import PROBABILITIES
from ..forecasting.residual_filter import SIZE
from ..forecasting.window import LEVELS
from ..signals.arrays import check_coverage
from .archive import require
from .kinds import kind_of

# Counts that no array backs, and from which memory is allocated.
MOST_CHANNELS = 10**4
MOST_STATES = 10**6
MOST_SUBSTEPS = 10**4


def _shapes(part: Any, **shapes: tuple[int, ...]) -> None:
    for field, shape in shapes.items():
        require(getattr(part, field).shape == shape, f"{kind_of(part)}.{field} has the wrong shape")


def _finite(part: Any, *fields: str) -> None:
    for field in fields:
        require(np.isfinite(getattr(part, field)).all(), f"{kind_of(part)}.{field} is not finite")


def _within(values: Any, low: float, high: float, name: str) -> None:
    values = np.asarray(values)
    require(((low <= values) & (values <= high)).all(), f"{name} is out of range")


def _divides(edges: np.ndarray, total: int, name: str) -> None:
    _within(edges, 0, total, name)
    require(
        len(edges) > 1 and (edges[0], edges[-1]) == (0, total) and (np.diff(edges) > 0).all(),
        f"{name} are out of order",
    )


def _maps(network: Any, inputs: int, outputs: int) -> None:
    require((network.W1.shape[1], network.W2.shape[0]) == (inputs, outputs), "a network has the wrong size")


def _structure(shape: Any) -> None:
    _within(
        [shape.n_inputs, shape.n_outputs - 1, shape.latent, shape.hidden], 0, MOST_CHANNELS, "a model's size"
    )
    _within(shape.seen, 0, len(shape.lagged), "structure.seen")
    width = shape.n_inputs + shape.n_channels
    for channel, lag in shape.lagged:
        require(
            0 <= channel < width and (channel >= shape.n_inputs) <= lag <= MOST_STATES // width,
            "a lag is out of range",
        )
    _within([index for product in shape.products for index in product], 0, len(shape.lagged) - 1, "a factor")
    _within(
        len(shape.products) * max(map(len, shape.products), default=0), 0, MOST_STATES, "a polynomial's size"
    )


def _recursion(part: Any) -> None:
    shape = part.structure
    width, history = shape.n_inputs + shape.n_channels, shape.order * shape.n_channels
    _shapes(
        part, theta=(shape.n_weights,), source=(width,), offset=(width,), scale=(width,), limits=(4, width)
    )
    if part.prior is None:
        require(not shape.latent, "latent states have no prior")
    else:
        _shapes(
            part.prior,
            regression=(1 + shape.n_inputs + shape.n_outputs, history),
            precision=(history, history),
        )


def _gaussian(part: Any) -> None:
    shape, terms = part.shape, len(part.shape.lagged)
    require(
        terms and not shape.latent and len(part.posteriors) == shape.n_outputs,
        "a Gaussian process has the wrong size",
    )
    _shapes(part, middle=(shape.n_inputs + shape.n_outputs,), scale=part.middle.shape)
    for posterior in part.posteriors:
        _shapes(posterior.mean, linear=(1 + terms,), centers=(len(posterior.mean.weights), terms))
        if posterior.root is not None:
            _shapes(posterior, root=(1 + terms + len(posterior.mean.weights),) * 2)


def _state_space(part: Any, n: int, m: int, p: int) -> None:
    _shapes(part, u0=(m,), y0=(p,))
    require((part.prior is None) == (n == 0), "states have no prior")
    if n:
        _shapes(part.prior, offset=(n,), gain=(m, n), covariance=(n, n), process=(n, n), noise=(p,))


def _stepper(part: Any) -> None:
    _within(part.substeps, 1, MOST_SUBSTEPS, "stepper.substeps")
    require(
        part.method in ("rk4", "euler") and len(part.batched) == 2 and not part.run_params,
        "a stepper has wrong settings",
    )


def _compiled_stepper(part: Any) -> None:
    _stepper(part)
    system = part.copy.system
    *numbers, knots = (np.size((system.params | part.params)[name]) for name in system.updfcn.names)
    require(
        set(numbers) == {1} and knots >= 2 and system.nstates in (2, 3) and part.dt,
        "the tanks have the wrong size",
    )


def _simulator(part: Any, m: int, p: int) -> None:
    """Check that `part` maps `m` inputs to `p` outputs."""
    match kind_of(part):
        case "mixture":
            require(
                part.n_outputs == p and len(part.members) == len(part.weights) > 0,
                "a mixture has the wrong size",
            )
            for member in part.members:
                _within(member.source[: member.structure.n_inputs], 0, m - 1, "an input's column")
                _within(member.outputs, 0, p - 1, "an output's column")
        case "gaussian":
            require(
                (part.shape.n_inputs, part.shape.n_outputs) == (m, p), "a Gaussian process has the wrong size"
            )
        case "linear":
            n = len(part.A)
            _shapes(part, A=(n, n), B=(n, m), C=(p, n), D=(p, m))
            _state_space(part, n, m, p)
        case "nonlinear":
            require(kind_of(part.stepper) in ("stepper", "compiled_stepper"), "a system has no stepper")
            system, n, seen = part.stepper.copy.system, part.n_states, len(part.seen_states)
            require((system.ninputs, system.noutputs) == (m, p), "a system has the wrong size")
            _shapes(part, scales=(n,), seen_states=(seen, n), seen_outputs=(seen, p if n else 0))
            _state_space(part, n, m, p)
        case "white":
            _simulator(part.plant, m, p)
            _shapes(part.trained_on, U=(len(part.trained_on), m), Y=(len(part.trained_on), p))
            _shapes(part, initial_states=(len(part.trained_on.lengths), part.n_states))
            require(not part.shows_states, "a white box has the wrong outputs")
        case "grey":
            _simulator(part.white, m, p)
            _simulator(part.process, m + (p + part.white.n_states) * part.sees_states, p)
        case "per_output":
            require(len(part.parts) == p, "there is not one model for each output")
            for one in part.parts:
                require(kind_of(one) != "omitted", "an output has no model")
                _simulator(one, m, 1)


def _forecaster(part: Any) -> None:
    committee, window = part.committee, part.window
    m, p, members = window.n_inputs, committee.n_outputs, len(committee.members)
    _within([p, part.warmup], 1, MOST_STATES, "the warm-up or the number of outputs")
    _shapes(
        window, low=(m + p,), extent=(m + p,), gaps=(m, LEVELS), thin=(len(window.thin), m + 2), direct=(m,)
    )
    _finite(window, "low", "response_time")
    require((window.extent > 0).all() and window.response_time > 0, "the training range is empty")
    _shapes(part.filter, coefficients=(p, SIZE))
    _divides(committee.edges, members, "committee.edges")
    _shapes(committee, weights=(len(committee.edges) - 1, p), spread_weights=(members, p))
    _within(committee.spread_weights, 0, np.inf, "committee.spread_weights")
    for member in committee.members:
        _simulator(member, m, p)
    if part.correction is not None:
        _maps(part.correction, 2 * (m + p), p)


def _calibration(part: Any) -> None:
    envelope, m, p = part.envelope, part.forecaster.window.n_inputs, part.forecaster.committee.n_outputs
    starts, leads, quantiles = len(envelope.warmups) + 1, len(envelope.leads), envelope.quantiles
    table = (starts, leads, p)
    require(leads > 1 and (np.diff(envelope.leads) > 0).all(), "envelope.leads are out of order")
    _divides(envelope.warmups, part.forecaster.warmup, "envelope.warmups")
    _shapes(envelope, size=table, bias=table, distribution=table, spread=(leads, p), growth=(starts, p, 3))
    _shapes(envelope, drift=(p,), effects=(2, m + p, p), floor=(p,))
    _within(envelope.size, 0, np.inf, "envelope.size")
    _within(envelope.floor, 0, np.inf, "envelope.floor")
    _within([envelope.samples, envelope.longest_run], 1, 2**62, "envelope.samples")
    _within(envelope.distribution, 0, len(quantiles.rms) - 1, "envelope.distribution")
    _shapes(quantiles, rms=(len(quantiles.rms), p), independent=quantiles.rms.shape)
    _shapes(quantiles, signed=(*quantiles.rms.shape, len(PROBABILITIES)), absolute=quantiles.signed.shape)
    _maps(envelope.network, 2 * (m + p), 2 * p)


def _experiments(part: Any) -> None:
    require(len(part.U) == len(part.Y), "inputs and outputs differ in length")
    _divides(part.edges, len(part.U), "experiments.edges")


def _banding(part: Any) -> None:
    forecaster = part.calibration.forecaster
    for data in (part.data, *part.updates):
        rows = max(len(data.U), 1)
        _shapes(data, U=(rows, forecaster.window.n_inputs), Y=(rows, forecaster.committee.n_outputs))
    _shapes(part.calibration, targets=part.data.Y.shape, errors=part.data.Y.shape)
    _within(part.absorbed, 0, len(part.updates), "banding.absorbed")


def _dynamic(model: Any) -> None:
    channels, forecaster = model.channels_, model.forecaster_
    sizes = (forecaster.window.n_inputs, forecaster.committee.n_outputs)
    require((channels.n_inputs, channels.n_outputs) == sizes, "the channels do not match the model")
    for names, size in zip((channels.input_names, channels.output_names), sizes, strict=True):
        require(not names or len(names) == size, "the names do not match the channels")
    require(channels.dt is None or 0 < channels.dt < np.inf, "the sample time is out of range")
    _columns(channels.input_units, channels.seen_inputs, sizes[0])
    _columns(channels.output_units, channels.seen_outputs, sizes[1])


def _columns(units: Any, seen: Any, count: int) -> None:
    require(units is None or len(units) == count, "the units do not match the channels")
    require(seen is None or seen.shape == (3, count), "the ranges do not match the channels")


def _point_model(model: Any) -> None:
    _dynamic(model)
    own = model.simulator_ is model.forecaster_.committee.members[0]
    require(own and kind_of(model.simulator_) != "omitted", "a model has the wrong simulator")


def _interval_predictor(model: Any) -> None:
    _dynamic(model)
    check_coverage(model.coverage)
    fit, forecaster, data = model.cross_fit_, model.forecaster_, model.banding_.data
    shared = forecaster is model.banding_.calibration.forecaster and fit.committee is forecaster.committee
    require(shared, "the band belongs to another model")
    _shapes(fit, blocks=(len(data),))
    require(model._recipe.rows in data.edges[1:], "recipe.rows is out of range")
    if fit.judges is not None:
        _shapes(fit, judges=(len(fit.judges), *fit.committee.spread_weights.shape))


def _interval_network_regressor(model: Any) -> None:
    static, m = model.model_, model.n_features_in_
    rows, p = static.samples.Y.shape
    _shapes(model, input_offset_=(m,))
    _columns(model.input_units_, model._seen_inputs, m)
    _columns(model.output_units_, model._seen_outputs, p)
    _shapes(static.samples, Q=(rows, m), errors=(rows, p))
    _maps(static.network, m, p)
    _maps(static.interval_network, m, p)
    require([kind_of(scaling) for scaling in static.scalings] == ["scaling"] * p, "an output has no scaling")
    _shapes(model._adaptation.steering, moments=(p, 2, 3), power=(p,), feedback=(p,), margin=(2, p))


CHECKS: dict[str, Callable[[Any], None]] = {
    "structure": _structure,
    "recursion": _recursion,
    "gaussian": _gaussian,
    "stepper": _stepper,
    "compiled_stepper": _compiled_stepper,
    "forecaster": _forecaster,
    "calibration": _calibration,
    "experiments": _experiments,
    "banding": _banding,
    "interval_predictor": _interval_predictor,
    "interval_network_regressor": _interval_network_regressor,
    **dict.fromkeys(("neural_narx", "gaussian_process_narx", "white_box", "grey_box"), _point_model),
}
