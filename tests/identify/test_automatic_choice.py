"""What the default predictor finds, judged by its predictions."""

import numpy as np
import pytest
from scipy.signal import lfilter

from ivnn_sysid import IntervalPredictor, metrics

NOISE = 0.02


@pytest.mark.parametrize(
    "plant",
    [
        lambda u: 3 * u,
        lambda u: lfilter([0] * 15 + [0.3], [1, -0.7], u),
        lambda u: lfilter([0, 0.3], [1, -0.7], u + u**2),
    ],
    ids=["static", "dead time", "nonlinear"],
)
def test_the_error_comes_near_the_noise(held_levels, plant):
    rng = np.random.default_rng(0)
    u = held_levels(rng, 1300, 5)
    y = plant(u) + NOISE * rng.normal(size=1300)
    model = IntervalPredictor(random_state=0).fit(u[:800], y[:800])
    assert metrics.rmse(y[850:], model.predict(u[800:], y_init=y[800:850])[50:]) < 1.3 * NOISE


def test_the_present_input_is_left_out_where_it_does_not_help(lag_predictor):
    u = np.zeros(20)
    assert lag_predictor.predict(np.r_[u, 1])[-1] == lag_predictor.predict(np.r_[u, 0])[-1]
