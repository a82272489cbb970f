"""What a real loop will do: plausible plants under a controller, each with its own disturbances."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from ..band import Band
from ..data.arrays import Floats, Ints
from ..data.channels import Channels
from ..data.signals import Signals
from ..systems.ensemble import RUNAWAY
from ..systems.linear import Linear
from ..systems.protocol import Dynamics
from ..systems.stability import come_to_rest, steady_states
from ..uncertainty.band_model import BandModel
from ..uncertainty.corrected_system import predicting_ensemble
from ..uncertainty.sampling import mark_diverged, require_few_values
from .controller import loop_of, positions_of, read_any_controller
from .disturbances import disturbance_paths, observer_errors
from .loop import LoopSimulator
from .members import Members
from .model_error import ModelError
from .operating_point import BETWEEN_LEVELS, place_in_data
from .plausible import Plants
from .ranges import range_of
from .scenario import Scenario
from .tuning.pid import RealPID
from .tuning.result import Tuning

NEAREST = 0.05  # the share of the log, nearest to the first set point, whose inputs are the first guess
SETTLED = 0.002
MISSED = 0.01  # of an output's logged range: so far from its set point, it has not reached it
SHORTEST_RUN_IN, LONGEST_RUN_IN = 30, 20_000


@dataclass(frozen=True, eq=False, repr=False)
class ClosedLoop:
    """Runs of a loop. Get them from `IntervalPredictor.closed_loop`.

    Attributes
    ----------
    outputs, inputs : Band
        Of the measured outputs, and of what the controller sets, without any load. The centre is the
        median. A run that has diverged counts as outside, so if many have, the edges are infinite.
    output_runs, input_runs : ndarray of shape (n, samples) or (n, samples, channels)
        From where a run diverged it is +inf and −inf in turn, so its maximum and minimum pass every limit.
    diverged : float
        The share of the runs that went ten trained ranges away.
    notes : tuple of str
        What `closed_loop` warned of.
    """

    outputs: Band
    inputs: Band
    output_runs: Floats
    input_runs: Floats
    diverged: float
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        return f"ClosedLoop({len(self.output_runs)} runs, {self.diverged:.1%} diverged, {self.outputs!r})"


def close_loop(
    model: BandModel, channels: Channels, controller: Any, scenario: Scenario, n: int, coverage: float,
    rng: np.random.Generator,
) -> ClosedLoop:  # fmt: skip
    model = model.round_center
    forecaster, data, ensemble = model.forecaster, model.data, model.forecaster.ensemble
    R, loads, driven = scenario.R, scenario.loads, scenario.driven
    outputs, inputs = Signals.of(channels)
    among_moving = np.searchsorted(channels.moving, driven)
    inputs = inputs[among_moving]
    times = np.arange(len(R)) * (channels.dt or 1.0)
    controlled = np.arange(len(outputs))
    if isinstance(controller, Tuning):
        rows, columns = positions_of(controller, outputs, inputs)
        controlled = rows[np.argsort(columns)]
        pid = RealPID(
            controller.sampled_every(channels.dt)[np.argsort(columns)], scenario.limits, controlled, R[0]
        )
        controller_at: Callable[[float, Floats], Dynamics] = pid.at
    else:
        controller_at = read_any_controller(
            controller, outputs, inputs, channels.dt, ensemble.extent, times[-1]
        )
    require_few_values(n, len(R), len(outputs) + len(inputs))

    members = Members.at(
        forecaster, data, *_settled_point(model, R[0], controlled, scenario.held + loads[0], driven)
    )
    error = ModelError.of(members, forecaster, data)
    ranges = np.ptp(data.U, axis=0)
    typical = Plants.typical(members, error.filters)
    plants = Plants.draw(members, error, n, rng)
    first_action = (members.u0 - loads[0])[driven]
    if isinstance(controller, Tuning):
        state = pid.state_giving(first_action)
    else:
        state = _state_giving(controller_at(0.0, R[0]), first_action, len(outputs), ranges[driven])
    plant = typical.between(typical.outputs, among_moving).state_space(0)
    at_once = forecaster.window.direct[driven].any() or any(
        m.linear.D[:, among_moving].any() for m in members.members
    )
    loop = LoopSimulator(
        controller_at=controller_at,
        controller_state=state,
        first_set_point=R[0],
        u0=members.u0,
        y0=members.y0,
        moving=channels.moving,
        driven=driven,
        feedthrough=plant.D if at_once else None,
        error_sizes=ensemble.extent,
        tolerance=1e-7 * ranges[driven],
        runaway=ensemble.middle + RUNAWAY * np.outer([-1, 1], ensemble.extent),
        limits=model.limits,
        input_limits=scenario.limits,
    )

    # The loop settles at the first set point and load, while the controller's clock stands at 0.
    run_in = _run_in(loop_of(plant, loop.linear_controller(0.0)), forecaster.time)
    times, R, loads = (np.concatenate([rows[:1].repeat(run_in, axis=0), rows]) for rows in (times, R, loads))
    with np.errstate(all="ignore"):
        usual_Y, usual_U = _undisturbed_run(loop, typical, times, R, loads, data.U)
        if forecaster.stability.unstable:
            disturbances = observer_errors(error, len(R), n, rng)
        else:
            disturbances = disturbance_paths(model, usual_U, members.y0, n, coverage, rng)
        Y, U = (runs[:, run_in:] for runs in loop.run(plants, times, R, loads, disturbances))
    outside, between = place_in_data(model, usual_U[run_in:], usual_Y[run_in:])
    diverged = float(np.isnan(Y[:, -1, 0]).mean())
    first_outputs = usual_Y[run_in]
    first_inputs = (usual_U - loads)[run_in, driven]
    at_limit = np.any(np.abs(first_inputs - scenario.limits) < loop.tolerance, axis=0)
    misses = np.abs(first_outputs - R[0]) / ensemble.extent
    worst = controlled[np.argmax(misses[controlled])]
    notes = []
    if at_limit.any() and misses[worst] > MISSED:
        limited = inputs[np.flatnonzero(at_limit)].valued(first_inputs[at_limit])
        notes.append(
            "The first set point is out of reach within input_limits. The loop starts at the limit "
            f"{limited}, with {outputs.names[worst]} near {first_outputs[worst]:.4g} instead of "
            f"{R[0, worst]:.4g}."
        )
    if diverged:
        notes.append(f"The loop diverged in {diverged:.1%} of the runs.")
    if between.any():
        notes.append(BETWEEN_LEVELS)

    def shaped(runs: Floats) -> Floats:
        return runs[..., 0] if channels.flat and runs.shape[-1] == 1 else runs

    def band(runs: Floats, signals: Signals) -> Band:
        lower, center, upper = range_of(shaped(runs), coverage)
        warmup = np.zeros(len(center), dtype=bool)
        return Band(center, lower, upper, outside, warmup, coverage, signals.names, channels.dt)

    bands = band(Y, outputs), band(U, inputs)
    return ClosedLoop(*bands, shaped(mark_diverged(Y)), shaped(mark_diverged(U)), diverged, tuple(notes))


def _undisturbed_run(
    loop: LoopSimulator, typical: Plants, times: Floats, R: Floats, loads: Floats, trained: Floats
) -> tuple[Floats, Floats]:
    """The outputs and all inputs of one run, which shows where the plant is, and so how large its errors are.

    The inputs are kept within a range of the `trained` ones, and stand at the start's if the run diverges.
    """
    (Y,), (driven,) = loop.run(typical, times, R, loads, np.zeros((1, *R.shape)))
    U = loop.u0 + loads - loads[0]
    ranges = np.ptp(trained, axis=0)
    U[:, loop.driven] = np.where(np.isnan(driven), U[:, loop.driven], driven + loads[:, loop.driven])
    U = np.clip(U, trained.min(axis=0) - ranges, trained.max(axis=0) + ranges)
    return np.where(np.isnan(Y), loop.runaway[1], Y), U


def _settled_point(
    model: BandModel, r: Floats, controlled: Ints, usual: Floats, driven: Ints
) -> tuple[Floats, Floats | None]:
    """Trained inputs that hold the `controlled` outputs near `r`.

    If the plant does not settle there, `r` is returned with them.
    """
    forecaster = model.forecaster
    data = model.data
    ensemble = predicting_ensemble(model.forecaster)
    distances = np.nan_to_num(np.abs(data.Y - r) / ensemble.extent, nan=1.0)[:, controlled].sum(axis=1)
    guess = data.U[distances <= np.quantile(distances, NEAREST)].mean(axis=0)
    low, high = data.U.min(axis=0)[driven], data.U.max(axis=0)[driven]

    def inputs(shares: Floats) -> Floats:
        u = usual.copy()
        u[driven] = low + (shares - 1) * (high - low)
        return u

    def miss(shares: Floats) -> Floats:
        u = inputs(shares)[None]
        outputs = ensemble.run(steady_states(ensemble, u, forecaster.time), u[:, None].copy())[0]
        return np.nan_to_num((ensemble.center(outputs)[0, 0] - r) / ensemble.extent, nan=1.0)[
            controlled
        ].clip(-10, 10)

    shares = np.clip(1 + (guess[driven] - low) / (high - low), 1, 2)
    if not forecaster.stability.settles:
        return inputs(shares), r
    u = inputs(least_squares(miss, shares, bounds=(1, 2), diff_step=0.01, xtol=1e-3, max_nfev=6).x)
    return u, None if come_to_rest(ensemble, u[None], forecaster.time)[1][0] else r


def _state_giving(controller: Dynamics, u: Floats, n_errors: int, ranges: Floats) -> Floats:
    """A state in which the controller rests at the output `u`, if it has one, as an integrator does.

    Otherwise the nearest to that, as for one integrator that drives two inputs.
    """
    none = np.zeros((1, 1, n_errors))

    def rests(state: Floats) -> Floats:
        output, after = controller.run(state[None], none)
        return np.nan_to_num(np.r_[output[0, 0] - u, after[0] - state])

    zeros = np.zeros(controller.n_states)
    found = []
    if not controller.n_states:
        return zeros
    # A saturated controller shows no slope, so the search begins on several scales.
    for size in (0, 1, -1, 30, -30, 0.03, 1000):
        state = least_squares(rests, zeros + size * (np.abs(u) + ranges / 100).max(), x_scale="jac").x
        if np.all(np.abs(rests(state)) < 1e-3 * np.r_[ranges, zeros + np.abs(state).max() + 1e-12]):
            return np.asarray(state)
        found.append(state)
    return np.asarray(found[0])


def _run_in(loop: Linear, time: float) -> int:
    """The samples in which a linear loop settles. An unstable one gets few, so that its growth is seen."""
    if loop.radius > 1 + 1e-9:
        return SHORTEST_RUN_IN
    steps = loop.step_response(
        int(np.clip(min(8 / (1 - loop.radius + 2e-9), 200 * time), 100, LONGEST_RUN_IN))
    )
    moving = np.abs(steps - steps[-1]).max(axis=(1, 2)) > SETTLED * np.abs(steps).max()
    return max(int(np.flatnonzero(moving).max(initial=0)), SHORTEST_RUN_IN)
