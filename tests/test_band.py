import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ivnn_sysid.band import Band
from ivnn_sysid.data import Record

# Against a band of 0, 1, ... ± 1 with two warm-up rows: a miss in the warm-up, a gap, and a miss by 2.
Y = np.array([9.0, 1.0, 2.5, np.nan, 7.0, 4.0])


def make_band(center, warmup=0, **options):
    center = np.asarray(center, dtype=float)
    rows = np.arange(len(center))
    return Band(center, center - 1, center + 1, rows == 5, rows < warmup, 0.9, **options)


@pytest.fixture(params=[(6,), (6, 1)], ids=["flat", "column"])
def band(request):
    return make_band(np.arange(6).reshape(request.param), warmup=2, output_names=("level",), dt=4.0)


@pytest.fixture
def pair():
    return make_band([[0, 10], [1, 11], [2, 12]], output_names=("a", "b"))


@pytest.mark.parametrize(
    "y",
    [
        Y,
        Y[:, None],
        Y.tolist(),
        pd.Series(Y, name="level", index=range(10, 16)),
        pd.Series(Y, dtype="Float64"),
        pd.DataFrame({"level": Y}, dtype="Float64"),
        pd.DataFrame(Y),
        Record(np.zeros(6), Y),
        Record(np.zeros(6), Y, dt=4.0, output_names=["level"]),
    ],
    ids=lambda y: type(y).__name__,
)
def test_every_form_of_measurement_scores_the_same(band, y):
    assert band.contains(y).shape == band.center.shape
    assert band.contains(y).ravel().tolist() == [False, True, True, False, False, True]
    assert band.coverage(y) == pytest.approx(2 / 3)
    assert band.score(y) == pytest.approx(2 + 20 * 2 / 3)


def test_several_outputs(pair):
    y = pd.DataFrame({"a": [0, 1, 2], "b": [10, 14, 12]})
    assert pair.coverage(y, per_output=True) == pytest.approx([1, 2 / 3])
    assert pair.score(y, per_output=True) == pytest.approx([2, 2 + 20 * 2 / 3])
    assert pair.coverage(y) == pytest.approx(5 / 6)


def test_a_band_of_one_row_takes_one_sample():
    assert make_band([0]).contains(0.5).tolist() == [True]
    assert make_band([[0, 10]]).contains([0.5, 0.5]).tolist() == [[True, False]]


@pytest.mark.parametrize("method", ["contains", "coverage", "score", "plot"])
@pytest.mark.parametrize(
    ("y", "message"),
    [
        (Y[2:], "y has 4 rows, but the band has 6"),
        (1.0, "y has 1 rows, but the band has 6"),
        (np.zeros((6, 2)), r"y has shape \(6, 2\)"),
        (Record(np.zeros(6), None), "y holds no measurements"),
        (pd.Series(Y, name="pump"), r"\['pump'\], but the band is for \['level'\]"),
        (Record(np.zeros(6), Y, output_names=["flow"]), r"\['flow'\], but the band is for \['level'\]"),
        (Record(np.zeros(6), Y, dt=2.0), "sample time 2, but the band has 4"),
    ],
)
def test_measurements_that_do_not_belong_are_refused(band, method, y, message):
    with pytest.raises(ValueError, match=message):
        getattr(band, method)(y)


def test_swapped_or_missing_columns_are_refused(pair):
    with pytest.raises(ValueError, match="in that order"):
        pair.coverage(pd.DataFrame(pair.center, columns=["b", "a"]))
    with pytest.raises(ValueError, match=r"y has shape \(3,\)"):
        pair.coverage([0, 1, 2])


def test_a_nan_edge_is_an_error_except_in_the_warmup(band):
    band.lower[1] = np.nan
    assert band.coverage(Y) == pytest.approx(2 / 3)
    band.lower[4] = np.nan
    with pytest.raises(ValueError, match="lower is NaN at row 4"):
        band.coverage(Y)


def test_warmup_alone_cannot_be_scored():
    with pytest.raises(ValueError, match="Every row of this band is warm-up"):
        make_band([0, 1], warmup=2).coverage([0, 1])


def test_as_an_array_it_is_rows_by_edges_by_outputs(band, pair):
    assert np.asarray(band).tolist() == [[[k - 1], [k + 1]] for k in range(6)]
    assert np.asarray(pair)[2].tolist() == [[1, 11], [3, 13]]
    assert np.asarray(pair, dtype=np.float32).dtype == np.float32
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(pair, copy=False)


def test_to_frame(band):
    level = np.arange(6.0)
    expected = {
        "level": level,
        "level_lower": level - 1,
        "level_upper": level + 1,
        "extrapolated": level == 5,
        "warmup": level < 2,
    }
    pd.testing.assert_frame_equal(band.to_frame(), pd.DataFrame(expected))


def test_to_frame_names_unnamed_outputs(pair):
    assert list(make_band([0, 1]).to_frame())[:3] == ["y", "y_lower", "y_upper"]
    first_row = replace(pair, output_names=None).to_frame().iloc[0, :6].to_dict()
    assert first_row == {"y0": 0, "y0_lower": -1, "y0_upper": 1, "y1": 10, "y1_lower": 9, "y1_upper": 11}


@pytest.mark.parametrize("names", [("a", "a_lower"), ("a", "warmup")])
def test_to_frame_never_overwrites_a_column(pair, names):
    with pytest.raises(ValueError, match="two columns one name"):
        replace(pair, output_names=names).to_frame()


def test_width_length_and_repr_survive_pickling(band):
    band = pickle.loads(pickle.dumps(band))
    assert band.width.ravel().tolist() == [2] * 6
    assert len(band) == 6
    assert repr(band) == "Band(90%, 6 rows, 2 warm-up, 1 extrapolated, outputs: level)"
