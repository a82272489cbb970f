import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import check_estimator

from ivnn_sysid.data import Record
from ivnn_sysid.estimators.interval_regressor import IntervalNetworkRegressor
from ivnn_sysid.interval import Interval
from ivnn_sysid.uncertainty.static.folds import assign_folds


def small(**options):
    return IntervalNetworkRegressor(**{"hidden": 3, "random_state": 0, **options})


def papers_example(rng, rows):
    q = rng.normal(0, 3, rows)
    return q[:, None], np.sin(q**2) + rng.uniform(-0.15, 0.15, rows)


def two_outputs(rng, rows):
    """The first output's noise grows with an input, and the second's is skewed."""
    X = rng.uniform(-2, 2, (rows, 2))
    first = np.sin(X[:, 0]) + (0.02 + 0.15 * abs(X[:, 1])) * rng.normal(size=rows)
    return X, np.column_stack([first, 100 * X[:, 1] + rng.exponential(20, rows)])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def fitted():
    X, Y = two_outputs(np.random.default_rng(1), 1500)
    Y[::5, 1] = np.nan
    return small(hidden=5).fit(X, Y), X, Y


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_papers_example_is_enclosed_and_narrower_than_the_hull(activation):
    widths = {"lp": 0.0, "hull": 0.0}
    for seed in range(5):
        X, y = papers_example(np.random.default_rng(seed), 500)
        for solver in widths:
            options = {"activation": activation, "solver": solver, "random_state": seed}
            model = IntervalNetworkRegressor(coverage=1.0, cv=None, **options).fit(X, y)
            band, bounds = model.predict_interval(X), model.interval_network_(X - model.input_offset_)[:, 0]
            assert bounds.contains(y).all()
            assert Interval(band.lower, band.upper).contains(bounds).all()
            assert_allclose(band.width, bounds.width)
            widths[solver] += band.width.mean()
    assert widths["lp"] <= 0.85 * widths["hull"]


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_papers_example_is_covered_on_fresh_samples(activation):
    rates = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        model = IntervalNetworkRegressor(activation=activation, random_state=seed).fit(
            *papers_example(rng, 500)
        )
        X, y = papers_example(rng, 20000)
        rates.append(model.predict_interval(X).coverage(y))
    assert 0.92 <= np.mean(rates) <= 0.98
    assert min(rates) >= 0.92


@pytest.mark.parametrize(("coverage", "tolerance"), [(0.8, 0.03), (0.95, 0.015), (0.99, 0.007)])
def test_each_side_of_each_output_is_missed_at_the_asked_rate(fitted, rng, coverage, tolerance):
    X, Y = two_outputs(rng, 20000)
    band = fitted[0].predict_interval(X, coverage=coverage)
    assert band.nominal_coverage == coverage
    assert_allclose(np.mean([band.lower > Y, band.upper < Y], axis=1), (1 - coverage) / 2, atol=tolerance)


def test_bands_are_nested_and_the_widest_holds_all_training_samples(fitted):
    model, X, Y = fitted
    bands = [model.predict_interval(X, coverage=rate) for rate in (0.1, 0.8, 0.95, 0.99, 1.0)]
    assert (np.diff([band.upper for band in bands], axis=0) >= 0).all()
    assert (np.diff([band.lower for band in bands], axis=0) <= 0).all()
    assert bands[0].contains(model.predict(X)).all()
    assert bands[-1].coverage(Y) == 1


def test_width_follows_the_noise(fitted):
    quiet, noisy = fitted[0].predict_interval([[0, 0], [0, 1.9]]).width[:, 0]
    assert noisy > 2.5 * quiet


def test_the_papers_outlier_budget_can_be_raised_to_full_coverage(rng):
    X, y = papers_example(rng, 500)
    model = small(coverage=0.96, cv=None).fit(X, y)
    band, full = model.predict_interval(X), model.predict_interval(X, coverage=1.0)
    assert 5 <= np.sum(y > band.upper) <= 10
    assert 5 <= np.sum(y < band.lower) <= 10
    assert full.coverage(y) == 1
    assert full.width.mean() < 3 * band.width.mean()


