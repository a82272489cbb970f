"""`tune` and what comes with it, on simulated plants, against python-control and published optima."""

from dataclasses import replace

import control
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.signal import lfilter

from ivnn_sysid import IntervalPredictor, Record, write_report
from ivnn_sysid.design.plant import for_tuning
from ivnn_sysid.design.tuning.tuner import Request, tune

s = control.tf("s")


def sampled(plant, dt, delay=0.0):
    return control.c2d(control.ss(plant), dt) * control.ss(control.tf(1, [1] + [0] * round(delay / dt), dt))


def known(plant, hold=30, noise=1e-5, rows=1200, **names):
    """A predictor round the true plant, from a log that leaves next to no doubt."""
    rng = np.random.default_rng(0)
    U = [rng.choice([-1.0, 1], rows).repeat(rng.integers(1, hold, rows))[:rows] for _ in range(plant.ninputs)]
    Y = control.forced_response(plant, U=U, squeeze=False).outputs.T
    log = Record(np.transpose(U), Y + noise * rng.normal(size=Y.shape), plant.dt, **names)
    return IntervalPredictor(plant).fit(log)


def at_zero(model):
    return model.linearize(np.zeros(model.n_features_in_), np.zeros(model.channels_.n_outputs))


def peak(plant, controller, scales=1.0):
    """Of the largest singular values of S and T, with the outputs in units of their `scales`, or inf."""
    if np.abs(control.feedback(plant * controller, np.eye(plant.noutputs)).poles()).max() >= 1:
        return np.inf
    z = np.exp(1j * np.geomspace(1e-4, 3.14, 1500))
    loops = np.moveaxis(plant(z, squeeze=False), -1, 0) @ np.moveaxis(controller(z, squeeze=False), -1, 0)
    identity = np.eye(plant.noutputs)
    S = np.linalg.inv(identity + loops) * np.outer(1 / scales, scales)
    return np.linalg.norm([S, identity - S], 2, axis=(-2, -1)).max()


def pid(kp, ki, kd, filter_time, dt):
    return control.c2d(control.ss(kp + ki / s + kd * s / (1 + filter_time * s)), dt, "tustin")


LAGS = sampled(2 / ((10 * s + 1) * (3 * s + 1)), 0.5, delay=2)


@pytest.fixture(scope="module")
def model():
    return known(LAGS, input_names=["valve"], output_names=["T <i>"], input_units=["%"], output_units=["°C"])


@pytest.fixture(scope="module")
def plant(model):
    return model.linearize(0.0)


@pytest.fixture(scope="module")
def tuning(plant):
    return plant.tune("PID")


@pytest.mark.parametrize(
    ("truth", "kp", "integral_time"),
    [
        (sampled(1 / (s + 1) ** 3, 0.02), 0.633, 1.946),
        (sampled(1 / (s + 1) ** 3, 0.2, delay=15), 0.164, 6.149),
        (sampled(1 / (s * (s + 1) ** 2), 0.02), 0.166, 13.98),
        (sampled((1 - 2 * s) / (s + 1) ** 3, 0.02), 0.178, 1.773),
        (sampled(9 / ((s + 1) * (s**2 + 2 * s + 9)), 0.01), 0.312, 0.372),
    ],
    ids=["lags", "dead time", "integrator", "inverse response", "resonance"],
)
def test_a_pi_has_the_most_integral_gain_that_the_limit_allows(truth, kp, integral_time):
    found = at_zero(known(truth, hold=round(3 / truth.dt), rows=2500)).tune(ms=1.4)
    assert found.ki == pytest.approx(kp / integral_time, rel=0.02)
    assert found.kp == pytest.approx(kp, rel=0.06)
    assert 1.39 < peak(truth, found.controller) < 1.402


def test_a_pid_has_the_least_absolute_error(tuning):
    z, load = np.exp(1j * np.geomspace(1e-3, 3.14, 600)), np.ones(600)
    G, tustin, (b, a) = LAGS(z), 4 * (z - 1) / (z + 1), (np.ravel(c) for c in control.tfdata(LAGS))

    def error(logs):
        kp, ki, kd = np.exp(logs)
        L = G * (kp + ki / tustin + kd * tustin / (1 + kd / kp / 10 * tustin))
        c, d = (np.ravel(part) for part in control.tfdata(pid(kp, ki, kd, kd / kp / 10, 0.5)))
        closed = np.polyadd(np.polymul(a, d), np.polymul(b, c))
        through = np.polymul(b, d)
        y = lfilter(np.pad(through, (len(closed) - len(through), 0)), closed, load)
        return np.abs(y).sum() * max(np.max(np.maximum(1, np.abs(L)) / np.abs(1 + L)) / 1.6, 1) ** 20

    best = minimize(
        error, np.log([1.5, 0.15, 3.0]), method="Nelder-Mead", options={"xatol": 0.01, "fatol": 0.01}
    )
    assert tuning.kd / tuning.kp / tuning.filter_time < 10.01
    assert error(np.log([tuning.kp, tuning.ki, tuning.kd])) == pytest.approx(best.fun, rel=0.02)


