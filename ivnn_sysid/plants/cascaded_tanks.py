"""White boxes for the cascaded tanks benchmark. Levels are in sensor volts, and time is in seconds."""

from typing import Any

import numpy as np

from ..estimators.white_box import WhiteBox
from ..identify.physics.tank_equations import BRIM, SENSOR, measured_level, tanks_update

SAMPLE_TIME = 4.0
BERNOULLI = {"k1": (0.0, 0.2), "k3": (0.0, 0.2), "k4": (0.0, 0.2), "overflow_share": (0.0, 1.0)}
LOSSES = {**BERNOULLI, "k5": (-0.03, 0.03), "k6": (-0.03, 0.03)}
BOUNDS: dict[str, dict[str, Any]] = {
    "bernoulli": BERNOULLI,
    "losses": LOSSES,
    "extended": {**LOSSES, "lag": (2.0, 20.0), "sensor": SENSOR},
}


def tanks_white_box(kind: str = "extended", **settings: Any) -> WhiteBox:
    """An unfitted `WhiteBox` for the cascaded tanks benchmark, which runs compiled.

    Parameters
    ----------
    kind : {"extended", "bernoulli", "losses"}
        ``"bernoulli"`` is model M1 of Rogers et al., and ``"losses"`` is M2, which adds linear terms. Both
        have the states ``upper`` and ``lower``. ``"extended"`` adds a sensor curve, and a lag between the
        tanks, whose state is ``inflow``.
    **settings
        Any other arguments of `WhiteBox`. `dt` is the benchmark's 4 s unless given.

    Examples
    --------
    >>> list(tanks_white_box("bernoulli", n_runs=5).bounds)
    ['k1', 'k3', 'k4', 'overflow_share']
    """
    if kind not in BOUNDS:
        raise ValueError(f"kind must be one of {list(BOUNDS)}, not {kind!r}.")
    extended = kind == "extended"
    step = SAMPLE_TIME / 2 if extended else SAMPLE_TIME
    states = {"upper": (0.0, BRIM), "lower": (0.0, BRIM)} | ({"inflow": (0.0, 0.5)} if extended else {})
    params = {
        "k1": 0.05,
        "k3": 0.05,
        "k4": 0.04,
        "k5": 0.0,
        "k6": 0.0,
        "overflow_share": 0.5,
        "spill_time": step,
    }
    import control

    system = control.nlsys(
        tanks_update(),
        measured_level,
        inputs=["pump"],
        outputs=["level"],
        states=list(states),
        params=params | {"lag": 5.0 if extended else 0.0, "sensor": np.zeros(SENSOR.knots)},
        dt=0,
        name=f"tanks_{kind}",
    )
    defaults = {"initial_state": states, "dt": SAMPLE_TIME, "method": "euler", "max_step": step}
    return WhiteBox(system, **{"bounds": dict(BOUNDS[kind]), **defaults, **settings})
