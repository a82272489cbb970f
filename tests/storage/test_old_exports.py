"""A file of format 1 holds no verdict on the recording of a user's equations, and is still exported."""

import runpy
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import ivnn_sysid as iv

ex = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("examples.py"))))


def assert_exports_what_it_predicts(model):
    new = ex.record(1, 48)
    band = model.predict_interval(new.X, y_init=new.y[:10])
    state = model.stream(new.X[:10], new.y[:10]).state
    exported = np.vstack([part.full() for part in model.to_casadi().mapaccum(38)(state, new.X[10:].T)[1:]])
    np.testing.assert_allclose(
        exported, np.array([band.center, band.lower, band.upper])[:, 10:, 0], atol=1e-8
    )
    assert float(model.to_casadi(bounds=False)(1.0, 1.0)[0]) == pytest.approx(1.0)  # the lag's steady state


@pytest.mark.filterwarnings("ignore:.*is of format 1")
def test_own_equations_are_exported_even_after_saving_again(tmp_path):
    model = ex.opened(ex.FORMAT_1, "own_equations")
    assert_exports_what_it_predicts(model)
    model.save(tmp_path / "own_equations.ivnn")
    assert_exports_what_it_predicts(ex.opened(tmp_path, "own_equations"))


def test_so_is_a_system_that_was_wrapped_as_it_came():
    model = iv.IntervalPredictor(ex.lag(1.0), random_state=0).fit(ex.record(0))
    forecaster = model.forecaster_
    system = forecaster.ensemble.nominal
    equations = replace(system.dynamics, stepper=replace(system.dynamics.stepper, recorded=False))
    as_in_format_1 = replace(system, dynamics=equations, prior=replace(system.prior, seen=None))
    forecaster = replace(forecaster, ensemble=replace(forecaster.ensemble, nominal=as_in_format_1))
    model.band_model_ = replace(model.band_model_, forecaster=forecaster)
    assert_exports_what_it_predicts(model)
