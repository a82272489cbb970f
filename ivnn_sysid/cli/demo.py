"""The work behind ``ivnn-sysid demo``: fit on one record, then score and draw a free run on another."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import ivnn_sysid

from .. import datasets, fuel_cell, metrics, plants
from ..band import Band
from ..data import Record
from ..data.files import save_marked, written_whole

WARMUP = 50  # the most that the cascaded tanks benchmark allows


def _show_power(model: "ivnn_sysid.IntervalPredictor", band: Band, test: Record, axis: Axes) -> str:
    """Draw the steady power against the current, at the middle of the test's other inputs."""
    current = test.X[:, 0]
    point = np.median(test.X, axis=0)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # the same words are printed below
        peak = fuel_cell.max_power_point(model, point)
    true = [amperes * plants.sofc_steady_state([amperes, *point[1:]])[1] for amperes in peak.currents]
    axis.fill_between(peak.currents, peak.power.lower, peak.power.upper, alpha=0.3, label="band")
    axis.plot(peak.currents, true, "k", label="the simulated stack")
    axis.axvline(peak.safe_current, color="tab:red", label="safe current")
    axis.set(title="Steady power", xlabel="current (A)", ylabel="power (W)")
    axis.legend()
    return (
        f"  power coverage  {fuel_cell.power_band(band, current).coverage(current * test.y):.1%}\n"
        f"At {1e6 * point[1]:.1f} mg/s of hydrogen, in A and W:\n{peak}\n"
        f"The simulated stack's own maximum is {max(true):.0f} W at {peak.currents[np.argmax(true)]:.1f} A."
    )


@dataclass(frozen=True)
class Demo:
    title: str
    unit: str
    load: Callable[[], tuple[Record, Record]]
    second_panel: Callable[["ivnn_sysid.IntervalPredictor", Band, Record, Axes], str] | None = None


DEMOS = {
    "simulated": Demo("Simulated two-tank plant", "cm", partial(datasets.make_two_tanks, random_state=0)),
    "tanks": Demo("Measured cascaded tanks", "V", datasets.load_cascaded_tanks),
    "sofc": Demo("Simulated fuel-cell stack", "V", partial(datasets.make_sofc, random_state=0), _show_power),
}


def run_demo(name: str, plot: Path, say: Callable[[str], None]) -> None:
    """Run one of `DEMOS`, report through ``say``, and save the picture as ``plot``."""
    demo = DEMOS[name]
    figure = Figure(figsize=(9, 8 if demo.second_panel else 4), layout="constrained")
    train, test = demo.load()

    say(f"{demo.title}: fitting on {len(train.y)} samples. The first run also compiles, so it takes longer.")
    model = ivnn_sysid.IntervalPredictor(random_state=0).fit(train)
    band = model.predict_interval(test, y_init=test.y[:WARMUP])
    say(_scores(band, test, demo.unit))

    axis, *others = figure.subplots(2 if demo.second_panel else 1, squeeze=False)[:, 0]
    if demo.second_panel:
        say(demo.second_panel(model, band, test, others[0]))
    band.plot(test, ax=axis)
    axis.set(title=f"{demo.title}: free run on new data", xlabel="time (s)")
    axis.set_ylabel(f"{axis.get_ylabel()} ({demo.unit})")
    with written_whole(plot) as draft:
        save_marked(figure, draft)
    say(f"Saved the plot as {plot}")


def _scores(band: Band, test: Record, unit: str) -> str:
    scored = ~band.warmup
    return (
        f"Free run on {np.count_nonzero(scored)} new samples, after {WARMUP} of warm-up:\n"
        f"  coverage        {band.coverage(test):.1%} (asked for {band.nominal_coverage:.0%})\n"
        f"  mean width      {metrics.mean_width(band.lower[scored], band.upper[scored]):.3f} {unit}\n"
        f"  interval score  {band.score(test):.3f} {unit}\n"
        f"  RMSE            {metrics.rmse(test.y[scored], band.center[scored]):.3f} {unit}"
    )
