"""This package's own point models."""

from sklearn.base import clone

from ..estimators.base import PointModel
from .source import Context, Source


def adapt(model: PointModel, context: Context) -> Source:
    if context.operating_point is not None:
        raise ValueError(
            f"operating_point is for a model of deviations, but a {type(model).__name__} works with the "
            "signals themselves. Leave it out."
        )
    channels = context.channels
    data = context.data
    copy = clone(model)
    model.check_channels(channels)
    if not model.__sklearn_is_fitted__():
        kept = model.identify_around_kept(channels, data)
        return Source(kept, copy, lambda simulator: clone(copy).adopt(simulator, channels, data))
    record = channels.record(data)
    model.channels_.inputs(record)
    model.channels_.outputs(record)
    return Source(model.simulator_, copy, lambda _: model, model.forecaster_.warmup)
