import pickle
import re
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from sklearn.linear_model import Ridge
from sysidentpy import basis_function as bases
from sysidentpy import model_structure_selection as selection
from sysidentpy.basis_function import Polynomial
from sysidentpy.general_estimators import NARX
from sysidentpy.model_structure_selection import FROLS
from sysidentpy.parameter_estimation import LeastSquares
from sysidentpy.simulation import SimulateNARMAX

from ivnn_sysid import IntervalPredictor, datasets, metrics
from ivnn_sysid.systems.recursion import Mixture

THREE_TERMS = {"order_selection": False, "n_terms": 3}
CLASSES = {
    **dict.fromkeys(["FROLS", "UOFR", "OSF", "OIF", "OOS", "O2S"], THREE_TERMS),
    "RMSS": {**THREE_TERMS, "resampling": "bootstrap", "n_subsets": 5},
    "AOLS": {"k": 3},
    "ER": {"n_perm": 5, "skip_forward": True, "basis_function": Polynomial(1), "random_state": 0},
    "MetaMSS": {"maxiter": 3, "n_agents": 5, "random_state": 0},
}


def plant(seed, samples=200, gain=1.0):
    """Columns u and y of a mildly bilinear plant. Both stay in (0, 1), as the Bernstein basis needs."""
    rng = np.random.default_rng(seed)
    u, y = np.repeat(rng.uniform(0.1, 0.9, samples // 4), 4), np.full(samples, 0.4)
    for k in range(1, samples):
        y[k] = 0.6 * y[k - 1] + gain * u[k - 1] * (0.25 + 0.1 * y[k - 1]) + 0.005 * rng.normal()
    return u[:, None], y[:, None]


X, Y = plant(0)
X_NEW, Y_NEW = plant(1, 80)


def frols(**settings):
    return FROLS(**{**THREE_TERMS, "estimator": LeastSquares(), **settings})


def wrap(model, X=X, Y=Y, **settings):
    return IntervalPredictor(model, cv=2, random_state=0, **settings).fit(X, Y)


def assert_is_kept(model, atol=1e-9):
    before = pickle.dumps(model)
    predictor = wrap(model)
    band = pickle.loads(pickle.dumps(predictor)).predict_interval(X_NEW, y_init=Y_NEW[: model.max_lag])
    assert pickle.dumps(model) == before
    assert_allclose(band.center, model.predict(X=X_NEW, y=Y_NEW), rtol=0, atol=atol)
    return predictor


def test_the_table_of_classes_is_complete():
    assert set(CLASSES) == {name for name, kind in vars(selection).items() if isinstance(kind, type)}


@pytest.mark.parametrize("name", CLASSES)
def test_each_class_is_kept_and_compiled(name):
    np.random.seed(0)  # noqa: NPY002
    model = getattr(selection, name)(xlag=2, ylag=2, estimator=LeastSquares(), **CLASSES[name]).fit(X=X, y=Y)
    assert all(type(member) is Mixture for member in assert_is_kept(model).forecaster_.ensemble.systems)


@pytest.mark.parametrize("name", bases.__all__)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_each_basis_is_kept(name):
    basis = getattr(bases, name)(degree=2)
    assert_is_kept(frols(basis_function=basis, xlag=[1, 3], ylag=1, n_terms=4).fit(X=X, y=Y))


@pytest.mark.parametrize("basis", [Polynomial(2), bases.Legendre(2)])
def test_nfir_and_the_general_wrapper_are_kept(basis):
    assert_is_kept(frols(model_type="NFIR", xlag=5, basis_function=basis).fit(X=X, y=Y))
    assert_is_kept(NARX(base_estimator=Ridge(1e-3), xlag=2, ylag=2, basis_function=basis).fit(X=X, y=Y))


def test_narxnn_is_kept_to_its_own_precision():
    torch = pytest.importorskip("torch")
    from sysidentpy.neural_network import NARXNN

    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(2, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1))
    model = NARXNN(net=net, basis_function=Polynomial(1), epochs=30, learning_rate=0.03).fit(X=X, y=Y)
    weights, generator = [w.detach().clone() for w in net.parameters()], torch.get_rng_state()
    band = pickle.loads(pickle.dumps(wrap(model))).predict_interval(X_NEW, y_init=Y_NEW[:1])
    assert_allclose(band.center, model.predict(X=X_NEW, y=Y_NEW), rtol=0, atol=1e-6)
    assert all(map(torch.equal, weights, net.parameters()))
    assert net.training
    assert torch.equal(generator, torch.get_rng_state())


def test_moving_average_terms_are_at_zero():
    model = frols(estimator=LeastSquares(unbiased=True, uiter=3), elag=2).fit(X=X, y=Y)
    assert_is_kept(model)


def test_terms_given_by_hand_are_simulated_without_copies():
    model = SimulateNARMAX(estimate_parameter=False, basis_function=Polynomial(2))
    codes, theta = np.array([[1001, 0], [2001, 0], [2001, 1001]]), np.array([[0.6], [0.25], [0.1]])
    model.simulate(X_test=X, y_test=Y, model_code=codes, theta=theta)
    assert len(assert_is_kept(model).forecaster_.ensemble.systems) == 1


def test_copies_keep_the_terms_where_no_search_is_possible():
    np.random.seed(0)  # noqa: NPY002
    model = selection.MetaMSS(**CLASSES["MetaMSS"]).fit(X=X, y=Y)
    gappy = np.where(np.arange(200)[:, None] % 20 == 19, np.nan, Y)
    center, *copies = (m.members[0] for m in wrap(model, X, gappy).forecaster_.ensemble.systems)
    assert [copy.structure for copy in copies] == [center.structure] * 2
    assert not np.array_equal(copies[0].theta, copies[1].theta)
    with pytest.raises(ValueError, match="41 samples in a row"):
        wrap(selection.MetaMSS(), X, gappy)


def test_an_unfitted_model_is_copied_and_fitted_as_the_library_would():
    model = FROLS(n_info_values=5)
    predictor = wrap(model)
    assert model.theta is None
    assert model.n_terms is None
    expected = FROLS(n_info_values=5).fit(X=X, y=Y).predict(X=X_NEW, y=Y_NEW)
    assert_allclose(predictor.predict(X_NEW, y_init=Y_NEW[:2]), expected, rtol=0, atol=1e-9)
    assert_allclose(predictor.model_.predict(X=X_NEW, y=Y_NEW), expected, rtol=0, atol=1e-9)


def test_a_long_warm_up_continues_from_its_last_samples():
    model = frols().fit(X=X, y=Y)
    center = wrap(model).predict(X_NEW, y_init=Y_NEW[:30])
    assert_allclose(center[28:], model.predict(X=X_NEW[28:], y=Y_NEW[28:]), rtol=0, atol=1e-9)


@pytest.mark.parametrize("basis", [Polynomial(1), bases.Legendre(1)])
def test_four_integer_inputs_match_an_explicit_recursion(basis):
    rng, gains = np.random.default_rng(0), np.array([0.3, -0.7, 0.2, 1.1])
    U = rng.integers(-3, 4, (200, 4))
    y = lfilter([0, 1], [1, 0, -0.5], U @ gains)[:, None] + 1e-3 * rng.normal(size=(200, 1))
    model = frols(xlag=[[1]] * 4, ylag=[2], n_terms=5, basis_function=basis).fit(X=U, y=y)
    weights = np.zeros(6)
    weights[model.pivv] = model.theta.ravel()
    assert_allclose(weights, [0, 0.5, *gains], atol=1e-3)
    expected = y[:, 0].copy()
    for k in range(2, len(y)):
        expected[k] = weights @ [1, expected[k - 2], *U[k - 1]]
    assert_allclose(wrap(model, U, y).predict(U, y_init=y[:2])[:, 0], expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("basis", [Polynomial(1), bases.Legendre(1)])
def test_a_series_with_no_input_matches_an_explicit_recursion(basis):
    y = 3 + lfilter([1], [1, -1.2, 0.5], np.random.default_rng(0).normal(size=(300, 1)), axis=0)
    model = frols(model_type="NAR", basis_function=basis).fit(y=y)
    weights, expected = model.theta.ravel()[np.argsort(model.pivv)], list(y[:2, 0])
    center = wrap(model, None, y).predict(None, y_init=y[:2], steps=20)[:, 0]
    while len(expected) < len(center):
        expected.append(weights @ [1, expected[-1], expected[-2]])
    assert_allclose(center, expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("basis", [Polynomial(2), bases.Legendre(2)])
def test_a_model_of_deviations_works_on_raw_data(basis):
    model = frols(basis_function=basis).fit(X=X, y=Y)
    band = wrap(model, X + 5, Y + 70, operating_point=(5, 70)).predict_interval(
        X_NEW + 5, y_init=Y_NEW[:2] + 70
    )
    assert_allclose(band.center, 70 + model.predict(X=X_NEW, y=Y_NEW), rtol=0, atol=1e-9)
    assert_allclose(band.width, wrap(model).predict_interval(X_NEW, y_init=Y_NEW[:2]).width, rtol=0.05)


@pytest.mark.parametrize("settings", [{}, {"xlag": 3, "ylag": 3, "estimator": LeastSquares()}])
def test_the_band_holds_on_the_measured_tanks(measured_data, settings):
    train, test = datasets.load_cascaded_tanks()
    model = FROLS(**settings).fit(X=train.X, y=train.y.reshape(-1, 1))
    predictor = IntervalPredictor(model, random_state=0).fit(train)
    assert not predictor.forecaster_.ensemble.notes  # no block is lost to a copy that diverged
    band = predictor.predict_interval(test.X, y_init=test.y[:50])
    errors = (test.y - band.center)[50:]
    lower, upper = (np.full_like(errors, edge) for edge in np.quantile(errors, [0.025, 0.975]))
    assert band.coverage(test.y) >= 0.9
    assert band.score(test.y) <= 1.5 * metrics.interval_score(errors, lower, upper, 0.95)


def test_the_band_holds_after_the_gain_has_changed():
    U, y = plant(0, 1000)
    model = FROLS(estimator=LeastSquares()).fit(X=U, y=y)
    predictor = IntervalPredictor(model, random_state=0).fit(*plant(1, 1000, gain=1.15))
    U, y = plant(2, 4000, gain=1.15)
    assert 0.9 <= predictor.predict_interval(U, y_init=y[:2]).coverage(y) <= 0.99


TWO = np.hstack([X, X[::-1]])


def fitted_with_a_flat_list():
    """As sysidentpy 0.9.0 leaves it. Later versions refuse to fit one."""
    model = frols(xlag=[[2], [2]]).fit(X=TWO, y=Y)
    model.xlag = [2, 2]
    return model


@pytest.mark.parametrize(
    ("make", "data", "message"),
    [
        (lambda: frols().fit(X=X, y=Y), (TWO, Y), "fitted to 1 input(s), but X has 2"),
        (lambda: frols().fit(X=X, y=Y), (None, Y), "fitted to 1 input(s), but X has 0"),
        (lambda: frols(xlag=[[1], [1]]).fit(X=TWO, y=Y), (X, Y), "fitted to 2 input(s), but X has 1"),
        (frols, (X, np.hstack([Y, Y])), "a list with one model for each output"),
        (frols, (None, Y), "model_type='NAR'"),
        (frols, (TWO, Y), "one list of lags for each"),
        (lambda: frols(xlag=[2, 2]), (TWO, Y), "mislabels"),
        (fitted_with_a_flat_list, (TWO, Y), "mislabels"),
        (lambda: frols(xlag=[[1], [1]]), (X, Y), "a number or a flat list"),
        (lambda: frols(xlag=[[1, 5], [2]]), (TWO, Y), "lags up to 5, but its max_lag is 2"),
        (lambda: frols(xlag=[0, 1]), (X, Y), "lags from 1"),
        (lambda: FROLS(**THREE_TERMS).fit(X=X, y=Y * np.nan), (X, Y), "not finite"),
        (frols, (X, np.where(np.arange(200)[:, None] % 2, np.nan, Y)), "all of their lagged outputs"),
        (frols, (X[:8], Y[:8]), "Too few samples"),
        (SimulateNARMAX, (X, Y), "has no terms yet"),
        (lambda: FROLS, (X, Y), "not the class FROLS"),
        (dict, (X, Y), "model must be a sysidentpy model; a python-control"),
    ],
)
def test_what_cannot_work_says_why(make, data, message):
    model = make()
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        wrap(model, *data)


def test_other_objects_do_not_import_the_library():
    code = (
        "import sys; from ivnn_sysid.adapters import dispatch, sysidentpy_models as s;"
        "assert not s.accepts(object()) and not {'sysidentpy', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
