"""do-mpc on the exported band of the simulated two tanks, with the upper edge under the set point.

python benchmarks/multiple_shooting.py
"""

import time
import warnings

import casadi
import numpy as np
from speed import seconds

from ivnn_sysid import IntervalPredictor, datasets

LIMIT = 11.0
FOR_KINKS = {
    "ipopt.hessian_approximation": "limited-memory",
    "ipopt.acceptable_tol": 1e10,
    "ipopt.acceptable_obj_change_tol": 1e-4,
    "ipopt.acceptable_constr_viol_tol": 1e-4,
    "ipopt.acceptable_iter": 5,
}
# Each one's options, and how many steps it runs. One that stalls takes minutes.
SETTINGS = {"for kinks": (FOR_KINKS, 60), "default": ({}, 4)}


def controller(step, dt, options):
    import do_mpc  # It warns of the extras that it lacks.

    plant = do_mpc.model.Model("discrete")
    x = plant.set_variable("_x", "x", step.size_in(0))
    after, center, _, upper = step(x, plant.set_variable("_u", "pump"))
    plant.set_rhs("x", after)
    plant.set_expression("miss", (center - LIMIT) ** 2)
    plant.set_expression("upper", upper)
    plant.setup()

    mpc = do_mpc.controller.MPC(plant)
    mpc.set_param(n_horizon=10, t_step=dt, nlpsol_opts=dict(options))
    mpc.settings.supress_ipopt_output()
    mpc.set_objective(lterm=plant.aux["miss"], mterm=casadi.DM(0))
    mpc.set_rterm(pump=0.1)
    mpc.set_nl_cons("overflow", plant.aux["upper"], ub=LIMIT, soft_constraint=True, penalty_term_cons=100)
    mpc.bounds["lower", "_u", "pump"], mpc.bounds["upper", "_u", "pump"] = 1.6, 4.4
    mpc.setup()
    return mpc


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    train, test = datasets.make_two_tanks(random_state=0)
    model = IntervalPredictor(random_state=0)
    (of_fit,) = seconds(lambda: model.fit(train), repeats=2)
    step = model.to_casadi()
    print("| Settings | Set-up, in fits | Median step | Longest | Solved | Last upper edge |")
    print("|---|---|---|---|---|---|")
    for name, (options, steps) in SETTINGS.items():
        started = time.perf_counter()
        mpc = controller(step, train.dt, options)
        set_up = time.perf_counter() - started
        state = model.stream(test.X[:50], test.y[:50]).state
        mpc.x0, mpc.u0 = state, test.X[49]
        mpc.set_initial_guess()
        times, solved = [], 0
        for _ in range(steps):
            started = time.perf_counter()
            pump = mpc.make_step(state)
            times.append(time.perf_counter() - started)
            solved += mpc.solver_stats["success"]
            state, _, _, upper = map(np.ravel, step(state, pump))
        timing = f"{set_up / of_fit:.1f} | {np.median(times):.2g} s | {max(times):.3g} s"
        print(f"| {name} | {timing} | {solved} of {steps} | {upper[0]:.2f} |", flush=True)
