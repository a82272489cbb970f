import numpy as np
import pytest
from scipy.signal import lfilter

from ivnn_sysid import IntervalPredictor, metrics


@pytest.mark.parametrize(
    ("numerator", "denominator"), [([1], [1]), ([0] * 8 + [0.3], [1, -0.7])], ids=["static", "dead time"]
)
def test_an_input_whose_sign_does_not_matter_is_timed_right(numerator, denominator):
    rng = np.random.default_rng(0)
    u = rng.uniform(-2, 2, 1200)
    clean = lfilter(numerator, denominator, u**2)
    y = clean + 0.03 * rng.normal(size=1200)
    model = IntervalPredictor(random_state=0).fit(u[:600], y[:600])
    assert metrics.rmse(clean[620:], model.predict(u[600:], y_init=y[600:620])[20:]) < 0.03