def test_an_overfitted_network_is_covered_only_by_cross_fitting(rng):
    X = rng.normal(size=(5100, 8))
    y = X[:, 0] + np.tanh(X[:, 1]) * X[:, 2] + np.sin(2 * X[:, 3]) + rng.normal(0, 0.1, 5100)
    paper, ours = (
        small(hidden=10, cv=cv, solver="hull")
        .fit(X[:100], y[:100])
        .predict_interval(X[100:])
        .coverage(y[100:])
        for cv in (None, 5)
    )
    assert paper < 0.8
    assert ours > 0.92


def test_a_log_of_steps_with_slow_disturbances_is_covered():
    def log(rng, steps):
        X = np.repeat(rng.uniform(-2, 2, (steps, 2)), 10, axis=0)
        return X, X[:, 0] + np.repeat(rng.normal(0, 0.3, steps), 10) + rng.normal(0, 0.03, len(X))

    in_order, shuffled = [], []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        (X, y), (fresh_X, fresh_y), order = log(rng, 40), log(rng, 500), rng.permutation(400)
        for rates, rows in ((in_order, slice(None)), (shuffled, order)):
            model = small(hidden=10, solver="hull").fit(X[rows], y[rows])
            rates.append(model.predict_interval(fresh_X).coverage(fresh_y))
    assert np.mean(in_order) > 0.92
    assert np.mean(shuffled) < 0.8, "this log is too easy to test the folds"


def test_a_sorted_sweep_is_not_taken_for_extrapolation(rng):
    X = np.linspace(-3, 3, 400)[:, None]
    band = small(hidden=6).fit(X, np.sin(2 * X[:, 0]) + rng.normal(0, 0.1, 400)).predict_interval(X)
    assert band.width.mean() == pytest.approx(2 * 1.96 * 0.1, rel=0.3)


def test_experiments_are_held_out_whole(rng):
    groups = rng.permutation(np.repeat(list("abcdefg"), [5, 30, 10, 10, 20, 5, 20]))
    folds = assign_folds(rng.normal(size=(100, 2)), 3, groups)
    assert set(folds) == {0, 1, 2}
    assert all(len(set(folds[groups == label])) == 1 for label in "abcdefg")


def test_the_band_widens_beyond_the_data_and_in_its_gaps(rng):
    X = rng.choice([-1, 1], (300, 1)) * rng.uniform(1, 2, (300, 1))
    model = small().fit(X, X[:, 0] ** 2 + rng.normal(0, 0.05, 300))
    new = np.array([1.5, 0.0, 2.5, 4.0, -10.0])
    band = model.predict_interval(new[:, None])
    assert band.extrapolated.tolist() == [False, True, True, True, True]
    assert band.contains(new**2).all()
    assert band.width[0] < band.width[2] < band.width[3] < band.width[4]
    assert not model.predict_interval(X).extrapolated.any()


def test_a_new_combination_of_inputs_is_extrapolation(rng):
    X = rng.uniform(-1, 1, (200, 1)) + rng.normal(0, 0.01, (200, 2))
    band = small().fit(X, X[:, 0] + rng.normal(0, 0.05, 200)).predict_interval([[0.5, 0.5], [0.5, -0.5]])
    assert band.extrapolated.tolist() == [False, True]
    assert band.contains([0.5, 0.5]).all()


def test_inputs_at_which_an_output_was_never_measured_are_extrapolation(rng):
    X, Y = two_outputs(rng, 300)
    Y[X[:, 0] > 0, 0] = np.nan
    assert small(solver="hull").fit(X, Y).predict_interval([[-1, 0], [1, 0]]).extrapolated.tolist() == [
        False,
        True,
    ]


@pytest.mark.parametrize("coverage", [0.5, 0.95, 1.0])
def test_the_band_of_a_box_contains_the_bands_of_its_points(fitted, rng, coverage):
    corner, size = rng.uniform(-3, 3, (200, 2)), 10 ** rng.uniform(-3, 0, (200, 1))
    outer = fitted[0].predict_interval(Interval(corner, corner + size), coverage=coverage)
    for share in [0, 1, *rng.random((10, 2))]:
        inner = fitted[0].predict_interval(corner + share * size, coverage=coverage)
        assert outer.contains(inner.lower).all()
        assert outer.contains(inner.upper).all()
        assert (outer.extrapolated >= inner.extrapolated).all()
    thin = size[:, 0] < 2e-3
    assert_allclose(outer.width[thin], inner.width[thin], rtol=0.2)


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_units_do_not_matter(rng, activation):
    (X, Y), new = two_outputs(rng, 200), rng.uniform(-3, 3, (100, 2))
    gain, shift = np.array([1e6, 1]), np.array([0, 273.15])
    plain = small(activation=activation).fit(X, Y).predict_interval(new)
    model = small(activation=activation).fit(X / gain + shift, Y * gain + shift)
    other = model.predict_interval(new / gain + shift)
    assert_allclose((np.asarray(other) - shift) / gain, np.asarray(plain), rtol=1e-4, atol=1e-4)
    assert_array_equal(other.extrapolated, plain.extrapolated)


