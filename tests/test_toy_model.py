"""A new kind of point model is one file. This is the one that docs/contributing.md describes."""

from dataclasses import dataclass

import control
import numpy as np
import pytest
from scipy.optimize import least_squares

import ivnn_sysid
from ivnn_sysid.estimators.base import PointModel
from ivnn_sysid.systems.start_prior import with_start


@dataclass(frozen=True)
class Lag:
    pole: float
    gain: float
    offset: float
    n_states = 1

    def run(self, states, U):
        outputs = np.empty((*U.shape[:2], 1))
        for t in range(U.shape[1]):
            outputs[:, t] = states + self.offset
            states = self.pole * states + self.gain * U[:, t]
        return outputs, states


class SteppedLag(Lag):
    def step(self, x, u):
        return np.array([x[0] + self.offset]), np.array([self.pole * x[0] + self.gain * u[0]])


class FirstOrder(PointModel):
    dynamics = Lag

    def memory_needed(self, n_inputs, n_outputs):
        return 1

    def identify(self, data, seed):
        def errors(parameters):
            runs = [Lag(*parameters).run(np.zeros((1, 1)), data.U[None, span])[0][0] for span in data.spans]
            return np.nan_to_num(data.Y - np.vstack(runs))[data.age >= 20, 0]

        fit = least_squares(errors, [0.5, 1, 0], bounds=([0, -9, -99], [1, 9, 99]))
        return with_start(self.dynamics(*fit.x), data)


@pytest.mark.parametrize("dynamics", [Lag, SteppedLag])
def test_it_fits_gets_a_band_samples_exports_and_saves(dynamics, lag_plant, tmp_path, monkeypatch):
    monkeypatch.setattr(FirstOrder, "dynamics", dynamics)
    model = ivnn_sysid.IntervalPredictor(FirstOrder(), random_state=0).fit(*lag_plant(0, 400))
    u, y = lag_plant(1, 600)
    band = model.predict_interval(u, y_init=y[:20])
    assert band.coverage(y) > 0.9
    assert band.width[20:].mean() < 1.3 * 3.92 * np.hypot(0.05, 0.03)
    assert 0.9 < np.mean([band.coverage(run) for run in model.sample(u, y_init=y[:20], n=50)]) < 0.98
    state = model.stream(u[:20], y[:20]).state
    response = control.input_output_response(model.to_control(), np.arange(40), u[20:60], state)
    np.testing.assert_allclose(response.outputs[2], band.upper[20:60])
    step = model.to_casadi()(state, u[20])
    np.testing.assert_allclose(np.ravel(step[1:]), [band.center[20], band.lower[20], band.upper[20]])
    model.save(tmp_path / "toy")
    loaded = ivnn_sysid.load(tmp_path / "toy", model=FirstOrder())
    np.testing.assert_array_equal(loaded.predict_interval(u, y_init=y[:20]), band)


def test_more_outputs_than_it_has_are_refused(lag_plant):
    u, y = lag_plant(0, 400)
    with pytest.raises(ValueError, match="gives 1 output, and y has 2"):
        FirstOrder().fit(u, np.c_[y, y])


def test_so_are_they_in_a_model_with_no_states(lag_plant):
    class Gain:
        n_states = 0

        def run(self, states, U):
            return 2 * U, states

    class Static(FirstOrder):
        def identify(self, data, seed):
            return with_start(Gain(), data)

    u, y = lag_plant(0, 400)
    with pytest.raises(ValueError, match="gives 1 output, and y has 2"):
        Static().fit(u, np.c_[y, y])
