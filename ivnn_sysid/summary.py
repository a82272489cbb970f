"""A fit in words."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from .data.arrays import Floats
from .data.channels import Channels
from .data.record import counted
from .data.signals import Signals
from .design.operating_point import middle_point, outputs_to_start_from
from .design.plant import UncertainPlant
from .systems.ensemble import Ensemble, KeptModel, PosteriorEnsemble, RefittedModel
from .systems.recursion import Mixture
from .uncertainty.band_model import BandModel

FEW_SAMPLES = 30


def describe_model(ensemble: Ensemble, output: int) -> list[str]:
    """One line for each kind of model in the centre of this output."""
    if isinstance(ensemble, KeptModel):
        return [f"{ensemble.nominal.describe()}, kept as it came"]
    if isinstance(ensemble, RefittedModel):
        return [ensemble.nominal.describe()]
    shares: defaultdict[str, float] = defaultdict(float)
    kinds = zip(ensemble.members[:: ensemble.folds], ensemble.weights[:, output], strict=True)
    for kind, (member, weight) in enumerate(kinds):
        if weight and isinstance(ensemble, PosteriorEnsemble) and kind == 0:
            shares["process models of low order with dead time"] = weight
        elif weight and isinstance(member, Mixture):
            part = next(part for part in member.members if output in part.outputs)
            shares[part.describe()] += weight
    return [
        f"{shares[kind]:.{0 if shares[kind] > 0.005 else 1}%} {kind}"
        for kind in sorted(shares, key=lambda kind: -shares[kind])
    ]


def describe_errors(ensemble: Ensemble, cv: int | None) -> str:
    """Which errors the band rests on."""
    if cv is None:
        return "training errors alone (cv=None), so it is usually too narrow for new data"
    if not ensemble.members:
        return "the model's own errors. It has nothing to refit, so these data must be new to it"
    if isinstance(ensemble, KeptModel):
        return f"the model's own errors, plus the optimism that {ensemble.folds} refitted copies show"
    return f"held-out errors, from {ensemble.folds} blocks"


def summarise(model: BandModel, channels: Channels, coverage: float, cv: int | None) -> str:
    data, ensemble = model.data, model.forecaster.ensemble
    rate = f", dt = {channels.dt:g}" if channels.dt else ""
    source = f" of {channels.source}" if channels.source else ""
    amount = f"{counted(len(data), 'sample')} in {counted(len(data.lengths), 'experiment')}"
    lines = [
        f"{100 * coverage:g}% band from {amount}{source}{rate}.",
        f"It rests on {describe_errors(ensemble, cv)}.",
        *ensemble.notes,
    ]
    outputs, inputs = Signals.all_of(channels)
    for name, unit, values, resting in zip(
        inputs.names, inputs.units, data.U.T, channels.resting, strict=True
    ):
        moved = _trained(values, unit) if np.isnan(resting) else f"never moved from {resting:g}, and must not"
        lines.append(f"Input {name}: {moved}")
    for output, (name, unit) in enumerate(zip(outputs.names, outputs.units, strict=True)):
        lines.append(f"Output {name}: {_trained(data.Y[:, output], unit)}")
        lines += [f"  {line}" for line in _output_lines(model, output, coverage)]
    lines += remarks_on(model)
    if channels.n_inputs:
        plant = usual_plant(model, channels, coverage)
        lines.append(plant if isinstance(plant, str) else plant.summary())
    return "\n".join(lines)


def remarks_on(model: BandModel) -> list[str]:
    lines = []
    if model.forecaster.correction is not None and model.forecaster.corrects_center:
        lines.append("The centre includes a correction network.")
    elif model.forecaster.correction is not None:
        lines.append("A part of the model's error repeats, and the band follows it. See correct_center.")
    if model.updates:
        lines.append("Updates steer the band. The widths given here are from before that.")
    if growth := model.forecaster.stability.growth:
        lines.append(
            f"The plant is unstable, with a pole at {np.exp(growth):.4g}: a free run's band doubles every "
            f"{np.log(2) / growth:.3g} samples. Give the measurements, with a horizon or in a stream."
        )
    elif not model.forecaster.stability.settles:
        lines.append("The data show no steady state, so a free run needs y_init.")
    return lines


def usual_plant(model: BandModel, channels: Channels, coverage: float) -> UncertainPlant | str:
    """At the log's median inputs; or why there is none.

    Under a test signal of two levels the median is one of them, and may drive the plant far from the data.
    The plant is then taken in the middle of the log, as `tune` takes it.
    """
    y0 = outputs_to_start_from(model)
    try:
        plant = UncertainPlant.at(model, channels, model.data.usual_inputs, y0, coverage)
        if plant.extrapolated:
            plant = UncertainPlant.at(model, channels, middle_point(model, y0), y0, coverage)
        return plant
    except ValueError as error:
        return f"The plant is not described at its median inputs. {error}"


def _trained(values: Floats, unit: str) -> str:
    return f"trained from {np.nanmin(values):.4g} to {np.nanmax(values):.4g} {unit}".rstrip()


def _labelled(label: str, lines: Sequence[str]) -> list[str]:
    return [f"{'' if number else label:16}{line}" for number, line in enumerate(lines)]


def _output_lines(model: BandModel, output: int, coverage: float) -> list[str]:
    forecaster, width_model = model.forecaster, model.width_model

    def width(lead: int) -> float:
        return float(width_model.usual_width(coverage, forecaster.variances(forecaster.warmup, lead))[output])

    leads = sorted({1, min(10, width_model.lead), width_model.lead})
    widths = [f"{width(lead):.3g} at {counted(lead, 'step')}" for lead in leads]
    widths.append(
        f"{width(10 * len(model.data)):.3g} in the long run"
        if forecaster.stability.settles
        else "and still growing"
    )
    independent = width_model.independent[output]
    remarks = ["The model is no better than this output's mean."] if model.no_better_than_mean[output] else []
    return [
        *remarks,
        *_labelled("model", describe_model(forecaster.ensemble, output)),
        *_labelled("why", forecaster.ensemble.reasons_for(output)),
        f"free-run RMSE   {model.rmse[output]:.3g}",
        f"usual width     {', '.join(widths)}",
        f"evidence        about {counted(max(round(independent), 1), 'independent error')}"
        + (": few, so the coverage of a single run can be far off" if independent < FEW_SAMPLES else ""),
    ]