@pytest.mark.parametrize("level", [0.0, 7.1])
def test_a_constant_output_gets_a_thin_band(rng, level):
    X = rng.normal(size=(50, 2))
    band = small().fit(X, np.full(50, level)).predict_interval(X)
    assert band.contains(np.full(50, level)).all()
    assert band.width.max() < 1e-12


def test_records_and_frames_keep_and_check_their_names(rng):
    X, Y = two_outputs(rng, 60)
    frame = pd.DataFrame(X, columns=["current", "flow"])
    record = Record(frame, Y[:, 0], dt=0.5, output_names=["volts"])
    model = small().fit(record)
    band = model.predict_interval(record)
    assert (band.output_names, band.dt, band.center.shape) == (("volts",), 0.5, (60,))
    assert_array_equal(band, small().fit(frame, Y[:, 0]).predict_interval(frame))
    assert model.score(record) > 0.8
    for swapped in (frame[["flow", "current"]], Record(X, None, input_names=["flow", "current"])):
        with pytest.raises(ValueError, match="feature names"):
            model.predict_interval(swapped)
    with pytest.raises(ValueError, match="sample time 1, but the model was fitted at 0.5"):
        model.predict(Record(frame, None, dt=1))


def test_too_few_samples_says_how_many_are_needed(rng):
    X, Y = two_outputs(rng, 39)
    assert len(small().fit(X, Y).predict_interval(X)) == 39
    model = small().fit(X[:38], Y[:38])
    with pytest.raises(ValueError, match="coverage=0.95 needs at least 39 samples.* had 38"):
        model.predict_interval(X)
    assert len(model.predict_interval(X, coverage=0.9)) == 39


def test_bad_data_is_refused_with_its_place(fitted, rng):
    with pytest.raises(ValueError, match="NaN or infinite at row 1, column 0"):
        fitted[0].predict_interval([[0, 0], [np.nan, 0]])
    with pytest.raises(ValueError, match=r"Interval of shape \(n, 2\)"):
        fitted[0].predict_interval(Interval([0, 0], [1, 1]))
    with pytest.raises(NotFittedError):
        small().predict_interval([[0]])
    X, Y = two_outputs(rng, 50)
    X[:, 1] = 3.3
    model = small().fit(X, Y)
    assert not model.predict_interval(X.astype(np.float32)).extrapolated.any()
    with pytest.raises(ValueError, match="never moved in training .* row 0, column 1"):
        model.predict_interval([[0, 3.4]])
    Y[10:, 1] = np.nan
    with pytest.raises(ValueError, match="column 1 of y fall in one fold"):
        model.fit(X, Y)
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("hidden", 0),
        ("activation", "sigmoid"),
        ("coverage", 95),
        ("cv", 1),
        ("symmetric", "no"),
        ("solver", ""),
    ],
)
def test_bad_parameters_are_named(rng, name, value):
    with pytest.raises(ValueError, match=f"^{name} must be"):
        small().set_params(**{name: value}).fit(*two_outputs(rng, 50))


def test_clone_and_pickle_give_the_same_band(fitted):
    model, X, Y = fitted
    for twin in (pickle.loads(pickle.dumps(model)), clone(model).fit(X, Y)):
        assert_array_equal(twin.predict_interval(X), model.predict_interval(X))
        assert twin.W1_.equals(model.W1_)
    assert [w.shape for w in (model.W1_, model.b1_, model.W2_, model.b2_)] == [(5, 2), (5,), (2, 5), (2,)]


def test_scikit_learn_checks():
    check_estimator(IntervalNetworkRegressor(hidden=3, cv=2), on_skip=None)
