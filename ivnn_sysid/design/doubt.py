"""What a test would teach: the doubt about a plant's response that it leaves where a loop is sensitive."""

from dataclasses import dataclass, replace

import numpy as np

from ..data.arrays import Complexes, Floats, Ints
from ..systems.linear import Linear
from ..uncertainty.band_model import BandModel
from .sensitivity import sensitivity
from .tuning.pid import PID
from .tuning.search import Population

CELLS = 80  # bands of frequency in which a test's power is counted


@dataclass(frozen=True)
class Doubt:
    """How the plausible plants' responses differ from the typical one's, in bands of frequency.

    A test with the transform U gives the whitened responses z = ΔG U / √(rows Φ), for the noise's spectrum Φ.
    With Z those of all n plants, the ensemble Kalman filter's update (Bishop's transform) leaves them

        (I + Z Z' / n)^(−1/2) ΔG

    `importance` is the square of what each band's ΔG does to the loop's sensitivity.
    """

    population: Population
    cells: Ints  # of the population's frequencies
    differences: Complexes  # (plants, cells, outputs, inputs)
    noise: Floats  # (cells, outputs)
    importance: Floats  # (cells, outputs, inputs)
    passed: Floats  # (cells, inputs): the share of the moves' power that reaches the plant

    @classmethod
    def of(
        cls, population: Population, model: BandModel, outputs: Ints, pid: PID, running: Linear | None
    ) -> "Doubt":
        """For the design of `pid`. The controller that is `running` during the test passes (I + C G)⁻¹."""
        wanted = np.geomspace(population.omega[60], np.pi, CELLS)
        cells = np.unique(np.minimum(np.searchsorted(population.omega, wanted), len(population.omega) - 1))
        omega, typical = population.omega[cells], population.only_typical.responses[0, cells]
        noise = np.column_stack([model.forecaster.processes[o].model.spectrum(omega) for o in outputs])
        controller = pid.frequency_response(omega)
        S = _own_sensitivities(typical * controller[:, None])
        # ΔS = −S ΔG C S
        by_output, by_input = S / population.scales, np.abs(controller) * S * population.scales
        importance = (by_output[:, :, None] * by_input[:, None]) ** 2
        passed = np.ones(S.shape)
        if running is not None:
            passed = _own_sensitivities(running.frequency_response(omega) @ typical) ** 2
        return cls(population, cells, population.responses[:, cells] - typical, noise, importance, passed)

    def left_by(self, moves: Floats) -> float:
        """The largest variance of the sensitivity that the test would leave."""
        return float(np.max(self._variances_after(moves) * self.importance))

    def plants_after(self, moves: Floats) -> Population:
        """Each one nearer to the typical plant, as far as the doubt at each frequency would shrink."""
        population = self.population
        before = np.mean(np.abs(self.differences) ** 2, axis=0)
        shares = np.sqrt(self._variances_after(moves) / (before + 1e-300))
        nearest = np.minimum(
            np.searchsorted(self.cells, np.arange(len(population.omega))), len(self.cells) - 1
        )
        typical = population.only_typical.responses
        # They are taken to be stable where the typical plant is, unless their peaks say otherwise.
        alike = population.typical[0][np.zeros(len(population.responses), dtype=np.int64)]
        return replace(
            population,
            groups=(alike,),
            responses=typical + shares[nearest] * (population.responses - typical),
        )

    def _variances_after(self, moves: Floats) -> Floats:
        omega = self.population.omega[self.cells]
        lines = 2 * np.pi * np.fft.rfftfreq(4 * len(moves))
        power = np.abs(np.fft.rfft(moves, 4 * len(moves), axis=0)) ** 2 / (2 * len(moves))
        cell = np.searchsorted(np.sqrt(omega[1:] * omega[:-1]), lines)
        energy = self.passed * np.column_stack([np.bincount(cell, own, len(omega)) for own in power.T])
        n = len(self.differences)
        Z = (self.differences * np.sqrt(energy[:, None] / self.noise[..., None])).reshape(n, -1)
        basis, singular, _ = np.linalg.svd(np.hstack([Z.real, Z.imag]) / np.sqrt(n), full_matrices=False)
        differences = self.differences.reshape(n, -1)
        learnt = (1 - 1 / np.sqrt(1 + singular**2))[:, None] * (basis.T @ differences)
        return np.mean(np.abs(differences - basis @ learnt) ** 2, axis=0).reshape(self.differences.shape[1:])


def _own_sensitivities(loop: Complexes) -> Floats:
    """The size of each diagonal entry of S, as (frequencies, loops)."""
    return np.asarray(np.abs(np.einsum("fii->fi", sensitivity(loop))))
