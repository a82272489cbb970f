"""What all dynamic estimators share."""

import os
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score
from sklearn.utils import Tags, check_random_state

from ..data.arrays import Floats
from ..data.blocks import require_samples
from ..data.channels import Channels, read_training
from ..data.experiments import Experiments
from ..data.query import Query, read_query
from ..metrics import unbroken_experiments
from ..numerics.parallel import workers
from ..storage import save
from ..systems.ensemble import RefittedModel
from ..systems.protocol import System
from ..uncertainty.forecaster import Forecaster
from ..uncertainty.held_out import fit_forecaster
from ..uncertainty.runs import forecasts, repeat_warmup

LEAST_SAMPLES = 8


def draw_seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    return int(check_random_state(random_state).randint(2**31 - 1))


class DynamicEstimator(RegressorMixin, BaseEstimator):
    """Subclasses have a `forecaster_`, and call `_remember` at the end of `fit`."""

    channels_: Channels

    # Without its labels a model would run across the joins between experiments, so routing need not be asked.
    __metadata_request__fit: ClassVar = {"groups": True}
    __metadata_request__predict: ClassVar = {"groups": True}
    __metadata_request__score: ClassVar = {"groups": True}

    @property
    def forecaster_(self) -> Forecaster:
        raise NotImplementedError

    def predict(
        self, X: Any, *, y_init: Any = None, y: Any = None, warmup: int | None = None,
        horizon: int | None = None, steps: int | None = None, groups: Any = None,
    ) -> Floats:  # fmt: skip
        """Predict the outputs, one row for each row of `X`.

        Parameters
        ----------
        X : array-like, Record or None
            The inputs; ``None`` for a series with no input.
        y_init : array-like, optional
            The first outputs, starting at the same sample as `X`. They are repeated, and a free run follows.
            With neither `y_init` nor `y`, the run starts at the steady state of the first input.
        y : array-like, optional
            All the measured outputs, for use with `warmup` or `horizon`. A `Record` brings its own.
        warmup : int, optional
            Run free from this many outputs of each experiment.
        horizon : int, optional
            Predict row t from the measurements up to row t - horizon.
        steps : int, optional
            With ``X=None``, the rows to forecast after `y_init`.
        groups : array-like, optional
            One label a row. Each run of equal labels is a separate experiment.
        """
        query = self._query(X, y_init, y, warmup, horizon, steps, groups)
        center = np.full((len(query.U), self.channels_.n_outputs), np.nan)
        given = np.ones(len(center), dtype=bool)
        for rows, forecast in forecasts(self.forecaster_, query):
            center[rows], given[rows] = forecast.center, False
        repeat_warmup(self.forecaster_, query, center, given)
        return self.channels_.shaped(self._limited(center))

    def _limited(self, center: Floats) -> Floats:
        return center

    def score(self, X: Any, y: Any = None, groups: Any = None, sample_weight: Any = None) -> float:
        """R² of the free run, after a warm-up at the start of each experiment."""
        if sample_weight is not None:  # a Pipeline that routes metadata always passes it
            raise ValueError("A free run takes no sample_weight. To leave a sample out, set its y to NaN.")
        record = unbroken_experiments(X, y, groups)
        query = self._scoring_query(record, None)
        predicted = self.predict(record, warmup=query.warmup).reshape(query.Y.shape)
        scored = ~np.isnan(query.Y)
        for span in query.spans:
            scored[span][: query.warmup] = False
        columns = zip(query.Y.T, predicted.T, scored.T, strict=True)
        return float(np.mean([r2_score(measured[rows], center[rows]) for measured, center, rows in columns]))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, for `ivnn_sysid.load`. It holds no code, but may hold data."""
        save(self, path)

    def _scoring_query(self, record: Any, groups: Any) -> Query:
        longest = max(s.stop - s.start for s in self._query(record, None, None, 0, None, None, groups).spans)
        return self._query(record, None, None, min(self.forecaster_.warmup, longest // 4), None, None, groups)

    def _query(self, *arguments: Any) -> Query:
        self._require_fitted()
        return read_query(self.channels_, *arguments)

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit(X, y) first.")

    def _remember(self, channels: Channels) -> None:
        self.channels_ = replace(channels, owner=type(self).__name__)
        self.n_features_in_ = channels.n_inputs
        if channels.input_names:
            self.feature_names_in_ = np.array(channels.input_names, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "channels_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class PointModel(DynamicEstimator):
    """A model with no band. A subclass adds its settings and the two methods of `Trainable`."""

    random_state: Any = None

    _forecaster: Forecaster

    @property
    def forecaster_(self) -> Forecaster:
        return self._forecaster

    @property
    def simulator_(self) -> Any:
        """The fitted `System`."""
        self._require_fitted()
        return self.forecaster_.ensemble.systems[0]

    def memory_needed(self, n_inputs: int, n_outputs: int) -> int:
        raise NotImplementedError

    def identify(self, data: Experiments, seed: int) -> System:
        raise NotImplementedError

    def identify_around_kept(self, channels: Channels, data: Experiments) -> System | None:
        """Fit all but the parts that came fitted; None if none did. `identify` refits those too."""
        return None

    def sample_time(self) -> float | None:
        """The sample time that the settings state, for data that bring none."""
        return None

    def check_channels(self, channels: Channels) -> None:
        """Refuse columns that the settings do not suit."""

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Fit to inputs `X` and outputs `y`, or to a `Record`.

        A NaN in `y` is a missing measurement. A NaN in `X` ends one experiment and starts the next, as
        does a change of label in `groups`.
        """
        channels, data = read_training(X, y, groups)
        self.check_channels(channels)
        require_samples(data, self.memory_needed(channels.n_inputs, channels.n_outputs), LEAST_SAMPLES)
        with workers(None):
            kept = self.identify_around_kept(channels, data)
            return self.adopt(kept or self.identify(data, draw_seed(self.random_state)), channels, data)

    def adopt(self, simulator: System, channels: Channels, data: Experiments) -> Self:
        """Become fitted, with a simulator that `identify` gave for these data."""
        self._forecaster = fit_forecaster(
            RefittedModel.alone(simulator, data), data, "corrected model"
        ).forecaster
        self._remember(replace(channels, dt=channels.dt or self.sample_time()))
        return self
