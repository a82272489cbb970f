"""A controller's margins on each plausible plant."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..data.arrays import Complexes, Floats
from ..systems.linear import Linear
from .controller import loop_of
from .plausible import Plants
from .ranges import Range, range_of

if TYPE_CHECKING:
    import pandas as pd

BALANCING_SWEEPS = 4


@dataclass(frozen=True, eq=False, repr=False)
class Margins:
    """How far a loop is from instability. ``print`` it, or read each `Range`.

    The loop is broken at the plant's inputs. With several, the gain and phase margins are those of the
    weakest loop while the others stay closed, and the disk margin is for all of them at once.

    Attributes
    ----------
    stable : float
        The probability that the loop is stable.
    gain : Range
        The factor by which the gain may rise. It is 1 at most where the loop is unstable.
    least_gain : Range
        The factor to which it may fall. That is 0 unless the loop needs its gain, as an unstable plant does.
    phase : Range
        In degrees; 0 where the loop is unstable.
    disk : Range
        The balanced disk margin, as from `control.disk_margins`; 0 where the loop is unstable.
    samples : pandas.DataFrame
        The same for each plausible plant.
    """

    stable: float
    gain: Range
    least_gain: Range
    phase: Range
    disk: Range
    samples: "pd.DataFrame"
    coverage: float

    def __repr__(self) -> str:
        lines = [
            f"Stable on {round(self.stable * len(self.samples))} of {len(self.samples)} plausible plants. "
            f"Medians, with {100 * self.coverage:g}% ranges:",
            f"gain margin    {self.gain}",
            f"least gain     {self.least_gain}" if self.least_gain.center > 1e-3 else "",
            f"phase margin   {self.phase} degrees",
            f"disk margin    {self.disk}",
        ]
        return "\n  ".join(filter(None, lines))


def margins_of(plants: Plants, controller: Linear, omega: Floats, coverage: float) -> Margins:
    import pandas as pd

    stable = np.array(
        [loop_of(plants.state_space(b), controller).radius < 1 - 1e-10 for b in range(len(plants))]
    )
    loops = controller.frequency_response(omega) @ plants.frequency_responses(omega)
    identity = np.eye(loops.shape[-1])
    sensitivities = np.linalg.inv(identity + loops)
    alone = loops[..., 0] if len(identity) == 1 else 1 / np.diagonal(sensitivities, axis1=2, axis2=3) - 1
    found = np.array(
        [[_classical(loop, omega, s) for loop in own.T] for own, s in zip(alone, stable, strict=True)]
    )
    columns = {
        "gain": found[..., 0].min(axis=1),
        "least_gain": found[..., 1].max(axis=1),
        "phase": found[..., 2].min(axis=1),
        "disk": stable / _structured_size(sensitivities - identity / 2).max(axis=1),
    }
    ranges = {name: range_of(values, coverage) for name, values in columns.items()}
    return Margins(
        float(stable.mean()), **ranges, samples=pd.DataFrame({"stable": stable, **columns}), coverage=coverage
    )


def _classical(loop: Complexes, omega: Floats, stable: bool) -> tuple[float, float, float]:
    """The gain margins up and down, and the phase margin."""
    import control

    gains, phases = control.stability_margins(
        (np.abs(loop), np.angle(loop, deg=True), omega), returnall=True
    )[:2]
    # A sampled loop also meets the real axis at both ends of its range, where no sign changes.
    ends = loop[[0, -1]]
    gains = np.r_[gains, 1 / np.abs(ends[ends.real < -10 * np.abs(ends.imag)])]
    if not stable:
        return gains.min(initial=1.0), 0.0, 0.0
    return (
        gains[gains > 1].min(initial=np.inf),
        gains[gains <= 1].max(initial=0.0),
        np.abs(phases).min(initial=np.inf),
    )


def _structured_size(matrices: Complexes) -> Floats:
    """An upper bound on μ for a complex gain in each loop: the norm after Osborne's balancing.

    `control.disk_margins` needs slycot for that, and takes one frequency at a time.
    """
    count = matrices.shape[-1]
    if count == 1:
        return np.abs(matrices[..., 0, 0])
    matrices, off_diagonal = matrices.copy(), 1 - np.eye(count)
    for k in list(range(count)) * BALANCING_SWEEPS:
        row, column = (
            np.linalg.norm(line * off_diagonal[k], axis=-1) + 1e-30
            for line in (matrices[..., k, :], matrices[..., k])
        )
        scale = np.sqrt(column / row)[..., None]
        matrices[..., k, :] *= scale
        matrices[..., k] /= scale
    return np.asarray(np.linalg.norm(matrices, 2, axis=(-2, -1)))
