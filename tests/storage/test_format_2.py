"""Files of format 2, each with the results that the release which wrote it gave (.npy)."""

import runpy
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from ivnn_sysid.storage import models
from ivnn_sysid.storage.archive import read_archive

ex = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("examples.py"))))
NAMES = sorted(path.stem for path in ex.FORMAT_2.glob("*.ivnn"))
KEPT = "interval_predictor channels experiments update recipe ensemble recursion linear posterior_mean white"


@pytest.fixture(scope="module", params=NAMES)
def old(request):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        model = ex.opened(ex.FORMAT_2, request.param)
    return SimpleNamespace(name=request.param, model=model, said=[str(w.message) for w in said])


def test_it_says_once_that_the_band_is_new(old):
    assert len(old.said) == hasattr(old.model, "predict_interval")
    assert all("format 2, so its band was calibrated again" in message for message in old.said)


def test_the_results_are_near_the_old_ones(old):
    before, now = np.load(ex.FORMAT_2 / f"{old.name}.npy")[:, 10:], ex.results(old.model)[:, 10:]
    if len(now) == 1:
        np.testing.assert_allclose(now, before, rtol=1e-7)
        return
    width = np.mean(before[2] - before[1])
    assert np.abs(now[0] - before[0]).mean() < 0.1 * width
    assert 0.6 < np.mean(now[2] - now[1]) / width < 1.3


def test_a_format_with_no_converter_is_refused(monkeypatch):
    manifest, arrays = read_archive(ex.FORMAT_2 / f"{NAMES[0]}.ivnn")
    current = models.VERSION
    monkeypatch.setattr(models, "VERSION", current + 1)
    monkeypatch.setattr(models, "read_archive", lambda path: (manifest | {"version": current}, arrays))
    with pytest.raises(ValueError, match="has no converter"):
        models.load("any.ivnn")


def contents(path, kind):
    """The fields of each record of this kind that are plain values or arrays."""
    manifest, arrays = read_archive(path)
    found = []
    kinds = ("ensemble", "refitted_model", "kept_model") if kind == "ensemble" else (kind,)
    for record in (record for record in manifest["objects"] if record["kind"] in kinds):
        for name, value in record["fields"].items():
            if isinstance(value, dict) and "array" in value:
                found.append((name, arrays[value["array"]].tobytes()))
            elif "'object'" not in repr(value) and "'array'" not in repr(value):
                found.append((name, repr(value)))
    restated_or_new = "optimism", "nominal", "model", "fitted_model", "model_", "reasons"
    return sorted(entry for entry in found if entry[0] not in restated_or_new)


def test_nothing_but_the_band_changes_when_it_is_saved_again(old, tmp_path):
    path = tmp_path / f"{old.name}.ivnn"
    old.model.save(path)
    for kind in KEPT.split():
        assert contents(path, kind) == contents(ex.FORMAT_2 / path.name, kind), kind
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        again = ex.opened(tmp_path, old.name)
    np.testing.assert_array_equal(ex.results(again), ex.results(old.model))
