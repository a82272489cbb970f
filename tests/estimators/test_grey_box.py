import pickle

import control
import numpy as np
import pytest
from scipy.signal import lfilter
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from ivnn_sysid import GreyBox, IntervalPredictor, Record, WhiteBox, datasets, metrics, plants


def plant(seed, samples=400):
    """A lag, read by a curved sensor with coloured noise. The white box knows only the lag."""
    rng = np.random.default_rng(seed)
    u = np.repeat(rng.uniform(-1, 1, samples // 8), 8)
    level = lfilter([0, 0.2], [1, -0.8], u)
    return u, level + 0.3 * level**2 + lfilter([0.01], [1, -0.7], rng.normal(size=samples))


def lag(channels=1):
    system = control.nlsys(
        lambda t, x, u, p: x + p["k"] * (u - x), states=channels, inputs=channels, params={"k": 0.5}, dt=0.5
    )
    return WhiteBox(system, {"k": (0.01, 1)}, population=8, generations=4, polish=1, random_state=0)


@pytest.fixture(scope="module")
def grey():
    return GreyBox(lag()).fit(*plant(0))


def free_run_error(model):
    u, y = plant(1, 800)
    return metrics.rmse(y[50:], model.predict(u, y_init=y[:50])[50:])


def test_both_types_learn_what_the_equations_leave_out(grey):
    residual = GreyBox(grey.white_box_, "residual").fit(*plant(0))
    assert free_run_error(grey) < 1.4 * 0.01 / np.sqrt(1 - 0.7**2)
    assert free_run_error(grey) < free_run_error(residual) < free_run_error(grey.white_box_)
    assert not hasattr(grey.white_box, "simulator_")


def test_one_step_comes_near_the_noise_and_never_looks_ahead(grey):
    u, y = plant(1)
    predicted = grey.predict(u, y=y, horizon=1)
    assert metrics.rmse(y[50:], predicted[50:]) < 1.25 * 0.01
    for row in (20, 50, 200):
        changed = grey.predict(u, y=y + (np.arange(len(y)) >= row), horizon=1)
        np.testing.assert_allclose(changed[: row + 1], predicted[: row + 1])
        assert abs(changed[row + 1] - predicted[row + 1]) > 0.1


@pytest.mark.parametrize("wrap", [lambda white: white, lambda white: clone(FrozenEstimator(white))])
def test_a_fitted_white_box_is_kept_but_the_folds_refit_it(wrap):
    white = lag().fit(*plant(5))
    assert GreyBox(wrap(white)).fit(*plant(0)).white_box_ is white
    predictor = IntervalPredictor(GreyBox(wrap(white)), cv=3).fit(*plant(0))
    assert predictor.model_.white_box_.params_ == white.params_
    assert len({member.white.params["k"] for member in predictor.forecaster_.ensemble.systems}) == 4
    u, y = plant(1, 1600)
    assert predictor.predict_interval(u, y_init=y[:50]).coverage(y) > 0.9


@pytest.mark.parametrize("fitted", [False, True])
def test_inside_a_predictor(grey, fitted):
    predictor = IntervalPredictor(grey if fitted else clone(grey), cv=3).fit(*plant(0))
    predictor = pickle.loads(pickle.dumps(predictor))
    u, y = plant(1, 1600)
    band = predictor.predict_interval(u, y_init=y[:50])
    assert 0.9 < band.coverage(y) < 0.999
    times, stream = 0.5 * np.arange(20), predictor.stream(u[:50], y[:50])
    response = control.input_output_response(predictor.to_control(), times, u[50:70], stream.state)
    np.testing.assert_allclose(response.outputs[0], band.center[50:70], atol=1e-6)
    center = predictor.to_control(bounds=False)
    rest = control.find_operating_point(center, np.zeros(center.nstates), [0.5])
    assert rest.outputs[0] == pytest.approx(0.5 + 0.3 * 0.5**2, abs=0.03)


def test_several_channels_and_experiments_with_gaps():
    U, Y = (np.column_stack(pair) for pair in zip(plant(0), plant(1), strict=True))
    Y[np.random.default_rng(0).random(Y.shape) < 0.05] = np.nan
    model = GreyBox(lag(2)).fit(U, Y, groups=np.arange(400) // 200)
    U, Y = (np.column_stack(pair) for pair in zip(plant(2), plant(3), strict=True))
    assert model.score(U, Y) > 0.99 > model.white_box_.score(U, Y)
    assert metrics.rmse(Y, model.predict(U, y=Y, horizon=1, groups=np.arange(400) // 200)) < 0.025


def test_bad_arguments(grey):
    u, y = plant(0)
    with pytest.raises(TypeError, match="must be a WhiteBox"):
        GreyBox(lag().system).fit(u, y)
    with pytest.raises(ValueError, match="mode must be"):
        GreyBox(lag(), "B").fit(u, y)
    with pytest.raises(ValueError, match="sample time"):
        GreyBox(grey.white_box_).fit(Record(u, y, dt=2.0))


@pytest.mark.parametrize("kind", ["bernoulli", "losses"])
def test_type_b_improves_the_posters_white_boxes(measured_data, kind):
    train, test = datasets.load_cascaded_tanks()
    grey = GreyBox(plants.tanks_white_box(kind), random_state=0).fit(train)
    assert grey.score(test) > grey.white_box_.score(test)


def test_cascaded_tanks(measured_data):
    train, test = datasets.load_cascaded_tanks()
    grey = GreyBox(plants.tanks_white_box(), random_state=0).fit(train)
    assert metrics.nmse(test.y[50:], grey.predict(test, horizon=1)[50:]) <= 0.0442
    assert metrics.nmse(test.y[50:], grey.predict(test, warmup=50)[50:]) <= 0.60


def test_band_on_the_cascaded_tanks(measured_data):
    train, test = datasets.load_cascaded_tanks()
    predictor = IntervalPredictor(GreyBox(plants.tanks_white_box()), random_state=0).fit(train)
    band = predictor.predict_interval(test, warmup=50)
    assert band.score(test.y) <= 0.90
    assert band.coverage(test.y) >= 0.90
