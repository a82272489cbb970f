"""With correct_center=True, the design tools describe the plant that `predict` does."""

import control
import numpy as np
import pytest
from scipy.signal import lfilter
from sysidentpy.basis_function import Polynomial
from sysidentpy.model_structure_selection import FROLS
from sysidentpy.parameter_estimation import LeastSquares

from ivnn_sysid import IntervalPredictor

U0, Y0, GAIN = 0.8, 1.056, 1.64  # of u + 0.4 u²


def log(u, bend):
    noise = 0.01 * np.random.default_rng(1).normal(size=len(u))
    return u, lfilter([0, 0.2], [1, -0.8], u + bend * u**2) + noise


@pytest.fixture(scope="module", params=["linear", "fitted to an older plant"])
def model(request, held_levels):
    """The second has copies, which learn the new bend that the correction adds too."""
    u, given = held_levels(np.random.default_rng(0), 1200, 20), control.tf(0.2, [1, -0.8], 1)
    if request.param != "linear":
        given = FROLS(
            ylag=1,
            xlag=1,
            n_terms=3,
            order_selection=False,
            basis_function=Polynomial(2),
            estimator=LeastSquares(),
        )
        given.fit(X=u[:, None], y=log(u, -0.1)[1][:, None])
    return IntervalPredictor(given, correct_center=True, random_state=0).fit(*log(u, 0.4))


def test_the_plant_has_the_level_and_the_slope_of_predict(model):
    low, level, high = (model.predict(np.full(150, U0 + move))[-1] for move in (-1e-3, 0, 1e-3))
    slope, plant = (high - low) / 2e-3, model.linearize(U0)
    gain = plant.to_frame().iloc[0]
    assert slope == pytest.approx(GAIN, rel=0.05)
    assert plant.y0 == pytest.approx(level, abs=1e-6)
    assert control.dcgain(plant.nominal) == pytest.approx(slope, rel=2e-3)
    assert control.dcgain(model.linearize(U0, level).nominal) == pytest.approx(slope, rel=2e-3)
    assert slope - 0.1 < gain.lower < slope < gain.upper < slope + 0.1


def test_the_loop_settles_at_the_true_input(model):
    loop = model.closed_loop(control.tf([0.6, -0.5], [1, -1], 1), np.full(20, Y0), n=40, random_state=0)
    assert loop.inputs.center == pytest.approx(U0, abs=0.015)


def test_the_compact_export_is_the_same_plant(model):
    exported = control.input_output_response(model.to_control(bounds=False), np.arange(150), U0)
    assert exported.outputs[-1] == pytest.approx(model.linearize(U0).y0[0], abs=1e-3)
