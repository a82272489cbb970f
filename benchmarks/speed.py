"""Speed and memory, each as a ratio to a peer in the same run, after compilation.

Usage: python benchmarks/speed.py. Run it on an otherwise idle machine with two cores or more.
"""

import math
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import control
import numpy as np
from scipy.signal import lfilter
from sklearn.base import clone
from sysidentpy.basis_function import Polynomial
from sysidentpy.model_structure_selection import FROLS
from sysidentpy.parameter_estimation import LeastSquares

from ivnn_sysid import Interval, IntervalPredictor, Record, WhiteBox, write_report
from ivnn_sysid.export.control_system import CenterSystem, as_control
from ivnn_sysid.network.shallow import IntervalNetwork, Network


def seconds(*jobs, repeats=5):
    """The best time of each job. They take turns, so that a busy moment hits them alike."""
    times = np.empty((repeats, len(jobs)))
    for repeat, index in np.ndindex(times.shape):
        started = time.perf_counter()
        jobs[index]()
        times[repeat, index] = time.perf_counter() - started
    return times.min(axis=0)


def report(work, peer, times):
    print(f"| {work} | {peer} | {times[0] / times[1]:.2f} | {times[0]:.2g} s, {times[1]:.2g} s |", flush=True)


def long_record(samples):
    rng = np.random.default_rng(0)
    u = np.repeat(rng.uniform(-1, 1, samples // 10), 10)
    inner = lfilter([0, 0.06, 0.05], [1, -1.6, 0.7], np.tanh(1.5 * u))
    return u, inner + 0.2 * inner**2 + 0.02 * rng.normal(size=samples)


def peer_polynomial(train):
    return FROLS(
        xlag=2,
        ylag=2,
        n_terms=8,
        order_selection=False,
        basis_function=Polynomial(2),
        estimator=LeastSquares(),
    ).fit(X=train.X, y=train.y[:, None])


def prediction(default, train, test):
    polynomial = peer_polynomial(train)
    wrapped, given = IntervalPredictor(polynomial).fit(train), test.y[:50]
    for X in (test.X, np.tile(test.X, (20, 1))):
        for name, model in (("round a sysidentpy polynomial", wrapped), ("default model", default)):
            times = seconds(
                lambda model=model, X=X: model.predict_interval(X, y_init=given),
                lambda X=X: polynomial.predict(X=X, y=given[:2, None]),
            )
            report(f"Free run of {len(X):,} with a band, {name}", "sysidentpy's `predict`", times)
    stream, rows = default.stream(test.X[:50], given), range(50, len(test))
    times = seconds(
        lambda: [stream.step(test.X[t], test.y[t]) for t in rows],
        lambda: [polynomial.predict(X=test.X[t - 2 : t + 1], y=test.y[t - 2 : t, None]) for t in rows],
    )
    report("One `stream()` step", "one sysidentpy step", times / len(rows))


def features(default, train, test, folder):
    fit = partial(IntervalPredictor(random_state=0, verbose=False).fit, train)
    rolling, free = (
        partial(default.predict_interval, test, **mode) for mode in ({"horizon": 10}, {"warmup": 50})
    )
    report("`horizon=10` on 1,000 samples", "the free run", seconds(rolling, free))
    report(
        "`write_report`",
        "the fit",
        seconds(partial(write_report, default, folder / "r.html"), fit, repeats=2),
    )

    def rates(t, x, u, params):
        inflow = params["gain"] * (u[0] + 1)
        return [inflow - params["first"] * math.sqrt(max(x[0], 0)), (x[0] - x[1]) / params["lag"]]

    tank = control.nlsys(
        rates,
        lambda t, x, u, params: x[1],
        inputs=1,
        outputs=1,
        states=2,
        params={"gain": 0.2, "first": 0.3, "lag": 3},
    )
    u = train.X[:100, 0]
    y = control.input_output_response(tank, np.arange(100), u, [1, 1]).outputs + 0.01 * np.random.default_rng(
        0
    ).normal(size=100)
    box = WhiteBox(tank, {"gain": (0.01, 1), "first": (0.01, 1), "lag": (1, 20)}, dt=1, random_state=0)
    for work, model in (("`WhiteBox`", clone(box)), ("A band round that `WhiteBox`", IntervalPredictor(box))):
        report(
            f"{work}, own equations, 100 samples",
            "a default fit on 1,000",
            seconds(partial(model.fit, u, y), fit, repeats=2),
        )

    starts = (True, default.stream(test[:50]).state), (False, 0)
    runs = [
        partial(
            control.input_output_response, default.to_control(bounds=bounds), np.arange(1000), test.X.T, state
        )
        for bounds, state in starts
    ]
    report("One step of the exported band", "of the centre alone", seconds(*runs) / 1000)

    pi, r = control.tf([0.11, -0.1], [1, -1], 1), np.repeat([0.0, 0.5], 250)
    members, channels = default.forecaster_.ensemble.members, default.channels_
    loops = [
        control.feedback(as_control(CenterSystem(m, channels), channels, 1) * control.ss(pi)) for m in members
    ]
    times = seconds(
        partial(default.closed_loop, pi, r),
        lambda: [control.input_output_response(loop, np.arange(500), r) for loop in loops],
        repeats=2,
    )
    report(
        "200 closed loops of 500 steps",
        "python-control on each member in turn",
        times * [1, 200 / len(loops)],
    )


def intervals():
    rng = np.random.default_rng(0)
    weights, Q = (
        [rng.normal(size=shape) for shape in ((10, 8), 10, (1, 10), 1)],
        rng.normal(size=(100_000, 8)),
    )
    for activation in ("tanh", "relu"):
        point = Network(*weights, activation)
        wide = IntervalNetwork(*(Interval(w - 0.01, w + 0.01) for w in weights), activation)
        times = seconds(lambda wide=wide: wide(Q), lambda point=point: point(Q))
        report(f"Interval evaluation, {activation}", "point evaluation", times)


def scaling():
    """This runs in a process of its own, so that the peak of memory is its own."""
    u, y = long_record(1_000_000)
    model = IntervalPredictor(random_state=0).fit(u[:1000], y[:1000])
    times = seconds(
        lambda: model.fit(u[:100_000], y[:100_000]), lambda: model.fit(u[:10_000], y[:10_000]), repeats=1
    )
    report("Fit on 10⁵ samples", "on 10⁴", times)
    for name, mode in (("Free run", {"warmup": 50}), ("Horizon 10", {"horizon": 10})):
        jobs = [lambda n=n, mode=mode: model.predict_interval(u[:n], y=y[:n], **mode) for n in (10**6, 10**5)]
        report(f"{name} on 10⁶ samples", "on 10⁵", seconds(*jobs, repeats=2))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)
    print(f"Peak memory of those three: {peak:.2f} GiB", flush=True)


def two_jobs():
    u, y = long_record(20_000)
    models = [IntervalPredictor(random_state=0, n_jobs=n_jobs, verbose=False) for n_jobs in (2, 1)]
    times = seconds(*(lambda model=model: model.fit(u, y) for model in models), repeats=1)
    same = np.array_equal(*(np.asarray(model.predict_interval(u[:2000])) for model in models))
    report(
        f"Fit on 20,000 samples with `n_jobs=2` ({'same' if same else 'DIFFERENT'} result)",
        "`n_jobs=1`",
        times,
    )


def start_up(model):
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder) / "model.ivnn")
        ours = f"import ivnn_sysid; ivnn_sysid.load({str(path)!r})"
        ours += ".predict_interval([0.5] * 99, y_init=[0.0] * 20)"
        codes = ours, "import sklearn, control"
        jobs = [lambda code=code: subprocess.run([sys.executable, "-c", code], check=True) for code in codes]
        report("Import, load and first prediction", "importing scikit-learn and control", seconds(*jobs))


if __name__ == "__main__":
    if sys.argv[1:] == ["scaling"]:
        sys.exit(scaling())
    record = Record(*long_record(2000))
    train, test = record[:1000], record[1000:]
    default = IntervalPredictor(random_state=0).fit(train)
    print("| Work | Beside | Time ratio | Times |\n|---|---|---|---|")
    prediction(default, train, test)
    with tempfile.TemporaryDirectory() as folder:
        features(default, train, test, Path(folder))
    intervals()
    two_jobs()
    start_up(default)
    subprocess.run([sys.executable, __file__, "scaling"], check=True)
