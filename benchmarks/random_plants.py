"""Simulated plants with a known truth: curve, dead time, linear dynamics, curve, and a disturbance."""

from dataclasses import dataclass

import numpy as np
from scipy import signal

CURVES = (
    lambda v: v,
    lambda v: np.arctan(1.5 * v),
    lambda v: v + 0.25 * v * np.abs(v),
    lambda v: v - 0.3 * np.tanh(3 * v),
)
RUN_IN = 500


@dataclass(frozen=True)
class Plant:
    """Time counts in samples, and the linear part b/a has a steady gain of 1."""

    b: np.ndarray
    a: np.ndarray
    curves: tuple[int, int]
    white: float
    coloured: float
    time_scale: float
    log: str

    @classmethod
    def draw(cls, rng: np.random.Generator, linear: bool) -> "Plant":
        time, kind = 5 * 6 ** rng.random(), rng.integers(4)
        numerator, denominator = np.ones(1), np.array([time, 1])
        if kind == 0:
            denominator = np.array([time**2 / 4, rng.uniform(0.08, 0.4) * time, 1])
        if kind == 1:
            numerator = np.array([-rng.uniform(0.1, 0.6) * time, 1])
        for _ in range(rng.integers(kind == 1, 3)):
            denominator = np.convolve(denominator, [rng.uniform(0.05, 0.5) * time, 1])
        b, a, _ = signal.cont2discrete((numerator, denominator), 1.0)
        b = np.pad(b[0], (int(time * max(rng.uniform(-0.7, 0.8), 0)), 0))
        curves = (0, 0) if linear else tuple(rng.integers(len(CURVES), size=2))
        white, coloured = 0.004 * 12 ** rng.random(2)
        log = ("steps", "steps", "noise", "closed loop")[rng.integers(3 + (kind > 0))]
        return cls(b, a, curves, white, coloured * rng.integers(2), time, log)

    @property
    def linear(self) -> bool:
        return self.curves == (0, 0)

    def frequency_response(self, omega: np.ndarray) -> np.ndarray:
        return signal.freqz(self.b, self.a, omega)[1]

    def ultimate_gain(self) -> float:
        response = self.frequency_response(np.linspace(0, np.pi, 50_000))
        on_axis = np.append(response.imag[:-1] * response.imag[1:] < 0, True)
        return float(-1 / response.real[on_axis].min())

    def gentle_pi(self) -> tuple[float, float]:
        kp = min(self.ultimate_gain() / 4, 2)
        return kp, kp / self.time_scale / 4

    def disturbance(self, rows: int, rng: np.random.Generator) -> np.ndarray:
        pole, (quick, slow) = 1 - 0.5 / self.time_scale, rng.normal(size=(2, RUN_IN + rows))
        return (
            self.white * quick + self.coloured * signal.lfilter([np.sqrt(1 - pole**2)], [1, -pole], slow)
        )[RUN_IN:]

    def respond(self, u: np.ndarray) -> np.ndarray:
        return CURVES[self.curves[1]](signal.lfilter(self.b, self.a, CURVES[self.curves[0]](u)))

    def regulate(self, r: np.ndarray, disturbances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Inputs and outputs (runs, time) under the gentle PI."""
        (kp, ki), (before, after) = self.gentle_pi(), (CURVES[k] for k in self.curves)
        u, y = np.zeros_like(disturbances), disturbances.copy()
        states, integral = np.zeros((len(y), max(len(self.a), len(self.b)) - 1)), 0.0
        for t in range(len(r)):
            y[:, t] += after(states[:, 0])
            integral = integral + ki * (r[t] - y[:, t])
            u[:, t] = integral + kp * (r[t] - y[:, t])
            states = signal.lfilter(self.b, self.a, before(u[:, [t]]), zi=states)[1]
        return u, y

    def inputs(self, rows: int, rng: np.random.Generator) -> np.ndarray:
        if self.log == "noise":
            pole = 1 - 2.5 / self.time_scale
            return 0.45 * signal.lfilter([np.sqrt(1 - pole**2)], [1, -pole], rng.normal(size=rows))
        return rng.uniform(-1, 1, rows).repeat(
            np.ceil(self.time_scale * rng.uniform(0.3, 3, rows)).astype(int)
        )[:rows]

    def training_log(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        rows = RUN_IN + int(np.clip(self.time_scale * rng.uniform(30, 100), 300, 2000))
        u, noise = self.inputs(rows, rng), self.disturbance(rows, rng)
        if self.log == "closed loop":
            (u,), (y,) = self.regulate(0.7 * u, noise[None])
        else:
            y = self.respond(u) + noise
        return u[RUN_IN:], y[RUN_IN:]
