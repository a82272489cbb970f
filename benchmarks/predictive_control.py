"""Predictive control of a noisy simulated tank, with the set point at the overflow limit.

Usage: python benchmarks/predictive_control.py [SEEDS]. Each seed has its own training log and its own noise.
"""

import sys
import time

import casadi
import control
import control.flatsys
import control.optimal
import numpy as np

from ivnn_sysid import IntervalPredictor, datasets, plants

LIMIT, HORIZON, WARMUP, APPROACH, STEPS = 12.0, 15, 30, 20, 60
TIMED_SEEDS = 3  # of the slow way


def with_casadi(model, dt, constrained):
    """The controller of tutorials/predictive_control.ipynb: three moves, and a soft limit on ten samples."""
    step, opti = model.to_casadi(), casadi.Opti()
    state, last = opti.parameter(step.size1_in(0)), opti.parameter()
    pump, excess = opti.variable(1, 3), opti.variable()
    _, level, _, upper = step.mapaccum(15)(state, casadi.kron(pump, np.ones((1, 5))))
    changes, limited = (
        casadi.diff(casadi.horzcat(last, pump), 1, 1),
        upper if constrained == "level_upper" else level,
    )
    opti.minimize(casadi.sumsqr(level - LIMIT) + 20 * casadi.sumsqr(changes) + 100 * excess)
    opti.subject_to([opti.bounded(1.6, pump, 4.4), excess >= 0, limited[5:] <= LIMIT + excess])
    inner = {"print_iter": False, "print_header": False, "print_info": False, "error_on_fail": False}
    quiet = dict.fromkeys(("print_header", "print_iteration", "print_status", "print_time"), False)
    settings = {"hessian_approximation": "limited-memory", "tol_pr": 1e-3, "tol_du": 0.1, "max_iter": 6}
    opti.solver("sqpmethod", {"expand": True, "qpsol": "qrqp", "qpsol_options": inner} | quiet | settings)
    solve = opti.to_function("plan", [state, last, pump], [pump[0]])
    return lambda now, before: float(solve(now, before, before))


def with_control(model, dt, constrained):
    """As many unknowns and the same horizon, with the soft limit as a penalty."""
    system = model.to_control()
    limited = system.output_labels.index(constrained)

    def cost(x, u):
        outputs = system.output(0, x, u)
        return (outputs[0] - LIMIT) ** 2 + 100 * max(outputs[limited] - LIMIT, 0) ** 2

    problem = control.optimal.OptimalControlProblem(
        system, np.arange(HORIZON) * dt, cost, [control.optimal.input_range_constraint(system, [1.6], [4.4])],
        basis=control.flatsys.PolyFamily(3, HORIZON * dt), initial_guess=np.full((1, HORIZON), 3.4),
        minimize_options={"ftol": 1e-3},
    )  # fmt: skip
    return lambda now, before: problem.compute_trajectory(now, print_summary=False).inputs[0, 0]


def run(model, dt, plan, seed):
    """At each scored step: the measured level, the half-width at the horizon, and the solver's time."""
    tanks, stream, pump = plants.two_tanks(dt), model.stream(), 3.3
    rng, levels, disturbance, log = np.random.default_rng(seed), np.array([10.6, 10.6]), 0.0, []
    for step in range(WARMUP + APPROACH + STEPS):
        started = time.perf_counter()
        if step >= WARMUP:
            pump = plan(stream.state, pump)
        seconds, measured = time.perf_counter() - started, levels[1] + rng.normal(0, 0.1)
        log.append((measured, stream.forecast(np.full(HORIZON, pump)).width[-1] / 2, seconds))
        stream.step(pump, measured)
        disturbance = 0.935 * disturbance + rng.normal(0, 0.018)
        levels = tanks.dynamics(0, levels, [pump + disturbance])
    return log[-STEPS:]


def main(seeds):
    logs = {
        (planner, constrained): []
        for planner, constrained in (
            (with_casadi, "level_upper"),
            (with_control, "level_upper"),
            (with_casadi, "level"),
        )
    }
    for seed in range(seeds):
        train, _ = datasets.make_two_tanks(random_state=seed)
        model = IntervalPredictor(random_state=0).fit(train)
        for (planner, constrained), log in logs.items():
            if planner is with_control and seed >= TIMED_SEEDS:
                continue
            log += run(model, train.dt, planner(model, train.dt, constrained), seed)
    for (planner, constrained), log in logs.items():
        level, half_width, seconds = np.array(log).T
        print(
            f"{planner.__name__}, on {constrained}: over the limit in {np.mean(level > LIMIT):.1%} of steps, "
            f"{np.mean(LIMIT - level) / half_width.mean():.2f} half-widths below it on average, "
            f"{seconds.mean():.4f} s a step ({seconds.max():.2f} s at most)"
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 20)
