from itertools import combinations

import numpy as np
import pytest

import ivnn_sysid
from ivnn_sysid import IntervalNetworkRegressor, IntervalPredictor, NeuralNARX, Record
from ivnn_sysid.data.units import same_unit

UNITS = [
    ["l/min", "L/min", "l / min", "L min-1", "l·min⁻¹", "LPM", "litres per minute", "L/MIN", "[l/min]"],
    ["ml/min", "mL/min"],
    ["l/h", "L/hr", "L/H"],
    ["m3/h", "m³/h", "m^3/h", "m**3/hour"],
    ["Nm3/h", "Nm³/h"],
    ["°C", "degC", "deg C", "℃", "ºC", "C", "Celsius", "degrees C", "DEGC", "° C"],
    ["°F", "degF"],
    ["K", "kelvin"],
    ["°", "deg", "degrees"],
    ["mW", "milliwatt"],
    ["MW", "Megawatts"],
    ["kW", "KW", "kw"],
    ["µm", "μm", "um"],
    ["Ω", "Ohm", "ohms"],
    ["mΩ", "mOhm"],
    ["MΩ", "MOhm"],
    ["V", "v", "Volts"],
    ["N·m", "Nm", "N m"],
    ["rpm", "RPM", "1/min", "min-1"],
    ["%", "percent"],
    ["bar", "Bar", "BAR"],
    ["psi", "PSI"],
    ["W/(m2 K)", "W/m²/K", "W m-2 K-1"],
    *([unit] for unit in ("barg", "mbar", "nm", "mm", "Mm", "ms", "mS", "m/s", "m/s2", "mPa", "MPa")),
    *([unit] for unit in ("kB", "kb", "-", "kg/kg", "m3/m3", "0.1V", "kWh")),
]


def test_spellings_agree_exactly_when_they_mean_one_unit():
    spellings = [(text, unit) for unit, texts in enumerate(UNITS) for text in texts]
    assert [(a, b) for (a, i), (b, j) in combinations(spellings, 2) if same_unit(a, b) != (i == j)] == []


@pytest.fixture(scope="module")
def logged(lag_plant):
    u, y = lag_plant(0, 120)
    return lambda flow, heat: Record(u, y, 1.0, input_units=[flow], output_units=[heat])


@pytest.mark.parametrize("kind", ["point", "band", "static"])
def test_a_saved_model_refuses_other_units(kind, logged, tmp_path):
    point = NeuralNARX(1, 1, 1, random_state=0)
    model = {"point": point, "band": IntervalPredictor(point), "static": IntervalNetworkRegressor(2)}[kind]
    model.fit(logged("l/min", "°C")[:100]).save(tmp_path / "model")
    model = ivnn_sysid.load(tmp_path / "model")
    calls = [model.score]
    if kind != "static":
        calls += [lambda r: model.predict(r, warmup=5)]
    if kind != "point":
        calls += [model.update]
    if kind == "band":
        calls += [model.stream, lambda r: model.stream().step(r, r), lambda r: model.predict(r, horizon=2)]
    for call in calls:
        call(logged("L/min", "degC"))
        call(logged("", ""))
        with pytest.raises(ValueError, match="in 'm3/h', but the model was fitted on 'l/min'"):
            call(logged("m3/h", "°C"))
        with pytest.raises(ValueError, match="in 'K', but the model was fitted on '°C'"):
            call(logged("l/min", "K"))
    with pytest.raises(ValueError, match="in 'm3/h'"):
        model.predict(Record(np.zeros(9), None, input_units="m3/h"))


def test_a_name_may_spell_its_unit_otherwise(lag_plant):
    u, y = lag_plant(0, 120)
    model = NeuralNARX(1, 1, 1).fit(Record(u, y, input_names="P (mW)", output_names="T (°C)"))
    model.predict(Record(u, y, input_names="P [mW]", output_names="T (degC)"), warmup=5)
    with pytest.raises(ValueError, match="was fitted on"):
        model.predict(Record(u, None, input_names="P (MW)"))
