"""One small model of each family, on simulated data, and the script that saves them in the present format.

    python tests/storage/examples.py

writes those files and expected results that are missing. It never replaces a model file: they stand for what
users have saved. After a deliberate change to how a band is computed, delete the expected results (.npy).

The release that wrote format 1 also wrote its expected results, and each member's run (.members.npz).
"""

from pathlib import Path

import numpy as np

import ivnn_sysid as iv

FORMAT_1, FORMAT_2, FOLDER = (Path(__file__).parent / f"format_{version}" for version in (1, 2, 3))


def record(seed, rows=160, outputs=1):
    rng = np.random.default_rng(seed)
    u, x = rng.uniform(2, 4, rows // 8).repeat(8), np.full(rows, 3.0)
    for t in range(1, rows):
        x[t] = 0.7 * x[t - 1] + 0.3 * u[t - 1]
    y = x[:, None] + 0.03 * rng.standard_normal((rows, outputs))
    return iv.Record(u[:, None], y, 4.0, ("pump",), ("level", "other")[:outputs])


def lag(leak=1.0):
    import control

    def update(t, x, u, params):
        return leak * params["a"] * x + (1 - params["a"]) * u

    return control.nlsys(update, None, inputs=1, outputs=1, states=1, params={"a": 0.7}, dt=4.0)


def linear():
    import control

    return control.tf([0.075], [1, 0.075])


def polynomial(basis="Polynomial"):
    from sysidentpy import basis_function
    from sysidentpy.model_structure_selection import FROLS
    from sysidentpy.parameter_estimation import LeastSquares

    basis = getattr(basis_function, basis)(degree=2 if basis == "Polynomial" else 1)
    return FROLS(
        xlag=1, ylag=1, n_terms=3, order_selection=False, basis_function=basis, estimator=LeastSquares()
    )


def ridge(alpha=0.01):
    from sklearn.linear_model import Ridge

    return iv.RegressorNARX(Ridge(alpha), 1, 1)


def fastcan():
    from fastcan.narx import NARX

    return NARX(feat_ids=np.array([[0], [1]]), delay_ids=np.array([[1], [1]]))


QUICK = {"population": 5, "generations": 2, "polish": 1, "random_state": 0}


def white(leak=1.0):
    return iv.WhiteBox(lag(leak), {"a": (0.5, 0.9)}, **QUICK)


def grey():
    return iv.GreyBox(iv.plants.tanks_white_box(**QUICK), xlag=1, ylag=1, kernel="linear")


def banded(model, outputs=1, **settings):
    return iv.IntervalPredictor(model, cv=2, random_state=0, **settings).fit(record(0, outputs=outputs))


def updated(predictor):
    return predictor.update(record(2, 48), refit=True).update(record(3, 48))


EXAMPLES = {
    "automatic": lambda: updated(banded(None, correct_center=True)),
    "neural": lambda: iv.NeuralNARX(1, 1, hidden=2, random_state=0).fit(record(0)),
    "state_space": lambda: iv.StateSpaceModel(2, hidden=2, random_state=0).fit(record(0, outputs=2)),
    "gaussian": lambda: banded(iv.GaussianProcessNARX(1, 1, kernel="rbf")),
    "grey_tanks": lambda: banded(grey()),
    "libraries": lambda: banded([polynomial(), linear()], 2, operating_point=([3.0], [3.0, 3.0])),
    "power": lambda: iv.fuel_cell.PowerPredictor(
        fastcan(), current="pump", hidden=2, cv=2, random_state=0
    ).fit(record(0)),
    "paper": lambda: iv.IntervalPredictor(
        iv.NeuralNARX(1, 1, 2), cv=None, output_limits=(0, None), random_state=0
    ).fit(record(0)),
    "own_equations": lambda: banded(white()),
    "own_estimator": lambda: updated(banded(ridge())),
}
OWN_CODE = {"own_equations": white, "own_estimator": ridge}


def opened(folder, name):
    return iv.load(Path(folder, f"{name}.ivnn"), model=OWN_CODE[name]() if name in OWN_CODE else None)


def results(model):
    """The centre and, if there is a band, its edges."""
    new = record(1, 48, getattr(model, "voltage_", model).channels_.n_outputs)
    if not hasattr(model, "predict_interval"):
        return model.predict(new.X, y_init=new.y[:10])[None]
    band = model.predict_interval(new.X, y_init=new.y[:10])
    return np.array([band.center, band.lower, band.upper])


def later_life(model):
    """Every result, down to those that follow further updates, as one vector."""
    found = [results(model)]
    if isinstance(model, iv.IntervalPredictor):
        new = record(4, 48, model.channels_.n_outputs)
        found.append(model.predict_interval(new, horizon=3).upper)
        found.append(np.frombuffer(model.summary().encode(), np.uint8))
        found += [results(model.update(new)), results(model.update(new, refit=True))]
        found.append(model.sample(new, warmup=10, n=3, random_state=0))
        state = model.stream(new.X[:10], new.y[:10]).state
        found += [state, model.to_control().output(0, state, [3.0])]
    return np.concatenate([np.ravel(part) for part in found])


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, make in EXAMPLES.items():
        if not (FOLDER / f"{name}.ivnn").exists():
            make().save(FOLDER / f"{name}.ivnn")
        if not (FOLDER / f"{name}.npy").exists():
            np.save(FOLDER / f"{name}.npy", results(opened(FOLDER, name)))
