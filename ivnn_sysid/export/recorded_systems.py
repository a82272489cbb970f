"""One step of each kind of system, on symbols. The compiled kernels do the same on numbers."""

from functools import singledispatch
from typing import Any

import numpy as np

from ..adapters.per_output import PerOutput
from ..identify.physics.grey_box import GreyBoxSimulator
from ..identify.physics.white_box import WhiteBoxSimulator
from ..numerics.guarding import replay_guarded
from ..numerics.symbols import symbols
from ..systems.affine import affine_of, pipeline_steps
from ..systems.compiled_equations import CompiledStepper
from ..systems.control_stepping import Stepper
from ..systems.equations import Equations
from ..systems.gaussian import GaussianSimulator
from ..systems.linear import Linear
from ..systems.one_step import OneStepSimulator
from ..systems.recorded_equations import RecordedEquations
from ..systems.recursion import Mixture, Recursion
from ..systems.regression import Regression
from ..systems.start_prior import Started
from ..systems.structure import Structure
from ..uncertainty.corrected_system import CorrectedSystem
from .delays import SECTION_ORDER, Delayed

Step = tuple[Any, Any]  # the outputs, and the next state


class UnrecordableError(TypeError):
    """Its text completes "The model cannot be exported: "."""


@singledispatch
def step(system: Any, x: Any, u: Any) -> Step:
    raise UnrecordableError(f"a {type(system).__name__} is your own code")


def steps_of(systems: Any, x: Any, u: Any) -> tuple[list[Any], Any]:
    """Several systems side by side."""
    states = np.split(x, np.cumsum([system.n_states for system in systems])[:-1])
    outputs, after = zip(
        *(step(system, own, u) for system, own in zip(systems, states, strict=True)), strict=True
    )
    return list(outputs), np.concatenate(after)


def _lagged(shape: Structure, x: Any, inputs: Any) -> Any:
    firsts = np.cumsum(shape.depths) - shape.depths
    return symbols(
        [x[firsts[channel] + lag - 1] if lag else inputs[channel] for channel, lag in shape.lagged]
    )


def _shifted(shape: Structure, x: Any, now: Any) -> Any:
    cells = enumerate(zip(*shape.state_cells, strict=True))
    return symbols([now[channel] if row == -1 else x[at - 1] for at, (row, channel) in cells])


def layer(weights: Any, values: Any) -> Any:
    """weights @ values, with no time spent on zeros."""
    rows = np.atleast_2d(weights).tolist()
    return symbols([sum(w * value for w, value in zip(row, values.flat, strict=True) if w) for row in rows])


def _recursion(member: Recursion, x: Any, u: Any) -> Step:
    shape, limits, m = member.structure, member.limits, member.structure.n_inputs
    inputs = (u[member.source[:m]] - member.offset[:m]) / member.scale[:m]
    z, (last, hidden) = _lagged(shape, x, inputs), shape.split(member.theta)
    factors = np.clip(z, *limits[:2, shape.channels])
    products = [np.prod(factors[list(product)]) for product in shape.products]
    units = np.tanh(layer(hidden[:, :-1], z[: shape.seen]) + hidden[:, -1])
    channels = np.clip(layer(last, symbols([1.0, *z, *products, *units])), *limits[2:, m:])
    outputs = (member.offset[m:] + member.scale[m:] * channels)[: shape.n_outputs]
    return outputs, _shifted(shape, x, [*inputs, *channels])


@step.register
def _mixture(system: Mixture, x: Any, u: Any) -> Step:
    y, after, first = symbols(np.zeros(system.n_outputs)), [], 0
    for member, weight in zip(system.members, system.weights, strict=True):
        outputs, state = _recursion(member, x[first : (first := first + member.structure.depths.sum())], u)
        y[member.outputs] += weight * outputs
        after.append(state)
    return y, np.concatenate(after)


@step.register
def _linear(system: Linear, x: Any, u: Any) -> Step:
    both = np.concatenate([x, u - system.u0])
    return layer(np.hstack([system.C, system.D]), both) + system.y0, layer(
        np.hstack([system.A, system.B]), both
    )


@step.register
def _equations(system: Equations, x: Any, u: Any) -> Step:
    stepper = system.stepper
    recording = _accepted_recording(stepper)
    given = [*(u - system.u0), *stepper.settings[0].tolist()]
    y = symbols(replay_guarded(recording.output, [*x, *given]))
    for _ in range(stepper.substeps):
        x = replay_guarded(recording.substep, [*x, *given])
    return y + system.y0, symbols(x)


def _accepted_recording(stepper: Stepper) -> RecordedEquations:
    """`with_verdict` or the fit has compared it with the user's own functions.

    A built-in plant's is compared by the export.
    """
    if stepper.vectorized is False:
        reason = "vectorized is False"
    elif isinstance(stepper.recording, str):
        reason = stepper.recording
    elif not (stepper.recorded or isinstance(stepper, CompiledStepper)):
        reason = "the fit did not find that the recording gives what the equations do"
    else:
        return stepper.recording
    raise UnrecordableError(f"the arithmetic of its python-control system cannot be recorded ({reason})")


