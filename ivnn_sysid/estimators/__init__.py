"""The point models and the static regressor, as scikit-learn estimators."""