def test_the_controller_is_its_gains_under_tustins_rule(tuning):
    z = np.exp(1j * np.array([0.01, 0.3, 3]))
    assert tuning.controller(z) == pytest.approx(
        pid(tuning.kp, tuning.ki, tuning.kd, tuning.filter_time, 0.5)(z)
    )


def test_the_new_margins_are_python_controls(plant, tuning):
    _, phase, distance, _, crossover, _ = control.stability_margins(
        control.frd(LAGS * tuning.controller, np.geomspace(0.01, 6, 500))
    )
    for margins in (tuning.margins, plant.margins(tuning), plant.margins(tuning.controller)):
        assert margins.sensitivity.center == pytest.approx(1 / distance, rel=0.003)
        assert margins.delay.center == pytest.approx(np.radians(phase) / crossover, rel=0.003)
    unstable = plant.margins(20 * tuning.controller, n=5)
    assert (unstable.sensitivity.center, unstable.delay.center) == (np.inf, 0)


def test_a_plant_with_a_negative_gain_gets_direct_action(plant):
    found = known(-LAGS).linearize(0.0).tune()
    assert found.ki == pytest.approx(-plant.tune().ki, rel=0.01)
    assert (found.settings().action, found.settings()["Kc"]) == ("direct", -found.kp)


def test_an_unstable_plant_gets_the_gain_that_it_needs(unstable_log):
    plant = IntervalPredictor(effort="quick", random_state=0).fit(*unstable_log).linearize(0.0, 0.0)
    truth = control.ss(control.tf(0.1, [1, -1.08], 1))
    assert 1.4 < peak(truth, plant.tune(ms=1.8).controller) < 1.8 * 1.05
    with pytest.raises(ValueError, match="even on the typical plant"):
        plant.tune(ms=1.1)
    with pytest.raises(ValueError, match="so low a noise_gain"):
        plant.tune(ms=1.8, noise_gain=0.5)


def test_a_pd_on_a_long_dead_time_stays_below_a_loop_gain_of_one():
    truth = sampled(1 / (s + 1), 0.5, delay=10)
    found = known(truth).linearize(0.0).tune("PD")
    assert found.kp < 1
    assert 1.58 < peak(truth, found.controller) < 1.602


def test_the_noise_in_the_log_limits_the_gain():
    plant = known(sampled(1 / (20 * s + 1), 0.5), noise=0.05).linearize(0.0)
    by_default, asked = plant.tune(), plant.tune("PD", noise_gain=3)
    assert by_default.kp * 0.05 == pytest.approx(0.05 * 2, rel=0.1)  # 5% of the input's range
    assert by_default.remarks[0].startswith("The noise of")
    assert asked.remarks[0].startswith("Your noise_gain=3 limits the gain")
    assert (asked.ki, asked.kp + asked.kd / asked.filter_time) == (0, pytest.approx(3, rel=0.001))


@pytest.mark.parametrize("form", ["standard", "parallel", "series"])
@pytest.mark.parametrize("kind", ["PI", "PID", "PD"])
def test_the_printed_equation_and_numbers_are_the_controller(tuning, kind, form):
    gains = replace(tuning.pid, ki=tuning.pid.ki * ("I" in kind) / 3, kd=tuning.pid.kd * ("D" in kind))
    own = replace(tuning, pid=gains)
    (loop,) = own.settings(form, pv_span=400, output_span=100, time_unit="min").loops
    symbols = {name: value for name, (value, _) in loop.values.items()}
    product = loop.equation.removeprefix("u = ").removesuffix(" e")
    for gap in (" s", " ("):
        product = product.replace(gap, f" *{gap}").replace("/ *", "/").replace("+ *", "+")
    per_second = 0.3j
    wanted = own.kp + own.ki / per_second + own.kd * per_second / (1 + own.filter_time * per_second)
    assert eval(product, symbols | {"s": 60 * per_second}) == pytest.approx(4 * wanted)
    assert form == "parallel" or symbols["PB"] * symbols["Kc"] == pytest.approx(100)


