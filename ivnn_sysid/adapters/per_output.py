"""A list of models, one for each output, from any libraries."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..data.arrays import Floats
from ..data.experiments import Experiments
from ..systems.protocol import Step, System, Trainable, steps_of
from ..systems.recursion import Mixture
from .source import Context, Source


def accepts(model: Any) -> bool:
    return isinstance(model, list | tuple)


def adapt(models: Sequence[Any], context: Context, adapt_one: Callable[[Any, Context], Source]) -> Source:
    data, n_outputs = context.data, context.channels.n_outputs
    if len(models) != n_outputs:
        raise ValueError(
            f"A list needs one model for each output, but it has {len(models)} and y has {n_outputs} "
            "column(s)."
        )
    sources = []
    for column, model in enumerate(models):
        try:
            sources.append(adapt_one(model, _context_of(context, column)))
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"Model {column} of the list: {error}") from error
    refits = any(source.trainable is not None for source in sources)
    trainable = EachOutput(tuple(source.trainable or source.center(data, 0) for source in sources))
    fitted = None
    if any(source.fitted is not None for source in sources):  # those that came fitted must be kept
        fitted = join([source.center(data.output(column), 0) for column, source in enumerate(sources)])
    return Source(
        fitted,
        trainable if refits else None,
        lambda joined: [source.expose(part) for source, part in zip(sources, _split(joined), strict=True)],
        max((source.warmup for source in sources if source.warmup), default=None),
    )


def _context_of(context: Context, column: int) -> Context:
    whole, point = context.channels, context.operating_point
    names = whole.output_names and whole.output_names[column : column + 1]
    if point is not None:
        u0, y0 = context.origin()
        point = u0, y0[[column]]
    channels = replace(whole, n_outputs=1, flat=True, output_names=names)
    return replace(context, channels=channels, data=context.data.output(column), operating_point=point)


@dataclass(frozen=True)
class EachOutput:
    """A `Trainable` that fits part i to output i. A part with nothing to fit is a simulator, and stays."""

    parts: tuple[Trainable | System, ...]

    def memory_needed(self, n_inputs: int, n_outputs: int) -> int:
        return max(p.memory_needed(n_inputs, 1) if isinstance(p, Trainable) else p.memory for p in self.parts)

    def identify(self, data: Experiments, seed: int) -> System:
        return join(
            [
                part.identify(data.output(column), seed) if isinstance(part, Trainable) else part
                for column, part in enumerate(self.parts)
            ]
        )


@dataclass(frozen=True)
class PerOutput:
    """A `System` in which part i gives output i, and sees no other output."""

    parts: tuple[System, ...]

    @property
    def n_states(self) -> int:
        return sum(part.n_states for part in self.parts)

    @property
    def memory(self) -> int:
        return max(part.memory for part in self.parts)

    @property
    def copies_start(self) -> bool:
        return any(part.copies_start for part in self.parts)

    def start(self, U: Floats, Y: Floats) -> tuple[Floats, Floats]:
        return _stacked([part.start(U, Y[..., [column]]) for column, part in enumerate(self.parts)])

    def run(self, states: Floats, U: Floats) -> tuple[Floats, Floats]:
        own = np.split(states, np.cumsum([part.n_states for part in self.parts])[:-1], axis=1)
        return _stacked([part.run(state, U) for part, state in zip(self.parts, own, strict=True)])

    def step(self, x: Any, u: Any) -> Step:
        outputs, after = steps_of(self.parts, x, u)
        return np.concatenate(outputs), after

    def describe(self) -> str:
        return "; ".join(f"output {column}: {part.describe()}" for column, part in enumerate(self.parts))


def _stacked(results: list[tuple[Floats, Floats]]) -> tuple[Floats, Floats]:
    outputs, states = zip(*results, strict=True)
    return np.concatenate(outputs, axis=-1), np.concatenate(states, axis=-1)


def join(parts: list[System]) -> System:
    """One simulator from one for each output; compiled parts stay in one compiled call."""
    mixtures = [part for part in parts if isinstance(part, Mixture)]
    return Mixture.side_by_side(mixtures, 1) if len(mixtures) == len(parts) else PerOutput(tuple(parts))


def _split(joined: System) -> Sequence[System]:
    if isinstance(joined, PerOutput):
        return joined.parts
    assert isinstance(joined, Mixture)
    parts = []
    for column in range(joined.n_outputs):
        own = [k for k, member in enumerate(joined.members) if member.outputs[0] == column]
        members = tuple(joined.members[k].for_outputs(np.array([0])) for k in own)
        parts.append(Mixture(members, tuple(joined.weights[k] for k in own), 1))
    return parts
