"""fastcan's polynomial NARX, on the compiled recursion."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from ..data.channels import Channels
from ..data.dtypes import as_table
from ..data.experiments import Experiments
from ..data.record import counted
from ..systems.recursion import Mixture, Recursion, no_limits
from ..systems.structure import Structure
from .source import Context, Source


def adapt(model: Any, context: Context, fitted: bool) -> Source:
    channels = context.channels
    terms = FastcanTerms(clone(model), channels)
    if not fitted:
        # The fit is one least-squares solve, so a second gives the centre's coefficients again.
        return Source(None, terms, lambda _: terms.fit(context.data))
    if model.n_outputs_ != channels.n_outputs:
        raise ValueError(
            f"The NARX predicts {counted(model.n_outputs_, 'output')}, but y has {channels.n_outputs}."
        )
    return Source(compile_narx(model), terms, lambda _: model)


@dataclass(frozen=True)
class FastcanTerms:
    """The `Trainable` that refits the coefficients of a NARX, one step ahead."""

    model: Any
    channels: Channels

    def memory_needed(self, n_inputs: int, n_outputs: int) -> int:
        return 1 if self.model.delay_ids is None else int(np.max(self.model.delay_ids))

    def fit(self, data: Experiments) -> Any:
        X = as_table(data.U, self.channels.input_names) if self.channels.n_inputs else None
        return clone(self.model).fit(X, self.channels.shaped(data.Y), session_sizes=data.lengths)

    def identify(self, data: Experiments, seed: int) -> Mixture:
        return compile_narx(self.fit(data))


def compile_narx(model: Any) -> Mixture:
    """fastcan numbers its signals as we do, inputs first, and pads a short term with −1."""
    m, p = model.n_features_in_, model.n_outputs_
    terms = [
        [(int(channel), int(lag)) for channel, lag in zip(channels, lags, strict=True) if channel >= 0]
        for channels, lags in zip(model.feat_ids_, model.delay_ids_, strict=True)
    ]
    for index, term in enumerate(terms):
        for channel, lag in term:
            if channel >= m and lag == 0:
                raise ValueError(
                    f"Term {index} of the NARX reads output {channel - m} at delay 0, before a free run has "
                    "computed it. Give it a delay of at least 1 in delay_ids, or make that signal an input."
                )
    lagged = sorted({factor for term in terms for factor in term})
    factors = [tuple(sorted(map(lagged.index, term))) for term in terms]
    products = sorted({term for term in factors if len(term) > 1})
    features = [(), *((index,) for index in range(len(lagged))), *products]
    weights = np.zeros((p, len(features)))
    weights[:, 0] = model.intercept_
    np.add.at(weights, (model.output_ids_, [features.index(term) for term in factors]), model.coef_)
    structure = Structure(m, p, tuple(lagged), tuple(products))
    source = np.r_[np.arange(m), np.arange(p)]
    return Mixture.of(
        Recursion(structure, weights.ravel(), source, np.zeros(m + p), np.ones(m + p), no_limits(m + p))
    )
