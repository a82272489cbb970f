import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from sklearn.ensemble import RandomForestRegressor
from sysidentpy.basis_function import Bilinear, Fourier, Polynomial
from sysidentpy.general_estimators import NARX
from sysidentpy.model_structure_selection import AOLS, ER, FROLS, O2S, OIF, OOS, OSF, RMSS, UOFR, MetaMSS
from sysidentpy.parameter_estimation import LeastSquares

from ivnn_sysid.adapters.sysidentpy_refit import refit
from ivnn_sysid.adapters.sysidentpy_settings import factors_of
from ivnn_sysid.data.experiments import Experiments


def record(seed, noise=0.0, poles=(1, -0.7), samples=150):
    rng = np.random.default_rng(seed)
    u = rng.normal(size=(samples + 20, 1))
    y = lfilter([0, 0.5], poles, u, axis=0) + lfilter([noise], poles, rng.normal(size=u.shape), axis=0)
    return Experiments(u[20:], y[20:], np.array([0, samples]))


def fit(model, data):
    return model.fit(X=data.U, y=data.Y)


@pytest.mark.parametrize(
    "make",
    [
        lambda: FROLS(n_info_values=6),
        lambda: FROLS(n_info_values=6, info_criteria="apress", estimator=LeastSquares()),
        lambda: FROLS(n_info_values=3, n_terms=7, estimator=LeastSquares(unbiased=True, uiter=3)),
        lambda: FROLS(n_info_values=5, basis_function=Bilinear(), estimator=LeastSquares()),
        lambda: UOFR(n_info_values=5, estimator=LeastSquares()),
        lambda: AOLS(k=4, basis_function=Fourier()),
    ],
)
def test_a_copy_of_a_fitted_model_equals_a_new_one(make):
    earlier, data = record(0, 0.1), record(1, 0.1, poles=(1, -1.2, 0.5))
    copy, new = refit(fit(make(), earlier), data, 0), fit(make(), data)
    assert_array_equal(copy.pivv, new.pivv)
    assert_allclose(copy.theta, new.theta, rtol=1e-10)


@pytest.mark.parametrize(
    "model",
    [
        FROLS(order_selection=False, n_terms=2, estimator=LeastSquares(), basis_function=Polynomial(1)),
        MetaMSS(maxiter=5, basis_function=Polynomial(1)),
    ],
)
def test_no_row_spans_a_join_or_a_gap(model):
    """Without noise, one false row would move the parameters."""
    first, second = record(0), record(1)
    data = Experiments(
        np.vstack([first.U, second.U]), np.vstack([first.Y, second.Y]), np.array([0, 150, 300])
    )
    copy = refit(model, data.masked(np.isin(np.arange(300), [*range(60, 90), 200])), 0)
    weights = dict(zip(copy.final_model.ravel(), copy.theta.ravel(), strict=True))
    assert_allclose([weights[1001], weights[2001]], [0.7, 0.5], rtol=1e-10)


def test_an_unseeded_metamss_is_refitted_the_same_way_each_time():
    model, data = MetaMSS(xlag=4, ylag=3, maxiter=2, n_agents=6), record(0, 0.05)
    first, *others = (refit(model, data, 0).theta for _ in range(3))
    for theta in others:
        assert_array_equal(theta, first)
    assert model.random_state is None


def test_metamss_searches_its_original_lags_again():
    np.random.seed(0)  # noqa: NPY002
    data = record(0, 0.05)
    model = fit(MetaMSS(xlag=4, ylag=3, maxiter=2, random_state=0, basis_function=Polynomial(1)), data)
    winner = np.array([[1001], [2001]])  # the search ends with this call, for whatever has won
    model.simulate(X_train=data.U, y_train=data.Y, X_test=data.U, y_test=data.Y, model_code=winner)
    assert model.max_lag == 1
    assert_array_equal(refit(model, record(1, 0.05), 0).regressor_code, model.regressor_code)


def test_a_copy_is_cold_and_seeded_and_leaves_the_global_generator():
    def forest():
        return NARX(base_estimator=RandomForestRegressor(3, warm_start=True))

    data, used = record(1, 0.1), fit(forest(), record(0, 0.1))
    before = np.random.get_state()[1:3]  # noqa: NPY002
    one, other = (
        refit(model, data, 7).predict(X=data.U, y=data.Y, steps_ahead=1) for model in (used, forest())
    )
    assert_array_equal(one, other)
    np.testing.assert_equal(np.random.get_state()[1:3], before)  # noqa: NPY002


def few_terms(kind, **settings):
    return lambda: kind(**{"order_selection": False, "n_terms": 3, "estimator": LeastSquares()} | settings)


@pytest.mark.parametrize(
    "make",
    [
        *map(few_terms, (FROLS, UOFR, RMSS, OSF, OIF, OOS, O2S)),
        few_terms(FROLS, model_type="NFIR", xlag=[1, 4]),
        few_terms(FROLS, basis_function=Fourier()),
        few_terms(FROLS, estimator=LeastSquares(unbiased=True, uiter=3)),
        lambda: FROLS(n_info_values=6, estimator=LeastSquares()),
        lambda: AOLS(k=3),
        lambda: ER(basis_function=Polynomial(1), n_perm=5, random_state=0, estimator=LeastSquares()),
        lambda: NARX(base_estimator=RandomForestRegressor(3, random_state=0)),
    ],
)
def test_a_fit_to_exchanged_rows_equals_the_librarys_fit_to_those_rows(make):
    """What the cap on sysidentpy's version protects. With the end masked, the whole rows are one stretch."""
    data = record(0, 0.1, samples=100)
    copy = refit(make(), data.masked(np.arange(100) >= 80), 0)
    plain = fit(make(), data.select([slice(0, 80)]))
    assert_allclose(*(m.predict(X=data.U, y=data.Y, steps_ahead=1) for m in (copy, plain)), atol=1e-10)


def test_a_fit_that_passes_its_basis_by_is_refused():
    class Own(FROLS):
        def fit(self, *, X, y):
            self.theta = np.linalg.lstsq(X, y)[0]

    with pytest.raises(TypeError, match="does not build its regressors as"):
        refit(Own(), record(0).masked(np.arange(150) == 70), 0)


@pytest.mark.parametrize("code", [1000, 2000, 3001, 5])
def test_a_code_for_no_lagged_signal_is_refused(code):
    with pytest.raises(ValueError, match=f"code {code} names neither"):
        factors_of([code, 0], n_inputs=1)
