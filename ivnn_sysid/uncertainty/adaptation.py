"""The online stage in a live loop, in bounded memory."""

import numpy as np

from ..data.arrays import Floats
from .band_model import BandModel, Setting, Update
from .steering import Edges

ADAPT_EVERY = 10  # measurements


class Adapter:
    """Steers a stream's band. Measurements keep one-step errors small even in a changed plant, so the band
    for looking ahead learns from free runs through the same samples."""

    def __init__(self, model: BandModel, coverage: float, given: int) -> None:
        self.model = model
        self.setting = Setting(given or model.forecaster.warmup, None, coverage)
        self.one_step, self.free_run = model.steering(Setting(0, 1, coverage)), model.steering(self.setting)
        self.run_length = int(np.clip(5 * model.forecaster.time, 50, 500))
        self.pending: list[tuple[Edges, Floats]] = []
        self.samples: list[tuple[Floats, Floats]] = []

    def step(self, edges: Edges, U: Floats, Y: Floats) -> Edges:
        """Steer one row, and then learn from it."""
        steered = (self.one_step if edges.lead.min() == 1 else self.free_run).apply(edges)
        self.samples.append((U, Y))
        if not np.isnan(Y).all():
            self.pending.append((edges, Y))
        if len(self.pending) >= (1 if self.one_step.coverage == 1 else ADAPT_EVERY):
            bands, measured = zip(*self.pending, strict=True)
            self.one_step = self.one_step.after(Edges.joined(list(bands)), np.vstack(measured))
            self.pending = []
        if len(self.samples) == self.run_length:
            U, Y = map(np.vstack, zip(*self.samples, strict=True))
            self.samples = []
            first = int(np.argmin(np.isnan(Y).all(axis=1)))
            counts = np.count_nonzero(~np.isnan(Y), axis=0)
            # With no steady state, a run needs a measurement of every output.
            if (counts.max() if self.model.forecaster.stability.settles else counts.min()) > 1:
                self.free_run = self.free_run.after(
                    *self.model.judge_update(Update(U[first:], Y[first:]), self.setting)
                )
        return steered
