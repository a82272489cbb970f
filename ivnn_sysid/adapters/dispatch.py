"""Find the adapter for a user's model."""

from typing import Any

from sklearn.frozen import FrozenEstimator

from ..estimators.base import PointModel
from . import control_systems, estimators, own, per_output, sysidentpy_models
from .source import Context, Source

# Estimators come last, since they are known only by their methods.
LIBRARIES = (sysidentpy_models, control_systems, estimators)


def adapt(model: Any, context: Context) -> Source:
    if isinstance(model, FrozenEstimator):  # the only way for a fit to survive scikit-learn's clone
        return adapt(model.estimator, context)
    if isinstance(model, PointModel):
        return own.adapt(model, context)
    if per_output.accepts(model):
        return per_output.adapt(model, context, adapt)
    if isinstance(model, type):
        raise TypeError(f"model must be an object, not the class {model.__name__}. Call it to make one.")
    for library in LIBRARIES:
        if library.accepts(model):
            source: Source = library.adapt(model, context)
            return source
    raise TypeError(
        "model must be a sysidentpy model; a python-control StateSpace, TransferFunction or "
        "NonlinearIOSystem; a scikit-learn regressor or Pipeline; a fastcan NARX; a model of this package, "
        "such as NeuralNARX or RegressorNARX; or a list of these with one for each output. "
        f"It is a {type(model).__name__}. To have a model identified, use IntervalPredictor()."
    )
