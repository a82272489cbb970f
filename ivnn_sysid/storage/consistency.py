"""Checks that the parts of a loaded model fit together.

The compiled kernels check no bounds, so every size and index that they rely on is checked here. These are the
relations between records: the types and shapes within one are those that its class annotates.
`m` counts inputs, `p` outputs and `n` states.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..data.arrays import check_coverage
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
    offset = getattr(network, "offset", None)
    sizes = network.W1.shape[1], inputs if offset is None else len(offset), network.W2.shape[0]
    require(sizes == (inputs, inputs, outputs), "a network has the wrong size")


def _structure(shape: Any) -> None:
    _within(
        [shape.n_inputs, shape.n_outputs - 1, shape.latent, shape.hidden], 0, MOST_CHANNELS, "a model's size"
    )
    _within([lag for _, lag in shape.lagged], 0, MOST_STATES // (shape.n_inputs + shape.n_channels), "a lag")
    _within(
        len(shape.products) * max(map(len, shape.products), default=0), 0, MOST_STATES, "a polynomial's size"
    )


def _recursion(part: Any) -> None:
    shape = part.structure
    width = shape.n_inputs + shape.n_channels
    history = shape.order * shape.n_channels
    _shapes(part, theta=(shape.n_weights,), source=(width,))
    if part.prior is None:
        require(not shape.latent, "latent states have no prior")
    else:
        _shapes(part.prior, regression=(1 + shape.n_inputs + shape.n_outputs, history))
        require(len(part.prior.noise), "a prior has no noise")


def _gaussian(part: Any) -> None:
    shape = part.shape
    terms = len(part.shape.lagged)
    require(
        terms and not shape.latent and len(part.posteriors) == shape.n_outputs,
        "a Gaussian process has the wrong size",
    )
    _shapes(part, middle=(shape.n_inputs + shape.n_outputs,), scale=part.middle.shape)
    for posterior in part.posteriors:
        _shapes(posterior.mean, linear=(1 + terms,), centers=(len(posterior.mean.weights), terms))
        if posterior.root is not None:
            _shapes(posterior, root=(1 + terms + len(posterior.mean.weights),) * 2)


def _stepper(part: Any) -> None:
    _within(part.substeps, 1, MOST_SUBSTEPS, "stepper.substeps")
    require(not part.run_params, "a stepper has wrong settings")


def _compiled_stepper(part: Any) -> None:
    _stepper(part)
    system = part.copy.system
    *numbers, knots = (np.size((system.params | part.params)[name]) for name in system.updfcn.names)
    require(
        set(numbers) == {1} and knots >= 2 and system.nstates in (2, 3) and part.dt,
        "the tanks have the wrong size",
    )


def _system(part: Any, m: int, p: int) -> None:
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
        case "started":
            dynamics = part.dynamics
            require(kind_of(dynamics) and hasattr(dynamics, "run"), "a system has no dynamics")
            if kind_of(dynamics) == "equations":
                system = dynamics.stepper.copy.system
                require((system.ninputs, system.noutputs) == (m, p), "a system has the wrong size")
            if kind_of(dynamics) in ("linear", "equations"):
                _shapes(dynamics, u0=(m,), y0=(p,))
            _shapes(part, usual=(p,))
            _shapes(part.prior, regression=(1 + m + p, part.n_states), noise=(p,))
        case "white":
            _system(part.plant, m, p)
            _shapes(part.trained_on, U=(len(part.trained_on), m), Y=(len(part.trained_on), p))
            _shapes(part, initial_states=(len(part.trained_on.lengths), part.n_states))
            require(not part.shows_states, "a white box has the wrong outputs")
        case "grey":
            _system(part.white, m, p)
            _system(part.process, m + (p + part.white.n_states) * part.sees_states, p)
        case "per_output":
            require(len(part.parts) == p, "there is not one model for each output")
            for one in part.parts:
                require(kind_of(one) != "omitted", "an output has no model")
                _system(one, m, 1)


def _ensemble(part: Any) -> None:
    require(len(part.members) == part.folds * len(part.weights), "an ensemble has the wrong size")
    require(part.systems, "an ensemble is empty")
    _within(part.weights, 0, 1 + 1e-9, "ensemble.weights")
    require(kind_of(part) != "kept_model" or len(part.optimism) == part.folds, "a copy has no optimism")
    _within(part.trimmed, 0, 0.45, "ensemble.trimmed")
    _within(part.blocks, -1, 2**40, "ensemble.blocks")
    _finite(part, "middle", "extent")
    require((part.extent > 0).all(), "the training range is empty")


def _supports(support: Any, signals: int, columns: int) -> None:
    _shapes(support, axes=(len(support.axes), signals), effects=(len(support.axes), columns))


def _forecaster(part: Any) -> None:
    window = part.window
    m = len(window.direct)
    p = part.ensemble.n_outputs
    _within([p, part.warmup, window.lags * (m + p)], 1, MOST_STATES, "the warm-up or the window")
    require(len(part.processes) == window.n_outputs == p, "there is not one error process for each output")
    _within(part.time, 1, 2**40, "the response time")
    _within(part.stability.log_pole, -1, 1e3, "the growth rate")
    _supports(part.support, m, 2 * p + 1)
    for system in part.ensemble.systems:
        _system(system, m, p)
    if kind_of(posterior := part.ensemble) == "posterior_ensemble":
        require(posterior.draws, "a posterior has no draws")
        _shapes(posterior, inputs_before=(len(posterior.inputs_before), m))
        _within(posterior.share, 0, 1 + 1e-9, "the draws' share")
        for system in posterior.draws:
            _system(system, m, p)
    if part.correction is not None:
        _maps(part.correction, window.size, p)


def _calibration(part: Any) -> None:
    for field in ("floor", "gain", "sides", "extreme", "independent"):
        _within(getattr(part, field), 0, np.inf, f"calibration.{field}")


def _experiments(part: Any) -> None:
    _divides(part.edges, len(part.U), "experiments.edges")


def _band(part: Any) -> None:
    width_model = part.width_model
    window = part.forecaster.window
    p = part.forecaster.ensemble.n_outputs
    _shapes(part, errors=part.data.Y.shape)
    if kind_of(posterior := part.forecaster.ensemble) == "posterior_ensemble":
        _within(len(posterior.inputs_before), 1, len(part.data.lengths), "the number of experiments")
    require(part.forecaster.correction is not None or not part.corrections, "a correction is missing")
    for network in part.corrections:
        _maps(network, window.size, p)
    _within(width_model.excess_gain, 0, np.inf, "the band's growth")
    _shapes(width_model, usual=(2 * p,), correlation=(p, p))
    _shapes(width_model.calibration, floor=(2 * p,))
    _within(width_model.lead, 1, len(part.data), "the long lead")
    _maps(width_model.network, window.size, 2 * p)
    _supports(width_model.levels, p, p)
    if part.paper is not None:
        _maps(part.paper.network, window.size, p)
        require(part.paper.budget.excess.shape[2] == p, "a budget has the wrong size")


def _dynamic(model: Any) -> None:
    channels, window = model.channels_, model.forecaster_.window
    sizes = len(window.direct), window.n_outputs
    require((channels.n_inputs, channels.n_outputs) == sizes, "the channels do not match the model")
    _columns(sizes[0], channels.input_names, channels.input_units, channels.seen_inputs)
    _columns(sizes[1], channels.output_names, channels.output_units, channels.seen_outputs)
    require(channels.dt is None or 0 < channels.dt < np.inf, "the sample time is out of range")


def _columns(count: int, names: Any, units: Any, seen: Any) -> None:
    require(all(not labels or len(labels) == count for labels in (names, units)), "labels are missing")
    require(seen is None or seen.shape == (3, count), "the ranges do not match the channels")


def _point_model(model: Any) -> None:
    _dynamic(model)
    ensemble = model.forecaster_.ensemble
    require(
        kind_of(ensemble) == "refitted_model" and kind_of(ensemble.nominal) != "omitted",
        "a model has no system",
    )


def _interval_predictor(model: Any) -> None:
    _dynamic(model)
    check_coverage(model.coverage)
    band, channels = model.band_model_, model.channels_
    for data in (band.data, *band.updates):
        rows = max(len(data.U), 1)
        _shapes(data, U=(rows, channels.n_inputs), Y=(rows, channels.n_outputs))
    _within(band.absorbed, 0, len(band.updates), "band.absorbed")
    _shapes(band.forecaster.ensemble, blocks=(len(band.data),))
    require(model._recipe.rows in band.data.edges[1:], "recipe.rows is out of range")


def _static_band(part: Any) -> None:
    m, p = part.samples.Q.shape[1], part.samples.Y.shape[1]
    _maps(part.network, m, p)
    _maps(part.interval_network, m, p)
    require(len(part.supports) == part.budget.excess.shape[2] == p, "an output has no band")
    for support in part.supports:
        _supports(support, m, 1)
    if part.calibration is not None:
        _shapes(part.calibration, floor=(p,))


def _interval_network_regressor(model: Any) -> None:
    m, p = model.model_.samples.Q.shape[1], model.model_.samples.Y.shape[1]
    _shapes(model, input_offset_=(m,))
    _shapes(model._adaptation.steering, power=(p,))
    _columns(m, None, model.input_units_, model._seen_inputs)
    _columns(p, model.output_names_, model.output_units_, model._seen_outputs)


CHECKS: dict[str, Callable[[Any], None]] = {
    "structure": _structure,
    "recursion": _recursion,
    "gaussian": _gaussian,
    "stepper": _stepper,
    "compiled_stepper": _compiled_stepper,
    "forecaster": _forecaster,
    "calibration": _calibration,
    "experiments": _experiments,
    **dict.fromkeys(("ensemble", "posterior_ensemble", "refitted_model", "kept_model"), _ensemble),
    "band": _band,
    "static_band": _static_band,
    "interval_predictor": _interval_predictor,
    "interval_network_regressor": _interval_network_regressor,
}


def check(name: str, part: Any) -> None:
    """For a `part` of the kind `name`, which is fitted if it is an estimator."""
    if name in CHECKS:
        CHECKS[name](part)
    elif hasattr(part, "_forecaster"):
        _point_model(part)
