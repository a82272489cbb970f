import json
import pickle
import runpy
import subprocess
import sys
import zipfile
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.ensemble import RandomForestRegressor
from sklearn.exceptions import NotFittedError

import ivnn_sysid as iv
from ivnn_sysid.data.files import written_whole
from ivnn_sysid.storage.archive import read_archive, write_archive
from ivnn_sysid.storage.kinds import KINDS, fitted_fields, given_fields, kind_of

SCRIPT = Path(__file__).with_name("examples.py")
ex = SimpleNamespace(**runpy.run_path(str(SCRIPT)))
AUTOMATIC = ex.FOLDER / "automatic.ivnn"
ADVICE = (
    "Users' files must open in every later release. Keep the old files, raise archive.VERSION, "
    "and convert older records as they are read. See docs/saving.md."
)


def in_new_process(code, *arguments):
    start = f"import runpy, sys\nglobals().update(runpy.run_path({str(SCRIPT)!r}))\n"
    done = subprocess.run([sys.executable, "-c", start + code, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def fitted():
    return {name: make() for name, make in ex.EXAMPLES.items()}


def test_a_new_process_gives_the_same_bits(fitted, tmp_path):
    for name, model in fitted.items():
        model.save(tmp_path / f"{name}.ivnn")
    in_new_process(
        "for name in EXAMPLES: np.save(Path(sys.argv[1], name), later_life(opened(sys.argv[1], name)))",
        tmp_path,
    )
    for name, model in fitted.items():
        np.testing.assert_array_equal(np.load(tmp_path / f"{name}.npy"), ex.later_life(model), name)


@pytest.mark.parametrize("name", ex.EXAMPLES)
def test_files_of_format_3_still_open(name, tmp_path):
    model = ex.opened(ex.FOLDER, name)
    np.testing.assert_allclose(
        ex.results(model), np.load(ex.FOLDER / f"{name}.npy"), rtol=1e-7, err_msg=ADVICE
    )
    model.save(tmp_path / f"{name}.ivnn")
    np.testing.assert_array_equal(ex.results(ex.opened(tmp_path, name)), ex.results(model))


def test_the_old_files_hold_every_kind():
    held = {
        record["kind"] for path in ex.FOLDER.glob("*.ivnn") for record in read_archive(path)[0]["objects"]
    }
    assert held == set(KINDS) - {"ensemble"}  # the other ensembles have its fields


def test_estimators_keep_their_fitted_attributes(fitted):
    inner = [fitted[name].model_ for name in ("gaussian", "grey_tanks", "own_equations")]
    for model in [*fitted.values(), *inner, fitted["power"].correction_]:
        derived = {"feature_names_in_", "n_features_in_"}
        assert set(vars(model)) | derived == {
            *given_fields(kind_of(model)),
            *fitted_fields(kind_of(model)),
            *derived,
        }, ADVICE


def test_loading_and_predicting_import_no_heavy_library():
    in_new_process(
        "for name in EXAMPLES.keys() - OWN_CODE.keys(): results(opened(FOLDER, name))\n"
        "assert not (heavy := {'control', 'sysidentpy', 'matplotlib', 'fastcan'} & set(sys.modules)), heavy"
    )


def test_loaded_tanks_are_a_whole_white_box():
    loaded = pickle.loads(pickle.dumps(ex.opened(ex.FOLDER, "grey_tanks")))
    white = loaded.model_.white_box_
    assert white.system_.params["k1"] == white.params_["k1"]
    assert white.system_.state_labels == ["upper", "lower", "inflow"]
    assert clone(white).fit(ex.record(0)).params_.keys() == white.params_.keys()


@pytest.mark.parametrize(
    "make",
    [
        ex.lag,
        ex.linear,
        lambda: ex.polynomial("Fourier"),
        lambda: RandomForestRegressor(3),
        lambda: [ex.lag()],
    ],
)
def test_a_model_is_taken_back(make, tmp_path):
    original = ex.banded(make())
    original.save(tmp_path / "m")
    loaded = iv.load(tmp_path / "m", model=make())
    np.testing.assert_array_equal(ex.results(loaded), ex.results(original))
    assert type(loaded.model_) is type(original.model_)


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("own_equations", lambda: None, "your own equations"),
        ("own_equations", lambda: ex.white(1.0001), "does not behave"),
        ("own_equations", ex.ridge, "must be the NonlinearIOSystem"),
        ("own_equations", iv.plants.two_tanks, "yours has"),
        ("own_estimator", lambda: None, "RegressorNARX.*model="),
        ("own_estimator", lambda: ex.ridge(0.02), "does not behave"),
        ("automatic", ex.ridge, "Leave out model"),
    ],
)
def test_a_missing_or_changed_model_is_refused(name, make, message):
    with pytest.raises(ValueError, match=message):
        iv.load(ex.FOLDER / f"{name}.ivnn", model=make())


def test_the_tanks_system_alone_comes_back_as_a_system(tmp_path):
    original = ex.banded(iv.plants.tanks_white_box("bernoulli").system)
    original.save(tmp_path / "m")
    np.testing.assert_array_equal(
        ex.results(clone(iv.load(tmp_path / "m")).fit(ex.record(0))), ex.results(original)
    )
    np.testing.assert_array_equal(ex.results(iv.load(tmp_path / "m")), ex.results(original))


