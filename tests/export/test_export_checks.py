"""No export gives a wrong number in silence: for odd equations, for bad inputs, or under odd names."""

import subprocess

import casadi
import control
import numpy as np
import pytest
from scipy.signal import lfilter
from sklearn.linear_model import Ridge
from typer.testing import CliRunner

from ivnn_sysid import IntervalPredictor, NeuralNARX, RegressorNARX
from ivnn_sysid.cli import app
from ivnn_sysid.export.c_source import identifier
from ivnn_sysid.systems import one_step


@pytest.fixture(scope="module")
def around(held_levels):
    """A predictor round a lag whose `output` shows the state itself in the log, where that is `level` ± 1."""

    def fit(output, level=0.0):
        rng = np.random.default_rng(0)
        u = held_levels(rng, 200)
        y = level + lfilter([0, 0.5], [1, -0.5], u) + 0.01 * rng.normal(size=200)
        system = control.nlsys(
            lambda t, x, u, p: (x + u + level) / 2, lambda t, x, u, p: output(x[0]),
            states=1, inputs=1, outputs=1, dt=1,
        )  # fmt: skip
        return IntervalPredictor(system, random_state=0).fit(u, y)

    return fit


def in_control(model, u, bounds=True):
    state = model.stream(np.zeros(1)).state if bounds else 0
    system = model.to_control(bounds=bounds)
    return control.input_output_response(system, np.arange(len(u)), u, state, squeeze=False).outputs


def in_casadi(model, u, bounds=True):
    step = model.to_casadi(bounds=bounds)
    state = model.stream(np.zeros(1)).state if bounds else np.zeros(step.size1_in(0))
    return np.vstack([part.full() for part in step.mapaccum(len(u))(state, u)[1:]])


@pytest.mark.parametrize("bounds", [True, False])
@pytest.mark.parametrize("run", [in_control, in_casadi])
def test_a_sum_of_comparisons_is_numpys(around, run, bounds):
    model = around(lambda x: x + ((x > 4) + (x > 5)))
    assert run(model, np.full(60, 6.0), bounds)[0, -1] == pytest.approx(7.0)


@pytest.mark.parametrize(("level", "low", "high"), [(0.0, 4, np.inf), (300.0, 303, 310)])
def test_a_recording_that_is_wrong_outside_the_data_is_never_used(around, level, low, high):
    """A symbol is no float, so the recording misses the step."""
    model = around(lambda x: x + 1 if isinstance(x, np.floating) and low < x < high else x, level)
    u = np.full(60, 6.0)
    band = model.predict_interval(np.r_[0.0, u])
    assert band.center[-1] == pytest.approx(level + 7)
    assert in_control(model, u)[:, -1] == pytest.approx([band.center[-1], band.lower[-1], band.upper[-1]])
    for bounds in (True, False):
        with pytest.raises(ValueError, match="did not find that the recording gives what the equations do"):
            model.to_casadi(bounds=bounds)


@pytest.mark.parametrize("bounds", [True, False])
def test_the_exports_own_check_reaches_outside_the_data(lag_plant, monkeypatch, bounds):
    model = IntervalPredictor(RegressorNARX(Ridge(1e-3), [1], 1), cv=2).fit(*lag_plant(0, 200))
    right = one_step.polynomial_at
    monkeypatch.setattr(one_step, "polynomial_at", lambda *given: np.minimum(right(*given), 14.0))
    with pytest.raises(ValueError, match="does not give what the model does"):
        model.to_casadi(bounds=bounds)


@pytest.fixture(scope="module")
def network(lag_plant):
    """Both its own clips and the limits would turn a NaN into a number."""
    model = IntervalPredictor(NeuralNARX([1], 1, 1), cv=2, output_limits=(0, 20), random_state=0)
    return model.fit(*lag_plant(0, 200))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("bounds", [True, False])
