"""What a real loop will do: plausible plants under a controller, each with its own disturbances."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import inv
from scipy.optimize import least_squares

from ..band import Band
from ..data.arrays import Flags, Floats, Ints, refuse_where
from ..data.channels import Channels
from ..data.query import Query
from ..numerics.kalman import square_root
from ..systems.ensemble import RUNAWAY
from ..systems.linear import Linear
from ..systems.linearisation import linearised, state_sizes
from ..systems.protocol import Dynamics
from ..systems.steady_state import come_to_rest
from ..uncertainty.band_model import BandModel
from ..uncertainty.sampling import require_few_values, sampled_pieces
from .controller import loop_of, read_controller
from .loop import Loop
from .members import Members
from .model_error import ModelError
from .plausible import Plants
from .ranges import range_of
from .signals import Signals, by_name

NEAREST = 0.05  # the share of the log, nearest to the first set point, whose inputs are the first guess
SETTLED = 0.02
SHORTEST_RUN_IN, LONGEST_RUN_IN = 30, 20_000


@dataclass(frozen=True, eq=False, repr=False)
class ClosedLoop:
    """Runs of a loop. Get them from `IntervalPredictor.closed_loop`.

    Attributes
    ----------
    outputs, inputs : Band
        Of the measured outputs, and of the inputs that the controller sets. The centre is the median. A run
        that has diverged counts as outside, so if many have, the edges are infinite.
    output_runs, input_runs : ndarray of shape (n, samples) or (n, samples, channels)
        NaN from where a run diverged.
    diverged : float
        The share of the runs that went ten trained ranges away.
    """

    outputs: Band
    inputs: Band
    output_runs: Floats
    input_runs: Floats
    diverged: float

    def __repr__(self) -> str:
        return f"ClosedLoop({len(self.output_runs)} runs, {self.diverged:.1%} diverged, {self.outputs!r})"


def close_loop(
    model: BandModel, channels: Channels, controller: Any, r: Any, hold: Any, n: int, coverage: float,
    rng: np.random.Generator,
) -> ClosedLoop:  # fmt: skip
    forecaster, data, ensemble = model.forecaster, model.data, model.forecaster.ensemble
    R, (usual, driven) = _read_set_points(channels, r), _read_held(channels, hold, data.usual_inputs)
    outputs, inputs = Signals.of(channels)
    among_moving = np.searchsorted(channels.moving, driven)
    inputs = inputs[among_moving]
    dynamics = read_controller(controller, outputs, inputs, channels.dt, ensemble.extent)
    require_few_values(n, len(R), len(outputs) + len(inputs))

    members = Members.at(forecaster, data, *_settled_point(model, R[0], usual, driven))
    error, ranges = ModelError.of(members, forecaster, data), np.ptp(data.U, axis=0)
    typical, plants = Plants.typical(members, error.filters), Plants.draw(members, error, n, rng)
    state = _state_giving(dynamics, members.u0[driven], len(outputs), ranges[driven])
    plant = typical.between(typical.outputs, among_moving).state_space(0)
    linear = linearised(dynamics, state, np.zeros(len(outputs)), state_sizes(state[None]), ensemble.extent)
    at_once = forecaster.window.direct[driven].any() or any(
        m.linear.D[:, among_moving].any() for m in members.members
    )
    loop = Loop(
        dynamics, state, members.u0, members.y0, channels.moving, driven,
        inv(np.eye(len(driven)) + linear.D @ plant.D) if at_once else None, 1e-7 * ranges[driven],
        ensemble.middle + RUNAWAY * np.outer([-1, 1], ensemble.extent), model.limits,
    )  # fmt: skip

    run_in = _run_in(loop_of(plant, linear), forecaster.time)
    R = np.vstack([np.tile(R[0], (run_in, 1)), R])
    with np.errstate(all="ignore"):
        # The disturbances' size depends on where the plant is, which one run without them shows.
        U = np.tile(members.u0, (len(R), 1))
        U[:, driven] = (
            np.nan_to_num(loop.run(typical, R, np.zeros((1, *R.shape)))[1][0] - U[:, driven]) + U[:, driven]
        )
        U = np.clip(U, data.U.min(axis=0) - ranges, data.U.max(axis=0) + ranges)
        disturbances, outside = _disturbances(model, error, U, members.y0, n, coverage, rng)
        Y, U = (runs[:, run_in:] for runs in loop.run(plants, R, disturbances))
    Y, U = Y[..., 0] if channels.flat else Y, U[..., 0] if channels.flat and len(driven) == 1 else U

    def band(runs: Floats, signals: Signals) -> Band:
        lower, center, upper = range_of(runs, coverage)
        return Band(
            center,
            lower,
            upper,
            outside[run_in:],
            np.zeros(len(center), bool),
            coverage,
            signals.names,
            channels.dt,
        )

    return ClosedLoop(
        band(Y, outputs), band(U, inputs), Y, U, float(np.isnan(Y[:, -1].reshape(n, -1)[:, 0]).mean())
    )


def _read_set_points(channels: Channels, r: Any) -> Floats:
    if not channels.n_inputs:
        raise ValueError("A series with no input cannot be controlled.")
    if not np.ndim(r) or not len(r):
        raise ValueError("r must have one row for each sample, such as np.full(500, 2.0).")
    R = channels.outputs(r, "r")
    refuse_where(np.isnan(R), "r has NaN", channels.output_names, "Every set point must be known.")
    return R


def _read_held(channels: Channels, hold: Any, usual: Floats) -> tuple[Floats, Ints]:
    """The `usual` inputs with those that are held, and the columns of the others."""
    held, row = {} if hold is None else by_name(hold, channels.input_labels, "hold"), usual.astype(object)
    row[list(held)] = list(held.values())
    driven = np.setdiff1d(channels.moving, list(held)).astype(np.int64)
    if not len(driven):
        raise ValueError("hold leaves no input for the controller.")
    return channels.inputs(row[None], "hold")[0], driven


def _settled_point(model: BandModel, r: Floats, usual: Floats, driven: Ints) -> tuple[Floats, Floats | None]:
    """Trained inputs that hold the outputs near `r`; and `r` too, if the plant does not settle there."""
    forecaster, data, ensemble = model.forecaster, model.data, model.forecaster.ensemble
    distances = np.nan_to_num(np.abs(data.Y - r) / ensemble.extent, nan=1.0).sum(axis=1)
    guess = data.U[distances <= np.quantile(distances, NEAREST)].mean(axis=0)
    low, high = data.U.min(axis=0)[driven], data.U.max(axis=0)[driven]

    def inputs(shares: Floats) -> Floats:
        u = usual.copy()
        u[driven] = low + (shares - 1) * (high - low)
        return u

    def miss(shares: Floats) -> Floats:
        u = inputs(shares)[None]
        outputs = ensemble.run(come_to_rest(ensemble, u, forecaster.time)[0], u[:, None].copy())[0]
        return np.nan_to_num((ensemble.center(outputs)[0, 0] - r) / ensemble.extent, nan=1.0).clip(-10, 10)

    shares = np.clip(1 + (guess[driven] - low) / (high - low), 1, 2)
    if not forecaster.settles:
        return inputs(shares), r
    u = inputs(least_squares(miss, shares, bounds=(1, 2), diff_step=0.01, xtol=1e-3, max_nfev=6).x)
    return u, None if come_to_rest(ensemble, u[None], forecaster.time)[1][0] else r


def _state_giving(controller: Dynamics, u: Floats, n_errors: int, ranges: Floats) -> Floats:
    """A state in which the controller rests at the output `u`, if it has one, as an integrator does."""
    none = np.zeros((1, 1, n_errors))

    def rests(state: Floats) -> Floats:
        output, after = controller.run(state[None], none)
        return np.nan_to_num(np.r_[output[0, 0] - u, after[0] - state])

    zeros = np.zeros(controller.n_states)
    # A saturated controller shows no slope, so the search begins on several scales.
    for size in (0, 1, -1, 30, -30, 0.03, 1000) if len(zeros) else ():
        state = least_squares(rests, zeros + size * (np.abs(u) + ranges / 100).max(), x_scale="jac").x
        if np.all(np.abs(rests(state)) < 1e-3 * np.r_[ranges, zeros + np.abs(state).max() + 1e-12]):
            return np.asarray(state)
    return zeros


def _run_in(loop: Linear, time: float) -> int:
    """The samples in which a linear loop settles. An unstable one gets few, so that its growth is seen."""
    if loop.radius > 1 + 1e-9:
        return SHORTEST_RUN_IN
    steps = loop.step_response(
        int(np.clip(min(8 / (1 - loop.radius + 2e-9), 200 * time), 100, LONGEST_RUN_IN))
    )
    moving = np.abs(steps - steps[-1]).max(axis=(1, 2)) > SETTLED * np.abs(steps).max()
    return max(int(np.flatnonzero(moving).max(initial=0)), SHORTEST_RUN_IN)


def _disturbances(
    model: BandModel,
    error: ModelError,
    U: Floats,
    y0: Floats,
    n: int,
    coverage: float,
    rng: np.random.Generator,
) -> tuple[Floats, Flags]:
    """Paths (n, time, outputs) of the error under the inputs `U`, and the rows that lie outside the data."""
    paths, outside = np.zeros((n, len(U), len(y0))), model.forecaster.support.judge(U, U)[0] > 0
    if model.forecaster.growth:  # no free run exists, so these are the errors of the observers
        for output, process in enumerate(error.processes):
            states = rng.standard_normal((n, len(process.model.C))) @ square_root(process.model.initial)
            paths[..., output] = process.model.deviations(states, np.arange(len(U)), rng)
        return paths, outside
    query = Query(U, y0[None], [slice(0, len(U))], warmup=1)
    for rows, forecast, runs in sampled_pieces(model, query, n, coverage, rng, apart=False):
        paths[:, rows] = runs - forecast.middle
        if model.forecaster.settles:
            outside[rows] |= model.terms(forecast)[1]
    return paths, outside
