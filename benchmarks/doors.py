"""Every public feature through each interface, on 100, 1,000 and 100,000 simulated rows.

Usage: python benchmarks/doors.py [ROWS ...]. Each cell is the time of one call, after compilation. The
command line runs in this process, so its start-up is left out: speed.py has that.
"""

import sys
import tempfile
import time
import warnings
from pathlib import Path

import control
import numpy as np
import pandas as pd
from scipy.signal import lfilter
from typer.testing import CliRunner

from ivnn_sysid import IntervalPredictor, Record, load, read_log, write_report
from ivnn_sysid.cli import app

ONE_BY_ONE = 2000  # a loop in Python is timed on so many rows at most, and scaled


def heated_mixer(rows):
    rng = np.random.default_rng(rows)
    U = np.column_stack([rng.uniform(0, 1, rows).repeat(hold)[:rows] for hold in (7, 12)])
    inner = lfilter([0, 0, 0.12], [1, -0.88], U[:, 0] / (0.5 + U[:, 1]) - 0.5)
    return Record(U, 30 + 10 * inner + 0.1 * rng.normal(size=rows), 1.0, ["heat", "flow"], ["T"])


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)))
    if result.exit_code:
        raise RuntimeError(result.output)


def time_all(rows, folder):
    record, times = heated_mixer(rows), {}
    X, y, log, saved = record.X, record.y, folder / "log.csv", folder / "model.ivnn"
    pd.DataFrame({"time": np.arange(rows), "heat": X[:, 0], "flow": X[:, 1], "T": y}).to_csv(log, index=False)
    pi, looped = control.tf([0.033, -0.03], [1, -1], 1), range(20, min(rows, ONE_BY_ONE))

    def timed(door, feature, job, scaled=False):
        started = time.perf_counter()
        result = job()
        times[door, feature] = (time.perf_counter() - started) * (rows / len(looped) if scaled else 1)
        return result

    timed("estimator", "read_log", lambda: read_log(log, ["heat", "flow"], ["T"]))
    model = timed("estimator", "fit", lambda: IntervalPredictor(random_state=0, verbose=False).fit(record))
    for feature, job in {
        "free run": lambda: model.predict_interval(record, warmup=20),
        "horizon=10": lambda: model.predict_interval(record, horizon=10),
        "simultaneous": lambda: model.predict_interval(record, warmup=20, simultaneous=True),
        "sample, 200 runs": lambda: model.sample(record, warmup=20),
        "summary": model.summary,
        "write_report": lambda: write_report(model, folder / "report.html"),
        "save": lambda: model.save(saved),
        "load": lambda: load(saved),
        "update": lambda: load(saved).update(record),
    }.items():
        timed("estimator", feature, job)
    plant = timed("design", "linearize", lambda: model.linearize([0.5, 0.5])[:, "heat"])
    alarm = timed("design", "alarm", lambda: model.alarm(10_000))
    for feature, job in {
        "step and bode": lambda: (plant.step(), plant.bode()),
        "margins": lambda: plant.margins(pi),
        "weight": plant.weight,
        "tune": plant.tune,
        "model.tune": lambda: model.tune(pairs={"T": "heat"}),
        "closed_loop, 500 steps": lambda: model.closed_loop(pi, np.repeat([30, 31], 250), hold={"flow": 0.5}),
        "alarm.scan": lambda: alarm.scan(record),
    }.items():
        timed("design", feature, job)
    for feature, live in {
        "step": model.stream(),
        "step, adapting": model.stream(adapt=True),
        "alarm.step": alarm,
    }.items():
        timed("stream", feature, lambda live=live: [live.step(X[t], y[t]) for t in looped], scaled=True)
    timed("stream", "forecast", lambda: model.stream(record[:20]).forecast(X))
    state = model.stream(record[:20]).state
    for feature, bounds in (("band", True), ("centre", False)):
        system = timed("python-control", f"export the {feature}", lambda b=bounds: model.to_control(bounds=b))
        timed(
            "python-control",
            f"first step of the {feature}",
            lambda s=system, b=bounds: s.dynamics(0, state if b else np.zeros(s.nstates), X[0]),
        )
        arguments = system, np.arange(len(looped)), X[looped].T, state if bounds else 0
        timed(
            "python-control",
            f"run the {feature}",
            lambda a=arguments: control.input_output_response(*a),
            True,
        )
    run = timed("CasADi", "export", model.to_casadi).mapaccum(len(looped))
    timed("CasADi", "run", lambda: run(state, X[looped].T), scaled=True)
    timed("CasADi", "export with measurements", lambda: model.to_casadi(false_alarm_every=10_000))
    for feature, arguments in {
        "fit": (log, "--inputs", "heat,flow", "--outputs", "T", "-o", saved),
        "predict": (saved, log, "-o", folder / "band.csv"),
        "export": (saved, "-o", folder / "model.c"),
        "export an FMU": (saved, "-o", folder / "model.fmu"),
        "tune": (saved, "--pairs", "T=heat"),
    }.items():
        timed("command line", feature, lambda f=feature, a=arguments: command(f.split()[0], *a))
    return times


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as name:
        time_all(150, Path(name))  # compiles and imports
        table = pd.DataFrame(
            {rows: time_all(rows, Path(name)) for rows in map(int, sys.argv[1:] or (100, 1000, 10**5))}
        )
    print(table.to_string(float_format="{:.2g}".format))
