import csv
import os
import re
from pathlib import Path

import control
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import ivnn_sysid
from ivnn_sysid.cli import app, predict

FIT = "fit a.csv b.csv --inputs $x_$,T.1 --outputs =1+1,<b>T</b> --time tick -o rig.model"


def run(command):
    return CliRunner().invoke(app, command.split(), catch_exceptions=False)


def succeed(command):
    result = run(command)
    said = [line for line in result.stderr.splitlines() if not line.startswith("Compiling for this machine")]
    assert (result.exit_code, said) == (0, [])
    return result.stdout


@pytest.fixture(scope="module")
def rig(tmp_path_factory, lag_plant):
    """A folder of logs with awkward names, a model of the first two, and what the fit printed."""
    folder = tmp_path_factory.mktemp("rig")
    for seed, name in enumerate(("a", "b", "new")):
        u, y = lag_plant(seed, 160)
        log = pd.DataFrame({"tick": 2.0 * np.arange(160), "$x_$": u, "T.1": 5, "=1+1": y, "<b>T</b>": -y})
        log.to_csv(folder / f"{name}.csv", index=False)
    variants = {
        "fast": log.loc[log.index.repeat(2)].assign(tick=np.arange(320)),
        "slow": log.assign(tick=2 * log.tick),
        "untimed": log.drop(columns="tick"),
        "plan": log[["tick", "$x_$", "T.1"]],
        "half": log.drop(columns="=1+1"),
        "gap": log.assign(tick=log.tick + 500 * (log.index >= 80)),
        "hole": log.assign(**{"$x_$": log["$x_$"].mask(log.index == 30)}),
        "coded": log.assign(**{"=1+1": log["=1+1"].mask(log.index == 30, -9999)}),
        "runs": log.assign(run=np.where(log.index < 80, "first", "second")),
        "moved": log.assign(**{"T.1": 6}),
        "swapped": log.iloc[:, [0, 2, 1, 3, 4]],
    }
    for name, variant in variants.items():
        variant.to_csv(folder / f"{name}.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return folder, succeed(FIT + " --report rig.html")


@pytest.fixture(autouse=True)
def _in_the_folder(rig, monkeypatch):
    monkeypatch.chdir(rig[0])


def test_fit_says_what_it_read_and_found(rig):
    for text in ("b.csv: 160 samples at 2 s", "Input T.1 never moves", "320 samples in 2 experiments"):
        assert text in rig[1]
    assert "Output &lt;b&gt;T&lt;/b&gt;" in Path("rig.html").read_text(encoding="utf-8")


def test_the_same_command_gives_the_same_band():
    succeed(FIT.replace("rig.model", "again.model"))
    succeed("predict again.model new.csv -o again.csv")
    succeed("predict rig.model new.csv -o band.csv")
    assert Path("again.csv").read_bytes() == Path("band.csv").read_bytes()


@pytest.mark.parametrize(("option", "how"), [("", {"warmup": 20}), ("--horizon 3", {"horizon": 3})])
def test_the_table_and_the_coverage_are_the_librarys(option, how):
    printed = succeed(f"predict rig.model new.csv -o band.csv --plot band.png {option}")
    log, table = (pd.read_csv(name) for name in ("new.csv", "band.csv"))
    band = ivnn_sysid.load("rig.model").predict_interval(log.iloc[:, 1:3], y=log.iloc[:, 3:], **how)
    assert table[["'=1+1_upper", "<b>T</b>_upper"]].to_numpy() == pytest.approx(band.upper, rel=1e-9)
    assert list(table.time) == list(log.tick)
    assert f"Coverage of =1+1: {band.coverage(log.iloc[:, 3:], per_output=True)[0]:.1%}" in printed
    assert plt.imread("band.png").std() > 0


@pytest.mark.filterwarnings("ignore:Glyph 9")
@pytest.mark.parametrize("name", ["=1+1", "+a", "-a", "@a", " =a", "a;=1+1", "a\t=1", "$x_$", "T.1 (°C)"])
def test_no_name_becomes_a_formula_or_mathtext(name, tmp_path):
    ones, no = np.ones(3), np.zeros(3, dtype=bool)
    band, record = ivnn_sysid.Band(ones, ones, ones, no, no, 0.9, [name]), ivnn_sysid.Record(ones, ones)
    predict.write_table(band, record, tmp_path / "band.csv")
    line = (tmp_path / "band.csv").read_text(encoding="utf-8-sig").splitlines()[0]
    for delimiter in ",;\t":
        assert all(cell.strip()[0] not in "=+-@" for cell in next(csv.reader([line], delimiter=delimiter)))
    assert line.replace("'", "").startswith(f"{name},{name}_lower,")
    predict._draw(band, record, tmp_path / "band.png")


def test_outputs_may_be_absent():
    assert "Coverage" not in succeed("predict rig.model plan.csv -o band.csv --plot band.png")
    table, y = pd.read_csv("band.csv"), pd.read_csv("new.csv")["<b>T</b>"]
    assert y.between(table["<b>T</b>_lower"], table["<b>T</b>_upper"]).mean() > 0.85
    assert re.findall("Coverage of (.*):", succeed("predict rig.model half.csv -o band.csv")) == ["<b>T</b>"]


def test_each_experiment_has_its_own_warmup():
    succeed("predict rig.model gap.csv -o band.csv --warmup 7")
    assert list(pd.read_csv("band.csv").groupby("experiment").warmup.sum()) == [7, 7]


@pytest.mark.parametrize("log", ["fast", "untimed"])
def test_another_rate_runs_once_it_is_stated(log):
    succeed("predict rig.model new.csv -o band.csv")
    succeed(f"predict rig.model {log}.csv -o other.csv --dt 2")
    expected, found = (pd.read_csv(name)["<b>T</b>"] for name in ("band.csv", "other.csv"))
    assert list(found) == pytest.approx(list(expected))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict rig.model fast.csv -o x", "sample time 1 s.*fitted at 2 s.*--dt 2"),
        ("predict rig.model slow.csv -o x", "Fit again with --dt 4"),
        ("predict rig.model slow.csv -o x --dt 2", "--dt 2 is finer"),
        ("predict rig.model untimed.csv -o x", "rate cannot be checked"),
        ("predict rig.model hole.csv -o x", r"'\$x_\$' is empty at sample 31 \(time 60 s\)"),
        ("predict rig.model coded.csv -o x", r"is -9999 at sample 31 \(time 60 s\).*--missing -9999"),
        (
            FIT.replace("b.csv", "coded.csv").replace("rig.model", "x"),
            "coded.csv: '=1.1' is -9999 at sample 31",
        ),
        ("predict rig.model coded.csv -o x --missing -999,9", "one code or two"),
        ("predict rig.model coded.csv -o x --missing none", "takes numbers"),
        ("predict rig.model moved.csv -o x", "never moved"),
        ("predict rig.model plan.csv -o x --horizon 2", "--horizon needs measured outputs"),
        ("predict rig.model new.csv -o x --horizon 2 --warmup 3", "not both"),
        ("predict rig.model new.csv -o x --horizon 0", "--horizon"),
        ("predict rig.model new.csv -o x --warmup 160", "nothing is left"),
        ("predict rig.model new.csv -o x --plot x.doc", "image format"),
        ("predict rig.model new.csv -o rig.model", "reads that file"),
        ("predict a.csv new.csv -o x", "a.csv"),
        ("predict rig.model none.csv -o x", "does not exist"),
        ("fit a.csv slow.csv --inputs 1 --outputs 3 --time tick -o x", "--dt 4"),
        ("fit a.csv swapped.csv --inputs 1 --outputs 3 -o x", "has the column 'T.1' where"),
        ("fit a.csv --inputs T.1 --outputs 3 -o x", "before the step"),
        ("fit a.csv --inputs u --outputs 3 -o x", "no column 'u'"),
        ("fit a.csv --inputs 1 --outputs 3 -o x --coverage 95", "such as 0.95"),
        ("fit a.csv --inputs 1 --outputs 3 -o x --report ./a.csv", "reads that file"),
        ("fit a.csv --inputs 1 --outputs 3 -o x --report x", "two outputs"),
        ("fit a.csv --inputs 1 --outputs 3 -o no/x", "no folder"),
        ("fit a.csv --inputs 1 --outputs 3 -o .", "it is a folder"),
        ("fit a.csv --inputs 1 -o x", "Missing option '--outputs'"),
        ("fitt", "No such command"),
        ("--fast", "No such option"),
    ],
)
def test_an_error_is_one_line_and_leaves_nothing(command, message):
    result = run(command)
    assert result.exit_code in (1, 2)
    assert re.fullmatch(f"Error: .*{message}.*\n", result.stderr)
    assert "Unexpected" not in result.stderr
    assert "Fitting" not in result.stdout
    assert not Path("x").exists()


