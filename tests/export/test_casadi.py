"""The CasADi function and its C, against `predict_interval`."""

import copy
import ctypes
import subprocess
import sys

import casadi
import control
import numpy as np
import pytest
from scipy.signal import lfilter
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, PolynomialFeatures, StandardScaler
from sysidentpy.basis_function import Polynomial
from sysidentpy.model_structure_selection import FROLS
from sysidentpy.parameter_estimation import LeastSquares
from typer.testing import CliRunner

from ivnn_sysid import (
    GaussianProcessNARX,
    GreyBox,
    IntervalPredictor,
    NeuralNARX,
    Record,
    RegressorNARX,
    WhiteBox,
    datasets,
    plants,
)
from ivnn_sysid.cli import app

LAG = control.nlsys(lambda t, x, u, p: (10 + 2 * u - x) / p["tau"], states=1, inputs=1, params={"tau": 4.0})
MODELS = {
    "network": NeuralNARX(2, 2, 2),
    "Matérn": GaussianProcessNARX(xlag=[1], ylag=1),
    "white box": WhiteBox(LAG, {"tau": (1, 9)}, generations=5),
    "grey box": GreyBox(WhiteBox(LAG, {"tau": (1, 3)}, generations=5), mode="inputs", xlag=[1], ylag=1),
    "equations": LAG,
    "transfer function": control.tf([0.4], [1, -0.8], 1),
    "static": make_pipeline(StandardScaler(), Ridge()),
    "powers": RegressorNARX(make_pipeline(MinMaxScaler(), PolynomialFeatures(2), Ridge(1e-3)), [1], 1),
    "sysidentpy": FROLS(xlag=2, ylag=2, basis_function=Polynomial(2), estimator=LeastSquares()),
}


def stepped(function, state, U):
    """(centre and edges, time, outputs)."""
    return np.array([result.full().T for result in function.mapaccum(len(U))(state, U.T)[1:]])


def assert_same_band(model, U, Y, given=20, run=stepped):
    band = model.predict_interval(U, y_init=Y[:given])
    found = run(
        model.to_casadi(), model.stream(U[:given], Y[:given]).state, U[given:, model.channels_.moving]
    )
    wanted = np.array([band.center, band.lower, band.upper])[:, given:]
    np.testing.assert_allclose(found.reshape(wanted.shape), wanted, rtol=0, atol=1e-8)


@pytest.mark.parametrize("name", MODELS)
def test_each_kind_of_model(lag_plant, name):
    u, y = lag_plant(0, 200)
    point = (0, 10) if name == "transfer function" else None
    model = IntervalPredictor(MODELS[name], cv=2, dt=1, operating_point=point, random_state=0).fit(u, y)
    assert_same_band(model, 1.3 * u[:80, None], y)


def test_the_tanks_grey_box(measured_data):
    train, test = datasets.load_cascaded_tanks()
    grey = GreyBox(plants.tanks_white_box(generations=3, polish=0), xlag=2, ylag=2)
    assert_same_band(IntervalPredictor(grey, cv=2, random_state=0).fit(train[:300]), test.X[:200], test.y)


def test_an_ensemble_outside_its_data_after_an_update_and_within_limits(lag_predictor, lag_plant):
    u, y = lag_plant(3, 300)
    assert_same_band(lag_predictor, 2 * u[:, None], y, given=1)
    assert_same_band(copy.copy(lag_predictor).update(u, y + 0.2), 2 * u[:, None], y, given=50)
    settings = {"output_limits": (7, 13), "correct_center": True, "effort": "quick", "random_state": 0}
    assert_same_band(IntervalPredictor(**settings).fit(u, y), 2 * u[:, None], y)


def test_the_edges_have_the_slopes_of_the_band(lag_predictor, lag_plant):
    u, y = lag_plant(3, 30)
    stream, planned = lag_predictor.stream(u[:20], y[:20]), casadi.MX.sym("u", 1, 10)
    upper = lag_predictor.to_casadi().mapaccum(10)(stream.state, planned)[3][-1]
    slopes = casadi.Function("slopes", [planned], [casadi.gradient(upper, planned)])(u[20:]).full().ravel()
    nudged = [
        [stream.forecast(u[20:] + sign * nudge).upper[-1] for sign in (1, -1)] for nudge in 1e-6 * np.eye(10)
    ]
    assert slopes == pytest.approx(np.subtract(*np.transpose(nudged)) / 2e-6, abs=1e-5)