@step.register
def _started(system: Started, x: Any, u: Any) -> Step:
    return step(system.dynamics, x, u)


@step.register
def _white_box(system: WhiteBoxSimulator, x: Any, u: Any) -> Step:
    return step(system.plant, x, u)


@step.register
def _grey_box(system: GreyBoxSimulator, x: Any, u: Any) -> Step:
    own, past = np.split(x, [system.white.n_states])
    y, after = step(system.white, own, u)
    residuals, past = step(system.process, past, np.concatenate([u, y, own]) if system.sees_states else u)
    return y + residuals, np.concatenate([after, past])


@step.register
def _gaussian(system: GaussianSimulator, x: Any, u: Any) -> Step:
    shape, y = system.shape, []
    row = (_lagged(shape, x, u) - system.middle[shape.channels]) / system.scale[shape.channels]
    for channel, posterior in enumerate(system.posteriors, shape.n_inputs):
        mean = posterior.mean
        squares = np.sum((row - mean.centers) ** 2, axis=1) * mean.kernel.length_scale**-2
        r = np.sqrt(5 * squares + 1e-100)  # which has a slope at a centre too
        near = np.exp(-0.5 * squares) if mean.kernel.kind == "rbf" else (1 + r + r * r / 3) * np.exp(-r)
        (total,) = layer(np.r_[mean.linear, mean.weights], symbols([1.0, *row, *near]))
        y.append(system.middle[channel] + system.scale[channel] * total)
    return symbols(y), _shifted(shape, x, [*u, *y])


@step.register
def _one_step(system: OneStepSimulator, x: Any, u: Any) -> Step:
    shape = Structure(system.n_inputs, system.n_outputs, system.lagged)
    parts = system.function.estimators if isinstance(system.function, Regression) else [None]
    outputs = [_polynomial(estimator, _lagged(shape, x, u)) for estimator in parts]
    if any(output is None for output in outputs):
        raise UnrecordableError(f"it is neither linear nor a polynomial ({system.describe()})")
    return (y := np.concatenate(outputs)), _shifted(shape, x, [*u, *y])


def _polynomial(estimator: Any, row: Any) -> Any:
    """A linear model of scikit-learn behind scalers and powers; None for any other."""
    from sklearn.preprocessing import MinMaxScaler, PolynomialFeatures, StandardScaler

    *before, last = pipeline_steps(estimator)
    for part in before:
        if type(part) is StandardScaler:
            row = (row - (part.mean_ if part.with_mean else 0)) / (part.scale_ if part.with_std else 1)
        elif type(part) is MinMaxScaler and not part.clip:
            row = row * part.scale_ + part.min_
        elif type(part) is PolynomialFeatures:
            row = symbols([np.prod(np.repeat(row, powers), initial=1.0) for powers in part.powers_])
        else:
            return None
    affine = affine_of((last,))
    return None if affine is None else layer(affine.weights, row) + affine.offset


@step.register
def _per_output(system: PerOutput, x: Any, u: Any) -> Step:
    outputs, after = steps_of(system.parts, x, u)
    return np.concatenate(outputs), after


@step.register
def _delayed(system: Delayed, x: Any, u: Any) -> Step:
    own, chains = np.split(x, [system.mixture.n_states])
    delayed, after = u[system.sources] - system.offset, []
    for chain, sections in enumerate(chains.reshape(len(system.sources), -1, SECTION_ORDER)):
        poles = system.denominators[chain]
        for held in sections:  # the transposed direct form, as in scipy.signal.lfilter
            given, delayed[chain] = delayed[chain], poles[-1] * delayed[chain] + held[0]
            after.append(given * poles[-2::-1] - delayed[chain] * poles[1:] + symbols([*held[1:], 0.0]))
    y, own = step(system.mixture, own, np.concatenate([u, delayed + system.offset]))
    return y, np.concatenate([own, *after])


@step.register
def _corrected(system: CorrectedSystem, x: Any, u: Any) -> Step:
    own, history = np.split(x, [system.model.n_states])
    y, own = step(system.model, own, u)
    window, history = slid(system.window, history, u, y)
    return y + network_at(system.network, window), np.concatenate([own, history])


def slid(window: Any, history: Any, u: Any, y: Any) -> Step:
    """The window at this row, and the next history."""
    table = np.concatenate([history.ravel(), u, y]).reshape(window.lags + 1, -1)
    return table[window.cells], table[1:].ravel()


def network_at(network: Any, values: Any) -> Any:
    return layer(network.W2, np.tanh(layer(network.W1, values) + network.b1)) + network.b2