def test_a_placeholder_is_not_fitted():
    with pytest.raises(ValueError, match="set_params"):
        ex.opened(ex.FOLDER, "libraries").fit(ex.record(0, outputs=2))


def test_cut_flipped_and_foreign_files_are_refused(tmp_path):
    whole = AUTOMATIC.read_bytes()
    cuts = [whole[:length] for length in np.linspace(0, len(whole) - 1, 30, dtype=int)]
    flips = [
        whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(100, len(whole) - 300, 2999)
    ]
    np.savez(tmp_path / "other.npz", a=[1])
    for content in [*cuts, *flips, pickle.dumps([1]), (tmp_path / "other.npz").read_bytes()]:
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(ValueError, match=r"Cannot load .*bad: .*(damaged|not a model file)"):
            iv.load(tmp_path / "bad")


def rewritten(path, change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(AUTOMATIC) as old, zipfile.ZipFile(path, "w") as new:
        change(manifest := json.loads(old.read("manifest.json")))
        new.writestr("manifest.json", json.dumps(manifest))
        new.writestr("arrays.bin", old.read("arrays.bin"), compression)
    return path


def fields(manifest, kind):
    return next(record["fields"] for record in manifest["objects"] if record["kind"] == kind)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.update(version=99), "format 99.*Upgrade"),
        (lambda m: m["arrays"][0].update(shape=[10**6, 10**6]), "arrays claim"),
        (lambda m: m["arrays"].append({"type": "f", "shape": [0, 10**12], "order": "C"}), "huge shape"),
        (lambda m: m["objects"][0].update(kind="collections.Counter"), "unknown kind"),
        (lambda m: m.update(root={"object": 0}), "no model"),
        (lambda m: fields(m, "structure").update(lagged=[[0, 10**10]]), "lag is out of range"),
        (lambda m: fields(m, "structure").update(lagged=[[7, 1]]), "lag is out of range"),
        (lambda m: fields(m, "mixture").update(n_outputs=2), "wrong size"),
        (lambda m: fields(m, "forecaster").update(warmup=10**12), "out of range"),
        (lambda m: fields(m, "forecaster").pop("correction"), "wrong fields"),
        (lambda m: fields(m, "window").update(direct="text"), "wrong type"),
    ],
)
def test_false_claims_are_refused(change, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        iv.load(rewritten(tmp_path / "m", change))


@pytest.mark.skipif(sys.platform != "linux", reason="reads the size of the process from /proc")
def test_huge_arrays_are_refused_under_a_cap_on_memory(tmp_path):
    path = rewritten(tmp_path / "m", lambda m: m["arrays"][0].update(shape=[10**9]))
    in_new_process(
        "import pytest, resource\n"
        "load = iv.load\n"
        "cap = int(Path('/proc/self/statm').read_text().split()[0]) * resource.getpagesize() + 50 * 2**20\n"
        "resource.setrlimit(resource.RLIMIT_AS, (cap, cap))\n"
        "with pytest.raises(ValueError, match='arrays claim'): load(sys.argv[1])",
        path,
    )


def test_compressed_arrays_are_refused(tmp_path):
    with pytest.raises(ValueError, match="compressed"):
        iv.load(rewritten(tmp_path / "m", lambda _: None, zipfile.ZIP_DEFLATED))


@pytest.mark.parametrize("name", ["automatic", "libraries", "grey_tanks"])
def test_no_array_can_be_shorter_than_the_rest_expect(name, tmp_path):
    manifest, arrays = read_archive(ex.FOLDER / f"{name}.ivnn")
    contents = {key: manifest[key] for key in ("root", "probes", "objects")}
    first = {
        (record["kind"], field): value["array"]
        for record in reversed(manifest["objects"])
        for field, value in record["fields"].items()
        if isinstance(value, dict) and "array" in value and arrays[value["array"]].size
    }
    for (kind, field), index in first.items():
        if kind != "probe" and field not in (
            "state_limits",
            "early",
            "blocks",
        ):  # no kernel reads these unchecked
            write_archive(
                tmp_path / "m", contents, [a[..., :-1] if i == index else a for i, a in enumerate(arrays)]
            )
            with pytest.raises(ValueError, match="damaged"):
                iv.load(tmp_path / "m")


class Unseeded(RegressorMixin, BaseEstimator):
    fits = 0

    def fit(self, X, y):
        Unseeded.fits += 1
        self.shift_ = 0.001 * Unseeded.fits
        return self

    def predict(self, X):
        return np.ravel(X) + self.shift_


def test_a_failed_save_leaves_the_old_file(tmp_path):
    (path := tmp_path / "m").write_text("old")
    with pytest.raises(ValueError, match="another result"):
        ex.banded(Unseeded()).save(path)
    with pytest.raises(NotFittedError):
        iv.IntervalPredictor().save(path)
    with pytest.raises(TypeError, match="holds no code"):
        ex.ridge().fit(ex.record(0)).save(path)
    with suppress(KeyboardInterrupt), written_whole(path) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
    with pytest.raises(FileNotFoundError, match="nowhere.model.ivnn"):
        iv.load(AUTOMATIC).save(tmp_path / "nowhere" / "model.ivnn")
