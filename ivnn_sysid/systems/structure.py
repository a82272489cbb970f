"""Which lags, products and hidden units a compiled recursion has."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..data.arrays import Floats, Ints, check_count
from ..numerics.symbols import symbols

Lagged = tuple[int, int]  # (channel, lag); inputs come first, then the state channels
MAX_LAG = 2000


@dataclass(frozen=True)
class Structure:
    """The form of the recursion in `kernels`.

    `products` index into `lagged`. The hidden units see the first `seen` entries of `lagged`.
    """

    n_inputs: int
    n_outputs: int
    lagged: tuple[Lagged, ...]
    products: tuple[tuple[int, ...], ...] = ()
    hidden: int = 0
    seen: int = 0
    latent: int = 0  # state channels that are not measured

    def __post_init__(self) -> None:
        check_lagged(self.lagged, self.n_inputs, self.n_channels)
        if not all(0 <= index < len(self.lagged) for product in self.products for index in product):
            raise ValueError(f"A model's factor is out of range: it has {len(self.lagged)} lagged values.")
        if not 0 <= self.seen <= len(self.lagged):
            raise ValueError(f"Hidden units cannot see {self.seen} of {len(self.lagged)} lagged values.")

    @property
    def n_channels(self) -> int:
        """The state channels: the outputs, and then the hidden states."""
        return self.n_outputs + self.latent

    @property
    def n_features(self) -> int:
        return 1 + len(self.lagged) + len(self.products) + self.hidden

    @property
    def n_weights(self) -> int:
        return self.n_channels * self.n_features + self.hidden * (self.seen + 1)

    @cached_property
    def channels(self) -> Ints:
        return np.array([channel for channel, _ in self.lagged], dtype=np.int64)

    @cached_property
    def lags(self) -> Ints:
        return np.array([lag for _, lag in self.lagged], dtype=np.int64)

    @cached_property
    def depths(self) -> Ints:
        """The longest lag of each channel."""
        depths = np.zeros(self.n_inputs + self.n_channels, dtype=np.int64)
        np.maximum.at(depths, self.channels, self.lags)
        return depths

    @cached_property
    def state_cells(self) -> tuple[Ints, Ints]:
        """Where each state is in a table of signals: its row, counted from the end, and its channel."""
        channels = np.repeat(np.arange(len(self.depths)), self.depths)
        firsts = np.repeat(np.cumsum(self.depths) - self.depths, self.depths)
        return firsts - np.arange(len(channels)) - 1, channels

    def states_after(self, signals: Floats) -> Floats:
        """The states that follow `signals` (runs, time, channels): each channel's past, newest first."""
        return np.ascontiguousarray(signals[(slice(None), *self.state_cells)])

    def regressors(self, x: Any, inputs: Any) -> Any:
        """The `lagged` values for one state `x` and the present `inputs`, on symbols."""
        firsts = np.cumsum(self.depths) - self.depths
        return symbols(
            [x[firsts[channel] + lag - 1] if lag else inputs[channel] for channel, lag in self.lagged]
        )

    def shifted(self, x: Any, now: Any) -> Any:
        """The state after `x`, for the present value of every channel, on symbols."""
        cells = enumerate(zip(*self.state_cells, strict=True))
        return symbols([now[channel] if row == -1 else x[at - 1] for at, (row, channel) in cells])

    def signals_from(self, states: Floats, U: Floats) -> Floats:
        """`depth` rows that hold `states`, then the inputs `U` beside NaN for what is to be computed."""
        signals = np.full((len(U), self.depth + U.shape[1], len(self.depths)), np.nan)
        signals[:, self.depth + self.state_cells[0], self.state_cells[1]] = states
        signals[:, self.depth :, : self.n_inputs] = U
        return signals

    @cached_property
    def depth(self) -> int:
        """The longest lag."""
        return int(self.depths.max())

    @cached_property
    def order(self) -> int:
        """The longest lag that is fed back."""
        return int(self.depths[self.n_inputs :].max())

    @property
    def is_linear(self) -> bool:
        return not self.hidden and not self.products

    @cached_property
    def layout(self) -> Ints:
        """The structure as one array, in the order that `kernels.HEADER` describes."""
        degree = max(map(len, self.products), default=0)
        header = [self.n_inputs, self.n_channels, len(self.lagged), len(self.products), degree, self.hidden]
        header += [self.seen, self.depth, self.n_outputs, self.order]
        factors: list[int] = []
        for product in self.products:
            factors += [*product, *[-1] * (degree - len(product))]
        return np.array([*header, *self.channels, *self.lags, *factors], dtype=np.int64)

    def split(self, theta: Floats) -> tuple[Floats, Floats]:
        """Views of the output layer (channels, features) and the hidden layer (hidden, seen + 1)."""
        cut = self.n_channels * self.n_features
        return theta[:cut].reshape(self.n_channels, -1), theta[cut:].reshape(self.hidden, self.seen + 1)

    def describe(self) -> str:
        if self.hidden:
            kind = f"network of {self.hidden} tanh units"
        elif self.products:
            kind = f"polynomial of degree {max(map(len, self.products))}"
        else:
            kind = "linear model"
        if not self.depth:
            return f"static {kind}"
        from_inputs = self.channels < self.n_inputs
        parts = [kind, _describe_lags("input", self.lags[from_inputs])]
        if self.latent:
            parts.append(f"state space of order {self.latent}")
        else:
            parts.append(_describe_lags("output", self.lags[~from_inputs]))
        return ", ".join(filter(None, parts))


def check_lagged(lagged: Iterable[Lagged], n_inputs: int, n_fed_back: int) -> None:
    """Compiled code checks no bounds, and would read any other cell before it is written."""
    for channel, lag in lagged:
        least_lag = 0 if channel < n_inputs else 1
        if not 0 <= channel < n_inputs + n_fed_back or lag < least_lag:
            raise ValueError(
                f"A model's channel or lag is out of range: it reads channel {channel} at lag {lag}. Its "
                f"{n_inputs} input(s) can be read from lag 0, and its {n_fed_back} output(s) from lag 1."
            )


def _describe_lags(signal: str, lags: Ints) -> str:
    if not len(lags):
        return ""
    if lags.min() == lags.max():
        return f"{signal} lag {lags[0]}"
    return f"{signal} lags {lags.min()} to {lags.max()}"


def window(lags_by_channel: Iterable[Iterable[int]]) -> tuple[Lagged, ...]:
    """The (channel, lag) pairs, from each channel's lags in turn."""
    return tuple((channel, int(lag)) for channel, lags in enumerate(lags_by_channel) for lag in lags)


def lags_by_channel(given: Any, n_channels: int, name: str, first: int) -> list[Sequence[int]]:
    """Read a user's lags: n means `first` to n; a list gives them; a list of lists, one for each channel."""
    if not np.iterable(given):
        longest = check_count(given, name, 0)
        lags: list[Sequence[int]] = [range(first, longest + 1)] * n_channels
    else:
        lists = list(given) if any(np.iterable(entry) for entry in given) else [given] * n_channels
        if len(lists) != n_channels or not all(np.iterable(entry) for entry in lists):
            raise ValueError(f"A nested {name} needs one list of lags for each of the {n_channels} columns.")
        lags = [sorted({check_count(lag, f"Each lag in {name}", first) for lag in entry}) for entry in lists]
    if any(entry and entry[-1] > MAX_LAG for entry in lags):
        raise ValueError(f"{name} is past the limit of {MAX_LAG} samples. Use a longer sample time.")
    return lags