def test_settings_name_their_units_and_refuse_a_series_form_that_does_not_exist(tuning):
    assert "% per °C" in repr(tuning.settings())
    assert "%/%, per min" in repr(tuning.settings("parallel", pv_span=1, output_span=1, time_unit="min"))
    with pytest.raises(ValueError, match=r"no series form.*series=True"):
        replace(tuning, pid=replace(tuning.pid, ki=5 * tuning.pid.ki)).settings("series")


def two_degrees_of_freedom(tuning):
    """From the set point and from the load to the output, with the derivative on the measurement."""
    from_load = control.feedback(LAGS, tuning.controller)
    return from_load * pid(tuning.kp, tuning.ki, 0, 1, 0.5), from_load


def test_the_plotted_steps_are_the_loops(tuning):
    axes = tuning.plot()
    for axis, system in zip(axes[0], two_degrees_of_freedom(tuning), strict=True):
        time, median = axis.lines[0].get_data()
        step = control.step_response(system, np.arange(0, time[-1] + 0.5, 0.5))
        assert median == pytest.approx(np.interp(time, step.time, np.ravel(step.outputs)), abs=0.003)
    time, valve = axes[1, 0].lines[0].get_data()
    assert valve[time <= 0] == pytest.approx([0, 0, tuning.kp], rel=0.1)  # it jumps from rest


def test_the_series_form_exists_from_the_ratio_that_its_refusal_names(tuning):
    def with_ratio(ratio):
        """Of Ti to Td."""
        return replace(tuning, pid=replace(tuning.pid, ki=tuning.pid.kp**2 / tuning.pid.kd / ratio))

    with pytest.raises(ValueError, match=r"Ti is 4\.01 times Td") as refusal:
        with_ratio(4.01).settings("series")
    needed = float(str(refusal.value).split(" are needed")[0].split()[-1])
    with_ratio(needed + 0.01).settings("series")
    with pytest.raises(ValueError, match="no series form"):
        with_ratio(needed - 0.01).settings("series")


def test_the_report_refuses_what_is_not_this_models_tuning(model, tuning, tmp_path):
    with pytest.raises(ValueError, match="need the tuning"):
        write_report(model, tmp_path / "page", settings=tuning.settings())
    with pytest.raises(ValueError, match="The tuning has the loops"):
        write_report(model, tmp_path / "page", tuning=replace(tuning, inputs=tuning.outputs))


def test_a_tuning_runs_with_its_derivative_on_the_measurement_and_takes_a_load(model, tuning):
    r, load = np.repeat([0, 0.3], [10, 190]), np.repeat([0.1, -0.1], 100)
    loop = model.closed_loop(tuning, r, load=load, n=5, random_state=0)
    from_r, from_load = two_degrees_of_freedom(tuning)
    wanted = (
        control.forced_response(from_r, U=r).outputs
        + control.forced_response(from_load, U=load - 0.1).outputs
    )
    assert np.ravel(loop.outputs.center) == pytest.approx(np.ravel(wanted), abs=0.003)
    assert np.ravel(loop.inputs.center)[0] == pytest.approx(-0.1, abs=0.003)


def test_a_tuning_does_not_wind_up_at_its_limits(model, tuning):
    r = np.repeat([0, 1.5, 0.5], [5, 150, 100])  # the limit holds the output at 1
    real, plain = (
        model.closed_loop(each, r, input_limits=(None, 0.5), n=5, random_state=0)
        for each in (tuning, tuning.controller)
    )
    assert not any("out of reach" in note for note in real.notes + plain.notes)
    assert real.input_runs.max() == plain.input_runs.max() == 0.5
    assert real.outputs.center[-1] == pytest.approx(0.5, abs=0.01)
    assert plain.outputs.center[-1] == pytest.approx(1.0, abs=0.01)


@pytest.mark.parametrize("dt", [0.05, 0.03])
def test_a_controller_may_be_sampled_faster_than_the_model(model, plant, dt):
    continuous = 0.8 + 0.07 / s
    fast = control.c2d(control.ss(continuous), dt, "tustin")
    assert plant.margins(fast, n=5).phase == pytest.approx(plant.margins(continuous, n=5).phase, rel=0.001)
    as_code = control.nlsys(fast.updfcn, fast.outfcn, inputs=1, outputs=1, states=1, dt=dt)
    runs = (
        model.closed_loop(c, np.repeat([0, 0.3], [5, 25]), n=3, random_state=0) for c in (as_code, continuous)
    )
    np.testing.assert_allclose(*(run.outputs.center for run in runs), atol=0.001)


