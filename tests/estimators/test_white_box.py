import math
import pickle

import control
import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.signal import lfilter
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from ivnn_sysid import IntervalPredictor, Record
from ivnn_sysid.data.channels import read_training
from ivnn_sysid.estimators.white_box import WhiteBox
from ivnn_sysid.identify.physics.curve import Curve
from ivnn_sysid.identify.physics.optimisers import OPTIMISERS

BOUNDS = {"pole": (0, 0.99), "gain": (0, 2)}
QUICK = {"population": 15, "generations": 10, "polish": 1, "random_state": 0}


def lag(update=lambda t, x, u, p: p["pole"] * x + p["gain"] * u, output=None, dt=0.5, **params):
    params = {"pole": 0.1, "gain": 1.0, **params}
    return control.nlsys(update, output, states=["level"], inputs=1, outputs=1, params=params, dt=dt)


def lag_data(seed, samples=120, first=1.0, noise=0.005):
    rng = np.random.default_rng(seed)
    u = rng.uniform(-1, 1, samples // 5).repeat(5)
    x = lfilter([0, 0.4], [1, -0.8], u) + first * 0.8 ** np.arange(len(u))
    return u, x + noise * rng.normal(size=len(u))


def assert_found(model):
    assert model.params_ == pytest.approx({"pole": 0.8, "gain": 0.4}, rel=0.02)


@pytest.fixture(scope="module")
def fitted():
    return WhiteBox(lag(), BOUNDS, **QUICK).fit(*lag_data(0))


def test_a_pendulums_parameters_and_hidden_speed_come_back():
    def swing(t, x, u, p):
        return [x[1], -9.81 / p["length"] * np.sin(x[0]) - p["friction"] * x[1] + p["gain"] * u[0]]

    true, rng = {"length": 0.7, "friction": 0.35, "gain": 2.0}, np.random.default_rng(0)
    u, states = rng.uniform(-1.5, 1.5, 25).repeat(8), [np.array([0.8, -1.0])]
    for torque in u[:-1]:
        states.append(solve_ivp(swing, (0, 0.1), states[-1], args=([torque], true), rtol=1e-9).y[:, -1])
    y = np.array(states)[:, 0] + 0.01 * rng.normal(size=len(u))
    guess = dict.fromkeys(true, 1.0)
    system = control.nlsys(swing, lambda t, x, u, p: x[0], states=2, inputs=1, outputs=1, params=guess)
    bounds = {"length": (0.1, 3), "friction": (0, 2), "gain": (0.1, 10)}
    model = WhiteBox(system, bounds, random_state=0).fit(Record(u, y, dt=0.1))
    assert model.params_ == pytest.approx(true, rel=0.02)
    assert model.initial_states_[0] == pytest.approx([0.8, -1.0], abs=0.05)
    assert model.hidden_states(u, y_init=y[:25]) == pytest.approx(np.array(states), abs=0.1)
    assert system.params == guess
    assert model.system_.dynamics(0, [1, 1], [1]) == pytest.approx(swing(0, [1, 1], [1], model.params_))


@pytest.mark.parametrize("name", OPTIMISERS)
def test_each_optimiser_improves_on_its_first_population(name):
    if name in ("pso", "krill"):
        pytest.importorskip("niapy")

    def cost(points):
        return np.sum((points - [0.2, 0.7, 0.4]) ** 2, axis=1)

    rng = np.random.default_rng(0)
    first = rng.random((20, 3))
    assert cost(OPTIMISERS[name](cost, first.copy(), 40, rng)[None])[0] < cost(first).min() / 4


@pytest.mark.parametrize("root", [np.sqrt, math.sqrt])
def test_equations_may_be_undefined_in_part_of_the_search_space(root):
    system = lag(lambda t, x, u, p: root(p["pole"]) ** 2 * x + p["gain"] * u)
    assert_found(WhiteBox(system, {**BOUNDS, "pole": (-3, 1)}, **QUICK).fit(*lag_data(0)))


def test_equations_undefined_everywhere_are_refused():
    with pytest.raises(ValueError, match="NaN or inf at row 1"):
        WhiteBox(lag(lambda t, x, u, p: np.sqrt(-1 - p["pole"]) * x), BOUNDS, **QUICK).fit(*lag_data(0))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bounds": {"poel": (0, 1)}}, r"'poel', which is not a parameter.*\['pole', 'gain'\]"),
        ({"bounds": {"level": (0, 1)}}, "go in initial_state"),
        ({"bounds": {"pole": (1, 0)}}, "low first"),
        ({"bounds": {"pole": (0, np.inf)}}, "finite"),
        ({"bounds": {"pole": Curve((0, 1), (0, 1))}}, "must be 9 values"),
        ({"initial_state": {"x": 0}}, "states are"),
        ({"x0": [1, 2]}, "x0 must give a number for each"),
        ({"x0": {"levle": 1}}, "x0 must give"),
        ({"vectorized": "yes"}, "vectorized must be"),
        ({"optimiser": "adam"}, "optimiser must be"),
        ({"method": "rk45"}, "method must be"),
        ({"system": lag(dt=0)}, r"WhiteBox\(..., dt=...\)"),
        ({"dt": 2.0}, "sample time"),
    ],
)
def test_bad_settings_name_their_cause(settings, message):
    with pytest.raises(ValueError, match=message):
        WhiteBox(**{"system": lag(), "bounds": BOUNDS, **settings}).fit(*lag_data(0))


