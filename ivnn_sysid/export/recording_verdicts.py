"""Compare a user's equations with their recording before an export, unless the fit found that they agree.

That verdict is `stepper.recorded`. A file that was first saved in format 1 lacks it. The comparison is at the
points of the fit, so a recording that the fit rejected is rejected again.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from ..adapters.per_output import PerOutput
from ..data.arrays import Floats
from ..data.experiments import Experiments
from ..identify.physics.grey_box import GreyBoxSimulator
from ..identify.physics.search import START_ROWS
from ..identify.physics.white_box import WhiteBoxSimulator
from ..systems.equations import TRAINING_ROWS, Equations, tuned
from ..systems.start_prior import Sample, Started
from ..uncertainty.band_model import BandModel
from ..uncertainty.corrected_system import CorrectedSystem


def with_verdicts(model: BandModel) -> BandModel:
    ensemble = model.forecaster.ensemble.mapped(lambda system: with_verdict(system, model.data))
    return replace(model, forecaster=replace(model.forecaster, ensemble=ensemble))


def with_verdict(system: Any, data: Experiments) -> Any:
    """A `system` that was fitted to `data`, with any equations in it compared with their recording."""
    match system:
        case CorrectedSystem():
            return replace(system, model=with_verdict(system.model, data))
        case PerOutput():
            parts = (with_verdict(part, data.output(column)) for column, part in enumerate(system.parts))
            return replace(system, parts=tuple(parts))
        case GreyBoxSimulator():
            return replace(system, white=with_verdict(system.white, data))
        case WhiteBoxSimulator() if not system.stepper.recorded:
            own = system.trained_on
            state_columns = system.training_run(own)[:, own.Y.shape[1] :]
            states = Sample.of(replace(own, Y=state_columns), START_ROWS).Y
            return replace(system, plant=_compared(system.plant, states, Sample.of(own, START_ROWS)))
        case Started(dynamics=Equations() as equations) if not equations.stepper.recorded:
            sample = Sample.of(data, TRAINING_ROWS)
            states = _visited_states(system, sample)
            return _compared(system, states, replace(sample, U=sample.U - equations.u0))
    return system


def _visited_states(system: Started, sample: Sample) -> Floats:
    """(runs, time, states): those that the fit noted, or else those of runs through the `sample`."""
    if system.prior.seen is not None:
        return system.prior.seen[None]
    equations = system.dynamics
    first = system.first_states(sample.U, sample.Y)
    with np.errstate(all="ignore"):
        outputs, path = equations.stepper.simulate(first, sample.U - equations.u0)
    return sample.without_runaways(path[:, :-1], outputs)


def _compared(system: Started, states: Floats, sample: Sample) -> Started:
    stepper = tuned(system.dynamics.stepper, states, sample, converge=False)
    return replace(system, dynamics=replace(system.dynamics, stepper=stepper))