def test_one_controller_holds_over_a_curved_plants_range(held_levels):
    rng = np.random.default_rng(0)
    u = held_levels(rng, 900, 30)
    y = lfilter([0, 0, 0, 0.2], [1, -0.8], np.exp(u)) + rng.normal(0, 0.005, 900)
    found = IntervalPredictor(effort="quick", random_state=0).fit(u, y).tune()
    straight = control.ss(control.tf(0.2, [1, -0.8, 0, 0], 1))
    assert 1.4 < peak(float(np.exp(0.9)) * straight, found.controller) < 1.6 * 1.05
    assert "gain schedule" in repr(found)


@pytest.mark.parametrize("seed", range(3))
def test_a_dead_zone_in_the_logged_range_does_not_stop_a_tuning(seed):
    rng = np.random.default_rng(seed)
    u = rng.uniform(-1, 1, 30).repeat(30)
    y = lfilter([0, 0, 0, 0.2], [1, -0.8], u - np.clip(u, -0.25, 0.25)) + rng.normal(0, 0.02, 900)
    with pytest.warns(UserWarning, match="does not show that the input acts"):
        found = IntervalPredictor(effort="quick", random_state=0).fit(u, y).tune()
    assert 1.3 < peak(control.ss(control.tf(0.2, [1, -0.8, 0, 0], 1)), found.controller) < 1.6 * 1.05


def matrix(entries, dt):
    """Of sampled channels, row by row."""
    spread, join = np.vstack([np.eye(2)] * 2), np.kron(np.eye(2), [1, 1])
    return join * control.append(*(sampled(plant, dt, delay) for plant, delay in entries)) * spread


def quadruple_tank(first, second):
    """Johansson's, with the shares of each pump's flow that go straight to its lower tank."""
    lower, upper = 1 / (63 * s + 1), 1 / (39 * s + 1)
    entries = first * lower, (1 - second) * lower * upper, (1 - first) * lower * upper, second * lower
    return matrix([(3.7 * entry, 5) for entry in entries], 5)


WOOD_BERRY = matrix(
    [
        (12.8 / (16.7 * s + 1), 1),
        (-18.9 / (21 * s + 1), 3),
        (6.6 / (10.9 * s + 1), 7),
        (-19.4 / (14.4 * s + 1), 3),
    ],
    1,
)


@pytest.mark.parametrize(
    ("truth", "relative_gain", "inputs"),
    [
        (WOOD_BERRY, 2.009, "ab"),
        (quadruple_tank(0.7, 0.6), 1.4, "ab"),
        (quadruple_tank(0.43, 0.34), -0.636, "ba"),
    ],
    ids=["Wood-Berry", "minimum phase", "non-minimum phase"],
)
def test_several_loops_are_paired_and_judged_together(truth, relative_gain, inputs):
    model = known(truth, noise=0.01, input_names=["a", "b"], output_names=["x", "y"])
    plant = model.linearize([0, 0])
    found, rga = plant.tune(), plant.rga()
    assert rga.lower[0, 0] < relative_gain < rga.upper[0, 0] < rga.lower[0, 0] + 0.2
    _, header, first, second = (line.split() for line in str(rga).splitlines())
    assert (header, first[0], second[0]) == (["a", "b"], "x", "y")
    assert float(first[1]) == pytest.approx(rga.center[0, 0], abs=0.01)
    assert found.pairs == dict(zip("xy", inputs, strict=True))
    assert "relative gains" in repr(found)
    assert 1.5 < peak(truth, found.controller, found.population.scales) < 1.6
    loop = model.closed_loop(found, np.tile([0.2, -0.1], (5, 1)), n=5, random_state=0)
    assert loop.outputs.center.mean(axis=0) == pytest.approx([0.2, -0.1], abs=0.02)


def test_one_of_several_loops_leaves_the_other_input_alone():
    model = known(WOOD_BERRY, noise=0.01, input_names=["a", "b"], output_names=["x", "y"])
    found = model.tune(at=[[0, 0]], pairs={"y": "b"})
    assert 1.55 < peak(WOOD_BERRY[1, 1], found.controller[1, 1]) < 1.6
    assert model.closed_loop(found, np.zeros((5, 2)), n=3).inputs.center.shape == (5, 1)
    with pytest.raises(ValueError, match="Give pairs="):
        model.linearize([0, 0])["x", :].tune()


