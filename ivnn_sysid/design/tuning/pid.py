"""One PID controller for each loop: its frequency response, and its law as a real one runs it.

    C(s) = kp + ki / s + kd s / (1 + Tf s),    sampled by Tustin's rule: s = 2 (z − 1) / (z + 1)

Time counts in samples.
"""

from dataclasses import dataclass, replace

import numpy as np

from ...data.arrays import Complexes, Floats, Ints
from ...systems.linear import Linear


@dataclass(frozen=True)
class PID:
    """Each field has one entry for each loop. A part that the kind lacks has gains of 0."""

    kp: Floats
    ki: Floats
    kd: Floats
    filter_time: Floats

    @property
    def noise_gain(self) -> Floats:
        """|C| at the highest frequency, where it passes the sensor's noise on to the actuator."""
        return np.abs(self.kp + self.kd / np.where(self.kd == 0, 1.0, self.filter_time))

    @property
    def derivative_gain(self) -> Floats:
        """On the error less its filtered value, in the sampled law."""
        return 2 * self.kd / (2 * self.filter_time + 1)

    def __getitem__(self, loops: Ints) -> "PID":
        return PID(self.kp[loops], self.ki[loops], self.kd[loops], self.filter_time[loops])

    def in_units_of(self, time: float) -> "PID":
        """With time counted in another unit, which lasts `time` of the present one."""
        return PID(self.kp, self.ki * time, self.kd / time, self.filter_time / time)

    def frequency_response(self, omega: Floats | Complexes) -> Complexes:
        """(frequencies, loops)."""
        s = 2j * np.tan(omega / 2)[:, None]
        return np.asarray(self.kp + self.ki / s + self.kd * s / (1 + self.filter_time * s))

    @property
    def filter_pole(self) -> Floats:
        return (2 * self.filter_time - 1) / (2 * self.filter_time + 1)

    @property
    def linear(self) -> Linear:
        """From the errors to the inputs. Its states are the integrals, and then the filtered errors."""
        n = len(self.kp)
        A = np.diag(np.r_[np.ones(n), self.filter_pole])
        B = np.vstack([np.diag(self.ki), np.diag(1 - self.filter_pole)])
        C = np.hstack([np.eye(n), -np.diag(self.derivative_gain)])
        D = np.diag(self.kp + self.ki / 2 + self.derivative_gain)
        return Linear.of(A, B, C, D).between(np.arange(n), np.arange(n))


@dataclass(frozen=True)
class RealPID:
    """The `pid` with its derivative on the measurement, and its outputs within `limits` (2, loops).
    Its loops control the plant's outputs `rows`.

    At a limit, the integral is wound back by the excess over the tracking time √(Ti Td), or Ti for a PI
    (back-calculation; Åström and Hägglund, Advanced PID Control). The states are the integrals, which for a
    PD stay as its bias, and then the filtered measurements with their sign reversed.
    """

    pid: PID
    limits: Floats
    rows: Ints
    set_points: Floats

    @property
    def n_states(self) -> int:
        return 2 * len(self.rows)

    def at(self, time: float, set_points: Floats) -> "RealPID":
        return replace(self, set_points=set_points)

    def state_giving(self, u: Floats) -> Floats:
        """At rest at the set points."""
        return np.r_[np.clip(u, *self.limits), -self.set_points[self.rows]]

    def run(self, states: Floats, U: Floats) -> tuple[Floats, Floats]:
        """As `Dynamics.run`, for the errors r − y."""
        pid = self.pid
        integral_rate = pid.ki / pid.kp  # 1 / Ti
        derivative_rate = np.divide(pid.kp, pid.kd, out=integral_rate.copy(), where=pid.kd != 0)  # 1 / Td
        tracking_rate = np.minimum(np.sqrt(integral_rate * derivative_rate), 1)
        integral, filtered = np.hsplit(states, 2)
        outputs = []
        for error in U[..., self.rows].swapaxes(0, 1):
            change = error - self.set_points[self.rows] - filtered
            wanted = (pid.kp + pid.ki / 2) * error + integral + pid.derivative_gain * change
            outputs.append(np.clip(wanted, *self.limits))
            integral = integral + pid.ki * error + tracking_rate * (outputs[-1] - wanted)
            filtered = filtered + (1 - pid.filter_pole) * change
        return np.stack(outputs, axis=1), np.hstack([integral, filtered])


def widened(loops: Linear, rows: Ints, n_outputs: int, columns: Ints, n_inputs: int) -> Linear:
    """For a whole plant, of which the `loops` read the outputs `rows` and set the inputs `columns`."""
    reads, sets = np.eye(n_outputs)[rows], np.eye(n_inputs)[:, columns]
    return Linear.of(loops.A, loops.B @ reads, sets @ loops.C, sets @ loops.D @ reads)