def test_a_solver_that_takes_the_states_as_unknowns_gets_finite_derivatives(lag_predictor, lag_plant):
    """From a start with one measurement to a long free run, in which the error's variance stops growing."""
    u, y = lag_plant(3, 30)
    step = lag_predictor.to_casadi()
    state, planned = step.sx_in()
    edges = casadi.vertcat(*step(state, planned)[1:])
    slopes = casadi.Function("slopes", [state, planned], [casadi.jacobian(edges, state)])
    first = lag_predictor.stream(u[:1], y[:1]).state
    states = step.mapaccum(3000)(first, np.resize(u, 3000))[0]
    assert np.isfinite(slopes(casadi.horzcat(first, states[:, ::50]), u[0]).full()).all()


def test_the_compact_model_is_that_of_python_control(held_levels):
    u = held_levels(np.random.default_rng(0), 900, 20)
    y = lfilter([0] * 41 + [0.1], [1, -0.9], u) + 0.01 * np.random.default_rng(1).normal(size=900)
    model = IntervalPredictor(effort="quick", random_state=0).fit(u, y)
    system = model.to_control(bounds=False)
    wanted = control.input_output_response(system, np.arange(200), u[:200]).outputs
    found = stepped(model.to_casadi(bounds=False), np.zeros(system.nstates), u[:200, None])
    assert found.ravel() == pytest.approx(wanted, abs=1e-9)


def test_what_cannot_be_exported_is_refused_by_name(lag_plant, lag_predictor):
    u, y = lag_plant(0, 200)
    with pytest.raises(ValueError, match="neither linear nor a polynomial.*KNeighborsRegressor"):
        IntervalPredictor(KNeighborsRegressor(), cv=2).fit(u, y).to_casadi()
    with pytest.raises(ValueError, match="cv=None"):
        IntervalPredictor(NeuralNARX(1, 1, 1), cv=None).fit(u, y).to_casadi()
    assert np.isnan(stepped(lag_predictor.to_casadi(), lag_predictor.stream().state, u[:5, None])).all()


def test_the_c_compiles_and_gives_the_band(tmp_path, coupled_predictor):
    record = coupled_predictor.channels_.record(coupled_predictor.band_model_.data)
    names = ['a "*/ ??/\n', "still", "°C\\"], ["T1", "T2"]
    model = IntervalPredictor(effort="quick", random_state=0)
    model.fit(Record(record.X, record.y, 2.0, *names, output_units=["K", ""])[:300]).save(tmp_path / "m")
    for _ in range(2):  # its own files are replaced
        assert (
            CliRunner()
            .invoke(app, ["export", str(tmp_path / "m"), "-o", str(tmp_path / "2 rig.c")])
            .exit_code
            == 0
        )
    (tmp_path / "names.c").write_text('#include "2 rig.h"\nconst char *names[] = MODEL_2_RIG_INPUT_NAMES;\n')
    options = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
    subprocess.run(["cc", *options, "2 rig.c", "names.c", "-o", "rig.so", "-lm"], cwd=tmp_path, check=True)
    library = ctypes.CDLL(str(tmp_path / "rig.so"))
    assert [name.decode() for name in (ctypes.c_char_p * 2).in_dll(library, "names")] == names[0][::2]
    assert "alloc(" not in (tmp_path / "2 rig.c").read_text()

    def in_c(_, state, U):
        results = np.empty((len(U), 3, 2))
        for u, row in zip(np.ascontiguousarray(U), results, strict=True):
            library.model_2_rig_step(state.ctypes, u.ctypes, *(part.ctypes for part in row))
        return results.swapaxes(0, 1)

    assert_same_band(model, record.X[300:500], record.y[300:], run=in_c)
    state, usual = np.empty(len(model.stream().state)), model.band_model_.data.usual_inputs
    library.model_2_rig_start(state.ctypes)
    assert in_c(None, state, usual[None, ::2])[0] == pytest.approx(model.predict([usual]))


def test_export_keeps_a_users_header_and_needs_a_start_for_an_integrator(
    tmp_path, integrator_predictor, integrator_plant
):
    integrator_predictor.save(tmp_path / "m")
    arguments = ["export", str(tmp_path / "m"), "-o", str(tmp_path / "rig.c")]
    assert "as --start" in CliRunner().invoke(app, arguments).output
    np.savetxt(
        tmp_path / "log.csv", np.transpose(integrator_plant(1, 40)), delimiter=",", header="u,y", comments=""
    )
    (tmp_path / "rig.h").write_text("int mine;")
    arguments += ["--start", str(tmp_path / "log.csv")]
    assert "is not C that export wrote" in CliRunner().invoke(app, arguments).output
    assert CliRunner().invoke(app, [*arguments, "--force"]).exit_code == 0


def test_the_missing_extra_is_named(lag_plant, monkeypatch):
    model = IntervalPredictor(MODELS["static"], cv=2).fit(*lag_plant(0, 200))
    monkeypatch.setitem(sys.modules, "casadi", None)
    with pytest.raises(ImportError, match=r"ivnn-sysid\[casadi\]"):
        model.to_casadi()
