"""The online stage in a live loop, in bounded memory."""

import numpy as np

from ..data.arrays import Floats
from .band_model import BandModel, Setting, Update
from .steering import Edges

ADAPT_EVERY = 10  # measurements


class Adapter:
    """Steers a stream's band as measurements arrive. `given` is the length of the stream's warm-up.

    Measurements keep one-step errors small even in a changed plant. So the band for looking ahead has a
    steering of its own, which learns from free runs through the same samples.
    """

    def __init__(self, model: BandModel, coverage: float, given: int) -> None:
        self.model = model
        self.setting = Setting(warmup=given or model.forecaster.warmup, horizon=None, coverage=coverage)
        self.one_step = model.steering(Setting(warmup=0, horizon=1, coverage=coverage))
        self.free_run = model.steering(self.setting)
        self.run_length = int(np.clip(5 * model.forecaster.time, 50, 500))
        self.pending: list[tuple[Edges, Floats]] = []
        self.samples: list[tuple[Floats, Floats]] = []

    def step(self, edges: Edges, U: Floats, Y: Floats) -> Edges:
        """Steer one row, and then learn from it."""
        steering = self.one_step if edges.lead.min() == 1 else self.free_run
        steered = steering.apply(edges)
        self._learn_one_step(edges, Y)
        self._learn_free_run(U, Y)
        return steered

    def _learn_one_step(self, edges: Edges, Y: Floats) -> None:
        if not np.isnan(Y).all():
            self.pending.append((edges, Y))
        batch = 1 if self.one_step.coverage == 1 else ADAPT_EVERY
        if len(self.pending) >= batch:
            bands, measured = zip(*self.pending, strict=True)
            self.one_step = self.one_step.after(Edges.joined(list(bands)), np.vstack(measured))
            self.pending = []

    def _learn_free_run(self, U: Floats, Y: Floats) -> None:
        """Every `run_length` samples make one update, which begins at its first measurement."""
        self.samples.append((U, Y))
        if len(self.samples) < self.run_length:
            return
        U, Y = map(np.vstack, zip(*self.samples, strict=True))
        self.samples = []
        first = int(np.argmin(np.isnan(Y).all(axis=1)))
        counts = np.count_nonzero(~np.isnan(Y), axis=0)
        # With no steady state, a run needs a measurement of every output.
        measurements = counts.max() if self.model.forecaster.stability.settles else counts.min()
        if measurements > 1:
            edges, measured = self.model.judge_update(Update(U[first:], Y[first:]), self.setting)
            self.free_run = self.free_run.after(edges, measured)