def test_each_experiment_has_its_own_initial_state_and_gaps_are_skipped():
    firsts, lengths = [2.0, -1.0, 0.0, 3.0, -2.0, 1.0], [100, 20, 60, 25, 15, 80]
    u, y = np.hstack([lag_data(i, n, x) for i, (n, x) in enumerate(zip(lengths, firsts, strict=True))])
    whole, groups = y.copy(), np.arange(6).repeat(lengths)
    y[30:50] = np.nan
    model = WhiteBox(lag(), BOUNDS, **QUICK).fit(u, y, groups)
    assert_found(model)
    assert model.initial_states_[:, 0] == pytest.approx(firsts, abs=0.03)
    assert model.simulator_.training_run(read_training(u, y, groups)[1])[:, 1] == pytest.approx(
        whole, abs=0.03
    )


def test_very_many_experiments():
    u, y = np.hstack([lag_data(i, 10, np.sin(i)) for i in range(220)])
    assert_found(WhiteBox(lag(), BOUNDS, **QUICK).fit(u, y, np.arange(220).repeat(10)))


def test_a_training_run_on_other_data_finds_their_initial_state(fitted):
    u, y = lag_data(1, first=-4.0, noise=0)
    assert fitted.simulator_.training_run(read_training(u, y, None)[1])[:, 0] == pytest.approx(y, abs=0.02)


def test_a_sensor_curve_is_found():
    sensor = Curve(span=(-1.5, 1.5), bounds=(-2, 2), knots=9)
    system = lag(output=lambda t, x, u, p: sensor(x, p["sensor"]), gain=0.4, sensor=sensor.positions)
    u, x = lag_data(0, 300, noise=0)
    model = WhiteBox(system, {"pole": (0, 0.99), "sensor": sensor}, **QUICK).fit(u, np.tanh(x))
    between = np.linspace(-1.2, 1.2, 31)
    assert sensor(between, model.params_["sensor"]) == pytest.approx(np.tanh(between), abs=0.01)


@pytest.mark.parametrize(("method", "rate"), [("euler", 0.2 / 4), ("rk4", -math.log(0.8) / 4)])
def test_each_method_gives_the_rate_of_its_closed_form(method, rate):
    system = lag(lambda t, x, u, p: p["pole"] * (2 * u - x), dt=0)
    model = WhiteBox(system, {"pole": (0.001, 1)}, method=method, dt=4.0, **QUICK).fit(*lag_data(0, noise=0))
    assert model.params_["pole"] == pytest.approx(rate, rel=1e-4)


def test_repeats_report_their_spread_whatever_n_jobs_is():
    settings = {**QUICK, "polish": 0, "n_runs": 3}
    one, two = (WhiteBox(lag(), BOUNDS, n_jobs=n, **settings).fit(*lag_data(0)) for n in (1, 2))
    assert one.runs_.equals(two.runs_)
    assert one.spread_.loc["pole", "std"] == pytest.approx(np.std(one.runs_["pole"], ddof=1))
    assert one.runs_["pole"].nunique() == 3
    assert one.params_["pole"] == one.runs_["pole"][one.runs_["NMSE"].idxmin()]


def test_a_parameter_at_its_bound_is_named():
    model = WhiteBox(lag(), {**BOUNDS, "pole": (0, 0.6)}, **QUICK).fit(*lag_data(0))
    assert "at a bound: pole" in model.simulator_.describe()


def test_clone_and_pickle(fitted):
    u, y = lag_data(1)
    assert np.array_equal(pickle.loads(pickle.dumps(fitted)).predict(u), fitted.predict(u))
    with pytest.raises(NotFittedError):
        clone(fitted).hidden_states(u, y_init=y[:5])
    assert clone(fitted).fit(*lag_data(0)).params_ == fitted.params_


