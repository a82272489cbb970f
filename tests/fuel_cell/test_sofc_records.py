import control
import numpy as np
import pytest

from ivnn_sysid import IntervalPredictor, Record, datasets, fuel_cell, plants


def misfit(record):
    """The measured voltage less that of the plant alone."""
    start = plants.sofc_steady_state(record.X[0])[0]
    run = control.input_output_response(plants.sofc_stack(1.0), np.arange(len(record)), record.X.T, start)
    return record.y - np.ravel(run.outputs)


def test_the_simulated_records_are_the_plant_with_bounded_errors():
    train, test = datasets.make_sofc(n_samples=600, random_state=0)
    assert 0.03 < misfit(train).std() < np.abs(misfit(train)).max() < 0.6
    assert not np.allclose(train.y, test.y, atol=1)
    np.testing.assert_array_equal(datasets.make_sofc(n_samples=600, random_state=0)[1].y, test.y)


def test_ageing_lowers_only_the_test_voltage():
    train, test = datasets.make_sofc(n_samples=600, ageing=0.3, random_state=0)
    assert abs(misfit(train)[-200:].mean()) < 0.2
    assert misfit(test)[-200:].mean() < -0.4


@pytest.mark.parametrize(
    "setting", [{"n_samples": 10}, {"n_samples": 10**7}, {"ageing": -1}, {"max_current": np.nan}]
)
def test_bad_settings_are_refused(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        datasets.make_sofc(**setting)


@pytest.mark.parametrize("load", [datasets.load_sofc_cell, datasets.load_sofc_stack])
def test_a_missing_or_wrong_file_is_named(load, tmp_path, monkeypatch):
    monkeypatch.delenv("IVNN_SYSID_DATA", raising=False)
    with pytest.raises(FileNotFoundError, match="IVNN_SYSID_DATA is not set"):
        load()
    monkeypatch.setenv("IVNN_SYSID_DATA", str(tmp_path))
    with pytest.raises(FileNotFoundError, match=r"There is no .*\.csv"):
        load()
    (tmp_path / "sofc").mkdir()
    for name in ("cell_dynamic.csv", "stack_iv_sweeps.csv"):
        (tmp_path / "sofc" / name).write_text("a,b\n1,2\n")
    with pytest.raises(ValueError, match="is not the fuel-cell record"):
        load()


@pytest.mark.usefixtures("measured_data")
def test_the_measured_cell_has_its_segments():
    cell = datasets.load_sofc_cell()
    assert (cell.X.shape, cell.dt, len(set(cell.groups))) == ((10109, 8), 120, 25)
    assert np.corrcoef(cell.X[:, 0], cell.y)[0, 1] < -0.7


@pytest.fixture(scope="module")
def measured_stack(measured_data):
    """A model of two runs in three, and the others."""
    stack = datasets.load_sofc_stack()
    train, test = (
        Record(stack.X[rows], stack.y[rows], stack.dt, stack.input_names, groups=stack.groups[rows])
        for rows in (stack.groups % 3 != 0, stack.groups % 3 == 0)
    )
    return IntervalPredictor(random_state=0).fit(train), test


@pytest.mark.parametrize("warmup", [0, 10])
def test_the_band_holds_on_held_out_runs_of_the_measured_stack(measured_stack, warmup):
    model, test = measured_stack
    band = model.predict_interval(test, warmup=warmup)
    assert band.coverage(test) >= 0.9
    assert band.score(test) <= (1.5 if warmup else 2.2)


@pytest.mark.parametrize("first", [1, 2])
def test_the_measured_stack_has_a_steady_state_whichever_runs_are_held_out(measured_data, first):
    stack = datasets.load_sofc_stack()
    rows = stack.groups % 3 != first
    model = IntervalPredictor(effort="quick", random_state=0).fit(
        stack.X[rows], stack.y[rows], stack.groups[rows]
    )
    errors = [model.predict(stack.X[[row]])[0] - stack.y[row] for row in np.flatnonzero(~rows)[::200]]
    assert np.median(np.abs(errors)) < 1.0


@pytest.mark.filterwarnings("ignore:Safe current")
@pytest.mark.parametrize("hydrogen", [None, "H2_tar"])
def test_the_safe_power_never_passes_the_lower_edge_of_a_long_run(measured_stack, hydrogen):
    model, test = measured_stack
    for run in np.unique(test.groups):
        X = test.X[test.groups == run]
        u = X[len(X) // 2].copy()
        peak = fuel_cell.max_power_point(model, u, current="I153", hydrogen=hydrogen)
        u[0] = peak.safe_current
        lower = model.predict_interval(np.tile(u, (3000, 1))).lower[[1000, -1]] * peak.safe_current
        assert 0.75 * lower.min() < peak.safe_power <= lower.min() * (1 + 1e-7)
        if hydrogen:
            flow = test.input_names.index(hydrogen)  # some runs stop far short of what their flow allows
            assert peak.safe_power < 1.05 * np.max((test.X[:, 0] * test.y)[test.X[:, flow] <= 1.02 * u[flow]])
