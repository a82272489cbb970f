"""Output-error fits of a linear state space in modal form, which stay cheap at high orders.

    z[t] = λ z[t-1] + B v[t],    y[t] = Re(C z[t-1]) + D v[t],    where v = [1, inputs].

A complex mode z stands for a conjugate pair of poles. The modes do not interact, so there are
order * (inputs + outputs) weights or so, where a full state matrix alone has order².
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.signal import lfilter

from ..data.arrays import Complexes, Flags, Floats
from ..numerics.least_squares import Linearised, levenberg_marquardt
from ..systems.kernels import NEGLIGIBLE
from .training import ROOM_LEFT, TOLERANCE

START_PENALTY = 1e-6  # on the first state, of which a short experiment shows only a part


class Experiment(NamedTuple):
    """`inputs` are v, and `outputs` are NaN where there is no measurement."""

    inputs: Floats
    outputs: Floats


@dataclass(frozen=True)
class Modes:
    """`poles` (modes), `B` (modes, 1 + inputs), `C` (outputs, modes), `D` (outputs, 1 + inputs).

    `starts` (experiments, modes) are the states before each experiment. The modes that are not `paired`
    are real, and stay so: the errors do not depend on their imaginary parts.
    """

    poles: Complexes
    B: Complexes
    C: Complexes
    D: Floats
    starts: Complexes
    paired: Flags

    @classmethod
    def of(cls, matrices: Floats, order: int, n_experiments: int) -> "Modes":
        """From the `matrices` that give [y; next x] from [v, x]."""
        D, C = np.hsplit(matrices[:-order], [-order])
        B, A = np.hsplit(matrices[-order:], [-order])
        poles, vectors = (part.astype(complex) for part in np.linalg.eig(A))
        kept = poles.imag >= 0  # one pole of each conjugate pair
        paired = poles.imag[kept] > 0
        B = np.linalg.pinv(vectors)[kept] @ B
        C = C @ vectors[:, kept] * np.where(paired, 2, 1)  # z + conj(z) = 2 Re z
        starts = np.zeros((n_experiments, len(paired)), complex)
        return cls(poles[kept], np.where(paired[:, None], B, B.real), C, D, starts, paired)

    def real_form(self) -> tuple[Floats, Floats]:
        """The matrices as in `of`, and the first states, with x = [Re z, Im z] for each mode in turn."""
        A = block_diag(*([[pole.real, -pole.imag], [pole.imag, pole.real]] for pole in self.poles))
        B = _parts(self.B.T).T
        C = _parts(self.C.conj())
        starts = _parts(self.starts)
        kept = np.column_stack([np.ones_like(self.paired), self.paired]).ravel()
        return np.block([[self.D, C[:, kept]], [B[kept], A[np.ix_(kept, kept)]]]), starts[:, kept]

    def states(self, number: int, inputs: Floats) -> Complexes:
        """z[t-1] in the experiment of that `number`, as (modes, time)."""
        return _respond(self.poles, self.B @ inputs.T, self.starts[number])

    def errors(self, states: Complexes, experiment: Experiment) -> Floats:
        return np.asarray(experiment.outputs - (self.C @ states).real.T - experiment.inputs @ self.D.T)

    def cost(self, experiments: list[Experiment]) -> float:
        total = START_PENALTY * np.sum(np.abs(self.starts) ** 2)
        for number, experiment in enumerate(experiments):
            errors = self.errors(self.states(number, experiment.inputs), experiment)
            total += np.sum(errors[~np.isnan(experiment.outputs)] ** 2)
        return float(total)

    def standardised(self, experiments: list[Experiment]) -> "Modes":
        """The same model, with states of mean square 1."""
        states = np.hstack([self.states(k, experiment.inputs) for k, experiment in enumerate(experiments)])
        sizes = np.sqrt(np.mean(np.abs(states) ** 2, axis=1) / np.where(self.paired, 2, 1)) + 1e-12
        return replace(self, B=self.B / sizes[:, None], C=self.C * sizes, starts=self.starts / sizes)


def _parts(values: Complexes) -> Floats:
    """Real and imaginary parts, side by side along the last axis."""
    return np.ascontiguousarray(values).view(np.float64)


def _respond(poles: Complexes, drives: Complexes | Floats, starts: Complexes) -> Complexes:
    """z[t-1] for z[t] = λ z[t-1] + drive[t]. `drives` is (modes, ..., time)."""
    return np.array([
        lfilter([0, 1], [1, -pole], drive, zi=np.full((*drive.shape[:-1], 1), start))[0]
        for pole, drive, start in zip(poles, drives, starts, strict=True)
    ])  # fmt: skip


def _powers(poles: Complexes, count: int) -> Complexes:
    """λ^t, as (time, modes): the response to the start."""
    exponents = np.log(poles + 1e-300) * np.arange(count)[:, None]
    return np.exp(exponents, out=np.zeros_like(exponents), where=exponents.real > np.log(NEGLIGIBLE))


def _gram(modes: Modes, number: int, experiment: Experiment) -> Floats:
    """[J e]'[J e] of one experiment.

    J is by each mode's [λ, B] (complex), then each output's C (complex) and D, then the start (complex).
    """
    inputs = experiment.inputs
    p, n = modes.C.shape
    states = modes.states(number, inputs)
    errors = modes.errors(states, experiment)
    # dz/dλ is z filtered once more, and dz/dB is v filtered.
    drives = np.concatenate([states[:, None], np.broadcast_to(inputs.T, (n, *inputs.T.shape))], axis=1)
    slopes = _respond(modes.poles, drives, np.zeros(n, complex)).transpose(2, 0, 1)
    powers = _powers(modes.poles, len(inputs))
    shared = 2 * slopes[0].size  # the columns of λ and B
    own = 2 * n + inputs.shape[1]  # those of one output's C and D
    size = shared + p * own + 2 * n + 1
    gram = np.zeros((size, size))
    for o, weights in enumerate(modes.C):
        # A change δ of a complex weight with slope g moves the output by Re(g δ) = Re g Re δ - Im g Im δ.
        by_modes = _parts((weights[:, None] * slopes).conj()).reshape(len(inputs), -1)
        by_start = _parts((weights * powers).conj())
        rows = np.hstack([by_modes, _parts(states.T.conj()), inputs, by_start, errors[:, [o]]])
        rows[np.isnan(experiment.outputs[:, o])] = 0
        columns = np.r_[:shared, shared + o * own + np.arange(own), shared + p * own : size]
        gram[np.ix_(columns, columns)] += rows.T @ rows
    return gram


def _normal_equations(modes: Modes, experiments: list[Experiment]) -> tuple[Floats, Floats, Floats]:
    """The Gauss-Newton Hessian and gradient of the weights, without the starts.

    Each experiment's start is eliminated by its Schur complement, so that many cost little. The third
    result, times [-change of the weights, 1], gives the starts' changes.
    """
    n = 2 * len(modes.poles)
    weights = slice(-n - 1)
    start = slice(-n - 1, -1)
    reduced = np.zeros(())
    eliminated = []
    for number, experiment in enumerate(experiments):
        gram = _gram(modes, number, experiment)
        gram[start, -1] -= START_PENALTY * _parts(modes.starts[number])
        others = np.delete(gram, start, axis=1)
        ridge = START_PENALTY + 1e-12 * np.diag(gram)[start]
        eliminated.append(np.linalg.solve(gram[start, start] + np.diag(ridge), others[start]))
        reduced = reduced + others[weights] - gram[weights, start] @ eliminated[-1]
    return reduced[:, :-1], reduced[:, -1], np.array(eliminated)


def _damped_solve(hessian: Floats, gradient: Floats, damping: float) -> Floats:
    """The Levenberg-Marquardt step. Some damping always stays, since the Hessian alone is singular.

    That is because scaling a mode's B up and its C down changes nothing.
    """
    diagonal = np.abs(np.diag(hessian))
    scaling = diagonal + 1e-6 * np.median(diagonal) + 1e-6
    return np.linalg.solve(hessian + np.diag((damping + 1e-10) * scaling), gradient)


def _stepped(modes: Modes, change: Floats, eliminated: Floats) -> Modes:
    """After a `change` of the weights, laid out as in `_gram`. `eliminated` is from `_normal_equations`."""
    p, n = modes.C.shape
    shared, own = np.split(change, [2 * (n + modes.B.size)])
    by_mode = shared.view(complex).reshape(n, -1)
    by_output = own.reshape(p, -1)
    start_changes = eliminated @ np.r_[-change, 1]
    poles = modes.poles + by_mode[:, 0]
    # A pole that reached the unit circle in one step would stay there.
    largest_radius = 1 - ROOM_LEFT * (1 - np.minimum(np.abs(modes.poles), 1))
    return Modes(
        poles=poles / np.maximum(np.abs(poles) / largest_radius, 1),
        B=modes.B + by_mode[:, 1:],
        C=modes.C + by_output[:, : 2 * n].copy().view(complex),
        D=modes.D + by_output[:, 2 * n :],
        starts=modes.starts + start_changes.view(complex),
        paired=modes.paired,
    )


def fit_gains(modes: Modes, experiments: list[Experiment]) -> Modes:
    """The B, D and starts with the least squared error of the free run, which is linear in them.

    This takes out the drift of a slow pole that belongs to the disturbances, and not to the plant.
    """
    hessian, gradient, eliminated = _normal_equations(modes, experiments)
    p, n = modes.C.shape
    is_B = np.tile(np.arange(2 + 2 * modes.B.shape[1]) >= 2, n)
    is_D = np.tile(np.arange(2 * n + modes.D.shape[1]) >= 2 * n, p)
    free = np.r_[is_B, is_D]
    change = np.zeros(len(gradient))
    change[free] = _damped_solve(hessian[np.ix_(free, free)], gradient[free], 0.0)
    return _stepped(modes, change, eliminated)


def fit_modes(modes: Modes, experiments: list[Experiment], iterations: int) -> Modes:
    """Lower the squared error of the free run in all weights, by Levenberg-Marquardt."""

    def linearise(modes: Modes, _: int) -> Linearised[Modes]:
        hessian, gradient, eliminated = _normal_equations(modes, experiments)

        def step(damping: float) -> tuple[Modes, float]:
            change = _damped_solve(hessian, gradient, damping)
            trial = _stepped(modes, change, eliminated)
            return trial, trial.cost(experiments)

        cost = modes.cost(experiments)
        return Linearised(cost, step, TOLERANCE * cost)

    return levenberg_marquardt(linearise, modes, iterations, damping=1e-3)