def test_a_link_to_a_log_is_that_log(tmp_path):
    os.link("a.csv", tmp_path / "link.csv")
    assert "reads that file" in run(f"fit a.csv --inputs 1 --outputs 3 -o {tmp_path}/link.csv").stderr


def test_ctrl_c_leaves_the_old_files(monkeypatch, tmp_path):
    def interrupted(band, record, path):
        path.write_text("half")
        raise KeyboardInterrupt

    monkeypatch.setattr(predict, "_draw", interrupted)
    (tmp_path / "band.csv").write_text("old")
    result = run(f"predict rig.model new.csv -o {tmp_path}/band.csv --plot {tmp_path}/band.png --force")
    assert (result.exit_code, result.stderr) == (130, "Error: Interrupted.\n")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_logs_with_different_rows_of_units_are_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for unit in ("cm", "mm"):
        Path(f"{unit}.csv").write_text(f"time,u,y\ns,V,{unit}\n0,0,1\n1,1,2\n2,0,3\n")
    result = run("fit cm.csv mm.csv --inputs u --outputs y -o rig.model")
    assert result.exit_code != 0
    assert "mm.csv has 'y' in 'mm', but cm.csv has it in 'cm'" in result.stderr


@pytest.mark.parametrize("option", ["--missing -9999", "--missing 77 --missing -9999", "--missing 77,-9999"])
def test_a_code_that_is_named_is_a_missing_measurement(option):
    printed = succeed(f"predict rig.model coded.csv -o band.csv --warmup 20 {option}")
    assert re.findall(r"of (\d+) samples", printed) == ["139", "140"]


