"""The FMU in FMPy, beside `predict_interval`, on a simulated plant."""

import zipfile

import fmpy
import numpy as np
import pytest
from fmpy.fmi1 import FMICallException
from fmpy.validation import validate_fmu
from scipy.signal import lfilter
from typer.testing import CliRunner

from ivnn_sysid import IntervalPredictor, Record
from ivnn_sysid.cli import app

DT = 0.1
AT_REST = 1e-4  # the predictor stops its search for the steady state a little sooner
INPUT, OUTPUT = 'valve <"&>', "T.1 °"
U = np.random.default_rng(0).uniform(0, 1, 30).repeat(10)


def export(folder, name):
    result = CliRunner().invoke(app, ["export", str(folder / "m"), "-o", str(folder / name)])
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fmu")
    y = lfilter([0, 0.2], [1, -0.8], U) + np.random.default_rng(1).normal(0, 0.01, len(U))
    log = Record(U, y, DT, [INPUT], [OUTPUT], input_units=["%"], output_units=["°C"])
    model = IntervalPredictor(effort="quick", random_state=0).fit(log)
    model.save(folder / "m")
    assert "a binary for" in export(folder, "my plant.fmu")
    band = model.predict_interval(U)
    return folder / "my plant.fmu", np.c_[band.center, band.lower, band.upper]


def begin(unit, time=0.0):
    unit.setupExperiment(startTime=time)
    unit.enterInitializationMode()
    unit.setReal([0], [U[0]])
    unit.exitInitializationMode()


def test_it_is_valid_and_names_stay_text(exported):
    path, _ = exported
    assert validate_fmu(str(path)) == []
    description = fmpy.read_model_description(path)
    named = [(variable.name, variable.unit) for variable in description.modelVariables]
    assert named == [(INPUT, "%"), *((OUTPUT + end, "°C") for end in ("", "_lower", "_upper"))]
    assert float(description.defaultExperiment.stepSize) == DT


@pytest.mark.parametrize("per_sample", [1, 4, 0.2])
def test_a_master_of_any_step_gets_the_predictors_band(exported, per_sample):
    path, wanted = exported
    times = np.arange(len(U) + 1).repeat(2)[1:-1] * DT
    held = np.rec.fromarrays([times, U.repeat(2)], names=["time", "u"])
    held.dtype.names = "time", INPUT
    run = fmpy.simulate_fmu(path, stop_time=25, output_interval=DT / per_sample, input=held)
    samples = np.floor(run["time"] / DT + 1e-6).astype(int)
    found = np.column_stack([run[OUTPUT + end] for end in ("", "_lower", "_upper")])
    np.testing.assert_allclose(found, wanted[samples], atol=AT_REST)


def test_instances_are_apart_and_can_be_reset_and_rolled_back(exported, tmp_path):
    path, wanted = exported
    folder, description = fmpy.extract(path, tmp_path), fmpy.read_model_description(path)
    unit, other = (fmpy.instantiate_fmu(folder, description) for _ in range(2))
    begin(other)
    for start in (0.0, 7.03):
        begin(unit, start)
        for k in range(30):
            unit.setReal([0], [U[k]])
            assert unit.getReal([1, 2, 3]) == pytest.approx(wanted[k], abs=AT_REST)
            saved = unit.getFMUState()
            unit.doStep(start + k * DT, 5.0)
            unit.setFMUState(saved)
            unit.freeFMUState(saved)
            unit.doStep(start + k * DT, DT)
        unit.reset()
    assert other.getReal([1, 2, 3]) == pytest.approx(wanted[0], abs=AT_REST)
    with pytest.raises(FMICallException):
        other.setReal([0], [np.nan])


def test_without_a_compiler_it_has_its_sources_and_replaces_its_own_file(exported, monkeypatch):
    folder = exported[0].parent
    monkeypatch.setenv("PATH", "")
    for _ in range(2):
        assert "no C compiler" in export(folder, "bare.fmu")
    names = zipfile.ZipFile(folder / "bare.fmu").namelist()
    assert {name.split("/")[0] for name in names} == {"modelDescription.xml", "sources"}
