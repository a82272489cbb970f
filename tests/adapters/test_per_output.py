import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sysidentpy.basis_function import Legendre, Polynomial
from sysidentpy.model_structure_selection import FROLS
from sysidentpy.parameter_estimation import LeastSquares

from ivnn_sysid import IntervalPredictor, NeuralNARX
from ivnn_sysid.systems.recursion import Mixture


@pytest.fixture(scope="module")
def data(lag_plant):
    (u, y), (v, z) = lag_plant(0, 300), lag_plant(1, 300)
    return np.column_stack([u, v]), np.column_stack([y, 100 * z])


def frols(basis):
    return FROLS(
        xlag=[[1], [1]], order_selection=False, n_terms=5, estimator=LeastSquares(), basis_function=basis
    )


def wrap(models, data, **settings):
    return IntervalPredictor(models, cv=2, random_state=0, **settings).fit(*data)


@pytest.mark.parametrize(("basis", "compiled"), [(Polynomial(1), True), (Legendre(1), False)])
def test_each_output_is_its_own_models_run(data, basis, compiled):
    X, Y = data
    fitted, unfitted = frols(Polynomial(1)).fit(X=X, y=Y[:, :1]), frols(basis)
    predictor = wrap([fitted, unfitted], data)
    band = pickle.loads(pickle.dumps(predictor)).predict_interval(X, y_init=Y[:2])
    expected = [fitted.predict(X=X, y=Y[:, :1]), frols(basis).fit(X=X, y=Y[:, 1:]).predict(X=X, y=Y[:, 1:])]
    assert_allclose(band.center, np.hstack(expected), rtol=0, atol=1e-9)
    assert predictor.model_[0] is fitted
    assert unfitted.theta is None
    assert isinstance(predictor.forecaster_.ensemble.systems[0], Mixture) == compiled
    assert 50 < band.width[2:, 1].mean() / band.width[2:, 0].mean() < 200


def test_unfitted_models_come_back_one_for_each_output(data):
    X, Y = data
    predictor = wrap([NeuralNARX([1], 1, 1), NeuralNARX([1], 2, 1)], data)
    runs = np.column_stack([model.predict(X, y_init=Y[:30, i]) for i, model in enumerate(predictor.model_)])
    band = predictor.predict_interval(
        X, y_init=Y[:30]
    )  # its centre also has what the warm-up's errors predict
    assert np.all(np.abs(runs - band.center)[150:] < 0.03 * band.width[150:])


def test_each_model_gets_its_part_of_the_operating_point(data):
    (X, Y), y0 = data, np.array([10, 1000])
    models = [frols(Polynomial(1)).fit(X=X, y=(Y - y0)[:, [i]]) for i in range(2)]
    center = wrap(models, data, operating_point=([0, 0], y0)).predict(X, y_init=Y[:2])
    expected = np.hstack([model.predict(X=X, y=(Y - y0)[:, [i]]) for i, model in enumerate(models)])
    assert_allclose(center, expected + y0, rtol=0, atol=1e-9)


def test_errors_name_the_count_or_the_entry(data):
    with pytest.raises(ValueError, match="it has 1 and y has 2"):
        wrap([frols(Polynomial(1))], data)
    with pytest.raises(TypeError, match="Model 1 of the list: model must be"):
        wrap([frols(Polynomial(1)), "narx"], data)
