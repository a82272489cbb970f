from dataclasses import replace

import numpy as np
import pytest

from ivnn_sysid import IntervalPredictor, datasets, metrics
from ivnn_sysid.plants import tanks_white_box
from ivnn_sysid.systems.compiled_equations import stepper_for
from ivnn_sysid.systems.control_stepping import Stepper

PUMP = np.repeat([3.0, 7.0, 0.0, 4.0], 60)[None, :, None]


@pytest.mark.parametrize("method", ["euler", "rk4"])
@pytest.mark.parametrize("kind", ["bernoulli", "extended"])
def test_the_compiled_loop_follows_the_systems_equations(kind, method):
    system, params = tanks_white_box(kind).system, {"k5": 0.001, "sensor": np.sin(np.arange(17.0)) / 5}
    fast = replace(stepper_for(system, 4.0, method), substeps=2, params=params)
    first = np.array([[5.0, 4.0, 0.1][: system.nstates]])
    expected = Stepper(fast.copy, 4.0, 2, method, params).simulate(first, PUMP)
    for found, wanted in zip(fast.simulate(first, PUMP), expected, strict=True):
        assert found == pytest.approx(wanted, abs=1e-9)


def test_m2_is_an_euler_step_with_the_levels_clipped():
    upper, lower, expected = 5.0, 4.0, []
    for pump in PUMP.ravel():
        expected.append(lower)
        between = 0.05 * upper**0.5 - 0.001 * upper
        upper += 4 * (0.04 * pump - between)
        lower += 4 * (between - 0.05 * lower**0.5 + 0.002 * lower) + 0.5 * max(upper - 10, 0)
        upper, lower = np.clip([upper, lower], 0, 10)
    stepper = replace(
        stepper_for(tanks_white_box("losses").system, 4.0, "euler"), params={"k5": 0.001, "k6": 0.002}
    )
    assert max(expected) == 10
    assert stepper.simulate(np.array([[5.0, 4.0]]), PUMP)[0].ravel() == pytest.approx(expected)


def test_an_unknown_kind_is_refused():
    with pytest.raises(ValueError, match="bernoulli"):
        tanks_white_box("M1")


@pytest.mark.usefixtures("measured_data")
@pytest.mark.parametrize(("kind", "limit"), [("bernoulli", 6.5), ("losses", 2.2), ("extended", 0.62)])
def test_the_benchmark_from_plain_arrays(kind, limit):
    train, test = datasets.load_cascaded_tanks()
    model = tanks_white_box(kind, random_state=0).fit(train.X, train.y)
    assert metrics.nmse(test.y[50:], model.predict(test.X, y_init=test.y[:50])[50:]) <= limit


@pytest.mark.usefixtures("measured_data")
def test_a_predictor_takes_the_benchmarks_sample_time():
    train, test = datasets.load_cascaded_tanks()
    predictor = IntervalPredictor(tanks_white_box(), random_state=0).fit(train.X, train.y)
    assert predictor.to_control().dt == 4
    assert predictor.predict_interval(test.X, y_init=test.y[:50]).coverage(test.y) > 0.85