def test_a_far_value_can_be_taken_as_real():
    printed = succeed("predict rig.model coded.csv -o band.csv --warmup 20 --allow-far")
    assert re.findall(r"of (\d+) samples", printed) == ["140", "140"]


def test_the_model_remembers_the_column_of_runs():
    printed = succeed("fit runs.csv --inputs 1 --outputs 4 --time tick --groups run -o runs.model")
    assert "in 2 experiments" in printed
    for command in ("runs.model runs.csv", "rig.model runs.csv --groups run"):
        succeed(f"predict {command} -o band.csv --warmup 7")
        assert list(pd.read_csv("band.csv").groupby("experiment").warmup.sum()) == [7, 7]


@pytest.mark.parametrize("header", ["time,flow,T\ns,{},{}", "time,flow ({}),T [{}]"])
def test_a_model_refuses_a_log_in_other_units(header, lag_plant, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = "".join(f"{t},{u},{y}\n" for t, (u, y) in enumerate(zip(*lag_plant(0, 100), strict=True)))
    logs = {"a": ("ml/min", "°C"), "b": ("mL/min", "degC"), "mega": ("Ml/min", "°C"), "hot": ("ml/min", "K")}
    for name, units in logs.items():
        Path(f"{name}.csv").write_text(f"{header.format(*units)}\n{rows}", encoding="utf-8")
    succeed("fit a.csv b.csv --inputs flow --outputs T -o m")
    assert "Coverage of T" in succeed("predict m b.csv -o band.csv")
    for log, unit in (("mega", "Ml/min"), ("hot", "K")):
        for command in (f"predict m {log}.csv -o x", f"fit a.csv {log}.csv --inputs flow --outputs T -o x"):
            assert re.match(f"Error: {log}.csv has .*{unit}", run(command).stderr)
            assert not Path("x").exists()


@pytest.fixture(scope="module")
def files_of_each_kind(rig):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(rig[0])
        succeed("predict rig.model gap.csv -o kept.csv --plot kept.png")
    pd.read_csv(rig[0] / "kept.csv").assign(measured=1).to_csv(rig[0] / "noted.csv", index=False)
    plt.figure().savefig(rig[0] / "photo.png")
    np.savez(rig[0] / "data.npz", y=[1])
    (rig[0] / "page.html").write_text("<!DOCTYPE html><title>Notes</title>")
    own = ["rig.model", "rig.html", "kept.csv", "kept.png"]
    return [*own, "b.csv", "noted.csv", "photo.png", "data.npz", "page.html"]


@pytest.mark.parametrize(
    ("command", "own"),
    [
        ("fit a.csv --inputs u --outputs y -o {}", "rig.model"),
        ("fit a.csv --inputs u --outputs y -o x --report {}", "rig.html"),
        ("predict a.csv new.csv -o {}", "kept.csv"),
        ("predict a.csv new.csv -o x --plot {}", "kept.png"),
        ("demo tanks --plot {}", "kept.png"),
    ],
)
def test_an_output_replaces_only_its_own_kind(command, own, files_of_each_kind, tmp_path, monkeypatch):
    """Each command here fails just after it has checked its outputs."""
    monkeypatch.setenv("IVNN_SYSID_DATA", str(tmp_path))
    target = tmp_path / "target.png"
    for name in files_of_each_kind:
        target.write_bytes(Path(name).read_bytes())
        assert ("give --force" in run(command.format(target)).stderr) == (name != own), name
        assert target.read_bytes() == Path(name).read_bytes()
        assert "--force" not in run(command.format(target) + " --force").stderr


@pytest.mark.parametrize("suffix", ["png", "svg", "PDF", "eps", "jpg", "tiff"])
def test_a_command_can_be_repeated(suffix, tmp_path):
    (tmp_path / "band.csv").touch()
    for _ in range(2):
        succeed(f"predict rig.model new.csv -o {tmp_path}/band.csv --plot {tmp_path}/band.{suffix}")


def test_force_never_replaces_what_the_command_reads():
    assert "reads that file" in run("predict rig.model new.csv -o new.csv --force").stderr


def test_tune_prints_the_librarys_settings_from_a_log_or_its_model():
    wishes = "--kind pi --ms 1.4 --form parallel --pv-span 20 --output-span 2 --minutes --at 0"
    fitting = "--inputs 1 --outputs 3 --time tick --effort quick -o one.model --report tuned.html"
    from_log = succeed(f"tune a.csv {fitting} {wishes}")
    tuning = ivnn_sysid.load("one.model").tune(ms=1.4, at=0)
    wanted = repr(tuning.settings("parallel", pv_span=20, output_span=2, time_unit="min"))
    assert wanted in from_log
    assert wanted in succeed(f"tune one.model {wishes}")
    assert "The controller" in Path("tuned.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("a.csv", "Name the log's --inputs and --outputs.*tick"),
        ("a.csv --inputs 1 --outputs 3 --ms 1", "ms must be above 1"),
        ("a.csv --inputs 1 --outputs 3 --pv-span 0 --output-span 1", "--pv-span must be above zero"),
        ("a.csv --inputs 1 --outputs 3 --pv-span 5", "Give both"),
        ("rig.model --dt 4", "tuned as it is"),
        ("rig.model --pairs level", "OUTPUT=INPUT"),
        ("rig.model --at 0", "Give --pairs OUTPUT=INPUT"),
        ("a.csv --inputs 1 --outputs 3,4", "Give --pairs OUTPUT=INPUT"),
        ("a.csv --inputs 1 --outputs 3 --pairs level=pump", "'level', which is no output"),
        ("a.csv --inputs 1 --outputs 3 --pv-span 20,120 --output-span 1", "2 numbers for 1 loop"),
        ("a.csv --inputs 1 --outputs 3 --at 1,2", "--at takes one number for each"),
        ("untimed.csv --inputs 0 --outputs 2 --minutes", "--minutes needs the sample time"),
    ],
)
def test_tune_refuses_bad_input_in_one_line(options, message):
    result = run(f"tune {options}")
    assert result.exit_code == 1
    assert re.fullmatch(f"Error: .*{message}.*\n", result.stderr)
    assert "Fitting" not in result.stdout


def test_tune_takes_pairs_without_units_and_finds_a_pid_that_has_a_series_form():
    plant = control.c2d(control.tf(1, [100, 10, 1]), 1)
    u = np.random.default_rng(0).choice([-1.0, 0, 1], 30).repeat(10)
    y = control.forced_response(plant, U=u).outputs + np.random.default_rng(1).normal(0, 1e-3, len(u))
    log = ivnn_sysid.Record(u, y, 1.0, input_names=["valve [%]"], output_names=["flow [l/s]"])
    ivnn_sysid.IntervalPredictor(plant).fit(log).save("ringing.model")
    result = run("tune ringing.model --pairs flow=valve --kind PID --form series --at 0")
    assert "in series form" in result.stdout
    assert "valve falls as flow rises" in result.stdout
    assert "noise_gain" not in result.stdout
    assert result.exit_code == 0