def test_a_bad_input_is_never_forgotten(network, bounds, bad):
    u = np.r_[np.zeros(5), bad, np.zeros(60)]
    outputs = in_casadi(network, u, bounds)
    assert np.isfinite(outputs[:, :5]).all()
    assert np.isnan(outputs[:, 5:]).all()
    system = network.to_control(bounds=bounds)
    with pytest.raises(ValueError, match="input that is NaN or inf"):
        system.dynamics(0, network.stream(np.zeros(1)).state if bounds else np.zeros(system.nstates), [bad])


def test_opti_fills_a_tank_with_the_recommended_guard_from_its_default_start(held_levels):
    def rate(t, x, u, params):
        return u - 0.5 * np.sqrt(np.maximum(x, 0))

    tank, rng = control.nlsys(rate, states=1, inputs=1, outputs=1), np.random.default_rng(0)
    u = 1 + 0.3 * held_levels(rng, 150)
    y = control.input_output_response(tank, np.arange(150), u, 4.0).outputs + 0.01 * rng.normal(size=150)
    step = IntervalPredictor(tank, dt=1, random_state=0).fit(u, y).to_casadi(bounds=False)
    opti = casadi.Opti()
    level, inflow = opti.variable(), opti.variable()
    opti.subject_to(step(level, inflow)[0] == level)
    opti.minimize((level - 9) ** 2)
    opti.solver("ipopt", {"print_time": False}, {"print_level": 0, "sb": "yes"})
    assert opti.solve().value(inflow) == pytest.approx(0.5 * np.sqrt(9))


PREFIXES = {
    "温度": "u6e29_u5ea6", "水位": "u6c34_u4f4d", "null": "null", "jac": "jac", "double": "double",
    "sin": "sin", "va": "model_va", "2": "model_2", "casadi": "casadi", "_my--rig": "my_rig",
}  # fmt: skip


def export(saved, source):
    result = CliRunner().invoke(app, ["export", str(saved), "-o", str(source)])
    assert result.exit_code == 0, result.output


def compiled(folder, *files):
    options = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    command = ["cc", *options, *files, "-o", "rig", "-lm"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def test_exports_of_any_name_link_into_one_program_and_keep_a_nan(tmp_path, network):
    network.save(tmp_path / "m")
    lines = [f"#include <{name}.h>" for name in ("math", "stdarg", "stdio")]
    lines += [f'#include "{stem}.h"' for stem in [*PREFIXES, "null"]] + ["int main(void) {"]
    for stem, prefix in PREFIXES.items():
        export(tmp_path / "m", tmp_path / f"{stem}.c")
        lines.append(f"""{{
            double state[{prefix.upper()}_STATES], u[] = {{0.5, 0.5, NAN, 0.5, 0.5}}, y, lower, upper;
            {prefix}_start(state);
            for (int t = 0; t < 5; ++t) {{
                {prefix}_step(state, u + t, &y, &lower, &upper);
                printf("%.12g %.12g %.12g\\n", y, lower, upper);
            }}
        }}""")
    (tmp_path / "main.c").write_text("\n".join([*lines, "}\n"]), encoding="utf-8")
    assert compiled(tmp_path, "main.c", *(f"{stem}.c" for stem in PREFIXES)).stderr == ""
    found = np.array(subprocess.check_output(tmp_path / "rig").split(), dtype=float).reshape(-1, 5, 3)
    band = network.stream(network.band_model_.data.usual_inputs).forecast([0.5, 0.5])
    wanted = np.vstack([np.c_[band.center, band.lower, band.upper], np.full((3, 3), np.nan)])
    np.testing.assert_allclose(found, [wanted] * len(PREFIXES), rtol=1e-9)


def test_two_headers_with_one_prefix_do_not_compile_together(tmp_path, network):
    network.save(tmp_path / "m")
    for name in ("my-rig.c", "My_rig.c"):
        export(tmp_path / "m", tmp_path / name)
    (tmp_path / "main.c").write_text('#include "my-rig.h"\n#include "My_rig.h"\nint main(void) {}\n')
    assert "Another exported model has the prefix MY_RIG" in compiled(tmp_path, "main.c").stderr


def test_an_accent_gives_one_prefix_however_it_is_spelled():
    assert identifier("K\u00fchler") == identifier("Ku\u0308hler") == "K_u00fc_hler"
