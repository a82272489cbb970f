import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from ivnn_sysid import Record


@pytest.mark.parametrize(
    "y",
    [
        [1, np.nan, 3],
        [1, None, 3],
        np.array([1, np.nan, 3], dtype=np.float32),
        np.ma.masked_equal([1, 2, 3], 2),
        pd.Series([1, pd.NA, 3], dtype="Int64"),
    ],
)
def test_every_kind_of_gap_becomes_nan(y):
    record = Record([True, False, True], y)
    np.testing.assert_array_equal(record.X, np.array([[1.0], [0.0], [1.0]]), strict=True)
    np.testing.assert_array_equal(record.y, np.array([1, np.nan, 3]), strict=True)


def test_a_record_has_its_own_copy():
    values = np.arange(4.0)
    record = Record(values, values)
    assert not np.shares_memory(record.X, values)
    assert not np.shares_memory(record.y, values)


def test_a_slice_keeps_names_rate_and_groups():
    table = pd.DataFrame({"pump": [1, 2, 3], "level": [4, 5, 6]})
    part = Record(table[["pump"]], table["level"], dt=2, groups=[0, 0, 1])[1:]
    assert (part.input_names, part.output_names, part.dt) == (("pump",), ("level",), 2)
    assert (part.y.tolist(), part.groups.tolist()) == ([5, 6], [0, 1])
    with pytest.raises(TypeError, match="consecutive rows"):
        part[::2]


def test_inputs_or_outputs_may_be_absent():
    assert Record(None, [1, 2]).X.shape == Record([1, 2], None).y.shape == (2, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": None, "y": None}, "needs X, y or both"),
        ({"X": [1, 2, 3]}, "X has 3 rows and y has 2"),
        ({"X": np.zeros((2, 1, 1))}, "time down the rows"),
        ({"X": ["on", "off"]}, "X must hold numbers only"),
        ({"X": [1j, 2]}, "must be real"),
        ({"X": sparse.eye(2)}, "toarray"),
        ({"X": pd.DataFrame({"time": pd.date_range("2020", periods=2)})}, "'time' of X holds times"),
        ({"dt": 0}, "dt must be the sample time"),
        ({"input_names": ["a", "b"]}, "2 names for 1 column"),
        ({"X": np.eye(2), "input_names": ["a", "a"]}, "must differ"),
        ({"groups": [0]}, "one label for each of the 2 rows"),
        ({"groups": [0, np.nan]}, "no label at row 1"),
        ({"groups": pd.Series(["a", None])}, "no label at row 1"),
        ({"groups": pd.Series(["a", pd.NA], dtype="string")}, "no label at row 1"),
    ],
)
def test_wrong_data(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Record(**{"X": [1, 2], "y": [3, 4], **arguments})


def test_units_are_checked_and_survive_slicing():
    record = Record(np.ones((4, 2)), np.ones(4), input_units=["l/min", ""], output_units="°C")
    assert (record[1:].input_units, record[1:].output_units) == (("l/min", ""), ("°C",))
    assert Record(np.ones(4), None, input_units=[""]).input_units is None
    with pytest.raises(ValueError, match="1 unit for 2 columns"):
        Record(np.ones((4, 2)), None, input_units=["V"])
    for wrong in ([None], {"u": "V"}):
        with pytest.raises(TypeError, match="input_units must"):
            Record(np.ones(4), None, input_units=wrong)
