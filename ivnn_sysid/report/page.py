"""Put the evidence on one HTML page."""

import os
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from sklearn.utils.validation import check_is_fitted

from ..data.blocks import NO_BLOCK
from ..data.files import written_whole
from ..data.record import counted
from ..data.signals import Signals
from ..design.controller import positions_of
from ..design.plant import UncertainPlant
from ..design.ranges import Range
from ..design.tuning.result import Tuning
from ..design.tuning.settings import Settings
from ..numerics.parallel import workers
from ..predictor import IntervalPredictor
from ..summary import FEW_SAMPLES, describe_errors, describe_model, remarks_on, usual_plant
from ..systems.ensemble import KeptModel
from . import figures
from .evidence import Evidence, gather_evidence, on_updates
from .statistics import Share, by_level

TOLERATED_MISSES = 1.2  # times those asked for: a long log can prove a shortfall too small to matter


def write_report(
    model: IntervalPredictor,
    path: str | os.PathLike[str],
    *,
    tuning: Tuning | None = None,
    settings: Settings | None = None,
) -> None:
    """Write a validation report: one HTML file that needs no other file, no script and no network.

    It describes the plant at the log's median inputs. It shows held-out predictions of the training data,
    each block with a band that was calibrated on the other blocks. So its coverage figures can fall short,
    and the page says when they do.

    Parameters
    ----------
    model : IntervalPredictor
        Fitted, loaded or updated. A fit with ``cv=None`` is refused, since it held nothing out.
    path : str or path
        The file to write. It is replaced only once the report is whole.
    tuning : Tuning, optional
        A controller for this model. The report then begins with its settings, its step responses, and the
        trade between speed and robustness.
    settings : Settings, optional
        That controller's, if not in the standard form and the log's units.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from ivnn_sysid import datasets
    >>> train, _ = datasets.make_two_tanks(random_state=0)
    >>> model = IntervalPredictor(random_state=0).fit(train[:300])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_report(model, f"{folder}/report.html")
    ...     "Checked coverage" in pathlib.Path(folder, "report.html").read_text(encoding="utf-8")
    True
    """
    if not isinstance(model, IntervalPredictor):
        raise TypeError(f"write_report needs a fitted IntervalPredictor, not {type(model).__name__}.")
    check_is_fitted(model)
    if model.cv is None:
        raise ValueError("A report rests on held-out predictions, and cv=None makes none. Fit with cv=5.")
    if not isinstance(tuning, Tuning | None) or not isinstance(settings, Settings | None):
        raise TypeError("tuning must come from tune, and settings from its settings method.")
    if tuning is None and settings is not None:
        raise ValueError("settings need the tuning that they came from, as tuning=.")
    if tuning is not None:
        positions_of(tuning, *Signals.all_of(model.channels_))  # refuses another plant's
    pages = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    pages.filters.update(
        percent=_percent,
        number="{:.4g}".format,
        counted=counted,
        as_range=lambda row: Range(row.lower, row.center, row.upper),
    )
    with written_whole(path) as draft, workers(None, model.verbose, "Checking") as pool:
        fitted, ensemble, channels = model.band_model_, model.forecaster_.ensemble, model.channels_
        evidence = gather_evidence(fitted, model.coverage, pool)
        U = fitted.data.U
        plant = usual_plant(fitted, channels, model.coverage) if channels.n_inputs else ""
        units = Signals.all_of(channels)[1].units
        page = pages.get_template("page.html").render(
            model=model,
            ensemble=ensemble,
            kept=isinstance(ensemble, KeptModel),
            data=fitted.data,
            channels=channels,
            rate=f"{100 * model.coverage:g}%",
            basis=describe_errors(ensemble, model.cv),
            remarks=remarks_on(fitted),
            plant=plant,
            controller=None if tuning is None else _controller(tuning, settings or tuning.settings()),
            input_figure=figures.inputs(fitted.data, channels) if channels.n_inputs else None,
            most_columns=figures.MOST_COLUMNS,
            inputs=list(
                zip(channels.input_labels, units, U.min(0), U.max(0), np.isnan(channels.resting), strict=True)
            ),
            outputs=[_section(model, evidence, plant, output) for output in range(channels.n_outputs)],
        )
        draft.write_text(page, encoding="utf-8")


def _controller(tuning: Tuning, settings: Settings) -> dict[str, Any]:
    return {
        "tuning": tuning,
        "settings": settings,
        "steps": figures.loop_steps(tuning),
        "trade_off": figures.trade_off(tuning),
    }


def _section(
    model: IntervalPredictor, evidence: Evidence, plant: UncertainPlant | str, output: int
) -> dict[str, Any]:
    data = model.band_model_.data
    channels = model.channels_
    rate = model.coverage
    run = evidence.free_run
    independent = model.band_model_.width_model.independent[output]
    worth = independent / max(np.count_nonzero(run.judged[:, output]), 1)
    share = Share.of(run, output, worth)
    levels = by_level(run, evidence.center, output, worth)
    parts = np.unique(evidence.parts[evidence.parts != NO_BLOCK])
    updates = on_updates(model.band_model_, rate)
    later = None if updates is None else Share.of(updates, output, worth)
    return {
        "name": channels.output_labels[output],
        "unit": Signals.of(channels)[0].units[output],
        "no_better_than_mean": model.band_model_.no_better_than_mean[output],
        "responses": None if isinstance(plant, str) else figures.responses(plant, output),
        "range": (np.nanmin(data.Y[:, output]), np.nanmax(data.Y[:, output])),
        "model": describe_model(model.forecaster_.ensemble, output),
        "reasons": model.forecaster_.ensemble.reasons_for(output),
        "share": share,
        "warnings": _warnings(share, later, [level for _, level in levels], rate),
        "own": evidence.own_coverage[output],
        "below": run.mean(run.error < run.lower)[output],
        "above": run.mean(run.error > run.upper)[output],
        "rmse": model.band_model_.rmse[output],
        "width": run.mean(run.upper - run.lower)[output],
        "blocks": [run[evidence.parts == part].coverage[output] for part in parts],
        "later": later,
        "horizons": list(
            zip(evidence.by_horizon.points, evidence.by_horizon.checked[:, output], strict=True)
        ),
        "levels": levels,
        "band": figures.held_out_band(evidence, data, channels, output, rate),
        "coverages": figures.coverages(evidence, levels, output, rate),
        "correlations": figures.correlations(evidence, data, channels, output),
    }


def _warnings(share: Share, later: Share | None, levels: list[Share], rate: float) -> list[str]:
    # With coverage=1.0 a new error is now and then the largest so far, which is no fault.
    misses = 2 / (share.independent + 2) if rate == 1 else 1 - rate
    least = 1 - TOLERATED_MISSES * misses
    warnings = []
    if share.limits[1] < least:
        warnings.append("The band held clearly less than was asked for. Do not set margins from it.")
    elif share.value < 1 - 2 * misses:  # a block unlike the rest also lowers the independent samples
        warnings.append(
            "The band missed over twice as often as asked. It may be chance: test it on a new log."
        )
    elif any(level.limits[1] < least for level in levels):
        warnings.append("At some output levels the band held clearly less than was asked for.")
    if later is not None and later.limits[1] < least:
        warnings.append(
            "The band as fitted held too little of the later updates: the plant may have changed."
        )
    if share.independent < FEW_SAMPLES:
        warnings.append("Few independent samples stand behind this figure. A longer log would tell more.")
    return warnings


def _percent(share: float) -> str:
    return "–" if np.isnan(share) else f"{share:.1%}"