def test_a_controller_that_the_measured_response_refutes_is_refused(plant):
    rig, point = for_tuning(plant)
    late = rig.measured.response * np.exp(-12j * rig.measured.omega)[:, None, None]
    with pytest.raises(ValueError, match="model is wrong there"):
        tune(
            replace(rig, measured=rig.measured._replace(response=late)),
            [point],
            Request("PI", 1.6, None),
            None,
        )


def test_the_next_test_gains_what_a_second_step_does_not():
    truth, rng = sampled(1 / ((40 * s + 1) * (4 * s + 1)), 1.0, delay=2), np.random.default_rng(0)
    best = known(truth).linearize(0.0).tune(noise_gain=np.inf).ki

    def fitted(*tests):
        y = [
            control.forced_response(truth, U=u - u[0]).outputs + u[0] + rng.normal(0, 0.01, len(u))
            for u in tests
        ]
        groups = np.repeat(range(len(tests)), [len(u) for u in tests])
        return IntervalPredictor(effort="quick", random_state=0).fit(np.hstack(tests), np.hstack(y), groups)

    step = np.repeat([-0.5, 0.5], [50, 250])
    test = fitted(step).next_test(amplitude=0.5, at=0.0)
    assert (len(test.X), test.X[0], np.abs(test.X).max()) == (300, 0, 0.5)
    assert test.band.coverage(control.forced_response(truth, U=test.X).outputs) > 0.9
    assert test.band.width.mean() < 0.3
    assert test.gain_now < test.gain_after
    assert f"{test.gain_after:.0%}" in repr(test)
    assert len(test.plot()) == 2
    after, repeated = (
        fitted(step, second).linearize(0.0).tune(noise_gain=np.inf).ki for second in (test.X, step)
    )
    assert max(0.75 * best, repeated) < after < 1.05 * best


@pytest.mark.filterwarnings("ignore:The test takes")
def test_an_unstable_plant_is_tested_under_its_controller():
    truth, rng = control.tf(0.05, [1, -1.02, 0], 1), np.random.default_rng(0)
    running = control.tf([2.04, -2], [1, -1], 1)
    S = control.feedback(1, truth * running)
    GS = control.feedback(truth, running)

    def logged(offsets):
        noise = rng.normal(0, 0.02, len(offsets))
        u = control.forced_response(S, U=offsets - control.forced_response(running, U=noise).outputs).outputs
        return u, control.forced_response(GS, U=offsets).outputs + control.forced_response(S, U=noise).outputs

    u, y = logged(np.repeat([0, 1.0, -1, 0], 100))
    model = IntervalPredictor(effort="quick", random_state=0).fit(u, y)
    with pytest.raises(ValueError, match="unstable.*controller="):
        model.next_test(amplitude=1)
    with pytest.raises(ValueError, match="check its sign"):
        model.next_test(amplitude=1, controller=-running)

    test = model.next_test(amplitude=1, controller=running)
    assert (test.X[0], test.X.min(), test.X.max()) == (0, -1, 1)
    assert "Move an offset on u" in repr(test)
    assert test.gain_now < test.gain_after
    more_u, more_y = logged(test.X)
    assert test.band.coverage(more_y + np.median(y)) > 0.9
    assert test.band.width.mean() < 0.25  # the noise alone needs 0.08
    both = IntervalPredictor(effort="quick", random_state=0)
    both.fit(np.r_[u, more_u], np.r_[y, more_y], np.repeat([0, 1], 400))
    before, after = (at_zero(own).margins(running).gain for own in (model, both))
    assert after.lower < control.margin(truth * running * 2)[0] * 2 < after.upper
    assert after.upper / after.lower < before.upper / before.lower


@pytest.mark.filterwarnings("ignore:The model is far from linear")
def test_a_plant_with_no_rest_at_the_logs_mean_input_is_tuned_at_its_usual_output():
    tank = control.nlsys(lambda t, x, u, p: x + 0.1 * (u - np.tanh(x)), states=1, inputs=1, dt=1)
    rng = np.random.default_rng(0)
    u = np.r_[rng.uniform(-0.6, 0.6, 14).repeat(50), np.full(300, 4.0)]  # Above 1, it fills for ever.
    y = control.input_output_response(tank, np.arange(1000), u).outputs + rng.normal(0, 0.01, 1000)
    model = IntervalPredictor(tank).fit(Record(u, y, 1.0))
    with pytest.raises(ValueError, match="no steady state"):
        model.linearize(u.mean())
    at_median = control.linearize(tank, np.median(y), 0)
    assert 1.3 < peak(at_median, model.tune().controller) < 1.6


