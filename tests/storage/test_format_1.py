"""Files that the first release saved."""

import runpy
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import ivnn_sysid as iv
from ivnn_sysid.storage.archive import read_archive

ex = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("examples.py"))))
NAMES = sorted(path.stem for path in ex.FORMAT_1.glob("*.ivnn"))


@pytest.fixture(scope="module", params=NAMES)
def old(request):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        model = ex.opened(ex.FORMAT_1, request.param)
    return SimpleNamespace(
        name=request.param,
        model=model,
        dynamic=getattr(model, "voltage_", model),
        said=[str(w.message) for w in said],
    )


def test_each_members_simulation_is_unchanged(old):
    saved = np.load(ex.FORMAT_1 / f"{old.name}.members.npz")
    outputs, _ = old.dynamic.forecaster_.ensemble.run(saved["states"], ex.record(1, 48).X[None, 10:])
    np.testing.assert_allclose(outputs, saved["outputs"], rtol=0, atol=1e-9)


def test_it_says_once_that_the_band_is_new(old):
    assert len(old.said) == hasattr(old.model, "predict_interval")
    assert all("calibrated again" in message for message in old.said)


def test_the_results_are_near_the_old_ones(old):
    before, now = np.load(ex.FORMAT_1 / f"{old.name}.npy")[:, 10:], ex.results(old.model)[:, 10:]
    if len(now) == 1:
        np.testing.assert_allclose(now, before, atol=1e-3)
        return
    width = np.mean(before[2] - before[1])
    assert np.abs(now[0] - before[0]).mean() < 0.1 * width
    assert 0.5 < np.mean(now[2] - now[1]) / width < 1.6


def test_nothing_stored_is_lost(old):
    manifest, arrays = read_archive(ex.FORMAT_1 / f"{old.name}.ivnn")

    def stored(kind):
        return [record["fields"] for record in manifest["objects"] if record["kind"] == kind]

    channels = old.dynamic.channels_
    assert (channels.input_names, channels.output_names[0], channels.dt) == (("pump",), "level", 4.0)
    for settings in stored("interval_predictor"):
        band, (banding,), (fit,) = old.dynamic.band_model_, stored("banding"), stored("cross_fit")
        plain = {
            key: value for key, value in old.dynamic.get_params(deep=False).items() if np.isscalar(value)
        }
        assert (plain.pop("effort"), plain.pop("feedback")) == ("normal", "auto")
        assert plain.items() <= settings.items()
        data = manifest["objects"][banding["data"]["object"]]["fields"]
        np.testing.assert_array_equal(band.data.Y, arrays[data["Y"]["array"]])
        np.testing.assert_array_equal(band.forecaster.ensemble.blocks, arrays[fit["blocks"]["array"]])
        assert band.absorbed == banding["absorbed"]
        for update, saved in zip(band.updates, stored("update"), strict=True):
            np.testing.assert_array_equal(update.Y, arrays[saved["Y"]["array"]])


def test_it_saves_again_and_lives_on(old, tmp_path):
    old.model.save(tmp_path / f"{old.name}.ivnn")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        again = ex.opened(tmp_path, old.name)
    life = ex.later_life(again)
    assert np.isfinite(life).all()
    np.testing.assert_array_equal(life, ex.later_life(old.model))


def test_a_bare_model_keeps_its_filter():
    model, new = iv.load(ex.FORMAT_1 / "neural.ivnn"), ex.record(1, 200)
    manifest, arrays = read_archive(ex.FORMAT_1 / "neural.ivnn")
    (saved,) = (record["fields"] for record in manifest["objects"] if record["kind"] == "residual_filter")
    np.testing.assert_array_equal(
        model.forecaster_.processes[0].model.A[0], arrays[saved["coefficients"]["array"]][0]
    )
    assert np.std(model.predict(new, horizon=1) - new.y) == pytest.approx(0.03, rel=0.2)
