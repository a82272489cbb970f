import numpy as np
import pandas as pd
import pytest

from ivnn_sysid.analysis import select_inputs
from ivnn_sysid.data import Record


def eight_inputs(seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(-1, 1, (400, 7)), columns=[*"abcde", "noise1", "noise2"])
    X["twin"] = 273 + 100 * X.a
    return X, 2 * X.a + np.sin(2 * X.b) + X.c * X.d + X.e**2 + rng.normal(0, 0.1, 400)


@pytest.mark.parametrize("seed", range(2))
def test_five_of_eight_inputs_are_kept(seed):
    choice = select_inputs(*eight_inputs(seed), random_state=seed)
    assert choice.selected[0] in ("a", "twin")
    assert sorted(choice.selected[1:]) == list("bcde")
    other = "a" if choice.selected[0] == "twin" else "twin"
    assert choice.dropped == {"noise1": "unneeded", "noise2": "unneeded", other: "redundant"}


def test_near_twins_stay_if_their_difference_matters():
    rng = np.random.default_rng(0)
    inlet, rise = rng.normal(1000, 50, 200), rng.normal(0, 0.5, 200)
    y = rise + inlet / 100 + rng.normal(0, 0.01, 200)
    assert sorted(select_inputs(np.c_[inlet, inlet + rise], y, hidden=2, random_state=0).indices) == [0, 1]


def test_a_record_with_gaps_two_outputs_and_still_inputs():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(200, 2)), np.ones(200), np.arange(200) // 10 == 3]
    Y = (X[:, :2] + rng.normal(0, 0.1, (200, 2))) * [1e6, 1e-6]
    Y[::7, 0] = np.nan
    choice = select_inputs(Record(X, Y, input_names=["a", "b", "still", "once"]), hidden=3, random_state=0)
    assert sorted(choice.selected) == ["a", "b", "once"]
    assert choice.dropped == {"still": "constant"}
    assert "cannot be judged" in str(choice)


def test_nothing_is_kept_for_pure_noise():
    rng = np.random.default_rng(0)
    choice = select_inputs(rng.normal(size=(200, 2)), rng.normal(size=200), hidden=2, random_state=0)
    assert choice.selected == []
    assert choice.error[0] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (np.eye(5), np.arange(5), "at least 50 samples"),
        (np.eye(51), np.arange(51), "1 to 50 inputs"),
        (np.arange(20), None, "needs y"),
        (np.arange(20), np.ones(20), "never moves"),
        (np.full(20, np.nan), np.arange(20), "X is NaN"),
    ],
)
def test_bad_input_is_named(X, y, message):
    with pytest.raises(ValueError, match=message):
        select_inputs(X, y)
