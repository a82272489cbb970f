import re
import subprocess
import sys
from dataclasses import replace
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pytest
from typer.testing import CliRunner

import ivnn_sysid
from ivnn_sysid import datasets
from ivnn_sysid.band import Band
from ivnn_sysid.cli import app
from ivnn_sysid.cli.demo import DEMOS


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(app, arguments, catch_exceptions=False)


def figures(result):
    assert result.exit_code == 0, result.output
    return {name: float(value) for name, value in re.findall(r"^  (\D+?) +([\d.]+)", result.stdout, re.M)}


def test_the_simulated_demo_holds_its_band_and_saves_a_plot(run):
    result = run("demo")
    printed = figures(result)
    assert printed["coverage"] >= 88
    # The level moves over some 15 cm, and the noise and disturbance alone give an error of about 0.22 cm.
    assert printed["RMSE"] < 0.45
    assert printed["mean width"] < 2.3  # 1.9 to 2.2, by the seed
    assert "first run also compiles" in result.stdout
    assert plt.imread("demo.png").std() > 0


@pytest.mark.usefixtures("measured_data")
def test_the_measured_demo_holds_its_band(run, tmp_path):
    printed = figures(run("demo", "tanks", "--plot", "tanks.svg"))
    assert printed["coverage"] >= 90
    assert printed["RMSE"] < 0.62
    assert "<svg" in (tmp_path / "tanks.svg").read_text()


def test_the_fuel_cell_demo_gives_a_safe_current(run, monkeypatch):
    short = partial(datasets.make_sofc, n_samples=900, random_state=0)
    monkeypatch.setitem(DEMOS, "sofc", replace(DEMOS["sofc"], load=short))
    result = run("demo", "sofc")
    assert figures(result)["power coverage"] == figures(result)["coverage"]
    safe, true = re.search(r"Safe current ([\d.]+).* W at ([\d.]+) A", result.stdout, re.S).groups()
    assert 5 < float(safe) < float(true)


def test_the_printed_figures_leave_out_the_warmup(run, monkeypatch):
    _, test = datasets.make_two_tanks(random_state=0)

    class Predictor:
        """Off by 0.5 after the warm-up and by 2 in the last 95 rows, with a band of ±1."""

        def __init__(self, random_state):
            pass

        def fit(self, train):
            return self

        def predict_interval(self, X, y_init):
            rows = np.arange(1000)
            warmup = rows < len(y_init)
            center = test.y + np.where(rows < 905, 0.5, 2) * ~warmup
            return Band(center, center - ~warmup, center + ~warmup, rows < 0, warmup, 0.95)

    monkeypatch.setattr(ivnn_sysid, "IntervalPredictor", Predictor, raising=False)
    expected = {"coverage": 90, "mean width": 2, "interval score": 2 + 40 * 0.1, "RMSE": np.sqrt(0.625)}
    assert figures(run("demo")) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tanks"], "IVNN_SYSID_DATA is set, but there is no"),
        (["--plot", "nowhere/band.png"], "there is no folder nowhere"),
        (["--plot", "band.docx"], "image format"),
        (["--plot", "band"], "image format"),
    ],
)
def test_an_error_is_one_line_and_comes_before_the_fit(run, monkeypatch, tmp_path, arguments, message):
    monkeypatch.setenv("IVNN_SYSID_DATA", str(tmp_path))
    result = run("demo", *arguments)
    assert (result.exit_code, result.stdout) == (1, "")
    assert re.fullmatch(f"Error: .*{message}.*\n", result.stderr)


def test_an_unknown_demo_lists_the_known_ones(run):
    result = run("demo", "tank")
    assert result.exit_code == 2
    assert "'simulated', 'tanks'" in result.stderr


def test_help_loads_no_numerical_library():
    code = "from ivnn_sysid.cli import app; app(['demo', '--help'])"
    result = subprocess.run([sys.executable, "-X", "importtime", "-c", code], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "--plot FILE" in result.stdout
    assert "typer" in imported
    assert not imported & {"control", "matplotlib", "numba", "pandas", "scipy", "sklearn"}