def test_a_pid_for_an_interacting_controller_has_real_zeros(plant, tuning):
    found = plant.tune("PID", series=True)
    assert np.iscomplex(tuning.controller.zeros()).all()
    assert np.isreal(found.controller.zeros()).all()
    assert found.settings("series")["N"] < 10.01
    assert 1.59 < peak(LAGS, found.controller) < 1.602
    assert 0.6 * tuning.ki < found.ki < tuning.ki


def test_the_next_test_says_if_it_is_needless_or_leaves_the_log(model):
    with pytest.warns(UserWarning, match="valve from .* beyond its logged range of -1 to 1"):
        test = model.next_test(amplitude=1.5, duration=50)
    at_rest = np.isclose(test.X, test.X[0])  # between the two logged levels
    assert np.array_equal(test.band.extrapolated, ~at_rest)
    assert not test.worth_running
    assert "already shows enough" in repr(test)
    assert "larger amplitude" in repr(replace(test, gain_now=0.5, gain_after=0.51))
    assert "not worth" not in repr(replace(test, gain_now=0.5, gain_after=0.8))


def test_points_that_tune_chose_between_the_logged_levels_get_a_remark_and_no_warning(model):
    found = model.tune()
    assert not found.notes
    (remark,) = (remark for remark in found.remarks if "interpolated" in remark)
    assert remark.startswith("At valve")


@pytest.mark.filterwarnings("ignore:The log holds an input")
def test_a_first_set_point_that_the_limits_put_out_of_reach_is_noted(model, tuning):
    with pytest.warns(UserWarning, match=r"out of reach.*valve = 0\.5.* near 1\.2\d* instead of 1\.5"):
        model.closed_loop(tuning, np.full(5, 1.5), load=0.101, input_limits=(None, 0.5), n=3, random_state=0)


def test_the_report_has_the_settings_and_names_stay_text(model, tuning, tmp_path):
    write_report(model, tmp_path / "page", tuning=tuning, settings=tuning.settings(time_unit="min"))
    page = (tmp_path / "page").read_text(encoding="utf-8")
    assert f"{tuning.kp / tuning.ki / 60:.4g} min" in page
    assert "T &lt;i&gt; by valve" in page
    assert "<i>" not in page


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, p, t: p.tune(ms=1), "ms must be above 1"),
        (lambda m, p, t: m.tune(ms=np.nan), "ms must be above 1"),
        (lambda m, p, t: p.tune(series="no"), "series must be True or False"),
        (lambda m, p, t: p.tune("P"), "kind must be one of"),
        (lambda m, p, t: p.tune(noise_gain=0), "noise_gain must be a positive"),
        (lambda m, p, t: p.tune(pairs={"T": "valve"}), "'T', which is no output"),
        (lambda m, p, t: p.tune(pairs=["valve"]), "each output's input"),
        (lambda m, p, t: m.tune(at=[[1, 2]]), "^at has 2 values"),
        (lambda m, p, t: m.next_test(amplitude=1, at=[1, 2]), "^at has 2 values"),
        (lambda m, p, t: m.tune(at=[]), "from 1 to"),
        (lambda m, p, t: t.settings("ideal"), "form must be one of"),
        (lambda m, p, t: t.settings(time_unit="minutes"), "time_unit must be one of"),
        (lambda m, p, t: t.settings(pv_span=0, output_span=100), "pv_span must be a positive width"),
        (lambda m, p, t: t.settings(pv_span=(20, 120), output_span=100), "top of the range less its bottom"),
        (lambda m, p, t: t.settings(pv_span=100), "needs both spans"),
        (lambda m, p, t: m.next_test(amplitude=-1), "amplitude must say"),
        (lambda m, p, t: m.next_test(amplitude=1, duration=1), "duration must be from"),
        (lambda m, p, t: m.closed_loop(t, np.zeros(9), load=np.zeros(8)), "load must have"),
        (lambda m, p, t: m.closed_loop(t, np.zeros(9), input_limits=(1, 0)), "low below high"),
    ],
)
def test_bad_input_is_refused_with_its_cause(model, plant, tuning, call, message):
    with pytest.raises(ValueError, match=message):
        call(model, plant, tuning)
