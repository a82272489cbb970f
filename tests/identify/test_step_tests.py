import control
import numpy as np
import pytest
from scipy.signal import lfilter

from ivnn_sysid import IntervalPredictor, read_log


def response(u):
    return 21 + lfilter([0, 0.007 * 0.05], np.convolve([1, -0.99], [1, -0.95]), u)


@pytest.mark.parametrize("before", [1, 10, 150])
def test_a_single_step_gives_the_gain_and_a_band_that_widens_at_other_levels(before):
    u = np.r_[np.zeros(before), np.full(700, 50.0)]
    y = response(u) + 0.1 * np.random.default_rng(before).normal(size=len(u))
    model = IntervalPredictor(random_state=0).fit(u, y)
    assert "process models" in model.summary()
    same, half, double = (model.predict_interval(share * u, y_init=y[:1]) for share in (1, 0.5, 2))
    for band, share in ((half, 0.5), (double, 2)):
        np.testing.assert_allclose(band.center, response(share * u), atol=1.0)
        assert band.extrapolated[-1]
        assert band.width[-1] > 1.5 * same.width[-1]
    assert not same.extrapolated.any()
    system = model.to_control(bounds=False)
    linear = control.linearize(system, control.find_operating_point(system, np.zeros(system.nstates), [50.0]))
    assert control.dcgain(linear) == pytest.approx(0.7, rel=0.05)


def test_a_quick_transient_in_a_long_record_is_not_lost_to_one_fold():
    u = np.r_[np.zeros(300), np.ones(8000)]
    clean = lfilter([0, 0.16], [1, -0.98], u) + lfilter([0, 0.002], [1, -0.999], u)
    model = IntervalPredictor(random_state=0).fit(
        u, clean + 0.05 * np.random.default_rng(0).normal(size=len(u))
    )
    assert np.abs(model.predict(u, y_init=[0.0]) - clean).max() < 0.3


def test_the_measured_step_test(measured_data):
    record = read_log(measured_data / "logs/kantor_step_test.csv", ["Q1"], ["T1"], time="Time")
    model = IntervalPredictor(random_state=0).fit(record)
    same, half = (model.predict_interval(share * record.X, y_init=record.y[:1]) for share in (1, 0.5))
    rise = record.y[-50:].mean() - record.y[0]
    assert np.abs(same.center - record.y).max() < 0.04 * rise
    assert half.center[-1] - record.y[0] == pytest.approx(rise / 2, rel=0.05)
    assert half.width[-1] > 3 * same.width[-1]
