"""The result of every interval prediction."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import metrics
from .data import Record
from .data.arrays import Flags, Floats, as_floats, names_of
from .data.channels import same_rate

if TYPE_CHECKING:
    from collections.abc import Sequence

    import pandas as pd
    from matplotlib.axes import Axes

__all__ = ["Band"]


# A live loop makes one band a sample, so the constructor neither checks nor copies.
@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Band:
    """A prediction with a lower and an upper edge.

    Wherever a method takes measurements ``y``, they may be an array, a list, a Series, a DataFrame or a
    `Record`, with one row for each row of the band. Names and the sample time are checked where both sides
    have them. ``np.asarray(band)`` has shape (n, 2, outputs), with the lower edge first.

    Attributes
    ----------
    center, lower, upper : ndarray of shape (n,) or (n, outputs)
        The point prediction and the edges.
    extrapolated : bool ndarray of shape (n,)
        Rows that lie outside the training data, in level or in lead time.
    warmup : bool ndarray of shape (n,)
        Rows that repeat given outputs. They are not predictions, and are not scored.
    nominal_coverage : float
        The share of measurements that the band is meant to hold.
    output_names : sequence of str or None
    dt : float or None
        The sample time.

    Examples
    --------
    >>> center, no = np.array([1.0, 2.0, 3.0, 4.0]), np.zeros(4, dtype=bool)
    >>> band = Band(center, center - 0.5, center + 0.5, extrapolated=no, warmup=no, nominal_coverage=0.95)
    >>> band
    Band(95%, 4 rows, outputs: y)
    >>> band.coverage([1.2, 2.0, 3.9, 4.1])
    0.75
    """

    center: Floats
    lower: Floats
    upper: Floats
    extrapolated: Flags
    warmup: Flags
    nominal_coverage: float
    output_names: Sequence[str] | None = None
    dt: float | None = None

    @property
    def width(self) -> Floats:
        """``upper - lower``, shaped like `center`."""
        return self.upper - self.lower

    def contains(self, y: ArrayLike | Record) -> Flags:
        """Whether each measurement lies in the band, shaped like `center`. A NaN does not."""
        measured = self._aligned(y)
        return (self.lower <= measured) & (measured <= self.upper)

    def coverage(self, y: ArrayLike | Record, *, per_output: bool = False) -> float | Floats:
        """Share of the measurements that lie in the band, skipping warm-up rows and NaN.

        Several outputs are averaged, unless ``per_output`` is set.
        """
        return metrics.coverage(self._scored(y), self.lower, self.upper, per_output=per_output)

    def score(self, y: ArrayLike | Record, *, per_output: bool = False) -> float | Floats:
        """`metrics.interval_score` at the nominal coverage, skipping warm-up rows and NaN. Lower is better.

        Several outputs are averaged, unless ``per_output`` is set.
        """
        return metrics.interval_score(
            self._scored(y), self.lower, self.upper, self.nominal_coverage, per_output=per_output
        )

    def plot(
        self, y: ArrayLike | Record | None = None, ax: Axes | Sequence[Axes] | None = None
    ) -> Axes | list[Axes]:
        """Draw the band, with the measurements ``y`` and their misses if given.

        ``ax`` holds one matplotlib axes for each output; without it a new figure is made. Returns the axes:
        a list if there are several outputs.
        """
        from .plotting import plot_band

        axes = plot_band(self, self._labels(), None if y is None else self._aligned(y), ax)
        return axes[0] if len(axes) == 1 else axes

    def to_frame(self) -> pd.DataFrame:
        """A table of ``<name>``, ``<name>_lower`` and ``<name>_upper`` for each output, then the two flags.

        The flags are ``extrapolated`` and ``warmup``. Rows are numbered from 0.
        """
        import pandas as pd

        parts = {"": self.center, "_lower": self.lower, "_upper": self.upper}
        columns = [
            (name + suffix, self._as_columns(values)[:, output])
            for output, name in enumerate(self._labels())
            for suffix, values in parts.items()
        ]
        table = dict([*columns, ("extrapolated", self.extrapolated), ("warmup", self.warmup)])
        if len(table) < len(columns) + 2:
            raise ValueError(
                f"The output names {self._labels()} give two columns one name. Rename an output."
            )
        return pd.DataFrame(table)

    def __len__(self) -> int:
        return len(self.center)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Floats:
        if copy is False:
            raise ValueError("A Band cannot become an array without a copy. Use its lower and upper.")
        edges = np.stack([self._as_columns(self.lower), self._as_columns(self.upper)], axis=1)
        return np.asarray(edges, dtype=dtype)

    def __repr__(self) -> str:
        parts = [f"{100 * self.nominal_coverage:g}%", f"{len(self)} row{'' if len(self) == 1 else 's'}"]
        for flags, label in ((self.warmup, "warm-up"), (self.extrapolated, "extrapolated")):
            if count := np.count_nonzero(flags):
                parts.append(f"{count} {label}")
        return f"Band({', '.join(parts)}, outputs: {', '.join(self._labels())})"

    @property
    def _n_outputs(self) -> int:
        return 1 if self.center.ndim == 1 else self.center.shape[1]

    def _as_columns(self, values: Floats) -> Floats:
        return values.reshape(len(self), self._n_outputs)

    def _labels(self) -> list[str]:
        if self.output_names is not None:
            return [str(name) for name in self.output_names]
        return ["y"] if self._n_outputs == 1 else [f"y{output}" for output in range(self._n_outputs)]

    def _scored(self, y: ArrayLike | Record) -> Floats:
        """Blank the warm-up rows rather than drop them, so that an error names the caller's own row."""
        if np.all(self.warmup):
            raise ValueError("Every row of this band is warm-up, so there is no prediction to score.")
        return np.where(self.warmup[:, None], np.nan, self._as_columns(self._aligned(y)))

    def _aligned(self, y: ArrayLike | Record) -> Floats:
        """Check measurements against the band, and give them exactly the shape of `center`."""
        if isinstance(y, Record):
            if y.dt is not None and self.dt is not None and not same_rate(y.dt, self.dt):
                raise ValueError(f"y has the sample time {y.dt:g}, but the band has {self.dt:g}.")
            names, y = y.output_names, y.y
        else:
            names = names_of(y)
        if names is not None and self.output_names is not None and list(names) != self._labels():
            raise ValueError(
                f"y has the columns {list(names)}, but the band is for {self._labels()}. "
                "Select those, in that order, or pass a plain array."
            )

        values = as_floats(y if np.ndim(y) else [y], "y")
        if values.size == 0 < len(self):
            raise ValueError("y holds no measurements.")
        if len(self) == 1 and values.shape == (self._n_outputs,):  # one sample of a live loop
            return values.reshape(self.center.shape)
        if len(values) != len(self):
            raise ValueError(
                f"y has {len(values)} rows, but the band has {len(self)}. "
                "Give one measurement for each row, the warm-up included."
            )
        if (values.shape[1:] or (1,)) != (self._n_outputs,):
            raise ValueError(f"y has shape {values.shape}, but the band has shape {self.center.shape}.")
        return values.reshape(self.center.shape)
