import numpy as np
import pytest
from scipy.signal import lfilter

from ivnn_sysid import IntervalNetworkRegressor, IntervalPredictor, NeuralNARX, Record
from ivnn_sysid.data.channels import read_training

CODES = [-9999, 9999, -999, -999.25, 32767, -32768, 65535, 1e30, 9.9e37, float(np.float32(-9999.9))]


def changed(values, rows, value):
    values = np.array(values, dtype=float)
    values[rows] = value
    return values


def lag(u, pole):
    return lfilter([0, 1 - pole], [1, -pole], u)


@pytest.mark.parametrize("rows", [[0], [400], [999], [30, 500, 800], range(400, 415)])
@pytest.mark.parametrize(
    ("level", "swing", "values"), [(0, 1, [*CODES, 1234.5, -500]), (550, 450, [*CODES, 1e6]), (1e5, 50, [0])]
)
def test_a_far_value_is_refused_with_its_cell(rows, level, swing, values, held_levels):
    rng = np.random.default_rng(0)
    u = held_levels(rng, 1000)
    u, y = level + swing * u, level + swing * (lag(u, 0.8) + rng.normal(0, 0.03, 1000))
    for value in values:
        bad_u, bad_y = changed(u, rows, value), changed(y, rows, value)
        for name, X, Y in [("X", np.c_[u, bad_u], y), ("y", u, np.c_[y, bad_y])]:
            with pytest.raises(ValueError, match=rf"{name} has \S+ at row {rows[0]}, column 1.*missing=\["):
                read_training(X, Y, None)
        if value or rows[0]:  # zeros everywhere at the start are a plant at rest
            with pytest.raises(ValueError, match=f"at row {rows[0]},"):
                read_training(bad_u, bad_y, None)


def test_a_code_is_refused_in_a_long_outage_and_in_a_constant_input(lag_plant):
    u, y = lag_plant(0, 1000)
    with pytest.raises(ValueError, match=r"row 300.*399 more rows"):
        read_training(u, changed(y, slice(300, 700), -9999), None)
    with pytest.raises(ValueError, match="row 7, column 1"):
        read_training(np.c_[u, changed(np.zeros(1000), 7, -9999)], y, None)


def test_a_glitch_in_white_excitation_is_no_impulse():
    rng = np.random.default_rng(0)
    u = rng.normal(size=1000)
    for row in (0, 50, 500, 999):
        with pytest.raises(ValueError, match=f"row {row},"):
            read_training(changed(u, row, 5000), lag(u, 0.8), None)


@pytest.mark.parametrize("input_noise", [0, 1e-15, 1e-6, 1e-3])
@pytest.mark.parametrize("pole", [0, 0.5, 0.9, 0.99])
@pytest.mark.parametrize("size", [1, 1000])
def test_impulses_steps_and_idle_plants_pass(input_noise, pole, size):
    rng, zeros = np.random.default_rng(1), np.zeros(600)
    pulses = [changed(zeros, rows, 1) for rows in (0, 3, 100, 500, [50, 250, 450], slice(300, 308))]
    for u in [*pulses, 1 - pulses[0], changed(zeros, slice(5, None), 1)]:
        for noise in (0, 1e-6, 0.02):
            y = lag(u, pole)
            y = y + noise * np.ptp(y) * rng.normal(size=600)
            X = size * (u + input_noise * rng.normal(size=600))
            channels, _ = read_training(X, size * y, None)
            channels.inputs(X), channels.outputs(size * y)


@pytest.mark.parametrize("freedom", [1, 2, 3])
def test_heavy_tails_pass(freedom, held_levels):
    for seed in range(50):
        rng = np.random.default_rng(seed)
        u = held_levels(rng, 2000)
        y = lag(u, 0.8) + 0.3 * rng.standard_t(freedom, 2000)
        read_training(u[:1000], y[:1000], None)[0].outputs(y[1000:])


def test_a_value_that_only_looks_like_a_code_passes():
    rng = np.random.default_rng(0)
    duty = rng.choice([0, 65535], 50).repeat(10)
    for u in (duty, changed(np.zeros(500), 9, 32767), changed(rng.normal(1013, 2, 500), 9, 999)):
        read_training(u, lag(u - u[0], 0.8), None)
    ramp = np.arange(9000, 11000)
    read_training(ramp, ramp + 0.5, None)


@pytest.mark.parametrize("value", [-9999, 32767, 1e30, 4321.0])
def test_a_fitted_model_refuses_a_far_value_wherever_it_comes(value, lag_plant):
    u, y = lag_plant(0, 200)
    model = IntervalPredictor(NeuralNARX(1, 1, 1), random_state=0).fit(u, y)
    static = IntervalNetworkRegressor(2, random_state=0).fit(u[:, None], y)
    bad_u, bad_y = changed(u, 7, value), changed(y, 7, value)
    for call in [
        lambda: model.predict_interval(bad_u),
        lambda: model.predict_interval(u, y_init=bad_y[:8]),
        lambda: model.predict_interval(u, y=bad_y, horizon=1),
        lambda: model.update(u, bad_y),
        lambda: model.update(bad_u, y),
        lambda: model.stream(u[:20], bad_y[:20]),
        lambda: model.stream().forecast(bad_u),
        lambda: static.predict(bad_u[:, None]),
        lambda: static.update(u[:, None], bad_y),
        lambda: static.update(bad_u[:10, None], y[:10]),
        lambda: IntervalNetworkRegressor(2).fit(u[:, None], bad_y),
        lambda: IntervalNetworkRegressor(2).fit(bad_u[:, None], y),
    ]:
        with pytest.raises(ValueError, match="at row 7, column 0"):
            call()
    stream, untouched = (model.stream(u[:20], y[:20]) for _ in range(2))
    for sample in [(u[20], float(value)), (np.array([value], dtype=float), y[20])]:
        with pytest.raises(ValueError, match="far from all"):
            stream.step(*sample)
    assert stream.step(u[20], y[20]).upper == untouched.step(u[20], y[20]).upper


def test_a_record_can_vouch_for_its_values(lag_plant):
    u, y = lag_plant(0, 200)
    record = Record(u, changed(y, 7, -9999), allow_far=True)[:100]
    assert read_training(record, None, None)[1].Y.min() == -9999
    assert read_training(u, y, None)[0].outputs(record).min() == -9999
