import os

import joblib
import numba
import numpy as np
import pytest
import sklearn
from scipy.signal import lfilter
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from threadpoolctl import threadpool_info, threadpool_limits

import ivnn_sysid as iv
from ivnn_sysid.numerics.parallel import workers

RNG = np.random.default_rng(0)
U = RNG.uniform(2, 4, 25).repeat(8)
Y = np.tanh(lfilter([0, 0.3], [1, -0.7], U - 3) * 2) + RNG.normal(0, 0.02, len(U))


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, processes=True, host="127.0.0.1", dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):  # fmt: skip
        yield client


def spread(client, fit):
    """The result of `fit` on the cluster, and how many tasks each worker ran for it."""

    def counts():
        return client.run(lambda dask_worker: dask_worker.state.executed_count)

    client.wait_for_workers(2)
    before = counts()
    with joblib.parallel_config(backend="dask"):
        result = fit()
    return result, [count - before.get(worker, 0) for worker, count in counts().items()]


def band(model):
    predictor = iv.IntervalPredictor(model, random_state=0).fit(U, Y)
    found = predictor.predict_interval(U[::-1], y_init=Y[:10])
    return np.array([found.center, found.lower, found.upper])


def white_box(**settings):
    import control

    def update(t, x, u, params):
        return params["a"] * x + params["b"] * (u - 3)

    system = control.nlsys(update, None, inputs=1, outputs=1, states=1, params={"a": 0.5, "b": 0.5}, dt=1)
    bounds = {"a": (0.1, 0.9), "b": (0.1, 1)}
    return iv.WhiteBox(system, bounds, population=5, generations=2, polish=1, random_state=0, **settings)


FITS = {
    "static network": lambda: np.asarray(
        iv.IntervalNetworkRegressor(3, random_state=0).fit(U[:, None], Y).predict_interval(U[:, None])
    ),
    "automatic choice": lambda: band(None),
    "user's model": lambda: band(iv.RegressorNARX(Ridge(0.01), 2, 2)),
    "optimiser runs": lambda: white_box(n_runs=4).fit(U[:60], Y[:60]).predict(U, y_init=Y[:10]),
}


@pytest.mark.parametrize("name", FITS)
def test_both_workers_share_a_fit_and_give_the_serial_result(client, name):
    expected = FITS[name]()
    found, tasks = spread(client, FITS[name])
    np.testing.assert_array_equal(found, expected)
    assert len(tasks) == 2
    assert min(tasks) > 0


def test_one_job_stays_in_this_process(client):
    with joblib.parallel_config(backend="dask"), workers(1) as pool:
        assert pool.map(os.getpid, [(), ()]) == [os.getpid()] * 2


def test_an_error_on_a_worker_reaches_the_user(client):
    with joblib.parallel_config(backend="dask"), pytest.raises(ValueError, match="alpha"):
        band(iv.RegressorNARX(Ridge(-1), 2, 2))


def test_a_fit_survives_the_death_of_a_worker(client, tmp_path):
    client.wait_for_workers(2)
    pids, last_words = set(client.run(os.getpid).values()), tmp_path / "died"
    victim = min(pids)

    class Fatal(Ridge):
        def fit(self, X, y):
            if os.getpid() == victim:
                last_words.touch()
                os._exit(1)
            return super().fit(X, y)

    model = iv.RegressorNARX(Fatal(0.01), 2, 2)
    expected = band(model)
    with joblib.parallel_config(backend="dask"):
        found = band(model)
    assert last_words.exists()
    client.wait_for_workers(2)
    assert victim not in client.run(os.getpid).values()
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_tasks_get_one_blas_thread_and_the_users_setting_comes_back(n_jobs):
    def blas_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        before = blas_threads()
        with workers(n_jobs) as pool:
            assert all(found <= {1} for found in pool.map(blas_threads, [()] * 4, compiled=True))
        assert blas_threads() == before


@pytest.mark.parametrize("backend", ["loky", "threading", "multiprocessing"])
def test_each_backend_gives_the_serial_result_under_the_users_configuration(backend):
    # Only a DataFrame has `iloc`, and the scaler returns one only under this configuration.
    steps = StandardScaler(), FunctionTransformer(lambda table: table.iloc[:, :4]), Ridge(0.01)
    model = iv.RegressorNARX(make_pipeline(*steps), 4, 0)
    with sklearn.config_context(transform_output="pandas"):
        expected = band(model)
        with joblib.parallel_config(backend=backend, n_jobs=2):
            np.testing.assert_array_equal(band(model), expected)


def test_the_automatic_choice_runs_on_the_multiprocessing_backend():
    expected = band(None)
    with joblib.parallel_config(backend="multiprocessing", n_jobs=2):
        np.testing.assert_array_equal(band(None), expected)


def test_compiling_is_announced_once_and_only_if_it_is_ours(monkeypatch, capsys):
    def compile_in(module):
        def function():
            return 1

        function.__module__ = module
        with workers(None, "auto"):
            numba.njit(function)()
        return capsys.readouterr().err.count("Compiling for this machine")

    monkeypatch.setattr("ivnn_sysid.numerics.parallel._NOTICE.given", False)
    assert [compile_in(module) for module in ("theirs", "ivnn_sysid.a", "ivnn_sysid.b")] == [0, 1, 0]
