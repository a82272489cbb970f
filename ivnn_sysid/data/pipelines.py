"""Reach the last step of a scikit-learn pipeline, which forwards only the methods that it knows."""

from typing import Any

from sklearn.pipeline import Pipeline


def through_pipeline(estimator: Any, X: Any) -> tuple[Any, Any]:
    """The last step of a fitted pipeline and `X` as it sees it. Anything else is its own last step."""
    while isinstance(estimator, Pipeline):
        for _, step in estimator.steps[:-1]:
            if step not in (None, "passthrough"):
                X = step.transform(X)
        estimator = estimator[-1]
    return estimator, X
