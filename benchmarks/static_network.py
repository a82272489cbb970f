"""Coverage and width of the static interval network, as the tables of docs/static-network.md.

Usage: python benchmarks/static_network.py. IVNN_SYSID_DATA must name the folder of measured records.
"""

import numpy as np

from ivnn_sysid import IntervalNetworkRegressor, datasets

FRESH = 20_000


def papers_example(rng, n):
    q = rng.normal(0, 3, (n, 1))
    return q, np.sin(q[:, 0] ** 2) + rng.uniform(-0.15, 0.15, n)


def product(rng, n):
    a, b = X = rng.uniform(-2, 2, (2, n))
    return X.T, np.sin(2 * a) * b + rng.normal(0, 0.1, n)


def growing_noise(rng, n):
    a = rng.uniform(-2, 2, n)
    return a[:, None], np.sin(a) + rng.normal(0, 0.02 + 0.05 * (a + 2))


def exact(rng, n):
    a, b = X = rng.uniform(-2, 2, (2, n))
    return X.T, np.sin(a) + b**2


def held_settings(rng, n):
    X = rng.uniform(-2, 2, (n // 20, 2)).repeat(20, axis=0)
    return X, np.sin(X[:, 0]) + rng.normal(0, 0.1, n // 20).repeat(20) + rng.normal(0, 0.03, n)


SIMULATED = [
    ("The paper's example, tanh", papers_example, 500, {"hidden": 10}),
    ("The paper's example, ReLU", papers_example, 500, {"hidden": 10, "activation": "relu"}),
    ("sin(2a)·b, Gaussian noise of 0.1", product, 400, {}),
    ("The same", product, 100, {}),
    ("sin(a), noise growing with a", growing_noise, 600, {}),
    ("sin(a) + b², no noise", exact, 400, {}),
    ("sin(a) at 40 held settings of two inputs, each with its own disturbance", held_settings, 800, {}),
]


def on_fresh_samples(draw, samples, settings, seed):
    rng = np.random.default_rng(seed)
    model = IntervalNetworkRegressor(**settings, random_state=seed).fit(*draw(rng, samples))
    X, y = draw(rng, FRESH)
    band = model.predict_interval(X)
    return band.coverage(y), band.width.mean() / np.ptp(np.quantile(y - band.center, [0.025, 0.975]))


def measured_stack():
    stack = datasets.load_sofc_stack()
    for remainder in range(3):
        test = stack.groups % 3 == remainder
        model = IntervalNetworkRegressor(random_state=0).fit(
            stack.X[~test], stack.y[~test], stack.groups[~test]
        )
        band, y = model.predict_interval(stack.X[test]), stack.y[test]
        runs = ", ".join(map(str, np.unique(stack.groups[test])[:3]))
        print(f"| {runs}, … | {band.coverage(y):.1%} | {band.score(y):.2f} V |", flush=True)


if __name__ == "__main__":
    for name, draw, samples, settings in SIMULATED:
        coverage, width = np.transpose([on_fresh_samples(draw, samples, settings, seed) for seed in range(5)])
        print(
            f"| {name} | {samples} | {coverage.mean():.1%} ({coverage.min():.1%}) | {width.mean():.2f} |",
            flush=True,
        )
    measured_stack()
