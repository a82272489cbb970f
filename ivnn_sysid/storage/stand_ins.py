"""What a file has in place of code: the built-in tanks' name, a system's outline, or a placeholder."""

from dataclasses import dataclass
from typing import Any

from sklearn.frozen import FrozenEstimator

from ..identify.physics.tank_equations import measured_level, tanks_update
from ..systems.control_copies import is_system
from .archive import RefusedError


@dataclass(frozen=True)
class Tanks:
    """The built-in cascaded tanks, with as much of a python-control system as stepping needs."""

    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    states: tuple[str, ...]
    params: dict[str, Any]

    ninputs = noutputs = 1

    @property
    def nstates(self) -> int:
        return len(self.states)

    @property
    def updfcn(self) -> Any:
        return tanks_update()

    @property
    def outfcn(self) -> Any:
        return measured_level

    def to_control(self) -> Any:
        """The whole system."""
        import control

        labels = {name: list(getattr(self, name)) for name in ("inputs", "outputs", "states")}
        return control.nlsys(
            self.updfcn, self.outfcn, params=dict(self.params), dt=0, name=self.name, **labels
        )


@dataclass(frozen=True)
class OwnSystem:
    """The outline of the user's nonlinear system, which `load` must be given."""

    ninputs: int
    noutputs: int
    nstates: int
    dt: Any

    def taken_from(self, model: Any) -> Any:
        """The system in `model`, if it has this outline."""
        if model is None:
            raise RefusedError(
                "its model is your own equations, which a file cannot hold. Give the system or its WhiteBox "
                "back, as load(path, model=...)."
            )
        system = _system_in(model)
        if not is_nonlinear(system):
            raise RefusedError(
                f"model must be the NonlinearIOSystem or its WhiteBox, not {type(model).__name__}."
            )
        found = (system.ninputs, system.noutputs, system.nstates, system.dt)
        if found != (saved := (self.ninputs, self.noutputs, self.nstates, self.dt)):
            raise RefusedError(
                f"the saved model had (inputs, outputs, states, dt) = {saved}, and yours has {found}."
            )
        return system


def _system_in(model: Any) -> Any:
    if isinstance(model, FrozenEstimator):
        return _system_in(model.estimator)
    return _system_in(model.white_box) if hasattr(model, "white_box") else getattr(model, "system", model)


def is_nonlinear(value: Any) -> bool:
    """Whether `value` is a python-control system that is made of code."""
    return is_system(value) and hasattr(value, "updfcn") and not hasattr(value, "A")


def outline(system: Any) -> Tanks | OwnSystem:
    """What a file says of a nonlinear `system`."""
    if type(system.updfcn).__name__ == "CompiledUpdate" and system.dt == 0:
        labels = map(tuple, (system.input_labels, system.output_labels, system.state_labels))
        tanks = Tanks(system.name, next(labels), next(labels), next(labels), dict(system.params))
        if (system.updfcn, system.outfcn) == (tanks.updfcn, tanks.outfcn):
            return tanks
    return OwnSystem(system.ninputs, system.noutputs, system.nstates, system.dt)


@dataclass(frozen=True)
class Omitted:
    """Stands for an object that a file cannot hold. `name` is the name of its class."""

    name: str
