"""The band round a user's fitted model, beside the 95% quantile of that model's errors in training.

Usage: python benchmarks/wrapped_records.py. It takes the public problems with one input, one output and one
experiment of at most 6,000 rows, and leaves out a model whose own free run diverges.
"""

import warnings

import control
import numpy as np
from records import PROBLEMS
from rivals import Fastcan, Sysidentpy, experiments
from scipy.signal import lfilter, lfiltic
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ivnn_sysid import IntervalPredictor, RegressorNARX, metrics

LAGS, LONGEST_TEST = 4, 5000


class LinearSystem:
    """A transfer function from one-step least squares, on deviations from the means."""

    def __init__(self, X, y):
        self.point = X.mean(), y.mean()
        signals = y.mean() - y, X[:, 0] - X.mean()
        lagged = [signal[LAGS - lag : -lag] for signal in signals for lag in range(1, LAGS + 1)]
        weights = np.linalg.lstsq(np.transpose(lagged), (y - y.mean())[LAGS:])[0]
        self.a, self.b = np.r_[1, weights[:LAGS]], np.r_[0, weights[LAGS:]]
        self.model = control.tf(self.b, self.a, 1)

    def run(self, X, given):
        u, y0 = X[:, 0] - self.point[0], self.point[1]
        state = lfiltic(self.b, self.a, given[::-1] - y0, u[: len(given)][::-1])
        return y0 + lfilter(self.b, self.a, u[len(given) :], zi=state)[0]


class Regressor:
    def __init__(self, X, y):
        self.model = RegressorNARX(make_pipeline(StandardScaler(), Ridge(0.1)), LAGS, LAGS).fit(X, y)

    def run(self, X, given):
        return self.model.predict(X, y_init=given)[len(given) :]


KINDS = {
    "sysidentpy, linear": lambda X, y: Sysidentpy([(X, y)], 2, 1, 5, False),
    "sysidentpy, degree 2": lambda X, y: Sysidentpy([(X, y)], LAGS, 2, 10, False),
    "fastcan, degree 2": lambda X, y: Fastcan([(X, y)], LAGS, 2, 10, False),
    "python-control": LinearSystem,
    "scikit-learn": Regressor,
}


def compare(own, X, y, tests, warmup):
    """The ratio of the interval scores, and both coverages; None if the model diverges."""
    try:
        half = np.quantile(np.abs(y[LAGS:] - own.run(X, y[:LAGS])), 0.95)
        centers = np.concatenate([own.run(U, outputs[:warmup]) for U, outputs in tests])
    except ValueError:
        return None
    measured = np.concatenate([outputs[warmup:] for _, outputs in tests])
    if not half + np.sqrt(np.mean((measured - centers) ** 2)) < 10 * y.std():
        return None
    model = IntervalPredictor(own.model, operating_point=getattr(own, "point", None), random_state=0).fit(
        X, y
    )
    bands = [model.predict_interval(U, y_init=outputs[:warmup]) for U, outputs in tests]
    ours = np.hstack([[band.lower[warmup:], band.upper[warmup:]] for band in bands])
    both = ours, (centers - half, centers + half)
    scores = [metrics.interval_score(measured, *edges, 0.95) for edges in both]
    return scores[0] / scores[1], *(np.mean((low <= measured) & (measured <= high)) for low, high in both)


def main():
    problems = []
    for train, test, warmup in (load() for load in PROBLEMS.values()):
        (X, y), *others = experiments(train, 0)
        if not others and X.shape[1] == train.n_outputs == 1 and len(y) <= 6000:
            tests = [(U[:LONGEST_TEST], outputs[:LONGEST_TEST]) for U, outputs in experiments(test, 0)]
            problems.append((X, y, tests, warmup))
    for name, fit in KINDS.items():
        found = (compare(fit(X, y), X, y, tests, warmup) for X, y, tests, warmup in problems)
        ratios, ours, plain = np.array([row for row in found if row]).T
        covered = f"{np.sum(ours >= 0.9)} ({np.sum(plain >= 0.9)}) of {len(ratios)}"
        print(
            f"| {name} | {np.exp(np.log(ratios).mean()):.2f} | {ratios.max():.1f} | {covered} |", flush=True
        )


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        main()
