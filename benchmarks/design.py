"""The design tools on random simulated plants: how often the truth lies within what they say.

python benchmarks/design.py [FIRST_SEED]      60 linear plants and 30 with curves, in about five minutes
"""

import sys
import warnings

import control
import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from random_plants import RUN_IN, Plant
from scipy.signal import lfilter

from ivnn_sysid import IntervalPredictor

LINEAR, CURVED = 60, 30
OMEGA = np.geomspace(1e-3, np.pi, 300)
FALSE_ALARM_EVERY, WATCHED = 2000, 20_000
WARMUP, TRIALS, CHANGE = 20, 20, 300


def held(lower, truth, upper) -> float:
    return float(np.mean((lower <= truth + 1e-12) & (truth - 1e-12 <= upper)))


def ultimate_gain(responses: np.ndarray) -> np.ndarray:
    on_axis = np.pad(
        responses.imag[:, :-1] * responses.imag[:, 1:] < 0, ((0, 0), (0, 1)), constant_values=True
    )
    return 1 / np.maximum(-(responses.real * on_axis).min(axis=1), 1e-9)


def of_linearisation(model, plant, u0: float) -> dict[str, float]:
    found, truth = model.linearize(u0), plant.frequency_response(OMEGA)
    bode, step, gain = found.bode(OMEGA), found.step(), found.to_frame().iloc[0]
    safe = found.margins(1e-3, n=100).samples.gain.quantile(0.05) * 1e-3 / plant.ultimate_gain()
    relative = np.abs(truth / found.nominal(np.exp(1j * OMEGA)) - 1)
    system = model.to_control(bounds=False)
    exported = control.linearize(system, control.find_operating_point(system, np.zeros(system.nstates), [u0]))
    return {
        "safe gain is below the ultimate": safe <= 1,
        "median safe gain over the ultimate": safe,
        "magnitude held": held(bode.magnitude.lower, np.abs(truth), bode.magnitude.upper),
        "phase held": held(bode.phase.lower, np.degrees(np.unwrap(np.angle(truth))), bode.phase.upper),
        "step held": held(step.lower, lfilter(plant.b, plant.a, np.ones(len(step.time))), step.upper),
        "gain held": held(gain.lower, 1.0, gain.upper),
        "weight covers at all frequencies": np.all(relative <= np.abs(found.weight()(1j * OMEGA))),
        "export doubles the ultimate gain": ultimate_gain(exported(np.exp(1j * OMEGA))[None])[0]
        > 2 * plant.ultimate_gain(),
    }


def of_closed_loop(model, plant, rng) -> dict[str, float]:
    (kp, ki), r = plant.gentle_pi(), np.repeat([0.0, 0.4], [50, 350])
    loop = model.closed_loop(control.tf([kp + ki, -kp], [1, -1], 1), r, random_state=0)
    noise = np.array([plant.disturbance(RUN_IN + len(r), rng) for _ in range(100)])
    u, y = (runs[:, RUN_IN:] for runs in plant.regulate(np.pad(r, (RUN_IN, 0)), noise))
    scatter = np.ptp(np.quantile(y, [0.025, 0.975], axis=0), axis=0)
    return {
        "loop's outputs held": held(loop.outputs.lower.T, y, loop.outputs.upper.T),
        "loop's inputs held": held(loop.inputs.lower.T, u, loop.inputs.upper.T),
        "median loop width over the scatter": loop.outputs.width.mean() / scatter.mean(),
    }


def new_run(plant, rows: int, rng) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The inputs, the plant's response, and its disturbance."""
    u = plant.inputs(RUN_IN + rows, rng)
    return u[RUN_IN:], plant.respond(u)[RUN_IN:], plant.disturbance(rows, rng)


def of_whole_runs(model, plant, rng) -> dict[str, float]:
    inside, widths = [], []
    for _ in range(TRIALS):
        u, response, noise = new_run(plant, WARMUP + 200, rng)
        y = response + noise
        usual, whole = (model.predict_interval(u, y_init=y[:WARMUP], simultaneous=s) for s in (False, True))
        inside.append(whole.contains(y).all())
        widths.append(whole.width.mean() / usual.width.mean())
    return {"whole runs held": np.mean(inside), "median whole-run width over the usual": np.median(widths)}


def of_alarm(model, plant, rng) -> dict[str, float]:
    alarm, (u, response, noise) = model.alarm(FALSE_ALARM_EVERY), new_run(plant, WATCHED, rng)
    false, delays = alarm.scan(u, response + noise).sum() * FALSE_ALARM_EVERY / WATCHED, []
    for _ in range(TRIALS):
        u, response, noise = new_run(plant, CHANGE + 1000, rng)
        changed = np.arange(len(u)) >= CHANGE
        faults = 8 * np.hypot(plant.white, plant.coloured), -0.2 * response
        delays.append(
            [np.argmax(np.r_[alarm.scan(u, response + noise + changed * f)[CHANGE:], True]) for f in faults]
        )
    jump, loss = np.transpose(delays)
    return {
        "false alarms over those asked": false,
        "over twice the false alarms": false > 2,
        "jump caught in 50 samples": np.mean(jump <= 50),
        "lost gain caught in 1,000 samples": np.mean(loss < 1000),
        "median samples to catch lost gain": np.median(loss),
    }


def measure(model, plant, rng) -> dict[str, float]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        figures = (
            of_closed_loop(model, plant, rng) | of_whole_runs(model, plant, rng) | of_alarm(model, plant, rng)
        )
        return (of_linearisation(model, plant, 0.0) if plant.linear else {}) | figures


def on_seed(seed: int, linear: bool) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    plant = Plant.draw(rng, linear)
    while plant.linear != linear:
        plant = Plant.draw(rng, linear)
    return measure(IntervalPredictor(random_state=0).fit(*plant.training_log(rng)), plant, rng)


def summarise(rows: list[dict[str, float]]) -> pd.Series:
    table = pd.DataFrame(rows).astype(float)
    return pd.Series(
        {name: column.median() if "median" in name else column.mean() for name, column in table.items()}
    )


if __name__ == "__main__":
    first = int(sys.argv[1]) if sys.argv[1:] else 0
    rows = Parallel(-1)(delayed(on_seed)(first + k, k < LINEAR) for k in range(LINEAR + CURVED))
    print(
        pd.DataFrame({"linear": summarise(rows[:LINEAR]), "curved": summarise(rows[LINEAR:])})
        .round(3)
        .to_string()
    )
