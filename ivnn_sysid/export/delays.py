"""Long dead times with few states."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.signal import lfilter
from scipy.special import comb

from ..data.arrays import Floats, Ints
from ..data.experiments import Experiments
from ..numerics.symbols import symbols
from ..systems.protocol import Dynamics, Step
from ..systems.recursion import Mixture, Recursion

DELAY_STATES = 30
SECTION_ORDER = 5


@dataclass(frozen=True)
class Delayed:
    """A mixture behind chains of all-pass filters, which stand in for long dead times with few states.

    Chain i delays input `sources[i]`, and comes after the inputs themselves in what the mixture sees.
    """

    mixture: Mixture
    sources: Ints
    delays: Floats
    offset: Floats

    @property
    def n_states(self) -> int:
        return self.mixture.n_states + DELAY_STATES * len(self.sources)

    @cached_property
    def denominators(self) -> list[Floats]:
        """Of each chain's sections, which are all alike."""
        return [_thiran(delay * SECTION_ORDER / DELAY_STATES) for delay in self.delays]

    def run(self, states: Floats, U: Floats) -> tuple[Floats, Floats]:
        own, chains = np.split(states.copy(), [self.mixture.n_states], axis=1)
        delayed = U[..., self.sources] - self.offset
        for chain, denominator in enumerate(self.denominators):
            numerator = denominator[::-1]
            for first in range(chain * DELAY_STATES, (chain + 1) * DELAY_STATES, SECTION_ORDER):
                at = slice(first, first + SECTION_ORDER)
                signal = delayed[..., chain]
                delayed[..., chain], chains[:, at] = lfilter(numerator, denominator, signal, zi=chains[:, at])
        outputs, own = self.mixture.run(own, np.concatenate([U, delayed + self.offset], axis=2))
        return outputs, np.hstack([own, chains])

    def step(self, x: Any, u: Any) -> Step:
        own, chains = np.split(x, [self.mixture.n_states])
        delayed = u[self.sources] - self.offset
        after = []
        for chain, sections in enumerate(chains.reshape(len(self.sources), -1, SECTION_ORDER)):
            denominator = self.denominators[chain]
            numerator = denominator[::-1]
            for held in sections:  # the transposed direct form, as in scipy.signal.lfilter
                given = delayed[chain]
                delayed[chain] = numerator[0] * given + held[0]
                shifted = symbols([*held[1:], 0.0])
                after.append(given * numerator[1:] - delayed[chain] * denominator[1:] + shifted)
        y, own = self.mixture.step(own, np.concatenate([u, delayed + self.offset]))
        return y, np.concatenate([own, *after])


def _thiran(delay: float) -> Floats:
    """The denominator of Thiran's all-pass filter of order N, whose delay D is flattest at low frequencies.

    a[k] = (−1)^k C(N, k) Π over n from 0 to N of (D − N + n) / (D − N + k + n)
    """
    n = np.arange(SECTION_ORDER + 1)
    excess = delay - SECTION_ORDER + n
    return (-1.0) ** n * comb(SECTION_ORDER, n) * np.prod(excess / (excess + n[:, None]), axis=1)


def with_short_delays(parts: list[Recursion], data: Experiments) -> Dynamics:
    """The sum of the `parts`, with each dead time of over `DELAY_STATES` samples as a chain of filters."""
    parts = parts.copy()
    sources, delays = [], []
    for index, part in enumerate(parts):
        shape = part.structure
        source = part.source.copy()
        cuts = np.zeros(len(source), dtype=int)
        for channel in range(shape.n_inputs):
            delay = shape.lags[shape.channels == channel].min() - 1
            if delay > DELAY_STATES:
                sources.append(source[channel])
                delays.append(delay)
                source[channel] = data.U.shape[1] + len(sources) - 1
                cuts[channel] = delay
        lagged = tuple((channel, int(lag - cuts[channel])) for channel, lag in shape.lagged)
        parts[index] = replace(part, structure=replace(shape, lagged=lagged), source=source)
    mixture = Mixture(tuple(parts), (1.0,) * len(parts), data.Y.shape[1])
    if not sources:
        return mixture
    return Delayed(mixture, np.array(sources), np.array(delays), offset=data.U.mean(axis=0)[sources])
