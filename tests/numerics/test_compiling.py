import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import ivnn_sysid
from ivnn_sysid.network import kernels
from ivnn_sysid.numerics.compiling import compiled, compiled_strictly

PACKAGE = Path(ivnn_sysid.__file__).parent
SCRIPT = """
import importlib, sys
import numpy as np
for name in sys.argv[1:]:
    importlib.import_module(name)
from ivnn_sysid.systems.affine import Affine, _feed_back
from ivnn_sysid.network.kernels import _transposed
signals = np.full((1, 3, 1), 8.0)
Affine(np.zeros((1, 1)), np.full((1, 1), 0.5), np.zeros(1)).feed_back(signals, 1, [0], [1], 1e30)
assert signals.ravel().tolist() == [8, 4, 2]
assert _transposed(np.array([[1.0, 2.0]])).tolist() == [[1], [2]]
assert _feed_back.targetoptions["fastmath"] and not _transposed.targetoptions.get("fastmath")
print(_feed_back.stats.cache_path, _transposed.stats.cache_path)
"""


def sources_with(pattern):
    return [path for path in PACKAGE.rglob("*.py") if re.search(pattern, path.read_text("utf-8"))]


@pytest.mark.skipif(sys.platform == "win32", reason="The user's cache folder cannot be moved there.")
def test_runs_where_no_cache_can_be_written(tmp_path):
    # Permission bits do not bind root, but nobody can make a folder where a file stands.
    copy = shutil.copytree(PACKAGE, tmp_path / "ivnn_sysid", ignore=shutil.ignore_patterns("__pycache__"))
    for marker in list(copy.rglob("__init__.py")):
        (marker.parent / "__pycache__").touch()
    home = tmp_path / "home"
    home.touch()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment |= {"HOME": str(home), "XDG_CACHE_HOME": str(home), "PYTHONPATH": str(tmp_path)}
    modules = [
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts) for path in sources_with("@compiled")
    ]
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, *modules],
        cwd=tmp_path, env=environment, capture_output=True, text=True, check=False,
    )  # fmt: skip
    assert done.returncode == 0, done.stderr
    assert done.stdout.split() == ["None", "None"]


@pytest.mark.parametrize("decorator", [compiled, compiled_strictly])
def test_a_writable_installation_keeps_its_cache(decorator):
    assert Path(decorator(sources_with).stats.cache_path).is_dir()


def test_nothing_is_compiled_anywhere_else():
    assert sources_with(r"\b(n?jit|cfunc|guvectorize)\b|cache=True") == [
        PACKAGE / "numerics" / "compiling.py"
    ]


def test_network_kernels_have_no_fastmath():
    options = [item.targetoptions for item in vars(kernels).values() if hasattr(item, "targetoptions")]
    assert options
    assert not any(option.get("fastmath") for option in options)


KERNEL = """
from .constants import A
from .numerics.compiling import compiled
@compiled
def total(): return A
"""


def test_an_edit_of_whatever_a_kernel_uses_compiles_it_again(tmp_path):
    package = tmp_path / "ivnn_sysid"
    (package / "numerics").mkdir(parents=True)
    for name in ("compiling.py", "interrupts.py"):
        shutil.copy(PACKAGE / "numerics" / name, package / "numerics")
    for name, source in {"__init__": "", "constants": "A = 1", "kernel": KERNEL}.items():
        (package / f"{name}.py").write_text(source)
    script = "from ivnn_sysid.kernel import *; print(total(), len(total.stats.cache_hits))"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}

    def value_and_cache_hits():
        output = subprocess.check_output([sys.executable, "-Bc", script], cwd=tmp_path, env=environment)
        return tuple(map(int, output.split()))

    assert value_and_cache_hits() == (1, 0)
    assert value_and_cache_hits() == (1, 1)
    (package / "constants.py").write_text("A = 2")
    assert value_and_cache_hits() == (2, 0)
    assert len(list(package.rglob("kernel.total*.nbi"))) == 1