def test_parameters_of_an_interconnections_parts_are_fitted():
    system = control.series(control.ss([], [], [], 1.0, dt=0.5), lag())
    model = WhiteBox(system, BOUNDS, **QUICK).fit(*lag_data(0))
    assert_found(model)
    assert model.system_.dynamics(0, [1.0], [1.0]) == pytest.approx([1.2], rel=0.02)


@pytest.mark.parametrize("prefit", [False, True])
def test_inside_a_predictor(fitted, prefit):
    predictor = IntervalPredictor(fitted if prefit else clone(fitted), random_state=0).fit(*lag_data(0, 200))
    u, y = lag_data(1, 200)
    band = pickle.loads(pickle.dumps(predictor)).predict_interval(u, y_init=y[:20])
    assert_found(predictor.model_)
    assert band.coverage(y) > 0.85
    assert band.width[20:].mean() < 0.06
    stream = predictor.stream(u[:20], y[:20])
    assert np.ravel(stream.forecast(u[20:]).center) == pytest.approx(band.center[20:], abs=0.01)
    exported = predictor.to_control(bounds=False)
    assert exported.dt == 0.5
    assert control.input_output_response(exported, 0.5 * np.arange(80), 1.0).outputs[-1] == pytest.approx(
        2, rel=0.02
    )


def test_the_predictors_sample_time_reaches_a_continuous_system():
    model = WhiteBox(
        lag(lambda t, x, u, p: p["pole"] * (2 * u - x), dt=0), {"pole": (0, 1)}, method="euler", **QUICK
    )
    predictor = IntervalPredictor(model, dt=2.0, cv=None).fit(*lag_data(0))
    assert predictor.model_.params_["pole"] == pytest.approx(0.1, rel=0.02)


def test_an_output_function_of_the_wrong_length_is_named():
    with pytest.raises(ValueError, match="output function returns 2 values"):
        WhiteBox(lag(output=lambda t, x, u, p: [x[0], 1.0]), BOUNDS).fit(*lag_data(0))


def test_a_static_system():
    system = control.nlsys(None, lambda t, x, u, p: p["gain"] * u**3, inputs=1, outputs=1, params={"gain": 1})
    u = np.linspace(-1, 1, 60)
    model = WhiteBox(system, {"gain": (0, 5)}, **QUICK).fit(u, 2 * u**3)
    assert model.predict([0.5, 1.0]) == pytest.approx([0.25, 2.0], rel=1e-4)


def test_a_free_response_of_two_outputs_with_an_array_parameter():
    system = control.nlsys(
        lambda t, x, u, p: -p["rates"] * x, states=2, inputs=0, outputs=2, params={"rates": np.ones(2)}
    )
    y = [300.0, 0.01] * np.exp(-np.outer(np.arange(80), [0.02, 0.05]))
    y[::3, 1] = np.nan
    model = WhiteBox(system, {"rates": (0, 1)}, dt=1.0, **QUICK).fit(None, y)
    assert model.params_["rates"] == pytest.approx([0.02, 0.05], rel=1e-3)


@pytest.mark.parametrize("x0", [[5000], {"level": 5000}])
def test_x0_points_the_search_to_a_state_on_another_scale(x0):
    system = lag(lambda t, x, u, p: p["pole"] * x + 1000 * p["gain"] * u, lambda t, x, u, p: x / 1000)
    settings = {"population": 30, "generations": 60, "polish": 0, "random_state": 0}
    data = lag_data(0, first=6.0)
    assert WhiteBox(system, BOUNDS, x0=x0, **settings).fit(*data).initial_states_[0] == pytest.approx(
        [6000], rel=0.03
    )
    assert WhiteBox(system, BOUNDS, **settings).fit(*data).initial_states_[0] < 100


def test_unvectorized_equations_only_ever_get_one_point(capsys):
    def update(t, x, u, p):
        print(np.shape(x), np.asarray(x).dtype.kind)
        return p["pole"] * x + p["gain"] * u

    assert_found(WhiteBox(lag(update), BOUNDS, vectorized=False, **QUICK).fit(*lag_data(0)))
    assert set(capsys.readouterr().out.splitlines()) == {"(1,) f"}


def test_vectorized_refuses_equations_that_take_no_batch():
    def update(t, x, u, p):
        return p["pole"] * x + p["gain"] * u + 0 * int(x[0])

    with pytest.raises(ValueError, match="vectorized=True, but the system's update function"):
        WhiteBox(lag(update), BOUNDS, vectorized=True, **QUICK).fit(*lag_data(0))
