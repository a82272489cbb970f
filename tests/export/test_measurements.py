"""The exports that take measurements, beside `stream` and `alarm`, on simulated plants."""

import ctypes
import subprocess

import numpy as np
import pytest
from scipy.signal import lfilter
from typer.testing import CliRunner

from ivnn_sysid import IntervalPredictor, NeuralNARX
from ivnn_sysid.cli import app

EVERY = 20_000


def plant(rows, seed, outputs):
    rng = np.random.default_rng(seed)
    u = rng.uniform(-1, 1, rows).repeat(15)[:rows]
    Y = np.column_stack([lfilter([0, 0, 0.2], [1, -0.8], np.tanh(u)), lfilter([0, 0.1], [1, -0.9], u)])
    return u[:, None], (Y + 0.02 * rng.normal(size=Y.shape))[:, :outputs]


def eventful(rows, outputs):
    """With gaps, inputs beyond the training log's, and two changes."""
    U, Y = plant(rows, 1, outputs)
    Y[np.random.default_rng(2).random(Y.shape) < 0.1] = np.nan
    Y[-900:-860] = np.nan
    Y[-800:-790, -1] += 0.5
    Y[-250:] *= 1.3
    U[-20:] = 2.0
    return U, Y


def in_python(model, stream, U, Y):
    alarm, rows = model.alarm(EVERY), []
    for u, y in zip(U, Y, strict=True):
        band = stream.step(u, y)
        flags = stream.outside, band.extrapolated[0], alarm.step(u, y), alarm.active
        rows.append(np.r_[band.center.ravel(), band.lower.ravel(), band.upper.ravel(), flags])
    return np.array(rows)


@pytest.mark.parametrize("outputs", [1, 2])
def test_the_c_forgets_its_start_and_gives_the_streams_band_and_the_alarms(outputs, tmp_path):
    model = IntervalPredictor(effort="quick", random_state=0).fit(*plant(300, 0, outputs))
    model.save(tmp_path / "m")
    command = [
        "export",
        str(tmp_path / "m"),
        "-o",
        str(tmp_path / "rig.c"),
        "--false-alarm-every",
        str(EVERY),
    ]
    assert CliRunner().invoke(app, command).exit_code == 0
    options = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
    subprocess.run(["cc", *options, "rig.c", "-o", "rig.so", "-lm"], cwd=tmp_path, check=True)
    library, state = ctypes.CDLL(str(tmp_path / "rig.so")), np.empty(len(model.stream().state))
    library.rig_start(state.ctypes)
    before = state.copy()
    assert library.rig_measure(state.ctypes, np.ones(outputs).ctypes) == 0  # no step awaits it
    assert state == pytest.approx(before)

    U, Y = eventful(5000, outputs)
    bands, flags = np.empty((len(U), 3, outputs)), []
    for u, y, band in zip(U, Y, bands, strict=True):
        library.rig_step(state.ctypes, u.ctypes, *(edge.ctypes for edge in band))
        flags.append(library.rig_measure(state.ctypes, y.copy().ctypes))
    found = np.c_[bands.reshape(len(U), -1), np.array(flags)[:, None] >> np.arange(4) & 1]

    stream = model.stream()
    stream.step(U[:-1000], Y[:-1000])
    wanted = in_python(model, stream, U[-1000:], Y[-1000:])
    np.testing.assert_allclose(found[-1000:, :-2], wanted[:, :-2], atol=1e-6)
    np.testing.assert_array_equal(found[:, -2], model.alarm(EVERY).scan(U, Y))
    np.testing.assert_array_equal(found[-1000:, -1], wanted[:, -1])
    assert found[:, -2].sum() == 2
    assert found[-1, -3] == 1


@pytest.mark.parametrize("coverage", [0.9, 1.0])
def test_casadi_goes_on_from_a_stream_of_an_updated_model(coverage):
    model = IntervalPredictor(NeuralNARX(2, 1, 2), coverage=coverage, cv=2, random_state=0)
    model.fit(*plant(300, 0, 1)).update(*plant(100, 3, 1))
    U, Y = (part[-950:-700] for part in eventful(1000, 1))
    stream = model.stream()
    stream.step(*plant(100, 4, 1))
    step = model.to_casadi(false_alarm_every=EVERY)
    _, *results = step.mapaccum(len(U))(stream.state, U.T, Y.T)
    found = np.vstack(results).T
    np.testing.assert_allclose(found[:, :-1], in_python(model, stream, U, Y)[:, :-1], atol=1e-9)


def test_a_dead_time_is_carried_once():
    u, y = plant(600, 0, 1)
    sizes = [
        len(IntervalPredictor(NeuralNARX([lag], 1, 1), random_state=0).fit(u, y).stream().state)
        for lag in (10, 50)
    ]
    assert sizes[0] < 150
    assert sizes[1] - sizes[0] < 2 * 40  # where six systems would take 240


def test_what_takes_no_measurements_says_so(unstable_log, lag_predictor):
    with pytest.raises(ValueError, match="only stream"):
        IntervalPredictor(effort="quick", random_state=0).fit(*unstable_log).to_casadi(
            false_alarm_every=EVERY
        )
    with pytest.raises(ValueError, match="centre alone"):
        lag_predictor.to_casadi(bounds=False, false_alarm_every=EVERY)
