"""Read the records of format 1 as plain data, and build today's objects from them.

Models, weights, blocks, data, updates, names and settings carry over as they are. The band's tables have no
counterpart, so `calibrate_again` makes the band anew from the rest.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..data.arrays import Floats
from ..numerics.parallel import workers
from ..uncertainty.static.adaptation import recalibrated, replayed
from .building import build
from .kinds import fitted_fields, given_fields
from .uncalibrated import Fields, Uncalibrated, ensemble_of, predictor_with, stability_of

PLAIN = (
    "banding", "calibration", "committee", "cross_fit", "envelope", "forecaster", "levels", "quantiles",
    "residual_filter", "scaling", "state_prior", "static_model", "support", "window",
)  # fmt: skip
ADDED: dict[str, Fields] = {
    "channels": dict.fromkeys(
        ("groups_name", "input_units", "output_units", "seen_inputs", "seen_outputs", "source")
    ),
    "interval_network": {"offset": None},
    "interval_predictor": {"output_limits": None, "effort": "normal", "feedback": "auto"},
    "recipe": {"input_dtypes": None},
    "white_box": {"x0": None, "vectorized": "auto"},
    **{name: {"recorded": False, "vectorized": None} for name in ("stepper", "compiled_stepper")},
}
FILTER_LAGS, FILTER_MEANS = 8, np.array([8.0, 32.0, 128.0])


def convert(name: str, fields: Fields) -> Any:
    if name in PLAIN:
        return SimpleNamespace(**fields)
    fields = ADDED.get(name, {}) | fields
    if "forecaster_" in fields:
        return _dynamic(name, fields)
    if name in CONVERTERS:
        return CONVERTERS[name](fields)
    return build(name, fields)


def _start_prior(old: Fields) -> Any:
    """Its precision already held the noise."""
    return build("start_prior", old | {"noise": np.ones(1), "forgetting": 1.0, "seen": None})


def _started(dynamics: Any, old: Fields) -> Any:
    prior = old["prior"]
    m = len(old["u0"])
    p = len(old["y0"])
    seen = old.get("seen_states", ())
    if prior is None:
        regression = np.zeros((1 + m + p, 0))
        precision = np.eye(0)
        noise = np.ones(p)
    else:
        first = prior.offset - old["u0"] @ prior.gain
        regression = np.vstack([first, prior.gain, np.zeros((p, len(first)))])
        precision = np.linalg.inv(prior.covariance)
        noise = prior.noise
    tried = seen[:: 1 + len(seen) // 8] if len(seen) else None
    fields = {
        "regression": regression,
        "precision": precision,
        "noise": noise,
        "forgetting": 1.0,
        "seen": tried,
    }
    return build("started", {"dynamics": dynamics, "prior": build("start_prior", fields), "usual": old["y0"]})


def _part(name: str, old: Fields) -> Any:
    return build(name, {field: old[field] for field in given_fields(name) | fitted_fields(name)})


def _error_process(weights: Floats) -> Any:
    """The next error was a weighted sum of the last few, and of three running means."""
    size = FILTER_LAGS + len(FILTER_MEANS)
    gain = np.r_[1.0, np.zeros(FILTER_LAGS - 1), 1 / FILTER_MEANS]
    A = np.diag(np.r_[np.zeros(FILTER_LAGS), 1 - 1 / FILTER_MEANS]) + np.diag(
        np.arange(1, size) < FILTER_LAGS, -1
    )
    A = power = A + np.outer(gain, weights)
    Q = stationary = np.outer(gain, gain)
    for _ in range(14):
        stationary, power = stationary + power @ stationary @ power.T, power @ power
    model = {"A": A, "C": np.eye(size)[0], "Q": Q, "R": 1e-9, "initial": stationary}
    model |= {"Q_early": np.zeros_like(Q), "early": np.zeros(0)}
    return build("error_process", {"mean": 0.0, "model": build("state_space", model)})


def _ensemble(forecaster: Any, fit: Any) -> Any:
    committee, window = forecaster.committee, forecaster.window
    m = len(window.direct)
    p = committee.weights.shape[1]
    nominal, members, weights = None, committee.members, committee.weights
    if committee.edges[1] == 1:
        nominal, members = members[0], members[1:]
        weights = np.ones((min(len(members), 1), p))
    judged = fit is not None and fit.judges is not None
    optimism = None
    if fit is not None and fit.kept:
        optimism = np.zeros((len(members), p))  # `calibrate_again` finds it
    ensemble = ensemble_of({
        "members": members, "weights": weights,
        "blocks": np.zeros(0, np.int64) if fit is None else fit.blocks,
        "middle": window.low[m:] + window.extent[m:] / 2, "extent": window.extent[m:], "nominal": nominal,
        "optimism": optimism, "notes": () if fit is None else fit.notes, "trimmed": 0.0,
    })  # fmt: skip
    return ensemble if judged else ensemble.in_sample()


def _dynamic(name: str, fields: Fields) -> Any:
    old = fields["forecaster_"]
    m, p = len(old.window.direct), len(old.filter.coefficients)
    nowhere = {"axes": np.zeros((0, m)), "bounds": np.zeros((0, 2)), "effects": np.zeros((0, 2 * p + 1))}
    forecaster = build("forecaster", {
        "ensemble": _ensemble(old, fields.get("cross_fit_")),
        "processes": tuple(map(_error_process, old.filter.coefficients)),
        "window": build("window", {"lags": 1, "direct": old.window.direct, "n_outputs": p}),
        "support": build("support", nowhere), "warmup": old.warmup, "time": old.window.response_time,
        "stability": stability_of(fields["settles_"], old.window.response_time, 0.0),
        "free_run": "corrected model" if old.own_start else "middle", "correction": None,
    })  # fmt: skip
    if name != "interval_predictor":
        return _part(name, fields | {"_forecaster": forecaster})
    banding = fields["banding_"]
    corrected = old.correction is not None
    band = Uncalibrated(forecaster, banding.data, banding.updates, banding.absorbed, corrected)
    return predictor_with(band, fields, fields["channels_"], fields["model_"], fields["_recipe"])


def _steering(old: Fields) -> Any:
    levels = old.pop("window")
    ranges = {"middle": levels.output_middle, "extent": levels.output_extent}
    return build("steering", old | ranges | {"response_time": levels.response_time})


def _support(old: Any) -> Any:
    axes = np.array([axis for axis, holes in zip(old.axes.T, old.holes, strict=True) for _ in holes])
    return build(
        "support",
        {"axes": axes, "bounds": np.vstack(old.holes), "effects": np.full((len(axes), 1), old.slope)},
    )


def _regressor(fields: Fields) -> Any:
    name = "interval_network_regressor"
    if "model_" not in fields:
        return build(name, fields)
    old = fields["model_"]
    budget = build("budget", {"fitted": 0.0, "excess": np.zeros((2, 1, len(old.supports)))})
    parts = {key: getattr(old, key) for key in ("network", "interval_network", "samples", "settings")}
    parts |= {"calibration": None, "budget": budget, "supports": tuple(map(_support, old.supports))}
    with workers(None):
        held_out = old.scalings[0].held_out is not None
        rng = np.random.default_rng(0)
        model = recalibrated(build("static_band", parts), old.interval_network, held_out, rng)
    given = fields | {"model_": model, "_adaptation": replayed(model, fields["_adaptation"])}
    return _part(name, dict.fromkeys(fitted_fields(name)) | given)


def _white(old: Fields) -> Any:
    """It had no typical values of the states."""
    limits = np.pad(old["state_limits"], ((0, 1), (0, 0)), constant_values=np.nan)
    return build("white", old | {"state_limits": limits})


CONVERTERS: dict[str, Callable[[Fields], Any]] = {
    "start_prior": _start_prior,
    "linear": lambda old: _started(_part("linear", old), old),
    "nonlinear": lambda old: _started(_part("equations", old), old),
    "steering": _steering,
    "white": _white,
    "interval_network_regressor": _regressor,
}
