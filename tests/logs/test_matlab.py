import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.io import savemat

from ivnn_sysid.logs import read_log

T, U, Y = 0.25 * np.arange(12), np.arange(12) // 4 * 1.0, 1.5 + np.arange(12)


def struct_array(**fields):
    return np.array(list(zip(*fields.values(), strict=True)), dtype=[(name, object) for name in fields])


WORKSPACES = {
    "structure with time": (
        {"out": {"time": T, "signals": struct_array(values=[U, Y], dimensions=[1, 1], label=["u", "y"])}},
        ("u", "y"),
    ),
    "no labels": (
        {"out": {"time": T, "signals": struct_array(values=[U, Y], label=["", ""])}},
        ("out.signals.values_1", "out.signals.values_2"),
    ),
    "one wide signal": (
        {"out": {"time": T, "signals": {"values": np.c_[U, Y], "label": "m"}}},
        ("m_1", "m_2"),
    ),
    "channels": (
        {"ch": struct_array(name=["Time", "u", "y"], data=[T, U, Y], unit=["s", "V", "K"])},
        ("u", "y"),
    ),
    "one sample each": ({"log": struct_array(t=T, u=U, y=Y)}, ("log.u", "log.y")),
    "two recordings": ({"a": {"t": 2 * T, "y": U}, "b": {"t": T, "u": U, "y": Y}}, ("b.u", "b.y")),
    "two rasters": (
        {
            "r": {
                "X": struct_array(Name=["", ""], Data=[T[::2], T]),
                "Y": struct_array(Name=["u", "y"], Data=[U, Y]),
            }
        },
        ("u", "y"),
    ),
    "a stated rate": ({"u": U, "y": Y, "fs": 4}, ("u", "y")),
}


@pytest.mark.parametrize("name", WORKSPACES)
def test_workspaces(tmp_path, name):
    workspace, signals = WORKSPACES[name]
    savemat(tmp_path / "a.mat", workspace)
    record = read_log(tmp_path / "a.mat", *signals)
    assert_array_equal(np.c_[record.time, record.X, record.y], np.c_[T, U, Y])
    assert record.output_units == (("K",) if name == "channels" else None)


@pytest.mark.parametrize(
    ("fields", "others", "dt"),
    [
        ({"Ts": 0.5, "TimeUnit": "minutes"}, {}, 30),
        ({"Ts": 2, "TimeUnit": "seconds"}, {}, 2),
        ({"fs": 50, "TimeUnit": "seconds"}, {}, 0.02),
        ({"Ts": 0.5}, {"Ts": 0.1, "other": {"y": Y, "Ts": 0.2}}, 0.5),
        ({}, {"Ts": 0.1}, 0.1),
        ({}, {"controller": {"num": [1, 2], "Ts": 0.1}}, None),
        ({"Ts": -1}, {}, None),
    ],
)
def test_a_struct_states_the_rate_of_its_own_signals(tmp_path, fields, others, dt):
    savemat(tmp_path / "a.mat", {**others, "data": {"InputData": np.c_[U, T], "OutputData": Y, **fields}})
    assert read_log(tmp_path / "a.mat", "data.InputData_1", "data.OutputData").dt == dt
